"""Names from `callbacks.progress`."""

from kerasish.callbacks.progress import describe_logs, is_watched, verbosity

__all__ = ["describe_logs", "is_watched", "verbosity"]

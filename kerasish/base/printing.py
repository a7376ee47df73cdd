"""Where messages about progress go: to standard output, or to the logger "kerasish"."""

_is_interactive = True


def enable_interactive_logging() -> None:
    """Prints progress, summaries and callbacks' messages, as by default."""
    global _is_interactive
    _is_interactive = True


def disable_interactive_logging() -> None:
    """Draws no bars, and sends the other messages to the logger "kerasish", at level INFO."""
    global _is_interactive
    _is_interactive = False


def is_interactive_logging_enabled() -> bool:
    """Whether messages are printed, as opposed to logged."""
    return _is_interactive


def say(message: str) -> None:
    """Prints a line, or logs it."""
    if _is_interactive:
        print(message, flush=True)
    else:
        import logging  # It is slow to import.

        logging.getLogger("kerasish").info("%s", message)

"""The one switch for every optimization. Without them, results are the same up to rounding."""

import os

from kerasish.base import checks

enabled = os.environ.get("KERASISH_FAST_PATHS") != "0"


def fast_paths() -> bool:
    """Whether kerasish takes its shortcuts: fused kernels, rewritten graphs, batched metrics."""
    return enabled


def set_fast_paths(value: bool) -> None:
    """False runs everything the plain, slow way, in every thread, from the next call on."""
    global enabled
    enabled = bool(checks.choice("set_fast_paths", "value", value, (True, False)))

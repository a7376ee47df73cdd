"""`kerasish run`."""

import os
import runpy
import sys

from kerasish.tensorflow.imports import take_over


def run(script: str, arguments: list[str]) -> None:
    """As `python script arguments...` does."""
    take_over()
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:  # Python has put the working folder first, or that of `kerasish`.
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")

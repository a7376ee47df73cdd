"""The command line."""

import argparse
from collections.abc import Sequence

from kerasish.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m kerasish", description="Keras-like models on PyTorch."
    )
    parser.add_argument("--version", action="version", version=f"kerasish {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train, summarise, save and reload a small model")
    demo.add_argument("--output", metavar="FILE.weights.h5", help="keep the weights in this file")
    options = parser.parse_args(arguments)
    if options.output and not options.output.endswith((".h5", ".hdf5")):
        demo.error("--output must end in .weights.h5, .h5 or .hdf5")

    from kerasish.demo.digits import run

    try:
        return run(options.output)
    except (OSError, NotImplementedError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")

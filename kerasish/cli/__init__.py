"""The command line. A command's own module is imported only when it runs."""

import argparse
import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from kerasish.version import __version__

__all__ = ["main"]


def _character(text: str) -> str:
    text = text.replace(r"\t", "\t")
    if len(text) != 1:
        raise argparse.ArgumentTypeError(rf"got {text!r}, expected one character, or \t for a tab")
    return text


def _line(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"got {text!r}, expected the number of a line, or 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kerasish",
        description="Inspect, convert and run Keras model files, and run Keras scripts.",
        epilog="Files are opened on the numpy backend, unless KERASISH_BACKEND names another "
        "or the output is ONNX.",
    )
    parser.add_argument("--version", action="version", version=f"kerasish {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, model: str) -> argparse.ArgumentParser:
        result = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        result.add_argument("model", metavar=model, help="a .keras or .h5 file, or a model's JSON")
        result.add_argument("--weights", metavar="FILE", help="load these weights into the model")
        result.add_argument(
            "--written-by",
            choices=["tensorflow", "theano"],
            help="the backend that wrote an old file which does not say",
        )
        return result

    command("summary", "show who wrote a file, and its layers or its arrays", "FILE")
    convert = command("convert", "write a model in another format", "IN")
    convert.add_argument("output", metavar="OUT", help="ends in .keras, .h5, .weights.h5 or .onnx")
    convert.add_argument(
        "--no-optimizer", action="store_true", help="leave out the optimizer and compile settings"
    )
    predict = command("predict", "run a model on arrays or a table", "MODEL")
    predict.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a .npy or .csv for each input, or one .csv for all",
    )
    predict.add_argument(
        "-o", "--output", required=True, metavar="OUT.npy", help="or OUT.npz, for several outputs"
    )
    predict.add_argument("--batch-size", type=int, default=32, metavar="N", help="32 by default")
    table = predict.add_argument_group("how a .csv is written")
    table.add_argument("--encoding", default="utf-8", metavar="NAME", help="utf-8 by default")
    table.add_argument("--separator", type=_character, metavar="C", help="by default, the header's")
    table.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    table.add_argument("--header-line", type=_line, metavar="N", help="from 1, or 0 for no header")
    run = commands.add_parser("run", help="run a Keras or TensorFlow script on kerasish")
    run.add_argument("command_line", nargs=argparse.REMAINDER, metavar="SCRIPT.py [ARGUMENT ...]")
    demo = commands.add_parser("demo", help="train, summarise, save and reload a small model")
    demo.add_argument("--output", metavar="FILE.weights.h5", help="keep the weights in this file")
    return parser


def _run(options: argparse.Namespace) -> int:
    if options.command == "demo":
        from kerasish.demo.digits import run

        return run(options.output)
    needs_torch = options.command == "convert" and options.output.lower().endswith(".onnx")
    if not (needs_torch or os.environ.get("KERASISH_BACKEND")):
        from kerasish.backend import set_backend

        with suppress(RuntimeError):  # The program that called `main` is using another.
            set_backend("numpy")
    importlib.import_module(f"{__name__}.{options.command}").run(options)
    return 0


def _report(message: object) -> None:
    """In one line, with the library's argument spelt as the option that sets it."""
    text = re.sub(r"written_by='(\w+)'", r"--written-by \1", str(message))
    print("kerasish:", *text.split(), file=sys.stderr)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    is_worded = isinstance(error, ValueError | TypeError | OSError | RuntimeError | ImportError)
    return str(error) if is_worded else f"{type(error).__name__}: {error}"


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 after a failure. Wrong usage exits with 2."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "run":  # Its errors and warnings are the script's, shown in full.
        from kerasish.cli.run import run

        script, *rest = options.command_line or [""]
        if not os.path.isfile(script):
            _report(f"got {script!r}, expected the path of a Python script.")
            parser.exit(2)
        run(script, rest)
        return 0
    suffixes = {
        "convert": (".keras", ".h5", ".hdf5", ".onnx"),
        "demo": (".h5", ".hdf5"),
        "predict": (".npy", ".npz"),
    }.get(options.command, ())
    if suffixes and options.output is not None and not options.output.lower().endswith(suffixes):
        _report(
            f"got the output {options.output!r}, expected it to end in {' or '.join(suffixes)}."
        )
        parser.exit(2)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report(f"warning: {message}")
            status = _run(options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As under `| head`. Python's own last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        _report(_cause(error))
        return 1

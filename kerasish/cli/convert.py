"""`kerasish convert`."""

from argparse import Namespace

from kerasish.cli.opening import open_model


def run(options: Namespace) -> None:
    if options.output.lower().endswith(".onnx"):
        return open_model(options).export(options.output, format="onnx")
    model = open_model(options, compile=True)
    only_weights = options.output.lower().endswith(".weights.h5")
    (model.save_weights if only_weights else model.save)(options.output)

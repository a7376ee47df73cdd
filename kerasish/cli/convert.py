"""`kerasish convert`."""

from argparse import Namespace

from kerasish.base.errors import FileError
from kerasish.cli.opening import open_model
from kerasish.formats import archive, optimizer_state
from kerasish.formats.legacy.training import TO_CONVERT
from kerasish.models import Model
from kerasish.optimizers.loss_scale import unwrapped


def _check_optimizer_is_kept(model: Model, weights: str | None) -> None:
    is_lost = getattr(unwrapped(model.optimizer), "_kerasish_lost", "")
    if weights is not None and not is_lost:
        with archive.weights_in(weights) as reader:
            has_state = optimizer_state.is_in(reader.tree)
            is_lost = has_state and not optimizer_state.find(reader.tree, model)
    if is_lost:
        raise FileError(
            "The optimizer's state would be lost, since the model has no optimizer that it fits. "
            "To convert the rest, pass --no-optimizer."
        )


def run(options: Namespace) -> None:
    if options.output.lower().endswith(".onnx"):
        return open_model(options).export(options.output, format="onnx")
    model = open_model(options, compile=False if options.no_optimizer else TO_CONVERT)
    if not options.no_optimizer:
        _check_optimizer_is_kept(model, options.weights)
    only_weights = options.output.lower().endswith(".weights.h5")
    (model.save_weights if only_weights else model.save)(options.output)

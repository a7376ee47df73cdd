"""Keras's `train_function` and its kin, for loops of the user's. `fit` does not go through them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from kerasish import ops
from kerasish.base import nest
from kerasish.base.properties import soft_property
from kerasish.base.types import Nest
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph.boundary import for_user_code
from kerasish.training import inputs
from kerasish.training.protocol import Trainable
from kerasish.training.runner import apart_from_caller

StepFunction = Callable[[Iterable[Nest]], Any]


def _run(model: Any, method: str, batches: Iterable[Nest]) -> Any:
    """All of a list, as in Keras on PyTorch; or the next of an iterator's, as on TensorFlow."""
    if isinstance(batches, Iterator):
        batches = islice(batches, model.steps_per_execution)
    results, trains = [], method == "train_step"
    with apart_from_caller(recording=trains):
        for batch in batches:
            source = inputs.source_for(model, *unpack_x_y_sample_weight(batch), trains, True)
            results.append(getattr(model, method)(for_user_code(source.as_batch()[0])))
    if not results:
        raise StopIteration
    if method != "predict_step" or len(results) == 1:
        return results[-1]
    columns = zip(*map(nest.flatten, results), strict=True)
    return nest.pack(results[0], (ops.concatenate(column, 0) for column in columns))


def _function(method: str) -> Any:
    def function(model: Any) -> StepFunction:
        """Runs its step on each of a list of batches, or on the next that an iterator gives."""
        return partial(_run, model, method)

    return soft_property(function)


def _maker(name: str) -> Callable[..., StepFunction]:
    def make(model: Any, force: bool = False) -> StepFunction:
        """A function that runs a step on each of some batches, and gives the logs or outputs."""
        vars(model).pop(name, None)  # Scripts set it to None, to have it made anew.
        return getattr(model, name)

    return make


class StepFunctions(Trainable, built_in=True):
    """Mixed into `Model`."""

    train_function, make_train_function = _function("train_step"), _maker("train_function")
    test_function, make_test_function = _function("test_step"), _maker("test_function")
    predict_function, make_predict_function = _function("predict_step"), _maker("predict_function")

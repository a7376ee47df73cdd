"""`tf.train`."""

import importlib
import re
from typing import Any

import numpy as np

from kerasish import ops, tracking
from kerasish.base.docstrings import shares_arguments
from kerasish.base.types import PathLike
from kerasish.formats import checkpoint
from kerasish.tensorflow.dtypes import DType, as_dtype
from kerasish.tensorflow.refusals import CLUSTERS, GRAPHS, refused
from kerasish.tracking.walk import StateHolder

_PROTOCOLS = (
    "BytesList", "Example", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList",
    "Int64List", "SequenceExample",
)  # fmt: skip
globals().update({name: getattr(checkpoint, name) for name in checkpoint.__all__})
globals().update(refused(CLUSTERS, "train.ClusterSpec"), **refused(GRAPHS, "train.Saver"))


def _prefix(path: Any) -> Any:
    """Scripts read the epoch from a checkpoint's name, as in `int(name.split("-")[-1])`."""
    return path and re.sub(r"(-[0-9]+)\.h5$", r"\1", path)


def latest_checkpoint(checkpoint_dir: PathLike) -> str | None:
    """The prefix that was last saved to the folder, or None."""
    return _prefix(checkpoint.latest_checkpoint(checkpoint_dir))


@shares_arguments
class CheckpointManager(checkpoint.CheckpointManager):
    """A `kerasish.CheckpointManager` that names checkpoints by their prefixes.

    >>> import kerasish.tensorflow as tf
    >>> manager = tf.train.CheckpointManager(tf.train.Checkpoint(step=tf.Variable(0)), "run", 2)
    >>> manager.save()[-6:]
    'ckpt-1'
    """

    @property
    def checkpoints(self) -> list[str]:
        return list(map(_prefix, super().checkpoints))

    @property
    def latest_checkpoint(self) -> str | None:
        return _prefix(super().latest_checkpoint)

    def save(self, checkpoint_number: int | None = None, check_interval: bool = True) -> str | None:
        return _prefix(super().save(checkpoint_number, check_interval))


class CheckpointReader:
    """The variables in a checkpoint of TensorFlow's, by the names that `list_variables` gives.

    Args:
        ckpt_dir_or_file: A checkpoint's prefix, or a folder, for the latest in it.
    """

    def __init__(self, ckpt_dir_or_file: PathLike) -> None:
        self._path = ckpt_dir_or_file
        self._shapes = dict(checkpoint.list_variables(ckpt_dir_or_file))

    def get_variable_to_shape_map(self) -> dict[str, Any]:
        """Each array's shape, by its name."""
        return dict(self._shapes)

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Each array's dtype, by its name."""
        return {name: as_dtype(np.asarray(self.get_tensor(name)).dtype) for name in self._shapes}

    def has_tensor(self, name: str) -> bool:
        """Whether the checkpoint has an array of that name."""
        return name in self._shapes

    def get_tensor(self, name: str) -> Any:
        """The array of that name."""
        return checkpoint.load_variable(self._path, name)


load_checkpoint = CheckpointReader


class ExponentialMovingAverage(StateHolder, built_in=True):
    """Keeps a copy of each variable, which `apply` moves towards it by `1 - decay`.

    Args:
        decay: The share of the old average that each `apply` keeps, such as 0.999.
        num_updates: A count of steps, such as a variable. It caps the decay at `(1 + n) / (10 +
            n)`, so that early averages move faster.
        name: Only kept, as the attribute.

    >>> import kerasish.tensorflow as tf
    >>> x, ema = tf.Variable(0.0), tf.train.ExponentialMovingAverage(0.75)
    >>> for value in (0.0, 8.0):
    ...     ema.apply([x.assign(value)])
    >>> float(ema.average(x))
    2.0
    """

    def __init__(self, decay: Any, num_updates: Any = None, *, name: str = "ema") -> None:
        self.decay, self.num_updates, self.name = decay, num_updates, name
        self.averages: list[tracking.Variable] = []
        self._kerasish_places: dict[tracking.Variable, int] = {}

    def apply(self, var_list: Any) -> None:
        """Updates each variable's average. The first call for a variable copies it."""
        decay, count = self.decay, self.num_updates
        decay = decay if count is None else ops.minimum(decay, (1 + count) / (10 + count))
        for variable in var_list:
            if (average := self.average(variable)) is None:
                self._kerasish_places[variable] = len(self.averages)
                self.averages.append(tracking.Variable(variable.value, trainable=False))
            else:
                average.assign_sub((average - variable) * (1 - decay))

    def average(self, var: tracking.Variable) -> tracking.Variable | None:
        """The variable that holds the average of `var`, or None before `apply`."""
        place = self._kerasish_places.get(var)
        return None if place is None else self.averages[place]


def __getattr__(name: str) -> Any:
    if name not in _PROTOCOLS:  # They need protobuf, so they load late.
        raise AttributeError(f"module 'tensorflow.train' has no attribute {name!r}")
    return getattr(importlib.import_module("kerasish.tensorflow.example"), name)

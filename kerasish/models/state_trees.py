"""A model's whole state as plain values: nested dicts by path, or lists."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from kerasish.base import checks, naming, signatures
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest, Tensor
from kerasish.tracking import paths, stateless
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable
from kerasish.training.compiled import compiled_of
from kerasish.training.protocol import Trainable

_OPTIMIZER, _METRICS = "optimizer_variables", "metrics_variables"


def _by_path(variables: Iterable[Variable]) -> dict[str, Variable]:
    """Two metrics or optimizers may have one name. The second's paths are numbered."""
    found: dict[str, Variable] = {}
    for variable in variables:
        found[naming.unused_name(variable.path, found)] = variable
    return found


def _flat(tree: Config, parent: str = "") -> Config:
    flat: Config = {}
    for key, value in tree.items():
        path = naming.path(parent, key)
        flat |= _flat(value, path) if isinstance(value, dict) else {path: value}
    return flat


class StateTrees(Trainable, built_in=True):
    """Mixed into `Model`."""

    def _kerasish_state_by_path(self) -> dict[str, dict[str, Variable]]:
        paths.make_unique(self)
        return {
            "trainable_variables": _by_path(self.trainable_variables),
            "non_trainable_variables": _by_path(self.non_trainable_variables),
            _OPTIMIZER: _by_path(self.optimizer.variables if self.optimizer else ()),
            _METRICS: _by_path(self.metrics_variables),
        }

    def get_state_tree(self, value_format: str = "backend_tensor") -> Config:
        """The values of its weights, its optimizer and its metrics, nested by their paths.

        Args:
            value_format: "backend_tensor" for the variables' own tensors, "numpy_array" for copies.
        """
        formats = "backend_tensor", "numpy_array"
        copies = checks.choice(self, "value_format", value_format, formats) == "numpy_array"
        tree: Config = {}
        for kind, variables in self._kerasish_state_by_path().items():
            tree[kind] = {}
            for path, variable in variables.items():
                *owners, name = path.split("/")
                inner = reduce(lambda outer, key: outer.setdefault(key, {}), owners, tree[kind])
                inner[name] = variable.__array__() if copies else variable.value
        return tree

    def set_state_tree(self, state_tree: Config) -> None:
        """Assigns all that a part of `get_state_tree`'s result has, or raises and changes nothing.

        The values of metrics that it has yet to make are left out.
        """
        given = {kind: _flat(values) for kind, values in state_tree.items()}
        optimizer = self.optimizer
        if optimizer and len(given.get(_OPTIMIZER, ())) > len(optimizer.variables):
            optimizer._meet(self.trainable_variables)
        state = self._kerasish_state_by_path()
        with Transaction():
            for kind, values in given.items():
                variables = state[checks.choice(self, "a key", kind, state)]
                for path, value in values.items():
                    if path in variables:
                        variables[path].assign(value)
                    elif kind != _METRICS:
                        raise ValueError(
                            f"{describe(self)} has no {path!r} among its {kind}. "
                            + naming.suggest(path, variables)
                        )

    def stateless_compute_loss(
        self,
        trainable_variables: Sequence[Any],
        non_trainable_variables: Sequence[Any],
        metrics_variables: Sequence[Any],
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> tuple[Tensor, tuple[Sequence[Any], ...]]:
        """`compute_loss` with these values for its variables, which stay as they are.

        Returns the loss, and the three lists with their new values.
        """
        mean = compiled_of(self, "stateless_compute_loss").loss_mean
        mean.settle()
        others, of_metrics = self.non_trainable_variables, self.metrics_variables
        takes_mode = "training" in signatures.signature(self.compute_loss).parameters
        with stateless.scope_for(
            self,
            trainable_variables=(self.trainable_variables, trainable_variables),
            non_trainable_variables=(others, non_trainable_variables),
            metrics_variables=(of_metrics, metrics_variables),
        ) as scope:
            mode = {"training": training} if takes_mode else {}
            loss = self.compute_loss(x, y, y_pred, sample_weight, **mode)
            mean._kerasish_offered = None  # As in Keras, the step counts it.
        return loss, (trainable_variables, scope.values_of(others), scope.values_of(of_metrics))

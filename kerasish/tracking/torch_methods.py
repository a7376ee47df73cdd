"""The methods of `torch.nn.Module` that a layer has in Keras on PyTorch."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from kerasish.backend.selection import kernels
from kerasish.base.errors import describe
from kerasish.base.properties import soft_property
from kerasish.base.types import Tensor
from kerasish.tracking import paths
from kerasish.tracking.trackable import Trackable, descend, split_holdings, weights_by_path
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable


class TorchMethods(Trackable, built_in=True):
    """Mixed into `Layer`. For what needs a real module, a model has `as_torch_module`."""

    def _kerasish_weights_by_name(self) -> dict[str, Variable]:
        paths.make_unique(self)
        return {variable.path: variable for _, variable in weights_by_path(self)}

    def _kerasish_weights_for_torch(self) -> dict[str, Variable]:
        """By attribute paths, which are the same in each instance. torch keeps "." for modules."""
        trained, weights = set(self.trainable_weights), weights_by_path(self)
        for _, variable in weights:
            variable.follows_freezing = True
            variable.allow_gradient(variable in trained)
        return {path.replace(".", "/"): variable for path, variable in weights}

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each weight's path and its very tensor. A frozen one requires no gradient."""
        self._kerasish_weights_for_torch()
        own = set(split_holdings(self)[1])
        for path, variable in self._kerasish_weights_by_name().items():
            if recurse or variable in own:
                yield f"{prefix}.{path}" if prefix else path, variable.for_torch

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        """The weights' very tensors, as for one of torch's optimizers."""
        return (tensor for _, tensor in self.named_parameters(recurse=recurse))

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Itself and each layer inside it, with attribute paths."""
        for path, part in descend(self):
            if isinstance(part, TorchMethods):
                yield ".".join(filter(None, (prefix, path))), part

    def modules(self) -> Iterator[Any]:
        """Itself and each layer inside it."""
        return (part for _, part in self.named_modules())

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Nothing. As in Keras, weights that are not trained are among the parameters."""
        return iter(())

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Nothing, as `named_buffers`."""
        return iter(())

    @soft_property
    def torch_params(self) -> dict[str, Tensor]:
        """`named_parameters()` as a dict."""
        return dict(self.named_parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """The weights by their paths, without history. They share the weights' memory."""
        weights = self._kerasish_weights_by_name().items()
        return {path: kernels.stop_gradient(variable.for_torch) for path, variable in weights}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Assigns all the values, or none. Unless `strict`, either side may have other paths."""
        weights = self._kerasish_weights_by_name()
        if strict and weights.keys() != state_dict.keys():
            raise ValueError(
                f"{describe(self)}: the state lacks {sorted(weights.keys() - state_dict.keys())} "
                f"and has {sorted(state_dict.keys() - weights.keys())} besides. Give the layers "
                "the names that they had, or use get_weights and set_weights, which go by order."
            )
        with Transaction():
            for path in filter(state_dict.__contains__, weights):  # All processes in one order.
                weights[path].assign(state_dict[path])

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets the gradients that `loss.backward()` left in each `variable.value.grad`."""
        for variable in self.weights:
            kernels.clear_gradient(variable.storage, set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `trainable`."""
        self.trainable = requires_grad
        return self

    @soft_property
    def training(self) -> bool:
        """What `train` or `eval` last set. As in Keras, no built-in layer reads it."""
        return self._kerasish_ledger.training

    def train(self, mode: bool = True) -> Self:
        """Sets the attribute `training` here and below. A call's mode is still its `training=`."""
        for _, part in descend(self):
            part._kerasish_ledger.training = mode
        return self

    _kerasish_set_training = train  # A user's model may have a `train` that means more.

    def eval(self) -> Self:
        """`train(False)`, which sets `training`. A call's mode is still its `training=`."""
        return TorchMethods.train(self, False)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Moves the weights that it has to a device. Arrays still go where `device` says."""
        module = kernels.model_as_module(self, lambda *_: None, dict(weights_by_path(self)))
        module.to(*args, **kwargs)
        return self

    def cpu(self) -> Self:
        """Moves its weights to the CPU, and returns it."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Moves its weights to a GPU, by default the current one, and returns it."""
        return self.to("cuda" if device is None else device)

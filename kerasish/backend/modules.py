"""The underlying library's own modules and parameters."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor


class Modules(Protocol):
    """An optional capability."""

    def library_autocast(self, dtype: str | None) -> AbstractContextManager[Any]:
        """Inside, the library's modules compute in `dtype` where that is safe. None ends that."""

    def claim(self, weight: Tensor) -> Tensor:
        """Marks a variable's storage, so that it is never taken for a parameter of the user's."""

    def is_claimed(self, x: Tensor) -> bool: ...

    def parameters_behind(
        self, outputs: list[Any], since: list[Any], step: int = 0
    ) -> list[Tensor]:
        """The weights, claimed or not, in the history of `outputs`, apart from that of `since`.

        A bare tensor that requires a gradient counts, if it was behind the outputs of an earlier
        `step` too, and nobody has differentiated with respect to it since.
        """

    def is_lazy(self, x: Any) -> bool:
        """Whether a tensor, or some part of a module, waits for a first call to get its shape."""

    def make_usable(self, x: Tensor) -> None:
        """In place: moves a parameter or a buffer off the host, if new weights go elsewhere."""

    def make_contiguous(self, x: Tensor) -> None: ...

    def module_parts(self, module: Any) -> tuple[dict, dict, dict]:
        """By name: its own parameters, its persistent buffers, and its sub-modules."""

    def module_buffers(self, module: Any) -> Mapping[str, Tensor | None]:
        """The very table that holds its own buffers, saved or not."""

    def module_state(self, module: Any) -> dict[str, Any]:
        """Its `state_dict`, of the parameters and buffers themselves."""

    def unsaved_state(self, module: Any) -> list[str]:
        """The keys of its `state_dict` that are neither parameters nor buffers."""

    def switch_module(self, module: Any, training: bool, frozen: bool) -> Callable[[], None]:
        """Sets its mode, and returns a function that sets it back.

        A normalization keeps to its running statistics if `frozen`, or if its parameters are.
        """

    def taking_plain_tensors(
        self, module: Any, prepare: Callable[[Any], Any]
    ) -> AbstractContextManager[Any]:
        """Inside, a call of it with user tensors runs on plain ones, and gives user tensors.

        `prepare` may put another tensor in an argument's place.
        """

    def initializing_in(
        self, module: Any, scope: Callable[[], AbstractContextManager[Any]]
    ) -> AbstractContextManager[Any]:
        """Inside, each lazy part of `module` makes its tensors within a new `scope()`."""

    def observing(self, module: Any, observe: Callable[[Any, Any], None]) -> AbstractContextManager:
        """Inside, `observe` gets the module and its outputs after each call, if it allows hooks."""

    def reinitialized(self, module: Any) -> Any:
        """A copy of a module, in which each part that can has drawn its parameters again."""

    def model_as_module(self, model: Any, run: Callable, variables: Mapping[str, Any]) -> Any:
        """A module over `variables`, by path, that calls `run(model, training, args, kwargs)`."""

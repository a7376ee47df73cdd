"""The capability to keep a weight in parts, one on each process.

A weight is flattened, padded with zeros, and cut into parts of equal length.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor

NO_TORCH_OPTIMIZER = (
    "an optimizer of torch's cannot update sharded weights. Use one of kerasish.optimizers, or "
    "DataParallel."
)


class ShardedTensor(Protocol):
    """All processes call each of its methods together."""

    part: Tensor  # This process's. It is a weight, to be changed in place.

    def gather(self) -> Tensor:
        """All the parts in a row, in new memory."""

    def join(self, part: Tensor) -> Tensor:
        """`gather`, for another tensor that is cut in the same way."""

    def reduce(self, padded: Tensor) -> Tensor:
        """This process's part of the mean over processes."""


class Whole(Protocol):
    """What a placeholder stands for."""

    shape: tuple[int, ...]
    part: Tensor

    def read(self) -> Tensor: ...
    def write(self, value: Tensor) -> None: ...
    def cut(self, value: Tensor) -> Tensor:
        """This process's part of a value of this shape."""

    def like(self, part: Tensor) -> "Whole":
        """The tensor of this shape that has such parts, as its gradient does."""


class ShardReader(Protocol):
    """Of what `save_shards` has written. No other process takes part."""

    def size_of(self, key: str) -> int | None:
        """None if there is no such tensor."""

    def whole(self, key: str) -> Tensor:
        """Flat, and on the host."""

    def part(self, key: str) -> Tensor:
        """This process's, however many processes wrote it."""


class Sharding(Protocol):
    def sharded(self, part: Tensor) -> ShardedTensor:
        """With a copy of this part. The processes must have met."""

    def mark_gathered(self, x: Tensor, again: Callable[[], Tensor]) -> Callable[[], bool]:
        """For `regathering`. Gives a test of whether `x` has changed. That holds no memory."""

    def regathering(self) -> AbstractContextManager[Any]:
        """Inside, history keeps no gathered tensor. The backward pass gathers it again."""

    def is_in_backward(self) -> bool:
        """Whether this thread is running a backward pass."""

    def placeholder(self, whole: Whole, is_weight: bool, parameter: Tensor = None) -> Tensor:
        """A tensor without values. Each use of it reads `whole`, and a change in place writes it.

        Args:
            parameter: One of the library's own, which then becomes the placeholder.
        """

    def behind_placeholder(self, x: object) -> Whole | None:
        """None for anything else."""

    def takes_placeholders(self, module: Any) -> bool:
        """Whether the module's own parameters may become such."""

    def save_shards(self, folder: str, tensors: Mapping[str, tuple[Tensor, int]]) -> None:
        """Every process gives its part of each tensor, and that tensor's size without padding."""

    def shard_reader(self, folder: str) -> ShardReader:
        """Raises ValueError for an index that would run code, or have another file read."""

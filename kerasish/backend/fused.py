"""Kernels that only save time."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import numpy as np

from kerasish.backend.interface import Padding, Sizes
from kerasish.base.types import Tensor

# A plain cell with that activation, or a gated one with tanh and sigmoid. "gru" resets after.
Recurrence = Literal["tanh", "relu", "lstm", "gru"]
# A cell whose gates are sigmoids, and its other activation. An early GRU resets before.
Stepped = Literal["simple", "lstm", "gru", "early gru"]
Squashing = Literal["tanh", "sigmoid", "relu", "linear"]
Rectifier = Literal["relu6", "leaky_relu", "elu"]
# The mean binary cross-entropy of logits, and the mean squared error.
SlopedLoss = Literal["binary", "squared"]


class Shortcuts(Protocol):
    """A backend may have any of these.

    After a None, the caller computes the same from other kernels.
    """

    def from_numpy_rows(self, array: np.ndarray, rows: np.ndarray) -> Tensor:
        """A copy of these rows of a C-ordered float32 array. They are int64 and in range."""

    def relu_in_place(self, x: Tensor) -> Tensor:
        """May overwrite `x`, which nothing else refers to."""

    def borrow_as_plain(self, x: object) -> bool:
        """Whether it has made this very user tensor plain, until `as_user_tensor` of it.

        Only for one with a history, to which an `alias` would add.
        """

    def on_one_core(self) -> AbstractContextManager[Any]:
        """Asks that this thread's kernels use no other thread."""

    def cores_taken(self) -> int:
        """How many of the host's cores this thread's kernels share their work among."""

    def release_cores(self) -> None:
        """Ends the kernels' threads, which would spin. The next kernel starts them again."""

    def fused_recurrence(
        self,
        kind: Recurrence,
        x: Tensor,
        states: Sequence[Tensor],
        kernel: Tensor,
        recurrent_kernel: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
    ) -> tuple[Tensor, list[Tensor]] | None:
        """Every step's output and the last states, for `x` of `(batch, steps, features)`.

        The weights are in Keras's layout. With `lengths`, each at least 1, a row's states are
        those after so many steps, and its later outputs mean nothing.
        """

    def unpadded_lstm(
        self,
        x: Tensor,
        mask: Tensor,
        states: Sequence[Tensor],
        kernel: Tensor,
        recurrent_kernel: Tensor,
        bias: Tensor | None,
        every_output: bool,
    ) -> Tensor | None:
        """The output of each row's latest real step, at every step or only at the last.

        That is zero before its first. It does not depend on `x` where `mask` is False.
        """

    def has_stepped_recurrence(self, x: Tensor, *others: Tensor) -> bool:
        """Whether the next kernel takes tensors like these."""

    def stepped_recurrence(
        self,
        kind: Stepped,
        activation: Squashing,
        x: Tensor,
        states: Sequence[Tensor],
        weights: tuple[Tensor, Tensor, Tensor | None],
        noises: tuple[Sequence[Tensor], Sequence[Tensor]],
        mask: Tensor | None,
        every_output: bool,
    ) -> tuple[Tensor, list[Tensor]]:
        """The first state after every step or only after the last, and the last states.

        `weights` are the kernel, the recurrent kernel and the bias. `noises` multiply the input and
        the state: each has a tensor for every gate, or none. A step that `mask` does not mark as
        real keeps the states.
        """

    def conv_peaks(
        self, x: Tensor, kernel: Tensor, strides: Sizes, padding: Padding, dilation: Sizes
    ) -> Tensor | None:
        """The maximum of `conv` over all places, of shape `(batch, filters)`."""

    def resized_linearly(self, x: Tensor, height: int, width: int) -> Tensor | None:
        """`ops.image.resize` of a channels-last batch of floats, bilinear and not antialiased."""

    def sampled_linearly(
        self, x: Tensor, rows: Tensor, columns: Tensor, fill_mode: str
    ) -> Tensor | None:
        """Such a batch between its pixels. "constant" fills with 0.

        `rows` and `columns` have one shape, of three axes, whose first may be 1.
        """

    def rectified(self, name: Rectifier, x: Tensor, factor: float) -> Tensor | None:
        """That activation of floats. `factor` is its slope below 0, or its alpha."""

    def fused_ctc(
        self, log_p: Tensor, labels: Tensor, label_counts: Tensor, frame_counts: Tensor, blank: int
    ) -> Tensor | None:
        """`ops.ctc_loss`, from the result of a `log_softmax`."""

    def loss_slope(self, kind: SlopedLoss, scores: Tensor, targets: Tensor) -> Tensor | None:
        """The gradient of the loss for `scores`, which have no history and the targets' shape."""

    def fused_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        scale: float,
        causal: bool,
        dropout: float,
        seed: int,
    ) -> Tensor | None:
        """`softmax(scale * query @ key.T) @ value`, on `(batch, steps, heads, size)` tensors.

        Each head of `key` and `value` may serve several neighbouring heads of `query`. `mask` has
        four axes that broadcast to `(batch, heads, queries, keys)`, and does not come with
        `causal`. A query that it allows no key gives zeros.
        """

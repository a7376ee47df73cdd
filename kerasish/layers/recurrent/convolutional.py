"""LSTMs whose products are convolutions."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Activation, Config, Identifier, Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.recurrent.cells import Cell, LSTMCell, arguments_in
from kerasish.layers.recurrent.standard import OwnCellRNN
from kerasish.layers.shape_checks import check_size, wrong_shape
from kerasish.ops import windows

Ints = int | Sequence[int]


class ConvLSTMCell(LSTMCell, built_in=True):
    """One step of a `ConvLSTM`. Strides, padding and dilation apply to the input alone."""

    def __init__(
        self,
        rank: int,
        filters: int,
        kernel_size: Ints,
        strides: Ints,
        padding: str,
        data_format: str | None,
        dilation_rate: Ints,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, **kwargs)
        self.rank, self.filters = rank, checks.integer(self, "filters", filters)
        self.units = self.output_size = self.filters
        self.state_size = [self.filters] * 2
        self.kernel_size = self._window = checks.integers(self, "kernel_size", kernel_size, rank)
        self.strides = checks.integers(self, "strides", strides, rank)
        self.dilation_rate = checks.integers(self, "dilation_rate", dilation_rate, rank)
        self.padding = checks.choice(self, "padding", padding, ("valid", "same"))
        self.data_format = resolve_data_format(self, data_format)
        self._axis = -1 if self.data_format == "channels_last" else -rank - 1

    def build(self, input_shape: Shape) -> None:
        self._frame_shape = tuple(input_shape[1:])
        self._state_shape = self.sample_shape(self, input_shape, ("batch",))
        super().build(input_shape)

    def get_initial_state(self, batch_size: int | None = None) -> list[Tensor]:
        return [ops.zeros((batch_size, *self._state_shape), self.compute_dtype) for _ in range(2)]

    def sample_shape(self, owner: Layer, shape: Shape, leading: tuple[str, ...]) -> Shape:
        if len(shape) != len(leading) + self.rank + 1:
            axes = ["depth", "height", "width"][-self.rank :]
            names = windows.join_shape(", ".join(leading), axes, "channels", self.data_format)  # type: ignore[arg-type]
            raise wrong_shape(owner, shape, f"({', '.join(names)})")
        for axis in range(len(leading), len(shape)):
            check_size(owner, shape, axis, None)
        frame = tuple(shape[len(leading) :])
        if self.built and frame != self._frame_shape:
            raise wrong_shape(owner, shape, f"frames of {self._frame_shape}, as when built")
        _, sizes, _ = windows.split_shape((None, *frame), self.data_format)
        spans = windows.spans(self.kernel_size, self.dilation_rate)
        sizes = windows.output_sizes(owner, sizes, spans, self.strides, self.padding)
        return windows.join_shape(None, sizes, self.filters, self.data_format)[1:]

    def _from_input(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        geometry = self.strides, self.padding, self.data_format, self.dilation_rate
        y = ops.conv(ops.reshape(x, (-1, *self._frame_shape)), kernel, *geometry, bias=bias)
        return ops.reshape(y, (*x.shape[: -self.rank - 1], *y.shape[1:]))

    def _from_state(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        return ops.conv(x, kernel, 1, "same", self.data_format)


class ConvLSTM(OwnCellRNN, built_in=True):
    """An LSTM over frames that have `rank` spatial axes, and whose states have them too.

    Args:
        filters: The number of channels of the output and of each state.
        kernel_size: The window's size, for the input and for the state: one int, or one for each
            spatial axis.
        strides: How far the window moves at a time over the input.
        padding: For the input: "valid" for none, or "same" for output sizes of `ceil(size /
            stride)`.
        data_format: "channels_last" for `(batch, steps, ..., channels)`, or "channels_first" for
            `(batch, steps, channels, ...)`. By default `config.image_data_format()`.
        dilation_rate: The distance between the window's taps on the input.
        recurrent_dropout: The share of the state to drop while training, the same units at every
            step.
        use_cudnn: There is no fused kernel for this layer, so True is refused.
    """

    rank: int
    cell_class = ConvLSTMCell

    def __init__(
        self,
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        recurrent_initializer: Identifier = "orthogonal",
        bias_initializer: Identifier = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Identifier = None,
        recurrent_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        recurrent_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments_in(locals()))

    def _make_cell(self, cell: Config) -> Cell:
        return super()._make_cell(cell | {"rank": self.rank})


@family.register
class ConvLSTM1D(ConvLSTM, built_in=True):
    """An LSTM whose products are convolutions along one spatial axis.

    Shapes: `(batch, steps, width, channels)` in, `(batch, new_width, filters)` out, with the steps
    too if `return_sequences`.

    >>> tuple(layers.ConvLSTM1D(4, 3)(np.ones((2, 5, 8, 1))).shape)
    (2, 6, 4)
    """

    rank = 1


@family.register
class ConvLSTM2D(ConvLSTM, built_in=True):
    """An LSTM over the frames of a video, whose products are convolutions.

    Shapes: `(batch, steps, height, width, channels)` in, `(batch, new_height, new_width, filters)`
    out, with the steps too if `return_sequences`.

    >>> layer = layers.ConvLSTM2D(4, 3, padding="same", return_sequences=True)
    >>> tuple(layer(np.ones((2, 5, 8, 8, 1))).shape)
    (2, 5, 8, 8, 4)
    """

    rank = 2


@family.register
class ConvLSTM3D(ConvLSTM, built_in=True):
    """An LSTM over a series of volumes, whose products are convolutions.

    Shapes: `(batch, steps, depth, height, width, channels)` in, `(batch, *new_sizes, filters)` out,
    with the steps too if `return_sequences`.

    >>> tuple(layers.ConvLSTM3D(2, 3)(np.ones((1, 2, 4, 4, 4, 1))).shape)
    (1, 2, 2, 2, 2)
    """

    rank = 3

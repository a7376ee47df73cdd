"""Recurrent layers that make their own cell."""

from typing import Any, Unpack

from kerasish.base import checks, naming
from kerasish.base.errors import describe
from kerasish.base.options import RecurrentOptions
from kerasish.base.types import Activation, Config, Identifier
from kerasish.layers.layer import family
from kerasish.layers.recurrent.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell, arguments_in
from kerasish.layers.recurrent.rnn import RNN


def _on_cell(name: str) -> property:
    return property(
        lambda layer: getattr(layer.cell, name),
        lambda layer, value: setattr(layer.cell, name, value),
    )


class OwnCellRNN(RNN, built_in=True):
    """Takes its cell's arguments beside its own, and has them as attributes too.

    Args:
        use_cudnn: "auto" takes the backend's fused kernel, on the CPU too, if the options allow.
            True refuses options that do not, and False always runs step by step.
        units: Width of the output and of each state.
        activation: Applied to the new content: a name or a function.
        recurrent_activation: Applied to the gates: a name or a function.
        use_bias: Whether to learn a bias.
        unit_forget_bias: Starts the forget gate's bias at 1, so that it remembers at first.
        dropout: The share of input features to drop while training, the same ones at every step.
        recurrent_dropout: The share of the state to drop while training, the same units at every
            step. It rules out the fused kernel.
    """

    cell_class: type[Cell]
    _cell_options: set[str]
    _kerasish_hands_options_down = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "cell_class" in vars(cls):
            kinds = [base for base in cls.cell_class.__mro__ if issubclass(base, Cell)]
            cls._cell_options = {n for kind in kinds for n in checks.keywords_of(kind.__init__)[0]}
            for name in cls._cell_options:
                setattr(cls, name, _on_cell(name))

    def __init__(self, use_cudnn: bool | str = "auto", **kwargs: Any) -> None:
        options = {name: kwargs.pop(name) for name in self._cell_options if name in kwargs}
        super().__init__(options, **kwargs)
        self.use_cudnn = checks.choice(self, "use_cudnn", use_cudnn, ("auto", True, False))
        steps_alone = self.cell.recurrent_dropout or self.swap_memory or self.recompute
        if use_cudnn is True and (steps_alone or not self.cell.fused_kind()):
            expected = "'auto', since there is no fused kernel for these options"
            fix = (
                "One needs the default activations and reset_after, and no recurrent_dropout, "
                "swap_memory or recompute."
            )
            raise checks.refuse(self, "use_cudnn", use_cudnn, expected, fix)

    def _make_cell(self, cell: Config) -> Cell:
        kind = self.cell_class.__name__
        name = naming.snake_case(kind)
        try:
            return self.cell_class(**cell, name=name, dtype=self.dtype_policy)
        except ValueError as error:  # The user knows of this layer, not of its cell.
            message = str(error).removeprefix(f"{kind} {name!r}: ")
            raise ValueError(f"{describe(self)}: {message}") from None


@family.register
class SimpleRNN(OwnCellRNN, built_in=True):
    """`state = activation(x @ kernel + state @ recurrent_kernel + bias)` at each step.

    Shapes: `(batch, steps, features)` in, `(batch, units)` out, or with `return_sequences` `(batch,
    steps, units)`. The call also takes `initial_state` and `mask`.

    >>> ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
    >>> running_sum = layers.SimpleRNN(1, activation=None, return_sequences=True, **ones)
    >>> running_sum(np.array([[[1.0], [2.0], [3.0]]])).tolist()
    [[[1.0], [3.0], [6.0]]]
    """

    cell_class = SimpleRNNCell

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        recurrent_initializer: Identifier = "orthogonal",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        recurrent_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        recurrent_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments_in(locals()))


@family.register
class LSTM(OwnCellRNN, built_in=True):
    """Long short-term memory: a recurrent layer whose gates write, keep and read a memory.

    Its states are the output and the memory, which a call takes as `initial_state=[h, c]`. A masked
    step changes neither.

    Shapes: `(batch, steps, features)` in, `(batch, units)` out, or with `return_sequences` `(batch,
    steps, units)`.

    Args:
        units: Width of the output and of the memory.
        return_sequences: Whether to give every step's output, as a recurrent layer after this one
            needs, or only the last.

    >>> x = np.ones((2, 10, 3))
    >>> tuple(layers.LSTM(4)(x).shape)
    (2, 4)
    >>> [tuple(y.shape) for y in layers.LSTM(4, return_sequences=True, return_state=True)(x)]
    [(2, 10, 4), (2, 4), (2, 4)]
    """

    cell_class = LSTMCell

    def __init__(
        self,
        units: int,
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
        unroll: bool = False,
        use_cudnn: bool | str = "auto",
        **kwargs: Unpack[RecurrentOptions],
    ) -> None:
        super().__init__(**arguments_in(locals()))


@family.register
class GRU(OwnCellRNN, built_in=True):
    """Gated recurrent unit: a recurrent layer with one state, and fewer weights than an `LSTM`.

    Shapes: `(batch, steps, features)` in, `(batch, units)` out, or with `return_sequences` `(batch,
    steps, units)`. The call also takes `initial_state` and `mask`.

    Args:
        reset_after: Whether the reset gate acts after the recurrent kernel, as the fused kernel
            needs, or before it.

    >>> tuple(layers.GRU(4, return_sequences=True)(np.ones((2, 10, 3))).shape)
    (2, 10, 4)
    """

    cell_class = GRUCell

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        recurrent_initializer: Identifier = "orthogonal",
        bias_initializer: Identifier = "zeros",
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
        unroll: bool = False,
        reset_after: bool = True,
        use_cudnn: bool | str = "auto",
        **kwargs: Unpack[RecurrentOptions],
    ) -> None:
        super().__init__(**arguments_in(locals()))

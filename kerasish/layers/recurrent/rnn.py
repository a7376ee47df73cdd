"""The layer that runs any cell over sequences."""

from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import Config, Nest, Shape, Tensor
from kerasish.data.arrays import is_plain_list
from kerasish.graph.dry_run import is_dry_run
from kerasish.layers.layer import Layer, family
from kerasish.layers.recurrent import protocol
from kerasish.layers.recurrent.cells import Cell
from kerasish.layers.recurrent.recurrence import Run, keep_where, recur, recur_with_constants
from kerasish.layers.recurrent.stacking import StackedRNNCells
from kerasish.layers.shape_checks import wrong_shape
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder

MEMORY_OPTIONS = "swap_memory", "recompute"


class CarriedState(StateHolder, built_in=True):
    """What a stateful layer keeps from one batch to the next, apart from its weights."""

    def __init__(self, first: list[Nest]) -> None:
        self.variables = nest.map_leaves(
            lambda value: Variable(value, trainable=False, name="rnn_state"), first
        )

    def assign(self, values: list[Nest]) -> None:
        for variable, value in zip(*map(nest.flatten, (self.variables, values)), strict=True):
            variable.assign(value)


def split_inputs(owner: Any, inputs: Nest, initial_state: Nest) -> tuple[Any, Nest]:
    """The sequences and the first states, which may follow them in one list. Shapes too.

    As in tf.keras, a tuple or a dict is several sequences, for a cell of the user's.
    """
    if inputs is None:
        raise ValueError(
            f"{describe(owner)}: got no sequences, expected a tensor as the first argument."
        )
    if not isinstance(inputs, list | tuple) or not hasattr(inputs[0], "__len__"):
        return inputs, initial_state
    if isinstance(inputs, tuple) and owner._takes_nests:
        return inputs, initial_state
    if len(inputs) > 1 and initial_state is not None:
        raise ValueError(
            f"{describe(owner)}: got both a list of inputs and initial_state, expected the first "
            "states in one place. Call it as layer(sequences, initial_state=states)."
        )
    first = tuple(inputs[0]) if isinstance(inputs[0], list) else inputs[0]  # As from a file.
    return first, list(inputs[1:]) or initial_state


def first_mask(mask: Nest) -> Tensor | None:
    """That of the first sequence that has one. In a list, the states' masks follow."""
    if isinstance(mask, list) and not is_plain_list(mask):
        mask = mask[0]
    masks = (one for one in nest.flatten(mask, is_plain_list) if one is not None)
    return next((ops.cast(one, "bool") for one in masks), None)


def each_output(sizes: Nest, mask: Tensor | None) -> Nest:
    """`mask` for each of the outputs that have these sizes."""
    return nest.map_leaves(lambda _: mask, protocol.shapes_for(sizes), nest.is_shape)


def reversed_in_time(sequences: Nest) -> Nest:
    return nest.map_leaves(lambda x: None if x is None else ops.flip(x, 1), sequences)


def _leaf_cells(cell: Any) -> list[Any]:
    if type(cell) is not StackedRNNCells:
        return [cell]
    return [leaf for inner in cell.cells for leaf in _leaf_cells(inner)]


@family.register
class RNN(Layer, built_in=True):
    """Runs `cell` along the second axis, from `initial_state` or else from the cell's own.

    Shapes: `(batch, steps, ...)` in, `(batch, size)` or `(batch, steps, size)` out. A masked step
    changes no state, and repeats the output before it. As in Keras 2, a call's `constants` go to
    each step of a cell whose `call` takes them.

    Args:
        cell: A layer with a `state_size`, whose `call(inputs, states)` returns the output and the
            new states. It may have `get_initial_state(batch_size)`. A list is stacked. Its inputs
            may be a tuple or a dict of sequences, and its states and output any nest.
        return_sequences: Whether to give every step's output, or only the last.
        return_state: Whether the last states follow the output, in one tuple.
        go_backwards: Starts from the last step. The outputs and their mask come in that order.
        stateful: Starts each row from where that row of the batch before ended, until
            `reset_state()`. It needs a fixed batch size.
        unroll: Changes nothing, since the steps are always run one after another.
        zero_output_for_mask: With `return_sequences`, gives zeros at masked steps.
        swap_memory: Moves what the backward pass needs out of memory, as in `ops.while_loop`. The
            steps then run one by one, and not in a fused kernel.
        recompute: Keeps the states of some steps only, and computes the rest again in the backward
            pass. The steps then run one by one, and not in a fused kernel.

    >>> class Total(layers.Layer):
    ...     state_size = 1
    ...     def call(self, inputs, states):
    ...         return inputs + states[0], [inputs + states[0]]
    >>> layers.RNN(Total(), return_sequences=True)(np.array([[[1.0], [2.0], [3.0]]])).tolist()
    [[[1.0], [3.0], [6.0]]]
    """

    supports_masking = True
    use_cudnn: bool | str = "auto"
    swap_memory = recompute = False
    _kerasish_takes_list = True

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        *,
        swap_memory: bool = False,
        recompute: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.cell = self._make_cell(cell)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.swap_memory, self.recompute = swap_memory, recompute
        self._carried: CarriedState | None = None

    def _memory_options(self) -> Config:
        return {name: True for name in MEMORY_OPTIONS if getattr(self, name)}

    def get_config(self) -> Config:
        # Keras lacks these options, so it would refuse a config that names them.
        config = {k: v for k, v in super().get_config().items() if k not in MEMORY_OPTIONS}
        takes_them = checks.keywords_of(type(self).__init__)
        return config | {
            k: True for k in self._memory_options() if takes_them[1] or k in takes_them[0]
        }

    def _make_cell(self, cell: Any) -> Any:
        if isinstance(cell, list | tuple):
            return StackedRNNCells(cell, dtype=self.dtype_policy)
        return protocol.checked_cell(self, "cell", cell)

    @property
    def _kerasish_wraps_user_code(self) -> bool:  # type: ignore[override]
        return not all(is_built_in(type(cell)) for cell in _leaf_cells(self.cell))

    @property
    def _takes_nests(self) -> bool:
        return not is_built_in(type(_leaf_cells(self.cell)[0]))

    @property
    def state_size(self) -> list[Nest]:
        """The cell's `state_size`, as a list."""
        return protocol.as_list(self.cell.state_size)

    @property
    def states(self) -> list[Nest] | None:
        """The variables that a stateful layer carries. They are not among its weights."""
        return self._carried and self._carried.variables  # type: ignore[return-value]

    def get_initial_state(self, batch_size: int | None) -> list[Nest]:
        """The states that a batch of this size starts from: the cell's own, or else zeros."""
        return protocol.first_states(self.cell, batch_size)

    def reset_state(self, states: Nest = None) -> None:
        """Makes a stateful layer start afresh, or from `states`."""
        if self._carried is not None:
            first = self.get_initial_state(self._carried_rows())
            self._carried.assign(
                first if states is None else protocol.states_like(self, first, states, "states")
            )
        elif states is not None:
            raise ValueError(
                f"{describe(self)} carries no states, so they cannot be set. Make it with "
                "stateful=True and build it, or pass initial_state when you call it."
            )

    def reset_states(self, states: Nest = None) -> None:
        """Keras 2's name for `reset_state`."""
        self.reset_state(states)

    def _carried_rows(self) -> int:
        return nest.flatten(self.states)[0].shape[0]

    def build(self, sequences_shape: Shape, initial_state_shape: Shape = None) -> None:
        shape = split_inputs(self, sequences_shape, None)[0]
        self._sample_shapes(shape)
        batch = self._batch_and_steps(shape)[0]
        if self.stateful and batch is None:
            fix = "Give it in the Input, as in Input(shape, batch_size=32)."
            raise wrong_shape(self, shape, "a fixed batch size, since it is stateful", fix)
        protocol.build_cell(self.cell, protocol.at_one_step(shape))
        if self.stateful:
            self._carried = CarriedState(self.get_initial_state(batch))

    def _batch_and_steps(self, shapes: Nest) -> tuple[int | None, int | None]:
        if nest.is_shape(shapes):
            return shapes[0], shapes[1]
        each = nest.flatten(shapes, nest.is_shape)
        if not each or any(shape is None or len(shape) < 2 for shape in each):
            raise wrong_shape(self, shapes, "(batch, steps, ...) for each sequence")
        batch, steps = ({shape[axis] for shape in each} - {None} for axis in (0, 1))
        if len(batch) > 1 or len(steps) > 1:
            fix = "Pass first states as initial_state."
            raise wrong_shape(self, shapes, "the same batch size and steps in each sequence", fix)
        return next(iter(batch), None), next(iter(steps), None)

    def _sample_shapes(self, shape: Nest) -> tuple[Nest, list[Nest]]:
        """Of one sample's output and states, as far as the cell says."""
        first, is_nested = (
            _leaf_cells(self.cell)[0],
            isinstance(shape, nest.NESTS) and not nest.is_shape(shape),
        )
        if is_nested and not self._takes_nests:
            fix = "Join them with Concatenate, or write a cell that takes several."
            raise wrong_shape(self, shape, "one sequence", fix)
        if isinstance(first, Cell) and is_built_in(type(first)):
            sample = first.sample_shape(self, shape, ("batch", "steps"))
            if first is self.cell:
                return sample, [sample] * first.state_count
        elif not is_nested and (not isinstance(shape, list | tuple) or len(shape) < 3):
            raise wrong_shape(
                self, shape, "(batch, steps, ...)", "For one feature pass x[..., None]."
            )
        sizes = protocol.output_size(self.cell), self.state_size
        return protocol.shapes_for(sizes[0]), protocol.shapes_for(sizes[1])

    def compute_output_shape(
        self, sequences_shape: Shape, initial_state_shape: Shape = None
    ) -> Shape:
        shape, given = split_inputs(self, sequences_shape, initial_state_shape)
        sample, states = self._sample_shapes(shape)
        batch, steps = self._batch_and_steps(shape)
        if steps == 0:
            raise wrong_shape(self, shape, "at least one step")
        if self._carries_state() and batch not in (None, self._carried_rows()):
            expected = f"a batch of {self._carried_rows()}, since it keeps a state for each row"
            fix = "Pass that batch_size, and a number of samples that it divides."
            raise wrong_shape(self, shape, expected, fix)
        states = nest.map_leaves(lambda state: (batch, *state), states, nest.is_shape)
        if given is not None and not self._kerasish_wraps_user_code:
            self._check_state_shapes(given, states)
        leading = (batch, steps) if self.return_sequences else (batch,)
        output = nest.map_leaves(lambda one: (*leading, *one), sample, nest.is_shape)
        return (output, *states) if self.return_state else output

    def _check_state_shapes(self, given: Nest, states: Nest) -> None:
        found, wanted = (nest.flatten(shapes, nest.is_shape) for shapes in (given, states))
        fits = len(found) == len(wanted) and all(
            a is not None
            and len(a) == len(b)
            and all(None in (m, n) or m == n for m, n in zip(a, b, strict=True))
            for a, b in zip(found, wanted, strict=True)
        )
        if not fits:
            raise ValueError(
                f"{describe(self)}: got initial_state of shapes {found}, expected {wanted}. "
                "To start from another layer's states, give both the same kind and width."
            )

    def _carries_state(self) -> bool:
        # A call on zeros has a made-up batch size.
        return self.stateful and self._carried is not None and not is_dry_run()

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> Nest:
        mask = first_mask(mask) if self.return_sequences else None
        mask = reversed_in_time(mask) if self.go_backwards else mask
        mask = each_output(protocol.output_size(self.cell), mask)
        return [mask, *(None for _ in self.state_size)] if self.return_state else mask

    def _step_mask(self, mask: Nest, x: Tensor) -> Tensor | None:
        mask = first_mask(mask)
        if mask is None:
            return None
        if mask.shape[:2] != x.shape[:2]:
            raise ValueError(
                f"{describe(self)}: got a mask of shape {tuple(mask.shape)}, expected (batch, "
                f"steps), which is {tuple(x.shape[:2])}."
            )
        # Masking marks each pixel of a frame. A step is real if any part of it is.
        return ops.any(mask, tuple(range(2, mask.ndim))) if mask.ndim > 2 else mask

    def _check_output_count(self, output: Nest) -> None:
        """`compute_mask` knows only what the cell states."""
        size, count = protocol.output_size(self.cell), len(nest.flatten(output))
        if count != protocol.count_of(size):
            fix = "Give the cell an output_size that is nested like its output."
            expected = f"a size for each of its {count} outputs, so that each gets the mask"
            raise checks.refuse(self.cell, "output_size", size, expected, fix)

    def call(
        self,
        sequences: Nest,
        initial_state: Nest = None,
        mask: Nest = None,
        training: bool = False,
        constants: Nest = None,
    ) -> Nest:
        x, given = split_inputs(self, sequences, initial_state)
        first = nest.flatten(x)[0]
        mask, carries = self._step_mask(mask, first), self._carries_state()
        if given is None and carries:  # Copies, since the backward pass needs the old values.
            given = nest.map_leaves(ops.copy, self.states)
        states = self.get_initial_state(first.shape[0])
        if given is not None:
            states = protocol.states_like(self, states, given, "initial_state")
        if self.go_backwards:
            x, mask = reversed_in_time((x, mask))
        needs_states = self.return_state or carries
        fuse, memory = self.use_cudnn, self._memory_options()
        run = Run(mask, training, self.return_sequences, needs_states, fuse, memory)
        if constants is None:
            output, states = recur(self.cell, x, states, run)
        else:
            output, states = recur_with_constants(self.cell, x, states, run, constants)
        if mask is not None and self.return_sequences:
            self._check_output_count(output)
            if self.zero_output_for_mask:
                output = keep_where(mask, output, 0.0)
        if carries and self._carried:
            self._carried.assign(states)
        result = (output, *states) if self.return_state else output
        if self.cell.compute_dtype != self.compute_dtype:
            return nest.map_leaves(lambda y: ops.cast(y, self.compute_dtype), result)
        return result

"""`GradientTape`: TensorFlow's rules for what is recorded, over the backend's autodiff.

The backend records everything, inside a tape or not. So a tape reads each variable through an
alias of its own and differentiates with respect to that: uses outside the tape add nothing. A
tensor has no such alias, so its history is cut where it leaves the times that the tape was open.

None of this binds the backend's own `backward()`, which goes through the aliases to the weights.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np

from kerasish.backend.history import Recording, Tensors
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, torch_objects
from kerasish.base.context import context
from kerasish.base.types import Nest, Tensor
from kerasish.graph.boundary import plain, user_tensors
from kerasish.ops import guard
from kerasish.ops.reading import is_inside_call
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.sharding import variable_behind
from kerasish.tracking.variable import Variable


def _is_weight(x: object) -> bool:
    return isinstance(x, Variable) or torch_objects.is_parameter(x)


class GradientTape:
    """Records what is computed inside a `with` block, so that `gradient` can differentiate it.

    Args:
        persistent: Whether `gradient` may be called more than once.
        watch_accessed_variables: Whether to watch every trainable variable that is used.

    >>> x = kerasish.Variable(3.0)
    >>> with kerasish.GradientTape() as tape:
    ...     y = x * x
    >>> float(tape.gradient(y, x))
    6.0
    """

    _is_timed = True

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent = persistent
        self.spent = False
        # Inside a `call` or a loss, whatever trains the model differentiates the result again.
        self.is_inside_call = False
        self._watches_all = watch_accessed_variables
        self._neighbours: list[GradientTape] = []  # Tapes that recorded the same operations.
        self._periods: list[list[int]] = []  # Of the backend's history clock.
        self._recording: Recording | None = None  # For a `backward()` through its gradients.
        self._watched: dict[int, Any] = {}
        self._aliases: dict[Variable, list[tuple[Tensor, Tensor]]] = {}

    def __enter__(self) -> Self:
        if context.tracer:
            context.tracer.opening_tape()
        kernels.prepare_training()
        if self in context.tapes:
            raise RuntimeError("This GradientTape is already recording. Nest a second one instead.")
        if self._is_timed:  # First, since it may be refused.
            self._periods.append([kernels.history_clock(), sys.maxsize])
        for other in context.tapes:
            other._neighbours.append(self)
            self._neighbours.append(other)
        # In a second run, layers that were called outside any call share one that does not count.
        self.is_inside_call = is_inside_call() or bool(context.call and context.call.caller)
        self._exit = ExitStack()
        self._exit.enter_context(kernels.recording(True))
        self._exit.enter_context(context.setting(tapes=(*context.tapes, self)))
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_timed:
            self._periods[-1][1] = kernels.history_clock()
        self._exit.close()

    def watch(self, tensors: Nest) -> None:
        """Lets gradients be taken with respect to tensors, or variables that are not trainable."""
        for x in nest.flatten(tensors):
            if not isinstance(x, Variable) and not kernels.is_tensor(x):
                raise ValueError(
                    f"GradientTape.watch: got {type(x).__name__}, expected a tensor or a variable. "
                    "Call x = kerasish.ops.convert_to_tensor(x) first, and compute with that."
                )
            if not dtypes.is_float(x.dtype):
                raise ValueError(f"GradientTape.watch: got dtype {x.dtype}, expected a float.")
            if isinstance(x, Variable) and x.is_read_directly and not x.trainable:
                raise ValueError(
                    f"GradientTape.watch: {x.path!r} is a torch tensor without requires_grad, so "
                    "torch records nothing of it. Call requires_grad_() on it first."
                )
            self._watched[id(x)] = x
            if not isinstance(x, Variable):
                kernels.set_differentiable(x, True)
                if context.call is None:
                    kernels.as_user_tensor(
                        x
                    )  # With a gradient asked for, a plain one has no `.numpy()`.

    def watched_variables(self) -> list[Variable]:
        return list(self._aliases)

    def read(self, variable: Variable, value: Tensor) -> Tensor:
        """What a use of `variable` computes with. `Variable.value` calls this."""
        watched = (self._watches_all and variable.trainable) or id(variable) in self._watched
        if not watched or self.spent or variable.dtype not in dtypes.FLOATS:
            return value
        aliases = self._aliases.setdefault(variable, [])
        if variable.is_read_directly:
            return value
        if not aliases or aliases[-1][0] is not value:  # A new one after each assignment.
            aliases.append((value, kernels.branch(value)))
        return aliases[-1][1]

    def _use(self, variable: Variable) -> None:
        if not self._aliases.get(variable):
            self.read(variable, variable.storage)

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Inside, this tape records nothing. Other open tapes go on."""
        if self not in context.tapes:
            raise RuntimeError("stop_recording needs this tape to be open. Use it in its block.")
        others = tuple(tape for tape in context.tapes if tape is not self)
        self._periods[-1][1] = kernels.history_clock()
        try:
            with (
                context.setting(tapes=others),
                kernels.recording(bool(others) or self.is_inside_call),
            ):
                yield
        finally:
            self._periods.append([kernels.history_clock(), sys.maxsize])

    def reset(self) -> None:
        """Forgets what has been recorded and watched."""
        self._watched, self._aliases, self.spent, self._recording = {}, {}, False, None
        self._periods = [[kernels.history_clock(), sys.maxsize]] * (self in context.tapes)

    def _handles(self, x: Any) -> list[Tensor]:
        """The tensors that stand for `x` in the history. There are none if it was not recorded."""
        if isinstance(x, Variable) and x.is_read_directly:  # It stands for a torch parameter.
            return [x.storage] if self._watches_all or id(x) in self._watched else []
        if self._watches_all and torch_objects.is_parameter(x) and not kernels.is_claimed(x):
            return [x]
        if isinstance(x, Variable):
            return [alias for _, alias in self._aliases.get(x, ())]
        if not kernels.is_tensor(x):
            raise ValueError(
                f"GradientTape.gradient: got {type(x).__name__}, expected a tensor or a variable. "
                "Compute with kerasish.ops, since NumPy and float() record nothing."
            )
        time = kernels.recorded_at(x)
        recorded = time is not None and any(start <= time < end for start, end in self._periods)
        return [x] if recorded or id(x) in self._watched else []

    def _source_handles(self, x: Any) -> list[Tensor]:
        """A result counts only if it comes from what this tape watched, and not just another."""
        handles = self._handles(x)
        if handles and not isinstance(x, Variable) and id(x) not in self._watched:
            watched = [*self._aliases, *self._watched.values()]
            roots = [handle for root in watched for handle in self._handles(root)]
            return handles * kernels.comes_from(x, roots, self._periods, self._watches_all)
        return handles

    def gradient(
        self,
        target: Nest,
        sources: Nest,
        output_gradients: Nest = None,
        unconnected_gradients: str = "none",
    ) -> Nest:
        """The gradients of the sum of `target`, in the structure of `sources`.

        A source that the target does not depend on gets None, or zeros with
        `unconnected_gradients="zero"`. An open tape can differentiate the result, and
        `backward()` can the gradient of a tensor.
        """
        options = ("none", "zero")
        fill = (
            checks.choice(self, "unconnected_gradients", unconnected_gradients, options) == "zero"
        )
        if self.spent:
            raise RuntimeError(
                "A GradientTape gives gradients once. For more, make it with persistent=True."
            )
        flat_sources = list(map(variable_behind, nest.flatten(sources)))
        for x in nest.flatten(target):
            if isinstance(x, Variable):  # Asking for its gradient is a use of it.
                self._use(x)
        handles = [self._source_handles(source) for source in flat_sources]
        targets, upstream = self._targets(target, output_gradients)
        guard.check_losses_in_step(targets)
        self.spent = not self.persistent
        has_gaps = len(self._periods) > 1
        only_aliases = all(isinstance(x, Variable) and not x.is_read_directly for x in flat_sources)
        is_differentiable = self.is_inside_call or not all(tape.spent for tape in context.tapes)
        is_lazy = not (is_differentiable or all(map(_is_weight, flat_sources)))
        is_lazy = is_lazy and kernels.is_recording()
        is_needed = not self.spent or not all(tape.spent for tape in self._neighbours)
        flat = [handle for group in handles for handle in group]
        periods = self._periods if has_gaps or not only_aliases else None
        keeps = is_needed or is_lazy
        values = kernels.gradients(targets, flat, upstream, keeps, is_differentiable, periods)
        if is_lazy:
            pairs = zip(flat_sources, handles, strict=True)
            of_tensors = [not _is_weight(source) for source, group in pairs for _ in group]
            values = self._for_backward(values, of_tensors, targets, flat, upstream)
        if self._recording and not (is_needed or is_differentiable):
            self._recording.close(targets, flat, self._periods)
        found = iter(values)
        gradients = []
        for source, group in zip(flat_sources, handles, strict=True):
            terms = [term for term in (next(found) for _ in group) if term is not None]
            if not terms and fill:
                terms = [
                    kernels.full(tuple(source.shape), 0, dtypes.standardize_dtype(source.dtype))
                ]
            total = sum(terms[1:], terms[0]) if terms else None
            gradients.append(
                source.shown_gradient(total) if isinstance(source, Variable) else total
            )
        if self.spent:
            self._watched, self._aliases, self._neighbours, self._recording = {}, {}, [], None
        return user_tensors(nest.pack(sources, gradients))

    def _for_backward(
        self,
        values: Sequence[Tensor | None],
        chosen: list[bool],
        targets: Tensors,
        sources: Tensors,
        upstream: Tensors,
    ) -> list[Tensor | None]:
        """Lets `backward()` differentiate the chosen values. A weight's gradient is not one, since
        sums such as `fisher += g**2` would then keep every batch's.
        """
        made = {i: y for i, y in enumerate(values) if chosen[i] and y is not None}
        if made:
            wanted = [sources[i] for i in made]
            lazy, self._recording = kernels.lazily_differentiable(
                list(made.values()), targets, wanted, upstream, self._periods, self._recording
            )
            made = dict(zip(made, lazy, strict=True))
        return [made.get(i, y) for i, y in enumerate(values)]

    def jacobian(self, target: Tensor, sources: Nest, unconnected_gradients: str = "none") -> Nest:
        """Each element's gradients, of shape `target.shape + source.shape`. One pass for each."""
        shape = tuple(target.shape)
        return self._stacked(target, sources, shape, 0, unconnected_gradients)

    def batch_jacobian(
        self, target: Tensor, source: Tensor, unconnected_gradients: str = "none"
    ) -> Tensor:
        """Each sample's Jacobian. As in TensorFlow, samples must not depend on each other."""
        if min(target.ndim, source.ndim) < 2 or target.shape[0] != source.shape[0]:
            raise ValueError(
                f"GradientTape.batch_jacobian: got shapes {tuple(target.shape)} and "
                f"{tuple(source.shape)}, expected two or more axes and the same batch size."
            )
        return self._stacked(target, source, tuple(target.shape[1:]), 1, unconnected_gradients)

    def _stacked(self, target: Tensor, sources: Nest, shape: tuple, axis: int, fill: str) -> Nest:
        """The gradients of each element of `target`'s last axes, which have `shape`."""
        size, persistent, rows = math.prod(shape), self.persistent, []
        try:
            for i in range(size):
                self.persistent = persistent or i < size - 1
                picked = np.eye(1, size, i).reshape(shape)
                rows.append(nest.flatten(self.gradient(target, sources, picked, fill)))
        finally:
            self.persistent = persistent

        def joined(parts: tuple) -> Tensor | None:
            if parts[0] is None:
                return None
            own = tuple(parts[0].shape)
            stacked = kernels.stack([plain(part) for part in parts])
            if axis:
                stacked = kernels.transpose(stacked, (1, 0, *range(2, stacked.ndim)))
            return kernels.reshape(stacked, (*own[:axis], *shape, *own[axis:]))

        return user_tensors(nest.pack(sources, map(joined, zip(*rows, strict=True))))

    def _targets(self, target: Nest, output_gradients: Nest) -> tuple[list[Tensor], list[Tensor]]:
        flat = nest.flatten(target)
        weights = [None] * len(flat) if output_gradients is None else nest.flatten(output_gradients)
        targets, upstream = [], []
        for x, weight in zip(flat, weights, strict=True):
            for handle in self._handles(x)[-1:]:
                dtype, shape = kernels.dtype(handle), tuple(handle.shape)
                ones = kernels.full(shape, 1, dtype)
                targets.append(handle)
                upstream.append(ones if weight is None else ones * plain(as_tensor(weight, dtype)))
                if tuple(upstream[-1].shape) != shape:
                    raise ValueError(
                        "GradientTape: got output_gradients of shape "
                        f"{tuple(as_tensor(weight).shape)} for a target of shape {shape}, "
                        "expected one that broadcasts to the target's."
                    )
        return targets, upstream

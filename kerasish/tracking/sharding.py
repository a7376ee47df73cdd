"""Variables of which each process holds a part. Whoever reads one gets all of it, for that use.

A process that reads one asks the others, and they answer from the collective check that they wait
in. So one alone may predict or save. Every write follows a check, so no part changes meanwhile.
"""

import atexit
import copyreg
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.backend.sharding import ShardedTensor
from kerasish.base import dtypes, ranks
from kerasish.base.context import context
from kerasish.base.digests import digest
from kerasish.base.shapes import TensorShape
from kerasish.base.types import Tensor
from kerasish.tensors import batch, collective_checks
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.proxies import TorchParameter
from kerasish.tracking.variable import Variable

Result = TypeVar("Result")


class _Entry(NamedTuple):
    tensor: ShardedTensor
    size: int
    thread: tuple[int, int]


# By keys that all processes share. A part stays until none of them has its variable any more.
_entries: dict[str, _Entry] = {}
_dropped: set[str] = set()
_numbers = count()


def in_use() -> bool:
    return bool(_entries)


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _entry(key: str) -> _Entry:
    if key not in _entries:
        raise RuntimeError(
            f"Rank {ranks.rank()} lacks sharded state that another process reads. Every process "
            "must make the same models, and build the same optimizers."
        )
    return _entries[key]


def _save(folder: str, keys: list[str]) -> None:
    kernels.save_shards(folder, {key: (_entry(key).tensor.part, _entry(key).size) for key in keys})


collective_checks.services["gather"] = lambda key: _entry(key).tensor.gather()
collective_checks.services["save"] = _save


def save(folder: str, variables: Iterable["Sharded"]) -> None:
    """One process calls it, and each writes its own parts. They go by `sharded_as`."""
    collective_checks.ask("save", folder, sorted({variable.sharded_as for variable in variables}))


def any_in(variables: Iterable[Variable]) -> bool:
    return bool(_entries) and any(variable.is_sharded for variable in variables)


def agreed(doing: str, compute: Callable[[], Result]) -> list[Result]:
    """Every process's result, which is of its own parts. If one raises, all do."""
    with batch.only_checking():
        with collective_checks.failing_together():
            result = compute()
        return collective_checks.check(doing, result)


def settle(doing: str, note: Any = None) -> list[Any]:
    """Before a write: a check, until which another process may still be reading."""
    with batch.only_checking():
        heard = collective_checks.arrive(doing, [note, sorted(_dropped.copy())])
    for key in set.intersection(*(set(dropped) for _, dropped in heard)):
        _dropped.remove(key)
        del _entries[key]
    return [theirs for theirs, _ in heard]


def _serve_until_all_end() -> None:
    if not hasattr(sys, "last_value"):  # After an uncaught error, the launcher ends the others.
        with suppress(RuntimeError):
            collective_checks.leave()


def _common(doing: str, value: Tensor) -> Tensor:
    """Rank 0's, since each process may have drawn its own."""
    if context.shard is not None:
        context.shard.expect("same", value, "a sharded weight")  # type: ignore[attr-defined]
    with batch.only_checking():
        if len(set(settle(doing, digest(np.ascontiguousarray(kernels.to_numpy(value)))))) == 1:
            return value
        with collective_checks.exchanging(doing):
            return kernels.from_first([value])[0]


def _padded(value: Tensor, start: int, length: int) -> Tensor:
    flat = kernels.reshape(value, (-1,))[start : start + length]
    if lacking := length - flat.shape[0]:
        return kernels.concatenate([flat, kernels.full((lacking,), 0, kernels.dtype(flat))], 0)
    return flat


def _own_part(value: Tensor) -> Tensor:
    length = -(-math.prod(value.shape) // ranks.count())
    return _padded(kernels.stop_gradient(value), ranks.rank() * length, length)


def _shared(x: Tensor) -> Tensor:
    """For a watch: it does not depend on which rows are here."""
    return x if context.shard is None else context.shard.give("same", x)  # type: ignore[attr-defined]


class Sharded(Variable):
    """Its `storage` is this process's part, and so is the gradient that autodiff gives for that."""

    is_sharded = is_read_directly = True
    sharded_as: str
    _part: Tensor
    _placeholder: Tensor = None
    _was_changed: Callable[[], bool] = bool  # Whether the latest whole copy has been.
    _copies: Iterator[int]
    storage = property(lambda self: self._part)  # FSDP2 holds its memory, so it cannot move.

    @property
    def _called(self) -> str:
        """In a check. Not by its name, which counts the layers that this process has made."""
        return f"the sharded weight {self.sharded_as} of shape {tuple(self.shape)}"

    # --- Reading.

    def _unflattened(self, padded: Tensor) -> Tensor:
        return kernels.reshape(padded[: math.prod(self.shape)], self.shape)

    def _gathered(self, dtype: str) -> Tensor:
        if context.tracer is not None:
            raise NotImplementedError(
                f"{self.path!r} is sharded, so a call that reads it cannot be traced. Save the "
                "model as '.keras', and export it in a run of one process."
            )
        if _entries[self.sharded_as].thread != _this_thread() and not kernels.is_in_backward():
            raise RuntimeError(
                f"{self.path!r} is sharded, so only the thread that made it may read it. Call the "
                "model in a step, and not in a Dataset or a worker."
            )
        if self._was_changed():
            del self._was_changed
            raise RuntimeError(
                f"A gathered copy of the sharded weight {self.path!r} was changed in place, and "
                "that change is lost. Use assign, or copy_ on the weight itself."
            )
        with batch.only_checking():
            whole = kernels.cast(
                self._unflattened(collective_checks.ask("gather", self.sharded_as)), dtype
            )
            version = kernels.fingerprint(self._part)
            self._was_changed = kernels.mark_gathered(whole, partial(self._again, dtype, version))
        return _shared(whole)

    def _again(self, dtype: str, version: object) -> Tensor:
        if kernels.fingerprint(self._part) != version:
            raise RuntimeError(
                f"The sharded weight {self.path!r} has changed since it was used. Take every "
                "gradient before the update."
            )
        return self._gathered(dtype)

    def __kerasish_tensor__(self) -> Tensor:
        for tape in context.tapes:
            tape.read(self, self._part)
        dtype = context.autocast.dtype if context.autocast and self.autocast else self.dtype

        def gather(part: Tensor) -> Tensor:
            return self._gathered(dtype) if part is self._part else self.joined(part)

        return kernels.linear_map(self._part, gather, partial(self.reduced, shard=context.shard))

    def whole(self) -> Tensor:
        return self._gathered(self.dtype)

    @property
    def for_torch(self) -> Tensor:
        if self._placeholder is None:
            self._placeholder = kernels.claim(kernels.placeholder(_Weight(self), True))
        return self._placeholder

    @property
    def value(self) -> Tensor:
        is_for_user = context.call is None or context.call.in_user_code
        return self.for_torch if is_for_user else self.__kerasish_tensor__()

    # --- Gradients.

    def reduced(self, gradient: Tensor, shard: Any) -> Tensor:
        """Its part of the batch's gradient, from the whole one for the rows that are here."""
        doing = f"the gradient of {self._called}"
        factor = 1 if shard is None else shard.weight * ranks.count()
        if shard is not None:
            shard.expect("mean", gradient, "an optimizer")
        with context.setting(shard=shard):
            with batch.only_checking():
                length = self._part.shape[0] * ranks.count()
                padded = _padded(kernels.cast(gradient, self.dtype), 0, length)
                if factor != 1:  # Without rows, not even a NaN counts.
                    padded = padded * factor if factor else kernels.full((length,), 0, self.dtype)
                collective_checks.check(doing)
                with collective_checks.exchanging(doing):
                    part = _entries[self.sharded_as].tensor.reduce(padded)
            return _shared(part)

    def joined(self, part: Tensor) -> Tensor:
        """All processes must call it."""
        doing = f"a use of the gradient of {self._called}"
        with batch.only_checking():
            collective_checks.check(doing)
            with collective_checks.exchanging(doing):
                whole = self._unflattened(_entries[self.sharded_as].tensor.join(part))
        return _shared(whole)

    def shown_gradient(self, gradient: Tensor) -> Tensor:
        if gradient is None or tuple(gradient.shape) == self.shape:
            return gradient
        return kernels.placeholder(_Gradient(self, gradient), False)

    def own_gradient(self, gradient: Any) -> Tensor:
        """The inverse of `shown_gradient`, for whatever a user has made of that."""
        whole = kernels.behind_placeholder(gradient)
        if isinstance(whole, _Gradient) and whole.shape == self.shape:
            return kernels.cast(kernels.stop_gradient(whole.part), self.dtype)
        whole = kernels.stop_gradient(kernels.alias(as_tensor(gradient, self.dtype)))
        if tuple(whole.shape) != self.shape:
            raise ValueError(
                f"Got a gradient of shape {tuple(whole.shape)} for {self.path!r}, "
                f"expected {self.shape}."
            )
        return self.reduced(whole, context.shard)

    # --- Writing.

    def assign(self, value: Any) -> Self:
        value = kernels.alias(as_tensor(value, self.dtype))
        if tuple(value.shape) == self.shape:
            value = _common(f"an assignment to {self._called}", value)
        return super().assign(value)

    def assign_part(self, part: Tensor) -> None:
        """Each process gives its own."""
        settle(f"an assignment to {self._called}")
        self._write(kernels.cast(part, self.dtype))

    def writable(self) -> Tensor:
        return self._part

    def overwrite(self, value: Tensor) -> None:
        """With the whole value, or with this process's part of it."""
        with batch.only_checking():
            kernels.assign(self._part, _own_part(value) if value.shape == self.shape else value)

    def cut(self, whole: Tensor) -> Tensor:
        return _own_part(whole)

    def like(self, part: Tensor, name: str) -> "Sharded":
        """A new variable of its shape, such as a slot, from its part or a number.

        No other process is waited for.
        """
        part = kernels.broadcast_to(kernels.stop_gradient(part), tuple(self._part.shape))
        variable = Variable(part, trainable=False, name=name)
        return _spread(variable, part, self.shape, f"{self.sharded_as}.{next(self._copies)}")

    def __repr__(self) -> str:
        return f"<Variable {self.path!r} shape={self.shape} dtype={self.dtype} sharded>"

    def __reduce_ex__(self, protocol: Any) -> tuple:
        """As the ordinary variable that it was."""
        state = {k: x for k, x in vars(self).items() if k not in _OF_SHARDING}
        kind = TorchParameter if isinstance(self, TorchParameter) else Variable
        if kind is Variable:
            state |= {"storage": self.numpy()}
        return copyreg._reconstructor, (kind, object, None), state  # type: ignore[attr-defined]


_OF_SHARDING = {"sharded_as", "_part", "_placeholder", "_was_changed", "_copies"}


class _ShardedParameter(Sharded, TorchParameter):
    """The module keeps its parameter, which has become a placeholder."""

    shape = property(lambda self: TensorShape(self.source.shape))


@dataclass
class _Weight:
    """A `Whole`, as is the next."""

    variable: Sharded
    shape = property(lambda self: tuple(self.variable.shape))
    part = property(lambda self: self.variable.storage)
    cut = staticmethod(_own_part)

    def read(self) -> Tensor:
        return self.variable.__kerasish_tensor__()

    def write(self, value: Tensor) -> None:
        self.variable._was_changed = bool
        self.variable.assign(value)

    def like(self, part: Tensor) -> "_Gradient":
        return _Gradient(self.variable, part)


class _Gradient(_Weight):
    part: Tensor = None

    def __init__(self, variable: Sharded, part: Tensor) -> None:
        self.variable, self.part = variable, part

    def read(self) -> Tensor:
        return kernels.linear_map(
            self.part, self.variable.joined, partial(self.variable.reduced, shard=context.shard)
        )

    def write(self, value: Tensor) -> None:
        with batch.only_checking():
            kernels.assign(self.part, _own_part(value))


def variable_behind(x: Any) -> Any:
    """The sharded variable whose placeholder `x` is. Anything else passes through."""
    whole = kernels.behind_placeholder(x) if _entries else None
    return whole.variable if type(whole) is _Weight else x


def _spread(variable: Any, part: Tensor, shape: Sequence[int], key: str) -> Sharded:
    with batch.only_checking():
        tensor, is_trainable = kernels.sharded(part), variable.trainable
    _entries[key] = _Entry(tensor, math.prod(shape), _this_thread())
    weakref.finalize(variable, _dropped.add, key)
    vars(variable).update(
        sharded_as=key, _part=_shared(kernels.claim(tensor.part)), _copies=count()
    )
    if variable.is_read_directly:  # It stands for a torch parameter.
        variable.__class__ = _ShardedParameter
        variable._placeholder = kernels.placeholder(_Weight(variable), True, variable.source)
    else:
        variable.__class__, variable.shape = Sharded, TensorShape(shape)
        del vars(variable)["storage"]
    kernels.set_differentiable(tensor.part, is_trainable)
    return variable


def suits(variable: Variable, least_size: int) -> bool:
    """State that does not train stays whole, since a step may assign it from its own rows."""
    return (
        type(variable) in (Variable, TorchParameter)
        and variable.is_parameter
        and not variable.stays_whole
        and variable.dtype in dtypes.FLOATS
        and math.prod(variable.shape) >= least_size
    )


def shard(variable: Variable) -> None:
    """All processes call it, and each keeps its part of rank 0's value."""
    whole = _common(
        f"the making of a {variable.dtype} weight of {variable.shape}", variable.storage
    )
    atexit.unregister(_serve_until_all_end)
    atexit.register(_serve_until_all_end)  # So that it runs before the processes part.
    with batch.only_checking():
        part = _own_part(whole)
    _spread(variable, part, variable.shape, str(next(_numbers)))

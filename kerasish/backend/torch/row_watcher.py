"""Records what torch computes in a divided step, for `row_flow.py`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tag, Tensor

from kerasish.backend.collectives import Kind, Record, StaleShardError, Watched
from kerasish.backend.torch import private, row_rules
from kerasish.backend.torch.dispatch import intercepting
from kerasish.backend.torch.row_counts import size_of
from kerasish.backend.torch.row_flow import RowFlow
from kerasish.base import nest
from kerasish.base.digests import digest

# Methods that hand a tensor's values to Python, mostly without an operator.
_READS = (
    "item", "tolist", "numpy", "__array__", "__float__", "__int__", "__bool__", "__index__",
    "__complex__", "__dlpack__",
)  # fmt: skip
_TAGS = {
    Tag.pointwise: "pointwise",
    Tag.nondeterministic_seeded: "random",
    Tag.dynamic_output_shape: "sized by values",
}
_OWN: tuple[Kind, ...] = ("rows", "noise", "mean", "gradient of rows")
# Memory that outlived a divided step with values of this process's rows in it.
_left_over: "WeakSet[torch.UntypedStorage]" = WeakSet()


class _Operator(NamedTuple):
    name: str
    defaults: dict[str, Any]  # Of all its arguments, in order.
    written: list[str]
    is_view: bool
    tags: list[str]
    ignored: frozenset[str]


@cache
def _operator(func: Any) -> _Operator:
    schema = private.schema(func)
    name = schema.name.removeprefix("aten::")
    written = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    is_view = func.is_view or Tag.inplace_view in func.tags or name in row_rules.VIEWS
    rule = row_rules.rule_for(name, False)
    unread = ("self",) if name in row_rules.BLANK else rule.ignores if rule else ()
    return _Operator(
        name,
        {argument.name: argument.default_value for argument in schema.arguments},
        written,
        is_view,
        [_TAGS[tag] for tag in func.tags if tag in _TAGS],
        row_rules.IGNORED.union(unread) - {"generator"},
    )


def _bytes_of(memory: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)


def _tensors(x: Any) -> list[Tensor]:
    return [leaf for leaf in nest.flatten(x) if isinstance(leaf, Tensor)]


def _is_empty(x: Tensor) -> bool:
    if x.layout is not torch.strided or x.is_nested:
        raise NotImplementedError("Sparse and nested tensors cannot be followed.")
    return not x.numel()


@dataclass
class _Block:
    id: int
    is_own: bool = False  # Whether it has been computed from this process's rows.
    is_new: bool = False  # Whether this step has made it.


class _Watch:
    """A `collectives.RowWatch`."""

    def __init__(self, shard: Watched, counts: Sequence[int], shared: Iterable[Tensor]) -> None:
        self.shard, self.follow = shard, RowFlow(counts).follow
        self.surprises: set[str] = set()
        self.records: list[Record] = []
        self.is_paused, self.made = False, 0
        self.blocks: WeakKeyDictionary[torch.UntypedStorage, _Block] = WeakKeyDictionary()
        self.shared = WeakSet(x.untyped_storage() for x in shared)
        self.overwritten: dict[torch.UntypedStorage, Tensor] = {}  # Older memory, and a view of it.

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _Reads(self), intercepting(self._dispatch):
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    @contextmanager
    def _inspecting(self) -> Iterator[None]:
        with self.paused(), private.no_overrides():
            yield

    def take(self) -> list[Record]:
        records, self.records = self.records, []
        return [*records, ["compared", "", sorted(self.surprises)]]

    def give(self, kind: Kind, x: Tensor) -> None:
        with self._inspecting():
            if not _is_empty(x):
                self.records.append(["given", kind, self._result(x, kind in _OWN)])

    def expect(self, kind: Kind, x: Tensor, use: str) -> None:
        with self._inspecting():
            if not _is_empty(x):
                view = self._view(x)
                self.records.append(["expected", kind, view, use])

    def has_seen(self, x: Tensor) -> bool:
        return x.untyped_storage() in self.blocks

    def is_own(self, x: Tensor) -> bool:
        with private.no_overrides():
            block = x.layout is torch.strided and self.blocks.get(x.untyped_storage())
        return bool(block and block.is_own)

    def written(self, but: Iterable[Tensor]) -> list[Tensor]:
        spared = {x.untyped_storage() for x in but}
        return [x for memory, x in self.overwritten.items() if memory not in spared]

    def size(self, size: int) -> int:
        rows = self.shard.rows
        return size_of(size, rows.stop - rows.start, sum(self.shard.counts), self.surprises)

    def finish(self, joined: Iterable[Tensor]) -> None:
        spared = {x.untyped_storage() for x in joined}
        _left_over.update(m for m, block in self.blocks.items() if block.is_own and m not in spared)

    # --- Records.

    def _add_block(self, memory: torch.UntypedStorage, is_new: bool) -> _Block:
        self.made += 1
        block = self.blocks[memory] = _Block(self.made, is_new=is_new)
        return block

    def _geometry(self, x: Tensor) -> dict[str, Any]:
        strides = [
            stride if size > 1 else 0 for size, stride in zip(x.shape, x.stride(), strict=True)
        ]
        kind = "float" if x.is_floating_point() else "bool" if x.dtype is torch.bool else "int"
        return {
            "shape": list(x.shape),
            "strides": strides,
            "offset": x.storage_offset(),
            "type": kind,
        }

    def _view(self, x: Tensor) -> dict[str, Any]:
        memory = x.untyped_storage()
        if (block := self.blocks.get(memory)) is None:
            if memory in _left_over:
                raise StaleShardError
            if memory.nbytes() == x.itemsize and memory not in self.shared and not x.is_complex():
                return self._geometry(x) | {"value": x.as_strided((), ()).item()}
            block = self._add_constant(memory)
        return self._geometry(x) | {"id": block.id}

    def _add_constant(self, memory: torch.UntypedStorage) -> _Block:
        block = self._add_block(memory, is_new=False)
        content = "" if memory in self.shared else digest(_bytes_of(memory).cpu().numpy())
        self.records.append(["constant", "", block.id, content])
        return block

    def _result(self, x: Tensor, is_own: bool) -> dict[str, Any]:
        memory = x.untyped_storage()
        block = self.blocks.get(memory) or self._add_block(memory, is_new=True)
        is_whole = x.nbytes == memory.nbytes()
        block.is_own = is_own or (block.is_own and not is_whole)
        return self._geometry(x) | {"id": block.id, "is_whole": is_whole}

    def _argument(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return None if _is_empty(x) else self._view(x)
        if isinstance(x, list | tuple):
            return [self._argument(item) for item in x]
        if isinstance(x, torch.Generator):
            return digest(x.get_state().numpy())
        if isinstance(x, torch.device):
            return x.type
        return x if isinstance(x, int | float | None) else str(x)

    def _keep_old_values(self, x: Tensor) -> None:
        memory = x.untyped_storage()
        block = self.blocks.get(memory) or self._add_constant(memory)
        if not block.is_new and memory not in self.overwritten:
            self.overwritten[memory], before = x, _bytes_of(memory).clone()
            self.shard.transaction.on_rollback(lambda: _bytes_of(memory).copy_(before))

    def _dispatch(self, func: Any, args: tuple, kwargs: dict) -> Any:
        if self.is_paused:
            return func(*args, **kwargs)
        with private.no_overrides():
            return self._run(func, args, kwargs)

    def _run(self, func: Any, args: tuple, kwargs: dict) -> Any:
        operator = _operator(func)
        if operator.is_view:
            return func(*args, **kwargs)
        named = operator.defaults | dict(zip(operator.defaults, args, strict=False)) | kwargs
        used = {name: x for name, x in named.items() if name not in operator.ignored}
        written = _tensors([named[name] for name in operator.written])
        with self._inspecting():
            for x in written:
                self._keep_old_values(x)
            call = {name: self._argument(x) for name, x in used.items()}
            inputs = _tensors(list(used.values()))
            is_own = any(map(self.is_own, inputs))
        result = func(*args, **kwargs)
        tags = list(operator.tags)
        if "random" in tags and named.get("dropout_p") == 0:
            tags.remove("random")
        if operator.name == "index" and all(x.dtype is not torch.bool for x in inputs[1:]):
            tags.remove("sized by values")
        is_own = is_own or ("random" in tags and named.get("generator") is None)
        outputs = written or nest.flatten(result)
        with self._inspecting():
            if operator.name in ("nll_loss_forward", "nll_loss2d_forward"):
                # Its mean is one over rows only if it divides by a fixed multiple of their number.
                outputs, divisor = outputs[:1], outputs[1]
                if named["reduction"] == 1:
                    call["divisor"] = divisor.item() / named["target"].numel()
            if any(isinstance(x, int | float) for x in outputs) and not _tensors(outputs):
                for x in inputs:
                    self.expect("same", x, "Python")
            views = [
                self._result(x, is_own) if isinstance(x, Tensor) and not _is_empty(x) else None
                for x in outputs
            ]
        self.records.append(["operation", operator.name, call, views, tags])
        return result


class _Reads(torch.overrides.TorchFunctionMode):
    def __init__(self, watch: _Watch) -> None:
        super().__init__()
        self.watch = watch

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", None)
        if self.watch.is_paused:
            return func(*args, **(kwargs or {}))
        if name in _READS or name in ("__repr__", "__format__"):  # Text is only for people.
            x = self.watch.shard.read(args[0]) if name in _READS else args[0]
            with self.watch.paused():
                return func(x, *args[1:], **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if type(result) is torch.Size:
            return torch.Size([self.watch.size(size) for size in result])
        return self.watch.size(result) if name in ("size", "numel") else result


def row_watch(shard: Watched, counts: Sequence[int], shared: Iterable[Tensor]) -> _Watch:
    needed = "no_subclasses", "no_overrides", "version", "DispatchMode", "schema"
    private.need("divide a step among processes", *needed)
    return _Watch(shard, counts, shared)

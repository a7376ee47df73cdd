"""Records a function with `make_fx` on tensors without values, and writes down what it saw.

It records before dispatch, so `matmul`, `reshape` and `conv2d` stay whole and choose their kernels
for the real sizes at each run. Loops and branches are traced once each, in line, into a scope of
their own; torch's own operators for them have wrong gradients.
"""

import math
import operator
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from kerasish.backend.torch import private, user_tensor
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.shaping import axes_used
from kerasish.backend.torch.storage import TORCH_DTYPES
from kerasish.backend.torch.traces_fx import READS, FxTrace, outside
from kerasish.backend.torch.traces_sizes import (
    NeedsNumber,
    Sizes,
    is_first_row,
    is_match,
    unknown_number,
    written,
)
from kerasish.backend.traces import TracingError
from kerasish.base import naming, nest

aten, FakeTensor, proxy_tensor = torch.ops.aten, private.FakeTensor, private.proxy_tensor
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_TEXTS = {"__format__", "__repr__"}
_SAME_VALUES = (aten.lift_fresh_copy.default, aten.view_as.default, aten.detach.default)
_ALIASES = (aten.view.default, aten.detach.default, aten.alias.default)
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


class _UserFakeTensor(user_tensor.Tensor, private.FakeTensor):
    """A traced tensor in a user's hands, with the arithmetic that a real one has there."""


def _given() -> None:
    """The target of a node whose value does not come from one of torch's operators."""


class _Link(torch.autograd.Function):
    """Puts an operator that is not torch's into the backward pass, for the listing of that."""

    @staticmethod
    def forward(ctx: Any, make: Any, backward: Any, *sources: torch.Tensor) -> tuple:
        ctx.gradient = backward
        return tuple(make())

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor) -> tuple:
        return None, None, *ctx.gradient(upstream)


class _LostGradientError(TracingError):
    pass


def _function_name() -> str:
    """For a message. torch may have left no sign of it on the stack."""
    for frame, _ in traceback.walk_stack(None):
        names = frame.f_locals
        for cls in names.get("cls"), *(map(private.function_of, names.values())):
            if type(cls) is type(_Link):
                return cls.__name__
    return "Something that it calls"


class Recorder(FxTrace):
    """Gives the operators in the form of `export/graph.py`.

    Attributes:
        operators: Those of the scope that is open.
        captures: The real tensors that were used, and whatever `capture` was given.
    """

    traced_reads = frozenset({"item"})

    def __init__(self, differentiates: bool) -> None:
        super().__init__()
        self.differentiates = differentiates
        self.operators: list[dict] = []
        self.captures: list[Any] = []
        self.leaves: list[torch.Tensor] = []  # With `differentiates`, the inputs of all scopes.
        self.changing: set[int] = set()  # The ids of variables' tensors, torch's buffers too.
        self._sizes = Sizes(self._check_sizes)
        self._fakes = private.FakeTensorMode(
            shape_env=self._sizes, allow_non_fake_inputs=True, static_shapes=True
        )
        self._fakes.user_class = _UserFakeTensor
        self._counts: Counter[str] = Counter()
        self._names: set[str] = set()
        self._known: dict[Any, Any] = {}  # The argument for each node and symbol in scope.
        self._plain: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._is_recording = True  # Whether history is, as of the last node that was written.

    def run(self, function: Callable[[], None]) -> None:
        def traced() -> None:
            self._fx: Any = proxy_tensor.get_proxy_mode().tracer
            self._last: Any = private.graph_root(self._fx.graph).prev
            self._create_node: Any = self._fx.create_node
            vars(self._fx)["create_node"] = self._checked_node
            function()
            self._write_nodes()

        unbound = self._sizes.ignore_fresh_unbacked_symbols()
        with torch.inference_mode(False), torch.enable_grad(), self._fakes, unbound:
            self.make_graph(traced, tracing_mode="symbolic", pre_dispatch=not self.differentiates)

    # --- Watching the function.

    def _checked_node(self, *args: Any, **kwargs: Any) -> Any:
        if private.is_in_function() and not self.differentiates:  # See `check_library`.
            raise _LostGradientError(
                f"{_function_name()} is a torch.autograd.Function, whose gradient a trace would "
                "lose. Write it with ops.custom_gradient or ops.define_op."
            )
        return self._create_node(*args, **kwargs)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__" and func.__self__ is torch.Tensor.data:
            func, name = torch.Tensor.detach, "detach"
        if name in _TEXTS and isinstance(args[0], FakeTensor):
            return f"<traced tensor of shape {tuple(args[0].shape)}>"
        if name in READS and (real := self.constant(args[0])) is not None:
            with outside():
                return func(real, *args[1:], **kwargs)
        self.refuse_reads(name, args, kwargs)
        if name in ("backward", "grad") and not self.differentiates:
            raise TracingError("A traced function cannot take gradients. Take them outside it.")
        if name != "__get__" or func.__self__.__name__ in ("T", "mT"):
            args, kwargs = _map_only(user_tensor.Tensor, self._admitted, (args, kwargs))
        if name in ("__getitem__", "__setitem__"):
            with self._inside_operator():
                args = (*_selected(args[0], _with_numbers(args[1])), *args[2:])
        if func in _RECURRENT and isinstance(args[-1], bool) and not self.differentiates:
            return self._recurrent(func, args)
        with self._inside_operator() as assumed:
            try:
                result = func(*args, **kwargs)
            except NeedsNumber:
                raise unknown_number(name, is_truth=False) from None
        self._write_nodes()
        if torch.Tag.pointwise in getattr(self._last.target, "tags", ()):
            assumed = [q for q in assumed if is_match(q) or is_first_row(q)]  # Not strides.
        if (assumed or name == "squeeze") and not self.differentiates:
            return _map_only(FakeTensor, lambda y: self._confirmed(y, assumed, args), result)
        return result

    @contextmanager
    def _inside_operator(self) -> Iterator[list]:
        before, self._sizes.assumed = self._sizes.assumed, []
        try:
            yield self._sizes.assumed
        finally:
            self._sizes.assumed = before

    def _admitted(self, x: torch.Tensor) -> torch.Tensor:
        """torch traces no real tensor of a subclass."""
        if isinstance(x, FakeTensor):
            return x
        if id(x) not in self._plain:
            with outside():
                plain = x.detach()
            self._plain[id(x)] = self._plain[id(plain)] = x, plain
        plain = self._plain[id(x)][1]
        return user_tensor.as_user_tensor(plain.view_as(plain))

    def constant(self, x: torch.Tensor) -> torch.Tensor | None:
        if isinstance(x, FakeTensor):
            slot = self._fx.tensor_tracker.get(x)
            if slot is None or private.version(x):
                return None
            node = slot.proxy.node
            while node.target in _SAME_VALUES:
                node = node.args[0]
            x = operator.attrgetter(node.target)(self._fx.root) if node.op == "get_attr" else x
        is_changing = isinstance(x, FakeTensor | torch.nn.Parameter) or id(x) in self.changing
        return None if is_changing else x

    def _confirmed(self, y: torch.Tensor, assumed: list, args: tuple) -> torch.Tensor:
        """A result whose shape rests on assumptions: it is read anew, or checked, at each run."""
        doubted = {s for question in filter(is_match, assumed) for s in question.free_symbols}
        if any(y is x for x in args):  # Changed in place.
            doubted = set()
        shape = [
            None if isinstance(n, torch.SymInt) and n.node.expr.free_symbols & doubted else n
            for n in y.shape
        ]
        self.add("check_shape", {"of": y, "shape": shape})
        if all(n is not None for n in shape):
            return y
        renewed = self._new(shape, y.dtype, self.argument(y))
        return user_tensor.as_user_tensor(renewed) if type(y) is _UserFakeTensor else renewed

    def _recurrent(self, func: Any, args: tuple) -> tuple:
        """torch would unroll it, which fixes its length."""
        whole = getattr(aten, func.__name__).input
        named = {
            part.name: value
            for part, value in zip(private.schema(whole).arguments, args, strict=True)
        }
        x, states = args[0], nest.flatten(args[1])
        width = states[0].shape[-1] * (1 + named["bidirectional"])
        shapes = [(*x.shape[:2], width), *(state.shape for state in states)]
        return tuple(self.add(str(whole), named, [(shape, x.dtype) for shape in shapes]))

    def _check_sizes(self, condition: Any, asker: str) -> None:
        check = {"holds": written(condition, self._lookup), "asker": asker}
        if not any(op["args"].get("holds") == check["holds"] for op in self.operators):
            names = {s: s.func(self._lookup(s)["value"]) for s in condition.free_symbols}
            self._append("check_sizes", check | {"condition": str(condition.xreplace(names))})

    # --- Writing it down.

    def name(self, stem: str) -> str:
        """A name that no other value or operator has."""
        stem = "gradient/" * self.differentiates + stem
        while (name := naming.numbered(stem, self._counts)) in self._names:
            pass
        self._names.add(name)
        return name

    def capture(self, item: Any) -> int:
        for index, known in enumerate(self.captures):
            if known is item:
                return index
        self.captures.append(item)
        return len(self.captures) - 1

    def _lookup(self, key: Any) -> Any:
        if key not in self._known:
            raise TracingError(
                "A tensor or a size was used outside the loop, branch or trace that made it. "
                "Return it from there, instead of keeping it in a list or on an attribute."
            )
        return self._known[key]

    def argument(self, x: Any) -> Any:
        """`x` as an operator's argument."""
        if isinstance(x, torch.fx.Node):
            value = x.meta.get("val")
            return self.argument(value) if isinstance(value, _SYMBOLS) else self._lookup(x)
        if isinstance(x, FakeTensor):
            self._write_nodes()
            slot = self._fx.tensor_tracker.get(x)
            return self._lookup(slot and slot.proxy.node)
        if isinstance(x, torch.Tensor):
            return {"capture": self.capture(self._plain.get(id(x), (x,))[0])}
        if isinstance(x, _SYMBOLS):
            return written(x.node.expr, self._lookup)
        if isinstance(x, list | tuple):
            return [self.argument(item) for item in x]
        if isinstance(x, torch.device):
            return {"device": None if x == current_device() else x.type}
        if isinstance(x, torch.dtype | torch.layout | torch.memory_format):
            return {type(x).__name__: str(x).removeprefix("torch.")}
        if isinstance(x, float) and not math.isfinite(x):
            return {"float": str(x)}
        if x is None or isinstance(x, bool | int | float | str | dict):
            return x
        raise TracingError(f"Got {x!r:.80} as an operator's argument, which a graph cannot hold.")

    def _append(self, kind: str, args: dict, count: int = 0, **more: Any) -> list[dict]:
        name = self.name(more.get("label") or kind.split(".")[kind.count(".") > 1].strip("_"))
        outputs = [name] if count == 1 else [f"{name}:{i}" for i in range(count)]
        self.operators.append({"type": kind, "name": name, "args": args, "outputs": outputs} | more)
        if not self._is_recording and count:
            self.operators[-1]["no_gradient"] = True
        return [{"value": output} for output in outputs]

    def _bind_sizes(self, value: Any, reference: dict) -> None:
        if isinstance(value, _SYMBOLS):
            self._known |= dict.fromkeys(value.node.expr.free_symbols, reference)
        for axis, size in enumerate(getattr(value, "shape", ())):
            symbol = size.node.expr if isinstance(size, torch.SymInt) else None
            if symbol is not None and symbol.is_Symbol and symbol not in self._known:
                self._sizes.sizes.add(symbol)
                [self._known[symbol]] = self._append("size", {"of": reference, "axis": axis}, 1)

    def _write_nodes(self) -> None:
        while self._last.next is not private.graph_root(self._fx.graph):
            node: Any = self._last.next
            self._last = node
            target, value = node.target, node.meta.get("val")
            if node.op == "get_attr":
                real = operator.attrgetter(target)(self._fx.root)
                if not isinstance(real, FakeTensor) or not self.differentiates:
                    self._known[node] = self.argument(real)
                else:
                    self._known[node] = {"value": "saved"}
            elif target is private.set_grad_enabled:
                self._is_recording = node.args[0]
            elif target is operator.getitem:
                self._known[node] = self._lookup(node.args[0])[node.args[1]]
            elif isinstance(target, type(aten.add.Tensor)):
                if self._is_alias(node):
                    self._known[node] = self._lookup(node.args[0])
                elif not target.__name__.startswith("sym_"):
                    self._write_operator(node)
            elif not isinstance(value, (*_SYMBOLS, int, float)):
                raise TracingError(f"{getattr(target, '__name__', target)} cannot be traced.")
            else:
                self._known[node] = None if isinstance(value, _SYMBOLS) else value

    def _is_alias(self, node: Any) -> bool:
        """kerasish makes many, to carry tags or to change a tensor's class."""
        if self.differentiates and node.target in _ALIASES:
            return str(node.meta["val"].shape) == str(node.args[0].meta["val"].shape)
        return node.target is aten.view_as.default and self._is_recording and len({*node.args}) == 1

    def _write_operator(self, node: Any) -> None:
        target = node.target
        parts, value = private.schema(target).arguments, node.meta.get("val")
        given = dict(zip((part.name for part in parts), node.args, strict=False)) | node.kwargs
        args = {name: self.argument(x) for name, x in given.items()}
        for part in parts:
            if part.alias_info and part.alias_info.is_write and _is_captured(given.get(part.name)):
                raise TracingError(
                    f"{target} would change a variable or a captured tensor in place. In a traced "
                    "function, change variables with `assign`, and run optimizers outside it."
                )
        several = isinstance(value, list | tuple)
        values = value if several else [value] * len(private.schema(target).returns)
        references = self._append(str(target), args, len(values))
        self._known[node] = references if several else references and references[0]
        for item, reference in zip(values, references, strict=True):
            self._bind_sizes(item, reference)

    # --- What the tracer adds.

    def _new(self, shape: Sequence[Any], dtype: Any, reference: dict) -> torch.Tensor:
        self._write_nodes()
        sizes = [self._sizes.new() if n is None else n for n in shape]
        with self._inside_operator(), private.no_overrides(), ExitStack() as stack:
            stack.enter_context(private.no_dispatch_modes())
            stack.enter_context(self._fakes)
            x = torch.empty(sizes, dtype=TORCH_DTYPES.get(dtype, dtype), device=current_device())
            proxy = self._fx.create_proxy("call_function", _given, (), {})
            proxy_tensor.track_tensor_tree(x, proxy, constant=None, tracer=self._fx)
        self._last, self._known[proxy.node] = private.graph_root(self._fx.graph).prev, reference
        self._bind_sizes(x, reference)
        return x

    def input(self, shape: Sequence[Any], dtype: str, name: str) -> torch.Tensor:
        """A tensor that the open scope is given. None in `shape` is a new free size."""
        x = self._new(shape, dtype, {"value": name})
        if not self.differentiates or not x.is_floating_point():
            return x
        self.leaves.append(x.requires_grad_())
        return x.clone()

    def add(
        self, kind: str, args: dict, results: Sequence[tuple] = (), sources: Sequence = (),
        gradient: Callable[[Sequence], Sequence] | None = None, **more: Any,
    ) -> list[torch.Tensor]:  # fmt: skip
        """Adds an operator whose results have these shapes and dtypes.

        With `differentiates` they depend on `args` and `sources`, and `gradient` may give the
        gradients of the tensors in `args`.
        """
        self._write_nodes()
        arguments = {name: self.argument(x) for name, x in args.items()}
        references = self._append(kind, arguments, len(results), **more)

        def make() -> list[torch.Tensor]:
            pairs = zip(results, references, strict=True)
            return [self._new(shape, dtype, reference) for (shape, dtype), reference in pairs]

        if not self.differentiates or not results:
            return make()
        tensors = [x for x in nest.flatten([args, sources]) if isinstance(x, torch.Tensor)]

        def backward(upstream: Sequence) -> Sequence:
            wanted = [x for x in tensors if x.requires_grad]
            label = f"{more.get('label', kind)}_gradient"
            like = [] if gradient else [(x.shape, x.dtype) for x in wanted]
            made = iter(self.add(label, {"upstream": upstream}, like))
            if gradient:
                return gradient(upstream)
            return [next(made) if x.requires_grad else None for x in tensors]

        return list(_Link.apply(make, backward, *tensors))

    @contextmanager
    def scope(self, known: dict | None = None) -> Iterator[dict]:
        """Gives a block, whose values stay inside it. Scopes with one `known` see each other's."""
        self._write_nodes()
        block: dict = {"inputs": [], "operators": [], "outputs": []}
        outer, tracked = (self.operators, self._known), list(self._fx.tensor_tracker.items())
        self.operators = block["operators"]
        if not self.differentiates:
            self._known = self._known | (known or {})
        try:
            yield block
        finally:
            self._write_nodes()
            if known is not None:
                known |= self._known
            self.operators, self._known = outer
            for x, slot in tracked:  # An operator that returns its input takes over its slot.
                self._fx.tensor_tracker[x] = slot

    def is_in_scope(self, size: Any) -> bool:
        return isinstance(size, int) or size.node.expr.free_symbols <= self._known.keys()

    def example(self, size: Any, free: int) -> Any:
        """`size` if each symbol in it were `free`."""
        if not isinstance(size, _SYMBOLS):
            return size
        return size.node.pytype(
            size.node.expr.subs([(s, free) for s in size.node.expr.free_symbols])
        )

    def backward(self, targets: Sequence, sources: Sequence) -> list[dict]:
        """The operators of the backward pass."""
        targets = [y for y in targets if y.requires_grad]
        sources = [x for x in (*self.leaves, *sources) if x.requires_grad]
        with self.scope() as block:
            upstream = [
                self._new(y.shape, y.dtype, {"value": self.name("upstream")}) for y in targets
            ]
            if targets and sources:
                with torch.autograd.set_multithreading_enabled(False):
                    torch.autograd.grad(targets, sources, upstream, allow_unused=True)
        return block["operators"]


@cache
def check_library() -> None:
    """Refuses to trace with a torch whose `autograd.Function`s would go unnoticed."""

    def is_noticed(forward: Callable[[torch.Tensor], torch.Tensor]) -> bool:
        recorder = Recorder(differentiates=False)

        def probe() -> None:
            x = recorder.input([1], "float32", "x")
            _Link.apply(lambda: [forward(x)], None, x)

        try:
            recorder.run(probe)
        except _LostGradientError:
            return True
        return False

    if not (is_noticed(lambda x: x) and is_noticed(torch.neg)):
        raise TracingError(
            f"With torch {torch.__version__} a trace cannot notice a torch.autograd.Function, and "
            "would lose its gradient. Use a version of torch that kerasish is tested with."
        )


def _map_only(kind: type, function: Callable[[Any], Any], x: Any) -> Any:
    """Unlike `nest`, it keeps the class of a `torch.Size` and of results such as `topk`'s."""
    if isinstance(x, dict):
        return {key: _map_only(kind, function, item) for key, item in x.items()}
    if not isinstance(x, list | tuple):
        return function(x) if isinstance(x, kind) else x
    items = [_map_only(kind, function, item) for item in x]
    if all(map(operator.is_, items, x)):
        return x
    return type(x)(items) if hasattr(x, "n_fields") else nest.like(x, items)


def _with_numbers(key: Any) -> Any:
    """An index with free numbers in place of its integer scalars, which torch would read."""
    if isinstance(key, tuple):
        return tuple(map(_with_numbers, key))
    if isinstance(key, slice):
        return slice(*_with_numbers((key.start, key.stop, key.step)))
    is_scalar = isinstance(key, FakeTensor) and not key.ndim and key.dtype is not torch.bool
    return key.item() if is_scalar else key


def _selected(x: torch.Tensor, key: Any) -> tuple[torch.Tensor, tuple]:
    """What is left to index once the free numbers are applied, which torch's indexing refuses."""
    items, rest, axis = key if isinstance(key, tuple) else (key,), [], 0
    skipped = x.ndim - sum(map(axes_used, items))
    for item in items:
        if isinstance(item, torch.SymInt):
            x = x.select(axis, item)
        else:
            rest.append(item)
            axis += skipped if item is Ellipsis else axes_used(item)
    return x, tuple(rest)


def _is_captured(x: Any) -> bool:
    """Whether a node, or one of a list, is a real tensor or a view of one."""
    if isinstance(x, list | tuple):
        return any(map(_is_captured, x))
    while getattr(getattr(x, "target", None), "is_view", False):
        x = x.args[0]
    return getattr(x, "op", None) == "get_attr"

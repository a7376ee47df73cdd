"""Tells the backend's recorder of what is not a kernel: control flow, variables, draws, checks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.backend.tracer import Tensors, Tracer
from kerasish.backend.traces import TracingError
from kerasish.base import nest, seeds, sizes, text
from kerasish.base.context import context
from kerasish.base.types import Nest, Tensor
from kerasish.export import structure
from kerasish.export.graph import Block, Graph
from kerasish.export.strings import TracedStrings
from kerasish.graph.boundary import user_tensors
from kerasish.graph.dry_run import dry_run
from kerasish.layers.building import is_layer
from kerasish.tensors import rng
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable

Form = tuple[Sequence[Any], str]  # A shape, in which None is a new free size, and a dtype.


def form_of(x: Any) -> Form:
    return tuple(x.shape), "string" if text.is_text(x) else kernels.dtype(x)


def _joined(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """A shape that covers both."""
    return [m if sizes.surely(m == n) else None for m, n in zip(first, second, strict=True)]


def _host_streams() -> rng.Snapshot:
    return rng.Snapshot(rng.PYTHON, rng.NUMPY)


class _RecordedWrites(Transaction):
    """Assignments happen at each run of the graph instead."""

    def __init__(self, tracer: "GraphTracer") -> None:
        super().__init__()
        self.tracer = tracer

    def write(self, variable: Variable, value: Tensor) -> None:
        self.tracer.assign(variable, value)

    def note(self, variable: Variable) -> None:
        """The recorder refuses a change in place."""


class GraphTracer(Tracer):
    """One trace. With `differentiates`, it is of a graph's replay and then its backward pass."""

    # Variables are read through it as through a tape, but it takes no gradients.
    spent = is_inside_call = True

    def __init__(self, differentiates: bool = False) -> None:
        self.recorder = kernels.recorder(differentiates)
        self._variables: dict[int, tuple[Variable, Tensor]] = {}  # By the id of what stands for it.
        self._streams, self.drew = _host_streams(), False
        self._numbers: dict[Variable, Tensor] = {}

    def trace(self, function: Callable[[Block], None]) -> Graph:
        """`function` fills in the block's inputs and outputs."""
        block: Block = {"inputs": [], "operators": self.recorder.operators, "outputs": []}
        with self.active(tapes=(self,), call=None, shard=None, transaction=_RecordedWrites(self)):
            self.recorder.run(lambda: function(block))
        self.drew |= bool(self._streams.changed())
        found = self.recorder.captures
        return Graph(block, [self._variables.get(id(x), (x,))[0] for x in found])

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.drew |= bool(self._streams.changed())
        try:
            with self.inactive(tapes=(), transaction=None):
                yield
        finally:
            self._streams = _host_streams()  # A `build` may draw.

    # --- Variables, draws and checks.

    def read(self, variable: Variable, value: Tensor) -> Tensor:
        self._variables[id(value)] = variable, value
        self.recorder.changing.add(id(value))
        return value

    def read_number(self, variable: Variable) -> Tensor:
        if variable not in self._numbers:
            with self.paused():
                self._numbers[variable] = kernels.new_weight(variable.storage)
        return self.read(variable, self._numbers[variable])

    def _object(self, item: Any) -> dict:
        return {"object": self.recorder.capture(item)}

    def assign(self, variable: Variable, value: Tensor) -> None:
        storage = self.read(variable, variable.storage)
        self.recorder.add("assign", {"variable": self._object(storage), "value": value})

    def making_variable(self, name: str | None) -> NoReturn:
        raise TracingError(
            f"A variable{f' ({name!r})' if name else ''} was made in a traced function, where each "
            "run would make it anew. Make it beforehand, or in a layer's `build`."
        )

    def opening_tape(self) -> NoReturn:
        raise TracingError(
            "A traced function cannot open a GradientTape. Open the tape around a call of it, or "
            "call the function itself, which runs without a trace."
        )

    def require(self, holds: Tensor, message: str) -> None:
        self.recorder.add("require", {"holds": holds, "message": message})

    def draw(self, kernel: str, arguments: tuple, seed: seeds.Seed) -> Tensor:
        if isinstance(seed, seeds.SeedGenerator):
            source: Any = None if seed.seed is None else self._object(seed)
        else:
            source = None if seed is None else int(seed)
        args = {"kernel": kernel, "arguments": arguments, "seed": source}
        return self.recorder.add("draw", args, [(arguments[0], arguments[-1])])[0]

    def fused_recurrence(self, *arguments: Any) -> tuple[Tensor, list[Tensor]]:
        kind, x, states, *rest = arguments
        args = {"kind": kind, "x": x, "states": states}
        args |= dict(zip(("kernel", "recurrent_kernel", "bias", "lengths"), rest, strict=True))
        rows, units, dtype = x.shape[0], states[0].shape[-1], kernels.dtype(x)
        forms = [((*x.shape[:2], units), dtype)] + [((rows, units), dtype)] * len(states)
        outputs, *last = self.recorder.add("recurrence", args, forms)
        return outputs, last

    # --- Control flow.

    def input(self, block: Block, form: Form, stem: str) -> Any:
        name, (shape, dtype) = self.recorder.name(stem), form
        block["inputs"].append(name)
        x = self.recorder.input(shape, "uint8" if dtype == "string" else dtype, name)
        return TracedStrings(x) if dtype == "string" else x

    def argument(self, x: Any) -> Any:
        return self.recorder.argument(getattr(x, "traced_strings", x))

    def _block(
        self, function: Callable[[list], Sequence], forms: Sequence[Form], known: dict | None = None
    ) -> tuple[Block, list[Tensor], list[Tensor]]:
        """The block, its inputs and its results. `function` gets tensors as its caller would."""
        running = context.call
        with self.recorder.scope(known) as block:
            inputs = [self.input(block, form, "arg") for form in forms]
            given = user_tensors(inputs) if running is None or running.in_user_code else inputs
            results = [x if x is None else as_tensor(x) for x in function(given)]
            block["outputs"] = self.recorder.argument(results)
        return block, inputs, results

    def _outside(self, shape: Sequence[Any]) -> list[Any]:
        return [n if n is not None and self.recorder.is_in_scope(n) else None for n in shape]

    def _add(self, kind: str, args: dict, forms: Sequence[Form], **more: Any) -> list[Tensor]:
        forms = [(self._outside(shape), dtype) for shape, dtype in forms]
        outputs, running = self.recorder.add(kind, args, forms, **more), context.call
        return user_tensors(outputs) if running is None or running.in_user_code else outputs

    def _settled(
        self, body: Callable[[list], Sequence], carried: Tensors, rows: Sequence[Form] = ()
    ) -> tuple[Block, list[Form], list[Tensor]]:
        """Traces a loop's body until each size that it changes has been left free."""
        forms = list(map(form_of, carried))
        while True:
            block, inputs, results = self._block(body, [*forms, *rows])
            widened: list[Form] = []
            changed = False
            for (shape, dtype), x, y in zip(forms, inputs, results, strict=False):
                if x.ndim != y.ndim:
                    raise TracingError(
                        f"A loop's body turns a variable of shape {sizes.fixed(x.shape)} into one "
                        f"of {sizes.fixed(y.shape)}. A traced loop has to keep the number of axes: "
                        "start with that many."
                    )
                pairs = list(zip(shape, _joined(x.shape, y.shape), strict=True))
                changed |= any(old is not None and new is None for old, new in pairs)
                widened.append(([None if new is None else old for old, new in pairs], dtype))
            if not changed:
                return block, forms, results
            forms = widened

    def while_loop(
        self, goes_on: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors],
        carried: Tensors, **options: bool,
    ) -> Tensors:  # fmt: skip
        block, forms, results = self._settled(body, carried)
        blocks = {"cond": self._block(lambda state: [goes_on(state)], forms)[0], "body": block}
        args = {"carried": carried, **options}
        return self._add("while_loop", args, forms, sources=results, blocks=blocks)

    def scan(
        self, step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]], carried: Tensors,
        xs: Tensors, **options: bool,
    ) -> tuple[Tensors, Tensors]:  # fmt: skip
        count = len(carried)

        def body(given: list) -> list:
            return [x for part in step(given[:count], given[count:]) for x in part]

        rows = [(x.shape[1:], kernels.dtype(x)) for x in xs]
        block, forms, results = self._settled(body, carried, rows)
        ys = [(self._outside(y.shape), kernels.dtype(y)) for y in results[count:]]
        args = {"carried": carried, "xs": xs, "ys": ys, **options}
        forms += [((xs[0].shape[0], *shape), dtype) for shape, dtype in ys]
        outputs = self._add("scan", args, forms, sources=results, blocks={"body": block})
        return outputs[:count], outputs[count:]

    def cond(
        self, pred: Tensor, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]
    ) -> Tensors:
        true, _, first = self._block(lambda _: if_true(), ())
        false, _, second = self._block(lambda _: if_false(), ())
        kinds = [[(y.ndim, kernels.dtype(y)) for y in results] for results in (first, second)]
        if kinds[0] != kinds[1]:
            a, b = ([(sizes.fixed(y.shape), kernels.dtype(y)) for y in r] for r in (first, second))
            raise TracingError(
                f"cond: the branches give {a} and {b}. In a traced function they have to agree in "
                "dtypes and in numbers of axes."
            )
        pairs = zip(first, second, strict=True)
        forms = [(_joined(a.shape, b.shape), kernels.dtype(a)) for a, b in pairs]
        blocks = {"true": true, "false": false}
        return self._add("cond", {"pred": pred}, forms, sources=[first, second], blocks=blocks)

    def operator(
        self, name: str, forward: Callable[[Tensors], Tensors],
        gradient: Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]], inputs: Tensors,
    ) -> Tensors:  # fmt: skip
        known: dict = {}  # The gradient sees what the forward block made.

        def backward(upstream: Tensors) -> Sequence[Tensor | None]:
            return gradient(upstream, results, given)

        try:
            ahead, given, results = self._block(forward, list(map(form_of, inputs)), known)
            forms, blocks = list(map(form_of, results)), {"forward": ahead}
            count = len(forms)
            with suppress(LookupError):  # It has no gradient.
                blocks["gradient"] = self._block(
                    lambda xs: gradient(xs[:count], xs[count : 2 * count], xs[2 * count :]),
                    [*forms, *forms, *map(form_of, given)],
                    known,
                )[0]
        except TracingError:  # It computes with NumPy, say. Each run calls its Python code.
            example, forms = self._on_zeros(forward, (inputs,), {})
            if any(map(kernels.is_traced, example)):
                raise
            args = {"inputs": inputs, "functions": self._object((forward, gradient))}
            return self._unseen("python", args, forms, label=name, blocks={})
        more = {"gradient": backward} if "gradient" in blocks else {}
        return self._add("operator", {"inputs": inputs}, forms, blocks=blocks, label=name, **more)

    # --- Computations on the host.

    def whole(self, name: str, function: Callable[..., Any], args: tuple, kwargs: dict) -> Nest:
        """See `tracing.kept_whole`. A layer's method is always kept so, since it has state."""
        layer = args[0] if args and is_layer(args[0]) else None
        if layer is None:
            with suppress(TracingError):
                with self.recorder.scope() as trial:
                    function(*args, **kwargs)
                if not any(operator["type"] == "check_sizes" for operator in trial["operators"]):
                    return function(*args, **kwargs)
        tensors: list[Any] = []

        def written(x: Any) -> Any:
            if isinstance(x, np.ndarray) and not isinstance(x, TracedStrings):
                if text.is_text(x):
                    return {"strings": [str(item) for item in x.flat], "shape": list(x.shape)}
                x = as_tensor(x)
            x = getattr(x, "traced_strings", x.value if isinstance(x, Variable) else x)
            tensors.append(x)
            return self._object(x) if x is layer else self.recorder.argument(x)

        call = {"name": name, "call": {"nest": structure.written([args, kwargs], written)}}
        example, forms = self._on_zeros(function, args, kwargs)
        if layer is not None:  # The longest text decides a size that no trial shows to be free.
            shapes = nest.map_leaves(lambda x: sizes.fixed(x.shape), args[1])
            stated = nest.flatten(layer.compute_output_shape(shapes), nest.is_shape)
            forms = [
                (_joined(shape, other) if len(other) == len(shape) else shape, dtype)
                for (shape, dtype), other in zip(forms, stated, strict=True)
            ]
        return nest.pack(example, self._unseen("host", call, forms, sources=tensors, label=name))

    def _unseen(self, kind: str, args: dict, forms: list[Form], **more: Any) -> list[Tensor]:
        """Adds an operator whose results' shapes come from trials, so each run checks them."""
        stored = [(shape, "uint8" if dtype == "string" else dtype) for shape, dtype in forms]
        results = []
        for y, (shape, dtype) in zip(
            self.recorder.add(kind, args, stored, **more), forms, strict=True
        ):
            if any(size is not None for size in shape):
                self.recorder.add("check_shape", {"of": y, "shape": shape})
            results.append(TracedStrings(y) if dtype == "string" else y)
        return results

    def _on_zeros(
        self, function: Callable[..., Any], args: tuple, kwargs: dict
    ) -> tuple[Nest, list[Form]]:
        """What it returns for zeros, and forms that cover its results at several sizes."""

        def stand_in(x: Any, free: int) -> Any:
            if not kernels.is_tensor(x) and not isinstance(x, TracedStrings):
                return self.recorder.example(x, free)
            shape, dtype = form_of(x)
            shape = tuple(self.recorder.example(n, free) for n in shape)
            return (
                np.full(shape, "", object) if dtype == "string" else kernels.full(shape, 0, dtype)
            )

        def attempt(free: int) -> Nest:
            with dry_run():
                a, k = nest.map_leaves(lambda x: stand_in(x, free), (args, kwargs))
                return function(*a, **k)

        others = [attempt(48)]
        with suppress(ValueError):
            others.append(attempt(1))
        forms = list(map(form_of, nest.flatten(example := attempt(32))))
        for other in others:
            pairs = zip(forms, nest.flatten(other), strict=True)
            forms = [(_joined(shape, y.shape), dtype) for (shape, dtype), y in pairs]
        return example, forms

"""Runs a graph with ordinary tensors, so that the backend's autodiff sees every operator."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import sizes, text
from kerasish.base.context import CallContext
from kerasish.base.types import Tensor
from kerasish.base.value_checks import check
from kerasish.export import structure
from kerasish.export.graph import Block, Graph, Operator, names_read, references, walk
from kerasish.graph import tracing
from kerasish.graph.boundary import plain
from kerasish.ops import defined
from kerasish.tensors.convert import as_tensor

Values = dict[str, Any]
_DRAWS = ("random_uniform", "random_normal", "dropout_mask")


class Interpreter:
    """Each method named `_run_<type>` is an operator of ours, and takes its arguments by name."""

    def __init__(self, name: str, graph: Graph) -> None:
        self.name, self.graph = name, graph
        self.observer: Callable[[str, Any], None] | None = None
        # The values that nothing reads after each operator of the outermost block.
        block = graph.block
        needed = {found.get("value") for found in references(block["outputs"])}
        self._spent: dict[int, set[str]] = {}
        for operator in reversed(block["operators"]):
            used = names_read(operator) | set(operator["outputs"])
            self._spent[id(operator)] = used - needed
            needed |= used

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Call it inside a frame."""
        return self._block(self.graph.block, {}, inputs)

    def refused_operator(self) -> str | None:
        """The first that a file may not hold."""
        for _, operator in walk(self.graph.block):
            kind, args = operator["type"], operator["args"]
            if kind == "host" and args["name"] not in tracing.KEPT_WHOLE:
                return str(args["name"])
            if kind == "draw" and args["kernel"] not in _DRAWS:
                return str(args["kernel"])
            is_ours = kind != "python" and hasattr(self, f"_run_{kind}")
            if not is_ours and not kernels.is_allowed_operator(kind):
                return str(kind)
        return None

    def _read(self, argument: Any, values: Values) -> Any:
        if type(argument) is list:
            return [self._read(item, values) for item in argument]
        if type(argument) is not dict:
            return argument
        if "value" in argument:
            return values[argument["value"]]
        if "size" in argument:
            return kernels.size_function(argument["size"])(*self._read(argument["of"], values))
        if "strings" in argument:
            return np.array(argument["strings"], object).reshape(argument["shape"])
        [(kind, content)] = argument.items()
        if kind == "capture":
            return plain(as_tensor(self.graph.captures[content]))
        if kind == "object":
            return self.graph.captures[content]
        if kind == "nest":
            return structure.read(content, lambda leaf: self._read(leaf, values))
        return float(content) if kind == "float" else kernels.operator_constant(kind, content)

    def _block(self, block: Block, values: Values, inputs: Sequence[Any]) -> list[Any]:
        """Adds to `values`."""
        values.update(zip(block["inputs"], inputs, strict=True))
        for name in block["inputs"] if self.observer else ():
            self.observer(name, values[name])  # type: ignore[misc]
        for operator in block["operators"]:
            with kernels.recording(False) if operator.get("no_gradient") else nullcontext():
                results = self._operator(operator, values)
            names = operator["outputs"]
            results = results if isinstance(results, list | tuple) else [results] * len(names)
            values.update(zip(names, results, strict=True))
            for name in names if self.observer else ():
                self.observer(name, values[name])  # type: ignore[misc]
            for name in self._spent.get(id(operator), ()):
                values.pop(name, None)
        return self._read(block["outputs"], values)

    def _operator(self, operator: Operator, values: Values) -> Any:
        kind = operator["type"]
        args = {name: self._read(argument, values) for name, argument in operator["args"].items()}
        if "." in kind:
            if text.is_text(args.get("self")):  # Strings are only ever reshaped.
                return args["self"].reshape(args["shape"])
            return kernels.run_operator(kind, args)
        if "blocks" not in operator:
            return getattr(self, f"_run_{kind}")(**args)
        return getattr(self, f"_run_{kind}")(operator, dict(values), **args)

    def _function(self, operator: Operator, role: str, values: Values) -> Callable[..., list]:
        return lambda *inputs: self._block(operator["blocks"][role], dict(values), inputs)

    # --- Control flow goes through `ops`, which hands it on if this run is itself being traced.

    def _run_while_loop(self, op: Operator, values: Values, carried: list, **options: bool) -> Any:
        cond, body = (self._function(op, role, values) for role in ("cond", "body"))
        [last] = ops.while_loop(lambda s: cond(*s)[0], lambda s: [body(*s)], [carried], **options)
        return last

    def _run_scan(
        self, op: Operator, values: Values, carried: list, xs: list, ys: list, **options: bool
    ) -> Any:
        is_known = all(n is not None for shape, _ in ys for n in shape)  # Or else a call on zeros.
        if is_known and sizes.surely(xs[0].shape[0] == 0):
            return carried + [kernels.full((0, *shape), 0, dtype) for shape, dtype in ys]
        body, count = self._function(op, "body", values), len(carried)

        def step(state: list, rows: list) -> tuple[list, list]:
            results = body(*state, *rows)
            return results[:count], results[count:]

        last, stacked = ops.scan(step, carried, xs, **options)
        return [*last, *stacked]

    def _run_cond(self, op: Operator, values: Values, pred: Tensor) -> Any:
        return ops.cond(pred, *(self._function(op, role, values) for role in ("true", "false")))

    def _run_operator(self, op: Operator, values: Values, inputs: list) -> Any:
        def gradient(upstream: Sequence[Tensor], outputs: Any, given: Any) -> list:
            if "gradient" not in op["blocks"]:
                raise LookupError(f"Operator {op['label']!r} has no gradient.")
            observer, self.observer = self.observer, None  # It wants the forward pass alone.
            with CallContext():
                gradients = self._function(op, "gradient", values)(*upstream, *outputs, *given)
            self.observer = observer
            return gradients

        forward = partial(self._block, op["blocks"]["forward"], values)
        if tracing.is_tracing():
            return defined.apply_operator(op["label"], forward, gradient, inputs)
        # With history, since a second derivative goes through what the gradient reads from there.
        return kernels.with_gradient(forward(inputs), inputs, gradient, True, True)

    def _run_python(self, op: Operator, values: Values, inputs: list, functions: tuple) -> Any:
        forward, gradient = functions

        def backward(upstream: Sequence[Tensor], outputs: Any, given: Sequence[Tensor]) -> Any:
            forward(given)  # `gradient` may close over what the latest call of it made.
            return gradient(upstream, outputs, given)

        return defined.apply_operator(op["label"], forward, backward, inputs)

    # --- The others.

    def _run_size(self, of: Any, axis: int) -> Any:
        return of.shape[axis]

    def _run_assign(self, variable: Any, value: Tensor) -> None:
        variable.assign(value)

    def _run_draw(self, kernel: str, arguments: list, seed: Any) -> Tensor:
        return tracing.draw(kernel, tuple(arguments[0]), *arguments[1:], seed=seed)

    def _run_host(self, name: str, call: list) -> Any:
        return tracing.KEPT_WHOLE[name](*call[0], **call[1])

    def _run_recurrence(
        self, kind: Any, x: Tensor, states: list, kernel: Tensor, recurrent_kernel: Tensor,
        bias: Tensor | None, lengths: Tensor | None,
    ) -> list:  # fmt: skip
        found = tracing.fused_recurrence(kind, x, states, kernel, recurrent_kernel, bias, lengths)
        if found is None:  # There are no elements.
            return [kernels.full((*x.shape[:2], states[0].shape[-1]), 0, kernels.dtype(x)), *states]
        return [found[0], *found[1]]

    def _run_require(self, holds: Any, message: str) -> None:
        if holds is not True:
            check(as_tensor(holds), message)

    def _run_check_sizes(self, holds: Any, asker: str, condition: str) -> None:
        if holds is not True:
            self._run_require(
                holds, f"{self.name}: the sizes of its arguments do not suit `{asker}`, which was "
                f"traced for {condition}. Print the function to see which sizes those are.",
            )  # fmt: skip

    def _run_check_shape(self, of: Any, shape: list) -> None:
        fits = [m == n for m, n in zip(of.shape, shape, strict=False) if n is not None]
        for holds in [len(of.shape) == len(shape), *fits]:
            if not sizes.surely(holds):
                self._run_require(
                    holds, f"{self.name}: with these arguments a result has the shape "
                    f"{tuple(of.shape)}, but it was traced with {tuple(shape)}. Fix the sizes that "
                    "cause this in the TensorSpec, and name the axis of a squeeze.",
                )  # fmt: skip

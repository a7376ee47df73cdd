"""A function traced for one signature."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.backend.traces import TracingError
from kerasish.base import nest, sizes, text
from kerasish.base.context import CallContext
from kerasish.base.types import Config, Nest
from kerasish.export.graph import Block, Graph, OperatorDef, definitions, listing, references, walk
from kerasish.export.interpreter import Interpreter
from kerasish.export.signatures import MaskedSpec, Mismatch, fitted, spec_of
from kerasish.export.tracer import GraphTracer
from kerasish.graph import tags, tracing
from kerasish.graph.boundary import plain, user_tensors
from kerasish.graph.op import op
from kerasish.graph.spec import TensorSpec
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.variable import Variable

_TRACES_AFTER_A_DRAW = 10  # A branch on a fair coin goes unnoticed once in a thousand.


def _tag(x: Any, kind: str) -> Any:
    """A mask, or the logits behind an activation."""
    return tags.mask_of(x) if kind == "mask" else tags.logits_of(x, kind)


def _inputs(tracer: GraphTracer, block: Block, specs: Config) -> Config:
    def make(spec: Any, stem: str) -> Any:
        if not isinstance(spec, TensorSpec):
            return spec
        x = tracer.input(block, (spec.shape, spec.dtype), spec.name or stem)
        if isinstance(spec, MaskedSpec):
            mask = tracer.input(block, (x.shape[: spec.mask_axes], "bool"), f"{stem}_mask")
            x = tags.with_mask(x, mask)
        return x

    return {name: nest.map_leaves(lambda x, n=name: make(x, n), specs[name]) for name in specs}  # type: ignore[misc]


def _as_result(y: Any) -> Any:
    if isinstance(y, np.ndarray) and not text.is_text(y):
        return as_tensor(y)
    if sizes.is_free(y) or isinstance(y, Variable) or kernels.is_tensor(y):
        return as_tensor(y)
    if y is None or isinstance(y, bool | int | float | str | np.generic):
        return y
    if hasattr(y, "traced_strings"):
        return y
    raise TracingError(
        f"It returned {y!r:.60}, expected tensors and plain values in lists, tuples and dicts."
    )


def trace(
    name: str, function: Callable[..., Nest], signature: inspect.Signature, specs: Config
) -> "ConcreteFunction":
    """`specs` has a nest of specs and Python values for each parameter."""
    found: dict[str, Any] = {}

    def fill(block: Block) -> None:
        call = inspect.BoundArguments(signature, user_tensors(_inputs(tracer, block, specs)))
        results = nest.map_leaves(_as_result, function(*call.args, **call.kwargs))
        found["outputs"] = nest.map_leaves(spec_of, results)
        flat = [y for y in nest.flatten(results) if isinstance(spec_of(y), TensorSpec)]
        found["tags"] = [
            [i, kind]
            for i, y in enumerate(flat)
            if kernels.is_tensor(y)
            for kind in ("mask", tags.activation_of(y))
            if kind and _tag(y, kind) is not None
        ]
        flat += [_tag(flat[i], kind) for i, kind in found["tags"]]
        for y in flat:  # A caller may change a result, and a variable goes on changing.
            is_own = text.is_text(y) or "value" in tracer.argument(y)
            block["outputs"].append(tracer.argument(y if is_own else kernels.copy(y)))

    try:
        with tracing.paused():
            graph = (tracer := GraphTracer()).trace(fill)
            # Another thread may have made the draw. More traces show whether it matters.
            for _ in range(_TRACES_AFTER_A_DRAW):
                if tracer.drew and not graph.is_same_as((tracer := GraphTracer()).trace(fill)):
                    raise TracingError(
                        "It draws with `random` or `np.random`, and every run of a graph would "
                        "repeat that draw. Draw with kerasish.random."
                    )
    except Exception as error:
        error.add_note(f"This happened while tracing {name}.")
        raise
    return ConcreteFunction(name, signature, specs, graph, found["outputs"], found["tags"])


class ConcreteFunction:
    """A graph that runs without the Python function. It is callable and differentiable.

    `Function.get_concrete_function` makes one.

    Args:
        name: That of the function.
        signature: The function's parameters.
        specs: By parameter, the specs and Python values that it was traced for.
        graph: The operators, and the variables and constants that they use.
        outputs: The results, with a spec for each tensor. They become `structured_outputs`.
        output_tags: Which results carry a mask, or the logits behind an activation.

    >>> double = kerasish.function(lambda x: x * 2)
    >>> double.get_concrete_function(kerasish.TensorSpec((None,))).structured_outputs
    TensorSpec((None,), 'float32')
    """

    def __init__(
        self, name: str, signature: inspect.Signature, specs: Config, graph: Graph, outputs: Nest,
        output_tags: list,
    ) -> None:  # fmt: skip
        self.name, self.structured_outputs = name, outputs
        self._kerasish_signature, self._kerasish_specs = signature, specs
        self._kerasish_graph, self._kerasish_tags = graph, output_tags
        self._kerasish_interpreter = Interpreter(name, graph)

    @property
    def structured_input_signature(self) -> tuple[tuple, Config]:
        """The positional and the keyword arguments, with a spec for each tensor."""
        call = inspect.BoundArguments(self._kerasish_signature, self._kerasish_specs)
        return call.args, call.kwargs

    @property
    def variables(self) -> list[Variable]:
        """Those that it reads or assigns."""
        return [item for item in self._kerasish_graph.captures if isinstance(item, Variable)]

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that are trainable."""
        return [variable for variable in self.variables if variable.trainable]

    def _kerasish_inputs(self, args: tuple, kwargs: Config, use_defaults: bool = False) -> list:
        """The graph's inputs. A Python value that is left out is the one it was traced with."""
        try:
            call = self._kerasish_signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise Mismatch(str(error)) from None
        given, inputs = dict(call.arguments), []
        call.apply_defaults()
        for name, specs in self._kerasish_specs.items():
            flat = nest.flatten(specs)
            if name not in given and not use_defaults and not any(map(_is_spec, flat)):
                continue
            if name not in call.arguments:
                raise Mismatch(f"got no argument {name!r}, expected {specs}")
            values = nest.flatten(fitted(specs, call.arguments[name], name))
            for spec, x in zip(flat, values, strict=True):
                inputs += [x] * _is_spec(spec)
                inputs += [tags.mask_of(x)] * isinstance(spec, MaskedSpec)
        return inputs

    def _kerasish_run(self, inputs: list) -> Nest:
        results = self._kerasish_interpreter(inputs)
        count = len(results) - len(self._kerasish_tags)
        # A mask or logits of an argument belong to a result only if the trace saw them there.
        results[:count] = [tags.with_mask(y, None) for y in results[:count]]
        for (i, kind), tag in zip(self._kerasish_tags, results[count:], strict=True):
            y = results[i]
            results[i] = (
                tags.with_mask(y, tag) if kind == "mask" else tags.note_logits(y, kind, tag)
            )
        remaining = iter(results)
        return nest.map_leaves(
            lambda spec: next(remaining) if _is_spec(spec) else spec, self.structured_outputs
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        def traced_function(*args: Any, **kwargs: Any) -> Nest:
            try:
                inputs = self._kerasish_inputs(args, kwargs)
            except Mismatch as error:
                raise Mismatch(f"{self.name}: {error}.") from None
            return self._kerasish_run(inputs)

        return op(traced_function)(*args, **kwargs)

    # --- Listings.

    @property
    def operators(self) -> list[OperatorDef]:
        """The forward graph. Each loop or branch is followed by the operators inside it."""
        return definitions(self._kerasish_graph, kernels.device_name())

    @property
    def gradient_operators(self) -> list[OperatorDef]:
        """The backward graph, for the float arguments and the trainable variables."""
        return definitions(self._gradient_graph, kernels.device_name())

    @cached_property
    def _gradient_graph(self) -> Graph:
        forward_names: dict[str, str] = {}
        interpreter = Interpreter(self.name, self._kerasish_graph)

        def note(name: str, x: Any) -> None:
            if kernels.is_tensor(x) or sizes.is_free(x):
                found = tracer.argument(x)
                if isinstance(found, dict) and "value" in found:
                    forward_names.setdefault(found["value"], name)

        def fill(block: Block) -> None:
            inputs = []
            for x in nest.flatten(list(_inputs(tracer, block, self._kerasish_specs).values())):
                inputs += [plain(x)] if _is_spec(spec_of(x)) else []
                inputs += [mask] if (mask := tags.mask_of(x)) is not None else []
            interpreter.observer = note
            with CallContext():
                results = interpreter(inputs)
            results = results[: len(results) - len(self._kerasish_tags)]
            sources = [variable.storage for variable in self.trainable_variables]
            block["operators"] = tracer.recorder.backward(
                filter(kernels.is_tensor, results), sources
            )

        with tracing.paused():
            tracer = GraphTracer(differentiates=True)
            graph = tracer.trace(fill)
        for _, operator in walk(graph.block):
            for found in references(list(operator["args"].values())):
                if found.get("value") in forward_names:
                    found["value"] = forward_names[found["value"]]
        return graph

    def _kerasish_heading(self) -> str:
        parameters = ", ".join(f"{name}={specs!r}" for name, specs in self._kerasish_specs.items())
        return f"{self.name}({parameters}) -> {self.structured_outputs!r}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self._kerasish_heading()}>"

    def __str__(self) -> str:
        graph = self._kerasish_graph
        return "\n".join([f"{self._kerasish_heading()}:", *listing(graph.block, graph.captures)])


def _is_spec(x: object) -> bool:
    return isinstance(x, TensorSpec)

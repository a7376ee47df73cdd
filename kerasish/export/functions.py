"""`kerasish.function`, and a model's inference call as one."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, signatures, sizes, text
from kerasish.base.context import CallContext, context
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest
from kerasish.export.concrete import ConcreteFunction, trace
from kerasish.export.signatures import Mismatch, fitted, is_same, spec_of
from kerasish.graph import probing
from kerasish.graph.boundary import plain, user_tensors
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.spec import TensorSpec
from kerasish.graph.symbol import KerasTensor, is_symbol, symbols_in
from kerasish.layers import building, encodings
from kerasish.layers.input_spec import InputSpec
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.trackable import Trackable, descend

MOST_CALLS = 8


@dataclass
class _Memory:
    traces: list[ConcreteFunction] = field(default_factory=list)
    calls: list[Config] = field(default_factory=list)  # Their specs, for saving.


def _checked_signature(owner: str, signature: Any) -> list[Nest]:
    def converted(spec: Any) -> TensorSpec:
        if isinstance(spec, InputSpec) and spec.shape is not None:
            return TensorSpec(spec.shape, spec.dtype, spec.name)
        if isinstance(spec, TensorSpec) or is_symbol(spec):
            return spec_of(spec)
        raise checks.refuse(owner, "input_signature", signature, expected)

    expected = "a list with a TensorSpec, or a nest of them, for each argument"
    if not isinstance(signature, list | tuple):
        raise checks.refuse(owner, "input_signature", signature, expected)
    return nest.map_leaves(converted, list(signature))


@contextmanager
def _keeping_attributes(root: Any) -> Iterator[None]:
    """A `call` may keep its last output on an attribute, and a traced one is of no use there."""
    owners = [owner for _, owner in descend(root)] if isinstance(root, Trackable) else []
    before = [dict(vars(owner)) for owner in owners]
    try:
        yield
    finally:
        for owner, earlier in zip(owners, before, strict=True):
            for name, value in list(vars(owner).items()):
                if value is not earlier.get(name) and any(map(_is_traced, nest.flatten(value))):
                    vars(owner)[name] = earlier.get(name)


def _is_traced(x: Any) -> bool:
    return sizes.is_free(x) or (kernels.is_tensor(x) and kernels.is_traced(x))


class Function:
    """What `kerasish.function` returns. A call runs the Python function as it is.

    Args:
        python_function: Computes with `kerasish.ops`, layers or torch.
        input_signature: A `TensorSpec`, or a nest of them, for each of its leading arguments. Calls
            are checked against it.

    >>> @kerasish.function(input_signature=[kerasish.TensorSpec((None,))])
    ... def double(x):
    ...     return x * 2
    >>> double(np.array([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """

    def __init__(self, python_function: Callable[..., Any], input_signature: Any = None) -> None:
        if not callable(python_function):
            raise checks.refuse("function", "fn", python_function, "a function")
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self.name = getattr(python_function, "__name__", None) or describe(python_function)
        self.input_signature = (
            None if input_signature is None else _checked_signature(self.name, input_signature)
        )
        self._memory = _Memory()
        self._of_instances: dict[int, _Memory] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> "Function":
        """As a method, it has traces of its own for each object."""
        if instance is None:
            return self
        bound = object.__new__(Function)
        vars(bound).update(vars(self))
        bound.python_function = MethodType(self.python_function, instance)
        vars(bound)["__wrapped__"] = bound.python_function
        if id(instance) not in self._of_instances:
            weakref.finalize(instance, self._of_instances.pop, id(instance))
        bound._memory = self._of_instances.setdefault(id(instance), _Memory())
        return bound

    def __getstate__(self) -> Config:
        """A copy's traces would read the original's variables."""
        return vars(self) | {"_memory": _Memory(), "_of_instances": {}}

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return signatures.signature(self.python_function)
        except ValueError:  # One that is written in C.
            return signatures.signature(lambda *args, **kwargs: None)

    def _declared(self) -> Config:
        try:
            return self._signature.bind_partial(*self.input_signature or ()).arguments
        except TypeError:
            raise TypeError(
                f"{self.name}{self._signature} has fewer arguments than its input_signature has "
                "specs. For a list as one argument, nest it: [[spec, spec]]."
            ) from None

    def _bound(self, args: tuple, kwargs: Config, declared: Config) -> inspect.BoundArguments:
        try:
            call = self._signature.bind_partial(*args, **kwargs)
            for name, specs in declared.items():
                call.arguments.setdefault(name, specs)
            call.apply_defaults()
            return self._signature.bind(*call.args, **call.kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}.") from None

    def _note(self, specs: Config) -> None:
        calls = self._memory.calls
        if len(calls) <= MOST_CALLS and not any(is_same(specs, known) for known in calls):
            calls.append(specs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, kwargs)):
            return self.python_function(*args, **kwargs)
        call, running = self._bound(args, kwargs, {}), context.call
        call.apply_defaults()
        given, declared = call.arguments, self._declared()
        try:
            made = {
                name: fitted(specs, given[name], name, False) for name, specs in declared.items()
            }
        except Mismatch as error:
            raise Mismatch(f"{self.name}: {error}.") from None
        theirs = list(given.values())
        for name, value in given.items():
            value = made[name] if name in made else nest.map_leaves(_tensor_if_array, value)
            if not is_same(value, given[name]):  # Otherwise the function gets the very container.
                given[name] = _as_for_caller(value, theirs, running)
        if self.input_signature is None and not is_dry_run():
            self._note(nest.map_leaves(spec_of, dict(given)))
        return self.python_function(*call.args, **call.kwargs)

    def _specs(self, args: tuple, kwargs: Config) -> Config:
        declared = self._declared()
        call = self._bound(args, kwargs, declared)
        call.apply_defaults()
        specs = nest.map_leaves(spec_of, dict(call.arguments))
        for name in declared:
            if not is_within(specs[name], declared[name]):
                raise Mismatch(
                    f"{self.name}: got {specs[name]!r} as {name}, expected {declared[name]!r} "
                    "from its input_signature."
                )
        return specs | declared

    def _kerasish_trace(self, specs: Config) -> ConcreteFunction:
        with _keeping_attributes(getattr(self.python_function, "__self__", self.python_function)):
            return trace(self.name, self.python_function, self._signature, specs)

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Traces it, once for each signature.

        Arguments are specs, tensors or arrays that stand for their specs, or other values, which
        the trace fixes. Those in `input_signature` may be left out.
        """
        specs = self._specs(args, kwargs)
        for concrete in self._memory.traces:
            if is_same(specs, concrete._kerasish_specs):
                return concrete
        self._memory.traces.append(self._kerasish_trace(specs))
        return self._memory.traces[-1]

    def _kerasish_signatures(self) -> list[Config]:
        """What to save it for: the traces that were asked for, or else the calls so far."""
        found = [concrete._kerasish_specs for concrete in self._memory.traces]
        if self.input_signature is None and (found or self._memory.calls):
            calls = self._memory.calls if len(self._memory.calls) <= MOST_CALLS else []
            if found or calls:
                return found + [c for c in calls if not any(is_within(c, wider) for wider in found)]
        try:
            default = self._specs((), {})
        except TypeError:
            if found:
                return found
            raise ValueError(
                f"Its arguments are not known: it has had no call, or over {MOST_CALLS} kinds of "
                "them. Give it an input_signature, or call get_concrete_function before saving."
            ) from None
        return found + [default] * (not any(is_same(default, known) for known in found))

    def __repr__(self) -> str:
        return f"<kerasish.function {self.name}>"


def is_within(specs: Nest, wider: Nest) -> bool:
    def within(a: Any, b: Any) -> bool:
        if not isinstance(a, TensorSpec) or not isinstance(b, TensorSpec):
            return is_same(a, b)
        axes = zip(a.shape, b.shape, strict=False)
        alike = (type(a), a.dtype, len(a.shape)) == (type(b), b.dtype, len(b.shape))
        return alike and all(n in (None, m) for m, n in axes)

    return nest.paths(specs) == nest.paths(wider) and all(
        map(within, nest.flatten(specs), nest.flatten(wider))
    )


def _tensor_if_array(x: Any) -> Any:
    return as_tensor(x) if type(x) is np.ndarray and not text.is_text(x) else x


def _as_for_caller(value: Nest, theirs: Nest, running: CallContext | None) -> Nest:
    return user_tensors(value, theirs) if running is None or running.in_user_code else value


def function(fn: Callable[..., Any] | None = None, input_signature: Any = None) -> Any:
    """Marks a function or a method as one that can be traced and saved. It is also a decorator.

    Args:
        fn: Computes with `kerasish.ops`, layers or torch.
        input_signature: A `TensorSpec`, or a nest of them, for each of its leading arguments.
    """
    if fn is None:
        return functools.partial(Function, input_signature=input_signature)
    return Function(fn, input_signature)


def with_free_length(spec: Any) -> Any:
    """Ids with two axes, and other numbers with three, are taken for sequences."""
    is_sequence = len(spec.shape) == (2 if spec.dtype in dtypes.INTEGERS else 3)
    shape = (None, None, *spec.shape[2:]) if is_sequence else (None, *spec.shape[1:])
    return KerasTensor(shape, spec.dtype, name=spec.name)


def _without_labels(x: Nest) -> Nest:
    return {k: y for k, y in x.items() if k != encodings.LABELS} if isinstance(x, dict) else x


def _of_any_length(x: Nest) -> Nest:
    """For a model that holds one of `transformers`, whose batches are padded each by itself."""
    return nest.map_leaves(
        lambda y: with_free_length(y) if is_symbol(y) and y.dtype not in dtypes.FLOATS else y, x
    )


def first_call(model: Any, training: bool = False) -> tuple[list, Config] | None:
    """Its arguments as specs, without the training mode and before mixed precision's cast."""

    def uncast(x: Any) -> Any:
        is_cast = is_symbol(x) and x.dtype == model.compute_dtype != model.dtype
        return KerasTensor(x.shape, model.dtype, name=x.name) if is_cast and not x.mask_shape else x

    state = model._kerasish_state
    if state.first_call is None:
        return None
    args, kwargs = nest.map_leaves(uncast, state.first_call)
    if encodings.pretrained_in(model):
        args, kwargs = _of_any_length((list(map(_without_labels, args)), _without_labels(kwargs)))
    names = list(state.traits.positional)[: len(args)]
    i = names.index("training") if "training" in names else len(args)
    if len(args) > max(i, len(names)):  # The rest go to *args, and keep their positions.
        return [*args[:i], training, *args[i + 1 :]], dict(kwargs)
    kwargs = dict(zip(names[i:], args[i:], strict=True)) | kwargs
    return list(args[:i]), {name: x for name, x in kwargs.items() if name != "training"}


def inference_function(
    model: Any, input_signature: Sequence[Any] | None = None
) -> ConcreteFunction:
    """Traces `model(x, training=False)`, with the batch size and each None of its Inputs free."""
    running = CallContext(training=False)
    running.stamp = 0  # The losses of the last real call stand.
    return traced_call(model, input_signature, running)


def traced_call(
    model: Any, input_signature: Any, running: CallContext, with_losses: bool = False
) -> ConcreteFunction:
    """`with_losses`, it gives the outputs and a list of the losses that its layers added."""
    kwargs: Config = {}
    if input_signature is not None:
        args = _checked_signature(describe(model), input_signature)
    elif getattr(model, "_kerasish_graph", None) is not None:
        args = [nest.map_leaves(probing.with_free_batch, model.input)]
        if not model._kerasish_graph.strict and encodings.pretrained_in(model):
            args = _of_any_length(args)
        for spec, symbol in zip(nest.flatten(args), nest.flatten(model.input), strict=True):
            spec.name = symbol.name
    elif (first := first_call(model, bool(running.training))) is not None:
        args, kwargs = first
    elif model.built and (shapes := model._kerasish_state.build_shapes) is not None:
        args = [nest.map_leaves(lambda s: TensorSpec((None, *s[1:])), shapes, nest.is_shape)]
    else:
        raise building.unbuilt_error(model, "be traced")
    named = [name for name in model._kerasish_state.traits.positional if name != "training"]
    names = [*named, *(f"arg_{i}" for i in range(len(named), len(args)))][: len(args)]
    specs = nest.map_leaves(spec_of, dict(zip(names, args, strict=True)) | kwargs)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in specs])

    def infer(*values: Any) -> Nest:
        values = nest.map_leaves(plain, values)
        with running:
            running.masked = True
            running.losses.clear()
            outputs = model(
                *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
            )
        inside = {id(part) for _, part in descend(model)}
        losses = [term for layer, term in running.losses if id(layer) in inside]
        return (outputs, losses) if with_losses else outputs

    with _keeping_attributes(model):
        return trace(model.name, infer, signature, specs)

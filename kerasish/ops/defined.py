"""Operations whose gradient the user gives."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kerasish.backend.history import Backward, Tensors
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, signatures
from kerasish.base.closures import closed_over
from kerasish.base.context import context
from kerasish.base.types import Nest, Tensor
from kerasish.graph.boundary import apart_from_weights, for_user_code, plain
from kerasish.graph.op import op
from kerasish.graph.tracing import is_tracing
from kerasish.ops.arguments import NUMBERS
from kerasish.ops.branches import require_functions
from kerasish.ops.carried import Layout, is_numeric, taken_apart
from kerasish.ops.reading import OutsideCall, reading_through
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.variable import Variable

__all__ = ["custom_gradient", "define_op"]

# What `define_op` has made, by name. A saved graph names these.
operators: dict[str, Callable[..., Nest]] = {}


def _call_user(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls it with tensors as users have them, on which `.numpy()` works."""
    running = context.call
    if running is None:  # In a backward pass.
        with OutsideCall():
            return _call_user(function, *args, **kwargs)
    if is_tracing():
        return function(*args, **kwargs)
    was_in_user_code, running.in_user_code = running.in_user_code, True
    try:
        args, kwargs = for_user_code(nest.map_leaves(apart_from_weights, (args, kwargs)))
        return function(*args, **kwargs)
    finally:
        running.in_user_code = was_in_user_code


@contextmanager
def _refusing_weights(owner: str, is_recording: bool) -> Iterator[None]:
    """The given gradient reaches the inputs alone, so a weight read inside would never train."""
    unreached: set[str] = set()

    def read(variable: Variable, value: Tensor) -> Tensor:
        if is_recording and kernels.is_differentiable(value):
            unreached.add(variable.path)
        return value

    with reading_through(read):
        yield
    if unreached:
        raise ValueError(
            f"{owner} reads the trainable {', '.join(map(repr, sorted(unreached)))}, which would "
            "get no gradient from it. Pass it as a positional argument, and return its gradient "
            "too. If it is meant as a constant, take ops.stop_gradient of it outside the function."
        )


def _is_input(x: Any) -> bool:
    return is_numeric(x) and type(x) not in NUMBERS


def _with_data_as_tensors(args: tuple) -> tuple:
    """Lists of floats are data. So are Python numbers, where no argument is a tensor."""
    all_numbers = not any(map(_is_input, nest.flatten(args)))

    def is_data(x: Any) -> bool:
        kinds = set(map(type, nest.flatten(x)))
        if not kinds or not kinds <= set(NUMBERS) or isinstance(x, tuple | dict):
            return False
        return all_numbers or (isinstance(x, list) and float in kinds)

    return tuple(as_tensor(x) if is_data(x) else x for x in args)


class _Call:
    """One call's arguments and results, as flat lists of plain tensors."""

    def __init__(self, owner: str, args: tuple) -> None:
        self.owner = owner
        self.places = [i for i, x in enumerate(nest.flatten(args)) if _is_input(x)]
        self.template = nest.map_leaves(lambda x: None if _is_input(x) else x, args)
        self.specs: list[tuple[tuple, str]] = []
        self.results = Layout(None)

    def inputs(self, args: tuple) -> list[Tensor]:
        inputs = [plain(as_tensor(x)) for x in nest.flatten(args) if _is_input(x)]
        self.specs = [(tuple(x.shape), kernels.dtype(x)) for x in inputs]
        return inputs

    def arguments(self, inputs: Tensors) -> tuple:
        given = dict(zip(self.places, inputs, strict=True))
        leaves = nest.flatten(self.template)
        return nest.pack(self.template, [given.get(i, x) for i, x in enumerate(leaves)])

    def outputs(self, result: Nest) -> list[Tensor]:
        self.results, tensors = taken_apart(result)
        if not tensors:
            raise ValueError(f"{self.owner}: got {result!r:.80} as its result, expected tensors.")
        return [plain(y) for y in tensors]

    def gradients(self, returned: Nest) -> list[Tensor | None]:
        """One for each tensor. Users may give one for each of the other arguments too."""
        found = nest.flatten(returned)
        if len(found) == len(nest.flatten(self.template)):
            found = [found[i] for i in self.places]
        if len(found) != len(self.places):
            raise ValueError(
                f"{self.owner}: its gradient function returned {len(found)} gradients, expected "
                f"{len(self.places)}, one for each input. Give None for an input that has none."
            )
        gradients: list[Tensor | None] = []
        for i, gradient, (shape, dtype) in zip(self.places, found, self.specs, strict=True):
            if gradient is None or dtype not in dtypes.FLOATS:
                gradients.append(None)
                continue
            gradient = plain(as_tensor(gradient, dtype))
            # Sizes that are free in a trace are not ints.
            if gradient.ndim != len(shape) or any(
                type(m) is int and type(n) is int and m != n
                for m, n in zip(gradient.shape, shape, strict=True)
            ):
                raise ValueError(
                    f"{self.owner}: got a gradient of shape {tuple(gradient.shape)} for input {i}, "
                    f"expected {shape}. Sum it over any axes along which the input was broadcast."
                )
            gradients.append(gradient)
        return gradients


def apply_operator(
    name: str, forward: Callable[[Tensors], Tensors], gradient: Backward, inputs: Tensors
) -> Tensors:
    """What `Tracer.operator` does, with or without a tracer."""
    if tracer := context.tracer:
        return tracer.operator(name, forward, gradient, inputs)
    return apply_eagerly(forward, gradient, inputs)


def apply_eagerly(
    forward: Callable[[Tensors], Tensors], gradient: Backward, inputs: Tensors
) -> Tensors:
    with kernels.recording(False):
        outputs = forward(inputs)
    return kernels.with_gradient(outputs, inputs, gradient, True, True)


def define_op(
    name: str, forward: Callable[..., Nest], gradient: Callable[..., Nest] | None = None
) -> Callable[..., Nest]:
    """Registers an operator, and returns the function that applies it.

    Args:
        name: What listings, errors and saved models call it. It replaces an earlier one.
        forward: Computes a tensor or a nest of them, with ops or with NumPy.
        gradient: `gradient(upstream, output, *inputs)` gives a gradient or None for each input.
            `upstream` has the structure of `output`, with zeros for what nothing used. Without
            it, differentiating the operator is an error.

    Keyword arguments of the operator are settings, and go to both functions.
    """
    if not isinstance(name, str) or not name or "/" in name:
        raise checks.refuse("define_op", "name", name, 'a string without "/", such as "Cube"')
    owner = f"Operator {name!r}"
    require_functions(
        owner, forward=forward, **({} if gradient is None else {"gradient": gradient})
    )

    def apply(*args: Any, **settings: Any) -> Nest:
        _refuse_tensors_by_keyword(owner, settings)
        args = _with_data_as_tensors(args)
        call = _Call(owner, args)
        inputs = call.inputs(args)

        is_recording = kernels.is_recording()

        def run(inputs: Tensors) -> Tensors:
            with _refusing_weights(owner, is_recording):
                return call.outputs(_call_user(forward, *call.arguments(inputs), **settings))

        def backward(upstream: Tensors, outputs: Tensors, inputs: Tensors) -> list[Tensor | None]:
            if gradient is None:
                raise LookupError(
                    f"{owner} has no gradient. Give define_op one, or put ops.stop_gradient "
                    "around the operator's result."
                )
            both = call.results.pack(upstream), call.results.pack(outputs)
            return call.gradients(_call_user(gradient, *both, *call.arguments(inputs), **settings))

        outputs = apply_operator(name, run, backward, inputs)
        return call.results.pack(outputs)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = forward.__doc__
    operators[name] = op(apply)
    return operators[name]


def _refuse_tensors_by_keyword(owner: str, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        tensors = [as_tensor(x) for x in nest.flatten(value) if _is_input(x)]
        if any(map(kernels.is_differentiable, tensors)):
            raise ValueError(
                f"{owner}: got a tensor as the keyword {name!r}, where it would get no gradient. "
                "Pass it by position, or inside ops.stop_gradient."
            )


def _takes_arguments(grad: Callable[..., Any]) -> bool:
    """Whether it is `grad(*args, upstream)` and not `grad(upstream)`."""
    try:
        parameters = signatures.signature(grad).parameters
    except ValueError:  # A built-in function.
        return False
    return "upstream" in list(parameters)[1:]


def _apply_grad(grad: Callable[..., Nest], upstream: Nest, args: Callable[[], tuple]) -> Nest:
    if _takes_arguments(grad):
        return _call_user(grad, *args(), upstream=upstream)
    if isinstance(upstream, list | tuple):  # TensorFlow spreads several, and JAX does not.
        try:
            signatures.signature(grad).bind(*upstream)
        except TypeError:
            return _call_user(grad, upstream)
        return _call_user(grad, *upstream)
    return _call_user(grad, upstream)


def custom_gradient(f: Callable[..., tuple[Nest, Callable[..., Nest]]]) -> Callable[..., Nest]:
    """A decorator for a function that returns its result and its gradient function.

    That is `grad(upstream)` or `grad(*args, upstream)`. It gives a gradient or None for each
    positional argument.

    >>> @ops.custom_gradient
    ... def rounded(x):
    ...     return ops.round(x), lambda upstream: upstream
    >>> ops.grad(rounded)(ops.array([0.3, 1.8])).tolist()
    [1.0, 1.0]
    """
    require_functions("custom_gradient", f=f)
    name = getattr(f, "__name__", type(f).__name__)
    owner = f"custom_gradient {name!r}"

    def apply(*args: Any, **settings: Any) -> Nest:
        _refuse_tensors_by_keyword(owner, settings)
        args = _with_data_as_tensors(args)
        call = _Call(owner, args)
        inputs = call.inputs(args)

        grad: Any = None
        held: list[tuple[Tensor, Any]] = []  # What `grad` closes over. No autodiff guards that.

        def run(inputs: Tensors) -> Tensors:
            nonlocal grad
            # With history, since a second derivative goes through what `grad` closes over.
            with _refusing_weights(owner, kernels.is_recording()):
                pair = _call_user(f, *call.arguments(inputs), **settings)
            if not isinstance(pair, list | tuple) or len(pair) != 2 or not callable(pair[1]):
                raise ValueError(
                    f"{owner}: the function returned {type(pair).__name__}, expected its result "
                    "and a gradient function. End it with `return result, grad`."
                )
            grad = pair[1]
            return call.outputs(pair[0])

        def backward(upstream: Tensors, _: Tensors, inputs: Tensors) -> list[Any]:
            if any(kernels.fingerprint(x) != version for x, version in held):
                raise RuntimeError(
                    f"{owner}: a tensor that its gradient function uses was modified by an inplace "
                    "operation. Write x = x + y, not x += y."
                )
            arguments = functools.partial(call.arguments, inputs)
            return call.gradients(_apply_grad(grad, call.results.pack(upstream), arguments))

        if tracer := context.tracer:
            outputs = tracer.operator(name, run, backward, inputs)
        else:
            outputs = run(inputs)
            if kernels.is_recording():
                tensors = filter(kernels.is_tensor, closed_over(grad))
                held += [
                    (x, kernels.fingerprint(x)) for x in tensors if kernels.is_differentiable(x)
                ]
            outputs = kernels.with_gradient(
                outputs, inputs, backward, False, _takes_arguments(grad)
            )
        return call.results.pack(outputs)

    apply.__name__ = name
    return functools.wraps(f)(op(apply))

"""Free sizes: torch's symbols without an example value, so none is special at 0 or 1."""

import inspect
from collections.abc import Callable
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from kerasish.backend.torch import private, storage
from kerasish.backend.traces import BRANCHING, TracingError, UnknownValueError
from kerasish.base.context import context
from kerasish.base.dtypes import floatx

_FUNCTIONS = {
    "Add": "+", "Mul": "*", "IntTrueDiv": "/", "FloatTrueDiv": "/", "FloorDiv": "//",
    "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "Pow": "**", "PowByNatural": "**",
    "FloatPow": "**", "Equality": "==", "Unequality": "!=", "StrictLessThan": "<", "LessThan": "<=",
    "StrictGreaterThan": ">", "GreaterThan": ">=", "And": "and", "Or": "or", "Not": "not",
    "Max": "max", "Min": "min", "Abs": "abs", "ToFloat": "float", "TruncToInt": "int",
    "FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round", "OpaqueUnaryFn_sqrt": "sqrt",
}  # fmt: skip
_LARGE = 2**12 * 3**2 * 5 * 7
_PLUMBING = (*private.SIZE_MODULES, __name__)


class NeedsNumber(RuntimeError):
    """One of torch's operators does. The recorder knows which."""


def unknown_number(asker: str, is_truth: bool) -> TracingError:
    return UnknownValueError(
        f"`{asker}` {'branches on' if is_truth else 'needs the number in'} a free size or a "
        f"tensor's value, which is not known while tracing. {BRANCHING} Write x.shape[0] for "
        "len(x), or fix that size in the TensorSpec."
    )


def _as_tensor(size: Any) -> torch.Tensor:
    dtype = {torch.SymInt: "int32", torch.SymBool: "bool"}.get(type(size)) or floatx()
    return storage.full((), size, dtype)


for _kind in torch.SymInt, torch.SymFloat, torch.SymBool:
    _kind.__kerasish_tensor__ = _as_tensor  # type: ignore[union-attr]


def written(expression: Any, symbol: Callable[[Any], Any]) -> Any:
    """A sympy expression as an argument of a graph's operator."""
    if expression in (sympy.true, sympy.false):
        return bool(expression)
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    if expression.is_Symbol:
        return symbol(expression)
    name = _FUNCTIONS.get(type(expression).__name__)
    if name is None:
        raise TracingError(
            f"A free size was used in {expression}, which a graph cannot compute. Make it a tensor "
            "first, with ops.convert_to_tensor."
        )
    return {"size": name, "of": [written(part, symbol) for part in expression.args]}


def is_match(question: Any) -> bool:
    """Whether it compares two sizes that have to fit, as opposed to looking for a 0 or a 1."""
    return isinstance(question, sympy.Eq | sympy.Ne) and (
        not {-1, 0, 1} & set(question.args)
        or any(type(side).__name__.endswith("Mod") for side in question.args)
    )


def _joins_free_sizes(question: Any) -> bool:
    """torch's own modules ask this, as of a state's rows, and they run as users' code."""
    return is_match(question) and all(side.free_symbols for side in question.args)


def is_first_row(question: Any) -> bool:
    """Whether it asks if a slice such as `x[:1]` has size 1, which it has unless `x` is empty."""
    return isinstance(question, sympy.Eq) and 1 in question.args and bool(_usual_answer(question))


def _usual_answer(question: Any) -> Any:
    """Sizes that are compared fit each other, and all are large."""
    question = question.replace(is_match, lambda part: sympy.S(isinstance(part, sympy.Eq)))
    return question.xreplace(dict.fromkeys(question.free_symbols, sympy.Integer(_LARGE)))


def _asker() -> str:
    """The function to name in a message."""
    frame: Any = inspect.currentframe()
    while (name := frame.f_globals.get("__name__", "")) == "torch" or name.startswith(_PLUMBING):
        frame = frame.f_back
    return frame.f_code.co_qualname


class Sizes(private.symbolic_shapes.ShapeEnv):
    """Answers the questions about free sizes that have no answer yet.

    A question in users' code is an error, unless it asks whether two free sizes are equal. Any
    other gets the usual answer, and `check` is told, so that each run can confirm it. Inside one of
    torch's operators an answer shapes only the result, and is noted in `assumed`. Nothing is
    learned from any, since it may hold in one branch only.
    """

    def __init__(self, check: Callable[[Any, str], None]) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self.check = check
        self.assumed: list[Any] | None = None  # A list while inside an operator.
        self.sizes: set[Any] = set()  # The other symbols stand for tensors' values.

    def new(self) -> torch.SymInt:
        with self.ignore_fresh_unbacked_symbols():
            size = self.create_unbacked_symint()
        self.constrain_symbol_range(size.node.expr, 0, private.infinite_size)
        self.sizes.add(size.node.expr)
        return size

    def _known(self, question: Any) -> Any:
        return private.evaluator_of(self)(question) if question.free_symbols else question

    def evaluate_expr(
        self, question: Any, hint: Any = None, fx_node: Any = None, size_oblivious: bool = False,
        fallback_value: bool | None = None, **options: Any,
    ) -> Any:  # fmt: skip
        if (known := self._known(question)) is not None:
            return known
        if fallback_value is not None and (self.assumed is None or not is_first_row(question)):
            return fallback_value  # torch then takes a path that suits every size.
        is_truth = not isinstance(question, sympy.Expr)
        if self.assumed is not None:
            if not is_truth:
                raise NeedsNumber
            self.assumed.append(question)
            return _usual_answer(question)
        in_library = context.call is not None and not context.call.in_user_code
        if (
            is_truth
            and (in_library or _joins_free_sizes(question))
            and question.free_symbols <= self.sizes
        ):
            answer = _usual_answer(question)
            self.check(question if answer else sympy.Not(question), _asker())
            return answer
        raise unknown_number(_asker(), is_truth)

    def guard_or_defer_runtime_assert(
        self, question: Any, message: str, fx_node: Any = None
    ) -> bool:
        if (known := self._known(question)) is not None:
            return bool(known)
        if self.assumed is None:
            self.check(question, _asker())
        elif isinstance(question, sympy.Eq):  # The real operator makes the other checks itself.
            self.assumed.append(question)
        return True

"""Other libraries' losses and metrics. Each is known by its identity or type, without an import."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from kerasish.base import registry, signatures
from kerasish.base.built_in import is_built_in
from kerasish.base.types import Config

TARGET_NAMES = ("y_true", "target", "targets", "label", "labels", "true", "truth", "gt")
_OUTPUT_NAMES = (
    "y_pred", "pred", "preds", "prediction", "predictions", "predicted", "y_hat", "yhat",
    "output", "outputs", "logits",
)  # fmt: skip
_KERASES = ("keras", "tf_keras")


def name_in(module: str, member: object) -> str | None:
    """What a module calls this class or function, if it is loaded and has it."""
    names = [k for k, x in getattr(sys.modules.get(module), "__dict__", {}).items() if x is member]
    own = getattr(member, "__name__", None)
    return own if own in names else next(iter(names), None)


def base_in(module: str, instance: object) -> str | None:
    """The name of the nearest class of `instance` that this module has."""
    return next(filter(None, (name_in(module, cls) for cls in type(instance).__mro__)), None)


def unwrapped(function: Any) -> tuple[Any, Config]:
    """The function inside a `partial` of keywords, and those."""
    if isinstance(function, partial) and not function.args:
        return function.func, function.keywords
    return function, {}


def label_of(given: Any) -> str:
    inner, _ = unwrapped(given)
    return getattr(inner, "__name__", type(inner).__name__)


def place_of_targets(function: Callable[..., Any]) -> Literal["first", "second"] | None:
    """Which of its first two parameters takes the targets, if their names tell."""
    try:
        names = list(signatures.signature(function).parameters)[:2]
    except (TypeError, ValueError):  # It is compiled, and declares none.
        return None
    flags = [name in TARGET_NAMES for name in names]
    if not any(flags) and [name in _OUTPUT_NAMES for name in names] == [True, False]:
        return "second"
    return "first" if flags == [True, False] else "second" if flags == [False, True] else None


def unknown_order(given: Any, method: str) -> ValueError:
    return ValueError(
        f"Cannot tell which argument of {label_of(given)}.{method} takes the targets. Name it, "
        f"and it alone among the first two, one of {', '.join(TARGET_NAMES)}."
    )


def check_targets_come_first(function: Callable[..., Any]) -> None:
    if place_of_targets(function) == "second":
        raise ValueError(
            f"{label_of(function)} takes the targets as its second argument, by their names, but a "
            "function is called as f(y_true, y_pred). Swap its arguments, or wrap it in "
            "losses.TorchLoss, which passes the outputs first."
        )


def from_keras(given: Any, family: registry.Family, base: str) -> Any:
    """Our own version of one of Keras's losses or metrics. Anything else passes through."""
    namespace = family.module.removeprefix("keras.")
    for module in (f"{keras}.{namespace}" for keras in _KERASES):
        if (theirs := getattr(sys.modules.get(module), base, None)) is None or is_built_in(theirs):
            continue  # A script may have put kerasish in Keras's place.
        if not isinstance(given, theirs):
            if ours := family.members.get(name_in(module, given) or ""):
                return ours
        elif ours := family.members.get(name_in(module, type(given)) or ""):
            return family.deserialize({"class_name": ours.__name__, "config": given.get_config()})
        else:
            raise TypeError(
                f"Got {type(given).__name__}, a {module}.{base} that kerasish has no version of. "
                f"It would miss masks, weights or resets. Write a kerasish.{namespace}.{base}."
            )
    return given


def by_custom_name(name: str, kind: str) -> Any:
    """For what a file can only name. A class would not know its arguments."""
    found = registry.custom_objects().get(name)
    if found is None or isinstance(found, type):
        raise ValueError(f"The {kind} {name!r} needs an instance, or the function, by that name.")
    return found

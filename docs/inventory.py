"""The public names, and what their docstrings lack.

python -m docs.inventory                    # the shares, and counts by package
python -m docs.inventory layers/ ops/core   # each gap in the files whose paths have these parts
"""

import ast
import functools
import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import kerasish
from kerasish import compat
from kerasish.base import docstrings, registry

# Their public methods and properties need docstrings too.
CORE = "Layer Model Variable Optimizer Metric Loss callbacks.Callback data.Dataset"
# What is public although no `__all__` says so.
_INNER = {
    "kerasish": "hub tensorflow",
    "kerasish.backend": " ".join(compat.NAMES),
    "kerasish.ops": "image linalg",
    "kerasish.tensorflow": """audio bitwise config data debugging distribute dtypes errors image io
        linalg lookup math nest nn random saved_model signal strings summary test train""",
}
# Helpers that a module without `__all__` has for its own use.
_LEAKED = """DecodeWav Rows as_bytes complex_of elementwise giving_tensors joint one_string refusal
    series"""


def _is_namespace(value: Any) -> bool:
    return isinstance(value, ModuleType | SimpleNamespace)


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("kerasish")


def is_refused(value: Any) -> bool:
    """Whether it exists only to say that it is not offered."""
    is_class = isinstance(value, type)
    return is_class and (
        type(value).__name__ == "_Refused" or (value.__doc__ or "").startswith("Not offered")
    )


def _names(path: str, namespace: Any) -> list[str]:
    inner = _INNER.get(path, "").split()
    if hasattr(namespace, "__all__") and path != "kerasish.tensorflow.data":
        return [*namespace.__all__, *inner]
    names = [name for name in dir(namespace) if name[0] != "_" and name not in _LEAKED.split()]
    if not getattr(namespace, "__file__", None):  # Made at run time, of public names alone.
        return names

    statements = ast.walk(ast.parse(inspect.getsource(namespace)))
    imported = {x.asname or x.name for x in statements if isinstance(x, ast.alias)}

    def is_public(name: str) -> bool:
        value = getattr(namespace, name)
        if _is_namespace(value):
            return not getattr(value, "__file__", None) and "kerasish" in repr(value)
        if hasattr(namespace, "__path__"):
            return callable(value) and _is_ours(value)
        return callable(value) and (name not in imported or bool(registry.tensorflow_path(value)))

    return [*filter(is_public, names), *inner]


@functools.cache
def namespaces() -> dict[str, dict[str, Any]]:
    """Each public namespace's path, with its classes, functions and constants by name."""
    found, queue = {}, [("kerasish", kerasish)]
    for path, namespace in queue:
        members = {name: getattr(namespace, name) for name in sorted(_names(path, namespace))}
        found[path] = {name: x for name, x in members.items() if not _is_namespace(x)}
        for name, inner in members.items():
            if _is_namespace(inner) and all(inner is not seen for _, seen in queue):
                queue.append((f"{path}.{name}", inner))
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class Entry:
    """A public class, function, method or property, under the path by which it is best known."""

    path: str
    value: Any

    @property
    def is_class(self) -> bool:
        return isinstance(self.value, type)

    @property
    def docstring(self) -> str:
        """Its own. One that it inherits, or that it got by wrapping a `partial`, does not count."""
        text = self.value.__doc__
        if not isinstance(text, str) or text == functools.partial.__doc__:
            return ""
        return "" if text == type(self.value).__doc__ else inspect.cleandoc(text)

    @property
    def file(self) -> str:
        holders = (getattr(self.value, name, None) for name in ("fget", "func", "getter"))
        function = next(filter(inspect.isfunction, holders), self.value)
        module = sys.modules.get(getattr(inspect.unwrap(function), "__module__", ""))
        return str(getattr(module, "__file__", "?")).rpartition("kerasish/")[2]

    @property
    def arguments(self) -> dict[str, inspect.Parameter]:
        if self.is_class and (found := docstrings.arguments(self.value)):
            return found
        try:
            found = inspect.signature(self.value).parameters
        except (TypeError, ValueError):
            return {}
        return {name: p for name, p in found.items() if name not in ("self", "cls")}

    @property
    def unexplained(self) -> list[str]:
        return [name for name in self.arguments if name not in docstrings.explained(self.docstring)]


@functools.cache
def entries() -> list[Entry]:
    """Each public class and function once, however many names it has."""

    def rank(entry: Entry) -> tuple:
        parts = entry.path.split(".")
        is_alias = parts[-1] != getattr(entry.value, "__name__", None)
        home = f"{getattr(entry.value, '__module__', '')}."
        is_away = len(parts) == 2 or not home.startswith(f"kerasish.{parts[1]}.")
        is_borrowed = parts[1] in ("tensorflow", "legacy") or (parts[1] == "backend" and is_away)
        return is_borrowed, is_alias, is_away, len(parts), entry.path

    every = [
        Entry(f"{path}.{name}", value)
        for path, members in namespaces().items()
        for name, value in members.items()
        if callable(value) and not is_refused(value)
    ]
    return list({id(x.value): x for x in sorted(every, key=rank, reverse=True)}.values())[::-1]


def members(entry: Entry) -> list[Entry]:
    """A class's public methods and properties, but for those of a public base class."""
    public = {id(other.value) for other in entries()}
    bases = [base for base in entry.value.__mro__[1:] if id(base) in public]
    found: dict[str, Any] = {}
    for cls in reversed(entry.value.__mro__):
        if _is_ours(cls) and not any(cls in base.__mro__ for base in bases):
            found |= vars(cls)
    return [
        Entry(f"{entry.path}.{name}", getattr(value, "__func__", value))
        for name, value in sorted(found.items())
        if name[0] != "_" and hasattr(type(value), "__get__")
        if not isinstance(value, MemberDescriptorType)
    ]


@functools.cache
def core_members() -> list[Entry]:
    classes = [functools.reduce(getattr, path.split("."), kerasish) for path in CORE.split()]
    owners = [x for x in entries() if x.is_class and any(x.value in c.__mro__ for c in classes)]
    return [member for owner in owners for member in members(owner)]


def shares() -> dict[str, tuple[int, int]]:
    """For each measure, how many meet it, and of how many."""
    classes = [entry for entry in entries() if entry.is_class]
    measures = {
        "names with a docstring": [x.docstring for x in entries()],
        "core methods with a docstring": [x.docstring for x in core_members()],
        "classes that explain every argument": [x.docstring and not x.unexplained for x in classes],
        "classes with an example": [">>>" in x.docstring for x in classes],
    }
    return {name: (sum(map(bool, met)), len(met)) for name, met in measures.items()}


def gaps() -> Iterator[tuple[Entry, str, str]]:
    for entry in [*entries(), *core_members()]:
        if not entry.docstring:
            yield entry, "docstring", ""
        elif entry.unexplained and (entry.is_class or "Args:" in entry.docstring):
            yield entry, "arguments", " ".join(entry.unexplained)
        if entry.is_class and ">>>" not in entry.docstring:
            yield entry, "example", ""


def main(parts: list[str]) -> None:
    lacks: dict[tuple[str, str], list[str]] = {}
    counts: dict[str, Counter] = {}
    for entry, kind, detail in gaps():
        counts.setdefault(entry.file.rpartition("/")[0] or entry.file, Counter())[kind] += 1
        if any(part in entry.file for part in parts):
            lack = f"{kind} ({detail})" if detail else kind
            lacks.setdefault((entry.file, entry.path), []).append(lack)
    for (file, path), kinds in sorted(lacks.items()):
        print(f"{file}: {path.removeprefix('kerasish.')} lacks {', '.join(kinds)}")
    if not parts:
        kinds = ["docstring", "arguments", "example"]
        print(f"{'Lacking':28}", *kinds)
        for package, count in sorted(counts.items()):
            print(f"{package:28}", *(f"{count[kind]:{len(kind)}}" for kind in kinds))
    for name, (met, of) in shares().items():
        print(f"{met / of:6.1%} {name} ({met} of {of})")


if __name__ == "__main__":
    main(sys.argv[1:])

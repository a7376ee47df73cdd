"""Writes the reference: a page of Markdown for each namespace, from the docstrings at run time."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from docs import inventory
from docs.inventory import Entry

_EXAMPLE = re.compile(r"^ *>>>.*(?:\n.+)*", re.MULTILINE)
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}([\w*]+(?:, [\w*]+)*):\s", re.MULTILINE)


def toctree(entries: Iterable[str], caption: str = "") -> str:
    options = [":hidden:", *([f":caption: {caption}"] if caption else [])]
    return "\n".join(["\n\n```{toctree}", *options, "", *entries, "```\n"])


def _markdown(docstring: str) -> str:
    def section(match: re.Match) -> str:
        body = _ENTRY.sub(lambda entry: f"- `{entry[1]}`: ", re.sub(r"\n {5,}", " ", match[2]))
        title = "Arguments" if match[1] == "Args" else match[1]
        return f"**{title}**\n\n" + re.sub(r"(?m)^ +", "  ", body)

    text = _SECTION.sub(section, docstring)
    return _EXAMPLE.sub(lambda example: f"```pycon\n{example[0]}\n```", text)


def _default(value: Any) -> str:
    text = getattr(value, "__name__", None) or repr(value)
    return text if text[0] != "<" or text == "<" else "..."


def _signature(entry: Entry) -> str:
    """Without annotations, most of which are `Any` or long unions."""
    try:
        signature = inspect.signature(entry.value)
    except (TypeError, ValueError):
        return ""
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = [
        p if p.default is p.empty else p.replace(default=_Verbatim(_default(p.default)))
        for p in bare
        if p.name not in ("self", "cls")
    ]
    return str(inspect.Signature(shown))


class _Verbatim(str):
    __repr__ = str.__str__


def _described(entry: Entry, kind: str, notes: Iterable[str] = ()) -> str:
    inner = [x for x in inventory.members(entry) if x.docstring] if entry.is_class else []
    members = [_described(x, "method" if callable(x.value) else "property") for x in inner]
    fence = ":" * (4 if entry.is_class else 3)
    head = f"{fence}{{py:{kind}}} {entry.path.rpartition('.')[2]}{_signature(entry)}"
    return "\n\n".join([head, _markdown(entry.docstring), *notes, *members, fence])


def _link(entry: Entry) -> str:
    return f"{{py:obj}}`{entry.path.removeprefix('kerasish.')} <{entry.path}>`"


def _summary(path: str) -> str:
    return inspect.cleandoc(getattr(sys.modules.get(path), "__doc__", None) or "")


def _page(path: str, members: dict[str, Any], children: list[str]) -> str:
    homes = {id(entry.value): entry for entry in inventory.entries()}
    groups: dict[str, list[str]] = {"Classes": [], "Functions": []}
    others, constants, refused = [], [], []
    for name, value in members.items():
        if inventory.is_refused(value):
            refused.append(f"`{name}`")
        elif not callable(value):
            constants.append(f"- `{name} = {_default(value)}`")
        elif (entry := homes[id(value)]).path != f"{path}.{name}":
            others.append(f"- `{name}` is {_link(entry)}")
        elif entry.is_class:
            bases = [_link(homes[id(base)]) for base in value.__mro__[1:] if id(base) in homes]
            notes = [f"It has the members of {', '.join(bases)}."] if bases else []
            groups["Classes"].append(_described(entry, "class", notes))
        else:
            groups["Functions"].append(_described(entry, "function"))
    sections = {title: "\n\n".join(parts) for title, parts in groups.items()} | {
        "Constants": "\n".join(constants),
        "Other names": "\n".join(others),
        "Not offered": ", ".join(refused),
    }
    head = [f"# {path}", f"```{{py:currentmodule}} {path}\n```", _summary(path), _table(children)]
    body = [f"## {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(head + body) + _navigation(children)


def _table(paths: list[str]) -> str:
    lines = ((path, " ".join(_summary(path).partition("\n\n")[0].split())) for path in paths)
    rows = [f"| [`{path.removeprefix('kerasish.')}`]({path}.md) | {text} |" for path, text in lines]
    return "\n".join(["| Namespace | Holds |", "|---|---|", *rows]) if rows else ""


def _navigation(paths: list[str]) -> str:
    return toctree(f"{path.rpartition('.')[2]} <{path}>" for path in paths) if paths else "\n"


def pages() -> Iterator[tuple[str, str]]:
    """Each page's name and text. "api" leads to the others."""
    namespaces = inventory.namespaces()
    top = [path for path in namespaces if path.count(".") < 2]
    note = "The examples take `np`, `kerasish` and its names, such as `layers`, as imported."
    yield "api", f"# API reference\n\n{note}\n\n{_table(top)}{_navigation(top)}"
    for path, members in namespaces.items():
        children = [x for x in namespaces if x.rpartition(".")[0] == path and x not in top]
        yield path, _page(path, members, children)

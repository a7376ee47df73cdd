"""Completes the `Args:` of a class's docstring, so that a shared argument is explained once.

An argument that the docstring leaves out gets the text of the nearest base class that explains it,
or else the one in `SHARED`. That happens when `__doc__` is read, and so costs nothing at import.
"""

import inspect
import re
from typing import TypeVar

from kerasish.base import signatures

Class = TypeVar("Class", bound=type)

# For arguments that mean the same in classes with no common base. `{}` is the rest of the name.
SHARED = {
    "activation": 'Applied to the output: a name such as "relu", a function, or None for none.',
    "use_bias": "Whether to learn an offset for each output.",
    "*_initializer": "Draws the first values of the {} weights: a name or an `Initializer`.",
    "*_regularizer": "A penalty on the {} weights that is added to the loss: a name, a "
    "`Regularizer` or None.",
    "*_constraint": "Applied to the {} weights after each update: a name, a `Constraint` or None.",
    "data_format": '"channels_last" for `(batch, ..., channels)`, or "channels_first" for '
    "`(batch, channels, ...)`. By default `config.image_data_format()`.",
    "seed": "An int makes the random draws repeat from run to run. With None they follow "
    "`utils.set_random_seed`.",
    "lora_rank": "If given, the layer is built with `enable_lora(lora_rank, lora_alpha)`.",
    "lora_alpha": "LoRA's update is scaled by `lora_alpha / lora_rank`. By default the rank.",
    "quantization_config": "How a layer with a quantized `dtype` rounds. `quantize` sets it.",
    "from_logits": "Whether the outputs are raw scores, before any sigmoid or softmax.",
}
NOT_TAKEN = "Not taken."  # Hides an argument of a base class that the constructor sets itself.

_SECTION = r"(?m)^Args:\n((?: {4}.*\n?)+)"
_ENTRY = r"(?m)^ {4}([\w*]+(?:, [\w*]+)*):\s(.*(?:\n {5}.*)*)"
# What `Args:` comes before: the attributes, or an example with the sentence that leads to it.
_LATER = r"\n\n(?=Attributes:|(?:(?:\S.*\n)*\S.*:\n\n)?>>>)|\Z"


def explained(docstring: str | None) -> dict[str, str]:
    """The entries under `Args:`, by name."""
    section = re.search(_SECTION, inspect.cleandoc(docstring or ""))
    entries = re.findall(_ENTRY, section[1]) if section else []
    return {
        name.lstrip("*"): " ".join(text.split())
        for names, text in entries
        for name in names.split(", ")
    }


def arguments(cls: type) -> dict[str, inspect.Parameter]:
    """The constructor's, with the optional ones of the base classes that its `**kwargs` reach."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        constructor = vars(base).get("__init__")
        if not inspect.isfunction(constructor):
            continue
        own = list(signatures.signature(constructor).parameters.values())[1:]
        if found:
            own = [p for p in own if p.default is not p.empty or p.kind is p.VAR_KEYWORD]
        found = {name: p for name, p in found.items() if _is_named(p)}
        found |= {p.name: p for p in own if p.name not in found}
        kept = explained(vars(base).get("__doc__"))  # `**kwargs` that it explains are its own.
        if not any(p.kind is p.VAR_KEYWORD and p.name not in kept for p in own):
            break
    texts = _texts(cls)
    return {name: p for name, p in found.items() if texts.get(name) != NOT_TAKEN}


def _texts(cls: type) -> dict[str, str]:
    written = (vars(base).get("__doc__") for base in reversed(cls.__mro__))
    ours = (explained(text) for text in written if isinstance(text, _Docstring))
    return {name: text for texts in ours for name, text in texts.items()}


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _shared(name: str) -> str:
    weights, _, kind = name.rpartition("_")
    return SHARED.get(name) or SHARED.get(f"*_{kind}", "").format(weights.replace("_", " "))


def _completed(docstring: str, cls: type) -> str:
    import textwrap  # Which would add to every import of the library.

    texts = _texts(cls)
    section = "".join(
        textwrap.fill(
            f"{str(p)[: str(p).index(name)]}{name}: {text}", 92, initial_indent=" " * 4,
            subsequent_indent=" " * 8, break_on_hyphens=False, break_long_words=False,
        ) + "\n"
        for name, p in arguments(cls).items()
        if (text := texts.get(name) or _shared(name))
    )  # fmt: skip
    docstring, section = inspect.cleandoc(docstring), section and f"Args:\n{section}"
    if re.search(_SECTION, docstring):
        return re.sub(_SECTION, lambda _: section, docstring, count=1).rstrip()
    if not section:
        return docstring
    return re.sub(_LATER, lambda gap: f"\n\n{section.rstrip()}{gap[0]}", docstring, count=1)


class _Docstring(str):
    """As written in the class's `__dict__`, and complete as its attribute."""

    def __get__(self, instance: object, owner: type) -> str:
        # Indented as in a source file, or `cleandoc` might take the entries' indent for the margin.
        return re.sub(r"\n(?=.)", "\n    ", _completed(self, owner))


def shares_arguments(cls: Class) -> Class:
    """Completes the class's docstring. A class with `built_in=True` needs no decorator."""
    if docstring := vars(cls).get("__doc__"):
        cls.__doc__ = _Docstring(docstring)
    return cls

"""The classes and functions that a config needs from the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kerasish.base import nest, registry
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats import op_configs, unsupported
from kerasish.layers.layer import family as layers


class MissingCodeError(FileError):
    """A config names classes or functions that were not supplied."""


class _Search:
    """Copies a config, with layers' nameless functions put in. It notes what is missing."""

    def __init__(self) -> None:
        self.custom = registry.custom_objects()
        self.missing: dict[str, str] = {}
        self.unknown_ops: set[str] = set()
        self.layer_names: set[str] = set()
        self.has_bytecode = False

    def visit(self, value: Any) -> Any:
        return nest.map_leaves(self._entry, value, registry.is_config)

    def _entry(self, entry: Any) -> Any:
        if not registry.is_config(entry):
            return entry
        if entry["class_name"] in ("DTypePolicy", "FloatDTypePolicy"):
            # As a name, since a user's `from_config` hands it on as it is.
            return registry.revive(entry)
        if registry.is_plain(entry):
            return entry
        if op_configs.is_op(entry):
            if op_configs.find(entry) is None:
                self.unknown_ops.add(str(entry["config"].get("function", entry["class_name"])))
            return entry
        module = registry.module_of(entry)
        # Without a module, only a layer's place tells which family it is of.
        is_layer = "inbound_nodes" in entry or "trainable" in (entry["config"] or ())
        if (module or is_layer) and not registry.lookup(entry, None if module else layers):
            if entry["class_name"] == "function":
                self.missing.setdefault(entry["config"], "a function")
            else:
                self.missing.setdefault(entry["class_name"], "a class")
        if not isinstance(entry["config"], dict):
            return entry
        arguments = self._with_functions(entry["class_name"], entry["config"])
        return entry | {"config": self.visit(arguments)}

    def _with_functions(self, class_name: str, arguments: Config) -> Config:
        name, arguments = str(arguments.get("name")), dict(arguments)
        for argument, value in arguments.items():
            key = registry.key_for_function(name, argument)
            is_function = registry.is_config(value) and value["class_name"] == "function"
            if is_function and str(value["config"]).startswith(f"{key}#"):
                key = value["config"]
            is_lambda = class_name == "Lambda" and argument == "function"
            is_nameless = registry.is_anonymous(value) or (is_function and value["config"] == key)
            if not (is_nameless or (is_lambda and is_function)):
                continue
            if key in self.custom:
                arguments[argument] = self.custom[key]
                self.layer_names.add(key)
            elif (function := registry.from_bytecode(value)) is not None:
                arguments[argument] = function
            elif is_nameless or not registry.lookup(value):
                self.has_bytecode |= registry.has_bytecode(value)
                arguments[argument] = None
                if (class_name, argument) != ("Lambda", "output_shape"):  # A call will tell that.
                    called = "" if is_nameless else f" ({value['config']})"
                    self.missing[key] = f"the {argument}{called} of the {class_name} layer {name!r}"
        return arguments


@contextmanager
def supplied(config: Any, source: str) -> Iterator[Any]:
    """Yields `config` ready for use, or raises one error that lists all that is missing."""
    unsupported.refuse_config(config, source)
    search = _Search()
    config = search.visit(config)
    problems = []
    if search.missing:
        listed = "".join(f"\n  - {key!r}: {what}" for key, what in search.missing.items())
        example = ", ".join(
            f"{key!r}: {key if what == 'a class' else 'function'}"
            for key, what in search.missing.items()
        )
        problems.append(
            f"{source} needs code of yours, since loading runs no code from a file:{listed}\n"
            f"Pass custom_objects={{{example}}}, or decorate classes and named functions with "
            "kerasish.saving.register_keras_serializable()."
            + " If you trust the file, safe_mode=False runs its lambdas."
            * search.has_bytecode
        )
    if search.unknown_ops:
        problems.append(f"{source} uses ops that kerasish lacks: {sorted(search.unknown_ops)}.")
    if problems:
        raise MissingCodeError("\n".join(problems))
    # A Lambda named "softmax" must not replace that activation in other layers.
    with registry.hiding(set(filter(registry.is_built_in_name, search.layer_names))):
        yield config

"""Makes objects of a saved model's nodes, and binds its functions to them."""

import inspect
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from kerasish import layers
from kerasish.backend.selection import kernels
from kerasish.base import checks, naming, nest, registry
from kerasish.base.atomic import name_of
from kerasish.base.errors import FileError
from kerasish.base.seeds import SeedGenerator
from kerasish.base.types import Config, Nest, PathLike
from kerasish.data.frames import COLUMNS
from kerasish.export import structure
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import inference_function
from kerasish.export.graph import Graph
from kerasish.export.signatures import make_spec
from kerasish.formats import hdf5, io_options, prefixes
from kerasish.formats.parts import as_columns
from kerasish.models.saving import load_model
from kerasish.saved_model import folder, signatures
from kerasish.saved_model.assets import Asset
from kerasish.saved_model.restored import CLASSES, LoadedFunction, LoadedLayer, MissingFunction
from kerasish.saved_model.saving import TABLES
from kerasish.saved_model.training import Modes
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.containers import List, Mapping
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import Holding

_SHARED = ("variable", "table")  # A function has to share these with the object that owns them.

_IN_TABLES = ("DTypePolicy", "FloatDTypePolicy", "SeedGenerator", "__bytes__", "__tuple__")


@dataclass(frozen=True)
class _Node:
    index: int


class _Fixed(str):
    """Stands for an argument that was neither a tensor nor a plain value. No other equals it."""

    def __repr__(self) -> str:
        return f"<{self}>"


class _Inside(dict):
    """What was held through an object that is not saved itself, such as a torch module."""


def _spec_or_value(written: Config) -> Any:
    return _Fixed(written["fixed"]) if "fixed" in written else make_spec(*written["spec"])


def _parts(node: Config) -> Any:
    """What a node holds, by name or position."""

    def read(value: Any) -> Nest:
        return structure.read(value, lambda written: _Node(written["node"]))

    if node["kind"] == "container":
        return read(node["items"])
    parts = {name: read(value) for name, value in node.get("attributes", {}).items()}
    for path, index in node.get("holdings", ()):
        *steps, last = path.split(".")
        if path.split(".")[0] not in node["attributes"]:
            inner = parts
            for step in steps:
                inner = inner.setdefault(step, _Inside())
            inner[last] = _Node(index)
    return parts


def _nodes_in(value: Nest) -> list[int]:
    return [leaf.index for leaf in nest.flatten(value) if isinstance(leaf, _Node)]


def _traces(node: Config) -> list[Config]:
    traces = [*node.get("traces", ()), *node.get("losses", ())]
    traces += [node.get(key) for key in ("call", "evaluation", "regularizer", "constraint")]
    traces += [trace for _, trace in node.get("training", ())]
    return [trace for trace in traces if isinstance(trace, dict) and "missing" not in trace]


def _table(class_name: str, config: Config) -> Any:
    if not issubclass(cls := getattr(layers, class_name), TABLES):
        raise ValueError(f"{class_name} is not a lookup layer")
    for entry in registry.entries_in(config):
        if entry["class_name"] not in _IN_TABLES:
            raise ValueError(f"a {class_name} cannot hold a {entry['class_name']}")
    if "*" in config:
        raise ValueError(f"a {class_name} has unnamed arguments")
    return cls.from_config(config)


class _Loader:
    def __init__(self, directory: Path, index: Config) -> None:
        self.directory, self.index = directory, index
        self.nodes: list[Config] = index["nodes"]
        self.made: dict[int, Any] = {}

    def find(self, path: str) -> Nest:
        found: Any = {"root": _Node(0)}
        for i, step in enumerate(steps := path.split(".")):
            found = _parts(self.nodes[found.index]) if isinstance(found, _Node) else found
            items = found.items() if isinstance(found, dict) else ()
            keyed = {
                str(k): v
                for k, v in (enumerate(found) if isinstance(found, list | tuple) else items)
            }
            if step not in keyed:
                where = repr(".".join(steps[:i])) if i else "a path starts with 'root', and it"
                raise _Refusal(
                    f"load_partial: got {path!r}, but {where} has no {step!r}. "
                    f"{naming.suggest(step, keyed)}"
                )
            found = keyed[step]
        return found

    def needed(self, wanted: Nest) -> list[int]:
        """The nodes under those wanted, and the constants of their functions."""
        held, stack = set(), _nodes_in(wanted)
        while stack:
            if (index := stack.pop()) not in held:
                held.add(index)
                node = self.nodes[index]
                stack += _nodes_in(_parts(node)) + [i for _, i in node.get("holdings", ())]
                stack += node.get("signatures", {}).values()
        captured = set()
        for node in (self.nodes[index] for index in sorted(held)):
            own = {i for trace in _traces(node) for i in trace["captures"]} - held
            missing = [self.nodes[i] for i in sorted(own) if self.nodes[i]["kind"] in _SHARED]
            if paths := [part["path"] for part in missing if part["path"]]:
                raise _Refusal(
                    f"load_partial: the function {node['path']!r} uses {paths}, which would be "
                    "left out. Add those paths, or the objects that they are in."
                )
            captured |= own
        return sorted(held | captured)

    def load(self, wanted: Nest) -> None:
        indices = self.needed(wanted)
        with hdf5.reading(folder.inside(self.directory, self.index["variables"])) as reader:
            keys = {i: self.nodes[i]["array"] for i in indices if "array" in self.nodes[i]}
            reader.check_size([reader.tree.arrays[key] for key in keys.values()])
            for i, key in keys.items():
                self.made[i] = self._from_array(self.nodes[i], reader.read(reader.tree.arrays[key]))
        for i in indices:
            self._made(i)
        for i in indices:
            if self.nodes[i]["kind"] in CLASSES:
                self._fill(self.made[i], self.nodes[i])
            for name in "regularizer", "constraint":
                if self.nodes[i]["kind"] == "variable" and name in self.nodes[i]:
                    label = f"The {name} of {self.made[i].path!r}"
                    setattr(self.made[i], name, self._term(label, self.nodes[i][name]))

    def resolved(self, value: Nest) -> Nest:
        if isinstance(value, _Inside):
            parts = {name: self.resolved(part) for name, part in value.items()}
            return (
                list(parts.values())
                if [*parts] == [*map(str, range(len(parts)))]
                else SimpleNamespace(**parts)
            )
        return nest.map_leaves(lambda x: self._made(x.index) if isinstance(x, _Node) else x, value)

    @staticmethod
    def _from_array(node: Config, values: np.ndarray) -> Any:
        if checks.choice("An array", "kind", node["kind"], ("constant", "variable")) == "constant":
            return (
                kernels.as_user_tensor(as_tensor(values, node["dtype"]))
                if node["dtype"]
                else values
            )
        variable = Variable(values, None, node["dtype"], node["trainable"], name=node["name"])
        variable.path = node["label"]
        return variable

    def _made(self, index: int) -> Any:
        if index not in self.made:
            self.made[index] = self._new(self.nodes[index])
        return self.made[index]

    def _new(self, node: Config) -> Any:
        kind = node["kind"]
        if kind == "strings":
            return np.array(node["values"], object)
        if kind == "seed":
            generator = SeedGenerator(node["seed"])
            generator.draws = int(node["draws"])
            return generator
        if kind == "asset":
            return Asset(folder.checked_asset(self.directory, node["file"]))
        if kind == "table":
            return _table(node["config"]["class_name"], node["config"]["config"])
        if kind in ("function", "concrete"):
            functions = [self._function(node["name"], trace) for trace in node["traces"]]
            return functions[0] if kind == "concrete" else LoadedFunction(node["name"], functions)
        if kind == "container":
            items = self.resolved(_parts(node))
            made: Any = Mapping(items) if isinstance(items, dict) else List(items)
        else:
            cls: Any = CLASSES[kind]
            facts = node.get("policy", "float32"), node.get("lost_in_training", [])
            made = cls(node["name"], *facts) if issubclass(cls, LoadedLayer) else cls()
        made._kerasish_ledger.trainable = bool(node["trainable"])
        return made

    def _function(self, name: str, trace: Config) -> ConcreteFunction:
        parameters, specs, outputs = structure.read(trace["signature"], _spec_or_value)
        kinds: Any = type(inspect.Parameter.KEYWORD_ONLY)
        signature = inspect.Signature(
            [
                inspect.Parameter(key, kinds[kind], default=(*default, inspect.Parameter.empty)[0])
                for key, kind, *default in parameters
            ]
        )
        graph = Graph(trace["graph"], [self._made(index) for index in trace["captures"]])
        concrete = ConcreteFunction(name, signature, specs, graph, outputs, trace["tags"])
        if (refused := concrete._kerasish_interpreter.refused_operator()) is not None:
            raise FileError(
                f"{str(self.directory)!r}: the function {name!r} has the operator {refused!r}, "
                "which is not on the allowed list. If a newer kerasish saved it, upgrade."
            )
        return concrete

    def _fill(self, owner: Any, node: Config) -> None:
        for name, part in _parts(node).items():
            value = self.resolved(part)
            is_function = isinstance(value, LoadedFunction | ConcreteFunction)
            is_ours = name.startswith(("_kerasish", "__")) and name != "__call__"
            if not is_ours and (is_function or not hasattr(type(owner), name)):
                vars(owner).setdefault(name, value)
        owner._kerasish_saved = tuple(Holding(key, self._made(i)) for key, i in node["holdings"])
        if isinstance(owner, LoadedLayer):
            vars(owner).update({COLUMNS: as_columns(node["columns"])} if "columns" in node else {})
            call, name = node["call"], owner.name
            owner._kerasish_inference = call if isinstance(call, str) else self._traced(name, call)
            owner._kerasish_modes = Modes(
                self._traced(name, node.get("evaluation")),
                [self._made(i) for i in node.get("watched", ())],
                [(key, self._traced(name, x)) for key, x in node.get("training", [([], None)])],
            )
            for trace in node.get("losses", ()):
                owner.add_loss(self._term(f"A loss of {name!r}", trace))
        if node is self.nodes[0]:
            self._add_signatures(owner, node)

    def _add_signatures(self, owner: Any, node: Config) -> None:
        served = {name: self._made(i) for name, i in node.get("signatures", {}).items()}
        served = {name: getattr(x, "concrete_functions", [x])[0] for name, x in served.items()}
        call = getattr(owner, "_kerasish_inference", vars(owner).get("__call__"))
        traces = getattr(call, "concrete_functions", [call])
        if not served and len(traces) == 1 and isinstance(traces[0], ConcreteFunction):
            served = {signatures.DEFAULT: traces[0]}
        names = () if "signatures" in node else node.get("output_names", ())
        made = {name: signatures.of_trace(name, x, names) for name, x in served.items()}
        vars(owner).setdefault("signatures", made)

    def _traced(self, name: str, trace: Config | None) -> Any:
        """A function, or why there is none."""
        return trace and (trace.get("missing") or self._function(name, trace))

    def _term(self, label: str, trace: Config) -> Any:
        found = self._traced(label, trace)
        return MissingFunction(f"{label} is missing. {found}") if isinstance(found, str) else found


class _Refusal(ValueError):
    """Of what was asked for, as opposed to a fault in the folder."""


def _load(directory: PathLike, paths: Sequence[str]) -> dict[str, Any]:
    if not isinstance(directory, str | bytes | os.PathLike):
        raise checks.refuse("load", "directory", directory, "the path of a folder")
    kernels.device_name()  # The numpy backend says here that it cannot.
    with folder.on_this_machine(directory) as root:
        return _load_from(root, folder.read_index(root, name_of(directory)), paths)


def _load_from(root: Path, index: Config, paths: Sequence[str]) -> dict[str, Any]:
    try:
        loader = _Loader(root, index)
        found = [loader.find(path) for path in paths]
        loader.load(found)
        return {path: loader.resolved(part) for path, part in zip(paths, found, strict=True)}
    except _Refusal as error:
        raise ValueError(str(error)) from None
    except FileError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FileError(f"{str(root / folder.INDEX)!r} is damaged: {error!r}.") from error


def load(directory: PathLike, tags: Collection[str] | None = None, options: Any = None) -> Any:
    """The saved object, with its attributes, variables and functions. No saved code is run.

    A SavedModel of TensorFlow's gives a model that runs its graphs, and has its `signatures`.

    Args:
        directory: The folder, by its path or URL.
        tags: Which graph of a SavedModel that has several. By default that for serving.
        options: A `LoadOptions`.
    """
    io_options.check("load", options)
    if (theirs := prefixes.saved_model_folder(directory)) is not None:
        return _kerasish_from_tensorflow(theirs, tags)
    if tags is not None and set([tags] if isinstance(tags, str) else tags) != {"serve"}:
        raise checks.refuse("load", "tags", tags, "None or ['serve'], for a folder of kerasish's")
    if prefixes.newest_in(directory) == prefixes.UNZIPPED:  # As from `model.save(folder)`.
        model = load_model(directory, compile=False)
        if "signatures" not in vars(model):
            vars(model)["signatures"] = signatures.of_model(model, inference_function(model))
        return model
    return _load(directory, ["root"])["root"]


def _kerasish_from_tensorflow(directory: str, tags: Any, compile: Any = None) -> Any:
    from kerasish.saved_model.tensorflow import loading

    return loading.load(directory, tags, compile)


def load_partial(directory: PathLike, filters: Iterable[str]) -> dict[str, Any]:
    """Just the parts at these paths, such as "root.body" or "root.blocks.0", by path."""
    paths = list(filters) if isinstance(filters, list | tuple | set) else []
    if not paths or not all(isinstance(path, str) for path in paths):
        raise checks.refuse("load_partial", "filters", filters, 'a list such as ["root.body"]')
    return _load(directory, paths)

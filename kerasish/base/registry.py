"""Finds classes and functions by name, and turns objects into Keras's configs and back."""

import copy
import functools
import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from kerasish.base import bytecode, exact_json, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.naming import snake_case, suggest
from kerasish.base.torch_objects import is_module
from kerasish.base.types import Config, Identifier

Member = TypeVar("Member", bound=Callable[..., Any])
CustomObjects = Mapping[str, Any] | None

_families: dict[str, "Family"] = {}
_family_of: dict[Any, "Family"] = {}
_registered: dict[str, Any] = {}
_in_scope: ContextVar[CustomObjects] = ContextVar("custom_objects", default=None)
_written: ContextVar[dict | None] = ContextVar("written_objects", default=None)
_read: ContextVar[dict | None] = ContextVar("read_objects", default=None)

_is_safe_by_default, _SAFE = True, "<safe mode>"  # The second is a key among the scope's objects.

SHARED, _EXACT, _NO_NAME = "shared_object_id", "kerasish_exact", "<lambda>"
_MAIN, SHAPE, _CODE = "__main__", "kerasish_shape", "kerasish_code"
_TENSORFLOW, _ANY_BYTE = "kerasish.tensorflow", "surrogateescape"
_MOST_INLINED, _NO_WEIGHT = 1000, "_kerasish_not_of_graphs"
_MOST_LISTED, _KEEPS_ARRAYS, _KEEPS_CODE = 500_000, "keeps arrays", "keeps code"
_NAMESPACES = (
    "activations", "initializers", "regularizers", "constraints", "losses", "metrics",
    "optimizers", "layers",
)  # fmt: skip
# By how Keras's module starts: the namespace of ours that has its classes, and loads only for them.
_LATE_HOMES = {
    "keras.src.applications.": "applications",
    "keras.src.layers.preprocessing.feature_space": "utils.feature_space",
    "keras.utils": "utils.feature_space",
    "keras.distillation": "distillation",
    "keras.quantizers": "quantizers",
}


class Family:
    """The built-in objects of one kind, such as the losses, by every name that they go by.

    Args:
        kind: What messages call a member.
        module: The module that Keras's configs give for a member.
    """

    def __init__(self, kind: str, module: str) -> None:
        self.kind, self.module = kind, module
        self.members: dict[str, Any] = {}
        _families[module] = self

    def register(self, member: Member) -> Member:
        self.members[member.__name__] = member
        if isinstance(member, type):
            self.members.setdefault(snake_case(member.__name__), member)
        _family_of.setdefault(member, self)
        return member

    def alias(self, member: Any, *names: str) -> None:
        self.members.update(dict.fromkeys(names, member))

    def find(self, name: str) -> Any:
        custom = custom_objects()
        for table, key in (custom, name), (self.members, name), (self.members, name.lower()):
            if key in table:
                return table[key]
        raise ValueError(f"Unknown {self.kind} {name!r}. {suggest(name, [*self.members, *custom])}")

    def get(self, identifier: Identifier) -> Any:
        """The object that a name, a config, a class or the object itself stands for."""
        if isinstance(identifier, str):
            identifier = self.find(identifier)
        elif self.kind == "activation" and (path := tensorflow_path(identifier)):
            return self.members.get(path.rpartition(".")[2], identifier)  # As `tf.nn.relu`.
        elif isinstance(identifier, dict):
            return self.deserialize(identifier)
        if isinstance(identifier, type):
            return identifier()
        if identifier is None or callable(identifier) or hasattr(identifier, "get_config"):
            return identifier
        raise ValueError(
            f"Got {identifier!r} as {self.kind}, expected a name, a config dict or an object."
        )

    def deserialize(self, config: Identifier, custom_objects: CustomObjects = None) -> Any:
        """The inverse of `serialize`. `custom_objects` supplies what is not built in."""
        with custom_object_scope(custom_objects):
            if not isinstance(config, dict):
                return self.get(config)
            if "class_name" not in config:
                raise ValueError(f"The {self.kind} config {config!r} has no 'class_name'.")
            return _made(config, find_described(config, self))


_USERS_OWN = Family("custom object", "")


def namespace(name: str) -> Any:
    """Lets a lower package reach a public namespace of a higher one, such as "ops"."""
    return getattr(sys.modules["kerasish"], name)


def custom_objects() -> Mapping[str, Any]:
    known = {**_registered, **(_in_scope.get() or {})}
    known.pop(_SAFE, None)
    return known


def get_custom_objects() -> dict[str, Any]:
    """The process-wide table of users' classes and functions by name. It may be edited."""
    return _registered


@contextmanager
def custom_object_scope(custom_objects: CustomObjects) -> Iterator[None]:
    """Makes users' classes and functions known by name inside a `with` block."""
    token = _in_scope.set({**(_in_scope.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _in_scope.reset(token)


def enable_unsafe_deserialization() -> None:
    """Makes `safe_mode=False` the default, so that a `.keras` file may run the code in it."""
    global _is_safe_by_default
    _is_safe_by_default = False


def safety(safe_mode: bool | None) -> AbstractContextManager[None]:
    """Sets the mode for a block. None leaves it as it is."""
    return custom_object_scope({} if safe_mode is None else {_SAFE: safe_mode is not False})


def is_safe() -> bool:
    return (_in_scope.get() or {}).get(_SAFE, _is_safe_by_default)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[Member], Member]:
    """A decorator that makes a class or function known as `package>name`."""

    def register(member: Member) -> Member:
        _registered[f"{package}>{name or member.__name__}"] = member
        return member

    return register


def get_registered_name(obj: Any) -> str:
    """The name that `register_keras_serializable` gave to a class or function, else its own."""
    name = getattr(obj, "__name__", type(obj).__name__)
    return next((key for key, known in _registered.items() if known is obj), name)


def get_registered_object(
    name: str, custom_objects: CustomObjects = None, module_objects: CustomObjects = None
) -> Any:
    """What is known by that name in a scope, by registration or in either table; else None."""
    tables = _in_scope.get(), _registered, custom_objects, module_objects
    return next((table[name] for table in tables if table and name in table), None)


@contextmanager
def hiding(names: Collection[str]) -> Iterator[None]:
    """Takes `names` out of the scope's custom objects."""
    token = _in_scope.set({k: v for k, v in (_in_scope.get() or {}).items() if k not in names})
    try:
        yield
    finally:
        _in_scope.reset(token)


# --- Objects that occur more than once in a config.


@contextmanager
def _sharing(variable: ContextVar[dict | None]) -> Iterator[dict | None]:
    """Yields a new table, or None inside an enclosing block."""
    if variable.get() is not None:
        yield None
        return
    token = variable.set({})
    try:
        yield variable.get()
    finally:
        variable.reset(token)


def with_sharing(
    describe: Callable[[], Any], keeps_arrays: bool = False, keeps_code: bool = False
) -> Any:
    """The config that `describe` gives, with a `shared_object_id` on each layer that recurs.

    With `keeps_arrays`, a large array stays one, for a file to store apart. With that or
    `keeps_code`, a lambda has its bytecode.
    """
    with _sharing(_written) as met:
        if met is not None and keeps_arrays:
            met[_KEEPS_ARRAYS] = True
        if met is not None and (keeps_arrays or keeps_code):
            met[_KEEPS_CODE] = True
        config = describe()
    if met is not None:
        marked = [entry for entry in entries_in(config) if SHARED in entry]
        counts = Counter(entry[SHARED] for entry in marked)
        for entry in marked:
            if counts[entry[SHARED]] == 1:
                del entry[SHARED]
                entry.pop(SHAPE, None)
    return config


def was_written(value: Any) -> bool:
    """Whether it has an entry in the config that is being written."""
    return id(value) in (_written.get() or ())


def restoring_shared() -> AbstractContextManager[dict | None]:
    """Inside it, configs with one `shared_object_id` give one object.

    The outermost block gets a table whose values are each layer made, with its config.
    """
    return _sharing(_read)


def _has_identity(value: Any) -> bool:
    """Whether two uses of it differ from uses of two copies: a layer, a variable or a stream."""
    return hasattr(value, "trainable") or hasattr(value, "_kerasish_is_stream")


def is_config(value: Any) -> bool:
    return isinstance(value, dict) and "class_name" in value and "config" in value


def entries_in(value: Any) -> Iterator[Config]:
    """The configs of objects at any depth of `value`, each before those inside it."""
    stack = [value]
    while stack:
        item = stack.pop()
        if is_config(item):
            yield item
        if isinstance(item, nest.NESTS):
            inner = item.values() if isinstance(item, dict) else item
            stack += reversed([child for child in inner if isinstance(child, nest.NESTS)])


# --- From objects to configs.


def function_config(name: str, module: str = "builtins") -> Config:
    registered = None if module == "builtins" else name
    return dict(module=module, class_name="function", config=name, registered_name=registered)


def is_anonymous(value: Any) -> bool:
    """Whether it is the config of a function that has no name. Keras's hold bytecode."""
    return is_config(value) and (value["class_name"] == "__lambda__" or value["config"] == _NO_NAME)


def key_for_function(layer_name: str, argument: str) -> str:
    """What stands for a layer's nameless function, in a config and in `custom_objects`."""
    return layer_name if argument == "function" else f"{layer_name}.{argument}"


def tensorflow_path(function: Any) -> str | None:
    """What follows `tf.` in the name of a function of `kerasish.tensorflow`."""
    is_own = getattr(function, "_kerasish_op", None) is function  # `wraps` copies attributes.
    return getattr(function, "_kerasish_tensorflow", None) if is_own else None


def _serialize_function(function: Any) -> Any:
    if path := tensorflow_path(function):
        return function_config(path, _TENSORFLOW)
    if getattr(function, "__hash__", None) and function in _family_of:
        return function.__name__
    name, module = get_registered_name(function), getattr(function, "__module__", None) or ""
    if getattr(namespace("ops"), name, None) is function:
        return function_config(name, "keras.ops")
    if isinstance(function, functools.partial):
        return function_config(_NO_NAME)
    # With its module, so that it is never taken for a built-in function of the same name.
    return function_config(name, module or _MAIN) | _code_of(function)


def _code_of(function: Any) -> Config:
    code = _KEEPS_CODE in (_written.get() or ()) and bytecode.dump(function)
    return {_CODE: code} if code else {}


def _unique_key(key: str, function: Any) -> str:
    """Layers in different nested models may have one name. The second one's key ends in "#2"."""
    met = _written.get()
    known = [] if met is None else met.setdefault((key,), [])
    known += [function] * all(function is not other for other in known)
    number = [other is function for other in known].index(True) + 1
    return key if number == 1 else f"{key}#{number}"


def _serialize_object(value: Any) -> Config:
    cls, config = type(value), serialize(value.get_config())
    family = _family_of.get(cls)
    entry = {
        "module": family.module if family else cls.__module__,
        "class_name": cls.__name__,
        "config": config,
        "registered_name": None if family else get_registered_name(cls),
    }
    if hasattr(value, "_kerasish_config_header"):
        entry |= value._kerasish_config_header()
    if hasattr(value, "trainable") and hasattr(value, "name"):
        for argument, given in config.items():
            # Two torch modules of one class differ, so each goes by its layer's name too.
            original = getattr(value, "_kerasish_arguments", {}).get(argument)
            is_function = is_config(given) and given["class_name"] == "function"
            if is_anonymous(given) or (is_function and is_module(original)):
                key = key_for_function(value.name, argument)
                key = _unique_key(key, function := getattr(value, argument, None))
                config[argument] = function_config(key, _MAIN) | _code_of(function)
        if family and isinstance(config.get("function"), str):  # Keras's Lambda takes no name.
            config["function"] = function_config(config["function"])
    if not is_built_in(cls) and (exact := exact_json.tagged_items(config)):
        entry[_EXACT] = exact
    if hasattr(value, "_kerasish_before_calls"):
        entry |= value._kerasish_before_calls()
    return entry


def _serialize_array(value: Any) -> Config:
    array = np.asarray(value)
    config: Config = {"dtype": array.dtype.name if array.dtype.kind not in "OSU" else "str"}
    if not hasattr(value, "trainable"):
        is_kept = array.size > _MOST_LISTED and config["dtype"] != "str"
        is_kept = is_kept and _KEEPS_ARRAYS in (_written.get() or ())
        listed = array if is_kept else array.tolist()
        return {"class_name": "__numpy__", "config": {"value": listed, **config}}
    if hasattr(value, _NO_WEIGHT):
        config[_NO_WEIGHT] = True
    # A file holds a weight's values among its arrays.
    start = array.tolist() if array.size <= _MOST_INLINED or _NO_WEIGHT in config else "zeros"
    config |= {"initializer": start, "shape": array.shape, "trainable": value.trainable}
    config["dtype"] = value.dtype  # NumPy has no bfloat16.
    if value.dtype in ("float32", "float16", "bfloat16") and not value.autocast:
        config["autocast"] = False
    options = serialize({"regularizer": value.regularizer, "constraint": value.constraint})
    return {"class_name": "__variable__", "config": config | options | {"name": value.name}}


def _is_array_config(value: Any) -> bool:
    return is_config(value) and value["class_name"] == "__numpy__"


def serialize(value: Any) -> Any:
    """Describes `value` with dicts, lists and plain values, in Keras 3's format."""
    if _is_array_config(value):
        return value
    if isinstance(value, nest.NESTS):
        return nest.map_leaves(serialize, value, _is_array_config)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float | type):
        return value
    if isinstance(value, slice):
        bounds = {"start": value.start, "stop": value.stop, "step": value.step}
        return {"class_name": "__slice__", "config": serialize(bounds)}
    if isinstance(value, bytes):
        return {"class_name": "__bytes__", "config": {"value": value.decode(errors=_ANY_BYTE)}}
    if value is Ellipsis:
        return {"class_name": "__ellipsis__", "config": {}}
    if hasattr(value, "get_config"):
        entry = _serialize_object(value)
    elif hasattr(value, "__array__"):
        entry = _serialize_array(value)
    else:
        return _serialize_function(value) if callable(value) else value
    if (met := _written.get()) is not None and _has_identity(value):
        entry[SHARED] = met.setdefault(id(value), (len(met) + 1, value))[0]
        if hasattr(value, "_kerasish_own_shape") and (shape := value._kerasish_own_shape()):
            entry[SHAPE] = shape
    return entry


def renaming(function: Callable[..., Any], first: str) -> Callable[..., Any]:
    """`serialize` or its like, with the name that a namespace of Keras's gives its argument."""
    stated = inspect.signature(function)
    old, *rest = stated.parameters.values()
    signature = stated.replace(parameters=[old.replace(name=first), *rest])

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        return function(*call.args, **call.kwargs)

    vars(renamed)["__signature__"] = signature
    return renamed


# --- From configs to objects.


def module_of(config: Config) -> str | None:
    """Keras 3 gives no module for what a script defines. Keras 2 gives none for anything."""
    is_from_script = "module" in config and config.get("registered_name")
    return config.get("module") or (_MAIN if is_from_script else None)


def _families_of(module: str) -> list[Family]:
    """Where a name from `module` may be found. A module that a file names is never imported."""
    for name in _NAMESPACES:  # A family registers itself when its namespace is imported.
        if f"keras.{name}" == module:
            namespace(name)
    for start, home in _LATE_HOMES.items():
        if module.startswith(start):
            importlib.import_module(f"kerasish.{home}")
    if module in _families:
        return [_families[module]] if module else []
    if module.partition(".")[0] not in ("builtins", "keras", "kerasish", "tf_keras"):
        return []
    for name in (*_NAMESPACES, "models"):
        namespace(name)
    return sorted(_families.values(), key=lambda f: f.module.removeprefix("keras") not in module)


def is_built_in_name(name: str) -> bool:
    return any(name in family.members for family in _families.values())


def lookup(config: Config, family: Family | None = None) -> Any:
    """The class or function that a config names, or None. `family` is where it is expected."""
    is_function, module = config["class_name"] == "function", module_of(config)
    name = config["config"] if is_function else config["class_name"]
    if not isinstance(name, str):
        return None
    if is_function and module == _TENSORFLOW:
        return importlib.import_module("kerasish.formats.tensorflow.functions").offered(name)
    families = [*([family] if family else []), *_families_of(module or "")]
    if module and (not _families_of(module) or is_function and module.startswith("kerasish.")):
        families = []  # What is not built in may have a built-in one's name.
    found = next((f.members[name] for f in families if name in f.members), None)
    if is_function and module in ("keras.ops", "keras.ops.nn", "keras.ops.numpy"):
        function = getattr(namespace("ops"), name, None)
        found = function if inspect.isfunction(function) else None
    if found is None and family is not None and not module:
        found = family.members.get(name.lower())
    is_stated = module in _families and config.get("registered_name", name) is None
    if found is not None and is_stated:
        return found
    custom = custom_objects()
    keys = config.get("registered_name") or name, name, name.rpartition(">")[2]
    if found is None and config.get("registered_name") == "function":  # Up to Keras 3.6.
        packaged = [x for key, x in custom.items() if key.endswith(f">{name}")]
        found = packaged[0] if len(packaged) == 1 else None
    return next((custom[key] for key in keys if key in custom), found)


def find_described(config: Config, family: Family) -> Any:
    if (found := lookup(config, family)) is None and (found := from_bytecode(config)) is None:
        name = config["config"] if config["class_name"] == "function" else config["class_name"]
        if not isinstance(name, str):
            raise TypeError(f"Got {name!r:.80} in a config, expected the name of a {family.kind}.")
        known = [*family.members, *custom_objects()]
        hint = "Pass it in custom_objects." if name in known else suggest(name, known)
        hint = "If you trust the config, pass safe_mode=False." if has_bytecode(config) else hint
        raise ValueError(f"Unknown {family.kind} {name!r}. {hint}")
    return found


def _made(config: Config, found: Any) -> Any:
    if config["class_name"] == "function":
        return found
    made, key = _read.get(), config.get(SHARED, (id(config),))
    if made is not None and SHARED in config and key in made:
        return made[key][0]
    arguments = config.get("config", {})
    if _EXACT in config:
        arguments = arguments | exact_json.untagged(config[_EXACT])
    if hasattr(found, "from_config"):
        instance = found.from_config(copy.copy(arguments))
    else:
        instance = found(**revive(arguments))
    if made is not None and _has_identity(instance):
        made[key] = instance, config
    if hasattr(instance, "_kerasish_prepare_for_calls"):
        instance._kerasish_prepare_for_calls(config)
    return instance


def _variable(**config: Any) -> Any:
    marks = {_NO_WEIGHT: config.pop(_NO_WEIGHT)} if _NO_WEIGHT in config else {}
    variable = namespace("Variable")(**config)
    vars(variable).update(marks)
    return variable


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "__numpy__": lambda inner: np.array(inner["value"], inner["dtype"]),
    "__tensor__": lambda inner: np.array(inner["value"], inner["dtype"]),
    "__tuple__": lambda inner: tuple(revive(inner["value"])),
    "__bytes__": lambda inner: inner["value"].encode(errors=_ANY_BYTE),
    "__slice__": lambda inner: slice(*(revive(inner[k]) for k in ("start", "stop", "step"))),
    "__ellipsis__": lambda inner: Ellipsis,
    "DTypePolicy": lambda inner: inner["name"],
    "FloatDTypePolicy": lambda inner: inner["name"],
}


def is_plain(config: Config) -> bool:
    """Whether it describes a value, for which no class has to be found."""
    return config["class_name"] in _PLAIN or str(config["class_name"]).startswith("__")


def has_bytecode(config: Config) -> bool:
    inner = config["config"] if config["class_name"] == "__lambda__" else {}
    return _CODE in config or bool(inner.get("code") or inner.get("value"))


def from_bytecode(config: Config) -> Any:
    """The function in a config of ours or of Keras 3's. In safe mode, None."""
    if is_safe() or not has_bytecode(config):
        return None
    if _CODE in config:
        return bytecode.load(config[_CODE])
    inner = revive(config["config"])
    code, defaults, closure = inner.get("value") or map(inner.get, ("code", "defaults", "closure"))
    return bytecode.load_from_keras(code, defaults, closure, custom_objects())


def revive(value: Any) -> Any:
    """Turns each config inside `value` into the object that it describes."""

    def revive_one(config: Any) -> Any:
        if not is_config(config):
            return config
        if config["class_name"] in _PLAIN:
            return _PLAIN[config["class_name"]](config["config"])
        if config["class_name"] == "__variable__":
            return _made(config, _variable)
        if config["class_name"] == "__lambda__":
            if (function := from_bytecode(config)) is None:
                raise ValueError("The config holds bytecode, which only safe_mode=False runs.")
            return function
        module = module_of(config)
        if module is None:  # Keras 2 states no module: the constructor knows what it takes.
            return config
        return _made(config, find_described(config, (*_families_of(module), _USERS_OWN)[0]))

    return nest.map_leaves(revive_one, value, is_config)

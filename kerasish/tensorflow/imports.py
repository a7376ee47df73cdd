"""Answers imports of `tensorflow` and `keras` with kerasish's modules."""

import importlib
import itertools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kerasish.base import takeover
from kerasish.tensorflow.refusals import is_refused

_OURS = "kerasish.tensorflow"
_KERAS = f"{_OURS}.keras"
_ROOTS = {"tensorflow": _OURS, "keras": _KERAS, "tf_keras": _KERAS}
# Parts of a path that lead to where they start, as in `keras.api.layers`.
_DETOURS = {_OURS: ("_api", "v2"), _KERAS: ("api", "_v2", "_tf_keras", "keras")}


def _member(parent: Any, name: str) -> Any:
    if name in _DETOURS.get(parent.__name__, ()):
        return parent
    if is_refused(parent):
        return getattr(parent, name)
    found = getattr(parent, name, None)
    if isinstance(found, ModuleType) or is_refused(found):
        return found
    path = f"{'kerasish' if parent.__name__ == _KERAS else parent.__name__}.{name}"
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        return None


def _private(path: list[str]) -> ModuleType:
    """For `keras.src` and its files, from which editors import: their namespace's names."""
    homes = [importlib.import_module(_KERAS)]
    for part in path:
        part = "utils" if part == "trainers" else part
        homes[:0] = [x for x in (_member(home, part) for home in homes) if x is not None][:1]

    def find(name: str) -> Any:
        others = (importlib.import_module(f"kerasish.{x}") for x in ("layers", "utils"))
        found = (home for home in itertools.chain(homes, others) if hasattr(home, name))
        return getattr(homes[0] if name.startswith("__") else next(found, homes[0]), name)

    # A module of its own, since Python sets each file on its folder's. Under its home's name,
    # since `from folder import missing` would otherwise come here, and find a file.
    module = ModuleType(homes[0].__name__)
    vars(module)["__getattr__"] = find
    return module


class Finder:
    """Gives the very modules, so that a class is the same under each of its names."""

    def __init__(self, roots: dict[str, str]) -> None:
        self.roots = roots

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root = next((root for root in self.roots if f"{name}.".startswith(f"{root}.")), None)
        if root is None or name == _KERAS:
            return None
        module = importlib.import_module(self.roots[root])
        if root in ("tensorflow", "tf_keras") and not takeover.is_tensorflow:
            importlib.import_module(f"{_OURS}.manners").adopt()
        path = name[len(root) :].split(".")[1:]
        for i, part in enumerate(path):
            if part == "src" and module.__name__ == _KERAS:
                module = _private(path[i + 1 :])
                break
            if (module := _member(module, part)) is None:
                raise ModuleNotFoundError(f"kerasish offers no module {name!r}.", name=name)
        return ModuleSpec(name, self, loader_state=module, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: Any) -> None:
        module = stand_in.__spec__.loader_state
        if "__path__" not in vars(module):  # Or Python would not ask for the modules inside it.
            module.__path__ = []
        sys.modules[stand_in.__name__] = module


_finder = Finder(_ROOTS)


def take_over() -> None:
    """From now on, this process's imports of `tensorflow`, `keras` and `tf_keras` give kerasish."""
    if _finder in sys.meta_path:
        return
    if loaded := [name for name in _ROOTS if name in sys.modules]:
        raise RuntimeError(
            f"take_over: the real {loaded[0]!r} is already imported. Restart Python or the "
            "notebook's kernel, and call take_over() first."
        )
    sys.meta_path.insert(0, _finder)

"""Answers imports of `tensorflow` and `keras` with kerasish's modules."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kerasish.base import takeover
from kerasish.tensorflow.refusals import is_refused

_OURS = "kerasish.tensorflow"
_KERAS = f"{_OURS}.keras"
_ROOTS = {"tensorflow": _OURS, "keras": _KERAS, "tf_keras": _KERAS}
# Parts of a path that lead to where they start, as in `keras.src.layers`.
_DETOURS = {_OURS: ("_api", "v2"), _KERAS: ("src", "api", "_v2", "_tf_keras", "keras")}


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
        for part in name[len(root) :].split(".")[1:]:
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

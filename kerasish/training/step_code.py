"""Which Python a step runs. The names in it tell what the step can depend on."""

import dis
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

_NOT_USERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen",
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)


class CannotCompile(Exception):
    """Says why."""


def is_users_file(path: str) -> bool:
    return not path.startswith(_NOT_USERS) and "-packages" not in path


class StepCode:
    def __init__(self) -> None:
        self.functions: set[CodeType] = set()
        self.names: set[str] = set()
        self.users_names: set[str] = set()
        self.globals: dict[int, tuple[dict, set[str]]] = {}  # The user's, by the module's id.

    @property
    def computes_names(self) -> bool:
        return not self.users_names.isdisjoint(("getattr", "vars", "__dict__"))

    def may_use(self, attribute: str) -> bool:
        return attribute in self.names or not self.names or self.computes_names

    @contextmanager
    def noting(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._note)
        try:
            yield
        finally:
            sys.settrace(before)

    def _note(self, frame: FrameType, event: str, argument: Any) -> None:
        if (code := frame.f_code) in self.functions:
            return
        if str(frame.f_globals.get("__name__")).startswith("torch.optim."):
            raise CannotCompile("it uses an optimizer of torch's. Use one of kerasish.optimizers.")
        self.functions.add(code)
        names = {*code.co_names, *(x for x in code.co_consts if type(x) is str)}
        self.names |= names
        if is_users_file(code.co_filename):
            self.users_names |= names
            used = self.globals.setdefault(id(frame.f_globals), (frame.f_globals, set()))[1]
            used.update(i.argval for i in dis.get_instructions(code) if "GLOBAL" in i.opname)

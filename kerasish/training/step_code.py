"""Sees what a running step reads: the free names of each function that runs, and attributes."""

import dis
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import CodeType, FrameType, ModuleType
from typing import Any

from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.context import context
from kerasish.base.locks import Lock
from kerasish.tracking.variable import Variable
from kerasish.training import known_code
from kerasish.training.settings import CannotCompile, Settings

_one_at_a_time = Lock()  # Classes are changed for all threads.
_NAMING = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")


class Observer:
    """Tells `settings` of each thing before the step can use it, so a refusal comes in time.

    Args:
        outside_trace: Given for a trace. Inside its block, tensors are real.
    """

    def __init__(
        self, settings: Settings, outside_trace: Callable[[], AbstractContextManager[Any]] | None
    ) -> None:
        self.settings, self.is_trace = settings, outside_trace is not None
        self.for_real = outside_trace or nullcontext
        self._thread, self._is_paused = threading.get_ident(), False
        self._met: dict[int, CodeType] = {}
        self._nested: set[int] = set()
        self._refusal: CannotCompile | None = None
        self._modules: dict[ModuleType, type] = {}

    @contextmanager
    def observing(self) -> Iterator[None]:
        with _one_at_a_time, ExitStack() as stack:
            if gc.isenabled():  # Finalizers are no part of the step.
                gc.disable()
                stack.callback(gc.enable)
            stack.callback(self._release_modules)
            self._observe_modules()
            for cls in MayBeBuiltIn, Variable:
                if (outer := vars(cls).get("__getattribute__")) is None:
                    stack.callback(delattr, cls, "__getattribute__")
                else:
                    stack.callback(setattr, cls, "__getattribute__", outer)
                cls.__getattribute__ = self._reader(outer or object.__getattribute__)  # type: ignore[method-assign]
            stack.callback(sys.settrace, sys.gettrace())
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                if self._refusal is not None:  # The step may have caught it.
                    raise self._refusal

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = (self._is_paused, sys.gettrace()), True
        sys.settrace(None)
        try:
            yield
        finally:
            self._is_paused = before[0]
            sys.settrace(before[1])

    def _tell(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            with self.paused(), self.for_real():
                action(*arguments)
                self._observe_modules()
        except CannotCompile as refusal:
            self._refusal = self._refusal or refusal
            raise

    def _is_in_step(self) -> bool:
        """A `build` steps out of the dry run, and is no part of the step."""
        is_building = not self.is_trace and context.dry_run is None
        return threading.get_ident() == self._thread and not is_building

    # --- Attributes.

    def _on_attribute(self, x: object, name: str, asker: FrameType) -> None:
        if self._is_paused or (observed := self.settings.observed.get(id(x))) is None:
            return
        by_user = id(asker.f_code) in self.settings.ran
        if observed.is_new_read(name, by_user) and self._is_in_step():
            self._tell(self.settings.attribute_is_read, x, name, by_user)

    def _reader(self, read: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def __getattribute__(x: Any, name: str) -> Any:
            self._on_attribute(x, name, sys._getframe(1))
            return read(x, name)

        return __getattribute__

    def _observe_modules(self) -> None:
        for module in self.settings.modules[len(self._modules) :]:
            cls = self._modules[module] = type(module)
            object.__setattr__(module, "__class__", self._observed_class(cls))

    def _observed_class(self, cls: Any) -> type:
        def read(module: ModuleType, name: str) -> Any:
            try:
                return cls.__getattribute__(module, name)
            finally:  # Afterwards, since a module may load the attribute when it is first read.
                self._on_attribute(module, name, sys._getframe(1))

        def write(module: ModuleType, name: str, value: Any) -> None:
            self._on_attribute(module, name, sys._getframe(1))
            cls.__setattr__(module, name, value)

        methods = {"__getattribute__": read, "__setattr__": write, "__slots__": ()}
        return type(cls.__name__, (cls,), methods)

    def _release_modules(self) -> None:
        for module, cls in self._modules.items():
            object.__setattr__(module, "__class__", cls)

    # --- Functions.

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._is_paused or id(code := frame.f_code) in self._met:
            return None
        self._is_paused = True
        if known_code.computes_nothing(frame):
            frame.f_trace_lines = False
            return self._until_return
        try:
            if known_code.are_known_globals(frame.f_globals):
                self._met[id(code)] = code
            elif not self._is_in_step():
                pass
            elif self._is_reached(code) or not known_code.serves_known_code(frame):
                self._met[id(code)] = code
                self._tell(self._bind, frame)
        finally:
            self._is_paused = False
        return None

    def _until_return(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._is_paused = event != "return"
        return self._until_return

    def _is_reached(self, code: CodeType) -> bool:
        return id(code) in self.settings.functions or id(code) in self._nested

    def _bind(self, frame: FrameType) -> None:
        code, settings = frame.f_code, self.settings
        if self.is_trace and not self._is_reached(code):  # A trial may run what it has just built.
            raise CannotCompile(
                f"it runs {code.co_qualname}, which is not reached through anything that can be "
                "watched for changes."
            )
        self._nested.update(id(x) for x in code.co_consts if isinstance(x, CodeType))
        settings.code_runs(code)
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname in _NAMING:
                settings.global_is_named(frame.f_globals, name)
                if name not in frame.f_globals:
                    settings.global_is_named(frame.f_builtins, name)
            elif instruction.opname == "IMPORT_NAME":
                modules = _importable(name, frame.f_globals.get("__package__"))
                settings.add([(module, name, None) for module in modules])


def _importable(name: str, package: str | None) -> list[ModuleType]:
    """The loaded modules that an import statement may give, whether or not it is relative."""
    parts = package.split(".") if package else []
    names = [".".join([*parts[:i], name]).rstrip(".") for i in range(len(parts) + 1)]
    return [sys.modules[n] for n in (*names, name.partition(".")[0]) if n in sys.modules]

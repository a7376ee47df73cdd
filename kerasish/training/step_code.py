"""Sees what a running step reads: the free names of each function that runs, and attributes."""

import dis
import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from sys import _getframe, gettrace, modules, settrace
from threading import get_ident
from types import CodeType, FrameType, ModuleType
from typing import Any

from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.context import context
from kerasish.tracking import walk
from kerasish.tracking.variable import Variable
from kerasish.training import known_code
from kerasish.training.settings import CannotCompile, Settings

_NAMING = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")


class Observer:
    """Tells `settings` of each thing before the step can use it, so a refusal comes in time.

    Its hooks read no module's attribute until they have paused, since even `sys` may be observed.

    Args:
        outside_trace: Given for a trace. Inside its block, tensors are real.
    """

    def __init__(
        self, settings: Settings, outside_trace: Callable[[], AbstractContextManager[Any]] | None
    ) -> None:
        self.settings, self.is_trace = settings, outside_trace is not None
        self.for_real = outside_trace or nullcontext
        self._thread, self._is_paused = get_ident(), False
        self._met: dict[int, CodeType] = {}
        self._nested: set[int] = set()
        self._refusal: CannotCompile | None = None
        self._modules: dict[ModuleType, type] = {}
        self._classes: set[type] = set()
        self._undo = ExitStack()

    @contextmanager
    def observing(self) -> Iterator[None]:
        with self._undo as stack:
            if gc.isenabled():  # Finalizers are no part of the step.
                gc.disable()
                stack.callback(gc.enable)
            with self.paused():
                self._observe_new()
            outer = gettrace()
            settrace(self._on_call)
            try:
                yield
            finally:
                settrace(outer)
                self._is_paused = True
                if self._refusal is not None:  # The step may have caught it.
                    raise self._refusal

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = (self._is_paused, gettrace()), True
        settrace(None)
        try:
            yield
        finally:
            self._is_paused = before[0]
            settrace(before[1])

    def _tell(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            with self.paused(), self.for_real():
                action(*arguments)
                self._observe_new()
        except CannotCompile as refusal:
            self._refusal = self._refusal or refusal
            raise

    def _is_in_step(self) -> bool:
        """A `build` steps out of the dry run, and is no part of the step."""
        is_building = not self.is_trace and context.dry_run is None
        return get_ident() == self._thread and not is_building

    # --- Attributes.

    def _on_attribute(self, x: object, name: str, asker: FrameType) -> None:
        if self._is_paused or (observed := self.settings.observed.get(id(x))) is None:
            return
        by_user = id(asker.f_code) in self.settings.ran
        if observed.is_new_read(name, by_user) and self._is_in_step():
            self._tell(self.settings.attribute_is_read, x, name, by_user)

    def _reader(self, read: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def __getattribute__(x: Any, name: str) -> Any:
            self._on_attribute(x, name, _getframe(1))
            return read(x, name)

        return __getattribute__

    def _observe_new(self) -> None:
        for cls in {MayBeBuiltIn, Variable, *self.settings.classes} - self._classes:
            self._classes.add(cls)
            if (outer := vars(cls).get("__getattribute__")) is None:
                self._undo.callback(type.__delattr__, cls, "__getattribute__")
            else:
                self._undo.callback(type.__setattr__, cls, "__getattribute__", outer)
            reader = self._reader(outer or object.__getattribute__)
            type.__setattr__(cls, "__getattribute__", reader)
        for module in self.settings.modules[len(self._modules) :]:
            cls = self._modules[module] = type(module)
            self._undo.callback(object.__setattr__, module, "__class__", cls)
            object.__setattr__(module, "__class__", self._observed_class(cls))

    def _observed_class(self, cls: Any) -> type:
        def read(module: ModuleType, name: str) -> Any:
            try:
                return cls.__getattribute__(module, name)
            finally:  # Afterwards, since a module may load the attribute when it is first read.
                self._on_attribute(module, name, _getframe(1))

        def write(module: ModuleType, name: str, value: Any) -> None:
            self._on_attribute(module, name, _getframe(1))
            cls.__setattr__(module, name, value)

        methods = {"__getattribute__": read, "__setattr__": write, "__slots__": ()}
        return type(cls.__name__, (cls,), methods)

    # --- Functions.

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._is_paused or id(code := frame.f_code) in self._met:
            return None
        self._is_paused = True
        # The search for state reads each field of a dataclass. `Settings` watches those with any.
        if code is walk.contents.__code__ or known_code.computes_nothing(frame):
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
    return [modules[n] for n in (*names, name.partition(".")[0]) if n in modules]

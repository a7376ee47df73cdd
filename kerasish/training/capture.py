"""`jit_compile=True`: a whole training step as one compiled program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from kerasish.backend.compiling import Program
from kerasish.backend.selection import kernels
from kerasish.base import nest, seeds
from kerasish.base.context import context
from kerasish.base.errors import describe, warn
from kerasish.base.execution import EAGER
from kerasish.base.types import Logs, Nest, Tensor
from kerasish.graph.boundary import plain
from kerasish.graph.tracing import Tensors, Tracer
from kerasish.layers.layer import layers_in
from kerasish.metrics.metric import is_running_result, set_running_result
from kerasish.ops.defined import apply_eagerly
from kerasish.tracking import structure
from kerasish.tracking.proxies import TorchParameter
from kerasish.training import side_effects
from kerasish.training.deferred_checks import DeferredChecks, Reports
from kerasish.training.executors import Executor, Run, run_whole, try_without_effect
from kerasish.training.settings import Settings
from kerasish.training.step_code import CannotCompile, StepCode

_MOST_TRACES = 8


def _refuse(reason: str) -> NoReturn:
    raise CannotCompile(reason)


def _refuse_host_draw(stream: seeds.SeedGenerator) -> NoReturn:
    _refuse("it draws random numbers on the host.")


class Recording(DeferredChecks, Tracer):
    """Sees a step being traced, and notes what Python will have to do before each run."""

    def __init__(self, so_far: Tensor | None) -> None:
        super().__init__(so_far)
        # Each takes the run's checks, and returns True if this program is not the one to run.
        self.work: list[Callable[[DeferredChecks], Any]] = []
        self.draws: dict[int, Callable[[], Tensor]] = {}  # By the id of the tensor in the trace.
        self.kept: list[Tensor] = []

    @contextmanager
    def _for_real(self) -> Iterator[None]:
        with context.setting(execution=EAGER, tracer=None), kernels.outside_trace():
            yield

    def number(self, compute: Callable[[], float]) -> Tensor:
        with self._for_real():
            cell = kernels.full((), 0, "float64")
        self.work.append(lambda checks: kernels.fill(cell, compute()))
        return cell

    def choice(self, compute: Callable[[], Any]) -> Any:
        chosen = compute()
        self.work.append(lambda checks: compute() != chosen)
        return chosen

    def advance(self, counter: Any, compute: Callable[[], float]) -> None:
        super().advance(counter, compute)
        self.work.append(lambda checks: checks.advance(counter, compute))

    def draw(self, kernel: str, arguments: tuple, seed: seeds.Seed) -> Tensor:
        """Draws are inputs, made by the eager kernels, so that they are the eager step's."""
        make = partial(getattr(kernels, kernel), *arguments)
        with self._for_real():
            self.kept.append(make(0))
        self.draws[id(self.kept[-1])] = lambda: make(seeds.next_seed(seed))
        return self.kept[-1]

    # A loop or a condition that depends on constants alone is unrolled. Any other fails here.

    def while_loop(
        self, goes_on: Callable, body: Callable, carried: Tensors, **options: bool
    ) -> Tensors:
        while goes_on(carried):
            carried = body(carried)
        return carried

    def scan(self, step: Callable, carried: Tensors, xs: Tensors, **options: bool) -> Any:
        steps = []
        for rows in zip(*xs, strict=True):
            carried, ys = step(carried, rows)
            steps.append(ys)
        return carried, [kernels.stack(column) for column in zip(*steps, strict=True)]

    def cond(self, pred: Tensor, if_true: Callable, if_false: Callable) -> Tensors:
        return if_true() if pred else if_false()

    def operator(self, name: str, forward: Callable, gradient: Callable, inputs: Tensors) -> Any:
        return apply_eagerly(forward, gradient, inputs)


@dataclass
class Variant:
    """The step, compiled for one kind of batch and one set of choices."""

    program: Program
    work: list[Callable[[DeferredChecks], Any]]
    messages: list[str]
    captured: list[Callable[[], Tensor]]
    draws: list[tuple[int | None, Callable[[], Tensor]]]  # Each with its place in `captured`.
    log_names: list[tuple[str, bool]]  # Each with whether it is a metric's running result.

    def prepare(self, checks: DeferredChecks) -> bool:
        for work in self.work:
            if work(checks):
                checks.rewind()
                return False
        return True

    def run(self, arguments: list[Tensor], checks: DeferredChecks) -> tuple[Tensor, Logs]:
        tensors = [get() for get in self.captured]
        for place, draw in self.draws:
            drawn = draw()
            if place is not None:
                tensors[place] = drawn
        flags, checks.so_far, *values = self.program(arguments + tensors)
        checks.messages, logs = self.messages, {}
        for (name, running), value in zip(self.log_names, values, strict=True):
            set_running_result(value, running)
            logs[name] = value
        return flags, logs


class Jit:
    """The compiled variants of one model's training step. They last until the next `compile`."""

    def __init__(self) -> None:
        self.variants: dict[Any, list[Variant]] = {}
        self.settings: Settings | None = None
        self.traces, self.looked_at, self.frozen = 0, -1, 0
        self.code = StepCode()
        self.parameters: list[TorchParameter] = []
        self.flags: list[bool] = []
        self.has_warned = self.has_failed = self.had_side_effect = False

    def __reduce__(self) -> tuple:
        return Jit, ()

    def executor(self, otherwise: Executor) -> Executor:
        return Captured(self, otherwise)

    def give_up(self, model: Any, reason: str) -> None:
        self.has_failed = True
        self._warn(f"{describe(model)} trains without jit_compile, since {reason}")

    def _warn(self, message: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            warn(message)

    def run(self, model: Any, step: Run, reports: Reports, batch: Nest, rows: int) -> Logs | None:
        """Runs the step. If it returns None, the caller has to."""
        if self.has_failed:
            return None
        arguments = [x for x in nest.flatten(batch) if x is not None]
        if (so_far := reports.so_far) is not None or (
            kernels.is_tensor(arguments[0]) and kernels.is_asynchronous(arguments[0])
        ):
            arguments.append(kernels.full((), True, "bool") if so_far is None else so_far)
        checks = DeferredChecks()
        variant = self._prepared(model, batch, len(arguments), checks)
        if variant is None:
            if not self._add_variant(model, step, reports, batch, rows, arguments):
                return None
            variant = self._prepared(model, batch, len(arguments), checks)
            if variant is None:  # Another thread has changed a setting.
                return None
        flags, logs = variant.run(arguments, checks)
        reports.add(flags, checks, batch, rows)
        return logs

    def _key(self, model: Any, batch: Nest, count: int) -> Any:
        if self.flags != [v.trainable for v in self.parameters]:
            structure.changed()  # It does not see `requires_grad`.
        if self.looked_at != structure.version:
            weights = model.weights
            parts = [*layers_in(model), *weights]
            penalties = [v.regularizer for v in weights]
            self.frozen = hash((*((id(p), p.trainable) for p in parts), *map(id, penalties)))
            self.parameters = [v for v in weights if isinstance(v, TorchParameter)]
            self.looked_at, self.flags = structure.version, [v.trainable for v in self.parameters]
        return self.frozen, count, _layout(batch)

    def _prepared(
        self, model: Any, batch: Nest, count: int, checks: DeferredChecks
    ) -> Variant | None:
        if self.settings is not None and self.settings.change():
            self.variants, self.settings = {}, None
        for variant in self.variants.get(self._key(model, batch, count), ()):
            if variant.prepare(checks):
                return variant
        return None

    def _add_variant(
        self, model: Any, step: Run, reports: Reports, batch: Nest, rows: int, arguments: list
    ) -> bool:
        if self.traces >= _MOST_TRACES:
            self._warn(
                f"{describe(model)} has been compiled {_MOST_TRACES} times, for new shapes of "
                "batch or new values of attributes, and runs any others without jit_compile. Pad "
                "batches to a few lengths, and keep a number that changes in a Variable."
            )
            return False
        self.traces += 1
        reports.read()
        before = Settings(model, self.code)
        try:
            with side_effects.keeping_gradients(before):
                with side_effects.undoing(before, is_trace=False) as effects, self.code.noting():
                    read = reports.try_without_effect(
                        batch, rows
                    )  # It builds what a first step builds.
                if effects and self.had_side_effect:
                    _refuse(effects[0])
                self.had_side_effect = bool(effects)
                if effects:  # Perhaps just this once, as when a step fills a cache.
                    return False
                if self.settings is not None and self.settings.change():
                    self.variants = {}
                self.settings = Settings(model, self.code)
                try:
                    variant = self._compile(model, step, batch, rows, arguments, read)
                except Exception as error:
                    _refuse(_reason(error))
        except CannotCompile as error:
            self.give_up(model, str(error))
            return False
        self.variants.setdefault(self._key(model, batch, len(arguments)), []).append(variant)
        return True

    def _compile(
        self, model: Any, step: Run, batch: Nest, rows: int, arguments: list, read: list
    ) -> Variant:
        settings, recording, log_names = self.settings, Recording(None), []
        assert settings is not None
        if not all(map(kernels.is_tensor, arguments)):
            _refuse("its batches hold strings. Turn them into numbers in the data pipeline.")

        def traced(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            given = iter(tensors)
            stand_in = nest.map_leaves(lambda x: None if x is None else next(given), batch)
            recording.so_far = next(given, None)
            with recording.collecting():
                logs = step(stand_in, rows) or {}
                recording.require(kernels.full((), True, "bool"), "")
            for name, value in logs.items():
                if not kernels.is_tensor(value):
                    _refuse(f"train_step gives {name!r} as {type(value).__name__}, not a tensor.")
                log_names.append((name, is_running_result(value)))
            values = [kernels.copy(kernels.stop_gradient(plain(y))) for y in logs.values()]
            return [kernels.stack(recording.flags), recording.gate(), *values]

        frozen = self._key(model, batch, 0)
        gradients = [x.grad for x in side_effects.learnt(settings)]
        try:
            with (
                context.setting(tracer=recording, seed_source=_refuse_host_draw),
                side_effects.keeping_gradients(settings),
                side_effects.undoing(settings, is_trace=True) as effects,
            ):
                compile_trace = kernels.compile_program(traced, arguments, recording.kept)
        finally:
            recording.rewind()
        if effects:
            _refuse(effects[0])
        if frozen != self._key(model, batch, 0):
            _refuse("each step leaves other layers frozen than it found.")
        program, captured = compile_trace()
        if set(map(id, gradients)) & set(map(id, captured)):
            _refuse("it uses the `.grad` that the step before left. Call zero_grad in each step.")
        places = {id(tensor): i for i, tensor in enumerate(captured)}
        owners = {id(v.storage): v for v in [*read, *settings.variables, *recording.assigned]}
        getters = [
            owners[id(x)].writable if id(x) in owners else partial(_itself, x) for x in captured
        ]
        draws = [(places.get(key), draw) for key, draw in recording.draws.items()]
        return Variant(program, recording.work, recording.messages, getters, draws, log_names)


class Captured(Executor):
    """Replays a compiled program. A batch that has none goes to the executor `otherwise`."""

    def __init__(self, programs: Jit, otherwise: Executor) -> None:
        super().__init__(step := otherwise.step)
        self.programs, self.otherwise, self.run = programs, otherwise, self._run_captured
        self.reports = getattr(otherwise, "reports", Reports(partial(try_without_effect, step)))

    def _run_captured(self, batch: Nest, rows: int) -> Logs:
        whole = partial(run_whole, self.step)
        logs = self.programs.run(self.step.model, whole, self.reports, batch, rows)
        return self.otherwise.run(batch, rows) if logs is None else logs

    def begin_pass(self, is_resumed: bool = False) -> None:
        self.otherwise.begin_pass(is_resumed)

    def wait(self) -> None:
        self.reports.read()


def _layout(x: Nest) -> Any:
    if isinstance(x, dict):
        return frozenset([(key, _layout(value)) for key, value in x.items()])
    if isinstance(x, nest.NESTS):
        return type(x), *map(_layout, x)
    return x is None or (x.shape, x.dtype)


def _itself(x: Tensor) -> Tensor:
    return x


def _reason(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, CannotCompile):
        return str(error)
    if "InvalidCxxCompiler" in text:
        return "no C++ compiler was found. Install g++, or name one in the variable CXX."
    where = " ".join(getattr(error, "__notes__", ()))
    if any(sign in text for sign in ("DataDependent", "data-dependent", "numpy()", "data pointer")):
        return f"Python reads a tensor's value, or a size depends on one. {where}".strip()
    return f"compiling failed with {text.splitlines()[0][:300]} {where}".strip()

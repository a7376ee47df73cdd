"""A whole step as one program: compiled for `jit_compile=True`, or only replayed as a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, cast

from kerasish.backend.compiling import Program
from kerasish.backend.selection import kernels
from kerasish.backend.tracer import Tensors, Tracer
from kerasish.backend.traces import TracingError, UnknownValueError
from kerasish.base import dtypes, nest, observing, policies, registry, seeds
from kerasish.base import settings as defaults
from kerasish.base.context import context
from kerasish.base.errors import describe, warn
from kerasish.base.types import Logs, Nest, Tensor
from kerasish.graph.boundary import plain
from kerasish.layers.layer import Layer, layers_in
from kerasish.metrics.metric import is_running_result, set_running_result
from kerasish.ops.defined import apply_eagerly
from kerasish.tracking import structure
from kerasish.tracking.proxies import TorchParameter
from kerasish.tracking.variable import HostScalar, Variable
from kerasish.training.deferred_checks import DeferredChecks, Reports
from kerasish.training.executors import Executor, Run, run_whole, try_without_effect
from kerasish.training.places import Items, change_detector
from kerasish.training.protocol import Trainable
from kerasish.training.settings import CannotCompile
from kerasish.training.side_effects import Attempt

_MOST_TRACES = 8


def _refuse(reason: str) -> NoReturn:
    raise CannotCompile(reason)


class Recording(DeferredChecks, Tracer):
    """Sees a step being traced, and notes what Python will have to do before each run."""

    def __init__(self, jit: "Jit") -> None:
        super().__init__()
        self.jit, self.is_for_compiler = jit, jit.compiles
        # Each takes the run's checks, and returns True if this program is not the one to run.
        self.work: list[Callable[[DeferredChecks], Any]] = []
        self.draws: dict[int, Callable[[], Tensor]] = {}  # By the id of the tensor in the trace.
        self.kept: list[Tensor] = []
        self.numbers: dict[int, float] = {}  # What each cell holds, by its id.
        self.closing: list[Callable[[], None]] = []

    def number(self, compute: Callable[[], float]) -> Tensor:
        with self.inactive():
            cell = kernels.full((), 0, "float64")
        numbers = self.numbers

        def refill(checks: DeferredChecks) -> None:
            numbers[id(cell)] = number = compute()
            kernels.fill(cell, number)

        self.work.append(refill)
        return cell

    def choice(self, compute: Callable[[], Any]) -> Any:
        chosen = compute()
        self.work.append(lambda checks: compute() != chosen)
        return chosen

    def proves(self, proof: Callable[[float], bool], number: Tensor) -> bool:
        """Once a proof has failed before a run, later programs do without."""
        numbers, jit = self.numbers, self.jit
        with self.inactive():
            if jit.has_failed_proof or not proof(0.0):
                return False

        def fails(checks: DeferredChecks) -> bool:
            has_failed = not proof(cast(float, numbers.get(id(number), number)))
            jit.has_failed_proof |= has_failed
            return has_failed

        self.work.append(fails)
        return True

    def when_done(self, action: Callable[[], None]) -> None:
        self.closing.append(action)

    def advance(self, counter: Any, compute: Callable[[], float]) -> None:
        super().advance(counter, compute)
        self.work.append(lambda checks: checks.advance(counter, compute))

    def draw(self, kernel: str, arguments: tuple, seed: seeds.Seed) -> Tensor:
        """Draws are inputs, made by the eager kernels, so that they are the eager step's."""
        make = partial(getattr(kernels, kernel), *arguments)
        with self.inactive():
            self.kept.append(make(0))
        self.draws[id(self.kept[-1])] = lambda: make(seeds.next_seed(seed))
        return self.kept[-1]

    def operator(self, name: str, forward: Callable, gradient: Callable, inputs: Tensors) -> Any:
        return apply_eagerly(forward, gradient, inputs)


@dataclass(eq=False)
class Variant:
    """The step, compiled for one kind of batch and one set of choices."""

    program: Program
    work: list[Callable[[DeferredChecks], Any]]
    closing: list[Callable[[], None]]
    messages: list[str]
    captured: list[Callable[[], Tensor]]
    draws: list[tuple[int | None, Callable[[], Tensor]]]  # Each with its place in `captured`.
    log_names: list[tuple[str, bool]]  # Each with whether it is a metric's running result.
    is_outdated: Callable[[], bool]  # Whether a value that it has taken for a constant changed.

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
        for action in self.closing:
            action()
        checks.messages, logs = self.messages, {}
        for (name, running), value in zip(self.log_names, values, strict=True):
            set_running_result(value, running)
            logs[name] = value
        return flags, logs


class Jit:
    """The variants of one of a model's steps. They last until the next `compile`.

    Args:
        compiles: If not, the step's own kernels are replayed.
        shared: For the backend, which lets steps that are given the same one share memory.
    """

    def __init__(self, compiles: bool = True, shared: dict | None = None) -> None:
        self.compiles, self.shared = compiles, {} if shared is None else shared
        self.means = "jit_compile" if compiles else "a CUDA graph"
        self.variants: dict[Any, list[Variant]] = {}
        self.traces, self.looked_at, self.frozen = 0, -1, 0
        self.parameters: list[TorchParameter] = []
        self.flags: list[bool] = []
        self.reached: set[int] = set()  # The ids of what its traces read, such as a loss's layers.
        self.has_warned = self.has_failed = self.had_side_effect = self.has_failed_proof = False

    def __reduce__(self) -> tuple:
        return Jit, () if self.compiles else (False,)

    def executor(self, otherwise: Executor) -> Executor:
        return Captured(self, otherwise)

    def give_up(self, model: Trainable, reason: str) -> None:
        self.has_failed, verb = True, "trains" if self.compiles else "runs a step"
        self._warn(f"{describe(model)} {verb} without {self.means}, since {reason}")

    def _warn(self, message: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            warn(message)

    def run(
        self, model: Trainable, step: Run, reports: Reports, batch: Nest, rows: int
    ) -> Logs | None:
        """Runs the step. If it returns None, the caller has to."""
        if self.has_failed or self._is_observed(model):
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
            if self._is_observed(model):
                checks.rewind()
                return None
        flags, logs = variant.run(arguments, checks)
        reports.add(flags, checks, batch, rows)
        return logs

    def _is_observed(self, model: Trainable) -> bool:
        """A program calls no layer, so nothing could be seen of it."""
        if not observing.hooked:
            return bool(context.observers)
        called = self.reached.union(map(id, layers_in(model)))
        return bool(context.observers) or not called.isdisjoint(observing.hooked)

    def _key(self, model: Trainable, batch: Nest, count: int) -> Any:
        if self.flags != [v.trainable for v in self.parameters]:
            structure.changed()  # It does not see `requires_grad`.
        if self.looked_at != structure.version:
            weights = model.weights
            parts: list[Layer | Variable] = [*layers_in(model), *weights]
            others = [*(v.regularizer for v in weights), *model._kerasish_all_metrics()]
            self.frozen = hash((*((id(p), p.trainable) for p in parts), *map(id, others)))
            self.parameters = [v for v in weights if isinstance(v, TorchParameter)]
            self.looked_at, self.flags = structure.version, [v.trainable for v in self.parameters]
        shared = dtypes.floatx(), defaults.epsilon(), defaults.image_data_format()
        policy = policies.global_name(), defaults.is_flash_attention_enabled()
        return self.frozen, count, _layout(batch), shared, policy, kernels.library_settings()

    def _prepared(
        self, model: Trainable, batch: Nest, count: int, checks: DeferredChecks
    ) -> Variant | None:
        variants = self.variants.get(self._key(model, batch, count), [])
        for variant in list(variants):
            if variant.prepare(checks):
                if not variant.is_outdated():
                    return variant
                checks.rewind()
                variants.remove(variant)
        return None

    def _add_variant(
        self, model: Trainable, step: Run, reports: Reports, batch: Nest, rows: int, arguments: list
    ) -> bool:
        if self.traces >= _MOST_TRACES:
            self._warn(
                f"{describe(model)} has been compiled {_MOST_TRACES} times, for new shapes of "
                f"batch or new values of attributes, and runs any others without {self.means}. Pad "
                "batches to a few lengths, and keep a number that changes in a Variable."
            )
            return False
        self.traces += 1
        reports.read()
        trial = Attempt()
        try:
            with trial.running(model):  # It builds what a first step builds.
                read = reports.try_without_effect(batch, rows)
            if trial.effect and self.had_side_effect:
                _refuse(trial.effect)
            self.had_side_effect = bool(trial.effect)
            if trial.effect:  # Perhaps just this once, as when a step fills a cache.
                return False
            try:
                variant = self._compile(model, step, batch, rows, arguments, read)
            except Exception as error:
                _refuse(_reason(error))
        except CannotCompile as error:
            self.give_up(model, str(error))
            return False
        finally:
            trial.undo_gradients.roll_back()
        self.variants.setdefault(self._key(model, batch, len(arguments)), []).append(variant)
        return True

    def _compile(
        self,
        model: Trainable,
        step: Run,
        batch: Nest,
        rows: int,
        arguments: list,
        read: list[Variable],
    ) -> Variant:
        recording, log_names = Recording(self), []
        attempt = Attempt(recording.inactive)
        if not all(map(kernels.is_tensor, arguments)):
            _refuse("its batches hold strings. Turn them into numbers in the data pipeline.")

        def traced(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            given = iter(tensors)
            placeholder = nest.map_leaves(lambda x: None if x is None else next(given), batch)
            recording.so_far = next(given, None)
            with recording.active(), attempt.running(model), recording.collecting():
                logs = step(placeholder, rows) or {}
                recording.require(kernels.full((), True, "bool"), "")
            for name, value in logs.items():
                if not kernels.is_tensor(value):
                    _refuse(f"train_step gives {name!r} as {type(value).__name__}, not a tensor.")
                log_names.append((name, is_running_result(value)))
            values = [kernels.copy(kernels.stop_gradient(plain(y))) for y in logs.values()]
            return [kernels.stack(recording.flags), recording.gate(), *values]

        frozen = self._key(model, batch, 0)
        try:
            unobserved = attempt.observer.paused
            compile_trace = kernels.compile_program(traced, arguments, recording.kept, unobserved)
        finally:
            recording.rewind()
            attempt.undo_gradients.roll_back()
        if attempt.effect:
            _refuse(attempt.effect)
        self.reached.update(attempt.settings.observed)
        by_name = Items(registry.get_custom_objects(), "a custom object", None)
        is_outdated = change_detector([*attempt.settings.places, by_name])
        if frozen != self._key(model, batch, 0):
            _refuse("each step leaves other layers frozen than it found.")
        program, captured = compile_trace(self.compiles, self.shared)
        if set(map(id, attempt.gradients.values())) & set(map(id, captured)):
            _refuse("it uses the `.grad` that the step before left. Call zero_grad in each step.")
        places = {id(tensor): i for i, tensor in enumerate(captured)}
        variables = [*read, *attempt.settings.variables, *recording.assigned]
        owners = {id(v.storage): v for v in variables if not isinstance(v, HostScalar)}
        getters = [
            owners[id(x)].writable if id(x) in owners else partial(_itself, x) for x in captured
        ]
        draws = [(places.get(key), draw) for key, draw in recording.draws.items()]
        around = recording.work, recording.closing, recording.messages
        return Variant(program, *around, getters, draws, log_names, is_outdated)


class Captured(Executor):
    """Replays a program. A batch that has none goes to the executor `otherwise`."""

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
    if isinstance(error, UnknownValueError) or "data-dependent" in text:
        return f"Python reads a tensor's value, or a size depends on one. {where}".strip()
    if isinstance(error, TracingError):
        return f"it cannot be traced. {error} {where}".strip()
    return f"compiling failed with {text.splitlines()[0][:300]} {where}".strip()

"""The base of whatever records a step or a function: for compiling, for saving, or for ONNX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NoReturn

from kerasish.backend.selection import kernels
from kerasish.backend.traces import TracingError
from kerasish.base.context import context
from kerasish.base.execution import EAGER, Execution
from kerasish.base.seeds import Seed, SeedGenerator
from kerasish.base.types import Tensor

Tensors = Sequence[Tensor]


def _refuse_host_draw(stream: SeedGenerator) -> NoReturn:
    raise TracingError(
        "A random draw was made on the host, as initializers make them, and a trace would repeat "
        "it in every run. Draw with kerasish.random."
    )


class Tracer(Execution):
    """It is told of what cannot be seen among the kernels.

    All tensors are plain and in flat lists. The functions may close over others. By default loops
    and conditions are unrolled, which fails unless they depend on constants alone.
    """

    defers_checks = True

    def proves(self, proof: Callable[[float], bool], number: Tensor) -> bool:
        return False

    @contextmanager
    def active(self, **fields: Any) -> Iterator[None]:
        """For the `with` block that it records. `fields` are others of the context."""
        own = context.setting(tracer=self, execution=self, seed_source=_refuse_host_draw, **fields)
        with ExitStack() as self._cleanups, own:
            yield

    @contextmanager
    def inactive(self, **fields: Any) -> Iterator[None]:
        """Inside, tensors are real and nothing is recorded."""
        eager = context.setting(tracer=None, execution=EAGER, seed_source=None, **fields)
        with eager, kernels.outside_trace():
            yield

    def paused(self) -> AbstractContextManager[Any]:
        """Around what is to happen once, such as a build. By default that is recorded too."""
        return nullcontext()

    def afterwards(self, action: Callable[[], Any]) -> None:
        """Has `action` done when the trace ends, if its tensors must not last."""
        self._cleanups.callback(action)

    def making_variable(self, name: str | None) -> None:
        """May refuse."""

    def opening_tape(self) -> None:
        """May refuse."""

    def read_number(self, variable: Any) -> Tensor:
        """The value of a `HostScalar`."""
        number = self.number(lambda: variable.number)
        if kernels.is_tensor(number):
            return kernels.cast(number, variable.dtype)
        return kernels.full((), number, variable.dtype)

    def fused_recurrence(self, *arguments: Any) -> tuple[Tensor, list[Tensor]] | None:
        """It may keep the kernel as one operator, whose length is free."""
        return kernels.fused_recurrence(*arguments)

    def whole(self, name: str, function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        """See `kept_whole`."""
        return function(*args, **kwargs)

    def draw(self, kernel: str, arguments: tuple, seed: Seed) -> Tensor:
        """`kernels.<kernel>(*arguments, next_seed(seed))`, with a new seed at each run."""
        raise NotImplementedError

    def while_loop(
        self,
        goes_on: Callable[[Tensors], Tensor],
        body: Callable[[Tensors], Tensors],
        carried: Tensors,
        **options: bool,
    ) -> Tensors:
        """`options` are `swap_memory` and `recompute`."""
        while goes_on(carried):
            carried = body(carried)
        return carried

    def scan(
        self,
        step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
        carried: Tensors,
        xs: Tensors,
        **options: bool,
    ) -> tuple[Tensors, Tensors]:
        """`step(carried, rows)` gives `(carried, ys)` for each row of the one or more `xs`.

        Returns the last `carried` and the stacked `ys`. The number of rows may be free, or 0.
        """
        steps = []
        for rows in zip(*xs, strict=True):
            carried, ys = step(carried, rows)
            steps.append(ys)
        return carried, [kernels.stack(column) for column in zip(*steps, strict=True)]

    def cond(
        self, pred: Tensor, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]
    ) -> Tensors:
        return if_true() if pred else if_false()

    def operator(
        self,
        name: str,
        forward: Callable[[Tensors], Tensors],
        gradient: Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]],
        inputs: Tensors,
    ) -> Tensors:
        """`gradient` takes the upstream gradients, the outputs and the inputs."""
        raise NotImplementedError

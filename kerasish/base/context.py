"""What is true of the running call. Each thread has its own, and a new thread starts afresh."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from kerasish.base.execution import EAGER, Execution
from kerasish.base.types import Nest, Tensor

if TYPE_CHECKING:
    from kerasish.backend.tracer import Tracer
    from kerasish.base.observing import Observer
    from kerasish.base.policies import DTypePolicy
    from kerasish.graph.dry_run import DryRun
    from kerasish.tensors.batch import BatchShard
    from kerasish.tracking.transaction import Transaction

_stamps = itertools.count(1)


class CallContext:
    """What the calls inside one outermost call of a layer or an op share.

    Inside it the library's code has plain tensors, and ops do not look for symbolic ones.
    """

    __slots__ = (
        "_outer",
        "caller",
        "follow_originals",
        "frozen",
        "in_user_code",
        "instead",
        "losses",
        "masked",
        "observer",
        "on_exit",
        "rows",
        "stamp",
        "symbol_values",
        "training",
    )

    def __init__(self, training: bool | None = None) -> None:
        self.stamp = next(_stamps)  # With 0, the losses of the call before it stand.
        self.training = training
        self.in_user_code = False  # Whether the running code has user tensors.
        self.caller = 0  # The id of the innermost layer of the user's.
        # Set once any tensor carries an original: see `tensors/originals.py`.
        self.follow_originals: Callable[..., Nest] | None = None
        self.rows = 1  # Of the batch, in a built-in step.
        self.frozen = False  # Whether an enclosing layer is.
        self.masked = False  # Whether any tensor has a mask. If none has, no layer looks for one.
        self.losses: list[tuple[object, Tensor]] = []  # Each with the layer that added it.
        # What a rewritten plan runs in place of some layers' `call`, by the layer's id.
        self.instead: dict[int, Callable[..., Tensor]] | None = None
        self.observer: Callable[[Any, Nest], None] | None = None
        # Of symbolic tensors that users' code names, by id: see `graph/free_symbols.py`.
        self.symbol_values: dict[int, Callable[[], Tensor]] | None = None
        self.on_exit: Callable[[], object] | None = None

    def __enter__(self) -> Self:
        self._outer, context.call = context.call, self
        return self

    def __exit__(self, *error: object) -> None:
        context.call, self._outer = self._outer, None
        if self.on_exit is not None:
            self.on_exit()


@dataclass(eq=False)
class Autocast:
    """How the `call` of one 16-bit layer reads variables: as `dtype`."""

    dtype: str
    includes_library: bool = False  # Whether torch's own autocast is on in it.


class _Setting:
    __slots__ = ("before", "replaces_all", "values")

    def __init__(self, values: dict[str, Any], replaces_all: bool) -> None:
        self.values, self.replaces_all = values, replaces_all

    def __enter__(self) -> None:
        fields = context.__dict__
        if self.replaces_all:
            self.before = fields.copy()
            fields.clear()
        else:
            self.before = {name: getattr(context, name) for name in self.values}
        fields.update(self.values)

    def __exit__(self, *error: object) -> None:
        if self.replaces_all:
            context.__dict__.clear()
        context.__dict__.update(self.before)


class Context(threading.local):
    call: CallContext | None = None
    autocast: Autocast | None = None
    policy: "DTypePolicy | None" = None  # Of the layer that is making others, if `hands_down`.
    hands_down = False
    path = ""  # Of the layers that are being built, and of name scopes. New variables go under it.
    stateless: Any = None  # The innermost `StatelessScope`.
    withheld: Any = None  # While a user's `get_config` runs: see `base/configurable.py`.
    sequence_noise: dict[tuple, list[Tensor]] | None = None  # Dropout that lasts for a sequence.
    # The gradient tapes that are recording, outermost first. Variables are read through them.
    tapes: tuple[Any, ...] = ()
    # What assignments go through. Without one they are final.
    transaction: "Transaction | None" = None
    dry_run: "DryRun | None" = None  # In one nothing lasts, and zeros may stand for any values.
    in_training_step = False
    # The streams that the latest training step drew from, each with the seed that it gave.
    drawn: list[tuple[Any, int]] | None = None
    observers: "tuple[Observer, ...]" = ()  # Of every layer that is called.
    observed: Any = None  # The layer whose call they are handing on.
    remat_rule: Callable[[], object] | None = None  # In a `RematScope`: makes a new layer's rule.
    listed_unbuilt: list[Any] | None = None  # Layers whose parameters a new torch optimizer lacks.
    board: Any = None  # In a notebook, the bar and the curves of the `fit` that is running.
    micro_batches: Any = None  # In a step that is cut into pieces.
    # During `fit(micro_batch_size=...)`, by the model's id. It is replaced, and never changed.
    micro_batch_sizes: dict[int, Any] = {}
    execution: Execution = EAGER
    # A kernel that changes a tensor in place does so only if this scalar is true. Its numbers may
    # then be scalar tensors.
    write_gate: Tensor | None = None
    tracer: "Tracer | None" = None
    shard: "BatchShard | None" = None  # This process's rows, in a step that several run.
    always_divides = False  # Whether a batch is divided even if that may change the numbers.
    seed_source: Callable[[Any], int] | None = None  # Gives a stream's next seed in its place.
    thread: int | None = None  # The one whose hold on torch modules this code shares.

    # In code that may run again: gives an action's result, or what that was the first time.
    journal: Callable[[object, Callable[[], Any]], Any] | None = None

    def setting(self, **values: Any) -> _Setting:
        """For a `with` block in which these fields have other values."""
        return _Setting(values, replaces_all=False)

    @property
    def is_by_hand(self) -> bool:
        """Whether no constructor, `build` or `call` runs. A loaded model repeats only those."""
        return not self.hands_down and self.call is None

    def captured(self) -> dict[str, Any]:
        """For `resuming` later, or on another thread, as torch may run a backward pass."""
        return self.__dict__.copy()

    def resuming(self, captured: dict[str, Any]) -> _Setting:
        """For a `with` block in which the fields are these, and all others as in a new thread."""
        return _Setting(captured, replaces_all=True)


context = Context()

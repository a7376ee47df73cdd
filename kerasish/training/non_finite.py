"""Says where a NaN or an infinity came from, by running the failed step again under observation."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, ranks
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.observing import Observer
from kerasish.base.seeds import SeedGenerator
from kerasish.base.types import Nest, Tensor
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph.boundary import plain
from kerasish.graph.plan import runs_users_code
from kerasish.layers.layer import layers_in
from kerasish.ops import guard
from kerasish.tensors import rng
from kerasish.training.executors import try_without_effect
from kerasish.training.runner import Runner
from kerasish.training.step import Step

_NAN, _INFINITY = "NaN", "infinity"
_MOST_NAMED = 3


def _faults(values: Nest) -> set[str]:
    found = set()
    for x in filter(kernels.is_tensor, nest.flatten(values)):
        if kernels.dtype(x) in dtypes.FLOATS:
            x = kernels.stop_gradient(plain(x))
            if not kernels.all_finite([x]):
                found |= {_NAN} if (x != x).any() else set()
                found |= {_INFINITY} if (abs(x) == math.inf).any() else set()
    return found


class _Search(Observer):
    """Notes where each kind of fault first shows, in the forward pass and in the backward pass."""

    def __init__(self, model: Any) -> None:
        self.model, self.watches = model, ExitStack()
        self.given: set[str] = set()  # The faults that came from outside all layers.
        self.given_to = ""  # The first layer that got one of those.
        self.forward: dict[str, str] = {}  # By fault, where it first showed.
        self.again: str | None = None  # The last layer after the first to make one anew.
        self.in_results: set[str] = set()  # The faults that left the outermost layers.
        self.penalty: str | None = None
        self.backward: str | None = None
        self.callers: list[Any] = []
        self.latest: Any = None  # The layer that ran last, forward or backward.
        self.has_run = self.has_gone_back = False

    def name(self, layer: Any) -> str:
        """With its owner where names repeat, as those of attention's projections do."""
        namesakes = [x for x in layers_in(self.model) if x.name == layer.name]
        return describe(layer) + (f" at {layer.path!r}" if len(namesakes) > 1 else "")

    def _note(self, faults: set[str], place: Callable[[], str]) -> None:
        for fault in sorted(faults - self.given - self.forward.keys()):
            self.forward[fault] = place()

    def _own_code(self, owner: Any, following: Any = None) -> str:
        after = f"after {self.name(self.latest)}" if self.latest is not None else ""
        before = f"before {self.name(following)}" if following is not None else ""
        where = " and ".join(filter(None, (after, before)))
        return f"an operation of {self.name(owner)} itself, {where}"

    def around_call(self, layer: Any, arguments: Nest, call: Callable[[], Nest]) -> Nest:
        running, since = context.call, kernels.history_clock()
        assert running is not None
        added, taken = len(running.losses), _faults(arguments)
        if self.callers:
            self._note(taken, lambda: self._own_code(self.callers[-1], layer))
        elif outside := taken - self.forward.keys():
            self.given, self.given_to = self.given | outside, self.given_to or self.name(layer)
        self.callers.append(layer)
        self.latest = None
        try:
            outputs = call()
        finally:
            self.callers.pop()
        faults, is_leaf = _faults(outputs), self.latest is None
        if is_leaf and not taken and faults & (self.given | self.forward.keys()):
            name = self.name(layer)  # The first may have done no harm, as before a `where`.
            self.again = self.again if any(name in x for x in self.forward.values()) else name
        self._note(
            faults,
            lambda: f"the output of {self.name(layer)}" if is_leaf else self._own_code(layer),
        )
        self.latest, self.has_run = layer, True
        if not self.callers:
            self.in_results |= faults
        terms = [term for _, term in running.losses[added:]]
        if self.penalty is None and _faults(terms):
            self.penalty = self.name(layer)
        results = [x for x in nest.flatten((outputs, terms)) if kernels.is_tensor(x)]
        watch = partial(self._takes, layer), partial(self._gives, layer)
        self.watches.enter_context(kernels.watching_backward(results, since, *watch))
        return outputs

    def _takes(self, layer: Any, gradients: Sequence[Tensor | None]) -> None:
        self.has_gone_back = True
        if self.backward is None and _faults(list(gradients)):
            self.backward = f"the loss, or other code that uses the output of {self.name(layer)}"

    def _gives(self, layer: Any, gradients: Sequence[Tensor | None]) -> None:
        if self.backward is None and _faults(list(gradients)):
            self.backward = self.name(layer)

    def finding(self, error: NonFiniteError) -> str:
        """For a run that has failed again. A layer may give an infinity on purpose, as a mask."""
        # A small model's loss is checked only after its backward pass.
        has_gone_back = self.has_gone_back and str(error) != guard._LOSS
        firsts = [f"{fault} was in {place}" for fault, place in self.forward.items()]
        forward = f"The first {', and the first '.join(firsts)}." if firsts else ""
        if not forward and self.in_results:
            forward = f"It was already in the inputs of {self.given_to}."
        forward += f" Later, {self.again} also made one of finite inputs." if self.again else ""
        if has_gone_back and self.backward:
            return f"The backward pass first gave one in {self.backward}. {forward}".strip()
        if has_gone_back:
            return "No layer's backward pass gave one, which leaves regularizers and the loss."
        if self.in_results:
            return forward
        if self.penalty:
            return f"It came from a loss that {self.penalty} added. {forward}".strip()
        regularized = any(v.regularizer for v in self.model.trainable_weights)
        loss = "the loss" + " or in a weight's regularizer" * regularized
        return f"The model's outputs were finite, so it arose in {loss}." if self.has_run else ""


def _search(step: Step, batch: Nest) -> str:
    search = _Search(step.model)
    seeds: dict[SeedGenerator, deque[int]] = defaultdict(deque)
    for stream, seed in context.drawn or ():
        seeds[stream].append(seed)

    def draw(stream: SeedGenerator) -> int:
        return seeds[stream].popleft() if seeds[stream] else stream.advance()

    rows = len(next(x for x in nest.flatten(batch) if x is not None))
    fields = {"observers": (search,), "seed_source": draw, "in_training_step": True}
    try:
        with ranks.alone(), context.setting(**fields), closing(search.watches):
            try_without_effect(step, batch, rows)
    except NonFiniteError as error:
        return search.finding(error)
    return "Run again up to the update, the step had a finite loss and finite gradients."


def _run_again(step: Step, batch: Nest) -> str:
    """What a second run shows. Users' code is watched, so that what its Python does is undone."""
    from kerasish.training.settings import CannotCompile
    from kerasish.training.side_effects import Attempt  # Late, since healthy runs need none of it.

    step.flush()
    with ExitStack() as undo:
        undo.callback(rng.Snapshot(rng.PYTHON, rng.NUMPY, rng.LIBRARY).restore)
        if not step.is_built_in or runs_users_code(step.model):
            undo.callback((attempt := Attempt()).undo_gradients.roll_back)
            with suppress(CannotCompile), attempt.running(step.model):
                return _search(step, batch)
        if step.is_built_in:  # A layer's `call` has to bear dry runs anyway.
            return _search(step, batch)
    return (
        "The step was not run again to find the layer, since train_step uses something whose "
        "effects cannot be undone."
    )


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def explain_non_finite(
    error: NonFiniteError, where: str, batch: Nest, runner: Runner
) -> NonFiniteError:
    """The error to raise in place of a step's own. No failure in the search hides it."""
    batch = batch if error.batch is None else error.batch
    parts = zip(("x", "y", "sample_weight"), unpack_x_y_sample_weight(batch), strict=True)
    culprits = [name for name, part in parts if not guard.is_finite(part)]
    if culprits:
        said = [f"The batch itself holds a NaN or an infinity, in {' and '.join(culprits)}."]
    else:
        said = ["The batch itself is finite."]
    weights: list[str] = []
    if runner.trains and runner.strategy.has_all_weights:
        with suppress(Exception), runner._turn:  # It may run out of memory.
            weights = [repr(v.path) for v in runner.model.weights if not guard.is_finite(v.storage)]
            if weights:
                said.append(f"A weight already holds a NaN or an infinity: {_listed(weights)}.")
            if "x" not in culprits:
                with context.setting(micro_batches=runner.micro_batches):
                    said.append(_run_again(runner.step, batch))
    if culprits or weights:
        said.append("Remove or fill such values.")
    else:
        said.append(
            "Lower the learning rate, scale the inputs, set clipnorm, or look for a log, a root or "
            "a division at 0."
        )
    said += [] if weights else ["It has not reached the weights."]
    return NonFiniteError(" ".join([f"{error} at {where}.", *filter(None, said)]))

"""One call of a layer, made a piece of its rows at a time, and the proof that this changes nothing.

Built-in layers keep rows apart by their configuration. Any other code is first run on two rows and
on three, under the watch that processes use, which follows the rows through each operation.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn, cast

from kerasish.backend.collectives import Kind, Record
from kerasish.backend.selection import kernels
from kerasish.base import nest, ranks, seeds
from kerasish.base.built_in import built_in_names, is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.execution import EAGER
from kerasish.base.types import Nest, Tensor
from kerasish.distribution.structure import keeps_rows_apart
from kerasish.distribution.undoing import Attributes
from kerasish.distribution.watching import ChecksAlone
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.graph.dry_run import dry_run
from kerasish.layers.layer import Layer, layers_in
from kerasish.tensors import batch, rng
from kerasish.tracking import structure
from kerasish.tracking.transaction import Transaction

Added = list[tuple[Any, Tensor]]  # What `add_loss` got, each with its layer.
_PROBED = 2, 3  # Numbers of rows. Where they differ, the rows are.


class NotInPiecesError(ValueError):
    def __init__(self, owner: object, reason: str) -> None:
        super().__init__(
            f"fit: got micro_batch_size, but {describe(owner)} {reason}, so pieces would not give "
            "the whole batch's update. Save memory by kerasish.remat instead, or accept the "
            "difference by `with kerasish.processes.always_divide():`."
        )


def cut(arguments: Nest, rows: int, index: slice | list[int]) -> Nest:
    """Some rows of each part that has `rows` of them, with its mask."""

    def part(x: Any) -> Any:
        if getattr(x, "shape", ())[:1] != (rows,):
            return x
        mask = tags.mask_of(x)
        return x[index] if mask is None else tags.with_mask(x[index], part(mask))

    return nest.map_leaves(part, arguments)


def _modules_of(layers: Sequence[Layer]) -> list[Any]:
    return [x for layer in layers for _, m in layer._kerasish_ledger.modules for x in m.modules()]


class Findings:
    """What holds for a layer until some state is made, attached or frozen."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.version = layer, structure.version
        layers = layers_in(layer)
        modules = _modules_of(layers)
        self.users_objects = [x for x in layers if not is_built_in(type(x))] + modules
        self.mixer = next((x for x in layers if "Mixer" in built_in_names(type(x))), None)
        self.has_run = False
        if is_built_in(type(layer)) and hasattr(layer, "_kerasish_auto_class"):
            # A task of `hub`. Its model reads its masks' values, which no watch can follow.
            self.is_trusted = not any(hasattr(x, "running_mean") for x in modules)
        else:
            shares_noise = any((getattr(x, "noise_shape", None) or [0])[0] == 1 for x in layers)
            is_graph = hasattr(layer, "_kerasish_graph")
            self.is_trusted = is_graph and not shares_noise and keeps_rows_apart(layer)


class _Piece:
    """A `batch.BatchShard` that has no others to ask, so what needs the whole batch is refused."""

    is_watched, apart = False, None

    def __init__(self, call: "Call", place: int) -> None:
        self.call, self.place, self.counts = call, place, [call.rows]
        self.draws = itertools.count()
        self.outer: Any = context.shard  # This process's rows, if it is one of several.
        self.weight = getattr(self.outer, "weight", 1 / ranks.count())

    def expect(self, kind: Kind, x: Tensor, use: str) -> None:
        if self.outer:
            self.outer.expect(kind, x, use)

    def give(self, kind: Kind, x: Tensor) -> Tensor:
        return self.outer.give(kind, x) if self.outer else x

    def _needs_all(self, use: str) -> None:
        if not context.always_divides:
            self.call.refuse(f"needs all rows at once, for {use}")

    def sum(self, use: str, x: Tensor) -> Tensor:
        self._needs_all(use)
        return x

    def whole(self, use: str, arguments: Nest, in_order: bool) -> Nest:
        return self.sum(use, arguments)

    def own_rows(self, use: str, x: Tensor, like: Tensor) -> Tensor:
        return x

    def add_up(self, metric: Any, update: Callable[[], Any], arguments: Nest) -> Any:
        with batch.undivided():
            return update()

    def update(self, *arguments: Any) -> NoReturn:
        raise ValueError("fit: got micro_batch_size, but a layer's call applies an optimizer.")

    def unwatched(self) -> AbstractContextManager[None]:
        return self.outer.unwatched() if self.outer else nullcontext()

    def _is_for_rows(self, shape: Sequence[int], seed: seeds.Seed) -> bool:
        is_fixed = not isinstance(seed, seeds.SeedGenerator | seeds.Drawn | None)
        return bool(shape) and not is_fixed and tuple(shape) not in self.call.shared_noise

    def seed(self, shape: Sequence[int], seed: seeds.Seed) -> int:
        drawn = seeds.next_seed(seed)
        is_own = self.place and self._is_for_rows(shape, seed)
        return seeds.next_seed(drawn + self.place) if is_own else drawn

    def draw(
        self, make: Callable[[int], Tensor], shape: Sequence[int], seed: seeds.Seed, rows: Tensor
    ) -> Tensor:
        return make(self.seed(shape, seed))


class _Probe(_Piece):
    """A piece whose operations are recorded. It is the `Watched` of its watch."""

    is_watched = is_probe = True  # Observers of layers see nothing of it.

    def __init__(self, call: "Call", count: int) -> None:
        super().__init__(call, 0)
        self.rows, self.transaction = slice(0, count), Transaction()
        self.watch = kernels.row_watch(self, _PROBED, [v.storage for v in call.layer.weights])

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        with self.watch.paused(), context.setting(execution=EAGER):
            yield

    def read(self, x: Tensor) -> Tensor:
        self.watch.expect("same", x, "Python")
        return x

    def expect(self, kind: Kind, x: Tensor, use: str) -> None:
        self.watch.expect(kind, x, use)

    def give(self, kind: Kind, x: Any) -> Any:
        if kernels.is_tensor(x):
            self.watch.give(kind, x)
            self.give(kind, tags.mask_of(x))
        return x

    def draw(
        self, make: Callable[[int], Tensor], shape: Sequence[int], seed: seeds.Seed, rows: Tensor
    ) -> Tensor:
        with self.unwatched():
            drawn = nest.map_leaves(_in_row_order, make(self.seed(shape, seed)))
        if rows is not None:
            self.watch.expect("rows", rows, "an augmentation")
            return nest.map_leaves(lambda y: self.give("rows", y), drawn)
        # Only a shape that the second probe meets again is known to be without rows.
        is_shared = tuple(shape) in self.call.shared_noise or not self._is_for_rows(shape, seed)
        self.call.shapes_drawn[self.rows.stop].add(tuple(shape))
        return self.give("same" if is_shared else "noise", drawn)


class Call:
    """`function(arguments)` calls the layer. Each run of it starts as the whole batch's would."""

    def __init__(
        self, findings: Findings, function: Callable[[Nest], Nest], arguments: Nest, rows: int
    ) -> None:
        self.findings, self.layer, self.function = findings, findings.layer, function
        self.arguments, self.rows = arguments, rows
        self.seeds: list[int] = []
        self.last_run = Transaction()
        self.shared_noise: set[tuple] = set()  # The shapes of draws that are one for all rows.
        self.shapes_drawn: dict[int, set[tuple]] = {count: set() for count in _PROBED}

    def refuse(self, reason: str) -> NoReturn:
        raise NotInPiecesError(self.layer, reason)

    def undo_last_run(self) -> None:
        self.last_run.roll_back()

    @contextmanager
    def _as(self, piece: _Piece, undo: Transaction, lasts: bool) -> Iterator[Added]:
        """Takes the added losses away from the running call, and gives them."""
        running, outer = context.call, context.seed_source or seeds.SeedGenerator.advance
        assert running is not None
        self.undo_last_run()
        start, added = len(running.losses), Added()
        python = None if self.findings.is_trusted else rng.Snapshot(rng.PYTHON, rng.NUMPY)

        def repeated(stream: seeds.SeedGenerator) -> int:
            if context.transaction is None:  # In a `build`.
                return outer(stream)
            if (number := next(piece.draws)) == len(self.seeds):
                self.seeds.append(outer(stream))
            return self.seeds[number]

        with undo, context.setting(shard=piece, seed_source=repeated):
            yield added
        if not lasts:  # But not yet: its backward pass may need what it has assigned.
            self.last_run = undo
            if python and python.changed():
                undo.on_rollback(python.restore)
        added += running.losses[start:]
        del running.losses[start:]
        for layer, term in added:
            last = layer._kerasish_state.last_call
            last.losses = tuple(entry for entry in last.losses if entry[1] is not term)

    def piece(self, number: int, count: int) -> AbstractContextManager[Added]:
        """Around the run of one piece. What the layer assigns lasts once, as for one batch."""
        place = number + (ranks.rank() << 32 if batch.is_divided() else 0)
        lasts = number == count - 1 or context.always_divides
        return self._as(_Piece(self, place), Transaction(), lasts)

    # --- The proof.

    def require_rows_apart(self, follows_gradients: bool) -> None:
        findings, running = self.findings, context.call
        if context.always_divides:
            return
        if findings.mixer and running is not None and running.training is not False:
            self.refuse(f"mixes rows in {describe(findings.mixer)}")
        if findings.is_trusted:
            return
        try:
            with batch.only_checking(), context.setting(tapes=()):
                obstacle = self._obstacle(follows_gradients and kernels.is_recording())
        except NotInPiecesError:
            raise
        except Exception as error:
            reason = f"fails on a part of a batch, with {type(error).__name__}: {error!s:.200}"
            raise NotInPiecesError(self.layer, reason) from error
        if obstacle:
            self.refuse(obstacle.replace("processes", "pieces"))

    def _first_rows(self, count: int) -> Nest:
        with kernels.recording(False):
            return cut(self.arguments, self.rows, [i % self.rows for i in range(count)])

    def _obstacle(self, follows_gradients: bool) -> str | None:
        if not self.findings.has_run:  # It may build layers, or fill a cache.
            training = context.call.training if context.call else None
            python = rng.Snapshot(rng.PYTHON, rng.NUMPY)
            with batch.undivided(), dry_run() as running:
                running.training = training
                self.function(self._first_rows(2))
            python.restore()
            self.findings.has_run = True
        attributes = list(map(Attributes, self.findings.users_objects))
        while True:
            traces = []
            for count in _PROBED:
                self.undo_last_run()  # It may move a weight, whose memory the probe has to know.
                probe = _Probe(self, count)
                traces.append(self._trace(probe, follows_gradients))
            self.undo_last_run()
            shared = set.intersection(*self.shapes_drawn.values())
            if shared <= self.shared_noise:
                break
            self.shared_noise |= shared
        for one in attributes:
            names = [k for live, old, k in one.changed() if not _same(live[k], old.get(k))]
            if names or any(len(items) != length for items, length in one.lists):
                what = repr(names[0]) if names else "a list"
                return f"changes {what} of a {type(one.owner).__name__} in each call"
        return probe.watch.follow(traces)

    def _trace(self, probe: _Probe, follows_gradients: bool) -> list[Record]:
        arguments, watch = self._first_rows(probe.rows.stop), probe.watch
        leaves = zip(nest.flatten(arguments), nest.flatten(self.arguments), strict=True)
        inputs = []
        for x, whole in leaves:
            if x is not whole and kernels.is_tensor(probe.give("rows", x)):
                kernels.set_differentiable(x, kernels.is_differentiable(whole))
                inputs.append(x)
        with kernels.recording(follows_gradients), self._as(probe, probe.transaction, False):
            running = context.call
            assert running is not None
            start = len(running.losses)
            with context.setting(execution=ChecksAlone(cast(Any, probe))), watch.watching():
                results = list(filter(kernels.is_tensor, nest.flatten(self.function(arguments))))
                results = [*map(plain, results), *(term for _, term in running.losses[start:])]
                losses = len(running.losses) - start
                kinds: list[Kind] = ["rows" if y.ndim else "mean" for y in results]
                kinds[len(kinds) - losses :] = ["mean"] * losses
                for i, (kind, y) in enumerate(zip(kinds, results, strict=True)):
                    is_loss = i >= len(kinds) - losses
                    watch.expect(kind, y, "add_loss" if is_loss else "its caller")
                if follows_gradients:
                    self._trace_gradients(probe, kinds, results, inputs)
            for variable in probe.transaction.before:
                watch.expect("same", variable.storage, f"the variable {variable.path!r}")
            for x in watch.written(but=inputs):
                watch.expect("same", x, "a tensor that outlives the call")
        return watch.take()

    def _trace_gradients(
        self, probe: _Probe, kinds: list[Kind], results: list[Tensor], inputs: list[Tensor]
    ) -> None:
        """A gradient that a user has defined may mix rows, where its function does not."""
        weights = [v.storage for v in self.layer.trainable_weights]
        with probe.unwatched():
            upstream = [kernels.full(tuple(y.shape), 1, kernels.dtype(y)) for y in results]
        for kind, seed in zip(kinds, upstream, strict=True):
            probe.give("gradient of rows" if kind == "rows" else "same", seed)
        gradients = kernels.gradients(results, weights + inputs, upstream) if results else ()
        for i, gradient in enumerate(gradients):
            if gradient is not None:
                kind = "mean" if i < len(weights) else "gradient of rows"
                probe.watch.expect(kind, gradient, "its gradient")


def _in_row_order(x: Any) -> Any:
    """An augmentation's layout in memory may depend on its draws."""
    if not kernels.is_tensor(x):
        return x
    return kernels.reshape(kernels.copy(kernels.reshape(x, (-1,))), tuple(x.shape))


def _same(a: Any, b: Any) -> bool:
    is_plain = all(isinstance(x, int | float | str | None) for x in nest.flatten((a, b)))
    return is_plain and a == b

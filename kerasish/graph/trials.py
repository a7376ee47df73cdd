"""Which sizes of a result hold whatever the unknown sizes, and the values, of the arguments are.

A size counts as known only if it is the same at ordinary sizes, at the least that the computation
takes, beyond the reach of its slices, windows and arithmetic, and for other values where it reads
any. What slicing, striding and joining make of a size never falls as that size grows, so a result
that is the same at both ends is the same between them. `size_checks.py` catches what remains.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from kerasish.base import nest
from kerasish.base.errors import FileError
from kerasish.base.types import Nest
from kerasish.graph.dry_run import DryRun
from kerasish.graph.symbol import KerasTensor, symbols_in
from kerasish.tracking import structure

Axis = tuple[int, int]  # The id of a symbol, and one of its axes.
Sizes = dict[Axis, int]
# From sizes, a value for every element, and a `DryRun`'s `variant` and `varying`.
Run = Callable[[Sizes, int, int, set[int]], tuple[Nest, DryRun]]

_BATCH = 2
_USUAL = (32, 8, _BATCH, 128)  # The later ones suit code such as a position table of fixed length.
_LEAST = (1, 2, 4, 8, 16)
_NEIGHBOURS: tuple[Callable[[int], int], ...] = (
    lambda n: n + 1 if n <= _BATCH else 2 * n + 1,
    lambda n: 2 * n,
    lambda n: n - 1,
    lambda n: n // 2,
    lambda n: n + 1,
    lambda n: 2 * n - 1,
    lambda n: 4 * n,
)
_FAR = 32  # Times the usual size.
# So that no size that is tried takes much time or memory.
_MOST_GUESSES, _LONGEST, _MOST_PLACES, _MOST_ELEMENTS = 100, 2**12, 2**16, 2**22
_MOST_ALONE = 16  # More unknown axes than this change only in groups.
_ABOUT_SIZES = (ValueError, RuntimeError, IndexError, AssertionError)


class Trials:
    """Runs a computation until its results' shapes hold no size that stood in for None."""

    def __init__(self, run: Run, symbols: Iterable[KerasTensor], numbers: set[int] | None) -> None:
        """`numbers` are the ints among an op's arguments. A layer's are hidden, so it has None."""
        self.run, self.is_op, self.numbers = run, numbers is not None, numbers or set()
        self.shapes = {id(x): x.shape for x in symbols}
        self.fixed = {n for shape in self.shapes.values() for n in shape if n is not None}
        self.axes = [
            (key, i) for key, s in self.shapes.items() for i, n in enumerate(s) if n is None
        ]
        self.batch = [axis for axis in self.axes if axis[1] == 0]
        self.others = [axis for axis in self.axes if axis[1] > 0]
        self.errors: list[Exception] = []
        self.tried: dict[tuple, bool] = {}
        self.runs: list[DryRun] = []
        self.specs: Nest = None
        self.elements = 0  # Of the first results.
        self.may_be_long = self.is_op

    def result(self, is_light: Callable[[], bool]) -> Nest:
        """`is_light` tells whether it has no weights, and so may be tried on long inputs."""
        version = structure.version
        base = next(filter(self._works, self._guesses()), None)
        if base is None:
            raise self._noted(self.errors[0])
        was_guessed, has_built = len(self.errors) > 0, structure.version != version
        self.errors.clear()
        # A size that no other can replace is what the axis must be, unless that is an accident.
        for axis in self._vary(base, self._neighbours):
            is_accident = has_built or (not was_guessed or base[axis] in _USUAL) and not self.is_op
            is_stated_batch = was_guessed and not axis[1]  # No weight's shape follows from it.
            if is_accident and not is_stated_batch and base[axis] not in self.fixed:
                raise self._noted(self.errors[0])
        self._vary(base, self._smaller)
        threshold = self._threshold(base)
        self.may_be_long |= bool(threshold) and is_light()
        are_zeros_sure = self._go_far(base, threshold) and self.is_op
        if variants := max(run.variants for run in self.runs):
            self._works(base, value=1)
        for variant in range(1, variants + 1):
            self._works(base, variant=variant)
        if self.axes and not are_zeros_sure and 0 not in self.fixed:
            self._forget(0)
        return self.specs

    def _noted(self, error: Exception) -> Exception:
        note = "This happened in a call on zeros, made to find the output's shape."
        if self.axes:
            note += f" Sizes stood in for None in {', '.join(map(str, self.shapes.values()))}."
        error.add_note(note)
        return error

    def _works(self, sizes: Sizes, value: int = 0, variant: int = 0) -> bool:
        key = (*map(sizes.get, self.axes), value, variant)
        if key not in self.tried:
            try:
                specs, run = self.run(sizes, value, variant, set())
            except FileError:  # Weights that were waiting for this build do not fit.
                raise
            except Exception as error:
                self.errors.append(error.with_traceback(None) if self.errors else error)
                self.tried[key] = False
            else:
                self.tried[key] = self._merge(
                    specs, may_differ=value or variant or 1 in sizes.values()
                )
                self.runs.append(run)
        return self.tried[key]

    def _merge(self, specs: Nest, may_differ: object) -> bool:
        """`may_differ` in form for other values, or a size of 1, which `squeeze` would drop."""
        if not self.runs:
            self.specs = specs
            self.elements = sum(math.prod(filter(None, x.shape)) for x in symbols_in(specs))
            return True
        old, new = symbols_in(self.specs), symbols_in(specs)
        if len(nest.flatten(specs)) != len(nest.flatten(self.specs)) or (
            [x.ndim for x in old] != [x.ndim for x in new]
        ):
            if may_differ:
                return False
            raise ValueError(
                "The number of outputs, or of their axes, depends on a size that is None. Fix that "
                "size."
            )
        for a, b in zip(old, new, strict=True):
            a.shape = _agreed(a.shape, b.shape)
            a.mask_shape = a.mask_shape and _agreed(a.mask_shape, b.mask_shape or a.mask_shape)
        return True

    def _forget(self, size: int) -> None:
        for x in symbols_in(self.specs):
            x.shape = tuple(None if n == size else n for n in x.shape)

    def _filled(self, batch: int, other: int) -> Sizes:
        return {axis: other if axis[1] else batch for axis in self.axes}

    def _is_affordable(self, sizes: Sizes) -> bool:
        for key, shape in self.shapes.items():
            unknown = [sizes[key, i] for i, n in enumerate(shape) if n is None]
            made_up = [n for n in unknown if n not in self.fixed]
            elements = math.prod(filter(None, shape)) * math.prod(unknown)
            is_long = max(made_up, default=0) > _LONGEST or math.prod(made_up) > _MOST_PLACES
            if made_up and (elements > _MOST_ELEMENTS or (is_long and not self.may_be_long)):
                return False
        return True

    def _guesses(self) -> Iterator[Sizes]:
        yield from (self._filled(_BATCH, n) for n in _USUAL)
        if self.others:  # A first axis may be of steps too, as in a causal mask.
            yield self._filled(_USUAL[1], _USUAL[1])
        if self.axes and isinstance(self.errors[0], _ABOUT_SIZES):
            yield from itertools.islice(self._fitted(), _MOST_GUESSES)

    def _fitted(self) -> Iterator[Sizes]:
        """Sizes that might fit another argument, or a number that the first refusal names."""
        aligned = self._filled(_BATCH, _USUAL[0])
        for (key, i), shape in itertools.product(self.axes, self.shapes.values()):
            place = i - len(self.shapes[key])  # From the end, as broadcasting counts.
            if -place <= len(shape) and shape[place] not in (None, 1):
                aligned[key, i] = shape[place]
        yield aligned
        named = {int(n) for n in re.findall(r"\d{1,9}", str(self.errors[0])[:500])}
        rows = {math.prod(filter(None, shape)) for shape in self.shapes.values()}
        named |= {n // row for n in named for row in rows if n % row == 0}
        numbers = [*sorted((self.fixed | self.numbers | named) - {0, 1}), _USUAL[-1], 1]
        guesses = [self._filled(_BATCH, n) for n in numbers if n > 1 or self.is_op]
        if self.is_op:
            guesses += [self._filled(n, other) for n in numbers for other in (_USUAL[0], n)]
        else:  # Users' code may have the script's batch size in a `reshape`, or in a draw's shape.
            guesses += [self._filled(n, _USUAL[0]) for n in sorted(named - self.fixed - {0, 1})]
        yield from filter(self._is_affordable, guesses)
        if self.is_op:
            each = itertools.product(numbers, repeat=len(self.axes))
            mixed = (dict(zip(self.axes, sizes, strict=True)) for sizes in each)
            yield from filter(self._is_affordable, itertools.islice(mixed, _MOST_GUESSES))

    def _neighbours(self, base: Sizes, group: list[Axis]) -> Iterator[Sizes]:
        for step in _NEIGHBOURS:
            moved = {axis: step(base[axis]) for axis in group}
            if all(1 < n != base[axis] for axis, n in moved.items()):
                yield moved

    def _smaller(self, base: Sizes, group: list[Axis]) -> Iterator[Sizes]:
        for n in _LEAST:
            if n < max(base[axis] for axis in group):
                yield {axis: min(n, base[axis]) for axis in group}

    def _vary(self, base: Sizes, changes: Callable[..., Iterator[Sizes]]) -> list[Axis]:
        """Changes each axis, with as many others as work. Returns those that cannot change."""
        left = self.axes
        equals = [[axis for axis in left if base[axis] == n] for n in sorted({*base.values()})]
        for group in (
            self.axes,
            self.others,
            self.batch,
            *equals,
            *([axis] for axis in left[:_MOST_ALONE]),
        ):
            if any(axis in left for axis in group):
                moved = next((m for m in changes(base, group) if self._works(base | m)), {})
                left = [axis for axis in left if moved.get(axis, base[axis]) == base[axis]]
        return left

    def _threshold(self, base: Sizes) -> int:
        """By what factor the sizes must grow to pass each number that users' code sets against
        them, or 0 if they are past all.
        """
        varying = set().union(*(self.runs[0].sizes_read - run.sizes_read for run in self.runs))
        if varying := varying - {0}:
            with suppress(Exception):  # It may insist on exact ints.
                return int(self.run(base, 0, 0, varying)[1].threshold)
        return 0

    def _go_far(self, base: Sizes, threshold: int) -> bool:
        """Lengthens the axes if a size may not have begun to grow. False if that is too costly."""
        first, second = self.runs[0], self.runs[:2][-1]
        reach = max((n for _, n in second.overshoots - first.overshoots), default=0)
        shapes = [x.shape for x in symbols_in(self.specs)]
        is_tiny = any(n in (0, 1) for shape in shapes for n in shape)
        axes = self.others if is_tiny or second.has_lone_window else []
        # A layer may be a whole network, which many rows make slow.
        has_lone_row = any(shape[:1] in ((0,), (1,)) for shape in shapes)
        if reach or threshold or (is_tiny and self.is_op) or has_lone_row:
            axes = self.axes
        beyond, is_complete = max([reach, *(n for n in self.numbers if n <= _LONGEST)]), True
        # A result that is padded to a threshold grows only from there.
        elements = self.elements // (threshold or 1) if self.may_be_long else self.elements
        for axis in axes:
            alone = [axis] if len(self.axes) <= _MOST_ALONE else self.axes
            equals = [other for other in self.axes if base[other] == base[axis]]
            groups = alone, [other for other in equals if other[1] == axis[1]], equals
            wanted = max(_FAR, 2 ** max(beyond // base[axis], threshold).bit_length())
            for factor in wanted, _FAR, 4:
                far = [base | {other: base[other] * factor for other in group} for group in groups]
                if self._is_affordable(far[0]) and elements * factor <= 4 * _MOST_ELEMENTS:
                    any(map(self._works, filter(self._is_affordable, far)))
                    break
                factor = 0
            is_complete &= factor == wanted or base[axis] * factor > 2 * reach > 0
        if reach and not is_complete:
            self._forget(1)
        return is_complete


def _agreed(a: tuple, b: tuple) -> tuple:
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))

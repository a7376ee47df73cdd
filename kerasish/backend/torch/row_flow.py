"""Follows the rows through the operations that several processes have recorded of one step.

Their shards differ in size. So the axis along which a tensor's size differs between them is that
of the rows, and a number that differs has been computed from the number of rows.

What is known is known of a block of memory, so that views of it need no rules.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kerasish.backend.collectives import Kind, Record
from kerasish.backend.torch import row_rules
from kerasish.backend.torch.row_rules import Rule

# How each process saw one tensor: the `id` of its memory, or the `value` of a constant, and its
# `shape`, `strides` and `offset`.
Views = Sequence[dict[str, Any]]
SAME, ROWS, SUM = "same", "rows", "sum"
_BY_ROW_COUNT = "sums over rows, or computes with a number that differs between the processes"

_MISMATCHED = "combines rows that are laid out in different orders"


class Mixes(Exception):
    """Why a value is not what one process would have."""


@dataclass(frozen=True, slots=True)
class Value:
    """The same everywhere, a part for each row, or a sum of such parts over this process's rows."""

    kind: str
    # It has been multiplied by this power of the number of rows, so a mean is a sum with -1.
    # None for zeros, which fit any.
    power: int | None = 0
    axis: int | None = None  # Of the rows, in a view.
    # From one row to the next: in a view along its axis, and in memory in elements. None if the
    # rows are all alike.
    step: int | None = None
    is_even: bool = False  # Whether all its elements are alike, so that any view of it will do.


_KINDS: dict[Kind, Value] = {
    "same": Value(SAME),
    "sum": Value(SUM),
    "mean": Value(SUM, -1),
    "rows": Value(ROWS),
    "rows in any order": Value(ROWS),
    "noise": Value(ROWS, is_even=True),
    "gradient of a sum": Value(SAME, -1),
    "gradient of rows": Value(ROWS, -1),
}
_BLANK = Mixes("reads memory that something other than torch's operators has written")


def _differ(items: Sequence[Any]) -> bool:
    return any(repr(item) != repr(items[0]) for item in items)  # A NaN equals a NaN.


def _added(terms: Sequence[Value]) -> Value:
    """A number that is the same everywhere is its own mean."""
    terms = [term for term in terms if term.power is not None] or terms
    if any(term.kind == SUM for term in terms) and terms[0].power is not None:
        terms = [Value(SUM, (t.power or 0) - 1) if t.kind == SAME else t for t in terms]
    if _differ([(term.kind, term.power) for term in terms]):
        sums = any(term.kind == SUM for term in terms)
        raise Mixes("sums over rows" if sums else _BY_ROW_COUNT)
    return terms[0]


class RowFlow:
    """`counts` has the number of rows of each process whose records it gets."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = counts
        self.memory: dict[int, Value | Mixes] = {}

    def follow(self, traces: Sequence[Sequence[Record]]) -> str | None:
        """Goes on through these records. Gives what keeps the step from being divided, if any."""
        try:
            if _differ([[record[:2] for record in trace] for trace in traces]):
                raise Mixes("runs other operations for another number of rows")
            for records in zip(*traces, strict=True):
                event, name = records[0][:2]
                getattr(self, f"_{event}")(name, *zip(*(r[2:] for r in records), strict=True))
        except Mixes as reason:
            return str(reason)
        return None

    # --- Events.

    def _constant(self, _: str, ids: Sequence[int], digests: Sequence[str]) -> None:
        unequal = Mixes("uses values from outside torch that differ between the processes")
        self.memory[ids[0]] = unequal if _differ(digests) else Value(SAME)

    def _compared(self, _: str, surprises: Sequence[list[str]]) -> None:
        if set(surprises[0]).intersection(*surprises):
            raise Mixes("goes one way or another by its number of rows")

    def _given(self, kind: Kind, views: Views) -> None:
        value = _KINDS[kind]
        try:
            if (axis := self._row_axis(views)) is None and value.kind == ROWS:
                raise Mixes("draws other random numbers in each process, and not for its rows")
        except Mixes as reason:
            self.memory[views[0]["id"]] = reason
        else:
            self._write(views, replace(value, axis=axis))

    def _expected(self, kind: Kind, views: Views, uses: Sequence[str]) -> None:
        found, wanted = self._read(views), _KINDS[kind]
        if found.kind == SUM and wanted.kind == SAME and found.power == -1:
            raise Mixes(f"gives {uses[0]} a mean over rows")
        if (found.kind == ROWS) != (wanted.kind == ROWS) or found.axis:
            what = "values of its own rows" if found.kind == ROWS else "no rows"
            raise Mixes(f"gives {uses[0]} {what}{', not on the first axis' * bool(found.axis)}")
        if _added([wanted, found]).kind != wanted.kind:
            raise Mixes("sums over rows")
        if kind == "rows" and found.step not in (None, self._per_row(views, 0)):
            raise Mixes(f"gives {uses[0]} several batches joined into one")

    def _operation(
        self, name: str, calls: Sequence[dict], results: Sequence[list], tags: Sequence[list]
    ) -> None:
        outcomes: list[Value | Mixes]
        outputs = list(zip(*results, strict=True))
        try:
            outcomes = self._outcomes(name, calls, outputs, tags[0])
        except Mixes as reason:
            if "sized by values" in tags[0]:  # Python can read a size unseen.
                raise
            outcomes = [reason] * len(outputs)
        for views, outcome in zip(outputs, outcomes, strict=True):
            if views[0] is not None:
                self._write(views, outcome)

    # --- Memory and its views.

    def _row_axis(self, views: Views) -> int | None:
        if _differ([len(view["shape"]) for view in views]):
            raise Mixes(_BY_ROW_COUNT)
        by_axis = list(zip(*(view["shape"] for view in views), strict=True))
        varying = [axis for axis, sizes in enumerate(by_axis) if min(sizes) != max(sizes)]
        if len(varying) > 1:
            raise Mixes("relates each row to the others")
        for axis in varying:
            parts = [divmod(size, n) for size, n in zip(by_axis[axis], self.counts, strict=True)]
            if _differ(parts) or parts[0][1]:
                raise Mixes("picks among its rows")
        return varying[0] if varying else None

    def _per_row(self, views: Views, axis: int) -> int:
        return views[0]["shape"][axis] // self.counts[0]

    def _number(self, numbers: Sequence[Any]) -> Value:
        if not _differ(numbers):
            return Value(SAME, None if numbers[0] == 0 else 0, is_even=True)
        if all(isinstance(x, int | float) for x in numbers):
            for power in 1, -1, 2, -2:
                first, *rest = (x / n**power for x, n in zip(numbers, self.counts, strict=True))
                if all(math.isclose(x, first, rel_tol=1e-6) for x in rest):
                    return Value(SAME, power, is_even=True)
        raise Mixes(_BY_ROW_COUNT)

    def _read(self, views: Views) -> Value:
        first = views[0]
        if _differ([view.get("id") for view in views]):
            raise Mixes(_BY_ROW_COUNT)
        held = (
            self.memory[first["id"]] if "id" in first else self._number([v["value"] for v in views])
        )
        if isinstance(held, Mixes):
            raise Mixes(*held.args)
        axis = self._row_axis(views)
        if held.kind == ROWS:
            if axis is None or not first["strides"][axis]:
                raise Mixes("picks among its rows")
            step = held.step and self._step_in_view(views, axis, held.step)
            return replace(held, axis=axis, step=step)
        if _differ([(view["offset"], view["strides"]) for view in views]) or (
            axis is not None and first["strides"][axis]
        ):
            raise Mixes("treats a row by its place in the batch")
        held = replace(held, is_even=not any(first["strides"]))
        if axis is not None and held.kind == SUM:
            raise Mixes("uses a sum or a mean over rows for each row")
        return held if axis is None else replace(held, kind=ROWS, axis=axis)

    def _step_in_view(self, views: Views, axis: int, step: int) -> int:
        """Raises unless the view's axis goes through all rows, and no other axis changes row."""
        places = []
        for view, count in zip(views, self.counts, strict=True):
            shape, strides, period = view["shape"], view["strides"], step * count
            inner, rest = divmod(step, strides[axis] or step + 1)
            others = [(shape[i], divmod(s, period)) for i, s in enumerate(strides) if i != axis]
            start = divmod(view["offset"], period)
            reach = start[1] + sum((size - 1) * within for size, (_, within) in others)
            if rest or shape[axis] % (count * inner) or reach >= strides[axis]:
                raise Mixes("reshapes or slices across its rows")
            places.append((inner, start, others))
        if _differ(places):
            raise Mixes(_BY_ROW_COUNT)
        return inner

    def _write(self, views: Views, value: Value | Mixes) -> None:
        block, is_whole = views[0]["id"], all(view["is_whole"] for view in views)
        old = self.memory.get(block, _BLANK)
        if isinstance(value, Mixes):
            self.memory[block] = value
            return
        try:
            if value.axis is not None and not (value.is_even and is_whole):
                inner = value.step or self._per_row(views, value.axis)
                if not is_whole and isinstance(old, Value) and old.step and value.step is None:
                    value = replace(value, step=old.step, is_even=False)
                else:
                    step = inner * views[0]["strides"][value.axis]
                    value = replace(value, step=step, is_even=False)
            if not is_whole and old is not _BLANK:
                if isinstance(old, Mixes):
                    raise Mixes(*old.args)
                if (old.kind == ROWS) != (value.kind == ROWS) or old.step not in (None, value.step):
                    raise Mixes("writes to some of its rows")
                value = replace(_added([old, value]), step=value.step, is_even=False)
            self.memory[block] = value
            if not is_whole:
                self._read(views)
        except Mixes as reason:
            self.memory[block] = reason

    # --- Operators.

    def _arguments(self, calls: Sequence[dict], ignored: Sequence[str]) -> dict[str, list[Value]]:
        def values(given: Sequence[Any]) -> list[Value]:
            if _differ([len(x) if isinstance(x, list) else isinstance(x, dict) for x in given]):
                raise Mixes(_BY_ROW_COUNT)
            if isinstance(given[0], list):
                return [x for items in zip(*given, strict=True) for x in values(items)]
            if isinstance(given[0], dict):
                return [self._read(given)]
            return [] if all(x is None for x in given) else [self._number(given)]

        names = [name for name in calls[0] if name not in row_rules.IGNORED and name not in ignored]
        return {name: found for name in names if (found := values([call[name] for call in calls]))}

    def _outcomes(
        self, name: str, calls: Sequence[dict], outputs: Sequence[Views], tags: list[str]
    ) -> list[Value | Mixes]:
        if name in row_rules.BLANK:
            return [_BLANK] * len(outputs)
        rule, call = row_rules.rule_for(name, "pointwise" in tags), calls[0]
        args = self._arguments(calls, rule.ignores if rule else ())
        rows = {key: v for key, values in args.items() for v in values if v.kind == ROWS}
        has_rows = bool(rows) or any(x[0] and _differ([v["shape"] for v in x]) for x in outputs)
        if "random" in tags:
            # torch's global generator is each process's own. One that is passed may not be.
            seeds = [call.get("generator") for call in calls]
            if has_rows == (seeds[0] is not None) or _differ(seeds):
                raise Mixes("draws random numbers that are not each row's own, or the same for all")
        given = [value for values in args.values() for value in values]
        if not (has_rows or any(value.kind != SAME or value.power for value in given)):
            formula = rule.formula if rule else ""
            is_zero = formula == "0" or (formula in args and args[formula][0].power is None)
            return [Value(SAME, None if is_zero else 0)] * len(outputs)
        ranks = {key: len(call[key]["shape"]) for key in rows if isinstance(call[key], dict)}
        axes = {key: value.axis or 0 for key, value in rows.items()}
        if rule is None or (has_rows and not rows and not rule.spreads):
            raise Mixes(f"uses torch's {name} in a way that may relate rows to each other")
        if "sized by values" in tags or (rows and not rule.spares(axes, ranks, call)):
            raise Mixes(f"uses torch's {name} across rows")
        return [self._outcome(name, rule, calls, args, x) if x[0] else _BLANK for x in outputs]

    def _outcome(
        self,
        name: str,
        rule: Rule,
        calls: Sequence[dict],
        args: dict[str, list[Value]],
        views: Views,
    ) -> Value | Mixes:
        call, given = calls[0], [value for values in args.values() for value in values]
        has_rows = any(value.kind == ROWS for value in given)
        try:
            axis = self._row_axis(views)
            if has_rows and axis is None and not rule.sums:
                raise Mixes(f"uses torch's {name} across rows")
            loses_digits = views[0]["type"] == "bool" or call.get("rounding_mode")
            loses_digits = loses_digits or (
                views[0]["type"] == "int"
                and any(isinstance(x, dict) and x["type"] == "float" for x in call.values())
            )
            formula = "" if loses_digits and rule.formula not in ("0", "1") else rule.formula
            value = self._linear(name, formula, args, axis, has_rows and "backward" in name)
        except Mixes as reason:
            return reason
        is_loss = name.removesuffix("_backward") in row_rules.LOSSES
        is_mean = (rule.averages and has_rows and axis is None) or (
            is_loss and has_rows and call["reduction"] == 1
        )
        if is_mean and value.power is not None:
            value = replace(value, power=value.power - 1)
        steps = {one.step for one in given if one.step}
        if len(steps) > 1:
            return Mixes(_MISMATCHED)
        if axis is None:
            return value
        if name == "cat" and not steps:
            steps = {math.gcd(*(x["shape"][axis] // self.counts[0] for x in call["tensors"] if x))}
        step = min(steps, default=None)
        if name == "cat" and any(
            x and x["shape"][axis] % (self.counts[0] * (step or 1)) for x in call["tensors"]
        ):
            return Mixes(_MISMATCHED)
        is_even = step is None and all(one.is_even for one in given)
        return replace(value, axis=axis, step=step, is_even=is_even)

    def _linear(
        self, name: str, formula: str, args: dict[str, list[Value]], axis: int | None, sums: bool
    ) -> Value:
        """The result's kind and power. `sums` if each term is over rows, whatever its factors."""
        linear = {factor.lstrip("/*") for factor in formula.split()}
        for key, values in args.items():
            for value in values:
                if value.kind == SUM and (key not in linear or f"/{key}" in formula):
                    raise Mixes(f"gives a sum or a mean over rows to torch's {name}")
                if value.power and key not in linear:
                    raise Mixes(_BY_ROW_COUNT)
        products: list[list[Value]] = []
        if not formula:
            products = [[replace(v, power=0) for values in args.values() for v in values]]
        for term in formula.split(" + ") if formula else ():
            if term in ("0", "1"):
                products.append([Value(SAME, None if term == "0" else 0)])
            elif term.startswith("*"):
                products += [[value] for value in args[term[1:]]]
            elif term.split()[0] in args:
                divisors = [args[key[1:]][0] for key in term.split() if key.startswith("/")]
                factors = [args[key][0] for key in term.split() if key in args]
                products.append(factors + [replace(d, power=-(d.power or 0)) for d in divisors])
        if not products:
            raise Mixes(f"uses torch's {name} in a way that may relate rows to each other")
        return _added([self._product(factors, axis, sums) for factors in products])

    def _product(self, factors: list[Value], axis: int | None, sums: bool) -> Value:
        kinds = [factor.kind for factor in factors]
        if SUM in kinds and (axis is not None or ROWS in kinds or sums):
            raise Mixes("uses a sum or a mean over rows for each row")
        if kinds.count(SUM) > 1:
            raise Mixes("multiplies sums or means over rows")
        powers = [factor.power for factor in factors]
        power = None if None in powers else sum(filter(None, powers))
        if axis is not None:
            return Value(ROWS, power)
        return Value(SUM if sums or SUM in kinds or ROWS in kinds else SAME, power)

"""The names of the frames in a `Dataset`, whose elements are only arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.data.dataset import elements

Names = dict[tuple, list[str]]  # By path in an element.


@dataclass
class Headers:
    """Those of one stage. It learns the names that a function gives as its results come.

    Args:
        parts: Those of earlier stages, each with the path of its elements in this one's. The path
            is None if they go through a function, which may move their columns.
        labelled: A series with the index of the source, if that had one.
    """

    own: Names = field(default_factory=dict)
    parts: list[tuple[tuple | None, "Headers"]] = field(default_factory=list)
    labelled: Any = None

    @classmethod
    def of(cls, data: Any) -> "Headers":
        """Of what `elements.from_user` takes."""
        found = elements.from_user(data, lambda leaf: leaf if frames.is_table(leaf) else None)
        indexed = frames.check_indexes({"data": found})
        pairs = zip(nest.paths(found), nest.flatten(found), strict=True)
        own = {path: frames.names_of(leaf) for path, leaf in pairs if frames.is_frame(leaf)}
        return cls(own, labelled=indexed[0].to_series() if indexed else None)

    @classmethod
    def by_position(cls, data: Any) -> "Headers":
        """Like `of`, for a series and its targets, whose indexes may be shifted on purpose."""
        found = {(at,): x for at, x in enumerate(data)} if type(data) is tuple else {(): data}
        indexes = [x for part in found.values() for x in frames.check_indexes({"data": part})]
        if len(indexes) == 2 and indexes[0].symmetric_difference(indexes[1], sort=False).empty:
            frames.check_indexes({"data": data[0], "targets": data[1]})
        return cls({path: frames.names_of(x) for path, x in found.items() if frames.is_frame(x)})

    @classmethod
    def zipped(cls, paths: list[tuple], parts: list["Headers"]) -> "Headers":
        labelled = [part.labelled for part in parts]
        frames.check_indexes({f"frame{at + 1}": one for at, one in enumerate(labelled)})
        first = next((one for one in labelled if one is not None), None)
        return cls(parts=list(zip(paths, parts, strict=True)), labelled=first)

    def under(self, path: tuple | None) -> "Headers":
        return Headers(parts=[(path, self)], labelled=self.labelled)

    def by_path(self) -> Names:
        names = {path: x for path, x in list(self.own.items()) if x}
        for outer, part in self.parts:
            if outer is not None:
                _merge(names, {outer + inner: x for inner, x in part.by_path().items()})
        return names

    def behind_functions(self) -> Iterable[list[str]]:
        for outer, part in self.parts:
            yield from part.by_path().values() if outer is None else ()
            yield from part.behind_functions()

    def include(self, inner: "Headers") -> None:
        """For a stage that goes on with the elements of another."""
        _merge(self.own, inner.by_path())
        for names in inner.behind_functions():
            if names not in self.behind_functions():
                self.parts.append((None, Headers({(): names})))

    def noting(self, convert: Callable[[Any], Nest]) -> Callable[[Any], Nest]:
        """`convert` for a function's results. Their frames get the columns of the first."""

        def noted(result: Any) -> Nest:
            if not frames.holds_frame(result, frames.is_table):
                return convert(result)
            frames.check_indexes({"element": result})
            leaves = nest.flatten(result)
            for at, path in enumerate(nest.paths(result)):
                if frames.is_frame(leaf := leaves[at]):
                    names = self.own.setdefault(path, frames.names_of(leaf))
                    leaves[at] = frames.in_order(leaf, names, "an element", "The first one had")
                elif not frames.holds_frame(result) and (row := frames.names_of_row(leaf)):
                    self._note_row(path, row)
            return convert(nest.pack(result, leaves))

        return noted

    def _note_row(self, path: tuple, names: list[str]) -> None:
        """A series may also be a batch with its rows' labels, so it is never put in order."""
        if set(self.own.setdefault(path, names)) == set(names):
            _merge(self.own, {path: names})
        else:
            self.own[path] = []

    def as_frames(self, batch: Nest, least_rank: int = 2) -> Nest:
        """`batch`, with frames again where it had some. Windows of rows count as one."""
        if not (names := self.by_path()):
            return batch
        leaves = nest.flatten(batch)
        for at, path in enumerate(nest.paths(batch)):
            if path in names and np.shape(leaves[at])[least_rank - 1 :][-1:] == (len(names[path]),):
                leaves[at] = frames.Frame.of_array(np.asarray(leaves[at]), names[path])
        return nest.pack(batch, leaves)


def _merge(names: Names, later: Mapping[tuple, list[str]]) -> None:
    for path, others in later.items():
        if names.setdefault(path, others) != others:
            raise ValueError(
                f"Dataset: got the columns {frames.listed(others)} after "
                f"{frames.listed(names[path])}, expected the same in the same order."
            )

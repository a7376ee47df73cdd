"""What training has changed in the parts that some objects reach."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from kerasish.base.types import Config
from kerasish.training.own_state import kinds, parts
from kerasish.training.own_state.codec import Decoder, Encoder, UnfitError
from kerasish.training.own_state.reach import Reach


class OwnState(Reach):
    def __init__(self, is_data: bool = False) -> None:
        super().__init__(is_data)
        self.lost: Config = {}  # By path, what the last snapshot had no form for.

    def refuse_iterators(self) -> None:
        late = {path: x for path, x in self.lost.items() if kinds.is_opaque_iterator(x)}
        for path, x in (self.iterators | late).items():
            raise TypeError(
                f"BackupAndRestore: {path.strip()} is a {type(x).__name__} object, whose position "
                "no backup can hold, so a resumed run would differ. Keep a count in its place, or "
                "give its owner a state_dict() and a load_state_dict(state)."
            )

    def snapshot(self, arrays: dict[str, np.ndarray]) -> str:
        """As JSON. Large arrays go into `arrays`."""
        changed = {path: x for path, x in self.parts.items() if x.is_kept or x.has_changed()}
        items: dict[int, list] = {}  # Those of large containers that only this process can make.
        for path, part in changed.items():
            if isinstance(part, parts.Container) and part.is_large:
                opaque = {x for x in set(map(type, part.before)) if _is_opaque(x)}
                items |= {id(x): [path, i] for i, x in enumerate(part.before) if type(x) in opaque}
        encode = Encoder(lambda x: self.paths.get(id(x)) or items.get(id(x)), arrays)
        saved, self.lost = {}, {}
        for path, part in changed.items():
            try:
                saved[path] = [type(part).__name__, encode.attempt(lambda: part.save(encode))]  # noqa: B023
            except (UnfitError, RecursionError) as error:
                saved[path], self.lost[path] = ["lost", None], error.args[0]
            if isinstance(part, parts.Fields):
                self.lost |= {f"{path}.{name}": x for name, x in part.lost.items()}
        return json.dumps(saved)

    def _known(self, path: Any) -> object:
        with suppress(KeyError, IndexError, AttributeError):
            if isinstance(path, str):
                return self.parts[path].live
            return self.parts[path[0]].before[path[1]]  # type: ignore[attr-defined]
        raise UnfitError(path)

    def restore(self, text: str, arrays: dict[str, np.ndarray], but: Collection[str] = ()) -> None:
        """What the snapshot leaves out is set back to how it began. What is gone is skipped."""
        saved = {path: state for path, state in json.loads(text).items() if path not in but}
        for path, part in self.parts.items():
            if path not in saved:
                part.revert()
        decode = Decoder(self._known, arrays)
        for path, (kind, state) in saved.items():
            if path in self.parts and type(part := self.parts[path]).__name__ == kind:
                with suppress(UnfitError):
                    part.load(state, decode)
                    part.is_kept |= not isinstance(part, parts.Fields)


def _is_opaque(cls: type) -> bool:
    plain = *kinds.VALUES, *kinds.CONTAINERS, *kinds.FROZEN, np.ndarray
    return not (issubclass(cls, plain) or kinds.is_record(cls) or cls.__name__ == "Tensor")

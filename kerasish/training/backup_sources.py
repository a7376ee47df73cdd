"""A source of batches, as a backup has it: what it is, where it is, and its own state."""

import json
from typing import Any

import numpy as np

from kerasish.base.types import Config
from kerasish.data.adapters import ArrayAdapter, DataAdapter, DatasetAdapter
from kerasish.data.dataset import passes
from kerasish.data.streams import PipelineAdapter
from kerasish.tensors import rng
from kerasish.training import data_identity
from kerasish.training.own_state import parts
from kerasish.training.own_state.codec import Decoder, Encoder
from kerasish.training.own_state.snapshots import OwnState
from kerasish.training.run_identity import Parts


def _roots(adapter: DataAdapter) -> Config:
    if isinstance(adapter, ArrayAdapter):
        return {}
    if isinstance(adapter, PipelineAdapter):
        functions = enumerate(adapter.stage.functions, 1)
        return {f"function {i}": one.function for i, one in functions}
    source = adapter.source
    source = source._kerasish_users_own() if isinstance(adapter, DatasetAdapter) else source
    return {type(source).__name__: source}


def _is_an_order(part: parts.Part) -> bool:
    """Whether it is whole numbers that all differ, as the indices that a data set shuffles are."""
    x = part.live
    if isinstance(x, list) and isinstance(part, parts.Container):
        return set(map(type, x)) == {int} and len(set(x)) == len(x)
    is_whole = isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "iu"
    return is_whole and isinstance(part, parts.Array) and len(np.unique(x)) == len(x)


class Source:
    """Made before anything is read from it.

    A pass that can only be read again from its start needs the state that it started from too.
    """

    def __init__(self, adapter: DataAdapter, epochs: int, elsewhere: Config) -> None:
        self.adapter, self.own = adapter, OwnState(is_data=True)
        self.own.point_to(elsewhere)
        self.own.add(_roots(adapter))
        if adapter.is_single_use:  # Running it again runs on whatever it reads from.
            self.own.iterators.clear()
        self.own.refuse_iterators()
        self._refuse_if_inexact()
        if not isinstance(adapter, PipelineAdapter):  # Without a seed, each start has its own.
            for part in filter(_is_an_order, self.own.parts.values()):
                part.is_kept = True
        self.start = data_identity.of_source(adapter, self.own, epochs)
        self.opening: Config = {}
        self.noted: dict[str, str] = {}  # The latest state of each global generator in it.
        self.reread: list[str] = []
        if adapter.reads_again:
            adapter.on_read = self._note
            adapter.close()

    def identity(self) -> Parts:
        """Now, which is without reading much from a disk again."""
        return data_identity.of_source(self.adapter, self.own, 0) if self.own.parts else self.start

    def _generators(self) -> list[str]:
        return [path for path, x in self.own.parts.items() if isinstance(x, parts.Stateful)]

    def _refuse_if_inexact(self) -> None:
        adapter, reason = self.adapter, self.adapter.inexact
        if isinstance(adapter, DatasetAdapter) and reason:
            drawn = self._generators()
            fix = "Pass workers=1 or use_multiprocessing=True"
            reason = f"its threads draw from {drawn[0]} in no fixed order. {fix}" if drawn else None
        if reason and not isinstance(adapter, PipelineAdapter):
            name = type(adapter.source).__name__
            raise ValueError(f"BackupAndRestore: the {name} cannot be resumed, since {reason}.")

    def _settle(self) -> None:
        """Threads that read ahead draw too, so the generators have a state only once they rest."""
        if isinstance(self.adapter, PipelineAdapter) and self.adapter.stage.inexact:
            passes.let_threads_finish()

    def _state(self) -> Config:
        self._settle()
        arrays: dict[str, np.ndarray] = {}
        return {"own": self.own.snapshot(arrays), "arrays": arrays, "is_whole": not self.own.lost}

    def _note(self, read: int) -> None:
        """Between two epochs of one pass, others may have drawn from the global generators."""
        self._settle()
        if not read:
            self.opening, self.noted = self._state() | {"streams": {}}, {}
        for name, state in rng.global_state().items() if self.opening else ():
            text = json.dumps(Encoder(lambda _: None, self.opening["arrays"])(state))
            if self.noted.get(name) != text:
                self.noted[name] = self.opening["streams"].setdefault(read, {})[name] = text

    def state(self) -> Config:
        position = self.adapter.failed_at or self.adapter.position()
        opening = {} if position["seed"] is None else self.opening
        now = self._state()
        shared = now["arrays"].keys() & opening.get("arrays", {})
        now["arrays"] = {key: x for key, x in now["arrays"].items() if key not in shared}
        return {"position": position, "opening": opening, "now": now}

    def check(self) -> None:
        """After `state`. What reading a pass again makes anew needs no saving."""
        if isinstance(self.adapter, DatasetAdapter) or not self.adapter.reads_again:
            self.own.refuse_iterators()

    def resume(self, saved: dict[str, Any]) -> None:
        """It disturbs the global generators."""
        opening, now = saved["opening"], saved["now"]

        def rewind(read: int) -> None:
            if opening and not read:
                self.own.restore(opening["own"], opening["arrays"])
            if opening and read in opening["streams"]:
                self._settle()
                decode, noted = Decoder(str, opening["arrays"]), opening["streams"][read]
                states = {name: decode(json.loads(text)) for name, text in noted.items()}
                rng.set_global_state(rng.global_state() | states)

        self.opening = opening
        is_pipeline = isinstance(self.adapter, PipelineAdapter)
        if isinstance(self.adapter, DatasetAdapter):
            rewinds = now["is_whole"]  # Else running all its hooks again may still get there.
        else:
            rewinds = not is_pipeline or json.loads(now["own"]) or saved["position"]["draws"]
        self.adapter.resume(saved["position"], rewind if rewinds else None)
        # A pipeline's threads read ahead, so its generators are where reading it again left them.
        is_reread = is_pipeline and opening and not getattr(self.adapter, "differs", None)
        self.reread = self._generators() if is_reread else []
        self.restore(saved)

    def restore(self, saved: dict[str, Any]) -> None:
        self._settle()
        arrays = saved["now"]["arrays"] | saved["opening"].get("arrays", {})
        self.own.restore(saved["now"]["own"], arrays, but=self.reread)

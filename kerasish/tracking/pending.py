"""Saved values that wait for their variables: of `load_weights`, a checkpoint, or `weights=`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from kerasish.base.locks import Lock

if TYPE_CHECKING:
    from kerasish.tracking.walk import StateHolder

# Held while any restore gives values. No layer is called under it.
lock = Lock()


class PendingRestore:
    """It waits on the ledgers of holders, which tell it what happens to them, oldest first."""

    # Whether a layer's first call begins with a dry run that builds all its parts.
    needs_whole_layer = False

    def wait_at(self, holder: "StateHolder") -> None:
        """In place of any earlier restore of its kind."""
        ledger = holder._kerasish_ledger
        ledger.pending = (*(x for x in ledger.pending if type(x) is not type(self)), self)
        ledger.is_ready = ledger.is_ready and not self.needs_whole_layer

    @classmethod
    def at(cls, holder: "StateHolder") -> Any:
        """The restore of this kind that waits at `holder`, or None."""
        return next((x for x in holder._kerasish_ledger.pending if type(x) is cls), None)

    def leave(self, holder: "StateHolder") -> None:
        ledger = holder._kerasish_ledger
        ledger.pending = tuple(x for x in ledger.pending if x is not self)

    def building(self) -> AbstractContextManager[None]:
        """Around a layer's `build`."""
        return nullcontext()

    def catch_up(self, holder: "StateHolder") -> None:
        """`holder` has got more state, on an attribute or by its `build`."""

    def complete(self, layer: Any, build_parts: Callable[[], object] | None = None) -> None:
        """All that is in `layer` is built, or will be once `build_parts` has been called."""

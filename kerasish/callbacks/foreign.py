"""Callbacks that have the hooks, but not our base class."""

from typing import Any

from kerasish.base.types import Config
from kerasish.callbacks.callback import HOOKS, Callback
from kerasish.callbacks.monitor import mode_for
from kerasish.data.foreign import is_a

_MONITORS = "EarlyStopping", "ModelCheckpoint", "ReduceLROnPlateau"


class Foreign(Callback):
    """Passes on the hooks that `callback` has. It is not built in, so backups keep its state."""

    def __init__(self, callback: Any) -> None:
        found = {name: getattr(callback, name) for name in HOOKS if hasattr(callback, name)}
        if isinstance(callback, type) or not found:
            fix = f" Write {callback.__name__}()." if isinstance(callback, type) else ""
            raise TypeError(
                f"Got {callback!r} in callbacks, expected a Callback instance, or an object with "
                f"hooks such as on_epoch_end.{fix}"
            )
        if is_a(callback, "keras.callbacks", "BackupAndRestore"):
            raise TypeError(
                "Got Keras's own BackupAndRestore, which cannot tell fit where to resume. Use "
                "kerasish.callbacks.BackupAndRestore."
            )
        if is_a(callback, "keras.callbacks", *_MONITORS):  # They can only ask Keras's metrics.
            callback.mode = mode_for(callback.monitor, callback.mode)
        self.callback = callback
        # Keras marks the hooks that do nothing. Listening for batches would slow each step.
        vars(self).update({k: x for k, x in found.items() if not getattr(x, "_is_default", False)})

    def _set(self, name: str, value: Any) -> None:
        setattr(self, name, value)
        if hasattr(self.callback, f"set_{name}"):
            getattr(self.callback, f"set_{name}")(value)
        elif hasattr(self.callback, "__dict__"):
            setattr(self.callback, name, value)

    def set_model(self, model: Any) -> None:
        self._set("model", model)

    def set_params(self, params: Config) -> None:
        self._set("params", params)

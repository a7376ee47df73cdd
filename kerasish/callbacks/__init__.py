"""Reactions to the events of `fit`, `evaluate` and `predict`."""

import typing as _typing

from kerasish.base import lazy as _lazy
from kerasish.base.not_offered import refusal as _refusal
from kerasish.callbacks.backup_and_restore import BackupAndRestore
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.callback_list import CallbackList
from kerasish.callbacks.history import History
from kerasish.callbacks.lambda_callback import LambdaCallback
from kerasish.callbacks.model_checkpoint import ModelCheckpoint
from kerasish.callbacks.progbar_logger import ProgbarLogger
from kerasish.callbacks.terminate_on_nan import TerminateOnNaN

if _typing.TYPE_CHECKING:
    from kerasish.callbacks.csv_logger import CSVLogger
    from kerasish.callbacks.early_stopping import EarlyStopping
    from kerasish.callbacks.learning_rate import LearningRateScheduler, ReduceLROnPlateau
    from kerasish.callbacks.remote_monitor import RemoteMonitor
    from kerasish.callbacks.swap_ema_weights import SwapEMAWeights
    from kerasish.callbacks.tensorboard import TensorBoard

OrbaxCheckpoint = _refusal("OrbaxCheckpoint", "Orbax, so use ModelCheckpoint or BackupAndRestore")

__all__ = [
    "BackupAndRestore", "CSVLogger", "Callback", "CallbackList", "EarlyStopping", "History",
    "LambdaCallback", "LearningRateScheduler", "ModelCheckpoint", "OrbaxCheckpoint",
    "ProgbarLogger", "ReduceLROnPlateau", "RemoteMonitor", "SwapEMAWeights", "TensorBoard",
    "TerminateOnNaN",
]  # fmt: skip
_HOMES = {
    "csv_logger": "CSVLogger",
    "early_stopping": "EarlyStopping",
    "learning_rate": "LearningRateScheduler ReduceLROnPlateau",
    "remote_monitor": "RemoteMonitor",
    "swap_ema_weights": "SwapEMAWeights",
    "tensorboard": "TensorBoard",
}
_lazy.offer(__name__, _HOMES)

"""Reactions to the events of `fit`, `evaluate` and `predict`."""

from kerasish.callbacks.callback import Callback
from kerasish.callbacks.history import History
from kerasish.callbacks.terminate_on_nan import TerminateOnNaN

"""LambdaCallback."""

from collections.abc import Callable
from typing import Any

from kerasish.base import checks
from kerasish.callbacks.callback import HOOKS, Callback

Hook = Callable[..., Any] | None


class LambdaCallback(Callback, built_in=True):
    """A callback made of functions, each given under the name of its hook.

    Args:
        on_epoch_begin, on_epoch_end: A function of `(epoch, logs)`.
        on_train_begin, on_train_end: A function of `(logs)`.
        on_train_batch_begin, on_train_batch_end: A function of `(batch, logs)`.
        **hooks: Any other hook of `Callback`, such as `on_test_end`.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> count = kerasish.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: print(epoch))
    >>> history = model.fit(x, x, epochs=2, verbose=0, callbacks=[count])
    0
    1
    """

    def __init__(
        self,
        on_epoch_begin: Hook = None,
        on_epoch_end: Hook = None,
        on_train_begin: Hook = None,
        on_train_end: Hook = None,
        on_train_batch_begin: Hook = None,
        on_train_batch_end: Hook = None,
        **hooks: Hook,
    ) -> None:
        hooks |= {"on_epoch_begin": on_epoch_begin, "on_epoch_end": on_epoch_end}
        hooks |= {"on_train_begin": on_train_begin, "on_train_end": on_train_end}
        hooks |= {
            "on_train_batch_begin": on_train_batch_begin,
            "on_train_batch_end": on_train_batch_end,
        }
        for name, function in hooks.items():
            if name not in HOOKS:
                raise checks.unknown_argument("LambdaCallback", name, HOOKS)
            if callable(function):
                setattr(self, name, function)
            elif function is not None:
                raise checks.refuse(self, name, function, "a function", "Pass it uncalled.")

"""Where in a `fit` a backup was made."""

from dataclasses import dataclass, field

from kerasish.base.types import Logs


@dataclass
class Place:
    epoch: int
    step: int = 0  # How many steps of that epoch are done.
    is_trained: bool = False  # Whether only its validation and its callbacks are left.
    logs: Logs = field(default_factory=dict)  # Of those steps, or else of the epoch before.
    validated: int = 0  # How many steps of its validation are done.
    results: Logs = field(default_factory=dict)  # Of those.

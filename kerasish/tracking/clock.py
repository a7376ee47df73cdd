"""A clock that ticks whenever state is made, attached, frozen or unfrozen.

It orders a layer's weights, and tells a training step when to gather them again.
"""

import time

now = 0


def tick() -> int:
    global now
    # Wall time, so that what was unpickled from another process is older than what is made here.
    now = max(now + 1, time.time_ns())
    return now

"""A version number that rises whenever state is made, attached, frozen or unfrozen.

It orders a layer's weights, and tells a training step when to gather them again.
"""

import time

version = 0


def changed() -> int:
    global version
    # Wall time, so that what was unpickled from another process is older than what is made here.
    version = max(version + 1, time.time_ns())
    return version

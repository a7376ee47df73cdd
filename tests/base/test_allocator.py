"""What the process keeps of the memory that it has freed."""

import platform
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
import kerasish

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20

def churn(*args):
    before = resident()
    blocks = [np.ones(20 << 20, "u1") for _ in range(15)]
    del blocks
    print(resident() - before)

def fail(*args):
    churn()
    raise KeyError

model = kerasish.Sequential([kerasish.Input((1,)), kerasish.layers.Dense(1)])
model.compile("sgd", "mse")
x = np.ones((2, 1))
model.train_on_batch(x, x)
churn()
for hook in churn, fail:
    start = resident()
    try:
        model.fit(x, x, verbose=0, callbacks=[kerasish.callbacks.LambdaCallback(on_epoch_end=hook)])
    except KeyError:
        pass
    print(resident() - start)
churn()

# Calls in a loop share their memory, and it goes back once the loop has paused.
from kerasish.base import allocator
allocator._PAUSE, start, pins = 3600, resident(), []

def pinned(*args):
    blocks = [np.ones(20 << 20, "u1") for _ in range(15)]
    pins.append(blocks[-1])

for _ in range(2):
    model.fit(x, x, verbose=0, callbacks=[kerasish.callbacks.LambdaCallback(on_epoch_end=pinned)])
(timer,) = allocator._timers
print(resident() - start)
timer.function(*timer.args)
print(resident() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is about glibc's allocator.")
def test_freed_memory_is_kept_during_fit_and_given_back_however_it_ends():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    *single, between, paused = map(int, done.stdout.split())
    in_a_loop, during, after, during_failure, after_failure, later = single
    assert min(during, during_failure, between) > 200
    assert max(in_a_loop, after, after_failure, later, paused) < 80

"""What loads late is found all the same, in a process that has loaded nothing else."""

import subprocess
import sys

SCRIPT = """
import sys
from kerasish import Model, callbacks, layers

late = "layers.recurrent formats.legacy distribution.replicated callbacks.tensorboard".split()
late += "layers.attention ops.image".split()
assert not sys.modules.keys() & {"torch", "numpy.random", *(f"kerasish.{x}" for x in late)}
from kerasish.graph.tracing import KEPT_WHOLE
assert all(name in KEPT_WHOLE for name in ("lookup", "augmentation", "resize"))
from kerasish.base import registry
assert registry.lookup({"class_name": "function", "module": "keras.ops", "config": "sinc"})
from kerasish.ops import *
from kerasish.layers.core import *
assert image.resize and cbrt and EinsumDense and "signal" not in globals()
members = layers._family.members
known = set(members)
assert members["gru"] is members["GRU"] is layers.CuDNNGRU
assert len(members.values()) == len(members.items()) >= len(known)
for namespace in layers, callbacks:
    for name in namespace.__all__:
        getattr(namespace, name)
print(*(key for key in set(members) - known if key in layers.__all__))
homes = "attention conv_transpose merging preprocessing recurrent spatial_resizing wrappers"
for home in homes.split():
    print(*(set(getattr(layers, home).__all__) - set(layers.__all__)), end="")
"""


def test_late_modules_stay_unloaded_and_their_names_are_known():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.stderr, done.stdout.strip()) == ("", "")

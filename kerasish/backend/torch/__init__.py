"""The default backend: PyTorch's kernels, autodiff and CUDA."""

from kerasish.backend.capabilities import names_in
from kerasish.backend.collectives import Collectives
from kerasish.backend.torch import checkpointing, held_layers
from kerasish.backend.torch.arithmetic import *
from kerasish.backend.torch.autodiff import *
from kerasish.backend.torch.backward_hooks import *
from kerasish.backend.torch.by_hand import has_stepped_recurrence
from kerasish.backend.torch.compiling import *
from kerasish.backend.torch.devices import device_scope
from kerasish.backend.torch.fused import *
from kerasish.backend.torch.history import *
from kerasish.backend.torch.joining import map_together, norms_of_parts, together, update_by_parts
from kerasish.backend.torch.lanes import unpadded_lstm
from kerasish.backend.torch.lazy_gradients import lazily_differentiable
from kerasish.backend.torch.linalg import *
from kerasish.backend.torch.modules import *
from kerasish.backend.torch.nn import *
from kerasish.backend.torch.numerics import *
from kerasish.backend.torch.peaks import conv_peaks
from kerasish.backend.torch.plain_calls import taking_plain_tensors as taking_plain_tensors
from kerasish.backend.torch.precision import *
from kerasish.backend.torch.randomness import *
from kerasish.backend.torch.resampling import resized_linearly, sampled_linearly
from kerasish.backend.torch.shaping import *
from kerasish.backend.torch.storage import *
from kerasish.backend.torch.threads import cores_taken, on_one_core, release_cores
from kerasish.backend.torch.traces import *
from kerasish.backend.torch.updates import *
from kerasish.backend.torch.user_tensor import (
    alias,
    as_user_tensor,
    borrow_as_plain,
    is_user_tensor,
    user_value,
)
from kerasish.backend.torch.weight_alias import alias_of_weight
from kerasish.base.lazy import forwarding

# Most runs need none of these, so each module loads when one of its kernels is first called.
_LATE = {
    "collectives": [name for name in names_in(Collectives) if name != "row_watch"],
    "recurrence": ["stepped_recurrence"],
    "row_watcher": ["row_watch"],
    "shard_files": ["save_shards", "shard_reader"],
    "sharding": [
        "behind_placeholder", "mark_gathered", "placeholder", "regathering", "sharded",
        "takes_placeholders",
    ],
}  # fmt: skip
for _home, _names in _LATE.items():
    globals().update(forwarding(f"{__name__}.{_home}", _names))

checkpointing.install()
held_layers.install()

"""Computing in 16 bits, with weights in float32. See `docs/performance.md`."""

from kerasish.base.policies import DTypePolicy, global_policy, set_global_policy
from kerasish.optimizers import LossScaleOptimizer

Policy, dtype_policy, set_dtype_policy = DTypePolicy, global_policy, set_global_policy

__all__ = [
    "DTypePolicy", "LossScaleOptimizer", "Policy", "dtype_policy", "global_policy",
    "set_dtype_policy", "set_global_policy",
]  # fmt: skip

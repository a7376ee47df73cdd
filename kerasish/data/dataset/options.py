"""The options of `tf.data`. Most allow what a pipeline here never does, such as another order."""

import enum
from typing import Any, Self

from kerasish.base.naming import suggest


class AutoShardPolicy(enum.IntEnum):
    """Whichever is set, several processes each take their rows of every batch.

    >>> options, policies = kerasish.data.Options(), kerasish.data.experimental.AutoShardPolicy
    >>> options.experimental_distribute.auto_shard_policy = policies.DATA
    """

    OFF, AUTO, FILE, DATA, HINT = range(-1, 4)


_GROUPS = {
    "": "deterministic experimental_deterministic experimental_slack experimental_warm_start "
    "experimental_external_state_policy experimental_symbolic_checkpoint dataset_name",
    "autotune": "enabled cpu_budget ram_budget autotune_algorithm initial_parallelism",
    "experimental_distribute": "auto_shard_policy num_devices",
    "experimental_optimization": "apply_default_optimizations filter_fusion filter_parallelization "
    "inject_prefetch map_and_batch_fusion map_and_filter_fusion map_fusion map_parallelization "
    "noop_elimination parallel_batch shuffle_and_repeat_fusion",
    "threading": "private_threadpool_size max_intra_op_parallelism",
}


class _Group:
    def __init__(self, names: str) -> None:
        vars(self).update(dict.fromkeys(names.split()))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise AttributeError(f"Options: unknown option {name!r}. {suggest(name, vars(self))}")
        vars(self)[name] = value

    def _take(self, other: "_Group") -> Self:
        for name, value in vars(other).items():
            if isinstance(value, _Group):
                vars(self)[name]._take(value)
            elif value is not None:
                vars(self)[name] = value
        return self


class Options(_Group):
    """For `Dataset.with_options`. No option changes the elements or their order.

    `threading.private_threadpool_size` is the most threads that a `map` may use.

    >>> options = kerasish.data.Options()
    >>> options.threading.private_threadpool_size = 2
    >>> numbers = kerasish.data.Dataset.range(3).with_options(options)
    >>> numbers.options().threading.private_threadpool_size
    2
    """

    threading: Any

    def __init__(self) -> None:
        super().__init__(_GROUPS[""])
        vars(self).update({group: _Group(names) for group, names in _GROUPS.items() if group})
        vars(self)["experimental_threading"] = self.threading

    def merge(self, options: "Options") -> "Options":
        """A copy, with whatever `options` sets in place of these."""
        return Options()._take(self)._take(options)

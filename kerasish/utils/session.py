"""What is left of Keras's session: the counters behind generated names, and the policy."""

import gc

from kerasish.base import naming, policies


def clear_session(free_memory: bool = True) -> None:
    """Resets generated names and the global policy, and collects the models no longer in use."""
    policies.set_global_policy(None)
    naming.reset_generated_names()
    if free_memory:
        gc.collect()

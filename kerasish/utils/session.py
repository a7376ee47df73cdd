"""What is left of Keras's session: the counters behind generated names."""

import gc

from kerasish.base import naming


def clear_session(free_memory: bool = True) -> None:
    """Starts generated names again at `dense`, and collects the models that are no longer used."""
    naming.reset_generated_names()
    if free_memory:
        gc.collect()

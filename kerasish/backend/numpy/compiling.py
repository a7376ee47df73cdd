"""Nothing here is queued, and nothing is compiled."""

import numpy as np

from kerasish.backend.numpy.no_training import prepare_training

finite_flag = read_later = fill = compile_program = prepare_training
is_constant = is_library_optimizer = layout_of = library_settings = prepare_training


def is_asynchronous(x: np.ndarray) -> bool:
    return False

"""Nothing here is queued, and nothing is compiled."""

import numpy as np

from kerasish.backend.numpy.no_training import prepare_training

finite_flag = read_later = fill = snapshot = compile_program = outside_trace = prepare_training


def is_asynchronous(x: np.ndarray) -> bool:
    return False

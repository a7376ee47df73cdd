import numpy as np
import pytest

import kerasish
from kerasish import layers, ops


def test_a_returned_loss_counts_beside_a_penalty_on_activity():
    class Returning(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.penalty = layers.ActivityRegularization(l1=0.5)

        def call(self, x):
            return {"loss": ops.mean(self.penalty(x)) * 10}

    model = Returning()
    model.compile("sgd")
    assert model.evaluate(np.ones((4, 2)), verbose=0) == pytest.approx(11)

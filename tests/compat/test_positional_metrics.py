import numpy as np

import kerasish


def test_compile_takes_metrics_third_as_keras_2_did():
    model = kerasish.Sequential([kerasish.layers.Dense(1)])
    model.compile("adam", "mse", ["mae"])
    logs = model.evaluate(np.ones((2, 3)), np.ones(2), verbose=0, return_dict=True)
    assert list(logs) == ["loss", "mae"]

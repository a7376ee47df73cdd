"""Peak memory of training with `micro_batch_size` and with `remat`, each in a fresh process.

python benchmarks/memory.py
"""

import resource
import subprocess
import sys

WAYS = {
    "whole batch": {},
    "micro_batch_size=4": {"size": 4},
    "micro_batch_size=4, own loss": {"size": 4, "has_own_loss": True},
    "remat of each block": {"recomputes": True},
    "both": {"size": 4, "recomputes": True},
}


def peak_megabytes() -> float:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(size: int | None = None, recomputes: bool = False, has_own_loss: bool = False) -> str:
    """Eight transformer blocks of width 64, on 64 sequences of 128 steps."""
    import numpy as np

    import kerasish
    from kerasish import layers, ops

    def block() -> kerasish.Model:
        x = kerasish.Input((128, 64))
        y = layers.LayerNormalization()(x)
        h = layers.Add()([x, layers.MultiHeadAttention(4, 16)(y, y)])
        y = layers.Dense(64)(layers.Dense(256, "gelu")(layers.LayerNormalization()(h)))
        made = kerasish.Model(x, layers.Add()([h, y]))
        return kerasish.remat(made) if recomputes else made

    kerasish.utils.set_random_seed(0)
    model = kerasish.Sequential([kerasish.Input((128, 64)), *(block() for _ in range(8))])
    own = lambda y_true, y_pred: ops.mean(ops.square(y_pred - y_true), -1)  # noqa: E731
    model.compile("sgd", own if has_own_loss else "mse")
    x = np.random.default_rng(0).standard_normal((64, 128, 64), "float32")
    model.fit(x[:2], x[:2], verbose=0, micro_batch_size=1)  # Loads the code that training needs.
    before = peak_megabytes()
    history = model.fit(x, x, batch_size=64, epochs=2, verbose=0, micro_batch_size=size)
    return f"{peak_megabytes() - before:6.0f} MB more   loss {history.history['loss'][-1]:.6f}"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(f"{sys.argv[1]:30}{measure(**WAYS[sys.argv[1]])}")
    else:
        for way in WAYS:
            subprocess.run([sys.executable, __file__, way], check=True)

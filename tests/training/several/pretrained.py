"""Fine-tunes the presets in the folder that the first argument names, and a user's transformer."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import kerasish as ks
from kerasish import layers, ops
from tests.hub.samples import task
from tests.training.several.scenarios import RANK, compiled, run, trained

NAMES = "bert", "gpt2", "resnet", "own"


class Transformer(ks.Model):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = layers.Embedding(7, 4, mask_zero=True), layers.Embedding(6, 4)
        self.attention, self.norm = layers.MultiHeadAttention(2, 2), layers.LayerNormalization()
        self.head = ks.Sequential([layers.Dense(4, "gelu"), layers.Dense(7, "softmax")])

    def call(self, ids):
        x = self.tokens(ids) + self.places(ops.arange(ops.shape(ids)[1]))
        real = ops.not_equal(ids, 0)[:, None]
        x += self.attention(x, x, attention_mask=real, use_causal_mask=True)
        return self.head(self.norm(x))


def fitted(presets, name):
    if name == "own":
        ids = np.random.default_rng(0).integers(1, 7, (16, 6)) * (np.arange(6) < 5)
        return trained(compiled(Transformer(), "sparse_categorical_crossentropy"), ids, ids)
    model, data = task(presets, name)
    for module in model.module.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    model.compile("sgd")
    return trained(model, *data, batch_size=5)


def results(presets):
    return {name: run(partial(fitted, presets, name)) for name in NAMES}


if __name__ == "__main__":
    Path(f"results-{RANK}.json").write_text(json.dumps(results(Path(sys.argv[1]))))

"""Trains a small Transformer to predict the next byte of a text, and samples from it.

    python examples/language_model.py [text file]

Without a file it learns Python's own reference manual, which comes with the interpreter. Sampling
keeps each block's keys and values in a cache, so a new byte costs one step and not the whole text.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import kerasish
from kerasish import layers, ops

BYTES, WIDTH, CONTEXT = 256, 64, 64


class Block(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm = layers.RMSNormalization()
        # With the window, a long sample shows it no distance that training has not.
        self.attention = layers.GroupQueryAttention(
            16, 4, 2, sliding_window=CONTEXT, rotary=layers.RotaryEmbedding()
        )
        self.mlp = kerasish.Sequential(
            [layers.RMSNormalization(), layers.Dense(4 * WIDTH, "gelu"), layers.Dense(WIDTH)]
        )

    def call(self, x, cache=None, index=None):
        y = self.norm(x)
        y = self.attention(y, y, use_causal_mask=True, cache=cache, cache_update_index=index)
        if cache is not None:
            y, cache = y
        x = x + y
        return x + self.mlp(x), cache


class LanguageModel(kerasish.Model):
    def __init__(self, depth=2, **kwargs):
        super().__init__(**kwargs)
        self.embedding = layers.Embedding(BYTES, WIDTH)
        self.blocks = [Block() for _ in range(depth)]
        self.head = kerasish.Sequential([layers.RMSNormalization(), layers.Dense(BYTES)])

    def call(self, ids):
        return self.decode(ids, [None] * len(self.blocks), None)[0]

    def decode(self, ids, caches, index):
        """The logits for `ids`, which start at step `index`, and the caches with those steps."""
        x, updated = self.embedding(ids), []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache=cache, index=index)
            updated.append(cache)
        return self.head(x), updated

    def sample(self, prompt, count, temperature=0.7):
        """`prompt` and `count` more bytes. A temperature of 0 takes the likeliest each time."""
        text, done = list(prompt.encode()), 0
        caches = [block.attention.empty_cache(1, len(text) + count) for block in self.blocks]
        for _ in range(count):
            logits, caches = self.decode(np.array([text[done:]]), caches, done)
            caches, done = [ops.stop_gradient(cache) for cache in caches], len(text)
            last = logits[:, -1]
            drawn = kerasish.random.categorical(last / temperature, 1) if temperature else None
            text.append(int(ops.argmax(last) if drawn is None else drawn[0, 0]))
        return bytes(text).decode(errors="replace")


def train(text, epochs):
    ids = np.frombuffer(text.encode(), "uint8").astype("int32")
    rows = ids[: len(ids) - len(ids) % (CONTEXT + 1)].reshape(-1, CONTEXT + 1)
    model = LanguageModel()
    loss = kerasish.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kerasish.optimizers.AdamW(5e-3, global_clipnorm=1.0), loss)
    model.fit(rows[:, :-1], rows[:, 1:], batch_size=16, epochs=epochs, validation_split=0.05)
    return model


if __name__ == "__main__":
    kerasish.utils.set_random_seed(0)
    corpus = Path(sys.argv[1]).read_text() if sys.argv[1:] else "\n".join(topics.values())
    print(train(corpus, epochs=3).sample("The ", 300))

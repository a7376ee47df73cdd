import itertools

import numpy as np
import pytest

import kerasish
from kerasish import TensorSpec, layers, ops
from tests.support import assert_close

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 6, 8)).astype("float32")
REAL = np.array([[0, 0, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1], [1, 1, 1, 1, 0, 0]], bool)
PAIRS = RNG.random((3, 6, 6)) > 0.3
KINDS = {
    "plain": lambda: layers.MultiHeadAttention(2, 4),
    "window": lambda: layers.MultiHeadAttention(2, 4, sliding_window=3, flash_attention=False),
    "rotary": lambda: layers.GroupQueryAttention(
        4, 4, 2, use_gate=True, rotary=layers.RotaryEmbedding(10)
    ),
}


def longer(mask):
    return np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, 2)], constant_values=True)


@pytest.mark.parametrize("cuts", [range(7), (0, 3, 4, 6)])
@pytest.mark.parametrize("masks", ["none", "steps", "pairs", "carried"])
@pytest.mark.parametrize("kind", KINDS)
def test_decoding_in_steps_equals_the_whole_causal_pass(kind, masks, cuts):
    layer = KINDS[kind]()

    def run(steps, widen=np.asarray, **more):
        x = layers.Masking()((X * REAL[..., None])[:, steps]) if masks == "carried" else X[:, steps]
        if masks == "steps":
            more["value_mask"] = widen(REAL)
        elif masks != "none":
            more["attention_mask"] = widen((PAIRS & REAL[:, None])[:, steps])
        return layer(x, x, use_causal_mask=True, **more)

    whole, cache = run(slice(None)), layer.empty_cache(3, 8)
    for start, stop in itertools.pairwise(cuts):
        given, before = cache, np.array(cache)
        y, cache = run(slice(start, stop), longer, cache=given, cache_update_index=start)
        assert_close(y, whole[:, start:stop], 1e-5)
        assert np.array_equal(given, before)


def test_a_cache_without_an_index_is_only_read():
    layer = KINDS["plain"]()
    wanted, weights = layer(X[:, :2], X, value_mask=REAL, return_attention_scores=True)
    _, cache = layer(X[:, :1], X, cache=layer.empty_cache(3, 6), cache_update_index=0)
    assert_close(cache[:, 1], layer.value_dense(X))
    y, scores, same = layer(
        X[:, :2], X * 0, value_mask=REAL, cache=cache, return_attention_scores=True
    )
    for ours, theirs in (y, wanted), (scores, weights), (same, cache):
        assert_close(ours, theirs, 1e-5)


def test_positions_let_a_row_skip_its_padding():
    layer, cache = KINDS["rotary"](), np.zeros((1, 2, 6, 2, 4))
    positions, short = np.cumsum(REAL[1:2], 1), X[1:2, REAL[1]]
    for i in range(6):
        y, cache = layer(
            X[1:2, [i]], X[1:2, [i]], value_mask=REAL[1:2], use_causal_mask=True, cache=cache,
            cache_update_index=i, positions=positions[:, [i]],
        )  # fmt: skip
    assert_close(y[:, 0], layer(short, short, use_causal_mask=True)[:, -1], 1e-5)


def test_a_step_works_in_a_graph_and_in_a_trace():
    layer = KINDS["rotary"]()
    x, cache = kerasish.Input((None, 8)), kerasish.Input((2, 6, 2, 4))
    outputs = layer(x, x, use_causal_mask=True, cache=cache, cache_update_index=0)
    assert [y.shape for y in outputs] == [(None, None, 8), (None, 2, 6, 2, 4)]
    _, filled = kerasish.Model([x, cache], outputs)([X[:, :4], layer.empty_cache(3, 6)])
    step = kerasish.function(
        lambda x, cache, i: layer(x, x, use_causal_mask=True, cache=cache, cache_update_index=i)
    ).get_concrete_function(
        TensorSpec((None, None, 8)), TensorSpec((None, 2, None, 2, 4)), TensorSpec((), "int32")
    )
    assert_close(step(X[:, 4:], filled, 4)[0], layer(X, X, use_causal_mask=True)[:, 4:], 1e-5)
    with pytest.raises(ValueError, match="do not fit"):
        step(X[:, 4:], filled, 5)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"cache_update_index": 6}, "do not fit"),
        ({"cache_update_index": -1}, "do not fit"),
        ({"cache_update_index": 0.5}, "one int"),
        ({"cache": None}, "there is no cache"),
        ({"cache": np.zeros((3, 2, 6, 1, 4))}, "empty_cache"),
        ({"cache_update_index": None, "use_causal_mask": True}, "step is unknown"),
        ({"value_mask": REAL[:, :1]}, "does not keep masks"),
    ],
)
def test_refusals(changes, message):
    given = {"cache": ops.zeros((3, 2, 6, 2, 4)), "cache_update_index": 0} | changes
    with pytest.raises(ValueError, match=message):
        KINDS["plain"]()(X[:, :1], X[:, :1], **given)

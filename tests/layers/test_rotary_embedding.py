import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(2, 7, 3, 16)).astype("float32")
YARN = {"rope_type": "yarn", "original_max_position_embeddings": 64}


def llama_config(rope):
    transformers = pytest.importorskip("transformers")
    return transformers.LlamaConfig(
        hidden_size=64, num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=256,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0} | rope,
        attn_implementation="sdpa",
    )  # fmt: skip


@pytest.mark.parametrize(
    "rope", [{}, {"rope_type": "linear", "factor": 4.0}, YARN | {"factor": 4.0},
             YARN | {"factor": 4.0, "truncate": False, "beta_fast": 4.0}],
)  # fmt: skip
def test_it_turns_as_llama_does(rope):
    config = llama_config(rope)
    import torch
    from transformers.models.llama import modeling_llama as llama

    positions, x = np.array([range(40, 47), [0, 0, 0, 1, 2, 3, 90]]), torch.tensor(X)
    turns = llama.LlamaRotaryEmbedding(config)(x, torch.tensor(positions))
    wanted = llama.apply_rotary_pos_emb(x, x, *turns, unsqueeze_dim=2)[0].numpy()
    options = {k.replace("factor", "scaling_factor"): v for k, v in rope.items()}
    layer = layers.RotaryEmbedding(500, **options)
    assert_close(layer(X, positions=positions), wanted, 1e-4)
    assert_close(layer(X[:1], start_index=40), wanted[:1], 1e-4)
    assert_close(layer(X[:1, :, 0], positions=positions[0]), wanted[:1, :, 0], 1e-4)
    moved = layers.RotaryEmbedding(500, sequence_axis=-1, feature_axis=1, **options)
    assert_close(moved(X.swapaxes(1, 3), positions=positions), wanted.swapaxes(1, 3), 1e-4)


def test_grouped_attention_with_it_is_llamas():
    config = llama_config({})
    import torch
    from transformers.models.llama import modeling_llama as llama

    theirs, x = llama.LlamaAttention(config, 0), torch.tensor(X.reshape(2, 7, 48)).repeat(1, 1, 2)
    x = x[..., :64]
    turns = llama.LlamaRotaryEmbedding(config)(x, torch.arange(7)[None])
    ours = layers.GroupQueryAttention(16, 4, 2, use_bias=False, rotary=layers.RotaryEmbedding(500))
    ours(x, x)
    parts = theirs.q_proj, theirs.k_proj, theirs.v_proj, theirs.o_proj
    for weight, part in zip(ours.weights, parts, strict=True):
        weight.assign(part.weight.detach().T.reshape(weight.shape))
    assert_close(ours(x, x, use_causal_mask=True), theirs(x, turns, None)[0].detach(), 1e-5)


def test_the_other_scalings_follow_their_formulas():
    plain = layers.RotaryEmbedding()
    dynamic = layers.RotaryEmbedding(scaling_factor=2, rope_type="dynamic")
    assert_close(dynamic(X), plain(X, positions=np.arange(7) / 2 ** (16 / 14)), 1e-5)
    assert_close(
        layers.RotaryEmbedding(denominator_dim=32)(X), layers.RotaryEmbedding(100)(X), 1e-5
    )


def test_16_bits_do_not_round_far_positions():
    narrow = layers.RotaryEmbedding(dtype="mixed_bfloat16")
    wanted = layers.RotaryEmbedding()(X, start_index=3001)
    for where in {"start_index": 3001}, {"positions": np.arange(3001.0, 3008, dtype="float32")}:
        assert_close(ops.cast(narrow(X, **where), "float32"), wanted, 0.05)
    attention = layers.MultiHeadAttention(2, 4, rotary=narrow, dtype="mixed_bfloat16")
    x, where = X[:, :, 0], np.arange(3001, 3008)
    y, cache = attention(
        x, x, cache=np.zeros((2, 2, 7, 2, 4)), cache_update_index=0, positions=where
    )
    assert ops.dtype(y) == ops.dtype(cache) == "bfloat16"
    assert ops.all(y == attention(x, x, positions=where * 1.0))


def test_it_is_saved_inside_attention_and_only_then(tmp_path):
    inputs = kerasish.Input((None, 16))
    attention = layers.MultiHeadAttention(2, 4, rotary=layers.RotaryEmbedding(50))
    model = kerasish.Model(inputs, attention(inputs, inputs))
    model.save(tmp_path / "m.keras")
    assert_close(kerasish.models.load_model(tmp_path / "m.keras")(X[:, :, 0]), model(X[:, :, 0]))
    for plain in layers.MultiHeadAttention(2, 4), layers.GroupQueryAttention(4, 2, 1):
        assert "rotary" not in plain.get_config()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: layers.RotaryEmbedding()(X[..., :5]), "even number of features"),
        (lambda: layers.RotaryEmbedding()(X[:, 0, 0]), "For one step"),
        (lambda: layers.RotaryEmbedding()(X, positions=np.zeros((2, 1))), "positions of shape"),
        (lambda: layers.RotaryEmbedding()(X, start_index=np.arange(7)), "one number"),
        (lambda: layers.RotaryEmbedding(rope_type="llama3"), "rope_type"),
        (lambda: layers.MultiHeadAttention(2, 4, rotary=True), "a RotaryEmbedding"),
        (lambda: layers.MultiHeadAttention(2, 4)(X, X, positions=np.arange(7)), "to use positions"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()

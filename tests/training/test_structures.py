"""Losses in nested structures, and batches whose arrays have unequal lengths."""

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from tests.support import assert_close, floats

X, A, B = (floats(np.random.default_rng(seed), 6, 2) for seed in range(3))


def two_heads(lib, pack):
    x = lib.Input((2,))
    heads = [lib.layers.Dense(2, kernel_initializer="ones", name=name)(x) for name in "ab"]
    return lib.Model(x, pack(*heads))


def joint_of(lib):
    def joint(y_true, y_pred):
        (a, b), (p, q) = lib.tree.flatten(y_true), lib.tree.flatten(y_pred)
        return lib.ops.mean((a - p) * (b - q), axis=-1)

    return joint


CASES = {
    "two for one": (lambda a, b: [a, b], lambda f: ["mse", ["mae", "mse"]], [1.0, [2.0, 3.0]]),
    "in a dict": (lambda a, b: {"a": a, "b": b}, lambda f: {"a": ["mae"], "b": "mse"}, None),
    "tuple": (lambda a, b: (a, b), lambda f: [f, ("mse", "mae")], [0.5, (2.0, 3.0)]),
    "dict": (lambda a, b: {"a": a, "b": b}, lambda f: [f, {"b": "mae"}], [0.5, {"b": 3.0}]),
    "deep": (lambda a, b: {"c": (a, b)}, lambda f: {"c": [f, (None, "mae")]}, None),
}


@pytest.mark.parametrize(("pack", "loss", "weights"), CASES.values(), ids=CASES)
def test_nested_losses_train_as_in_keras(keras, pack, loss, weights):
    results = []
    for lib in kerasish, keras:
        model = two_heads(lib, pack)
        model.compile(lib.optimizers.SGD(0.1), loss(joint_of(lib)), weights)
        logs = model.train_on_batch(X, pack(A, B), return_dict=True)
        results.append([logs["loss"], *model.get_weights()])
    assert_close(*results)


def test_a_list_of_losses_for_a_dict_of_outputs_is_refused_when_used():
    model = two_heads(kerasish, pack := CASES["dict"][0])
    model.compile("sgd", ["mse", "mae"])
    with pytest.raises(ValueError, match="has no order"):
        model.fit(X, pack(A, B), verbose=0)


def test_an_own_compute_loss_may_split_one_output_into_several():
    class Split(kerasish.Model):
        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return super().compute_loss(x, y, [y_pred[:, :1], y_pred[:, 1:]], sample_weight)

    model = Split(x := kerasish.Input((2,)), x * 1)
    model.compile("sgd", ["mse", "mae"])
    loss = model.evaluate(X, (X[:, :1] + 2, X[:, 1:] + 3), verbose=0)[0]
    assert_close(loss, 7)


def test_a_mask_with_a_trailing_axis_of_1_counts():
    outputs = ops.convert_to_tensor([1.0, 9.0])
    outputs._keras_mask = ops.convert_to_tensor([[True], [False]])
    gap = type("Gap", (kerasish.Loss,), {"call": lambda self, y_true, y_pred: y_pred - y_true})
    assert_close(gap()(np.zeros(2), outputs), 1)


def test_nested_losses_are_logged_and_saved(tmp_path):
    pack, loss, weights = CASES["dict"]
    model = two_heads(kerasish, pack)
    model.compile("sgd", loss(joint := joint_of(kerasish)), weights)
    logs = model.evaluate(X, pack(A, B), verbose=0, return_dict=True)
    assert_close(logs["loss"], logs["a_b_loss"] / 2 + 3 * logs["b_loss"])
    model.save(tmp_path / "m.keras")
    loaded = kerasish.saving.load_model(tmp_path / "m.keras", {"joint": joint})
    assert loaded.evaluate(X, pack(A, B), verbose=0, return_dict=True) == logs
    with pytest.raises(ValueError, match="different sample weights"):
        model.evaluate(X, pack(A, B), sample_weight=pack(A[:, 0], B[:, 0]))
    model = two_heads(kerasish, CASES["tuple"][0])
    model.compile("sgd", CASES["tuple"][1](joint))
    with pytest.warns(UserWarning, match="saved uncompiled"):
        model.save(tmp_path / "m.keras")
    assert not kerasish.saving.load_model(tmp_path / "m.keras").compiled


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_whole_batch_may_have_unequal_lengths(is_flat):
    queries, table = kerasish.Input((2,)), kerasish.Input((2,))
    scores = layers.Dense(2, use_bias=False, kernel_initializer="identity")(queries)
    scores = ops.matmul(scores, ops.transpose(table))
    model = kerasish.Model([queries, table], ops.reshape(scores, (-1, 1)) if is_flat else scores)
    model.compile(kerasish.optimizers.SGD(0.0), "mse", metrics=["mae"])
    x, wanted = [X[:3], A[:5]], (X[:3] @ A[:5].T).reshape((15, 1) if is_flat else (3, 5))
    assert_close(model.predict_on_batch(x), wanted)
    for run in model.test_on_batch, model.train_on_batch:
        assert_close(run(x, wanted + 2), [4, 2])
        with pytest.raises(ValueError, match="unequal length"):
            run(x, wanted[:1])
        with pytest.raises(ValueError, match="expected the same shape"):
            run(x, wanted[:2])
    assert_close(model.predict(iter([(x,), (x,)]), verbose=0), np.concatenate([wanted] * 2))
    if not is_flat:
        assert_close(model.fit(iter([(x, wanted + 2)]), verbose=0).history["loss"], [4])
    with pytest.raises(ValueError, match="unequal length"):
        model.predict(x)

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from tests.support import assert_close


def test_a_tied_language_model_masks_its_vectors_and_not_its_logits():
    layer, ids = (
        layers.ReversibleEmbedding(6, 3, mask_zero=True),
        kerasish.Input((None,), dtype="int32"),
    )
    vectors = layer(ids)
    model = kerasish.Model(ids, [vectors, layer(vectors, reverse=True)])
    assert model.outputs[1].shape == (None, None, 6) and len(model.weights) == 1
    vectors, logits = model(np.array([[2, 0]]))
    table = layer.get_weights()[0]
    assert_close(logits, (table[[2, 0]] @ table.T)[None])
    assert vectors._keras_mask.tolist() == [[True, False]]
    assert getattr(logits, "_keras_mask", None) is None
    with pytest.raises(ValueError, match="last axis 3"):
        layer(np.ones((1, 4)), reverse=True)


@pytest.mark.parametrize("given, expected", [(None, "bfloat16"), ("float32", "float32")])
def test_the_reverse_has_its_own_dtype(given, expected):
    layer = layers.ReversibleEmbedding(6, 3, reverse_dtype=given, dtype="mixed_bfloat16")
    vectors = layer(np.array([[1]]))
    assert ops.dtype(vectors) == "bfloat16" and ops.dtype(layer(vectors, reverse=True)) == expected
    assert layer(kerasish.Input((3,)), reverse=True).dtype == expected

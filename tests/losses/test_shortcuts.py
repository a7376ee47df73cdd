"""Fused losses, attention and recurrences follow the switch for fast paths."""

from unittest.mock import patch

import numpy as np
import pytest

from kerasish import layers, losses, ops
from kerasish.backend.selection import kernels
from kerasish.base import fast_paths

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f")


@pytest.mark.parametrize("enabled", [True, False])
def test_they_are_taken_only_if_it_is_on_or_they_are_asked_for(monkeypatch, enabled):
    monkeypatch.setattr(fast_paths, "enabled", enabled)

    def takes(owner, name, function):
        with patch.object(owner, name, wraps=getattr(owner, name)) as spy:
            function()
        return spy.called

    loss, x = losses.MeanSquaredError(), ops.convert_to_tensor(X)
    assert takes(loss, "_kerasish_mean", lambda: loss(x * 2, x)) == enabled
    assert float(loss(x * 2, x)) == pytest.approx(np.mean(X**2))
    attention = layers.MultiHeadAttention(2, 2)
    assert takes(kernels, "fused_attention", lambda: attention(x, x)) == enabled
    assert takes(kernels, "fused_recurrence", lambda: layers.LSTM(2)(x)) == enabled
    assert takes(kernels, "fused_recurrence", lambda: layers.LSTM(2, use_cudnn=True)(x))

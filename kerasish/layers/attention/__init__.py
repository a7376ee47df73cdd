"""Attention."""

from kerasish.layers.attention.multi_head import (
    GroupedQueryAttention,
    GroupQueryAttention,
    MultiHeadAttention,
)
from kerasish.layers.attention.single_head import AdditiveAttention, Attention

__all__ = [
    "AdditiveAttention", "Attention", "GroupQueryAttention", "GroupedQueryAttention",
    "MultiHeadAttention",
]  # fmt: skip

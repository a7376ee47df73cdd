"""Scaled dot-product attention, for the op and for the layers."""

from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import fast_paths, settings
from kerasish.base.context import context
from kerasish.base.seeds import Drawn, Seed
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import Shape, Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import draw, is_tracing
from kerasish.ops.arguments import alike
from kerasish.ops.creation import arange
from kerasish.tensors.batch import seed_for_rows
from kerasish.tensors.convert import as_float, as_tensor

__all__ = ["dot_product_attention"]


def may_fuse(is_asked_for: bool = False) -> bool:
    """Nested tapes, and one inside a call, want second derivatives, which fused kernels lack."""
    if not (fast_paths.enabled or is_asked_for or is_tracing()):  # An export keeps them whole.
        return False
    tapes = [tape for tape in context.tapes if not tape.spent]
    return len(tapes) < 2 and not any(tape.is_inside_call for tape in tapes)


def distances(queries: int, keys: int) -> Tensor:
    """How many steps each key lies before each query."""
    return arange(queries)[:, None] - arange(keys)[None, :]


def all_of(*masks: Tensor | None) -> Tensor | None:
    """Where every mask that is not None holds."""
    joined = None
    for mask in masks:
        if mask is not None:
            joined = mask if joined is None else joined & mask
    return joined


def broadcasts(shape: Shape, full: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(may_broadcast(*pair) for pair in pairs)


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Over the last axis. Masked places get exactly 0, even where a whole row is masked."""
    if mask is None:
        return kernels.softmax(scores, scores.ndim - 1)
    dtype = kernels.dtype(scores)
    lowest = kernels.full((), -6e4 if dtype == "float16" else -1e30, dtype)
    weights = kernels.softmax(kernels.where(mask, scores, lowest), scores.ndim - 1)
    return weights * kernels.cast(mask, dtype)


def _heads_first(x: Tensor, heads: int) -> Tensor:
    """With each head repeated for its group, to make `heads` in all."""
    x = kernels.transpose(x, (0, 2, 1, 3))
    batch, groups, *rest = x.shape
    if groups == heads:
        return x
    repeated = kernels.broadcast_to(x[:, :, None], (batch, groups, heads // groups, *rest))
    return kernels.reshape(repeated, (batch, heads, *rest))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool = False,
    dropout: float = 0.0,
    seed: Seed = None,
    fuse: bool = True,
    bias: Tensor | None = None,
    cap: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The result and the weights before dropout, which a fused kernel does not give.

    The tensors are as `kernels.fused_attention` has them.
    """
    queries, keys, heads = query.shape[1], key.shape[1], query.shape[2]
    if causal and mask is not None:
        mask, causal = mask & (distances(queries, keys) >= 0), False
    # A trace cannot renew the seed of a fused kernel.
    if fuse and bias is None and cap is None and may_fuse() and not (dropout and is_tracing()):
        fixed = seed_for_rows(query.shape, seed) if dropout else 0
        fused = kernels.fused_attention(query, key, value, mask, scale, causal, dropout, fixed)
        if fused is not None:
            return fused, None
        seed = Drawn(fixed)
    query, key, value = (_heads_first(x, heads) for x in (query, key, value))
    scores = kernels.matmul(query * scale, kernels.transpose(key, (0, 1, 3, 2)))
    if bias is not None:
        scores = scores + bias
    if cap is not None:
        scores = kernels.unary("tanh", scores / cap) * cap
    kept = weights = masked_softmax(scores, distances(queries, keys) >= 0 if causal else mask)
    if dropout:
        kept = kept * draw(
            "dropout_mask", tuple(kept.shape), dropout, kernels.dtype(kept), seed=seed
        )
    return kernels.transpose(kernels.matmul(kept, value), (0, 2, 1, 3)), weights


def _like_scores(name: str, x: Any, dtype: str, full: Shape) -> Tensor | None:
    if x is None:
        return None
    x = as_tensor(x, dtype)
    if not broadcasts(x.shape, full):
        raise ValueError(
            f"dot_product_attention: got a {name} of shape {tuple(x.shape)}, expected one that "
            f"broadcasts to (batch, heads, queries, keys), which is {full}."
        )
    return kernels.reshape(x, (1,) * (4 - x.ndim) + tuple(x.shape))


@op
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """`softmax(scale * query @ key.T + bias) @ value`, on `(batch, steps, heads, size)` tensors.

    Args:
        query: Of shape `(batch, queries, heads, size)`.
        key, value: Of shape `(batch, keys, heads, size)`, where `value` may have a size of its own.
            They may have fewer heads than `query`, each serving a group.
        bias: Added to the scores. It broadcasts to `(batch, heads, queries, keys)`.
        mask: True where a query may see a key. It broadcasts to `(batch, heads, queries, keys)`. A
            query that sees no key gives zeros.
        scale: By default `1 / sqrt(size)`.
        is_causal: Whether a query sees no later key.
        flash_attention: False keeps to plain matrix products.
        attn_logits_soft_cap: Squeezes the scores into this bound by a tanh.

    >>> query, memory = np.ones((1, 5, 4, 8)), np.ones((1, 7, 2, 8))
    >>> tuple(ops.dot_product_attention(query, memory, memory).shape)
    (1, 5, 4, 8)
    """
    query, key, value = alike(map(as_float, (query, key, value)))
    q, k, v = (tuple(x.shape) for x in (query, key, value))
    if {len(q), len(k), len(v)} != {4} or k[:3] != v[:3] or q[3] != k[3] or q[2] % k[2]:
        raise ValueError(
            f"dot_product_attention: got query {q}, key {k} and value {v}, expected (batch, steps, "
            "heads, size) for each, with one size for query and key, and the query's heads a "
            "multiple of the others'."
        )
    full = q[0], q[2], q[1], k[1]
    return attend(
        query,
        key,
        value,
        _like_scores("mask", mask, "bool", full),
        q[3] ** -0.5 if scale is None else float(scale),
        bool(is_causal),
        fuse=settings.allows_flash_attention(flash_attention),
        bias=_like_scores("bias", bias, kernels.dtype(query), full),
        cap=attn_logits_soft_cap,
    )[0]

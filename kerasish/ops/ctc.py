"""Connectionist temporal classification: label sequences that are not aligned with their frames."""

import heapq
import math
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, shaping
from kerasish.ops.arguments import checked_ids
from kerasish.ops.attention import may_fuse
from kerasish.tensors.convert import as_array, as_float, as_tensor

__all__ = ["ctc_decode", "ctc_loss"]

# Stands for log(0), whose gradients would be NaN.
_NEVER = -1e30


def _logits(owner: str, x: Any, mask_index: int | None) -> tuple[Tensor, int]:
    """Logits of at least float32, and the blank's class."""
    x = as_float(x)
    if x.ndim != 3:
        raise ValueError(
            f"{owner}: got logits of shape {tuple(x.shape)}, expected (batch, frames, classes)."
        )
    classes, blank = x.shape[2], -1 if mask_index is None else mask_index
    if not -classes <= blank < classes:
        raise checks.refuse(owner, "mask_index", mask_index, f"one of the {classes} classes")
    return kernels.cast(x, dtypes.promote(kernels.dtype(x), "float32")), blank % classes


def _lengths(owner: str, name: str, lengths: Any, padded: Tensor) -> Tensor:
    lengths, (batch, most) = as_tensor(lengths), padded.shape[:2]
    if tuple(lengths.shape) not in ((batch,), (batch, 1)):
        raise ValueError(
            f"{owner}: got {name} of shape {tuple(lengths.shape)}, expected ({batch},)."
        )
    return checked_ids(kernels.reshape(lengths, (batch,)), most + 1, owner, name, "")


def _shifted(x: Tensor, by: int, value: float) -> Tensor:
    return kernels.pad(x, [(0, 0), (by, 0)], value)[:, :-by]


def _log_sum(*terms: Tensor) -> Tensor:
    """`logsumexp` of finite terms, in few operations, since it runs for every frame."""
    stacked = kernels.stack(terms)
    peak = kernels.reduce("max", kernels.stop_gradient(stacked), (0,), False)
    total = kernels.reduce("sum", kernels.unary("exp", stacked - peak), (0,), False)
    return peak + kernels.unary("log", total)


@op
@kept_whole("ctc_loss")
def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0
) -> Tensor:
    """For each sample, minus the log-probability of all alignments of its labels to its frames.

    It is infinite where there are too few frames for the labels.

    Args:
        target: Labels of shape `(batch, labels)`, with anything beyond `target_length`.
        output: Logits of shape `(batch, frames, classes)`.
        target_length: How many labels each sample has, of shape `(batch,)`.
        output_length: How many frames each sample has, of shape `(batch,)`.
        mask_index: The blank's class.

    With even odds, 3 of the 4 alignments of two frames spell the one label:

    >>> round(float(ops.exp(-ops.ctc_loss([[1]], np.zeros((1, 2, 2)), [1], [2]))[0]), 3)
    0.75
    """
    owner, labels = "ctc_loss", as_tensor(target)
    logits, blank = _logits(owner, output, mask_index)
    batch, _, classes = logits.shape
    if labels.ndim != 2 or len(labels) != batch:
        raise ValueError(
            f"{owner}: got a target of shape {tuple(labels.shape)}, expected ({batch}, labels)."
        )
    label_counts = _lengths(owner, "target_length", target_length, labels)[:, None]
    frame_counts = _lengths(owner, "output_length", output_length, logits)[:, None]
    labels = elementwise.where(creation.arange(labels.shape[1]) < label_counts, labels, 0)
    labels = checked_ids(labels, classes, owner, "label", "Count the blank among the classes.")
    in_use = (creation.arange(logits.shape[1]) < frame_counts)[..., None]
    log_p = kernels.log_softmax(elementwise.where(in_use, logits, 0), 2)
    counts = label_counts[:, 0], frame_counts[:, 0]
    if may_fuse() and (fused := kernels.fused_ctc(log_p, labels, *counts, blank)) is not None:
        return fused

    # The states are the labels with a blank around each. A path stays, steps, or skips a blank.
    states = kernels.pad(labels[..., None], [(0, 0), (0, 0), (0, 1)], blank)
    states = kernels.reshape(states, (batch, 2 * labels.shape[1]))
    states = kernels.pad(states, [(0, 0), (1, 0)], blank)
    dtype, places = kernels.dtype(logits), creation.arange(states.shape[1])
    skip_cost = kernels.cast(states == _shifted(states, 2, blank), dtype) * _NEVER
    emitted = kernels.clip(kernels.take_along_axis(log_p, states[:, None], 2), _NEVER, None)

    reached = kernels.broadcast_to(kernels.cast(places > 0, dtype) * _NEVER, tuple(states.shape))
    for frame, emission in enumerate(shaping.unstack(emitted, axis=1)):
        stepped, skipped = _shifted(reached, 1, _NEVER), _shifted(reached, 2, _NEVER) + skip_cost
        arrived = _log_sum(reached, stepped, skipped) + emission
        reached = kernels.where(in_use[:, frame], arrived, reached)

    ends = _log_sum(reached, _shifted(reached, 1, _NEVER))
    loss = -kernels.take_along_axis(ends, 2 * label_counts, 1)[:, 0]
    return elementwise.where(loss > -_NEVER / 2, math.inf, loss)


_Path = tuple[tuple[int, ...], float]


def _either(first: float, second: float) -> float:
    return float(np.logaddexp(first, second))


def _best_path(logits: np.ndarray, blank: int, merge_repeated: bool) -> list[_Path]:
    best = logits.argmax(1)
    kept = best != blank
    if merge_repeated:
        kept[1:] &= best[1:] != best[:-1]
    return [(tuple(best[kept]), -logits.max(1).sum())]


def _beam_search(log_p: np.ndarray, blank: int, width: int) -> list[_Path]:
    """The likeliest label sequences, each with the log-probability of its alignments."""
    # For each prefix: its alignments that end in a blank, and those that end in its last label.
    beam: dict[tuple[int, ...], list[float]] = {(): [0.0, -math.inf]}
    for frame in log_p:
        prefixes, (after_blank, after_label) = list(beam), np.array(list(beam.values())).T
        totals = np.logaddexp(after_blank, after_label)
        longer = totals[:, None] + frame
        for i, prefix in enumerate(prefixes):
            if prefix:  # The same label again is a new one only after a blank.
                longer[i, prefix[-1]] = after_blank[i] + frame[prefix[-1]]
        longer[:, blank] = -math.inf
        rows, grown = {prefix: i for i, prefix in enumerate(prefixes)}, {}
        for i, prefix in enumerate(prefixes):
            ending = after_label[i] + frame[prefix[-1]] if prefix else -math.inf
            if prefix and prefix[:-1] in rows:
                place = rows[prefix[:-1]], prefix[-1]
                ending, longer[place] = _either(ending, longer[place]), -math.inf
            grown[prefix] = [totals[i] + frame[blank], ending]
        for flat in np.argsort(-longer, None, kind="stable")[:width].tolist():
            i, label = divmod(flat, len(frame))
            if longer[i, label] > -math.inf:
                grown[*prefixes[i], label] = [-math.inf, longer[i, label]]
        beam = dict(heapq.nlargest(width, grown.items(), lambda item: _either(*item[1])))
    return [(prefix, _either(*ends)) for prefix, ends in beam.items()]


@op
@kept_whole("ctc_decode")
def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    """`(top_paths, batch, frames)` labels, padded with -1, and `(batch, top_paths)` scores.

    A "greedy" score is minus the sum of the chosen logits, and a "beam_search" score a
    log-probability.

    Args:
        inputs: Logits of shape `(batch, frames, classes)`.
        sequence_lengths: How many frames each sample has.
        strategy: "greedy" takes the best class of each frame. "beam_search" sums over alignments.
        beam_width: How many prefixes the beam search keeps.
        top_paths: How many results it gives for each sample. "greedy" has one.
        merge_repeated: Whether a run of one label counts once. The beam search needs True.
        mask_index: The blank's class. None means the last.

    >>> ops.ctc_decode(np.eye(3)[None, [1, 1, 0, 2]], [4])[0].tolist()
    [[[1, 2, -1, -1]]]
    """
    owner = "ctc_decode"
    greedy = checks.choice(owner, "strategy", strategy, ("greedy", "beam_search")) == "greedy"
    most = 1 if greedy else checks.integer(owner, "beam_width", beam_width)
    if checks.integer(owner, "top_paths", top_paths) > most:
        raise checks.refuse(owner, "top_paths", top_paths, f"at most the {most} that are searched")
    if not greedy and not merge_repeated:
        raise checks.refuse(owner, "merge_repeated", merge_repeated, "True for a beam search")
    logits, blank = _logits(owner, inputs, mask_index)
    lengths = as_array(_lengths(owner, "sequence_lengths", sequence_lengths, logits))
    samples = as_array(logits if greedy else kernels.log_softmax(logits, 2)).astype("float64")
    labels = np.full((top_paths, *logits.shape[:2]), -1)
    scores = np.full((len(samples), top_paths), -math.inf)
    for i, (sample, length) in enumerate(zip(samples, lengths, strict=True)):
        if greedy:
            paths = _best_path(sample[:length], blank, merge_repeated)
        else:
            paths = _beam_search(sample[:length], blank, beam_width)
        for rank, (path, score) in enumerate(paths[:top_paths]):
            labels[rank, i, : len(path)], scores[i, rank] = path, score
    return as_tensor(labels, "int32"), as_tensor(scores, kernels.dtype(logits))

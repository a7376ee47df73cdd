"""Kernels for a whole recurrence, attention or loss: oneDNN's, cuDNN's and flash attention."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from kerasish.backend.fused import Recurrence, SlopedLoss
from kerasish.backend.torch import by_hand
from kerasish.backend.torch.arithmetic import constant_on

_RECURRENCES: dict[str, Any] = {
    "tanh": torch.rnn_tanh,
    "relu": torch.rnn_relu,
    "lstm": torch.lstm,
    "gru": torch.gru,
}


def _transposed(matrix: Tensor) -> Tensor:
    # Through a flat view, so that the gradient is copied into order once, not by each user of it.
    return matrix.flatten().view(matrix.shape).t()


def torch_weights(
    kind: Recurrence, kernel: Tensor, recurrent_kernel: Tensor, bias: Tensor | None
) -> list[Tensor]:
    """Two matrices with a row for each unit, then a bias for each."""
    if bias is None:
        bias = kernel.new_zeros(kernel.shape[1])
    biases = bias.unbind() if bias.ndim == 2 else (bias, torch.zeros_like(bias))
    weights = [_transposed(kernel), _transposed(recurrent_kernel), *biases]
    if kind == "gru":  # Keras puts the update gate first, and torch the reset gate.
        gates = (weight.chunk(3) for weight in weights)
        weights = [torch.cat((reset, update, new)) for update, reset, new in gates]
    if kernel.is_cpu:
        return [weight.contiguous() for weight in weights]
    # cuDNN wants them in one block of memory, and warns at every call otherwise.
    parts = torch.cat([w.flatten() for w in weights]).split([w.numel() for w in weights])
    return [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]


def fused_recurrence(
    kind: Recurrence,
    x: Tensor,
    states: Sequence[Tensor],
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
) -> tuple[Tensor, list[Tensor]] | None:
    if not x.numel():
        return None
    weights = torch_weights(kind, kernel, recurrent_kernel, bias)
    # With biases, one layer, no dropout, ready for a backward pass, one direction.
    options = weights, True, 1, 0.0, torch.is_grad_enabled(), False

    def first(states: Sequence[Tensor]) -> Any:
        stacked = [state.unsqueeze(0).contiguous() for state in states]
        return stacked if kind == "lstm" else stacked[0]

    if lengths is None:
        outputs, *last = _RECURRENCES[kind](x, first(states), *options, True)
        return outputs, [state.squeeze(0) for state in last]
    packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    by_length = first([state[packed.sorted_indices] for state in states])
    data, *last = _RECURRENCES[kind](packed.data, packed.batch_sizes, by_length, *options)
    outputs, _ = pad_packed_sequence(
        PackedSequence(data, *packed[1:]), True, total_length=x.shape[1]
    )
    return outputs, [state[0, packed.unsorted_indices] for state in last]


def fused_ctc(
    log_p: Tensor, labels: Tensor, label_counts: Tensor, frame_counts: Tensor, blank: int
) -> Tensor | None:
    if not by_hand.suits(log_p) or not (log_p.numel() and labels.numel()):
        return None
    # torch's gradient is wrong for a blank among the labels, and NaN beside any infinity.
    in_use = torch.arange(labels.shape[1], device=labels.device) < label_counts[:, None]
    if ((labels == blank) & in_use).any() or not frame_counts.all() or not log_p.min() > -1e20:
        return None
    loss = F.ctc_loss(log_p.transpose(0, 1), labels, frame_counts, label_counts, blank, "none")
    return loss if loss.isfinite().all() else None


def loss_slope(kind: SlopedLoss, scores: Tensor, targets: Tensor) -> Tensor | None:
    count = scores.numel()
    if not (scores.is_cpu and count) or targets.requires_grad:
        return None
    errors = scores.sigmoid().sub_(targets) if kind == "binary" else scores - targets
    # In autograd's order, so that the bits are its own.
    if kind == "binary":
        return errors.div_(constant_on(scores.device, scores.dtype, count))
    return errors.mul_(constant_on(scores.device, scores.dtype, 2 / count))


def fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    dropout: float,
    seed: int,
) -> Tensor | None:
    # Flash attention on the CPU has no dropout, and Apple's takes no seed.
    module = torch.get_device_module(query.device) if dropout else None
    generators: Any = getattr(module, "default_generators", ())
    if dropout and not generators:
        return None
    grouped = query.shape[2] != key.shape[2]
    heads_first = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)

    def attend() -> Tensor:
        return F.scaled_dot_product_attention(
            *heads_first, mask, dropout, causal, scale=scale, enable_gqa=grouped
        ).transpose(1, 2)

    if not dropout:
        return attend()
    # The kernel takes no generator, so the device's own is borrowed and put back.
    generator = generators[query.device.index]
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        return attend()
    finally:
        generator.set_state(before)

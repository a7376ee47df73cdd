"""What each of the CPU's own kernels gains: a pass with it, over the same pass without it."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

import kerasish
from kerasish import layers, ops
from kerasish.backend.selection import kernels
from kerasish.backend.torch import nn


def model_pass(shape: tuple[int, ...], *parts: Any) -> Callable[[], object]:
    model = kerasish.Sequential([kerasish.Input(shape[1:]), *parts])
    x = torch.randn(shape, requires_grad=True)
    return lambda: model(x, training=True).square().sum().backward()


def padded_pass() -> Callable[[], object]:
    layer, x = layers.LSTM(64), torch.randn(32, 100, 64, requires_grad=True)
    mask = torch.arange(100) < torch.randint(1, 101, (32, 1))
    return lambda: layer(x, mask=mask, training=True).square().sum().backward()


def image_pass(layer: Any) -> Callable[[], object]:
    x = torch.rand(16, 224, 224, 3)
    return lambda: layer(x, training=True)


def ctc_pass() -> Callable[[], object]:
    logits, labels = torch.randn(32, 200, 30, requires_grad=True), torch.randint(1, 30, (32, 40))
    return lambda: ops.ctc_loss(labels, logits, [40] * 32, [200] * 32).sum().backward()


def without(owner: object, name: str, answer: object = None) -> Any:
    return lambda: mock.patch.object(owner, name, lambda *arguments: answer)


def main() -> None:
    stepped, sequences = without(kernels, "has_stepped_recurrence"), (32, 100, 32)
    text = (32, 200, 64), layers.Conv1D(128, 5), layers.GlobalMaxPooling1D()
    cases = {
        "GRU": (model_pass(sequences, layers.GRU(32)), stepped),
        "GRU that resets before": (
            model_pass(sequences, layers.GRU(32, reset_after=False)),
            stepped,
        ),
        "SimpleRNN": (model_pass(sequences, layers.SimpleRNN(32)), stepped),
        "LSTM with ReLU": (model_pass(sequences, layers.LSTM(32, "relu")), stepped),
        "LSTM with recurrent dropout": (
            model_pass(sequences, layers.LSTM(32, recurrent_dropout=0.2)),
            stepped,
        ),
        "GRU of 512 units": (model_pass((64, 30, 256), layers.GRU(512)), stepped),
        "Convolution and global maximum": (model_pass(*text), without(kernels, "conv_peaks")),
        "Softmax over 3 classes": (
            model_pass((16, 64, 64, 3), layers.Softmax()),
            without(nn, "_has_short_rows"),
        ),
        "LSTM on half padding": (padded_pass(), without(kernels, "unpadded_lstm")),
        "1x1 convolution of few places": (
            model_pass((16, 6, 6, 96), layers.Conv2D(576, 1)),
            without(nn, "_has_few_places"),
        ),
        "RandomRotation": (
            image_pass(layers.RandomRotation(0.1)),
            without(kernels, "sampled_linearly"),
        ),
        "Resizing": (image_pass(layers.Resizing(160, 160)), without(kernels, "resized_linearly")),
        "CTC": (ctc_pass(), without(kernels, "fused_ctc")),
    }
    kernels.prepare_training()
    for name, (run, plainly) in cases.items():
        fast, plain = [], []
        for _ in range(8):
            fast.append(seconds(run))
            with plainly():
                plain.append(seconds(run))
        print(f"| {name} | {min(fast) / min(plain):.2f} |")


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()

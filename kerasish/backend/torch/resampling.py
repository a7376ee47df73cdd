"""Bilinear resampling of channels-last images on the CPU, each in one kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kerasish.backend.torch import by_hand

_PADDINGS = {"constant": "zeros", "nearest": "border", "reflect": "reflection"}
_FEW_VALUES = 1 << 14


def resized_linearly(x: Tensor, height: int, width: int) -> Tensor | None:
    if not (by_hand.suits(x) and x.numel()):
        return None
    resized = F.interpolate(x.permute(0, 3, 1, 2), (height, width), mode="bilinear")
    return resized.permute(0, 2, 3, 1)


def sampled_linearly(x: Tensor, rows: Tensor, columns: Tensor, fill_mode: str) -> Tensor | None:
    if fill_mode not in _PADDINGS or not by_hand.suits(x, rows, columns) or x.numel() < _FEW_VALUES:
        return None
    if x.requires_grad or rows.requires_grad or columns.requires_grad:  # It has no second slope.
        return None
    # The kernel takes places from -1 to 1. That rounds them, and a move by whole pixels is exact.
    if not (rows.frac().abs_() + columns.frac().abs_()).sum((1, 2)).all():
        return None
    count, height, width, _ = x.shape
    grid = torch.stack([(columns + 0.5) * (2 / width), (rows + 0.5) * (2 / height)], -1).sub_(1)
    grid, planes = grid.expand(count, -1, -1, -1), x.permute(0, 3, 1, 2)
    sampled = F.grid_sample(planes, grid, "bilinear", _PADDINGS[fill_mode], align_corners=False)
    return sampled.permute(0, 2, 3, 1).contiguous()

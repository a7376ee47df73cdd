"""Counts the bytes that wait for a backward pass."""

import weakref
from collections import Counter

import torch


class _Saved:
    def __init__(self, x):
        self.x = x.detach()


class PeakOfSaved(torch.autograd.graph.saved_tensors_hooks):
    """`peak` is the most that was saved at once. Each block of memory counts once."""

    def __init__(self):
        super().__init__(self._pack, lambda saved: saved.x)
        self.users, self.peak = Counter(), 0

    def __enter__(self):
        super().__enter__()
        return self

    def _pack(self, x):
        block, saved = (x.untyped_storage().data_ptr(), x.untyped_storage().nbytes()), _Saved(x)
        self.users[block] += 1
        weakref.finalize(saved, self.users.subtract, [block])
        self.peak = max(self.peak, sum(size for _, size in +self.users))
        return saved

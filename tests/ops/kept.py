"""For the tests of loops: counts what torch's history holds for a backward pass."""

import numpy as np
import torch

from tests import support


def assert_close(found, wanted):
    """For a list of tensors, `wanted` may be written as lists of numbers."""
    if isinstance(found, list):
        wanted = [np.array(x) if isinstance(x, list) else x for x in wanted]
    support.assert_close(found, wanted)


def kept_storages(*tensors):
    """Walks torch's own graph, so it sees what any hook would hand back."""
    storages, seen, stack = {}, set(), [x.grad_fn for x in tensors]
    while stack:
        node = stack.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        stack += [earlier for earlier, _ in node.next_functions]
        values = [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
        for value in (*values, getattr(node, "saved_tensors", ())):
            for x in value if isinstance(value, tuple) else (value,):
                if isinstance(x, torch.Tensor):
                    storages[x.untyped_storage().data_ptr()] = x.untyped_storage()
    return list(storages.values())


def kept_bytes(*tensors, least=256):
    return sum(s.nbytes() for s in kept_storages(*tensors) if s.nbytes() >= least)


class Alive:
    """Notes tensors' memory without holding it, and tells how much of it is still in use."""

    def __init__(self):
        self.noted = []

    def __call__(self, x):
        storage = x.untyped_storage()
        self.noted.append(torch.multiprocessing.reductions.StorageWeakRef(storage))
        return x

    def count(self):
        return sum(not reference.expired() for reference in self.noted)

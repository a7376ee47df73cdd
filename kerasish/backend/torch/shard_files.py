"""Sharded tensors on disk, by `torch.distributed.checkpoint`."""

import os
import pickle
import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch.devices import default_device
from kerasish.backend.torch.sharding import mesh
from kerasish.backend.torch.traffic import connected
from kerasish.base import ranks

_RECORDS = "torch.distributed.checkpoint."
# What an index of tensors is made of. `BytesStorageMetadata` is left out: it leads to a pickle.
_PLAIN_DATA = re.compile(
    rf"{_RECORDS}metadata (Metadata(Index)?|(Tensor|Chunk)StorageMetadata|TensorProperties"
    r"|StorageMeta|_MEM_FORMAT_ENCODING)"
    rf"|{_RECORDS}filesystem _StorageInfo"
    r"|torch (Size|b?float(16|32|64))|torch.serialization _get_layout"
)
_PATHS = re.compile(r"pathlib(\._local)? (Posix|Windows)Path")


def _spread(part: Tensor, size: int) -> Any:
    """Without its padding, which depends on the number of processes."""
    from torch.distributed.tensor import DTensor, Shard

    own = part.detach()[: max(size - ranks.rank() * len(part), 0)]
    return DTensor.from_local(own, mesh(), [Shard(0)], shape=torch.Size([size]), stride=(1,))


def save_shards(folder: str, tensors: Mapping[str, tuple[Tensor, int]]) -> None:
    from torch.distributed import checkpoint

    state = {key: _spread(*tensor) for key, tensor in tensors.items()}
    try:
        with connected():
            writer = checkpoint.FileSystemWriter(folder)
            checkpoint.save(state, storage_writer=writer, process_group=mesh().get_group())
    except checkpoint.CheckpointException as error:  # All get it. It is no `Exception`.
        rank, (cause, _) = min(error.failures.items())
        raise OSError(f"Rank {rank} could not write its shards to {folder!r}: {cause}") from None


class _IndexUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if _PATHS.fullmatch(f"{module} {name}"):  # Where it was written, which nothing reads.
            return os.path.join
        if not _PLAIN_DATA.fullmatch(f"{module} {name}"):
            raise ValueError(f"it names {module}.{name}, and loading runs no code from a file")
        found = super().find_class(module, name)
        # A pickle can set the attributes of whatever it names, so it gets no function of torch's.
        return (lambda layout: torch.strided) if name == "_get_layout" else found


class _Reader:
    def __init__(self, folder: str) -> None:
        from torch.distributed import checkpoint

        with open(os.path.join(folder, ".metadata"), "rb") as file:
            self.index = index = _IndexUnpickler(file).load()
        for place in index.storage_data.values():
            if not re.fullmatch(r"__\d+_\d+\.distcp", place.relative_path):
                raise ValueError(f"it names the file {place.relative_path!r}")
            place.transform_descriptors = None
        if {*map(type, index.state_dict_metadata.values())} - {checkpoint.TensorStorageMetadata}:
            raise ValueError("it lists more than tensors")
        self.files = checkpoint.FileSystemReader(folder)
        vars(self.files)["read_metadata"] = lambda *_, **__: index  # Its own is `pickle.load`.

    def size_of(self, key: str) -> int | None:
        entry = self.index.state_dict_metadata.get(key)
        return None if entry is None else entry.size.numel()

    def _fill(self, key: str, target: Tensor) -> None:
        from torch.distributed import checkpoint

        try:
            with warnings.catch_warnings(action="ignore"):  # That no other process takes part.
                checkpoint.load({key: target}, storage_reader=self.files, no_dist=True)
        except checkpoint.CheckpointException as error:
            raise ValueError(repr(error.failures[0][0])) from None

    def whole(self, key: str) -> Tensor:
        entry = self.index.state_dict_metadata[key]
        self._fill(key, values := torch.zeros(entry.size, dtype=entry.properties.dtype))
        return values

    def part(self, key: str) -> Tensor:
        entry = self.index.state_dict_metadata[key]
        size, dtype = entry.size.numel(), entry.properties.dtype
        part = torch.zeros(-(-size // ranks.count()), dtype=dtype, device=default_device())
        self._fill(key, _spread(part, size))
        return part


def shard_reader(folder: str) -> _Reader:
    return _Reader(folder)

"""Categories without a vocabulary, in the buckets that TensorFlow gives them."""

import importlib
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kerasish.base import checks, text
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import family
from kerasish.layers.preprocessing import values
from kerasish.layers.preprocessing.encoding import MODES, Encoder
from kerasish.tensors.convert import as_array

__all__ = ["Hashing"]

Salt = int | Sequence[int] | None


def checked_salt(layer: object, salt: Salt) -> list[int] | None:
    return None if salt is None else list(checks.integers(layer, "salt", salt, 2, least=0))


def _library(layer: object, module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{describe(layer)} needs the package {package} for hashing. Install it with "
            "`pip install 'kerasish[hashing]'`."
        ) from error


def buckets(
    layer: object, items: Iterable[str | bytes | int], count: int, salt: list[int] | None
) -> list[int]:
    """By FarmHash's 64-bit fingerprint, or with a salt by SipHash-2-4. An int is its digits."""
    messages = (x if isinstance(x, bytes) else str(x).encode(errors="surrogatepass") for x in items)
    if salt is None:
        fingerprint = _library(layer, "farmhash", "pyfarmhash").fingerprint64
        return [fingerprint(message) % count for message in messages]
    siphash, key = _library(layer, "siphash24", "siphash24").siphash24, struct.pack("<2Q", *salt)
    return [int.from_bytes(siphash(x, key=key).digest(), "little") % count for x in messages]


@family.register
class Hashing(Encoder, built_in=True):
    """Puts each string or integer in one of `num_bins` buckets, the same on every machine.

    Args:
        mask_value: An input that gets bucket 0 to itself.
        salt: An int or two, for a hash that cannot be predicted without them.
        output_mode: "int", "one_hot", "multi_hot" or "count".
    """

    _kerasish_takes_text = True

    def __init__(
        self,
        num_bins: int,
        mask_value: str | int | None = None,
        salt: Salt = None,
        output_mode: str = "int",
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("dtype") is None and output_mode == "int":
            kwargs["dtype"] = "int64"
        super().__init__(output_mode, MODES, sparse, **kwargs)
        if self.output_mode == "int":
            checks.choice(self, "dtype", self.dtype, ("int32", "int64"))
        if not (mask_value is None or isinstance(mask_value, str) or checks.is_int(mask_value)):
            raise checks.refuse(self, "mask_value", mask_value, "a string, an int or None")
        self.num_bins = checks.integer(self, "num_bins", num_bins)
        self.mask_value, self.salt = mask_value, checked_salt(self, salt)

    @property
    def _width(self) -> int:
        return self.num_bins

    @kept_whole("hashing")
    def call(self, inputs: Tensor) -> Tensor:
        array, mask = as_array(inputs), self.mask_value
        is_text = text.is_text(array)
        if not is_text:
            array = values.integers(self, array)
        if mask is None or self.num_bins == 1:
            ids = buckets(self, array.flat, self.num_bins, self.salt)
        elif is_text != isinstance(mask, str) and array.size and not is_dry_run():
            kind = "a string" if is_text else "an int"
            raise checks.refuse(self, "mask_value", mask, f"{kind}, as its inputs are")
        else:
            masks = {mask, mask.encode()} if isinstance(mask, str) else {mask}
            others = buckets(self, array.flat, self.num_bins - 1, self.salt)
            ids = [0 if x in masks else i + 1 for x, i in zip(array.flat, others, strict=True)]
        return self._encode(np.array(ids, "int64").reshape(array.shape))

"""Categories without a vocabulary, in the buckets that TensorFlow gives them."""

import importlib
import struct
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from kerasish.base import checks, nest, text
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import Nest, Shape, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import Layer, family
from kerasish.layers.preprocessing import values
from kerasish.layers.preprocessing.encoding import MODES, Encoder
from kerasish.layers.shape_checks import wrong_shape
from kerasish.tensors.convert import as_array

__all__ = ["HashedCrossing", "Hashing"]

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


class Hasher(Encoder, built_in=True):
    """Gives ids below `num_bins`.

    Args:
        num_bins: The number of buckets. Different inputs may share one.
    """

    _kerasish_takes_text = True

    def __init__(
        self, num_bins: int, output_mode: str, modes: Sequence[str], sparse: bool, **kwargs: Any
    ) -> None:
        if kwargs.get("dtype") is None and output_mode == "int":
            kwargs["dtype"] = "int64"
        super().__init__(output_mode, modes, sparse, **kwargs)
        if self.output_mode == "int":
            checks.choice(self, "dtype", self.dtype, ("int32", "int64"))
        self.num_bins = checks.integer(self, "num_bins", num_bins)

    @property
    def _width(self) -> int:
        return self.num_bins


@family.register
class Hashing(Hasher, built_in=True):
    """Puts each string or integer in one of `num_bins` buckets, the same on every machine.

    It needs no vocabulary, and its buckets are TensorFlow's. It uses the package `pyfarmhash`, or
    with a salt `siphash24`.

    Args:
        mask_value: An input that gets bucket 0 to itself.
        salt: An int or two, for a hash that cannot be predicted without them.
        output_mode: "int" for the buckets' numbers, "one_hot" for a vector for each, or "multi_hot"
            or "count" for one vector of the last axis.

    >>> ids = layers.Hashing(100, mask_value="")(["cat", "", "cat"]).tolist()
    >>> ids[0] == ids[2], ids[1]
    (True, 0)
    """

    def __init__(
        self,
        num_bins: int,
        mask_value: str | int | None = None,
        salt: Salt = None,
        output_mode: str = "int",
        sparse: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(num_bins, output_mode, MODES, sparse, **kwargs)
        if not (mask_value is None or isinstance(mask_value, str) or checks.is_int(mask_value)):
            raise checks.refuse(self, "mask_value", mask_value, "a string, an int or None")
        self.mask_value, self.salt = mask_value, checked_salt(self, salt)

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


def _joined_fingerprints(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """TensorFlow's FingerprintCat64, on uint64 arrays, whose products wrap around."""
    multiplier = np.uint64(0xC6A4A7935BD1E995)

    def mixed(x: np.ndarray) -> np.ndarray:
        x = x * multiplier
        return x ^ (x >> np.uint64(47))

    return mixed(mixed(first ^ multiplier ^ (mixed(second) * multiplier)))


@family.register
class HashedCrossing(Hasher, built_in=True):
    """Puts each combination of two or more categories in one of `num_bins` buckets.

    It takes a list of columns of strings or integers, all `(batch, 1)`, `(batch,)` or scalars.

    Args:
        output_mode: "int" for the buckets' numbers, or "one_hot" for a vector for each.

    >>> ids = layers.HashedCrossing(1000)([["red", "red", "red"], [1, 2, 1]]).tolist()
    >>> ids[0] == ids[1], ids[0] == ids[2]
    (False, True)
    """

    _kerasish_takes_list = True

    def __init__(
        self,
        num_bins: int,
        output_mode: str = "int",
        sparse: bool = False,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_bins, output_mode, MODES[:2], sparse, name=name, dtype=dtype, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, list | tuple):  # Its items are columns, not the rows of one array.
            inputs = [
                x if hasattr(x, "ndim") and not np.isscalar(x) else values.on_host(self, x)
                for x in inputs
            ]
        return Layer.__call__(self, inputs, *args, **kwargs)

    def compute_output_shape(self, input_shape: Nest) -> Shape:
        if nest.is_shape(input_shape) or isinstance(input_shape, dict) or len(input_shape) < 2:
            raise wrong_shape(self, input_shape, "a list of at least two columns")
        shapes = [tuple(shape) for shape in input_shape]
        rows = {shape[0] for shape in shapes if shape} - {None}
        forms = {(len(shape), *shape[1:]) for shape in shapes}
        if len(rows) > 1 or len(forms) > 1 or not forms <= {(0,), (1,), (2, 1)}:
            raise wrong_shape(self, shapes, "columns of one shape: (batch, 1), (batch,) or ()")
        return self._encoded_shape(shapes[0])

    def _fingerprints(self, array: np.ndarray) -> np.ndarray:
        if text.is_text(array):
            return np.array(buckets(self, array.flat, 2**64, None), "uint64")
        return values.integers(self, array).ravel().astype("uint64")

    @kept_whole("hashed_crossing")
    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        columns = list(map(as_array, inputs))
        hashes = np.array([0xDECAFCAFFE], "uint64")  # TensorFlow's default key.
        for column in columns:
            hashes = _joined_fingerprints(hashes, self._fingerprints(column))
        ids = (hashes % np.uint64(self.num_bins)).astype("int64")
        return self._encode(ids.reshape(columns[0].shape))

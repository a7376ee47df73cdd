"""Checksums by which processes compare what they hold."""

import numpy as np


def digest(data: bytes | np.ndarray) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(data)  # type: ignore[arg-type]

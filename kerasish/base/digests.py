"""Quick checksums, to tell whether data is the same."""

import numpy as np


def digest(data: bytes | np.ndarray) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(data)  # type: ignore[arg-type]

"""A zip member's CRC-32, worked out while the member is written instead of by reading it again."""

import zlib
from concurrent.futures import Executor
from typing import Any

from kerasish.formats.sources import Window

_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31  # With the lowest power of x in the highest bit.
_LARGE = 1 << 20


def _product(a: int, b: int) -> int:
    """Of two polynomials over GF(2), modulo the CRC's."""
    product = 0
    for bit in range(32):
        if a & (_ONE >> bit):
            product ^= b
        b = (b >> 1) ^ (_POLYNOMIAL if b & 1 else 0)
    return product


def joined(first: int, second: int, second_size: int) -> int:
    """The CRC of two byte strings end to end, from theirs: `first * x ** (8 * size) + second`."""
    power = _ONE >> 8
    while second_size:
        if second_size & 1:
            first = _product(first, power)
        power, second_size = _product(power, power), second_size >> 1
    return first ^ second


class ChecksummedWindow(Window):
    """Another thread checksums each large write while it is under way."""

    def __init__(self, file: Any, start: int, pool: Executor) -> None:
        super().__init__(file, start, 0)
        self.pool = pool
        self.known: dict[range, int] = {}

    def write(self, data: Any) -> int:
        start = self.position
        checksum = self.pool.submit(zlib.crc32, data) if len(data) >= _LARGE else None
        try:
            count = super().write(data)
        finally:
            crc = checksum.result() if checksum else None  # The caller may then free `data`.
        stop = start + count
        for overwritten in [span for span in self.known if span.start < stop and start < span.stop]:
            del self.known[overwritten]
        if crc is not None and count == len(data):
            self.known[range(start, stop)] = crc
        return count

    def crc(self) -> int:
        """Of all that has been written. Only what lies between the large writes is read."""
        crc = self.seek(0)
        spans = sorted((s for s in self.known if s.stop <= self.size), key=lambda s: s.start)
        for span in [*spans, range(self.size, self.size)]:
            while self.position < span.start:
                block = self.read(min(span.start - self.position, _LARGE))
                if not block:
                    raise OSError("The file is shorter than what was written to it.")
                crc = zlib.crc32(block, crc)
            crc = joined(crc, self.known.get(span, 0), len(span))
            self.seek(span.stop)
        return crc

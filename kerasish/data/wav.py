"""Reads the samples of a WAV file."""

import struct

import numpy as np

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


def _chunks(content: bytes) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    at = 12
    while at + 8 <= len(content) and not {b"fmt ", b"data"} <= found.keys():
        name, size = struct.unpack_from("<4sI", content, at)
        found[name] = content[at + 8 : at + 8 + size]
        # A stream's writer does not know the size, and states the largest.
        if name == b"data" and len(found[name]) < size < 0x7FFF0000:
            raise ValueError(f"it is cut short, at {len(found[name]):,} of {size:,} bytes")
        at += 8 + size + size % 2
    return found


def decode(content: bytes) -> tuple[np.ndarray, int]:
    """`(samples, channels)` of float32 from -1 to 1, and the samples in a second.

    It takes integers of 8 to 32 bits and floats. Anything else is a ValueError that says why.
    """
    chunks = _chunks(content) if (content[:4], content[8:12]) == (b"RIFF", b"WAVE") else {}
    header, data = chunks.get(b"fmt ", b""), chunks.get(b"data")
    if len(header) < 16 or data is None:
        raise ValueError(f"it is not a WAV file: it starts with {content[:12]!r}")
    kind, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", header)
    kind = int.from_bytes(header[24:26], "little") if kind == _EXTENSIBLE else kind
    if bits not in {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}.get(kind, ()) or not channels * rate:
        raise ValueError(
            f"it has {channels} channels at {rate} Hz in format {kind} with {bits} bits, expected "
            "uncompressed integers or floats. Convert it to 16-bit PCM"
        )
    width = bits // 8
    raw = np.frombuffer(data, "uint8", len(data) - len(data) % (width * channels))
    if kind == _FLOAT:
        samples = raw.view(f"<f{width}")
    else:
        words = np.zeros((len(raw) // width, 4), "uint8")
        words[:, 4 - width :] = raw.reshape(-1, width) ^ (128 if width == 1 else 0)  # 8: unsigned.
        samples = words.view("<i4") / np.float32(2**31)
    return samples.astype("float32").reshape(-1, channels), rate

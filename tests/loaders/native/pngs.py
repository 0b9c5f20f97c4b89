"""PNGs with any filters, depths and chunks."""

import struct
import zlib

import numpy as np

CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
OURS = [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (3, 1), (3, 2), (3, 4), (3, 8), (4, 8), (6, 8)]  # and the bits


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def scanlines(height, width, kind, seed, filters=(0, 1, 2, 3, 4)):
    """Any bytes are some picture. Small differences make the ties that Paeth's filter must break in order."""
    random = np.random.default_rng(seed)
    spread = random.choice([2, 128])
    rows = random.integers(-spread, spread, (height, 1 + -(-width * CHANNELS[kind[0]] * kind[1] // 8)))
    rows[:, 0] = random.choice(filters, height)
    return rows.astype(np.uint8).tobytes()


def written(height, width, kind, seed=0, *, filters=(0, 1, 2, 3, 4), piece=1 << 16, before=b"", after=b"", **given):
    """`kind` is the colour type and the bits. It also takes `packed` data, `colours` and `interlace`."""
    packed = given.get("packed") or zlib.compress(scanlines(height, width, kind, seed, filters), seed % 10)
    palette = np.random.default_rng(seed).bytes(3 * given.get("colours", 1 << min(kind[1], 8)))
    return b"".join(
        [
            b"\x89PNG\r\n\x1a\n",
            chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, kind[1], kind[0], 0, 0, given.get("interlace", 0))),
            chunk(b"PLTE", palette) * (kind[0] == 3) + before,
            *(chunk(b"IDAT", packed[at : at + piece]) for at in range(0, len(packed), piece)),
            after + chunk(b"IEND", b""),
        ]
    )


def with_right_checksums(file):
    parts, at = [file[:8]], 8
    while at + 12 <= len(file) and (stop := at + 12 + int.from_bytes(file[at : at + 4], "big")) <= len(file):
        parts.append(chunk(file[at + 4 : at + 8], file[at + 8 : stop - 4]))
        at = stop
    return b"".join([*parts, file[at:]])

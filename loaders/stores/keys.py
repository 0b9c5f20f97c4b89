"""Turn settings into the 16 bytes that a cache's keys begin with."""

import xxhash


def digest(*parts: object) -> bytes:
    """Of values whose repr is the same in every process."""
    return xxhash.xxh3_128_digest(repr(parts).encode(errors="backslashreplace"))

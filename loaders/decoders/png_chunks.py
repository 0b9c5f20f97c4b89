"""Take the chunks that do not decide the picture out of a PNG."""

from __future__ import annotations

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_NEEDED = (b"tRNS", b"eXIf")  # besides the critical chunks, whose names begin with a capital
_ORIENTATION_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


def without_metadata(data: bytes, *, keep_orientation_texts: bool) -> bytes:
    texts = _ORIENTATION_TEXTS if keep_orientation_texts else ()
    kept, at = [SIGNATURE], len(SIGNATURE)
    while (kind := data[at + 4 : at + 8]).isalpha():
        stop = at + 12 + int.from_bytes(data[at : at + 4], "big")
        if kind[:1].isupper() or kind in _NEEDED or data.startswith(texts, at + 8) or stop > len(data):
            kept.append(data[at:stop])
        at = stop
    return b"".join([*kept, data[at:]])

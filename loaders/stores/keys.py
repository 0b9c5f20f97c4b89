"""Turn settings into what a cache's keys begin with. A change here loses the stored entries."""

from typing import Any

import xxhash

from ..pipeline.preprocess import Preprocess


def digest(*parts: object) -> bytes:
    """Of values whose repr is the same in every process."""
    return xxhash.xxh3_128_digest(repr(parts).encode(errors="backslashreplace"))


def decoder_name(decoder: str) -> str:
    """Decoders with the same bytes share their entries."""
    return "pillow" if decoder == "pillow" else "turbo"


def settings_of(preprocess: Preprocess, *, with_values: bool = True) -> list[tuple[str, Any]]:
    """An option that was added later is left out at its default, so that stored keys stay the same."""
    added = [
        name for name in ("crop_fraction", "crop_rounding") if getattr(preprocess, name) != getattr(Preprocess, name)
    ]
    names = ["size", "fit", "interpolation", *added, *("mean", "std", "dtype", "memory_format") * with_values]
    return [*((name, getattr(preprocess, name)) for name in names), *preprocess._decode_with().fingerprint]


def pixel_words(preprocess: Preprocess, **instead: str | None) -> str:
    """What decides its levels, as in `8 x 8, crop, bilinear, exif=True, draft=False`.

    `instead` gives other words for a setting, or None to leave it out.
    """
    words = (instead.get(name, _word(name, value)) for name, value in settings_of(preprocess, with_values=False))
    return ", ".join(filter(None, words))


def _word(name: str, value: Any) -> str:
    return "{} x {}".format(*value) if name == "size" else value if isinstance(value, str) else f"{name}={value}"

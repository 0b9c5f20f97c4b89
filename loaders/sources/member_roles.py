"""Decide which members of an archive are pictures, and which only go with one, as masks and labels do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .columns import NOT_PICTURES
from .folder import EXTENSIONS
from .member_list import field_of


class Roles(NamedTuple):
    """A flag for each member."""

    picture: np.ndarray
    mask: np.ndarray
    stands_alone: np.ndarray  # as `shot 2.5.jpg` does beside `shot 2.jpg`, whose key and label it does not share


def middle_of(suffix: str) -> str:
    """`seg` for `1.seg.png`."""
    return field_of(suffix).rpartition(".")[0]


def roles_of(title: str, suffixes: list[str], keys: np.ndarray, kinds: np.ndarray, image: str | None) -> Roles:
    """`keys` and `kinds` have each member's key, and its place in `suffixes`, which are in lower case."""
    middles = list(map(middle_of, suffixes))
    key_count = int(keys.max(initial=-1)) + 1

    def flags(of_kinds: list[bool]) -> np.ndarray:
        return np.array(of_kinds, bool)[kinds]

    def in_sample(members: np.ndarray) -> np.ndarray:
        return np.bincount(keys[members], minlength=key_count)[keys]

    images = [f".{suffix}".endswith(EXTENSIONS) for suffix in suffixes]
    candidate = flags([f".{suffix}".endswith(f".{image}") for suffix in suffixes] if image else images)
    plain = candidate & flags([suffix == image if image else "." not in suffix for suffix in suffixes])
    has_plain = in_sample(plain) > 0

    # `1.seg.png` beside `1.jpg` is its mask, but `cat.1.jpg` and `cat.2.jpg` are two pictures.
    beside = np.bincount(kinds[candidate & ~plain & has_plain], minlength=len(suffixes))[kinds]
    of_images = {middle for middle, is_image in zip(middles, images, strict=True) if is_image and middle}
    of_others = {middle for middle, is_image in zip(middles, images, strict=True) if not is_image}
    is_word = flags([middle[:1].isalpha() for middle in middles])
    says_mask = is_word & flags([any(word in middle for word in NOT_PICTURES) for middle in middles])
    is_usual = 2 * beside > plain.sum()
    is_view = is_usual & (beside > 1) & flags([middle not in of_others for middle in middles])
    mask = (beside > 0) & (says_mask | is_view | (is_word & (is_usual | ((beside > 1) & bool(image)))))
    picture = candidate & ~mask

    shared = flags([not is_image and middle not in of_images for middle, is_image in zip(middles, images, strict=True)])
    in_doubt = (in_sample(picture) > 1) & (plain | (~has_plain & (in_sample(shared | says_mask) > 0)))
    if not image:
        in_doubt &= (in_sample(plain) > 1) | ~has_plain
    if 2 * (in_doubt & picture & ~(plain & bool(image))).sum() > picture.sum():
        names = sorted({suffixes[kind] for kind in np.unique(kinds[picture])})[:5]
        raise ValueError(f"The samples of {title} have several images each: {names}. Choose with image=.")
    return Roles(picture, mask, picture & ~plain & has_plain)

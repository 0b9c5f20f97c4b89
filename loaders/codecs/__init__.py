"""Decoders, by name. Each turns an image's bytes into one [3, H, W] output."""

from .decoder import Decoder
from .native import NativeDecoder
from .pillow import PillowDecoder
from .turbo import TurboDecoder

DECODERS: dict[str, type[Decoder]] = {"pillow": PillowDecoder, "turbo": TurboDecoder, "native": NativeDecoder}

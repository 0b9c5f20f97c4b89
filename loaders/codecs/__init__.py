"""From a file's bytes to pixels. Nothing past this package knows the format."""

DECODERS = ("pillow", "turbo", "native")  # of JPEGs: Pillow, libjpeg-turbo, and our C with libjpeg-turbo behind it

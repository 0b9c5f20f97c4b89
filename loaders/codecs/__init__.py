"""From a file's bytes to pixels. Nothing past this package knows the format."""

# Pillow; libjpeg-turbo for JPEGs; and our own way with JPEG, PNG and WebP. Each has those before it to fall back on.
DECODERS = ("pillow", "turbo", "native")

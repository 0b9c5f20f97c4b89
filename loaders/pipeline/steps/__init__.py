"""The steps of a compiled transform. Each is plain data, and draws its parameters for one image at a time."""

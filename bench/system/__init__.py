"""The machine, its processes and its ranks."""

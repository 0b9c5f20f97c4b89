"""Data sets, and the jobs that load a batch from them."""

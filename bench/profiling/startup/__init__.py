"""This folder goes first on the job's PYTHONPATH, so that Python runs its `sitecustomize` at start."""

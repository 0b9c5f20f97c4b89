"""Threads and processes that run a job, and the buffers that they fill."""

"""Measure a copy of a job's loader, as it is and with changes. This runs in a process of the job's own Python."""

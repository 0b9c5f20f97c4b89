"""The work of `loaderbench extract`. docs/reference/stored-formats.md describes what it writes."""

"""The work of `loaderbench extract`. docs/extract.md describes what it writes."""

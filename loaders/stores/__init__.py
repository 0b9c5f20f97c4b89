"""What the caches keep on disk. docs/reference/stored-formats.md describes the formats."""

"""What the caches keep on disk. docs/caches.md describes the formats."""

"""Time loaders in interleaved rounds, and write raw samples."""

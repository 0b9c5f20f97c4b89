"""`loaders.create`: our own order, seeds, shards and handling of bad files, on any strategy."""

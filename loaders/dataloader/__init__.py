"""`loaders.DataLoader`: torch's DataLoader, with its own iterators and workers, which finds our fast path by itself."""

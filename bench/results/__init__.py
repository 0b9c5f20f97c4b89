"""The stored samples, and their statistics."""

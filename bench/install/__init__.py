"""What `make` runs to set up an environment. Nothing is installed yet, so this needs only the standard library."""

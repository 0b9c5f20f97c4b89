"""Where images are kept. A source gives each one's bytes, name and stamp, and nothing past it opens a path."""

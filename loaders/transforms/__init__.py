"""What is done to a picture, declared as data."""

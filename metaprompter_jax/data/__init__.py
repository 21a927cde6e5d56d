"""Examples, episodes and the public datasets."""

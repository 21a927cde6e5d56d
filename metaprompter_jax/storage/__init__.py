"""The one way to write a file or a saved folder, and the cache's place on disk."""

"""Getting a classifier into service: its export, and the server."""

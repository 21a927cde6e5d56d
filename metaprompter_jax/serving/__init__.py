"""The HTTP server for a classifier, and the parts of it that the labelling page shares."""

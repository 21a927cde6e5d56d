"""Public datasets, users' files and episode sampling."""

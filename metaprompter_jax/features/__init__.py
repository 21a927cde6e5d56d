"""Texts to features: batching and caches."""

"""Meta-training and meta-testing."""

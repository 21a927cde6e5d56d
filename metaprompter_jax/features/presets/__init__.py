"""Each preset's way from tokens to features."""

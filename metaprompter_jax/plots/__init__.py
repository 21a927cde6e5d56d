"""Figures. Each function returns a Matplotlib figure, and leaves pyplot alone."""

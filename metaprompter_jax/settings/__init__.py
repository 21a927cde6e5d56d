"""Every setting, declared once with its default, limits and help. None of this needs JAX."""

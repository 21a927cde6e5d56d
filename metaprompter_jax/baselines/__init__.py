"""The systems that the papers compare with, one to a module."""

"""From a text to an answer, in NumPy. The classifiers call it, and an export copies it."""

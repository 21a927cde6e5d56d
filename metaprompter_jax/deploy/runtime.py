"""Opens an export with this package's own code. It loads no JAX, and none of the folder's code."""

from metaprompter_jax.runtime.classifier import Classifier

__all__ = ["Classifier"]

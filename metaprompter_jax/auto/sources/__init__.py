"""Each source of features is one module, and one entry here. The first is always used."""

from metaprompter_jax.auto.sources.base import Source
from metaprompter_jax.auto.sources.mask import MaskSource
from metaprompter_jax.auto.sources.pool import PoolSource
from metaprompter_jax.auto.sources.sentences import SentenceSource

# Saved folders have these names.
SOURCES: dict[str, type[Source]] = {
    "sentence": SentenceSource,
    "mask": MaskSource,
    "pool": PoolSource,
}

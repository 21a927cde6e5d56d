"""Each source of features is one module, and one entry here. Those that can lead come first."""

from metaprompter_jax.auto.sources.base import Source
from metaprompter_jax.auto.sources.entailment import EntailmentSource
from metaprompter_jax.auto.sources.lexical import LexicalSource, OpeningSource
from metaprompter_jax.auto.sources.mask import MaskSource
from metaprompter_jax.auto.sources.pool import PoolSource
from metaprompter_jax.auto.sources.sentences import SecondSentenceSource, SentenceSource
from metaprompter_jax.auto.sources.students import SmallSource, TinySource

# Saved folders have these names.
SOURCES: dict[str, type[Source]] = {
    "sentence": SentenceSource,
    "second": SecondSentenceSource,
    "mask": MaskSource,
    "pool": PoolSource,
    "lexical": LexicalSource,
    "opening": OpeningSource,
    "entailment": EntailmentSource,
    "small": SmallSource,
    "tiny": TinySource,
}

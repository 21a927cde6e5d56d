"""What the figures in `plots.embeddings` and `plots.pool` show of labelled texts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.data.examples import Label
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.tasks import tokenize
from metaprompter_jax.methods.maml import encode_support
from metaprompter_jax.methods.pool import PromptPool, attention
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.models.backbone import Backbone, reload_backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Sampling
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.text.labels import WordsByLabel, check_label_words, words_for
from metaprompter_jax.text.packing import Shape, pack
from metaprompter_jax.training.pools import load_pool
from metaprompter_jax.training.setup import Setup
from metaprompter_jax.training.splits import Data, read_data

_states_below = TunedJit(Encoder.states_below, static_argnums=2)


class EmbeddedTask(NamedTuple):
    """The first three arguments of `plot_embeddings`."""

    spaces: dict[str, tuple[Float[jax.Array, "texts size"], Float[jax.Array, "classes size"]]]
    class_ids: Int[np.ndarray, " texts"]
    classes: list[Label]


def embed_task(
    verbalizers: Mapping[str, Verbalizer],
    input: Data,
    model: PathLike | None = None,
    **settings: Any,
) -> EmbeddedTask:
    """Embeds the queries and labels of `meta_test`'s first task, as each verbalizer sees them."""
    sampling, examples = Sampling.take(settings), read_data(input, settings)
    if (preset := settings.get("preset") or "frozen") != "frozen":
        raise InputError(f"embed_task uses the frozen model, not preset={preset!r}.")
    setup = Setup(
        {"test": examples}, ["test"], sampling, settings | {"preset": preset}, model=model
    )
    [episode] = setup.episodes("test", 1)
    task = jax.tree.map(lambda part: part[0], setup.builders["test"]([episode]))
    support = encode_support(setup.preset.learner, None, setup.backbone.encoder, task, None)
    spaces = {
        name: verbalizer.embed(verbalizer.fit(support), task.query.batch)
        for name, verbalizer in verbalizers.items()
    }
    classes = [examples.classes[index] for index in episode.classes]
    return EmbeddedTask(spaces, task.query.targets.argmax(-1), classes)


class PoolByTopic(NamedTuple):
    topics: list[Label]
    attention: Float[np.ndarray, "topics prompts"]
    """The mean over each topic's texts."""
    cosines: Float[np.ndarray, "topics prompts length"]
    """Between a topic's words and each prompt token, in the space where the prompt enters."""


def inspect_pool(
    pool: PathLike,
    input: Data,
    label_words: WordsByLabel | None = None,
    model: PathLike | None = None,
) -> PoolByTopic:
    """Measures how each topic of `input` uses the prompts of `pool`, a folder from `meta_train`."""
    saved, examples = load_pool(pool), read_data(input, {})
    if not isinstance(saved.pool, PromptPool):
        raise InputError(f"{pool} holds the baseline {saved.recipe.preset!r}, not a pool.")
    check_label_words(label_words, examples.classes)
    backbone, depth = reload_backbone(saved.model, model), saved.recipe.depth
    encoder = backbone.encoder

    tokens = tokenize(backbone.tokenizer, saved.recipe, examples.texts)
    queries = jnp.asarray(mask_features(encoder, tokens))
    weights = jax.vmap(attention, (None, 0))(saved.pool, queries)
    means = [weights[examples.class_ids == i].mean(axis=0) for i in range(len(examples.classes))]

    prompts = encoder.norm_below(depth)(saved.pool.values) if depth else saved.pool.values
    topics = _topic_vectors(backbone, words_for(examples.classes, label_words), depth)
    cosines = np.einsum("th,plh->tpl", unit(topics), unit(prompts))
    return PoolByTopic(examples.classes, np.stack(means), cosines)


def _topic_vectors(
    backbone: Backbone, words: list[list[str]], depth: int
) -> Float[jax.Array, "topics hidden"]:
    """Averages each topic's word embeddings, or its states below the top `depth` layers."""
    tokenizer, encoder = backbone.tokenizer, backbone.encoder
    pieces = [tokenizer.word_pieces(" ".join(name))[: tokenizer.max_tokens - 2] for name in words]
    texts = [Tokens(np.array([tokenizer.start_id, *ids, tokenizer.end_id]), 0, 0) for ids in pieces]
    lengths = [len(text.ids) for text in texts]
    packed = pack(texts, Shape(sum(lengths), len(texts), max(lengths)))
    states = _states_below(encoder, packed, depth) if depth else encoder.word_vectors(packed.ids)
    by_topic = np.split(np.asarray(states), np.cumsum(lengths)[:-1])
    return jnp.stack([topic[1:-1].mean(axis=0) for topic in by_topic])

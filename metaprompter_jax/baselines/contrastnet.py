"""ContrastNet (Chen, Zhang, Mao and Xu, AAAI 2022): the whole model, tuned by contrastive losses.

A text is the last layer at its first token.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.baselines.metaprompting import MetaPrompting, WholeModel
from metaprompter_jax.baselines.unprompted import Unprompted, episode_rng, in_float32, split_sides
from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.methods.maml import Key, Learner, Task
from metaprompter_jax.methods.verbalizers import Features, LogProbs
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.presets import PRESETS

_TEXTS = 2  # Unlabelled texts that a step contrasts with their edited copies.
_TASKS = 2  # The same for 1-shot tasks.
_CLASS_TEMPERATURE = 5.0
_TEXT_TEMPERATURE = 7.0
_TASK_TEMPERATURE = 3.0
_FIRST_CLASS_SHARE = 0.95  # The weight of the loss by class. The loss by text gets the rest.
_FADING_STEPS = 10_000  # Over which that weight falls to zero.
_TASK_SHARE = 0.1  # The weight of the loss by task.
_EDITED_SHARE = 0.1  # Of a copy's tokens.


def contrastive_loss(
    features: Features, groups: Int[Array, " texts"], temperature: float
) -> Float[Array, ""]:
    """Averages -log softmax_j(x_i·x_j / temperature) over each text's partners j in its group."""
    is_other = ~jnp.eye(len(features), dtype=bool)
    is_positive = is_other & (groups[:, None] == groups[None])
    log_probs = jax.nn.log_softmax(features @ features.T / temperature, where=is_other)
    return -jnp.mean(jnp.where(is_positive, log_probs, 0).sum(axis=1) / is_positive.sum(axis=1))


def edited(text: Tokens, rng: np.random.Generator) -> Tokens:
    """Swaps or deletes a tenth of a text's tokens, in place of a paraphrase."""
    inner = text.ids[1:-1].copy()
    if len(inner) < 2:
        return text
    count = max(1, round(_EDITED_SHARE * len(inner)))
    chosen = rng.choice(len(inner), 2 * count, replace=False)
    if rng.random() < 0.5:
        inner[chosen] = inner[chosen[::-1]]
    else:
        inner = np.delete(inner, chosen[:count])
    return text._replace(ids=np.concatenate([text.ids[:1], inner, text.ids[-1:]]))


class ContrastNet(Unprompted, MetaPrompting):
    settings = PRESETS["contrastnet"]
    batch = MetaPrompting.side_batch

    @staticmethod
    @in_float32
    def predict(
        learner: Learner, model: WholeModel, encoder: Encoder, task: Task, key: Key
    ) -> LogProbs:
        features = learner.features(model, encoder, task.support.batch, key)
        (support, queries, _), targets = split_sides(task, features), task.support.targets
        means = targets.T @ support / targets.sum(axis=0)[:, None]
        return jax.nn.log_softmax(queries @ means.T)

    @staticmethod
    @in_float32
    def loss(
        learner: Learner, model: WholeModel, encoder: Encoder, task: Task, key: Key
    ) -> Float[Array, ""]:
        features = learner.features(model, encoder, task.support.batch, key)
        support, queries, others = split_sides(task, features)
        classes = jnp.concatenate([task.support.targets, task.query.targets]).argmax(axis=1)
        by_class = contrastive_loss(jnp.vstack([support, queries]), classes, _CLASS_TEMPERATURE)
        texts, tasks = jnp.split(others.reshape(2, -1, others.shape[1]), [_TEXTS], axis=1)
        task_means = tasks.reshape(2, _TASKS, -1, others.shape[1]).mean(axis=2)
        share = _FIRST_CLASS_SHARE * jnp.maximum(1 - (task.step - 1) / _FADING_STEPS, 0)
        return (
            share * by_class
            + (1 - share) * _against_copies(texts, _TEXT_TEMPERATURE)
            + _TASK_SHARE * _against_copies(task_means, _TASK_TEMPERATURE)
        )

    def other_texts(self, episode: Episode) -> list[Tokens]:
        """Draws the unlabelled texts and the 1-shot tasks, and then an edited copy of each text."""
        rng, class_ids = episode_rng(episode), self.corpus.class_ids
        rows = list(rng.choice(len(class_ids), _TEXTS, replace=False))
        for _ in range(_TASKS):
            classes = rng.choice(class_ids.max() + 1, len(episode.classes), replace=False)
            rows += [rng.choice(np.flatnonzero(class_ids == index)) for index in classes]
        texts = list(map(self.corpus.tokens, rows))
        return texts + [edited(text, rng) for text in texts]


def _against_copies(pairs: Float[Array, "2 count hidden"], temperature: float) -> Float[Array, ""]:
    return contrastive_loss(jnp.vstack(pairs), jnp.tile(jnp.arange(pairs.shape[1]), 2), temperature)

"""MetaPrompting and fine-tuning: the backbone is trained too, so nothing can be cached."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.features.presets.paper import Paper, PromptBatch, prompted_features
from metaprompter_jax.methods.maml import Key
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.tuned import named_weights, with_weights
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Recipe, Schedule
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.text.labels import LabelPieces


class WholeModel(NamedTuple):
    """One prompt for all texts, which may be empty, and every weight by its name."""

    prompt: Float[Array, "length hidden"]
    weights: dict[str, Array]

    @classmethod
    def of(cls, encoder: Encoder, prompt: Float[Array, "length hidden"]) -> "WholeModel":
        return cls(prompt, named_weights(encoder, _name))

    def encoder(self, like: Encoder) -> Encoder:
        return with_weights(like, self.weights, _name)


def whole_model_features(
    model: WholeModel, like: Encoder, batch: PromptBatch, key: Key
) -> Float[Array, "texts hidden"]:
    # A pool of one gives every text the same prompt, whatever its key.
    pool = PromptPool(jnp.zeros((1, like.config.hidden)), model.prompt[None])
    return prompted_features(pool, model.encoder(like), batch, key)


class MetaPrompting(Paper):
    """With an empty prompt, this is the `finetune` preset."""

    settings = PRESETS["metaprompting"]
    features = staticmethod(whole_model_features)
    memory_share = 0.5  # The weights' gradients need each dense layer's input as well.

    @staticmethod
    def head(trainable: WholeModel, encoder: Encoder) -> Encoder:
        return trainable.encoder(encoder)

    def start(self, pieces: LabelPieces, seed: int) -> WholeModel:
        prompt = super().start(pieces, seed).values.reshape(-1, self.encoder.config.hidden)
        return WholeModel.of(self.encoder, prompt)

    @staticmethod
    def rates(schedule: Schedule) -> WholeModel:
        return WholeModel._make([schedule.outer_rate, schedule.model_rate])

    @staticmethod
    def stored(trainable: WholeModel) -> dict[str, Any]:
        return trainable.weights | {"prompt": trainable.prompt}

    @staticmethod
    def restore(arrays: Arrays, recipe: Recipe) -> WholeModel:
        weights = {name: jnp.asarray(array) for name, array in arrays.items()}
        return WholeModel(weights.pop("prompt"), weights)

    def expect(self, texts: Iterable[Tokens]) -> None:
        pass

    def _queries(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
        return np.zeros((len(texts), self.encoder.config.hidden), np.float32)


def _name(path: tuple[Any, ...]) -> str:
    """Names a weight, such as `layers.0.query.kernel`. A path's last part is Flax's wrapper."""
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")

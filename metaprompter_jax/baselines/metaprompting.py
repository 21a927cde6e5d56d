"""The backbone is trained too, so nothing that it computes can be cached."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.features.presets.paper import InputPrompting, PromptBatch, prompted_features
from metaprompter_jax.methods.maml import Key
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.settings import Caching, Recipe
from metaprompter_jax.text.tokenizer import Tokens


class WholeModel(NamedTuple):
    """One prompt for all texts, which may be empty, and every weight by its name."""

    prompt: Float[Array, "length hidden"]
    weights: dict[str, Array]

    @classmethod
    def of(cls, encoder: Encoder, prompt: Float[Array, "length hidden"]) -> "WholeModel":
        return cls(prompt, {_name(path): w for path, w in jax.tree.leaves_with_path(encoder)})

    def encoder(self, like: Encoder) -> Encoder:
        return jax.tree.map_with_path(lambda path, _: self.weights[_name(path)], like)


def whole_model_features(
    model: WholeModel, like: Encoder, batch: PromptBatch, key: Key
) -> Float[Array, "texts hidden"]:
    # A pool of one gives every text the same prompt, whatever its key.
    pool = PromptPool(jnp.zeros((1, like.config.hidden)), model.prompt[None])
    return prompted_features(pool, model.encoder(like), batch, key)


class WholeModelPrompting(InputPrompting):
    """The way from tokens to features for the `finetune` and `metaprompting` presets."""

    @staticmethod
    def feature_function(second_order: bool) -> Callable[..., Array]:
        return whole_model_features

    def __init__(
        self, backbone: Backbone, recipe: Recipe, caching: Caching, second_order: bool = False
    ) -> None:
        super().__init__(backbone, recipe, caching, second_order)
        # The weights' gradients need each dense layer's input as well.
        self._memory /= 2

    def expect(self, texts: Iterable[Tokens]) -> None:
        pass

    def _queries(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
        return np.zeros((len(texts), self._encoder.config.hidden), np.float32)


def _name(path: tuple[Any, ...]) -> str:
    """Such as `layers.0.query.kernel`. The path's last part is Flax's wrapper."""
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")

"""BERT, and the families that differ from it only in how they mark positions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Int, PRNGKeyArray

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.cross_encoder import CrossEncoder
from metaprompter_jax.models.encoder import Encoder, Prompts, Transformer
from metaprompter_jax.models.layer import Bias, States, embedding
from metaprompter_jax.models.weights import Family
from metaprompter_jax.text.packing import PackedTexts


def bert_config(config: Mapping[str, Any], first_position: int = 0) -> EncoderConfig:
    """Reads a model's shape from its Hugging Face configuration."""
    return EncoderConfig(
        vocabulary=config["vocab_size"],
        hidden=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        intermediate=config["intermediate_size"],
        positions=config["max_position_embeddings"],
        first_position=first_position,
        token_types=config["type_vocab_size"],
        epsilon=config["layer_norm_eps"],
        hidden_dropout=config["hidden_dropout_prob"],
        attention_dropout=config["attention_probs_dropout_prob"],
    )


def roberta_config(config: Mapping[str, Any]) -> EncoderConfig:
    """Reads RoBERTa's shape. Its positions are numbered from just after the padding id."""
    return bert_config(config, config["pad_token_id"] + 1)


BERT = Family(
    title="BERT",
    language=Encoder,
    sentence=Transformer,
    config=bert_config,
    required={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    renamed={
        r"^(bert|roberta)\.": "",
        r"\.gamma$": ".weight",
        r"\.beta$": ".bias",
        r"^lm_head\.dense\.": "cls.predictions.transform.dense.",
        r"^lm_head\.layer_norm\.": "cls.predictions.transform.LayerNorm.",
        r"^lm_head\.": "cls.predictions.",
    },
    tied={
        "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
    ignored=(
        r"(pooler\.dense|cls\.seq_relationship)\.(weight|bias)"
        r"|embeddings\.(position|token_type)_ids"
    ),
    modules={
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "layers": "encoder.layer",
        "head_dense": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
        "head_bias": "cls.predictions",
    },
    layer_modules={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    head=r"cls\.predictions\.",
)
# BERT's own entailment models mark the hypothesis by a token type, which `Tokens` do not have.
ROBERTA = dataclasses.replace(
    BERT,
    title="RoBERTa",
    entailment=CrossEncoder,
    config=roberta_config,
    modules={**BERT.modules, "pooler": "classifier.dense", "verdicts": "classifier.out_proj"},
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, title="XLM-RoBERTa")


class MpNet(Transformer):
    """RoBERTa with no token types, and an attention bias for the distance between tokens."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.distances = embedding(32, config.heads, rngs)

    def all_states(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> list[States]:
        by_distance = self.distances(jnp.asarray(distance_buckets(packed.grid.shape[1])))
        return super().all_states(packed, prompts, key, by_distance.transpose(2, 0, 1)[None])


def distance_buckets(width: int) -> Int[np.ndarray, "width width"]:
    """Buckets distances: one each below 8, then two a doubling, and 16 more for later keys."""
    ahead = np.arange(width)[None] - np.arange(width)[:, None]
    far = 2 + np.floor(np.log2(np.maximum(ahead**2, 1))).astype(int)
    return np.where(np.abs(ahead) < 8, np.abs(ahead), np.minimum(far, 15)) + 16 * (ahead > 0)


MPNET = dataclasses.replace(
    BERT,
    title="MPNet",
    language=None,
    sentence=MpNet,
    config=lambda config: roberta_config({**config, "type_vocab_size": 0}),
    renamed={
        **BERT.renamed,
        r"^mpnet\.": "",
        r"attn\.q\.": "self.query.",
        r"attn\.k\.": "self.key.",
        r"attn\.v\.": "self.value.",
        r"attn\.o\.": "output.dense.",
        r"attention\.LayerNorm": "attention.output.LayerNorm",
    },
    modules={**BERT.modules, "distances": "encoder.relative_attention_bias"},
)

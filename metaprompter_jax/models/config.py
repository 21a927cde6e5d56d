"""The shape of a model, read from a Hugging Face configuration."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from metaprompter_jax.errors import InputError

SUPPORTED = "BERT, RoBERTa and XLM-RoBERTa checkpoints with a masked-word head, and GPT-2"


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The defaults are BERT-base's."""

    vocabulary: int = 30522
    hidden: int = 768
    layers: int = 12
    heads: int = 12
    intermediate: int = 3072
    positions: int = 512
    first_position: int = 0
    token_types: int = 2
    epsilon: float = 1e-12
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1

    @property
    def max_tokens(self) -> int:
        return self.positions - self.first_position

    @classmethod
    def from_hub(cls, config: Mapping[str, Any], name: str) -> Self:
        required = {
            "hidden_act": "gelu",
            "position_embedding_type": "absolute",
            "is_decoder": False,
            "tie_word_embeddings": True,
            "activation_function": "gelu_new",
            "scale_attn_weights": True,
            "scale_attn_by_inverse_layer_idx": False,
        }
        for key, value in required.items():
            if config.get(key, value) != value:
                raise InputError(f"{name} has {key}={config[key]!r}; only {value!r} is supported.")
        if config["model_type"] == "gpt2":
            return cls(
                vocabulary=config["vocab_size"],
                hidden=config["n_embd"],
                layers=config["n_layer"],
                heads=config["n_head"],
                intermediate=config["n_inner"] or 4 * config["n_embd"],
                positions=config["n_positions"],
                epsilon=config["layer_norm_epsilon"],
            )
        return cls(
            vocabulary=config["vocab_size"],
            hidden=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            intermediate=config["intermediate_size"],
            positions=config["max_position_embeddings"],
            # RoBERTa and MPNet number their positions from just after the padding id.
            first_position=0 if config["model_type"] == "bert" else config["pad_token_id"] + 1,
            token_types=0 if config["model_type"] == "mpnet" else config["type_vocab_size"],
            epsilon=config["layer_norm_eps"],
            hidden_dropout=config["hidden_dropout_prob"],
            attention_dropout=config["attention_probs_dropout_prob"],
        )

"""DistilBERT: BERT with no token types, and with names of its own."""

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Encoder, Transformer
from metaprompter_jax.models.weights import Family

DISTILBERT = Family(
    title="DistilBERT",
    language=Encoder,
    sentence=Transformer,
    config=lambda config: EncoderConfig(
        vocabulary=config["vocab_size"],
        hidden=config["dim"],
        layers=config["n_layers"],
        heads=config["n_heads"],
        intermediate=config["hidden_dim"],
        positions=config["max_position_embeddings"],
        token_types=0,
        hidden_dropout=config["dropout"],
        attention_dropout=config["attention_dropout"],
    ),
    required={"activation": "gelu"},
    renamed={r"^distilbert\.": ""},
    tied={"vocab_projector.weight": "embeddings.word_embeddings.weight"},
    ignored=r"embeddings\.position_ids",
    modules={
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "layers": "transformer.layer",
        "head_dense": "vocab_transform",
        "head_norm": "vocab_layer_norm",
        "head_bias": "vocab_projector",
    },
    layer_modules={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    head="vocab_",
)

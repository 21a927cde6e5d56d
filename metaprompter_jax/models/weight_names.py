"""What each family's checkpoints call our parameters."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class WeightNames:
    renamed: dict[str, str]
    """Patterns that bring the names in any checkpoint of the family to those below."""
    tied: dict[str, str]
    ignored: str
    modules: dict[str, str]
    layer_modules: dict[str, str]
    transposed: bool
    """Whether a dense layer's weight is kept as [out, in]."""

    def source(self, place: tuple) -> str:
        """The checkpoint's name for one of our parameters."""
        leaf = "bias" if place[-1] in ("bias", "head_bias") else "weight"
        module = self.modules[place[0]]
        if place[0] == "layers":
            module += f".{place[1]}.{self.layer_modules[place[2]]}"
        return f"{module}.{leaf}"


BERT = WeightNames(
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
    transposed=True,
)

# MPNet's names become BERT's.
SENTENCE = dataclasses.replace(
    BERT,
    renamed={
        **BERT.renamed,
        r"^mpnet\.": "",
        r"attn\.q\.": "self.query.",
        r"attn\.k\.": "self.key.",
        r"attn\.v\.": "self.value.",
        r"attn\.o\.": "output.dense.",
        r"attention\.LayerNorm": "attention.output.LayerNorm",
    },
    ignored=rf"{BERT.ignored}|cls\.predictions\..*",
    modules={**BERT.modules, "distances": "encoder.relative_attention_bias"},
)

GPT2 = WeightNames(
    renamed={r"^transformer\.": ""},
    tied={"lm_head.weight": "wte.weight"},
    # The causal mask, which older checkpoints store.
    ignored=r"h\.\d+\.attn\.(masked_)?bias",
    modules={"words": "wte", "positions": "wpe", "layers": "h", "final_norm": "ln_f"},
    layer_modules={
        "attention_norm": "ln_1",
        "query": "attn.query",
        "key": "attn.key",
        "value": "attn.value",
        "output": "attn.c_proj",
        "output_norm": "ln_2",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
    },
    transposed=False,
)

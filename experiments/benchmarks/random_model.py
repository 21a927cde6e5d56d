"""Random weights of real models' shapes, with tokenizers and texts, for work with no network."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import tokenizers


class Size(NamedTuple):
    """A transformer's dimensions. The defaults are those of the base models."""

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072


BASE = Size()
TINY = Size(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48)
CONFIGS = {
    "bert": {"vocab_size": 30522, "max_position_embeddings": 512, "type_vocab_size": 2},
    "roberta": {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1},
    "mpnet": {"vocab_size": 30527, "max_position_embeddings": 514},
}
_CLASSES = 20
_CLASS_WORDS = 8  # No two classes share a word, which makes them easy to tell apart.
_LETTERS = str.maketrans("0123456789", "abcdefghij")
_WORDS = [f"w{n}".translate(_LETTERS) for n in range(_CLASSES * _CLASS_WORDS)]
_TEMPLATE_WORDS = ["topic", "is", "about", "it", "was", "."]
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def write_model(folder: Path, family: str = "bert", size: Size = BASE) -> None:
    """Writes random weights: for MPNet a sentence encoder, and otherwise a masked model."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": family, **CONFIGS[family], **size._asdict()}
    (folder / "config.json").write_text(json.dumps(config))
    rng = np.random.default_rng(list(CONFIGS).index(family))
    # BERT's own starting values, scaled so that a narrower model's layers weigh as much.
    scale = 0.02 * (BASE.hidden_size / size.hidden_size) ** 0.5
    tensors = {
        name: scale * rng.standard_normal(shape, np.float32) + name.lower().endswith("norm.weight")
        for name, shape in _shapes(family, size).items()
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    _write_tokenizer(folder, family)
    if family == "mpnet":
        modules = [
            {"type": f"sentence_transformers.models.{x}"} for x in ("Transformer", "Pooling")
        ]
        (folder / "1_Pooling").mkdir(exist_ok=True)
        (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "mean"}))
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 384}))


def corpus(
    mean_length: int, classes: int = _CLASSES, per_class: int = 40, seed: int = 0
) -> tuple[list[str], list[str]]:
    """Draws labelled texts of half to one and a half times the mean length."""
    rng, topics = np.random.default_rng(seed), np.reshape(_WORDS, (_CLASSES, -1))
    rows = np.repeat(topics[:classes], per_class, axis=0)
    lengths = rng.integers(-(-mean_length // 2), 3 * mean_length // 2 + 1, len(rows))
    texts = [" ".join(rng.choice(words, n)) for words, n in zip(rows, lengths, strict=True)]
    return texts, rows[:, 0].tolist()


def _shapes(family: str, size: Size) -> dict[str, tuple[int, ...]]:
    """Returns each weight's shape, by its name in the hub's checkpoints."""
    hidden, layers, heads, intermediate = size
    config, square, norm = CONFIGS[family], (hidden, hidden), (hidden,)
    tables = {
        "embeddings.word_embeddings": (config["vocab_size"], hidden),
        "embeddings.position_embeddings": (config["max_position_embeddings"], hidden),
    }
    if family == "mpnet":
        tables["encoder.relative_attention_bias"] = (32, heads)
        dense, after = ["attn.q", "attn.k", "attn.v", "attn.o"], "LayerNorm"
    else:
        tables["embeddings.token_type_embeddings"] = (config["type_vocab_size"], hidden)
        dense, after = ["self.query", "self.key", "self.value", "output.dense"], "output.LayerNorm"
    layer: dict[str, tuple[int, ...]] = {
        **{f"attention.{name}": square for name in dense},
        f"attention.{after}": norm,
        "intermediate.dense": (intermediate, hidden),
        "output.dense": (hidden, intermediate),
        "output.LayerNorm": norm,
    }
    modules = {f"{family}.embeddings.LayerNorm": norm} | {
        f"{family}.encoder.layer.{n}.{name}": layer[name] for n in range(layers) for name in layer
    }
    shapes: dict[str, tuple[int, ...]] = {f"{family}.{x}.weight": tables[x] for x in tables}
    if family == "bert":
        head = "cls.predictions.transform"
        modules |= {f"{head}.dense": square, f"{head}.LayerNorm": norm}
        shapes["cls.predictions.bias"] = (config["vocab_size"],)
    elif family == "roberta":
        modules |= {"lm_head.dense": square, "lm_head.layer_norm": norm}
        shapes["lm_head.bias"] = (config["vocab_size"],)
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _write_tokenizer(folder: Path, family: str) -> None:
    """Writes a tokenizer in which each of the corpus's words is one token."""
    words = [*_TEMPLATE_WORDS, *_WORDS]
    if family == "roberta":
        forms = [space + x for word in words for x in (word, word.title()) for space in ("", " ")]
        pairs = tokenizers.ByteLevelBPETokenizer()
        pairs.train_from_iterator(
            forms, min_frequency=1, special_tokens=_ROBERTA_SPECIALS, show_progress=False
        )
        pairs.save_model(str(folder))
    else:
        specials = ["[PAD]", "[CLS]", "[SEP]", "[MASK]"] if family == "bert" else _ROBERTA_SPECIALS
        (folder / "vocab.txt").write_text("\n".join([*specials, "[UNK]", *words]) + "\n")

"""A small random BERT checkpoint, and data that it can learn."""

import functools
import json
import re
import string

import jax
import numpy as np
import safetensors.numpy
import tokenizers

TOPICS = {
    "animal": "cat dog horse",
    "colour": "red green blue",
    "fruit": "apple pear plum",
    "metal": "iron gold tin",
    "sport": "golf chess polo",
    "weather": "rain snow wind",
}
_WORDS = " ".join([*TOPICS, *TOPICS.values(), "topic is about card lost stolen answer"]).split()
_LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
    *_WORDS,
    *_LETTERS,
    *string.punctuation,
    *(f"##{letter}" for letter in _LETTERS),
]
HIDDEN, INTERMEDIATE, LAYERS, POSITIONS = 32, 48, 2, 64
VERDICTS = ("CONTRADICTION", "ENTAILMENT", "NEUTRAL")


def weights(seed=0):
    rng = np.random.default_rng(seed)
    tensors = {"cls.predictions.bias": rng.normal(0, 0.1, len(VOCABULARY))}

    def dense(name, rows, columns=HIDDEN, scale=1.0):
        tensors[f"{name}.weight"] = rng.normal(0, scale / np.sqrt(columns), (rows, columns))
        tensors[f"{name}.bias"] = rng.normal(0, 0.05, rows)

    def norm(name):
        tensors[f"{name}.LayerNorm.weight"] = rng.normal(1, 0.05, HIDDEN)
        tensors[f"{name}.LayerNorm.bias"] = rng.normal(0, 0.05, HIDDEN)

    for name, rows, scale in (
        ("word", len(VOCABULARY), 0.2),
        ("position", POSITIONS, 0.005),
        ("token_type", 2, 0.005),
    ):
        tensors[f"bert.embeddings.{name}_embeddings.weight"] = rng.normal(0, scale, (rows, HIDDEN))
    norm("bert.embeddings")
    for index in range(LAYERS):
        layer = f"bert.encoder.layer.{index}"
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            dense(f"{layer}.attention.{part}", HIDDEN, scale=0.7)
        dense(f"{layer}.intermediate.dense", INTERMEDIATE)
        dense(f"{layer}.output.dense", HIDDEN, INTERMEDIATE)
        norm(f"{layer}.attention.output")
        norm(f"{layer}.output")
    dense("cls.predictions.transform.dense", HIDDEN, scale=0.3)
    norm("cls.predictions.transform")
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def write_model(folder, tensors=None, **changes):
    config = {
        "model_type": "bert",
        "vocab_size": len(VOCABULARY),
        "hidden_size": HIDDEN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "intermediate_size": INTERMEDIATE,
        "max_position_embeddings": POSITIONS,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    safetensors.numpy.save_file(tensors or weights(), folder / "model.safetensors")
    return folder


def write_shards(folder):
    """The model of `write_model`, with its weights in three files."""
    (write_model(folder) / "model.safetensors").unlink()
    tensors = weights()
    shards = {name: f"model-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        held = {name: tensor for name, tensor in tensors.items() if shards[name] == shard}
        safetensors.numpy.save_file(held, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


def write_sentence_model(folder, pooling="mean", modules=("Transformer", "Pooling"), **declared):
    tensors = {name: tensor for name, tensor in weights(2).items() if name.startswith("bert.")}
    (write_model(folder, tensors) / "1_Pooling").mkdir(exist_ok=True)
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{name}"} for name in modules],
        "1_Pooling/config.json": {"pooling_mode": pooling},
        "sentence_bert_config.json": declared,
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def write_modules(folder, *later, pooling="mean", include_prompt=True, prompt=None, size=HIDDEN):
    """Makes a sentence encoder of a model. `later` is "Normalize", or a Dense's settings."""
    rng, kinds = np.random.default_rng(3), ["Transformer", "Pooling"]
    pooler = {
        "embedding_dimension": size,
        "pooling_mode": pooling,
        "include_prompt": include_prompt,
    }
    files = {"sentence_bert_config.json": {}, "1_Pooling/config.json": pooler}
    for index, module in enumerate(later, 2):
        kinds.append("Normalize" if module == "Normalize" else "Dense")
        if kinds[-1] == "Dense":
            files[f"{index}_Dense/config.json"] = {"in_features": size, **module}
            tensors = {"linear.weight": rng.normal(0, size**-0.5, (module["out_features"], size))}
            size = module["out_features"]
            if module.get("bias", True):
                tensors["linear.bias"] = rng.normal(0, 0.1, size)
            (folder / f"{index}_Dense").mkdir()
            tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
            safetensors.numpy.save_file(tensors, folder / f"{index}_Dense/model.safetensors")
    files["modules.json"] = [
        {
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(kinds)
    ]
    if prompt is not None:
        prompts = {"prompts": {"other": "gold ", "own": prompt}, "default_prompt_name": "own"}
        files["config_sentence_transformers.json"] = prompts
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def write_modernbert(folder, **changes):
    """Three layers, of which the second attends only two tokens to each side."""
    rng, shapes = np.random.default_rng(4), {"head.dense": (HIDDEN, HIDDEN)}
    shapes["model.embeddings.tok_embeddings"] = (len(VOCABULARY), HIDDEN)
    norms = ["model.embeddings.norm", "model.final_norm", "head.norm"]
    for index in range(3):
        layer = f"model.layers.{index}"
        shapes[f"{layer}.attn.Wqkv"] = (3 * HIDDEN, HIDDEN)
        shapes[f"{layer}.attn.Wo"] = (HIDDEN, HIDDEN)
        shapes[f"{layer}.mlp.Wi"] = (2 * INTERMEDIATE, HIDDEN)
        shapes[f"{layer}.mlp.Wo"] = (HIDDEN, INTERMEDIATE)
        norms += [f"{layer}.mlp_norm", f"{layer}.attn_norm"][: 2 if index else 1]
    tensors = {f"{name}.weight": rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    tensors |= {f"{name}.weight": rng.normal(1, 0.2, HIDDEN) for name in norms}
    tensors["decoder.bias"] = rng.normal(0, 0.1, len(VOCABULARY))
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    settings = {"num_hidden_layers": 3, "local_attention": 4, "global_attn_every_n_layers": 2}
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    write_model(folder, tensors, model_type="modernbert", **ids | settings | changes)
    return _with_tokenizer(folder)


def write_entailment_model(folder, family="roberta", verdicts=VERDICTS):
    """The tiny BERT's layers under a random head, as a checkpoint of RoBERTa or of DeBERTa-v3."""
    rng, is_deberta = np.random.default_rng(5), family == "deberta"
    tensors = {name[5:]: x for name, x in weights(6).items() if name.startswith("bert.")}
    head = (
        ("pooler.dense", "classifier")
        if is_deberta
        else ("classifier.dense", "classifier.out_proj")
    )
    settings = {"model_type": "roberta", "pad_token_id": 0}
    if is_deberta:
        tensors = {re.sub(r"self\.\w+", r"\g<0>_proj", name): x for name, x in tensors.items()}
        del tensors["embeddings.token_type_embeddings.weight"]
        tensors["encoder.rel_embeddings.weight"] = rng.normal(0, 1, (512, HIDDEN))
        tensors["encoder.LayerNorm.weight"] = rng.normal(1, 0.05, HIDDEN)
        tensors["encoder.LayerNorm.bias"] = rng.normal(0, 0.05, HIDDEN)
        tensors["embeddings.position_embeddings.weight"] = np.zeros((512, HIDDEN))
        settings = {
            "model_type": "deberta-v2",
            "max_position_embeddings": 512,
            "pooler_hidden_size": HIDDEN,
            "relative_attention": True,
            "position_biased_input": False,
            "share_att_key": True,
            "norm_rel_ebd": "layer_norm",
            "pos_att_type": "p2c|c2p",
            "position_buckets": 256,
        }
    tensors = {f"{family}.{name}": x for name, x in tensors.items()}
    for name, rows, scale in zip(head, (HIDDEN, len(verdicts)), (0.2, 1), strict=True):
        tensors[f"{name}.weight"] = rng.normal(0, scale, (rows, HIDDEN))
        tensors[f"{name}.bias"] = rng.normal(0, 0.1, rows)
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    write_model(folder, tensors, id2label=dict(enumerate(verdicts)), **settings)
    return _with_tokenizer(folder, tokenizer_class="PreTrainedTokenizerFast")


def _with_tokenizer(folder, **settings):
    tokenizer = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(VOCABULARY)})
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(special | settings))
    return folder


def corpus(per_class=6, topics=tuple(TOPICS), seed=0):
    """Texts of one length, so that tests share their compiled shapes."""
    rng = np.random.default_rng(seed)
    labels = [topic for topic in topics for _ in range(per_class)]
    return [" ".join(rng.choice(TOPICS[label].split(), 6)) for label in labels], labels


def write_csv(path, texts, labels, header="text,label"):
    rows = (f"{text},{label}" for text, label in zip(texts, labels, strict=True))
    path.write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return path


def word_rows(count=16, seed=0):
    """Word-in-Context rows. "card" means the same where the words around it share a topic."""
    rng, rows, labels = np.random.default_rng(seed), [], []
    for index in range(count):
        first, other = rng.choice(list(TOPICS), 2, replace=False)
        topics = (first, other if index % 2 else first)
        one, two = (" ".join(["card", *rng.choice(TOPICS[t].split(), 6)]) for t in topics)
        rows.append({"word": "card", "sentence1": one, "sentence2": two})
        labels.append("different" if index % 2 else "same")
    return rows, labels


def write_similarity_sets(folder):
    """Made-up WiC, SST-2 and SICK files, laid out and formatted as the real ones."""

    def write(name, lines, end="\n"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes("".join(line + end for line in lines).encode())

    splits = {"train": "train", "dev": "trial", "test": "test_annotated"}
    for seed, (split, sick) in enumerate(splits.items()):
        rows, labels = word_rows(64, seed)
        pairs = [(row["sentence1"], row["sentence2"]) for row in rows]
        write(
            f"wic/{split}/{split}.data.txt",
            (f"card\tN\t2-0\tit 's card , {one[5:]} .\t{two} ." for one, two in pairs),
        )
        write(f"wic/{split}/{split}.gold.txt", ("T" if y == "same" else "F" for y in labels))
        spans = {"start1": 0, "end1": 4, "start2": 0, "end2": 4}
        write(
            f"wic/superglue/{split.replace('dev', 'val')}.jsonl",
            (json.dumps(row | spans | {"label": n % 2 == 0}) for n, row in enumerate(rows)),
        )
        texts, _ = corpus(20, ("metal", "fruit"), seed)
        write(f"sst2/stsa_binary_{split}.txt", (f"{n // 20} {x}" for n, x in enumerate(texts)))
        names = ["CONTRADICTION", "ENTAILMENT", "NEUTRAL", "NEUTRAL"]
        lines = (f"{n}\t{one}\t{two}\t3.5\t{names[n % 4]}" for n, (one, two) in enumerate(pairs))
        write(f"sick/SICK_{sick}.txt", ["pair_ID\tsentence_A\tsentence_B", *lines], "\r\n")
    return folder


def tagged(count, seed=0):
    """Different texts, each with three words for each of its tags. With none, it is of weather."""
    rng, tags_by_text = np.random.default_rng(seed), {}
    while len(tags_by_text) < count:
        tags = [name for name in ("animal", "fruit", "sport") if rng.random() < 0.4]
        words = [x for topic in tags or ["weather"] for x in rng.choice(TOPICS[topic].split(), 3)]
        tags_by_text[" ".join(rng.permutation(words))] = tags
    return list(tags_by_text), list(tags_by_text.values())


def assert_same_weights(ours, theirs):
    """To rounding: a GPU may sum in another order on each run."""
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), ours, theirs)


# The last three steps of the stored run of format 1, as commit 242b710 takes them without dropout.
RESUMED_LOSSES = [0.208817, 0.204175, 0.241269]


def without_dropout(run_json):
    """Dropout masks differ between releases, so a stored run's next steps are compared without."""
    return run_json.replace(b'"dropout": true', b'"dropout": false')

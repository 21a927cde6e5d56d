"""Records the outputs that test_parity.py compares with. Needs the `benchmark` extra.

python -m tests.models.record_pytorch [NAME ...]
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests import tiny

# Also pooled into sentence encoders, which checks that role with no second download.
POOLED = ["distilbert/distilbert-base-uncased", "answerdotai/ModernBERT-base"]
MODELS = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilroberta-base",
    *POOLED,
]
GPT2 = "openai-community/gpt2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SENTENCE_MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-distilroberta-v1",
    "sentence-transformers/all-mpnet-base-v2",
    MULTILINGUAL,
    "intfloat/e5-base-v2",
]
ENTAILMENT_MODELS = [
    "cross-encoder/nli-MiniLM2-L6-H768",
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
]
# Its README asks for this prompt, which sentence-transformers adds only when told to.
README_PROMPTS = {"intfloat/e5-base-v2": "query: "}
TEMPLATE = "{text} It is {mask}."
TEXTS = [
    "Hi!",
    "The naïve ferry captain left Oslo at 6:45, though nobody had checked the weather or the fuel.",
    "wake me up at nine",
]
# The last reaches every bucket of MPNet's distances, and past ModernBERT's local window.
SENTENCES = [*TEXTS, " ".join(TEXTS[1:] * 4)]
# The last reaches the buckets of DeBERTa's distances that hold more than one.
PAIRS = [
    (TEXTS[1], "Someone left Oslo."),
    (TEXTS[2], TEXTS[0]),
    (" ".join(TEXTS[1:] * 5), TEXTS[1]),
]
# Every eighth dimension and every hundredth word keep the files small.
DIMENSIONS, WORDS = slice(None, None, 8), slice(None, None, 100)

PROMPT = "Topic is: "
EVERY_POOLING = ["cls", "max", "mean", "mean_sqrt_len_tokens"]
_ACTIVATION = "torch.nn.modules.{}".format
# The modules and the settings that `tiny.write_modules` puts after the tiny BERT.
VARIANTS = {
    "dense": ([{"out_features": 8}, "Normalize"], {}),
    "stacked": (
        [
            "Normalize",
            {"out_features": 24, "activation_function": _ACTIVATION("activation.GELU")},
            {"out_features": 20, "activation_function": _ACTIVATION("activation.ReLU")},
            {"out_features": 16, "activation_function": _ACTIVATION("activation.Sigmoid")},
            {
                "out_features": 8,
                "activation_function": _ACTIVATION("linear.Identity"),
                "bias": False,
            },
        ],
        {},
    ),
    "prompt": ([], {"prompt": PROMPT}),
    "unpooled_prompt": ([], {"prompt": PROMPT, "include_prompt": False, "pooling": EVERY_POOLING}),
}
TINY_TEXTS = ["cat", "red green blue iron gold tin rain snow wind", "apple pear " * 40]
CLOZE = ("red green blue iron gold tin is", "rain snow wind cat")
SOFT_PROMPT = np.random.default_rng(0).standard_normal((2, tiny.HIDDEN), np.float32)


def write_variant(folder, name):
    later, settings = VARIANTS[name]
    return tiny.write_modules(tiny.write_model(folder), *later, **settings)


def write_pooled(folder, source):
    """Links to a masked model's files, with mean pooling and a prompt that is left out of it."""
    for path in source.iterdir():
        (folder / path.name).symlink_to(path)
    return tiny.write_modules(folder, prompt=PROMPT, include_prompt=False, size=768)


def sentences_for(name):
    return [*SENTENCES, "Grüße, 明天见, привет"] if name == MULTILINGUAL else SENTENCES


def path_for(name):
    return Path(__file__).parent / "recorded" / f"{name.split('/')[-1]}.npz"


def record(name):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    texts = [TEMPLATE.format(text=text, mask=tokenizer.mask_token) for text in TEXTS]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = model(**batch, output_hidden_states=True)
    real, masks = batch.attention_mask.bool(), batch.input_ids == tokenizer.mask_token_id
    np.savez_compressed(
        path_for(name),
        ids=batch.input_ids[real].numpy(),
        states=output.hidden_states[-1][real][:, DIMENSIONS].numpy(),
        mask_states=output.hidden_states[-1][masks].numpy(),
        logits=output.logits[masks][:, WORDS].numpy(),
    )


def record_gpt2():
    """Each text on its own, up to the mask: the top three layers at its last token."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()
    ids, layers, logits = [], [], []
    for text in TEXTS:
        batch = tokenizer(TEMPLATE.split(" {mask}")[0].format(text=text), return_tensors="pt")
        with torch.no_grad():
            output = model(**batch, output_hidden_states=True)
            *below, last = (states[0, -1] for states in output.hidden_states[-3:])
            layers.append(torch.stack([*map(model.transformer.ln_f, below), last]).numpy())
        ids += batch.input_ids[0].tolist()
        logits.append(output.logits[0, -1, WORDS].numpy())
    np.savez_compressed(path_for(GPT2), ids=ids, layers=layers, logits=logits)


def record_sentences(name):
    from sentence_transformers import SentenceTransformer

    embeddings = SentenceTransformer(name).encode(
        sentences_for(name), prompt=README_PROMPTS.get(name), normalize_embeddings=True
    )
    np.savez_compressed(path_for(name), embeddings=embeddings)


def record_verdicts(name):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    batch = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**batch).logits.numpy()
    np.savez_compressed(
        path_for(name),
        ids=batch.input_ids[batch.attention_mask.bool()].numpy(),
        **{verdict: logits[:, column] for column, verdict in model.config.id2label.items()},
    )


def record_pooled(name):
    import transformers
    from sentence_transformers import SentenceTransformer

    source = Path(transformers.utils.cached_file(name, "config.json")).parent
    with tempfile.TemporaryDirectory() as folder:
        model = SentenceTransformer(str(write_pooled(Path(folder), source)))
        embeddings = model.encode(SENTENCES)[:, DIMENSIONS]
    np.savez_compressed(path_for(f"{name}-pooled"), embeddings=embeddings)


def record_variants():
    from sentence_transformers import SentenceTransformer

    recorded = {}
    for name in VARIANTS:
        with tempfile.TemporaryDirectory() as folder:
            model = SentenceTransformer(str(write_variant(Path(folder), name)))
            recorded[name] = model.encode(TINY_TEXTS, normalize_embeddings=True)
    np.savez_compressed(path_for("variants"), **recorded)


def record_tiny_modernbert():
    """The mask with no prompt, with one in the input, and with one as the cached path defines it.

    There a second mask and the prompt stand at the mask's position, and no other token sees them.
    """
    import torch
    import transformers

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        tiny.write_modernbert(Path(folder))
        model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
        ids = transformers.AutoTokenizer.from_pretrained(folder)(" [MASK] ".join(CLOZE)).input_ids
        at, count = ids.index(tiny.VOCABULARY.index("[MASK]")), len(ids)
        words, prompt = (
            model.embeddings.tok_embeddings(torch.tensor(ids)),
            torch.tensor(SOFT_PROMPT),
        )
        *below, last = model(inputs_embeds=words[None], output_hidden_states=True).hidden_states
        layers = torch.stack([*(model.final_norm(x[0, at]) for x in below[1:]), last[0, at]])
        prompted = model(inputs_embeds=torch.cat([words[:at], prompt, words[at:]])[None])[0]

        positions = torch.tensor([*range(count), *[at] * (1 + len(prompt))])
        sees = torch.ones(len(positions), len(positions), dtype=torch.bool)
        sees[:count, count:] = sees[count:, at] = False
        near = (positions[:, None] - positions[None]).abs() <= model.config.sliding_window
        masks = {"full_attention": sees, "sliding_attention": sees & near}
        cached = model(
            inputs_embeds=torch.cat([words, words[at][None], prompt])[None],
            position_ids=positions[None],
            attention_mask={k: torch.where(m, 0, -torch.inf)[None, None] for k, m in masks.items()},
        )[0]
    np.savez_compressed(
        path_for("tiny-modernbert"),
        layers=layers.numpy(),
        prompted=prompted[0, at + len(prompt)].numpy(),
        cached=cached[0, count].numpy(),
    )


if __name__ == "__main__":
    recorders = {
        **{name: functools.partial(record, name) for name in MODELS},
        **{name: functools.partial(record_sentences, name) for name in SENTENCE_MODELS},
        **{f"{name}-pooled": functools.partial(record_pooled, name) for name in POOLED},
        **{name: functools.partial(record_verdicts, name) for name in ENTAILMENT_MODELS},
        GPT2: record_gpt2,
        "variants": record_variants,
        "tiny-modernbert": record_tiny_modernbert,
    }
    for chosen in sys.argv[1:] or recorders:
        recorders[chosen]()

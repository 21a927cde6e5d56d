"""Records the outputs that test_parity.py compares with. Needs the `benchmark` extra.

python -m tests.models.record_pytorch
"""

from pathlib import Path

import numpy as np

MODELS = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
GPT2 = "openai-community/gpt2"
SENTENCE_MODELS = [
    f"sentence-transformers/{name}"
    for name in ("all-MiniLM-L6-v2", "all-distilroberta-v1", "all-mpnet-base-v2")
]
TEMPLATE = "{text} It is {mask}."
TEXTS = [
    "Hi!",
    "The naïve ferry captain left Oslo at 6:45, though nobody had checked the weather or the fuel.",
    "wake me up at nine",
]
# The last reaches every bucket of MPNet's distances.
SENTENCES = [*TEXTS, " ".join(TEXTS[1:] * 4)]
# Every eighth dimension and every hundredth word keep the files small.
DIMENSIONS, WORDS = slice(None, None, 8), slice(None, None, 100)


def path_for(name):
    return Path(__file__).parent / "recorded" / f"{name.split('/')[1]}.npz"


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

    embeddings = SentenceTransformer(name).encode(SENTENCES, normalize_embeddings=True)
    np.savez_compressed(path_for(name), embeddings=embeddings)


if __name__ == "__main__":
    for model_name in MODELS:
        record(model_name)
    record_gpt2()
    for model_name in SENTENCE_MODELS:
        record_sentences(model_name)

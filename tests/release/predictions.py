"""Predicts with two small real models, through the public interface alone, and prints JSON.

    python -m tests.release.predictions methods|saved_auto|new_auto

The pairs and the Word-in-Context rows are model-written and model-labelled, like the demo's texts.
"""

import csv
import json
import sys
from pathlib import Path

from metaprompter_jax import FewShotClassifier, WordInContextClassifier

HERE = Path(__file__).resolve().parent
SAVED = HERE / "saved"
MODEL = "distilbert/distilroberta-base"
MODELS = {"model": MODEL, "sentence_model": "sentence-transformers/all-MiniLM-L6-v2"}


def read(name):
    with open(HERE / name, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["label"] for row in rows]


# Copies of the demo's files, so that the demo is free to change.
TRAIN, (NEW, _) = read("train.csv"), read("test.csv")
REVIEWS = (
    ["A wonderful film", "I loved every minute", "The cast is superb", "Funny and moving"],
    ["A dreadful film", "I hated every minute", "The cast is awful", "Dull and silly"],
)
NEW_REVIEWS = ["A joy to watch", "A waste of time", "It has its moments"]
PAIRS = {
    ("A man is cooking", "Someone makes food"): "yes",
    ("A dog runs", "An animal is moving"): "yes",
    ("Two girls sing", "Children make music"): "yes",
    ("She drives a bus", "A woman is driving"): "yes",
    ("A man is cooking", "Nobody is cooking"): "no",
    ("A dog runs", "The dog is asleep"): "no",
    ("Two girls sing", "The girls are silent"): "no",
    ("She drives a bus", "She is not driving"): "no",
}
NEW_PAIRS = [("A boy swims", "A child is in water"), ("A boy swims", "Nobody swims")]
USAGES = {
    ("bank", "The bank lent us money.", "My bank charges fees."): "same",
    ("light", "Turn on the light.", "The light is broken."): "same",
    ("run", "I run a shop.", "They run the country."): "same",
    ("cold", "The soup is cold.", "What a cold night!"): "same",
    ("bank", "The bank lent us money.", "We sat on the river bank."): "different",
    ("light", "Turn on the light.", "This bag is light."): "different",
    ("run", "I run a shop.", "I run a mile."): "different",
    ("glass", "He broke the glass door.", "He broke the glass ceiling."): "different",
}
NEW_USAGES = [
    ("bat", "A bat flew past.", "She swung the bat."),
    ("book", "I read a book.", "This book is long."),
]


def word_rows(usages):
    return [dict(zip(("word", "sentence1", "sentence2"), usage, strict=True)) for usage in usages]


def answers(classifier, inputs):
    return {
        "classes": list(classifier.classes_),
        "probabilities": classifier.predict_proba(inputs).astype(float).round(8).tolist(),
        "labels": list(classifier.predict(inputs)),
        "sure_labels": list(classifier.predict(inputs, min_confidence=0.8, unknown="unsure")),
    }


AUTO_INPUTS = {
    "auto": NEW,
    "auto_reviews": NEW_REVIEWS,
    "auto_pairs": NEW_PAIRS,
    "auto_zero_shot": NEW,
    "auto_partial_fit": NEW,
    "auto_with_pool": NEW,
}


def fit_autos(pool):
    (texts, labels), (good, bad) = TRAIN, REVIEWS
    yield "auto", FewShotClassifier(**MODELS).fit(texts, labels)
    yield "auto_reviews", FewShotClassifier(**MODELS).fit(good + bad, ["good"] * 4 + ["bad"] * 4)
    yield "auto_pairs", FewShotClassifier(**MODELS).fit(list(PAIRS), list(PAIRS.values()))
    yield "auto_zero_shot", FewShotClassifier.from_labels(labels, **MODELS)
    # The second call adds to an old class, brings a new one, and leaves the sizes uneven.
    first = FewShotClassifier(**MODELS).fit(texts[:13], labels[:13])
    yield "auto_partial_fit", first.partial_fit(texts[13:18], labels[13:18])
    yield "auto_with_pool", FewShotClassifier(pool=pool, **MODELS).fit(texts, labels)


def methods():
    for method in ("repverb", "warp", "protoverb", "similarity", "metaprompter"):
        yield method, answers(FewShotClassifier(method=method, model=MODEL).fit(*TRAIN), NEW)
    # The pool is stored, since two CPUs train pools that differ by more than the tolerance.
    classifier = FewShotClassifier(method="metaprompter", pool=SAVED / "pool")
    yield "metaprompter_saved_pool", answers(classifier.fit(*TRAIN), NEW)
    for measure in ("auto", "pruned_cosine", "spearman"):
        classifier = WordInContextClassifier(model=MODEL, similarity=measure)
        classifier.fit(word_rows(USAGES), list(USAGES.values()))
        rows = word_rows(NEW_USAGES)
        similarities = [round(row["similarity"], 8) for row in classifier.explain(rows)]
        yield f"wic_{measure}", answers(classifier, rows) | {"similarities": similarities}


def other_methods():
    return dict(methods())


def saved_autos():
    return {
        name: answers(FewShotClassifier.load(SAVED / name), inputs)
        for name, inputs in AUTO_INPUTS.items()
    }


def new_autos():
    return {name: answers(fit, AUTO_INPUTS[name]) for name, fit in fit_autos(SAVED / "pool")}


PARTS = {"methods": other_methods, "saved_auto": saved_autos, "new_auto": new_autos}

if __name__ == "__main__":
    print(json.dumps(PARTS[sys.argv[1]]()))

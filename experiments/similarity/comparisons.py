"""The systems that Similarity Prompting's Tables 1 and 2 quote, run here beside those figures.

    python -m experiments.similarity.comparisons --raw_dir=DATA --datasets=sst2 --systems=pet

By default, a system gets a base-sized model and a short budget. `--full` gives it the original's.
"""

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from sklearn.dummy import DummyClassifier

from experiments import binary
from experiments.similarity import paper
from experiments.similarity.sets import dataset, draw
from metaprompter_jax.auto.thresholds import wilson
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.loading import ESTIMATORS
from metaprompter_jax.training.intervals import half_width


class System(NamedTuple):
    """One row of the table."""

    short: dict[str, Any]
    """The classifier's arguments."""
    full: dict[str, Any]
    """What `--full` changes."""
    quoted_as: str | None = None
    few_shot: bool = True


_BASE = {"model": "FacebookAI/roberta-base"}
_LARGE = {"model": paper.MODEL}
_BERT = {"model": "google-bert/bert-base-uncased"}
_MANUAL = {
    "template": paper.TEMPLATES["sst2", "manual"],
    "label_words": {"negative": ["terrible"], "positive": ["fantastic"]},
}
_FEW_STEPS = _BASE | {"steps": 24, "batch_size": 8, "learning_rate": 3e-5}
_PUBLISHED = _LARGE | {"steps": 250, "batch_size": 16, "learning_rate": 1e-5}
_PET = {"method": "pet"} | _FEW_STEPS
_P_TUNING = {"method": "p_tuning"} | _FEW_STEPS
_TUNE = {"method": "finetune", "steps": 200, "batch_size": 16, "learning_rate": 3e-5}
_SEARCH = {"method": "autoprompt", **_BASE, "steps": 20, "batch_size": 32, "candidates": 10}
_LONG_SEARCH = _LARGE | {"steps": 180, "batch_size": 720}
_OWN_TEMPLATE = "AutoPrompt, its own template"

# At full size, fine-tuning takes about five epochs of WiC, and three of the others.
SYSTEMS = {
    ("wic", "random"): System({"strategy": "uniform"}, {}, quoted_as="Random", few_shot=False),
    ("wic", "finetune"): System(
        _TUNE | _BASE,
        _PUBLISHED | {"steps": 1700},
        quoted_as="Fine-tuned RoBERTa-large",
        few_shot=False,
    ),
    ("wic", "in_context"): System(
        {"method": "in_context", "model": "openai-community/gpt2"},
        {"model": "openai-community/gpt2-large"},
        quoted_as="GPT-3, few-shot",
    ),
    ("wic", "pet"): System(
        _PET | {"ensemble_size": 3, "distill_steps": 100},
        _PUBLISHED | {"ensemble_size": 9, "distill_steps": 5000},
        quoted_as="PET",
    ),
    ("wic", "p_tuning"): System(_P_TUNING, _PUBLISHED | {"steps": 3500}, quoted_as="P-tuning"),
    ("sst2", "majority"): System(
        {"strategy": "most_frequent"}, {}, quoted_as="Majority", few_shot=False
    ),
    ("sst2", "finetune"): System(
        _TUNE | _BERT, {"steps": 1300}, quoted_as="Fine-tuned BERT", few_shot=False
    ),
    # With no steps, PET is its pattern and label words on the frozen model.
    ("sst2", "manual"): System(
        {"method": "pet", "steps": 0} | _BASE | _MANUAL,
        _LARGE,
        quoted_as="AutoPrompt, manual template",
    ),
    ("sst2", "autoprompt"): System(
        _SEARCH, _LONG_SEARCH | {"candidates": 100}, quoted_as=_OWN_TEMPLATE, few_shot=False
    ),
    ("sst2", "pet"): System(_PET | _MANUAL, _PUBLISHED | {"ensemble_size": 3}),
    ("sst2", "p_tuning"): System(_P_TUNING | _MANUAL, _PUBLISHED),
    ("sick", "majority"): System(
        {"strategy": "most_frequent"}, {}, quoted_as="Majority", few_shot=False
    ),
    ("sick", "finetune"): System(
        _TUNE | _BERT, {"steps": 850}, quoted_as="Fine-tuned BERT", few_shot=False
    ),
    ("sick", "autoprompt"): System(_SEARCH, _LONG_SEARCH, quoted_as=_OWN_TEMPLATE, few_shot=False),
}
_SPLITS = {"wic": ["valid", "test"], "sst2": ["test"], "sick": ["test", "balanced"]}
_BUDGET = ("steps", "batch_size", "candidates", "ensemble_size", "distill_steps")

DATASETS = binary.choices("datasets", list(_SPLITS), "Whose rows to run.")
NAMES = binary.choices("systems", list(dict.fromkeys(name for _, name in SYSTEMS)), "The rows.")
SPLITS = flags.DEFINE_list("splits", None, "valid, test or balanced. Default: the paper's.")
DRAWS = flags.DEFINE_integer("draws", 1, "Seeds, each with its own examples.", lower_bound=1)
FULL = flags.DEFINE_boolean("full", False, "Use large models and the published budgets.")
CHANGE = flags.DEFINE_string("change", "{}", 'Other arguments, as JSON: {"steps": 50}')


def fitted(name: str, system: System, arguments: dict[str, Any], seed: int) -> Any:
    train = dataset(name)["train"]
    examples = draw(train, seed) if system.few_shot else train
    if "strategy" in arguments:
        return DummyClassifier(random_state=seed, **arguments).fit(*examples)
    classifier = ESTIMATORS["wic" if name == "wic" else "text"](seed=seed, **arguments)
    # As in PET's paper, the unlabelled inputs are the training set's.
    return classifier.fit(
        *examples, unlabelled=train.inputs if "distill_steps" in arguments else None
    )


@functools.lru_cache(maxsize=1)
def predictions(fit: Callable[[], Any], name: str, split: str) -> np.ndarray:
    if split != "balanced":
        return fit().predict(dataset(name)[split].inputs)
    # Those rows are among the test set's, which has usually just been scored.
    known = dict(zip(dataset(name)["test"].inputs, predictions(fit, name, "test"), strict=True))
    return np.array([known[pair] for pair in dataset(f"{name}_balanced")["test"].inputs])


def measure(fit: Callable[[], Any], name: str, split: str) -> dict[str, Any]:
    test = dataset(f"{name}_balanced")["test"] if split == "balanced" else dataset(name)[split]
    predicted = predictions(fit, name, split)
    labels, counts = np.unique(predicted, return_counts=True)
    return {
        "rows": len(predicted),
        "right": int(np.sum(predicted == np.array(test.labels))),
        "predicted": dict(zip(labels.tolist(), counts.tolist(), strict=True)),
        "report": getattr(fit(), "report_", {}),
    }


def shown(records: list[dict[str, Any] | None]) -> str:
    """Formats the accuracy with a 95% interval: over the draws, or for one draw over its rows."""
    shares = [record["right"] / record["rows"] for record in records if record]
    if len(shares) < len(records):
        return "not run"
    mean = float(np.mean(shares))
    if (half := half_width(shares)) is None:
        low, high = (wilson(mean, records[0]["rows"], z) for z in (-1.96, 1.96))
    else:
        low, high = mean - half, mean + half
    return f"{100 * mean:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def quoted(name: str, system: System, split: str) -> str:
    if system.quoted_as is None or (name != "wic" and split == "valid"):
        return ""
    if name == "wic":
        return paper.TABLE1_SYSTEMS[system.quoted_as][split == "test"]
    column = paper.TABLE2_COLUMNS.index(name + "_balanced" * (split == "balanced"))
    return paper.TABLE2_SYSTEMS[system.quoted_as][column]


def changes() -> dict[str, Any]:
    try:
        return dict(json.loads(CHANGE.value))
    except (ValueError, TypeError) as error:
        raise InputError(f"--change is not a JSON object: {error}") from error


def main() -> None:
    records = binary.Records("similarity_comparisons", "experiments.similarity.comparisons")
    if stray := set(SPLITS.value or ()) - {"valid", "test", "balanced"}:
        raise InputError(f"--splits has valid, test and balanced, not {stray.pop()!r}.")
    rows = []
    for (name, title), system in SYSTEMS.items():
        if name not in DATASETS.value or title not in NAMES.value:
            continue
        arguments = system.short | (system.full if FULL.value else {})
        arguments |= changes() if "method" in arguments else {}
        # The paper has no figure for these rows, so they leave the test set alone.
        usual = _SPLITS[name] if system.quoted_as else ["valid"]
        splits = [split for split in SPLITS.value or usual if split in ("valid", *_SPLITS[name])]
        by_split: dict[str, list] = {split: [] for split in splits}
        for seed in range(DRAWS.value):
            fit = functools.cache(functools.partial(fitted, name, system, arguments, seed))
            for split in splits:
                cell = {"dataset": name, "system": title, "split": split, "seed": seed, **arguments}
                by_split[split].append(
                    records.get(cell, functools.partial(measure, fit, name, split))
                )
            predictions.cache_clear()  # It holds on to the tuned model.
        model = arguments.get("model", "").rpartition("/")[2]
        budget = ", ".join(f"{key}={arguments[key]}" for key in _BUDGET if key in arguments)
        for split, draws in by_split.items():
            rows.append(
                [name, split, title, model, budget, shown(draws), quoted(name, system, split)]
            )
    header = ["dataset", "split", "system", "model", "budget", "ours (95% interval)", "quoted"]
    binary.print_markdown(header, rows)


if __name__ == "__main__":
    binary.run(main)

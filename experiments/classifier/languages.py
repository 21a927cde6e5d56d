"""`auto` in four languages, with the English models and with the multilingual ones.

    python -m experiments.classifier.languages

The 40 requests in requests.csv are model-written and model-labelled, so this is a check rather than
a benchmark. Half of each class's 8 are the examples for the other half, and then they swap.
"""

import csv
import functools
from pathlib import Path
from typing import Any

from sklearn.model_selection import cross_val_score

from experiments import binary
from metaprompter_jax import FewShotClassifier


def measure(rows: list[dict[str, str]], column: str, models: str) -> dict[str, Any]:
    texts, labels = ([row[name] for row in rows] for name in (column, "label"))
    scores = cross_val_score(
        FewShotClassifier(language=models), texts, labels, cv=2, error_score="raise"
    )
    return {"right": round(scores.mean() * len(rows))}


def main() -> None:
    records, table = binary.Records("languages", "experiments.classifier.languages"), []
    text = Path(__file__).with_name("requests.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    columns = [name for name in rows[0] if name != "label"]
    for models in ("english", "multilingual"):
        runs = [
            records.get(
                {"models": models, "language": name}, functools.partial(measure, rows, name, models)
            )
            for name in columns
        ]
        table.append([models, *(str(run["right"]) if run else "not run" for run in runs)])
    binary.print_markdown([f"right, of {len(rows)}", *columns], table)


if __name__ == "__main__":
    binary.run(main)

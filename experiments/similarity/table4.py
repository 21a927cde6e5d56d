"""Similarity Prompting's Table 4: six rows of WiC's dev set, with the model's top five words.

python -m experiments.similarity.table4 --raw_dir=DATA
"""

from typing import Any

from experiments import binary
from experiments.similarity.paper import TABLE4
from experiments.similarity.sets import dataset, draw
from experiments.similarity.study import DRAWS, embedder, only_model
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError


def explained(model: str, opening: str) -> dict[str, Any] | None:
    """Returns the substitutes in the row that starts so, and each draw's prediction for it."""
    if not (loaded := embedder(model)):
        return None
    wic = dataset("wic")
    rows = [row for row in wic["valid"].inputs if row["sentence1"].startswith(opening)]
    if not rows:
        raise InputError(f"No row of WiC's dev set starts with {opening!r}.")
    pairs = as_word_pairs(rows[:1])
    fits = (loaded.fit_wic("spearman", draw(wic["train"], seed)) for seed in range(DRAWS.value))
    results = [(fitted.classes, *fitted.explain(pairs)) for fitted in fits]
    [reasons] = results[0][2]
    return {
        "word": rows[0]["word"],
        "similarity": round(reasons["similarity"], 4),
        "substitutes": [reasons["substitutes1"], reasons["substitutes2"]],
        "predictions": [classes[probabilities.argmax()] for classes, probabilities, _ in results],
    }


def main() -> None:
    records = binary.Records("similarity_table4", "experiments.similarity.table4")
    model, rows = only_model(), []
    for opening, (prediction, *words) in TABLE4.items():
        cell = {"model": model, "opening": opening, "draws": DRAWS.value}
        if ours := records.get(cell, lambda opening=opening: explained(model, opening)):
            votes = ours["predictions"]
            most = max(sorted(set(votes)), key=votes.count)
            verdict = f"{most} ({votes.count(most)} of {len(votes)} draws)"
            rows.append([ours["word"], *map(", ".join, ours["substitutes"]), verdict])
        else:
            rows.append([opening, "not run", "not run", "not run"])
        rows.append(["… the paper (quoted)", *words, prediction])
    binary.print_markdown(["word", "first sentence", "second sentence", "prediction"], rows)


if __name__ == "__main__":
    binary.run(main)

"""Brings a classifier that was saved in an earlier format up to the present one."""

from typing import Any

import numpy as np

from metaprompter_jax.storage import Arrays, group, grouped


def migrated(manifest: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if manifest["format_version"] == 1 and manifest["method"] == "auto":
        recipe, arrays = _auto_by_source(manifest["recipe"], arrays)
        manifest = manifest | {"recipe": recipe}
    return manifest, arrays


def _auto_by_source(old: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Format 1 had a matrix for each kind of feature, where format 2 has one for each source."""
    known, weighed = group(arrays, "features"), group(arrays, "weights")
    kind = "pair" if "pair" in known else "sentence"
    features, weights = {"sentence": known[kind]}, {"sentence": weighed[kind]}
    for source, parts in {"mask": ("mask", "head"), "pool": ("start", "adapted")}.items():
        if parts[0] in known:
            features[source] = np.concatenate([known[part] for part in parts], axis=1)
    if used := [weighed[part] for part in ("mask", "head") if part in weighed]:
        weights["mask"] = np.concatenate([weighed.get(x, 0 * used[0]) for x in ("mask", "head")])
    if "pool" in weighed:
        weights["pool"] = weighed["pool"]

    length = old.get("sentence_length", old["max_length"])
    sentence = {
        "max_length": length,
        "takes_pairs": kind == "pair",
        "prompt": "",
        "more_windows": 0,
        "spread": 1.0,
        "whole": False,
    }
    mask = {"template": old["template"], "max_length": old["max_length"], "whole": False}
    sources = [["sentence", sentence], ["pool", old["pool"]] if old["pool"] else ["mask", mask]]
    scorer = group(arrays, "scorer")
    pool = grouped(head=scorer, start=group(arrays, "start"), pool=scorer)
    return old | {"sources": sources, "weights": None, "preset": "accurate"}, {
        "bias": arrays["bias"]
    } | grouped(
        sources=grouped(pool=pool),
        features=features,
        weights=weights,
        novelty=group(arrays, "doubt"),
    )

"""Brings a classifier that was saved in an earlier format up to the present one."""

from typing import Any

import numpy as np

from metaprompter_jax.arguments import saved_task
from metaprompter_jax.storage import Arrays, group, grouped


def migrated(manifest: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if manifest["format_version"] == 1 and manifest["method"] == "auto":
        recipe, arrays = _auto_by_source(manifest["recipe"], arrays)
        manifest = manifest | {"recipe": recipe}
    if manifest["method"] == "auto":
        recipe, arrays = _sources_of_today(manifest["recipe"], arrays)
        manifest = manifest | {"recipe": recipe}
    return manifest | {"parameters": _parameters(manifest)}, arrays


def _parameters(manifest: dict[str, Any]) -> dict[str, Any]:
    """A text classifier that was saved before there was `clean` cleans nothing."""
    return ({"clean": False} if saved_task(manifest) == "text" else {}) | manifest["parameters"]


def _sources_of_today(recipe: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Earlier sources scored by single texts, and format 1's read only some of the features."""
    sources = []
    for name, fields in recipe["sources"]:
        if name in ("sentence", "mask") and fields.get("whole") is False:
            recipe, arrays = _with_later_features(recipe, arrays, name, fields)
        has_landmarks = len(arrays.get(f"sources.{name}.landmarks", ())) > 0
        if "whole" in fields or name == "lexical":
            fields = {"holds_single_texts": has_landmarks or name in ("lexical", "tiny")} | fields
        sources.append([name, fields])
    return recipe | {"sources": sources}, arrays


def _with_later_features(
    recipe: dict[str, Any], arrays: Arrays, name: str, fields: dict[str, Any]
) -> tuple[dict[str, Any], Arrays]:
    """Adds the features that format 1 did not read: NaN for the examples, and with no weight."""
    if (known := arrays.get(f"features.{name}")) is None:
        return recipe, arrays
    size = known.shape[1]
    added = size // 2 if name == "mask" else 2 if fields["takes_pairs"] else 2 * size
    wider = {f"features.{name}": np.pad(known, ((0, 0), (0, added)), constant_values=np.nan)}
    for key in [f"weights.{name}", *["novelty.means"] * (name == "sentence")]:
        if key in arrays:
            wider[key] = np.insert(arrays[key], [size] * added, 0, axis=0)
    if scope := recipe.get("scope"):
        probes = [[x, w, at + added * (x == name and at >= size)] for x, w, at in scope["probes"]]
        recipe = recipe | {"scope": scope | {"probes": probes}}
    return recipe, arrays | wider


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

"""Brings a classifier that was saved in an earlier format up to the present one."""

import numpy as np

from metaprompter_jax.storage.folders import Arrays, Fields, group, grouped


def migrated(manifest: Fields, arrays: Arrays) -> tuple[Fields, Arrays]:
    """Gives the manifest and the arrays as the present format has them."""
    fields = migrated_fields(manifest)
    if fields["format_version"] < 3:
        precision = fields["parameters"].get("precision")
        fields["promise"] = [precision, fields["min_confidence"] if precision else None]
        uncleaned = {"clean": False} if fields["task"] == "text" else {}
        fields["parameters"] = {"dtype": "float32"} | uncleaned | fields["parameters"]
    if fields["method"] != "auto":
        return fields, arrays
    recipe = fields["recipe"]
    if fields["format_version"] == 1:
        recipe, arrays = _auto_by_source(recipe, arrays)
    if fields["format_version"] < 3:
        recipe, arrays = _sources_of_today({"rule": {}, "scope": None} | recipe, arrays)
        if not recipe["scope"] and "novelty.means" in arrays:
            recipe, arrays = _with_scope(recipe, arrays)
    # Only format 2 holds the texts of a pile.
    return fields | {"recipe": {"pile": []} | recipe}, arrays


def _sources_of_today(recipe: Fields, arrays: Arrays) -> tuple[Fields, Arrays]:
    """Marks the sources that score by single texts, and widens the features of format 1's."""
    sources = []
    for name, fields in recipe["sources"]:
        if name in ("sentence", "mask") and fields.get("whole") is False:
            recipe, arrays = _with_later_features(recipe, arrays, name, fields)
        has_landmarks = len(arrays.get(f"sources.{name}.landmarks", ())) > 0
        if "whole" in fields or name == "lexical":
            fields = fields | {"holds_single_texts": has_landmarks or name in ("lexical", "tiny")}
        sources.append([name, fields])
    return recipe | {"sources": sources}, arrays


def _with_later_features(
    recipe: Fields, arrays: Arrays, name: str, fields: Fields
) -> tuple[Fields, Arrays]:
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
        probes = [
            [source, weight, column + added * (source == name and column >= size)]
            for source, weight, column in scope["probes"]
        ]
        recipe = recipe | {"scope": scope | {"probes": probes}}
    return recipe, arrays | wider


def migrated_fields(manifest: Fields) -> Fields:
    """Converts the fields that say what kind of classifier it is, which commands read first."""
    if manifest["format_version"] >= 3:
        return manifest
    task = "wic" if manifest["method"] == "word_in_context" else "text"
    return {"task": task, "tag_form": None, "min_confidence": None} | manifest


def _with_scope(recipe: Fields, arrays: Arrays) -> tuple[Fields, Arrays]:
    """Makes a scope from the novelty: sigmoid((the nearest class's cosine - edge) / softness)."""
    novelty, first_source = group(arrays, "novelty"), recipe["sources"][0][0]
    scale, means = 1 / novelty["softness"].item(), novelty["means"]
    scope = {"probes": [[first_source, scale, 0]], "bias": -scale * novelty["edge"].item()}
    probe = {"0.matrix": means, "0.bias": np.zeros(means.shape[1])}
    return recipe | {"scope": scope}, arrays | grouped(scope=probe)


def _auto_by_source(old: Fields, arrays: Arrays) -> tuple[Fields, Arrays]:
    """Regroups format 1's matrices, one for each kind of feature, into one for each source."""
    known, weighed = group(arrays, "features"), group(arrays, "weights")
    kind = "pair" if "pair" in known else "sentence"
    features, weights = {"sentence": known[kind]}, {"sentence": weighed[kind]}
    for source, kinds in {"mask": ("mask", "head"), "pool": ("start", "adapted")}.items():
        if kinds[0] in known:
            features[source] = np.concatenate([known[name] for name in kinds], axis=1)
    if used := [weighed[part] for part in ("mask", "head") if part in weighed]:
        zeros = 0 * used[0]
        weights["mask"] = np.concatenate([weighed.get("mask", zeros), weighed.get("head", zeros)])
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
    recipe = old | {"sources": sources, "weights": None, "preset": "accurate"}
    novelty = group(arrays, "doubt")
    parts = grouped(sources=grouped(pool=pool), features=features, weights=weights, novelty=novelty)
    return recipe, {"bias": arrays["bias"]} | parts

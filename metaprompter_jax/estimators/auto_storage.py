"""A fitted `auto` as JSON and arrays. The summed linear map is stored, not only its makings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from metaprompter_jax.data.examples import Examples, Label, as_texts
from metaprompter_jax.estimators.fitted import Fitted
from metaprompter_jax.estimators.fitted_auto import FittedAuto, Sources
from metaprompter_jax.estimators.pool_view import PoolView
from metaprompter_jax.features.readers import MaskReader, SentenceReader
from metaprompter_jax.methods.blend import Blend
from metaprompter_jax.methods.confidence import Doubt
from metaprompter_jax.models.backbone import ModelId
from metaprompter_jax.models.sentence_model import SentenceModel
from metaprompter_jax.storage import Arrays, PathLike
from metaprompter_jax.training.pools import pool_from


def stored(fitted: FittedAuto) -> tuple[dict[str, Any], Arrays]:
    sources, blend = fitted.sources, fitted.blend
    recipe = {
        "template": sources.masks.template,
        "max_length": sources.masks.max_length,
        "sentence_length": sources.sentences.max_length,
        "texts": fitted.examples.texts,
        "labels": fitted.examples.labels,
        "report": fitted.report,
        "pool": None,
    }
    groups: dict[str, Mapping[str, Any]] = {
        "features": fitted.features,
        "weights": blend.weights,
        "doubt": blend.doubt._asdict() if blend.doubt else {},
    }
    if sources.pool and fitted.scorer:
        recipe["pool"], groups["scorer"] = fitted.scorer.stored()
        groups["start"] = sources.pool.start._asdict()
    arrays = {f"{group}.{name}": x for group, own in groups.items() for name, x in own.items()}
    return recipe, arrays | {"bias": blend.bias}


def restore(
    sentence_model: SentenceModel,
    model: ModelId,
    place: PathLike | None,
    classes: list[Label],
    recipe: dict[str, Any],
    arrays: Arrays,
) -> FittedAuto:
    def group(name: str) -> Arrays:
        prefix = f"{name}."
        return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}

    masks = MaskReader(model, place, recipe["template"], recipe["max_length"])
    sentences = SentenceReader(sentence_model, recipe.get("sentence_length", recipe["max_length"]))
    sources, scorer = Sources(sentences=sentences, masks=masks, pool=None), None
    if recipe["report"]["model_is_used"]:
        masks.backbone  # noqa: B018  A wrong or missing model fails now, not at a prediction.
    if recipe["pool"]:
        scorer = Fitted.restore(masks.backbone, classes, recipe["pool"], group("scorer"))
        pools = pool_from(group("start")), pool_from(group("scorer"))
        sources = dataclasses.replace(sources, pool=PoolView(masks.backbone, scorer.recipe, *pools))
    doubt = Doubt(**group("doubt")) if group("doubt") else None
    return FittedAuto(
        sources=sources,
        classes=classes,
        examples=Examples(as_texts(recipe["texts"]), recipe["labels"]),
        features=group("features"),
        blend=Blend(group("weights"), arrays["bias"], doubt),
        scorer=scorer,
        report=recipe["report"],
    )

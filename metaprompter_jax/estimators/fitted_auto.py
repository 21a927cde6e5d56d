"""What `auto` keeps of its examples, and how it learns from them and scores new texts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.estimators.fitted import Fitted
from metaprompter_jax.estimators.pool_view import PoolView
from metaprompter_jax.estimators.report import build_report, report_guessing
from metaprompter_jax.features.readers import MaskReader, SentenceReader
from metaprompter_jax.methods.blend import Blend, build_views, combine, mask_pays, weigh_views
from metaprompter_jax.methods.views import Labels
from metaprompter_jax.models.backbone import Backbone, check_not_forked
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.labels import WordsByLabel, label_pieces, names_have_meaning, words_for
from metaprompter_jax.text.template import Template, Text
from metaprompter_jax.text.tokenizer import Tokens, report_cuts

# The masked model reads this many examples on trial, before it may read the rest.
_TRIAL = 96


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Sources:
    """The models. Beside a pool, the masked model only explains."""

    sentences: SentenceReader
    masks: MaskReader
    pool: PoolView | None

    @property
    def takes_pairs(self) -> bool:
        return Template(self.masks.template).takes_pairs

    def read(self, texts: Sequence[Text], masks: bool, pool: bool) -> tuple[Arrays, list[Tokens]]:
        """The blocks of features, and the tokens for the pool. One notice counts the cut texts."""
        check_not_forked()
        if texts:
            Template(self.masks.template).render(texts[0])  # Refuses single texts for pairs.
        plain = [self.sentences.tokens(text) for text in texts]
        reader = self.pool if pool else self.masks if masks else None
        masked = [reader.tokens(text) for text in texts] if reader else []
        every = ([*own, *masked[row : row + 1]] for row, own in enumerate(plain))
        report_cuts(max(versions, key=lambda tokens: tokens.cut_to or 0) for versions in every)
        blocks = self.sentences.read(plain, self.takes_pairs)
        return blocks | (self.masks.read(masked) if masks else {}), masked

    def names(self, classes: Sequence[Label], words: WordsByLabel | None, masks: bool) -> Arrays:
        found: Arrays = {}
        if names_have_meaning(classes, words):
            if not self.takes_pairs:
                found["sentence"] = self.sentences.names(words_for(classes, words))
            if masks:
                tokenizer = self.masks.backbone.tokenizer
                found["head"] = self.masks.names(label_pieces(tokenizer, classes, words))
        return found


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FittedAuto:
    sources: Sources
    classes: list[Label]
    """They may include some that have a name but no example."""
    examples: Examples
    features: Arrays
    blend: Blend
    scorer: Fitted | None
    """Turns the adapted pool's features into probabilities."""
    report: dict[str, Any]

    @classmethod
    def fit(
        cls, sources: Sources, classes: list[Label], examples: Examples, words: WordsByLabel | None
    ) -> Self:
        features, tokens = sources.read(examples.texts, masks=False, pool=bool(sources.pool))
        names = sources.names(classes, words, masks=not sources.pool)
        if sources.pool:
            pool = sources.pool.adapted_to(examples, words)
            sources = dataclasses.replace(sources, pool=pool)
            features |= pool.read_examples(tokens)
        elif examples.texts:
            features |= _mask_features_if_they_pay(
                sources.masks, examples, classes, features, names
            )
        return cls._learn(sources, classes, examples, features, names, words)

    def extended(self, more: Examples, words: WordsByLabel | None) -> Self:
        """Reads only the new texts. A model that was dropped stays so, and a pool as adapted."""
        sources, classes = self.sources, sorted({*self.classes, *more.labels})
        if not self.examples.texts:
            return self.fit(sources, classes, more, words)
        masks = "mask" in self.features
        new, tokens = sources.read(more.texts, masks, bool(sources.pool))
        new |= sources.pool.read_examples(tokens) if sources.pool else {}
        features = {name: np.concatenate([old, new[name]]) for name, old in self.features.items()}
        examples = Examples(self.examples.texts + more.texts, self.examples.labels + more.labels)
        names = sources.names(classes, words, masks)
        return self._learn(sources, classes, examples, features, names, words)

    @classmethod
    def _learn(
        cls,
        sources: Sources,
        classes: list[Label],
        examples: Examples,
        features: Arrays,
        names: Arrays,
        words: WordsByLabel | None,
    ) -> Self:
        labels = Labels.of(_class_ids(examples, classes), len(classes))
        blocks, scorer = dict(features), None
        if sources.pool:
            scorer, blocks["pool"] = sources.pool.fit(features, labels, classes, words)
        views = build_views(blocks, labels, names)
        weighing = weigh_views(views, labels)
        blend = combine(views, weighing, labels)
        report = build_report(examples, classes, labels, views, weighing)
        report_guessing(report, labels)
        models = {"sentence_model": sources.sentences.model.id.name}
        is_used = {"mask", "head", "pool"} & set(blend.weights)
        models |= {"model": sources.masks.model.name, "template": sources.masks.template}
        report = {"method": "auto", **models, "model_is_used": bool(is_used), **report}
        return cls(
            sources=sources,
            classes=classes,
            examples=examples,
            features=features,
            blend=blend,
            scorer=scorer,
            report=report,
        )

    @property
    def backbone(self) -> Backbone:
        return self.sources.masks.backbone

    @property
    def takes_pairs(self) -> bool:
        return self.sources.takes_pairs

    def blocks(self, texts: Sequence[Text]) -> Arrays:
        """What the blend needs of new texts."""
        used, pool = set(self.blend.weights), self.sources.pool
        blocks, tokens = self.sources.read(texts, bool(used & {"mask", "head"}), "pool" in used)
        if pool and self.scorer and "pool" in used:
            probabilities = self.scorer.score(pool.encode(pool.adapted, tokens))
            blocks["pool"] = np.log(np.maximum(probabilities, 1e-30))
        return blocks

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        return self.blend.probabilities(self.blocks(texts))


def _class_ids(examples: Examples, classes: Sequence[Label]) -> Int[np.ndarray, " examples"]:
    index = {label: i for i, label in enumerate(classes)}
    return np.array([index[label] for label in examples.labels], int)


def _mask_features_if_they_pay(
    reader: MaskReader, examples: Examples, classes: list[Label], known: Arrays, names: Arrays
) -> Arrays:
    class_ids = _class_ids(examples, classes)
    rows = _trial_rows(class_ids)
    tokens = [reader.tokens(examples.texts[row]) for row in rows]
    tried = reader.read(tokens)
    present, ids = np.unique(class_ids[rows], return_inverse=True)
    labels, blocks = Labels.of(ids, len(present)), {k: x[rows] for k, x in known.items()} | tried
    views = build_views(blocks, labels, {kind: x[present] for kind, x in names.items()})
    if not mask_pays(views, labels, sum(len(text.ids) for text in tokens)):
        return {}
    rest = np.setdiff1d(np.arange(len(class_ids)), rows)
    others = reader.read([reader.tokens(examples.texts[row]) for row in rest])
    order = np.argsort(np.append(rows, rest))
    return {name: np.concatenate([tried[name], others[name]])[order] for name in tried}


def _trial_rows(class_ids: Int[np.ndarray, " examples"]) -> Int[np.ndarray, " rows"]:
    """Several examples of each of the largest classes: leave-one-out needs classmates."""
    classes, sizes = np.unique(class_ids, return_counts=True)
    rng, quota = np.random.default_rng(0), max(8, _TRIAL // len(classes))
    largest = classes[np.lexsort((rng.random(len(classes)), -sizes))][:_TRIAL]
    each = [rng.permutation(np.flatnonzero(class_ids == own))[:quota] for own in largest]
    return np.sort(np.concatenate(each)[:_TRIAL])

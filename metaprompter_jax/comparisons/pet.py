"""PET (Schick and Schütze, 2021): models tuned on cloze patterns, which then teach a classifier."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from metaprompter_jax.comparisons import finetune
from metaprompter_jax.comparisons.cloze import (
    Cloze,
    FittedCloze,
    cloze_losses,
    distinct_pieces,
    pooled,
)
from metaprompter_jax.comparisons.finetune import FittedHead
from metaprompter_jax.comparisons.patterns import (
    MAX_LENGTH,
    Pattern,
    answer_words,
    chosen_backbone,
    kind_of,
)
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.models.references import Models
from metaprompter_jax.models.tuned import TunedModel
from metaprompter_jax.runtime.template import DEFAULT_PAIR_TEMPLATE, DEFAULT_TEMPLATE
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.training.finetune import FEW_SHOT_STEPS, Budget, fine_tune_within

EPOCHS = 8
TEMPERATURE = 2.0
_ENOUGH_UNLABELLED = 200
_TEMPLATES = {
    "text": [DEFAULT_TEMPLATE, "{text} It was {mask}.", "{mask}: {text}"],
    "pair": [DEFAULT_PAIR_TEMPLATE, '"{text_pair}"? {mask}, "{text}"'],
}
# With each one's words for "different" and "same". The last imitates a dictionary's entry.
_WIC = {
    '"{text}" / "{text_pair}" Similar sense of "{word}"? {mask}.': ("No", "Yes"),
    "{text} {text_pair} Does {word} have the same meaning in both sentences? {mask}": ("No", "Yes"),
    '{word}. Sense (1) (a) "{text}" ( {mask} ) "{text_pair}"': ("2", "b"),
}


def fit_pet(
    arguments: Arguments, examples: Examples, classes: list[Label], pile: Sequence[Any] = ()
) -> FittedCloze | FittedHead:
    """With no unlabelled inputs, the ensemble itself is the classifier."""
    if arguments.distill_steps and not pile:
        raise InputError("distill_steps needs unlabelled texts (--unlabelled).")
    patterns = _patterns(arguments, examples.texts[0], classes)
    backbone, rng = chosen_backbone(arguments), np.random.default_rng(arguments.seed)
    encoder, count = backbone.encoder, arguments.ensemble_size or len(patterns)
    if arguments.template is not None and (unused := len(patterns[count:])):
        notify(f"With ensemble_size={count}, the last {unused} of the templates go unused.")
    budget = Budget.of(arguments, len(examples.texts), encoder.config.hidden, EPOCHS)
    lesson, teaching = _lesson(arguments, examples, pile, encoder.config.hidden)
    members, accuracies, logits = [], [], []
    for pattern, words in itertools.islice(itertools.cycle(patterns), count):
        pieces = distinct_pieces(backbone.tokenizer, classes, words)
        member = Cloze(TunedModel(backbone, {}), pattern, pieces)
        tokens = member.tokens(examples.texts)
        accuracies.append(float(np.mean(member.scores(tokens).argmax(1) == examples.class_ids)))
        layers, _ = fine_tune_within(
            budget, encoder, None, cloze_losses, tokens, examples.class_ids, rng, fixed=pieces
        )
        member = member._replace(model=TunedModel(backbone, layers))
        if pile:  # The model can then go, which keeps one in memory at a time.
            logits.append(member.scores(member.tokens(lesson)))
        else:
            members.append(member)
    report = {"method": "pet", **budget._asdict(), "accuracy_before_tuning": accuracies}
    report["templates"] = [pattern.template for pattern, _ in patterns[:count]]
    if not pile:
        return FittedCloze(members, accuracies, classes, report)
    report |= {"distill_steps": teaching.steps, "taught": len(lesson)}
    targets = scipy.special.softmax(pooled(logits, accuracies) / TEMPERATURE, axis=1)
    return FittedHead.taught(
        arguments, backbone, teaching, lesson, targets, classes, report, TEMPERATURE
    )


def restore_pet(models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Any:
    restore = FittedCloze.restore if "members" in fields else FittedHead.restore
    return restore(models, classes, fields, arrays)


def _patterns(
    arguments: Arguments, example: Any, classes: list[Label]
) -> list[tuple[Pattern, Any]]:
    """Each with its label words."""
    if (kind := kind_of(example)) == "wic":
        return [(Pattern(x, MAX_LENGTH), answer_words(classes, *own)) for x, own in _WIC.items()]
    given: Any = _TEMPLATES[kind] if arguments.template is None else arguments.template
    templates = given if isinstance(given, list | tuple) and given else [given]
    each = (dataclasses.replace(arguments, template=template) for template in templates)
    return [(Pattern.of(own, example, {kind: ""}), arguments.label_words) for own in each]


def _lesson(
    arguments: Arguments, examples: Examples, pile: Sequence[Any], hidden: int
) -> tuple[list[Any], Budget]:
    """The inputs for the ensemble to label: no more than the classifier's steps will reach."""
    if 0 < len(pile) < _ENOUGH_UNLABELLED:
        notify(f"With only {len(pile)} unlabelled texts, pet may do better without them.")
    budget = Budget.of(
        dataclasses.replace(arguments, steps=None),
        len(examples.texts) + len(pile),
        hidden,
        finetune.EPOCHS,
    )
    budget = budget._replace(steps=arguments.distill_steps or min(budget.steps, FEW_SHOT_STEPS))
    reached = budget.steps * budget.batch_size
    rows = np.random.default_rng(arguments.seed).permutation(len(pile))[:reached]
    return [*examples.texts, *(pile[row] for row in rows)], budget

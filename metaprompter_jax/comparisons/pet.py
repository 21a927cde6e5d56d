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
    """Tunes a model on each pattern. They teach a classifier on `pile`, or are one without it."""
    if arguments.distill_steps and not pile:
        raise InputError("distill_steps needs unlabelled texts (--unlabelled).")
    patterns = _patterns(arguments, examples.texts[0], classes)
    backbone, rng = chosen_backbone(arguments), np.random.default_rng(arguments.seed)
    encoder, count = backbone.encoder, arguments.ensemble_size or len(patterns)
    if arguments.template is not None and (unused := len(patterns[count:])):
        notify(f"With ensemble_size={count}, the last {unused} of the templates go unused.")
    budget = Budget.of(arguments, len(examples.texts), encoder.config.hidden, EPOCHS)
    taught, teaching = _distillation_plan(arguments, examples, pile, encoder.config.hidden)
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
            logits.append(member.scores(member.tokens(taught)))
        else:
            members.append(member)
    report = {"method": "pet", **budget._asdict(), "accuracy_before_tuning": accuracies}
    report["templates"] = [pattern.template for pattern, _ in patterns[:count]]
    if not pile:
        return FittedCloze(members, accuracies, classes, report)
    report |= {"distill_steps": teaching.steps, "taught": len(taught)}
    targets = scipy.special.softmax(pooled(logits, accuracies) / TEMPERATURE, axis=1)
    return FittedHead.taught(
        arguments, backbone, teaching, taught, targets, classes, report, TEMPERATURE
    )


def restore_pet(
    models: Models, classes: list[Label], fields: Fields, arrays: Arrays
) -> FittedCloze | FittedHead:
    restore = FittedCloze.restore if "members" in fields else FittedHead.restore
    return restore(models, classes, fields, arrays)


def _patterns(
    arguments: Arguments, example: Any, classes: list[Label]
) -> list[tuple[Pattern, Any]]:
    """Returns the patterns, each with its label words."""
    if (kind := kind_of(example)) == "wic":
        return [(Pattern(text, MAX_LENGTH), answer_words(classes, *_WIC[text])) for text in _WIC]
    given: Any = _TEMPLATES[kind] if arguments.template is None else arguments.template
    templates = given if isinstance(given, list | tuple) and given else [given]
    variants = (dataclasses.replace(arguments, template=template) for template in templates)
    return [(Pattern.of(one, example, {kind: ""}), arguments.label_words) for one in variants]


def _distillation_plan(
    arguments: Arguments, examples: Examples, pile: Sequence[Any], hidden: int
) -> tuple[list[Any], Budget]:
    """Returns the inputs for the ensemble to label, and the budget whose steps will reach them."""
    if 0 < len(pile) < _ENOUGH_UNLABELLED:
        notify(f"With only {len(pile)} unlabelled texts, pet may do better without them.")
    count = len(examples.texts) + len(pile)
    budget = Budget.of(dataclasses.replace(arguments, steps=None), count, hidden, finetune.EPOCHS)
    budget = budget._replace(steps=arguments.distill_steps or min(budget.steps, FEW_SHOT_STEPS))
    reached = budget.steps * budget.batch_size
    rows = np.random.default_rng(arguments.seed).permutation(len(pile))[:reached]
    return [*examples.texts, *(pile[row] for row in rows)], budget

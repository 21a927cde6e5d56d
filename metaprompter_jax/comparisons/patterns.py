"""How the comparison systems read an input: a text, a pair of texts, or a word in two sentences."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from metaprompter_jax.data.examples import Label, fold
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.models.backbone import Backbone, load_backbone
from metaprompter_jax.runtime.template import Template, Text
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens, report_cuts
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.text.usages import Usage, WordPair

MAX_LENGTH = 128
_MOST_CHARACTERS = 4000
_SAME = ("same", "true", "t", "yes", "y", "1", "1.0")


def kind_of(example: Text | WordPair) -> str:
    if isinstance(example, WordPair):
        return "wic"
    return "text" if isinstance(example, str) else "pair"


def chosen_backbone(arguments: Arguments, default: str | None = None) -> Backbone:
    usual = default or arguments.defaults.auto
    return load_backbone(usual if arguments.model is None else arguments.model)


class Pattern(NamedTuple):
    """A template. For Word-in-Context, its two texts are the sentences, and it has `{word}`."""

    template: str
    max_length: int

    @classmethod
    def of(cls, arguments: Arguments, example: Text | WordPair, defaults: dict[str, str]) -> Self:
        """Returns the user's template, or the default for that kind of input."""
        given = arguments.template
        if isinstance(given, list | tuple) and given:
            raise InputError("template must be one text. Only method='pet' takes several.")
        template = defaults[kind_of(example)] if given is None else given
        if not isinstance(example, WordPair):
            Template(template).render(example)  # A wrong one fails before a model is loaded.
        return cls(template, arguments.max_length or MAX_LENGTH)

    def filled(self, word: str = "") -> Template:
        escaped = word.replace("{", "{{").replace("}", "}}")
        return Template(self.template.replace("{word}", escaped) if word else self.template)

    @property
    def takes_pairs(self) -> bool:
        return self.filled("word").takes_pairs

    def encode(self, tokenizer: Tokenizer, given: Text | WordPair, spare: int = 0) -> Tokens:
        """Tokenizes an input in the template, and leaves `spare` positions free for a prompt."""
        if not isinstance(given, WordPair):
            return tokenizer.encode(given, self.filled(), self.max_length, spare)
        template = self.filled(given.first.target)

        def encode(pair: WordPair) -> Tokens:
            sentences = ("".join(pair.first), "".join(pair.second))
            return tokenizer.encode(sentences, template, self.max_length, spare)

        return around_targets(given, encode)

    def encode_all(self, tokenizer: Tokenizer, inputs: Sequence, spare: int = 0) -> list[Tokens]:
        report_cuts(tokens := [self.encode(tokenizer, given, spare) for given in inputs])
        return tokens


def around_targets(pair: WordPair, encode: Callable[[WordPair], Tokens]) -> Tokens:
    """Narrows both sentences around their word, until `encode` has nothing to cut."""
    tokens = encode(pair)
    limit = tokens.cut_to
    reach = min(_MOST_CHARACTERS, max(len(part) for usage in pair for part in usage))
    while tokens.cut_to is not None:
        if not reach:
            raise InputError(f"The word {pair.first.target!r:.40} does not fit in {limit} tokens.")
        reach = reach * 3 // 4
        narrowed = (
            Usage(before[max(0, len(before) - reach) :], target, after[:reach])
            for before, target, after in pair
        )
        tokens = encode(WordPair(*narrowed))
    return tokens._replace(cut_to=limit)


def answer_words(classes: list[Label], different: str, same: str) -> dict[Label, list[str]]:
    """Returns Word-in-Context's label words: `same` for the label that means "the same"."""
    meant = next((label for label in classes if fold(label) in _SAME), None)
    if meant is None:
        meant = classes[1]
        notify(f"{meant!r} is taken to mean the same sense. If it does not, name the other 'same'.")
    return {label: [same if label == meant else different] for label in classes}


def by_turns(
    class_ids: Int[np.ndarray, " texts"], rng: np.random.Generator
) -> Int[np.ndarray, " texts"]:
    """Returns a random order in which the classes take turns, so any start of it is balanced."""
    turns = np.zeros(len(class_ids))
    for class_id in np.unique(class_ids):
        members = class_ids == class_id
        turns[members] = rng.permutation(members.sum()) + rng.random()
    return np.argsort(turns)

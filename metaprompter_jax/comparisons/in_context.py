"""In-context prediction (Brown et al., 2020): solved examples come first, and nothing trains."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.special
from jaxtyping import Float

from metaprompter_jax.comparisons.patterns import (
    Pattern,
    answer_words,
    by_turns,
    chosen_backbone,
    kind_of,
)
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.features.forward import collect, mask_features
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.families.gpt2 import Gpt2, Prefix
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import WordsByLabel
from metaprompter_jax.text.packing import Shape, pack, round_up

_MODEL = "openai-community/gpt2"
_TEMPLATES = {
    "text": "{text}\nAnswer: {mask}",
    "pair": "{text}\n{text_pair}\nAnswer: {mask}",
    "wic": '{text}\n{text_pair}\nDoes "{word}" mean the same in both? Answer: {mask}',
}
# Attention's memory grows with the square of this, and some models allow far more.
_MOST_TOKENS = 1024

_read_prefix = TunedJit(Gpt2.prefix)
_last_states = TunedJit(Gpt2.last_states)
_word_logits = TunedJit(lambda network, states, ids: network.word_logits(states, ids))


@dataclasses.dataclass(frozen=True, eq=False)
class FittedInContext:
    backbone: Backbone
    pattern: Pattern
    shown: list[int]
    """The tokens of the solved examples."""
    answers: list[list[int]]
    """Each class's tokens, and the one that ends an answer."""
    classes: list[Label]
    report: Fields

    @classmethod
    def fit(cls, arguments: Arguments, examples: Examples, classes: list[Label]) -> Self:
        """Writes out as many solved examples as the model has room for, the classes by turns."""
        first = examples.texts[0]
        pattern = Pattern.of(arguments, first, _TEMPLATES)
        if not pattern.filled("word").asks_last:
            raise InputError(
                "For method='in_context', a template must end in words of its own and then {mask}, "
                f"unlike {pattern.template!r}. Try {_TEMPLATES[kind_of(first)]!r}."
            )
        is_wic = kind_of(first) == "wic"
        words = answer_words(classes, "no", "yes") if is_wic else arguments.label_words
        backbone = chosen_backbone(arguments, _MODEL if arguments.language == "english" else None)
        tokenizer, rng = backbone.tokenizer, np.random.default_rng(arguments.seed)
        answers = _answers(tokenizer, classes, words or {})
        # A new input gets room for the longest text, or a third of all there is if that is less.
        most = min(tokenizer.max_tokens, _MOST_TOKENS)
        wording = len(tokenizer.pieces(pattern.template))
        room = most - max(map(len, answers)) - wording - min(pattern.max_length, most // 3)
        solved, order = [], by_turns(examples.class_ids, rng)
        for row in order:
            question = _question(tokenizer, pattern.encode(tokenizer, examples.texts[row]))
            answer = answers[examples.class_ids[row]]
            # GPT-2 gets an empty line between examples.
            example = [*question, *answer, *answer[-1:] * tokenizer.causal]
            if (room := room - len(example)) < 0:
                break
            solved.append(example)
        if len(solved) < len(examples.texts):
            # The classes take turns, so each has one example among the first few.
            unseen = [classes[i] for i in examples.class_ids[order[len(solved) : len(classes)]]]
            missing = f" It sees none of {listed(unseen)}." if unseen else ""
            notify(
                f"The model has room for {len(solved)} of the {len(examples.texts):,} examples."
                f"{missing} A lower max_length may leave room for more."
            )
        shown = [token for index in rng.permutation(len(solved)) for token in solved[index]]
        report = {"method": "in_context", "examples_shown": len(solved)}
        report["templates"] = [pattern.template]
        return cls(backbone, pattern, shown, answers, classes, report)

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.backbone.id)}

    @property
    def takes_pairs(self) -> bool:
        return self.pattern.takes_pairs

    def probabilities(self, inputs: Sequence[Any]) -> Float[np.ndarray, "inputs classes"]:
        tokenizer, spare = self.backbone.tokenizer, len(self.shown) + max(map(len, self.answers))
        encoded = self.pattern.encode_all(tokenizer, inputs, spare)
        questions = [_question(tokenizer, tokens) for tokens in encoded]

        def logits(begun: list[int], choices: list[int]) -> np.ndarray:
            states, ids = self._states([asked + begun for asked in questions]), np.array(choices)
            return in_blocks(lambda h: _word_logits(self.backbone.network, h, ids), states)

        return answer_probabilities(self.answers, logits, len(inputs))

    def _states(self, texts: list[list[int]]) -> Float[np.ndarray, "texts hidden"]:
        """Returns the vectors from which the model predicts each text's next token."""
        network, tokenizer = self.backbone.network, self.backbone.tokenizer
        if isinstance(network, Gpt2):
            return collect(
                lambda gpt2, _, packed: _last_states(gpt2, packed, self._prefix),
                network,
                [_tokens(ids, 1) for ids in texts],
                network.config.hidden,
            )
        # A masked model lets the examples see the new text, so nothing can be kept.
        start, end = [tokenizer.start_id, *self.shown], [tokenizer.mask_id, tokenizer.end_id]
        return mask_features(network, [_tokens(start + ids + end, 2) for ids in texts])

    @functools.cached_property
    def _prefix(self) -> Prefix:
        size = round_up(max(len(self.shown), 1), 8)
        packed = pack([_tokens(self.shown, 1)], Shape(size, 1, size))
        return _read_prefix(self.backbone.network, packed)

    def stored(self) -> tuple[Fields, Arrays]:
        fields = {"pattern": self.pattern._asdict(), "answers": self.answers, "report": self.report}
        return fields, {"shown": np.array(self.shown, np.int32)}

    @classmethod
    def restore(cls, models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Self:
        answers = [list(map(int, ids)) for ids, _ in zip(fields["answers"], classes, strict=True)]
        pattern, shown = Pattern(**fields["pattern"]), arrays["shown"].tolist()
        return cls(models["model"].model, pattern, shown, answers, classes, fields["report"])

    def __reduce__(self) -> tuple[Any, ...]:
        # The prefix's keys and values are large, and follow from the rest.
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))


def answer_probabilities(
    answers: list[list[int]], logits: Callable[[list[int], list[int]], np.ndarray], inputs: int
) -> Float[np.ndarray, "inputs classes"]:
    """Returns the chance of writing each answer, token by token, if nothing else may be written.

    `logits(begun, choices)` scores the next tokens. It is asked only where answers part ways.
    """
    forks: dict[tuple, dict[int, list[int]]] = collections.defaultdict(dict)
    for class_id, answer in enumerate(answers):
        for place, token in enumerate(answer):
            forks[tuple(answer[:place])].setdefault(token, []).append(class_id)
    result = np.ones((inputs, len(answers)))
    for begun, ways in forks.items():
        if len(ways) > 1:
            chances = scipy.special.softmax(logits(list(begun), list(ways)).astype(float), axis=1)
            for chance, class_ids in zip(chances.T, ways.values(), strict=True):
                result[:, class_ids] *= chance[:, None]
    return result


def _answers(tokenizer: Tokenizer, classes: list[Label], words: WordsByLabel) -> list[list[int]]:
    """Tokenizes each class's first label word or name, with an end mark to tell `a` from `a b`."""
    end = tokenizer.pieces("\n") if tokenizer.causal else [tokenizer.end_id]
    names = (words.get(label, [str(label).replace("_", " ")])[0] for label in classes)
    answers = [tokenizer.word_pieces(" ".join(name.split())) + end for name in names]
    counts = collections.Counter(map(tuple, answers))
    if alike := [label for label, ids in zip(classes, answers, strict=True) if counts[(*ids,)] > 1]:
        raise InputError(f"The model cannot tell {listed(alike)} apart. Set label_words for them.")
    return answers


def _question(tokenizer: Tokenizer, tokens: Tokens) -> list[int]:
    """Returns all that comes before the answer."""
    return (tokens.ids if tokenizer.causal else tokens.ids[1 : tokens.mask_at]).tolist()


def _tokens(ids: list[int], from_end: int) -> Tokens:
    return Tokens(np.array(ids, np.int32), len(ids) - from_end, 0)

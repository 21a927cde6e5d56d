"""AutoPrompt (Shin et al., 2020): label words and trigger words, found for a frozen model."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.comparisons.cloze import (
    Cloze,
    FittedCloze,
    Prompt,
    class_scores,
    cloze_states,
    prompted_states,
)
from metaprompter_jax.comparisons.patterns import Pattern, by_turns, chosen_backbone, kind_of
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.tuned import TunedModel
from metaprompter_jax.progress import bar
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.text.labels import LabelPieces, WordsByLabel, report_shared_words
from metaprompter_jax.training.finetune import Batch, even_batches

_TEMPLATES = {
    "text": "{text} {prompt} {mask}.",
    "pair": "{text} {mask} {prompt} {text_pair}",
    "wic": "{text} {text_pair} {word} {prompt} {mask}.",
}
_TRIGGERS = {"text": 3, "pair": 4, "wic": 3}
_LABEL_WORDS = 3  # For each class.
_CANDIDATES = 10  # Each costs a pass over the round's texts.
_TEXTS_AT_ONCE = 32  # Bounds the gradient's memory.
_TEXTS_FOR_LABELS = 512  # Enough for the linear classifier that chooses label words.
# From this many examples on, a fifth of them is kept out of the search, to choose among prompts.
_ENOUGH_TO_HOLD_OUT = 200
_MOST_HELD_OUT = 256


def fit_autoprompt(arguments: Arguments, examples: Examples, classes: list[Label]) -> FittedCloze:
    """Chooses label words, searches for triggers, and keeps the most accurate of those tried."""
    pattern, kind = Pattern.of(arguments, examples.texts[0], _TEMPLATES), kind_of(examples.texts[0])
    backbone, rng = chosen_backbone(arguments), np.random.default_rng(arguments.seed)
    tokenizer, count, class_ids = backbone.tokenizer, len(examples.texts), examples.class_ids
    vectors = np.asarray(backbone.encoder.words.embedding[...])
    masks = [tokenizer.mask_id] * _TRIGGERS[kind]
    tokens = pattern.encode_all(tokenizer, examples.texts, len(masks))

    def part(rows: np.ndarray) -> tuple[list[Tokens], np.ndarray]:
        return [tokens[row] for row in rows], class_ids[rows]

    chosen = _given_words(tokenizer, classes, arguments.label_words or {})
    if not all(chosen):
        some = by_turns(class_ids, rng)[: max(_TEXTS_FOR_LABELS, 4 * len(classes))]
        chosen = _label_words(backbone, vectors[masks], *part(some), chosen)
    pieces = LabelPieces.of(chosen)
    report_shared_words(classes, pieces)
    rounds = min(max(count // 4, 6), 50) if arguments.steps is None else arguments.steps
    size = min(arguments.batch_size or min(max(count // 16, 16), 64), count)
    candidates = arguments.candidates or _CANDIDATES
    order, held = rng.permutation(count), min(count // 5, _MOST_HELD_OUT)
    dev, train = np.split(order, [held]) if count >= _ENOUGH_TO_HOLD_OUT else (order, order)
    search = _search(backbone, pieces, masks, *part(train), rounds, size, candidates, rng)
    tried = [masks, *search]

    def member(triggers: list[int]) -> Cloze:
        return Cloze(TunedModel(backbone, {}), pattern, pieces, vectors[triggers], summed=True)

    texts, truth = part(dev)
    # Of equally accurate prompts, the latest wins.
    best = max(tried[::-1], key=lambda ids: np.sum(member(ids).scores(texts).argmax(1) == truth))
    words = [list(map(tokenizer.whole_word, ids)) for ids in chosen]
    report = {"method": "autoprompt", "steps": rounds, "batch_size": size, "candidates": candidates}
    triggers = [None if token in masks else tokenizer.whole_word(token) for token in best]
    report |= {"triggers": triggers, "label_words": words, "templates": [pattern.template]}
    return FittedCloze([member(best)], [1.0], classes, report)


def search_loss(
    prompt: Prompt, encoder: Encoder, pieces: LabelPieces, batch: Batch
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns the mean of -log Σ p(w) over the right class's words, and the accuracy."""
    states = prompted_states(encoder, prompt, batch.packed)
    scores = class_scores(encoder, states, pieces, summed=True)
    right = jnp.take_along_axis(scores, batch.targets[:, None], axis=1)[:, 0]
    losses = jax.nn.logsumexp(encoder.word_logits(states), axis=1) - right
    return batch.counts @ losses, batch.counts @ (scores.argmax(axis=1) == batch.targets)


_loss = TunedJit(search_loss)
_gradient = TunedJit(jax.grad(lambda *given: search_loss(*given)[0]))
_head_states = TunedJit(Encoder.head_states)


def _search(
    backbone: Backbone,
    pieces: LabelPieces,
    triggers: list[int],
    tokens: Sequence[Tokens],
    class_ids: Int[np.ndarray, " texts"],
    rounds: int,
    size: int,
    candidates: int,
    rng: np.random.Generator,
) -> Iterator[list[int]]:
    """Yields the triggers after each swap."""
    encoder, parts = backbone.encoder, math.ceil(size / _TEXTS_AT_ONCE)
    vectors, labels = np.asarray(encoder.words.embedding[...]), pieces.ids.ravel().tolist()
    stream = even_batches(
        tokens, class_ids, math.ceil(size / parts), 2 * parts * rounds, rng, len(triggers)
    )

    def merit(batches: list[Batch], tried: list[int]) -> tuple[float, float]:
        """Ranks triggers by accuracy, and then by loss: on a few texts, accuracies often tie."""
        results = [_loss(vectors[tried], encoder, pieces, batch) for batch in batches]
        loss, accuracy = np.mean(jax.device_get(results), axis=0)
        return round(float(accuracy), 5), -float(loss)

    with bar("Searching for triggers", rounds) as advance:
        for _ in range(rounds):
            place = int(rng.integers(len(triggers)))
            old, fresh = (list(itertools.islice(stream, parts)) for _ in range(2))
            prompt = vectors[triggers]
            gradient = sum(np.asarray(_gradient(prompt, encoder, pieces, batch)) for batch in old)
            # To first order, a swap changes the loss by its vector's product with the gradient.
            gains = vectors @ -np.asarray(gradient)[place]
            words = _best_words(backbone.tokenizer, gains, {*labels, triggers[place]})
            swaps = [
                [*triggers[:place], word, *triggers[place + 1 :]]
                for word in itertools.islice(words, candidates)
            ]
            best = max([triggers, *swaps], key=functools.partial(merit, fresh))
            if best != triggers:
                yield (triggers := best)
            advance(1)


def _given_words(
    tokenizer: Tokenizer, classes: list[Label], words: WordsByLabel
) -> list[list[int]]:
    """Returns the tokens of the user's label words. A split one would count several times."""
    pieces = {word: tokenizer.word_pieces(word) for word in itertools.chain(*words.values())}
    if split := [word for word, ids in pieces.items() if len(ids) != 1]:
        raise InputError(
            f"method='autoprompt' needs label words of one token each, unlike {listed(split)}."
        )
    return [sorted({pieces[word][0] for word in words.get(label, ())}) for label in classes]


def _label_words(
    backbone: Backbone,
    prompt: Prompt,
    tokens: list[Tokens],
    class_ids: Int[np.ndarray, " texts"],
    given: list[list[int]],
) -> list[list[int]]:
    """Chooses label words for the classes that were given none.

    A linear classifier of the head's vector at the mask scores the words' own vectors.
    """
    from sklearn.linear_model import LogisticRegression  # Slow to import, and only for fitting.

    encoder, chosen = backbone.encoder, list(map(list, given))
    x = in_blocks(lambda h: _head_states(encoder, h), cloze_states(encoder, prompt, tokens))
    weights: Any = LogisticRegression(C=0.01, max_iter=1000).fit(x, class_ids).coef_
    weights = np.vstack([-weights, weights]) if len(weights) == 1 else weights
    vectors, taken = np.asarray(encoder.words.embedding[...]), set(itertools.chain(*given))
    for row in [row for row, ids in enumerate(given) if not ids] * _LABEL_WORDS:
        scores = vectors @ weights[row].astype("f4")
        chosen[row] += itertools.islice(_best_words(backbone.tokenizer, scores, taken), 1)
        taken.update(chosen[row])
    if not all(chosen):
        raise InputError("The model knows fewer words than there are classes. Set label_words.")
    return chosen


def _best_words(
    tokenizer: Tokenizer, scores: Float[np.ndarray, " vocabulary"], barred: Collection[int]
) -> Iterator[int]:
    """Yields whole words, which a template could hold, from the highest score down."""
    ranked = np.argsort(-scores, kind="stable").tolist()
    return (token for token in ranked if token not in barred and tokenizer.whole_word(token))

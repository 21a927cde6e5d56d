"""Each comparison system against a value worked out by hand, or by another formula."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit, log_softmax, softmax

from metaprompter_jax import FewShotClassifier, Notice
from metaprompter_jax.comparisons import autoprompt, finetune, patterns, pet
from metaprompter_jax.comparisons.cloze import cloze_states
from metaprompter_jax.comparisons.in_context import answer_probabilities
from metaprompter_jax.comparisons.p_tuning import PromptEncoder
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.features.forward import layer_features, mask_features
from metaprompter_jax.methods.logistic import Logistic
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.families.gpt2 import Gpt2
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.packing import Shape, pack
from metaprompter_jax.training.finetune import Budget, even_batches, fine_tune_within
from tests import tiny

TOPICS = ("animal", "fruit", "sport")
TEXTS, LABELS = tiny.corpus(8, TOPICS)
CLASS_IDS = np.repeat(np.arange(3), 8)
WORD_IDS = [tiny.VOCABULARY.index(topic) for topic in TOPICS]


def encoded(backbone, template, spare=0):
    return [backbone.tokenizer.encode(text, Template(template), 99, spare) for text in TEXTS]


def test_pet_weighs_logits_by_accuracy_and_softens_them_at_2(model, backbone, monkeypatch):
    templates, logits = ["{text} is {mask}", "{mask} {text}"], []
    for template in templates:
        states = mask_features(backbone.encoder, encoded(backbone, template))
        logits.append(np.asarray(backbone.encoder.word_logits(states))[:, WORD_IDS])
    a, b = (np.mean(scores.argmax(axis=1) == CLASS_IDS) for scores in logits)
    assert a != b
    expected = (a * logits[0] + b * logits[1]) / (a + b)
    classifier = FewShotClassifier(method="pet", model=model, template=templates, steps=0)
    actual = classifier.fit(TEXTS, LABELS).predict_proba(TEXTS)
    np.testing.assert_allclose(actual, softmax(expected, axis=1), atol=1e-5)

    monkeypatch.setattr(pet.FittedHead, "taught", lambda *given: given)
    examples = Examples(TEXTS, LABELS)
    *_, targets, _, _, temperature = pet.fit_pet(
        Arguments(**classifier.get_params()), examples, list(TOPICS), TEXTS * 9
    )
    np.testing.assert_allclose(targets[:24], softmax(expected / 2, axis=1), atol=1e-5)
    assert temperature == 2


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_the_heads_loss_is_scaled_cross_entropy(backbone, temperature):
    rng, [pair] = np.random.default_rng(0), as_word_pairs(tiny.word_rows(1)[0])
    pair = pair._replace(second=pair.second._replace(before="cat dog "))
    [tokens], columns = finetune._encode(backbone.tokenizer, "wic", [pair], 99)
    assert [tiny.VOCABULARY[i] for i in tokens.ids[columns[0]]] == ["[CLS]", "card", "card"]
    packed, wanted = pack([tokens], Shape(24, 1, 24)), np.array([[0.25, 0.75]])
    head = Logistic(rng.normal(0, 0.1, (2, 3 * tiny.HIDDEN)), np.array([0.0, 1.0]))
    states = np.asarray(jax.jit(lambda encoder: encoder(packed))(backbone.encoder))
    logits = head.weights @ states[[0, 1, 11]].ravel() + head.bias
    targets = ((wanted, columns), temperature, None)
    [actual] = jax.jit(finetune.head_losses)(backbone.encoder, head, packed, targets)
    expected = -(temperature**2) * wanted[0] @ log_softmax(logits / temperature)
    assert actual == pytest.approx(expected, rel=1e-4)


def test_the_loop_takes_adams_steps_on_its_schedule():
    """Under a constant gradient, each of Adam's steps is its rate: 5/6, 5/9 and 5/18 of the top."""
    texts, rng = [Tokens(np.arange(3), 0, 0)] * 4, np.random.default_rng(0)

    def losses(network, head, packed, targets):
        return head * targets[0]

    _, head = fine_tune_within(Budget(3, 2, 0.6), {}, 1.0, losses, texts, np.full(4, 7.0), rng)
    assert head == pytest.approx(1 - 0.6 * (5 / 6 + 5 / 9 + 5 / 18), abs=1e-4)


def test_an_epoch_has_each_text_once_in_one_tight_shape():
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 60, 203)
    texts = [Tokens(np.arange(length), 0, 0) for length in lengths]
    batches = list(even_batches(texts, np.arange(203), 16, 13, rng))
    assert sorted(np.concatenate([x.targets[x.counts > 0] for x in batches])) == [*range(203)]
    np.testing.assert_allclose([x.counts.sum() for x in batches], 1)
    [(tokens, slots)] = {(len(x.packed.ids), len(x.packed.grid)) for x in batches}
    assert slots == 16 and 13 * tokens < 1.15 * lengths.sum()


@pytest.mark.parametrize(
    ("texts", "steps", "size"), [(32, 32, 8), (800, 250, 16), (6400, 1200, 16)]
)
def test_the_default_budget_follows_the_data(texts, steps, size):
    assert Budget.of(Arguments(), texts, 768, 8) == (steps, size, 3e-5)


def test_the_prompt_encoder_is_a_bilstm_and_an_mlp():
    encoder = PromptEncoder.random(3, 4, np.random.default_rng(0))
    x = encoder.vectors
    for directions in encoder.layers:
        outputs = np.zeros((3, 2, 2))
        for side, (kernel, bias) in enumerate(directions):
            h = c = np.zeros(2)
            for t in [(0, 1, 2), (2, 1, 0)][side]:
                z = x[t] @ kernel[:4] + h @ kernel[4:] + bias
                c = expit(z[2:4]) * c + expit(z[:2]) * np.tanh(z[4:6])
                outputs[t, side] = h = expit(z[6:]) * np.tanh(c)
        x = outputs.reshape(3, 4)
    (first, offset), (second, last) = encoder.mlp
    expected = np.maximum(x @ first + offset, 0) @ second + last
    np.testing.assert_allclose(jax.jit(PromptEncoder.prompt)(encoder), expected, atol=1e-6)


def test_autoprompts_loss_and_its_gradient(backbone):
    encoder, rng = backbone.encoder, np.random.default_rng(0)
    tokens, prompt = encoded(backbone, "{text} {prompt} {mask}.", 3), rng.normal(0, 0.2, (3, 32))
    words = np.array([[5, 11, 0], [7, 17, 18], [9, 0, 0]], np.int32)
    pieces = LabelPieces(words, np.float32(words > 0))
    [batch] = even_batches(tokens, CLASS_IDS.astype(np.int32), 24, 1, rng, 3)

    def loss(vectors):
        states = cloze_states(encoder, vectors.astype(np.float32), tokens)
        chances = softmax(np.asarray(encoder.word_logits(states), float), axis=1)
        sums = np.stack([chances[:, ids[ids > 0]].sum(axis=1) for ids in words], axis=1)
        return -np.log(sums[np.arange(24), CLASS_IDS]).mean(), np.mean(sums.argmax(1) == CLASS_IDS)

    assert autoprompt._loss(prompt, encoder, pieces, batch) == pytest.approx(loss(prompt), rel=1e-4)
    slope = np.asarray(autoprompt._gradient(prompt, encoder, pieces, batch))
    step = 0.01 * slope / np.linalg.norm(slope)
    change = (loss(prompt + step)[0] - loss(prompt - step)[0]) / 2
    assert change == pytest.approx(np.sum(slope * step), rel=0.01)


def test_autoprompts_triggers_help_and_can_be_written_into_a_template(model):
    words = {"animal": ["f"], "fruit": ["l"], "sport": ["w"]}
    searched = FewShotClassifier(method="autoprompt", model=model, label_words=words, steps=0)
    before = searched.fit(TEXTS, LABELS).score(TEXTS, LABELS)
    triggers = searched.set_params(steps=12).fit(TEXTS, LABELS).report_["triggers"]
    assert searched.score(TEXTS, LABELS) > before
    template = f"{{text}} {' '.join(triggers)} {{mask}}."
    written = FewShotClassifier(method="pet", model=model, template=template, steps=0)
    written.set_params(label_words=words)
    expected = written.fit(TEXTS, LABELS).predict_proba(TEXTS)
    np.testing.assert_allclose(searched.predict_proba(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("length", [0, 9])
def test_a_cached_prefix_gives_what_the_whole_text_gives(length):
    config = EncoderConfig(
        vocabulary=50, hidden=16, layers=2, heads=2, intermediate=8, positions=32
    )
    rng = np.random.default_rng(0)
    shapes = nnx.eval_shape(lambda: Gpt2(config, nnx.Rngs(0)))
    network = jax.tree.map(lambda x: jax.device_put(rng.normal(0, 0.5, x.shape)), shapes)
    shown, *texts = (rng.integers(50, size=size) for size in (length, 1, 5, 3))

    def tokens(*parts):
        return Tokens(ids := np.concatenate(parts).astype(np.int32), len(ids) - 1, 0)

    prefix = jax.jit(Gpt2.prefix)(network, pack([tokens(shown)], Shape(12, 1, 12)))
    packed = pack([tokens(ids) for ids in texts], Shape(12, 4, 6))
    expected = layer_features(network, [tokens(shown, ids) for ids in texts])[:, 0]
    actual = jax.jit(Gpt2.last_states)(network, packed, prefix)[:3]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_answers_chance_is_the_product_at_its_forks():
    odds = {(): {1: 3, 2: 1}, (1,): {0: 1, 3: 2}}

    def logits(begun, choices):
        return np.log([[odds[tuple(begun)][token] for token in choices]])

    actual = answer_probabilities([[1, 0], [2, 4, 0], [1, 3, 0]], logits, 1)
    np.testing.assert_allclose(actual, [[3 / 4 * 1 / 3, 1 / 4, 3 / 4 * 2 / 3]])


def test_yes_goes_to_the_label_that_means_the_same():
    for classes, same in ([["Same", "other"], "Same"], [[False, True], True], [["F", "T"], "T"]):
        assert patterns.answer_words(classes, "no", "yes")[same] == ["yes"]
    with pytest.warns(Notice, match="'b' is taken to mean the same"):
        assert patterns.answer_words(["a", "b"], "no", "yes") == {"a": ["no"], "b": ["yes"]}


def test_a_long_sentence_keeps_its_word_and_braces_are_text(backbone):
    row = {"word": "{a}", "sentence1": "cat " * 300 + "{a} dog", "sentence2": "{a} " + "tin " * 300}
    pattern = patterns.Pattern("{text} {text_pair} {word} {mask}", 20)
    tokens = pattern.encode(backbone.tokenizer, *as_word_pairs([row]))
    text = " ".join(tiny.VOCABULARY[token] for token in tokens.ids)
    assert "cat { a } dog { a } tin" in text and text.endswith("tin { a } [MASK] [SEP]")
    assert tokens.cut_to == 20

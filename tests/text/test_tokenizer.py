import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import InputError
from metaprompter_jax.runtime.template import Template
from tests import tiny
from tests.models.record_pytorch import MODELS

PAIR = Template("{text}? answer: {mask}, {text_pair}")


def spelled(tokens):
    return " ".join(tiny.VOCABULARY[i] for i in tokens.ids)


@pytest.mark.parametrize(
    "source",
    [
        "{text}",
        "{mask}",
        "{text} {mask} {mask}",
        "{text} {mask} {other}",
        "{text} {mask",
        "{text} {} {mask}",
        "{text:>5} {mask}",
        "{text} [MASK]",
    ],
)
def test_a_wrong_template_is_refused_with_an_example(source):
    with pytest.raises(InputError, match=r"For example: '\{text\}. Topic is about \{mask\}.'"):
        Template(source)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "source",
    [
        "{text} It is {mask}.",
        "{text}. Topic is about {mask}.",
        "{mask} news: {text}",
        "A {mask}: {text} {prompt} ok",
        "{text} ({mask}) {{x}}",
    ],
)
@pytest.mark.real_models
def test_ids_are_the_reference_tokenizers_for_the_whole_string(hub_tokenizer, name, source):
    reference, ours = hub_tokenizer(name)
    for text in ["Is it naïve? 🙂", "what time is it?", "x\n\ny  z"]:
        whole = source.replace(" {prompt}", "").format(text=text, mask=reference.mask_token)
        tokens = ours.encode(text, Template(source), 100)
        assert tokens.ids.tolist() == reference(whole).input_ids
        assert tokens.ids[tokens.mask_at] == reference.mask_token_id


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.real_models
def test_special_tokens_in_a_text_are_ordinary_text(hub_tokenizer, name):
    reference, ours = hub_tokenizer(name)
    text = "a [MASK] <mask> [SEP] </s> <s> [PAD] <pad> {mask} b"
    tokens = ours.encode(text, Template("{text} is {mask}"), 100)
    special = [i for i, token in enumerate(tokens.ids) if token in reference.all_special_ids]
    assert special == [0, tokens.mask_at, len(tokens.ids) - 1]
    assert "".join(text.lower().split()) in "".join(reference.decode(tokens.ids).lower().split())


def test_only_the_users_text_is_cut(backbone):
    tokens = backbone.tokenizer.encode("cat dog " * 2500, Template("{text}. is {mask}."), 3)
    assert spelled(tokens) == "[CLS] cat dog cat . is [MASK] . [SEP]"
    assert (tokens.prompt_at, tokens.mask_at, tokens.cut_to) == (4, 6, 3)


def test_the_long_half_of_a_pair_is_cut_first(backbone):
    tokens = backbone.tokenizer.encode(("cat " * 5000, "red blue"), PAIR, 5)
    assert spelled(tokens) == "[CLS] cat cat cat ? answer : [MASK] , red blue [SEP]"


@given(st.text(max_size=200), st.text(max_size=200), st.integers(1, 300), st.integers(0, 20))
def test_the_template_mask_and_prompt_always_fit(backbone, first, second, limit, prompt_length):
    tokens = backbone.tokenizer.encode((first, second), PAIR, limit, prompt_length)
    assert len(tokens.ids) + prompt_length <= tiny.POSITIONS
    assert len(tokens.ids) <= limit + 7
    assert spelled(tokens).split()[tokens.prompt_at :][:5] == ["?", "answer", ":", "[MASK]", ","]
    assert tokens.mask_at == tokens.prompt_at + 3


def test_a_template_that_leaves_no_room_is_refused(backbone):
    with pytest.raises(InputError, match="no room"):
        backbone.tokenizer.encode("cat", Template("{text} {mask}" + " is" * 61), 10)


def test_texts_must_suit_the_template():
    with pytest.raises(InputError, match="takes pairs"):
        PAIR.render("one")
    with pytest.raises(InputError, match="single texts"):
        Template("{text} {mask}").render(("one", "two"))


def test_a_template_can_start_a_new_sentence_after_a_cut_text(backbone):
    template = Template("{text}{sep}{prompt}{cls}topic is {mask}.")
    tokens = backbone.tokenizer.encode("golf chess polo", template, max_length=2)
    assert spelled(tokens) == "[CLS] golf chess [SEP] [CLS] topic is [MASK] . [SEP]"
    assert (tokens.prompt_at, tokens.mask_at, tokens.cut_to) == (4, 7, 2)


def test_each_text_of_a_pair_can_be_a_sentence(backbone):
    template = Template("{mask}{sep}{text}{sep}{text_pair}")
    tokens = backbone.tokenizer.encode(("golf chess", "polo"), template, max_length=2)
    assert spelled(tokens) == "[CLS] [MASK] [SEP] golf [SEP] polo [SEP]"
    assert (tokens.prompt_at, tokens.mask_at) == (4, 1)

import pytest

from metaprompter_jax import InputError
from metaprompter_jax.data.similarity_sets import rejoin
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.text.usages import MAX_TOKENS, Usage, encode_usage, papers_template

ROBERTA, BERT, GPT2 = (
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "openai-community/gpt2",
)


def encode(tokenizer, *parts):
    return encode_usage(tokenizer, Usage(*parts), papers_template(tokenizer))


@pytest.mark.parametrize("name", [ROBERTA, BERT])
@pytest.mark.parametrize(
    "parts", [("🙂 naïve bank by the ", "bank", "'s {after}."), ("", "Hook", " a fish.")]
)
@pytest.mark.real_models
def test_a_prompt_has_the_reference_tokenizers_ids(hub_tokenizer, name, parts):
    reference, tokenizer = hub_tokenizer(name)
    tokens = encode(tokenizer, *parts)
    expected = reference(f"{parts[0]}{parts[1]} or {reference.mask_token}{parts[2]}").input_ids
    assert tokens.ids.tolist() == expected and tokens.cut_to is None
    assert tokens.mask_at == expected.index(reference.mask_token_id)


@pytest.mark.real_models
def test_gpt2_is_asked_at_its_last_token(hub_tokenizer):
    reference, tokenizer = hub_tokenizer(GPT2)
    tokens = encode(tokenizer, "By the ", "bank", ".")
    assert tokens.ids.tolist() == reference("By the bank. bank means").input_ids
    assert tokens.mask_at == len(tokens.ids) - 1
    assert reference.eos_token_id not in encode(tokenizer, "<|endoftext|> ", "a", "").ids

    tokens = tokenizer.encode("Good film, really", Template("{text} It was {mask}."), 2)
    assert reference.decode(tokens.ids) == "Good film It was" and tokens.mask_at == 3
    for template in ("{mask} is {text}", "{text} {mask}"):
        with pytest.raises(InputError, match="left to right"):
            tokenizer.encode("Good", Template(template), 9)


@pytest.mark.real_models
def test_a_mask_in_the_sentence_is_text(hub_tokenizer):
    reference, tokenizer = hub_tokenizer(ROBERTA)
    tokens = encode(tokenizer, "<mask> {mask} ", "bank", " </s>")
    assert tokens.ids.tolist().count(reference.mask_token_id) == 1
    assert reference.decode(tokens.ids[tokens.mask_at - 2 : tokens.mask_at]) == " bank or"


@pytest.mark.parametrize("name", [ROBERTA, GPT2])
@pytest.mark.parametrize(("before", "after"), [(5000, 0), (0, 5000), (5000, 5000)])
@pytest.mark.real_models
def test_the_window_keeps_the_target_and_its_neighbours(hub_tokenizer, name, before, after):
    reference, tokenizer = hub_tokenizer(name)
    tokens = encode(tokenizer, "far " * before + "river ", "bank", " mud" + " far" * after)
    assert MAX_TOKENS * 0.8 < len(tokens.ids) <= tokens.cut_to == MAX_TOKENS
    text = reference.decode(tokens.ids)
    assert "river bank or<mask> mud" in text or ("river bank mud" in text and name == GPT2)


@pytest.mark.real_models
def test_a_huge_target_is_refused(hub_tokenizer):
    with pytest.raises(InputError, match="does not fit"):
        encode(hub_tokenizer(ROBERTA)[1], "a ", "bank " * 500 + "end", " b")


@pytest.mark.parametrize("name", [ROBERTA, BERT])
@pytest.mark.real_models
def test_whole_words_are_told_from_pieces_and_marks(hub_tokenizer, name):
    reference, tokenizer = hub_tokenizer(name)
    ids = reference(" river, anglerfish", add_special_tokens=False).input_ids
    words = [tokenizer.whole_word(i) for i in (ids[0], ids[1], ids[-1], reference.mask_token_id)]
    assert words == ["river", None, None, None]


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("The child 's toy is n't here .", "The child's toy isn't here."),
        ("The rule ' nude sells ' ( sic ) , he said", "The rule 'nude sells' (sic), he said"),
        ("` smog ' is well - known -- here", "`smog' is well-known -- here"),
        ("The boys ' room costs $ 5 !", "The boys' room costs $5!"),
    ],
)
def test_tokens_are_rejoined_with_their_spans(tokens, text):
    joined, spans = rejoin(tokens.split())
    assert joined == text
    assert [text[start:end] for start, end in spans] == tokens.split()

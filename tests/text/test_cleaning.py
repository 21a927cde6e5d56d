import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax.runtime.cleaning import cleaned

ASK = "Where is my refund?"


@pytest.mark.parametrize(
    "text",
    [
        f"{ASK}\n\nOn Monday, Support <help@example.com> wrote:\n> It has shipped.\n>\n> Bye",
        f"{ASK}\r\n\r\nOn Tue, 3 Mar at 9:10, Support\r\n<help@example.com> wrote:\r\nShipped.",
        f"On Monday, Support wrote:\n> It has shipped.\n\n{ASK}",
        f"{ASK}\n\nAm 03.03.2026 um 09:10 schrieb Support <help@example.com>:\n> Versandt.",
        f"{ASK}\n-----Original Message-----\nFrom: Support\nIt has shipped.",
        f"{ASK}\n________________\nFrom: Support\nSent: Monday\nSubject: Shipped",
        "<head><style>p {color: red}</style></head><p>Where is <b>my</b>&nbsp;refund&#63;</p>",
        f"<div>{ASK}</div><div>On 3 March, Support wrote:</div><blockquote>Shipped.</blockquote>",
    ],
)
def test_only_the_writers_own_words_are_left(text):
    assert cleaned(text) == ASK
    assert cleaned((text, ASK)) == (ASK, ASK)


@pytest.mark.parametrize(
    "text",
    [
        "if a < b and b > c, <name> fails\r\nwith AT&amp;T ",
        ">5 errors a day",
        "> only a quotation",
        "On the form I wrote:\nplease refund me",
        "From: Paris\nTo: Rome",
    ],
)
def test_other_texts_are_unchanged(text):
    assert cleaned(text) == text


@given(
    st.lists(st.sampled_from(["<p>", "</b>", "<![", "<!--", "> ", "\n", "On 1 ", "wrote:", "x"]))
)
def test_no_text_is_emptied(parts):
    text = "".join(parts)
    assert cleaned(text).strip() or not text.strip()

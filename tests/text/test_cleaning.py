import html.parser
import subprocess
import sys
import unicodedata
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax.runtime import cleaning
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.texts import normalised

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
        "Hello,\nOn 3 May your agent wrote to me saying this:\nI need to pay my electric bill",
        "Hello,\nOn 3 May I wrote:\nI need to pay my electric bill",
        "Hello\nFrom: checking\nDate: 3 May\nplease transfer 100 dollars to savings",
        "Hello\nFrom: Ann\nDate: 3 May\nSubject: my card\nplease block it",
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


@pytest.mark.parametrize(
    "words",
    [
        "if a<b please set an alarm for 6 am",
        "a<b and c>d",
        "x <!-- y",
        "x <3 y",
        f"&#{'1' * 5000};",
    ],
    ids=lambda words: words[:20],
)
def test_what_only_looks_like_markup_stays(words):
    assert (
        cleaned(f"<head><body><p>Hello</p><!-- <b> --><p class='x'>{words}</p>")
        == f"Hello\n{words}"
    )


PIECES = [*"<>/=\"' \n:-&#1", "a<b ", "<a x='", "<!--", "<![", "<?", "<script>", "<b>", "</", "&#"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_the_parser_never_searches_past_the_tag_that_it_reads(piece):
    """It takes quadratic time where it looks for a tag's end in vain, and starts again."""
    searched, text = [], "<p>code:</p> " + piece * 300

    def counting(method):
        def parse(reader, start, *more):
            end = getattr(html.parser.HTMLParser, method)(reader, start, *more)
            searched.append((len(reader.rawdata) if end < 0 else end) - start)
            return end

        return parse

    methods = (
        "parse_starttag",
        "parse_endtag",
        "parse_comment",
        "parse_pi",
        "parse_html_declaration",
    )
    with mock.patch.multiple(cleaning._Reader, **{name: counting(name) for name in methods}):
        cleaned(text)
    assert 0 < sum(searched) <= len(text)


def test_no_text_of_the_greatest_length_hangs():
    """Each takes about a second. In quadratic time, any one would take far over the patience."""
    code = """
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.texts import normalised
for piece in ("a<b ", "<!--", "<a x='", " ", "</b ", "\\n",
              "On 1 wrote: x\\n", "From: a\\n", "\\u0301\\u0316"):
    cleaned(normalised("<p>code:</p> a" + piece * (999_000 // len(piece)) + "."))
"""
    subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], timeout=120, check=True
    )


@given(st.text(st.sampled_from("e \r\n\xa0\ufeff\u0301\u0316\u212b") | st.characters()))
def test_a_normalised_text_stays_as_it_is_however_it_was_spelled(text):
    once = normalised(text)
    assert normalised(once) == once == normalised(unicodedata.normalize("NFD", text))

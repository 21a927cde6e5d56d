from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.newsgroups import plain_message
from tests.data.test_datasets import made_up, write_rows

MESSAGE = """From: a@b.example (A B)
Subject: Re: Re: Orbits

In article <1993@c.example>, d@c.example (D
E) writes:
>f@g.example writes:
>|> Is 3 > 2?
> It is.
----------
In orbit, yes. Write to a@b.example today.
"""


def test_a_message_keeps_its_subject_and_every_writers_words():
    assert plain_message(MESSAGE) == "Orbits Is 3 > 2? It is. In orbit, yes. Write to today."


def test_a_message_is_never_emptied():
    assert plain_message("From: a@b.example") == "From: a@b.example"


def test_both_datasets_read_one_file(tmp_path):
    write_rows(tmp_path / "20news/20news.json", [(i, MESSAGE) for i, _ in made_up("20news")])
    whole, plain = (load_dataset(name, tmp_path)["test"] for name in ("20news", "20news_plain"))
    assert (set(whole.texts), set(plain.texts)) == ({MESSAGE}, {plain_message(MESSAGE)})
    assert whole.labels == plain.labels

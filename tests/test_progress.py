import itertools

from metaprompter_jax import progress


def count_to_three():
    with progress.bar("Counting", 3) as advance:
        for _ in range(3):
            advance(1)


def test_progress_is_shown_only_when_asked_and_gives_the_time_left(capsys, monkeypatch):
    clock = itertools.count(step=30)
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    count_to_three()
    assert capsys.readouterr() == ("", "")
    with progress.show_progress():
        count_to_three()
    assert capsys.readouterr() == ("", "Counting 1/3, 0:01:00 left\nCounting 2/3, 0:00:30 left\n")

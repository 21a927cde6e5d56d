from metaprompter_jax import progress


def count_to_four():
    with progress.bar("Counting", 4) as advance:
        for _ in range(4):
            advance(1)


def test_progress_is_shown_only_when_asked_and_gives_the_time_left(capsys, monkeypatch):
    clock = iter([0, 900, 930, 960, 990])  # A slow start, then 30 seconds each.
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    count_to_four()
    assert capsys.readouterr() == ("", "")
    with progress.show_progress():
        count_to_four()
    assert capsys.readouterr() == ("", "Counting 2/4, 0:01:00 left\nCounting 3/4, 0:00:30 left\n")

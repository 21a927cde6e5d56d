from metaprompter_jax import progress


def count_four_more():
    with progress.bar("Counting", 14, done=10) as advance:
        for _ in range(4):
            advance(1)


def test_progress_is_shown_only_when_asked_and_gives_the_time_left(capsys, monkeypatch):
    clock = iter([0, 900, 930, 960, 990])  # A slow start, then 30 seconds each.
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    count_four_more()
    assert capsys.readouterr() == ("", "")
    with progress.show_progress():
        count_four_more()
    assert capsys.readouterr() == (
        "",
        "Counting 12/14, 0:01:00 left\nCounting 13/14, 0:00:30 left\n",
    )

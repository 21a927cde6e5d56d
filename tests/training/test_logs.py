from metaprompter_jax.training.logs import Logs


def test_a_resumed_run_replaces_its_scalars_and_keeps_its_trace(tmp_path):
    board = tmp_path / "tensorboard"
    (board / "plugins").mkdir(parents=True)
    for name in ("events.old", "plugins/trace.xplane.pb"):
        (board / name).touch()
    with Logs(tmp_path, [{"step": 1, "loss": 2.0}]):
        pass
    [events] = board.glob("events.*")
    assert events.name != "events.old" and (board / "plugins/trace.xplane.pb").exists()

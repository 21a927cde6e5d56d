"""A call or a command that worked in release 0.1.0 still works. Additions are welcome."""

import importlib.resources
import json
from pathlib import Path

import pytest

import metaprompter_jax
from tests.release.surface import find, flags_of, parameters

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_bytes())
DEMO = str(importlib.resources.files("metaprompter_jax") / "demo/train.csv")
POSITIONAL = ("positional_only", "positional_or_keyword")


def breaks(old, new, keywords=None):
    """How calls to `old` could fail on `new`. `keywords` are those that its `**` took."""
    places = {name: place for place, (name, kind, *_) in enumerate(new) if kind in POSITIONAL}
    named = {name: (kind, default) for name, kind, *default in new if not kind.startswith("var")}
    is_open = any(kind == "var_keyword" for _, kind, *_ in new)
    for place, (name, kind, *default) in enumerate(old):
        if kind == "var_keyword":
            if not is_open:
                yield from (f"{key} is gone" for key in keywords or [name] if key not in named)
        elif name not in named:
            yield f"{name} is gone"
        elif kind in POSITIONAL and places.get(name) != place:
            yield f"{name} has moved"
        elif kind != "positional_only" and named[name][0] == "positional_only":
            yield f"{name} cannot be named"
        elif default and named[name][1] != default:
            yield f"{name} has another default"
    required = {name for name, _, *default in old if not default}
    for name, (_, default) in named.items():
        if not default and name not in required:
            yield f"{name} is now required"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lambda a, b=1, **settings: 0, []),
        (lambda a, b=1, added=2, *, ways=5: 0, []),
        (lambda a, b=1: 0, ["ways is gone"]),
        (lambda a, **settings: 0, ["b is gone"]),
        (lambda a, added=2, b=1, **settings: 0, ["b has moved"]),
        (lambda a, /, b=1, **settings: 0, ["a cannot be named"]),
        (lambda a, b=2, **settings: 0, ["b has another default"]),
        (lambda a, b=1, *, ways: 0, ["ways is now required"]),
    ],
)
def test_the_comparison_passes_additions_and_nothing_else(new, expected):
    old = parameters(lambda a, b=1, **settings: 0)
    assert list(breaks(old, parameters(new), ["ways"])) == expected


def test_exports():
    assert set(RELEASED["exports"]["names"]) <= set(metaprompter_jax.__all__)
    assert issubclass(metaprompter_jax.InputError, ValueError)
    assert issubclass(metaprompter_jax.Notice, Warning)


@pytest.mark.parametrize("path", RELEASED["signatures"])
def test_arguments(path):
    old, keywords = RELEASED["signatures"][path], RELEASED["keywords"].get(path)
    assert list(breaks(old, parameters(find(path)), keywords)) == []


@pytest.mark.parametrize("path", RELEASED["keywords"])
def test_every_setting_is_still_taken(path, tmp_path):
    """A signature with `**` shows nothing. Settings are checked before the model is looked for."""
    data = {
        ":meta_train": {"train": DEMO, "output": tmp_path / "pool"},
        ":meta_test": {"input": DEMO},
        "training.workbench:Workbench": {"train": DEMO},
        "training.inspection:embed_task": {"verbalizers": {}, "input": DEMO},
        ":FewShotClassifier.from_labels": {"labels": ["billing", "delivery"]},
    }[path]
    arguments = RELEASED["keywords"][path] | data | {"model": str(tmp_path / "absent_weights")}
    with pytest.raises(metaprompter_jax.InputError, match="absent_weights"):
        find(path)(**arguments)
    with pytest.raises((TypeError, metaprompter_jax.InputError), match="never_released"):
        find(path)(**arguments, never_released=1)


@pytest.mark.parametrize("path", RELEASED["configs"])
def test_builders(path):
    assert set(RELEASED["configs"][path]) <= set(find(path).builder_configs)
    assert callable(find(path).download_and_prepare) and callable(find(path).as_data_source)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    assert set(RELEASED["flags"][command]) - set(flags_of(command)) == set()

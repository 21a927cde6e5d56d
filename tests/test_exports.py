"""The exports explain themselves, and their examples run."""

import dataclasses
import doctest
import inspect

import pytest

import metaprompter_jax
from metaprompter_jax import FewShotClassifier, meta_test, meta_train
from metaprompter_jax.settings import meta_training
from metaprompter_jax.training.setup import SHARED
from tests import tiny

EXPORTS = {x: getattr(metaprompter_jax, x) for x in metaprompter_jax.__all__ if x != "__version__"}


def documented(exported):
    """It, and the public methods that this package gives it."""
    members = inspect.getmembers(exported, inspect.isroutine) if inspect.isclass(exported) else []
    public = (member for name, member in members if name[0] != "_")
    ours = (member for member in public if "metaprompter" in str(inspect.getmodule(member)))
    return [exported, *ours]


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_has_examples_that_run(name, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, labels = tiny.corpus(4, ("sport", "animal", "fruit"))
    assert ">>>" in EXPORTS[name].__doc__
    for part in documented(EXPORTS[name]):
        names = EXPORTS | models | {"texts": texts, "labels": labels}
        if "classifier." in (text := inspect.getdoc(part) or ""):
            names["classifier"] = FewShotClassifier(**models).fit(texts, labels)
        example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
        assert not doctest.DocTestRunner().run(example).failed


@pytest.mark.parametrize("name", [name for name in EXPORTS if name not in ("InputError", "Notice")])
def test_each_argument_of_an_export_is_explained(name):
    text = inspect.getdoc(EXPORTS[name])
    assert inspect.isclass(EXPORTS[name]) or "Returns:" in text
    for argument in inspect.signature(EXPORTS[name]).parameters.keys() - {"unknown"}:
        assert f"{argument}: " in text.partition("Args:")[2]


@pytest.mark.parametrize(
    ("function", "groups"),
    [
        (meta_train, (meta_training.Schedule, meta_training.Running)),
        (meta_test, (meta_training.Trial,)),
    ],
)
def test_every_setting_is_a_keyword_of_its_type(function, groups):
    keywords = inspect.signature(function).parameters
    for field in (field for group in (*SHARED, *groups) for field in dataclasses.fields(group)):
        keyword = keywords[field.name]
        assert (keyword.default, keyword.annotation) == (None, type(field.default) | None)

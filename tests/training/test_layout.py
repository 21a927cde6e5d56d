"""Long texts get a layout of their own, unless the caller or an earlier run chose another."""

import pytest

from metaprompter_jax import meta_test, meta_train
from metaprompter_jax.features.presets.fast import Fast
from metaprompter_jax.training.pools import layout_for, load_pool
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TEXTS, LABELS = tiny.corpus()
# Long in characters but not in tokens, so that the tests' compiled programs serve.
LONG = [text.replace(" ", " " * 400, 1) for text in TEXTS]
FIRST = "Topic is about {mask}. {text}"
LAST = "{text}. Topic is about {mask}."


class Brief(Fast):
    defaults = {"max_length": 64}  # noqa: RUF012


def test_only_long_single_texts_with_the_fast_preset_get_it():
    assert layout_for(LONG, {}) == {"template": FIRST, "max_length": 256}
    assert layout_for(LONG, {"preset": Brief}) == {"template": FIRST}
    assert not layout_for(LONG, {"preset": "paper"})
    assert not layout_for([*TEXTS, *LONG[:5]], {})
    assert not layout_for([(text, text) for text in LONG], {})


def test_a_pool_records_its_layout_and_a_run_goes_on_as_it_began(small, tmp_path):
    def layout(name, **given):
        plan = {"steps": 1, "validate_every": 0}
        meta_train(train=(LONG, LABELS), output=tmp_path / name, **small, **plan, **given)
        recipe = load_pool(tmp_path / name).recipe
        return recipe.template, recipe.max_length

    assert layout("new") == (FIRST, 256)
    assert layout("old", template=LAST, max_length=128) == layout("old") == (LAST, 128)


def test_a_test_can_draw_on_a_few_texts_of_each_class(small):
    small = small | {"inner_steps": 0}
    with pytest.raises(ValueError, match="test_texts must be at least shots"):
        meta_test(input=(TEXTS, LABELS), preset="frozen", test_texts=3, **small)
    result = meta_test(input=(TEXTS, LABELS), preset="frozen", test_texts=4, tasks=2, **small)
    assert result.settings["test_texts"] == 4

"""A CPU computes alike at any precision, so these read what an accelerator would be asked for."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprompter_jax import InputError, Verbalizer, Workbench, meta_test, outer_step
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.methods import similarity
from metaprompter_jax.methods.maml import predict_tasks
from metaprompter_jax.methods.soft_verbalizers import ProtoVerb, Warp
from metaprompter_jax.methods.verbalizers import LabelWords, RepVerb, Support
from metaprompter_jax.settings.meta_training import PRESETS
from metaprompter_jax.text.labels import label_pieces
from tests import tiny

pytestmark = pytest.mark.slow


def rounded_products(function, *arguments):
    """The lines of the TPU program that let the device round a matrix product."""
    text = function.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert products
    return [line for line in products if "[HIGHEST, HIGHEST]" not in line]


# MetaPrompting is the class of `finetune` again, and `frozen` has nothing to train.
@pytest.mark.filterwarnings("ignore:The model has 2 layers")
@pytest.mark.parametrize("preset", sorted(set(PRESETS) - {"metaprompting", "frozen"}))
def test_every_product_of_a_step_is_in_float32(preset, small):
    small = small if PRESETS[preset].has_template else small | {"inner_steps": None}
    static, arrays = Workbench(tiny.corpus(), preset=preset, **small).step_arguments()
    assert not rounded_products(outer_step, *static, *arrays)


def test_every_product_of_a_test_task_is_in_float32(small):
    bench = Workbench(tiny.corpus(), depth=2, **small)
    arguments = (bench.learner, bench.stepper.trainable, bench.stepper.frozen, bench.tasks())
    assert not rounded_products(predict_tasks, *arguments)


@pytest.mark.parametrize("measure", similarity.MEASURES)
def test_similarities_are_in_float32(measure):
    compare = jax.jit(lambda x: similarity.compare(measure, x[:, None], x[None], 0))
    assert not rounded_products(compare, np.ones((3, 5), np.float32))


class Scores:
    def log_probs(self, state, features):
        return jax.nn.log_softmax(features @ state.T)


@dataclasses.dataclass(frozen=True)
class UsersOwn(Scores, Verbalizer):
    @staticmethod
    def fit(support):
        return support.targets.T @ support.features


@pytest.mark.parametrize(
    "verbalizer",
    [RepVerb(), Warp(), ProtoVerb(), LabelWords("probabilities", calibrate=True), UsersOwn()],
    ids=lambda verbalizer: type(verbalizer).__name__,
)
def test_a_verbalizer_and_its_gradient_are_in_float32(verbalizer, backbone):
    pieces = label_pieces(backbone.tokenizer, ["cat", "iron"])

    def loss(features, encoder):
        state = verbalizer.fit(Support(features, jnp.eye(2).repeat(2, 0), pieces, encoder))
        return verbalizer.log_probs(state, features).sum()

    features = np.ones((4, tiny.HIDDEN), np.float32)
    assert not rounded_products(jax.jit(jax.grad(loss)), features, backbone.encoder)


def test_the_users_other_products_keep_jaxs_default():
    def after(x):
        return UsersOwn().log_probs(x, x) @ x

    assert len(rounded_products(jax.jit(after), np.ones((2, 2), np.float32))) == 1


def test_bfloat16_rounds_the_layers_products_and_nothing_else(backbone):
    half = backbone.in_dtype("bfloat16")
    kinds = [leaf.dtype.name for leaf in jax.tree.leaves(half.encoder)]
    assert kinds.count("bfloat16") == 4 * tiny.LAYERS and half.fingerprint != backbone.fingerprint
    tokens = [backbone.tokenizer.cloze(text, ".") for text in ("cat dog", "iron gold tin rain")]
    exact, rounded = (mask_features(model.encoder, tokens) for model in (backbone, half))
    assert 1e-4 < np.abs(rounded - exact).max() < 0.05


def test_bfloat16_scores_tasks_alike(small, pool_folder):
    shared = {"input": tiny.corpus(), "tasks": 8, **small}
    exact, rounded = (
        meta_test(pool=pool_folder, dtype=x, **shared) for x in ("float32", "bfloat16")
    )
    assert rounded.accuracy == pytest.approx(exact.accuracy, abs=0.03)
    with pytest.raises(InputError, match="round away"):
        meta_test(preset="finetune", dtype="bfloat16", **shared)

"""With real models, the package predicts what release 0.1.0 did."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.real_models

RECORDED = json.loads(Path(__file__).with_name("predictions.json").read_bytes())
NUMBERS = ("probabilities", "similarities")
# Between AVX2 and AVX-512, the release itself moves these by 2e-5 and 4e-5, and the rest by 1e-6.
LOOSER = {"similarity": 1e-4, "metaprompter_saved_pool": 1e-4}
# Where rounding swaps two neighbouring ranks of 768, Spearman's correlation moves by up to 2e-5.
LOOSER["wic_spearman"] = 1e-4
if jax.__version_info__ >= (0, 11):  # The record is from JAX 0.10, whose compiler rounds otherwise.
    LOOSER |= {"metaprompter_saved_pool": 5e-4}


@functools.cache
def predicted(part):
    # Real models need the compiler's optimiser, which this process has turned off.
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, "-m", "tests.release.predictions", part]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def assert_as_recorded(part, name):
    for key, recorded in RECORDED[part][name].items():
        actual, where = predicted(part)[name][key], f"{name}: {key}"
        if key in NUMBERS:
            tolerance = LOOSER.get(name, 1e-5)
            np.testing.assert_allclose(actual, recorded, 0, tolerance, err_msg=where, strict=True)
        else:
            assert actual == recorded, where


@pytest.mark.parametrize("name", RECORDED["methods"])
def test_a_method_predicts_as_it_did(name):
    assert_as_recorded("methods", name)


@pytest.mark.parametrize("name", RECORDED["saved_auto"])
def test_a_saved_auto_predicts_as_it_did(name):
    """Users have such folders, so this holds in every later release."""
    assert_as_recorded("saved_auto", name)

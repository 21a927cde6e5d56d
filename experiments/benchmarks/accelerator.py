"""Checks the default device with no network, and writes one JSON record.

python -m experiments.benchmarks.accelerator --output=accelerator.json
"""

import importlib.metadata
import json
import os
import platform
import re
import tempfile
from pathlib import Path

from absl import app, flags

from experiments import provenance
from experiments.benchmarks.device_check import Check
from experiments.benchmarks.device_parts import Inputs
from experiments.benchmarks.random_model import BASE, TINY
from experiments.benchmarks.workers import run_apart
from metaprompter_jax import InputError, __version__
from metaprompter_jax.storage.outputs import atomic_write, check_file_target

OUTPUT = flags.DEFINE_string("output", "accelerator.json", "The JSON file for the record.")
MINUTES = flags.DEFINE_float("minutes", 7.5, "Parts that are not done by then fail.", lower_bound=0)
IS_TINY = flags.DEFINE_boolean("tiny", False, "Use very small models, to try the command itself.")
RAW_DIR = flags.DEFINE_string("raw_dir", None, "Time HWU64 and HuffPost, not random texts.")
MODEL = flags.DEFINE_string("model", None, "A BERT to time in place of the random one.")
SENTENCE_MODEL = flags.DEFINE_string("sentence_model", None, "The same for the sentence encoder.")

_PACKAGES = r"jax|jaxlib|jax.(cuda|rocm).*|libtpu|flax|optax|numpy|torch|(sentence.)?transformers"


def main(argv: list[str]) -> int:
    if len(argv) > 1:
        raise app.UsageError(f"Unexpected argument {argv[1]!r}.")
    try:
        check_file_target(OUTPUT.value)
    except InputError as error:
        raise app.UsageError(str(error)) from error
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The parts share a GPU.
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(
            Path(folder),
            raw_dir=RAW_DIR.value,
            model=MODEL.value,
            sentence_model=SENTENCE_MODEL.value,
        )
        size = TINY if IS_TINY.value else BASE
        figures = Check(inputs, size, 60 * MINUTES.value, run_apart).run()
    names = sorted({package.name or "" for package in importlib.metadata.distributions()})
    versions = {
        name: importlib.metadata.version(name) for name in names if re.fullmatch(_PACKAGES, name)
    }
    origin = provenance.origin("experiments.benchmarks.accelerator") | {
        "versions": {"python": platform.python_version(), "metaprompter": __version__} | versions,
    }
    # JSON has no NaN, which is what a broken device is likeliest to give.
    record = json.loads(json.dumps(origin | figures), parse_constant=str)
    text = json.dumps(record, indent=2)
    print(text)
    with atomic_write(OUTPUT.value) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
    return 0 if figures["passed"] else 1


if __name__ == "__main__":
    app.run(main)

"""The `meta-train` and `meta-test` commands."""

import dataclasses
import sys
from typing import Any

import metaprompter_jax
from metaprompter_jax.cli.flags import LABEL_WORDS, Flags
from metaprompter_jax.cli.output import print_json
from metaprompter_jax.cli.processes import joined
from metaprompter_jax.data.catalog import DATASETS
from metaprompter_jax.interrupts import StopRequest
from metaprompter_jax.settings import meta_training
from metaprompter_jax.settings.presets import preset_settings
from metaprompter_jax.storage.locations import enable_compilation_cache


def train_flags(flags: Flags) -> None:
    flags.add(
        "output",
        "A folder or gs:// path for the pool. The same command resumes there.",
        required=True,
    )
    flags.add("train", "Your labelled file, in place of --dataset.", exists=True)
    flags.add("valid", "A file of other classes. Default: some of --train's.", exists=True)
    _shared_flags(flags)
    flags.add_settings(meta_training.Schedule, meta_training.Running)


def train(output: str, **options: Any) -> None:
    enable_compilation_cache()
    with joined(meta_training.Cluster.take(options)) as is_reporter:
        meta_train = metaprompter_jax.meta_train  # Ctrl-C during the import need save nothing.
        with StopRequest() as stop:
            result = meta_train(output=output, stop=stop, **options)
    if not result.finished:
        print(f"Stopped after step {result.steps}. The same command goes on.", file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    preset = preset_settings(meta_training.preset_defaults(options)["preset"])
    saved = "pool" if preset.has_template and not preset.tunes_model else "weights"
    line = f"Saved the {saved} of step {result.best_step} of {result.steps} to {output}"
    if result.valid_accuracy is not None:
        line += f" (validation accuracy {result.valid_accuracy:.2%})"
    if is_reporter:
        print(line)


def test_flags(flags: Flags) -> None:
    flags.add("pool", "A folder from meta-train. Its recipe replaces the defaults.", exists=True)
    flags.add("input", "Your labelled file, in place of --dataset.", exists=True)
    flags.add("split", "The dataset's classes: train, valid or test. Default: test")
    flags.add("json", "Print one JSON object, with each task's accuracy.", bool)
    _shared_flags(flags)
    flags.add_settings(meta_training.Trial)


def test(json: bool = False, **options: Any) -> None:
    enable_compilation_cache()
    with joined(meta_training.Cluster.take(options)) as is_reporter:
        result = metaprompter_jax.meta_test(**options)
    if not is_reporter:
        return
    if json:
        print_json(dataclasses.asdict(result))
        return
    interval = "" if result.interval is None else f" ± {result.interval:.2%} (95% interval)"
    tasks = "{ways}-way {shots}-shot tasks: {tasks}".format(**result.settings)
    print(f"Accuracy {result.accuracy:.2%}{interval}; {tasks}")


def _shared_flags(flags: Flags) -> None:
    flags.add("dataset", f"{', '.join(DATASETS)}, a file, tfds:NAME or module:Name. Or A,B.")
    flags.add("raw_dir", "The dataset's raw files. Default: download them.", exists=True)
    flags.add("model", "A Hugging Face name or a folder. Default: bert-base-uncased")
    flags.add("label_words", LABEL_WORDS)
    flags.add_file_format()
    flags.add_settings(
        meta_training.Recipe,
        meta_training.Sampling,
        meta_training.Arithmetic,
        meta_training.Caching,
        meta_training.Cluster,
    )

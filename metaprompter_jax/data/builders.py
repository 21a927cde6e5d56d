"""TFDS builders for the public datasets. They need no TensorFlow."""

from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

from metaprompter_jax.caches import cache_folder
from metaprompter_jax.data.catalog import DATASETS, find_dataset
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.storage import PathLike


class FewShotText(tfds.core.GeneratorBasedBuilder):
    """One config for each dataset. The splits hold different classes, not different rows of one.

    Build it with `config="hwu64"`, then call `download_and_prepare()` and `as_data_source()`.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [  # noqa: RUF012
        tfds.core.BuilderConfig(name=dataset.name, description=dataset.credit)
        for dataset in DATASETS.values()
    ]

    def __init__(self, *, raw_dir: PathLike | None = None, **options: Any) -> None:
        self._raw_dir = raw_dir
        options["file_format"] = options.get("file_format") or "array_record"
        options["data_dir"] = options.get("data_dir") or cache_folder("tfds")
        super().__init__(**options)

    def _info(self) -> tfds.core.DatasetInfo:
        splits = find_dataset(self.builder_config.name).splits()
        names = sorted(name for classes in splits.values() for name in classes)
        return tfds.core.DatasetInfo(
            builder=self,
            description="Text classification with separate classes to train, validate and test on.",
            features=tfds.features.FeaturesDict(
                {"text": tfds.features.Text(), "label": tfds.features.ClassLabel(names=names)}
            ),
            supervised_keys=("text", "label"),
            # File order is kept, so that a seed gives the same tasks here as with `load_dataset`.
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        splits = load_dataset(self.builder_config.name, self._raw_dir)
        return {split: self._generate_examples(examples) for split, examples in splits.items()}

    def _generate_examples(self, examples: Examples) -> Iterator[tuple[int, dict[str, Any]]]:
        for row, (text, label) in enumerate(zip(examples.texts, examples.labels, strict=True)):
            yield row, {"text": text, "label": label}

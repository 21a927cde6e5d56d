"""TFDS builders for the public datasets. They need no TensorFlow."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from metaprompter_jax.data.catalog import DATASETS, find_dataset
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.similarity_sets import (
    SICK_LABELS,
    SST_LABELS,
    WIC_LABELS,
    Split,
    load_sick,
    load_sst2,
    load_wic,
)
from metaprompter_jax.runtime.template import halves
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.storage.locations import cache_folder


class _Builder(tfds.core.GeneratorBasedBuilder):
    """A builder: give its `config`, then call `download_and_prepare()` and `as_data_source()`."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, raw_dir: PathLike | None = None, **options: Any) -> None:
        self._raw_dir = raw_dir
        options["file_format"] = options.get("file_format") or "array_record"
        options["data_dir"] = options.get("data_dir") or cache_folder("tfds")
        super().__init__(**options)

    @abc.abstractmethod
    def _splits(self) -> dict[str, Split]: ...

    def _described(self, labels: Sequence[str], **inputs: Any) -> tfds.core.DatasetInfo:
        label = tfds.features.ClassLabel(names=labels)
        return tfds.core.DatasetInfo(
            builder=self,
            description=type(self).__doc__,
            features=tfds.features.FeaturesDict({**inputs, "label": label}),
            supervised_keys=("text", "label") if list(inputs) == ["text"] else None,
            # File order is kept, so that a seed draws the same rows here as from the parsers.
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {name: self._generate_examples(split) for name, split in self._splits().items()}

    def _generate_examples(self, split: Split) -> Iterator[tuple[int, dict[str, Any]]]:
        for row, (given, label) in enumerate(zip(*split, strict=True)):
            if not isinstance(given, dict):
                given = dict(zip(("text", "text_pair"), halves(given), strict=False))
            yield row, {**given, "label": label}


def _configs(**descriptions: str) -> list[tfds.core.BuilderConfig]:
    return [tfds.core.BuilderConfig(name, description=text) for name, text in descriptions.items()]


class FewShotText(_Builder):
    """Text classification with separate classes to train, validate and test on."""

    BUILDER_CONFIGS = _configs(**{name: dataset.credit for name, dataset in DATASETS.items()})

    def _info(self) -> tfds.core.DatasetInfo:
        splits = find_dataset(self.builder_config.name).splits()
        names = sorted(name for classes in splits.values() for name in classes)
        return self._described(names, text=tfds.features.Text())

    def _splits(self) -> dict[str, Split]:
        splits = load_dataset(self.builder_config.name, self._raw_dir)
        return {name: Split(examples.texts, examples.labels) for name, examples in splits.items()}


class Wic(_Builder):
    """Word-in-Context, by Pilehvar and Camacho-Collados (2019). CC BY-NC 4.0."""

    BUILDER_CONFIGS = _configs(
        **{"v1.0": "The authors' package, with test labels. Its tokens are rejoined."},
        superglue="The form in SuperGLUE (Wang et al., 2019), which has no test labels.",
    )

    def _info(self) -> tfds.core.DatasetInfo:
        texts = {name: tfds.features.Text() for name in ("word", "sentence1", "sentence2")}
        spans = dict.fromkeys(("start1", "end1", "start2", "end2"), np.int32)
        return self._described(WIC_LABELS, **texts, **spans)

    def _splits(self) -> dict[str, Split]:
        return load_wic(self.builder_config.name, self._raw_dir)


class Sst2(_Builder):
    """The Stanford Sentiment Treebank's whole sentences, by Socher et al. (2013)."""

    def _info(self) -> tfds.core.DatasetInfo:
        return self._described(SST_LABELS, text=tfds.features.Text())

    def _splits(self) -> dict[str, Split]:
        return load_sst2(self._raw_dir)


class Sick(_Builder):
    """SICK's entailment labels, by Marelli et al. (2014). CC BY-NC-SA 3.0."""

    BUILDER_CONFIGS = _configs(
        standard="The SemEval-2014 release.",
        balanced="Each class's first test rows, as many as the smallest class has.",
    )

    def _info(self) -> tfds.core.DatasetInfo:
        texts = {name: tfds.features.Text() for name in ("text", "text_pair")}
        return self._described(SICK_LABELS, **texts)

    def _splits(self) -> dict[str, Split]:
        return load_sick(self.builder_config.name == "balanced", self._raw_dir)

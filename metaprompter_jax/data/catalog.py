"""The public datasets: who made them, where they are, and their classes."""

import dataclasses
import importlib.resources
import json

from metaprompter_jax.errors import InputError, listed

SPLITS = ("train", "valid", "test")

GITHUB = "https://raw.githubusercontent.com"
_AUTHORS = f"{GITHUB}/ws-jiang/MetaPrompter_public/dea17d573a5eb4f31b3366ba1fe88b1beb865c50/data"
_LAQDA = f"{GITHUB}/YvoGao/LAQDA/469306d8f74f3fdf4af933318742adaf5ac9b746/data/Amazon/few_shot"
_BAO = "subset by Bao, Wu, Chang and Barzilay (2020)"
_LIU = "Liu, Eshghi, Swietojanski and Rieser (2019). CC BY 4.0."


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    credit: str
    urls: tuple[str, ...]
    rows_sha256: str | None
    """The hash of the sorted rows, since two datasets are assembled from several files."""

    @property
    def source(self) -> str:
        """Names the dataset whose raw file and classes it has."""
        return self.name.removesuffix("_plain")

    @property
    def file(self) -> str:
        """Gives its path under `raw_dir`."""
        return f"{self.name.partition('_')[0]}/{self.source}.json"

    def splits(self) -> dict[str, dict[str, int]]:
        """Maps each split's class names to their ids in the raw file."""
        path = importlib.resources.files(__package__) / "classes" / f"{self.source}.json"
        return json.loads(path.read_bytes())


_CREDITS = {
    "20news": "Newsgroup messages by Lang (1995); the 18,828-message version by Rennie.",
    "amazon": f"Product reviews by He and McAuley (2016); {_BAO}.",
    "amazon_16of24": f"16 of the 24 classes of reviews by He and McAuley (2016); {_BAO}.",
    "huffpost": f"Headlines by Misra (2018); {_BAO}.",
    "hwu64": f"Requests to an assistant in 64 intents, by {_LIU}",
    "liu54": f"Requests to an assistant in 54 intents, by {_LIU}",
    "reuters": f"Reuters-21578, Distribution 1.0 (Lewis, 1997); {_BAO}. For research only.",
}
# The others are at the authors' address.
_URLS = {
    "20news": ("http://qwone.com/~jason/20Newsgroups/20news-18828.tar.gz",),
    "amazon_16of24": tuple(f"{_LAQDA}/0{fold}/valid.json" for fold in range(1, 6)),
}
_ROWS_SHA256 = {
    "20news": "fae3bf57a6740d22bbfc52ca2f9fd3620662d856531b8f4657848d193904bf44",
    "amazon_16of24": "c4cf5d70f1a876735fc9da2f94e308486721147d0d9d441265239bedfcd0fed4",
    "huffpost": "c84a320997f0597eafccdfa911dfcaad834cf27bdc825d51918ca9debf703592",
    "hwu64": "47472b16f7dbbb3fcf5db62aac3d23328db4f81784989159464be43abb991bfa",
    "liu54": "35a2c0010bf4d3655f4b68c8ea8cedbada61b765ecb23f5ffae09be559bc6096",
    "reuters": "7c00a45698e5e9143e1340a28d6305e2386b23872cbeb63dbbfdce7482aec398",
}
DATASETS = {
    name: Dataset(
        name, credit, _URLS.get(name, (f"{_AUTHORS}/{name}.json",)), _ROWS_SHA256.get(name)
    )
    for name, credit in _CREDITS.items()
}
DATASETS["20news_plain"] = dataclasses.replace(DATASETS["20news"], name="20news_plain")


def find_dataset(name: str) -> Dataset:
    if name not in DATASETS:
        raise InputError(f"Unknown dataset {name!r}. The datasets are {listed(DATASETS)}.")
    return DATASETS[name]

"""Where the files of WiC, SST-2 and SICK come from."""

import hashlib
import io
import zipfile
from pathlib import Path
from typing import NamedTuple

from metaprompter_jax.data.catalog import GITHUB
from metaprompter_jax.data.downloads import fetch, keep
from metaprompter_jax.errors import InputError
from metaprompter_jax.locations import cache_folder
from metaprompter_jax.storage import PathLike

_SST = f"{GITHUB}/toriving/Sentiment-analysis/191d350cb166bb93f49809d64c9b34602b5e9cbc/data"
_SICK = f"{GITHUB}/brmson/dataset-sts/e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014"
_SST_FILES = {
    "stsa_binary_train.txt": "71c04bcc41291fa47454dd670df701b14ee9249156babeaac404cfe2c8d74338",
    "stsa_binary_dev.txt": "02fedc82855dbdcabe82c65ed1af6c6570788eaac51073cdb35ee8c7784426d1",
    "stsa_binary_test.txt": "6a80dc9b9a0db2d3b37f2f809304febad31c90ab67a5b4157b7d9f881c53ef5b",
}
_SICK_FILES = {
    "SICK_train.txt": "266cf8047149bd1d68138dd30439f3122bff30069740ac6705bb6197d9f1b48e",
    "SICK_trial.txt": "5a88cfb62f8c6bd2a3cce0f2421ba2cb8c2be5ab4a800f6f01e2c64aafb7db56",
    "SICK_test_annotated.txt": "2b8aa806658d6fc23c6824c83776c2d4fee7556000817b5ec0f982861413b7d0",
}


class Download(NamedTuple):
    url: str
    sha256: str


# By the file, or for an archive the folder, under `raw_dir` that each one supplies.
DOWNLOADS = {
    "wic/superglue/": Download(
        "https://dl.fbaipublicfiles.com/glue/superglue/data/v2/WiC.zip",
        "ee7e67f4ae9eafbf533780faa198e62167f3cda54256cdf261877be3c0e90900",
    ),
    "wic/": Download(
        "https://pilehvar.github.io/wic/package/WiC_dataset.zip",
        "f1a2fb67d903c5b9b1180f1035d4228f7c0254e8f5f868d556235457046bd4b2",
    ),
    **{f"sst2/{file}": Download(f"{_SST}/{file}", sha256) for file, sha256 in _SST_FILES.items()},
    **{f"sick/{file}": Download(f"{_SICK}/{file}", sha256) for file, sha256 in _SICK_FILES.items()},
}


def read_file(file: str, raw_dir: PathLike | None) -> bytes:
    """A file from under `raw_dir`, or else from a download that is checked and kept."""
    if raw_dir is not None:
        if not (path := Path(raw_dir, file)).is_file():
            raise InputError(f"raw_dir has no {file}: {path} is missing.")
        return path.read_bytes()
    prefix = next(prefix for prefix in DOWNLOADS if file.startswith(prefix))
    url, sha256 = DOWNLOADS[prefix]
    path = cache_folder("raw") / url.rpartition("/")[2]
    if not (path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == sha256):
        keep(path, data := fetch(url, file, sha256))
    if prefix == file:
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        wanted = "/" + file.removeprefix(prefix)
        return archive.read(next(n for n in archive.namelist() if f"/{n}".endswith(wanted)))

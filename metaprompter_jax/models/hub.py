"""Finds a model's files, in a local folder or on the Hugging Face hub."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from metaprompter_jax.errors import InputError
from metaprompter_jax.models.config import SUPPORTED
from metaprompter_jax.progress import say

_FILES = (
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "sentencepiece.bpe.model",
)
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model")


class ModelKind(NamedTuple):
    families: tuple[str, ...]
    supported: str
    needs: tuple[str, ...] = ()
    """Files beyond the weights and the tokenizer."""

    @property
    def files(self) -> tuple[str, ...]:
        return (*_FILES, *self.needs)


LANGUAGE = ModelKind(("bert", "roberta", "xlm-roberta", "gpt2"), SUPPORTED)
SENTENCE = ModelKind(
    ("bert", "roberta", "xlm-roberta", "mpnet"),
    "sentence-transformers folders of the BERT, RoBERTa, XLM-RoBERTa and MPNet families",
    ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)


def locate(
    name: str, revision: str | None = None, kind: ModelKind = LANGUAGE
) -> tuple[Path, str | None]:
    """The folder with the model's files, and its hub commit. A cached model needs no network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder, commit = folder.resolve(), None
    elif not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise InputError(f"The model {name!r} is neither a folder nor a Hugging Face name.")
    else:
        folder = _cached(name, revision, kind) or _download(name, revision, kind)
        commit = folder.name
    _check_family(folder / "config.json", name, kind)
    if missing := _missing(folder, kind):
        raise InputError(f"The model {name!r} has no {missing}. Supported: {kind.supported}.")
    return folder, commit


def _cached(name: str, revision: str | None, kind: ModelKind) -> Path | None:
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    folder = Path(config).parent if isinstance(config, str) else None
    # An interrupted download may lack the tokenizer's settings, which say whether to lower-case.
    if folder and not _missing(folder, kind):
        settings = "tokenizer_config.json"
        if huggingface_hub.try_to_load_from_cache(name, settings, revision=revision) is not None:
            return folder
    return None


def _download(name: str, revision: str | None, kind: ModelKind) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(file: str, revision: str | None) -> Path | None:
        try:
            return Path(
                huggingface_hub.hf_hub_download(name, file, revision=revision, tqdm_class=None)
            )
        except RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            # A mirror of the hub may answer with a bare 404, which the client takes for an outage.
            response = getattr(error.__cause__, "response", None)
            if file != "config.json" and getattr(response, "status_code", None) == 404:
                return None
            raise InputError(
                f"The model {name!r} is not a folder, and could not be downloaded from "
                f"Hugging Face: {str(error).strip().splitlines()[0]}"
            ) from error

    config = fetch("config.json", revision)
    if config is None:
        raise InputError(f"The model {name!r} has no config.json.")
    _check_family(config, name, kind)  # Before fetching gigabytes that we could not use.
    say(f"Downloading {name}")
    # The weights come last, so that their presence marks a whole download.
    for file in sorted(kind.files[1:], key=lambda file: file == "model.safetensors"):
        fetch(file, config.parent.name)
    return config.parent


def _missing(folder: Path, kind: ModelKind) -> str | None:
    for file in ("model.safetensors", *kind.needs):
        if not (folder / file).is_file():
            return file
    if not any((folder / file).is_file() for file in _VOCABULARIES):
        return "tokenizer.json"
    return None


def _check_family(config: Path, name: str, kind: ModelKind) -> None:
    try:
        family = json.loads(config.read_text(encoding="utf-8")).get("model_type")
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{config} is missing or damaged.") from error
    if family not in kind.families:
        raise InputError(f"{name} is a {family!r} model. Supported: {kind.supported}.")

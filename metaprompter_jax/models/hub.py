"""Finds a model's files, in a local folder or on the Hugging Face hub."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from metaprompter_jax.errors import InputError
from metaprompter_jax.models.families import FAMILIES
from metaprompter_jax.models.weights import Family
from metaprompter_jax.progress import say

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")


class Role(NamedTuple):
    """What a model is loaded for."""

    network: str
    """The field of a `Family` that holds the network for this role."""
    description: str
    needs: tuple[str, ...] = ()
    """Files beyond the weights and the tokenizer."""

    @property
    def files(self) -> tuple[str, ...]:
        # The weights come last, so that their presence marks a whole download.
        return ("config.json", *_VOCABULARIES, *_TOKENIZER, *self.needs, "model.safetensors")

    @property
    def supported(self) -> str:
        titles = (family.title for family in FAMILIES.values() if getattr(family, self.network))
        return f"Supported: {', '.join(titles)}, {self.description}."


LANGUAGE = Role("language", "with the head that predicts words")
_MODULES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
SENTENCE = Role("sentence", "as sentence-transformers folders", _MODULES)


class Checkpoint(NamedTuple):
    """A model on disk. It compares unequal once a file has changed, so it can key a cache."""

    name: str
    commit: str | None
    folder: Path
    family: Family
    files: tuple[str, ...]
    stamps: tuple[int, ...]


def locate(name: str, revision: str | None = None, role: Role = LANGUAGE) -> Checkpoint:
    """A cached model needs no network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder, commit = folder.resolve(), None
    elif not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise InputError(f"The model {name!r} is neither a folder nor a Hugging Face name.")
    else:
        folder = _cached(name, revision, role) or _download(name, revision, role)
        commit = folder.name
    family = _family(folder / "config.json", name, role)
    if missing := _missing(folder, role):
        raise InputError(f"The model {name!r} has no {missing}. {role.supported}")
    files = tuple(file for file in role.files if (folder / file).is_file())
    stamps = tuple((folder / file).stat().st_mtime_ns for file in files)
    return Checkpoint(name if commit else str(folder), commit, folder, family, files, stamps)


def _cached(name: str, revision: str | None, role: Role) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    # An interrupted download may lack the tokenizer's settings, which say whether to lower-case.
    settings = try_to_load_from_cache(name, "tokenizer_config.json", revision=revision)
    if isinstance(config, str) and settings and not _missing(Path(config).parent, role):
        return Path(config).parent
    return None


def _download(name: str, revision: str | None, role: Role) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(file: str, revision: str | None) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, revision=revision, tqdm_class=None))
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
    _family(config, name, role)  # Before fetching gigabytes that we could not use.
    say(f"Downloading {name}")
    for file in role.files[1:]:
        fetch(file, config.parent.name)
    return config.parent


def _missing(folder: Path, role: Role) -> str | None:
    vocabulary = next((file for file in _VOCABULARIES if (folder / file).is_file()), None)
    needed = ("model.safetensors", *role.needs, vocabulary or "tokenizer.json")
    return next((file for file in needed if not (folder / file).is_file()), None)


def _family(config: Path, name: str, role: Role) -> Family:
    try:
        model_type = json.loads(config.read_text(encoding="utf-8")).get("model_type")
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{config} is missing or damaged.") from error
    if model_type not in FAMILIES or not getattr(FAMILIES[model_type], role.network):
        raise InputError(f"{name} is a {model_type!r} model. {role.supported}")
    return FAMILIES[model_type]

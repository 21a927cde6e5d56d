"""Finds the files that make up a model, in a folder or on the hub.

A model may come from a stranger, so no path that its files name may leave its folder.
"""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.models.families import FAMILIES
from metaprompter_jax.models.hub import HubError, Repository, full_name, parse_name
from metaprompter_jax.models.weights import Family
from metaprompter_jax.progress import say

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
PROMPTS = "config_sentence_transformers.json"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class Role(NamedTuple):
    """What a model is loaded for."""

    network: str
    """The field of a `Family` that holds the network for this role."""
    description: str
    advice: str
    """For a model that suits only the other role."""
    converter: str
    """The PyTorch code that writes such a model as safetensors."""

    @property
    def supported(self) -> str:
        titles = (family.title for family in FAMILIES.values() if getattr(family, self.network))
        return f"Supported: {', '.join(titles)}, {self.description}."


LANGUAGE = Role(
    network="language",
    description="with the head that predicts words",
    advice="Give a sentence encoder as sentence_model (--sentence_model) instead.",
    converter="`save_pretrained(folder)` on the model and its tokenizer",
)
SENTENCE = Role(
    network="sentence",
    description="as sentence-transformers folders",
    advice="Give a language model as model (--model), and an entailment model as entailment_model.",
    converter="`SentenceTransformer(name).save(folder)`",
)
ENTAILMENT = Role(
    network="entailment",
    description="with the head that judges entailment",
    advice="",
    converter=LANGUAGE.converter,
)


class Checkpoint(NamedTuple):
    """A model on disk. It compares unequal once a file has changed, so it can key a cache."""

    name: str
    commit: str | None
    folder: Path
    family: Family
    files: tuple[str, ...]
    stamps: tuple[int, ...]

    @property
    def weights(self) -> list[Path]:
        """Lists the transformer's safetensors: one file, or its shards."""
        files = [_WEIGHTS] if _WEIGHTS in self.files else _shards(self.folder)
        return [self.folder / file for file in files]


class _MissingFile(InputError):
    pass


def locate(model: str, revision: str | None = None, role: Role = LANGUAGE) -> Checkpoint:
    """Finds a folder, `NAME` or `NAME@REVISION`, and downloads it unless it is cached."""
    if (folder := Path(model).expanduser()).is_dir():
        return _gather(str(folder.resolve()), None, folder.resolve(), role)
    written = parse_name(model, revision)
    name = full_name(written.name)
    repository = Repository(name, written.revision)
    # Other libraries cache a legacy name as it was written.
    for place in (repository, written):
        # An interrupted download may lack the settings, which say whether to lower-case.
        if (config := place.cached("config.json")) and place.has_asked_for("tokenizer_config.json"):
            with contextlib.suppress(_MissingFile):
                return _gather(name, config.parent.name, config.parent, role)
    folder = repository.download_config().parent
    say(f"Downloading {name}")
    return _gather(name, folder.name, folder, role, Repository(name, folder.name).download)


def with_prompts(checkpoint: Checkpoint) -> Checkpoint:
    """Fetches the file of prompts, which a cached model may lack. The hub is asked only once."""
    name, commit = checkpoint.name, checkpoint.commit
    repository = Repository(name, commit)
    if commit is None or PROMPTS in checkpoint.files or repository.has_asked_for(PROMPTS):
        return checkpoint
    try:
        repository.download(PROMPTS)
    except HubError:
        from huggingface_hub import constants

        if not constants.HF_HUB_OFFLINE:  # A passing failure must not give another classifier.
            raise
        notify(f"Reading texts with no prompt: cannot ask the hub whether {name} has one.")
        return checkpoint
    return locate(name, commit, SENTENCE)


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is missing or damaged.") from error
    if not isinstance(content, kind):
        raise InputError(f"{path} is damaged: it should hold a JSON {kind.__name__}.")
    return content


def sentence_modules(folder: Path) -> list[tuple[str, str]]:
    """Lists the kind and subfolder of each module after the transformer. None is imported."""
    source, modules = folder / "modules.json", []
    for index, module in enumerate(read_json(source, list)):
        if not isinstance(module, dict) or not isinstance(module.get("type"), str):
            raise InputError(f"{source} is damaged: a module has no type.")
        kind = module["type"].rpartition(".")[2]
        subfolder = module.get("path", f"{index}_{kind}" if index else "")
        modules.append((kind, _inside(subfolder, source)))
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise InputError(
            f"{folder} has the modules {listed(kinds)}. Supported: a Transformer and a Pooling, "
            "then any number of Dense and Normalize."
        )
    if modules[0][1] != ".":
        raise InputError(
            f"{source} puts the transformer in a subfolder. Save the model again with "
            f"{SENTENCE.converter}."
        )
    return modules[1:]


def _gather(
    name: str,
    commit: str | None,
    folder: Path,
    role: Role,
    download: Callable[[str], Path | None] = lambda file: None,
) -> Checkpoint:
    """Lists or downloads a model's files, the small ones first so that a refusal comes early."""
    family, files = _family(folder, name, role), ["config.json"]

    def has(file: str) -> bool:
        if exists := (folder / file).is_file() or download(file) is not None:
            files.append(file)
        return exists

    def need(file: str, remedy: str = "Download or copy the model again.") -> None:
        if not has(file):
            raise _MissingFile(f"The model {name!r} has no {file}. {remedy}")

    if role is SENTENCE:
        need("modules.json", f"{role.supported} {role.advice}")
        need("sentence_bert_config.json")
        has(PROMPTS)
        for kind, place in sentence_modules(folder):
            if kind != "Normalize":
                need(f"{place}/config.json")
            if kind == "Dense" and not has(f"{place}/{_WEIGHTS}"):
                raise _MissingFile(_no_safetensors(name, f"{place}/{_WEIGHTS}", role))
    if not set(filter(has, (*_VOCABULARIES, *_TOKENIZER))) & set(_VOCABULARIES):
        raise _MissingFile(f"The model {name!r} has no tokenizer.json, nor another vocabulary.")
    # The weights come last, so that their presence marks a whole download.
    if not has(_WEIGHTS):
        if not has(_INDEX):
            raise _MissingFile(_no_safetensors(name, _WEIGHTS, role))
        for shard in _shards(folder):
            need(shard)
    statuses = ((folder / file).stat() for file in files)
    stamps = tuple(time for status in statuses for time in (status.st_mtime_ns, status.st_ctime_ns))
    return Checkpoint(name, commit, folder, family, tuple(files), stamps)


def _no_safetensors(name: str, file: str, role: Role) -> str:
    return (
        f"The model {name!r} has no {file}. A pytorch_model.bin is never read, since it is a "
        f"pickle and can run code. If you trust it, convert it in PyTorch with {role.converter}, "
        "and give that folder. If a pull request on the hub adds safetensors, give "
        "NAME@refs/pr/NUMBER."
    )


def _family(folder: Path, name: str, role: Role) -> Family:
    model_type = read_json(folder / "config.json").get("model_type")
    family = FAMILIES.get(str(model_type))
    if family is None or not getattr(family, role.network):
        advice = role.advice if family else ""
        if family and not (family.language or family.sentence):
            advice = "Give it as entailment_model."
        raise InputError(f"{name} is a {model_type!r} model. {role.supported} {advice}".strip())
    return family


def _shards(folder: Path) -> list[str]:
    shards = read_json(folder / _INDEX).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise InputError(f"{folder / _INDEX} is damaged: it has no weight_map.")
    return sorted({_inside(shard, folder / _INDEX) for shard in shards.values()})


def _inside(path: object, source: Path) -> str:
    """Returns a path that `source` names, and refuses one that leaves the model's folder."""
    # Windows' rules are the stricter: they know both slashes, and drives.
    parsed = PureWindowsPath(path) if isinstance(path, str) else None
    if parsed is None or parsed.anchor or ".." in parsed.parts:
        raise InputError(f"{source} names {path!r}, which is not inside the model's folder.")
    return parsed.as_posix()

"""Models' names on the Hugging Face hub, their cached files, and downloads."""

import contextlib
import dataclasses
import re
from pathlib import Path

from metaprompter_jax.errors import InputError

# The names from before every model had an owner. The hub redirects them, but its cache does not.
_LEGACY = {
    "google-bert/": (
        r"bert-(base|large)-((multilingual-|german-|german-dbmdz-)?(un)?cased|chinese)"
        r"(-whole-word-masking)?(-finetuned-\w+)?"
    ),
    "FacebookAI/": r"(xlm-)?roberta-(base|large)(-mnli|-finetuned-.+)?",
    "distilbert/": (
        r"distilbert-base-(multilingual-|german-)?(un)?cased(-distilled-squad|-finetuned-.+)?"
        r"|distilroberta-base|distilgpt2"
    ),
    "openai-community/": r"gpt2(-medium|-large|-xl)?|roberta-\w+-openai-detector|openai-gpt",
    # Of families that are refused once their configuration has been read.
    "": r"(albert|camembert|t5|transfo-xl|xlm-[cm]lm|xlnet)-.+|ctrl",
}
_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?")


class HubError(InputError):
    """A file could not be downloaded."""


def full_name(name: str) -> str:
    """Adds the owner to a name that has none: a legacy name's, or else sentence-transformers."""
    if "/" in name:
        return name
    owners = (owner for owner, pattern in _LEGACY.items() if re.fullmatch(pattern, name))
    return next(owners, "sentence-transformers/") + name


@dataclasses.dataclass(frozen=True)
class Repository:
    """A model on the hub. The revision is a branch, a tag or a commit."""

    name: str
    revision: str | None = None

    def cached(self, file: str) -> Path | None:
        """Returns the file's path in the hub's cache, or None if it is not there."""
        path = self._look_up(file)
        return Path(path) if isinstance(path, str) else None

    def has_asked_for(self, file: str) -> bool:
        """Says whether the cache holds the file, or knows that the hub has none."""
        return self._look_up(file) is not None

    def download_config(self) -> Path:
        """Downloads config.json, into the folder that is named for the commit."""
        if config := self.download("config.json"):
            return config
        raise InputError(f"The model {self.name!r} has no config.json.")

    def download(self, file: str) -> Path | None:
        """Downloads one file and returns its path, or None if the model has no such file."""
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision, tqdm_class=None))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The client's transports share no base class.
            # The client reports most failures as a miss in its cache, with the cause attached.
            is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
            cause = (is_wrapped and error.__cause__) or error
            # A mirror of the hub may answer with a bare 404.
            if file != "config.json" and _status(cause) == 404:
                self._record_absence(file)
                return None
            raise HubError(self._explain(file, cause)) from error

    def _record_absence(self, file: str) -> None:
        """Notes in the cache that a file does not exist, so that it is not asked for again."""
        if config := self.cached("config.json"):
            mark = config.parents[2] / ".no_exist" / config.parent.name / file
            with contextlib.suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _look_up(self, file: str) -> object:
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.name, file, revision=self.revision)

    def _explain(self, file: str, cause: BaseException) -> str:
        """Says why a download failed, and what to do about it."""
        from huggingface_hub import constants, errors

        model, page = f"The model {self.name!r}", f"https://huggingface.co/{self.name}"
        log_in = "run `hf auth login` or set HF_TOKEN"
        if isinstance(cause, errors.GatedRepoError):
            return f"{model} is gated. Ask for access at {page}, then {log_in}."
        if isinstance(cause, errors.RevisionNotFoundError):
            return (
                f"{model} has no revision {self.revision!r}. Give a branch, a tag or a commit "
                f"from {page}, or leave the revision out."
            )
        if _status(cause) in (401, 403, 404):
            at = f" at revision {self.revision!r}" if self.revision else ""
            return (
                f"{model} is not a folder, and Hugging Face does not offer it{at} (HTTP "
                f"{_status(cause)}). Check the spelling. If the model is private, or your token "
                f"has expired, {log_in}."
            )
        if isinstance(cause, errors.OfflineModeIsEnabled):
            return (
                f"{model} is not in the cache, and HF_HUB_OFFLINE is set. Unset it for one "
                "download, or give a folder that holds the model."
            )
        if isinstance(cause, OSError) and cause.strerror:
            return (
                f"{model} cannot be written to {constants.HF_HUB_CACHE} ({cause.strerror}). Make "
                "room there, or set HF_HOME to another folder."
            )
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        return (
            f"{model} could not be downloaded: the transfer of {file} failed ({reason}). Check "
            "the connection and try again; finished files are kept. Or give a folder that holds "
            "the model."
        )


def parse_name(model: str, revision: str | None = None) -> Repository:
    """Splits `NAME` or `NAME@REVISION`, and keeps the name as it was written."""
    match = _NAME.fullmatch(model)
    if not match or ".." in f"{model} {revision}" or "--" in match[1]:
        raise InputError(
            f"The model {model!r} is neither a folder nor a Hugging Face name, such as "
            "OWNER/NAME or OWNER/NAME@REVISION."
        )
    return Repository(match[1], revision or match[2])


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)

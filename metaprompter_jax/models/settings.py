"""A model's configuration and tokenizer, as transformers reads them from its folder."""

import importlib.util
import json
import logging
from pathlib import Path
from typing import Any

from metaprompter_jax.errors import InputError
from metaprompter_jax.models.checkpoint import Checkpoint, read_json
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.runtime.tokenizer import TokenizerSettings
from metaprompter_jax.storage.derived import derived

# The settings through which transformers would open a file of the folder's own choosing.
_PATHS = {
    "configuration_files",
    "fast_tokenizer_files",
    "gguf_file",
    "init_inputs",
    "merges",
    "vocab",
}


def read_settings(checkpoint: Checkpoint, head: bool) -> tuple[EncoderConfig, TokenizerSettings]:
    """Reads a model's shape and tokenizer, and caches them: transformers is slow to import."""
    _check_names_no_files(checkpoint)
    folder, family = checkpoint.folder, checkpoint.family
    libraries = map(importlib.util.find_spec, ("transformers", "tokenizers"))
    # Another release of either library may read the same files differently.
    sources = [Path(library.origin) for library in libraries if library and library.origin]
    sources += sorted(path for path in folder.iterdir() if path.is_file())
    purpose = f"settings {TokenizerSettings._fields}"
    config, tokenizer = derived(purpose, sources, lambda: _ask_transformers(folder))
    of_head = {"tie_word_embeddings": True, **family.required_of_head} if head else {}
    for key, value in (family.required | of_head).items():
        if config.get(key, value) != value:
            raise InputError(f"{folder} has {key}={config[key]!r}; only {value!r} is supported.")
    return family.config(config), TokenizerSettings(*tokenizer)


def _ask_transformers(folder: Path) -> tuple[dict[str, Any], TokenizerSettings]:
    # Importing it logs a notice that PyTorch is absent.
    logger = logging.getLogger("transformers")
    logger.addFilter(keep := lambda record: "PyTorch" not in record.getMessage())
    import transformers

    logger.removeFilter(keep)
    no_fast_version = (
        f"The tokenizer in {folder} has no fast version, which is needed to find where each token "
        "lies in a text. Choose a model that comes with a tokenizer.json."
    )
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
        # None sets aside any path in the settings, in favour of the folder's own files.
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, vocab_file=None, merges_file=None
        )
    except ImportError as error:  # Only a slow tokenizer needs another package.
        raise InputError(no_fast_version) from error
    except Exception as error:  # The tokenizers library raises bare Exceptions.
        raise InputError(
            f"The tokenizer or config.json in {folder} is damaged, or the tokenizer has no fast "
            f"version: {error}"
        ) from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(no_fast_version)
    return json.loads(json.dumps(config, default=str)), TokenizerSettings.of(tokenizer)


def _check_names_no_files(checkpoint: Checkpoint) -> None:
    for file in ("config.json", "tokenizer_config.json", "special_tokens_map.json"):
        settings = read_json(checkpoint.folder / file) if file in checkpoint.files else {}
        for key, value in settings.items():
            # The map of special tokens is applied last, so it can replace any path.
            is_path = key in _PATHS or (file.startswith("special") and key.endswith("_file"))
            if is_path and value:
                raise InputError(
                    f"{checkpoint.folder / file} sets {key}, which can name a file outside the "
                    "model's folder. Remove that setting."
                )

"""The `serve` command. Only a saved classifier needs JAX, and only once the port is open."""

import dataclasses
from typing import Any

from metaprompter_jax.cli.flags import ANY_FOLDER, Flags
from metaprompter_jax.cli.inputs import any_outline, load_any
from metaprompter_jax.errors import InputError, require_extra
from metaprompter_jax.runtime.manifest import MANIFEST
from metaprompter_jax.serving.settings import ServerSettings
from metaprompter_jax.storage.folders import as_path

_SETTINGS = {field.name: field.metadata for field in dataclasses.fields(ServerSettings)}


def serve_flags(flags: Flags) -> None:
    flags.add_classifier(ANY_FOLDER)
    for name, described in _SETTINGS.items():
        flags.add(name, **described)


def serve(classifier: str, **options: Any) -> None:
    require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    from metaprompter_jax.serving import command

    settings = ServerSettings(**{name: options.pop(name) for name in _SETTINGS.keys() & options})
    outline = any_outline(classifier, options, outputs={})
    if outline.task == "wic":
        raise InputError(f"{classifier} is for Word-in-Context, which serve does not take.")
    manifest = as_path(classifier) / (MANIFEST if outline.is_export else "classifier.json")
    command.serve(lambda: load_any(classifier, options, outline), manifest, settings)

"""The `serve` command. Only a saved classifier needs JAX, and only once the port is open."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.errors import InputError, require_extra
from metaprompter_jax.settings.classifier import MODEL_ROLES

if TYPE_CHECKING:
    from metaprompter_jax.runtime.decision import Answerer


def serve_flags(flags: Flags) -> None:
    flags.add_classifier("fit, distill or export")
    flags.add("port", "0 picks a free one. Default: 8000", int)
    flags.add("host", "The address to listen on. Default: 127.0.0.1, for this machine only.")
    flags.add(
        "allow_host", "NAME or NAME:PORT, by which clients know the server. Repeatable.", list
    )
    flags.add("max_body_bytes", "The largest request. Default: 1000000", int)
    flags.add("max_texts", "The most texts in a request. Default: 256", int)
    flags.add("max_queue", "The most texts that may wait for the model. Default: 1024", int)
    flags.add("max_busy_seconds", "After so long on a batch, it counts as stuck. Default: 60", int)


def serve(
    classifier: str,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_host: Sequence[str] = (),
    **options: Any,
) -> None:
    require_extra("serve", "fastapi", "uvicorn")
    from metaprompter_jax.serving.guard import allowed_site
    from metaprompter_jax.serving.process import listen, run
    from metaprompter_jax.serving.service import Limits, Service

    moved = {name: options.pop(name) for name in (*MODEL_ROLES, "verbalizer") if name in options}
    open_folder = opener(classifier, moved)
    limits, allowed = Limits(**options), [allowed_site(text) for text in allow_host]
    with listen(host, port) as listener:
        service = Service(limits)
        run(service.app, listener, lambda: service.start(open_folder()), host=host, allowed=allowed)


def opener(folder: str, moved: dict[str, Any]) -> Callable[[], "Answerer"]:
    """Checks a saved or exported folder at once, and gives the slow call that loads it."""
    if (Path(folder) / "export.json").is_file():
        if moved:
            raise InputError(f"--{min(moved)} cannot go with an export, which holds its models.")
        require_extra("export", "onnxruntime")
        return functools.partial(_open_export, folder)
    from metaprompter_jax.cli.inputs import load_saved
    from metaprompter_jax.estimators.outline import Outline

    if Outline.read(folder).task == "wic":
        raise InputError(f"{folder} is a Word-in-Context classifier, which serve does not take.")
    return functools.partial(load_saved, folder, moved)


def _open_export(folder: str) -> "Answerer":
    from metaprompter_jax.deploy.runtime import Classifier

    return Classifier(folder)

"""Serves a folder until a signal comes. `main` is the command line of an export's `serve.py`."""

import argparse
import dataclasses
import hashlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from ..escaping import printable
from ..runtime.decision import Answerer
from ..runtime.manifest import MANIFEST
from . import process
from .guard import allowed_site
from .service import Service
from .settings import ServerSettings

_ID_DIGITS = 12
# Between steps, the model's threads wait this long for the event loop to let go. Python's is 5 ms.
_SWITCH_SECONDS = 0.0002


def serve(load: Callable[[], Answerer], manifest: Path, settings: ServerSettings) -> None:
    """Opens the port, and then loads the classifier that `manifest` describes."""

    def start() -> None:
        described, classifier = manifest.read_bytes(), load()
        if manifest.read_bytes() != described:
            raise InputError(f"{manifest} changed while it was being loaded. Start again.")
        # A manifest has the checksums of the weights, as well as the classes and the threshold.
        service.start(classifier, hashlib.sha256(described).hexdigest()[:_ID_DIGITS])

    sys.setswitchinterval(_SWITCH_SECONDS)
    allowed = [allowed_site(text) for text in settings.allow_host]
    with process.listen(settings.host, settings.port) as listener:
        service = Service(settings)
        process.run(service.app, listener, start, host=settings.host, allowed=allowed)


def main(folder: Path) -> None:
    from ..runtime.classifier import Classifier  # A saved classifier needs no onnxruntime.

    parser = argparse.ArgumentParser(description="Answers requests over HTTP.")
    for field in dataclasses.fields(ServerSettings):
        kind = field.metadata["kind"]
        parser.add_argument(
            f"--{field.name}",
            action="append" if kind is list else "store",
            type=str if kind is list else kind,
            default=argparse.SUPPRESS,
            help=field.metadata["meaning"],
        )
    warnings.formatwarning = lambda message, *_: printable(f"notice: {message}\n", keep="\n")
    try:
        settings = ServerSettings(**vars(parser.parse_args()))
        serve(lambda: Classifier(folder), folder / MANIFEST, settings)
    except (InputError, OSError) as error:
        sys.exit(printable(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)

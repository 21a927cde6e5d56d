"""The server's flags, for the `serve` command and for an export's `serve.py`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..errors import InputError

LOOPBACK = "127.0.0.1"


def _flag(default: object, meaning: str) -> Any:
    shown = f"{meaning} Default: {default}" if default else meaning
    kind = list if default == () else type(default)
    return dataclasses.field(default=default, metadata={"meaning": shown, "kind": kind})


@dataclasses.dataclass(frozen=True)
class ServerSettings:
    port: int = _flag(8000, "0 picks a free one.")
    host: str = _flag(LOOPBACK, "The address to listen on. Only this machine reaches the default.")
    allow_host: Sequence[str] = _flag((), "NAME or NAME:PORT, as clients know it. Repeatable.")
    max_body_bytes: int = _flag(1_000_000, "The largest request.")
    max_texts: int = _flag(256, "The most texts in a request.")
    max_queue: int = _flag(1024, "The most texts that may wait for the model.")
    max_busy_seconds: int = _flag(60, "After so long on a batch, the model counts as stuck.")

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if name.startswith("max_") and value < 1:
                raise InputError(f"--{name} must be 1 or more, not {value}.")
        if self.max_texts > self.max_queue:
            raise InputError(
                f"A request of {self.max_texts:,} texts would never fit a queue of "
                f"{self.max_queue:,}. Lower --max_texts, or raise --max_queue."
            )

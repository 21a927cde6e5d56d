"""The command line of an export's `predict.py`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator

from .classifier import Classifier
from .decision import with_blanks
from .errors import InputError
from .texts import as_texts, is_empty

_BYTES_AT_ONCE = 65536


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a line of JSON for each text.")
    parser.add_argument("texts", nargs="*", help="Default: the lines of standard input.")
    parser.add_argument("--min_confidence", type=float, help="Give no label below it.")
    parser.add_argument("--top_k", type=int, default=0, help="Add the likeliest classes.")
    parser.add_argument("--scope", action="store_true", help="Add in_scope.")
    options = vars(parser.parse_intermixed_args())
    arguments = options.pop("texts")
    try:
        classifier = Classifier()
        for lines in [arguments] if arguments else _waiting_lines():
            texts = as_texts(list(map(_pair, lines)) if classifier.takes_pairs_ else lines)
            answers = classifier.answer([text for text in texts if not is_empty(text)], **options)
            rows = with_blanks(texts, answers, top_k=options["top_k"], scope=options["scope"])
            print(*map(json.dumps, rows), sep="\n", flush=True)
    except InputError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:
        os._exit(141)  # The reader, such as `head`, has had enough.


def _waiting_lines() -> Iterator[list[str]]:
    """Yields the whole lines that have arrived, so a file runs in batches and no line waits."""
    pending = bytearray()
    while chunk := os.read(sys.stdin.fileno(), _BYTES_AT_ONCE):
        pending += chunk
        if b"\n" in chunk:
            lines, _, pending = pending.rpartition(b"\n")
            yield lines.decode(errors="replace").split("\n")
    if pending:
        yield [pending.decode(errors="replace")]


def _pair(line: str) -> tuple[str, str]:
    first, tab, second = line.partition("\t")
    if not tab and line.strip():
        raise InputError("The classifier takes pairs of texts. Put a tab between the two.")
    return first, second

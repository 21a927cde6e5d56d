"""A bounded load test of `metaprompter serve` on loopback, with bad requests mixed in.

    python -m experiments.benchmarks.load --classifier=DIR --name=NAME

Each client sends its next request as soon as it has an answer. Afterwards, every answer is compared
with the classifier's own. Memory is read from /proc, so this needs Linux.
"""

import asyncio
import contextlib
import importlib.resources
import json
import math
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

from experiments import binary
from metaprompter_jax.cli.inputs import any_outline, load_any
from metaprompter_jax.errors import InputError
from metaprompter_jax.serving.settings import ServerSettings
from metaprompter_jax.tables.labelled import read_examples

CLASSIFIER = flags.DEFINE_string("classifier", None, "A saved or exported folder.")
NAME = flags.DEFINE_string("name", None, "What the record calls the classifier.", required=True)
INPUT = flags.DEFINE_string("input", None, "A text on each line. Default: made from the demo's.")
CLIENTS = flags.DEFINE_integer("clients", 32, "Connections at once.", 1, 128)
REQUESTS = flags.DEFINE_integer("requests", 3000, "Of all clients together.", lower_bound=1)
TOLERANCE = flags.DEFINE_float("tolerance", 1e-3, "How far a right probability may be off.")

HOST = "127.0.0.1"
BAD_EVERY = 10  # One request in so many is bad on purpose.
SAMPLES = 20  # Readings of the server's memory.
SECONDS_TO_ANSWER = 120
OPTIONS = [{}, {"top_k": 2}, {"min_confidence": 0.6}]


class Call(NamedTuple):
    message: bytes
    status: int
    texts: list[Any]
    options: dict[str, Any]


class Reply(NamedTuple):
    status: int
    body: bytes
    seconds: float


def post(body: bytes) -> bytes:
    head = f"POST /predict HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def endless_texts(rng: random.Random) -> Iterator[str]:
    """Yields texts. The default ones never repeat, so no cache can flatter the speed."""
    if INPUT.value:
        lines = Path(INPUT.value).read_text(encoding="utf-8").splitlines()
        if not (lines := [line for line in lines if line.strip()]):
            raise InputError(f"{INPUT.value} has no texts.")
        while True:
            yield from rng.sample(lines, len(lines))
    folder = importlib.resources.files("metaprompter_jax") / "demo"
    demo = read_examples(str(folder / "train.csv"))[0].texts
    while True:
        [count] = rng.choices([1, 2, 3, 8], [70, 20, 8, 2])
        yield ". ".join([*rng.sample(demo, count), f"Order {rng.randrange(10**6)}"])


def plan(pairs: bool) -> list[Call]:
    """Encodes every request ahead, since the clients share the machine with the server."""
    rng, limits = random.Random(0), ServerSettings()
    bad = [
        Call(post(body), status=status, texts=[], options={})
        for body, status in [
            (b'{"texts": ["cut short', 422),
            (b" " * (limits.max_body_bytes + 1), 413),
            (b'{"texts": ["fine", 7]}', 422),
            (b'{"text": "a wrong key"}', 422),
            (b'{"texts": ["fine"], "min_confidence": NaN}', 422),
            (json.dumps({"texts": ["many"] * (limits.max_texts + 1)}).encode(), 422),
        ]
    ]
    source, calls = endless_texts(rng), []
    for number in range(1, REQUESTS.value + 1):
        if number % BAD_EVERY == 0:
            calls.append(bad[number // BAD_EVERY % len(bad)])
            continue
        [count], [options] = rng.choices([1, 2, 8], [85, 10, 5]), rng.choices(OPTIONS, [8, 1, 1])
        texts = [[next(source), next(source)] if pairs else next(source) for _ in range(count)]
        body = json.dumps({"texts": texts, **options}).encode()
        calls.append(Call(post(body), status=200, texts=texts, options=options))
    return calls


class Client:
    """One kept-alive connection. An HTTP library would take as much time as the server does."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, message: bytes) -> Reply | None:
        """Sends a request and returns its reply, or None if that is lost."""
        started = time.perf_counter()
        try:
            async with asyncio.timeout(SECONDS_TO_ANSWER):
                self._streams = self._streams or await asyncio.open_connection(HOST, self._port)
                reader, writer = self._streams
                writer.write(message)
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        except (OSError, EOFError):
            self.close()
            return None
        return Reply(int(head.split()[1]), body, time.perf_counter() - started)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1)


async def drive(port: int, pid: int) -> tuple[list[Call], list[Reply | None], dict[str, Any]]:
    with contextlib.closing(Client(port)) as client:
        health = await client.send(f"GET /health HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
    calls = plan(json.loads(health.body)["takes_pairs"])
    replies: list[Reply | None] = [None] * len(calls)
    left, step = enumerate(calls), math.ceil(len(calls) / SAMPLES)
    memory, done, started = [[0, 0.0, resident_mb(pid)]], 0, time.perf_counter()

    async def work() -> None:
        nonlocal done
        with contextlib.closing(Client(port)) as client:
            for index, call in left:
                replies[index] = await client.send(call.message)
                done += 1
                if done % step == 0 or done == len(calls):
                    memory.append([done, round(time.perf_counter() - started, 2), resident_mb(pid)])

    await asyncio.gather(*(work() for _ in range(CLIENTS.value)))
    seconds = time.perf_counter() - started
    samples = dict(zip(["requests", "seconds", "mb"], zip(*memory, strict=True), strict=True))
    return calls, replies, {"seconds": seconds, "memory": samples}


@contextlib.contextmanager
def server(folder: str) -> Iterator[tuple[subprocess.Popen, int]]:
    """Yields the warm server and its port, and ends it with SIGTERM."""
    arguments = ["serve", f"--classifier={folder}", f"--host={HOST}", "--port=0"]
    command = [sys.executable, "-m", "metaprompter_jax", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            listening = process.stdout.readline()
            if not process.stdout.readline():
                raise InputError("The server did not start.")
            yield process, int(listening.rpartition(":")[2])
            process.terminate()
            process.wait(SECONDS_TO_ANSWER)
        finally:
            process.kill()


def difference(served: Any, expected: Any) -> float:
    """Returns the largest gap between two answers' numbers, or infinity if the rest differs."""
    if isinstance(expected, dict) and isinstance(served, dict) and served.keys() == expected.keys():
        served, expected = [served[key] for key in expected], list(expected.values())
    if isinstance(expected, list) and isinstance(served, list) and len(served) == len(expected):
        return max(map(difference, served, expected), default=0.0)
    if isinstance(expected, float) and isinstance(served, float):
        return abs(served - expected)
    return 0.0 if served == expected else math.inf


def judge(classifier: Any, answered: list[tuple[Call, Reply]]) -> dict[str, Any]:
    """Counts the replies that differ from the classifier's direct answers."""
    gaps = []
    for options in OPTIONS:
        accepted = [
            (call, reply)
            for call, reply in answered
            if call.status == reply.status == 200 and call.options == options
        ]
        texts = [text for call, _ in accepted for text in call.texts]
        direct = iter(classifier.answer(texts, **options) if texts else [])
        for call, reply in accepted:
            expected = [next(direct) for _ in call.texts]
            gaps.append(difference(json.loads(reply.body)["predictions"], expected))
    wrong_status = sum(call.status != reply.status for call, reply in answered)
    return {
        "wrong": wrong_status + sum(gap > TOLERANCE.value for gap in gaps),
        "wrong_status": wrong_status,
        "largest_difference": max(filter(math.isfinite, gaps), default=None),
    }


def measure() -> dict[str, Any]:
    if not CLASSIFIER.value:
        raise InputError("--classifier is required.")
    folder = os.path.expanduser(CLASSIFIER.value)
    outline = any_outline(folder, {}, outputs={})
    with server(folder) as (process, port):
        calls, replies, run = asyncio.run(drive(port, process.pid))
    answered = [(call, reply) for call, reply in zip(calls, replies, strict=True) if reply]
    # Refusals are quick, and would flatter every figure.
    good = [(call, reply) for call, reply in answered if reply.status == 200]
    if not good:
        raise InputError("The server answered no request.")
    p50, p99 = np.percentile([1000 * reply.seconds for _, reply in good], [50, 99])
    return {
        "requests_per_second": len(good) / run["seconds"],
        "texts_per_second": sum(len(call.texts) for call, _ in good) / run["seconds"],
        "p50_ms": p50,
        "p99_ms": p99,
        "bad_requests": sum(call.status != 200 for call in calls),
        "lost": len(calls) - len(answered),
        # Only now, so that the server gains nothing from what this process compiles.
        **judge(load_any(folder, {}, outline), answered),
        "exit_code": process.returncode,
        **run,
    }


def without_paths(arguments: list[str]) -> list[str]:
    kept, rest = [], iter(arguments)
    for argument in rest:
        flag, joined, _ = argument.partition("=")
        if flag.lstrip("-") in ("classifier", "input", "output"):
            argument = f"{flag}=PATH"
            if not joined:
                next(rest)
        kept.append(argument)
    return kept


def main() -> None:
    sys.argv[1:] = without_paths(sys.argv[1:])  # The record's command is read from there.
    cell = {
        "name": NAME.value,
        "texts": Path(INPUT.value).name if INPUT.value else "demo",
        "clients": CLIENTS.value,
        "requests": REQUESTS.value,
        "tolerance": TOLERANCE.value,
    }
    rows = []
    if record := binary.Records("load", "experiments.benchmarks.load").get(cell, measure):
        speeds = ("requests_per_second", "texts_per_second", "p50_ms", "p99_ms")
        mb = record["memory"]["mb"]
        memory = ", ".join(f"{mb[at]:.0f}" for at in (0, len(mb) // 2, -1))
        faults = (str(record["wrong"]), str(record["lost"]))
        rows.append([NAME.value, *(f"{record[key]:.1f}" for key in speeds), *faults, memory])
    speed = ["requests/s", "texts/s", "p50 ms", "p99 ms"]
    binary.print_markdown(["classifier", *speed, "wrong", "lost", "MB: start, middle, end"], rows)


if __name__ == "__main__":
    binary.run(main)

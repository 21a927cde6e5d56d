"""Times the labelling page in Chromium, from a key press to the next text, and finds its memory.

    python -m experiments.benchmarks.labelling --input=LABELLED_FILE

The file's texts make the pile, and its labels stand in for a person. Each run starts with an empty
cache, waits until the pile is encoded, labels at a steady pace while the classifier refits, and
then saves it. A delay starts once the page has waited 300 ms to see whether the digit starts a
name. The peak memory is the command's, over all of that. It needs Linux or macOS.
"""

import contextlib
import functools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags
from playwright.sync_api import Page, expect, sync_playwright

from experiments import binary, provenance
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.errors import InputError
from metaprompter_jax.settings.classifier import PRESETS
from metaprompter_jax.tables.labelled import read_examples
from metaprompter_jax.tables.writers import write_table

INPUT = flags.DEFINE_string("input", None, "A labelled file of single texts.")
NAME = flags.DEFINE_string("name", "hwu64", "What the record calls that file.")
PRESET = flags.DEFINE_enum("preset", "accurate", PRESETS, "The models.")
PILES = flags.DEFINE_list("piles", ["5000", "100000"], "The sizes of pile to try.")
LABELS = flags.DEFINE_integer("labels", 300, "The labels that there are at the start.", 10)
PRESSES = flags.DEFINE_integer("presses", 40, "The key presses to time.", 1)
PACE = flags.DEFINE_float("pace", 2.0, "Seconds spent reading each text.", 0)
MORE = flags.DEFINE_multi_string("label_flag", [], "Another flag for the command.")

_NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_PATIENCE_MS = 3_600_000
# From the press of the key's button to just after the frame that shows the next text.
_STOPWATCH = """() => {
  window.shown = new Promise((done) => {
    addEventListener("click", (key) => {
      new MutationObserver((_, watch) => {
        watch.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - key.timeStamp)));
      }).observe(document.getElementById("text"), { childList: true });
    }, { once: true, capture: true });
    setTimeout(() => done(null), 60000);
  });
}"""


def make_pile(size: int) -> dict[str, str]:
    """Maps each text to its true label. Joined pairs of classmates fill up a short file."""
    examples, rng = read_examples(INPUT.value)[0], random.Random(0)
    rows = list(zip(examples.texts, examples.labels, strict=True))
    rng.shuffle(rows)
    pile = {wording(text): label for text, label in rows}
    mates = {label: examples.only([label]).texts for label in examples.classes}
    for _ in range(10 * size):
        if len(pile) >= size:
            return dict(list(pile.items())[:size])
        text, label = rng.choice(rows)
        pile[wording(f"{text} {rng.choice(mates[label])}")] = label
    raise InputError(f"{INPUT.value} has too few texts for a pile of {size:,}.")


@contextlib.contextmanager
def command(folder: Path, figures: dict[str, Any]) -> Iterator[str]:
    """Yields the page's address. Afterwards, `figures` has the command's peak memory."""
    files = [f"--input={folder / 'pile.csv'}", f"--output={folder / 'labels.csv'}"]
    arguments = ["label", *files, "--port=0", f"--preset={PRESET.value}", *MORE.value]
    with subprocess.Popen(
        [sys.executable, "-m", "metaprompter_jax", *arguments],
        env=os.environ | {"METAPROMPTER_CACHE": str(folder / "cache")},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            if not (line := process.stdout.readline()):
                raise InputError("The command did not start.")
            yield line.split()[-1]
            process.terminate()
            figures["peak_gb"] = provenance.resident_gb(os.wait4(process.pid, 0)[2])
        finally:
            process.kill()


def wait_for(page: Page, shown: str, failed: str) -> None:
    expect(page.locator(f"{shown}, {failed}").first).to_be_visible(timeout=_PATIENCE_MS)
    if page.locator(failed).count():
        raise InputError(page.locator(failed).inner_text())


def press(page: Page, pile: dict[str, str]) -> tuple[float, bool]:
    """Labels a text. Returns the milliseconds to the next, and whether it had probabilities."""
    time.sleep(PACE.value)
    wait_for(page, "#card[aria-busy=false]", "#trouble:visible")
    truth = pile[page.locator("#text").inner_text().strip()]
    names = page.locator("#choices .name").all_inner_texts()
    is_scored = page.locator("#choices .share").count() > 0
    if truth not in names:
        page.locator("#name").fill(truth)
    page.evaluate(_STOPWATCH)
    page.keyboard.press(str(names.index(truth) + 1)[-1] if truth in names else "Enter")
    if (delay := page.evaluate("window.shown")) is None:
        raise InputError(f"No next text came. {page.locator('#message').inner_text()}")
    return delay, is_scored


def drive(page: Page, address: str, pile: dict[str, str], started: float) -> dict[str, Any]:
    page.goto(address)
    wait_for(page, "#text p", "#trouble:visible")
    first_text = time.perf_counter()
    wait_for(page, "#models:text('Up to date')", "#trouble:visible")
    encoded = time.perf_counter()
    page.reload()  # The first text was shown before there was a model.
    wait_for(page, "#text p", "#trouble:visible")
    delays, scored = zip(*(press(page, pile) for _ in range(PRESSES.value)), strict=True)
    labelled = time.perf_counter()
    page.keyboard.press("Control+s")
    wait_for(page, "#saved:text('Saved to')", "#saved.bad")
    return {
        "median_ms": statistics.median(delays),
        "worst_ms": max(delays),
        "share_scored": statistics.mean(scored),
        "seconds_to_first_text": first_text - started,
        "seconds_to_encode": encoded - started,
        "seconds_to_save": time.perf_counter() - labelled,
        "delays_ms": [round(delay, 1) for delay in delays],
    }


def measure(size: int) -> dict[str, Any]:
    if not INPUT.value:
        raise InputError("--input is required.")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise InputError("This needs chromium on the PATH.")
    pile, figures = make_pile(size), dict[str, Any]()
    rows = ([text, pile[text] * (row < LABELS.value)] for row, text in enumerate(pile))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_table(Path(folder, "pile.csv"), ["text", "label"], rows)
        page = playwright.chromium.launch(executable_path=chromium, args=[_NO_LOOKUPS]).new_page()
        started = time.perf_counter()
        with command(Path(folder), figures) as address:
            figures |= drive(page, address, pile, started)
    return figures


def main() -> None:
    # The record's command is read from there, and where the file lay says nothing.
    sys.argv[1:] = [argument.replace(INPUT.value or "PATH", "PATH") for argument in sys.argv[1:]]
    records, rows = binary.Records("labelling", "experiments.benchmarks.labelling"), []
    for size in map(int, PILES.value):
        cell = {"name": NAME.value, "preset": PRESET.value, "pile": size, "labels": LABELS.value}
        cell |= {"presses": PRESSES.value, "pace": PACE.value, "flags": MORE.value}
        if record := records.get(cell, functools.partial(measure, size)):
            keys = ("median_ms", "worst_ms", "seconds_to_encode", "seconds_to_save")
            figures = [*(f"{record[key]:.0f}" for key in keys), f"{record['peak_gb']:.1f}"]
            rows.append([PRESET.value, f"{size:,}", *figures])
    names = ["preset", "pile", "median ms", "worst ms", "encoded after, s", "save, s", "peak GB"]
    binary.print_markdown(names, rows)


if __name__ == "__main__":
    binary.run(main)

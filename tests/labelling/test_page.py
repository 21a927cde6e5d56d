"""The command in a process of its own, and its page in Chromium."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import urllib.parse

import pytest
from playwright.sync_api import expect, sync_playwright

from metaprompter_jax import load
from metaprompter_jax.tables.writers import write_table
from tests import tiny
from tests.labelling.test_routes import TRUTH, half_labelled
from tests.labelling.test_store import as_fit_reads
from tests.serving.test_service import PATIENCE, QUICK, ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
expect.set_options(timeout=1000 * PATIENCE)

# Chromium would otherwise look up its maker's hosts.
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[NO_LOOKUPS])


@pytest.fixture
def launch(models, tmp_path):
    """Starts the command on `in.csv`, and gives the process and its address."""

    def launch(rows, port=0, **options):
        write_table(tmp_path / "in.csv", ["text", "label"], rows)
        options |= {"input": tmp_path / "in.csv", "output": tmp_path / "out.csv", "port": port}
        flags = [f"--{name}={value}" for name, value in (models | QUICK | options).items()]
        command = [sys.executable, "-m", "metaprompter_jax", "label", *flags]
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process, process.stdout.readline().split()[-1]

    with contextlib.ExitStack() as stack:
        yield launch


@pytest.fixture
def tab(browser):
    """Opens the page. No script may fail or break the policy, and no request go elsewhere."""
    faults = []

    def tab(address, width=1200):
        page, site = context.new_page(), address.partition("?")[0]
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda x: x.url.startswith(site) or faults.append(x.url))
        page.goto(address)
        expect(page.locator("#text p")).to_be_visible()
        return page

    with browser.new_context() as context:
        yield tab
    assert not faults


def shown(page):
    return page.locator("#text").text_content()


def press(page, *keys):
    """Types keys and words, and waits for another text. Gives the one that they were for."""
    text, before = shown(page), page.locator("#text").get_attribute("data-id")
    for key in keys:
        (page.keyboard.press if key[0].isupper() else page.keyboard.type)(key)
    expect(page.locator("#text")).not_to_have_attribute("data-id", before)
    return text


def key_of(page, name):
    return str(page.locator("#choices .name").all_text_contents().index(name) + 1)


def test_a_whole_job_from_the_keyboard(launch, tab, tmp_path):
    expected = {text: label for text, label in half_labelled() if label}
    expected[wrong := next(iter(expected))] = "sport"
    process, address = launch([(text, expected.get(text, "")) for text in TRUTH])
    page, output = tab(address), tmp_path / "out.csv"
    expect(page.locator("#interval")).to_have_text(re.compile(r"95% interval: \d+% to \d+%"))
    expect(page.locator("#models")).to_have_text("Up to date")
    expect(page.locator("#choices .share")).to_have_count(3)  # Though the text came first.

    page.keyboard.press("r")
    expect(page.locator("#present")).to_have_text("Labelled sport but looks like animal")
    assert press(page, "1") == wrong
    expected[wrong] = "animal"
    page.keyboard.press("Escape")
    for _ in range(3):
        text = press(page, key_of(page, TRUTH[shown(page)]))
        expected[text] = TRUTH[text]
        assert as_fit_reads(output) == expected
    expect(page.locator("#models")).to_have_text("Up to date")
    expect(page.locator("#chart .line")).to_have_attribute("points", re.compile(r"\d \d"))
    row = page.locator("#classes tr", has_text="fruit").locator("td")
    expect(row).to_have_text(["fruit", str([*expected.values()].count("fruit")), "100%"])

    skipped = press(page, "s")
    expect(page.locator("#choices .share").first).to_be_visible()
    mistyped = press(page, "c", "typo", "Enter")
    assert as_fit_reads(output)[mistyped] == "typo"
    page.reload()
    expect(page.locator("#progress")).to_contain_text("1 skipped")
    press(page, "u")
    assert shown(page) == mistyped and as_fit_reads(output) == expected
    press(page, "u")
    assert shown(page) == skipped
    expected[press(page, "o")] = "other"

    wanted = next(text for text in reversed(TRUTH) if text not in expected and text != shown(page))
    page.keyboard.type(f"/{wanted}")
    expect(page.locator("#count")).to_have_text(re.compile(r"\d+ texts?"))
    expect(page.locator("#matches .name", has_text=wanted)).to_be_visible()
    while page.locator("#matches .active .name").text_content() != wanted:
        page.keyboard.press("ArrowDown")
    press(page, "Enter")
    assert press(page, "t", key_of(page, "fruit"), "c", "spo", "Enter", "Enter") == wanted
    assert as_fit_reads(output) == {x: [y] for x, y in expected.items()} | {
        wanted: ["fruit", "sport"]
    }
    expect(page.locator("#metric")).to_have_text("Estimated micro-F1")

    page.keyboard.press("w")
    expect(page.locator("#saved")).to_contain_text(f"from {len(expected) + 1} labels")
    assert list(load(tmp_path / "out_classifier").classes_) == ["animal", "fruit", "other", "sport"]
    process.terminate()
    assert process.wait(PATIENCE) == 0 and "--other_label=other" in process.stdout.read()


def test_a_kill_loses_no_label_and_two_tabs_do_no_harm(launch, tab, tmp_path):
    rows, output = [(text, "") for text in TRUTH], tmp_path / "out.csv"
    process, address = launch(rows, labels="a,b")
    page = tab(address)
    given = {press(page, key_of(page, name)): name for name in "abab"}
    process.kill()
    process.wait()
    assert as_fit_reads(output) == given
    page.keyboard.press(key_of(page, "a"))
    expect(page.locator("#message")).to_contain_text("Not confirmed")
    expect(page.locator("#trouble")).to_contain_text("does not answer")

    launch(rows, port=urllib.parse.urlsplit(address).port)
    expect(page.locator("#trouble")).to_be_hidden()
    stranger = page.context.new_page()
    stranger.goto(address.partition("?")[0])
    expect(stranger.locator("#trouble")).to_contain_text("with its token")
    expect(stranger.locator("#text")).to_be_empty()
    second = tab(address)
    expect(second.locator("#progress")).to_contain_text(f"4 of {len(TRUTH)} labelled")
    second.keyboard.type(f"/{(text := shown(page))}")
    second.locator("#matches .choice", has_text=text).click()
    expect(second.locator("#origin")).to_have_text("Chosen text")
    given[press(page, key_of(page, "a"))] = "a"
    second.keyboard.press(key_of(second, "b"))
    expect(second.locator("#message")).to_contain_text("changed in another tab")
    expect(second.locator("#present")).to_have_text("Labelled a")
    assert as_fit_reads(output) == given and len(given) == 5


def test_markup_is_text_and_a_narrow_window_works_even_with_no_model(launch, tab, tmp_path):
    texts, name = [f"{MARKUP} {'w' * 300}", f"={MARKUP}"], MARKUP + "n" * 100
    rows = [(text, "") for text in texts]
    _, address = launch(rows, sentence_model=tmp_path / "missing", clean=False)
    page = tab(address, width=340)

    def check(*places):
        for place in places:
            expect(page.locator(place)).to_contain_text(MARKUP)
        assert page.locator("main img, main b, dialog img, dialog b").count() == 0
        parts = page.locator("html, .panel, #text, #choices, #matches, .scrolls")
        assert parts.evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")

    page.get_by_placeholder("Find or add a class").fill(name)
    check("#text", "#choices")
    page.get_by_text("New class").click()
    check("#message", "#classes", "#choices")
    page.locator("#choices .choice").click()
    expect(page.get_by_text("No text is left")).to_be_visible()
    page.get_by_role("button", name="Search").click()
    check("#matches .name >> nth=0", "#matches .chip >> nth=0")
    page.locator("#matches .choice").first.click()
    check("#present")
    page.get_by_role("button", name="Keep").click()
    expect(page.locator("#message")).to_contain_text("Kept")
    expect(page.locator("#trouble")).to_contain_text("The models could not be loaded")
    assert as_fit_reads(tmp_path / "out.csv") == dict.fromkeys(texts, name)


def test_late_scores_and_a_held_key_mislabel_nothing(launch, tab, tmp_path):
    rows, names = [(text, "") for text in TRUTH], list("abcdefghijk")
    _, address = launch(rows, labels=",".join(names), sentence_model=tmp_path / "missing")
    page = tab(address)
    late = iter([[["k", 0.9]]])
    page.route("**/api/text?*", lambda route: route.fulfill(json={"scores": next(late, [])}))
    expect(page.locator("#choices .name")).to_have_text([*names[:9], "k"])
    text = press(page, "0")
    held = shown(page)
    page.keyboard.down("1")
    expect(page.locator("#progress")).to_contain_text("2 of")
    page.keyboard.down("1")
    following = press(page, key_of(page, "b"))
    assert as_fit_reads(tmp_path / "out.csv") == {text: "k", held: "k", following: "b"}


def test_the_benchmark(models, tmp_path):
    examples, output = tiny.write_csv(tmp_path / "in.csv", TRUTH, TRUTH.values()), tmp_path / "out"
    flags = [f"--label_flag=--{name}={value}" for name, value in (models | QUICK).items()]
    flags += [f"--input={examples}", f"--output={output}", "--piles=50", "--labels=20"]
    command = [sys.executable, "-m", "experiments.benchmarks.labelling", *flags]
    subprocess.run([*command, "--presses=3", "--pace=0"], cwd=ROOT, check=True)
    [record] = json.loads(output.read_text())
    assert len(record["delays_ms"]) == 3 and 0 < record["median_ms"] <= record["worst_ms"]
    assert record["peak_gb"] > 0 and "--input=PATH" in record["command"]

"""The page in Chromium, on the real server. Most tests have a stand-in for the classifier."""

import contextlib
import csv
import json
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from metaprompter_jax.tables.writers import write_table
from tests import tiny
from tests.labelling.jobs import TOPICS, TRUTH, StandIn, half_labelled, unlabelled
from tests.labelling.jobs import start as start
from tests.labelling.test_store import as_fit_reads
from tests.serving.test_service import PATIENCE, QUICK, ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH"),
    pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice"),
]
expect.set_options(timeout=1000 * PATIENCE)

# Chromium would otherwise look up its maker's hosts.
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b>'
LONGER_THAN_A_PAUSE_MS = 400


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[NO_LOOKUPS])


@pytest.fixture
def tab(browser, start):
    """Opens the page. No script may fail or break the policy, and no request go elsewhere."""
    faults = []

    def tab(address, width=1200):
        page, site = context.new_page(), address.partition("?")[0]
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda x: x.url.startswith(site) or faults.append(x.url))
        page.goto(address)
        shown(page)
        return page

    with browser.new_context() as context:
        yield tab
    assert not faults


def shown(page):
    """Gives the text, once it has been on show long enough to take a label."""
    expect(page.locator("#card")).to_have_attribute("aria-busy", "false")
    return page.locator("#text").text_content()


def press(page, *keys):
    """Types keys and words, and waits for another text. Gives the one that they were for."""
    text, before = shown(page), page.locator("#text").get_attribute("data-id")
    for key in keys:
        (page.keyboard.press if key[0].isupper() else page.keyboard.type)(key)
    expect(page.locator("#text")).not_to_have_attribute("data-id", before)
    return text


@contextlib.contextmanager
def at_once(page):
    """Stops the page's clock, so that keys follow one another quickly even on a busy machine."""
    page.clock.install(time=0)
    page.clock.pause_at(20)
    yield
    page.clock.resume()


def offered(page):
    return page.locator("#choices .name").all_text_contents()


def key_of(page, name):
    return str(offered(page).index(name) + 1)


def says(page, text, place="#message"):
    expect(page.locator(place)).to_contain_text(text)


def search(page, words):
    page.get_by_role("button", name="Search").click()
    page.locator("#words").fill(words)


def open_text(page, text):
    search(page, text)
    page.locator("#matches .choice").filter(has=page.get_by_text(text, exact=True)).click()
    expect(page.locator("#origin")).to_have_text("Chosen text")
    expect(page.locator("#text")).to_have_text(text)
    shown(page)


def rows_of(job):
    return list(csv.reader(job.output.read_text().splitlines()))[1:]


def test_a_whole_job_from_the_keyboard(start, tab):
    expected = {text: label for text, label in half_labelled() if label}
    expected[wrong := next(iter(expected))] = "sport"
    job = start([(text, expected.get(text, "")) for text in TRUTH])
    page = tab(job.address)
    says(page, "likely between", "#interval")
    expect(page.locator("#choices .share")).to_have_count(3)

    page.keyboard.press("?")
    expect(page.locator("#present")).to_have_text("Labelled sport but looks like animal")
    assert press(page, "1") == wrong
    expected[wrong] = "animal"
    page.keyboard.press("Escape")
    text = press(page, key_of(page, TRUTH[shown(page)]))
    expected[text] = TRUTH[text]
    assert as_fit_reads(job.output) == expected
    expect(page.locator("#chart .line")).to_have_attribute("points", re.compile(r"\d \d"))
    row = page.locator("#classes tr", has_text="fruit").locator("td")
    expect(row).to_have_text(["fruit", str([*expected.values()].count("fruit")), "100%", "✎"])

    skipped = press(page, "ArrowRight")
    mistyped = press(page, "typo", "Enter")
    assert as_fit_reads(job.output)[mistyped] == "typo"
    page.reload()
    says(page, "1 skipped", "#progress")
    press(page, "Control+z")
    assert shown(page) == mistyped and as_fit_reads(job.output) == expected
    press(page, "Control+z")
    assert shown(page) == skipped
    expected[press(page, "-")] = "other"

    wanted = next(text for text in reversed(TRUTH) if text not in expected and text != shown(page))
    page.keyboard.press("/")
    expect(page.locator("#words")).to_be_focused()
    page.keyboard.type(wanted)
    expect(page.locator("#count")).to_have_text(re.compile(r"\d+ texts?"))
    expect(page.locator("#matches .name", has_text=wanted)).to_be_visible()
    while page.locator("#matches .active .name").text_content() != wanted:
        page.keyboard.press("ArrowDown")
    press(page, "Enter")
    page.keyboard.press("+")
    expect(page.locator("#tags")).to_have_attribute("aria-pressed", "true")
    assert press(page, key_of(page, "fruit") + key_of(page, "sport"), "Enter") == wanted
    tags = {text: [name] for text, name in expected.items()} | {wanted: ["fruit", "sport"]}
    assert as_fit_reads(job.output) == tags
    says(page, "micro-F1", "#meaning")
    page.keyboard.press("Control+s")
    says(page, f"from {len(tags)} labels", "#saved")
    says(page, "The classifier is saved")


def test_it_says_whether_more_labels_help(start, tab):
    job = start([*half_labelled()[:6], *unlabelled(list(TRUTH)[6:-1]), (list(TRUTH)[-1], "sport")])
    page = tab(job.address)
    says(page, re.compile(r"Keep labelling\s+A first estimate.*labels: sport\s*$", re.S), "#advice")
    rest = iter([(text, name) for text, name in half_labelled()[6:-1] if name])
    for _ in range(6):
        job.give(job.card((row := next(rest))[0]), row[1])
    for kind, gain, needy, unseen, words in [
        ("needed", None, ["sport"], 0.2, "Keep labelling.*too few.*About 20%.*need.*sport"),
        ("helps", 0.04, ["fruit", "animal"], 0, "still help.*Another 12.*4 points.*fruitanimal"),
        ("little_gain", 0.002, [], None, "You can stop here.*less than a point to the accuracy.$"),
    ]:
        job.advice = {"more_labels": kind, "expected_gain": gain, "classes": needy}
        job.advice["unseen_share"] = unseen
        job.give(job.card((row := next(rest))[0]), row[1])
        expect(page.locator("#advice")).to_have_text(re.compile(words, re.S), use_inner_text=True)


def test_a_double_click_or_a_double_key_is_for_one_text(start, tab):
    job = start(half_labelled())
    page, count = tab(job.address), len(rows_of(job))
    for button in ("#choices .choice >> nth=0", "#other", "#skip"):
        # The second click comes late, when the next text takes labels already.
        text = shown(page)
        page.click(button)
        expect(page.locator("#text")).not_to_have_text(text)
        shown(page)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    with at_once(page):
        page.keyboard.type("11")
        expect(page.locator("#name")).to_have_value("11")
        page.keyboard.press("Escape")
        press(page, "ArrowRight")
        # Keys and taps have no count. The second is known only by how soon it follows the text.
        page.keyboard.press("ArrowRight")
        page.click("#other")
    press(page, "-")
    says(page, f"{count + 3} of {len(TRUTH)} labelled · 2 skipped", "#progress")
    assert len(rows_of(job)) == count + 3


def test_typing_a_name_changes_no_label(start, tab):
    job = start(unlabelled())
    page = tab(job.address)
    expect(page.locator("#name")).to_be_focused()
    given = {press(page, "1 star", "Enter"): "1 star"}
    given[press(page, "refund", "Enter")] = "refund"
    shown(page)
    page.keyboard.type("ou", delay=LONGER_THAN_A_PAUSE_MS)
    expect(page.locator("#name")).to_have_value("ou")
    with at_once(page):
        for name in ("lost card", "2fa", "-1", "+1 Wow?"):
            page.keyboard.press("Escape")
            page.keyboard.type(name)
            expect(page.locator("#name")).to_have_value(name)
    page.keyboard.press("Escape")
    given[press(page, "Shift+U", "ser", "Enter")] = "User"
    assert as_fit_reads(job.output) == given and not job.get("state")["skipped"]


def test_a_text_can_have_no_tags(start, tab):
    texts = list(TRUTH)
    rows = [(texts[0], []), (texts[1], ["animal"]), (texts[20], ["fruit"]), *unlabelled(texts[2:9])]
    job = start(rows)
    page = tab(job.address)
    says(page, "Give no tags", "#confirm")
    untagged = press(page, "Enter")
    says(page, "Saved as no tags")
    open_text(page, texts[20])
    says(page, "Keep", "#confirm")
    page.click("#choices [aria-pressed=true]")
    says(page, "Give no tags", "#confirm")
    press(page, "Enter")
    job.stop()
    job = start(rows, is_real=True)
    assert dict(rows_of(job)) == {texts[1]: "animal"} | dict.fromkeys(
        [texts[0], untagged, texts[20]], "[]"
    )
    job.give(job.card(texts[20]), "fruit")
    assert job.settled()["labelled"] == 4 and job.saved()["state"] == "saved"
    assert list(job.same_as_printed(texts).classes_) == ["animal", "fruit"]


@pytest.mark.parametrize(("keys", "has_tags"), [(["3"], False), (["23", "Enter"], True)])
def test_undo_brings_back_the_figures_from_before(start, tab, keys, has_tags):
    job = start(half_labelled())
    job.give(card := job.settled()["next"], TRUTH[card["parts"][0]])
    job.settled()
    page = tab(job.address)

    def figures():
        expect(page.locator("#models")).to_have_text("Up to date")
        parts = page.locator("#choices, #advice, #quality, #classes").all_inner_texts()
        return parts, page.locator("#chart").inner_html()

    before = figures()
    if has_tags:
        page.click("#tags")
    press(page, *keys)
    assert figures() != before
    press(page, "Control+z")
    if has_tags:
        page.click("#tags")
    assert figures() == before


def test_review_reaches_every_doubt_and_claims_no_check_that_was_not_made(start, tab):
    texts, labels = tiny.corpus(40, TOPICS)
    wrong = dict(zip(texts[::5], [*labels[40:], *labels[:40]][::5], strict=True))
    rows = [(text, wrong.get(text, name)) for text, name in zip(texts, labels, strict=True)]
    job = start([*rows, ("unread", "")], is_loading=True)
    page = tab(job.address)
    page.click("#review")
    says(page, "not checked yet")
    job.may_load.set()
    expect(page.locator("#suspects")).to_have_text(f"{len(wrong)}")
    for doubt in job.get("state")["suspects"][:-2]:
        job.post("mark", id=doubt["id"], mark="kept", was=job.get("text", id=doubt["id"])["labels"])
    page.click("#review")
    says(page, "Is this label right?", "#origin")
    skipped, kept = press(page, "ArrowRight"), press(page, "Enter")
    says(page, "Suggested text", "#origin")
    page.click("#review")
    expect(page.locator("#text")).to_have_text(skipped)
    press(page, "1")
    says(page, "Up to date", "#models")
    page.click("#review")
    says(page, "No label looks wrong")

    job.give(job.card(kept), "typo")
    expect(page.locator("#suspects")).to_have_text("1")
    page.click("#review")
    expect(page.locator("#text")).to_have_text(kept)


def test_every_row_of_a_labelled_text_is_written(start, tab):
    rows = [(1, "cat", ""), (2, "plum", "fruit"), (3, "Cat", ""), (4, "plum", "colour")]
    job = start([*rows, (5, "plum", "")], ("id", "text", "label"))
    page = tab(job.address)
    page.keyboard.type("animal\n")
    says(page, "Saved as animal")
    given = {"1": "animal", "3": "animal", "2": "fruit", "4": "colour", "5": "fruit"}
    assert {number: name for number, _, name in rows_of(job)} == given
    open_text(page, "plum")
    page.keyboard.type("tree\n")
    says(page, "Saved as tree")
    assert [number for number, _, name in rows_of(job) if name == "tree"] == ["2", "4", "5"]
    page.click("#undo")
    says(page, "Undone")
    assert {number: name for number, _, name in rows_of(job)} == given


def test_with_two_text_columns_the_printed_command_makes_the_same_classifier_and_estimate(
    start, tab
):
    rows = [(text.split()[0], text, name) for text, name in half_labelled()]
    job = start(rows, ("subject", "body", "label"), is_real=True, text_column=["subject", "body"])
    page = tab(job.address)
    page.click("#save")
    says(page, "Saved to", "#saved")
    expect(page.locator("#command")).to_have_text(job.get("state")["command"])
    says(page, "Up to date", "#models")
    saved = job.same_as_printed(list(TRUTH))
    says(page, f"{saved.report_['estimated_accuracy']:.0%}", "#estimate")
    assert page.get_attribute("#advice", "data-kind") == saved.report_["advice"]["more_labels"]
    assert saved.columns_.text == ("subject", "body") and saved.report_["unlabelled"]


def test_a_save_that_was_cut_short_is_not_left_saving(start, tab):
    job = start(half_labelled())
    job.may_save.clear()
    page = tab(job.address)
    page.click("#save")
    says(page, "Saving the classifier")
    job.stop()
    says(page, "cut short")
    start(half_labelled(), port=job.port)
    expect(page.locator("#trouble")).to_be_hidden()
    says(page, "may not have finished", "#saved")
    page.click("#save")
    says(page, "The classifier is saved")


def test_a_second_tab_neither_keeps_nor_skips_nor_replaces_what_has_changed(start, tab):
    job = start(half_labelled())
    page = tab(job.address)
    for button, name in [("#skip", "fruit"), ("#confirm", "sport"), ("#other", "animal")]:
        job.give(job.card(text := shown(page)), name)
        page.click(button)
        says(page, f"changed in another tab, and now has the label '{name}'")
        expect(page.locator("#present")).to_have_text(f"Labelled {name}")
        assert as_fit_reads(job.output)[text] == name


def test_a_tab_left_from_another_job_shows_nothing_of_it(start, tab):
    job = start(unlabelled(), labels="old,older")
    page = tab(job.address)
    press(page, "1")
    job.stop()
    job.output.unlink()  # The token stays.
    job = start(unlabelled(), labels="new,newer", port=job.port)
    expect(page.locator("#choices .name")).to_have_text(["new", "newer"])
    expect(page.locator("#undo")).to_be_disabled()
    job.stop()
    job = start(unlabelled(), labels="newer,newest", port=job.port)
    expect(page.locator("#choices .name")).to_have_text(["newer", "newest"])
    job.stop()
    start(unlabelled(), output="another.csv", port=job.port)
    says(page, "belongs to an earlier job", "#trouble")
    assert "newer" not in page.locator("body").inner_text()


def test_enter_gives_the_typed_name_and_classes_can_be_renamed_and_merged(start, tab):
    job = start(unlabelled(), labels="lost_card")
    page = tab(job.address)
    first, second = press(page, "card", "Enter"), press(page, "card", "ArrowDown", "Enter")
    assert as_fit_reads(job.output) == {first: "card", second: "lost_card"}
    for old, new, button in [
        ("lost_card", "lost", "Rename"),
        ("card", "LOST", "Merge into “lost”"),
    ]:
        page.get_by_label(f"Rename or merge {old}").click()
        page.keyboard.type(new)
        expect(page.locator("#rename")).to_have_text(button)
        page.keyboard.press("Enter")
        says(page, re.compile(f"(Renamed|Merged) {old}"))
    assert as_fit_reads(job.output) == {first: "lost", second: "lost"} and offered(page) == ["lost"]
    page.click("#undo")
    says(page, "Undone")
    assert as_fit_reads(job.output) == {first: "card", second: "lost"}
    assert sorted(offered(page)) == ["card", "lost"]


def test_search_reaches_every_text(start, tab):
    queries = {"cafe": "Café", "can't": "I can\u2019t", "احمد": "أَحْمَـد", "lodz": "Łódź"}
    queries |= {"noel": "<p>No&euml;l</p>", "lost card": "gone"}
    rows = [(text, "lost_card" * (text == "gone")) for text in queries.values()]
    job = start([*rows, *unlabelled(f"order {number}" for number in range(120))])
    page = tab(job.address)
    search(page, "order")
    for count in (50, 100):
        expect(page.locator("#matches .name")).to_have_count(count)
        page.get_by_text(f"Show more ({120 - count} left)").click()
    expect(page.locator("#matches .name")).to_have_text([f"order {n}" for n in range(120)])
    for words, text in (queries | {"noel": "Noël"}).items():
        page.locator("#words").fill(words)
        expect(page.locator("#matches .name")).to_have_text([text])
    page.keyboard.press("Escape")
    page.locator("#classes").get_by_text("lost_card").click()
    expect(page.locator("#words")).to_have_value("lost_card")
    expect(page.locator("#matches .name")).to_have_text(["gone"])


def test_an_arabic_keyboard_and_arabic_texts(start, tab):
    directions = {"iPhone 15 Pro لا يعمل": "rtl", "مرحبا means hello to most people": "ltr"}
    job = start(unlabelled([*directions, "third"]), labels="a,b")
    page = tab(job.address)
    device = page.context.new_cdp_session(page)

    def strike(key, code, **details):
        for kind in ("keyDown", "keyUp"):
            event = {"type": kind, "key": key, "code": code, **details}
            device.send("Input.dispatchKeyEvent", event)

    text = shown(page)
    strike("٢", "Digit2", text="٢")
    says(page, "Saved as b")
    assert rows_of(job) == [[text, "b"]]
    strike("ئ", "KeyZ", modifiers=2)
    says(page, "Undone")
    strike("؟", "Slash", text="؟")
    says(page, "not checked yet")
    strike("س", "KeyS", text="س")
    expect(page.locator("#name")).to_have_value("س")
    for text, direction in directions.items():
        open_text(page, text)
        expect(page.locator("#text p")).to_have_css("direction", direction)


def test_both_halves_of_a_long_pair_are_in_sight(start, tab):
    job = start([("first " * 2000, "second " * 2000, "")], ("text", "text_pair", "label"))
    page = tab(job.address, width=360)
    for half in page.locator("#text p").all():
        expect(half).to_be_in_viewport(ratio=1)
    assert page.locator("#text p").count() == 2


def test_pairs_with_named_classes_get_no_scores_until_there_are_examples(start, tab, recwarn):
    rows, labels = tiny.word_rows()
    pairs = {(x["sentence1"], x["sentence2"]): y for x, y in zip(rows, labels, strict=True)}
    names = ("text", "text_pair", "label")
    job = start([(*x, "") for x in pairs], names, is_real=True, labels="same,different,unsure")
    page = tab(job.address)
    for name in ("same", "different"):
        assert not job.settled()["next"]["scores"]
        expect(page.locator("#choices .share")).to_have_count(0)
        press(page, name, "Enter")
    expect(page.locator("#choices .share")).to_have_count(2)
    shares = [int(share[:-1]) for share in page.locator("#choices .share").all_text_contents()]
    assert sum(shares) == pytest.approx(100, abs=1)
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]


def test_a_restart_with_the_separator_splits_the_labels(start, tab):
    rows = [("cat plum", "animal|fruit"), ("cat", "animal"), *unlabelled(["dog pear", "horse fig"])]
    job = start(rows)
    page = tab(job.address)
    text = press(page, key_of(page, "animal|fruit"))
    job.stop()
    start(rows, port=job.port, label_separator="|")
    expect(page.locator("#choices .name")).to_have_text(["animal", "fruit"])
    says(page, "Give no tags", "#confirm")
    both = ["animal", "fruit"]
    assert as_fit_reads(job.output) == {"cat plum": both, text: both, "cat": ["animal"]}


def test_markup_is_text_and_a_narrow_window_works_even_with_no_model(start, tab, monkeypatch):
    monkeypatch.setattr(StandIn, "fit", lambda *_: open("missing"))  # noqa: SIM115
    texts, name = [f"{MARKUP} {'w' * 300}", f"={MARKUP}"], MARKUP + "n" * 100
    job = start(unlabelled(texts), clean=False)
    page = tab(job.address, width=340)

    def check(*places):
        for place in places:
            says(page, MARKUP, place)
        assert page.locator("main img, main b, dialog img, dialog b").count() == 0
        parts = page.locator("html, .panel, dialog, #text, #choices, #matches, .scrolls")
        assert parts.evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")

    page.get_by_label("Find or add a class").fill(name)
    check("#text", "#choices")
    page.get_by_text("New class").click()
    check("#message", "#classes", "#choices", "#needy")
    shown(page)
    page.locator("#choices .choice").click()
    expect(page.get_by_text("No text is left")).to_be_visible()
    page.get_by_title("Rename or merge").click()
    check("#renaming")
    page.get_by_text("Cancel").click()
    page.get_by_role("button", name="Search").click()
    check("#matches .name >> nth=0", "#matches .chip >> nth=0")
    page.locator("#matches .choice").first.click()
    check("#present")
    shown(page)
    page.get_by_role("button", name="Keep").click()
    says(page, "Kept")
    says(page, "Your labels are still saved", "#trouble")
    assert as_fit_reads(job.output) == dict.fromkeys(texts, name)


def test_late_scores_and_a_held_key_mislabel_nothing(start, tab):
    names = list("abcdefghijk")
    job = start(unlabelled(), is_loading=True, labels=",".join(names))
    page = tab(job.address)
    late = iter([[["k", 0.9]]])
    page.route("**/api/text?*", lambda route: route.fulfill(json={"scores": next(late, [])}))
    expect(page.locator("#choices .name")).to_have_text([*names[:9], "k"])
    text = press(page, "0")
    held = shown(page)
    page.keyboard.down("1")
    says(page, "2 of", "#progress")
    shown(page)
    page.keyboard.down("1")
    following = press(page, key_of(page, "b"))
    assert as_fit_reads(job.output) == {text: "k", held: "k", following: "b"}


def test_a_kill_loses_no_label_and_the_page_needs_its_token(tab, tmp_path):
    write_table(tmp_path / "in.csv", ["text", "label"], unlabelled())
    flags = [f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv", "--labels=a,b"]
    flags += ["--port=0", "--model=none", f"--sentence_model={tmp_path}/missing"]
    command = [sys.executable, "-m", "metaprompter_jax", "label", *flags]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            page = tab(address := process.stdout.readline().split()[-1])
            given = {press(page, key_of(page, name)): name for name in "ab"}
            stranger = page.context.new_page()
            stranger.goto(address.partition("?")[0])
            says(stranger, "with its token", "#trouble")
            expect(stranger.locator("#text")).to_be_empty()
        finally:
            process.kill()
    assert as_fit_reads(tmp_path / "out.csv") == given
    shown(page)
    page.keyboard.press("1")
    says(page, "Not confirmed")
    says(page, "does not answer", "#trouble")


def test_the_benchmark(models, tmp_path):
    examples, output = tiny.write_csv(tmp_path / "in.csv", TRUTH, TRUTH.values()), tmp_path / "out"
    flags = [f"--label_flag=--{name}={value}" for name, value in (models | QUICK).items()]
    flags += [f"--input={examples}", f"--output={output}", "--piles=50", "--labels=20"]
    command = [sys.executable, "-m", "experiments.benchmarks.labelling", *flags]
    subprocess.run([*command, "--presses=3", "--pace=0"], cwd=ROOT, check=True)
    [record] = json.loads(output.read_text())
    assert len(record["delays_ms"]) == 3 and 0 < record["median_ms"] <= record["worst_ms"]
    assert record["peak_gb"] > 0 and "--input=PATH" in record["command"]

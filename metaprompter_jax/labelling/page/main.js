// What each key and button does. The page moves on only when the server has the change on disk.

import { Choices } from "./choices.js";
import { $, ask, chips, counted, element, write } from "./common.js";
import { showFigures } from "./figures.js";
import { finder } from "./finder.js";

const POLL_MS = 700;
const MOST_UNDONE = 500;
const ORIGINS = { next: "Suggested text", suspect: "This label looks wrong", opened: "Chosen text" };

let state = null;
let card = null;
let origin = "next";
let recent = null;
let isBusy = false;
/** Counts requests for a change, so that a poll that began before one is not believed. */
let changes = 0;
/** The requests that would reverse this tab's changes. They outlive a reload. */
const undos = JSON.parse(sessionStorage.getItem("undos") ?? "[]");
const choices = new Choices(pick);

function say(kind, ...parts) {
  $("message").className = kind;
  $("message").replaceChildren(...parts);
}

function showTrouble(text) {
  write("trouble", text);
  $("trouble").hidden = !text;
}

function adopt(fresh) {
  if (!state && fresh.has_tags) choices.ticked = new Set();
  const wasSaving = state?.save.state === "saving";
  state = fresh;
  showFigures(state);
  if (wasSaving && state.save.state === "saved") say("good", "The classifier is saved.");
  if (wasSaving && state.save.state === "failed") say("bad", "The classifier was not saved.");
  showTrouble(state.models.error ? `${state.models.error} Your labels are still saved.` : "");
  $("unskip").hidden = !state.skipped;
  write("unskip", `Bring back ${counted(state.skipped, "skipped text")}`);
}

function show(shown, from) {
  [card, origin] = [shown, from];
  $("card").hidden = !card;
  $("finished").hidden = Boolean(card);
  $("back").hidden = origin === "next";
  $("models").hidden = origin !== "next";
  write("origin", ORIGINS[origin]);
  if (!card) return;
  const parts = card.parts.map((part) => Object.assign(element("p", "", part), { dir: "auto" }));
  $("text").replaceChildren(...parts);
  $("text").dataset.id = card.id;
  $("text").classList.toggle("long", card.parts.join("").length > 240);
  $("text").scrollTop = 0;
  $("text").scrollIntoView({ block: "nearest" });
  $("present").hidden = !card.labels.length;
  $("present").replaceChildren("Labelled ", ...chips(card.labels));
  if (card.looks_like) {
    const like = card.looks_like.length ? chips(card.looks_like) : ["no tag"];
    $("present").append(" but looks like ", ...like);
  }
  setTags(choices.ticked !== null || card.labels.length > 1);
}

function setTags(isOn) {
  choices.ticked = isOn ? new Set(card.labels.filter((name) => name !== state.other)) : null;
  choices.offer(card, state, recent);
  showButtons();
}

function showButtons() {
  const { ticked } = choices;
  const isLabelled = card.labels.length > 0;
  const idle = isLabelled ? "Keep" : "Give tags";
  const action = ticked?.size ? `Give ${counted(ticked.size, "tag")}` : idle;
  $("confirm").replaceChildren(`${action} `, element("kbd", "", "Enter"));
  $("confirm").hidden = !ticked && !isLabelled;
  $("confirm").disabled = !ticked?.size && !isLabelled;
  $("skip").hidden = isLabelled;
  $("tags").setAttribute("aria-pressed", Boolean(ticked));
}

function moveOn() {
  if (origin === "suspect" && state.suspect) show(state.suspect, "suspect");
  else show(state.next, "next");
}

/** One at a time: a second key would label a text that nobody has seen. */
async function exclusively(work) {
  if (isBusy || !state) return;
  isBusy = true;
  changes += 1;
  try {
    await work();
  } catch (error) {
    say("bad", error.status ? error.message : `Not confirmed. ${error.message} Try again.`);
  } finally {
    isBusy = false;
    $("undo").disabled = !undos.length;
    sessionStorage.setItem("undos", JSON.stringify(undos.slice(-MOST_UNDONE)));
  }
}

async function change(route, body) {
  try {
    const answer = await ask(route, body);
    adopt(answer.state);
    return answer.result;
  } catch (error) {
    if (error.status === 409) await reopen(body.id);
    throw error;
  }
}

async function reopen(id) {
  const opened = await ask(`text?id=${id}`);
  adopt(await ask("state"));
  show(opened, "opened");
}

function label(names) {
  return exclusively(async () => {
    const { id, labels: was } = card;
    if (names.length === was.length && names.every((name) => was.includes(name))) {
      await change("mark", { id, mark: "kept" });
      undos.push(["mark", { id, mark: null }]);
      say("good", "Kept as ", ...chips(was));
    } else {
      const labels = await change("label", { id, labels: names, was });
      undos.push(["label", { id, labels: was, was: labels }]);
      recent = labels.at(-1);
      say("good", "Saved as ", ...chips(labels));
    }
    moveOn();
  });
}

function pick(name) {
  if (isBusy || !card) return;
  if (!choices.ticked || name === state.other) {
    label([name]);
  } else {
    choices.tick(name);
    showButtons();
  }
}

const skip = () =>
  exclusively(async () => {
    const { id } = card;
    await change("mark", { id, mark: "skipped" });
    undos.push(["mark", { id, mark: null }]);
    say("", "Skipped.");
    moveOn();
  });

const undo = () =>
  exclusively(async () => {
    const [route, body] = undos.pop();
    await change(route, body).catch((error) => {
      // Only a refusal is final. After a failure, the same key tries again.
      if (!(error.status < 500)) undos.push([route, body]);
      throw error;
    });
    await reopen(body.id);
    say("", "Undone.");
  });

function review() {
  if (isBusy || !state) return;
  if (state.suspect) show(state.suspect, "suspect");
  else say("", "No label looks wrong at present.");
}

const actions = {
  confirm: () => label(choices.ticked?.size ? [...choices.ticked] : card.labels),
  other: () => label([state.other]),
  tags: () => setTags(!choices.ticked),
  back: () => isBusy || show(state.next, "next"),
  search: finder((id) => exclusively(() => reopen(id))),
  save: () => exclusively(() => change("save", {}).then(() => say("", "Saving the classifier…"))),
  unskip: () => exclusively(() => change("unskip", {}).then(moveOn)),
  skip,
  undo,
  review,
};
const KEYS = {
  enter: "confirm", escape: "back", "/": "search", c: "name",
  o: "other", r: "review", s: "skip", t: "tags", u: "undo", w: "save",
};

for (const [id, action] of Object.entries(actions)) {
  $(id).addEventListener("click", (event) => {
    if (event.detail) $(id).blur(); // After the mouse, Enter must not press this button again.
    action();
  });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isTaken = event.defaultPrevented || $("finder").open || target.matches("input");
  if (isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Enter" && target.matches("button, summary")) return;
  const control = $(KEYS[key.toLowerCase()]);
  if (!control && !/^\d$/.test(key)) return;
  event.preventDefault();
  if (event.repeat) return; // A key that is held down would label text after text.
  if (!control) choices.press(Number(key));
  else if (control.matches("input")) control.focus();
  else if (!control.closest("[hidden]")) control.click();
});

/** The text on show may have come before there was a model. */
async function fetchScores() {
  const shown = card;
  if (!shown || shown.scores.length || shown.labels.length) return;
  ({ scores: shown.scores } = await ask(`text?id=${shown.id}`));
  if (shown === card && shown.scores.length) choices.score(shown.scores);
}

async function poll() {
  const before = isBusy ? -1 : changes;
  try {
    const fresh = await ask("state");
    if (before === changes) {
      adopt(fresh);
      if (!card) moveOn();
      await fetchScores().catch(() => {}); // Labelling works without them.
    }
  } catch (error) {
    const advice = error.status ? "" : " Start the same command again, and this page will go on.";
    showTrouble(error.message + advice);
  }
  setTimeout(poll, POLL_MS);
}

$("undo").disabled = !undos.length;
poll();

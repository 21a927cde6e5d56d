// What each button does. The page moves on only when the server has the change on disk.

import { Choices } from "./choices.js";
import { $, ask, chips, counted, directed, element, write } from "./common.js";
import { isEarly, showFigures, showSave } from "./figures.js";
import { finder } from "./finder.js";
import { listenToKeys } from "./keys.js";
import { renamer } from "./renamer.js";

const POLL_MS = 700;
/** A key or a tap that comes sooner than this after a text was meant for the one before. */
const GLANCE_MS = 250;
const MOST_UNDONE = 500;
const ORIGINS = { next: "Suggested text", suspect: "Is this label right?", opened: "Chosen text" };
const SAVE_NEWS = {
  saving: ["", "Saving the classifier…"],
  saved: ["good", "The classifier is saved."],
  failed: ["bad", "The classifier was not saved."],
  lost: ["bad", "The save was cut short. Save again."],
};

let state = null;
let card = null;
let origin = "next";
let recent = null;
let isBusy = false;
let glance;
/** The state of the save, as this tab last showed it. */
let saving = "none";
/** Counts requests for a change, so that a poll that began before one is not believed. */
let changes = 0;
/** What would reverse this tab's changes: a `route` and its `body`. They outlive a reload. */
let undos = [];
/** The labels that were skipped in this review. */
const passed = new Set();
const choices = new Choices(pick);

const classNames = () => state.classes.map((row) => row.name);
const seen = () => !isBusy && $("card").ariaBusy !== "true" && card;

function say(kind, ...parts) {
  $("message").className = kind;
  $("message").replaceChildren(...parts);
}

function showTrouble(text) {
  write("trouble", text);
  $("trouble").hidden = !text;
}

/** A save that this tab saw start is lost if the command stops, or comes back without it. */
function followSave(save) {
  const isLost = save.state === "none" && ["saving", "lost"].includes(saving);
  const now = isLost ? "lost" : save.state;
  if (now !== saving && ["saving", "lost"].includes(saving)) say(...SAVE_NEWS[now]);
  saving = now;
  showSave({ ...save, state: now }, state.folder);
}

function adopt(fresh) {
  if (state && state.job !== fresh.job) return location.reload();
  if (!state) undos = JSON.parse(sessionStorage.getItem(fresh.job) ?? "[]");
  if (fresh.has_tags && !state?.has_tags && !choices.ticked) choices.ticked = new Set();
  state = fresh;
  $("page").hidden = $("job").hidden = false;
  showFigures(state);
  followSave(state.save);
  showTrouble(state.models.error ? `${state.models.error} Your labels are still saved.` : "");
  $("undo").disabled = !undos.length;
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
  $("card").ariaBusy = "true";
  clearTimeout(glance);
  glance = setTimeout(() => ($("card").ariaBusy = "false"), GLANCE_MS);
  $("text").replaceChildren(...card.parts.map((part) => directed("p", "", part)));
  $("text").dataset.id = card.id;
  $("text").classList.toggle("long", card.parts.join("").length > 240);
  $("text").scrollIntoView({ block: "nearest" });
  $("present").hidden = !card.labels;
  $("present").replaceChildren("Labelled ", ...chips(card.labels));
  if (card.looks_like) $("present").append(" but looks like ", ...chips(card.looks_like));
  setTags(choices.ticked !== null || (card.labels ?? [""]).length !== 1);
}

function setTags(isOn) {
  choices.ticked = isOn ? new Set(card.labels?.filter((name) => name !== state.other)) : null;
  choices.offer(card, state, recent);
  showButtons();
}

/** Gives the label that Enter would confirm. "Other" has no row to tick, so it stays as it is. */
function chosen() {
  const { ticked } = choices;
  return ticked && (ticked.size || card.labels?.[0] !== state.other) ? [...ticked] : card.labels;
}

const isPresent = (names) =>
  card.labels?.length === names.length && names.every((name) => card.labels.includes(name));

function showButtons() {
  const names = chosen();
  const give = names?.length ? `Give ${counted(names.length, "tag")}` : "Give no tags";
  const action = names && isPresent(names) ? "Keep" : give;
  $("confirm").replaceChildren(`${action} `, element("kbd", "", "Enter"));
  $("confirm").hidden = !names;
  $("skip").hidden = Boolean(card.labels) && origin !== "suspect";
  $("tags").setAttribute("aria-pressed", Boolean(choices.ticked));
}

/** Shows the next doubtful label. Tells whether there was one. */
async function showSuspect() {
  const suspect = state.suspects.find(({ id }) => !passed.has(id));
  if (suspect) show({ ...(await ask(`text?id=${suspect.id}`)), ...suspect }, "suspect");
  return Boolean(suspect);
}

async function moveOn() {
  if (origin !== "suspect" || !(await showSuspect())) show(state.next, "next");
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
    sessionStorage.setItem(state.job, JSON.stringify(undos.slice(-MOST_UNDONE)));
  }
}

async function change(route, body) {
  try {
    const answer = await ask(route, { ...body, job: state.job });
    adopt(answer.state);
    return answer.result;
  } catch (error) {
    if (error.status === 409 && body?.id) await reopen(body.id);
    if (error.status === 404) show(state.next, "next");
    throw error;
  }
}

/** `earlier` has what the card showed before a change that has been undone. */
async function reopen(id, earlier = {}, from = "opened") {
  const opened = await ask(`text?id=${id}`);
  adopt(await ask("state"));
  show({ ...opened, ...earlier }, from);
}

/** Shows the text afresh, since a class that it offers may be gone. */
const refresh = () => (card ? reopen(card.id, {}, origin === "next" ? "next" : "opened") : null);

function remember(route, body) {
  const { id, scores, looks_like } = card;
  undos.push({ route, body: { id, ...body }, earlier: { scores, looks_like }, origin, recent });
}

async function mark(kind) {
  const { id, labels: was } = card;
  await change("mark", { id, mark: kind, was });
  remember("mark", { mark: null, was });
}

function label(names) {
  if (!seen()) return;
  exclusively(async () => {
    const { id, labels: was } = card;
    if (isPresent(names)) {
      await mark("kept");
      say("good", "Kept as ", ...chips(was));
    } else {
      const labels = await change("label", { id, labels: names, was });
      remember("label", { labels: was, was: labels });
      recent = labels.at(-1);
      say("good", "Saved as ", ...chips(labels));
    }
    await moveOn();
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

async function skip() {
  if (origin === "suspect") passed.add(card.id);
  else await mark("skipped");
  say("", origin === "suspect" ? "Left for a later review." : "Skipped.");
  await moveOn();
}

async function undo() {
  const step = undos.pop();
  await change(step.route, step.body).catch((error) => {
    // Only a refusal is final. After a failure, the same key tries again.
    if (!(error.status < 500)) undos.push(step);
    throw error;
  });
  recent = step.recent;
  await (step.body ? reopen(step.body.id, step.earlier, step.origin) : refresh());
  say("", "Undone.");
}

async function review() {
  passed.clear();
  adopt(await ask("state"));
  const { is_checked, error } = state.models;
  if (await showSuspect()) say("");
  else if (error) say("bad", "The labels could not be checked.");
  else if (!is_checked) say("", "The labels are not checked yet. Try again in a moment.");
  else if (isEarly(state)) say("", "The labels are not checked yet: there are too few.");
  else say("", "No label looks wrong.");
}

async function save() {
  await change("save");
  say(...SAVE_NEWS[state.save.state]);
}

const search = finder((id) => exclusively(() => reopen(id)));
const askName = renamer((old, name) =>
  exclusively(async () => {
    const before = classNames();
    const given = await change("rename", { old, new: name });
    undos.push({ route: "unrename", recent });
    await refresh();
    const [verb, to] = before.includes(given) ? ["Merged ", " into "] : ["Renamed ", " to "];
    say("good", verb, ...chips([old]), to, ...chips([given]));
  }),
);

const actions = {
  confirm: () => label(chosen()),
  other: () => label([state.other]),
  tags: () => setTags(!choices.ticked),
  back: () => isBusy || show(state.next, "next"),
  search: () => search(),
  save: () => exclusively(save),
  unskip: () => exclusively(() => change("unskip").then(moveOn)),
  skip: () => seen() && exclusively(skip),
  undo: () => exclusively(undo),
  review: () => exclusively(review),
};
for (const [id, action] of Object.entries(actions)) {
  $(id).addEventListener("click", (event) => {
    if (event.detail) $(id).blur(); // After the mouse, Enter must not press this button again.
    action();
  });
}
$("classes").addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail) button?.blur();
  if (button?.dataset.action === "list") search(button.dataset.name);
  else if (button) askName(button.dataset.name, [...classNames(), state.other]);
});
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("click", ({ target, detail }) => {
    if (target.closest(".close") || (target === dialog && detail === 1)) dialog.close();
  });
}
listenToKeys({ seen, numbered: (digit) => choices.numbered(digit) });

/** The text on show may have come before there was a model. */
async function fetchScores() {
  const shown = card;
  if (!shown || shown.scores.length || shown.labels) return;
  ({ scores: shown.scores } = await ask(`text?id=${shown.id}`));
  if (shown === card && shown.scores.length) choices.score(shown.scores);
}

/** Follows what the models, another tab or a restart have changed. */
async function follow(fresh) {
  const before = state ? classNames() : [];
  adopt(fresh);
  if (!card) return moveOn();
  if (before.some((name) => !classNames().includes(name))) {
    return exclusively(() => refresh().catch(() => show(state.next, "next")));
  }
  choices.add(classNames());
  await fetchScores().catch(() => {}); // Labelling works without them.
}

function showAbsence(error) {
  const advice = error.status ? "" : " Start it again, and this page will go on.";
  showTrouble(error.message + advice);
  write("models", "");
  if (saving === "saving") followSave({ state: "none" });
  if (error.status !== 403) return;
  // Another job has this port now, or the address was cut.
  $("page").hidden = $("job").hidden = true;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  write("progress", "Not connected");
}

async function poll() {
  const before = isBusy ? -1 : changes;
  try {
    const fresh = await ask("state");
    if (before === changes) await follow(fresh);
  } catch (error) {
    showAbsence(error);
  }
  setTimeout(poll, POLL_MS);
}

poll();

// Shows how the job stands: its counts, the advice, the estimate, the classes and the save.

import { $, chips, counted, element, meter, number, percent, write } from "./common.js";

const PLOT = { left: 36, right: 314, top: 8, bottom: 102 };
const WEAK_RECALL = 0.5;
const MOST_NEEDY = 5;
const LEAST_UNSEEN = 0.02;
// The estimate takes a while. Beyond this many labels, the page says that it is behind.
const MOST_LAG = 5;
const drawn = new Map();

export function showFigures(state) {
  const skipped = state.skipped ? ` · ${number(state.skipped)} skipped` : "";
  write("progress", `${number(state.labelled)} of ${number(state.texts)} labelled${skipped}`);
  write("models", modelStatus(state.models));
  write("suspects", number(state.suspects.length));
  $("suspects").hidden = !state.suspects.length;
  for (const id of ["output", "folder", "command"]) write(id, state[id]);
  showAdvice(state);
  showEstimate(state);
  redraw("chart", state.history, chart);
  redraw("classes", state.classes, (classes) => classes.map(classRow));
  $("tally").hidden = !state.classes.length;
  write("class-count", counted(state.classes.length, "class", "classes"));
}

function redraw(id, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(id) !== key) $(id).replaceChildren(...draw(data));
  drawn.set(id, key);
}

function modelStatus({ is_loaded, is_current, encoded, size, error }) {
  if (error) return "";
  if (!is_loaded) return "Loading the models. You can start.";
  if (encoded < size) return `Reading the texts: ${Math.floor((100 * encoded) / size)}%`;
  return is_current ? "Up to date" : "Learning…";
}

/** Lists the classes that have too few texts for one to be checked against another. */
const scarce = ({ classes, other }) =>
  classes.filter(({ name, count }) => name !== other && count < 2).map(({ name }) => name);

/** Tells whether there are too few labels to say anything of them. */
export const isEarly = (state) =>
  !state.estimate && (scarce(state).length > 0 || state.classes.length < 2 || state.labelled < 10);

/** Gives the verdict on more labels, its reason, and the classes that most need them. */
function judge(state) {
  const { advice, classes, estimate, no_estimate, has_tags, models } = state;
  if (isEarly(state)) {
    const start = "A first estimate takes about ten labels, and two different texts in each class.";
    return ["needed", "Keep labelling", start, scarce(state)];
  }
  if (no_estimate) return ["needed", "Keep labelling", `No estimate yet. ${no_estimate}`, []];
  if (!advice) {
    const wait = "It comes once the models have read enough of your texts. You can go on.";
    return ["", "No advice yet", models.error ? "Your labels cannot be checked." : wait, []];
  }
  const points = Math.round(100 * advice.expected_gain);
  const gain = points > 0 ? `about ${counted(points, "point")}` : "less than a point";
  const figure = has_tags ? "score" : "accuracy";
  const more = `Another ${number(estimate.labels)} labels should add ${gain} to the ${figure}.`;
  const [verdict, reason] = {
    needed: ["Keep labelling", "There are too few labels to rely on yet."],
    helps: ["More labels still help", "The classifier is still improving."],
    little_gain: ["You can stop here", "More labels would add little."],
  }[advice.more_labels];
  const needy = advice.classes.filter((name) => classes.some((row) => row.name === name));
  return [advice.more_labels, verdict, advice.expected_gain === null ? reason : more, needy];
}

function showAdvice(state) {
  const [kind, verdict, reason, needy] = judge(state);
  $("advice").dataset.kind = kind;
  write("verdict", verdict);
  const known = state.estimate?.labels ?? state.labelled;
  const lag = ` That is from ${counted(known, "label")}. Newer figures are on their way.`;
  write("reason", state.labelled - known > MOST_LAG ? reason + lag : reason);
  const lead = kind === "little_gain" ? "Weakest classes: " : "Most in need of labels: ";
  redraw("needy", [lead, needy.slice(0, MOST_NEEDY)], ([start, names]) => [start, ...chips(names)]);
  $("needy").hidden = !needy.length;
  const unseen = state.advice?.unseen_share ?? 0;
  write("unseen", `About ${percent(unseen)} of the texts may belong to classes that you have not named yet.`);
  $("unseen").hidden = unseen < LEAST_UNSEEN;
}

function showEstimate({ estimate, has_tags }) {
  $("quality").hidden = !estimate;
  if (!estimate) return;
  write("metric", has_tags ? "Estimated score of the tags" : "Estimated accuracy");
  write("estimate", percent(estimate.value));
  write("interval", `likely between ${percent(estimate.low)} and ${percent(estimate.high)}`);
  const tags = "Both missed and wrong tags lower this score, which is known as micro-F1.";
  write("meaning", has_tags ? tags : "How often the classifier is right on new texts.");
}

export function showSave(save, folder) {
  const step = save.step ? `${save.step}: ${number(save.done)} of ${number(save.total)}` : "Saving";
  const newer = save.is_current ? "" : " The labels have changed since.";
  const lines = {
    none: () => "",
    saving: () => `${step}. So far ${save.seconds} s. You can go on labelling.`,
    saved: () => `Saved to ${folder}, from ${counted(save.labels, "label")}. It holds their texts.${newer}`,
    failed: () => save.error,
    lost: () => "The command stopped during the save, which may not have finished. Save again.",
  };
  write("saved", lines[save.state]());
  $("saved").classList.toggle("bad", ["failed", "lost"].includes(save.state));
  $("saving").hidden = save.state === "none";
  $("save").disabled = save.state === "saving";
  $("steps").hidden = save.state !== "saving";
  if (save.total) $("steps").value = save.done / save.total;
  else $("steps").removeAttribute("value");
}

function classRow({ name, count, recall }) {
  const share = element("span", "share", recall === null ? "–" : percent(recall));
  const cell = element("div", "recall", recall === null ? "" : meter(recall), share);
  cell.classList.toggle("weak", recall !== null && recall < WEAK_RECALL);
  const button = (action, title, child) => {
    const made = Object.assign(element("button", `plain ${action}`, child), { title });
    Object.assign(made.dataset, { action, name });
    return made;
  };
  const rename = button("rename", "Rename or merge", "✎");
  rename.ariaLabel = `Rename or merge ${name}`;
  const list = button("list", "List its texts", element("bdi", "", name));
  const cells = [list, number(count), cell, rename];
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS($("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function chart(history) {
  const { left, right, top, bottom } = PLOT;
  const least = history.length && history.every((point) => point.low >= 0.5) ? 0.5 : 0;
  const y = (share) => bottom - ((share - least) / (1 - least)) * (bottom - top);
  const grid = [least, (least + 1) / 2, 1].flatMap((share) => [
    shape("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }),
    shape("text", { x: left - 6, y: y(share) + 3.5, "text-anchor": "end" }, percent(share)),
  ]);
  if (!history.length) return grid;
  const [first, last] = [history[0], history.at(-1)];
  const span = last.labels - first.labels;
  const x = (point) => right - ((last.labels - point.labels) / (span || 1)) * (right - left);
  const line = (key) => history.map((point) => `${x(point)},${y(point[key])}`);
  const band = [...line("high"), ...line("low").reverse()];
  const tick = (point, anchor, text) =>
    shape("text", { x: x(point), y: bottom + 16, "text-anchor": anchor }, text);
  return [
    ...grid,
    shape("polygon", { class: "band", points: band.join(" ") }),
    shape("polyline", { class: "line", points: line("value").join(" ") }),
    shape("line", { class: "whisker", x1: right, x2: right, y1: y(last.low), y2: y(last.high) }),
    shape("circle", { class: "dot", cx: right, cy: y(last.value), r: 3.5 }),
    ...(span ? [tick(first, "start", number(first.labels))] : []),
    tick(last, "end", counted(last.labels, "label")),
  ];
}

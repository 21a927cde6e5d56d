// Shows how the job stands: its counts, the estimate and its chart, the classes and the save.

import { $, counted, element, meter, number, percent, write } from "./common.js";

const PLOT = { left: 36, right: 314, top: 8, bottom: 102 };
const WEAK_RECALL = 0.5;
const drawn = new Map();

export function showFigures(state) {
  const skipped = state.skipped ? ` · ${number(state.skipped)} skipped` : "";
  write("progress", `${number(state.labelled)} of ${number(state.texts)} labelled${skipped}`);
  write("models", modelStatus(state.models));
  write("suspects", `${state.suspects}`);
  $("suspects").hidden = !state.suspects;
  for (const id of ["output", "folder", "command"]) write(id, state[id]);
  showEstimate(state);
  showSave(state.save, state.folder);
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
  if (encoded < size) return `Reading the pile: ${number(encoded)} of ${number(size)}`;
  return is_current ? "Up to date" : "Learning…";
}

function showEstimate({ estimate, no_estimate }) {
  write("metric", `Estimated ${estimate?.metric ?? "accuracy"}`);
  write("estimate", estimate ? percent(estimate.value) : "");
  const interval = estimate && `95% interval: ${percent(estimate.low)} to ${percent(estimate.high)}`;
  write("interval", interval ?? `None yet. ${no_estimate ?? ""}`);
}

function showSave(save, folder) {
  const step = save.step ? `${save.step}: ${number(save.done)} of ${number(save.total)}` : "Fitting";
  const newer = save.is_current ? "" : " The labels have changed since.";
  const lines = {
    none: () => "",
    saving: () => `${step}. So far ${save.seconds} s. You can go on labelling.`,
    saved: () => `Saved to ${folder}, from ${counted(save.labels, "label")}. It holds their texts.${newer}`,
    failed: () => save.error,
  };
  write("saved", lines[save.state]());
  $("saved").classList.toggle("bad", save.state === "failed");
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
  const cells = [element("bdi", "", name), number(count), cell];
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

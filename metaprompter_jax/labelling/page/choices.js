// The classes that are offered for the text on show, and the field that finds or adds one.

import { $, ARROWS, element, fold, highlight, meter, percent } from "./common.js";

const KEYS = 9;

export class Choices {
  /** Every class, in an order that is fixed for each text: no number changes under a finger. */
  #names = [];
  #keys = KEYS;
  #scores = new Map();
  #other = "";
  #active = 0;
  #isTyping = false;
  #pick;
  /** The tags that are ticked, or null if a text gets one class. */
  ticked = null;

  constructor(pick) {
    this.#pick = pick;
    $("name").addEventListener("input", () => this.#type(true));
    $("name").addEventListener("focus", () => this.#type(true));
    $("name").addEventListener("keydown", (event) => this.#key(event));
    $("name").addEventListener("blur", (event) => {
      if (!$("choices").contains(event.relatedTarget) && !$("name").value) this.#type(false);
    });
    // Otherwise the field would lose focus, and the rows would move before the click lands.
    $("choices").addEventListener("mousedown", (event) => event.preventDefault());
  }

  /** `recent` is the class given last, which the model may not have learned yet. */
  offer(card, state, recent) {
    const commonest = state.classes.toSorted((a, b) => b.count - a.count).map((row) => row.name);
    // The scores of a labelled text only repeat its label.
    this.#scores = new Map(card.labels ? [] : card.scores);
    const likeliest = card.scores.map(([top]) => top);
    const first = [...(card.looks_like ?? []), ...(card.labels ?? []), ...likeliest];
    const known = new Set(commonest);
    const names = [...new Set([...first, ...commonest])].filter(
      (name) => known.has(name) && name !== state.other,
    );
    const place = names.indexOf(recent);
    if (place >= KEYS) names.splice(KEYS - 1, 0, ...names.splice(place, 1));
    this.#names = names;
    this.#keys = KEYS;
    this.#other = state.other;
    this.close();
    if (!names.length) $("name").focus({ preventScroll: true });
  }

  /** Adds, after the rest, classes that were named elsewhere since the text came. */
  add(names) {
    const added = names.filter((name) => name !== this.#other && !this.#names.includes(name));
    this.#names.push(...added);
    if (added.length && !$("name").value) this.#redraw();
  }

  /** For scores that come late. The rows stay, and a likeliest class that has none gets key 0. */
  score(scores) {
    this.#scores = new Map(scores);
    const place = this.#names.indexOf(scores[0][0]);
    if (place >= KEYS) {
      this.#names.splice(KEYS, 0, ...this.#names.splice(place, 1));
      this.#keys = KEYS + 1;
    }
    if (!this.#isTyping) this.#redraw();
  }

  tick(name) {
    if (!this.ticked.delete(name)) this.ticked.add(name);
    if (!this.#names.includes(name)) this.#names.push(name);
    this.#redraw();
  }

  /** Gives the button of the class that has this number. */
  numbered(digit) {
    return $("choices").querySelector(`[data-key="${digit}"]`);
  }

  /** Goes back from the field to the numbered classes. */
  close() {
    $("name").value = "";
    $("name").blur();
    this.#type(false);
  }

  #redraw() {
    const focused = [...$("choices").children].indexOf(document.activeElement);
    this.close();
    $("choices").children[focused]?.focus();
  }

  #type(isTyping) {
    this.#isTyping = isTyping;
    const rows = isTyping ? this.#matches() : this.#likeliest();
    const hint = "What kind of text is this? Type a name for its class, and press Enter.";
    $("choices").replaceChildren(...(rows.length ? rows : [element("p", "hint quiet", hint)]));
    $("choices").classList.toggle("scrolls", isTyping);
    // With nothing typed, Enter has nothing to give.
    this.#active = isTyping && $("name").value.trim() ? highlight($("choices"), 0) : -1;
  }

  #likeliest() {
    return this.#names.flatMap((name, place) => {
      if (place >= this.#keys) return this.ticked?.has(name) ? this.#row(name) : [];
      const key = `${(place + 1) % 10}`;
      const row = this.#row(name, element("kbd", "", key));
      row.dataset.key = key;
      return row;
    });
  }

  /** The name as it was typed comes first, and then the classes that have its words. */
  #matches() {
    const typed = $("name").value.trim();
    if (!typed) return this.#names.map((name) => this.#row(name));
    const names = [...this.#names, this.#other];
    const words = fold(typed).split(/[ _-]/);
    const same = names.find((name) => fold(name) === fold(typed));
    const alike = names.filter((x) => x !== same && words.every((word) => fold(x).includes(word)));
    const first = this.#row(same ?? typed, same ? "" : element("span", "new", "New class"));
    return [first, ...alike.map((name) => this.#row(name))];
  }

  #row(name, lead = "") {
    const row = element("button", "choice", lead, element("bdi", "name", name));
    const score = this.#scores.get(name);
    if (score !== undefined) row.append(meter(score), element("span", "share", percent(score)));
    if (this.ticked) row.setAttribute("aria-pressed", this.ticked.has(name));
    row.addEventListener("click", () => this.#pick(name));
    return row;
  }

  #key(event) {
    if (event.isComposing || !this.#isTyping) return;
    if (event.key in ARROWS) {
      this.#active = highlight($("choices"), Math.max(this.#active + ARROWS[event.key], -1));
    } else if (event.key === "Enter") {
      $("choices").querySelector(".active")?.click();
    } else if (event.key === "Escape") {
      this.close();
    } else {
      return;
    }
    event.preventDefault();
  }
}

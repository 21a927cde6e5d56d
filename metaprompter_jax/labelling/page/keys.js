// The keyboard. No letter is a shortcut, so a name that is typed at any moment is only a name.

import { $ } from "./common.js";

/** A digit or a sign may start a name too, as in "2fa". It acts only if no key follows so soon. */
const PAUSE_MS = 300;
const SIGNS = { "-": "other", "+": "tags", "/": "search", "?": "review", "؟": "review" };
const NAMED = { Enter: "confirm", Escape: "back", ArrowRight: "skip" };
const WITH_CONTROL = { z: "undo", s: "save", k: "search" };

/** Gives a letter or digit of another script as a Latin keyboard has it at that place. */
function latin({ key, code }) {
  const place = /^(?:Key|Digit|Numpad)(.)$/.exec(code)?.[1];
  return (/^[^\0-\x7f]+$/.test(key) && place ? place : key).toLowerCase();
}

function press(button) {
  if (button && !button.closest("[hidden]")) button.click();
}

/**
 * `page.numbered` finds a class's button by its digit, and `page.seen` gives the text on show once
 * there has been time to see it.
 */
export function listenToKeys(page) {
  /** The key that is waiting out its pause. */
  let held = null;

  function hold(key, find) {
    const [seen, button] = [page.seen(), find()];
    const givesLabel = button.matches("#card button:not([aria-pressed])");
    const act = () => {
      release();
      if (!givesLabel || (seen && seen === page.seen())) press(find());
    };
    held = { key, act, button, timer: setTimeout(act, PAUSE_MS) };
    button.classList.add("pressed");
  }

  function release() {
    const key = held?.key ?? "";
    clearTimeout(held?.timer);
    held?.button.classList.remove("pressed");
    held = null;
    return key;
  }

  /** Handles Enter, Escape, the arrow, and keys with Control. */
  function command(event, id) {
    const { key, target } = event;
    const isOwn = key === "Enter" && target.matches("button, summary");
    if (!id || isOwn || (target === $("name") && target.value && id !== "save")) return;
    event.preventDefault();
    if (event.repeat) return; // A key that is held down would label text after text.
    if (key === "Enter") held?.act();
    release();
    press($(id));
  }

  function character(event) {
    const { key, repeat } = event;
    const isDigit = /\p{Nd}/u.test(key);
    const find = () => (isDigit ? page.numbered(latin(event)) : $(SIGNS[key]));
    // Tags are ticked in quick runs of digits, which change no label yet.
    if (isDigit && !repeat && held?.button.matches(".choice[aria-pressed]")) held.act();
    if (find() && !event.altKey && (repeat || !held)) {
      event.preventDefault();
      if (!repeat) hold(key, find);
    } else if (held || key !== " ") {
      // The browser puts this key in the field, after the one that was held.
      $("name").value += release();
      $("name").focus();
    }
  }

  document.addEventListener("keydown", (event) => {
    const { key, altKey } = event;
    if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
    if ((event.ctrlKey || event.metaKey) && !altKey) {
      command(event, !event.shiftKey && WITH_CONTROL[latin(event)]);
    } else if (key in NAMED) {
      command(event, !altKey && !event.isComposing && NAMED[key]);
    } else if (key === "Backspace") {
      release();
    } else if (event.target !== $("name") && !/^(?!Dead|Process)[A-Z]\w/.test(key)) {
      character(event);
    }
  });

  // The second click of a pair would land on a text that nobody has seen.
  const once = (event) => {
    release();
    if (event.detail > 1 && event.target.closest("button")) event.stopPropagation();
  };
  document.addEventListener("click", once, { capture: true });
}

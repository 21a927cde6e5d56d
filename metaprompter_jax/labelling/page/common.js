// Small helpers for the document and the server.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (count) => count.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) =>
  `${number(count)} ${count === 1 ? one : many}`;

/** Removes the differences of case and spacing, by which two names are the same class. */
export const fold = (name) => name.normalize("NFKC").trim().replace(/\s+/g, " ").toLowerCase();

/** Strings among the children become text, never markup. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;

/**
 * Lays a text out from the right if a third of its words are written so. The browser would go by
 * the first letter, though such texts often start with a Latin name.
 */
export function directed(tag, className, text) {
  const words = text.split(/\s+/).filter((word) => /\p{L}/u.test(word));
  const count = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  const dir = count && 3 * count >= words.length ? "rtl" : "ltr";
  return Object.assign(element(tag, className, text), { dir });
}

/** Leaves equal text alone, so that a selection survives and a screen reader stays quiet. */
export function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

/** Shows a text's classes. An empty list is a label too, and null is none. */
export function chips(names) {
  if (names?.length === 0) return [element("span", "chip none", "no tags")];
  return (names ?? []).map((name) => element("bdi", "chip", name));
}

export function meter(share) {
  const filled = element("span");
  filled.style.width = percent(share);
  return element("span", "meter", filled);
}

/** Highlights one of a list's rows, counting round its ends. Gives that row's place. */
export function highlight(list, place) {
  const rows = [...list.querySelectorAll("button")];
  const chosen = rows.length ? (place + rows.length) % rows.length : 0;
  rows.forEach((row, index) => row.classList.toggle("active", index === chosen));
  rows[chosen]?.scrollIntoView({ block: "nearest" });
  return chosen;
}

export const ARROWS = { ArrowDown: 1, ArrowUp: -1 };

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";

/** A GET, or with a body a POST. An error has the `status` of the answer, if there was one. */
export async function ask(route, body) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(TOKEN)}` };
  if (body) headers["Content-Type"] = "application/json";
  const sent = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(`api/${route}`, { ...sent, signal: AbortSignal.timeout(30_000) });
    if (response.ok) return await response.json();
  } catch {
    throw new Error("The labelling command does not answer.");
  }
  const { detail } = await response.json().catch(() => ({ detail: "The command failed." }));
  throw Object.assign(new Error(detail), { status: response.status });
}

// Searches every text, by its words or its class.

import { $, ARROWS, ask, chips, counted, directed, element, highlight, number } from "./common.js";

/** Gives the function that opens the search. `open` gets the id of the text that is chosen. */
export function finder(open) {
  let active = 0;
  let latest;

  function row(card) {
    const text = element("span", "name", ...card.parts.map((part) => directed("span", "", part)));
    const made = element("button", "choice", text, ...chips(card.labels));
    made.addEventListener("click", () => {
      $("finder").close();
      open(card.id);
    });
    return made;
  }

  function summary(words, count) {
    if (!words) return count ? "Your labels, the latest first" : "Type words, or a class's name.";
    return count ? counted(count, "text") : "No text or class has all of those words.";
  }

  /** Lists a page of matches after the first `start`, which stay. */
  function search(start = 0) {
    const words = $("words").value.trim();
    const request = ask(`search?${new URLSearchParams({ words, start })}`).then(
      ({ count, texts }) => show(summary(words, count), texts, count - start - texts.length),
      (error) => show(error.message, [], 0),
    );
    function show(caption, texts, left) {
      if (request !== latest) return; // Answers can overtake one another.
      const rows = [...[...$("matches").children].slice(0, start), ...texts.map(row)];
      const more = element("button", "choice more", `Show more (${number(left)} left)`);
      more.addEventListener("click", () => search(rows.length));
      $("count").textContent = caption;
      $("matches").replaceChildren(...rows, ...(left > 0 ? [more] : []));
      active = highlight($("matches"), start);
    }
    latest = request;
  }

  $("words").addEventListener("input", () => search());
  $("words").addEventListener("keydown", async (event) => {
    if (event.isComposing || !(event.key in ARROWS || event.key === "Enter")) return;
    event.preventDefault();
    await latest; // A quick key is meant for the rows that are on their way.
    if (event.key === "Enter") $("matches").querySelector(".active")?.click();
    else active = highlight($("matches"), active + ARROWS[event.key]);
  });

  return (words = $("words").value) => {
    $("finder").showModal();
    $("words").value = words;
    $("words").select();
    search();
  };
}

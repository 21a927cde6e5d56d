// Searches the whole pile.

import { $, ARROWS, ask, chips, counted, element, highlight } from "./common.js";

/** Gives the function that opens the search. `open` gets the id of the text that is chosen. */
export function finder(open) {
  let active = 0;
  let latest;

  function row(card) {
    const text = element("bdi", "name", card.parts.join(" | "));
    const made = element("button", "choice", text, ...chips(card.labels));
    made.addEventListener("click", () => {
      $("finder").close();
      open(card.id);
    });
    return made;
  }

  function summary(words, { count, texts }) {
    if (!words) return count ? "The latest labels" : "Type words that a text must have.";
    const cut = count > texts.length ? `, of which these are the first ${texts.length}` : "";
    return count ? `${counted(count, "text")}${cut}` : "No text has all of those words.";
  }

  function search() {
    const words = $("words").value.trim();
    const request = ask(`search?${new URLSearchParams({ words })}`).then(
      (matches) => show(summary(words, matches), matches.texts),
      (error) => show(error.message, []),
    );
    function show(count, texts) {
      if (request !== latest) return; // Answers can overtake one another.
      $("count").textContent = count;
      $("matches").replaceChildren(...texts.map(row));
      active = highlight($("matches"), 0);
    }
    latest = request;
  }

  $("words").addEventListener("input", search);
  $("words").addEventListener("keydown", async (event) => {
    if (event.isComposing || !(event.key in ARROWS || event.key === "Enter")) return;
    event.preventDefault();
    await latest; // A quick key is meant for the rows that are on their way.
    if (event.key === "Enter") $("matches").querySelector(".active")?.click();
    else active = highlight($("matches"), active + ARROWS[event.key]);
  });
  $("close").addEventListener("click", () => $("finder").close());
  $("finder").addEventListener("click", (event) => {
    if (event.target === $("finder")) $("finder").close();
  });

  return () => {
    $("finder").showModal();
    $("words").select();
    search();
  };
}

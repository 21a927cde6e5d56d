// Asks for a class's new name, and says beforehand if that merges it with another.

import { $, element, fold, write } from "./common.js";

/** Gives the function that opens the dialog. `rename` gets the old name and the new one. */
export function renamer(rename) {
  let old;
  let others = [];

  function explain() {
    const typed = $("new-name").value.trim();
    const twin = others.find((name) => fold(name) === fold(typed));
    write("rename", twin ? `Merge into “${twin}”` : "Rename");
    $("rename").disabled = !typed || typed === old;
  }

  $("new-name").addEventListener("input", explain);
  $("new-name").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    $("rename").click();
  });
  $("rename").addEventListener("click", () => {
    $("renamer").close();
    rename(old, $("new-name").value);
  });

  return (name, names) => {
    [old, others] = [name, [...new Set(names)].filter((other) => other !== name)];
    $("renaming").replaceChildren("Rename “", element("bdi", "", name), "”");
    $("names").replaceChildren(...others.map((other) => new Option(other)));
    $("new-name").value = name;
    explain();
    $("renamer").showModal();
    $("new-name").select();
  };
}

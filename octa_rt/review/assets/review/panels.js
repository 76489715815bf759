// The buttons' states, the selection's values, and the whole scan's measures and warnings.
import { named } from "review/messages.js";
import { isSketching, segments, store } from "review/store.js";
import { $, $$, element, valueList } from "shared/dom.js";
import { valuesOf } from "shared/segments.js";

const FLAGS = ["arteriole", "venule", "penetrating", "drawn", "accepted"];

export function showState() {
  const { edits, undone, saved, order_from, revision } = store.state;
  for (const button of $$("#delete, #accept, #marks button")) button.disabled = !store.selected.length;
  $("#undo").disabled = !edits && !isSketching();
  $("#redo").disabled = !undone;
  $("#update").disabled = saved;
  $("#findings").dataset.saved = saved;
  $("#order-from").value = order_from;
  $("#saved").textContent =
    `${segments.size.toLocaleString("en")} segments · ${edits} edit${edits === 1 ? "" : "s"} saved`;
  $("#selection").replaceChildren(...selection());
  document.body.dataset.revision = revision;
}

function selection() {
  const quiet = (text) => element("span", { className: "quiet" }, text);
  const { selected, scales } = store;
  if (!selected.length) return [quiet("Click a segment, or press N for the worst doubtful place.")];
  const title = element("h2", {}, `${named(selected).replace(/^s/, "S")} `);
  if (selected.length > 1) return [title];
  const segment = segments.get(selected[0]);
  const classes = Object.entries(scales).map(([name, scale]) => scale.names?.[segment[name]]);
  title.append(quiet([...new Set([...classes, ...FLAGS.filter((name) => segment[name])])].filter(Boolean).join(", ")));
  return [title, valuesOf(segment)];
}

export function showFindings({ figures, warnings }) {
  $("#warning-count").textContent = warnings.length
    ? `${warnings.length} warning${warnings.length > 1 ? "s" : ""}`
    : "";
  $("#findings div").replaceChildren(
    ...warnings.map((text) => element("p", { className: "warning" }, text)),
    valueList(figures),
  );
}

/** Offers the colourings that the graph now has, and keeps the choice if it still can. */
export function showColourings() {
  const menu = $("#colour-by");
  const titles = {
    marks: "Marks",
    ...Object.fromEntries(Object.entries(store.scales).map(([name, { title }]) => [name, title])),
  };
  // New options would close the menu under the user's pointer.
  if (String(Object.keys(titles)) === String(Array.from(menu.options, ({ value }) => value))) return;
  const chosen = menu.value in titles ? menu.value : "marks";
  menu.replaceChildren(
    ...Object.entries(titles).map(([name, title]) => new Option(title, name, false, name === chosen)),
  );
}

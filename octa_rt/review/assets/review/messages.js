// The line that tells the user what to do next, what was done, and what went wrong.
import { store } from "review/store.js";
import { $ } from "shared/dom.js";

const HINTS = {
  select: "",
  join: "Click the two segments to join.",
  draw: "Click along the vessel. Enter or a double click adds it, and Esc cancels.",
  trim: "Click round a part of the scan. Enter or a double click trims it through all slices, and Esc cancels.",
  faz: "Click round the FAZ. Enter or a double click closes the outline, and Esc cancels.",
};
const MOST_NAMED = 6;

export function say(text = HINTS[store.tool], className = "") {
  Object.assign($("#message"), { textContent: text, className });
}

export function complain(error) {
  say(error.message, "error");
}

export function named(ids) {
  return ids.length > MOST_NAMED ? `${ids.length} segments` : `segment${ids.length > 1 ? "s" : ""} ${ids.join(", ")}`;
}

/** A journal entry in words. */
export function described({ edit: kind, segments: ids = [], attached = [], as: flag, value, keep, mode }) {
  return {
    delete: `deleting ${named(ids)}`,
    join: `joining segments ${attached.join(" and ")}`,
    draw: "drawing a vessel",
    mark: `${value ? "marking" : "unmarking"} ${named(ids)} as ${flag}`,
    trim: `trimming the region to what is ${keep} an outline`,
    faz: `${{ replace: "redrawing", add: "adding to", remove: "taking from" }[mode]} the FAZ`,
    order_from: `counting the order from the ${value} vessels`,
  }[kind];
}

// Making an edit, showing what it did and where, and having the tables remade.
import { complain, described, say } from "review/messages.js";
import { showFindings, showState } from "review/panels.js";
import { loadQueue } from "review/queue.js";
import { ask } from "review/server.js";
import { replaceSegments, segments, store } from "review/store.js";
import { lookAt, showGraph, slices } from "review/views.js";
import { $ } from "shared/dom.js";
import { unpackGraph } from "shared/segments.js";

const IDLE_MS = 10000;

let idleTimer;

/** Calls the method `name` of Python's `Review`. */
export async function edit(name, values = [], options = {}) {
  const body = { edit: name, arguments: values, options, revision: store.state.revision };
  const { entry, removed, added: packed, state } = await ask("/edit", { body });
  const [added, gone] = [unpackGraph(packed), removed.map((id) => segments.get(id))];
  const isReplay = name === "undo" || name === "redo";
  const isMark = entry.edit === "mark";
  replaceSegments(removed, added);
  // An edit makes new segments of its neighbours too, which the next Delete must not take along.
  store.selected = isMark && !isReplay ? store.selected : [];
  // A mark shows in its own colour.
  store.changed = isMark && !isReplay ? [] : added.map((segment) => segment.segment_id);
  const lines = linesOf(entry, [...added, ...gone]);
  const isErasure = name === "undo" ? "points_um" in entry : entry.edit === "delete";
  store.erased = isErasure ? lines : [];
  store.sketch = { places: [], route: isReplay ? outlineOf(entry) : [] };
  store.state = state;
  say(`${{ undo: "Undone", redo: "Redone" }[name] ?? "Done"}: ${described(entry)}.`);
  slices.set({ revision: state.revision });
  if (isReplay && entry.outline_um) slices.set({ axis: entry.axis ?? 0, zoom: 0 });
  bringIntoView(lines);
  showState();
  showGraph();
  clearTimeout(idleTimer);
  // The measures are all that shows whether an outline did what was meant.
  idleTimer = setTimeout(remakeTables, entry.outline_um ? 0 : IDLE_MS);
  loadQueue().catch(complain);
}

/** As the flat points of a closed line. */
function outlineOf({ outline_um: corners = [], axis = 0 }) {
  return [...corners, ...corners.slice(0, 1)].flatMap((corner) => corner.toSpliced(axis, 0, slices.cursor[axis]));
}

/** The flat points of each line that an edit is about. */
function linesOf({ segments: ids = [], points_um: line }, touched) {
  return line ? [line.flat()] : ids.map((id) => touched.find((segment) => segment.segment_id === id).points);
}

function bringIntoView(lines) {
  const pointAt = (points, at) => Array.from(points.slice(at, at + 3));
  const isOnView = (points) => points.some((_, at) => at % 3 === 0 && slices.shows(pointAt(points, at)));
  if (lines.length && !lines.some(isOnView)) lookAt(pointAt(lines[0], 3 * Math.floor(lines[0].length / 6)), lines[0]);
}

export async function remakeTables() {
  if (store.state.saved) return;
  $("#saved").textContent = "Updating the tables…";
  const reply = await ask("/save", { body: {} }).catch(complain);
  if (reply?.state.revision === store.state.revision) {
    store.state = reply.state;
    showFindings(reply.findings);
  }
  showState();
}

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
  store.sketch = { places: [], route: isReplay ? outlineOf(entry) : [] };
  store.state = state;
  say(`${{ undo: "Undone", redo: "Redone" }[name] ?? "Done"}: ${described(entry)}.`);
  slices.set({ revision: state.revision });
  if (isReplay) lookAtEdit(entry, [...added, ...gone]);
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

function lookAtEdit({ segments: ids = [], points_um: line, outline_um: outline, axis = 0 }, touched) {
  if (outline) slices.set({ axis, zoom: 0 });
  const points = line?.flat() ?? touched.find((segment) => segment.segment_id === ids[0])?.points;
  if (!points) return;
  const middle = 3 * Math.floor(points.length / 6);
  const [point, [near, far]] = [Array.from(points.slice(middle, middle + 3)), slices.range];
  if (!(slices.frames(point) && point[slices.axis] >= near && point[slices.axis] <= far)) lookAt(point, points);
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

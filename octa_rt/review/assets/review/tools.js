// What a click and Enter do with each tool.
import { edit } from "review/edits.js";
import { say } from "review/messages.js";
import { showState } from "review/panels.js";
import { markDoubt, queue } from "review/queue.js";
import { ask } from "review/server.js";
import { ALL_SLICES_UM } from "review/slices.js";
import { forgetLastEdit, segments, store } from "review/store.js";
import { lookAt, showGraph, slices } from "review/views.js";
import { DATA } from "shared/data.js";
import { $, isPressed, pressOnly } from "shared/dom.js";

const LONGEST_DARK_UM = 40; // The queue's gaps are shorter.
const PICK_PIXELS = 10;

export const isOutlining = () => store.tool === "trim" || store.tool === "faz";

function showSelection() {
  showState();
  showGraph();
}

export function chooseTool(name) {
  store.tool = name;
  if (name === "join") store.selected = []; // Or the first click would join to what was selected long ago.
  if (name === "faz") slices.set({ axis: 0, thicknessUm: ALL_SLICES_UM, layer: DATA.layers.at(-2) });
  store.sketch = { places: [], route: [] };
  pressOnly($("#tools"), name);
  document.body.dataset.tool = name;
  say();
  showSelection();
}

export function visitDoubt(index) {
  if (!segments.has(queue.doubts[index]?.segment_id)) return;
  const doubt = { ...queue.doubts[index], index };
  Object.assign(store, { doubt, selected: [doubt.segment_id] });
  forgetLastEdit();
  chooseTool("select");
  const keys = "X deletes it, A accepts it, D draws on, and N goes to the next.";
  say(doubt.partner_id === null ? keys : `Enter joins it to segment ${doubt.partner_id}. ${keys}`);
  markDoubt();
  $("#queue [aria-current=true]").scrollIntoView({ block: "nearest" });
  lookAt(doubt.place_um, segments.get(doubt.segment_id).points);
}

export async function clickSegment(id, isAdding) {
  const { tool, selected } = store;
  const isSegment = id !== undefined;
  forgetLastEdit();
  if (tool === "join" && isSegment && selected.length === 1 && selected[0] !== id) return join(selected[0], id);
  const others = isAdding ? selected.filter((own) => own !== id) : [];
  store.selected = isSegment && !(isAdding && selected.includes(id)) ? [...others, id] : others;
  if (!store.sketch.places.length) store.sketch = { places: [], route: [] };
  say(tool === "join" && isSegment ? `Click the segment to join to segment ${id}.` : undefined);
  showSelection();
}

/** A long way through the dark is more often a slip than a vessel, so it is shown first. */
export async function join(a, b, isConfirmed) {
  const way = isConfirmed || (await ask("/joining", { body: { a, b, on: slices.layer } }));
  chooseTool("select");
  if (!(way.dark_um > LONGEST_DARK_UM)) return edit("join", [a, b], { on: slices.layer });
  store.sketch = { places: [], route: way.points, joins: [a, b] };
  say(`This join runs ${Math.round(way.dark_um)} µm through dark tissue. Enter makes it, and Esc cancels.`, "error");
  showSelection();
}

export async function clickSlice({ offsetX, offsetY, shiftKey }) {
  const point = slices.pointAt(offsetX, offsetY);
  if (store.tool === "faz" && slices.axis) return chooseTool("faz"); // An undo has turned the view.
  if (isOutlining()) return addPlace(drawnToEdges(point));
  const onView = isPressed($("#show-graph")) ? segments.values() : [];
  const picked = slices.pick(onView, offsetX, offsetY, store.tool === "draw" ? PICK_PIXELS / 2 : PICK_PIXELS);
  if (store.tool === "draw") {
    slices.set({ cursor: point });
    return addPlace(
      picked?.point ?? (await ask("/locate", { body: { ...slices.slab, layer: slices.layer, point } })).point,
    );
  }
  await slices.set({ cursor: picked?.point ?? point });
  await clickSegment(picked?.segment.segment_id, shiftKey);
}

/** A corner near the scan's edge is meant to be on it, and should leave no sliver. */
function drawnToEdges(point) {
  return point.map(
    (value, axis) => slices.box[axis].find((edge) => Math.abs(edge - value) * slices.scale < PICK_PIXELS) ?? value,
  );
}

async function addPlace(place) {
  const { places } = store.sketch;
  const isRepeat = place.every((value, axis) => Math.abs(value - places.at(-1)?.[axis]) < DATA.spacing[axis]);
  if (!isRepeat) await sketchThrough([...places, place]);
}

export async function sketchThrough(places) {
  store.sketch = { places, route: isOutlining() ? [...places, ...places.slice(0, 1)].flat() : [] };
  try {
    if (!isOutlining() && places.length > 1) {
      store.sketch.route = (await ask("/route", { body: { points_um: places, on: slices.layer } })).points;
    }
    say();
  } finally {
    showState();
    slices.paint();
  }
}

export async function confirmPending() {
  const { tool, sketch, selected, doubt } = store;
  if (sketch.joins) return join(...sketch.joins, true);
  if (tool === "draw" && sketch.places.length > 1) return edit("draw", [sketch.places], { on: slices.layer });
  if (isOutlining() && sketch.places.length) {
    const outline = sketch.places.map((place) => place.toSpliced(slices.axis, 1));
    if (tool === "faz") return edit("correct_faz", [outline], { mode: $("#faz-mode").value });
    return edit("trim_region", [outline], { keep: $("#trim-keep").value, axis: slices.axis });
  }
  const isAtGap = tool === "select" && String(selected) === String(doubt?.segment_id) && doubt.partner_id !== null;
  if (isAtGap) await join(doubt.segment_id, doubt.partner_id);
}

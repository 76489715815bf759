// What each button, menu and key of the review page does.
import { edit, remakeTables } from "review/edits.js";
import { showState } from "review/panels.js";
import { rowBeside } from "review/queue.js";
import { address } from "review/server.js";
import { ALL_SLICES_UM } from "review/slices.js";
import { forgetLastEdit, isSketching, segments, store } from "review/store.js";
import { chooseTool, confirmPending, isOutlining, join, sketchThrough, visitDoubt } from "review/tools.js";
import { showGraph, slices } from "review/views.js";
import { DATA } from "shared/data.js";
import { $, isPressed } from "shared/dom.js";

export const THICKNESSES_UM = [0, 10, 20, 30, 50, 75, 100, 150, ALL_SLICES_UM];
const ZOOM_STEP = 1.4;

const lacks = (flag) => !store.selected.every((id) => segments.get(id)[flag]);
const takeBackPoint = () => sketchThrough(store.sketch.places.slice(0, -1));

function toggle(id) {
  const button = $(`#${id}`);
  button.setAttribute("aria-pressed", !isPressed(button));
  return isPressed(button);
}

function colourBy(name) {
  $("#colour-by").value = name;
  showGraph();
}

function mark(name, isAlone) {
  if (!store.selected.length) return;
  colourBy("marks");
  return edit("mark", [name, ...store.selected], { value: lacks(name), trunk: !isAlone });
}

/** An outline holds in one view only, and the FAZ is seen from above. */
function lookAlong(axis) {
  if (isOutlining() && axis !== slices.axis) chooseTool(store.tool === "faz" ? "select" : store.tool);
  return slices.set({ axis });
}

function thicken(steps) {
  const index = THICKNESSES_UM.indexOf(slices.thicknessUm) + steps;
  if (index in THICKNESSES_UM) slices.set({ thicknessUm: THICKNESSES_UM[index] });
}

function stepBy(count) {
  slices.goTo(slices.index + count);
}

async function countOrderFrom(vessels) {
  await edit("count_order_from", [vessels]).finally(showState);
  colourBy("branch_order");
}

/** By the id of a button or of its group. Each gets the button's value, and whether Shift was down. */
export const BUTTONS = {
  tools: (name) => (name === "join" && store.selected.length === 2 ? join(...store.selected) : chooseTool(name)),
  delete: () => store.selected.length && edit("delete", store.selected),
  accept: () => store.selected.length && edit("accept", store.selected, { value: lacks("accepted") }),
  marks: mark,
  undo: () => (isSketching() ? takeBackPoint() : store.state.edits && edit("undo")),
  redo: () => store.state.undone && edit("redo"),
  update: () => void remakeTables(),
  report: () => {
    open(address("/report"), "_blank", "noopener");
    remakeTables();
  },
  help: () => $("dialog").showModal(),
  axes: (axis) => lookAlong(Number(axis)),
  layers: (layer) => slices.set({ layer }),
  "show-graph": () => {
    toggle("show-graph");
    slices.paint();
  },
  "show-mask": () => slices.set({ showsMask: toggle("show-mask") }),
  "show-region": () => slices.set({ showsRegion: toggle("show-region") }),
  fit: () => slices.set({ zoom: 0 }),
  whole: () => {
    toggle("whole");
    showGraph();
  },
  next: async () => visitDoubt(await rowBeside(1)),
  previous: async () => visitDoubt(await rowBeside(-1)),
};

/** By their ids. Each gets the value chosen. */
export const MENUS = {
  thickness: (value) => slices.set({ thicknessUm: Number(value) }),
  "colour-by": colourBy,
  "order-from": countOrderFrom,
};

/** Those that no button shows. */
export const KEYS = {
  ArrowDown: () => stepBy(1),
  ArrowUp: () => stepBy(-1),
  PageDown: () => stepBy(slices.slab.stop - slices.slab.start),
  PageUp: () => stepBy(slices.slab.start - slices.slab.stop),
  ArrowRight: () => thicken(1),
  "]": () => thicken(1),
  ArrowLeft: () => thicken(-1),
  "[": () => thicken(-1),
  "+": () => slices.zoomBy(ZOOM_STEP),
  "=": () => slices.zoomBy(ZOOM_STEP),
  "-": () => slices.zoomBy(1 / ZOOM_STEP),
  l: () => slices.set({ layer: DATA.layers[(DATA.layers.indexOf(slices.layer) + 1) % DATA.layers.length] }),
  c: () => {
    const { options, selectedIndex } = $("#colour-by");
    colourBy(options[(selectedIndex + 1) % options.length].value);
  },
  Enter: confirmPending,
  Delete: BUTTONS.delete,
  Backspace: () => isSketching() && takeBackPoint(),
  Escape: () => {
    store.selected = [];
    forgetLastEdit();
    chooseTool("select");
  },
};

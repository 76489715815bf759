// What the user does on the review page: the queue, the tools, the buttons and the keys.
"use strict";

const LONGEST_DARK_UM = 40;  // The queue's gaps are shorter.

// The queue.

async function loadQueue() {
  const { revision } = state, reply = await ask("/queue", { query: `rows=${queueRows}` });
  if (revision !== state.revision) return;
  queue = reply.doubts;
  for (const [name, values] of Object.entries(reply.columns)) {
    reply.columns.segment_id.forEach((id, row) => { segments.get(id)[name] = values[row]; });
  }
  showState();
  $("#queue").dataset.more = reply.count > queue.length;
  $("#doubt-count").textContent = reply.count ? reply.count.toLocaleString("en") : "none left";
  $("#queue ol").replaceChildren(...queue.map((own, index) => element("li", { onclick: () => inTurn(() => visit(index)) },
    element("b", {}, own.kind), element("span", {}, `segment ${own.segment_id}`), element("span", { className: "quiet" }, own.reason))));
  $("#queue").dataset.revision = revision;
  markDoubt();
}

function lengthenQueue() {
  if ($("#queue").dataset.more !== "true") return undefined;
  queueRows = queue.length + 200;
  return loadQueue();
}

function markDoubt() {
  Array.from($("#queue ol").children, (row, index) => row.setAttribute("aria-current", queue[index].segment_id === doubt?.segment_id));
}

function visit(index) {
  if (!queue[index] || !segments.has(queue[index].segment_id)) return;
  chooseTool("select");
  doubt = { ...queue[index], index };
  changed = [];
  selected = [doubt.segment_id];
  const keys = "X deletes it, A accepts it, D draws on, and N goes to the next.";
  say(doubt.partner_id === null ? keys : `Enter joins it to segment ${doubt.partner_id}. ${keys}`);
  markDoubt();
  $("#queue [aria-current=true]").scrollIntoView({ block: "nearest" });
  showState();
  lookAt(doubt.place_um, segments.get(doubt.segment_id));
}

/** Once a place is dealt with, the next has moved up into its row. */
async function step(direction) {
  if (Number($("#queue").dataset.revision) !== state.revision) await loadQueue();
  const at = queue.findIndex((own) => own.segment_id === doubt?.segment_id);
  const index = at >= 0 ? at + direction : (doubt?.index ?? 0) + Math.min(direction, 0);
  if (index >= queue.length) await lengthenQueue();
  visit(Math.max(0, Math.min(queue.length - 1, index)));
}

// The tools.

function chooseTool(name) {
  tool = name;
  if (tool === "join") selected = [];  // Or the first click would join to whatever the last edit left selected.
  sketch = { places: [], route: [] };
  pressOnly("#tools", tool);
  slices.canvas.style.cursor = tool === "select" ? "" : "crosshair";
  say();
  slices.paint();
  showState();
}

async function clickSegment(segment, adding) {
  const id = segment?.segment_id;
  changed = [];
  if (tool === "join" && segment && selected.length === 1 && selected[0] !== id) return join(selected[0], id);
  const others = adding ? selected.filter((own) => own !== id) : [];
  selected = segment && !(adding && selected.includes(id)) ? [...others, id] : others;
  say(tool === "join" && segment ? `Click the segment to join to segment ${id}.` : undefined);
  return show();
}

/** A long way through the dark is more often a slip than a vessel, so it is shown first. */
async function join(a, b, isConfirmed) {
  const way = isConfirmed || await ask("/joining", { body: { a, b, on: slices.layer } });
  chooseTool("select");
  if (!(way.dark_um > LONGEST_DARK_UM)) return edit("join", [a, b], { on: slices.layer });
  sketch = { places: [], route: way.points, joins: [a, b] };
  say(`This join runs ${Math.round(way.dark_um)} µm through dark tissue. Enter makes it, and Esc cancels.`, "error");
  return slices.paint();
}

async function clickSlice({ offsetX, offsetY, shiftKey }) {
  const onView = isPressed("#show-graph") ? segments.values() : [];
  const picked = slices.pick(onView, offsetX, offsetY, tool === "draw" ? 5 : 10), point = slices.pointAt(offsetX, offsetY);
  if (tool !== "draw") {
    await slices.set({ cursor: picked?.point ?? point });
    return clickSegment(picked?.segment, shiftKey);
  }
  const place = picked?.point ?? (await ask("/locate", { body: { ...slices.slab, layer: slices.layer, point } })).point;
  const isRepeat = sketch.places.length && place.every((value, axis) => Math.abs(value - sketch.places.at(-1)[axis]) < DATA.spacing[axis]);
  return isRepeat ? undefined : sketchThrough([...sketch.places, place]);
}

async function sketchThrough(places) {
  sketch = { places, route: [] };
  try {
    if (places.length > 1) sketch.route = (await ask("/route", { body: { points_um: places, on: slices.layer } })).points;
    say();
  } finally {
    slices.paint();
  }
}

async function confirmPending() {
  if (sketch.joins) {
    await join(...sketch.joins, true);
  } else if (tool === "draw" && sketch.places.length > 1) {
    await edit("draw", [sketch.places], { on: slices.layer });
    sketch = { places: [], route: [] };
    slices.paint();
  } else if (tool === "select" && String(selected) === String(doubt?.segment_id) && doubt.partner_id !== null) {
    await join(doubt.segment_id, doubt.partner_id);
  }
}

function takeBackPoint() { return sketchThrough(sketch.places.slice(0, -1)); }

function editSelected(name, flag) {
  if (!selected.length) return undefined;
  return edit(name, selected, flag ? { value: !selected.every((id) => segments.get(id)[flag]) } : {});
}

// Buttons and keys.

function isPressed(selector) { return $(selector).getAttribute("aria-pressed") === "true"; }
function toggle(selector) { $(selector).setAttribute("aria-pressed", !isPressed(selector)); }
function pressOnly(group, value) {
  for (const button of $(group).children) button.setAttribute("aria-pressed", button.value === value);
}

function thicken(steps) {
  const index = THICKNESSES_UM.indexOf(slices.thicknessUm) + steps;
  if (index in THICKNESSES_UM) slices.set({ thicknessUm: THICKNESSES_UM[index] });
}

// By the id of a button or of its group.
const BUTTONS = {
  tools: (name) => name === "join" && selected.length === 2 ? join(...selected) : chooseTool(name),
  delete: () => editSelected("delete"),
  penetrating: () => editSelected("mark_penetrating", "penetrating"),
  accept: () => editSelected("accept", "accepted"),
  undo: () => sketch.places.length ? takeBackPoint() : state.edits && edit("undo"),
  redo: () => state.undone && edit("redo"),
  update: () => void remakeTables(),
  report: () => { open(address("/report"), "_blank", "noopener"); remakeTables(); },
  help: () => $("dialog").showModal(),
  axes: (axis) => slices.set({ axis: Number(axis) }),
  layers: (layer) => slices.set({ layer }),
  "show-graph": () => { toggle("#show-graph"); slices.paint(); },
  "show-mask": () => { toggle("#show-mask"); slices.set({ tint: isPressed("#show-mask") }); },
  fit: () => slices.set({ zoom: 0 }),
  whole: () => { toggle("#whole"); showScene(); },
  next: () => step(1),
  previous: () => step(-1),
};

const KEYS = {
  ArrowDown: () => void slices.goTo(slices.index + 1),
  ArrowUp: () => void slices.goTo(slices.index - 1),
  PageDown: () => void slices.goTo(slices.index + slices.slab.stop - slices.slab.start),
  PageUp: () => void slices.goTo(slices.index - slices.slab.stop + slices.slab.start),
  ArrowRight: () => thicken(1), "]": () => thicken(1), ArrowLeft: () => thicken(-1), "[": () => thicken(-1),
  "+": () => slices.zoomBy(1.4), "=": () => slices.zoomBy(1.4), "-": () => slices.zoomBy(1 / 1.4),
  l: () => slices.set({ layer: DATA.layers[(DATA.layers.indexOf(slices.layer) + 1) % DATA.layers.length] }),
  Enter: confirmPending,
  Delete: BUTTONS.delete,
  Backspace: () => sketch.places.length && takeBackPoint(),
  Escape: () => { selected = []; changed = []; chooseTool("select"); show(); },
};

const slices = new Slices($("#slice"), {
  load: (query) => ask("/slab", { query }), overlay, onMove: showView, onError: complain,
  onClick: (event) => inTurn(() => clickSlice(event)),
});
const scene = new Scene($(".scene"), {
  whereElse: "All tools work on the slices without it.",
  onClick: (segment, point) => inTurn(() => {
    slices.set({ cursor: point, centre: [...point] });
    return segments.has(segment.segment_id) && clickSegment(segment);
  }),
});

$("#layers").append(...DATA.layers.map((value) => element("button", { value }, value)));
$("#thickness").append(...THICKNESSES_UM.map((value) => new Option(value ? `${value} µm` : "1 slice", value)));
$("#legend").append(...Object.entries(COLOURS).flatMap(([name, colour]) => [element("i", { style: `background:${colour}` }), name]));
for (const button of document.querySelectorAll("header button, main button:not(.plot *)")) {
  const action = () => BUTTONS[button.id || button.parentNode.id](button.value);
  button.addEventListener("click", (event) => {
    if (event.detail) button.blur();  // After a mouse click, Enter should add the sketch and not press this again.
    inTurn(action);
  });
  if (button.dataset.key) KEYS[button.dataset.key] = action;
}
$("#slice").addEventListener("dblclick", () => tool === "draw" && inTurn(confirmPending));
$("#position").addEventListener("input", ({ target }) => slices.goTo(target.valueAsNumber));
$("#brightness").addEventListener("input", ({ target }) => slices.set({ gain: target.valueAsNumber }));
$("#thickness").addEventListener("change", ({ target }) => { slices.set({ thicknessUm: Number(target.value) }); target.blur(); });
$("#order-from").addEventListener("change", ({ target }) => { const { value } = target; inTurn(() => edit("count_order_from", [value]).finally(showState)); target.blur(); });
$("#queue ol").addEventListener("scroll", ({ target }) => {
  if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight && queueRows <= queue.length) lengthenQueue()?.catch(complain);
});
addEventListener("keydown", (event) => {
  let key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.ctrlKey || event.metaKey) key = { z: event.shiftKey ? "y" : "z", y: "y", s: "u" }[key];
  const belongsToControl = event.target.matches("select") || (key === "Enter" && event.target.matches("button"));
  if (!(key in KEYS) || event.altKey || belongsToControl || $("dialog").open) return;
  event.preventDefault();
  inTurn(KEYS[key]);
});
addEventListener("pagehide", () => state.saved || navigator.sendBeacon(address("/save")));

update([], unpackGraph(DATA.graph));
showState();
Promise.all([slices.set({ revision: state.revision }), loadQueue()]).then(() => { document.body.dataset.ready = true; }, complain);

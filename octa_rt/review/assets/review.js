// The review page: its tools, its queue and its keys. The server holds the graph, and this a copy to draw.
"use strict";

const COLOURS = { vessel: "#2fd0b0", penetrating: "#e879f9", drawn: "#6aa9ff", selected: "#ffe14d", "dead end": "#ff7a45" };
const PALETTE = Object.values(COLOURS), [VESSEL, PENETRATING, DRAWN, SELECTED, DEAD_END] = PALETTE.keys();
const THICKNESSES_UM = [0, 10, 20, 30, 50, 75, 100, 150];
const NEIGHBOURHOOD_UM = 42 * Math.cbrt(DATA.spacing.reduce((a, b) => a * b));
const IDLE_MS = 10000;
const HINTS = {
  select: "",
  join: "Click the two segments to join.",
  draw: "Click along the vessel. Enter or a double click adds it, and Esc cancels.",
};

const $ = (selector) => document.querySelector(selector);
const segments = new Map(), degrees = new Map();
let state = DATA.state, tool = "select", selected = [], sketch = { places: [], route: [] };
let queue = [], doubt, lastTurn = Promise.resolve(), idleTimer, sceneTimer, sceneCentre;

// The server.

const address = (path, query = "") => `${path}${location.search}&${query}`;

async function ask(path, { query, body } = {}) {
  const response = await fetch(address(path, query), body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("octa-rt review has stopped. The edits so far are saved: start it again to go on.");
  });
  if (response.headers.get("Content-Type") !== "application/json") return response.arrayBuffer();
  const reply = await response.json();
  if (reply.error) throw new Error(reply.error);
  return reply;
}

/** Runs `action` after those before it, so that quick keys act on what the last one left. */
function inTurn(action) {
  return lastTurn = lastTurn.then(action).catch(complain);
}

async function edit(name, values = [], options = {}) {
  const reply = await ask("/edit", { body: { edit: name, arguments: values, options, revision: state.revision } });
  const added = unpackGraph(reply.added);
  update(reply.removed, added);
  selected = name === "delete" ? [] : added.map((segment) => segment.segment_id);
  state = reply.state;
  say();
  show();
  clearTimeout(idleTimer);
  idleTimer = setTimeout(remakeTables, IDLE_MS);
  loadQueue().catch(complain);
}

async function remakeTables() {
  if (state.saved) return;
  $("#saved").textContent = "Updating the tables…";
  const reply = await ask("/save", { body: {} }).catch(complain);
  if (reply?.state.revision === state.revision) state = reply.state;
  showState();
}

function update(removed, added) {
  const count = ({ node_a, node_b }, step) => [node_a, node_b].forEach((node) => degrees.set(node, (degrees.get(node) ?? 0) + step));
  for (const id of removed) {
    count(segments.get(id), -1);
    segments.delete(id);
  }
  for (const segment of added) {
    count(segment, 1);
    segments.set(segment.segment_id, segment);
  }
}

// Showing.

function say(text = HINTS[tool], className = "") { Object.assign($("#message"), { textContent: text, className }); }
function complain(error) { say(error.message, "error"); }

function shade(segment) {
  return selected.includes(segment.segment_id) ? SELECTED : segment.penetrating ? PENETRATING : segment.drawn ? DRAWN : VESSEL;
}

function overlay(context) {
  const project = slices.projector, paths = PALETTE.map(() => new Path2D()), faint = new Path2D();
  const { clientWidth, clientHeight } = slices.canvas, fine = slices.scale * DATA.spacing[2] < 3;
  const ring = (path, [x, y], radius) => { path.moveTo(x + radius, y); path.arc(x, y, radius, 0, 7); };
  const whole = (path, points) => { for (let at = 0; at < points.length; at += 3) path[at ? "lineTo" : "moveTo"](...project(points, at)); };
  for (const segment of isPressed("#show-graph") ? segments.values() : []) {
    const path = paths[shade(segment)], { points, node_a, node_b, face_a, face_b } = segment;
    let last;
    if (path === paths[SELECTED]) whole(faint, points);
    slices.links(points, (from, to, at) => {
      if (Math.abs(to[0] - clientWidth / 2) > clientWidth || Math.abs(to[1] - clientHeight / 2) > clientHeight) return;
      if (last !== at - 3) path.moveTo(...from);
      path.lineTo(...to);
      last = at;
      if (at === 3 && !face_a && degrees.get(node_a) === 1) ring(paths[DEAD_END], from, fine ? 2.5 : 4);
      if (at === points.length - 3 && !face_b && degrees.get(node_b) === 1) ring(paths[DEAD_END], to, fine ? 2.5 : 4);
    }, project);
  }
  whole(paths[DRAWN], sketch.route);
  for (const place of sketch.places) ring(paths[DRAWN], project(place), 4);
  if (doubt && isPressed("#show-graph")) ring(faint, project(doubt.place_um), 22);
  Object.assign(context, { strokeStyle: COLOURS.selected, lineWidth: 1.2 }).setLineDash([4, 4]);
  context.stroke(faint);
  context.setLineDash([]);
  paths.forEach((path, index) => {
    // Lines of one pixel are drawn many times faster, which counts when the whole slice is on view.
    context.lineWidth = index === SELECTED ? 3 : fine ? 1 : 2;
    context.strokeStyle = PALETTE[index];
    context.stroke(path);
  });
}

function show() {
  slices.paint();
  showState();
  showScene();
}

function showState() {
  const chosen = selected.map((id) => segments.get(id));
  for (const name of ["delete", "penetrating", "accept"]) $(`#${name}`).disabled = !chosen.length;
  $("#undo").disabled = !state.edits;
  $("#redo").disabled = !state.undone;
  $("#update").disabled = state.saved;
  $("#order-from").value = state.order_from;
  $("#saved").textContent = `${segments.size.toLocaleString("en")} segments · ${state.edits} edit${state.edits === 1 ? "" : "s"} saved`;
  const [first] = chosen, marks = ["penetrating", "drawn", "accepted"].filter((name) => chosen.length === 1 && first[name]);
  const title = element("h2", {}, `Segment${chosen.length > 1 ? "s" : ""} ${selected.join(", ")} `, element("span", { className: "quiet" }, marks.join(", ")));
  const prompt = element("span", { className: "quiet" }, "Click a segment in either view, or press N for the worst doubtful place.");
  $("#selection").replaceChildren(...(first ? [title, chosen.length === 1 ? valuesOf(first) : ""] : [prompt]));
  document.body.dataset.revision = state.revision;
}

function showView() {
  const { axis, index, range: [near, far] } = slices, half = DATA.spacing[axis] / 2;
  Object.assign($("#position"), { max: DATA.shape[axis] - 1, value: index });
  $("#thickness").value = slices.thicknessUm;
  const span = [...new Set([near + half, far - half].map(Math.round))].join("–");
  $("#where").textContent = `${"zyx"[axis]} ${span} µm · slice ${index + 1} of ${DATA.shape[axis]}`;
  pressOnly("#axes", String(axis));
  pressOnly("#layers", slices.layer);
  if (!isPressed("#whole") && slices.middle.some((value, own) => !(Math.abs(value - sceneCentre?.[own]) < NEIGHBOURHOOD_UM / 2))) {
    showScene(slices.middle);
  } else if (sceneTimer) showScene();
}

/** Once the user pauses, since the slice must never wait for it. */
function showScene(centre) {
  sceneCentre = centre ?? sceneCentre;
  clearTimeout(sceneTimer);
  sceneTimer = setTimeout(() => {
    sceneTimer = undefined;
    const reach = isPressed("#whole") ? Infinity : NEIGHBOURHOOD_UM;
    const box = slices.box.map(([low, high], axis) => {
      const start = Math.max(low, Math.min(sceneCentre[axis] - reach, high - 2 * reach));
      return [start, Math.min(high, start + 2 * reach)];
    });
    const within = (points, at) => box.every(([low, high], axis) => points[at + axis] >= low && points[at + axis] <= high);
    const near = Array.from(segments.values()).filter(({ points }) => points.some((_, at) => at % 12 === 0 && within(points, at)));
    scene.draw(near, PALETTE, shade, box, { eye: 1.3, marker: doubt?.place_um, tubeLinks: 3000 }).catch(complain);
  }, isPressed("#whole") ? 500 : 200);
}

function lookAt(point) {
  showScene(Array.from(point));
  return slices.set({ centre: Array.from(point), zoom: Math.max(slices.scale, slices.canvas.clientHeight / (2.2 * NEIGHBOURHOOD_UM)) });
}

// The queue.

async function loadQueue() {
  const { revision } = state, reply = await ask("/queue");
  if (revision !== state.revision) return;
  queue = reply.doubts;
  $("#doubt-count").textContent = reply.count ? reply.count.toLocaleString("en") : "none left";
  $("#queue ol").replaceChildren(...queue.map((own, index) => element("li", { onclick: () => inTurn(() => visit(index)) },
    element("b", {}, own.kind), element("span", {}, `segment ${own.segment_id}`), element("span", { className: "quiet" }, own.reason))));
  $("#queue").dataset.revision = revision;
  markDoubt();
}

function markDoubt() {
  Array.from($("#queue ol").children, (row, index) => row.setAttribute("aria-current", queue[index].segment_id === doubt?.segment_id));
}

function visit(index) {
  if (!queue[index] || !segments.has(queue[index].segment_id)) return;
  chooseTool("select");
  doubt = { ...queue[index], index };
  selected = [doubt.segment_id];
  const keys = "X deletes it, A accepts it, D draws on, and N goes to the next.";
  say(doubt.partner_id === null ? keys : `Enter joins it to segment ${doubt.partner_id}. ${keys}`);
  markDoubt();
  $("#queue [aria-current=true]").scrollIntoView({ block: "nearest" });
  showState();
  lookAt(doubt.place_um);
}

/** Once a place is dealt with, the next has moved up into its row. */
async function step(direction) {
  if (Number($("#queue").dataset.revision) !== state.revision) await loadQueue();
  const at = queue.findIndex((own) => own.segment_id === doubt?.segment_id);
  const index = at >= 0 ? at + direction : (doubt?.index ?? 0) + Math.min(direction, 0);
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
  if (tool === "join" && segment && selected.length === 1 && selected[0] !== id) return join(selected[0], id);
  const others = adding ? selected.filter((own) => own !== id) : [];
  selected = segment && !(adding && selected.includes(id)) ? [...others, id] : others;
  say(tool === "join" && segment ? `Click the segment to join to segment ${id}.` : undefined);
  return show();
}

async function join(a, b) {
  await edit("join", [a, b], { on: slices.layer });
  chooseTool("select");
}

async function clickSlice({ offsetX, offsetY, shiftKey }) {
  const onView = isPressed("#show-graph") ? segments.values() : [];
  const picked = slices.pick(onView, offsetX, offsetY, tool === "draw" ? 5 : 10), point = slices.pointAt(offsetX, offsetY);
  if (tool !== "draw") {
    if (picked) showScene(picked.point);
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
  if (tool === "draw" && sketch.places.length > 1) {
    await edit("draw", [sketch.places], { on: slices.layer });
    await sketchThrough([]);
  } else if (tool === "select" && String(selected) === String(doubt?.segment_id) && doubt.partner_id !== null) {
    await join(doubt.segment_id, doubt.partner_id);
  }
}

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
  undo: () => state.edits && edit("undo"),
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
  Backspace: () => tool === "draw" ? sketchThrough(sketch.places.slice(0, -1)) : BUTTONS.delete(),
  Escape: () => { selected = []; chooseTool("select"); show(); },
};

const slices = new Slices($("#slice"), {
  load: (query) => ask("/slab", { query }), overlay, onMove: showView, onError: complain,
  onClick: (event) => inTurn(() => clickSlice(event)),
});
const scene = new Scene($(".scene"), {
  whereElse: "All tools work on the slices without it.",
  onClick: (segment) => inTurn(() => {
    if (tool === "select") slices.set({ centre: Array.from(segment.points.slice(3 * Math.floor(segment.points.length / 6)).slice(0, 3)) });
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
$("#order-from").addEventListener("change", ({ target }) => { const { value } = target; inTurn(() => edit("count_order_from", [value])); target.blur(); });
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
Promise.all([slices.set(), loadQueue()]).then(() => { document.body.dataset.ready = true; }, complain);

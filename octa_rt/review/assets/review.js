// The review page's state, and how it is shown. The server holds the graph, and this a copy to draw.
"use strict";

const COLOURS = { vessel: "#2fd0b0", penetrating: "#e879f9", drawn: "#6aa9ff", selected: "#ffe14d", changed: "#ffffff", "dead end": "#ff7a45" };
const PALETTE = Object.values(COLOURS), [VESSEL, PENETRATING, DRAWN, SELECTED, CHANGED, DEAD_END] = PALETTE.keys();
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
let state = DATA.state, tool = "select", selected = [], changed = [], sketch = { places: [], route: [] };
let queue = [], queueRows = 200, doubt, lastTurn = Promise.resolve(), idleTimer, sceneTimer, sceneCentre;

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
  const gone = reply.removed.map((id) => segments.get(id)), isReplay = name === "undo" || name === "redo";
  update(reply.removed, added);
  // An edit makes new segments of its neighbours too, which the next Delete must not take along.
  selected = reply.entry.edit === "mark" && !isReplay ? selected : [];
  changed = added.map((segment) => segment.segment_id);
  state = reply.state;
  say(`${{ undo: "Undone: ", redo: "Redone: " }[name] ?? "Done: "}${described(reply.entry)}.`);
  slices.set({ revision: state.revision });
  if (isReplay) lookAtEdit(reply.entry, [...added, ...gone]);
  show();
  clearTimeout(idleTimer);
  idleTimer = setTimeout(remakeTables, IDLE_MS);
  loadQueue().catch(complain);
}

function described({ edit: kind, segments: ids = [], attached, as: flag, value }) {
  const named = `segment${ids.length > 1 ? "s" : ""} ${ids.join(", ")}`;
  if (kind === "mark") return `${value ? "marking" : "unmarking"} ${named} as ${flag}`;
  if (kind === "join") return `joining segments ${attached.join(" and ")}`;
  return { delete: `deleting ${named}`, draw: "drawing a vessel", order_from: `counting the order from the ${value} vessels` }[kind];
}

function lookAtEdit({ segments: ids = [], points_um: line }, touched) {
  const points = line?.flat() ?? touched.find((segment) => segment.segment_id === ids[0])?.points;
  if (!points) return;
  const middle = 3 * Math.floor(points.length / 6), point = Array.from(points.slice(middle, middle + 3));
  const [near, far] = slices.range, isOnView = slices.frames(point) && point[slices.axis] >= near && point[slices.axis] <= far;
  if (!isOnView) lookAt(point, { points });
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
  if (selected.includes(segment.segment_id)) return SELECTED;
  return changed.includes(segment.segment_id) ? CHANGED : segment.penetrating ? PENETRATING : segment.drawn ? DRAWN : VESSEL;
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
  if (chosen.length === 1 && first.vessel_class && !marks.includes(first.vessel_class)) marks.unshift(first.vessel_class);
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
  const hasLeft = slices.cursor.some((value, own) => !(Math.abs(value - sceneCentre?.[own]) < NEIGHBOURHOOD_UM / 2));
  showScene(hasLeft ? [...slices.cursor] : undefined);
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
    scene.draw(near, PALETTE, shade, box, { eye: 1.3, marker: slices.cursor, tubeLinks: 3000 }).catch(complain);
  }, isPressed("#whole") ? 500 : 200);
}

/** En face, unless the segment runs steeply there and would be seen end on. */
function lookAt(point, { points }) {
  const spans = [0, 1, 2].map((axis) => {
    const near = points.filter((_, at) => at % 3 === axis && Math.hypot(...point.map((value, own) => value - points[at - axis + own])) < 15);
    return Math.max(...near) - Math.min(...near);
  });
  const axis = spans[0] > Math.hypot(spans[1], spans[2]) ? (spans[1] <= spans[2] ? 1 : 2) : 0;
  showScene([...point]);
  return slices.set({ axis, cursor: [...point], zoom: Math.max(slices.scale, slices.canvas.clientHeight / (2.2 * NEIGHBOURHOOD_UM)) });
}

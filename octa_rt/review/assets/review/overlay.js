// What is drawn over the slices: the graph, the FAZ, the user's sketch, the cursor and the scale bar.
import { CHANGED, DEAD_END, FAZ, SELECTED, SKETCH } from "review/palette.js";
import { degrees, segments, store } from "review/store.js";
import { DATA } from "shared/data.js";
import { $, isPressed } from "shared/dom.js";

const LONGEST_BAR_PIXELS = 140;
const CASING = "#000000b0"; // Under a light line, which would not show on a bright vessel.

function addRing(path, [x, y], radius) {
  path.moveTo(x + radius, y);
  path.arc(x, y, radius, 0, 2 * Math.PI);
}

function addLine(path, points, project) {
  for (let at = 0; at < points.length; at += 3) path[at ? "lineTo" : "moveTo"](...project(points, at));
}

function stroke(context, path, strokeStyle, lineWidth, dashes = []) {
  Object.assign(context, { strokeStyle, lineWidth }).setLineDash(dashes);
  context.stroke(path);
}

export function paintOverlay(context, slices, colours) {
  if (isPressed($("#show-graph")) && store.tool !== "faz") paintGraph(context, slices, colours);
  const [faz, sketch, project] = [new Path2D(), new Path2D(), slices.projector];
  for (const outline of slices.axis === 0 ? store.state.faz : []) addLine(faz, outline, project);
  addLine(sketch, store.sketch.route, project);
  for (const place of store.sketch.places) addRing(sketch, project(place), 4);
  stroke(context, faz, FAZ, 2);
  stroke(context, sketch, SKETCH, 2);
  paintCursor(context, project(slices.cursor));
  paintScaleBar(context, slices.scale, slices.canvas.clientHeight - 20);
}

function paintGraph(context, slices, { palette, shade, bold }) {
  const {
    projector: project,
    canvas: { clientWidth, clientHeight },
  } = slices;
  const paths = palette.map(() => new Path2D()); // The last two are the changed and the selected segments.
  const [faint, deadEnds, erased] = [new Path2D(), new Path2D(), new Path2D()];
  // Lines of one pixel are drawn many times faster, which counts when the whole slice is on view.
  const [width, radius] = slices.scale * DATA.spacing[2] < 3 ? [1, 2.5] : [2, 4];
  for (const segment of segments.values()) {
    const [path, { points, node_a, node_b, face_a, face_b }] = [paths[shade(segment)], segment];
    let last;
    if (path === paths.at(-1)) addLine(faint, points, project);
    const addLink = (from, to, at) => {
      if (Math.abs(to[0] - clientWidth / 2) > clientWidth || Math.abs(to[1] - clientHeight / 2) > clientHeight) return;
      if (last !== at - 3) path.moveTo(...from);
      path.lineTo(...to);
      last = at;
      if (at === 3 && !face_a && degrees.get(node_a) === 1) addRing(deadEnds, from, radius);
      if (at === points.length - 3 && !face_b && degrees.get(node_b) === 1) addRing(deadEnds, to, radius);
    };
    slices.links(points, addLink, project);
  }
  if (store.doubt) addRing(faint, project(store.doubt.place_um), 22);
  stroke(context, faint, SELECTED, 1.2, [4, 4]);
  for (const points of store.erased) addLine(erased, points, project);
  stroke(context, erased, CASING, 4);
  stroke(context, erased, CHANGED, 2, [3, 4]);
  for (const [index, path] of paths.entries()) {
    const lineWidth = bold.includes(index) ? 3 : width;
    if (index >= paths.length - 2) stroke(context, path, CASING, lineWidth + 2);
    stroke(context, path, palette[index], lineWidth);
  }
  // A retina has so many that from afar they would hide it.
  if (!DATA.is_eye || width > 1) stroke(context, deadEnds, DEAD_END, width);
}

function paintCursor(context, [left, top]) {
  context.fillStyle = "#ffffffb0";
  for (const gap of [-14, 6]) {
    context.fillRect(left + gap, top - 0.5, 8, 1);
    context.fillRect(left - 0.5, top + gap, 1, 8);
  }
}

function paintScaleBar(context, scale, top) {
  const most = LONGEST_BAR_PIXELS / scale;
  const power = 10 ** Math.floor(Math.log10(most));
  const length = power * [5, 2, 1].find((factor) => factor * power <= most);
  context.fillStyle = "#151b24e0";
  context.fillRect(10, top - 20, Math.max(length * scale, 48) + 16, 30);
  context.fillStyle = "#fff";
  context.fillRect(18, top, length * scale, 3);
  context.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  context.fillText(`${length} µm`, 18, top - 5);
}

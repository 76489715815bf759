// The slices and the 3D view, which show one cursor.
import { complain } from "review/messages.js";
import { paintOverlay } from "review/overlay.js";
import { colours } from "review/palette.js";
import { ask } from "review/server.js";
import { Slices } from "review/slices.js";
import { segments } from "review/store.js";
import { DATA } from "shared/data.js";
import { $, isPressed, pressOnly } from "shared/dom.js";
import { Scene } from "shared/scene.js";

/** How far the 3D view reaches from the cursor. */
const NEIGHBOURHOOD_UM = 42 * Math.cbrt(DATA.spacing[DATA.is_flat ? 1 : 0] * DATA.spacing[1] * DATA.spacing[2]);
/** A segment's steepness is judged within this distance of a place. */
const NEARBY_UM = 15;

let [shades, sceneTimer, sceneCentre] = [colours(), undefined, undefined];

export const scene = DATA.is_flat ? undefined : new Scene($(".scene"), "All tools work on the slices without it.");
export const slices = new Slices($("#slice"), {
  load: (query) => ask("/slab", { query }),
  overlay: (context) => paintOverlay(context, slices, shades),
  onMove: showPlace,
  onError: complain,
});

/** After the graph, the selection or the colouring has changed. */
export function showGraph() {
  shades = colours();
  $(".legend").replaceChildren(...shades.legend);
  slices.paint();
  showScene();
}

function showPlace() {
  const {
    axis,
    index,
    sliceCount,
    range: [near, far],
  } = slices;
  const half = DATA.spacing[axis] / 2;
  const span = [...new Set([near + half, far - half].map(Math.round))].join("–");
  Object.assign($("#position"), { max: sliceCount - 1, value: index });
  $("#thickness").value = slices.thicknessUm;
  $("#where").textContent = `${"zyx"[axis]} ${span} µm · slice ${index + 1} of ${sliceCount}`;
  pressOnly($("#axes"), String(axis));
  pressOnly($("#layers"), slices.layer);
  const hasLeft = slices.cursor.some((value, own) => !(Math.abs(value - sceneCentre?.[own]) < NEIGHBOURHOOD_UM / 2));
  showScene(hasLeft ? [...slices.cursor] : undefined);
}

/** Once the user pauses, since the slice must never wait for it. */
function showScene(centre = sceneCentre) {
  sceneCentre = centre;
  clearTimeout(sceneTimer);
  if (scene && centre) sceneTimer = setTimeout(drawScene, isPressed($("#whole")) ? 500 : 200);
}

function drawScene() {
  const reach = isPressed($("#whole")) ? Infinity : NEIGHBOURHOOD_UM;
  const box = slices.box.map(([low, high], axis) => {
    const start = Math.max(low, Math.min(sceneCentre[axis] - reach, high - 2 * reach));
    return [start, Math.min(high, start + 2 * reach)];
  });
  const within = (points, at) =>
    box.every(([low, high], axis) => points[at + axis] >= low && points[at + axis] <= high);
  const near = [...segments.values()].filter(({ points }) =>
    points.some((_, at) => at % 12 === 0 && within(points, at)),
  );
  scene.draw(near, shades, box, { eye: 1.3, marker: slices.cursor, tubeLinks: 3000 }).catch(complain);
}

/** Goes to a `point` of a line of flat `points`: en face, unless it runs steeply there and would be seen end on. */
export function lookAt(point, points) {
  const isNear = (at) => Math.hypot(...point.map((value, axis) => value - points[at + axis])) < NEARBY_UM;
  const spans = [0, 1, 2].map((axis) => {
    const near = points.filter((_, at) => at % 3 === axis && isNear(at - axis));
    return near.length && Math.max(...near) - Math.min(...near);
  });
  const side = spans[1] <= spans[2] ? 1 : 2;
  const zoom = Math.max(slices.scale, slices.canvas.clientHeight / (2.2 * NEIGHBOURHOOD_UM));
  showScene([...point]);
  return slices.set({ axis: spans[0] > Math.hypot(spans[1], spans[2]) ? side : 0, cursor: [...point], zoom });
}

// The graph from a fixed viewpoint: for a single image, without WebGL, and on paper, where WebGL comes out black.
import { DATA } from "shared/data.js";
import { isSheet } from "shared/scene.js";

const [WIDTH, HEIGHT] = [1600, 1200];
const PICK_PIXELS = 14;
const [TURN, TILT] = DATA.is_flat || isSheet(DATA.box) ? [0, Math.PI / 2] : [0.45, 0.5];

/** To right, down and towards the viewer, in µm from the middle. */
function project(points, at) {
  const [z, y, x] = DATA.box.map(([low, high], axis) => points[at + axis] - (low + high) / 2);
  const right = x * Math.cos(TURN) - y * Math.sin(TURN);
  const front = x * Math.sin(TURN) + y * Math.cos(TURN);
  return [right, front * Math.sin(TILT) + z * Math.cos(TILT), front * Math.cos(TILT) - z * Math.sin(TILT)];
}

/** Pixels of the canvas in a µm. */
function scaleToFit() {
  const corners = [0, 1, 2, 3].map((n) => project([DATA.box[0][1], DATA.box[1][n & 1], DATA.box[2][n >> 1]], 0));
  const [width, height] = [0, 1].map((axis) => 2 * Math.max(...corners.map((corner) => Math.abs(corner[axis]))));
  return 0.94 * Math.min(WIDTH / width, HEIGHT / height);
}

export function drawStill(canvas, segments, { palette, shade }) {
  const context = Object.assign(canvas, { width: WIDTH, height: HEIGHT }).getContext("2d");
  const scale = scaleToFit();
  Object.assign(context, { fillStyle: "#0d1219" }).fillRect(0, 0, WIDTH, HEIGHT);
  context.setTransform(scale, 0, 0, scale, WIDTH / 2, HEIGHT / 2);
  for (const segment of segments.toSorted((a, b) => project(a.points, 0)[2] - project(b.points, 0)[2])) {
    const lineWidth = Math.max(segment.diameter_um || 0, 1.5 / scale);
    Object.assign(context, {
      strokeStyle: palette[shade(segment)],
      lineWidth,
      lineCap: "round",
      lineJoin: "round",
    }).beginPath();
    for (let at = 0; at < segment.points.length; at += 3) context.lineTo(...project(segment.points, at).slice(0, 2));
    context.stroke();
  }
}

/** The segment under the pointer of an event on the canvas, which is fitted into its element. */
export function segmentUnder({ target, offsetX, offsetY }, segments) {
  const scale = scaleToFit() * Math.min(target.clientWidth / WIDTH, target.clientHeight / HEIGHT);
  const [left, top] = [offsetX - target.clientWidth / 2, offsetY - target.clientHeight / 2];
  let [reach, found] = [PICK_PIXELS, undefined];
  for (const segment of segments) {
    for (let at = 0; at < segment.points.length; at += 3) {
      const [right, down] = project(segment.points, at);
      const distance = Math.hypot(scale * right - left, scale * down - top);
      if (distance < reach) [reach, found] = [distance, segment];
    }
  }
  return found;
}

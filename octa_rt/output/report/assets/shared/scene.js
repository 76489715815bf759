// The graph in 3D, for the report and the review page. Points are (z, y, x) in µm.
import { element } from "shared/dom.js";
import { tipOver } from "shared/segments.js";
import { lineTrace, markerTrace, tubeTrace } from "shared/traces.js";

const CONFIG = {
  displaylogo: false,
  responsive: true,
  modeBarButtons: [["resetCameraLastSave3d", "toImage"]],
  toImageButtonOptions: { filename: "graph", scale: 2 },
};
const DRAG_PIXELS = 4;

/** Thick segments are tubes of their true diameter. Past a budget the rest are lines, which cost far less. */
export class Scene {
  /** `whereElse` tells a user without WebGL what they miss. */
  constructor(container, whereElse) {
    this.plot = element("div", { className: "plot" });
    this.onClick = () => {};
    this.works = Boolean(document.createElement("canvas").getContext("webgl"));
    const notice = `The 3D view needs WebGL, which this browser has turned off. Turn on hardware acceleration in its
      settings, or use another browser. ${whereElse}`;
    container.prepend(this.works ? this.plot : element("p", { className: "no-webgl" }, notice));
  }

  /** `shade(segment)` is an index into `palette`. `box` holds the [low, high] of z, y and x. */
  async draw(segments, { palette, shade }, box, { eye = 1.1, marker, tubeLinks = 12000 } = {}) {
    if (!this.works) return;
    const [tubes, lines] = [[], palette.map(() => [])];
    let links = 0;
    for (const segment of segments.toSorted((a, b) => (b.diameter_um || 0) - (a.diameter_um || 0))) {
      links += segment.points.length / 3;
      (links <= tubeLinks ? tubes : lines[shade(segment)]).push(segment);
    }
    const parts = lines.flatMap((group, index) => (group.length ? [lineTrace(group, palette[index])] : []));
    if (tubes.length) parts.push(tubeTrace(tubes, palette, shade));
    parts.push(markerTrace(marker));
    this.owners = parts.map((part) => part.owners);
    const isFirst = !this.plot.on;
    await Plotly.react(
      this.plot,
      parts.map((part) => part.trace),
      layout(box, eye),
      CONFIG,
    );
    if (isFirst) this.listen();
    this.plot.dataset.segments = segments.length;
  }

  listen() {
    const showTip = tipOver(this.plot);
    let hovered, hoveredAt, pressedAt;
    const hover = (segment) => {
      if (segment !== hovered) showTip(segment);
      hovered = segment;
    };
    this.plot.on("plotly_hover", ({ points: [point] }) => {
      hoveredAt = [point.z, point.y, point.x];
      hover(this.owners[point.curveNumber]?.[point.pointNumber]);
    });
    this.plot.on("plotly_unhover", () => hover());
    this.plot.addEventListener("pointerleave", () => hover());
    // Plotly's own click event also fires when a drag begins on a segment.
    this.plot.addEventListener("pointerdown", (event) => {
      pressedAt = [event.clientX, event.clientY];
    });
    this.plot.addEventListener("pointerup", ({ clientX, clientY }) => {
      const isClick = pressedAt && Math.hypot(clientX - pressedAt[0], clientY - pressedAt[1]) < DRAG_PIXELS;
      if (hovered && isClick) this.onClick(hovered, hoveredAt);
    });
  }
}

/** A retina is best seen from above, and a block of cortex from the side. */
export function isSheet(box) {
  const sizes = box.map(([low, high]) => high - low);
  return sizes[0] < 0.3 * Math.max(...sizes);
}

function layout(box, eye) {
  const [z, y, x] = box.map(([low, high]) => high - low);
  const longest = Math.max(z, y, x);
  const [eyeX, eyeY, eyeZ] = isSheet(box) ? [0.15, -0.75, 0.85] : [0.75, -1.45, 0.85];
  const style = {
    nticks: 5,
    tickfont: { size: 11 },
    color: "#8b9aac",
    gridcolor: "#263140",
    zeroline: false,
    showspikes: false,
  };
  const axis = (text, range) => ({ title: { text, font: { size: 12 } }, range, ...style });
  return {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    paper_bgcolor: "#0d1219",
    showlegend: false,
    uirevision: "kept",
    font: { family: getComputedStyle(document.body).fontFamily },
    scene: {
      // Both y and z run backwards, so that from above the graph lies as in the en-face pictures.
      xaxis: axis("x (µm)", box[2]),
      yaxis: axis("y (µm)", box[1].toReversed()),
      zaxis: axis("z (µm)", box[0].toReversed()),
      aspectmode: "manual",
      aspectratio: { x: x / longest, y: y / longest, z: z / longest },
      camera: { eye: { x: eyeX * eye, y: eyeY * eye, z: eyeZ * eye }, center: { x: 0, y: 0, z: -0.1 } },
    },
  };
}

// The graph in 3D, for the report and the review page. Points are (z, y, x) in µm.
"use strict";

/** The segments of what `pack_graph` packed, each with its `points` and its columns. */
function unpackGraph(packed) {
  const floats = (text) => {
    const binary = atob(text), bytes = new Uint8Array(binary.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
    return new Float32Array(bytes.buffer);
  };
  const points = floats(packed.points);
  const columns = Object.entries(packed.columns).map(([name, text]) => [name, floats(text)]);
  let start = 0;
  return Array.from(floats(packed.counts), (count, row) => {
    const segment = { points: points.subarray(start, start += 3 * count) };
    for (const [name, values] of columns) segment[name] = values[row];
    return segment;
  });
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shown(value) {
  return Number.isFinite(value) ? String(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3)) : "–";
}

function valuesOf(segment) {
  const rows = Object.entries(DATA.labels).filter(([name]) => name in segment).flatMap(([name, [label, unit]]) => {
    const value = segment[name];
    return [element("dt", {}, label), element("dd", {}, Number.isFinite(value) ? `${shown(value)} ${unit}` : "–")];
  });
  return element("dl", { className: "values" }, ...rows);
}

/** Thick segments are tubes of their true diameter. Past a budget the rest are lines, which cost far less. */
class Scene {
  static SIDES = 6;

  constructor(container, { onClick = () => {}, whereElse }) {
    this.plot = element("div", { className: "plot" });
    this.tip = element("div", { className: "tip", hidden: true });
    this.onClick = onClick;
    this.works = Boolean(document.createElement("canvas").getContext("webgl"));
    const notice = `The 3D view needs WebGL, which this browser has turned off. Turn on hardware acceleration in its
      settings, or use another browser. ${whereElse}`;
    container.prepend(this.works ? this.plot : element("p", { className: "no-webgl" }, notice), this.tip);
  }

  /** `shade(segment)` is an index into `palette`. `box` holds the [low, high] of z, y and x. */
  async draw(segments, palette, shade, box, { eye = 1.1, marker, tubeLinks = 12000 } = {}) {
    if (!this.works) return;
    const tubes = [], lines = palette.map(() => []);
    let links = 0;
    for (const segment of [...segments].sort((a, b) => (b.diameter_um || 0) - (a.diameter_um || 0))) {
      links += segment.points.length / 3;
      (links <= tubeLinks ? tubes : lines[shade(segment)]).push(segment);
    }
    const parts = lines.flatMap((group, index) => group.length ? [Scene.lines(group, palette[index])] : []);
    if (tubes.length) parts.push(Scene.tubes(tubes, palette, shade));
    parts.push(Scene.marker(marker));
    this.owners = parts.map((part) => part.owners);
    const first = !this.plot.on;
    await Plotly.react(this.plot, parts.map((part) => part.trace), Scene.layout(box, eye), {
      displaylogo: false, responsive: true, modeBarButtons: [["resetCameraLastSave3d", "toImage"]],
      toImageButtonOptions: { filename: "graph", scale: 2 },
    });
    if (first) this.listen();
    this.plot.dataset.segments = segments.length;
  }

  listen() {
    let hovered, hoveredAt, pressedAt;
    const leave = () => { hovered = undefined; this.tip.hidden = true; };
    this.plot.on("plotly_hover", ({ points: [point] }) => {
      const segment = this.owners[point.curveNumber]?.[point.pointNumber];
      hoveredAt = [point.z, point.y, point.x];
      if (!segment || segment === hovered) return;
      hovered = segment;
      this.tip.replaceChildren(element("b", {}, `Segment ${segment.segment_id}`), valuesOf(segment));
      this.tip.hidden = false;
    });
    this.plot.on("plotly_unhover", leave);
    this.plot.addEventListener("pointerleave", leave);
    this.plot.addEventListener("pointermove", ({ clientX, clientY }) => {
      this.tip.style.left = `${Math.min(clientX + 16, innerWidth - 200)}px`;
      this.tip.style.top = `${Math.min(clientY + 16, innerHeight - 190)}px`;
    });
    // Plotly's own click event also fires when a drag begins on a segment.
    this.plot.addEventListener("pointerdown", (event) => { pressedAt = [event.clientX, event.clientY]; });
    this.plot.addEventListener("pointerup", ({ clientX, clientY }) => {
      if (hovered && pressedAt && Math.hypot(clientX - pressedAt[0], clientY - pressedAt[1]) < 4) this.onClick(hovered, hoveredAt);
    });
  }

  static layout(box, eye) {
    const [z, y, x] = box.map(([low, high]) => high - low), longest = Math.max(z, y, x);
    // A retina is best seen from above, and a block of cortex from the side.
    const [eyeX, eyeY, eyeZ] = z < 0.3 * longest ? [0.15, -0.75, 0.85] : [0.75, -1.45, 0.85];
    const axis = (text, range) => ({
      title: { text, font: { size: 12 } }, range, nticks: 5, tickfont: { size: 11 }, color: "#8b9aac",
      gridcolor: "#263140", zeroline: false, showspikes: false,
    });
    return {
      margin: { l: 0, r: 0, t: 0, b: 0 }, paper_bgcolor: "#0d1219", showlegend: false, uirevision: "kept",
      font: { family: getComputedStyle(document.body).fontFamily },
      scene: {
        // Both y and z run backwards, so that from above the graph lies as in the en-face pictures.
        xaxis: axis("x (µm)", box[2]), yaxis: axis("y (µm)", [...box[1]].reverse()),
        zaxis: axis("z (µm)", [...box[0]].reverse()),
        aspectmode: "manual", aspectratio: { x: x / longest, y: y / longest, z: z / longest },
        camera: { eye: { x: eyeX * eye, y: eyeY * eye, z: eyeZ * eye }, center: { x: 0, y: 0, z: -0.1 } },
      },
    };
  }

  /** Also keeps the axes in view where there is no segment. */
  static marker(point) {
    const [z, y, x] = [0, 1, 2].map((axis) => point ? [point[axis]] : []);
    const marker = { size: 9, symbol: "circle-open", color: "#fff" };
    return { owners: [], trace: { type: "scatter3d", mode: "markers", x, y, z, marker, hoverinfo: "skip" } };
  }

  static lines(segments, color) {
    const x = [], y = [], z = [], owners = [];
    for (const segment of segments) {
      const p = segment.points;
      for (let i = 0; i <= p.length; i += 3) {  // One past the end, which breaks the line.
        z.push(p[i] ?? null); y.push(p[i + 1] ?? null); x.push(p[i + 2] ?? null);
        owners.push(segment);
      }
    }
    return { owners, trace: { type: "scatter3d", mode: "lines", x, y, z, line: { color, width: 3 }, hoverinfo: "none" } };
  }

  static tubes(segments, palette, shade) {
    const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
    const unit = (v) => { const length = Math.hypot(...v); return length > 1e-6 ? v.map((c) => c / length) : [1, 0, 0]; };
    const zyx = [[], [], []], i = [], j = [], k = [], intensity = [], owners = [], n = Scene.SIDES;
    for (const segment of segments) {
      const p = segment.points, radius = segment.diameter_um / 2 || 1;
      const level = (shade(segment) + 0.5) / palette.length, first = owners.length, tips = [];
      let u = [0.53, 0.31, 0.79];  // Carried from ring to ring, so that the tube does not twist.
      for (let at = 0; at < p.length; at += 3) {
        const before = Math.max(at - 3, 0), after = Math.min(at + 3, p.length - 3);
        const along = unit([0, 1, 2].map((c) => p[after + c] - p[before + c])), v = unit(cross(along, u));
        u = cross(v, along);
        const ring = owners.length;
        for (let side = 0; side < n; side++) {
          const angle = 2 * Math.PI * side / n, here = ring + side, next = ring + (side + 1) % n;
          for (let c = 0; c < 3; c++) zyx[c].push(p[at + c] + radius * (Math.cos(angle) * u[c] + Math.sin(angle) * v[c]));
          intensity.push(level);
          owners.push(segment);
          if (at) { i.push(here - n, next - n); j.push(here, here); k.push(next - n, next); }
        }
        if (at > 0 && at < p.length - 3) continue;
        for (let c = 0; c < 3; c++) tips.push(p[at + c] + (at ? 0.7 : -0.7) * radius * along[c]);
      }
      // A blunt cone closes each end, and rounds off the junctions.
      for (const [end, ring] of [first, owners.length - n].entries()) {
        for (let c = 0; c < 3; c++) zyx[c].push(tips[3 * end + c]);
        for (let side = 0; side < n; side++) {
          i.push(ring + (side + end) % n); j.push(ring + (side + 1 - end) % n); k.push(owners.length);
        }
        intensity.push(level);
        owners.push(segment);
      }
    }
    const colorscale = [[0, palette[0]], ...palette.map((colour, at) => [(at + 0.5) / palette.length, colour]), [1, palette.at(-1)]];
    const lighting = { ambient: 0.55, diffuse: 0.65, specular: 0.15, roughness: 0.45, fresnel: 0.1, facenormalsepsilon: 0, vertexnormalsepsilon: 0 };
    const [z, y, x] = zyx;
    return {
      owners,
      trace: { type: "mesh3d", x, y, z, i, j, k, intensity, colorscale, cmin: 0, cmax: 1, showscale: false, lighting, hoverinfo: "none" },
    };
  }
}

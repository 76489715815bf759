// The report's tabs, charts and 3D view. Its text and pictures need no script.
"use strict";

const NO_VALUE = "#6b7480";

function press(button) {
  for (const other of button.parentNode.querySelectorAll("button")) other.setAttribute("aria-pressed", other === button);
}

function setUpPanels() {
  for (const panel of document.querySelectorAll(".panel")) {
    const rows = panel.querySelectorAll(".pictures");
    panel.querySelectorAll(".tabs button").forEach((button, chosen) => button.addEventListener("click", () => {
      press(button);
      rows.forEach((row, index) => { row.hidden = index !== chosen; });
    }));
  }
  for (const picture of document.querySelectorAll(".picture")) {
    picture.addEventListener("click", () => picture.closest("figure").classList.toggle("enlarged"));
  }
}

/** A histogram's bars as one filled outline, since our part of plotly.js has no bar charts. */
function bars(middles, heights) {
  const half = 0.46 * (middles[1] - middles[0] || 1);
  const x = middles.flatMap((middle) => [middle - half, middle - half, middle + half, middle + half]);
  const y = heights.flatMap((height) => [0, height, height, 0]);
  return { x, y, mode: "none", fill: "tozeroy", fillcolor: DATA.accent, hoverinfo: "skip" };
}

function drawChart(target, { title, x_label, y_label, x, y, is_profile }) {
  const axis = (text) => ({ title: { text, standoff: 8 }, automargin: true, gridcolor: "#edf0f4", zeroline: false, fixedrange: true });
  const hovertemplate = `${x_label}: %{x:.3~r}<br>${y_label}: %{y:.4~r}<extra></extra>`;
  const points = { x, y, hovertemplate, marker: { size: 4, color: DATA.accent, opacity: is_profile ? 1 : 0 } };
  const traces = is_profile ? [{ ...points, mode: "lines+markers" }] : [bars(x, y), { ...points, mode: "markers" }];
  const layout = {
    title: { text: `<b>${title}</b>`, x: 0.035, y: 0.95, font: { size: 13.5 } },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: "#17212e" },
    margin: { l: 56, r: 14, t: 38, b: 44 }, showlegend: false, hovermode: is_profile ? "closest" : "x",
    xaxis: { ...axis(x_label), rangemode: is_profile ? "tozero" : "normal" },
    yaxis: { ...axis(y_label), autorange: is_profile ? "reversed" : true, rangemode: is_profile ? "normal" : "nonnegative" },
  };
  return Plotly.newPlot(target, traces, layout, { displayModeBar: false, responsive: true });
}

/** A palette, each segment's place in it, and the legend. */
function colouring(name, segments) {
  const key = (colour, text) => element("span", {}, element("i", { style: `background:${colour}` }), text);
  if (name in DATA.classes) {
    const classes = Object.entries(DATA.classes[name]), palette = [...classes.map(([, colour]) => colour), NO_VALUE];
    return [palette, (segment) => segment[name], classes.map(([text, colour]) => key(colour, text))];
  }
  const [low, high] = DATA.ranges[name], steps = DATA.ramp.length, [label, unit] = DATA.labels[name];
  const shade = ({ [name]: value }) =>
    Number.isFinite(value) ? Math.max(0, Math.min(steps - 1, Math.floor(steps * (value - low) / (high - low)))) : steps;
  const colours = name === "depth_um" ? [...DATA.ramp].reverse() : DATA.ramp;  // Shallow is light, as in the pictures.
  const ramp = element("span", { className: "ramp", style: `background:linear-gradient(90deg,${colours})` });
  const beyond = (side, end, sign) => (segments.some((segment) => side * (segment[name] - end) > 1e-3) ? sign : "") + shown(end);
  const legend = [element("div", {}, unit ? `${label} (${unit})` : label), beyond(-1, low, "≤ "), ramp, beyond(1, high, "≥ ")];
  if (segments.some((segment) => shade(segment) === steps)) legend.push(key(NO_VALUE, "no value"));
  return [[...colours, NO_VALUE], shade, legend];
}

/** The graph from a fixed viewpoint, for paper, where a WebGL canvas comes out black. */
function drawStill(canvas, segments, palette, shade) {
  const sizes = DATA.box.map(([low, high]) => high - low), isFlat = sizes[0] < 0.3 * Math.max(...sizes);
  const [turn, tilt] = isFlat ? [0, Math.PI / 2] : [0.45, 0.5];
  const project = (points, at) => {  // To right, down and towards the viewer, in µm from the middle.
    const [z, y, x] = DATA.box.map(([low, high], axis) => points[at + axis] - (low + high) / 2);
    const right = x * Math.cos(turn) - y * Math.sin(turn), front = x * Math.sin(turn) + y * Math.cos(turn);
    return [right, front * Math.sin(tilt) + z * Math.cos(tilt), front * Math.cos(tilt) - z * Math.sin(tilt)];
  };
  const corners = [0, 1, 2, 3].map((n) => project([DATA.box[0][1], DATA.box[1][n & 1], DATA.box[2][n >> 1]], 0));
  const [width, height] = [0, 1].map((axis) => 2 * Math.max(...corners.map((corner) => Math.abs(corner[axis]))));
  const context = Object.assign(canvas, { width: 1600, height: 1200 }).getContext("2d");
  const scale = 0.94 * Math.min(canvas.width / width, canvas.height / height);
  Object.assign(context, { fillStyle: "#0d1219" }).fillRect(0, 0, canvas.width, canvas.height);
  context.setTransform(scale, 0, 0, scale, canvas.width / 2, canvas.height / 2);
  for (const segment of segments.toSorted((a, b) => project(a.points, 0)[2] - project(b.points, 0)[2])) {
    const lineWidth = Math.max(segment.diameter_um || 0, 1.5 / scale);
    Object.assign(context, { strokeStyle: palette[shade(segment)], lineWidth, lineCap: "round", lineJoin: "round" }).beginPath();
    for (let at = 0; at < segment.points.length; at += 3) context.lineTo(...project(segment.points, at).slice(0, 2));
    context.stroke();
  }
}

function setUpGraph(section) {
  const segments = unpackGraph(DATA.graph), slab = section.querySelector("select");
  const scene = new Scene(section.querySelector(".scene"), { whereElse: "Until then the graph cannot be turned." });
  const chosen = () => {
    const [low, high] = DATA.slabs[slab.selectedIndex];
    const inside = segments.filter(({ points }) => points.some((z, i) => i % 3 === 0 && z >= low && z <= high));
    const [palette, shade, legend] = colouring(section.querySelector("[aria-pressed=true]").value, segments);
    section.querySelector(".legend").replaceChildren(...legend);
    return [inside, palette, shade];
  };
  const still = () => drawStill(section.querySelector(".still"), ...chosen());
  const draw = () => scene.works ? scene.draw(...chosen(), DATA.box) : still();
  for (const button of section.querySelectorAll("button")) button.addEventListener("click", () => { press(button); draw(); });
  slab.addEventListener("change", draw);
  addEventListener("beforeprint", still);
  return draw();
}

function setUpCopy() {
  const button = document.querySelector("#copy");
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(document.querySelector("#methods-text"));
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  });
}

addEventListener("DOMContentLoaded", () => {
  setUpPanels();
  setUpCopy();
  // After the first paint, since a large graph takes a moment.
  setTimeout(async () => {
    await Promise.all(Array.from(document.querySelectorAll(".chart"), (target, index) => drawChart(target, DATA.charts[index])));
    if (DATA.graph) await setUpGraph(document.querySelector("#graph"));
    document.body.dataset.ready = true;
  }, 30);
});

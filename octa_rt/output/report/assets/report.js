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

function drawChart(target, { title, x_label, y_label, x, y, is_profile }) {
  const axis = (text) => ({ title: { text, standoff: 8 }, automargin: true, gridcolor: "#edf0f4", zeroline: false, fixedrange: true });
  const trace = is_profile ? { type: "scatter", mode: "lines+markers", marker: { size: 4 } } : { type: "bar", marker: {} };
  trace.marker.color = DATA.accent;
  const layout = {
    title: { text: `<b>${title}</b>`, x: 0.035, y: 0.95, font: { size: 13.5 } },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: "#17212e" },
    margin: { l: 56, r: 14, t: 38, b: 44 }, bargap: 0.08,
    xaxis: { ...axis(x_label), rangemode: is_profile ? "tozero" : "normal" },
    yaxis: { ...axis(y_label), autorange: is_profile ? "reversed" : true },
  };
  const hovertemplate = `${x_label}: %{x:.3~r}<br>${y_label}: %{y:.4~r}<extra></extra>`;
  return Plotly.newPlot(target, [{ ...trace, x, y, hovertemplate }], layout, { displayModeBar: false, responsive: true });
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

function setUpGraph(section) {
  const segments = unpackGraph(DATA.graph), slab = section.querySelector("select");
  const whereElse = "The pictures above show the same vessels, and --figures draws the graph as a picture.";
  const scene = new Scene(section.querySelector(".scene"), { whereElse });
  section.querySelector(".tabs").hidden = !scene.works;
  const draw = () => {
    if (!scene.works) return undefined;
    const [low, high] = DATA.slabs[slab.selectedIndex];
    const inside = segments.filter(({ points }) => points.some((z, i) => i % 3 === 0 && z >= low && z <= high));
    const [palette, shade, legend] = colouring(section.querySelector("[aria-pressed=true]").value, segments);
    section.querySelector(".legend").replaceChildren(...legend);
    return scene.draw(inside, palette, shade, DATA.box);
  };
  for (const button of section.querySelectorAll("button")) button.addEventListener("click", () => { press(button); draw(); });
  slab.addEventListener("change", draw);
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

// The report's histograms and depth profiles.
import { DATA } from "shared/data.js";

export function drawChart(target, { title, x_label, y_label, x, y, is_profile }) {
  const axis = (text) => ({
    title: { text, standoff: 8 },
    automargin: true,
    gridcolor: "#edf0f4",
    zeroline: false,
    fixedrange: true,
  });
  const hovertemplate = `${x_label}: %{x:.3~r}<br>${y_label}: %{y:.4~r}<extra></extra>`;
  const form = is_profile ? { mode: "lines+markers" } : { type: "bar" };
  const trace = { ...form, x, y, hovertemplate, marker: { size: 4, color: DATA.accent } };
  const layout = {
    title: { text: `<b>${title}</b>`, x: 0.035, y: 0.95, font: { size: 13.5 } },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: "#17212e" },
    margin: { l: 56, r: 14, t: 38, b: 44 },
    bargap: 0.08,
    xaxis: { ...axis(x_label), rangemode: is_profile ? "tozero" : "normal" },
    yaxis: { ...axis(y_label), autorange: is_profile ? "reversed" : true },
  };
  return Plotly.newPlot(target, [trace], layout, { displayModeBar: false, responsive: true });
}

// The report's histograms and depth profiles.
import { DATA } from "shared/data.js";

/** A histogram's bars as one filled outline, since our part of plotly.js has no bar charts. */
function bars(middles, heights) {
  const half = 0.46 * (middles[1] - middles[0] || 1);
  const x = middles.flatMap((middle) => [middle - half, middle - half, middle + half, middle + half]);
  const y = heights.flatMap((height) => [0, height, height, 0]);
  return { x, y, mode: "none", fill: "tozeroy", fillcolor: DATA.accent, hoverinfo: "skip" };
}

export function drawChart(target, { title, x_label, y_label, x, y, is_profile }) {
  const axis = (text) => ({
    title: { text, standoff: 8 },
    automargin: true,
    gridcolor: "#edf0f4",
    zeroline: false,
    fixedrange: true,
  });
  const hovertemplate = `${x_label}: %{x:.3~r}<br>${y_label}: %{y:.4~r}<extra></extra>`;
  const points = { x, y, hovertemplate, marker: { size: 4, color: DATA.accent, opacity: is_profile ? 1 : 0 } };
  const traces = is_profile ? [{ ...points, mode: "lines+markers" }] : [bars(x, y), { ...points, mode: "markers" }];
  const layout = {
    title: { text: `<b>${title}</b>`, x: 0.035, y: 0.95, font: { size: 13.5 } },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: "#17212e" },
    margin: { l: 56, r: 14, t: 38, b: 44 },
    showlegend: false,
    hovermode: is_profile ? "closest" : "x",
    xaxis: { ...axis(x_label), rangemode: is_profile ? "tozero" : "normal" },
    yaxis: {
      ...axis(y_label),
      autorange: is_profile ? "reversed" : true,
      rangemode: is_profile ? "normal" : "nonnegative",
    },
  };
  return Plotly.newPlot(target, traces, layout, { displayModeBar: false, responsive: true });
}

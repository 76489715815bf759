// The report's tabs, charts and graph. Its text and pictures need no script.
import { drawChart } from "report/charts.js";
import { setUpGraph } from "report/graph.js";
import { DATA } from "shared/data.js";
import { $, $$, pressOnly } from "shared/dom.js";

for (const panel of $$(".panel")) {
  for (const [chosen, button] of $$(".tabs button", panel).entries()) {
    button.addEventListener("click", () => {
      pressOnly(button.parentNode, button.value);
      for (const [index, row] of $$(".pictures", panel).entries()) row.hidden = index !== chosen;
    });
  }
}
for (const picture of $$(".picture")) {
  picture.addEventListener("click", () => picture.closest("figure").classList.toggle("enlarged"));
}
$("#copy").addEventListener("click", ({ target }) => {
  getSelection().selectAllChildren($("#methods-text"));
  target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
});

// After the first paint, since a large graph takes a moment.
setTimeout(async () => {
  await Promise.all($$(".chart").map((target, index) => drawChart(target, DATA.charts[index])));
  if (DATA.graph) await setUpGraph($("#graph"));
  document.body.dataset.ready = true;
}, 30);

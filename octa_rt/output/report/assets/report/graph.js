// The report's section on the graph: its colourings, its depths, and the view that suits the result and the browser.
import { drawStill, segmentUnder } from "report/still.js";
import { colouring } from "shared/colouring.js";
import { DATA } from "shared/data.js";
import { $, $$, pressOnly } from "shared/dom.js";
import { Scene } from "shared/scene.js";
import { tipOver, unpackGraph } from "shared/segments.js";

export function setUpGraph(section) {
  const all = unpackGraph(DATA.graph);
  const [slab, canvas] = [$("select", section), $(".still", section)];
  const scene = DATA.is_flat ? undefined : new Scene($(".scene", section), "Until then the graph cannot be turned.");
  let segments, colours;
  const draw = () => {
    const [low, high] = DATA.slabs[slab.selectedIndex];
    const name = $("[aria-pressed=true]", section).value;
    segments = all.filter(({ points }) => points.some((z, i) => i % 3 === 0 && z >= low && z <= high));
    colours = colouring(name, DATA.scales[name], all);
    $(".legend", section).replaceChildren(...colours.legend);
    return scene?.works ? scene.draw(segments, colours, DATA.box) : drawStill(canvas, segments, colours);
  };
  for (const button of $$("button", section)) {
    button.addEventListener("click", () => {
      pressOnly(button.parentNode, button.value);
      draw();
    });
  }
  slab.addEventListener("change", draw);
  addEventListener("beforeprint", () => drawStill(canvas, segments, colours));
  if (!scene?.works) {
    const showTip = tipOver(canvas);
    canvas.addEventListener("pointermove", (event) => showTip(segmentUnder(event, segments)));
  }
  return draw();
}

// The colour of each segment on the review page, and the legend.
import { LEFT_OUT } from "review/picture.js";
import { segments, store } from "review/store.js";
import { colouring, swatch } from "shared/colouring.js";
import { DATA } from "shared/data.js";
import { $ } from "shared/dom.js";

export const [SELECTED, CHANGED, DEAD_END, SKETCH, FAZ] = ["#ffe14d", "#ffffff", "#ff9a3d", "#b6f24a", "#ffd700"];

// A segment with several takes the first.
const MARKS = {
  ...DATA.type_colours,
  ...(DATA.is_flat ? {} : { penetrating: "#e879f9" }),
  drawn: SKETCH,
  vessel: "#2fd0b0",
};

function byMarks() {
  const names = Object.keys(MARKS);
  return {
    palette: Object.values(MARKS),
    bold: [...Object.keys(DATA.type_colours).keys()],
    shade: (segment) => names.findIndex((name) => segment[name] || name === "vessel"),
    legend: Object.entries(MARKS).map(([name, colour]) => swatch(colour, name)),
  };
}

/** The chosen `colouring`, over which the selection and the last edit show. `bold` lists shades to draw wider. */
export function colours() {
  const name = $("#colour-by").value;
  const {
    palette,
    shade,
    legend,
    bold = [],
  } = name in store.scales ? colouring(name, store.scales[name], [...segments.values()]) : byMarks();
  const [selected, changed] = [new Set(store.selected), new Set(store.changed)];
  const keys = {
    selected: SELECTED,
    changed: CHANGED,
    "dead end": DEAD_END,
    "left out": `rgb(${LEFT_OUT})`,
    ...(DATA.is_eye ? { FAZ } : {}),
  };
  return {
    palette: [...palette, CHANGED, SELECTED],
    bold: [...bold, palette.length + 1],
    shade: (segment) => {
      if (selected.has(segment.segment_id)) return palette.length + 1;
      return changed.has(segment.segment_id) ? palette.length : shade(segment);
    },
    legend: [...legend, ...Object.entries(keys).map(([text, colour]) => swatch(colour, text))],
  };
}

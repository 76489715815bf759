// Colouring segments by one of the scales that colouring.py makes.
import { element, shown } from "shared/dom.js";

const NO_VALUE = "#6b7480";

export function swatch(colour, text) {
  return element("span", {}, element("i", { style: `background:${colour}` }), text);
}

/** A `palette`, the function `shade` from a segment to its place in it, and the elements of the `legend`. */
export function colouring(name, { title, unit, colours, names, range }, segments) {
  const steps = colours.length;
  const step = (value) => Math.floor((steps * (value - range[0])) / (range[1] - range[0]));
  const shade = ({ [name]: value }) => {
    if (!Number.isFinite(value)) return steps;
    return names ? value : Math.max(0, Math.min(steps - 1, step(value)));
  };
  const end = (side, value, sign) =>
    (segments.some((segment) => side * ((segment[name] ?? value) - value) > 1e-3) ? sign : "") + shown(value);
  const legend = names?.map((text, index) => swatch(colours[index], text)) ?? [
    element("div", {}, unit ? `${title} (${unit})` : title),
    end(-1, range[0], "≤ "),
    element("span", { className: "ramp", style: `background:linear-gradient(90deg,${colours})` }),
    end(1, range[1], "≥ "),
  ];
  if (segments.some((segment) => shade(segment) === steps)) legend.push(swatch(NO_VALUE, names ? "none" : "no value"));
  return { palette: [...colours, NO_VALUE], shade, legend };
}

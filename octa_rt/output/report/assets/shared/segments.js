// A graph's segments as a page holds them, and their values as a reader sees them. Points are (z, y, x) in µm.
import { DATA } from "shared/data.js";
import { element, shown, valueList } from "shared/dom.js";

function floats(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Float32Array(bytes.buffer);
}

/** The segments of what `pack_graph` packed, each with its flat `points` and its columns. */
export function unpackGraph(packed) {
  const points = floats(packed.points);
  const columns = Object.entries(packed.columns).map(([name, text]) => [name, floats(text)]);
  let start = 0;
  return Array.from(floats(packed.counts), (count, row) => {
    const segment = { points: points.subarray(start, start + 3 * count) };
    start += 3 * count;
    for (const [name, values] of columns) segment[name] = values[row];
    return segment;
  });
}

export function valuesOf(segment) {
  const text = (value, unit) => (Number.isFinite(value) ? `${shown(value)} ${unit}` : "–");
  return valueList(Object.entries(DATA.labels).map(([name, [label, unit]]) => [label, text(segment[name], unit)]));
}

/** A box with a segment's values that follows the pointer over `area`. Returns the function that sets the segment. */
export function tipOver(area) {
  const tip = element("div", { className: "tip", hidden: true });
  const showFor = (segment) => {
    tip.hidden = !segment;
    if (segment) tip.replaceChildren(element("b", {}, `Segment ${segment.segment_id}`), valuesOf(segment));
  };
  area.after(tip);
  area.addEventListener("pointerleave", () => showFor());
  area.addEventListener("pointermove", ({ clientX, clientY }) => {
    tip.style.left = `${Math.min(clientX + 16, innerWidth - 200)}px`;
    tip.style.top = `${Math.min(clientY + 16, innerHeight - 190)}px`;
  });
  return showFor;
}

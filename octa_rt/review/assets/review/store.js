// What the review page knows. The server holds the graph, and this a copy to draw.
import { DATA } from "shared/data.js";
import { unpackGraph } from "shared/segments.js";

/** By their ids. */
export const segments = new Map();
/** How many segments meet at each node. */
export const degrees = new Map();

export const store = {
  /** The server's last word on the journal, the order and the FAZ. */
  state: DATA.state,
  tool: "select",
  /** The ids that the user chose, and those that the last edit made. */
  selected: [],
  changed: [],
  /** The flat points of each line that the last edit took away. */
  erased: [],
  /** The user's clicks towards a vessel or an outline, and the flat points of the line that they give. */
  sketch: { places: [], route: [] },
  /** The doubtful place on view. */
  doubt: undefined,
  /** The ways to colour that the present graph offers, by their columns. */
  scales: {},
};

/** Whether there are points, or a join that awaits its answer, to take back. */
export const isSketching = () => Boolean(store.sketch.places.length || store.sketch.joins);

/** Once the user has gone on to something else. */
export function forgetLastEdit() {
  Object.assign(store, { changed: [], erased: [] });
}

export function replaceSegments(removedIds, added) {
  const count = ({ node_a, node_b }, step) => {
    for (const node of [node_a, node_b]) degrees.set(node, (degrees.get(node) ?? 0) + step);
  };
  for (const id of removedIds) {
    count(segments.get(id), -1);
    segments.delete(id);
  }
  for (const segment of added) {
    count(segment, 1);
    segments.set(segment.segment_id, segment);
  }
}

replaceSegments([], unpackGraph(DATA.graph));

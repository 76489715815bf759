// The list of doubtful places, which comes with all else that depends on the whole graph.
import { showColourings, showState } from "review/panels.js";
import { ask } from "review/server.js";
import { segments, store } from "review/store.js";
import { showGraph } from "review/views.js";
import { $, element } from "shared/dom.js";

const ROWS_AT_A_TIME = 200;

/** The `doubts` on the list, the `count` of all, the `rows` asked for, and the `revision` that they are of. */
export const queue = { doubts: [], count: 0, rows: ROWS_AT_A_TIME, revision: -1 };

export async function loadQueue() {
  const { revision } = store.state;
  const { doubts, count, columns, scales } = await ask("/queue", { query: `rows=${queue.rows}` });
  if (revision !== store.state.revision) return;
  Object.assign(queue, { doubts, count, revision });
  for (const [row, id] of columns.segment_id.entries()) {
    for (const name in { ...store.scales, ...columns }) {
      if (segments.has(id)) segments.get(id)[name] = columns[name]?.[row] ?? NaN;
    }
  }
  store.scales = scales;
  showColourings();
  showState();
  showGraph();
  $("#doubt-count").textContent = count ? count.toLocaleString("en") : "none left";
  $("#queue ol").replaceChildren(...doubts.map(rowOf));
  markDoubt();
}

function rowOf({ kind, segment_id, reason }, value) {
  const cells = [
    element("b", {}, kind),
    element("span", {}, `segment ${segment_id}`),
    element("span", { className: "quiet" }, reason),
  ];
  return element("li", { value }, ...cells);
}

export async function lengthenQueue() {
  if (queue.count === queue.doubts.length) return;
  queue.rows = queue.doubts.length + ROWS_AT_A_TIME;
  await loadQueue();
}

export function markDoubt() {
  for (const row of $("#queue ol").children) {
    row.setAttribute("aria-current", queue.doubts[row.value].segment_id === store.doubt?.segment_id);
  }
}

/** The row before or after the place on view. Once a place is dealt with, the next has moved up into its row. */
export async function rowBeside(direction) {
  if (queue.revision !== store.state.revision) await loadQueue();
  const at = queue.doubts.findIndex((own) => own.segment_id === store.doubt?.segment_id);
  const index = at >= 0 ? at + direction : (store.doubt?.index ?? 0) + Math.min(direction, 0);
  if (index >= queue.doubts.length) await lengthenQueue();
  return Math.max(0, Math.min(queue.doubts.length - 1, index));
}

// Connects the review page's controls to their commands, and shows the first view.
import { BUTTONS, KEYS, MENUS, THICKNESSES_UM } from "review/commands.js";
import { remakeTables } from "review/edits.js";
import { listen } from "review/gestures.js";
import { complain } from "review/messages.js";
import { showFindings, showState } from "review/panels.js";
import { lengthenQueue, loadQueue, queue } from "review/queue.js";
import { address, inTurn } from "review/server.js";
import { ALL_SLICES_UM } from "review/slices.js";
import { segments, store } from "review/store.js";
import { clickSegment, clickSlice, confirmPending, visitDoubt } from "review/tools.js";
import { scene, slices } from "review/views.js";
import { DATA } from "shared/data.js";
import { $, $$, element } from "shared/dom.js";

const THICKNESS_NAMES = { 0: "1 slice", [ALL_SLICES_UM]: "all" };

const keys = { ...KEYS };

$("#layers").append(...DATA.layers.map((value) => element("button", { value }, value)));
$("#thickness").append(...THICKNESSES_UM.map((value) => new Option(THICKNESS_NAMES[value] ?? `${value} µm`, value)));

for (const button of $$("header button, main button").filter((own) => !own.closest("[hidden]"))) {
  const action = (hasShift) => BUTTONS[button.id || button.parentNode.id](button.value, hasShift);
  button.addEventListener("click", ({ detail, shiftKey }) => {
    if (detail) button.blur(); // After a mouse click, Enter should add the sketch and not press this again.
    inTurn(() => action(shiftKey));
  });
  if (button.dataset.key) keys[button.dataset.key] = action;
}
for (const menu of $$("select")) {
  menu.addEventListener("change", ({ target: { value } }) => {
    inTurn(() => MENUS[menu.id]?.(value));
    menu.blur();
  });
}
addEventListener("keydown", (event) => {
  let key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.ctrlKey || event.metaKey) key = { z: event.shiftKey ? "y" : "z", y: "y", s: "u" }[key];
  const belongsToControl =
    event.target.matches("select") || (key === "Enter" && event.target.matches("button, summary"));
  if (!(key in keys) || event.altKey || belongsToControl || $("dialog").open) return;
  event.preventDefault();
  inTurn(() => keys[key](event.shiftKey));
});

listen(slices, (click) => inTurn(() => clickSlice(click)));
if (scene) {
  scene.onClick = ({ segment_id: id }, point) =>
    inTurn(() => {
      slices.set({ cursor: point, centre: [...point] });
      return segments.has(id) && clickSegment(id);
    });
}
$("#slice").addEventListener("dblclick", () => inTurn(() => store.sketch.places.length && confirmPending()));
$("#position").addEventListener("input", ({ target }) => slices.goTo(target.valueAsNumber));
$("#brightness").addEventListener("input", ({ target }) => slices.set({ gain: target.valueAsNumber }));
$("#findings summary").addEventListener("click", ({ detail, currentTarget }) => {
  if (detail) currentTarget.blur();
  remakeTables();
});
$("#queue ol").addEventListener("click", ({ target }) => {
  const row = target.closest("li");
  if (row) inTurn(() => visitDoubt(row.value));
});
$("#queue ol").addEventListener("scroll", ({ target }) => {
  const isNearEnd = target.scrollTop + 2 * target.clientHeight > target.scrollHeight;
  if (isNearEnd && queue.rows <= queue.doubts.length) lengthenQueue().catch(complain);
});
addEventListener("pagehide", () => store.state.saved || navigator.sendBeacon(address("/save")));

showState();
showFindings(DATA.findings);
// A retina is curved, so a level slab shows only a part of it.
const firstView = {
  revision: store.state.revision,
  ...(DATA.is_eye ? { thicknessUm: ALL_SLICES_UM, layer: DATA.layers.at(-2) } : {}),
};
Promise.all([slices.set(firstView), loadQueue()]).then(() => {
  document.body.dataset.ready = true;
  remakeTables();
}, complain);

// Sorting and filtering a study's overview. The table itself needs no script.
import { $, $$, pressOnly } from "shared/dom.js";

const table = $("#scans");

/** Rows without a value come last either way. */
function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const key = (row) => sign * Number(row.cells[heading.cellIndex]?.dataset.value ?? sign * Number.MAX_VALUE);
  for (const other of $$("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  table.tBodies[0].append(...$$("tbody tr").sort((a, b) => key(a) - key(b)));
}

for (const button of $$("th button")) button.addEventListener("click", () => sortBy(button.parentNode));
for (const button of $$(".tabs button")) {
  button.addEventListener("click", () => {
    pressOnly(button.parentNode, button.value);
    table.dataset.show = button.value;
  });
}
document.addEventListener("click", ({ target }) => {
  const enlarged = $(".enlarged");
  enlarged?.classList.remove("enlarged");
  if (target.matches("img") && target !== enlarged) target.classList.add("enlarged");
});
document.body.dataset.ready = true;

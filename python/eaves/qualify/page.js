const table = document.getElementById("rows");
const search = document.getElementById("search");
const verdicts = [...document.querySelectorAll("nav button")];

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const chosen = verdicts.filter((b) => b.ariaPressed === "true").map((b) => b.value);
  const shown = new Set();
  for (const row of table.tBodies) {
    const text = row.dataset.words.toLowerCase();
    const fits = chosen.length === 0 || chosen.includes(row.dataset.verdict);
    row.hidden = !fits || !words.every((word) => text.includes(word));
    if (!row.hidden) shown.add(row.dataset.row);
  }
  for (const mark of document.querySelectorAll("circle")) {
    mark.classList.toggle("out", !shown.has(mark.dataset.row));
  }
  document.getElementById("none").hidden = shown.size > 0;
}

// Rows without a figure stay at the end, either way.
function sort(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const key = (row) => row.rows[0].cells[heading.cellIndex].dataset.key ?? "";
  const order = heading.classList.contains("number")
    ? (a, b) => a - b
    : (a, b) => a.localeCompare(b, undefined, { numeric: true });
  const rows = [...table.tBodies];
  table.append(...rows.sort((a, b) => !key(a) - !key(b) || sign * order(key(a), key(b))));
}

search.addEventListener("input", filter);
for (const button of verdicts) {
  button.addEventListener("click", () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    filter();
  });
}
for (const heading of table.tHead.rows[0].cells) {
  heading.addEventListener("click", () => sort(heading));
}
for (const { rows: [head, more] } of table.tBodies) {
  head.addEventListener("click", () => {
    more.hidden = !more.hidden;
    head.querySelector("button").ariaExpanded = String(!more.hidden);
  });
}

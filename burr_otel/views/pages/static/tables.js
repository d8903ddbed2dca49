// Sorts the table of statistics by the column whose heading was clicked. The order holds for every
// later version of the table, such as after a live update or with another grouping.

let tableOrder = null;

function sortTables(root) {
  const table = root.querySelector("[data-sortable]");
  if (!table || !tableOrder) return;
  const { column, isDescending } = tableOrder;
  const compare = (first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    if (column > 0) return a.dataset.number - b.dataset.number;
    return a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  };
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => (isDescending ? compare(b, a) : compare(a, b))));
  for (const heading of table.tHead.rows[0].cells) {
    const direction = isDescending ? "descending" : "ascending";
    heading.ariaSort = heading.cellIndex === column ? direction : null;
  }
}

document.addEventListener("click", (event) => {
  const column = event.target.closest("[data-sortable] th")?.cellIndex;
  if (column === undefined) return;
  // Numbers start with the highest, and names with A. A second click reverses the order.
  const isDescending = tableOrder?.column === column ? !tableOrder.isDescending : column > 0;
  tableOrder = { column, isDescending };
  sortTables(document);
});

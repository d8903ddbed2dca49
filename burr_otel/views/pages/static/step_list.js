// Highlights the current step in #rail, the list of steps beside a step's page, and scrolls that
// list. The list has a section for each turn, and a `.row` link for each step.

const TURNS_TO_LAY_OUT = 20;

/** Return how many pixels `child` is below the top edge of the list. */
function offsetInList(list, child) {
  return child.getBoundingClientRect().top - list.getBoundingClientRect().top;
}

/**
 * Give the turns around `turnIndex` their real heights. The browser only estimates the height of a
 * turn that is out of sight (`content-visibility`), which would make a scroll position inexact.
 */
function layOutTurnsAround(list, turnIndex) {
  const start = Math.max(turnIndex - TURNS_TO_LAY_OUT, 0);
  for (const turn of [...list.children].slice(start, turnIndex + TURNS_TO_LAY_OUT)) {
    turn.classList.add("laid-out");
  }
}

/** Return where the list is scrolled to: its topmost visible turn, and that turn's offset. */
function listScrollPosition(list) {
  const turnIndex = [...list.children].findLastIndex((turn) => offsetInList(list, turn) <= 1);
  const offset = turnIndex < 0 ? 0 : offsetInList(list, list.children[turnIndex]);
  return { turnIndex, offset };
}

function scrollListTo(list, { turnIndex, offset }) {
  layOutTurnsAround(list, turnIndex);
  const turn = list.children[turnIndex];
  if (turn) list.scrollTop += offsetInList(list, turn) - offset;
}

/** Highlight the row that links to `href`, if any, and optionally scroll it into view. */
function highlightStep(href, { scroll }) {
  const list = document.getElementById("rail");
  if (!list) return;
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const row = href && list.querySelector(`.row[href="${CSS.escape(href)}"]`);
  if (!row) return;
  row.setAttribute("aria-current", "step");
  if (!scroll) return;
  layOutTurnsAround(list, [...list.children].indexOf(row.parentElement));
  const top = offsetInList(list, row);
  const isVisible = top >= 0 && top + row.offsetHeight <= list.clientHeight;
  if (!isVisible) list.scrollTop += top - list.clientHeight / 2;
}

/** Highlight the page's own step in the timeline of its turn, and optionally scroll to it. */
function highlightInTimeline(view, { scroll }) {
  const row = view.querySelector(`.timeline a[href="${CSS.escape(view.dataset.step)}"]`);
  if (!row) return;
  row.parentElement.classList.add("chosen");
  const box = row.closest(".scroll");
  if (scroll) box.scrollTop += offsetInList(box, row) - box.clientHeight / 2;
}

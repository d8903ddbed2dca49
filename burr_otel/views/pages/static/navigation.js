// Moves between pages without a reload, and handles clicks, forms and the arrow keys. The pages
// come from a `Server` or a `Report` (see `page_sources.js`).
//
// A page consists of regions, each with an id: #head, #rail, #filters, #view and so on. A region
// that is the same on the next page stays in place, with its scroll position and its focus. An
// "update" loads the current page again because the traces have changed.

const LOADING_NOTICE_DELAY_MS = 200;
const PREFETCH_DELAY_MS = 80;
const COPY_FEEDBACK_MS = 1500;
const ARROW_DIRECTIONS = { ArrowLeft: -1, ArrowRight: 1 };

const main = document.getElementById("page");
const statusLine = document.getElementById("status");
const reportContents = document.getElementById("contents");
const source = reportContents ? new Report(reportContents.textContent) : new Server();

// What each region was built from, to compare with the same region of the next page.
const regionOrigins = new WeakMap();
// The version of the traces that the current page shows.
let shownVersion = null;
// Page loads are numbered, so that a slow one cannot replace the result of a later one.
let lastStartedLoad = 0;
let lastFinishedLoad = 0;

const isLoading = () => lastFinishedLoad !== lastStartedLoad;

function setStatus(message, className) {
  if (!source.isLive || statusLine.textContent === message) return;
  statusLine.textContent = message;
  statusLine.className = className;
}

// Showing a page

/** Return the element on screen that has the same id as `region`, or null. */
function regionOnScreen(region) {
  // In a form, `region.id` would be the input that is named "id".
  return document.getElementById(region.getAttribute("id"));
}

function showPage(page, isUpdate) {
  document.title = page.title;
  shownVersion = page.version;
  // The top bar gains or loses a link when an experiment enters or leaves the traces.
  const navigation = document.querySelector("#bar nav");
  if (page.navigation && page.navigation.childElementCount !== navigation.childElementCount) {
    navigation.replaceWith(page.navigation);
  }
  const regions = page.regions.map((region) => reuseOrPrepare(region, page.values, isUpdate));
  for (const [index, region] of regions.entries()) {
    const old = regionOnScreen(region);
    if (old === region) continue;
    const listPosition = old?.matches("#rail") ? listScrollPosition(old) : null;
    const isNewVersion = old && isUpdate && old.dataset.step === region.dataset.step;
    const restoreFocus = rememberFocus(old);
    const restoreScrolling = isNewVersion ? rememberScrolling(old) : () => {};
    if (old) keepEditedFields(old, region);
    if (isNewVersion || (old?.matches("form") && old.querySelector("[open]"))) {
      keepExpandedSections(old, region);
    }
    if (isNewVersion) keepUnchangedValues(old, region);
    old?.remove();
    if (index === 0) main.prepend(region);
    else regions[index - 1].after(region);
    if (listPosition) scrollListTo(region, listPosition);
    restoreScrolling(region);
    restoreFocus(region);
  }
  for (const region of [...main.children]) {
    if (!regions.includes(region)) region.remove();
  }
  highlightCurrentPage(isUpdate);
}

/** Return the region on screen if it equals `region`. Otherwise fill in `region` and return it. */
function reuseOrPrepare(region, values, isUpdate) {
  // The HTML has only the indexes of its values, so the same HTML may stand for other values now.
  const origin = { html: region.outerHTML, values: region.matches("#view") ? values.json : null };
  const old = regionOnScreen(region);
  const oldOrigin = regionOrigins.get(old);
  const isUnchanged = oldOrigin?.html === origin.html && oldOrigin.values === origin.values;
  // A form shows the filters of its page, so what was typed before the move must not stay.
  const needsReset = region.matches("form") && !isUpdate;
  if (isUnchanged && !needsReset) return old;

  regionOrigins.set(region, origin);
  fillPlaceholders(region, values);
  sortTables(region);
  for (const select of region.querySelectorAll("select")) select.value = select.dataset.chosen;
  return region;
}

/** Highlight the current tab, the current step, and the current app in a tree of forks. */
function highlightCurrentPage(isUpdate) {
  const url = parseAddress(source.address);
  if (source.isLive) keepFiltersInLinks(url);
  keepStepInTabs(url);
  for (const link of document.querySelectorAll("#bar nav a, .tabs a")) {
    const paths = [parseAddress(link.getAttribute("href")).pathname, link.dataset.alsoCurrentAt];
    link.ariaCurrent = paths.includes(url.pathname) ? "page" : null;
  }
  const view = document.getElementById("view");
  const followsLastStep = !url.searchParams.has("at");
  highlightStep(view.dataset.step, { scroll: !isUpdate || followsLastStep });
  highlightInTimeline(view, { scroll: !isUpdate });
  for (const lane of view.querySelectorAll(".lane")) {
    lane.classList.toggle("chosen", lane.dataset.app === view.dataset.app);
  }
}

/** Scroll to the top, or in a chat to the last message that existed at the step `upto`. */
function scrollToStart() {
  const upto = parseAddress(source.address).searchParams.get("upto");
  const messages = upto ? [...main.querySelectorAll(".message")] : [];
  const lastMessage = messages.findLast((message) => Number(message.dataset.at) <= upto);
  if (lastMessage) lastMessage.scrollIntoView();
  else scrollTo(0, 0);

  // A graph may be wider than the screen, so centre its first action.
  const drawing = main.querySelector(".drawing");
  const firstAction = drawing?.querySelector(".action")?.getBoundingClientRect();
  if (firstAction) drawing.scrollLeft = firstAction.x + firstAction.width / 2 - innerWidth / 2;
}

// Loading pages

/** Load and show the page at the current address. The Back button supplies `scrollTop`. */
async function loadCurrentPage({ isUpdate = false, scrollTop } = {}) {
  const loadNumber = ++lastStartedLoad;
  const isLatest = () => loadNumber === lastStartedLoad;
  const noticeTimer = setTimeout(() => {
    if (!isUpdate && isLatest()) setStatus("Loading…", "busy");
  }, LOADING_NOTICE_DELAY_MS);
  try {
    const page = await source.load(source.address);
    // The reader may have begun to click while an update was on its way. The next poll retries it.
    if (!isLatest() || (isUpdate && reasonToWait() !== null)) return;
    showPage(page, isUpdate);
    if (source.isLive) showLiveStatus();
    if (scrollTop !== undefined) scrollTo(0, scrollTop);
    else if (!isUpdate) scrollToStart();
  } catch (error) {
    if (!source.isLive) throw error;
    shownVersion = null; // This makes the next poll load the page again.
    setStatus(source.failureMessage, "bad");
  } finally {
    clearTimeout(noticeTimer);
    if (isLatest()) lastFinishedLoad = loadNumber;
  }
}

function navigateTo(href) {
  history.replaceState({ scrollTop: scrollY }, "");
  if (href.replace(/^#/, "") !== source.address) history.pushState(null, "", href);
  highlightStep(href, { scroll: true });
  editedFields.clear();
  loadCurrentPage();
}

// Handling the reader's input

/** Copy the command beside `button`. If the browser refuses, select it for the reader to copy. */
async function copyCommand(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    document.getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), COPY_FEEDBACK_MS);
}

/** Return the link to the step before (-1) or after (1) the highlighted one, if there is one. */
function linkToAdjacentStep(rows, direction) {
  // Keys can repeat faster than pages load, so the list of steps is more current than the page.
  const index = rows.findIndex((row) => row.ariaCurrent);
  if (index < 0) return null;
  // Before a fork's first step comes a step of its parent, which only the page links to.
  if (index === 0 && direction < 0 && !isLoading()) return main.querySelector("[rel=prev]");
  return rows[index + direction];
}

const hasModifierKey = (event) => event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;

document.addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copyCommand(event.target);
  const href = event.target.closest("a")?.getAttribute("href");
  if (href && source.owns(href) && !hasModifierKey(event)) {
    event.preventDefault();
    // After a click in the list of steps, the Down key must scroll the page and not that list.
    if (event.detail && event.target.closest("#rail")) main.focus({ preventScroll: true });
    navigateTo(href);
  }
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const filledFields = [...new FormData(event.target)].filter(([, value]) => value.trim());
  const query = new URLSearchParams(filledFields);
  navigateTo(event.target.getAttribute("action") + (query.size ? `?${query}` : ""));
});

document.addEventListener("change", (event) => {
  if (event.target.matches("#filters :is(select, [type=checkbox])")) {
    event.target.form.requestSubmit();
  }
});

document.addEventListener("keydown", (event) => {
  const direction = ARROW_DIRECTIONS[event.key];
  if (!direction || hasModifierKey(event) || event.target.matches("input, select")) return;
  const rows = [...document.querySelectorAll("#rail .row")];
  if (!rows.length) return;
  event.preventDefault();
  const link = linkToAdjacentStep(rows, direction);
  if (link) navigateTo(link.getAttribute("href"));
});

// The server needs a moment to load a long conversation, so let it start when one is pointed at.
let prefetchTimer;
document.addEventListener("pointerover", (event) => {
  clearTimeout(prefetchTimer);
  const link = event.target.closest(".apps .name");
  if (link && source.isLive) {
    const prefetch = () => fetch(link.href, { method: "HEAD" }).catch(() => {});
    prefetchTimer = setTimeout(prefetch, PREFETCH_DELAY_MS);
  }
});

history.scrollRestoration = "manual";
addEventListener("popstate", (event) => {
  editedFields.clear();
  loadCurrentPage({ scrollTop: event.state?.scrollTop });
});

if (source.isLive) {
  showPage(source.readPage(document), false);
  scrollToStart();
  showLiveStatus();
  pollForChanges();
} else {
  loadCurrentPage();
}

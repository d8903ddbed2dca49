// Moves between pages without a reload. They come from the server, or from within a report.
// A page is a row of regions, and one that has not changed stays as the reader left it.

const MILLISECONDS_BETWEEN_LOOKS = 1000;
const ARROWS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

const main = document.getElementById("page");
const statusLine = document.getElementById("status");
const sources = new WeakMap();
let latestVisit = 0;
let shownVisit = 0;

const parsed = (address) => new URL(address.replace(/^#/, ""), "http://localhost");

class Server {
  constructor() {
    // The token is a cookie by now. It must not stay in an address that someone may copy.
    const address = new URL(location);
    if (address.searchParams.has("token")) {
      address.searchParams.delete("token");
      history.replaceState(null, "", address);
    }
    this.first = this.read(document);
    this.version = this.first.version;
  }

  get address() {
    return location.pathname + location.search;
  }

  owns(href) {
    return href.startsWith("/");
  }

  read(page) {
    return {
      title: page.title,
      regions: [...page.getElementById("page").children],
      values: new Values(page.getElementById("values").textContent),
      version: page.querySelector("meta[name=traces-version]").content,
    };
  }

  async load(address) {
    return this.read(new DOMParser().parseFromString(await this.ask(address), "text/html"));
  }

  async ask(address) {
    const answer = await fetch(address);
    this.isRefused = answer.status === 403;
    if (this.isRefused) throw new Error("The token was refused.");
    return answer.text();
  }

  sayWhatIsWrong() {
    const refused = "The viewer was restarted. Open the address that it printed";
    say(this.isRefused ? refused : "The viewer is not running", "bad");
  }

  /** Shows the page anew whenever the traces change. */
  async watch() {
    for (;;) {
      if (!document.hidden) {
        try {
          const version = await this.ask("/version");
          const isIdle = shownVisit === latestVisit && document.getSelection().isCollapsed;
          if (version !== this.version && isIdle) await visit({ isUpdate: true });
          else if (shownVisit === latestVisit) say("Live", "live");
        } catch {
          this.sayWhatIsWrong();
        }
      }
      await new Promise((wake) => setTimeout(wake, MILLISECONDS_BETWEEN_LOOKS));
    }
  }
}

class Report {
  constructor(contents) {
    const { start, pages, missing, absent } = JSON.parse(contents.textContent);
    Object.assign(this, { start, missing, absent: new Map(absent) });
    this.pages = new Map(pages.map(([address, ...page]) => [this.key(parsed(address)), page]));
    this.values = new Values(document.getElementById("values").textContent);
  }

  get address() {
    return location.hash.slice(1) || this.start;
  }

  owns(href) {
    return href.startsWith("#/");
  }

  key({ pathname, searchParams }) {
    return JSON.stringify([
      pathname,
      ...[...searchParams].filter(([name]) => name !== "upto").sort(),
    ]);
  }

  /** The page, or else the one that stands for it. */
  find(url) {
    const exact = this.pages.get(this.key(url));
    const query = url.searchParams;
    if (exact) return exact;
    if (url.pathname === "/blame") query.set("key", `/${query.get("key")?.split("/")[1]}`);
    if (url.pathname === "/compare") {
      url.search = new URLSearchParams({ app: query.get("other"), other: query.get("app") });
    }
    const near = this.pages.get(this.key(url));
    return near ? [...near, true] : (this.absent.get(query.get("app")) ?? this.missing);
  }

  async load(address) {
    const [title, part, isWidened] = this.find(parsed(address));
    const page = this.part(part);
    if (isWidened) page.querySelector("[data-if-widened]")?.removeAttribute("hidden");
    return { title: `${title} · burr-otel`, regions: [...page.children], values: this.values };
  }

  part(number) {
    const copy = document.importNode(document.getElementById(`part-${number}`).content, true);
    for (const place of copy.querySelectorAll("template[data-part]")) {
      place.replaceWith(this.part(place.dataset.part));
    }
    return copy;
  }
}

const contents = document.getElementById("contents");
const origin = contents ? new Report(contents) : new Server();

function say(words, className) {
  if (contents || statusLine.textContent === words) return;
  Object.assign(statusLine, { textContent: words, className });
}

// Not `region.id`, which in a form is its field of that name.
const shownAs = (region) => document.getElementById(region.getAttribute("id"));

function show({ title, regions, values, version }, isUpdate) {
  document.title = title;
  origin.version = version;
  const shown = regions.map((region) => {
    // Markup has only the numbers of its values, which may stand for others now.
    const source = [region.outerHTML, region.matches("#view") && values.json];
    const old = shownAs(region);
    const isEdited = region.matches("form") && !isUpdate;
    const isSame = sources.get(old)?.every((part, place) => part === source[place]);
    if (isSame && !isEdited) return old;
    sources.set(region, source);
    unfoldValues(region, values);
    for (const select of region.querySelectorAll("select")) select.value = select.dataset.chosen;
    return region;
  });
  for (const [place, region] of shown.entries()) {
    const old = shownAs(region);
    if (old === region) continue;
    const restore = old?.matches("#rail") ? railPlace(old) : null;
    if (old && isUpdate) carryOver(old, region);
    old?.remove();
    if (place) shown[place - 1].after(region);
    else main.prepend(region);
    restore?.(region);
  }
  for (const region of [...main.children]) if (!shown.includes(region)) region.remove();
  markPlace(isUpdate);
}

/** What the reader has unfolded stays so when new steps arrive. */
function carryOver(old, region) {
  if (old.dataset.step !== region.dataset.step) return;
  const folds = [old, region].map((one) => [...one.querySelectorAll("details:not(.entry)")]);
  folds[0].forEach((fold, place) => folds[1][place]?.toggleAttribute("open", fold.open));
  for (const { name, value } of old.querySelectorAll("select")) {
    const select = region.querySelector(`select[name=${name}]`);
    if (select) select.value = value;
  }
  const valuesIn = (one) => [...one.querySelectorAll("[data-value], [data-prose], [data-state]")];
  const fresh = valuesIn(region);
  valuesIn(old).forEach((value, place) => {
    if (fresh[place] && showTheSame(value, fresh[place])) fresh[place].replaceWith(value);
  });
}

const offsetIn = (rail, part) =>
  part.getBoundingClientRect().top - rail.getBoundingClientRect().top;

/** Turns out of sight have only a guessed height, so those around one that matters get theirs. */
function layOutAround(rail, place) {
  for (const turn of [...rail.children].slice(Math.max(place - 20, 0), place + 20))
    turn.classList.add("laid-out");
}

/** A function that scrolls a newer rail to where this one is. */
function railPlace(rail) {
  const place = [...rail.children].findLastIndex((turn) => offsetIn(rail, turn) <= 1);
  const offset = place < 0 ? 0 : offsetIn(rail, rail.children[place]);
  return (newer) => {
    layOutAround(newer, place);
    if (newer.children[place]) newer.scrollTop += offsetIn(newer, newer.children[place]) - offset;
  };
}

function markRow(href, reveals) {
  const rail = document.getElementById("rail");
  rail?.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const row = href && rail?.querySelector(`.row[href="${CSS.escape(href)}"]`);
  if (!row) return;
  row.setAttribute("aria-current", "step");
  if (!reveals) return;
  layOutAround(rail, [...rail.children].indexOf(row.parentElement));
  const top = offsetIn(rail, row);
  if (top < 0 || top + row.offsetHeight > rail.clientHeight)
    rail.scrollTop += top - rail.clientHeight / 2;
}

function markPlace(isUpdate) {
  const here = parsed(origin.address);
  for (const link of document.querySelectorAll("#bar nav a, .tabs a")) {
    const isHere = [parsed(link.getAttribute("href")).pathname, link.dataset.also].includes(
      here.pathname,
    );
    link.ariaCurrent = isHere ? "page" : null;
  }
  const view = document.getElementById("view");
  markRow(view.dataset.step, !isUpdate || !here.searchParams.has("at"));
  for (const lane of view.querySelectorAll(".lane")) {
    lane.classList.toggle("chosen", lane.dataset.app === view.dataset.app);
  }
}

function scrollToStart() {
  const upto = parsed(origin.address).searchParams.get("upto");
  const said = [...main.querySelectorAll(".message")].findLast(
    (one) => upto && Number(one.dataset.at) <= upto,
  );
  if (said) said.scrollIntoView();
  else scrollTo(0, 0);
  const drawing = main.querySelector(".drawing");
  const first = drawing?.querySelector(".action")?.getBoundingClientRect();
  if (first) drawing.scrollLeft = first.x + first.width / 2 - innerWidth / 2;
}

async function visit({ isUpdate = false, scrolled } = {}) {
  const number = ++latestVisit;
  const slow = setTimeout(() => isUpdate || number !== latestVisit || say("Loading…", "busy"), 200);
  try {
    const page = await origin.load(origin.address);
    if (number !== latestVisit) return;
    show(page, isUpdate);
    say("Live", "live");
    if (scrolled !== undefined) scrollTo(0, scrolled);
    else if (!isUpdate) scrollToStart();
  } catch (error) {
    if (contents) throw error;
    origin.version = null; // so that it is tried again
    origin.sayWhatIsWrong();
  } finally {
    clearTimeout(slow);
    if (number === latestVisit) shownVisit = number;
  }
}

function go(href) {
  history.replaceState({ scrolled: scrollY }, "");
  if (href.replace(/^#/, "") !== origin.address) history.pushState(null, "", href);
  markRow(href, true);
  visit();
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    document.getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

const isPlain = (event) => !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);

document.addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (event.target.matches(".copy")) copy(event.target);
  if (href && origin.owns(href) && isPlain(event)) {
    event.preventDefault();
    go(href);
  }
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value));
  go(event.target.getAttribute("action") + (query.size ? `?${query}` : ""));
});

document.addEventListener("change", (event) => {
  if (event.target.matches("#filters :is(select, [type=checkbox])"))
    event.target.form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  const direction = ARROWS[event.key];
  const rows = [...document.querySelectorAll("#rail .row")];
  if (!direction || !rows.length || !isPlain(event) || event.target.matches("input, select"))
    return;
  event.preventDefault();
  // The rail, and not the page, knows where we are while keys come faster than pages.
  const at = rows.findIndex((row) => row.ariaCurrent);
  const parent = at === 0 && direction < 0 && shownVisit === latestVisit;
  const link = parent ? main.querySelector("[rel=prev]") : at < 0 ? null : rows[at + direction];
  if (link) go(link.getAttribute("href"));
});

// The server needs a moment to load a long conversation, so it starts when one is pointed at.
let preparing;
document.addEventListener("pointerover", (event) => {
  const link = event.target.closest(".apps .name");
  clearTimeout(preparing);
  if (link && !contents)
    preparing = setTimeout(() => fetch(link.href, { method: "HEAD" }).catch(() => {}), 80);
});

history.scrollRestoration = "manual";
addEventListener("popstate", (event) => visit({ scrolled: event.state?.scrolled }));

if (contents) visit();
else {
  show(origin.first, false);
  scrollToStart();
  origin.watch();
}

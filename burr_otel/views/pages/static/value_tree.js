// Shows users' values as trees that the reader can expand. A user's text reaches the page only as
// text nodes, never as HTML.

const ENTRIES_SHOWN_AT_FIRST = 24;
const ENTRIES_PER_BATCH = 100;
const MAX_ENTRIES_TO_AUTO_EXPAND = 24;
const MAX_INLINE_LENGTH = 80;
const PREVIEW_LENGTH = 120;
const MIN_LENGTH_TO_HIDE = 60;
// How much of a long text shows until the reader asks for all of it.
const TEXT_LIMITS = {
  oldValue: { length: 90, lines: 2 },
  value: { length: 280, lines: 4 },
  stateValue: { length: 6000, lines: 200 },
};
// Control characters, marks that reorder text, and lone surrogates.
const UNPRINTABLE =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\p{Cs}]/gu;

function printable(text) {
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, escaped);
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Return an element with the start of `text`, and a button that shows the rest. */
function collapsibleText(text, limits) {
  const start = text.slice(0, limits.length).split("\n").slice(0, limits.lines).join("\n");
  const block = element("div", "prose");
  block.dir = "auto";
  if (text.length - start.length < MIN_LENGTH_TO_HIDE) {
    block.append(printable(text));
    return block;
  }
  const collapsed = start.replace(/[\ud800-\udbff]$/, "").trimEnd(); // Don't end on half an emoji.
  const textNode = document.createTextNode("");
  const button = element("button", "more");
  const setExpanded = (isExpanded) => {
    textNode.data = isExpanded ? `${printable(text)} ` : `${printable(collapsed)}… `;
    button.textContent = isExpanded ? "Show less" : `All ${counted([...text].length, "character")}`;
    button.onclick = () => setExpanded(!isExpanded);
  };
  button.dir = "ltr";
  setExpanded(false);
  block.append(textNode, button);
  return block;
}

// The JSON pointers that are expanded in the state. They stay expanded from step to step.
const expandedPointers = new Set();

class ValueTree {
  /**
   * Only the tree of a state has the last two arguments. Each of its keys links to `blameAddress`,
   * the page that lists the changes to a key, and the top-level `changedKeys` are highlighted.
   */
  constructor(values, blameAddress = null, changedKeys = []) {
    this.values = values;
    this.blameAddress = blameAddress;
    this.changedKeys = changedKeys;
    this.isState = Boolean(blameAddress);
  }

  /**
   * Return the element for a packed value, with `openLevels` levels expanded. With -1, the entries
   * of a list or a dict are shown directly, without a line for the container itself.
   */
  render(packed, openLevels) {
    if (openLevels < 0 && typeof packed === "object") return this.entries(packed, "", 0);
    return this.entry(null, packed, "", openLevels);
  }

  /** Return the entries of a list or a dict. A button adds those beyond the first batch. */
  entries(packed, pointer, openLevels) {
    const isList = Array.isArray(packed);
    const keys = Object.keys(packed);
    const list = element("div", "entries");
    if (!keys.length) list.append(element("small", "", "empty"));
    const moreButton = element("button", "more");
    const addBatch = (start) => {
      // The reader did not ask for the entries of a value that starts out open, so it shows few.
      const isUnasked = start === 0 && !pointer && !this.isState;
      const end = start + (isUnasked ? ENTRIES_SHOWN_AT_FIRST : ENTRIES_PER_BATCH);
      for (const key of keys.slice(start, end)) {
        const name = isList ? key : key.slice(1); // A packed key starts with a dot.
        const childPointer = `${pointer}/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
        const entry = this.entry(name, packed[key], childPointer, openLevels);
        if (!pointer && this.changedKeys.includes(name)) entry.classList.add("changed");
        list.append(entry);
      }
      const remaining = keys.length - end;
      moreButton.textContent = `Show more (${remaining.toLocaleString("en")} left)`;
      moreButton.onclick = () => addBatch(end);
      if (remaining > 0) list.append(moreButton);
      else moreButton.remove();
    };
    addBatch(0);
    return list;
  }

  /** Return the element for one value. `name` is its key or index, or null at the top. */
  entry(name, packed, pointer, openLevels) {
    const label = this.keyLabel(name, pointer);
    const size = typeof packed === "object" ? Object.keys(packed).length : 0;
    if (size) {
      const amount = counted(size, Array.isArray(packed) ? "item" : "key");
      const startsOpen = openLevels > 0 && size <= MAX_ENTRIES_TO_AUTO_EXPAND;
      const content = () => this.entries(packed, pointer, openLevels - 1);
      return this.expandable(this.summary(label, amount, packed), pointer, startsOpen, content);
    }

    const text = this.values.text(packed);
    const isLongText = text !== null && (text.length > MAX_INLINE_LENGTH || text.includes("\n"));
    if (!isLongText) {
      const scalar = element("bdi", "scalar", this.preview(packed, MAX_INLINE_LENGTH));
      return element("div", "entry", ...label, scalar);
    }
    if (this.isState) {
      const amount = counted([...text].length, "character");
      const content = () => collapsibleText(text, TEXT_LIMITS.stateValue);
      return this.expandable(this.summary(label, amount, packed), pointer, false, content);
    }
    // Only the old value of a change is rendered with no level open.
    const isOldValue = name === null && openLevels === 0;
    const limits = isOldValue ? TEXT_LIMITS.oldValue : TEXT_LIMITS.value;
    return element("div", "entry", ...label, collapsibleText(text, limits));
  }

  keyLabel(name, pointer) {
    if (name === null) return [];
    const nameNode = element("bdi", "", printable(name) || '""');
    if (!this.isState) return [element("span", "key", nameNode), " "];
    const link = element("a", "key", nameNode);
    link.href = `${this.blameAddress}&${new URLSearchParams({ key: pointer })}`;
    link.title = "List every change to this value";
    return [link, " "];
  }

  summary(label, amount, packed) {
    const preview = element("bdi", "preview", this.preview(packed, PREVIEW_LENGTH));
    return element("summary", "", ...label, element("small", "", amount), " ", preview);
  }

  /** Return a `details` element that calls `createContent` when it is first opened. */
  expandable(summary, pointer, startsOpen, createContent) {
    const details = element("details", "entry", summary);
    const fillIfOpen = () => {
      if (details.open && details.children.length === 1) details.append(createContent());
    };
    details.open = this.isState ? expandedPointers.has(pointer) : startsOpen;
    fillIfOpen();
    details.addEventListener("toggle", () => {
      fillIfOpen();
      if (!this.isState) return;
      if (details.open) expandedPointers.add(pointer);
      else expandedPointers.delete(pointer);
    });
    return details;
  }

  /** Return the start of a value, on one line of about `length` characters. */
  preview(packed, length) {
    const text = this.values.text(packed);
    if (text !== null) {
      // Count code points, each of which is one or two UTF-16 units.
      const start = [...text.slice(0, 2 * length)].slice(0, length).join("");
      const ellipsis = start.length < text.length ? "…" : "";
      return `"${printable(start).replaceAll("\n", " ")}${ellipsis}"`;
    }
    if (typeof packed === "string") return packed; // the JSON of a number, a boolean or null
    const isList = Array.isArray(packed);
    const parts = [];
    for (const key in packed) {
      if (length < 10 || parts.join().length > length) {
        parts.push("…");
        break;
      }
      const item = this.preview(packed[key], Math.floor(length / 2));
      // U+2068 and U+2069 keep a right-to-left value from reordering its neighbours.
      parts.push(isList ? item : `${printable(key.slice(1))}: \u2068${item}\u2069`);
    }
    return isList ? `[${parts.join(", ")}]` : `{${parts.join(", ")}}`;
  }
}

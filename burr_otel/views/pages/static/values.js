// Unfolds the values that `packed_values.py` packed. Users' text reaches the page only as text nodes.
"use strict";

const ITEMS_AT_ONCE = 100;
const FOLDED_LENGTH = 280;
const FOLDED_LINES = 4;
// Control characters, marks that reorder text, and lone surrogates.
const UNPRINTABLE =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\p{Cs}]/gu;

function printable(text) {
  const spelled = (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, spelled);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

class Values {
  constructor(json) {
    Object.assign(this, JSON.parse(json), { json });
  }

  /** The text that a packed value stands for, or null if it is not a text. */
  text(packed) {
    if (typeof packed === "string") return packed[0] === "'" ? packed.slice(1) : null;
    if (typeof packed !== "number") return null;
    const edits = [];
    let text = this.texts[packed];
    for (; Array.isArray(text); text = this.texts[text[0]]) edits.unshift(text.slice(1));
    for (const splices of edits) {
      for (const [start, end, inserted] of splices.reverse()) {
        text = text.slice(0, start) + inserted + text.slice(end);
      }
    }
    return text;
  }

  state(number) {
    const state = {};
    for (const patch of structuredClone(this.patches.slice(0, number + 1))) {
      for (const [op, path, value] of patch) {
        const key = path.pop();
        const holder = path.reduce((outer, step) => outer[step], state);
        if (Array.isArray(holder)) {
          const at = key === ".-" ? holder.length : key;
          holder.splice(at, op === "add" ? 0 : 1, ...(op === "remove" ? [] : [value]));
        } else if (op === "remove") delete holder[key];
        else holder[key] = value;
      }
    }
    return state;
  }
}

/** A text whose start shows, with a button for the rest. */
function prose(text, length = FOLDED_LENGTH, lines = FOLDED_LINES) {
  const start = text.slice(0, length).split("\n").slice(0, lines).join("\n");
  const folded = start.replace(/[\ud800-\udbff]$/, "").trimEnd();
  const shown = element("div", "prose");
  shown.dir = "auto";
  if (text.length < start.length + 60) {
    shown.append(printable(text));
    return shown;
  }
  const words = document.createTextNode("");
  const button = element("button", "more");
  const show = (isWhole) => {
    words.data = isWhole ? `${printable(text)} ` : `${printable(folded)}… `;
    button.textContent = isWhole ? "Fold" : `All ${counted([...text].length, "character")}`;
    button.onclick = () => show(!isWhole);
  };
  button.dir = "ltr";
  show(false);
  shown.append(words, button);
  return shown;
}

// The places in the state that are open. They stay so from step to step.
const openPointers = new Set();

class Tree {
  /** With `blame`, the address of an app's blame, each key is a link. */
  constructor(values, blame = null, changed = []) {
    Object.assign(this, { values, blame, changed });
  }

  /** `open` is how many levels are unfolded. At -1 the outermost has no line of its own. */
  of(packed, open) {
    if (open < 0 && typeof packed === "object") return this.entries(packed, "", 0);
    return this.entry(null, packed, "", open);
  }

  entries(packed, pointer, open) {
    const isList = Array.isArray(packed);
    const keys = Object.keys(packed);
    const list = element("div", "entries", ...(keys.length ? [] : [element("small", "", "empty")]));
    const more = element("button", "more");
    const add = (from) => {
      for (const key of keys.slice(from, from + ITEMS_AT_ONCE)) {
        const name = isList ? key : key.slice(1);
        const below = `${pointer}/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
        const entry = this.entry(name, packed[key], below, open);
        if (!pointer && this.changed.includes(name)) entry.classList.add("changed");
        list.append(entry);
      }
      const left = keys.length - from - ITEMS_AT_ONCE;
      more.textContent = `Show more, of ${left.toLocaleString("en")} left`;
      more.onclick = () => add(from + ITEMS_AT_ONCE);
      if (left > 0) list.append(more);
      else more.remove();
    };
    add(0);
    return list;
  }

  key(name, pointer) {
    if (name === null) return [];
    const label = element(
      this.blame ? "a" : "span",
      "key",
      element("bdi", "", printable(name) || '""'),
    );
    if (this.blame) {
      label.href = `${this.blame}&${new URLSearchParams({ key: pointer })}`;
      label.title = "Every change to this";
    }
    return [label, " "];
  }

  entry(name, packed, pointer, open) {
    const key = this.key(name, pointer);
    const text = this.values.text(packed);
    const size = typeof packed === "object" ? Object.keys(packed).length : 0;
    if (!size) {
      const isLong = text !== null && (text.length > 80 || text.includes("\n"));
      const isOld = name === null && open === 0;
      if (isLong && !this.blame)
        return element("div", "entry", ...key, isOld ? prose(text, 90, 2) : prose(text));
      if (!isLong)
        return element("div", "entry", ...key, element("bdi", "scalar", this.glimpse(packed, 80)));
    }
    const amount = size
      ? counted(size, Array.isArray(packed) ? "item" : "key")
      : counted([...text].length, "character");
    const glimpse = element("bdi", "glimpse", this.glimpse(packed, 120));
    const node = element(
      "details",
      "entry",
      element("summary", "", ...key, element("small", "", amount), " ", glimpse),
    );
    const unfold = () => {
      if (node.children.length > 1) return;
      node.append(size ? this.entries(packed, pointer, open - 1) : prose(text, 6000, 200));
    };
    node.open = this.blame ? openPointers.has(pointer) : open > 0 && size <= 24;
    if (node.open) unfold();
    node.addEventListener("toggle", () => {
      if (node.open) unfold();
      if (this.blame) openPointers[node.open ? "add" : "delete"](pointer);
    });
    return node;
  }

  /** The start of a value, on one line. */
  glimpse(packed, length) {
    const text = this.values.text(packed);
    if (text !== null) {
      const start = [...text.slice(0, 2 * length)].slice(0, length).join("");
      return `"${printable(start).replaceAll("\n", " ")}${start.length < text.length ? "…" : ""}"`;
    }
    if (typeof packed === "string") return packed;
    const isList = Array.isArray(packed);
    const parts = [];
    for (const key in packed) {
      if (length < 10 || parts.join().length > length) {
        parts.push("…");
        break;
      }
      const shown = this.glimpse(packed[key], length >> 1);
      parts.push(isList ? shown : `${printable(key.slice(1))}: \u2068${shown}\u2069`);
    }
    return isList ? `[${parts.join(", ")}]` : `{${parts.join(", ")}}`;
  }
}

// For each filled place, what it shows. A page that is renewed keeps those that are the same.
const unfoldedFrom = new WeakMap();

/** Fill each place that the templates left for a value. */
function unfoldValues(root, values) {
  for (const place of root.querySelectorAll("[data-value], [data-prose], [data-state]")) {
    const { value, prose: words, state, open, blame, changed } = place.dataset;
    const packed = state ? values.state(Number(state)) : values.values[value ?? words];
    if (state) {
      const keys = values.values[changed].map((key) => values.text(key));
      place.append(new Tree(values, blame, keys).of(packed, -1));
    } else if (words) place.append(prose(values.text(packed), 1200, 16));
    else place.append(new Tree(values).of(packed, Number(open)));
    unfoldedFrom.set(place, [values, packed]);
  }
}

function showTheSame(first, second) {
  const [a, b] = [first, second].map((place) => {
    const [values, packed] = unfoldedFrom.get(place);
    return JSON.stringify(packed, (_, one) => (typeof one === "number" ? values.text(one) : one));
  });
  return a === b;
}

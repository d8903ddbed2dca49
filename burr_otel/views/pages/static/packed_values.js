// Reads the users' values that `packed_values.py` packed into the page. That module's docstring
// describes the format. This file is the first part of `viewer.js`, so strict mode starts here.
"use strict";

class PackedValues {
  constructor(json) {
    const { texts, values, lists, patches } = JSON.parse(json);
    this.json = json;
    this.texts = texts;
    this.values = values;
    this.lists = lists;
    this.patches = patches;
    this.joinedLists = new Map();
  }

  /** Return the packed value with this index, with each long list in it written out. */
  value(index) {
    const expand = (packed) => {
      if (typeof packed !== "object") return packed;
      if (Array.isArray(packed)) return packed.map(expand);
      if ("list" in packed) return this.list(packed.list).map(expand);
      return Object.fromEntries(Object.entries(packed).map(([key, item]) => [key, expand(item)]));
    };
    return expand(this.values[index]);
  }

  /** Return the items of a long list. The chain of earlier lists may be too long for recursion. */
  list(index) {
    const pending = [index];
    while (pending.length) {
      const runs = this.lists[pending.at(-1)];
      const unjoined = runs.find((run) => run.length > 1 && !this.joinedLists.has(run[0]));
      if (unjoined) {
        pending.push(unjoined[0]);
        continue;
      }
      const itemsOf = ([list, start, end]) => this.joinedLists.get(list).slice(start, end);
      this.joinedLists.set(pending.pop(), runs.flatMap((run) => (run.length > 1 ? itemsOf(run) : run)));
    }
    return this.joinedLists.get(index);
  }

  /** Return the text that `packed` stands for, or null if it is not a text. */
  text(packed) {
    if (typeof packed === "string") return packed[0] === "'" ? packed.slice(1) : null;
    if (typeof packed !== "number") return null;

    // An entry may be an edit of another entry. Go back to a whole text, then apply the edits.
    const edits = [];
    let text = this.texts[packed];
    while (Array.isArray(text)) {
      const [oldIndex, ...splices] = text;
      edits.unshift(splices);
      text = this.texts[oldIndex];
    }
    for (const splices of edits) {
      // The last splice goes first, so that the positions of the others stay valid.
      for (const [start, end, inserted] of splices.reverse()) {
        text = text.slice(0, start) + inserted + text.slice(end);
      }
    }
    return text;
  }

  /** Return the packed state with this index, by applying every patch up to its own. */
  state(index) {
    const state = {};
    for (const patch of structuredClone(this.patches.slice(0, index + 1))) {
      for (const [op, path, value] of patch) applyOperation(state, op, path, value);
    }
    return state;
  }
}

function applyOperation(state, op, path, value) {
  const key = path.pop();
  const container = path.reduce((outer, step) => outer[step], state);
  if (Array.isArray(container)) {
    const index = key === ".-" ? container.length : key; // "-" means the end of a list.
    if (op === "add") container.splice(index, 0, value);
    else if (op === "remove") container.splice(index, 1);
    else container.splice(index, 1, value);
  } else if (op === "remove") {
    delete container[key];
  } else {
    container[key] = value;
  }
}

// Fills the placeholders that the templates leave for users' values: a state, a message, several
// messages, or any other value. Each has the index of its data in the page's `PackedValues`.

const PLACEHOLDERS = "[data-value], [data-parts], [data-messages], [data-state]";

// What each filled placeholder shows, so that a live update can keep those that did not change.
const placeholderContents = new WeakMap();

function fillPlaceholders(root, values) {
  for (const placeholder of root.querySelectorAll(PLACEHOLDERS)) {
    const data = placeholder.dataset;
    const index = Number(data.state ?? data.parts ?? data.messages ?? data.value);
    const packed = data.state ? values.state(index) : values.value(index);
    if (data.state) {
      const changedKeys = values.value(Number(data.changed)).map((key) => values.text(key));
      placeholder.append(new ValueTree(values, data.blame, changedKeys).render(packed, -1));
    } else if (data.parts) {
      const limits = "isAnswer" in data ? ANSWER_LIMITS : MESSAGE_LIMITS;
      placeholder.append(...messageParts(values, packed, limits));
    } else if (data.messages) {
      fillWithMessages(placeholder, values, packed);
    } else {
      placeholder.append(new ValueTree(values).render(packed, Number(data.open)));
    }
    placeholderContents.set(placeholder, { values, packed });
  }
}

/** Return whether two filled placeholders, perhaps of different pages, show the same value. */
function haveSameValue(first, second) {
  const asJson = (placeholder) => {
    const { values, packed } = placeholderContents.get(placeholder);
    // A number is the index of a long text, and each page has its own indexes.
    const resolveText = (_, item) => (typeof item === "number" ? values.text(item) : item);
    return JSON.stringify(packed, resolveText);
  };
  return asJson(first) === asJson(second);
}

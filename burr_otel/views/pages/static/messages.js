// Shows chat messages: their text, reasoning, tool calls, tool results and media. A packed message
// is its role followed by its parts, and a part is [kind, text, tool, is an error].

// A text past these limits is clipped until the reader asks for all of it.
const MESSAGE_LIMITS = { length: 600, lines: 8 };
const ANSWER_LIMITS = { length: 4000, lines: 60 };
const MAX_MESSAGES_TO_PRELOAD = 50;
const STANDARD_ROLES = ["system", "user", "assistant", "tool"];

/** Return a text's element, and if it is long a button. The browser can search all of the text. */
function clippedText(text, limits) {
  const block = element("div", "prose", printable(text));
  block.dir = "auto";
  if (text.length <= limits.length && text.split("\n").length <= limits.lines) return [block];
  const button = element("button", "more");
  const setClipped = (isClipped) => {
    block.classList.toggle("clipped", isClipped);
    button.textContent = isClipped ? `All ${counted([...text].length, "character")}` : "Show less";
    button.onclick = () => setClipped(!isClipped);
  };
  setClipped(true);
  return [block, button];
}

/** Return an element for each part of a packed message. */
function messageParts(values, [, ...parts], limits) {
  if (!parts.length) return [element("small", "", "empty")];
  return parts.map((part) => {
    const [kind, text, tool] = part.map((packed) => values.text(packed));
    const isError = part[3] === "true";
    const toolName = tool ? [" ", element("bdi", "", printable(tool))] : [];
    const labels = {
      reasoning: [text ? "Reasoning" : "Reasoning, which the provider does not show"],
      tool_call: ["Call of", ...toolName],
      tool_result: [isError ? "Error" : "Result", ...(tool ? [" of", ...toolName] : [])],
      media: ["Attachment"],
    };
    const label = kind in labels ? [element("p", "label", ...labels[kind])] : [];
    const className = `part ${kind}${isError ? " bad" : ""}`;
    return element("div", className, ...label, ...clippedText(text, limits));
  });
}

/** Fill a placeholder in a `details` element with messages. Many are built only once it opens. */
function fillWithMessages(placeholder, values, messages) {
  const fill = () => {
    for (const message of messages) {
      const role = values.text(message[0]);
      const heading = element("p", "role", element("bdi", "", printable(role)));
      const className = `said ${STANDARD_ROLES.includes(role) ? role : ""}`;
      const parts = messageParts(values, message, MESSAGE_LIMITS);
      placeholder.append(element("div", className, heading, ...parts));
    }
  };
  if (messages.length <= MAX_MESSAGES_TO_PRELOAD) fill();
  else placeholder.parentElement.addEventListener("toggle", fill, { once: true });
}

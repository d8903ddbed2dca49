// Carries what the reader has done over to the next page, or to a new version of the same one: the
// focus, typed text, expanded sections, the filters and the chosen step.

// The focus

const FOCUSABLE = "a, button, input, select, summary, [tabindex]";

/** Return a text that is the same for an element and for its counterpart in another version. */
function signatureOf(node) {
  const label = node.name || node.getAttribute("href") || node.textContent.replace(/[\d,]+/g, "");
  return `${node.tagName} ${label.slice(0, 300)}`;
}

/** Return the elements below `root` that match `selector`, by signature and then in order. */
function bySignature(root, selector) {
  return Map.groupBy(root.querySelectorAll(selector), signatureOf);
}

/** Return a function that gives the focus back to the same element after `region` is replaced. */
function rememberFocus(region) {
  const focused = document.activeElement;
  if (!region?.contains(focused)) return () => {};
  const signature = signatureOf(focused);
  const index = bySignature(region, FOCUSABLE).get(signature)?.indexOf(focused);
  const { selectionStart, selectionEnd } = focused;
  return (newRegion) => {
    const counterpart = bySignature(newRegion, FOCUSABLE).get(signature)?.[index];
    const target = focused.isConnected ? focused : counterpart;
    target?.focus({ preventScroll: true });
    if (Number.isInteger(selectionStart)) target?.setSelectionRange(selectionStart, selectionEnd);
  };
}

// Typed text and expanded sections

// The fields that the reader has changed since the current page was asked for.
const editedFields = new Set();
document.addEventListener("input", (event) => editedFields.add(event.target));

function keepEditedFields(old, region) {
  const newFields = bySignature(region, "input, select");
  for (const [signature, fields] of bySignature(old, "input, select")) {
    for (const [index, field] of fields.entries()) {
      const newField = newFields.get(signature)?.[index];
      if (!newField || !editedFields.has(field)) continue;
      newField.value = field.value;
      newField.checked = field.checked;
      editedFields.add(newField);
    }
  }
}

function keepExpandedSections(old, region) {
  const selector = "details:not(.entry) > summary";
  const newSummaries = bySignature(region, selector);
  for (const [signature, summaries] of bySignature(old, selector)) {
    for (const [index, summary] of summaries.entries()) {
      const section = newSummaries.get(signature)?.[index]?.parentElement;
      section?.toggleAttribute("open", summary.parentElement.open);
    }
  }
}

/** Move each unchanged value to the new region, with all that the reader has expanded in it. */
function keepUnchangedValues(old, region) {
  const newValues = region.querySelectorAll(PLACEHOLDERS);
  for (const [index, oldValue] of old.querySelectorAll(PLACEHOLDERS).entries()) {
    const newValue = newValues[index];
    const isFilled = oldValue.hasChildNodes();
    if (newValue && isFilled && haveSameValue(oldValue, newValue)) newValue.replaceWith(oldValue);
  }
}

/** Return a function that scrolls the boxes in a new region as far as those in `region` are. */
function rememberScrolling(region) {
  const boxes = (root) => [...root.querySelectorAll(".scroll")];
  const positions = boxes(region).map((box) => [box.scrollLeft, box.scrollTop]);
  return (newRegion) => boxes(newRegion).forEach((box, at) => box.scrollTo(...(positions[at] ?? [])));
}

// The filters and the chosen step

// These parameters belong to one of the two lists. Any other is a filter, which both share.
const OWN_PARAMETERS = { "/": ["sort", "page"], "/figures": ["by"] };

/** Return or set a text that outlives a reload. Without storage, it lasts until then. */
function remembered(name, value) {
  remembered.values ??= {};
  if (value !== undefined) remembered.values[name] = value;
  try {
    if (value !== undefined) sessionStorage.setItem(name, value);
    return sessionStorage.getItem(name) ?? "";
  } catch {
    return remembered.values[name] ?? "";
  }
}

/** Make the links in the top bar lead to the lists with the filters that were used last. */
function keepFiltersInLinks(url) {
  const own = OWN_PARAMETERS[url.pathname];
  if (own) {
    const select = (isOwn) => [...url.searchParams].filter(([name]) => own.includes(name) === isOwn);
    remembered("filters", new URLSearchParams(select(false)).toString());
    remembered(url.pathname, new URLSearchParams(select(true)).toString());
  }
  for (const link of document.querySelectorAll("#bar nav a")) {
    const path = link.getAttribute("href").split("?")[0];
    if (!(path in OWN_PARAMETERS)) continue;
    const query = [remembered("filters"), remembered(path)].filter(Boolean).join("&");
    link.setAttribute("href", query ? `${path}?${query}` : path);
  }
}

/** Make an app's tabs lead back to the step that was chosen, and to that step's place in the chat. */
function keepStepInTabs(url) {
  const tabs = document.querySelector(".tabs");
  if (!tabs) return;
  const step = document.getElementById("view").dataset.step;
  const isChosen = url.searchParams.has("at");
  if (step) remembered("step", isChosen ? step : "");
  const chosen = remembered("step");
  const query = parseAddress(chosen).searchParams;
  const isOfThisApp = query.get("app") === tabs.dataset.app;
  const [stepsTab, chatTab] = tabs.children;
  for (const tab of [stepsTab, chatTab]) tab.dataset.plainHref ??= tab.getAttribute("href");
  stepsTab.setAttribute("href", isOfThisApp ? chosen : stepsTab.dataset.plainHref);
  const upto = isOfThisApp ? `&upto=${query.get("at")}` : "";
  chatTab.setAttribute("href", chatTab.dataset.plainHref + upto);
}

// Polls the server, and updates the page whenever the traces have changed. An update waits while it
// would disturb the reader, and the badge in the top bar says whether the page is current.

const POLL_INTERVAL_MS = 1000;
// The reader is probably about to click a link that the pointer has just moved over.
const AIMING_MS = 700;
// A turn that has been silent for long is no longer shown as running, though no span has arrived.
const RUNNING_RECHECK_MS = 30_000;

let isPointerDown = false;
let lastAimedAt = -Infinity;
let lastUpdatedAt = performance.now();

addEventListener("pointerdown", () => (isPointerDown = true));
for (const name of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(name, () => (isPointerDown = false));
}
addEventListener("pointermove", (event) => {
  isPointerDown = event.buttons !== 0; // A menu may have taken the end of a click.
  if (event.target.closest?.("a")) lastAimedAt = performance.now();
});

/** Return why an update must wait, as the text for the badge. It is "" for a wait of a moment. */
function reasonToWait() {
  if (!document.getSelection().isCollapsed) return "Paused while text is selected";
  if (isPointerDown || performance.now() - lastAimedAt < AIMING_MS) return "";
  return null;
}

function showLiveStatus() {
  if (!document.getSelection().isCollapsed) setStatus(reasonToWait(), "paused");
  else if (main.querySelector("#trouble, .waiting")) setStatus("Waiting for traces", "paused");
  else setStatus("Live", "live");
}

async function pollForChanges() {
  for (;;) {
    if (!document.hidden) await updateIfChanged();
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}

async function updateIfChanged() {
  try {
    const version = await source.fetchText("/version");
    if (isLoading()) return;
    const mayHaveStopped =
      main.querySelector(".running") && performance.now() - lastUpdatedAt > RUNNING_RECHECK_MS;
    if ((version !== shownVersion || mayHaveStopped) && reasonToWait() === null) {
      lastUpdatedAt = performance.now();
      await loadCurrentPage({ isUpdate: true });
    } else {
      showLiveStatus();
    }
  } catch {
    setStatus(source.failureMessage, "bad");
  }
}

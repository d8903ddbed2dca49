"""The viewer and the report, on one long conversation among many."""

import random
import statistics
import tempfile
from pathlib import Path

from benchmarks.command_line import Commands, write_copies, write_fleet
from benchmarks.harness import report
from tests.e2e.browser import chromium
from tests.viewer.serving import viewer, write_conversations

STEPS = 1000
# From the click, or the key, to the frame after the one that has the step's state in it.
UNTIL_SHOWN = """async ([how, address]) => {
    const start = performance.now();
    if (how === "key") document.body.dispatchEvent(
        new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true}));
    else navigateTo(address);
    while (document.getElementById("view").dataset.step !== address)
        await new Promise((wake) => setTimeout(wake));
    await new Promise((wake) => requestAnimationFrame(() => setTimeout(wake)));
    return performance.now() - start;
}"""


def opened(page, app_id, number, how="click"):
    taken = page.evaluate(UNTIL_SHOWN, [how, f"/step?app={app_id}&at={number}"])
    assert page.locator(".state .entry").count() > 10
    return taken


def viewing():
    """A step of a 1,000-step conversation in Chromium, and the size of a report"""
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), random.Random(0)
        traces, commands = folder / "traces.jsonl", Commands(folder)
        spans = write_copies(write_fleet(folder / "fleet"), traces, 100_000)
        long_ones = {f"long-{number}": STEPS for number in range(6)}
        write_conversations(traces, long_ones | {"half": STEPS // 2, "quarter": STEPS // 4})
        with viewer(folder, "--traces", traces) as url, chromium() as page:
            page.goto(url.printed)
            page.locator(".apps").wait_for(timeout=600_000)
            opened(page, "k0-c001", 3)  # the templates are compiled at first use
            first = []
            for app_id in long_ones:
                page.goto(url)
                first.append(opened(page, app_id, STEPS - 1))
            clicked = [opened(page, app_id, number) for number in rng.sample(range(STEPS - 60), 50)]
            opened(page, app_id, STEPS - 52)
            arrows = [
                opened(page, app_id, number, "key") for number in range(STEPS - 51, STEPS - 1)
            ]
        for label, times in (
            ("the first step that is opened of it", first),
            ("any other, by a click", clicked),
            ("the next, by a key", arrows),
        ):
            report(f"among {spans:,} spans: {label}", statistics.median(times), "ms")
            report(f"among {spans:,} spans: {label}, at worst", max(times), "ms")
        for app_id in ("quarter", "half", "long-0"):
            arguments = "report", app_id, "--traces", traces, "-o", folder / "report.html"
            report(f"the report of {app_id}", commands.once(*arguments)[0], "s")
            report(f"the report of {app_id}", (folder / "report.html").stat().st_size / 1e6, "MB")

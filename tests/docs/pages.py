"""Reads the pages of the manual, and follows the steps that they show."""

import os
import re
import shlex
import sys
from pathlib import Path

from tests.support import ROOT, run

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("[RC]*.md")), *sorted(DOCS.rglob("*.md"))]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def name_of(page):
    return str(page.relative_to(ROOT))


def section(page, heading):
    """Return the text below a second-level heading, up to the next one."""
    text = page.read_text("utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    assert text, f"{name_of(page)} has no section {heading!r}."
    return text


def blocks_in(text, kinds):
    """Return the kind and the text of each code block whose kind matches the pattern `kinds`."""
    return re.findall(rf"^```({kinds})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def program_of(page):
    """Return the `python` blocks of a page, which run as one program."""
    return "\n".join(code for _, code in blocks_in(page.read_text("utf-8"), "python"))


def ignoring(varying):
    """Return a function that makes a pattern of output, in which the `varying` parts may differ.

    The number of spaces may differ too, because a table's columns follow their contents.
    """

    def pattern_of(expected):
        fixed_parts = map(re.escape, re.split(varying, expected))
        return f"(?:{varying})".join(re.sub(r"(\\ )+", " +", part) for part in fixed_parts)

    return pattern_of


def follow(page, folder, pattern_of=re.escape, edited_file=None, **variables):
    """Do what a page shows, check that its commands print what it says, and return their statuses.

    A `py` block whose first line is a comment is saved under the name in that comment. A `diff`
    block is applied to `edited_file`. In a command's output, `...` stands for any text.
    """
    variables |= {"PATH": PATH, "PYTHONDONTWRITEBYTECODE": 1}
    statuses = []
    for kind, text in blocks_in(page.read_text("utf-8"), "py|diff|console"):
        if kind == "py" and text.startswith("# "):
            (folder / text.split()[1]).write_text(text, "utf-8")
        elif kind == "diff":
            old, new = (line[1:] for line in text.splitlines())
            source = (folder / edited_file).read_text("utf-8")
            assert old in source
            (folder / edited_file).write_text(source.replace(old, new), "utf-8")
        for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
            done = run(shlex.split(command.replace("\\\n", "")), folder, check=False, **variables)
            pattern = ".*".join(map(pattern_of, expected.split("...\n")))
            printed = f"{command} printed:\n{done.stdout}{done.stderr}"
            assert re.fullmatch(pattern, done.stdout, re.DOTALL), printed
            statuses.append(done.returncode)
    return statuses


def follow_the_tutorial(folder, **variables):
    """Follow the tutorial. Only its times and its trace and span ids may differ."""
    times_and_ids = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|[\d.]+ (?:ms|µs|s)\b|[0-9a-f]{16,32}"
    return follow(DOCS / "tutorial.md", folder, ignoring(times_and_ids), "tools.py", **variables)

"""The manual's links work, and its reference lists all that the product has."""

import re

import pytest

from burr_core import action
from burr_otel import OTelHook, names
from burr_otel.cli import arguments
from burr_otel.cli.command_table import COMMANDS
from tests.docs.pages import DOCS, PAGES, name_of, section
from tests.support import ROOT, looping

COMMAND_LINE = DOCS / "reference/command-line.md"


def links_in(page):
    """Return the path and the anchor of each link from a page into the project."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    return [((page.parent / (target or page)).resolve(), anchor) for target, anchor in links]


def anchors_in(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in links_in(page):
        assert path.exists()
        assert not anchor or anchor in anchors_in(path), path


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert {path for path, _ in links_in(index)} == set(DOCS.rglob("*.md")) - {index}


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("burr_*/**/*.py"), *ROOT.glob("*.yaml"), *ROOT.glob("jaeger/*.yaml")]
    text = "\n".join(path.read_text("utf-8") for path in files)
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and not {page for page in named if not (ROOT / page).exists()}


def first_cells(text):
    """Return all that is written as code in the first column of the tables in `text`."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return [code for cell in cells for code in re.findall(r"`(.*?)`", cell)]


def documented_flags(command):
    """Return the flags in a command's section, and in the groups of options that it links to."""
    own = section(COMMAND_LINE, command)
    introduction = own.partition("\n|")[0]
    texts = [own, section(COMMAND_LINE, "Common options")]
    for group in ("Filters", "Source options", "Database options"):
        if f"(#{group.lower().replace(' ', '-')})" in introduction:
            texts.append(section(COMMAND_LINE, group))
    return {code.split()[0] for code in first_cells("\n".join(texts)) if code.startswith("-")}


@pytest.mark.parametrize("command", [command.name for command in COMMANDS])
def test_the_reference_lists_exactly_the_flags_of_a_command(command, capsys, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    with pytest.raises(SystemExit):
        arguments.parse([command, "--help"])
    spellings = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE)
    flags = {spelling.split()[0] for line in spellings for spelling in line.split(", ")}
    assert documented_flags(command) == flags


def documented_attributes():
    tables = section(DOCS / "reference/spans.md", "Attributes")
    return {name.removesuffix("<key>") for name in first_cells(tables)}


def test_the_span_reference_lists_exactly_our_attributes(burr_spans):
    declared = {value for name, value in vars(names).items() if name.isupper()}
    declared -= {
        names.SCOPE,
        names.SCOPE_VERSION,
        names.SCOPE_VERSION_ATTRIBUTE,
        names.CONTINUATION,
        names.FEEDBACK,
        names.EVALUATION_EVENT,
    }
    assert documented_attributes() == declared

    app = looping(
        action([], ["n"])(lambda state: ({"r": 1}, state.increment(n=1))), hooks=[OTelHook()]
    ).build()
    app.step(), app.step()
    assert {key for span in burr_spans.finished for key in span.attributes} - declared == {
        "burr.state.value.n"
    }

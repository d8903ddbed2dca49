"""The help of each command, and the examples in it."""

import re
import shlex
import shutil
import sys

import pytest

from burr_otel.cli import arguments
from burr_otel.cli.command_table import COMMANDS
from burr_otel.cli.demo import DATABASE
from tests.support import run

PROGRAM = [sys.executable, "-m", "burr_otel"]
NAMES = [command.name for command in COMMANDS]


@pytest.fixture
def help_of(capsys, monkeypatch):
    def read(*command, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setenv("NO_COLOR", "1")
        with pytest.raises(SystemExit, match="0"):
            arguments.parse([*command, "--help"])
        return capsys.readouterr().out

    return read


def examples_in(help_text):
    """Return the arguments of each command line that follows a comment, as a shell reads them."""
    joined = help_text.replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"^  # .+\n  burr-otel (.+)", joined, re.M)]


@pytest.mark.parametrize("name", NAMES)
def test_a_command_has_examples_that_the_parser_accepts(name, help_of):
    examples = examples_in(help_of(name))
    assert 1 <= len(examples) <= 3
    for example in examples:
        assert arguments.parse(example).command == name
    assert examples_in(help_of(name, columns=40)) == examples


@pytest.mark.parametrize("name", NAMES)
def test_the_usage_is_one_line_and_each_positional_is_explained(name, help_of):
    usage, description, *_ = help_of(name).split("\n\n")
    assert re.fullmatch(rf"usage: burr-otel {name} .*\[options\]", usage)
    assert description[0].isupper() and description.endswith(".")
    assert not re.search(r"^  [A-Z]+$", help_of(name), re.M)


@pytest.mark.parametrize("name", NAMES)
def test_the_usage_names_all_that_is_required(name, capsys):
    try:
        arguments.parse([name])
    except SystemExit:
        usage, error = capsys.readouterr().err.splitlines()
        missing = error.partition("are required: ")[2]
        for argument in filter(None, missing.split(", ")):
            assert argument.partition("/")[0] in usage


@pytest.mark.parametrize("command", [[], *([name] for name in NAMES)], ids=str)
def test_all_but_the_usage_fits_in_80_columns(command, help_of):
    assert max(map(len, help_of(*command).splitlines()[1:])) <= 80


def test_without_arguments_it_shows_how_to_start(help_of, capsys):
    expected = help_of()
    with pytest.raises(SystemExit, match="2"):
        arguments.parse([])
    assert capsys.readouterr() == ("", expected)
    assert "An app is one conversation" in expected
    *commands, last = examples_in(expected)
    assert [arguments.parse(words).command for words in commands] == ["demo", "runs", "show"]
    assert last == ["show", "--help"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Return a folder with the demo's traces and the files that examples name, and its app id."""
    folder = tmp_path_factory.mktemp("project")
    app_id = re.search(r"ticket-\w+", run([*PROGRAM, "demo"], folder).stdout)[0]
    shutil.copy(folder / DATABASE, folder / "checkpoints.db")
    (folder / "support.py").write_text(
        "from burr_otel.cli.demo_agent import support_graph as graph\n"
    )
    (folder / "scores.py").write_text("def is_polite(conversation):\n    return True\n")
    run([*PROGRAM, "case", app_id, "-o", "refund.json"], folder)
    return folder, app_id


@pytest.mark.parametrize("name", [name for name in NAMES if name != "ui"])  # `ui` never ends.
def test_the_examples_work_on_the_traces_of_the_demo(name, help_of, project, tmp_path):
    folder, app_id = project
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    for example in examples_in(help_of(name)):
        if "--jaeger" in example:  # It names a server that is not the test's own.
            continue
        words = [word.replace("ticket-1", app_id) for word in example]
        if name == "erase":
            words.append("--yes")
        assert run([*PROGRAM, *words], tmp_path).stdout

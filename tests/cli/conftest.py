import json
from types import SimpleNamespace

import pytest

from burr_otel.cli import main
from burr_otel.setup.file_exporter import encode
from tests.sdks.server import MockModels


@pytest.fixture
def mock():
    with MockModels() as server:
        yield server


@pytest.fixture
def traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "burr-traces.jsonl"


@pytest.fixture
def export(traces, burr_spans):
    """Write the captured spans, or the given ones, one a line."""

    def write(spans=None):
        traces.write_text(
            "".join(json.dumps(encode([span])) + "\n" for span in spans or burr_spans.finished)
        )

    return write


@pytest.fixture
def ask(capsys, traces):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        data = json.loads(out) if out and "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, data=data)

    return run

import json
import sys

import pytest

from tests.support import ROOT, run


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo(tmp_path, source):
    run([sys.executable, "-m", "venv", "env"], tmp_path)
    pip, command = (tmp_path / "env" / "bin" / name for name in ("pip", "burr-otel"))
    if source == "wheel":
        run([pip, "wheel", "--no-deps", ROOT], tmp_path)
    run(
        [pip, "install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")],
        tmp_path,
        PYTHONPATH="",
    )
    app_id = json.loads(run([command, "demo", "--json"], tmp_path, PYTHONPATH="").stdout)["run"][
        "app_id"
    ]
    told = run([command, "report", app_id, "-o", "page.html"], tmp_path, PYTHONPATH="").stdout
    refusal = run([command, "ui", "--port", 0], tmp_path, check=False, PYTHONPATH="")
    assert "burr-otel[ui]" in told and "burr-otel[ui]" in refusal.stderr and refusal.returncode == 1
    assert 'class="transitions"' in (tmp_path / "page.html").read_text(encoding="utf-8")
    [installed] = tmp_path.glob("env/lib/*/site-packages")
    assert not list(installed.glob("opentelemetry_instrumentation*"))  # It pins the SDK exactly.
    assert (
        len([*installed.glob("burr_*/py.typed"), *installed.glob("burr_otel-*/licenses/LICENSE")])
        == 3
    )

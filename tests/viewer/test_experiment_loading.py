"""Reading an experiment's results back, with the index and without it."""

import shutil

import pytest

from burr_otel.analysis import History, search
from burr_otel.analysis.archive import IndexedArchive, MemoryArchive
from burr_otel.reading import read_file, read_files
from burr_otel.replay.experiments.loading import load_experiments
from burr_otel.views.experiments import summary, table_rows
from tests.fixtures.experimented import MARKUP, graph, record, run_experiment
from tests.viewer.experiment_files import (
    RESULT,
    STORED,
    edit_result,
    is_result,
    result_line,
    stored_lines,
    values_in,
    write,
)


@pytest.fixture(params=["index", "memory"])
def read(request):
    archives = []

    def open_archive(*paths):
        places = list(map(str, paths))
        if request.param == "memory":
            return MemoryArchive(History(read_files(places)))
        archives.append(IndexedArchive(places, lambda *progress: None))
        archives[-1].refresh()
        return archives[-1]

    yield open_archive
    for archive in archives:
        archive.close()


def test_the_first_version_of_the_file_still_opens(read):
    (experiment,) = load_experiments(read(STORED))
    assert [(one.app_id, one.outcome) for one in experiment.conversations] == [
        (MARKUP, "changed"),
        ("alike", "same"),
        ("better", "changed"),
        ("broken", "failed"),
        ("forked", "changed"),
        ("halted", "stopped"),
        ("worse", "changed"),
    ]
    assert experiment.gaps == []
    assert table_rows(experiment)[0] == ["is_polite", "0.167", "0.333", "2", "1", "6", "no, p = 1"]


def test_a_history_gives_the_same_as_an_archive(read):
    assert load_experiments(History(read_file(STORED))) == load_experiments(read(STORED))


def test_files_read_together_give_each_experiment_as_it_was_returned(read, tmp_path):
    recordings = record()
    first = run_experiment(tmp_path / "z.jsonl", recordings)
    second = run_experiment(tmp_path / "a.jsonl.gz", recordings, graph())
    shutil.copy(tmp_path / "z.jsonl", tmp_path / "z-again.jsonl")
    write(tmp_path / "recordings.jsonl", [recordings])

    loaded = load_experiments(read(tmp_path))
    assert [one.id for one in loaded] == [first.id, second.id]
    for found, returned in zip(loaded, (first, second), strict=True):
        assert found.conversations == sorted(returned.conversations, key=lambda one: one.app_id)
        assert (table_rows(found), summary(found)) == (table_rows(returned), summary(returned))


def test_a_result_adds_no_app_turn_or_gap(read, tmp_path):
    lines = stored_lines()
    runs = read(write(tmp_path / "runs.jsonl", [one for one in lines if not is_result(one)]))
    found = search(read(STORED))
    assert (found.summaries, found.gaps) == (search(runs).summaries, [])
    assert not runs.has_evaluations("result") and load_experiments(runs) == []

    results = read(write(tmp_path / "results.jsonl", filter(is_result, lines)))
    assert results.has_evaluations("result") and search(results).among == 0
    assert len(load_experiments(results)[0].conversations) == 7


def test_an_app_is_loaded_with_its_result(read):
    history = read(STORED).history(("a/b", MARKUP))
    (span,) = history.evaluations["a/b", MARKUP]
    assert span.role == "result" and len(history.app(MARKUP).turns) == 1


def test_results_leave_with_their_file(read, tmp_path):
    lines = stored_lines()
    write(tmp_path / "runs.jsonl", [one for one in lines if not is_result(one)])
    results = write(tmp_path / "results.jsonl", filter(is_result, lines))
    archive = read(tmp_path)
    assert archive.has_evaluations("result")
    archive.close()
    results.unlink()
    assert not read(tmp_path).has_evaluations("result")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ('{"app_id": "wor', "it is not JSON"),
        pytest.param("[" * 100_000, "it is not JSON", id="deep"),
        ("{}", "it has no 'difference'"),
        ("[]", "it has other fields"),
        ({"scores": [1]}, "it has other fields"),
        ({"app_id": "better"}, "its 'app_id'"),
        ({"outcome": ["odd"]}, "its 'outcome'"),
        ({"first_differing_turn": "1"}, "its 'first_differing_turn'"),
        ({"scores": {"is_polite": {"before": "1", "after": 0}}}, "its 'scores'"),
        ({"scores": {"is_polite": {"before": float("nan"), "after": 0}}}, "its 'scores'"),
        ({"after": {"errors": None, "steps": 1}}, "its 'after'"),
        ({"live_spending": {"cost": "free"}}, "its 'live_spending'"),
        ({"difference": {"kind": "state", "subject": "/a", "change": {}}}, "its 'difference'"),
    ],
)
def test_a_damaged_result_is_named_and_left_out(tmp_path, damage, words):
    lines = stored_lines()
    line = result_line(lines, "worse")
    if isinstance(damage, str):
        values_in(line)[RESULT]["stringValue"] = damage
    else:
        edit_result(line, **damage)
    (experiment,) = load_experiments(History(read_file(write(tmp_path / "a.jsonl", lines))))
    (gap,) = experiment.gaps
    assert gap.startswith(f"The result of 'worse' is left out, because {words}")
    assert len(experiment.conversations) == 6

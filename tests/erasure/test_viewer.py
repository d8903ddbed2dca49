"""The viewer goes on working with the file of an experiment that has lost conversations."""

import shutil

from burr_otel.erasure import erase
from tests.erasure.shop import all_spans
from tests.viewer.experiment_files import STORED
from tests.viewer.test_experiment_pages import Viewer


def test_an_experiment_opens_after_each_of_its_conversations_is_erased(tmp_path):
    path = shutil.copy(STORED, tmp_path)
    [experiment] = Viewer(path).experiments
    remaining = [(one.partition_key, one.app_id) for one in experiment.conversations]
    while remaining:
        viewer = Viewer(path)
        [experiment] = viewer.experiments
        assert [(one.partition_key, one.app_id) for one in experiment.conversations] == remaining
        assert experiment.gaps == [] and experiment.id in viewer.get("/experiment")
        partition_key, app_id = remaining.pop()
        assert erase(path, app_id=app_id, partition_key=partition_key).gaps == []
    assert Viewer(path).experiments == [] and all_spans(path) == set()
    Viewer(path).get("/")

"""From the pace of a run to the wall time of a sweep. `benchmarks.speed` compares that with real sweeps."""

import pytest

from complab import api
from complab.sweep import preview
from tests.specs import TINY


@pytest.mark.parametrize(
    ("changes", "workers", "least", "most"),
    [
        ({"seeds": 3}, 1, 3 * 100, 3 * 100),
        ({"seeds": 3}, 2, 2 * 100, 2 * 100),
        ({"train": {"min_steps": 10, "max_steps": 80}}, 1, 10, 80),
        ({"budgets": None, "search": {"low": 8, "high": 64, "max_runs": 12, "parallel": 1}}, 2, 800, 1200),
        ({"arms": {"alone": {}, "same": {}, "staged": {"start_from": {"task": "sse"}}}}, 1, 300, 300),
    ],
)
def test_runs_are_shared_out_over_the_workers(changes, workers, least, most, monkeypatch, tmp_path):
    """A step takes a second, and all else no time."""
    pace = preview.Pace(compiling=0, drawing=0, training=1 / 32, scoring=0)
    monkeypatch.setattr(preview, "_measure", lambda works, _: (0, dict.fromkeys(works, pace)))
    experiment = TINY | {"train": {"steps": 100}, "measure_subtasks": False} | changes
    given = {key: value for key, value in experiment.items() if value is not None}
    seconds = api.dry_run(given, tmp_path, workers=workers, device="cpu")["seconds"]
    assert seconds == pytest.approx({"low": least / 1.15, "high": most * 1.15}, abs=0.1)

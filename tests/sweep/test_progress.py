"""What a sweep shows of its runs while they train."""

import shutil
from pathlib import Path

from complab.storage.claims import claim
from complab.sweep.folder import SweepFolder
from complab.sweep.progress import Lengths
from tests.commands import call
from tests.specs import spec_of

RELEASED = Path(__file__).parents[1] / "released/0.2/sweep"


def test_status_shows_the_last_validation_of_a_running_run(tmp_path):
    sweep = SweepFolder(shutil.copytree(RELEASED, tmp_path / "sweep"))
    run = sweep.run("1207ae41736f92ee")
    *earlier, last = run.read_history()
    logged_by_callback = {"step": 13, "train_loss": 9, "accuracy/mine": 1}
    run.write_history([*earlier, {"accuracy/mine": 1} | last | {"accuracy/hss": 0.25}, logged_by_callback])
    with claim(run.path):
        said = call("status", sweep.path).stdout
        assert "step 14, training loss 2.09, validation accuracy 0.250, process" in said
        assert list(sweep.detail(sweep.read_manifest()).runs[run.path.name].history["step"]) == [4, 8, 12]
        run.metrics.unlink()
        assert "step 14, process" in call("status", sweep.path).stdout


def test_the_time_left_follows_the_runs_that_have_finished():
    lengths, spec = Lengths(), spec_of({"train.steps": "auto", "train.max_steps": 64_000})
    assert [lengths.expected("curve", spec, step) for step in (0, 2500, 64_000)] == [2000, 8000, 64_000]
    assert lengths.expected("curve", spec_of()) == 6
    for steps in (1000, 4000, 16_000):
        lengths.add("curve", spec, steps)
    assert [lengths.expected("curve", spec, step) for step in (0, 2500, 20_000)] == [7000, 10_000, 64_000]
    lengths.add("other", spec, 3000)
    assert [lengths.expected(kind, spec) for kind in ("curve", "other", "unstarted")] == [7000, 3000, 6000]

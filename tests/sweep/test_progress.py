"""What a sweep shows of its runs while they train."""

import shutil
from pathlib import Path

from complab.storage.claims import claim
from complab.sweep.folder import SweepFolder
from tests.commands import call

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

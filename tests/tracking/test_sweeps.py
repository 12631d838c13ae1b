"""A whole sweep, logged offline by the real client, then synced to the stand-in and read back."""

import json
import os
import shutil
import signal

import pytest

import complab
from complab.errors import InputError
from complab.sweep.folder import SweepFolder
from complab.tracking.client import SUMMARY_JOB
from complab.tracking.sync import Backlog
from tests.cluster.sweeps import COMPLAB, ONE_RUN, caught_training, finish, run_command, runs, start
from tests.tracking.records import KEY, offline_runs, sealed

LONG = "mixed " + "very " * 15
EXPERIMENT = ONE_RUN | {"target": 0.9, "arms": {"alone": {}, f"{LONG}well": {"subtasks": 64}}}
EXPERIMENT["tests"] = {"longer": {"sizes": {"digits": 6}}}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """The sweep's folder, and the run that was stopped and resumed, with its first W&B id."""
    home = tmp_path_factory.mktemp("offline")
    out, inherited = home / "sweep", {"WANDB_SERVICE": "stale", "WANDB_RUN_ID": "theirs", "SLURM_PROCID": "3"}
    environment = os.environ | sealed(home) | inherited
    command = run_command(EXPERIMENT, out, "--workers=1", "--wandb=offline", "--wandb-project=lab")
    sweep = start(command, env=environment)
    run, worker = caught_training(out)
    sweep.send_signal(signal.SIGINT)
    worker.send_signal(signal.SIGINT)
    worker.resume()
    sweep.communicate()
    assert run.checkpoint.exists()
    first_id = json.loads((run.path / "wandb.json").read_text())["id"]
    finish(command, env=environment)
    return out, run, first_id


def test_each_run_is_one_wandb_run_with_its_config_curves_and_summary(logged):
    out, resumed, first_id = logged
    ids = set()
    for cell in SweepFolder(out).read_manifest().cells:
        run = SweepFolder(out).run(cell.run_id)
        (mirror,) = offline_runs(run.path)
        ids.add(mirror.about.run_id)
        assert (mirror.about.project, mirror.about.run_group) == ("lab", "tiny")
        assert mirror.about.job_type[:50] == cell.arm[:50]
        assert max(map(len, [mirror.about.job_type, *mirror.about.tags])) <= 64
        wanted = {"task": cell.task, "arm": cell.arm, "budget": 64, "model.width": 16, "run_id": cell.run_id}
        assert wanted.items() <= mirror.config.items()
        curves = [row | {"step": row["trainer/global_step"]} for row in mirror.history]
        assert all(own.items() <= row.items() for own, row in zip(run.read_history(), curves, strict=True))
        assert mirror.summary["accuracy"] == run.read_result().accuracy and not run.read_notices()
        (counts,) = run.read_test_counts().values()
        assert mirror.summary["accuracy.longer.digits=6"] == counts.right / 101
    assert len(ids) == len(runs(out)) == 3
    assert offline_runs(resumed.path)[0].about.run_id == first_id


def test_the_key_is_stored_nowhere(logged):
    assert not [
        path for path in logged[0].parent.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_a_copy_of_the_folder_syncs_whole_and_the_project_gives_the_same_verdicts(logged, service, tmp_path):
    out = shutil.copytree(logged[0], tmp_path / "on another machine", symlinks=True)
    shutil.rmtree(logged[0].parent / "data", ignore_errors=True)  # where the client stages tables
    sync = [*COMPLAB, "sync", str(out)]
    # The client itself takes these for successes.
    service.refused_files = (f"{logged[2]}/file_stream", "/verdicts.table.json")
    assert "Sent 2 of 4" in finish(sync, status=1)
    service.refused_files = ()
    assert "Sent 2 of 2" in finish(sync)
    assert len(service.runs) == 4 and not Backlog(out)
    assert len(service.lines(logged[2], "wandb-history.jsonl")) == len(logged[1].read_history())

    (summary,) = [name for name, run in service.runs.items() if run["jobType"] == SUMMARY_JOB]
    tables = "results", "requirements", "verdicts", "requirements.longer", "verdicts.longer"
    assert service.artifacts == {f"run-{summary}-{name}" for name in tables}
    assert len(json.loads(service.files[f"/stored/run-{summary}-results/results.table.json"])["data"]) == 3
    for name in ("results.csv", "verdicts.json", "report.html"):
        assert service.files[f"/stored/{summary}/{name}"] == (out / name).read_bytes()
    assert any("sample-efficiency" in name for name in service.files)

    assert complab.analyze("wandb:team/lab").to_json() == json.loads((out / "verdicts.json").read_text())
    service.add("other", {"experiment": "other", "written": 0}, {})
    service.runs["other"]["jobType"] = SUMMARY_JOB
    with pytest.raises(InputError, match="several experiments"):
        complab.analyze("wandb:team/lab")
    assert complab.analyze("wandb:team/lab/tiny").target == 0.9

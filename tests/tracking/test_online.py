"""The real client against the stand-in, and against a service that refuses or never answers."""

import json
import shutil
import sys
import threading

import pytest
import wandb

import complab
from complab import api
from complab.config.runtime import Tracking
from complab.errors import InputError
from complab.storage.runs import RunFolder
from complab.sweep.executors.base import import_path
from complab.tracking import client
from complab.tracking.client import require_key, shortened
from complab.tracking.sync import Backlog, log_summary
from tests.cluster.sweeps import ONE_RUN, finish
from tests.tracking.records import KEY

ONLINE = Tracking(mode="online", project="lab", experiment="tiny")
OTHER_KEY = "made-up-key-of-another-service"


@pytest.fixture
def results(tmp_path):
    """The least of a sweep's folder that has a summary."""
    (out := tmp_path / "results").mkdir()
    (out / "results.csv").write_text("run_id,accuracy\n007,0.5\n")
    verdicts = {"target": 1, "constant": 1, "requirements": [], "verdicts": []}
    (out / "verdicts.json").write_text(json.dumps(verdicts))
    (out / "report.html").write_text("<p>")
    return out


@pytest.fixture
def log(tmp_path):
    """Logs validations at some steps, as one start of a run does. Returns the run's folder."""
    callbacks = [{"class": "pytorch_lightning.callbacks:EarlyStopping", "args": {"monitor": OTHER_KEY}}]
    loggers = [{"class": "pytorch_lightning.loggers:CSVLogger", "args": {"prefix": OTHER_KEY}}]
    plan = api.prepare(
        ONE_RUN,
        None,
        {"train.loggers": loggers, "train.callbacks": callbacks},
        {"wandb": "online", "device": "cpu"},
    )[0]
    curve, largest = next(iter(plan.largest.items()))
    folder = RunFolder(tmp_path / largest.spec.id)
    folder.prepare(largest.spec)

    def log(steps, finished=False):
        logger = client.RunLogger(largest.spec, folder, plan.runtime(curve, largest.spec).tracking)
        for step in steps:
            logger.log_row({"step": step, "train_loss": 1 / (step + 1)})
        if finished:
            logger.log_summary({"accuracy": 0.5})
        logger.close()
        return folder

    return log


def test_a_resume_continues_its_wandb_run_and_a_fresh_start_does_not(log, service):
    log([0, 10, 20, 30]).checkpoint.touch()
    folder = log([0, 10, 20, 30, 40], finished=True)
    (name,) = service.runs
    steps = [row["trainer/global_step"] for row in service.lines(name, "wandb-history.jsonl")]
    assert steps == [0, 10, 20, 30, 40]
    assert "train.batch_size" in service.runs[name]["config"] and OTHER_KEY not in str(service.runs)
    assert service.lines(name, "wandb-summary.json")[-1]["accuracy"] == 0.5

    folder.checkpoint.unlink()
    log([10])
    assert len(service.runs) == 2 and not folder.read_notices()
    assert not [
        path for path in folder.path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_a_refused_key_is_only_a_notice(log, service):
    service.refusing = True
    (notice,) = log([10], finished=True).read_notices()
    assert "training went on" in notice and KEY not in notice


def test_a_history_that_the_client_gives_up_on_is_a_notice(log, service):
    service.refused_files = ("/file_stream",)
    (notice,) = log([10], finished=True).read_notices()
    assert "incomplete" in notice and "403" in notice


def test_a_service_that_never_answers_holds_nothing_up(log, service, monkeypatch, results):
    monkeypatch.setattr(client, "FINISH_SECONDS", 1)
    monkeypatch.setattr("complab.tracking.sync.LIMIT_SECONDS", 1)
    service.answering.clear()
    earlier = set(threading.enumerate())
    assert "did not answer" in log([10], finished=True).read_notices()[0]
    assert "no answer" in log_summary(results, ONLINE, {})
    service.refusing = True
    service.answering.set()
    # `wandb.teardown` can wait for good if its helper process is just then answering a call.
    for thread in set(threading.enumerate()) - earlier:
        if thread.name.endswith("(_mirror)"):
            thread.join()


def test_an_online_summary_is_sent_once(service, results):
    for _ in range(2):
        assert log_summary(results, ONLINE, import_path()) is None
    assert len(service.runs) == 1 and len(service.artifacts) == 3 and not Backlog(results)


def test_a_released_summary_whose_tables_stayed_behind_does_not_count_as_sent(service, results, tmp_path):
    for theirs in (True, False):
        with wandb.init(mode="offline", dir=results, project="lab") as run:
            run.log({"results": wandb.Table(columns=["budget"], data=[[64]])})
            if not theirs:
                shutil.copy(results / "verdicts.json", run.dir)
    service.refusing = True
    ((_, cause),) = Backlog(results).send({})
    assert "not logged in" in cause
    service.refusing = False
    staging = (tmp_path / "data").rename(tmp_path / "first machine")
    ((_, cause),) = Backlog(results).send({})
    assert "failed to log artifact" in cause
    staging.rename(tmp_path / "data")
    assert [cause for _, cause in Backlog(results).send({})] == [None]
    assert service.artifacts == {f"run-{run.id}-results"} and list(service.runs) == [run.id]


def test_a_missing_key_is_one_message_before_anything_is_written(tmp_path, service, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(InputError, match="wandb login"):
        complab.run(ONE_RUN, tmp_path / "sweep", wandb="online")
    assert not (tmp_path / "sweep").exists()


def test_the_key_of_a_plain_wandb_login_is_found_without_a_connection(tmp_path, service, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")  # `--wandb online` overrules it
    require_key("a test")
    assert not service.requests

    # The default host. Given a key and `--no-verify`, the client does not connect to it either.
    for name in ("WANDB_BASE_URL", "WANDB_API_KEY", "WANDB_MODE", "NETRC"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Should a later client try, it reaches only the stand-in.
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, service.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    finish([sys.executable, "-m", "wandb", "login", "--no-verify", KEY], cwd=tmp_path)
    assert KEY in (tmp_path / ".netrc").read_text()
    require_key("a test")
    assert not service.requests


def test_a_mistyped_key_is_named_but_not_shown(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "cut0short")
    with pytest.raises(InputError, match="WANDB_API_KEY invalid") as refusal:
        require_key("a test")
    assert "cut0short" not in str(refusal.value)


def test_long_names_fit_and_stay_distinct():
    names = {shortened("a" * 70 + end, 64) for end in "xy"}
    assert len(names) == 2 and {len(name) for name in names} == {64}
    assert shortened("short", 64) == "short"


def test_anyones_project_is_read_without_the_scores_of_unfinished_runs(service):
    for size, state in [(100, "finished"), (200, "crashed")]:
        service.add(f"run{size}", {"task": "hss", "data": {"size": size}, "seed": 0}, {"test": 0.25}, state)
    table = complab.analyze("wandb:team/theirs", columns={"budget": "data.size", "accuracy": "test"}).table
    assert list(table["status"]) == ["done", "failed"]
    assert list(table["accuracy"].dropna()) == [0.25]


@pytest.mark.parametrize(("source", "message"), [("wandb:team", "ENTITY/PROJECT"), ("wandb:a/b", "no runs")])
def test_an_unreadable_project_is_one_message(source, message):
    with pytest.raises(InputError, match=message):
        complab.analyze(source)

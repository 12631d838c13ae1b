"""The real client against the stand-in, and against a service that refuses or never answers."""

import pytest

import complab
from complab import api
from complab.errors import InputError
from complab.storage.runs import Result, RunFolder
from complab.tracking import logger, summary
from complab.tracking.client import require_key, shortened
from tests.cluster.sweeps import ONE_RUN
from tests.tracking.records import KEY


@pytest.fixture
def log(tmp_path):
    """Logs validations at some steps, as one start of a run does. Returns the run's folder."""
    plan = api.prepare(ONE_RUN, None, {}, {"wandb": "online", "device": "cpu"})[0]
    curve, largest = next(iter(plan.largest.items()))
    folder = RunFolder(tmp_path / largest.spec.id)
    folder.prepare(largest.spec)

    def log(steps, finished=False):
        with logger.RunLogger(largest.spec, folder, plan.placement(curve, largest.spec).tracking) as mirror:
            for step in steps:
                mirror.log_metrics({"step": step, "train_loss": 1 / step}, step)
            if finished:
                mirror.log_result(Result(run_id=largest.spec.id, accuracy=0.5, stopped="limit"))
        return folder

    return log


def test_a_resume_continues_its_wandb_run_and_a_fresh_start_does_not(log, service):
    log([10, 20, 30]).checkpoint.touch()
    folder = log([10, 20, 30, 40], finished=True)
    (name,) = service.runs
    assert [row["trainer/global_step"] for row in service.lines(name, "wandb-history.jsonl")] == [
        10,
        20,
        30,
        40,
    ]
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


def test_a_service_that_never_answers_holds_nothing_up(log, service, monkeypatch, tmp_path):
    monkeypatch.setattr(logger, "FINISH_SECONDS", 1)
    monkeypatch.setattr(summary, "LIMIT_SECONDS", 1)
    (tmp_path / "results.csv").touch()
    (tmp_path / "verdicts.json").write_text('{"target": 1, "constant": 1}')
    tracking = api.prepare(ONE_RUN, None, {}, {"wandb": "online", "device": "cpu"})[0].tracking
    service.answering.clear()
    assert "did not answer" in log([10], finished=True).read_notices()[0]
    assert "no answer" in summary.log_summary(tmp_path, tracking, {})
    service.refusing = True
    service.answering.set()


def test_a_missing_key_is_one_message_before_anything_is_written(tmp_path, service, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(InputError, match="wandb login"):
        complab.run(ONE_RUN, tmp_path / "sweep", wandb="online")
    assert not (tmp_path / "sweep").exists()

    (tmp_path / "netrc").write_text(
        f"machine {service.url.removeprefix('http://')} login user password {KEY}"
    )
    require_key("a test")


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

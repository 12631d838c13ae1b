"""Users' Lightning callbacks and loggers, starting from the example in the docs."""

import re
import threading
from pathlib import Path

import pandas as pd
import pytest
import torch
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from complab import InputError
from complab.jobs import implementation_of
from complab.models.weights import load_tensors
from complab.storage.runs import RunFolder
from tests.commands import spawn
from tests.specs import attempt, spec_of, start_run, train_here, untimed

PAGE = (Path(__file__).parents[2] / "docs" / "callbacks.md").read_text()
EMA = {"class": "pytorch_lightning.callbacks:EMAWeightAveraging", "args": {"decay": 0.5}}


def own(name, **args):
    return {"class": f"{Path(__file__).with_name('watchers.py')}:{name}", "args": args}


def lightnings(name, **args):
    return {"class": f"pytorch_lightning.callbacks:{name}", "args": args}


def weights_of(folder):
    return load_tensors(folder.weights)[0]


def test_the_example_in_the_docs_ends_in_a_curve_in_tensorboard(tmp_path):
    for kind, name in {"python": "norms.py", "yaml": "norms.yaml"}.items():
        (tmp_path / name).write_text(re.search(f"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1])
    quick = ["train.steps=20", "train.warmup_steps=20", "train.decay_share=0", "train.eval_every=20"]
    quick += ["data={validation_size: 20, test_size: 20}"]
    called = spawn("run", "norms.yaml", *(f"--set={text}" for text in quick), "--workers=1", cwd=tmp_path)
    assert called.returncode == 0, called.stderr
    (run,) = map(RunFolder, tmp_path.glob("sweeps/norms/runs/*"))
    events = EventAccumulator(str(run.path / "lightning_logs" / run.path.name)).Reload()

    def curve(name):
        return {event.step + 1: pytest.approx(event.value) for event in events.Scalars(name)}

    rows = {row["step"]: row for row in run.read_history()}
    assert curve("weight_norm") == {step: rows[step]["weight_norm"] for step in (10, 20)}
    norm = torch.cat([weight.flatten() for weight in weights_of(run).values()]).norm().item()
    assert rows[20]["weight_norm"] == pytest.approx(norm, rel=1e-4)
    assert curve("loss/hss") == {20: rows[20]["loss/hss"]}
    peak = run.read_spec().train.learning_rate
    assert curve("learning_rate") == curve("lr-MuonAdamW/others") == {10: peak / 2, 20: peak}


def test_a_callback_sees_every_step_and_what_it_logs_is_stored(tmp_path):
    _, folder = train_here(spec_of({"train.callbacks": [own("Watcher")], "train.clip": 0.01}), tmp_path)
    rows = folder.read_history()
    assert [(row["step"], row["seen"], row["global_step"], row["turn"]) for row in rows] == [
        (step, step, step, (step - 1) // 3) for step in range(1, 7)
    ]
    assert [row["unclipped"] for row in rows] == pytest.approx([row["grad_norm"] for row in rows], rel=1e-4)
    assert rows[0]["hooked"] > 10
    assert [row["step"] for row in folder.read_validations()] == [3, 6]
    assert all(row["train_accuracy"] <= 1 for row in folder.read_validations())


@pytest.mark.parametrize("settings", [{}, {"model.dropout": 0.2}])
@pytest.mark.parametrize("compile", ["off", "on"])
def test_a_callback_that_only_watches_changes_no_bit(settings, compile, tmp_path):
    specs = spec_of(settings), spec_of(settings | {"train.callbacks": [own("Counter")]})
    (plain, plain_folder), (watched, folder) = (train_here(s, tmp_path, compile=compile) for s in specs)
    assert_close(weights_of(folder), weights_of(plain_folder), atol=0, rtol=0)
    assert watched.columns | {"seconds": 0} == plain.columns | {"seconds": 0}
    for ours, theirs in zip(folder.read_validations(), untimed(plain_folder.read_history()), strict=True):
        assert theirs.items() <= ours.items()


def test_weight_averaging_keeps_the_average_under_another_id(tmp_path):
    once = {"train.eval_every": 6}
    spec = spec_of(once | {"train.callbacks": [own("Recorder", folder=str(tmp_path)), EMA]})
    _, folder = train_here(spec, tmp_path, compile="on")
    average, *later = (torch.load(tmp_path / f"{step}.pt") for step in range(1, 7))
    for weights in later:
        average = {name: (average[name] + weights[name]) / 2 for name in average}
    assert_close(weights_of(folder), average)
    assert spec.id != spec_of(once).id


def test_weights_that_a_callback_puts_in_at_the_very_end_are_validated(tmp_path):
    # From the second epoch on, the rate is so high that only the average stays near the trained weights.
    swa = lightnings("StochasticWeightAveraging", swa_lrs=30.0, swa_epoch_start=1, annealing_epochs=1)
    settings = {"train.steps": 9, "train.callbacks": [swa, own("Recorder", folder=str(tmp_path))]}
    result, folder = train_here(spec_of(settings), tmp_path)
    best = next(row for row in folder.read_validations() if row["step"] == result.columns["best_step"])
    assert best["loss/hss"] == min(row["loss/hss"] for row in folder.read_validations())
    assert not torch.equal(weights_of(folder)["head.weight"], torch.load(tmp_path / "9.pt")["head.weight"])


@pytest.mark.parametrize(
    "averaging", [EMA, lightnings("StochasticWeightAveraging", swa_lrs=0.001, swa_epoch_start=2)]
)
def test_a_run_that_is_interrupted_in_every_epoch_ends_alike_with_its_callbacks(averaging, tmp_path):
    callbacks = [own("Watcher"), own("Noise"), averaging]
    spec, starts = spec_of({"train.callbacks": callbacks, "train.steps": 12}), []
    run = None
    while not (run and run.progress.stopped):
        run = start_run(spec, tmp_path / "stopped", stop := threading.Event())
        starts.append(run.progress.step)
        run.heartbeat = lambda run=run, stop=stop: run.progress.step == starts[-1] + 4 and stop.set()
        implementation_of(spec).advance([run])
    run.finish()
    _, whole = train_here(spec, tmp_path / "whole")
    assert starts == [0, 3, 6, 9]
    assert untimed(run.job.folder.read_history()) == untimed(whole.read_history())
    assert_close(weights_of(run.job.folder), weights_of(whole), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("callback", "validated"),
    [
        (own("StopsEarly"), [3, 4]),
        (lightnings("EarlyStopping", monitor="val_loss", stopping_threshold=99), [3]),
    ],
)
def test_a_run_that_a_callback_stops_is_cut_short(callback, validated, tmp_path):
    result, folder = train_here(spec_of({"train.callbacks": [callback]}), tmp_path)
    assert [row["step"] for row in folder.read_validations()] == validated
    assert (result.stopped, result.columns["steps"]) == ("limit", validated[-1])


def test_a_csv_log_survives_a_resume(tmp_path):
    spec, stop = spec_of({"train.loggers": ["pytorch_lightning.loggers:CSVLogger"]}), threading.Event()
    stop.set()
    attempt(spec, tmp_path, stop)
    _, folder = train_here(spec, tmp_path)
    logs = pd.concat(map(pd.read_csv, folder.path.glob("lightning_logs/*/metrics.csv")))
    assert sorted(logs.dropna(subset="train_loss")["step"]) == [*range(6)]


def test_each_run_of_a_worker_gets_its_own_run_from_a_wandb_logger(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for seed in (0, 1):
        spec = spec_of({"train.loggers": ["pytorch_lightning.loggers:WandbLogger"]}, seed=seed)
        assert list(train_here(spec, tmp_path)[1].path.glob(f"wandb/offline-run-*-{spec.id}"))
    wandb.teardown()  # or the process would stay offline


def test_lightnings_own_checkpoints_and_csv_logs_lie_in_the_runs_folder(tmp_path):
    settings = {
        "train.callbacks": [lightnings("ModelCheckpoint", monitor="loss/hss")],
        "train.loggers": ["pytorch_lightning.loggers:CSVLogger"],
    }
    _, folder = train_here(spec_of(settings), tmp_path)
    assert {path.suffix for path in folder.path.glob("lightning_logs/**/*.*")} == {".ckpt", ".csv", ".yaml"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.callbacks": ["torch.nn:Linear"]}, "train.callbacks: Linear is not a Callback"),
        ({"train.loggers": [own("Watcher")]}, "train.loggers: Watcher is not a Logger"),
        ({"train.callbacks": [own("Watcher", every=2)]}, "unexpected keyword .* Correct `train.callbacks`"),
        ({"train.callbacks": [own("Recorder", folder={1: 2})]}, "Use a list of pairs"),
        (
            {
                "train.callbacks": [lightnings("StochasticWeightAveraging", swa_lrs=0.1)],
                "train.steps": "auto",
            },
            "known last step",
        ),
        ({"train.callbacks": [own("Unstorable")]}, "holds a Random, which a checkpoint cannot"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        spec = spec_of(settings)
        implementation_of(spec).check(spec, 20)


def test_a_callback_that_adds_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="new weights"):
        train_here(spec_of({"train.callbacks": [own("Grows")]}), tmp_path)

"""Tiny experiments, shared by the tests."""

import threading

from complab.config.document import load_document
from complab.config.runtime import Runtime
from complab.config.study import expand
from complab.jobs import Job, implementation_of
from complab.storage.runs import RunFolder
from complab.training.datamodule import Draw

TINY = {
    "family": "hss",
    "budgets": [64],
    "seeds": 1,
    "model": {"width": 16, "layers": 2, "heads": 2, "feed_forward": 32},
    "data": {"validation_size": 40, "test_size": 50},
    "train": {"steps": 6, "batch_size": 8, "eval_every": 3, "warmup_steps": 2},
}
OLD_RECIPE = {
    "train.learning_rate": 3e-3,
    "train.weight_decay": 0.1,
    "train.other_weight_decay": 0,
    "train.decay_share": 0.3,
}
"""The changelog's upgrade step for Muon at laptop scale."""


def study_of(settings=None, **changes):
    return expand(load_document({**TINY, **changes}).with_settings(settings or {}))


def spec_of(settings=None, budget=64, seed=0, **changes):
    """A run of the experiment's last arm."""
    return study_of(settings, **changes).curves[-1].spec(budget, seed, seed, {})


def job_of(spec, root, stop=None, **runtime):
    folder = RunFolder(root / "runs" / spec.id)
    folder.prepare(spec)
    return Job(spec, folder, Runtime(**{"compile": "off", **runtime}), stop or threading.Event())


def start_run(spec, root, stop=None, **runtime):
    return implementation_of(spec).start(job_of(spec, root, stop, **runtime))


def attempt(spec, root, stop=None, **runtime):
    """Train in this process, to the end or until `stop` is set. Returns any result, and the run's folder."""
    run = start_run(spec, root, stop, **runtime)
    while not run.ended:
        implementation_of(spec).advance([run])
    return run.finish(), run.job.folder


def train_here(spec, root, **runtime):
    result, folder = attempt(spec, root, **runtime)
    folder.finish(result)
    return result, folder


def finish_ensemble(runs):
    while going := [run for run in runs if not run.ended]:
        implementation_of(going[0].spec).advance(going)
    for run in runs:
        run.job.folder.finish(run.finish())
    return [run.job.folder for run in runs]


def train_ensemble(specs, root):
    return finish_ensemble([start_run(spec, root, stack=8) for spec in specs])


def loss_on(run, samples):
    """The training loss of a batch of these samples, summed over its micro-batches."""
    run.datamodule.group_cost = run.model.group_cost()
    return sum(run.module(*part) for part in run.datamodule.batch(Draw(0, samples)).micro_batches)


def untimed(history):
    return [{key: value for key, value in row.items() if key != "samples_per_second"} for row in history]

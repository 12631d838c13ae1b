"""Tiny experiments, shared by the tests."""

import threading

from complab.config.document import load_document
from complab.config.placement import Placement
from complab.config.study import expand
from complab.storage.runs import RunFolder

TINY = {
    "family": "hss",
    "budgets": [64],
    "seeds": 1,
    "model": {"width": 16, "layers": 2, "heads": 2, "feed_forward": 32},
    "data": {"validation_size": 40, "test_size": 50},
    "train": {"steps": 6, "batch_size": 8, "eval_every": 3, "warmup_steps": 2},
}


def study_of(settings=None, **changes):
    return expand(load_document({**TINY, **changes}).with_settings(settings or {}))


def spec_of(settings=None, budget=64, seed=0, **changes):
    """A run of the experiment's last arm."""
    return study_of(settings, **changes).curves[-1].spec(budget, seed, seed, {})


def train_here(spec, root, **placement):
    """Train in this process. Returns the result and the run's folder."""
    from complab.training.run import train

    folder = RunFolder(root / "runs" / spec.id)
    folder.prepare(spec)
    result = train(spec, folder, Placement(**{"compile": "off", **placement}), threading.Event())
    folder.finish(result)
    return result, folder

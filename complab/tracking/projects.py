"""Reading a results table from a W&B project."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from complab.columns import STATUS
from complab.errors import InputError, suggest
from complab.files import check_version
from complab.tables.layout import Layout
from complab.tables.reader import read_table
from complab.tracking.client import FORMAT_VERSION, SUMMARY_JOB, first_line, flattened, require_key, shortened
from complab.tracking.sync import TABLE

PREFIX = "wandb:"
_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class Project:
    table: pd.DataFrame
    target: float | None = None
    constant: int | None = None


def read_project(source: str, layout: Layout) -> Project:
    entity, project, experiment = [*source.removeprefix(PREFIX).split("/", 2), "", ""][:3]
    if not (entity and project):
        raise InputError(f"{source}: expected wandb:ENTITY/PROJECT, or wandb:ENTITY/PROJECT/EXPERIMENT.")
    require_key(source)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        api, path = wandb.Api(timeout=_ANSWER_SECONDS), f"{entity}/{shortened(project, 128)}"
        if summaries := list(api.runs(path, {"jobType": SUMMARY_JOB}, lazy=False)):
            return _from_summary(summaries, experiment, source)
        runs = api.runs(path, {"group": experiment} if experiment else None, lazy=False)
        return Project(read_table(_rows(list(runs), source), layout, source))
    except InputError:
        raise
    except Exception as error:  # the client has no one type for its failures
        raise InputError(
            f"{source}: cannot be read ({first_line(error)}). Check the name and your key."
        ) from None


def _from_summary(summaries: list[Any], experiment: str, source: str) -> Project:
    """A project also keeps the runs of an experiment's earlier forms. Only its summary says which count."""
    newest = {
        run.config["experiment"]: run for run in sorted(summaries, key=lambda run: run.config["written"])
    }
    if experiment and experiment not in newest:
        raise InputError(f"{source}: no such experiment. {suggest(experiment, newest)}")
    if not experiment and len(newest) > 1:
        raise InputError(
            f"{source}: holds several experiments ({', '.join(sorted(newest))}). Add /EXPERIMENT."
        )
    run = newest[experiment or next(iter(newest))]
    check_version(run.config, Path(source), FORMAT_VERSION)
    with tempfile.TemporaryDirectory() as scratch:
        run.file(TABLE).download(scratch).close()
        return Project(read_table(Path(scratch, TABLE)), run.config["target"], int(run.config["constant"]))


def _rows(runs: list[Any], source: str) -> pd.DataFrame:
    """For anyone's project: a row of each run's config and final summary."""
    if not runs:
        raise InputError(f"{source}: has no runs. Check the name.")
    if any({"run_id", "experiment", "learner"} <= run.config.keys() for run in runs):
        raise InputError(f"{source}: has no summary run yet. Let `complab run` finish, and sync if offline.")
    rows = []
    for run in runs:
        # What an unfinished run logged last is not its result.
        finished = run.state == "finished"
        summary = flattened(run.summary_metrics if finished else {})
        # A list in the config, such as the layers' widths, can be a condition. One in the summary is not.
        metrics = {key: value for key, value in summary.items() if not isinstance(value, list)}
        values = {"id": run.id, **metrics, **flattened(run.config)}
        row = {key: value for key, value in values.items() if key[:1] != "_"}
        rows.append(row | {STATUS: "done" if finished else "running" if run.state == "running" else "failed"})
    return pd.DataFrame(rows, dtype=object)

"""A sweep's folder: the list of its runs, and their rows.

`sweep.json` lists the current experiment's cells. Tables are built from that list alone, so runs left
by an earlier experiment are kept for reuse but never enter them.
"""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from complab.columns import (
    AXIS_PREFIX,
    COLUMNS,
    RECIPE,
    RUN_ID,
    SAMPLES_DIGEST,
    STATUS,
    SUPPLY,
    SWEEP_CONSTANT,
    SWEEP_TARGET,
    TEST_PREFIX,
    VALIDATION_ACCURACY,
    VALIDATION_SIZE,
    RunDetail,
    SweepDetail,
)
from complab.config.named_tests import NamedTest, columns_of
from complab.config.tuning import ROUNDS
from complab.errors import DamagedError, InputError
from complab.files import check_free, read_json, write_atomically
from complab.storage.claims import holder
from complab.storage.runs import Result, RunFolder
from complab.sweep.description import supply_of
from complab.sweep.tuning import validation_accuracy
from complab.tasks.registry import FAMILIES

FORMAT_VERSION = 1
NOT_RUN = "not run"
_EARLIER = "earlier/sweep-{}"
"""A subfolder with a replaced experiment's `sweep.json`. Its runs are among the sweep's own."""


class ListedRun(BaseModel):
    task: str
    arm: str
    budget: int
    seed: int
    axes: dict[str, Any]
    run_id: str

    @property
    def curve(self) -> str:
        return ", ".join(
            [f"task {self.task}", f"arm {self.arm}", *(f"{k}={v}" for k, v in self.axes.items())]
        )


class ListedTrial(ListedRun):
    """A run that only serves to choose a curve's settings."""

    settings: str
    """The candidate, as JSON."""
    chosen: bool

    @property
    def label(self) -> str:
        return f"{self.curve}, budget {self.budget:,}, trial of {self.settings}"


class ListedCell(ListedRun):
    """A row of the sweep's table, and the run that fills it."""

    family: str
    role: str
    recipe: str
    samples_digest: str | None = None
    columns: dict[str, int | str] = {}
    """What the experiment says of the run. It overrides the result, which may date from another step cap."""

    @property
    def label(self) -> str:
        return f"{self.curve}, budget {self.budget:,}, seed {self.seed}"


class Manifest(BaseModel):
    """The contents of `sweep.json`."""

    format_version: int = FORMAT_VERSION
    name: str
    config: str
    target: float
    constant: int
    cells: list[ListedCell]
    trials: list[ListedTrial] = []
    stages: list[str]
    """Runs that others start from, and that have no row of their own."""
    open_curves: list[str]
    """Curves that have runs still to place."""
    endings: dict[str, str]
    """Why each search ended, or why a curve has no runs."""
    tests: dict[str, tuple[NamedTest, ...]] = {}
    """The named test sets, by recipe."""
    accounts: list[str] = []
    """What became of the rows of the experiment's data files and named test sets."""
    earlier: str | None = None
    """The subfolder that lists the finished runs of the experiment that this one replaced."""

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys([*(run.run_id for run in (*self.cells, *self.trials)), *self.stages]))

    def describe_tuning(self, statuses: Mapping[str, "RunStatus"]) -> Iterator[str]:
        """A line for each tuned curve, with its finished trials and its winner."""
        for curve, listed in itertools.groupby(self.trials, lambda trial: trial.curve):
            trials = list(listed)
            done = sum(bool(statuses[trial.run_id].result) for trial in trials)
            total = ROUNDS * len({trial.settings for trial in trials})
            chosen = next((f", which chose {trial.settings}" for trial in trials if trial.chosen), "")
            yield f"{curve}: {done} of {total} tuning trials done{chosen}"

    def warnings(self) -> list[str]:
        """Warnings about the sweep that its rows alone cannot show."""
        unfinished = [f"{curve}: the sweep has further runs to place." for curve in self.open_curves]
        return unfinished + [
            f"{curve}: {why}." for curve, why in self.endings.items() if why.startswith(NOT_RUN)
        ]


@dataclass(frozen=True)
class RunStatus:
    state: str
    """`done`, `diverged`, `running`, `failed` or `waiting`."""
    result: Result | None = None
    note: str = ""


def describe_progress(folder: RunFolder) -> str:
    """A run's step, with the training loss and the measured task's accuracy at its last validation."""
    text = f"step {folder.read_progress():,}"
    for row in folder.read_validations()[-1:]:
        accuracy = row[f"accuracy/{_validated_tasks(row)[0]}"]
        text += f", training loss {row['train_loss']:.3g}, validation accuracy {accuracy:.3f}"
    return text


def _validated_tasks(row: dict[str, Any]) -> list[str]:
    """The tasks in a validation's row, the measured one first. A callback may log an `accuracy/` too."""
    names = [key.removeprefix("accuracy/") for key in row if key.startswith("accuracy/")]
    return [name for name in names if f"loss/{name}" in row]


def run_status(folder: RunFolder) -> RunStatus:
    try:
        if result := folder.read_result():
            return RunStatus("diverged" if result.stopped == "diverged" else "done", result)
    except DamagedError as error:
        return RunStatus("failed", note=f"{error}; a rerun trains it again")
    if not folder.path.is_dir():
        return RunStatus("waiting")
    if owner := holder(folder.path):
        return RunStatus("running", note=f"{describe_progress(folder)}, {owner}")
    if failure := folder.read_failure():
        return RunStatus("failed", note=str(failure))
    return RunStatus("waiting", note="has a checkpoint" if folder.checkpoint.exists() else "")


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "sweep.json"
        self.stop_request = path / "stop.json"
        self.runs = path / ("../../runs" if path.resolve().match(_EARLIER.format("*")) else "runs")

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.runs / run_id)

    def last_manifest(self) -> Manifest | None:
        try:
            return self.read_manifest()
        except InputError:
            return None

    def keep_earlier(self, last: Manifest | None, wanted: Collection[str]) -> str | None:
        """Copy the last experiment's manifest to a subfolder, if it has finished runs that are not `wanted`.

        Returns the value for the next manifest's `earlier`.
        """
        if not last or not any(self.run(run_id).result.exists() for run_id in set(last.run_ids) - {*wanted}):
            return last.earlier if last else None
        name = next(
            name for n in itertools.count(1) if not (self.path / (name := _EARLIER.format(n))).exists()
        )
        (self.path / name).mkdir(parents=True)
        SweepFolder(self.path / name).write_manifest(last.model_copy(update={"earlier": None}))
        return name

    def earlier(self, manifest: Manifest) -> "SweepFolder | None":
        folder = SweepFolder(self.path / manifest.earlier) if manifest.earlier else None
        return folder if folder and folder.manifest.exists() else None

    def to_analyze(self) -> tuple["SweepFolder", Manifest, list[str]]:
        """The sweep that `complab analyze` reads here, and warnings about it.

        That is the earlier experiment, if the present one was abandoned before any of its runs ended.
        """
        manifest = self.read_manifest()
        earlier = self.earlier(manifest)
        states = {status.state for status in self.statuses(manifest).values()} if earlier else set()
        if manifest.trials and not manifest.cells and not (earlier and states == {"waiting"}):
            raise InputError(
                f"{self.path}: no curve has finished tuning, so there are no results yet. "
                f"`complab status {self.path}` shows the trials."
            )
        if not earlier or states.isdisjoint(("waiting", "running")):
            return self, manifest, manifest.warnings()
        if states != {"waiting"} or holder(self.path) or (self.path / "slurm").is_dir():
            note = f"The experiment that this one replaced is kept: `complab analyze {earlier.path}`."
            return self, manifest, [note, *manifest.warnings()]
        note = (
            f"These are the results of the earlier experiment in {self.path}, from before its last change. "
            "The changed one was stopped before any of its runs ended."
        )
        return earlier, (kept := earlier.read_manifest()), [note, *kept.warnings()]

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.manifest, manifest.model_dump_json(indent=1))

    def check_writable(self) -> None:
        """Refuse to write over the user's own files, or a newer release's sweep."""
        check_free([self.manifest, self.stop_request])
        with contextlib.suppress(OSError, DamagedError):
            read_json(self.manifest, FORMAT_VERSION)

    def read_manifest(self) -> Manifest:
        try:
            return Manifest.model_validate(read_json(self.manifest, FORMAT_VERSION))
        except OSError:
            raise InputError(
                f"{self.path}: not a sweep folder. Give the `--out` folder of `complab run`."
            ) from None
        except (DamagedError, ValidationError):
            raise InputError(
                f"{self.manifest}: damaged. Delete it and run the experiment again; finished runs are kept."
            ) from None

    def statuses(self, manifest: Manifest) -> dict[str, RunStatus]:
        return {run_id: run_status(self.run(run_id)) for run_id in manifest.run_ids}

    def unscored(self, manifest: Manifest, statuses: dict[str, RunStatus]) -> dict[str, list[str]]:
        """The named test sets that each finished run has yet to be scored on."""
        found = {}
        for cell in manifest.cells:
            if (tests := manifest.tests.get(cell.recipe)) and statuses[cell.run_id].state == "done":
                scored = self.run(cell.run_id).read_test_counts()
                found[cell.run_id] = [t.name for t in tests if any(s.key not in scored for s in t.subsets)]
        return {run_id: names for run_id, names in found.items() if names}

    def table(self, manifest: Manifest) -> pd.DataFrame:
        statuses, rows = self.statuses(manifest), []
        undescribed = {
            cell.recipe: cell for cell in manifest.cells if not cell.columns and statuses[cell.run_id].result
        }
        derived = {recipe: self._derived_columns(cell) for recipe, cell in undescribed.items()}
        for cell in manifest.cells:
            status = statuses[cell.run_id]
            row = {name: getattr(cell, name, None) for name in COLUMNS}
            row |= {AXIS_PREFIX + name: value for name, value in cell.axes.items()}
            row |= {STATUS: status.state, RUN_ID: cell.run_id, RECIPE: cell.recipe}
            row[SAMPLES_DIGEST] = cell.samples_digest
            row |= {SWEEP_TARGET: manifest.target, SWEEP_CONSTANT: manifest.constant}
            if result := status.result:
                row |= {"accuracy": result.accuracy, "stopped": result.stopped, **result.columns}
                if tests := manifest.tests.get(cell.recipe):
                    row |= columns_of(
                        tests, self.run(cell.run_id).read_test_counts(), status.state == "diverged"
                    )
            rows.append(row | (cell.columns or derived.get(cell.recipe, {})))
        # As objects, so that a column of whole numbers with gaps is not turned into floats.
        return pd.DataFrame(rows, dtype=object)

    def _derived_columns(self, cell: ListedCell) -> dict[str, int | str]:
        """The columns that intervals and verdicts need, and that a manifest of version 0.2 lacks."""
        columns: dict[str, int | str] = {}
        with contextlib.suppress(InputError):
            spec = self.run(cell.run_id).read_spec()
            if spec.learning.has_network:
                columns[VALIDATION_SIZE] = spec.data.validation_size
            # Only built-in tasks are counted, since analysis runs no user's code.
            if isinstance(spec.family, str) and spec.family in FAMILIES and (supply := supply_of(spec)):
                columns[SUPPLY] = supply
        return columns

    def detail(self, manifest: Manifest) -> SweepDetail:
        runs, seen, statuses = {}, dict[str, dict[str, None]](), self.statuses(manifest)
        tests = {cell.run_id: manifest.tests.get(cell.recipe, ()) for cell in manifest.cells}
        for run_id, status in statuses.items():
            folder = self.run(run_id)
            examples = (status.result.mistakes, status.result.contexts) if status.result else ([], [])
            runs[run_id] = RunDetail(_history(folder, tests.get(run_id, ())), *examples, folder=folder.path)
            provenance = folder.read_provenance()
            facts = provenance.get("versions", {}) | {
                key: provenance.get(key) for key in ("hardware", "precision")
            }
            for name, value in facts.items():
                seen.setdefault(name, {}).update({str(value): None} if value else {})
        versions = {name: ", ".join(values) for name, values in seen.items() if values}
        trials = [_trial_row(trial, statuses[trial.run_id].result) for trial in manifest.trials]
        tuning = pd.DataFrame(trials) if trials else None
        return SweepDetail(manifest.name, manifest.config, versions, runs, tuning)


def _trial_row(trial: ListedTrial, result: Result | None) -> dict[str, Any]:
    row = {"task": trial.task, "arm": trial.arm, **{AXIS_PREFIX + k: v for k, v in trial.axes.items()}}
    row |= {"settings": trial.settings, "budget": trial.budget, "seed": trial.seed}
    return row | {
        VALIDATION_ACCURACY: validation_accuracy(result) if result else math.nan,
        "chosen": trial.chosen,
    }


def _history(folder: RunFolder, tests: Sequence[NamedTest]) -> pd.DataFrame:
    rows, validations = [], folder.read_validations()
    logged = {name for row in validations for name in row}
    measured = {"train_accuracy": "train_accuracy"}
    measured |= {TEST_PREFIX + test.name: metric for test in tests if (metric := test.metric) in logged}
    for row in validations:
        for number, task in enumerate(_validated_tasks(row)):
            own = (math.nan if number else row.get(metric, math.nan) for metric in measured.values())
            rows.append((row["step"], task, row[f"accuracy/{task}"], row[f"loss/{task}"], *own))
    return pd.DataFrame(rows, columns=["step", "task", "accuracy", "loss", *measured])

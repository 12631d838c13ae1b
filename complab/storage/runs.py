"""A run's folder: what is stored in it, and how to read it back.

`result.json` is written last. Only `tests.json` follows, since test sets can be added to a finished run.
"""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import time
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from complab.columns import MIXED_PREFIX, Mistake
from complab.config.named_tests import Counts, EvalSubset
from complab.config.run import RunSpec
from complab.errors import DamagedError, InputError
from complab.files import read_json, write_atomically, write_json

FORMAT_VERSION = 1
MISTAKES_KEPT = 5
_PACKAGES = ("complab", "torch", "pytorch-lightning", "numpy")
_PINNED_PATH = re.compile(r"(?P<path>/.+?)(?P<pin>(:\w+)?@[0-9a-f]*|)")
"""An absolute path, which for a class or a pretrained model ends in its name and digest."""


class _Record(BaseModel):
    """A JSON file in a run's folder."""

    format_version: int = FORMAT_VERSION


_R = TypeVar("_R", bound=_Record)


class Result(_Record):
    run_id: str
    accuracy: float
    """Exact match on the test problems."""
    stopped: Literal["success", "converged", "limit", "diverged"]
    columns: dict[str, bool | int | float | str | None] = {}
    """The columns that the learner adds to the run's row in the results table."""
    mistakes: list[Mistake] = []
    contexts: list[int] = []
    """For a format with steps: the context's length at each token written for the first test problem."""
    judged: list[tuple[int, str, bool]] = []
    """Under a task's own scoring, each test output that is not the label: its problem, text and verdict."""

    def accuracies(self, spec: RunSpec) -> dict[str, float]:
        """The test accuracy on each task that the run of `spec` trained on, by name."""
        others = {source.task: self.columns.get(MIXED_PREFIX + source.task) for source in spec.sources[1:]}
        scored = {task: accuracy for task, accuracy in others.items() if isinstance(accuracy, float)}
        return {spec.sources[0].task: self.accuracy, **scored}


class Fingerprint(_Record):
    """What a run's settings cannot show of its samples, scoring and model; see `sweep.reuse`."""

    samples: str
    scoring: str
    model: list[list[float]]
    made_by: str


class Failure(_Record):
    kind: Literal["crashed", "hung", "out of memory", "disk", "input", "blocked", "cancelled"]
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class _TestCounts(_Record):
    portions: dict[str, Counts]
    """By the key of an eval subset."""


class _Progress(_Record):
    step: int


def _moved(value: Any, old_folder: str, new_folder: str) -> Any:
    """A stored spec, with each path replaced by the same path relative to `new_folder`, if that exists."""
    if isinstance(value, dict):
        return {
            key: inner if key in ("args", "sizes") else _moved(inner, old_folder, new_folder)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_moved(inner, old_folder, new_folder) for inner in value]
    if isinstance(value, str) and (match := _PINNED_PATH.fullmatch(value)):
        path = os.path.normpath(Path(new_folder, os.path.relpath(match["path"], old_folder)))
        return path + match["pin"] if Path(path).exists() else value
    return value


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.provenance = path / "provenance.json"
        self.metrics = path / "metrics.jsonl"
        self.checkpoint = path / "checkpoint.safetensors"
        self.cycle_checkpoint = path / "cycle.safetensors"
        self.weights = path / "weights.safetensors"
        self.log = path / "log.txt"
        self.progress = path / "progress.json"
        self.notices = path / "notices.txt"
        self.failure = path / "failure.json"
        self.findings = path / "findings.json"
        self.result = path / "result.json"
        self.test_counts = path / "tests.json"
        self.fingerprint = path / "fingerprint.json"

    def sibling(self, run_id: str) -> "RunFolder":
        return RunFolder(self.path.parent / run_id)

    def prepare(self, spec: RunSpec) -> None:
        """Make the folder ready for a worker, and forget why an earlier attempt failed."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.write_spec(spec)
        for earlier in (self.failure, self.notices):
            earlier.unlink(missing_ok=True)

    def write_spec(self, spec: RunSpec) -> None:
        values = {"folder": str(self.path.resolve()), "run": spec.model_dump(mode="json")}
        write_json(self.config, {"format_version": FORMAT_VERSION, **values})

    def read_spec(self) -> RunSpec:
        """The run's settings. Files that have moved along with the folder are named where they are now."""
        try:
            values, here = read_json(self.config, FORMAT_VERSION), str(self.path.resolve())
            was = values.get("folder", here)
            return RunSpec.model_validate(values["run"] if was == here else _moved(values["run"], was, here))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self.path}: not a run folder. Give `SWEEP/runs/ID`, with a `run_id` from results.csv."
            ) from None
        except (DamagedError, ValidationError, KeyError):
            raise InputError(
                f"{self.config}: damaged. Delete the run's folder and run the experiment again."
            ) from None

    def read_result(self) -> Result | None:
        """The result, or None if the run is unfinished. A doubtful result raises DamagedError."""
        try:
            result = Result.model_validate(read_json(self.result, FORMAT_VERSION))
        except FileNotFoundError:
            return None
        except ValidationError:
            raise DamagedError(f"{self.result} is damaged") from None
        if result.run_id != self.path.name or not 0 <= result.accuracy <= 1:
            raise DamagedError(f"{self.result} does not belong to this run")
        return result

    def sound_result(self) -> Result | None:
        """The run's result, or None if it is missing or damaged."""
        with contextlib.suppress(DamagedError):
            return self.read_result()
        return None

    def finish(self, result: Result) -> None:
        """Store the result, unless it is there already, and remove what only an unfinished run needs."""
        if self.sound_result() != result:
            write_json(self.result, result.model_dump(mode="json"))
        self.remove_drafts()
        if result.stopped != "limit":
            self.cycle_checkpoint.unlink(missing_ok=True)
        for leftover in (self.checkpoint, self.failure, self.progress):
            leftover.unlink(missing_ok=True)

    def write_fingerprint(self, fingerprint: Fingerprint) -> None:
        write_json(self.fingerprint, fingerprint.model_dump())

    def read_fingerprint(self) -> Fingerprint | None:
        return self._read(self.fingerprint, Fingerprint)

    def read_test_counts(self) -> dict[str, Counts]:
        """The counts of every eval subset that the run was ever scored on. Damaged ones are scored again."""
        stored = self._read(self.test_counts, _TestCounts)
        return stored.portions if stored else {}

    def write_test_counts(self, test_counts: dict[str, Counts]) -> None:
        write_json(self.test_counts, _TestCounts(portions=test_counts).model_dump())

    def unscored(self, spec: RunSpec, result: Result) -> list[EvalSubset]:
        """The eval subsets that a finished run lacks. A diverged run has no weights, and scores 0."""
        if not spec.tests or result.stopped == "diverged":
            return []
        test_counts = self.read_test_counts()
        return [subset for key, subset in spec.subsets.items() if key not in test_counts]

    def is_complete(self) -> bool:
        """Whether a worker has nothing left to do here."""
        with contextlib.suppress(DamagedError, InputError):
            if result := self.read_result():
                return not self.unscored(self.read_spec(), result)
        return self.result.exists()

    def remove_drafts(self) -> None:
        """Remove the half-written files of a killed process. A checkpoint's can be gigabytes."""
        # The sweep writes the run's other files, and may be doing so now.
        for file in (
            self.checkpoint,
            self.weights,
            self.metrics,
            self.progress,
            self.result,
            self.test_counts,
        ):
            for draft in self.path.glob(f".{file.name}.*.draft"):
                draft.unlink(missing_ok=True)

    def notify(self, message: str) -> None:
        """Leave the sweep a line to show: a worker's own output only reaches the run's log."""
        with contextlib.suppress(OSError), self.notices.open("a") as file:
            print(message, file=file)

    def read_notices(self) -> list[str]:
        try:
            return list(dict.fromkeys(self.notices.read_text(errors="replace").splitlines()))
        except OSError:
            return []

    def read_failure(self) -> Failure | None:
        return self._read(self.failure, Failure)

    def write_failure(self, failure: Failure) -> None:
        write_json(self.failure, failure.model_dump())

    def write_provenance(self, **facts: Any) -> None:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        machine = {
            "versions": {"python": platform.python_version(), **versions},
            "platform": platform.platform(),
            "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        }
        write_json(self.provenance, {"format_version": FORMAT_VERSION, **machine, **facts})

    def read_provenance(self) -> dict[str, Any]:
        try:
            return read_json(self.provenance, FORMAT_VERSION)
        except (FileNotFoundError, DamagedError):
            return {}

    def write_history(self, history: list[dict[str, Any]]) -> None:
        write_atomically(self.metrics, "".join(f"{json.dumps(row)}\n" for row in history), durable=False)

    def read_history(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self.metrics.read_text().splitlines()]
        except (OSError, ValueError):
            return []

    def read_validations(self) -> list[dict[str, Any]]:
        """The history without the rows that callbacks logged between validations."""
        return [
            row
            for row in self.read_history()
            if "train_accuracy" in row and any(key.startswith("accuracy/") for key in row)
        ]

    def write_progress(self, step: int) -> None:
        write_atomically(self.progress, _Progress(step=step).model_dump_json(), durable=False)

    def read_progress(self) -> int:
        """The steps that the run had taken at its last heartbeat."""
        with contextlib.suppress(OSError):  # a network file system may be replacing the file
            if progress := self._read(self.progress, _Progress):
                return progress.step
        return 0

    def _read(self, path: Path, kind: type[_R]) -> _R | None:
        """The record in a file, or None if it is missing or damaged."""
        try:
            return kind.model_validate(read_json(path, FORMAT_VERSION))
        except (FileNotFoundError, DamagedError, ValidationError):
            return None

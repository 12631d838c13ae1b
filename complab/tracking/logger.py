"""One run's W&B run.

Any call into the client can block for good, so all of them are made by a thread of their own.
Training only puts rows on a queue, and the end of a run waits for that thread a bounded time.
"""

import contextlib
import json
import queue
import shutil
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from complab.config.learners import unused_by
from complab.config.run import RunSpec
from complab.config.runtime import Tracking
from complab.storage.files import write_json
from complab.storage.runs import Result, RunFolder
from complab.tracking.client import FORMAT_VERSION, first_line, flattened, logged_losses, shortened, start_run

FINISH_SECONDS = 60.0
_STEP = "trainer/global_step"


class RunLogger:
    """Expects every row of the history, from the first, even after a resume."""

    def __init__(self, spec: RunSpec, folder: RunFolder, tracking: Tracking) -> None:
        self._spec, self._folder, self._tracking = spec, folder, tracking
        self._rows = queue.SimpleQueue[dict[str, Any] | None]()
        self._result: Result | None = None
        self._crashed = False
        self._thread = threading.Thread(target=self._mirror, args=(self._own_id(),), daemon=True)

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        self._rows.put(dict(metrics))

    def log_result(self, result: Result) -> None:
        self._result = result

    def __enter__(self) -> Self:
        # Only the first rank has a logger, whatever SLURM_PROCID told Lightning at import.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._crashed = error is not None
        self._rows.put(None)
        self._thread.join(FINISH_SECONDS)
        if self._thread.is_alive():
            self._folder.notify("W&B did not answer in time, so its copy of this run may be incomplete.")

    def _own_id(self) -> str:
        """Only a fresh start takes a new id, since a deleted run's is refused."""
        record = self._folder.path / "wandb.json"
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if self._folder.checkpoint.exists() or self._folder.result.exists():
                return str(json.loads(record.read_bytes())["id"])
        fresh = f"{self._spec.id}-{uuid.uuid4().hex[:6]}"
        write_json(record, {"format_version": FORMAT_VERSION, "id": fresh})
        return fresh

    def _mirror(self, own_id: str) -> None:
        try:
            self._log(own_id)
        except Exception as error:
            self._folder.notify(f"W&B failed, and training went on without it ({first_line(error)}).")

    def _log(self, own_id: str) -> None:
        spec, cell = self._spec, self._tracking.cell
        # Offline runs cannot be resumed, and a killed one is cut short. So each start writes the whole run.
        for earlier in self._folder.path.glob("wandb/offline-run-*"):
            shutil.rmtree(earlier, ignore_errors=True)
        run = start_run(
            self._tracking,
            self._folder.path,
            own_id,
            job_type=cell["arm"],
            name=shortened(f"{cell['task']} {cell['arm']} budget={spec.budget} seed={spec.seed}", 128),
            tags=[shortened(name, 64) for name in dict.fromkeys([cell["task"], cell["arm"]])],
            config=flat_config(spec, self._tracking),
        )
        run.define_metric(_STEP)
        run.define_metric("*", step_metric=_STEP)
        logger, logged_up_to = WandbLogger(experiment=run), run.summary.get(_STEP, 0)
        for row in iter(self._rows.get, None):
            if (step := row.pop("step")) > logged_up_to:
                logger.log_metrics(row, step)
        if result := self._result:
            run.summary.update({**result.columns, "accuracy": result.accuracy, "stopped": result.stopped})
        elif not self._crashed:
            run.mark_preempting()
        log = Path(run.settings.log_internal)
        run.finish(exit_code=0 if result else 1)
        for loss in logged_losses([log]).values():
            self._folder.notify(f"W&B's copy of this run is incomplete ({loss}).")


def flat_config(spec: RunSpec, tracking: Tracking) -> dict[str, Any]:
    values = spec.model_dump(
        mode="json",
        exclude={"family", "sources", "start_from", "held_out", "tests", *unused_by(spec.learning)},
    )
    values |= {
        "experiment": tracking.experiment,
        "run_id": spec.id,
        "budget": spec.budget,
        "start_from": spec.start_from.id if spec.start_from else None,
        "sizes": spec.tasks()[0].model_dump(mode="json"),
        "mixed": {
            source.task: source.model_dump(include={"budget", "weight"}) for source in spec.sources[1:]
        },
    }
    return flattened(values) | tracking.cell

"""Logging runs to W&B through Lightning's `WandbLogger`, without ever prompting or holding up training."""

import contextlib
import hashlib
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from complab.config.run import RunSpec, unused_by
from complab.config.runtime import Tracking
from complab.errors import InputError
from complab.files import write_json
from complab.storage.runs import RunFolder

if TYPE_CHECKING:
    import wandb
    from pytorch_lightning.loggers import WandbLogger


FORMAT_VERSION = 1
SUMMARY_JOB = "complab-summary"
FINISH_SECONDS = 60.0
_START_SECONDS = 60
_STEP = "trainer/global_step"
_INHERITED = ("SERVICE", "RUN_ID", "RESUME", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH", "CONFIG_PATHS")
_FIND_KEY = "import sys, wandb; sys.exit(0 if wandb.login(prompt=False, verify=False) else 3)"


def shortened(name: str, limit: int) -> str:
    """A name cut to W&B's limit, and still distinct from other names."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def online_environment() -> dict[str, str]:
    """The environment of a child process that uses W&B, apart from any session that the caller has open."""
    environment = {"WANDB_ERROR_REPORTING": "false", **os.environ, "WANDB_MODE": "online"}
    environment.pop("WANDB_SERVICE", None)
    return environment


def require_key(needed_by: str, alternative: str = "") -> None:
    """Ask the client whether it has a key, without which it would wait at a prompt.

    A child process asks, which sees what our workers will see and leaves the caller's session alone.
    """
    asked = subprocess.run(
        [sys.executable, "-P", "-c", _FIND_KEY],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        # Unless it is silent, the client connects to the service to greet the user by name.
        env=online_environment() | {"WANDB_SILENT": "true"},
        check=False,
    )
    if asked.returncode:
        error = first_line(asked.stderr.strip().rpartition("\n")[2])
        problem = "there is no W&B key" if asked.returncode == 3 else f"W&B cannot log in ({error})"
        raise InputError(f"{needed_by}: {problem}. Run `wandb login` or set WANDB_API_KEY{alternative}.")


def first_line(error: BaseException | str) -> str:
    """The first line of an error, with anything that could be a key blanked."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if key := os.environ.get("WANDB_API_KEY"):
        line = line.replace(key, "***")
    return re.sub(r"[\w-]{40,}", "***", line)[:300]


def lost_uploads(logs: Iterable[Path]) -> dict[str, str]:
    """Why the client gave up an upload, which it tells only its log. By synced file, or "" for a live run."""
    causes = {}
    for log in logs:
        for line in log.read_bytes().splitlines():
            with contextlib.suppress(ValueError, KeyError):
                entry = json.loads(line)
                # A failed request may be retried. If that fails too, an error of its own follows.
                failed = entry["level"].startswith("ERROR") and not entry["msg"].startswith("api:")
                if failed or "file does not exist" in entry["msg"]:
                    causes[entry.get("sync_path", "")] = first_line(entry["msg"])
    return causes


def start_run(tracking: Tracking, folder: Path, run_id: str, job_type: str, **details: Any) -> "wandb.Run":
    """Start a W&B run. This changes the environment, so it is only for processes of our own."""
    # A caller's open run, or W&B sweep, is none of ours.
    for name in _INHERITED:
        os.environ.pop(f"WANDB_{name}", None)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    settings = wandb.Settings(
        console="off",
        silent=True,
        init_timeout=_START_SECONDS,
        login_timeout=1,
        disable_git=True,
        save_code=False,
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
    )
    return wandb.init(
        mode=tracking.mode,
        entity=tracking.entity,
        project=shortened(tracking.project, 128),
        group=shortened(tracking.experiment, 128),
        job_type=shortened(job_type, 64),
        id=run_id,
        resume="allow" if tracking.mode == "online" else None,
        reinit="create_new",  # otherwise a run that could not be closed would be used again
        dir=folder,
        settings=settings,
        **details,
    )


class RunLogger:
    """One run's copy in W&B. It expects every row of the history, from the first, even after a resume.

    Any call into the client can block for good, so a thread of its own makes them all. Training only puts
    rows on a queue, and `close` waits for that thread a bounded time.
    """

    def __init__(self, spec: RunSpec, folder: RunFolder, tracking: Tracking) -> None:
        from pytorch_lightning.loggers import WandbLogger  # slow to import, and only workers need it
        from pytorch_lightning.utilities import rank_zero_only

        # Only the first rank has a logger, whatever SLURM_PROCID told Lightning at import.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        self._spec, self._folder, self._tracking = spec, folder, tracking
        self._rows = queue.SimpleQueue[dict[str, Any] | None]()
        self._summary: dict[str, Any] = {}
        self._crashed = False
        self._thread = threading.Thread(target=self._mirror, args=(self._own_id(), WandbLogger), daemon=True)
        self._thread.start()

    def log_row(self, row: Mapping[str, Any]) -> None:
        self._rows.put(dict(row))

    def log_summary(self, values: Mapping[str, Any]) -> None:
        """Add final values to the summary. W&B shows a run that has any as finished."""
        self._summary |= values

    def close(self, crashed: bool = False) -> None:
        self._crashed = crashed
        self._rows.put(None)
        self._thread.join(FINISH_SECONDS)
        if self._thread.is_alive():
            self._folder.notify("W&B did not answer in time, so its copy of this run may be incomplete.")

    def _own_id(self) -> str:
        """The run's id in W&B. A resume keeps it; a fresh start cannot, as W&B refuses a deleted id."""
        record = self._folder.path / "wandb.json"
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if self._folder.checkpoint.exists() or self._folder.result.exists():
                return str(json.loads(record.read_bytes())["id"])
        fresh = f"{self._spec.id}-{uuid.uuid4().hex[:6]}"
        write_json(record, {"format_version": FORMAT_VERSION, "id": fresh})
        return fresh

    def _mirror(self, own_id: str, logger_class: type["WandbLogger"]) -> None:
        try:
            # Left to start its own run, `WandbLogger` would take over one that a user's code has open.
            self._send(logger_class(experiment=self._start(own_id)))
        except Exception as error:
            self._folder.notify(f"W&B failed, and training went on without it ({first_line(error)}).")

    def _start(self, own_id: str) -> "wandb.Run":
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
            config=_flat_config(spec, self._tracking),
        )
        run.define_metric(_STEP)
        run.define_metric("*", step_metric=_STEP)
        return run

    def _send(self, logger: "WandbLogger") -> None:
        run = logger.experiment
        logged_up_to = run.summary.get(_STEP, -1)
        for row in iter(self._rows.get, None):
            if (step := row.pop("step")) > logged_up_to:
                logger.log_metrics(row, step)
        if self._summary:
            run.summary.update(self._summary)
        elif not self._crashed:
            run.mark_preempting()
        log = Path(run.settings.log_internal)
        run.finish(exit_code=0 if self._summary else 1)
        for cause in lost_uploads([log]).values():
            self._folder.notify(f"W&B's copy of this run is incomplete ({cause}).")


def _flat_config(spec: RunSpec, tracking: Tracking) -> dict[str, Any]:
    # A composer's model and recipe are those of its first stage.
    network = next((stage for stage in spec.stages if stage.learning.has_network), spec)
    values = spec.changed(model=network.model, train=network.resolved_train).model_dump(
        mode="json",
        exclude={"family", "sources", "start_from", "held_out", "tests", *unused_by(spec.learning)},
    )
    if train := values.get("train"):  # the arguments of callbacks and loggers may hold another service's key
        train |= {key: [own["class"] for own in train[key]] for key in ("callbacks", "loggers")}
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

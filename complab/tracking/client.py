"""Starting W&B runs: names that the service takes, settings that never prompt, and the check for a key."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from complab.config.runtime import Tracking
from complab.errors import InputError

if TYPE_CHECKING:
    import wandb

FORMAT_VERSION = 1
SUMMARY_JOB = "complab-summary"
_START_SECONDS = 60
_INHERITED = ("SERVICE", "RUN_ID", "RESUME", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH", "CONFIG_PATHS")
_FIND_KEY = "import sys, wandb; sys.exit(0 if wandb.login(prompt=False, verify=False) else 3)"


def shortened(name: str, limit: int) -> str:
    """Within W&B's limit, and still distinct from other names."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def online_environment() -> dict[str, str]:
    """For a child process that uses W&B, apart from any session that the caller has open."""
    environment = {"WANDB_ERROR_REPORTING": "false", **os.environ, "WANDB_MODE": "online"}
    environment.pop("WANDB_SERVICE", None)
    return environment


def require_key(needed_by: str, alternative: str = "") -> None:
    """Asks the client whether it has a key, without which it would wait at a prompt.

    It asks in a child process, which sees what our workers will see and leaves the caller's session alone.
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
    """What went wrong, with anything that could be a key blanked."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if key := os.environ.get("WANDB_API_KEY"):
        line = line.replace(key, "***")
    return re.sub(r"[\w-]{40,}", "***", line)[:300]


def logged_losses(logs: Iterable[Path]) -> dict[str, str]:
    """Uploads that the client gave up, which it tells only its log. By synced file, or "" for a live run."""
    losses = {}
    for log in logs:
        for line in log.read_bytes().splitlines():
            with contextlib.suppress(ValueError, KeyError):
                entry = json.loads(line)
                # A failed request may be retried. If that fails too, an error of its own follows.
                failed = entry["level"].startswith("ERROR") and not entry["msg"].startswith("api:")
                if failed or "file does not exist" in entry["msg"]:
                    losses[entry.get("sync_path", "")] = first_line(entry["msg"])
    return losses


def start_run(tracking: Tracking, folder: Path, run_id: str, job_type: str, **details: Any) -> "wandb.Run":
    """Only for processes of our own, since it changes the environment."""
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

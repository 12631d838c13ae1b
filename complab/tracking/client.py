"""Starting W&B runs: names that the service takes, settings that never prompt, and the check for a key."""

import configparser
import contextlib
import hashlib
import netrc
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from complab.config.placement import Tracking
from complab.errors import InputError

if TYPE_CHECKING:
    import wandb

FORMAT_VERSION = 1
SUMMARY_JOB = "complab-summary"
_START_SECONDS = 60
_INHERITED = ("SERVICE", "RUN_ID", "RESUME", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH", "CONFIG_PATHS")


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


def require_key(needed_by: str, alternative: str = "") -> None:
    """Only looks whether there is a key. Without one, the client would wait at a prompt."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        logins = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))  # noqa: PTH111
        if urlsplit(_base_url()).netloc in logins.hosts:
            return
    raise InputError(
        f"{needed_by}: there is no W&B key. Run `wandb login` or set WANDB_API_KEY{alternative}."
    )


def _base_url() -> str:
    stored = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error):
        stored.read(Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb"), "settings").expanduser())
    default = stored.get("default", "base_url", fallback="https://api.wandb.ai")
    return os.environ.get("WANDB_BASE_URL", default)


def first_line(error: BaseException | str) -> str:
    """What went wrong, with anything that could be a key blanked."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if key := os.environ.get("WANDB_API_KEY"):
        line = line.replace(key, "***")
    return re.sub(r"[\w-]{40,}", "***", line)[:300]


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

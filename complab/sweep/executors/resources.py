"""The flags that say where a sweep runs."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from complab.errors import excerpt
from complab.inputs.fields import Count, Real, Settings

_SLURM_FLAGS = ("partition", "account", "time_minutes", "memory_gb", "nodes", "sbatch", "detach")
_OUR_SBATCH_OPTIONS = (
    *("account", "array", "clusters", "cpus-per-gpu", "cpus-per-task", "dependency", "error", "job-name"),
    *("mem", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "output", "partition", "quiet", "signal"),
    *("test-only", "time", "wait", "wrap"),
)
MEMORY_OPTIONS = ("mem-per-cpu", "mem-per-gpu")
"""Each of these takes the place of `--mem`: Slurm accepts only one of the three."""


def _one_line(text: str) -> str:
    # No quoting keeps a line break inside an #SBATCH comment: what follows it would run as a command.
    if not text or not text.isprintable():
        raise ValueError(f"{excerpt(text)} is not one line of text. Remove the control characters")
    return text


def _sbatch_option(text: str) -> str:
    option = text.removeprefix("--")
    key = option.partition("=")[0]
    if not re.fullmatch(r"[a-z][a-z-]*", key):
        raise ValueError(f"{excerpt(text)} is not an sbatch option. Write one like `constraint=a100`")
    if key in _OUR_SBATCH_OPTIONS:
        raise ValueError(f"complab decides `{key}`. See `complab run --help` for the flags that it has")
    return option


def _wandb_name(text: str) -> str:
    # Offline, the client would accept it and the sync would fail.
    if set(text) & set("/\\#?%:"):
        raise ValueError(f"{excerpt(text)} is not a W&B name. Leave out / \\ # ? % and :")
    return text


Text = Annotated[str, AfterValidator(_one_line)]
WandbName = Annotated[Text, AfterValidator(_wandb_name)]


class Resources(Settings):
    """The flags of `complab run`, whose `--help` describes each."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    workers: Annotated[Count, Field(le=1024)] | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    runs_per_gpu: Annotated[Count, Field(le=64)] = 1
    stack: Annotated[Count, Field(le=1024)] | None = None
    devices_per_run: Annotated[Count, Field(le=1024)] = 1
    micro_batch: Count | None = None
    compile: Literal["auto", "on", "off"] = "auto"
    checkpoint_seconds: Annotated[Real, Field(ge=0)] = 60.0
    hang_minutes: Annotated[Real, Field(gt=0)] = 30.0

    executor: Literal["local", "slurm"] = "local"
    partition: Text | None = None
    account: Text | None = None
    time_minutes: Annotated[Count, Field(ge=5, le=525_600)] = 240
    memory_gb: Annotated[Real, Field(ge=0.1, le=100_000)] | None = None
    nodes: Annotated[Count, Field(le=1024)] = 1
    sbatch: tuple[Annotated[Text, AfterValidator(_sbatch_option)], ...] = ()
    detach: bool = False

    wandb: Literal["off", "offline", "online"] = "off"
    wandb_project: WandbName = "complab"
    wandb_entity: WandbName | None = None

    @property
    def sbatch_options(self) -> dict[str, str]:
        """`--sbatch` by name. An option without a value has an empty one."""
        return {key: value for key, _, value in (option.partition("=") for option in self.sbatch)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        def refuse(names: tuple[str, ...], why: str) -> None:
            for name in names:
                if getattr(self, name) != Resources.model_fields[name].default:
                    raise ValueError(f"`--{name.replace('_', '-')}` {why}")

        if self.executor == "local":
            # Ignoring them would train on the login node.
            refuse(_SLURM_FLAGS, "is for a cluster. Add `--executor slurm`")
        else:
            refuse(("runs_per_gpu",), "is for one node: a Slurm job has one worker. Use `--stack`")
            if self.device == "mps":
                raise ValueError("Slurm jobs run on `--device cuda` or `cpu`")
            if sum(key in self.sbatch_options for key in MEMORY_OPTIONS) + bool(self.memory_gb) > 1:
                raise ValueError(
                    "Slurm takes one of `--memory-gb`, `--sbatch mem-per-cpu` and `--sbatch mem-per-gpu`"
                )
        if (self.stack or 1) > 1:
            refuse(
                ("devices_per_run", "micro_batch"),
                "splits a batch, which `--stack` keeps whole. Use only one",
            )
        if self.wandb == "off":
            refuse(("wandb_project", "wandb_entity"), "needs `--wandb online` or `--wandb offline`")
        if self.devices_per_run % self.nodes:
            raise ValueError("`--devices-per-run` counts over all nodes. Make it a multiple of `--nodes`")
        return self

"""Where and how one run executes. None of it enters the run's id."""

from typing import Any, Literal

from complab.inputs.fields import Settings


class Tracking(Settings):
    """Where in W&B something is logged. It never holds a key."""

    mode: Literal["offline", "online"]
    project: str
    entity: str | None = None
    experiment: str
    cell: dict[str, Any] = {}
    """A run's `family`, `task`, `role`, `arm` and axes. Arms that share a run log it under the first."""


class Runtime(Settings):
    device: Literal["cpu", "cuda", "mps"] = "cpu"
    threads: int = 1
    micro_batch: int = 1024
    """Most samples in one forward pass on one device."""
    processes: int = 1
    """DDP ranks, over all nodes."""
    nodes: int = 1
    stack: int = 1
    """Most runs that its process trains side by side, as an ensemble."""
    compile: Literal["auto", "on", "off"] = "auto"
    checkpoint_seconds: float = 60.0
    tracking: Tracking | None = None

"""Where and how one run executes. None of it enters the run's id."""

from typing import Literal

from complab.fields import Settings


class Placement(Settings):
    device: Literal["cpu", "cuda", "mps"] = "cpu"
    threads: int = 1
    micro_batch: int = 1024
    """Most samples in one forward pass on one device."""
    processes: int = 1
    """DDP ranks, over all nodes."""
    nodes: int = 1
    compile: Literal["auto", "on", "off"] = "auto"
    checkpoint_seconds: float = 60.0

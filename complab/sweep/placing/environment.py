"""The environment variables that tell a worker its threads, GPUs and rank."""

import os
import socket
from dataclasses import dataclass

from complab.config.placement import Placement
from complab.inputs.user_code import import_path


@dataclass(frozen=True)
class Meeting:
    """Where the ranks of a run find each other, and which of its nodes this is."""

    address: str
    port: int
    node: int = 0


def worker_environment(threads: int, gpus: tuple[str, ...]) -> dict[str, str]:
    environment = dict(os.environ)
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    # Threads that spin while they wait make training twenty times slower once anything else wants a core.
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # glibc would hand each step's activations back to the system, and fault them in again at the next.
    environment.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    environment.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    return environment | import_path()


def rank_variables(placement: Placement, meeting: Meeting | None) -> list[dict[str, str]]:
    if placement.processes == 1:
        return [{}]
    if not meeting:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            meeting = Meeting(*probe.getsockname())
    shared = {"MASTER_ADDR": meeting.address, "MASTER_PORT": meeting.port, "WORLD_SIZE": placement.processes}
    here = placement.processes // placement.nodes
    ranks = [shared | {"RANK": meeting.node * here + local, "LOCAL_RANK": local} for local in range(here)]
    return [{name: str(value) for name, value in rank.items()} for rank in ranks]

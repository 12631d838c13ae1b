"""What a job runs on each of its nodes: that node's ranks of one run, under the local executor."""

import contextlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

from complab.config.placement import Placement
from complab.errors import InputError
from complab.storage.runs import Failure, RunFolder
from complab.sweep.folder import SweepFolder
from complab.sweep.life_cycle import diagnose
from complab.sweep.placing.allocation import Allocation, micro_batch
from complab.sweep.placing.environment import Meeting
from complab.sweep.placing.local import LocalExecutor
from complab.sweep.placing.resources import Resources, find_hardware
from complab.sweep.placing.slurm.commands import first_address, requeue_if_running
from complab.sweep.placing.slurm.ledger import Array
from complab.sweep.placing.slurm.submission import WARNING_SECONDS
from complab.sweep.planning.cost import estimate
from complab.sweep.worker import INTERRUPTED


def main(record: Path) -> int:
    stop = threading.Event()
    # USR2 warns of the time limit. TERM is a pre-emption, a requeue or a cancel.
    for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    array, index = Array.read(record), os.environ["SLURM_ARRAY_TASK_ID"]
    entry, node = array.entries[int(index)], int(os.environ["SLURM_NODEID"])
    folder = SweepFolder(record.parents[1]).run(entry.run_id)
    print(f"Run {entry.run_id}, whose own output goes to {folder.log}")
    if node == 0:
        folder.failure.unlink(missing_ok=True)  # such as one caused by the end of an earlier allocation
    started, first_step = time.monotonic(), folder.read_progress()
    try:
        failure = _supervise(folder, entry.placement, array.resources, node, stop)
    except Exception as error:
        failure = diagnose(error)
    if folder.is_complete():
        return 0
    if stop.is_set():
        if node:
            return 0  # any other status would end the first node before it has saved
        allowed = 60 * array.resources.time_minutes - WARNING_SECONDS
        if folder.read_progress() != first_step or time.monotonic() - started < allowed / 2:
            requeue_if_running(f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}")
            return INTERRUPTED
        failure = Failure(kind="hung", message="a whole job passed without a step. Raise `--time-minutes`.")
    if failure and not folder.read_failure():
        folder.write_failure(failure)
    return 1 if failure else 0


def _supervise(
    folder: RunFolder, placement: Placement, resources: Resources, node: int, stop: threading.Event
) -> Failure | None:
    spec, hardware = folder.read_spec(), find_hardware(placement.device)
    ranks = placement.processes // placement.nodes
    if placement.device == "cuda" and len(hardware.gpus) < ranks:
        raise InputError(f"the job has {len(hardware.gpus)} GPUs on a node, not {ranks}. Check `--sbatch`.")
    # Only here is it known how much memory the GPU has.
    fitting = micro_batch(spec, estimate(spec), resources, hardware)
    meeting = None
    if placement.nodes > 1:
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000  # below the ports that Linux hands out
        meeting = Meeting(first_address(os.environ["SLURM_JOB_NODELIST"]), port, node)
    allocation = Allocation(resources, hardware, [hardware.gpus[:ranks]], placement.threads)
    with contextlib.closing(LocalExecutor(allocation, print, meeting)) as executor:
        executor.submit(folder, placement.model_copy(update={"micro_batch": fitting}))
        while not stop.is_set():
            for ended in executor.wait(0.2):
                if ended.failure:
                    stop.wait(1)  # Slurm's signal may have reached the worker before us
                return ended.failure
        print("Told to stop, so the run will save a checkpoint.")
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

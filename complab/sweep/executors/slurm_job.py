"""The program of a Slurm job on each node: a local executor for its runs, or for that node's ranks of one."""

import contextlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

from complab.config.runtime import Runtime
from complab.errors import InputError
from complab.storage.runs import Failure, RunFolder
from complab.sweep.cost import estimate
from complab.sweep.executors.allocation import Allocation, ensemble_size, micro_batch
from complab.sweep.executors.hardware import find_hardware
from complab.sweep.executors.local import LocalExecutor
from complab.sweep.executors.processes import Rendezvous
from complab.sweep.executors.resources import Resources
from complab.sweep.executors.slurm import WARNING_SECONDS, Array, first_address, requeue_if_running
from complab.sweep.executors.worker import INTERRUPTED, diagnose
from complab.sweep.folder import SweepFolder


def main(record: Path) -> int:
    stop = threading.Event()
    # USR2 warns of the time limit. TERM is a pre-emption, a requeue or a cancel.
    for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    array, index = Array.read(record), os.environ["SLURM_ARRAY_TASK_ID"]
    sweep, node = SweepFolder(record.parents[1]), int(os.environ["SLURM_NODEID"])
    runs = {sweep.run(entry.run_id): entry.runtime for entry in array.entries_of(int(index))}
    for folder in runs:
        print(f"Run {folder.path.name}, whose own output goes to {folder.log}")
        if node == 0:
            folder.failure.unlink(missing_ok=True)  # such as one caused by the end of an earlier allocation

    def steps_of_unfinished() -> dict[RunFolder, int]:
        return {folder: folder.read_progress() for folder in runs if not folder.is_complete()}

    started, at_first = time.monotonic(), steps_of_unfinished()
    try:
        failures = _supervise(runs, array.resources, node, stop)
    except Exception as error:
        failures = dict.fromkeys(runs, diagnose(error))
    if not (unfinished := steps_of_unfinished()):
        return 0
    if stop.is_set():
        if node:
            return 0  # any other status would end the first node before it has saved
        allowed = 60 * array.resources.time_minutes - WARNING_SECONDS
        if unfinished != at_first or time.monotonic() - started < allowed / 2:
            requeue_if_running(f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}")
            return INTERRUPTED
        hung = Failure(kind="hung", message="a whole job passed without a step. Raise `--time-minutes`.")
        failures = dict.fromkeys(runs, hung)
    failed = unfinished.keys() & failures.keys()
    for folder in failed:
        if not folder.read_failure():
            folder.write_failure(failures[folder])
    # The sweep would not wait for the results of a failed job to show on a network file system.
    return 1 if len(failed) == len(runs) else 0


def _supervise(
    runs: dict[RunFolder, Runtime], resources: Resources, node: int, stop: threading.Event
) -> dict[RunFolder, Failure]:
    runtime = next(iter(runs.values()))
    hardware, ranks = find_hardware(runtime.device), runtime.processes // runtime.nodes
    if runtime.device == "cuda" and len(hardware.gpus) < ranks:
        found = f"{len(hardware.gpus)} GPUs on a node{hardware.skipping}"
        raise InputError(f"the job has {found}, not {ranks}. Check `--sbatch`.")
    rendezvous = None
    if runtime.nodes > 1:
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000  # below the ports that Linux hands out
        rendezvous = Rendezvous(first_address(os.environ["SLURM_JOB_NODELIST"]), port, node)
    allocation = Allocation(resources, hardware, [hardware.gpus[:ranks]], runtime.threads, runtime.stack)
    in_flight, failures = {folder.path.name: folder for folder in runs}, {}
    with contextlib.closing(LocalExecutor(allocation, print, rendezvous)) as executor:
        for folder, own in runs.items():
            # Only here is it known how much memory the GPU has.
            fitted = (spec := folder.read_spec()), estimate(spec), resources, hardware
            sizes = {"micro_batch": micro_batch(*fitted), "stack": min(own.stack, ensemble_size(*fitted))}
            executor.submit(folder, own.model_copy(update=sizes))
        while in_flight and not stop.is_set():
            for ended in executor.wait(0.2):
                folder = in_flight.pop(ended.run_id)
                if ended.failure:
                    failures[folder] = ended.failure
        if in_flight:
            print("Told to stop, so each run will save a checkpoint.")
        elif failures:
            stop.wait(1)  # Slurm's signal may have reached the worker before us
    return failures


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

"""The executor of `--stack`: warm worker processes on this machine, each with many runs at a time."""

import contextlib
import itertools
import queue
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from complab.config.placement import Placement
from complab.storage.runs import Failure, RunFolder
from complab.sweep.placing.allocation import Allocation
from complab.sweep.placing.environment import worker_environment
from complab.sweep.placing.executor import Ended
from complab.sweep.placing.processes import Process, Pulse, Reply, death, kill, send, start_worker, stop_all


@dataclass(frozen=True)
class _Job:
    folder: RunFolder
    placement: Placement
    key: str | None
    """None for a run that needs a worker to itself."""


@dataclass(eq=False)
class _Worker:
    gpus: tuple[str, ...]
    process: Process | None = None
    jobs: dict[str, _Job] = field(default_factory=dict)
    latest: RunFolder | None = None
    """The run that it was given last, to whose log its output goes."""
    pulse: Pulse = field(default_factory=Pulse)

    @property
    def keys(self) -> set[str | None]:
        return {job.key for job in self.jobs.values()}


class StackingExecutor:
    queues = False

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._workers = [_Worker(gpus) for gpus in allocation.slots]
        self._waiting: list[_Job] = []
        self._replies = queue.SimpleQueue[tuple[Process, Reply | None]]()

    def room(self) -> int:
        """It takes more than it can start, so that a run that has to go alone holds up no others."""
        return len(self._workers) * self._allocation.resources.stack - len(self._waiting)

    def active(self) -> list[str]:
        return [run_id for worker in self._workers for run_id in worker.jobs]

    def holds(self, run_id: str) -> bool:
        return False

    def submit(self, folder: RunFolder, placement: Placement, after: str | None = None) -> None:
        self._waiting.append(_Job(folder, placement, folder.read_spec().stack_key))

    def hand_over(self) -> None:
        """Workers live only as long as the sweep."""

    def wait(self, seconds: float) -> list[Ended]:
        # One run of each kind goes first, so that the first kind does not take every idle worker.
        ranks: dict[str | None, Iterator[int]] = defaultdict(itertools.count)
        in_turns = sorted(self._waiting, key=lambda job: next(ranks[job.key]))
        self._waiting = [job for job in in_turns if not self._place(job)]
        ended: list[Ended] = []
        with contextlib.suppress(queue.Empty):
            while True:
                ended += self._hear(*self._replies.get(timeout=0 if ended else seconds))
        for worker in self._workers:
            folders = [job.folder for job in worker.jobs.values()]
            if folders and (hang := worker.pulse.hang(folders, self._allocation.resources.hang_minutes)):
                ended += self._lose(worker, hang)
        return ended

    def close(self) -> None:
        stop_all([worker.process for worker in self._workers if worker.process])

    def _place(self, job: _Job) -> bool:
        able = [
            worker
            for worker in self._workers
            if not worker.jobs or (len(worker.jobs) < job.placement.stack and None not in worker.keys)
        ]
        if not able:
            return False
        # A second kind of run costs a worker a second stack, whose steps come on top of the first's.
        worker = min(able, key=lambda w: (bool(w.jobs) and job.key not in w.keys, len(w.jobs)))
        if not worker.jobs:
            worker.pulse = Pulse()
        if not worker.process or (not worker.jobs and worker.process.poll() is not None):
            worker.process = start_worker(
                worker_environment(self._allocation.threads, worker.gpus), self._replies
            )
        worker.jobs[job.folder.path.name], worker.latest = job, job.folder
        send(worker.process, job.folder, job.placement)
        return True

    def _hear(self, process: Process, reply: Reply | None) -> list[Ended]:
        worker = next((worker for worker in self._workers if worker.process is process), None)
        if not (worker and worker.latest):
            return []
        if not reply:
            return self._lose(worker, death(process, worker.latest))
        failure = worker.jobs.pop(reply.run_id).folder.read_failure() or reply.failure
        if failure and not worker.jobs:
            self._lose(worker, failure)  # it may have left the device in any state
        return [Ended(reply.run_id, failure)]

    @staticmethod
    def _lose(worker: _Worker, failure: Failure) -> list[Ended]:
        if worker.process:
            kill(worker.process)
        jobs, worker.jobs, worker.process = worker.jobs, {}, None
        return [Ended(run_id, job.folder.read_failure() or failure) for run_id, job in jobs.items()]

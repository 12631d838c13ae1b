"""The local executor: warm worker processes on this machine, each with one run at a time."""

import contextlib
import queue
from collections.abc import Callable
from dataclasses import dataclass, field

from complab.config.placement import Placement
from complab.storage.runs import Failure, RunFolder
from complab.sweep.placing.allocation import Allocation
from complab.sweep.placing.environment import Meeting, rank_variables, worker_environment
from complab.sweep.placing.executor import Ended
from complab.sweep.placing.processes import Process, Pulse, Reply, death, kill, send, start_worker, stop_all


@dataclass(eq=False)
class _Slot:
    gpus: tuple[str, ...]
    processes: list[Process] = field(default_factory=list)
    """One, kept warm; or this node's ranks of the current run."""
    folder: RunFolder | None = None
    placement: Placement = field(default_factory=Placement)
    pulse: Pulse = field(default_factory=Pulse)


class LocalExecutor:
    queues = False

    def __init__(
        self, allocation: Allocation, note: Callable[[str], None], meeting: Meeting | None = None
    ) -> None:
        self._allocation, self._note, self._meeting = allocation, note, meeting
        self._slots = [_Slot(gpus) for gpus in allocation.slots]
        self._replies = queue.SimpleQueue[tuple[Process, Reply | None]]()

    def room(self) -> int:
        return sum(slot.folder is None for slot in self._slots)

    def active(self) -> list[str]:
        return [slot.folder.path.name for slot in self._slots if slot.folder]

    def holds(self, run_id: str) -> bool:
        return False

    def submit(self, folder: RunFolder, placement: Placement, after: str | None = None) -> None:
        slot = next(slot for slot in self._slots if slot.folder is None)
        if placement.processes > 1 or not slot.processes or slot.processes[0].poll() is not None:
            self._kill(slot)
            environment = worker_environment(self._allocation.threads, slot.gpus)
            ranks = rank_variables(placement, self._meeting)
            slot.processes = [start_worker(environment | rank, self._replies) for rank in ranks]
        slot.folder, slot.placement, slot.pulse = folder, placement, Pulse()
        for process in slot.processes:
            send(process, folder, placement)

    def hand_over(self) -> None:
        """Workers live only as long as the sweep."""

    def wait(self, seconds: float) -> list[Ended]:
        ended = []
        with contextlib.suppress(queue.Empty):
            process, reply = self._replies.get(timeout=seconds)
            slot = next((slot for slot in self._slots if process in slot.processes), None)
            if slot and slot.folder:
                failure = reply.failure if reply else death(process, slot.folder)
                failure = _killed_rank(slot) or slot.folder.read_failure() or failure
                if failure or process is slot.processes[0]:  # the first rank writes the result
                    ended += self._end(slot, failure)
        for slot in self._slots:
            if slot.folder and (
                hang := slot.pulse.hang([slot.folder], self._allocation.resources.hang_minutes)
            ):
                ended += self._end(slot, hang)
        return ended

    def close(self) -> None:
        stop_all([process for slot in self._slots for process in slot.processes])

    def _end(self, slot: _Slot, failure: Failure | None) -> list[Ended]:
        """Nothing if the run gets another try."""
        assert slot.folder is not None
        folder, placement, slot.folder = slot.folder, slot.placement, None
        # A failure may have left the device in any state, and a process group cannot be used twice.
        if failure or placement.processes > 1:
            self._kill(slot)
        # The nodes of a larger run have no way to agree on a new start.
        if failure and failure.kind == "out of memory" and placement.micro_batch > 1 and placement.nodes == 1:
            smaller = (placement.micro_batch + 1) // 2
            self._note(f"Run {folder.path.name} ran out of memory; trying micro-batches of {smaller}.")
            folder.failure.unlink(missing_ok=True)
            self.submit(folder, placement.model_copy(update={"micro_batch": smaller}))
            return []
        return [Ended(folder.path.name, failure)]

    @staticmethod
    def _kill(slot: _Slot) -> None:
        for process in slot.processes:
            kill(process)
        slot.processes = []


def _killed_rank(slot: _Slot) -> Failure | None:
    """Its peers then complain of a lost connection, which is only the symptom."""
    killed = [process for process in slot.processes if (process.poll() or 0) < 0]
    return death(killed[0], slot.folder) if killed and slot.folder else None

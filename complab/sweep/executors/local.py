"""The local executor: warm worker processes on this machine, each with one run or with a stack of them."""

import contextlib
import itertools
import queue
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from complab.config.runtime import Runtime
from complab.storage.runs import Failure, RunFolder
from complab.sweep.executors.allocation import Allocation
from complab.sweep.executors.base import Ended, Meeting, rank_variables, worker_environment
from complab.sweep.executors.processes import Process, Pulse, Reply, death, kill, send, start_worker, stop_all

SPARE_FILL = 0.75
"""Spare runs fill only this share of the stacks, so that a wanted run finds a place at once."""


@dataclass(frozen=True)
class _Order:
    folder: RunFolder
    runtime: Runtime
    key: str | None
    """Equal for runs that can be computed as one."""

    def changed(self, **runtime: int) -> "_Order":
        return _Order(self.folder, self.runtime.model_copy(update=runtime), self.key)


@dataclass(eq=False)
class _Worker:
    gpus: tuple[str, ...]
    processes: list[Process] = field(default_factory=list)
    """One, kept warm; or this node's ranks of the current run."""
    orders: dict[str, _Order] = field(default_factory=dict)
    """By run id. Its output goes to the log of the last."""
    pulse: Pulse = field(default_factory=Pulse)

    @property
    def keys(self) -> set[str | None]:
        return {order.key for order in self.orders.values()}

    def has_room_for(self, order: _Order) -> bool:
        """Each run takes the share of the worker that its stack's size leaves it."""
        return sum(Fraction(1, each.runtime.stack) for each in (*self.orders.values(), order)) <= 1

    def kill(self) -> None:
        for process in self.processes:
            kill(process)
        self.processes = []


class LocalExecutor:
    queues = False

    def __init__(
        self, allocation: Allocation, note: Callable[[str], None], meeting: Meeting | None = None
    ) -> None:
        self._allocation, self._note, self._meeting = allocation, note, meeting
        self._workers = [_Worker(gpus) for gpus in allocation.slots]
        self._waiting: list[_Order] = []
        self._stack = allocation.stack
        """Halved whenever a stack runs out of memory."""
        self._replies = queue.SimpleQueue[tuple[Process, Reply | None]]()

    def room(self) -> int:
        """More than the free places, so that a run which waits for an idle worker blocks no others."""
        return len(self._workers) * self._stack - len(self._waiting)

    def spare_room(self) -> int:
        # Spare runs would keep every worker from ever being free for a run that must go alone.
        if self._stack == 1 or any(order.runtime.stack == 1 for order in self._waiting):
            return 0
        places = int(SPARE_FILL * len(self._workers) * self._stack)
        return max(0, places - len(self.active()) - len(self._waiting))

    def active(self) -> list[str]:
        return [run_id for worker in self._workers for run_id in worker.orders]

    def holds(self, run_id: str) -> bool:
        return False

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None:
        self._waiting.append(
            _Order(folder, runtime, folder.read_spec().stack_key if runtime.stack > 1 else None)
        )

    def hand_over(self) -> None:
        """Workers live only as long as the sweep."""

    def wait(self, seconds: float) -> list[Ended]:
        # One run of each key goes first, so that the first key does not take every idle worker.
        turns: dict[str | None, Iterator[int]] = defaultdict(itertools.count)
        in_turns = sorted(self._waiting, key=lambda order: next(turns[order.key]))
        self._waiting = [order for order in in_turns if not self._place(order)]
        ended: list[Ended] = []
        with contextlib.suppress(queue.Empty):
            while True:
                ended += self._hear(*self._replies.get(timeout=0 if ended else seconds))
        for worker in self._workers:
            folders = [order.folder for order in worker.orders.values()]
            if folders and (hang := worker.pulse.hang(folders, self._allocation.resources.hang_minutes)):
                ended += self._end(worker, list(worker.orders), hang)
        return ended

    def close(self) -> None:
        stop_all([process for worker in self._workers for process in worker.processes])

    def _place(self, order: _Order) -> bool:
        if order.runtime.stack > self._stack:
            order = order.changed(stack=self._stack)
        able = [worker for worker in self._workers if worker.has_room_for(order)]
        if not able:
            return False
        # A second key costs a worker a second stack, whose steps come on top of the first's.
        worker = min(able, key=lambda w: (bool(w.orders) and order.key not in w.keys, len(w.orders)))
        if not worker.orders:
            worker.pulse = Pulse()
            if order.runtime.processes > 1 or not worker.processes or worker.processes[0].poll() is not None:
                worker.kill()
                environment = worker_environment(self._allocation.threads, worker.gpus)
                ranks = rank_variables(order.runtime, self._meeting)
                worker.processes = [start_worker(environment | rank, self._replies) for rank in ranks]
        worker.orders[order.folder.path.name] = order
        for process in worker.processes:
            send(process, order.folder, order.runtime)
        return True

    def _hear(self, process: Process, reply: Reply | None) -> list[Ended]:
        """`reply` is None when the process has died."""
        worker = next((worker for worker in self._workers if process in worker.processes), None)
        if not (worker and worker.orders):
            return []
        latest = list(worker.orders.values())[-1].folder
        # The peers of a killed rank complain of a lost connection, which is only the symptom.
        killed = next((peer for peer in worker.processes if (peer.poll() or 0) < 0), None)
        if killed or not reply:
            return self._end(
                worker, list(worker.orders), death(killed or process, latest), overrules=bool(killed)
            )
        failure = worker.orders[reply.run_id].folder.read_failure() or reply.failure
        is_last_word = failure or process is worker.processes[0]  # the first rank writes the result
        return self._end(worker, [reply.run_id], failure) if is_last_word else []

    def _end(
        self, worker: _Worker, run_ids: list[str], failure: Failure | None, overrules: bool = False
    ) -> list[Ended]:
        """The failure in a run's folder is the cause, unless `failure` overrules it. It may be retried."""
        orders = [worker.orders.pop(run_id) for run_id in run_ids]
        # A failure may have left the device in any state, and a process group cannot be used twice.
        if not worker.orders and (failure or len(worker.processes) > 1):
            worker.kill()
        causes = [failure if overrules else order.folder.read_failure() or failure for order in orders]
        return [
            Ended(order.folder.path.name, cause)
            for order, cause in zip(orders, causes, strict=True)
            if not (cause and cause.kind == "out of memory" and self._retry_smaller(order))
        ]

    def _retry_smaller(self, order: _Order) -> bool:
        folder, runtime = order.folder, order.runtime
        if runtime.stack > 1:
            smaller = order.changed(stack=runtime.stack // 2)
            if smaller.runtime.stack < self._stack:
                self._stack = smaller.runtime.stack
                self._note(f"A stack ran out of memory; trying stacks of {self._stack}.")
        # The nodes of a larger run have no way to agree on a new start.
        elif runtime.micro_batch > 1 and runtime.nodes == 1:
            size = (runtime.micro_batch + 1) // 2
            smaller = order.changed(micro_batch=size)
            self._note(f"Run {folder.path.name} ran out of memory; trying micro-batches of {size}.")
        else:
            return False
        folder.failure.unlink(missing_ok=True)
        self._waiting.insert(0, smaller)
        return True

"""The local executor: warm worker processes on this machine, each with one run or an ensemble of them.

A run that may use either a core or a GPU takes the faster of those that are free, and moves when a faster one
falls idle. So the cores work as they would under `--device cpu`, and the GPUs only add to that. A GPU's
worker occupies a core too, so it gets such runs only if there are enough of them to outrun one.
"""

import contextlib
import itertools
import queue
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from complab.config.runtime import Runtime
from complab.storage.runs import Failure, RunFolder
from complab.sweep.cost import estimate, gpu_speedup
from complab.sweep.executors.allocation import Allocation
from complab.sweep.executors.base import STOP_SECONDS, Ended, ensemble_key, worker_environment
from complab.sweep.executors.processes import Rendezvous, Replies, Watchdog, WorkerProcess, rank_variables

SPECULATIVE_SHARE = 0.75
"""Speculative runs fill only this share of the ensembles, so that a wanted run finds a place at once."""
_ENSEMBLE_STEP = 2
"""An ensemble's step takes about as long as this many steps of a lone run on a GPU, whatever its size."""
_MOST_FAULTS = 3
"""After this many faults a GPU is dropped, or a run fails."""


@dataclass(eq=False)
class _Submitted:
    folder: RunFolder
    runtimes: dict[str, Runtime]
    """By the kind of device that may train it."""
    ensemble_key: str | None
    gpu_speedup: float = 1.0
    """At least how many times as fast as a slot on the cores a GPU trains it alone."""
    is_speculative: bool = False
    shunned: list[tuple[str, ...]] = field(default_factory=list)
    """The GPUs of each fault that it has met."""
    moving_to: "_Slot | None" = None
    """The idle slot for which it is saving a checkpoint."""

    @property
    def id(self) -> str:
        return self.folder.path.name

    @property
    def kind(self) -> Hashable:
        """Equal for runs that fit the same slots."""
        sizes = tuple((device, runtime.stack) for device, runtime in self.runtimes.items())
        return self.ensemble_key, self.gpu_speedup, self.is_speculative, sizes, frozenset(self.shunned)

    def change(self, device: str, **runtime: int) -> None:
        self.runtimes[device] = self.runtimes[device].model_copy(update=runtime)


@dataclass(eq=False)
class _Slot:
    """A share of the hardware, with the processes and runs that are on it."""

    device: str
    gpus: tuple[str, ...]
    threads: int
    processes: list[WorkerProcess] = field(default_factory=list)
    """One worker, kept warm; or this node's ranks of the current run."""
    runs: dict[str, _Submitted] = field(default_factory=dict)
    """The runs by id. The worker's output goes to the log of the last."""
    watchdog: Watchdog = field(default_factory=Watchdog)

    def has_room_for(self, run: _Submitted) -> bool:
        """Each run takes the share of the slot that the size of its ensemble leaves it."""
        return sum(1 / each.runtimes[self.device].stack for each in (*self.runs.values(), run)) <= 1 + 1e-9

    def has_only_other_ensembles(self, run: _Submitted) -> bool:
        return bool(self.runs) and all(each.ensemble_key != run.ensemble_key for each in self.runs.values())

    def repays_its_core(self, run: _Submitted, waiting: int) -> bool:
        """Whether it would outrun a core, with the `waiting` runs of this one's key in an ensemble."""
        if self.device == "cpu" or "cpu" not in run.runtimes or run.is_speculative:
            return True
        alike = waiting + sum(other.ensemble_key == run.ensemble_key for other in self.runs.values())
        return run.gpu_speedup * max(1, min(alike, run.runtimes[self.device].stack) / _ENSEMBLE_STEP) >= 1

    def step_time(self, run: _Submitted) -> float:
        """The run's step here, relative to one on the cores. At worst an ensemble's runs take turns."""
        others = sum(other is not run and not other.moving_to for other in self.runs.values())
        return 1.0 if self.device == "cpu" else (1 + others) / run.gpu_speedup

    def movable_runs(self) -> list[_Submitted]:
        return [run for run in self.runs.values() if not (run.moving_to or run.is_speculative)]

    def kill(self) -> None:
        while self.processes:
            self.processes.pop(0).kill_with_children()


@dataclass(frozen=True)
class _Fault:
    """A GPU's worker broke or hung. Either the GPU or one of its runs is to blame."""

    gpus: tuple[str, ...]
    run_ids: frozenset[str]


class LocalExecutor:
    queues = False

    def __init__(
        self, allocation: Allocation, note: Callable[[str], None], rendezvous: Rendezvous | None = None
    ) -> None:
        self._allocation, self._note, self._rendezvous = allocation, note, rendezvous
        self._pools: dict[str, list[_Slot]] = {
            pool.hardware.device: [_Slot(pool.hardware.device, gpus, pool.threads) for gpus in pool.slots]
            for pool in allocation.pools
        }
        self._slots = [slot for pool in self._pools.values() for slot in pool]
        self._waiting: list[_Submitted] = []
        self._passed_over = 0
        """How many runs were left waiting beside an idle slot, which none of them could use."""
        self._ensemble_device = allocation.pools[0].hardware.device
        self._ensemble_size = allocation.pools[0].ensemble_size
        """The most runs in a slot. It is halved whenever an ensemble runs out of memory."""
        self._faults: list[_Fault] = []
        self._replies = Replies()
        self._withdrawn: list[Ended] = []
        """The runs that were dropped before they reached a worker, until `wait` reports them."""

    def room(self) -> int:
        """More than the free places, so that a run which waits for an idle worker blocks no others."""
        places = len(self._slots) + len(self._pools[self._ensemble_device]) * (self._ensemble_size - 1)
        return max(0, places + self._passed_over - len(self._waiting))

    def speculative_room(self) -> int:
        self._place_waiting()  # wanted runs start before the folders of speculative ones are written
        device = self._ensemble_device
        waiting = [run.runtimes[device] for run in self._waiting if device in run.runtimes]
        # Speculative runs would keep every worker from ever being free for a run that must go alone.
        if self._ensemble_size == 1 or any(runtime.stack == 1 for runtime in waiting):
            return 0
        slots = self._speculating_slots()
        places = int(SPECULATIVE_SHARE * len(slots) * self._ensemble_size)
        return max(0, places - sum(len(slot.runs) for slot in slots) - len(waiting))

    def active(self) -> list[str]:
        return [run_id for slot in self._slots for run_id in slot.runs]

    def holds(self, run_id: str) -> bool:
        return False

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None:
        run = _Submitted(folder, {runtime.device: runtime}, ensemble_key(folder, runtime))
        if self._allocation.second:
            cost = estimate(spec := folder.read_spec())
            for other in self._allocation.runtimes(spec, cost):
                run.runtimes.setdefault(other.device, other.model_copy(update={"tracking": runtime.tracking}))
            if len(run.runtimes) > 1:
                run.ensemble_key = spec.ensemble_key
                run.gpu_speedup = gpu_speedup(spec, cost) / run.runtimes["cpu"].threads
        self._waiting.append(run)

    def speculate(self, folder: RunFolder, runtime: Runtime) -> None:
        self.submit(folder, runtime)
        self._waiting[-1].is_speculative = True

    def confirm(self, run_id: str) -> None:
        for run in (*self._waiting, *(slot.runs.get(run_id) for slot in self._slots)):
            if run and run.id == run_id:
                run.is_speculative = False

    def withdraw(self, run_id: str) -> None:
        for run in [run for run in self._waiting if run.id == run_id]:
            self._waiting.remove(run)
            self._withdrawn.append(Ended(run_id=run_id))
        for process in (process for slot in self._slots if run_id in slot.runs for process in slot.processes):
            process.send({"withdraw": run_id})

    def hand_over(self) -> None:
        """Workers live only as long as the sweep."""

    def wait(self, seconds: float) -> list[Ended]:
        self._place_waiting()
        if self._allocation.second:
            self._move_to_idle_slots()
        ended, self._withdrawn = self._withdrawn, []
        with contextlib.suppress(queue.Empty):
            while True:
                ended += self._on_reply(*self._replies.get(timeout=0 if ended else seconds))
                seconds = 0  # a run that has saved to move, or to retry, is waiting
        limit = self._allocation.resources.hang_minutes
        for slot in self._slots:
            if slot.runs and slot.watchdog.minutes_silent(run.folder for run in slot.runs.values()) > limit:
                message = f"no step for {limit:g} minutes. If that is normal, raise `--hang-minutes`."
                ended += self._lose_worker(slot, Failure(kind="hung", message=message))
        return ended

    def close(self) -> None:
        """Ask every worker to save and exit, and kill those that do not."""
        processes = [process for slot in self._slots for process in slot.processes]
        try:
            for process in processes:
                process.ask_to_stop()
            deadline = time.monotonic() + STOP_SECONDS
            for process in processes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:
            for slot in self._slots:
                slot.kill()

    def _place_waiting(self) -> None:
        # One run of each key goes first, so that the first key does not take every idle worker.
        turns: dict[str | None, Iterator[int]] = defaultdict(itertools.count)
        in_turns = sorted(self._waiting, key=lambda run: (run.is_speculative, next(turns[run.ensemble_key])))
        waiting, self._waiting = Counter(run.ensemble_key for run in in_turns), []
        unplaced = set()  # thousands of runs may wait, and most are alike
        for run in in_turns:
            if run.kind not in unplaced and self._place(run, waiting[run.ensemble_key]):
                waiting[run.ensemble_key] -= 1
            else:
                unplaced.add(run.kind)
                self._waiting.append(run)
        is_idle = any(not slot.runs and not self._is_dropped(slot) for slot in self._slots)
        self._passed_over = len(self._waiting) * is_idle

    def _place(self, run: _Submitted, waiting: int) -> bool:
        """Send one of `waiting` runs with the same key to a slot. Returns False if none has room."""
        device = self._ensemble_device
        if device in run.runtimes and run.runtimes[device].stack > self._ensemble_size:
            run.change(device, stack=self._ensemble_size)
        free = [
            slot
            for slot in self._slots_for(run)
            if slot.has_room_for(run) and slot.repays_its_core(run, waiting)
        ]
        if not free:
            return False
        # The steps of a second ensemble in a worker come on top of the first's.
        free.sort(key=lambda slot: (slot.has_only_other_ensembles(run), len(slot.runs)))
        best_of_each_kind = {slot.device: slot for slot in reversed(free)}.values()
        slot = min(best_of_each_kind, key=lambda slot: slot.step_time(run))
        runtime = run.runtimes[slot.device]
        if not slot.runs:
            slot.watchdog = Watchdog()
            if runtime.processes > 1 or not slot.processes or slot.processes[0].poll() is not None:
                slot.kill()
                environment = worker_environment(slot.threads, slot.gpus)
                ranks = rank_variables(runtime, self._rendezvous)
                slot.processes = [WorkerProcess(environment | rank, self._replies) for rank in ranks]
        slot.runs[run.id], run.moving_to = run, None
        for process in slot.processes:
            process.send({"folder": str(run.folder.path.resolve()), "runtime": runtime.model_dump()})
        return True

    def _slots_for(self, run: _Submitted) -> list[_Slot]:
        """The slots that may take a run. It shuns dropped GPUs and those where it met a fault, if it can."""
        if run.is_speculative and self._ensemble_device in run.runtimes:
            return self._speculating_slots()
        slots = [slot for device in run.runtimes for slot in self._pools[device]]
        working = [slot for slot in slots if not self._is_dropped(slot)]
        return [slot for slot in working if slot.gpus not in run.shunned] or working or slots

    def _speculating_slots(self) -> list[_Slot]:
        """The slots for speculative runs. Only one of them may take a core that a wanted run could use."""
        slots = self._pools[self._ensemble_device]
        spare_cores = self._allocation.hardware.cores - (len(self._slots) - len(slots))
        working = [slot for slot in slots if not self._is_dropped(slot)]
        return working[: max(1, spare_cores)] if self._allocation.second else working

    def _move_to_idle_slots(self) -> None:
        """Have runs save a checkpoint where an idle slot of the other kind would train them faster."""
        promised = {run.moving_to for slot in self._slots for run in slot.runs.values()}
        idle = {slot for slot in self._slots if not slot.runs} - promised
        # The ensembles give up a run in turns, the fullest first, so that none of the GPUs is emptied early.
        fullest = sorted(self._slots, key=lambda slot: -len(slot.runs))
        movable = [(turn, run, slot) for slot in fullest for turn, run in enumerate(slot.movable_runs())]
        for _, run, slot in sorted(movable, key=lambda entry: entry[0]) if idle else ():
            others = (
                other for other in self._slots_for(run) if other in idle and other.device != slot.device
            )
            if (other := next(others, None)) and other.step_time(run) < slot.step_time(run):
                idle.remove(other)
                run.moving_to = other
                slot.processes[0].send({"interrupt": run.id})

    def _on_reply(self, process: WorkerProcess, reply: Ended | None) -> list[Ended]:
        """The runs that a worker's reply ends. `reply` is None when the process has died."""
        slot = next((slot for slot in self._slots if process in slot.processes), None)
        if not (slot and slot.runs):
            return []
        # The peers of a rank that has died complain of a lost connection, which is only the symptom.
        dead = [peer for peer in slot.processes if peer.poll() and len(slot.processes) > 1]
        if dead or not reply:
            first = min(dead or [process], key=lambda peer: peer.wait())  # a signal's status is negative
            cause = first.cause_of_death(list(slot.runs.values())[-1].folder)
            return self._lose_worker(slot, cause, status=first.wait())
        failure = slot.runs[reply.run_id].folder.read_failure() or reply.failure
        if not (failure or process is slot.processes[0]):  # the first rank writes the result
            return []
        run = slot.runs.pop(reply.run_id)
        # A failure may have left the device in any state, and a process group cannot be used twice.
        if not slot.runs and (failure or len(slot.processes) > 1):
            slot.kill()
        if run.moving_to and not failure and not run.folder.is_complete():
            return self._retry(run)
        return self._end(slot, run, failure)

    def _lose_worker(self, slot: _Slot, failure: Failure, status: int = 0) -> list[Ended]:
        """Take all runs off a slot whose worker has hung or died. After a GPU's fault they resume."""
        runs, slot.runs = list(slot.runs.values()), {}
        slot.kill()
        causes = {run: failure if status < 0 else run.folder.read_failure() or failure for run in runs}
        # SIGKILL is not a GPU's doing, and the nodes of a larger run have no way to agree on a new start.
        if slot.device != "cuda" or status == -signal.SIGKILL or runs[0].runtimes["cuda"].nodes > 1:
            return [ended for run, cause in causes.items() for ended in self._end(slot, run, cause)]
        self._faults.append(_Fault(slot.gpus, frozenset(run.id for run in runs)))
        for run in runs:
            run.shunned.append(slot.gpus)
        failed = {run.id for run in runs if len(run.shunned) >= _MOST_FAULTS}
        # A run that fails wherever it goes clears the GPUs of blame.
        self._faults = [fault for fault in self._faults if failed.isdisjoint(fault.run_ids)]
        if not failed:
            then = (
                "It keeps failing, so it is dropped" if self._is_dropped(slot) else "Its worker is replaced"
            )
            cause = max(causes.values(), key=lambda own: own is not failure).message.rstrip(".")
            self._note(f"GPU {','.join(slot.gpus)} failed ({cause}). {then}, and its runs resume.")
        ended = []
        for run, own in causes.items():
            gives_up = run.id in failed or run.is_speculative
            ended += [Ended(run_id=run.id, failure=own)] if gives_up else self._retry(run)
        return ended

    def _is_dropped(self, slot: _Slot) -> bool:
        return sum(fault.gpus == slot.gpus for fault in self._faults) >= _MOST_FAULTS

    def _end(self, slot: _Slot, run: _Submitted, failure: Failure | None) -> list[Ended]:
        """Report a run's end, unless it ran out of memory and can try a smaller ensemble or micro-batch."""
        runtime, is_short_of_memory = run.runtimes[slot.device], failure and failure.kind == "out of memory"
        if is_short_of_memory and runtime.stack > 1:
            run.change(slot.device, stack=runtime.stack // 2)
            if runtime.stack // 2 < self._ensemble_size:
                self._ensemble_size = runtime.stack // 2
                self._note(f"An ensemble ran out of memory; trying ensembles of {self._ensemble_size}.")
        elif is_short_of_memory and runtime.micro_batch > 1 and runtime.nodes == 1:
            run.change(slot.device, micro_batch=(size := (runtime.micro_batch + 1) // 2))
            self._note(f"Run {run.id} ran out of memory; trying micro-batches of {size}.")
        else:
            return [Ended(run_id=run.id, failure=failure)]
        return self._retry(run)

    def _retry(self, run: _Submitted) -> list[Ended]:
        """Queue a run again, to resume from its checkpoint. Returns no ended runs."""
        run.folder.failure.unlink(missing_ok=True)
        self._waiting.insert(0, run)
        return []

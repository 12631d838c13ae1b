"""The local executor: warm worker processes on this machine, each with one run or an ensemble of them.

Workers are plain subprocesses. Unlike a process pool, one that dies takes only its own runs with it, and a
user's script needs no `__main__` guard.
"""

import contextlib
import itertools
import json
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction

import psutil

from complab.config.runtime import Runtime
from complab.storage.runs import Failure, RunFolder
from complab.sweep.executors.base import Ended, ensemble_key, worker_environment
from complab.sweep.executors.resources import Allocation

SPECULATIVE_SHARE = 0.75
"""Speculative runs fill only this share of the ensembles, so that a wanted run finds a place at once."""
_STOP_SECONDS = 25


@dataclass(frozen=True)
class Rendezvous:
    """Where the ranks of a DDP run find each other, and which of its nodes this is."""

    address: str
    port: int
    node: int = 0


@dataclass(frozen=True)
class _Submitted:
    folder: RunFolder
    runtime: Runtime
    ensemble_key: str | None

    def changed(self, **runtime: int) -> "_Submitted":
        return replace(self, runtime=self.runtime.model_copy(update=runtime))


class _WorkerProcess(subprocess.Popen[str]):
    """A running `worker.py`. Its replies go on a queue, and then None once it has died."""

    def __init__(self, environment: dict[str, str], replies: "_Replies") -> None:
        super().__init__(
            [sys.executable, "-P", "-u", "-m", "complab.sweep.executors.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
            start_new_session=True,  # Ctrl-C then reaches only the sweep, which stops its workers in order
        )
        threading.Thread(target=self._read, args=(replies,), daemon=True).start()

    def _read(self, replies: "_Replies") -> None:
        assert self.stdout is not None
        with self.stdout:
            for line in self.stdout:
                with contextlib.suppress(ValueError):  # half a line, if it was killed just then
                    replies.put((self, Ended.model_validate_json(line)))
        replies.put((self, None))

    def send(self, request: dict[str, object]) -> None:
        with contextlib.suppress(OSError):  # the reading thread reports a worker that has died
            print(json.dumps(request), file=self.stdin, flush=True)

    def ask_to_stop(self) -> None:
        assert self.stdin is not None
        with contextlib.suppress(OSError):
            self.stdin.close()

    def kill_with_children(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True) if self.poll() is None else []:
                child.kill()
        self.kill()
        self.wait()
        self.ask_to_stop()

    def cause_of_death(self, folder: RunFolder) -> Failure:
        status = self.wait()
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        hint = ", which is how the system ends a process when memory runs out" if status == -9 else ""
        return Failure(kind="crashed", message=f"the worker {how}{hint}. See {folder.log}.")


_Replies = queue.SimpleQueue[tuple[_WorkerProcess, Ended | None]]


class _Watchdog:
    """Times a worker's last heartbeat by our own clock, since a file server's may differ."""

    def __init__(self) -> None:
        self._heartbeat, self._seen = 0.0, time.monotonic()

    def minutes_silent(self, folders: Iterable[RunFolder]) -> float:
        heartbeats = []
        for folder in folders:
            with contextlib.suppress(OSError):
                heartbeats.append(folder.progress.stat().st_mtime)
        if heartbeats and max(heartbeats) != self._heartbeat:
            self._heartbeat, self._seen = max(heartbeats), time.monotonic()
        return (time.monotonic() - self._seen) / 60


@dataclass(eq=False)
class _Slot:
    """A share of the hardware, with the processes and runs that are on it."""

    gpus: tuple[str, ...]
    processes: list[_WorkerProcess] = field(default_factory=list)
    """One worker, kept warm; or this node's ranks of the current run."""
    runs: dict[str, _Submitted] = field(default_factory=dict)
    """The runs by id. The worker's output goes to the log of the last."""
    watchdog: _Watchdog = field(default_factory=_Watchdog)

    def has_room_for(self, run: _Submitted) -> bool:
        """Each run takes the share of the slot that the size of its ensemble leaves it."""
        return sum(Fraction(1, each.runtime.stack) for each in (*self.runs.values(), run)) <= 1

    def has_only_other_ensembles(self, run: _Submitted) -> bool:
        return bool(self.runs) and all(each.ensemble_key != run.ensemble_key for each in self.runs.values())

    def kill(self) -> None:
        while self.processes:
            self.processes.pop(0).kill_with_children()


class LocalExecutor:
    queues = False

    def __init__(
        self, allocation: Allocation, note: Callable[[str], None], rendezvous: Rendezvous | None = None
    ) -> None:
        self._allocation, self._note, self._rendezvous = allocation, note, rendezvous
        self._slots = [_Slot(gpus) for gpus in allocation.slots]
        self._waiting: list[_Submitted] = []
        self._ensemble_size = allocation.ensemble_size
        """The most runs in a slot. It is halved whenever an ensemble runs out of memory."""
        self._replies = _Replies()
        self._withdrawn: list[Ended] = []
        """The runs that were dropped before they reached a worker, until `wait` reports them."""

    def room(self) -> int:
        """More than the free places, so that a run which waits for an idle worker blocks no others."""
        return len(self._slots) * self._ensemble_size - len(self._waiting)

    def speculative_room(self) -> int:
        # Speculative runs would keep every worker from ever being free for a run that must go alone.
        if self._ensemble_size == 1 or any(run.runtime.stack == 1 for run in self._waiting):
            return 0
        places = int(SPECULATIVE_SHARE * len(self._slots) * self._ensemble_size)
        return max(0, places - len(self.active()) - len(self._waiting))

    def active(self) -> list[str]:
        return [run_id for slot in self._slots for run_id in slot.runs]

    def holds(self, run_id: str) -> bool:
        return False

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None:
        self._waiting.append(_Submitted(folder, runtime, ensemble_key(folder, runtime)))

    def withdraw(self, run_id: str) -> None:
        for run in [run for run in self._waiting if run.folder.path.name == run_id]:
            self._waiting.remove(run)
            self._withdrawn.append(Ended(run_id=run_id))
        for process in (process for slot in self._slots if run_id in slot.runs for process in slot.processes):
            process.send({"withdraw": run_id})

    def hand_over(self) -> None:
        """Workers live only as long as the sweep."""

    def wait(self, seconds: float) -> list[Ended]:
        # One run of each key goes first, so that the first key does not take every idle worker.
        turns: dict[str | None, Iterator[int]] = defaultdict(itertools.count)
        in_turns = sorted(self._waiting, key=lambda run: next(turns[run.ensemble_key]))
        self._waiting = [run for run in in_turns if not self._place(run)]
        ended, self._withdrawn = self._withdrawn, []
        with contextlib.suppress(queue.Empty):
            while True:
                ended += self._on_reply(*self._replies.get(timeout=0 if ended else seconds))
        limit = self._allocation.resources.hang_minutes
        for slot in self._slots:
            if slot.runs and slot.watchdog.minutes_silent(run.folder for run in slot.runs.values()) > limit:
                message = f"no step for {limit:g} minutes. If that is normal, raise `--hang-minutes`."
                ended += self._end(slot, list(slot.runs), Failure(kind="hung", message=message))
        return ended

    def close(self) -> None:
        """Ask every worker to save and exit, and kill those that do not."""
        processes = [process for slot in self._slots for process in slot.processes]
        try:
            for process in processes:
                process.ask_to_stop()
            deadline = time.monotonic() + _STOP_SECONDS
            for process in processes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:
            for slot in self._slots:
                slot.kill()

    def _place(self, run: _Submitted) -> bool:
        """Send a run to a slot. Returns False if none has room."""
        if run.runtime.stack > self._ensemble_size:
            run = run.changed(stack=self._ensemble_size)
        free = [slot for slot in self._slots if slot.has_room_for(run)]
        if not free:
            return False
        # The steps of a second ensemble in a worker come on top of the first's.
        slot = min(free, key=lambda slot: (slot.has_only_other_ensembles(run), len(slot.runs)))
        if not slot.runs:
            slot.watchdog = _Watchdog()
            if run.runtime.processes > 1 or not slot.processes or slot.processes[0].poll() is not None:
                slot.kill()
                environment = worker_environment(self._allocation.threads, slot.gpus)
                ranks = _rank_variables(run.runtime, self._rendezvous)
                slot.processes = [_WorkerProcess(environment | rank, self._replies) for rank in ranks]
        slot.runs[run.folder.path.name] = run
        for process in slot.processes:
            process.send({"folder": str(run.folder.path.resolve()), "runtime": run.runtime.model_dump()})
        return True

    def _on_reply(self, process: _WorkerProcess, reply: Ended | None) -> list[Ended]:
        """The runs that a worker's reply ends. `reply` is None when the process has died."""
        slot = next((slot for slot in self._slots if process in slot.processes), None)
        if not (slot and slot.runs):
            return []
        # The peers of a killed rank complain of a lost connection, which is only the symptom.
        killed = next((peer for peer in slot.processes if (peer.poll() or 0) < 0), None)
        if killed or not reply:
            cause = (killed or process).cause_of_death(list(slot.runs.values())[-1].folder)
            return self._end(slot, list(slot.runs), cause, overrules=bool(killed))
        failure = slot.runs[reply.run_id].folder.read_failure() or reply.failure
        is_final = failure or process is slot.processes[0]  # the first rank writes the result
        return self._end(slot, [reply.run_id], failure) if is_final else []

    def _end(
        self, slot: _Slot, run_ids: list[str], failure: Failure | None, overrules: bool = False
    ) -> list[Ended]:
        """Take runs off a slot. The failure in a run's folder is its cause, unless `failure` overrules it."""
        runs = [slot.runs.pop(run_id) for run_id in run_ids]
        # A failure may have left the device in any state, and a process group cannot be used twice.
        if not slot.runs and (failure or len(slot.processes) > 1):
            slot.kill()
        causes = [failure if overrules else run.folder.read_failure() or failure for run in runs]
        return [
            Ended(run_id=run.folder.path.name, failure=cause)
            for run, cause in zip(runs, causes, strict=True)
            if not (cause and cause.kind == "out of memory" and self._retry_smaller(run))
        ]

    def _retry_smaller(self, run: _Submitted) -> bool:
        """Queue a run again in half the ensemble or half the micro-batch, if there is a smaller one."""
        folder, runtime = run.folder, run.runtime
        if runtime.stack > 1:
            smaller = run.changed(stack=runtime.stack // 2)
            if smaller.runtime.stack < self._ensemble_size:
                self._ensemble_size = smaller.runtime.stack
                self._note(f"An ensemble ran out of memory; trying ensembles of {self._ensemble_size}.")
        # The nodes of a larger run have no way to agree on a new start.
        elif runtime.micro_batch > 1 and runtime.nodes == 1:
            size = (runtime.micro_batch + 1) // 2
            smaller = run.changed(micro_batch=size)
            self._note(f"Run {folder.path.name} ran out of memory; trying micro-batches of {size}.")
        else:
            return False
        folder.failure.unlink(missing_ok=True)
        self._waiting.insert(0, smaller)
        return True


def _rank_variables(runtime: Runtime, rendezvous: Rendezvous | None) -> list[dict[str, str]]:
    """The environment variables of `torch.distributed`, for each of a run's processes on this node."""
    if runtime.processes == 1:
        return [{}]
    if not rendezvous:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            rendezvous = Rendezvous(*probe.getsockname())
    per_node = runtime.processes // runtime.nodes
    return [
        {
            "MASTER_ADDR": rendezvous.address,
            "MASTER_PORT": str(rendezvous.port),
            "WORLD_SIZE": str(runtime.processes),
            "RANK": str(rendezvous.node * per_node + local_rank),
            "LOCAL_RANK": str(local_rank),
        }
        for local_rank in range(per_node)
    ]

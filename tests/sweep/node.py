"""A stand-in node. The plan, the driver and the executor are real, and workers only let simulated time pass.

The times are assumed. They are unkind to the GPU: no step is captured as a graph, and the cores are fast.
"""

import io
import queue
import zlib
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from complab import api
from complab.columns import VALIDATION_ACCURACY
from complab.config.runtime import Runtime
from complab.storage.runs import Failure, Result, RunFolder
from complab.sweep.cost import estimate
from complab.sweep.executors import hardware, local
from complab.sweep.executors.base import BROKEN_GPU, Ended
from complab.sweep.folder import SweepFolder
from complab.sweep.launch import run_sweep

CORE_FLOPS, ENSEMBLE_FLOPS, GPU_FLOPS = 160e9, 5e12, 300e12
CORE_LAYER, GPU_LAYER, ENSEMBLE_LAYER = 0.0007, 0.0033, 0.0065
"""Python's seconds for each layer of a step."""
PROBE_SECONDS, CPU_START_SECONDS, GPU_START_SECONDS, RUN_START_SECONDS = 8, 3, 6, 1
CLIMB_SECONDS, FAULT_SECONDS = 20, 10
CHUNK_STEPS = 100
PASSES_FROM = 1500
"""The smallest budget at which any run passes."""


@dataclass
class Training:
    folder: RunFolder
    runtime: Runtime
    leaves_in: float = float("inf")
    """The seconds until it has saved a checkpoint, once it is interrupted."""

    def __post_init__(self):
        self.spec = spec = self.folder.read_spec()
        self.ensemble_key, self.step_flops = spec.ensemble_key, estimate(spec).flops / spec.train.limit
        self.passes = spec.budget >= PASSES_FROM
        share = (1 + zlib.crc32(spec.id.encode()) % 4) / 8 if self.passes else 1
        self.steps = share * spec.train.limit if spec.learning.has_network else 1

    def finish(self, gpu):
        accuracy, stopped = (1.0, "success") if self.passes else (0.0, "limit")
        columns = {VALIDATION_ACCURACY: accuracy, "steps": round(self.steps), "train_accuracy": 1.0}
        columns |= {"hardware": "GPU" if gpu else "cpu", "precision": "bf16" if gpu else "fp32"}
        self.folder.weights.touch()
        self.folder.finish(Result(run_id=self.spec.id, accuracy=accuracy, stopped=stopped, columns=columns))


class Process:
    """Stands in for `WorkerProcess`."""

    def __init__(self, node, environment):
        self.node, self.gpu = node, environment["CUDA_VISIBLE_DEVICES"] or None
        self.runs, self.status = {}, None
        self.overhead = GPU_START_SECONDS if self.gpu else CPU_START_SECONDS
        """The seconds of other work before its next step."""
        node.processes.append(self)
        node.started[self.gpu] += 1

    def send(self, request):
        if "folder" in request:
            run = Training(RunFolder(Path(request["folder"])), Runtime(**request["runtime"]))
            assert (run.runtime.device == "cuda") == bool(self.gpu)
            assert run.spec.learning.has_network or not self.gpu
            self.runs[run.spec.id] = run
            self.overhead += RUN_START_SECONDS
            if self.gpu and self.node.breaks(self.gpu, run.spec):
                self.status, self.overhead = BROKEN_GPU, FAULT_SECONDS
        elif run := self.runs.get(request.get("interrupt")):
            self.node.moves += 1
            run.leaves_in = RUN_START_SECONDS + CHUNK_STEPS * self.step_seconds() * bool(self.gpu)
        elif request.get("withdraw") in self.runs:
            self.release(request["withdraw"])

    def release(self, run_id):
        del self.runs[run_id]
        self.node.replies.append((self, Ended(run_id=run_id)))

    def step_seconds(self):
        first = next(iter(self.runs.values()))
        if not first.spec.learning.has_network:
            return CLIMB_SECONDS
        if not self.gpu:
            assert len(self.runs) == 1
            return (
                CORE_LAYER * first.spec.model.layers + first.step_flops / CORE_FLOPS / first.runtime.threads
            )
        ensembles, seconds = defaultdict(list), 0
        for run in self.runs.values():
            ensembles[run.ensemble_key].append(run)
        for runs in ensembles.values():
            layer, flops = (ENSEMBLE_LAYER, ENSEMBLE_FLOPS) if len(runs) > 1 else (GPU_LAYER, GPU_FLOPS)
            seconds += max(layer * runs[0].spec.model.layers, sum(run.step_flops for run in runs) / flops)
        return seconds

    def seconds_to_event(self):
        if self.status:
            return self.overhead
        steps = min(run.steps - self.node.steps[run_id] for run_id, run in self.runs.items())
        return min(
            self.overhead + steps * self.step_seconds(), *(run.leaves_in for run in self.runs.values())
        )

    def work(self, seconds):
        steps = max(0, seconds - self.overhead) / self.step_seconds()
        self.overhead = max(0, self.overhead - seconds)
        if self.status and self.overhead < 1e-6:
            next(iter(self.runs.values())).folder.write_failure(Failure(kind="crashed", message="Xid 79"))
            self.runs = {}
            self.node.replies.append((self, None))
        for run_id, run in list(self.runs.items()):
            self.node.steps[run_id] += steps
            run.leaves_in -= seconds
            if is_done := self.node.steps[run_id] > run.steps - 1e-3:
                run.finish(self.gpu)
            if is_done or run.leaves_in < 1e-6:
                self.release(run_id)

    def poll(self):
        return None if self.runs else self.status

    def wait(self, seconds=None):
        return self.status

    def kill_with_children(self):
        self.node.processes.remove(self)

    def ask_to_stop(self):
        pass

    def cause_of_death(self, folder):
        return Failure(kind="crashed", message="CUDA failed")


class Node:
    """One sweep. It stands in for the executor's queue of replies, and time passes while that is awaited."""

    def __init__(self, patch, gpus, cores, breaks=lambda gpu, spec: False):
        self.gpus, self.cores, self.breaks = gpus, cores, breaks
        self.processes, self.replies, self.steps = [], deque(), Counter()
        self.seconds, self.moves = 0.0, 0
        self.busy, self.started = Counter(), Counter()
        """By GPU: the seconds in which it had runs, and the workers that were started on it."""
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(hardware, "_accelerators", self.probe)
        patch.setattr(hardware, "_cores", lambda: cores)
        patch.setattr(hardware, "_memory", lambda: 2**40)
        patch.setattr(local, "Replies", lambda: self)
        patch.setattr(local, "WorkerProcess", lambda environment, _: Process(self, environment))
        patch.setattr(RunFolder, "unscored", lambda *_: [])
        patch.setattr("os.fsync", lambda _: None)

    def probe(self):
        self.seconds += PROBE_SECONDS
        return [[80 * 2**30] * 2] * self.gpus, False

    def get(self, timeout):
        working = [process for process in self.processes if process.runs]
        if timeout and not self.replies:
            assert working, "the sweep waits, and no worker has a run"
            # Workers share the cores evenly. A poll may come a little late, which saves rounds.
            threads = sum(1 if p.gpu else next(iter(p.runs.values())).runtime.threads for p in working)
            pace = min(1, self.cores / threads)
            seconds = max(timeout, min(process.seconds_to_event() for process in working) / pace)
            self.seconds += seconds
            for process in working:
                self.busy[process.gpu] += seconds
                process.work(seconds * pace)
        if not self.replies:
            raise queue.Empty
        return self.replies.popleft()

    def sweep(self, experiment, out, settings=None, **flags):
        self.plan, self.out = api.prepare(experiment, out, settings or {}, flags)
        out.mkdir()
        said, folder = io.StringIO(), SweepFolder(out)
        self.failures = run_sweep(self.plan, folder, Console(file=said)).failures
        self.said, self.run_ids = said.getvalue(), [cell.run_id for cell in folder.read_manifest().cells]
        return self

"""A worker process. It takes run after run from its standard input, so torch is imported only once.

When its input closes, because the sweep was stopped or killed, it saves a checkpoint and exits.
"""

import json
import os
import queue
import signal
import sys
import threading
import time
from pathlib import Path

from complab.config.runtime import Runtime
from complab.storage.runs import Failure, RunFolder
from complab.sweep.executors.processes import Reply
from complab.sweep.life_cycle import Stack, diagnose

GRACE_SECONDS = 20
INTERRUPTED = 75
"""EX_TEMPFAIL: the exit status of a worker that stopped with its run unfinished."""


def main() -> int:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    stop, jobs = threading.Event(), queue.SimpleQueue[str | None]()

    def listen() -> None:
        with os.fdopen(os.dup(sys.stdin.fileno())) as requests:
            for line in requests:
                jobs.put(line)
        stop.set()

    def leave_in_time() -> None:
        stop.wait()
        jobs.put(None)
        time.sleep(GRACE_SECONDS)
        os._exit(INTERRUPTED)

    for task in (listen, leave_in_time):
        threading.Thread(target=task, daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    # Slurm warns every process of a job, and by default that kills. The job closes our input in answer.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    def answer(folder: RunFolder, failure: Failure | None) -> None:
        if not stop.is_set():
            print(Reply(run_id=folder.path.name, failure=failure).model_dump_json(), file=replies)

    stack = Stack(stop, answer)
    while not stop.is_set() or stack.busy:
        # Runs join a stack between its stretches, and leave it when they end or have saved.
        while not stop.is_set() and not (stack.busy and jobs.empty()) and (line := jobs.get()) is not None:
            job = json.loads(line)
            folder, runtime = RunFolder(Path(job["folder"])), Runtime.model_validate(job["runtime"])
            try:
                with folder.log.open("a") as log:
                    for stream in (sys.stdout, sys.stderr):
                        os.dup2(log.fileno(), stream.fileno())
            except OSError as error:
                answer(folder, diagnose(error))
            else:
                stack.add(folder, runtime)
        stack.advance()
    return INTERRUPTED


if __name__ == "__main__":
    # Everything is on disk by now, and tearing torch down takes longer than a small run's start.
    os._exit(main())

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

from complab.config.placement import Placement
from complab.runs import RunFolder
from complab.sweep.execute import diagnose, execute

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

    while (line := jobs.get()) is not None:
        job = json.loads(line)
        folder, reply = RunFolder(Path(job["folder"])), ""
        try:
            with folder.log.open("a") as log:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(log.fileno(), stream.fileno())
            execute(folder, Placement.model_validate(job["placement"]), stop)
        except OSError as error:
            reply = diagnose(error).model_dump_json()  # not even the failure could be written
        if stop.is_set():
            return INTERRUPTED
        print(reply, file=replies)
    return 0


if __name__ == "__main__":
    # Everything is on disk by now, and tearing torch down takes longer than a small run's start.
    os._exit(main())

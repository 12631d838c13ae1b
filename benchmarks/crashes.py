"""Kill a sweep with SIGKILL at random moments, rerun it each time, and compare it with an undisturbed one.

    python -m benchmarks.crashes [KILLS]

Half of the kills take every process at once, as a power cut would. The others take only the command,
whose workers must then save and leave. A moment is drawn from the start-up or from the training.
"""

import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from complab.sweep.folder import SweepFolder

EXPERIMENT = {
    "family": "hss",
    "model": {"width": 16, "layers": 1, "heads": 2, "feed_forward": 32},
    "data": {"validation_size": 101, "test_size": 101},
    "train": {"steps": 300, "batch_size": 16, "eval_every": 25, "warmup_steps": 5, "stop_at": None},
    "budgets": [64, 256],
    "seeds": 1,
    "arms": {"alone": {}, "staged": {"start_from": {"task": "sse", "budget": 32}}},
}
RESULTS = "runs/*/result.json"
FLAGS = ["--device=cpu", "--workers=1", "--threads=1", "--checkpoint-seconds=0.05"]


def contents(out: Path) -> dict[str, Any]:
    """All that each run found, down to the bytes of its weights. Only timings are left out."""
    sweep, found = SweepFolder(out), {}
    for run_id, status in sweep.statuses(sweep.read_manifest()).items():
        assert status.result, f"{run_id} is {status.state} {status.note}"
        result, folder = status.result.model_dump(exclude={"columns": {"seconds"}}), sweep.run(run_id)
        history = [row | {"samples_per_second": None} for row in folder.read_history()]
        found[run_id] = result, history, folder.weights.read_bytes()
    return found


def _progress(out: Path) -> set[tuple[Path, float]]:
    stamps = set()
    for path in [*out.glob("runs/*/checkpoint.safetensors"), *out.glob(RESULTS)]:
        with contextlib.suppress(OSError):
            stamps.add((path, path.stat().st_mtime))
    return stamps


def kill_once(command: list[str], out: Path, delay: float, in_training: bool, everything: bool) -> bool:
    """False if the sweep had ended by then."""
    before = _progress(out)
    sweep = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while in_training and sweep.poll() is None and _progress(out) <= before:
        time.sleep(0.01)
    time.sleep(delay)
    if sweep.poll() is not None:
        return False
    workers = psutil.Process(sweep.pid).children(recursive=True)
    sweep.kill()
    for worker in workers if everything else []:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    sweep.wait()
    return True


def main(kills: int) -> int:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        file, calm, killed = (Path(scratch, name) for name in ("crashes.yaml", "calm", "killed"))
        file.write_text(json.dumps(EXPERIMENT))
        run = [sys.executable, "-m", "complab", "run", str(file), *FLAGS, "--out"]
        subprocess.run([*run, str(calm)], check=True, capture_output=True)
        expected, landed = contents(calm), 0
        run_seconds = fmean(json.loads(path.read_text())["columns"]["seconds"] for path in calm.glob(RESULTS))
        for number in range(kills):
            # The kills to come are spread over the training that is left.
            left = (len(expected) - len(list(killed.glob(RESULTS))) - 0.75) * run_seconds
            in_training = rng.random() < 0.8
            delay = rng.uniform(0, 2 * left / (kills - number + 1) if in_training else 3)
            landed += kill_once([*run, str(killed)], killed, delay, in_training, everything=number % 2 == 0)
            print(f"kill {number + 1}: {len(list(killed.glob(RESULTS)))} runs done", flush=True)
        subprocess.run([*run, str(killed)], check=True, capture_output=True)
        found = contents(killed)
    same = sum(found.get(run_id) == run for run_id, run in expected.items())
    print(f"{landed} kills. {same} of {len(expected)} runs have the same results, histories and weights.")
    return 0 if found == expected and landed == kills else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 20))

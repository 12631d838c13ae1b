"""Paper-scale PEN data: split, distinct and tokenised. As a module it builds one set and reports on it."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from complab.config.document import load_document
from complab.config.runtime import Runtime
from complab.config.study import expand
from complab.data.run_data import build_data

if TYPE_CHECKING:
    from benchmarks.speed.measuring import Row

AUTHORS_RATE = 660
"""Samples a second from the generator of Thomm et al. on one AVX2 core. It is not run here."""


def data(runtime: Runtime) -> "Iterator[Row]":
    from benchmarks.speed.measuring import Row  # it imports torch, which the measured process must not

    for budget in (100_000, 1_000_000):
        child = subprocess.run([sys.executable, "-m", __name__, str(budget)], capture_output=True, check=True)
        elapsed, peak = json.loads(child.stdout)
        note = f"{elapsed:.1f} s; peak memory {peak / 2**30:.2f} GB"
        yield Row(
            f"PEN data, {budget:,} samples",
            "samples/s",
            AUTHORS_RATE,
            budget / elapsed,
            budget / elapsed / AUTHORS_RATE,
            note,
        )


if __name__ == "__main__":
    size = int(sys.argv[1])
    spec = (
        expand(load_document({"family": "pen", "scale": "paper", "budgets": size}))
        .curves[-1]
        .spec(size, 0, 0, {})
    )
    start = time.perf_counter()
    build_data(spec)
    took = time.perf_counter() - start
    # On Linux ru_maxrss survives exec, so it would give the parent's peak.
    if sys.platform == "linux":
        peak_bytes = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    else:
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([took, peak_bytes]))

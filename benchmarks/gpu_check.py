"""Check a GPU node: the GPU tests with a kill and resume, the quick start, and two benchmarks.

Each part is a process of its own with a time limit, and the results file is written again after each. So a
part that fails or hangs costs only its own result.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from complab.config.presets import SCALE_DEFAULTS
from complab.storage.runs import RunFolder
from complab.sweep.cost import estimate

ROOT = Path(__file__).parents[1]
_SECONDS = {"tests": 150, "quick_start": 60, "ensemble": 135, "large_model": 125}
"""Each part's time. It also gets what the parts before it have left over."""
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
"""Dense bf16, from NVIDIA's data sheets. The first name that is part of the GPU's counts."""
_TINY: dict[str, Any] = {
    "model": {"width": 16, "layers": 1, "heads": 2, "feed_forward": 32},
    "data": {"validation_size": 20, "test_size": 20},
}

Found = dict[str, Any]


@dataclass
class Check:
    device: str
    """On `cpu` everything is tiny. That tries the check itself out, and its figures mean nothing."""
    peak_tflops: float | None
    scratch: Path
    deadline: float
    """The `time.monotonic()` at which the part in progress is ended."""

    def part(self, name: str, seconds: float) -> Found:
        self.deadline += seconds
        return getattr(self, name)()

    def tests(self) -> Found:
        workers = min(4, len(os.sched_getaffinity(0))) if self.device == "cuda" else 0
        command = ["pytest", "-v", "--tb=short", f"-n{workers}", "tests/test_gpu.py"]
        output, found = self._run(command, {"COMPLAB_TEST_DEVICE": self.device})
        return found | {"output": [line for line in output if re.search("PASSED|SKIPPED|FAILED", line)]}

    def quick_start(self) -> Found:
        """With no flags on a GPU host, as a user would run it."""
        tiny = ["--set=train.min_steps=5", "--set=train.max_steps=5", "--set=seeds=1", "--workers=1"]
        return self._sweep("quickstart", *(["--device=cpu", *tiny] if self.device == "cpu" else []))[1]

    def ensemble(self) -> Found:
        """64 laptop PEN runs on one GPU, timed from the command's start to its report."""
        experiment: Found = {"family": "pen", "measure_subtasks": False, "budgets": [250, 500, 1000, 2000]}
        budget, size, flags = 4000, {"seeds": 16}, [f"--device={self.device}"]
        if self.device == "cpu":
            budget, size, flags = 4, _TINY | {"seeds": 1}, [*flags, "--stack=4", "--workers=1"]
        runs, found = self._sweep(experiment | size | {"train": {"steps": budget}}, *flags)
        histories = [rows for run in runs if (rows := run.read_validations())]
        steps = sum(rows[-1]["step"] for rows in histories)
        if histories:  # the median leaves out capturing, and needs no finished sweep
            samples = median(row["samples_per_second"] for rows in histories for row in rows)
            found["step_milliseconds"] = round(1000 * runs[0].read_spec().train.batch_size / samples, 1)
        found |= {"run_steps": steps, "run_steps_per_second": round(steps / found["sweep_seconds"], 1)}
        if found.get("out_of_time"):
            return found
        # The default step budget would take too long, and over this one the fixed costs weigh more.
        scale = SCALE_DEFAULTS["laptop"]["train"]["max_steps"] / budget
        rows_of_runs: list[Found] = [result.columns for run in runs if (result := run.read_result())]
        training = sum(row["seconds"] for row in rows_of_runs)
        rate = steps * scale / (found["sweep_seconds"] + (scale - 1) * training)
        found["training_seconds"] = round(training, 1)
        return found | _against("projected_to_default_budget", round(rate, 1), 3500)

    def large_model(self) -> Found:
        """The 150M model on paper-scale PEN, over the second half of its steps, when compiling is over."""
        experiment = {"family": "pen", "scale": "paper", "measure_subtasks": False, "budgets": [10_000]}
        size: Found = {
            "data": {"validation_size": 100, "test_size": 100},
            "train": {"steps": 40, "eval_every": 20},
        }
        # `auto` compiles a run of the paper's length, but not one as short as this.
        flags = [f"--device={self.device}", "--compile=on", "--checkpoint-seconds=3600"]
        if self.device == "cpu":
            size = _TINY | {"budgets": [10], "train": {"steps": 4, "eval_every": 2, "batch_size": 2}}
        runs, found = self._sweep(experiment | size | {"seeds": 1}, *flags)
        if not runs or len(rows := runs[0].read_validations()) < 2:
            return found
        spec, samples = runs[0].read_spec(), rows[-1]["samples_per_second"]
        tflops = samples * estimate(spec).flops / (spec.train.limit * spec.train.batch_size) / 1e12
        found |= {"samples_per_second": samples, "tflops": float(f"{tflops:.3g}")}
        if self.peak_tflops:
            found |= _against("share_of_peak", round(tflops / self.peak_tflops, 3), 0.4)
        return found

    def _sweep(self, experiment: str | Found, *flags: str) -> tuple[list[RunFolder], Found]:
        """Run the command on the first GPU. A notice says that a fast path has fallen back."""
        out = Path(tempfile.mkdtemp(dir=self.scratch), "sweep")
        if not isinstance(experiment, str):
            (file := out.with_name("experiment.yaml")).write_text(json.dumps(experiment))
            experiment = str(file)
        first, began = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0], time.monotonic()
        command = ["complab", "run", experiment, f"--out={out}", *flags]
        output, found = self._run(command, {"CUDA_VISIBLE_DEVICES": first})
        seconds, runs = time.monotonic() - began, [RunFolder(path) for path in sorted(out.glob("runs/*"))]
        return runs, found | {
            "sweep_seconds": round(seconds, 1),
            "runs_on": dict(Counter(run.read_provenance().get("hardware") for run in runs)),
            "notices": sorted({notice for run in runs for notice in run.read_notices()}),
            "output": output[-30:],
        }

    def _run(self, module: list[str], environment: dict[str, str]) -> tuple[list[str], Found]:
        """A module's lines of output, and whether it ran out of time. Workers exit when their sweep does."""
        command, found = [sys.executable, "-m", *module], {}
        # A file, since a pipe would stay open for as long as any child lives.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            run = partial(subprocess.run, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
            try:
                status = run(command, env=os.environ | environment, timeout=self.deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                status, found = None, {"out_of_time": True}
            output.seek(0)
            lines = output.read().splitlines()
        if status and status.returncode:
            raise RuntimeError("\n".join([f"{module[0]} exited with {status.returncode}", *lines[-150:]]))
        return lines, found


def _against(name: str, value: float, target: float) -> Found:
    return {name: value, "h100_target": target, "meets_h100_target": value >= target}


def run_parts(parts: Mapping[str, Callable[[], Found]], about: Found, out: Path) -> bool:
    """Run every part, whatever the others do, and keep `out` up to date. Returns whether all passed."""
    results: dict[str, Found] = {name: {"status": "unfinished"} for name in parts}
    out.parent.mkdir(parents=True, exist_ok=True)

    def write() -> None:
        out.write_text(json.dumps(about | {"parts": results}, indent=2, ensure_ascii=False) + "\n", "utf-8")

    write()
    for name, part in parts.items():
        began = time.monotonic()
        try:
            found = part()
            status = "fell back" if found.get("notices") else "passed"
            found = {"status": "out of time" if found.pop("out_of_time", False) else status, **found}
        except Exception as error:
            found = {"status": "failed", "error": f"{type(error).__name__}: {error}".splitlines()}
        results[name] = found | {"seconds": round(time.monotonic() - began)}
        write()
        brief = (f"{key} {value}" for key, value in results[name].items() if key not in ("error", "output"))
        print(f"{name}:", ", ".join(brief), flush=True)
    return all(found["status"] == "passed" for found in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_SECONDS, default=list(_SECONDS))
    parser.add_argument("--patience", type=float, default=1, help="a factor on the parts' time limits")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu: a tiny trial")
    parser.add_argument("--peak-tflops", type=float, help="the dense bf16 peak, for a GPU that is not listed")
    parser.add_argument("--out", type=Path, default=Path("sweeps/gpu-check.json"))
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA device. Check `nvidia-smi` and torch's build.")
    gpus = [
        torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count() * (options.device == "cuda"))
    ]
    peak = options.peak_tflops or next(
        (p for name, p in _PEAK_TFLOPS.items() if gpus and name in gpus[0]), None
    )
    about = {"device": options.device, "gpus": gpus, "peak_tflops": peak, "torch": torch.__version__}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        check = Check(options.device, peak, Path(scratch), time.monotonic())
        parts = {name: partial(check.part, name, _SECONDS[name] * options.patience) for name in options.parts}
        passed = run_parts(parts, about, options.out)
    print(f"The results are in {options.out}.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

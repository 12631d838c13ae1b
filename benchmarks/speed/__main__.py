"""Runs the benchmarks, prints a Markdown table and updates `benchmarks/results/speed-DEVICE.csv`."""

import argparse
import csv
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from complab.sweep.executors.base import worker_environment
from complab.sweep.executors.hardware import find_hardware

PARTS = (
    *("peers", "answer"),
    *("default_step", "fixed_cost", "quick_start", "hss_search", "commands", "whole_run"),
    *("training", "large_models", "evaluation", "long_prompts", "scratchpads"),
    *("ensembles", "pencil", "data", "lightning"),
)
_PREPARED = "COMPLAB_BENCHMARK_PREPARED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--device", default="auto", help="by default the CPU, then a GPU if there is one")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    if _PREPARED in os.environ:
        _measure(arguments.parts or PARTS, arguments.device)
        return
    found = find_hardware(arguments.device)
    for device in dict.fromkeys(["cpu", found.device] if arguments.device == "auto" else [found.device]):
        # Both sides get a worker's environment: one thread, and its allocator settings.
        environment = worker_environment(1, found.gpus if device == "cuda" else ()) | {_PREPARED: "1"}
        command = [sys.executable, "-m", "benchmarks.speed", *arguments.parts, "--device", device]
        subprocess.run(command, env=environment, check=True)


def _measure(parts: list[str] | tuple[str, ...], device: str) -> None:
    import torch

    from benchmarks.speed import answer, data, decoding, overheads, peers, release, training
    from benchmarks.speed.measuring import ROOT
    from complab.config.runtime import Runtime
    from complab.training.devices import hardware_name, processor_name

    torch.set_flush_denormal(True)
    runtime = Runtime.model_validate({"device": device})
    processor = f"{processor_name()}, {torch.backends.cpu.get_cpu_capability()}"
    origin = {
        "hardware": processor if device == "cpu" else hardware_name(device),
        "commit": subprocess.check_output(
            ["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True
        ).strip(),
    }
    print(f"| On {device} | Unit | Baseline | complab | Ratio | |\n|---|---|--:|--:|--:|---|")
    modules = peers, training, decoding, data, overheads, release, answer
    for part in parts:
        module, rows = next(m for m in modules if hasattr(m, part)), []
        for row in getattr(module, part)(runtime):
            cells = {
                key: f"{float(f'{v:.3g}'):g}" if isinstance(v, float) else str(v or "")
                for key, v in asdict(row).items()
            }
            print(f"| {' | '.join(cells.values())} |", flush=True)
            rows.append({"part": part, **cells, **origin})
        if rows:
            _replace_part(ROOT / "benchmarks" / "results" / f"speed-{device}.csv", rows)


def _replace_part(path: Path, rows: list[dict[str, str]]) -> None:
    stored = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
    rows = [row for row in stored if row["part"] != rows[0]["part"]] + rows
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: PARTS.index(row["part"])))


main()

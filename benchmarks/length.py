"""Replay the rule of `steps: auto` over reference runs that never ended early.

    python -m benchmarks.length [SWEEP...]

Each SWEEP's finished runs first join the stored histories. The rate's schedule does not depend on the rule,
so a replay shows exactly what a run would have done.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from complab.config.settings import TrainSettings
from complab.sweep.folder import SweepFolder
from complab.training.length import Validation, ending

HISTORIES = Path(__file__).parent / "results" / "histories.csv"
_RUN = ["task", "budget", "seed", "problems"]


@dataclass(frozen=True)
class Replay:
    task: str
    budget: int
    seed: int
    ending: str
    step: int
    accuracy: float
    """The best on validation data up to `step`."""
    last_step: int
    best_accuracy: float
    """The same over the whole reference run."""


def replays(target: float) -> Iterator[Replay]:
    for _, rows in pd.read_csv(HISTORIES).groupby(_RUN):
        task, budget, seed, problems = rows[_RUN].iloc[0]
        history = [
            Validation(*row) for row in rows[["step", "accuracy", "train_accuracy"]].itertuples(index=False)
        ]
        settings = TrainSettings(steps="auto", max_steps=history[-1].step, target=target)
        endings = ((history[:n], ending(history[:n], settings, problems)) for n in range(1, len(history) + 1))
        seen, why = next((seen, why) for seen, why in endings if why)
        so_far, best = (max(each.accuracy for each in part) for part in (seen, history))
        yield Replay(task, budget, seed, why, seen[-1].step, so_far, history[-1].step, best)


def _histories_of(sweep: SweepFolder) -> Iterator[dict[str, object]]:
    for cell in sweep.read_manifest().cells:
        if (run := sweep.run(cell.run_id)).read_result():
            named = (cell.task, cell.budget, cell.seed, run.read_spec().data.validation_size)
            for row in run.read_history():
                scores = {"accuracy": row[f"accuracy/{cell.task}"], "train_accuracy": row["train_accuracy"]}
                yield dict(zip(_RUN, named, strict=True)) | {"step": row["step"]} | scores


def main() -> None:
    if added := [row for path in sys.argv[1:] for row in _histories_of(SweepFolder(Path(path)))]:
        every = pd.concat([*([pd.read_csv(HISTORIES)] if HISTORIES.exists() else []), pd.DataFrame(added)])
        every = every.drop_duplicates([*_RUN, "step"], keep="last").sort_values([*_RUN, "step"])
        every.round(4).to_csv(HISTORIES, index=False)
    print(pd.DataFrame(map(vars, replays(0.95))).to_string(index=False))


if __name__ == "__main__":
    main()

"""Replay the rule of `steps: auto` over reference runs, which went on after it would have ended them.

    python -m benchmarks.length [SWEEP...] > benchmarks/results/length.md

Each SWEEP's runs first join the stored histories. The rate's schedule does not depend on the rule, so a
replay shows exactly what a run would have done. All accuracies are on validation data.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.markdown import show
from complab.config.settings import TrainSettings
from complab.sweep.folder import SweepFolder
from complab.training.schedule import Validation, ending

HISTORIES = Path(__file__).parent / "results" / "histories.csv"
TARGET = 0.95
_RUN = ["task", "budget", "seed", "problems", "min_steps"]


@dataclass(frozen=True)
class Replay:
    task: str
    budget: int
    seed: int
    ending: str
    """`limit` if the reference run ends before the rule would."""
    step: int
    history: list[Validation]

    @property
    def last_step(self) -> int:
        return self.history[-1].step

    def best_by(self, step: int) -> float:
        return max(each.accuracy for each in self.history if each.step <= step)


def replays() -> Iterator[Replay]:
    for _, rows in pd.read_csv(HISTORIES).groupby(_RUN):
        task, budget, seed, problems, min_steps = rows[_RUN].iloc[0]
        scores = rows[["step", "accuracy", "train_accuracy", "loss"]]
        history = [Validation(*row) for row in scores.itertuples(index=False)]
        settings = TrainSettings(
            steps="auto", min_steps=int(min_steps), max_steps=history[-1].step, target=TARGET
        )
        endings = ((history[:n], ending(history[:n], settings, problems)) for n in range(1, len(history) + 1))
        seen, why = next((seen, why) for seen, why in endings if why)
        yield Replay(task, int(budget), int(seed), why, seen[-1].step, history)


def _histories_of(sweep: SweepFolder) -> Iterator[dict[str, object]]:
    """An unfinished run counts up to the end of its last cycle."""
    for cell in sweep.read_manifest().cells:
        if history := (run := sweep.run(cell.run_id)).read_history():
            spec, last = run.read_spec(), history[-1]["step"]
            end = (
                last if run.read_result() else max((r for r in spec.train.cycle_ends if r <= last), default=0)
            )
            named = (cell.task, cell.budget, cell.seed, spec.data.validation_size, spec.train.min_steps)
            for row in (row for row in history if row["step"] <= end):
                scores = {"accuracy": row[f"accuracy/{cell.task}"], "train_accuracy": row["train_accuracy"]}
                scores |= {"loss": row[f"loss/{cell.task}"]}
                yield dict(zip(_RUN, named, strict=True)) | {"step": row["step"]} | scores


def _run_row(run: Replay) -> list[str]:
    longer = (
        [f"{run.best_by(run.last_step):.3f}", f"{run.last_step:,}"] if run.last_step > run.step else ["", ""]
    )
    return [
        run.task,
        f"{run.budget:,}",
        str(run.seed),
        run.ending,
        f"{run.step:,}",
        f"{run.best_by(run.step):.3f}",
        *longer,
    ]


def main() -> None:
    if added := [row for path in sys.argv[1:] for row in _histories_of(SweepFolder(Path(path)))]:
        runs = dict(list(pd.read_csv(HISTORIES).groupby(_RUN)))
        for run, rows in pd.DataFrame(added).groupby(_RUN):
            # Two processors give one run different histories, so the longer is kept whole.
            if run not in runs or rows["step"].max() >= runs[run]["step"].max():
                runs[run] = rows
        pd.concat(runs.values()).sort_values([*_RUN, "step"]).round(4).to_csv(HISTORIES, index=False)
    print("# The rule of automatic length, replayed\n")
    print(f"From `python -m benchmarks.length`, with a target of {TARGET}.")
    print(
        "Accuracies are the best on validation data. `limit` marks a history that ends before the rule would."
    )
    header = ["Task", "Samples", "Seed", "Ends as", "At step", "Accuracy", "Had it gone on", "To step"]
    show("Runs", header, map(_run_row, replays()))


if __name__ == "__main__":
    main()

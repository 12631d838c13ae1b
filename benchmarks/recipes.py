"""Train the trials of the recipe search that have no result yet: `python -m benchmarks.recipes`.

A trial is a row of `results/recipes.csv`: a task at laptop scale, a budget, a seed, a step budget
and settings by path. Its result is the best validation accuracy. No test accuracy is read.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from complab.config.document import load_document
from complab.config.runtime import Runtime
from complab.config.study import expand
from complab.jobs import Job
from complab.storage.runs import RunFolder
from complab.training.run import Run
from complab.training.trainer import fit

TRIALS = Path(__file__).parent / "results" / "recipes.csv"
EXPERIMENTS: dict[str, dict[str, Any]] = {
    "hss": {"model": "50k"},
    "lookup": {"model": "50k"},
    "pen": {},
    "perm": {"sizes": {"words": [4, 5]}},
}


def validation_accuracy(
    family: str, task: str, budget: int, seed: int, max_steps: int, settings: str
) -> float:
    document = load_document({"family": family, "budgets": [budget], **EXPERIMENTS[family]})
    study = expand(document.with_settings({"train.max_steps": max_steps, **json.loads(settings)}))
    spec = next(curve for curve in study.curves if curve.task == task).spec(budget, seed, seed, {})
    with tempfile.TemporaryDirectory() as folder:
        fit(run := Run(Job(spec, RunFolder(Path(folder)), Runtime())))
    return max((row[f"accuracy/{task}"] for row in run.progress.history), default=0.0)


def main(path: Path = TRIALS) -> None:
    trials = pd.read_csv(path)
    for index in trials.index[trials["validation_accuracy"].isna()]:
        (trial,) = json.loads(
            trials.loc[[index]].drop(columns="validation_accuracy").to_json(orient="records")
        )
        trials.loc[index, "validation_accuracy"] = validation_accuracy(**trial)
        trials.to_csv(path, index=False)


if __name__ == "__main__":
    main()

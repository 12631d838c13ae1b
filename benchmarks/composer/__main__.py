"""Run the composer and its controls on one seed: `python -m benchmarks.composer [FAMILY ...]`.

The sweeps go to `sweeps/composer`, and their rows replace those families' in `results/composer.csv`.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import complab
from complab.storage.runs import RunFolder

HERE = Path(__file__).parent
RESULTS = HERE.parent / "results" / "composer.csv"
RECIPE = {"learning_rate": 0.02, "weight_decay": 0.1, "other_weight_decay": 0.03, "decay_share": 0.5}
COLUMNS = r"^(family|arm|budget|other_samples|(train_)?accuracy|accuracy\.[\w-]+|program|calls.*|seconds)$"

CASES: dict[str, dict[str, Any]] = {
    "pen": {"subtasks": "2k"},
    "hss": {"subtasks": "4k", "model": "50k"},
    "lookup": {
        "subtasks": 500,
        "train": {"weight_decay": 0.5},
        "model": "50k",
        "tests": {"new-pairs": {"combinations": 0.2}, "longer": {"sizes": {"depth": 8}}},
    },
    "perm": {"subtasks": "4k", "sizes": {"words": [4, 5]}},
    # The running total of MUL's steps has up to five digits, and `dmul` has only 10,000 problems.
    "mul": {
        "subtasks": {"dmul": "6k", "add": "16k"},
        "tasks": {"add": {"sizes": {"digits": [2, 5]}}},
        "data": {"test_size": 800},
        "model": {"layers": 4, "heads": 4},
        "train": {"batch_size": 64},
    },
    "cipher": {"subtasks": "4k", "model": "50k", "tests": {"longer": {"sizes": {"words": 12}}}},
    "spread": {
        "subtasks": {"order": "8k", "subtract": 3000},
        "model": "50k",
        "data": {"validation_size": 300, "test_size": 300},
    },
    "bits": {"subtasks": "4k", "model": "50k"},
}


def experiment(name: str) -> dict[str, Any]:
    settings, file = CASES[name].copy(), HERE / f"{name}.py"
    arm = {"learner": "composer", "subtasks": settings.pop("subtasks")}
    others = {kind: arm | {"composer": {"network": kind}} for kind in ("untrained", "none")}
    if name == "spread":  # added after the default limits had failed
        others["longer search"] = arm | {"composer": {"max_texts": "40M"}}
    return settings | {
        "family": str(file) if file.exists() else name,
        "train": RECIPE | {"max_steps": 8000} | settings.get("train", {}),
        "budgets": [10],
        "seeds": 1,
        "measure_subtasks": False,
        "arms": {"composer": arm | {"budgets": [1, 10]}, **others},
    }


def first_stage(path: Path) -> dict[str, Any]:
    """Its steps, and its test accuracy on the sub-task that it does worst."""
    result = RunFolder(path).read_result()
    assert result
    mixed: list[Any] = [value for name, value in result.columns.items() if name.startswith("mixed.")]
    return {"stage_steps": result.columns["steps"], "stage_accuracy": min([result.accuracy, *mixed])}


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        complab.run(experiment(name), out := Path("sweeps", "composer", name), workers=1, device="cpu")
        runs = pd.read_csv(out / "results.csv", dtype={"first_stage": str})
        rows = runs.filter(regex=COLUMNS).assign(**first_stage(out / "runs" / runs.first_stage[0]))
        kept = pd.read_csv(RESULTS).query("family != @name") if RESULTS.exists() else None
        pd.concat([kept, rows]).round(3).to_csv(RESULTS, index=False)

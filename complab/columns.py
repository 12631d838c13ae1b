"""The results table: one row per run. Learners write it; statistics and reports read nothing else."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
VERSION_COLUMN = "format_version"

COLUMNS = ("family", "task", "role", "arm", "budget", "seed", "accuracy")
SUBTASK, COMPOSED = "subtask", "composed"
BASELINE_ARM = "alone"

# The columns below are optional, and any of their cells may be empty.

STATUS = "status"
"""`done`, `diverged` (a failure, with its accuracy), or one of MISSING_STATUSES (no accuracy)."""
MISSING_STATUSES = ("failed", "running", "waiting")

IMPROVING = "improving"
"""True where a run ended at its step limit with its validation score still rising."""

STOPPED = "stopped"
"""Why training ended: `success`, `limit` or `diverged`. Stored tables also have `converged`."""

MAX_STEPS = "max_steps"
"""T, the step budget: the most steps that the run was allowed. Version 0.2 gave it only for `steps: auto`."""

STEPS = "steps"
"""The steps that the run trained for."""

STOPPING_RULE = "stopping_rule"
"""The version of the rule by which a run with `steps: auto` ended."""

TRAIN_TARGET = "train_target"
"""The validation accuracy by which such a run decided when to stop. By default the sweep's target."""

ACCURACY_AT_PREFIX = "accuracy_at."
"""`accuracy_at.4000` holds the accuracy that a run which chose its own length would have had with a cap of
4,000 steps. The steps double from column to column. Empty after the run's end, where `accuracy` holds."""

TRAIN_ACCURACY_AT_PREFIX = "train_accuracy_at."
"""`train_accuracy_at.4000` holds the run's `train_accuracy` under that cap, beside `accuracy_at.4000`."""

MODEL, OPTIMIZER, BATCH_SIZE = "model", "optimizer", "batch_size"
"""The run's model and optimiser in a few words, and its samples per step."""

PARAMETERS = "parameters"
"""The model's number of parameters."""

TUNED = "tuned"
"""The values that tuning chose for the run's curve, as a JSON object by path. Empty without tuning."""

TUNING_TRIALS = "tuning_trials"
"""How many trials chose the settings of the run's curve. Empty without tuning."""

VALIDATION_SIZE = "validation_size"
"""How many labelled problems of the run's task chose its checkpoint. Empty for a learner that uses none."""

COMPARE_TO = "compare_to"
"""The arm that the run's experiment compares its other arms with. Empty for the default."""

SUPPLY = "supply"
"""How many distinct training problems the run's task has. Empty where they are countless."""

FIRST_STAGE = "first_stage"
"""The id of the run whose weights this run started from. Empty for a run that started from none."""

FIRST_STAGE_CUT = "first_stage_cut"
"""1 if the run's first stage ran out of steps before it fitted. 0 if not, or if it had none."""

OTHER_SAMPLES = "other_samples"
"""The training samples that a run saw beside its budget: those of mixed-in tasks and of a first stage."""

PROGRAM = "program"
"""The program that a run of the composer found, as text."""

EVALUATIONS = "evaluations"
"""The programs that a run of the climber or the composer tried. Empty for a network."""

RUN_ID = "run_id"
"""Equal for rows that are one run. Arms can share a run; within one curve it counts once."""

RECIPE = "recipe"
"""A hash of all of a run's settings but budget and seed. One curve has one recipe."""

SAMPLES_DIGEST = "samples_digest"
"""A hash of the samples that the run's tasks produce. One curve has one digest.
It starts with the letter `d`, so that no reader takes it for a number."""

SWEEP_TARGET, SWEEP_CONSTANT = "sweep_target", "sweep_constant"
"""What the run's experiment is judged by, so that its table gives the same verdict as its folder."""

AXIS_PREFIX = "axis."
"""`axis.sizes.hops` holds a swept setting. Rows that differ in any axis lie on different curves."""

MIXED_PREFIX = "mixed."
"""`mixed.pe` holds the test accuracy on a sub-task that was mixed in, or that a composer learned."""

TEST_PREFIX, TRAINED_PREFIX, HELD_OUT_PREFIX = "accuracy.", "trained.", "held_out."
"""`accuracy.longer` holds the accuracy on a named test set, and `accuracy.longer.digits=7` that at one size.
`trained.digits` is that size in training, and `held_out.NAME` lists a set's combinations."""

BUDGET_TOKENS = "budget_tokens"
"""Supervised tokens in one pass over the run's training samples of the row's task."""

TRAIN_ACCURACY = "train_accuracy"
"""The highest accuracy that a run reached on its own training samples."""

FITTED_STEP, ACCURACY_AT_FIT = "fitted_step", "accuracy_at_fit"
"""The first step with a training accuracy of FITTED_FROM, and the test accuracy then. Empty for never."""
FITTED_FROM = 0.99

BEST_STEP = "best_step"
"""The step of the weights that validated best, which are the ones that `accuracy` is of."""

TRACE_ACCURACY = "trace_accuracy"
"""Filled for a format with steps, where all accuracies measured during training are of the exact trace."""

OVERLAP = "overlap"
"""The share of a run's test problems that it was trained on."""

MEASURES = (
    *(BUDGET_TOKENS, TRAIN_ACCURACY, FITTED_STEP, ACCURACY_AT_FIT, BEST_STEP, OVERLAP),
    *(TRACE_ACCURACY, "trace_rate", "unfinished", "tokens_generated", "longest_context"),
)
"""Numbers that add to a report where a table has them. No N* in samples depends on them."""

VALIDATION_ACCURACY = "validation_accuracy"
SHARES = (
    *("accuracy", TRAIN_ACCURACY, VALIDATION_ACCURACY, ACCURACY_AT_FIT, "group_accuracy", OVERLAP),
    *(TRACE_ACCURACY, "trace_rate", "unfinished"),
)
SHARE_PREFIXES = (MIXED_PREFIX, ACCURACY_AT_PREFIX, TRAIN_ACCURACY_AT_PREFIX, TEST_PREFIX, f"{OVERLAP}.")
COUNTS = (*(name for name in MEASURES if name not in SHARES), OTHER_SAMPLES, MAX_STEPS, SUPPLY)

PREFIXES = (AXIS_PREFIX, *SHARE_PREFIXES)
NAMED = (
    *(*COLUMNS, *SHARES[1:], *COUNTS, STATUS, IMPROVING, STOPPED, RUN_ID, FIRST_STAGE, FIRST_STAGE_CUT),
    *(SWEEP_TARGET, SWEEP_CONSTANT, TRAIN_TARGET),
)
"""The columns that are found in any spelling, and that a user can map from other headers."""


def is_share(name: str) -> bool:
    """Whether a column is read like `accuracy`."""
    return name in SHARES or name.startswith(SHARE_PREFIXES)


def curve_columns(names: Iterable[str]) -> list[str]:
    """The columns that say which curve a row lies on."""
    return ["family", "task", "arm", *(name for name in names if name.startswith(AXIS_PREFIX))]


def spelling_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, letter width or a final full stop."""
    return re.sub(r"[\s\u200b]|\.$", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Mistake:
    """A test item that a run got wrong."""

    prompt: str
    expected: str
    got: str


@dataclass(frozen=True)
class RunDetail:
    """What a run's folder adds to its row."""

    history: "pd.DataFrame"
    """Columns `step`, `task`, `accuracy` (validation), `loss` (validation) and `train_accuracy`, and
    `accuracy.NAME` for each named test set that was scored during training."""
    mistakes: list[Mistake]
    contexts: list[int] = field(default_factory=list)
    """For a format with steps: the context's length at each token written for one test problem."""
    folder: Path | None = None
    """For what is read only of the few runs that a report shows."""


@dataclass(frozen=True)
class SweepDetail:
    """What a sweep folder adds to its table, for the report."""

    name: str
    config: str
    """The experiment as YAML, with command-line settings applied."""
    versions: dict[str, Any]
    runs: dict[str, RunDetail] = field(default_factory=dict)
    """By run id."""
    tuning: "pd.DataFrame | None" = None
    """A row per tuning trial: `task`, `arm`, `axis.*`, `settings` (JSON), `budget`, `seed`,
    `validation_accuracy` and `chosen`. None for a sweep without tuning."""

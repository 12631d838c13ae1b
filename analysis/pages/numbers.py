"""The numbers that stand in sentences. Each function is given the words of its marker."""

import math
from collections.abc import Callable, Collection, Iterable

import complab
from pages.results import analysis_of, report_table, row_of, runs_of, speed_rows, worded_table


def listed(values: Iterable[float], digits: int = 3) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def span(values: Collection[float], digits: int) -> str:
    """The smallest to the largest value, or one number if they round alike."""
    return " to ".join(dict.fromkeys(f"{end:.{digits}f}" for end in (min(values), max(values))))


def need(name: str, task: str, arm: str = "alone") -> str:
    row = row_of(report_table(name, "requirements"), Task=task, Arm=arm)
    return row[r"N\*"] + (f" ({row['95% interval']})" if row.get("95% interval") else "")


def over_sum(name: str, arm: str = "alone", setting: str = "") -> str:
    return row_of(report_table(name, "verdicts"), Arm=arm, Setting=setting)[r"N\*/sum"]


def over_sum_by_trace(name: str) -> str:
    """The scratchpad's ratio, if only a whole right trace counts as right."""
    runs = runs_of(name).query("arm in ['alone', 'scratchpad']")
    strict = runs.assign(accuracy=runs["trace_accuracy"].fillna(runs["accuracy"]))
    return row_of(worded_table(complab.analyze(strict).to_markdown("verdicts")), Arm="scratchpad")[r"N\*/sum"]


def ratio(
    name: str, arm: str, setting: str = "", baseline: str = "alone", column: str = r"Ratio of N\*"
) -> str:
    (task,) = set(runs_of(name).query("role == 'composed'")["task"])
    rows = report_table(name, "comparisons")
    return row_of(rows, Task=task, Arm=arm, Baseline=baseline, Setting=setting)[column]


def capped(name: str, cap: str, arm: str = "alone") -> str:
    return row_of(report_table(name, "steps"), Task=name, Arm=arm, Steps=cap)[r"N\*"]


def accuracies(name: str, arm: str, budget: str = "") -> str:
    runs = runs_of(name).query("arm == @arm and role == 'composed'")
    *first, last = (runs[runs["budget"] == int(budget)] if budget else runs)["accuracy"]
    return f"{listed(first, 2)} and {last:.2f}" if first else f"{last:.2f}"


def mastered(name: str, arm: str, test: str) -> str:
    """The range of accuracies on a named test set, over all runs that reached the target on the usual one."""
    runs = runs_of(name).query("arm == @arm and role == 'composed'")
    scores = runs.loc[runs["accuracy"] >= analysis_of(name).target, f"accuracy.{test}"]
    return span(list(scores.dropna()), 2)


def overlap(name: str, budget: str) -> str:
    runs = runs_of(name)
    return listed(runs[runs["budget"] == int(budget)]["overlap"], 2)


def growth_in(analysis: complab.Analysis, task: str) -> str:
    """The factor by which direct training's N* grows with each step along the axis, if it is exponential."""
    (law,) = (each for each in analysis.scalings if (each.task, each.arm) == (task, "alone"))
    slope = law.exponential.slope
    if slope.value is None or slope.low is None or slope.high is None:
        raise complab.InputError(f"The runs give only a bound on the growth of {task}. Add runs.")
    value, low, high = map(math.exp, (slope.value, slope.low, slope.high))
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


def growth(name: str, task: str) -> str:
    return growth_in(analysis_of(name), task)


def growth_if_unfitted_passed(name: str, task: str) -> str:
    """The growth, if every run that ended before it had fitted its training set only lacked steps."""
    runs = runs_of(name)
    unfitted = (runs["task"] == task) & runs["fitted_step"].isna()
    return growth_in(complab.analyze(runs.assign(accuracy=runs["accuracy"].mask(unfitted, 1.0))), task)


def verdict(name: str, arm: str) -> str:
    row = row_of(report_table(name, "verdicts"), Arm=arm)
    probability = row.get(row["Verdict"].rstrip("?"))
    return row["Verdict"] + (f" at {probability}" if probability else "")


def within(name: str, task: str, arm: str = "alone") -> str:
    """A curve's step budget. Empty for the climber, which takes no steps."""
    (part,) = (each for each in analysis_of(name).requirements if (each.task, each.arm) == (task, arm))
    return f"T = {part.max_steps / 1000:g}K" if part.max_steps else ""


def setup(name: str) -> str:
    """How many runs a study has, whether they were tuned, and their step budget."""
    parts = analysis_of(name).requirements
    (limit,), (trials,) = {part.max_steps for part in parts}, {part.tuning_trials for part in parts}
    tuning = f"after {trials} tuning trials for each curve" if trials else "without tuning"
    return f"{sum(part.runs for part in parts)} runs of up to {limit:,} steps, {tuning}"


def cost_of_verdict(name: str) -> str:
    """What a conclusive verdict on direct training would take, if further runs ended as these did."""
    runs = runs_of(name).query("arm == 'alone'").drop(columns="run_id")
    for times in (2, 3, 4, 8, 16):
        copies = [runs.assign(seed=runs["seed"] + copy * len(runs)) for copy in range(times)]
        (found,) = complab.analyze(copies).verdicts
        if found.conclusive:
            return (
                f"{times} times the runs, or {(times - 1) * runs['seconds'].sum() / 3600:.1f} more core-hours"
            )
    return f"over {times} times the runs"


def cost_of_cap(name: str, cap: str) -> str:
    """The core-hours of direct training's runs, if each one that ended at its cap went on to this one."""
    runs = runs_of(name).query("task == @name and arm == 'alone'")
    steps = runs["steps"].mask(runs["stopped"] == "limit", int(cap))
    return f"{(runs['seconds'] * steps / runs['steps']).sum() / 3600:.1f}"


def speedups(part: str) -> str:
    """The range of the ratios in a part of `benchmarks.speed`."""
    return span(list(speed_rows(part)["ratio"].dropna()), 1)


NUMBERS: dict[str, Callable[..., str]] = {
    **{number.__name__: number for number in (need, over_sum, ratio, capped, growth, accuracies)},
    **{number.__name__: number for number in (mastered, overlap, over_sum_by_trace, setup, speedups)},
    **{number.__name__: number for number in (growth_if_unfitted_passed, cost_of_verdict, cost_of_cap)},
    "over_scratchpad": lambda name, arm: ratio(name, arm, baseline="scratchpad"),
    "token_ratio": lambda name, arm: ratio(name, arm, column="Ratio in tokens"),
}

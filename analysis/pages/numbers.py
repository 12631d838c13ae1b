"""The numbers that stand in sentences. Each function is given the words of its marker."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import astuple

import complab
from pages.results import analysis_of, passes_of, report_table, row_of, runs_of, speed_rows, worded_table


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


def composed_task(name: str) -> str:
    (task,) = set(runs_of(name).query("role == 'composed'")["task"])
    return task


def ratio(name: str, arm: str, setting: str = "", column: str = r"Ratio of N\*") -> str:
    """An arm's need over direct training's."""
    rows = report_table(name, "comparisons")
    return row_of(rows, Task=composed_task(name), Arm=arm, Baseline="alone", Setting=setting)[column]


def token_ratio(name: str, arm: str) -> str:
    return ratio(name, arm, column="Ratio in tokens")


def total_ratio(name: str, arm: str) -> str:
    return ratio(name, arm, column="Ratio in all")


def capped(name: str, cap: str, arm: str = "alone") -> str:
    return row_of(report_table(name, "steps"), Task=composed_task(name), Arm=arm, Steps=cap)[r"N\*"]


def accuracies(name: str, arm: str) -> str:
    *first, last = runs_of(name).query("arm == @arm and role == 'composed'")["accuracy"]
    return f"{listed(first, 2)} and {last:.2f}" if first else f"{last:.2f}"


def mastered(name: str, arm: str, test: str) -> str:
    """The range of accuracies on a named test set, over all runs that reached the target on the usual one."""
    return span(list(passes_of(name).query("arm == @arm")[f"accuracy.{test}"]), 2)


def generalised(name: str, arm: str, test: str) -> str:
    """How many of the runs that reached the target on the usual test set also do on a named one."""
    scores = passes_of(name).query("arm == @arm")[f"accuracy.{test}"]
    return f"{sum(scores >= analysis_of(name).target)} of {len(scores)}"


def overlap(name: str, budget: str) -> str:
    runs = runs_of(name)
    return listed(runs[runs["budget"] == int(budget)]["overlap"], 2)


def growth(name: str) -> str:
    """The factor by which direct training's N* grows with each step along the axis, if it is exponential."""
    laws = analysis_of(name).scalings
    (law,) = (each for each in laws if (each.task, each.arm) == (composed_task(name), "alone"))
    if None in (slope := astuple(law.exponential.slope)):
        raise complab.InputError(f"The runs give only a bound on the growth of {law.task}. Add runs.")
    value, low, high = map(math.exp, slope)
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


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


def speedups(part: str) -> str:
    """The range of the ratios in a part of `benchmarks.speed`."""
    return span(list(speed_rows(part)["ratio"].dropna()), 1)


NUMBERS: dict[str, Callable[..., str]] = {
    **{number.__name__: number for number in (need, over_sum, over_sum_by_trace, capped, growth)},
    **{number.__name__: number for number in (ratio, token_ratio, total_ratio, setup, speedups)},
    **{number.__name__: number for number in (accuracies, mastered, generalised, overlap)},
}

"""The tables. Each function is given the names of the studies in its marker."""

import math
from collections.abc import Callable
from dataclasses import astuple

import pandas as pd

from pages.arms import ARMS
from pages.numbers import composed_task, listed, need, ratio, token_ratio, total_ratio, verdict, within
from pages.ratios import ratios_of, worded
from pages.results import NETWORKS, ROOT, analysis_of, explanation_of, runs_of, scan_cells, speed_rows

EXPERIMENTS = {
    path.stem: path
    for folder in ("experiments/laptop", "analysis/experiments")
    for path in (ROOT / folder).glob("*.yaml")
}
TITLES = {arm: look.label for arm, look in ARMS.items()} | {"climber": "Climber"}


def markdown(table: pd.DataFrame, labels: int) -> str:
    """The first `labels` columns hold words, and the rest numbers."""
    rule = [":--"] * labels + ["--:"] * (table.shape[1] - labels)
    rows = [list(table.columns), rule, *table.fillna("").astype(str).to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def every_run(names: list[str]) -> str:
    rows = [
        (task, arm, f"{budget:,}", listed(runs["accuracy"]), f"{runs['seconds'].sum() / 60:.1f}")
        for name in names
        for (task, arm, budget), runs in runs_of(name).groupby(["task", "arm", "budget"], sort=False)
    ]
    return markdown(
        pd.DataFrame(rows, columns=["Task", "Arm", "Budget", "Accuracy of each seed", "Minutes"]), 2
    )


def costs(names: list[str]) -> str:
    rows = []
    for name in names:
        runs, file = runs_of(name).drop_duplicates("run_id"), EXPERIMENTS[name].relative_to(ROOT)
        trained = runs.query(NETWORKS)
        misses = trained[trained["accuracy"] < analysis_of(name).target]
        links = f"[{file}](../{file})", f"[{name}.csv](../analysis/results/{name}.csv)"
        # A run that is still at chance goes on to the cap, and may count as converged there.
        at_cap = (misses["stopped"] == "limit") | (misses["steps"] >= misses.get("max_steps", math.inf))
        capped = f"{sum(at_cap)} of {len(misses)}"
        rows.append((*links, len(runs), capped, f"{runs['seconds'].sum() / 3600:.1f}"))
    header = ["Experiment", "Every run", "Runs", "Misses that ended at the cap", "Core-hours"]
    return markdown(pd.DataFrame(rows, columns=header), 2)


def reruns(names: list[str]) -> str:
    """Each run of `reruns.csv` beside the study's run of the same id."""
    again = runs_of("reruns").set_index("run_id")["accuracy"]
    rows = [
        (name, run.arm, f"{run.budget:,}", run.seed, f"{run.accuracy:.3f}", f"{again[run.run_id]:.3f}")
        for name in names
        for _, run in runs_of(name).drop_duplicates("run_id").iterrows()
        if run.run_id in again
    ]
    header = ["Study", "Arm", "Budget", "Seed", "In the study", "Rerun"]
    return markdown(pd.DataFrame(rows, columns=header), 2)


def scan(_: list[str]) -> str:
    rows = [
        (
            cell["split"],
            f"{cell['budget']:,}",
            listed(cell["seeds"]),
            f"{cell['mean']:.2f} ({cell['low']:.2f}-{cell['high']:.2f})",
            f"{cell['published']:.2f}",
            listed(cell["auto"]),
        )
        for cell in scan_cells().to_dict("records")
    ]
    header = ["Split", "Budget", "Each seed", "Mean (95% interval)", "Lake and Baroni", "With `steps: auto`"]
    return markdown(pd.DataFrame(rows, columns=header), 1)


def explained(names: list[str]) -> str:
    """The sentences that `complab explain` prints about the accuracy and the first errors."""
    rows = [(f"`{name.rpartition('-')[2]}`", *str(explanation_of(name)).splitlines()[:2]) for name in names]
    return markdown(pd.DataFrame(rows, columns=["Arm", "Accuracy", "Errors"]), 3)


def paper(names: list[str]) -> str:
    """A column for each family, whose composed task has the family's name."""
    columns = {}
    for name in names:
        parts = sorted(set(runs_of(name).query("role == 'subtask'")["task"]))
        limits = " or ".join(dict.fromkeys(within(name, part) for part in parts))
        cells = {"Sub-tasks": [*(f"`{part}` {need(name, part)}" for part in parts), limits]}
        for arm in (arm for arm in TITLES if arm in set(runs_of(name)["arm"])):
            cells[TITLES[arm]] = [need(name, name, arm), verdict(name, arm), within(name, name, arm)]
        columns[name.upper()] = {title: "<br>".join(filter(None, lines)) for title, lines in cells.items()}
    return markdown(pd.DataFrame(columns).fillna("not measured").reset_index(names=""), 1)


def savings(names: list[str]) -> str:
    """Each arm's N* over direct training's, in samples and in supervised tokens."""
    columns = {
        name.upper(): {
            f"{TITLES[arm]}: {unit}": number(name, arm)
            for arm in ("scratchpad", "aux-heads", "mixed")
            for unit, number in (("samples", ratio), ("tokens", token_ratio))
            # The other arms write the same answers as direct training, so both of their ratios are equal.
            if unit == "samples" or arm == "scratchpad"
        }
        for name in names
    }
    return markdown(pd.DataFrame(columns).reset_index(names="Over direct training"), 1)


def programs(names: list[str]) -> str:
    """The composer's most frequent program, its verdict, and its samples against direct training's."""
    rows = []
    for name in names:
        runs, task = runs_of(name).query("arm == 'composer'"), composed_task(name)
        (program, count), *_ = runs["program"].value_counts().items()
        (other_samples,) = set(runs["other_samples"])
        cells = need(name, task, "composer"), verdict(name, "composer"), f"{other_samples:,.0f}"
        rows.append(
            (
                f"`{task}`",
                f"`{program}`, in {count} of {len(runs)} runs",
                *cells,
                total_ratio(name, "composer"),
            )
        )
    header = ["Task", "Program", r"N\*", "Verdict", "Sub-task samples", "All samples over direct training's"]
    return markdown(pd.DataFrame(rows, columns=header), 2)


def steps(names: list[str]) -> str:
    """Direct training's ratio to the sum of its sub-tasks, at the step budget and two caps below it."""
    columns = {}
    for name in names:
        (found,) = (each for each in analysis_of(name).verdicts if each.arm == "alone")
        columns[f"`{name}`"] = {
            f"{each.max_steps:,}": worded(astuple(each.ratio_to_sum)) for each in (*found.earlier, found)
        }
    return markdown(pd.DataFrame(columns).reset_index(names="Steps"), 0)


def tuned(names: list[str]) -> str:
    """The settings that tuning chose for each curve."""
    rows = [
        (
            name,
            f"`{part.task}`",
            part.arm,
            ", ".join(f"`{path.partition('.')[2]}` {value}" for path, value in part.tuned.items())
            or "the defaults",
        )
        for name in names
        for part in analysis_of(name).requirements
        if part.tuning_trials
    ]
    return markdown(pd.DataFrame(rows, columns=["Study", "Task", "Arm", "Chosen"]), 4)


def by_arm(runs: pd.DataFrame, columns: dict[str, tuple[str, int]]) -> str:
    """A row for each arm, with every seed's value. `columns` gives each one's title and decimal places."""
    rows = [
        {"Arm": arm} | {title: listed(own[column].dropna(), n) for column, (title, n) in columns.items()}
        for arm, own in runs.groupby("arm", sort=False)
    ]
    return markdown(pd.DataFrame(rows), 1)


def by_digits(names: list[str]) -> str:
    """The accuracy on the usual test set, and at each size of the set `longer`."""
    runs, prefix = pd.concat(map(runs_of, names)), "accuracy.longer.digits="
    sizes = {column: (column.removeprefix(prefix), 2) for column in runs.columns if column.startswith(prefix)}
    return by_arm(runs, {"accuracy": (f"{runs['trained.digits'].iloc[0]} digits", 2), **sizes})


def traces(names: list[str]) -> str:
    columns = {
        "accuracy": ("Accuracy", 2),
        "trace_accuracy": ("Whole trace right", 2),
        "longest_context": ("Longest context", 0),
    }
    return by_arm(pd.concat(map(runs_of, names)), columns)


def recipe_gains(names: list[str]) -> str:
    titles = {
        "previous": r"N\*, recipe of 0.2",
        "alone": "Default over that",
        "tuned": "`tune: auto` over that",
    }
    return markdown(ratios_of(names, "previous", titles), 1)


def step_gains(names: list[str]) -> str:
    titles = {"longer": r"N\*(4T)", "alone": r"N\*(T) over that"}
    return markdown(ratios_of(names, "longer", titles), 1)


def speed(parts: list[str]) -> str:
    """The rows of these parts of `benchmarks.speed`, each with the hardware and commit that it is of."""
    rows = speed_rows(*parts)
    columns = {
        "What": rows["what"].str.replace("*", r"\*") + " (" + rows["unit"] + ")",
        "Measured on": rows["hardware"] + ", at `" + rows["commit"] + "`",
        **{
            title: rows[title.lower()].map("{:,g}".format, na_action="ignore")
            for title in ("Baseline", "complab", "Ratio")
        },
    }
    return markdown(pd.DataFrame(columns), 2)


TABLES: dict[str, Callable[[list[str]], str]] = {
    "runs": every_run,
    **{table.__name__: table for table in (paper, savings, programs, steps, tuned, by_digits, traces)},
    **{table.__name__: table for table in (costs, reruns, scan, explained, speed, recipe_gains, step_gains)},
}

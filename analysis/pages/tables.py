"""The tables. Each function is given the names of the studies in its marker."""

import math
from collections.abc import Callable

import pandas as pd

from pages.numbers import listed, need, verdict, within
from pages.ratios import ratios_of
from pages.results import ROOT, analysis_of, explanation_of, report_table, runs_of, scan_cells, speed_rows

EXPERIMENTS = {
    path.stem: path
    for folder in ("experiments/laptop", "analysis/experiments")
    for path in (ROOT / folder).glob("*.yaml")
}
ARMS = {
    "alone": "Direct",
    "mixed": "Mixed",
    "aux-heads": "Auxiliary heads",
    "scratchpad": "Scratchpad",
    "climber": "Climber",
}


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
        misses = runs[(runs["accuracy"] < analysis_of(name).target) & (runs["arm"] != "climber")]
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
        arms = {arm: title for arm, title in ARMS.items() if arm in set(runs_of(name)["arm"])}
        limits = " or ".join(dict.fromkeys(within(name, part) for part in parts))
        cells = {"Sub-tasks": [*(f"`{part}` {need(name, part)}" for part in parts), limits]}
        for arm, title in arms.items():
            cells[title] = [need(name, name, arm), verdict(name, arm), within(name, name, arm)]
        columns[name.upper()] = {title: "<br>".join(filter(None, lines)) for title, lines in cells.items()}
    return markdown(
        pd.DataFrame(columns, ["Sub-tasks", *ARMS.values()]).fillna("not measured").reset_index(names=""), 1
    )


def steps(names: list[str]) -> str:
    """Direct training's N* under each cap."""
    rows = pd.concat(report_table(name, "steps").query("Task == @name and Arm == 'alone'") for name in names)
    caps = {f"{cap:,}": cap for cap in sorted(int(cap.replace(",", "")) for cap in rows["Steps"])}
    # A curve has no row after its last run has ended. Up to its own cap, the last row still holds.
    table = rows.pivot(index="Steps", columns="Task", values=r"N\*").reindex(list(caps)).ffill()
    for name in names:
        own_cap = runs_of(name).query("task == @name and arm == 'alone'")["max_steps"].max()
        table.loc[[cap for cap, number in caps.items() if number > own_cap], name] = None
    table = table[names].fillna("not measured")
    return markdown(table.rename(columns=str.upper).reset_index(names="Cap on steps"), 0)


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


def recipes(names: list[str]) -> str:
    rows = [
        (str(run.family).upper(), f"`{run.arm}`", f"{run.budget:,}", f"{run.validation_accuracy:.2f}")
        for _, run in pd.concat(map(runs_of, names)).iterrows()
    ]
    return markdown(pd.DataFrame(rows, columns=["Family", "Arm", "Samples", "Validation accuracy"]), 2)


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


def architectures(names: list[str]) -> str:
    """Each one's N*, and every seed's accuracy at the largest budget, on the usual and the named test set."""
    columns = {}
    for name in names:
        runs = runs_of(name).query("budget == budget.max()")
        (task,), (test,) = set(runs["task"]), set(report_table(name, "generalisation")["Test set"])
        arms = dict(list(runs.groupby("arm", sort=False)))
        columns[rf"`{task}`: N\*"] = {arm: need(name, task, str(arm)) for arm in arms}
        for title, column in {f"`{task}`: usual": "accuracy", f"`{test}`": f"accuracy.{test}"}.items():
            columns[title] = {arm: listed(own[column], 2) for arm, own in arms.items()}
    return markdown(pd.DataFrame(columns).reset_index(names="Model"), 1)


def generalisation(names: list[str]) -> str:
    table = pd.concat(report_table(name, "generalisation") for name in names)
    return markdown(table, table.shape[1])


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
    **{table.__name__: table for table in (paper, steps, recipes, architectures, by_digits, traces)},
    **{table.__name__: table for table in (costs, reruns, scan, explained, generalisation, speed)},
    **{table.__name__: table for table in (recipe_gains, step_gains)},
}

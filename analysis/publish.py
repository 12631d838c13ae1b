"""Redraw the figures, tables and numbers of the docs from `analysis/results/`, with no training.

python analysis/publish.py

An image `figures/NAME.png` is drawn by FIGURES. A table or a number stands between `<!-- KIND: WORDS -->` and
`<!-- end -->`, and is what TABLES or NUMBERS has under KIND, given the words. Markdown does not format a line
that starts with a comment, so a number must not open one.
"""

import argparse
import math
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy import stats

import complab

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "analysis" / "results"
EXPERIMENTS = {
    path.stem: path
    for folder in ("experiments/laptop", "analysis/experiments")
    for path in (ROOT / folder).glob("*.yaml")
}
FAMILIES = ["hss", "pen", "perm", "mul"]
ARMS = {
    "alone": "Direct",
    "mixed": "Mixed",
    "aux-heads": "Auxiliary heads",
    "scratchpad": "Scratchpad",
    "climber": "Climber",
}
PLAIN_FAMILIES = {
    "hss": "Best sum of digits\n(HSS)",
    "pen": "Pointer chasing\n(PEN)",
    "perm": "Reversed chasing\n(PERM)",
    "mul": "Multiplication\n(MUL)",
}
"""For the README's figure, whose readers know none of our terms yet."""
PLAIN_ARMS = {
    "alone": ("Answers only", "#0173b2", "o"),
    "mixed": ("Parts mixed in", "#029e73", "D"),
    "aux-heads": ("Steps as side targets", "#d55e00", "s"),
    "scratchpad": ("Steps written out", "#cc78bc", "^"),
}
"""Each with the colour and marker that it has in the figure of every run."""
SCAN_SPLITS = {
    "random": ("accuracy", "Training commands"),
    "length": ("accuracy.longer", "Training commands"),
    "jump": ("accuracy", "Composed jump commands"),
}
"""The column that holds the accuracy on each one's published test file, and what its budget counts."""


def runs_of(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


@cache
def analysis_of(name: str) -> complab.Analysis:
    return complab.analyze(RESULTS / f"{name}.csv")


def curves_figure(names: list[str], query: str) -> Figure:
    return complab.figure(
        complab.analyze([runs_of(name).query(query) for name in names]), "sample-efficiency"
    )


def headline_figure() -> Figure:
    figure = Figure((7.5, 3.3), layout="constrained")
    axes = figure.subplots()
    verdicts = [each for name in FAMILIES for each in analysis_of(name).verdicts]
    for number, (arm, (label, colour, marker)) in enumerate(PLAIN_ARMS.items()):
        axes.plot([], [], marker, color=colour, label=label)
        for found in (each for each in verdicts if each.arm == arm):
            ratio, height = found.ratio_to_sum, FAMILIES.index(found.family) + (number - 1.5) * 0.19
            if ratio.value and ratio.low and ratio.high:
                axes.plot([ratio.low, ratio.high], [height, height], color=colour)
                axes.plot(ratio.value, height, marker, color=colour)
            elif bound := ratio.low or ratio.high:
                axes.plot(bound, height, ">" if ratio.low else "<", color=colour, mfc="white")
    for row in range(1, len(FAMILIES), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="0.2", lw=1)
    axes.set(xscale="log", ylim=(len(FAMILIES) - 0.5, -0.5))
    axes.set_xlabel("Samples that the task needs, over those of all its parts together (95% interval)")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}\N{MULTIPLICATION SIGN}")
    axes.set_yticks(range(len(FAMILIES)), [PLAIN_FAMILIES[family] for family in FAMILIES])
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, handletextpad=0, columnspacing=1)
    return figure


def scan_cells() -> pd.DataFrame:
    """For each split and budget: the mean over seeds with its 95% t interval, beside the published figure."""
    cells = []
    for split, (column, _) in SCAN_SPLITS.items():
        runs, theirs = runs_of(f"scan-{split}"), runs_of("scan-published").query("split == @split")
        ours = runs.query("arm == 'as-published'").sort_values("seed").groupby("budget")[column]
        for (budget, seeds), (_, published) in zip(ours, theirs.iterrows(), strict=True):
            low, high = stats.ttest_1samp(seeds, 0).confidence_interval()
            cell = {"split": split, "budget": budget, "seeds": list(seeds), "mean": seeds.mean()}
            cell |= {"low": max(low, 0), "high": min(high, 1), "published": published["accuracy"]}
            cells.append(cell | {"auto": list(runs.query("arm == 'auto' and budget == @budget")[column])})
    return pd.DataFrame(cells)


def scan_figure() -> Figure:
    figure = Figure((6.75, 2.5), layout="constrained")
    panels = figure.subplots(1, len(SCAN_SPLITS), sharey=True, width_ratios=[3, 2, 3])
    for axes, (split, cells) in zip(panels, scan_cells().groupby("split", sort=False), strict=True):
        places, bars = range(len(cells)), [cells["mean"] - cells["low"], cells["high"] - cells["mean"]]
        axes.errorbar(places, cells["mean"], bars, fmt="o-", capsize=3, color="C0", label="complab")
        axes.plot(places, cells["published"], "s--", color="0.4", ms=9, mfc="none", label="Lake and Baroni")
        axes.set_xticks(places, [f"{budget:,}" for budget in cells["budget"]])
        axes.set(title=f"{split} split", xlabel=SCAN_SPLITS[str(split)][1], xlim=(-0.4, len(cells) - 0.6))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Test accuracy", ylim=(-0.03, 1.03))
    panels[-1].legend(frameon=False, loc="lower right")
    return figure


def explanation_of(name: str) -> complab.Explanation:
    return complab.Explanation.read(RESULTS / f"{name}.json")


FIGURES: dict[str, Callable[[], Figure]] = {
    "headline": headline_figure,
    # The climber's budgets would take half of the axis.
    "every-run": lambda: curves_figure(["hss", "pen", "perm"], "arm not in ['climber', 'renaming']"),
    "renaming": lambda: curves_figure(
        ["pen", "perm-renaming"], "task == family and arm in ['alone', 'renaming']"
    ),
    "lookup-depth": lambda: complab.figure(analysis_of("lookup-depth"), "scaling"),
    "pen-hops": lambda: complab.figure(analysis_of("pen-hops"), "scaling"),
    "recurrent": lambda: complab.figure(analysis_of("recurrent"), "sample-efficiency"),
    "pen-stall-mixed": lambda: explanation_of("pen-stall-mixed").figure(),
    "hss-longer": lambda: complab.figure(analysis_of("hss-longer"), "sizes"),
    "scan": scan_figure,
}


def markdown(table: pd.DataFrame, labels: int) -> str:
    """The first `labels` columns hold words, and the rest numbers."""
    rule = [":--"] * labels + ["--:"] * (table.shape[1] - labels)
    rows = [list(table.columns), rule, *table.fillna("").astype(str).to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def listed(values: Iterable[float], digits: int = 3) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def every_run(names: list[str]) -> str:
    rows = [
        (task, arm, f"{budget:,}", listed(runs["accuracy"]), f"{runs['seconds'].sum() / 60:.1f}")
        for name in names
        for (task, arm, budget), runs in runs_of(name).groupby(["task", "arm", "budget"], sort=False)
    ]
    return markdown(
        pd.DataFrame(rows, columns=["Task", "Arm", "Budget", "Accuracy of each seed", "Minutes"]), 2
    )


def split(names: list[str]) -> str:
    rows = [
        (arm, f"{budget:,}", listed(runs["overlap"]), listed(runs["accuracy"]))
        for name in names
        for (budget, arm), runs in runs_of(name).groupby(["budget", "arm"])
    ]
    header = ["Split", "Budget", "Share of test problems in training", "Accuracy of each seed"]
    return markdown(pd.DataFrame(rows, columns=header), 1)


def costs(names: list[str]) -> str:
    rows = []
    for name in names:
        runs, file = runs_of(name).drop_duplicates("run_id"), EXPERIMENTS[name].relative_to(ROOT)
        misses = runs[(runs["accuracy"] < analysis_of(name).target) & (runs["arm"] != "climber")]
        links = f"[{file}](../{file})", f"[{name}.csv](../analysis/results/{name}.csv)"
        capped = f"{sum(misses['stopped'] == 'limit')} of {len(misses)}"
        rows.append((*links, len(runs), capped, f"{runs['seconds'].sum() / 3600:.1f}"))
    header = ["Experiment", "Every run", "Runs", "Misses that ended at the cap", "Core-hours"]
    return markdown(pd.DataFrame(rows, columns=header), 2)


def reruns(names: list[str]) -> str:
    """Each run of `reruns.csv` beside the study's run of the same id."""
    studies = pd.concat(map(runs_of, names)).drop_duplicates("run_id").set_index("run_id")["accuracy"]
    rows = [
        (run.task, run.arm, f"{run.budget:,}", run.seed, f"{studies[run.run_id]:.3f}", f"{run.accuracy:.3f}")
        for _, run in runs_of("reruns").iterrows()
    ]
    return markdown(pd.DataFrame(rows, columns=["Task", "Arm", "Budget", "Seed", "In the study", "Rerun"]), 2)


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


@cache
def report_tables(name: str) -> dict[str, pd.DataFrame]:
    """As the report words them."""
    tables = {}
    with tempfile.TemporaryDirectory() as out:
        complab.analyze(RESULTS / f"{name}.csv", out)
        for path in Path(out).glob("tables/*.md"):
            lines = [line for line in path.read_text().splitlines() if line.startswith("|")]
            header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
            tables[path.stem] = pd.DataFrame(rows, columns=header)
    return tables


def row_of(name: str, table: str, **cells: str) -> pd.Series:
    """The one row of a report's table that has these cells."""
    rows = report_tables(name)[table]
    # A report leaves out a column that would be empty.
    rows = rows.assign(**{column: "" for column in cells if column not in rows})
    ((_, row),) = rows[(rows[list(cells)] == pd.Series(cells)).all(axis=1)].iterrows()
    return row


def need(name: str, task: str, arm: str = "alone") -> str:
    row = row_of(name, "requirements", Task=task, Arm=arm)
    return row[r"N\*"] + (f" ({row['95% interval']})" if row["95% interval"] else "")


def over_sum(name: str, arm: str = "alone", setting: str = "") -> str:
    return row_of(name, "verdicts", Arm=arm, Setting=setting)[r"N\*/sum"]


def ratio(
    name: str, arm: str, setting: str = "", baseline: str = "alone", column: str = r"Ratio of N\*"
) -> str:
    return row_of(name, "comparisons", Arm=arm, Baseline=baseline, Setting=setting)[column]


def accuracies(name: str, arm: str, budget: str = "") -> str:
    runs = runs_of(name).query("arm == @arm")
    *first, last = (runs[runs["budget"] == int(budget)] if budget else runs)["accuracy"]
    return f"{listed(first, 2)} and {last:.2f}" if first else f"{last:.2f}"


def growth(name: str, arm: str) -> str:
    """The factor by which N* grows with each step along the axis, under the exponential law."""
    (slope,) = (each.exponential.slope for each in analysis_of(name).scalings if each.arm == arm)
    if slope.value is None or slope.low is None or slope.high is None:
        raise complab.InputError(f"{name}.csv gives only a bound on the growth of {arm}. Add runs.")
    value, low, high = map(math.exp, (slope.value, slope.low, slope.high))
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


def verdict(name: str, arm: str) -> str:
    row = row_of(name, "verdicts", Arm=arm)
    probability = row.get(row["Verdict"].rstrip("?"))
    return row["Verdict"] + (f" at {probability}" if probability else "")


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


def paper(names: list[str]) -> str:
    """A column for each family, whose composed task has the family's name."""
    columns = {}
    for name in names:
        parts = [each.task for each in analysis_of(name).requirements if each.role == "subtask"]
        arms = {arm: title for arm, title in ARMS.items() if arm in set(runs_of(name)["arm"])}
        columns[name.upper()] = {
            "Sub-tasks": "<br>".join(f"`{part}` {need(name, part)}" for part in parts),
            **{title: f"{need(name, name, arm)}<br>{verdict(name, arm)}" for arm, title in arms.items()},
        }
    return markdown(
        pd.DataFrame(columns, ["Sub-tasks", *ARMS.values()]).fillna("not measured").reset_index(names=""), 1
    )


def steps(names: list[str]) -> str:
    """Direct training's N* under each cap."""
    rows = pd.concat(report_tables(name)["steps"].query("Task == @name and Arm == 'alone'") for name in names)
    caps = {f"{cap:,}": cap for cap in sorted(int(cap.replace(",", "")) for cap in rows["Steps"])}
    # A curve has no row after its last run has ended. Up to its own cap, the last row still holds.
    table = rows.pivot(index="Steps", columns="Task", values=r"N\*").reindex(list(caps)).ffill()
    for name in names:
        own_cap = runs_of(name).query("task == @name and arm == 'alone'")["max_steps"].max()
        table.loc[[cap for cap, number in caps.items() if number > own_cap], name] = "not measured"
    return markdown(table.rename(columns=str.upper).reset_index(names="Cap on steps"), 0)


def capped(name: str, cap: str) -> str:
    return row_of(name, "steps", Task=name, Arm="alone", Steps=cap)[r"N\*"]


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


def architectures(names: list[str]) -> str:
    """Each one's N*, and every seed's accuracy at the largest budget, on the usual and the named test set."""
    columns = {}
    for name in names:
        runs = runs_of(name).query("budget == budget.max()")
        (task,), (test,) = set(runs["task"]), set(report_tables(name)["generalisation"]["Test set"])
        arms = dict(list(runs.groupby("arm", sort=False)))
        columns[rf"`{task}`: N\*"] = {arm: need(name, task, str(arm)) for arm in arms}
        for title, column in {f"`{task}`: usual": "accuracy", f"`{test}`": f"accuracy.{test}"}.items():
            columns[title] = {arm: listed(own[column], 2) for arm, own in arms.items()}
    return markdown(pd.DataFrame(columns).reset_index(names="Model"), 1)


def generalisation(names: list[str]) -> str:
    table = pd.concat(report_tables(name)["generalisation"] for name in names)
    return markdown(table, table.shape[1])


TABLES: dict[str, Callable[[list[str]], str]] = {
    "runs": every_run,
    **{table.__name__: table for table in (paper, steps, recipes, architectures, by_digits, traces, split)},
    **{table.__name__: table for table in (costs, reruns, scan, explained, generalisation)},
}
NUMBERS: dict[str, Callable[..., str]] = {
    **{number.__name__: number for number in (need, over_sum, ratio, capped, growth, cost_of_verdict)},
    "accuracies": accuracies,
    "longer": lambda name, arm: row_of(name, "generalisation", Task=name, Arm=arm)["Accuracy"],
    "exponent": lambda name, arm: row_of(name, "scaling", Arm=arm, Law="power")["k (95% interval)"],
    "over_scratchpad": lambda name, arm: ratio(name, arm, baseline="scratchpad"),
    "token_ratio": lambda name, arm: ratio(name, arm, column="Ratio in tokens"),
}


def filled(text: str) -> str:
    def fill(found: re.Match[str]) -> str:
        kind, words = found["kind"], found["words"].split()
        content = NUMBERS[kind](*words) if kind in NUMBERS else f"\n{TABLES[kind](words)}\n"
        return f"{found['start']}{content}<!-- end -->"

    return re.sub(r"(?P<start><!-- (?P<kind>\w+): (?P<words>.+?) -->).*?<!-- end -->", fill, text, flags=re.S)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Redraw the figures, tables and numbers of the docs.")
    parser.add_argument("pages", nargs="*", type=Path, help="by default the README and all of docs/")
    pages = parser.parse_args(arguments).pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    try:
        for page in pages:
            text = page.read_text()
            page.write_text(filled(text))
            for image in re.findall(r"!\[.*?\]\((.+?\.png)\)", text):
                FIGURES[Path(image).stem]().savefig(page.parent / image, dpi=200)
    except (complab.InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

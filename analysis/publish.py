"""Redraw the figures and tables of the docs from `analysis/results/`, with no training.

python analysis/publish.py

An image `figures/NAME.png` is the sample-efficiency plot of `results/NAME.csv`, unless FIGURES lists it. A
table stands between `<!-- KIND: NAME ... -->` and `<!-- end -->`, where KIND is one of TABLES.
"""

import argparse
import re
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import complab

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "analysis" / "results"
EXPERIMENTS = {
    path.stem: path
    for folder in ("experiments/laptop", "analysis/experiments")
    for path in (ROOT / folder).glob("*.yaml")
}
FAMILIES = ["pen", "perm", "hss", "mul"]
CAVEATS = {"pen, mixed": "limited by steps", "mul": "target 0.9"}
"""By the label of a row of the requirements figure, which is copied without its text."""
SCAN_SPLITS = {
    "random": ("accuracy", "Training commands"),
    "length": ("accuracy.longer", "Training commands"),
    "jump": ("accuracy", "Composed jump commands"),
}
"""The column that holds the accuracy on each one's published test file, and what its budget counts."""


def runs_of(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


def analysis_of(name: str, out: str | None = None) -> complab.Analysis:
    return complab.analyze(RESULTS / f"{name}.csv", out)


def side_by_side(names: list[str]) -> complab.Analysis:
    """The curves and verdicts of several experiments, which may differ in their targets."""
    parts = [analysis_of(name) for name in names]
    return replace(
        parts[0],
        requirements=tuple(requirement for part in parts for requirement in part.requirements),
        verdicts=tuple(verdict for part in parts for verdict in part.verdicts),
    )


def drawn(kind: str, names: list[str]) -> Figure:
    figure = complab.figure(side_by_side(names), kind)
    if kind == "requirements":
        axes = figure.axes[0]
        labels = [label.get_text() for label in axes.get_yticklabels()]
        axes.set_yticklabels([f"{text} ({CAVEATS[text]})" if text in CAVEATS else text for text in labels])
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
    "requirements": partial(drawn, "requirements", FAMILIES),
    "pen-hops": partial(drawn, "scaling", ["pen-hops"]),
    "pen-stall-mixed": lambda: explanation_of("pen-stall-mixed").figure(),
    "hss-longer": lambda: complab.figure(analysis_of("hss-longer"), "sizes"),
    "scan": scan_figure,
}


def markdown(table: pd.DataFrame, labels: int) -> str:
    """The first `labels` columns hold words, and the rest numbers."""
    rule = [":--"] * labels + ["--:"] * (table.shape[1] - labels)
    rows = [list(table.columns), rule, *table.fillna("").astype(str).to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def listed(values: Iterable[float], digits: int = 3, between: str = ", ") -> str:
    return between.join(f"{value:.{digits}f}" for value in values)


def every_run(names: list[str]) -> str:
    rows = [
        (task, arm, f"{budget:,}", listed(runs["accuracy"]), f"{runs['seconds'].sum() / 60:.1f}")
        for name in names
        for (task, arm, budget), runs in runs_of(name).groupby(["task", "arm", "budget"], sort=False)
    ]
    return markdown(
        pd.DataFrame(rows, columns=["Task", "Arm", "Budget", "Accuracy of each seed", "Minutes"]), 2
    )


def recipes(names: list[str]) -> str:
    """Validation accuracies by family, with commas between budgets and slashes between seeds."""
    columns = {}
    for name in names:
        runs = runs_of(name).sort_values(["budget", "seed"], kind="stable")
        cells = runs.groupby(["arm", "budget"], sort=False)["validation_accuracy"].agg(listed, 2, "/")
        budgets = ", ".join(map(str, runs["budget"].unique()))
        columns[f"{runs['family'].iloc[0].upper()} at {budgets}"] = cells.groupby("arm", sort=False).agg(
            ", ".join
        )
    return markdown(pd.concat(columns, axis=1).reset_index(names="Recipe"), 1)


def split(names: list[str]) -> str:
    rows = [
        (arm, f"{budget:,}", listed(runs["overlap"]), listed(runs["accuracy"]))
        for name in names
        for (budget, arm), runs in runs_of(name).groupby(["budget", "arm"])
    ]
    header = ["Split", "Budget", "Share of test problems in training", "Accuracy of each seed"]
    return markdown(pd.DataFrame(rows, columns=header), 1)


def times(names: list[str]) -> str:
    rows = []
    for name in names:
        runs = runs_of(name).drop_duplicates("run_id")
        file = EXPERIMENTS[name].relative_to(ROOT)
        minutes = runs.groupby(runs["hardware"].fillna("cpu"))["seconds"].sum() / 60
        spent = ", ".join(f"{count:.0f} on {hardware}" for hardware, count in minutes.items())
        rows.append(
            (f"[{file}](../{file})", f"[{name}.csv](../analysis/results/{name}.csv)", len(runs), spent)
        )
    return markdown(pd.DataFrame(rows, columns=["Experiment", "Every run", "Runs", "Minutes of training"]), 2)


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


def prompting_scores(names: list[str]) -> str:
    """From the `scores.csv` of `complab prompt`."""
    metrics = ("task", "match", "termination")
    counts = ("right", "wrong", "unparsable", "truncated", "too_long", "failed")
    header = ["back end", "task", "strategy", *(f"{metric} %" for metric in metrics), *counts]
    rows = []
    for name in names:
        for _, row in runs_of(name).iterrows():
            cells = ["local" if pd.isna(row["endpoint"]) else "server", row["task"], row["strategy"]]
            for metric in metrics:
                value, low, high = (100 * row[f"{metric}_{part}"] for part in ("accuracy", "low", "high"))
                cells.append("-" if pd.isna(value) else f"{value:.0f} ({low:.0f}-{high:.0f})")
            rows.append([*cells, *(row[count] for count in counts)])
    return markdown(pd.DataFrame(rows, columns=[name.replace("_", " ").capitalize() for name in header]), 3)


@cache
def report_tables(name: str) -> dict[str, pd.DataFrame]:
    """As the report words them."""
    tables = {}
    with tempfile.TemporaryDirectory() as out:
        analysis_of(name, out)
        for path in Path(out).glob("tables/*.md"):
            lines = [line for line in path.read_text().splitlines() if line.startswith("|")]
            header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
            tables[path.stem] = pd.DataFrame(rows, columns=header)
    return tables


def study(names: list[str]) -> str:
    """Each curve's N*, beside its verdict and the verdict's probability where it has one."""
    (name,) = names
    tables = report_tables(name)
    table = tables["requirements"]
    if "verdicts" in tables:
        verdicts = tables["verdicts"].assign(Role="composed")
        likeliest = [row.get(row["Verdict"].rstrip("?")) for _, row in verdicts.iterrows()]
        verdicts["Verdict"] += [f" ({probability})" if probability else "" for probability in likeliest]
        table = table.merge(verdicts.drop(columns=["H1", "H2", "H3", "H4"]), how="left")
    table = table.drop(columns=["Family", "Role"] if "Task" in table else [], errors="ignore")
    return markdown(table, list(table).index(r"N\*"))


def generalisation(names: list[str]) -> str:
    table = pd.concat(report_tables(name)["generalisation"] for name in names)
    return markdown(table, table.shape[1])


def scaling(names: list[str]) -> str:
    (name,) = names
    return markdown(report_tables(name)["scaling"].iloc[:, -3:], 1)


TABLES: dict[str, Callable[[list[str]], str]] = {
    "runs": every_run,
    "prompting": prompting_scores,
    **{
        table.__name__: table
        for table in (study, recipes, scaling, split, times, reruns, scan, explained, generalisation)
    },
}


def with_tables(text: str) -> str:
    return re.sub(
        rf"(<!-- ({'|'.join(TABLES)}): (.+?) -->).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{TABLES[found[2]](found[3].split())}\n{found[4]}",
        text,
        flags=re.DOTALL,
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Redraw the figures and tables of the docs.")
    parser.add_argument("pages", nargs="*", type=Path, help="by default the README and all of docs/")
    pages = parser.parse_args(arguments).pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    try:
        for page in pages:
            text = page.read_text()
            page.write_text(with_tables(text))
            for image in re.findall(r"!\[.*?\]\((.+?\.png)\)", text):
                name = Path(image).stem
                figure = FIGURES[name]() if name in FIGURES else drawn("sample-efficiency", [name])
                figure.savefig(page.parent / image, dpi=200)
    except (complab.InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

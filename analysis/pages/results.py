"""Read the committed runs, and what complab's report says of them."""

from functools import cache
from pathlib import Path

import pandas as pd
from scipy import stats

import complab

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "analysis" / "results"
NETWORKS = "arm not in ['climber', 'composer']"
"""The query for runs that train a network, and do not search for a program."""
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


def passes_of(name: str) -> pd.DataFrame:
    """The runs of the composed task that reached the target on the usual test set."""
    runs = runs_of(name)
    return runs[(runs["role"] == "composed") & (runs["accuracy"] >= analysis_of(name).target)]


def explanation_of(name: str) -> complab.Explanation:
    return complab.Explanation.read(RESULTS / f"{name}.json")


@cache
def report_table(name: str, table: str) -> pd.DataFrame:
    return worded_table(analysis_of(name).to_markdown(table))


def worded_table(markdown: str) -> pd.DataFrame:
    """A table of the report, in its words and its rounding."""
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return pd.DataFrame(rows, columns=header)


def row_of(rows: pd.DataFrame, **cells: str) -> pd.Series:
    """The one row of a report's table that has these cells."""
    # A report leaves out a column that would be empty.
    rows = rows.assign(**{column: "" for column in cells if column not in rows})
    ((_, row),) = rows[(rows[list(cells)] == pd.Series(cells)).all(axis=1)].iterrows()
    return row


def speed_rows(*parts: str) -> pd.DataFrame:
    """The rows of these parts of `benchmarks.speed`."""
    rows = pd.read_csv(ROOT / "benchmarks/results/speed-cpu.csv", dtype={"commit": str})
    return rows[rows["part"].isin(parts)]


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

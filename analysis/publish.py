"""Redraw the figures and tables of the docs from `analysis/results/`, with no training.

python analysis/publish.py

An image `figures/NAME.png` is the sample-efficiency plot of `results/NAME.csv`. A table stands between
`<!-- KIND: NAME ... -->` and `<!-- end -->`, where KIND is one of TABLES.
"""

import argparse
import re
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pandas as pd

import complab

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "analysis" / "results"


def every_run(names: list[str]) -> str:
    lines = ["| Task | Arm | Budget | Accuracy of each seed | Minutes |", "|---|---|--:|---|--:|"]
    for name in names:
        table = pd.read_csv(RESULTS / f"{name}.csv")
        for (task, arm, budget), runs in table.groupby(["task", "arm", "budget"], sort=False):
            accuracies = ", ".join(f"{accuracy:.3f}" for accuracy in runs["accuracy"])
            lines.append(f"| {task} | {arm} | {budget:,} | {accuracies} | {runs['seconds'].sum() / 60:.1f} |")
    return "\n".join(lines)


def prompting_scores(names: list[str]) -> str:
    """From the `scores.csv` of `complab prompt`."""
    metrics = ("task", "match", "termination")
    counts = ("right", "wrong", "unparsable", "truncated", "too_long", "failed")
    header = ["back end", "task", "strategy", *(f"{metric} %" for metric in metrics), *counts]
    rows = [[name.replace("_", " ").capitalize() for name in header], ["---"] * 3 + ["--:"] * 9]
    for name in names:
        for _, row in pd.read_csv(RESULTS / f"{name}.csv").iterrows():
            cells = ["local" if pd.isna(row["endpoint"]) else "server", row["task"], row["strategy"]]
            for metric in metrics:
                value, low, high = (100 * row[f"{metric}_{part}"] for part in ("accuracy", "low", "high"))
                cells.append("-" if pd.isna(value) else f"{value:.0f} ({low:.0f}-{high:.0f})")
            rows.append([*cells, *(str(row[count]) for count in counts)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


@cache
def _report_tables(*names: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        complab.analyze([RESULTS / f"{name}.csv" for name in names], out)
        return {path.stem: path.read_text() for path in Path(out).glob("tables/*.md")}


def from_report(kind: str, names: list[str]) -> str:
    return "\n".join(line for line in _report_tables(*names)[kind].splitlines() if line.startswith("|"))


TABLES: dict[str, Callable[[list[str]], str]] = {
    "runs": every_run,
    "prompting": prompting_scores,
    **{kind: partial(from_report, kind) for kind in ("requirements", "verdicts", "comparisons")},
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
                analysis = complab.analyze(RESULTS / f"{Path(image).stem}.csv")
                complab.figure(analysis, "sample-efficiency").savefig(page.parent / image, dpi=200)
    except (complab.InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

"""The files that an analysis leaves in its folder."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from complab.columns import SweepDetail
from complab.files import replace_outputs
from complab.report.formats import to_latex, to_markdown
from complab.report.tables import TABLE_NAMES, build_tables
from complab.stats.estimates import Analysis
from complab.tables.writer import to_csv

RESULTS, VERDICTS, REPORT = "results.csv", "verdicts.json", "report.html"
FIGURE_NAMES = (
    "sample-efficiency",
    "requirements",
    "scaling",
    "sizes",
    "learning-curves",
    "memorisation",
    "context",
)
_MARKUPS = {"tex": to_latex, "md": to_markdown}
REPORT_FILES = (
    REPORT,
    *(f"figures/{name}.{suffix}" for name in FIGURE_NAMES for suffix in ("pdf", "svg", "png")),
    *(f"tables/{name}.{suffix}" for name in TABLE_NAMES for suffix in _MARKUPS),
)
"""Every file that a report can have."""


def write_outputs(
    analysis: Analysis,
    out: Path,
    sweeps: Sequence[SweepDetail] = (),
    inputs: Sequence[Path] = (),
    whole: pd.DataFrame | None = None,
    accounts: Sequence[str] = (),
) -> None:
    """Write the report, the verdicts and the table, unless that table is one of the `inputs`.

    An analysis of one named test set needs the `whole` table.
    """
    contents = render_report(analysis, sweeps, accounts)
    contents[VERDICTS] = (json.dumps(analysis.to_json(), indent=2, allow_nan=False) + "\n").encode()
    if not any((out / RESULTS).resolve() == path.resolve() for path in inputs):
        contents[RESULTS] = to_csv(analysis.table if whole is None else whole).encode()
    replace_outputs(out, contents, REPORT_FILES)


def render_report(
    analysis: Analysis, sweeps: Sequence[SweepDetail], accounts: Sequence[str] = ()
) -> dict[str, bytes]:
    """The page, figures and tables, by their paths in the report's folder."""
    from complab.report import figures  # seaborn is slow to import, and `--json` needs none
    from complab.report.figures.layout import render_figure
    from complab.report.page import render_page

    contents, drawn = dict[str, bytes](), []
    for name in FIGURE_NAMES:
        if (figure := figures.draw(name, analysis, sweeps)).axes:
            images = render_figure(figure)
            contents |= {f"figures/{name}.{suffix}": image for suffix, image in images.items()}
            drawn.append((name, figure, images["svg"]))
    tables = build_tables(analysis, sweeps=sweeps)
    for table in tables:
        contents |= {f"tables/{table.name}.{suffix}": to(table).encode() for suffix, to in _MARKUPS.items()}
    return contents | {REPORT: render_page(analysis, tables, drawn, sweeps, accounts).encode()}

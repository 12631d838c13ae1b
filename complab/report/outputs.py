"""The files that an analysis leaves in its folder."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from complab.report.tables import TABLE_NAMES
from complab.stats.estimates import Analysis
from complab.storage.outputs import replace_outputs
from complab.tables.columns import SweepDetail
from complab.tables.writer import write_table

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
REPORT_FILES = (
    REPORT,
    *(f"figures/{name}.{suffix}" for name in FIGURE_NAMES for suffix in ("pdf", "svg", "png")),
    *(f"tables/{name}.{suffix}" for name in TABLE_NAMES for suffix in ("tex", "md")),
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
    """A table among `inputs` is left as it is. An analysis of one named test set needs the `whole` table."""
    from complab.report.rendering import render_report  # seaborn is slow to import, and `--json` needs none

    # Everything is made before anything is written, so that an interrupt leaves the old report whole.
    contents = render_report(analysis, sweeps, accounts)
    contents[VERDICTS] = (json.dumps(analysis.to_json(), indent=2, allow_nan=False) + "\n").encode()
    if not any((out / RESULTS).resolve() == path.resolve() for path in inputs):
        with tempfile.TemporaryDirectory() as scratch:
            write_table(analysis.table if whole is None else whole, Path(scratch, RESULTS))
            contents[RESULTS] = Path(scratch, RESULTS).read_bytes()
    replace_outputs(out, contents, REPORT_FILES)

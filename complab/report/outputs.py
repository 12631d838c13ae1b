"""The files that an analysis leaves in its folder."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from complab.errors import InputError
from complab.report.tables import TABLE_NAMES
from complab.stats.estimates import Analysis
from complab.storage.files import make_folder, write_atomically
from complab.storage.outputs import check_free, is_ours, replace_outputs
from complab.tables.columns import SweepDetail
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

    contents = render_report(analysis, sweeps, accounts)
    contents[VERDICTS] = (json.dumps(analysis.to_json(), indent=2, allow_nan=False) + "\n").encode()
    if not any((out / RESULTS).resolve() == path.resolve() for path in inputs):
        contents[RESULTS] = to_csv(analysis.table if whole is None else whole).encode()
    make_folder(out)
    check_free(out / name for name in contents)
    earlier = [name for name in dict.fromkeys([*contents, *REPORT_FILES]) if is_ours(out / name)]
    try:
        # Whatever needs space is written before the earlier report is removed, so a full disk keeps it.
        with tempfile.TemporaryDirectory(prefix=".drafts-", dir=out) as drafts:
            for number, (name, content) in enumerate(contents.items()):
                (out / name).parent.mkdir(exist_ok=True)
                write_atomically(Path(drafts, str(number)), content)
            if any((out / name).read_bytes() != contents.get(name) for name in earlier):
                replace_outputs(out, {}, earlier)
            for number, name in enumerate(contents):
                Path(drafts, str(number)).replace(out / name)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another `--out`.") from None

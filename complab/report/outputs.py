"""The files that an analysis leaves in its folder."""

import itertools
import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from complab.errors import InputError
from complab.report.markup import to_latex, to_markdown
from complab.report.tables import FRAMES, build_tables
from complab.stats.estimates import Analysis
from complab.storage.files import make_folder, write_atomically
from complab.storage.outputs import check_free, is_ours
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
_MARKUPS = {"tex": to_latex, "md": to_markdown}
REPORT_FILES = (
    REPORT,
    *(f"figures/{name}.{suffix}" for name in FIGURE_NAMES for suffix in ("pdf", "svg", "png")),
    *(f"tables/{name}.{suffix}" for name in FRAMES for suffix in _MARKUPS),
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
    _replace_report(out, contents)


def render_report(
    analysis: Analysis, sweeps: Sequence[SweepDetail], accounts: Sequence[str] = ()
) -> dict[str, bytes]:
    """The page, figures and tables, by their paths in the report's folder."""
    from complab.report import figures  # seaborn is slow to import, and `--json` needs none
    from complab.report.page import render_page
    from complab.report.rendering import render_figure

    contents, drawn = dict[str, bytes](), []
    for name in FIGURE_NAMES:
        if (figure := figures.draw(name, analysis, sweeps)).axes:
            images = render_figure(figure)
            contents |= {f"figures/{name}.{suffix}": image for suffix, image in images.items()}
            drawn.append((name, figure, images["svg"]))
    tables = build_tables(analysis)
    for table in tables:
        contents |= {f"tables/{table.name}.{suffix}": to(table).encode() for suffix, to in _MARKUPS.items()}
    return contents | {REPORT: render_page(analysis, tables, drawn, sweeps, accounts).encode()}


def _replace_report(out: Path, contents: Mapping[str, bytes]) -> None:
    """Put `contents` in `out`, and move an earlier report that differs to `earlier/N`: all or nothing."""
    make_folder(out)
    check_free(out / name for name in contents)
    present = [name for name in dict.fromkeys([*contents, *REPORT_FILES]) if is_ours(out / name)]
    try:
        with tempfile.TemporaryDirectory(prefix=".drafts-", dir=out) as drafts, ExitStack() as undo:
            moves = []
            if any((out / name).read_bytes() != contents.get(name) for name in present):
                earlier = next(
                    path for n in itertools.count(1) if not (path := out / f"earlier/{n}").exists()
                )
                moves, present = [(out / name, earlier / name) for name in present], []
            for number, name in enumerate(name for name in contents if name not in present):
                write_atomically(draft := Path(drafts, str(number)), contents[name])
                moves.append((draft, out / name))
            # A rename needs room only in its directory. If even that fails, the renames so far are undone.
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another `--out`.") from None

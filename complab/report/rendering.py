"""A report as bytes: the page, and its figures and tables in the forms that papers take."""

import io
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from complab.report import figures
from complab.report.figures.layout import PaperFigure, paper_style
from complab.report.markup import to_latex, to_markdown
from complab.report.outputs import FIGURE_NAMES, REPORT
from complab.report.page import LIMITS, Picture, render_page
from complab.report.tables import build_tables
from complab.stats.estimates import Analysis
from complab.storage.outputs import SIGNATURE
from complab.tables.columns import SweepDetail

# With no date in them, the same results give the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"Creator": SIGNATURE, "CreationDate": None},
    "svg": {"Creator": SIGNATURE, "Date": None},
    "png": {"Software": SIGNATURE},
}
_MARKUPS = {"tex": to_latex, "md": to_markdown}


def render_report(
    analysis: Analysis, sweeps: Sequence[SweepDetail], accounts: Sequence[str] = ()
) -> dict[str, bytes]:
    """Each file's content, by its path in the report's folder."""
    contents, pictures = dict[str, bytes](), []
    for name in FIGURE_NAMES:
        figure = figures.draw(name, analysis, sweeps)
        if not figure.axes:
            continue
        images = render_figure(figure)
        contents |= {f"figures/{name}.{suffix}": image for suffix, image in images.items()}
        pictures.append(Picture(name, images["svg"], figure.get_figwidth(), figure.notes))
    tables = build_tables(analysis)
    for table in tables:
        contents |= {f"tables/{table.name}.{suffix}": to(table).encode() for suffix, to in _MARKUPS.items()}
    on_sets = {}
    for test, on_set in islice(analysis.tests.items(), LIMITS["tests"]):
        figure = figures.draw(FIGURE_NAMES[0], on_set, ())
        svg = render_figure(figure, ["svg"])["svg"]
        on_sets[test] = Picture(FIGURE_NAMES[0], svg, figure.get_figwidth(), figure.notes)
    return contents | {REPORT: render_page(analysis, tables, pictures, sweeps, on_sets, accounts).encode()}


def render_figure(figure: PaperFigure, suffixes: Iterable[str] = _METADATA) -> dict[str, bytes]:
    """Signed images by suffix. Characters that no font has become a note of the figure, not a warning."""
    images = {}
    with paper_style(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Solving the layout costs as much as drawing, so it is done once for all formats.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        for suffix in suffixes:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, metadata=_METADATA[suffix])
            images[suffix] = buffer.getvalue()
    for warning in caught:
        if "Glyph" not in str(warning.message):
            warnings.warn(warning.message, stacklevel=1)
    if any("Glyph" in str(warning.message) for warning in caught):
        figure.notes.append("Some characters show as boxes, because no font that we use has them.")
    return images

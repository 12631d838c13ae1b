"""Figures as the bytes of image files."""

import io
import warnings
from collections.abc import Iterable
from typing import Any

from complab.report.figures.layout import PaperFigure, paper_style
from complab.storage.outputs import SIGNATURE

# With no date in them, the same results give the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"Creator": SIGNATURE, "CreationDate": None},
    "svg": {"Creator": SIGNATURE, "Date": None},
    "png": {"Software": SIGNATURE},
}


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

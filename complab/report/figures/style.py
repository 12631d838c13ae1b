"""The look of our figures, applied only while one is built or drawn."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from complab.tables.columns import BASELINE_ARM

COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
INK, GREY = "#222222", "#6b6b6b"

_COLOURS = [sns.color_palette("colorblind").as_hex()[index] for index in (0, 3, 2, 4, 1, 9, 5, 6)]
_MARKERS = "osD^vPX"
_FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")


@dataclass(frozen=True)
class Look:
    """Arms differ in marker as well as colour, so that they can be told apart in grey print."""

    colour: str
    marker: str


class PaperFigure(Figure):
    """A figure that keeps its style, fonts included, whatever is set when the caller saves it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.notes: list[str] = []
        """What the figure leaves out."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with paper_style():
            super().savefig(*args, **kwargs)


def paper_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", _settings()])


def arm_looks(arms: Iterable[str]) -> dict[str, Look]:
    ordered = sorted(set(arms), key=lambda arm: (arm != BASELINE_ARM, arm))
    return {
        arm: Look(_COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)])
        for index, arm in enumerate(ordered)
    }


@cache
def _settings() -> dict[str, Any]:
    return {
        **sns.axes_style("ticks"),
        **sns.plotting_context("paper"),
        # DejaVu comes with matplotlib, so figures are the same on every machine.
        "font.family": ["DejaVu Sans", *sorted(set(_FALLBACK_FONTS) & set(get_font_names()))],
        "text.parse_math": False,
        # Publishers refuse matplotlib's default, Type 3 fonts.
        "pdf.fonttype": 42,
        "ps.fonttype": 42,
        "svg.hashsalt": "complab",
        "savefig.dpi": 300,
        **dict.fromkeys(("font.size", "xtick.labelsize", "ytick.labelsize"), 7),
        **dict.fromkeys(("legend.fontsize", "legend.title_fontsize"), 7),
        **dict.fromkeys(("axes.labelsize", "axes.titlesize", "figure.labelsize"), 8),
        **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "legend.frameon": False,
        "legend.handlelength": 1.8,
        "legend.handletextpad": 0.5,
        "legend.columnspacing": 1.3,
        "lines.linewidth": 1.3,
        "lines.markersize": 3.5,
    }

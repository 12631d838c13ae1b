"""The look of our figures, applied only while one is built or drawn."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib import rcParams
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_hex, to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, get_font_names

from complab.errors import InputError, excerpt, suggest
from complab.tables.columns import BASELINE_ARM

COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
GREY = "#6b6b6b"
CURRENT = "current"

Sheet = str | os.PathLike[str] | Mapping[str, Any]
"""What `matplotlib.style.use` takes: a style's name, a style file or rcParams."""
Style = Sequence[Sheet] | None
"""Sheets to lay over the paper look. None stands for the rcParams that are in force, whatever they are."""

_COLOURS = [sns.color_palette("colorblind").as_hex()[index] for index in (0, 3, 2, 4, 1, 9, 5, 6)]
_MARKERS = "osD^vPX"
_FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")
_FONT_SIZE = 7
_FONT_SIZES = {
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"), 7),
    **dict.fromkeys(("axes.labelsize", "axes.titlesize", "figure.labelsize"), 8),
}
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False}
"""Holds under every style: a name with a dollar sign or an underscore must not be typeset."""


@dataclass(frozen=True)
class Look:
    """Arms differ in marker as well as colour, so that they can be told apart in grey print."""

    colour: str
    marker: str


class PaperFigure(Figure):
    """A figure that is saved in the style that it was built in, fonts included."""

    def __init__(self, *args: Any, style: Style = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.style = style
        self.notes: list[str] = []
        """What the figure leaves out."""
        self.names: set[str] = set()
        """The labels of its lines."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with paper_style(self.style):
            super().savefig(*args, **kwargs)

    def draw(self, renderer: RendererBase) -> None:
        # A legend that the caller adds is made under their rcParams, which would typeset the names in it.
        for legend in filter(None, [*self.legends, *(axes.get_legend() for axes in self.axes)]):
            for text in legend.get_texts():
                if text.get_text() in self.names:
                    text.set(parse_math=False, usetex=False)
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot has made one."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=150)
        return image.getvalue()


def read_style(given: Sheet | Sequence[Sheet] | None) -> Style:
    """Check the `style` that a caller gave, and copy it, so that later changes do not reach the figure."""
    if given is rcParams or given == CURRENT:
        return None
    sheets: Sequence[Any] = [] if given is None else given if isinstance(given, list | tuple) else [given]
    for sheet in sheets:
        if not isinstance(sheet, str | os.PathLike | Mapping):
            raise InputError(f"`style` is a style's name or a dict of rcParams, not {excerpt(sheet)}.")
        try:
            with paper_style([sheet]):
                pass
        except OSError:
            fix = suggest(str(sheet), [CURRENT, "default", *matplotlib.style.available])
            raise InputError(
                f"`style`: matplotlib has no style or style file {excerpt(sheet)}. {fix}"
            ) from None
        except (KeyError, ValueError) as error:
            raise InputError(f"`style`: {error.args[0]}") from None
    return [dict(sheet) if isinstance(sheet, Mapping) else sheet for sheet in sheets]


@contextmanager
def paper_style(style: Style = ()) -> Iterator[None]:
    with matplotlib.rc_context():
        if style is not None:
            sheets: list[Any] = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in style]
            matplotlib.style.use(["default", _settings(), *sheets])
            # All text follows `font.size`, except where the sheets give a size of their own.
            scale = rcParams["font.size"] / _FONT_SIZE
            matplotlib.style.use([{key: size * scale for key, size in _FONT_SIZES.items()}, *sheets])
        matplotlib.style.use(_PLAIN_TEXT)
        yield


def arm_looks(arms: Iterable[str], style: Style = ()) -> dict[str, Look]:
    ordered = sorted(set(arms), key=lambda arm: (arm != BASELINE_ARM, arm))
    with paper_style(style):
        colours = [to_hex(colour) for colour in rcParams["axes.prop_cycle"].by_key().get("color", [ink()])]
    return {
        arm: Look(colours[index % len(colours)], _MARKERS[index % len(_MARKERS)])
        for index, arm in enumerate(ordered)
    }


def font_scale() -> float:
    """How many times larger than in the paper look the text of the style in force is."""
    sizes: dict[Any, int] = {key: _FONT_SIZES[key] for key in ("xtick.labelsize", "axes.labelsize")}
    return max(FontProperties(size=rcParams[key]).get_size() / size for key, size in sizes.items())


def ink() -> str:
    """The colour of lines that belong to no arm."""
    return to_hex(rcParams["text.color"])


def wash(on_white: str = "white") -> str:
    """A pale colour, shifted so that it is as faint on the style's background as it is on white."""
    *background, opacity = to_rgba(rcParams["axes.facecolor"])
    darkness = opacity * (1 - np.array(background))
    # The colour is taken as a layer that lets this share of the background through.
    through = min(to_rgb(on_white))
    return to_hex(tuple(np.array(to_rgb(on_white)) - through * darkness))


@cache
def _settings() -> dict[str, Any]:
    return {
        **sns.axes_style("ticks"),
        **sns.plotting_context("paper"),
        # DejaVu comes with matplotlib, so figures are the same on every machine.
        "font.family": ["DejaVu Sans", *sorted(set(_FALLBACK_FONTS) & set(get_font_names()))],
        "font.size": _FONT_SIZE,
        # Publishers refuse matplotlib's default, Type 3 fonts.
        "pdf.fonttype": 42,
        "ps.fonttype": 42,
        "svg.hashsalt": "complab",
        "savefig.dpi": 300,
        **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
        "axes.prop_cycle": f"cycler(color={_COLOURS})",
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

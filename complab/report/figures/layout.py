"""What all figures share: their style, panels, axes and legends, and saving them."""

import io
import math
import os
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib import rcParams, rcParamsDefault
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_hex, to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, get_font_names
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from complab.columns import BASELINE_ARM, SweepDetail
from complab.errors import InputError, excerpt, suggest
from complab.files import SIGNATURE
from complab.inputs.fields import format_count
from complab.report.wording import shorten
from complab.stats.estimates import Analysis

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
"""Settings that hold under every style: a name with a dollar sign or an underscore must not be typeset."""


@dataclass(frozen=True)
class Look:
    """An arm's colour and marker. With both, arms can be told apart in grey print."""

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
        """The labels of the figure's lines."""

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


# Panels, axes and legends

MAX_PANELS = 12
MAX_ARMS = 12

T = TypeVar("T")

_CHARACTERS_PER_INCH = 17
_LINE_INCHES = 0.15
_PANEL_INCHES = 2.1
"""The least width of a legible panel. A figure of a set size stacks its panels to keep it."""


def first(items: Sequence[T], limit: int, what: str, notes: list[str]) -> Sequence[T]:
    """At most `limit` items. Any cut goes into `notes`."""
    if len(items) > limit:
        notes.append(f"Showing the first {limit} of {len(items):,} {what}.")
    return items[:limit]


def spread(items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` evenly spaced items, with the first and the last."""
    return [items[round(index)] for index in np.linspace(0, len(items) - 1, min(len(items), limit))]


def panel_grid(
    count: int,
    x_label: str,
    y_label: str,
    is_crowded: bool = False,
    columns: int | None = None,
    style: Style = (),
) -> tuple[PaperFigure, list[Axes]]:
    """A figure and its panels. One fills a column of a paper; more, or a crowded one, fill the page."""
    fitting = max(1, int(rcParams["figure.figsize"][0] / _PANEL_INCHES)) if _size_is_set() else 3
    columns = columns or min(fitting, 1 if count <= 1 else 2 if count in (2, 4) else 3)
    rows = max(1, math.ceil(count / columns))
    width = COLUMN_INCHES if columns == 1 and not is_crowded else PAGE_INCHES
    figure = PaperFigure(layout="constrained", style=style)
    resize(figure, width, rows * (2.3 if columns < 3 else 1.9) * (1.4 if is_crowded else 1))
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[index]) for index in range(count)]
    for index, panel in enumerate(panels):
        panel.set_xlabel(x_label, visible=index + columns >= count)
        panel.set_ylabel(y_label, visible=index % columns == 0)
    return figure, panels


def _size_is_set() -> bool:
    return bool(rcParams["figure.figsize"] != rcParamsDefault["figure.figsize"])


def resize(figure: PaperFigure, width: float, height: float) -> None:
    """Size a figure for the paper look. It grows with a style's text, unless the style sets a size."""
    figure.set_size_inches(
        rcParams["figure.figsize"] if _size_is_set() else (width * font_scale(), height * font_scale())
    )


@contextmanager
def labelled(panel: Axes, label: str) -> Iterator[None]:
    """Label the first line drawn in the block, and give all else in it the label with an underscore in front.

    Legends skip such labels, so `legend()` lists each label once, and all marks can still be found by it.
    """
    before = set(panel.get_children())
    is_listed = any(artist.get_label() == label for artist in before)
    yield
    added = [artist for artist in panel.get_children() if artist not in before]
    for index, artist in enumerate(sorted(added, key=lambda artist: not isinstance(artist, Line2D))):
        artist.set_label(f"_{label}" if index or is_listed else label)
    if isinstance(panel.figure, PaperFigure):
        panel.figure.names.add(label)


def panel_inches(panel: Axes) -> float:
    """Roughly how wide a panel will be, before the layout is solved."""
    if not isinstance(panel.figure, PaperFigure):
        return max(1.0, panel.bbox.width / panel.figure.dpi / font_scale())
    grid = panel.get_gridspec()
    return panel.figure.figure.get_figwidth() / font_scale() / (grid.ncols if grid else 1) - 0.45


def set_title(panel: Axes, title: str, pad: float = 4) -> None:
    width = int(panel_inches(panel) * 13)
    panel.set_title(textwrap.fill(shorten(title, 2 * width), width), pad=pad * font_scale())


def log_range(counts: Collection[float], share: float, least: float = 1.5) -> tuple[float, float]:
    """Limits of a log axis, with margins of a `share` of its range or a factor of `least`."""
    margin = max(least, (max(counts) / min(counts)) ** share)
    return min(counts) / margin, max(counts) * margin


def dodges(count: int, most: float) -> list[float]:
    """Offsets in points, at `most` so far apart, that keep several arms' marks at one place visible."""
    return [(index - (count - 1) / 2) * min(most, 12 / count) for index in range(count)]


def accuracy_axis(panel: Axes, low: float = -0.04, high: float = 1.04) -> None:
    panel.set_ylim(low, high)
    panel.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])


def linear_count_axis(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda count, _: format_count(count)))


def target_style() -> dict[str, Any]:
    return {"color": ink(), "lw": 0.6, "ls": (0, (4, 2))}


def count_axis(axis: Axis, low: float, high: float, most: int = 6) -> None:
    """Label a log axis 1K, 10K, 100K, with steps between or left out as its range requires."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [step * 10.0**decade for decade in decades for step in steps]
        ticks = [tick for tick in ticks if max(low, 1) <= tick <= high and tick == int(tick)]
        if len(ticks) <= most:
            break
    axis.set_major_locator(FixedLocator(ticks[:: max(1, math.ceil(len(ticks) / most))]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))
    axis.set_minor_locator(NullLocator())


def finish(
    figure: PaperFigure, legend: Sequence[tuple[Artist, str]], notes: Sequence[str], about: str = ""
) -> PaperFigure:
    """Add the legend above, and the line `about` the runs and the notes below, each in room of its own."""
    width, height = figure.get_size_inches() / font_scale()
    room = int(width * _CHARACTERS_PER_INCH)
    if legend:
        height += _LINE_INCHES * (_add_legend(figure, legend, room, loc="outside upper center") + 0.5)
    figure.notes = list(dict.fromkeys(notes))
    if lines := textwrap.wrap(" ".join([about, *figure.notes]).strip(), room):
        figure.supxlabel("\n".join(lines), fontsize=7 * font_scale(), color=GREY)
        height += _LINE_INCHES * len(lines)
    resize(figure, width, height)
    return figure


def _add_legend(owner: Figure | Axes, legend: Sequence[tuple[Artist, str]], room: int, **options: Any) -> int:
    """Add a legend that is at most `room` characters wide, and return its number of rows."""
    labels = [shorten(label, 40) for _, label in legend]
    columns = _legend_columns(labels, room)
    # Set afterwards, because some versions of matplotlib drop a label that starts with an underscore.
    box = owner.legend([handle for handle, _ in legend], ["-"] * len(legend), ncols=columns, **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(label)
    # With these labels, restyling an arm's marks restyles its key as well.
    for key, (_, label) in zip(box.legend_handles, legend, strict=True):
        cast(Artist, key).set_label(f"_{label}")
    return math.ceil(len(labels) / columns)


def _legend_columns(labels: Sequence[str], room: int) -> int:
    handle_characters = 6
    for rows in range(1, len(labels)):
        columns = math.ceil(len(labels) / rows)
        widest = sorted(map(len, labels), reverse=True)[:columns]
        if sum(widest) + handle_characters * columns <= room:
            return columns
    return 1


class Canvas:
    """One figure of an analysis in the making: what it shows, and the legend and notes gathered so far."""

    figure: PaperFigure

    def __init__(
        self,
        analysis: Analysis,
        sweeps: Sequence[SweepDetail],
        families: Collection[str],
        style: Style,
        looks: dict[str, Look],
        given: list[Axes] | None = None,
    ) -> None:
        """`given` holds the caller's axes, to draw into in place of a new figure."""
        self.analysis, self.sweeps, self.families, self.style = analysis, sweeps, families, style
        self.looks, self.given = looks, given
        self.legend: list[tuple[Artist, str]] = []
        self.notes: list[str] = []

    def panels(self, contents: Iterable[T]) -> Sequence[T]:
        """The contents of as many panels as a figure holds."""
        return first(list(contents), MAX_PANELS, "panels", self.notes)

    def arms(self, present: Collection[str]) -> dict[str, Look]:
        """The looks of as many of these arms as a figure holds, the baseline first."""
        shown = first([arm for arm in self.looks if arm in present], MAX_ARMS, "arms", self.notes)
        return {arm: self.looks[arm] for arm in shown}

    def grid(self, count: int, x_label: str, y_label: str, **options: Any) -> list[Axes]:
        """Make the figure, and return its panels."""
        if self.given is None or not count:
            self.given = None
            self.figure, panels = panel_grid(count, x_label, y_label, style=self.style, **options)
            return panels
        if len(self.given) != count:
            raise InputError(
                f"`ax`: this figure has {count} panel{'s' * (count > 1)}, and got {len(self.given)} Axes. "
                "Give one for each, or narrow it with `families` or `arms`."
            )
        self.figure = cast(PaperFigure, self.given[0].figure.figure)
        for panel in self.given:
            panel.set(xlabel=x_label, ylabel=y_label)
        return self.given

    def finish(self, about: str) -> PaperFigure:
        """Add the legend, the line `about` the runs and the notes."""
        if self.given is None:
            return finish(self.figure, self.legend, self.notes, about) if self.figure.axes else self.figure
        # The margins of the caller's figure are theirs, so all of it goes under the first panel.
        panel = self.given[0]
        room = int((panel_inches(panel) + 0.45) * _CHARACTERS_PER_INCH)
        below = offset_copy(panel.transAxes, self.figure, 0, -26 * font_scale(), "points")
        _add_legend(
            panel,
            self.legend,
            room,
            title=textwrap.fill(" ".join([about, *dict.fromkeys(self.notes)]), room),
            title_fontsize=6 * font_scale(),
            fontsize=6 * font_scale(),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=below,
            frameon=False,
        )
        return self.figure

    def key(self, label: str, look: Look | None = None, **line: Any) -> None:
        """Add a line to the legend, in an arm's look or else in ink."""
        plain = {"color": look.colour, "marker": look.marker, "mew": 0} if look else {"color": ink()}
        self.legend.append((Line2D([], [], **plain | line), label))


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

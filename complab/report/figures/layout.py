"""What our figures share: a grid of panels, a log axis of counts, a legend and a note on omissions."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar, cast

import numpy as np
from matplotlib import rcParams, rcParamsDefault
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from complab.inputs.counts import format_count
from complab.report.figures.style import COLUMN_INCHES, GREY, PAGE_INCHES, PaperFigure, Style, font_scale
from complab.report.wording import shorten

MAX_PANELS = 12
MAX_ARMS = 12

T = TypeVar("T")

_CHARACTERS_PER_INCH = 17
_LINE_INCHES = 0.15


def first(items: Sequence[T], limit: int, what: str, notes: list[str]) -> Sequence[T]:
    """At most `limit` items. Any cut goes into `notes`."""
    if len(items) > limit:
        notes.append(f"Showing the first {limit} of {len(items):,} {what}.")
    return items[:limit]


def spread(count: int, limit: int) -> list[int]:
    """At most `limit` indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()


def panel_grid(
    count: int,
    x_label: str,
    y_label: str,
    is_crowded: bool = False,
    columns: int | None = None,
    style: Style = (),
) -> tuple[PaperFigure, list[Axes]]:
    """One panel fills a column of a paper; more, or a crowded one, fill the page's width."""
    columns = columns or (1 if count <= 1 else 2 if count in (2, 4) else 3)
    rows = max(1, math.ceil(count / columns))
    width = COLUMN_INCHES if columns == 1 and not is_crowded else PAGE_INCHES
    figure = PaperFigure(layout="constrained", style=style)
    resize(figure, width, rows * (2.3 if columns < 3 else 1.9) * (1.4 if is_crowded else 1))
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[index]) for index in range(count)]
    for index, panel in enumerate(panels):
        panel.set_xlabel(x_label, visible=index + columns >= count)
        panel.set_ylabel(y_label, visible=index % columns == 0)
    if not count:
        figure.text(0.5, 0.5, "Nothing to draw", ha="center", color=GREY)
    return figure, panels


def resize(figure: PaperFigure, width: float, height: float) -> None:
    """Sizes in this package are for the paper look. They grow with a style's text, unless it sets a size."""
    is_set = rcParams["figure.figsize"] != rcParamsDefault["figure.figsize"]
    figure.set_size_inches(
        rcParams["figure.figsize"] if is_set else (width * font_scale(), height * font_scale())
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
    cast(PaperFigure, panel.figure).names.add(label)


def panel_inches(panel: Axes) -> float:
    """Roughly how wide a panel will be, before the layout is solved."""
    grid = panel.get_gridspec()
    return panel.figure.figure.get_figwidth() / font_scale() / (grid.ncols if grid else 1) - 0.45


def set_title(panel: Axes, title: str, pad: float = 4) -> None:
    width = int(panel_inches(panel) * 13)
    panel.set_title(textwrap.fill(shorten(title, 2 * width), width), pad=pad * font_scale())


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


def finish(figure: PaperFigure, legend: Sequence[tuple[Artist, str]], notes: Sequence[str]) -> PaperFigure:
    """Add the legend above and the notes below, each in room of its own."""
    width, height = figure.get_size_inches() / font_scale()
    room = int(width * _CHARACTERS_PER_INCH)
    if legend:
        labels = [shorten(label, 40) for _, label in legend]
        columns = _legend_columns(labels, room)
        # Set afterwards, because some versions of matplotlib drop a label that starts with an underscore.
        box = figure.legend(
            [handle for handle, _ in legend], ["-"] * len(legend), loc="outside upper center", ncols=columns
        )
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set_text(label)
        # With these labels, restyling an arm's marks restyles its key as well.
        for key, (_, label) in zip(box.legend_handles, legend, strict=True):
            cast(Artist, key).set_label(f"_{label}")
        height += _LINE_INCHES * (math.ceil(len(labels) / columns) + 0.5)
    figure.notes = list(dict.fromkeys(notes))
    if notes:
        lines = textwrap.wrap(" ".join(figure.notes), room)
        figure.supxlabel("\n".join(lines), fontsize=7 * font_scale(), color=GREY)
        height += _LINE_INCHES * len(lines)
    resize(figure, width, height)
    return figure


def _legend_columns(labels: Sequence[str], room: int) -> int:
    handle_characters = 6
    for rows in range(1, len(labels)):
        columns = math.ceil(len(labels) / rows)
        widest = sorted(map(len, labels), reverse=True)[:columns]
        if sum(widest) + handle_characters * columns <= room:
            return columns
    return 1

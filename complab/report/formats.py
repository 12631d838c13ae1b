"""Tables and analyses for LaTeX, Markdown, HTML and the terminal. In each, a user's names stay text."""

import re
from collections.abc import Sequence
from functools import lru_cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from complab.files import SIGNATURE
from complab.report import wording
from complab.report.arms import comparison_sentences
from complab.report.tables import Table, build_tables
from complab.stats.estimates import Analysis

TEMPLATES = Environment(
    loader=PackageLoader("complab.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, TeX would read `[` or `*` as an argument of the `\\` before it.
    "[": "{[}",
    "*": "{*}",
}
_MARKDOWN = {
    **{character: f"\\{character}" for character in "\\`*_[]|$~"},
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
}


def to_latex(table: Table) -> str:
    """A `tabular` without a float around it, so that the paper decides on place and caption."""
    alignment = "l" * table.label_columns + "r" * (len(table.header) - table.label_columns)
    header, *rows = (_latex_row(row, table.label_columns) for row in (table.header, *table.rows))
    lines = [
        f"% {SIGNATURE}. Needs \\usepackage{{booktabs}}.",
        f"% {table.caption}",
        f"\\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def to_markdown(table: Table) -> str:
    rule = [":--" if column < table.label_columns else "--:" for column in range(len(table.header))]
    header, *rows = ([_markdown_text(cell) for cell in row] for row in (table.header, *table.rows))
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([f"<!-- {SIGNATURE} -->", "", *lines, "", _markdown_text(table.caption)]) + "\n"


def _latex_row(row: Sequence[str], labels: int) -> str:
    cells = [_latex_text(cell) for cell in row]
    # TeX would print a minus sign as a hyphen.
    numbers = [re.sub(r"(?<!\w)-(?=\d)", "$-$", cell) for cell in cells[labels:]]
    return " & ".join([*cells[:labels], *numbers]) + r" \\"


@lru_cache(4096)  # most cells of a long table repeat
def _latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    # TeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", escaped)


@lru_cache(4096)
def _markdown_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_MARKDOWN))


MAX_ROWS = 30
MAX_WARNINGS = 6


def print_analysis(analysis: Analysis, console: Console) -> None:
    """The arms compared, the tables, the warnings and last, where the eye lands, the verdicts."""
    _print_sentences(console, comparison_sentences(analysis))
    tables = build_tables(analysis, brief=True)
    for table in tables:
        if table.name != "verdicts":
            _print_table(console, table)
    _print_warnings(console, wording.warnings_by_place(analysis))
    for table in tables:
        if table.name == "verdicts":
            _print_table(console, table)
    _print_sentences(console, wording.step_trends(analysis))
    console.print(Text(wording.headline(analysis), style="bold"))


def _print_sentences(console: Console, sentences: list[tuple[str, str]]) -> None:
    for place, sentence in sentences[:MAX_WARNINGS]:
        console.print(Text.assemble((f"{place}: ", "bold"), sentence))
    _print_left_out(console, len(sentences) - MAX_WARNINGS, "sentence")
    if sentences:
        console.line()


def _print_table(console: Console, table: Table) -> None:
    console.print(Text(table.title, style="bold"))
    # Whole words in the header can push a table past the edge, and cropping would cut digits off.
    console.print(_grid(table, console.width), crop=False)
    _print_left_out(console, len(table.rows) - MAX_ROWS, "row")
    console.print(Text(table.caption, style="dim"))
    console.line()


def _print_warnings(console: Console, warnings: list[tuple[str, str]]) -> None:
    if not warnings:
        return
    console.print(Text("Warnings", style="bold yellow"))
    bullets = RichTable.grid(padding=(0, 1))
    bullets.add_column(width=1)
    bullets.add_column(overflow="fold")
    for place, warning in warnings[:MAX_WARNINGS]:
        bullets.add_row("-", Text.assemble((f"{place}: " if place else "", "bold"), warning))
    console.print(bullets)
    _print_left_out(console, len(warnings) - MAX_WARNINGS, "warning")
    console.line()


def _grid(table: Table, width: int) -> RichTable:
    rows = table.rows[:MAX_ROWS]
    columns = zip(table.header, *rows, strict=True)
    if sum(max(map(cell_len, column)) + 2 for column in columns) - 2 > width:
        # Put each interval on a line of its own, so that folding does not break it in the middle.
        split = table.label_columns
        rows = [(*row[:split], *(cell.replace(" (", "\n(") for cell in row[split:])) for row in rows]
    words = (" ".join(column).split() for column in zip(table.header, *rows, strict=True))
    words_fit = sum(max(map(cell_len, column), default=0) + 2 for column in words) - 2 <= width
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column, name in enumerate(table.header):
        # Cells fold onto more lines when room is short, so that nothing is ever cut.
        is_label = column < table.label_columns
        whole_words = None if is_label else max(map(len, name.split()), default=0)
        # Rich narrows the widest column first, so it would split a name while other cells have spaces.
        is_name = words_fit and all(" " not in row[column] for row in (table.header, *rows))
        justify: JustifyMethod = "left" if is_label else "right"
        grid.add_column(Text(name), justify=justify, overflow="fold", min_width=whole_words, no_wrap=is_name)
    for row in rows:
        grid.add_row(*map(Text, row))
    return grid


def _print_left_out(console: Console, count: int, what: str) -> None:
    if count > 0:
        console.print(
            Text(
                f"... and {count:,} more {what}{'s' * (count > 1)}. See the report or the JSON.",
                style="yellow",
            )
        )

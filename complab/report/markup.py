"""Tables as LaTeX and Markdown, and the HTML templates. In all of them a user's names stay text."""

import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from complab.report.tables import Table
from complab.storage.outputs import SIGNATURE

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


def _latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    # TeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", escaped)


def _markdown_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_MARKDOWN))

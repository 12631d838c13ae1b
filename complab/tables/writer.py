"""Writing a results table that `read_table` gives back unchanged."""

import csv
import io
import re

import pandas as pd
from pandas.api.types import is_numeric_dtype

from complab.columns import FORMAT_VERSION, VERSION_COLUMN
from complab.tables.cells import as_text

# Text that already looks guarded is guarded again, so that removing one apostrophe always restores it.
_RISKY = re.compile(r"'*(\s*[=+\-@]|\t)")


def guard(text: str) -> str:
    """Keep text from running as a formula in a spreadsheet."""
    return f"'{text}" if _RISKY.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _RISKY.match(text) else text


def to_csv(table: pd.DataFrame) -> str:
    """The table as CSV, with the format's version and no cell that a spreadsheet would run."""
    columns = {
        guard(str(name)): as_text(column) if is_numeric_dtype(column) else list(map(guard, as_text(column)))
        for name, column in table.items()
    }
    columns[VERSION_COLUMN] = [str(FORMAT_VERSION)] * len(table)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue()

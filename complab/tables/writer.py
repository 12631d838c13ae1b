"""Writing a results table that `read_table` gives back unchanged."""

import csv
import io
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from complab.errors import InputError
from complab.storage.files import write_atomically
from complab.tables.cells import as_text
from complab.tables.columns import FORMAT_VERSION
from complab.tables.formulas import guard
from complab.tables.sources import VERSION_COLUMN


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV in one step, with the format's version and no cell that a spreadsheet would run."""
    columns = {
        guard(str(name)): as_text(column) if is_numeric_dtype(column) else list(map(guard, as_text(column)))
        for name, column in table.items()
    }
    columns[VERSION_COLUMN] = [str(FORMAT_VERSION)] * len(table)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    try:
        write_atomically(path, text.getvalue())
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None

import pytest

from complab.tables.layout import Layout
from complab.tables.reader import read_table


@pytest.fixture
def read(tmp_path):
    """Reads a table from its lines."""

    def read(*lines, **layout):
        path = tmp_path / "runs.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return read_table(path, Layout(**layout))

    return read

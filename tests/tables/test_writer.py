import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from complab.errors import InputError
from complab.tables.reader import read_table
from complab.tables.writer import to_csv

NAMES = st.text("=+-@'\",;x1é", min_size=1, max_size=4)
ROWS = st.fixed_dictionaries(
    {
        "family": NAMES,
        "task": NAMES,
        "role": st.just("composed"),
        "arm": NAMES,
        "budget": st.integers(1, 2**62),
        "accuracy": st.floats(0, 1),
        "status": st.sampled_from(["done", "diverged", "failed"]),
        "improving": st.sampled_from([True, False, None]),
        "axis.rate": st.none() | st.floats(-1e30, 1e30),
        "mixed.part": st.none() | st.floats(0, 1),
        "=note": st.none() | st.text("=-' \t\r\n\",0.x", max_size=5),
        "loss": st.floats(),
    }
)


@settings(max_examples=30)
@given(rows=st.lists(ROWS, min_size=1, max_size=4))
def test_a_table_comes_back_exactly_and_holds_no_formula(tmp_path_factory, rows):
    # An empty cell below a filled one would be taken for a merged cell.
    rows = sorted(rows, key=lambda row: row["axis.rate"] is not None)
    table = read_table(pd.DataFrame(rows).assign(seed=range(-1, len(rows) - 1)))
    path = tmp_path_factory.mktemp("round-trip") / "results.csv"
    path.write_bytes(to_csv(table).encode())
    pd.testing.assert_frame_equal(read_table(path), table, check_exact=True)
    with path.open(encoding="utf-8", newline="") as file:
        written = list(csv.DictReader(file))
    texts = [*written[0], *(row[name] for row in written for name in ("family", "task", "arm"))]
    assert not [text for text in texts if text.startswith(tuple("=+-@"))]
    assert {row["format_version"] for row in written} == {"1"}


def test_a_newer_format_is_refused(read):
    with pytest.raises(InputError, match="has format 2, and this complab reads up to 1"):
        read("task,budget,accuracy,format_version", "pen,8,0.5,2")

import io
from pathlib import Path

import pytest
from rich.console import Console

import complab
from complab.report.formats import print_analysis

RUNS = Path(__file__).parents[2] / "analysis" / "results" / "polynomial-pretrained.csv"


@pytest.mark.parametrize("width", [76, 80, 120])
def test_a_narrow_terminal_cuts_no_digit_off(width):
    analysis, shown = complab.analyze(RUNS), io.StringIO()
    print_analysis(analysis, Console(file=shown, width=width))
    assert f" {analysis.table['longest_context'].astype(float).max():.0f}\n" in shown.getvalue()

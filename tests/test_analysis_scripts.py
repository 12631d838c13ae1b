import csv
import re
import runpy
from pathlib import Path

import pytest
from matplotlib.image import imread

import complab
from tests.stats.tables import step, table

FOLDER = Path(__file__).parents[1] / "analysis"
SCRIPTS = sorted(FOLDER.glob("*.py"))
MAINS = {path.stem: runpy.run_path(str(path))["main"] for path in SCRIPTS}


@pytest.fixture
def results(tmp_path):
    rows = table(
        *(step("whole", 300 * n**2, seeds=3, **{"axis.n": n}) for n in (1, 2, 4)),
        step("whole", 1e9, arm="slow, steady", **{"axis.n": 1}),
    )
    rows.assign(budget_tokens=3 * rows["budget"]).to_csv(tmp_path / "results.csv", index=False)
    return str(tmp_path / "results.csv")


def test_redraw_writes_a_figure_of_the_chosen_width(results, tmp_path):
    MAINS["redraw"]([results, "--out", str(tmp_path / "a.png"), "--figure", "scaling", "--inches", "4"])
    assert imread(tmp_path / "a.png").shape[1] == 4 * 300


def test_compare_arms_keeps_a_bound_a_bound(results, capsys):
    MAINS["compare_arms"]([results])
    samples, tokens, gain = csv.DictReader(capsys.readouterr().out.splitlines())
    (pair,) = complab.analyze(results).comparisons
    assert (samples["arm"], samples["value"], samples["high"]) == ("slow, steady", "", "")
    assert float(samples["low"]) == pytest.approx(pair.ratio.low, rel=0.01)
    assert tokens == samples | {"unit": "tokens"}
    assert float(gain["high"]) == pytest.approx(pair.accuracy_gain.high, rel=0.01)


def test_scaling_finds_the_exponent(results, capsys):
    MAINS["scaling"]([results])
    assert float(re.search(r"n\^k: k (\S+) ", capsys.readouterr().out)[1]) == pytest.approx(2, abs=0.2)


def test_the_scripts_use_only_public_names():
    code = "".join(path.read_text() for path in FOLDER.rglob("*.py"))
    assert {"analyze"} <= set(re.findall(r"\bcomplab\.(\w+)", code)) <= set(complab.__all__)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_explains_a_bad_source(script, tmp_path, capsys):
    more = ["--out", str(tmp_path / "a.pdf")] if script.stem == "redraw" else []
    with pytest.raises(SystemExit, match="2"):
        MAINS[script.stem]([str(tmp_path / "absent.csv"), *more])
    assert "absent.csv" in capsys.readouterr().err

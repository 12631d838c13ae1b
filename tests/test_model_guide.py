"""The guide to comparing a model with LLaMA, run from its own code blocks with tiny runs."""

import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt

import complab
from complab.config import tuning

GUIDE = (Path(__file__).parents[1] / "docs" / "own-models.md").read_text()
TINY = {
    "train.max_steps": 2,
    "data": {"validation_size": 8, "test_size": 8},
    "search": {"low": 8, "high": 16, "max_runs": 2},
}


def test_the_guide_leads_from_an_experiment_file_to_a_figure_of_two_tuned_models(tmp_path, monkeypatch):
    model, experiment, commands, drawing = re.findall(r"^```\w+\n(.*?)^```", GUIDE, re.S | re.M)[:4]
    monkeypatch.chdir(tmp_path)
    for name, text in {"recurrent.py": model, "recurrent.yaml": experiment, "draw.py": drawing}.items():
        Path(name).write_text(text)
    assert f"gets {tuning.ROUNDS * len(tuning.SHORTLIST)} [tuning trials]" in GUIDE
    monkeypatch.setattr(tuning, "SHORTLIST", tuning.SHORTLIST[:2])
    _, verb, file = shlex.split(commands.splitlines()[-1], comments=True)
    getattr(complab, verb)(file, settings=TINY, device="cpu", workers=1, quiet=True)
    with plt.rc_context():
        names = runpy.run_path("draw.py")
    plt.close(names["figure"])

    analysis = names["analysis"]
    assert [part.tuning_trials for part in analysis.requirements] == [2 * tuning.ROUNDS] * 4
    assert all(45_000 < part.parameters < 55_000 for part in analysis.requirements)
    assert {part.setup["model"] for part in analysis.requirements if part.arm == "gru"} == {"Recurrent"}
    assert {(pair.arm, pair.baseline) for pair in analysis.comparisons} == {("gru", "llama")}
    for panel, arm in zip(names["panels"], ("llama", "gru"), strict=True):
        assert panel.get_legend_handles_labels()[1] == [f"sse ({arm})", arm]
        assert "within 2 steps" in panel.get_legend().get_title().get_text()
    assert Path("recurrent.pdf").read_bytes().startswith(b"%PDF")

"""Users' own models and optimisers, starting from the example in the docs."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import complab
from complab import InputError, api
from complab.config.document import parse_yaml
from complab.jobs import implementation_of
from complab.models.weights import load_tensors
from tests.cluster.sweeps import assert_within_rounding, runs, train
from tests.commands import call, refusal
from tests.specs import TINY, spec_of, study_of, train_here

MINE = Path(__file__).with_name("mine.py")
PAGE = (Path(__file__).parents[2] / "docs" / "own-models.md").read_text()
SOURCE, EXPERIMENT = (re.search(f"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("python", "yaml"))


def own(name, **args):
    return {"class": f"{MINE}:{name}", "args": args}


def test_the_guide_counts_its_tuning_trials(tmp_path, monkeypatch):
    assert len(SOURCE.splitlines()) <= 25
    monkeypatch.chdir(tmp_path)
    Path("recurrent.py").write_text(SOURCE)
    Path("recurrent.yaml").write_text(EXPERIMENT)
    assert complab.dry_run("recurrent.yaml", executor="slurm")["trials"] == 4 * 24
    lists = textwrap.dedent(re.search("  ```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert complab.dry_run("recurrent.yaml", settings=parse_yaml(lists, ""), executor="slurm")["trials"] == 64


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"model": own("Recurrent", bidirectional=True)},
            "Recurrent is not causal: its logits depend on later",
        ),
        ({"model": own("Recurrent", batch_first=False)}, "Recurrent is not causal: it mixes the samples"),
        ({"model": own("Masked", bidirectional=True)}, "Masked is not causal"),
        ({"model": own("UnmaskedInTraining")}, r"is not causal in `train\(\)` mode"),
        ({"model": own("Probabilities")}, "Leave out the softmax"),
        ({"model": own("Listed")}, "weights outside its `state_dict`"),
        ({"model": own("Seeded")}, "sets torch's seed"),
        ({"model": {"class": torch.nn.ReLU()}}, "give the class itself"),
        ({"arms.a.model": "lstm", "axes": {"model.positions": ["rope", "none"]}}, "does not change arm a"),
        (
            {"arms.a.train.optimizer": own("Counting", lr=1), "axes": {"train.learning_rate": [1, 2]}},
            "mislabel",
        ),
        ({"model": own("Gated")}, "Gated is not causal"),
        ({"model": own("Scaled")}, "Scaled is not causal: its logits depend on how many"),
        ({"model": own("Noisy")}, "Noisy gives other logits for the same tokens"),
        ({"model": own("Paired")}, "Paired returns a tuple"),
        ({"model": own("Short")}, r"mine.py, line \d+: Short on the \d+ tokens that decoding may reach"),
        ({"model": own("Counting")}, "Counting is not a `torch.nn.Module`"),
        ({"model": own("Recurent")}, "Did you mean 'Recurrent'"),
        ({"model": own("Recurrent", hiden=3)}, "unexpected keyword argument 'hiden'"),
        (
            {"model": own("Recurrent") | {"width": 8}},
            "model.width: does not apply to a model given by `class`",
        ),
        ({"model": own("Recurrent") | {"aux_heads": True}}, "model.aux_heads: does not apply"),
        ({"model": {"class": "absent.py:A"}}, "absent.py: cannot be read"),
        ({"model": {"class": "absent_package:A"}}, "No module named 'absent_package'"),
        ({"model": {"class": "Recurrent"}}, "Write `file.py:Class`"),
        ({"model": "mine.py:Recurrent"}, "For your own model write"),
        ({"model.args.hidden": 4}, "model.args: does not apply to LLaMA"),
        ({"model": {"architecture": "lstm", "heads": 2}}, "model.heads: does not apply to the LSTM"),
        ({"train.optimizer": own("Forgetful")}, "Forgetful takes another step after a checkpoint"),
        ({"train.learning_rate": None}, "only an optimiser given by `class` can do without"),
        ({"train.optimizer": "sgd"}, "must be 'adamw', 'muon' or like"),
        ({"train.optimizer": {"class": "torch.optim:LBFGS"}}, "LBFGS failed with .*closure"),
        ({"train.optimizer": {"class": "torch.nn:GRU"}}, "GRU is not a `torch.optim.Optimizer`"),
        ({"train.optimizer": own("Counting"), "train.weight_decay": 0.1}, "Counting has no weight decay"),
        ({"train.optimizer": own("Counting", lr=1), "train.learning_rate": 2}, "sets it too"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.prepare(TINY | {"measure_subtasks": False}, tmp_path, settings, {"device": "cpu"})


def test_a_model_that_starts_to_look_ahead_gets_no_accuracy(tmp_path):
    with pytest.raises(InputError, match="Late is not causal"):
        train_here(spec_of(model=own("Late")), tmp_path)


def test_run_ids_follow_the_source_and_the_args_but_not_the_path(tmp_path, monkeypatch):
    def run_id(folder, helper="SIZE = 1", **args):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own_helper.py").write_text(helper)
        (tmp_path / folder / "m.py").write_text(f"import own_helper\n{SOURCE}")
        return spec_of(model={"class": f"{tmp_path / folder}/m.py:Recurrent", "args": args}).id

    assert run_id("a") == run_id("b") not in (run_id("c", "SIZE = 2"), run_id("d", hidden=8))
    monkeypatch.syspath_prepend(tmp_path)
    ids = set()
    for size in ("1", "22"):
        (tmp_path / "own_far_helper.py").write_text(f"SIZE = {size}")
        ids.add(run_id(size, "def later():\n    from own_far_helper import SIZE"))
        (tmp_path / "own_module.py").write_text(f"import own_far_helper\n{SOURCE}")
        ids.add(spec_of(model={"class": "own_module:Recurrent"}).id)
    assert len(ids) == 4


def test_a_lazily_exported_class_is_found_and_run_ids_follow_its_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_front.py").write_text(
        "def __getattr__(name):\n    return getattr(__import__('own_back'), name)"
    )
    ids = set()
    for hidden in ("=64", "=8"):
        (tmp_path / "own_back.py").write_text(SOURCE.replace("=64", hidden))
        ids.add(spec_of(model={"class": "own_front:Recurrent"}).id)
    assert len(ids) == 2
    with pytest.raises(InputError, match="own_front has no class 'Absent'"):
        spec_of(model={"class": "own_front:Absent"})


def test_arms_and_axes_change_single_args_and_can_go_back_to_llama():
    arms = {"gru": {"model": {"args": {"batch_first": True}}}, "llama": {"model": "50k"}}
    axes = {"arms.gru.model.args.hidden": [4, 8], "arms.gru.model.args.bidirectional": [False]}
    study = study_of(model=own("Recurrent", hidden=2), arms=arms, axes=axes, measure_subtasks=False)
    models = [curve.template.model for curve in study.curves]
    assert [m.args for m in models[::2]] == [
        {"hidden": n, "batch_first": True, "bidirectional": False} for n in (4, 8)
    ]
    assert {(m.class_, m.width, m.qk_norm) for m in models[1::2]} == {(None, 48, True)}


def test_an_arm_keeps_the_args_of_the_same_class_and_not_the_rate_of_another_optimizer():
    top = {"model": own("Recurrent", hidden=2), "train": {"optimizer": own("Counting", lr=0.5)}}
    arm = {"model": {"class": f"{MINE.parent}/../models/mine.py:Recurrent"}, "train": {"optimizer": "adamw"}}
    plain, changed = spec_of(**top), spec_of(**top, arms={"a": arm})
    assert (plain.train.learning_rate, changed.train.learning_rate) == (0.5, 0.003)
    assert changed.model == plain.model


@pytest.mark.parametrize("name", ["Recurrent", "Padded"])
def test_a_stage_hands_on_its_weights_token_by_token(tmp_path, name):
    frozen = {"learning_rate": 1e-20, "muon_learning_rate": 1e-20}
    arm = {"task": "sse", "start_from": {"task": "hss", "budget": 32}, "train": frozen}
    spec = spec_of(model=own(name), arms={"tuned": arm})
    implementation_of(spec).check(spec, 20)
    first, second = (complab.load(train_here(run, tmp_path)[1].path) for run in (spec.start_from, spec))
    rows = [second.tokenizer.pieces.index(piece) for piece in first.tokenizer.pieces]
    assert type(second.module).__name__ == name and rows != [*range(len(rows))]
    for layer in ("embedding", "head"):
        ours, theirs = (run.module.get_parameter(f"{layer}.weight") for run in (second, first))
        assert_close(ours[rows], theirs[: len(rows)])


def test_eval_scores_it_and_says_when_its_source_has_changed(tmp_path):
    (tmp_path / "m.py").write_text(SOURCE)
    result, folder = train_here(spec_of(model={"class": f"{tmp_path}/m.py:Recurrent"}), tmp_path)
    assert json.loads(call("eval", folder.path, "--json").stdout)["rows"][0]["accuracy"] == result.accuracy
    assert "Use `complab.load`" in refusal(call("export", folder.path))
    (tmp_path / "m.py").write_text(SOURCE + "UNUSED = 1\n")
    with pytest.warns(UserWarning, match="its model's source has changed"):
        complab.load(folder.path)
    (tmp_path / "m.py").write_text(SOURCE.replace("=64", "=32"))
    assert "do not fit the model's class" in refusal(call("eval", folder.path))


def test_torchs_adamw_as_a_class_follows_the_schedule_and_matches_the_built_in_one(tmp_path):
    theirs = {"class": "torch.optim:AdamW", "args": {"lr": 0.01, "betas": [0.9, 0.95]}}
    both = [{"train.optimizer": "adamw", "train.learning_rate": 0.01}, {"train.optimizer": theirs}]
    folders = [train_here(spec_of(one | {"train.weight_decay": 0.5}), tmp_path)[1] for one in both]
    assert_close(*(load_tensors(folder.weights)[0] for folder in folders), atol=2e-5, rtol=0)


def test_two_ranks_train_it_as_one_process_does(tmp_path):
    (tmp_path / "m.py").write_text(MINE.read_text().replace("Dropout(0.2)", "Dropout(0)"))
    experiment = TINY | {"model": {"class": f"{tmp_path}/m.py:Recurrent"}, "measure_subtasks": False}
    assert train(experiment, tmp_path / "two", devices_per_run=2, micro_batch=2)[0].failures == 0
    train_here(runs(tmp_path / "two")[0].read_spec(), tmp_path / "one")
    assert_within_rounding(runs(tmp_path / "two")[0], tmp_path / "one", tolerance=1e-4)


CELLS = [
    SOURCE,
    """
import complab
import numpy as np
import re
from dataclasses import dataclass

@dataclass
class Rules:
    step: int
    digit: re.Pattern

DIGITS, tokens = {*"0123456789"}, object()
RULES = {"flip": Rules(np.int64(-1), re.compile("[0-9]")), "join": (str, np.arange(2.0), float("inf"))}

def flipped(body):
    assert callable(open)
    return "".join(RULES["flip"].digit.findall(body))[:: RULES["flip"].step]

class Base(complab.Task):
    length: complab.Span = (4, 5)

    def generate(self, rng):
        tokens = rng.choices(sorted(DIGITS), k=rng.randint(*self.length))
        return "".join(tokens), flipped("".join(tokens))
""",
    """
class Flip(Base):
    name = "flip"
""",
    """
small = {"train": {"steps": 2}, "data": {"validation_size": 9, "test_size": 9}, "budgets": [8], "seeds": 1}
experiment = small | {"family": complab.Family("f", Flip, []), "model": {"class": Recurrent}}
table = complab.run(experiment, "out", quiet=True).table
assert table.status.item() == "done"
assert len(complab.load(f"out/runs/{table.run_id.item()}").predict(["1234"], max_tokens=3)) == 1
""",
]
NOTEBOOK = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {CELLS!r}:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_a_family_and_a_model_from_notebook_cells_train_and_a_script_reuses_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    (tmp_path / "script.py").write_text("\n".join(CELLS))
    for arguments in (["-c", NOTEBOOK], ["script.py"]):
        called = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert called.returncode == 0, called.stdout + called.stderr
    assert len([*tmp_path.glob("out/runs/*")]) == 1


def test_a_variable_that_workers_cannot_be_given_is_named(tmp_path):
    table = torch.zeros(3)

    class Local(torch.nn.Module):
        def forward(self, tokens):
            return table[tokens]

    with pytest.raises(InputError, match="your code uses `table`"):
        complab.run(TINY | {"model": Local}, tmp_path)


def test_a_class_that_no_longer_matches_its_source_is_refused(tmp_path):
    class Local(torch.nn.Module):
        hidden = 8

    Local.hidden = 64
    with pytest.raises(InputError, match="`hidden` of `Local` is not what its source gives"):
        complab.run(TINY | {"model": Local}, tmp_path)

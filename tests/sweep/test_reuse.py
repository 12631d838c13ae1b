"""A finished run is reused exactly while training it again would give the same result."""

import contextlib
import io
import json
import shutil
import sys
import threading
import warnings

import pytest
from rich.console import Console

import complab
from complab import api
from complab.data.leakage import Seen
from complab.data.named_tests import problems_of
from complab.data.run_data import check_unchanged
from complab.inputs.user_code import code_digest, source_digest
from complab.jobs import implementation_of
from complab.storage.runs import RunFolder
from complab.sweep.driver import Driver
from complab.sweep.executors.worker import Worker
from complab.sweep.folder import SweepFolder
from complab.sweep.progress import Display
from complab.sweep.reuse import Reuse
from complab.tasks.hss import HighestSubsequenceSum
from complab.training import schedule, trainer
from tests.commands import call
from tests.specs import TINY, spec_of, study_of, train_here, untimed

FAMILY = """
import json, pathlib, complab
import reuse_helper
SETTINGS = json.loads((pathlib.Path(__file__).parent / "settings.json").read_text())

class Words(complab.Task):
    name = "words"
    length: complab.Span = (6, 6)

    def pieces(self):
        return [*"abcdefgh"]

    def generate(self, rng):
        body = "".join(rng.choices("abcdefgh", k=rng.randint(*self.length)))
        return body, SETTINGS.get(body, reuse_helper.answer(body))

    @classmethod
    def steps(cls, body):
        return [SETTINGS.get("steps of " + body, body[0])]

family = complab.Family("words", composed=Words, subtasks=[])
"""
SCORED = FAMILY.replace(
    "\nfamily =",
    """
    def is_right(self, body, answer, written):
        if [body, written] == SETTINGS.get("also right"):
            return True
        return sum(a == b for a, b in zip(answer, written)) >= SETTINGS.get("agreeing", 1)

family =""",
)
MODEL = """
import json, pathlib
from torch import nn

class Net(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.gain = json.loads((pathlib.Path(__file__).parent / "settings.json").read_text()).get("gain", 1)
        self.embed, self.head = nn.Embedding(vocabulary, 8), nn.Linear(8, vocabulary)

    def forward(self, tokens):
        return self.head(self.gain * self.embed(tokens).cumsum(1))
"""


class InProcess:
    """An executor that trains here, which spares each sweep the start of a worker."""

    queues = False

    def __init__(self, interrupt=False):
        self.ended, self.interrupt = [], interrupt
        self.worker = Worker(threading.Event(), self.ended.append)

    def submit(self, folder, runtime, after=None):
        if self.interrupt:
            raise KeyboardInterrupt
        self.worker.add(folder, runtime)
        while self.worker.busy:
            self.worker.advance()

    def wait(self, seconds):
        ended, self.ended[:] = [*self.ended], []
        return ended

    def room(self):
        return True

    def speculative_room(self):
        return 0

    def holds(self, run_id):
        return False

    def active(self):
        return set()

    def hand_over(self):
        pass


class Project:
    def __init__(self, root):
        self.root, self.out = root, root / "sweeps/words"
        self.experiment = TINY | {"family": "words.py"}

    def write(self, name, content):
        (self.root / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def run(self, interrupt=False, failures=0, **changes):
        """Returns the run ids, and what the sweep said."""
        self.write("words.yaml", self.experiment | changes)
        plan, _ = api.prepare(self.root / "words.yaml", self.out, {}, {"compile": "off", "workers": 1})
        self.out.mkdir(parents=True, exist_ok=True)
        folder, said = SweepFolder(self.out), io.StringIO()
        driver = Driver(plan, folder, InProcess(interrupt), Display(Console(file=said), plan))
        with contextlib.suppress(KeyboardInterrupt):
            driver.run()
        assert len(driver.failures) == failures
        return [cell.run_id for cell in folder.read_manifest().cells], said.getvalue()

    def folder(self, run_id):
        return SweepFolder(self.out).run(run_id)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("complab.sweep.checks.drawn_otherwise", lambda *_: ())  # it takes seconds
    (tmp_path / "project").mkdir()
    project = Project(tmp_path / "project")
    project.write("words.py", FAMILY)
    project.write("net.py", MODEL)
    project.write("reuse_helper.py", "def answer(body): return body[:2]")
    project.write("settings.json", {})
    yield project
    sys.modules.pop("reuse_helper", None)


def last_training_body(folder):
    return [chunk[0] for _, _, chunk in Seen().draw_training(folder.read_spec())][-1][-1]


@pytest.mark.parametrize(
    ("arm", "key"),
    [
        ({}, "{}"),
        ({"format": "scratchpad"}, "steps of {}"),
        ({"curriculum": {"size": "length", "start": 5, "steps": 2}}, "{}"),
    ],
)
def test_one_changed_sample_sets_aside_the_runs_that_used_it_until_it_is_undone(project, arm, key):
    project.experiment |= {"seeds": 2, "arms": {"a": arm}}
    first, _ = project.run()
    project.write("settings.json", {key.format(last_training_body(project.folder(first[0]))): "hhh"})
    second, said = project.run()
    assert second[0] not in first and second[1] == first[1]
    assert said.startswith(
        "Reusing 1 finished runs. Setting aside 1, which stay on disk: 1 because their samples have changed."
    )
    project.write("settings.json", {})
    assert project.run()[0] == first


def test_comments_and_code_that_changes_no_sample_train_nothing(project):
    project.experiment |= {"model": {"class": "net.py:Net"}}
    first, _ = project.run()
    project.write("words.py", f"{FAMILY}\n\ndef unused():\n    return 1\n")
    project.write(
        "net.py", MODEL.replace("class Net(nn.Module):", 'class Net(nn.Module):  # mine\n    """A net."""')
    )
    again, said = project.run()
    assert again == first and said == "Reusing 1 finished runs.\n"
    with warnings.catch_warnings(action="error"):
        complab.load(project.folder(first[0]).path)


def test_runs_whose_recipe_follows_their_budget_are_reused(project):
    project.experiment |= {"budgets": [64, 2000]}
    first, _ = project.run()
    assert len({project.folder(each).read_spec().train.learning_rate for each in first}) == 2
    assert project.run() == (first, "Reusing 2 finished runs.\n")


@pytest.mark.parametrize(
    ("name", "content"),
    [("net.py", MODEL.replace("cumsum(1)", "cumsum(1).tanh()")), ("settings.json", {"gain": 2})],
)
def test_a_model_that_computes_something_else_is_trained_again(project, name, content):
    project.experiment |= {"model": {"class": "net.py:Net"}}
    first, _ = project.run()
    project.write(name, content)
    second, said = project.run()
    assert second != first and "1 because their model or optimiser has changed" in said


def test_a_changed_scorer_is_noticed_even_for_a_single_output(project):
    project.write("words.py", SCORED)
    project.experiment |= {"train": TINY["train"] | {"steps": 40, "eval_every": 40}}
    (first,), _ = project.run()
    folder = project.folder(first)
    mistake = next(each for each in folder.read_result().mistakes if not each.got.endswith("…"))
    for settings in ({"agreeing": 2}, {"also right": [mistake.prompt.split()[1], mistake.got]}):
        project.write("settings.json", settings)
        (second,), said = project.run()
        assert second != first and "1 because their answers are scored differently now" in said
    project.write("settings.json", {})
    assert project.run()[0] == [first]


def test_a_named_test_set_is_scored_again_when_one_of_its_problems_changes(project):
    project.experiment |= {"tests": {"longer": {"sizes": {"length": 9}}}}
    (first,), _ = project.run()
    assert "scored on" not in project.run()[1]
    spec = project.folder(first).read_spec()
    project.write("settings.json", {problems_of(spec, spec.tests[0].subsets[0], None)[0][-1]: "hhh"})
    (second,), said = project.run()
    assert second == first and "scored on longer" in said


def test_a_run_whose_named_test_set_fails_keeps_its_result_and_is_scored_by_a_rerun(project, monkeypatch):
    def out_of_memory(job):
        raise MemoryError

    project.experiment |= {"tests": {"longer": {"sizes": {"length": 9}}}}
    with monkeypatch.context() as patched:
        patched.setattr(implementation_of(spec_of()), "judge", out_of_memory)
        (first,), said = project.run(failures=1)
    folder = project.folder(first)
    assert "trained, but not scored" in said and folder.read_failure().kind == "out of memory"
    result = folder.result.read_bytes()
    assert "scored on longer" in project.run()[1]
    assert folder.is_complete() and folder.result.read_bytes() == result and not folder.failure.exists()


def test_a_run_that_another_stopping_rule_ended_is_trained_again(project, monkeypatch):
    project.experiment |= {"train": TINY["train"] | {"steps": "auto", "min_steps": 3, "max_steps": 12}}
    with monkeypatch.context() as older:
        older.setattr(schedule, "ending", lambda history, *_: "converged" if len(history) == 2 else None)
        (first,), _ = project.run()
    project.folder(first).fingerprint.unlink()
    ids, said = project.run(seeds=2)
    assert first not in ids and "1 because another stopping rule ended them" in said
    table = complab.analyze(project.out).table
    assert set(table["steps"]) == {12} and project.run(seeds=2)[0] == ids

    unchecked = table.assign(seed=table["seed"] + 2, run_id=["a", "b"]).drop(columns="stopping_rule")
    (requirement,) = complab.analyze([table, unchecked]).requirements
    assert any("different stopping rules" in warning for warning in requirement.warnings)


def test_a_second_stage_is_set_aside_with_its_first(project):
    project.experiment |= {"arms": {"a": {"start_from": {"task": "words", "format": "scratchpad"}}}}
    (first,), _ = project.run()
    stage = project.folder(project.folder(first).read_spec().start_from.id)
    project.write("settings.json", {f"steps of {last_training_body(stage)}": "hhh"})
    (second,), said = project.run()
    assert second != first and "1 because they differ in their first stage" in said
    assert project.run()[0] == [second]


def test_runs_of_version_0_2_are_reused_under_their_ids_and_then_outlast_a_comment(project, monkeypatch):
    project.experiment |= {"model": {"class": "net.py:Net"}}
    with monkeypatch.context() as older:
        older.setattr("complab.inputs.user_code._code_only", lambda source: source)
        assert code_digest([b"# a"]) == source_digest([b"# a"])
        first, _ = project.run()
    project.folder(first[0]).fingerprint.unlink()
    assert project.run()[0] == first
    project.write("words.py", f"{FAMILY}# a comment")
    project.write("net.py", f"{MODEL}# a comment")
    assert project.run()[0] == first


MARKED = MODEL.replace(
    "\n\n    def forward", "\n        self.head.bias._no_weight_decay = True\n\n    def forward"
)
UNUSED = MODEL.replace("\n\n    def forward", "\n        self.unused = nn.Linear(8, 8)\n\n    def forward")
LAYER_DROP = UNUSED.replace("from torch", "import torch\nfrom torch").replace(
    "return self.head(self.gain * self.embed(tokens).cumsum(1))",
    """states = self.embed(tokens)
        return self.head(states if self.training and torch.rand(()) < 0.2 else self.unused(states))""",
)
WITH_MODES = """
import torch

class Averaging(torch.optim.SGD):
    def train(self): pass
    def eval(self): pass
"""


@pytest.mark.parametrize(
    ("model", "train", "is_wrong"),
    [
        (MARKED, {"optimizer": "adamw"}, True),
        (MARKED, {"optimizer": "adamw", "weight_decay": 0}, False),
        (MARKED, {"optimizer": {"class": "torch.optim:SGD", "args": {"weight_decay": 0.1}}}, True),
        (UNUSED, {"optimizer": "muon", "weight_decay": 0}, True),
        (LAYER_DROP, {"optimizer": "muon"}, True),
        (MODEL, {"optimizer": "muon"}, False),
        (MODEL, {"optimizer": {"class": "averaging.py:Averaging"}}, True),
    ],
    ids=["marked", "no decay", "own decay", "unused", "layer drop", "plain", "modes"],
)
def test_a_released_run_that_the_old_optimizer_code_got_wrong_is_trained_again(
    project, model, train, is_wrong
):
    project.write("net.py", model)
    project.write("averaging.py", WITH_MODES)
    project.experiment |= {"model": {"class": "net.py:Net"}, "train": TINY["train"] | train}
    first, _ = project.run()
    assert project.run()[0] == first
    project.folder(first[0]).fingerprint.unlink()
    second, said = project.run()
    assert (second != first) == ("applied its optimiser wrongly" in said) == is_wrong


def test_rows_that_callbacks_logged_do_not_set_a_run_aside(project):
    first, _ = project.run()
    folder = project.folder(first[0])
    folder.write_history([{"step": 1, "norm": 0.5}, *folder.read_history(), {"step": 6, "accuracy/mine": 1}])
    assert project.run()[0] == first


def test_an_interrupted_change_leaves_the_earlier_answer_in_view(project):
    project.experiment |= {"train": TINY["train"] | {"steps": "auto", "min_steps": 3, "max_steps": 3}}
    project.run()
    earlier = complab.analyze(project.out)
    train = project.experiment["train"]
    for clip in (0.5, 0.6):
        project.run(interrupt=True, train=train | {"clip": clip})
    found = complab.analyze(project.out)
    assert found.table.equals(earlier.table) and "earlier experiment" in found.warnings[0]
    assert (
        f"has 1 done: `complab analyze {project.out}/earlier/sweep-1`" in call("status", project.out).stdout
    )
    project.run(train=train | {"clip": 0.6}, target=0.6)
    assert complab.analyze(project.out).target == 0.6
    assert complab.analyze(project.out / "earlier/sweep-1").table.equals(earlier.table)
    assert "1 because they differ in `train.clip`" in project.run(train=train | {"clip": 0.7})[1]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_project_loads_its_models_from_where_it_is(project, tmp_path, move):
    (run_id,), _ = project.run(model={"class": "net.py:Net"})
    answers = complab.load(project.folder(run_id).path).predict(["abcdef"])
    move(project.root, tmp_path / "moved")
    trained = complab.load(tmp_path / "moved/sweeps/words/runs" / run_id)
    assert trained.predict(["abcdef"]) == answers and trained.spec.family == str(tmp_path / "moved/words.py")


def test_a_sweep_that_moves_alone_still_finds_its_project(project, tmp_path):
    (run_id,), _ = project.run()
    shutil.move(project.out, tmp_path / "elsewhere")
    assert complab.load(tmp_path / "elsewhere/runs" / run_id).run_id == run_id


def planned(out, **changes):
    study = study_of(**changes)
    return Reuse(study, SweepFolder(out), record=False).resolve(study.curves[-1].spec(64, 0, 0, {}))


def test_a_notebook_that_has_imported_a_helper_sees_each_edit(project, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    __import__("reuse_helper")
    first, _ = project.run()
    project.write("reuse_helper.py", "def answer(body): return body[-2:]")
    assert project.run()[0] != first


def test_a_run_of_version_0_1_is_judged_by_the_mistakes_that_it_quotes(project):
    family = str(project.root / "words.py")
    spec = spec_of(family=family)
    result, _ = train_here(spec, project.out)
    assert planned(project.out, family=family).id == spec.id
    project.write("settings.json", {result.mistakes[0].prompt.split()[1]: "hhh"})
    assert planned(project.out, family=family).id != spec.id


@pytest.mark.parametrize(("family", "leaked"), [("perm", True), ("pen", False)])
def test_a_run_of_version_0_1_is_set_aside_if_it_had_seen_its_problems(tmp_path, family, leaked):
    spec = spec_of({"data.relabel": True}, family=family)
    folder = RunFolder(tmp_path / "runs" / spec.id)
    folder.prepare(spec)
    folder.result.write_text(json.dumps({"run_id": spec.id, "accuracy": 1, "stopped": "limit"}))
    assert (planned(tmp_path, settings={"data.relabel": True}, family=family).id != spec.id) == leaked


def test_an_edit_of_a_built_in_task_changes_only_the_runs_that_it_touches(tmp_path, monkeypatch):
    arms = [{"a": {}}, {"a": {"format": "scratchpad"}}, {"a": {"model": {"aux_heads": True}}}]
    before = [planned(tmp_path, arms=arm) for arm in arms]
    for spec in before:
        SweepFolder(tmp_path).run(spec.id).prepare(spec)
    monkeypatch.setattr(HighestSubsequenceSum, "steps", classmethod(lambda cls, body: ["y1"]))
    after = [planned(tmp_path, arms=arm) for arm in arms]
    assert [old.id == new.id for old, new in zip(before, after, strict=True)] == [True, False, True]
    with pytest.raises(complab.InputError, match="has been edited since this run was planned"):
        check_unchanged(before[1])


def test_a_family_that_workers_would_draw_differently_is_refused(tmp_path):
    source = FAMILY.replace('choices("abcdefgh"', 'choices([*set("abcdefgh")]').replace(
        "import reuse_helper", ""
    )
    (tmp_path / "words.py").write_text(source.replace("reuse_helper.answer(body)", "body"))
    (tmp_path / "settings.json").write_text("{}")
    with pytest.raises(complab.InputError, match="another process draws other samples"):
        complab.run({**TINY, "family": str(tmp_path / "words.py")}, tmp_path / "out")


def test_sweeps_in_two_folders_are_not_pooled_if_their_scorers_differed(project):
    project.write("words.py", SCORED)
    project.run()
    first, project.out = project.out, project.root / "second"
    project.write("settings.json", {"agreeing": 2})
    project.run(seeds=[1])
    with pytest.raises(complab.InputError, match="samples"):
        complab.analyze([first, project.out])


CONFIGURED = """
import json, pathlib, torch
SETTINGS = json.loads((pathlib.Path(__file__).parent / "settings.json").read_text())

class Net(torch.nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(vocabulary, 8), torch.nn.Linear(8, vocabulary)
        self.dropout = torch.nn.Dropout(SETTINGS.get("dropout", 0))

    def forward(self, tokens):
        distance = torch.arange(tokens.shape[1])[:, None] - torch.arange(tokens.shape[1])
        visible = (distance >= 0) & (distance < SETTINGS.get("window", 999))
        return self.head(self.dropout(visible.float() @ self.embed(tokens)))

class Scaled(torch.optim.AdamW):
    def __init__(self, params, lr):
        super().__init__(params, lr=lr * SETTINGS.get("scale", 1))
"""


@pytest.mark.parametrize("settings", [{"window": 12}, {"dropout": 0.1}, {"scale": 1.1}])
def test_a_setting_that_a_model_or_optimizer_reads_from_a_file_is_noticed(project, settings):
    project.write("net.py", CONFIGURED)
    train = TINY["train"] | {"optimizer": {"class": "net.py:Scaled"}}
    project.experiment |= {"model": {"class": "net.py:Net"}, "train": train}
    (first,), _ = project.run()
    earlier = complab.analyze(project.out).table
    assert project.run()[0] == [first]
    project.write("settings.json", settings)
    (second,), said = project.run()
    assert second != first and "1 because their model or optimiser has changed" in said
    with pytest.raises(complab.InputError, match=r"recipe|other settings"):
        complab.analyze([earlier, project.out])


def test_an_edit_to_the_built_in_optimizer_is_noticed(project, monkeypatch):
    (first,), _ = project.run()
    monkeypatch.setattr("complab.training.optim.MUON_MOMENTUM", 0.9)
    (second,), said = project.run()
    assert second != first and "their model or optimiser has changed" in said


def test_sweeps_are_not_pooled_if_a_curriculums_easy_level_differed(project):
    project.write(
        "words.py", FAMILY.replace("reuse_helper.answer(body)", "SETTINGS.get(str(len(body)), 'a')")
    )
    project.experiment |= {"arms": {"easy": {"curriculum": {"size": "length", "start": 5, "steps": 2}}}}
    project.run()
    first, project.out = project.out, project.root / "second"
    project.write("settings.json", {"5": "b"})
    project.run(seeds=[1])
    with pytest.raises(complab.InputError, match="samples"):
        complab.analyze([first, project.out])


def test_a_run_that_a_callback_stopped_is_reused(project):
    stopping = {"monitor": "val_loss", "stopping_threshold": 99}
    callbacks = [{"class": "pytorch_lightning.callbacks:EarlyStopping", "args": stopping}]
    project.experiment |= {"train": TINY["train"] | {"callbacks": callbacks}}
    (first,), _ = project.run()
    assert project.folder(first).read_result().columns["steps"] == 3 and project.run()[0] == [first]


AUTO = TINY["train"] | {"steps": "auto", "min_steps": 3}


@pytest.mark.parametrize(("low", "resumed_at"), [(6, 6), (8, 6)])
@pytest.mark.parametrize(
    "arm", [{}, {"format": "scratchpad", "self_training": 20}, {"model": {"dropout": 0.1}}]
)
def test_a_run_at_the_cap_continues_to_the_bits_of_a_fresh_one(project, low, resumed_at, arm, monkeypatch):
    project.experiment |= {"arms": {"arm": arm}}
    (short,), _ = project.run(train=AUTO | {"max_steps": low})
    starts, fit = [], trainer.fit
    monkeypatch.setattr(trainer, "fit", lambda run: (starts.append(run.progress.step), fit(run)))
    (long,), said = project.run(train=AUTO | {"max_steps": 20})
    assert "1 because they can continue" in said
    continued = project.folder(long)
    assert project.run(train=AUTO | {"max_steps": low})[0] == [short]
    project.out = project.root / "fresh"
    assert project.run(train=AUTO | {"max_steps": 20})[0] == [long] and starts == [resumed_at, 0]
    fresh = project.folder(long)
    assert continued.weights.read_bytes() == fresh.weights.read_bytes()
    assert untimed(continued.read_history()) == untimed(fresh.read_history())
    assert continued.read_result().columns | {"seconds": 0} == fresh.read_result().columns | {"seconds": 0}


def test_a_run_that_passed_serves_a_higher_cap_and_a_lower_target(project):
    project.write("words.py", FAMILY.replace("reuse_helper.answer(body)", "body[0]"))
    train = AUTO | {"min_steps": 20, "max_steps": 640, "eval_every": 20, "stop_at": 1}
    project.experiment |= {"budgets": [500], "data": {"validation_size": 100, "test_size": 50}}
    (first,), _ = project.run(train=train, target=0.8)
    steps = project.folder(first).read_result().columns["steps"]
    assert 20 < steps < 640 and not project.folder(first).cycle_checkpoint.exists()
    for changes in (
        {"max_steps": 5000},
        {"max_steps": next(end for end in (40, 80, 160, 320) if end >= steps)},
    ):
        assert project.run(train=train | changes, target=0.8)[0] == [first]
    assert project.run(train=train, target=0.01)[0] == project.run(train=train, target=0.8)[0] == [first]
    assert project.run(train=train | {"max_steps": steps - 1}, target=0.8)[0] != [first]

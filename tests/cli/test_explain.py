import json

import pandas as pd
import pytest
import torch
from matplotlib.image import imread

import complab
from complab.columns import RunDetail, SweepDetail
from complab.config.model import ModelSettings
from complab.data.leakage import draw_for
from complab.evaluation import explaining, probes
from complab.evaluation.loading import load_trained
from complab.models.base import make_model
from complab.report.page import render_page
from complab.stats.analysis import analyze_table
from complab.storage.runs import RunFolder
from complab.tables.reader import read_table
from complab.tasks.steps import trace_parts
from tests.commands import call, refusal
from tests.llm.chat.tiny import save_model
from tests.specs import spec_of, train_here

OWN = """
import complab
from torch import nn

class Copy(complab.Task):
    name = "copy"
    def generate(self, rng):
        body = "".join(rng.choices("abc<$", k=7))
        return body, self.solve(body)
    @classmethod
    def solve(cls, body): return body
    def pieces(self): return list("abc<$")

class Last(Copy):
    name = "last"
    aux_heads = {"<read>": complab.Head(1, "body"), "before": complab.Head(1)}
    @classmethod
    def solve(cls, body): return body[-2:]
    @classmethod
    def labels(cls, head, body): return body if head == "<read>" else ["", body[-2]]
    @classmethod
    def steps(cls, body): return [complab.Call([body], body[:1])]
    @classmethod
    def mistake_kind(cls, body, written): return "writes <b>$\\\\frac{$"

class TimeFirst(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(vocabulary, 12), nn.GRU(12, 12)
        self.out = nn.Sequential(nn.Linear(12, vocabulary))
    def forward(self, tokens):
        return self.out(self.gru(self.gru(self.embedding(tokens.T))[0])[0]).transpose(0, 1)

family = complab.Family("own", Last, [Copy])
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    (path := tmp_path_factory.mktemp("own") / "own.py").write_text(OWN)
    return str(path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"sizes.digits": "3-4", "train.steps": 40, "train.batch_size": 32, "train.eval_every": 40}
    spec = spec_of(settings, budget=300, arms={"mixed": {"subtasks": 300}})
    return train_here(spec, tmp_path_factory.mktemp("run"))


def predictions(folder, path, *more):
    called = call("eval", folder.path, "--predictions", path, *more)
    assert called.returncode == 0, called.stderr
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_predictions_hold_every_output_and_replace_only_predictions(run, tmp_path):
    (result, folder), path = run, tmp_path / "out.jsonl"
    rows = predictions(folder, path)
    assert [list(row) for row in rows] == [["prompt", "answer", "output", "right"]] * 50
    assert [row["output"] for row in rows] == complab.load(folder.path).predict(row["prompt"] for row in rows)
    assert [row["right"] for row in rows] == [row["output"] == row["answer"] for row in rows]
    assert 0 < sum(row["right"] for row in rows) / 50 == result.accuracy
    again = predictions(folder, path, "--vary", "digits=5,6", "-n", 1)
    assert [row["sizes"] for row in again] == [{"digits": 5}, {"digits": 6}]
    path.write_text(annotated := json.dumps(rows[0] | {"note": "mine"}))
    assert "holds other things" in refusal(call("eval", folder.path, "--predictions", path))
    assert path.read_text() == annotated
    assert "is no folder" in refusal(call("eval", folder.path, "--predictions", tmp_path / "no" / "a"))


def test_a_named_set_is_explained_and_its_outputs_are_shown(tmp_path):
    spec = spec_of({"sizes.tables": 4}, family="lookup", tests={"new": {"combinations": [["a", "b"]]}})
    _, folder = train_here(spec, tmp_path)
    rows = predictions(folder, tmp_path / "out.jsonl", "--test", "new")
    assert len(rows) == 50 and all(" a b answer" in row["prompt"] for row in rows)
    found = complab.explain(folder.path, test="new")
    assert (found.accuracy.count, found.accuracy.of) == (sum(row["right"] for row in rows), 50)
    assert "test set new" in found.sentences[0] and all(" a b " in kind.prompt for kind in found.kinds)
    assert "Did you mean 'new'" in refusal(call("explain", folder.path, "--test", "nwe"))


def test_shorter_problems_that_training_spelled_out_are_not_evaluated(tmp_path):
    spec = spec_of({"sizes.digits": "4-5"}, budget=300, arms={"steps": {"format": "scratchpad"}})
    _, folder = train_here(spec, tmp_path)
    starts = {body[:5] for bodies, _ in draw_for(spec, spec.tasks()[0], "train", 300) for body in bodies}
    rows = predictions(folder, tmp_path / "out.jsonl", "--set", "digits=3", "-n", 30)
    assert len(rows) == 30 and not any(
        f": {start} answer" in row["prompt"] for row in rows for start in starts
    )


def test_explain_agrees_with_the_run_and_with_what_the_run_stored(run, tmp_path):
    result, folder = run
    called = call("explain", folder.path, "--out", tmp_path)
    written, stored = (complab.Explanation.read(p) for p in (tmp_path / "explanation.json", folder.findings))
    assert called.stdout == f"{written}\n"
    assert written.accuracy.value == result.accuracy
    assert [probe.label for probe in written.probes] == ["taken", "best"]
    assert written.model_copy(update={"probes": []}).to_json() == stored.to_json()
    assert imread(tmp_path / "explanation.png").std() > 0

    trained, rows = complab.load(folder.path), predictions(folder, tmp_path / "out.jsonl")
    prompts = [row["prompt"].replace("hsnn sum", "hsnn exec") for row in rows]
    sse = [
        got == call("solve", p).stdout.strip()
        for p, got in zip(prompts, trained.predict(prompts), strict=True)
    ]
    assert written.composition.accuracy["sse"].count == sum(sse)

    longer = complab.explain(folder.path, sizes={"digits": "5-6"}, count=20, probes=False)
    assert (list(longer.features[0].accuracy), longer.accuracy.of, longer.probes) == (["5", "6"], 20, [])
    (tmp_path / "explanation.pdf").write_text("mine")
    assert "did not write this file" in refusal(call("explain", folder.path, "--out", tmp_path))


@pytest.mark.parametrize("form", ["direct", "scratchpad", "pencil"])
def test_probes_read_each_label_at_its_own_token(form, own, tmp_path):
    """Both labels are the token just read, which the embeddings hold whatever the training."""
    _, folder = train_here(spec_of({"arms.alone.format": form}, family=own), tmp_path)
    explanation = complab.explain(folder.path)
    assert [(p.trained["0"].value, p.untrained["0"].value) for p in explanation.probes] == [(1, 1)] * 2
    assert [p.trained["0"].of for p in explanation.probes] == [7 * 50, 50]
    assert all("not clearly above" in sentence for sentence in explanation.sentences[-2:])
    assert "never trained on copy" in str(explanation)


def test_probes_keep_clear_of_training_and_of_each_other(tmp_path, monkeypatch):
    spec = spec_of({"sizes.digits": 2, "data.split": "iid"}, budget=30)
    trained, given = load_trained(train_here(spec, tmp_path)[1].path), []
    monkeypatch.setattr(explaining, "probes_of", lambda *a: given.extend(a[1:]) or probes.probes_of(*a))
    assert explaining.findings_of(trained, {}, 50, None, True).overlap > 0
    fitting, scoring = (set(problems.bodies) for problems in given)
    assert fitting and scoring and not fitting & scoring
    assert not explaining.Seen.by(spec).contains([*fitting, *scoring]).any()


@pytest.mark.parametrize("form", ["scratchpad", "pencil"])
def test_predictions_hold_the_whole_trace(form, tmp_path, monkeypatch):
    """The model is made to write the right trace."""
    _, folder = train_here(
        spec_of({"arms.alone.format": form}, family="sat", data={"test_size": 2, "validation_size": 2}),
        tmp_path,
    )
    monkeypatch.setattr(
        "complab.training.scoring.continuations",
        lambda model, tokenizer, form, corpus, samples, *_: {n: corpus.written(n) for n in samples.tolist()},
    )
    task = load_trained(folder.path).spec.tasks()[0]
    for row in predictions(folder, tmp_path / "out.jsonl"):
        steps = task.steps(row["prompt"].removeprefix("sat: ").removesuffix(" answer: "))
        assert row["output"] == " ".join(trace_parts(steps, row["answer"]))
        assert (row["output_answer"], row["right"]) == (row["answer"], True)


@pytest.mark.parametrize("architecture", ["llama", "lstm"])
def test_hidden_states_are_those_that_the_model_computes(architecture):
    shape = {"architecture": architecture, "width": 8, "heads": 2, "feed_forward": 8}
    deep, shallow = (make_model(ModelSettings(**shape, layers=n), 9) for n in (2, 1))
    shallow.load_state_dict(deep.state_dict(), strict=False)
    tokens = torch.randint(9, (3, 5))
    states, norm = deep.hidden_states(tokens), getattr(deep, "norm", lambda state: state)
    assert torch.equal(states["0"], deep.embedding(tokens))
    for layer, model in (("1", shallow), ("2", deep)):
        assert torch.allclose(deep.head(norm(states[layer])), model(tokens), atol=1e-6)


def test_an_own_model_is_probed_at_its_modules(own, tmp_path):
    spec = spec_of(family=own, model={"class": f"{own}:TimeFirst"}, arms={"mixed": {"subtasks": 64}})
    _, folder = train_here(spec, tmp_path)
    explanation = complab.explain(folder.path)
    assert list(explanation.probes[0].trained) == ["embedding", "gru", "gru (2)", "out.0"]
    assert "Given the same bodies it scores" in str(explanation)
    model, square = load_trained(folder.path).model, torch.randint(5, (4, 4))
    assert torch.equal(model.hidden_states(square)["embedding"], model.module.embedding(square))


def test_a_pretrained_model_gets_all_but_probes_and_a_climber_a_message(tmp_path):
    save_model(tmp_path / "model")
    settings = {"data.test_size": 3, "data.validation_size": 3, "train.steps": 3}
    spec = spec_of(
        settings | {"arms.alone.format": "scratchpad"}, model={"pretrained": str(tmp_path / "model")}
    )
    said = str(complab.explain(train_here(spec, tmp_path)[1].path))
    assert "The first error is at step 1, digit 1 in all 3" in said
    assert "no probes: a pretrained model's tokens" in said
    (folder := RunFolder(tmp_path / "climb")).prepare(spec_of(arms={"climber": {"learner": "climber"}}))
    assert "Its program is in program.txt" in refusal(call("explain", folder.path))


def test_a_fault_in_a_tasks_diagnostics_names_its_line_and_costs_no_run(tmp_path):
    (path := tmp_path / "own.py").write_text(
        OWN.replace("steps(cls, body): return", "features(cls, body): return 1 / 0,")
    )
    result, folder = train_here(spec_of(family=str(path)), tmp_path)
    assert result.stopped == "limit" and not folder.findings.exists()
    assert "own.py, line 22" in folder.read_notices()[0]
    assert "explaining last failed with" in refusal(call("explain", folder.path))


def test_the_report_shows_the_best_run_that_errs_or_the_one_that_was_explained(own, tmp_path):
    folders = [
        train_here(spec_of({"train.steps": 20}, seed=n, family=own), tmp_path)[1].path for n in range(3)
    ]
    rows = pd.DataFrame(
        {"seed": range(3), "accuracy": [1, 0.2, 0.6], "run_id": [path.name for path in folders]}
    )
    table = read_table(rows.assign(family="own", task="last", role="composed", arm="alone", budget=64))
    sweep = SweepDetail(
        "own", "", {}, {path.name: RunDetail(pd.DataFrame(), [], folder=path) for path in folders}
    )

    def section():
        page = render_page(analyze_table(table), [], [], [sweep])
        return page.partition('<section id="explanations">')[2].partition("</section>")[0]

    before = section()
    assert folders[2].name in before and "data:image/svg+xml" in before and "linear probe" not in before
    assert "writes &lt;b&gt;$" in before
    assert call("explain", folders[1]).returncode == 0
    assert folders[1].name in (after := section()) and "label &#39;&lt;read&gt;&#39;" in after


def test_the_report_keeps_the_usual_explanation_beside_those_of_other_problems(tmp_path):
    spec = spec_of({"sizes.digits": 4}, tests={"longer": {"sizes": {"digits": 6}}})
    folder = train_here(spec, tmp_path)[1].path
    for options in ([], ["--test", "longer"], ["--set", "digits=5-6"]):
        assert call("explain", folder, "--no-probes", *options).returncode == 0
    assert complab.Explanation.read(folder / "explanation/explanation.json").test is None
    assert complab.Explanation.read(folder / "explanation/test=longer/explanation.json").test == "longer"
    row = {"family": "hss", "task": "hss", "role": "composed", "arm": "alone", "budget": 64, "seed": 0}
    table = read_table(pd.DataFrame([row | {"accuracy": 0.5, "run_id": folder.name}]))
    sweep = SweepDetail("hss", "", {}, {folder.name: RunDetail(pd.DataFrame(), [], folder=folder)})
    page = render_page(analyze_table(table), [], [], [sweep])
    for problems in ("On hss the model", "On hss, test set longer, the model", "On hss with digits="):
        assert page.count(problems) == 1

"""Families of data files: equal tokens, several answers, declared forms, and the account of their rows."""

import html
import json
import random

import pytest

from complab import InputError, api
from complab.data.leakage import Seen
from complab.data.named_tests import problems_of, task_of
from complab.data.run_data import build_data
from tests.commands import call, refusal
from tests.specs import TINY, spec_of, study_of, train_here

PAIRS = [(f"a{n} b{m}", f"c{(n + m) % 5}") for n in range(15) for m in range(15)]
random.Random(0).shuffle(PAIRS)
SMALL = {"data.validation_size": 10, "data.test_size": 10}
WORDS = {"data.tokenizer": "word"}


def saved(path, pairs, line="{}\t{}\n"):
    path.write_text("".join(line.format(*pair) for pair in pairs))
    return str(path)


def family(folder, **files):
    return {"name": "f", "composed": {"f": {key: saved(folder / key, own) for key, own in files.items()}}}


def respaced(pairs):
    return [(prompt.replace(" ", "  "), answer) for prompt, answer in pairs]


def largest(settings, **changes):
    curve = study_of(settings, **{"budgets": ["all"], **changes}).curves[-1]
    return curve.spec(curve.budgets[-1], 0, 0, {})


def prompts(corpus):
    """As tokens, without the tag."""
    return [tuple(corpus.prompt(n)[1:]) for n in range(len(corpus))]


@pytest.mark.parametrize(("tokenizer", "trained"), [("word", 100), ("char", 150), ("key", 150)])
def test_rows_are_one_problem_exactly_if_their_tokens_are_equal(tmp_path, tokenizer, trained):
    train = PAIRS[:140] + respaced(PAIRS[:10])
    files = family(tmp_path, train=train, validation=respaced(PAIRS[100:120]), test=respaced(PAIRS[120:160]))
    data = build_data(largest({"data.tokenizer": tokenizer}, family=files))
    used = [*prompts(data.train), *prompts(data.validation[0].corpus), *prompts(data.test[0].corpus)]
    assert len(data.train) == trained and len(set(used)) == len(used) == trained + 60


def test_no_task_trains_on_the_words_of_a_prompt_that_another_holds_out(tmp_path):
    files = family(tmp_path, train=PAIRS[:100], validation=PAIRS[100:120], test=PAIRS[120:160])
    files["subtasks"] = {"part": {"train": saved(tmp_path / "part", respaced(PAIRS))}}
    arms = {"chars": {"subtasks": "all"}, "words": {"subtasks": "all", "data": {"tokenizer": "word"}}}
    study = study_of(family=files, arms=arms, measure_subtasks=False)
    by_chars, by_words = (curve.spec(100, 0, 0, {}) for curve in study.curves)
    assert [spec.sources[1].budget for spec in (by_chars, by_words)] == [225, 165]
    data = build_data(by_words)
    assert len(data.test[0].bodies) == 40 and not {*prompts(data.train)} & {*prompts(data.test[0].corpus)}


@pytest.mark.parametrize("as_key", [False, True])
@pytest.mark.parametrize(("tokenizer", "scored"), [("word", 30), ("char", 150)])
def test_a_named_set_drops_respaced_training_and_validation_prompts(tmp_path, tokenizer, scored, as_key):
    mine = respaced(PAIRS[:150])
    files = {"train": PAIRS[:100], "validation": PAIRS[100:120], "test": PAIRS[120:]}
    tests = {} if as_key else {"mine": {"file": saved(tmp_path / "mine", mine)}}
    files = family(tmp_path, **files, **({"mine": mine} if as_key else {}))
    spec = largest({"data.tokenizer": tokenizer}, family=files, tests=tests)
    assert len(problems_of(spec, *spec.subsets.values(), Seen.by(spec))[0]) == scored


def test_a_generated_problem_is_known_under_any_spacing_that_its_tokenizer_drops():
    for tokenizer, is_known in (("key", True), ("char", False)):
        spec = spec_of({"data.tokenizer": tokenizer})
        body = build_data(spec).train_probes[0].bodies[0]
        assert Seen.by(spec).contains([body, body.replace(" ", "")]).tolist() == [True, is_known]


def test_the_terminal_and_the_report_account_for_every_row(tmp_path):
    train = PAIRS[:160] + PAIRS[:3]
    files = family(tmp_path, train=train, test=PAIRS[120:200], gen=PAIRS[:120] + PAIRS[200:])
    experiment = TINY | {"family": files, "budgets": ["all"], "data": {"tokenizer": "word"}}
    lines = [
        "Task f: 243 rows give 105 train, 15 validation and 80 test problems: 3 train rows repeat a prompt; "
        "40 train prompts are dropped for being in the validation or test file too; "
        "15 train prompts make the missing validation split.",
        "Test set gen (task f, budget 105, seed 0): 25 of its 145 problems are scored; "
        "105 are trained on, and dropped; 15 are validation problems, and dropped.",
    ]
    (tmp_path / "e.yaml").write_text(json.dumps(experiment))
    assert set(lines) <= set(
        call("run", tmp_path / "e.yaml", "--dry-run", "--executor=slurm").stdout.splitlines()
    )
    plan, out = api.prepare(experiment, tmp_path / "out", {}, {"workers": 1})
    analysis, _ = api.carry_out(plan, out, console := api.Console(record=True, width=400))
    assert int(analysis.table["problems.gen"][0]) == 25
    for text in (console.export_text(), html.unescape((out / "report.html").read_text())):
        assert all(line in text for line in lines)


def test_any_listed_answer_is_right_whatever_the_order_of_the_rows(tmp_path):
    rows = [(prompt, answer) for prompt, _ in PAIRS for answer in ("x", "y  z")]
    spec = largest(WORDS, family=family(tmp_path, train=rows))
    (task,), data = spec.tasks(), build_data(spec)
    body, label = data.test[0].bodies[0], data.test[0].answers[0]
    assert [task.is_right(body, label, written) for written in ("x", "y z", "y")] == [True, True, False]
    assert "225 prompts have several answers" in task.account
    assert len({*data.test[0].bodies}) == len(data.test[0].bodies)
    assert 0.3 < data.train_probes[0].answers.count("x") / spec.budget < 0.7
    assert largest(WORDS, family=family(tmp_path, train=rows[::-1])).id == spec.id
    assert largest(WORDS, family=family(tmp_path, train=rows[:-1])).id != spec.id


def test_validation_tests_and_eval_accept_an_answer_that_is_not_the_label(tmp_path):
    """The model only ever learns to write `x`."""
    rows = [(prompt, "x") for prompt, _ in PAIRS]
    both = [(prompt, answer) for prompt, _ in PAIRS for answer in "yx"]
    files = family(tmp_path, train=rows[:100], validation=both[200:260], test=both[260:360])
    mine = saved(tmp_path / "mine", both[360:], "{}={}\n")
    tests = {"mine": {"file": mine, "pattern": "{prompt}={answer}"}}
    spec = largest(WORDS | {"train.steps": 60, "train.eval_every": 60}, family=files, tests=tests)
    assert "y" in build_data(spec).validation[0].answers
    result, folder = train_here(spec, tmp_path)
    assert result.accuracy == result.columns["validation_accuracy"] == 1
    assert task_of(spec, *spec.subsets.values()).has_own_scoring()

    def evaluated(*options):
        (row,) = json.loads(call("eval", folder.path, "--json", *options).stdout)["rows"]
        return row["samples"], row["accuracy"], row.get("overlap")

    assert evaluated("--test", "mine") == (45, 1, None)
    assert evaluated("--file", mine, "--pattern", "{prompt}={answer}") == (45, 1, 0)
    wrong = saved(tmp_path / "wrong", [("q", "a"), *((p, "y") for p, _ in respaced(rows[:9]))])
    assert evaluated("--file", wrong, "--column", "prompt=q", "--column", "answer=a") == (9, 0, 1)
    assert "`pattern` fits no file" in refusal(
        call("eval", folder.path, "--file", tmp_path / "test", "--pattern", "{prompt}={answer}")
    )


def test_a_declared_form_gives_the_run_of_the_built_in_one_and_serves_test_files(tmp_path):
    def spec(line, header=(), **form):
        path = saved(tmp_path / "all", [*header, *PAIRS[:200]], line)
        tests = {"mine": {"file": saved(tmp_path / "mine", [*header, *PAIRS[200:]], line)}}
        made = spec_of(SMALL, family={"name": "f", "composed": {"f": path}, **form}, tests=tests)
        return made.id, problems_of(made, *made.subsets.values(), None)

    assert spec("{} = {}\n", pattern="{prompt} = {answer}") == spec("{}\t{}\n")
    columns = {"prompt": "q", "answer": "a"}
    assert spec("{},{}\n", [("q", "a")], columns=columns) == spec("{},{}\n", [("prompt", "answer")])
    with pytest.raises(InputError, match="`columns` fits no file"):
        spec("{},{}\n", [("prompt", "answer")], columns={"answer": "target"})

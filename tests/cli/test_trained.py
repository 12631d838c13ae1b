import json

import pytest
import torch

from complab.evaluation.loading import load_trained
from complab.evaluation.testing import largest_solved
from complab.tasks.registry import TASKS
from tests.commands import call, refusal
from tests.specs import spec_of, train_here

PLAIN = {"model.qk_norm": False, "model.convolution": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {
        "sizes.digits": 3,
        "model.width": 32,
        "train.steps": 80,
        "train.batch_size": 32,
        "train.eval_every": 40,
    }
    return train_here(spec_of(settings, budget=300), tmp_path_factory.mktemp("run"))


def rows(called):
    assert called.returncode == 0, called.stderr
    return json.loads(called.stdout)["rows"]


def test_eval_repeats_the_runs_own_score_and_tests_other_sizes(run):
    result, folder = run
    same, longer = rows(call("eval", folder.path, "--vary", "digits=3,12", "--json"))
    assert same["low"] < same["accuracy"] == result.accuracy < same["high"]
    assert longer["sizes"] == {"digits": 12}
    assert longer["accuracy"] < same["accuracy"]
    assert "Did you mean 'digits'" in refusal(call("eval", folder.path, "--set", "digit=3"))


def test_eval_on_a_file_reports_what_was_trained_on(run, tmp_path):
    path = tmp_path / "all.jsonl"
    path.write_text(call("sample", "hss", "--set", "digits=3", "-n", 600, "--split", "train").stdout)
    (row,) = rows(call("eval", run[1].path, "--file", path, "--json"))
    assert row["samples"] == 600
    assert row["overlap"] == pytest.approx(300 / 800, abs=0.06)
    path.write_text('{"prompt": "hsnn sum: 1 2 3 answer: ", "answer": "5"}')
    assert "line 1: the answer is '4', not '5'" in refusal(call("eval", run[1].path, "--file", path))
    path.write_text(call("sample", "sse").stdout)
    assert "all.jsonl, line 1: this is no `hsnn sum` prompt" in refusal(
        call("eval", run[1].path, "--file", path)
    )


def test_the_largest_size_solved_does_not_depend_on_the_order_of_rows():
    rows = [{"sizes": {"hops": hops}, "accuracy": a} for hops, a in ((8, 1), (6, 0.5), (2, 1), ("3-4", 0.95))]
    assert largest_solved(rows, 0.95) == "3-4"


def test_match_and_termination_have_known_values_on_damaged_answers():
    body = "aa bb aa0cc dd1ee cc2ff gg3hh xx4yy zz5zy"
    credit = TASKS["pen"].partial_credit
    assert credit(body, "bb dd1ee gg3hh") == {"match": (2, 2), "termination": (1, 1)}
    assert credit(body, "bb dd1ee") == {"match": (1, 1), "termination": (0, 1)}
    assert credit(body, "gg3hh dd1ee gg3hh") == {"match": (1, 2), "termination": (1, 1)}
    assert credit(body, "") == {"match": (0, 0), "termination": (0, 1)}
    body, credit = "bbcc xxbb ccaa ppqq | xxbb", TASKS["perm"].partial_credit
    assert credit(body, TASKS["perm"].solve(body)) == {"match": (2, 2), "termination": (1, 1)}
    assert credit(body, "xxbb.0 ccaa.2 bbcc.1") == {"match": (1, 2), "termination": (0, 1)}


@pytest.mark.parametrize("kind", ["char", "key"])
def test_transformers_loads_an_export_and_writes_what_we_write(tmp_path, kind):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    _, folder = train_here(spec_of({**PLAIN, "data.tokenizer": kind}, family="pen"), tmp_path)
    assert "match_accuracy" in rows(call("eval", folder.path, "-n", 4, "--json"))[0]
    assert call("export", folder.path, "--out", tmp_path / "hf").returncode == 0
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tmp_path / "hf"),
        AutoTokenizer.from_pretrained(tmp_path / "hf"),
    )
    ours, sample = load_trained(folder.path), json.loads(call("sample", "pen", "-n", 1).stdout)
    body = sample["prompt"].removeprefix("pe next: ").removesuffix(" answer: ")
    prompt = ours.tokenizer.encode(ours.spec.tasks()[0], [body], [""])[0][:-1].tolist()
    inputs = tokenizer(sample["prompt"], return_tensors="pt")
    assert inputs.input_ids[0].tolist() == prompt
    with torch.no_grad():
        written = model.generate(**inputs, max_new_tokens=8, do_sample=False)[0, len(prompt) :].tolist()
    assert [written] == ours.model.generate([prompt], 8, tokenizer.eos_token_id, 2048)
    assert "is not empty" in refusal(call("export", folder.path, "--out", tmp_path / "hf"))


def test_export_says_why_it_cannot(run):
    assert "qk_norm and convolution, which the exported LLaMA lacks" in refusal(call("export", run[1].path))
    assert "not a run folder" in refusal(call("export", run[1].path.parent))

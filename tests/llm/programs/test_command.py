"""`complab trace`, from a user's file to a trained model."""

import csv
import json

import pytest

from complab.config.document import load_document
from complab.config.study import expand
from complab.llm.client import ChatModel
from complab.llm.programs import read_problems, sample_programs
from complab.llm.replies import Reply, Store
from complab.storage.claims import claim
from tests.commands import call, refusal
from tests.specs import TINY, train_here

pytestmark = pytest.mark.usefixtures("bubblewrap")


def task(number, step, inputs=(1, 2, 3), **changes):
    return {
        "task_id": number,
        "text": f"Add {step}.",
        "code": f"def f(x):\r\n\tx += {step}\r\n\ty = 0\r\n\treturn x",
        "test_list": [f"assert f({x}) == {x + step}" for x in inputs],
        **changes,
    }


def saved(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    tasks = [
        task(10, 9),
        task(11, 1),
        task(510, 2, (1, 1, 5)),
        task(511, 3),
        task(601, 4),
        task(602, 1, (7, 8, 9)),
    ]
    tasks += [task(603, 5, code="def f(x): return x"), task(974, 10**99)]
    samples = [(601, "def f(x): return x * x"), (601, "def f(x):\n    return x*x"), (601, task(0, 3)["code"])]
    samples += [(601, "def g(x): return x"), (11, "def f(x): return 7"), (602, "def f(x): return 8")]
    sampled = saved(folder / "sampled.jsonl", [{"task_id": n, "code": code} for n, code in samples])
    flags = ["--run-code", "--out", folder / "out", "--sampled", sampled, "--max-length", 500, "--workers", 2]
    called = call("trace", saved(folder / "tasks.jsonl", tasks), *flags)
    assert called.returncode == 0, called.stderr
    return folder / "out", called


def test_rows_follow_the_ids_and_samples_join_only_training(built):
    rows = rows_of(built[0] / "programs.jsonl")
    assert [(row["task_id"], row["split"], row["origin"], row["answer"]) for row in rows] == [
        *((11, "test", "original", answer) for answer in "234"),
        *((510, "test", "original", answer) for answer in "37"),
        *((511, "validation", "original", answer) for answer in "456"),
        *((601, "train", "original", answer) for answer in "567"),
        *((601, "train", "sampled", answer) for answer in "149"),
    ]
    assert len({row["group"] for row in rows}) == 5
    assert {row["format_version"] for row in rows} == {1}


HELD_OUT = """import math
def unused(): return 0
def half(n): return math.floor(n / 2)
def f(xs):
    count = xs.count(1)
    return [half(x) - count for x in xs]
"""
RENAMED = '''import os, math as m
def g(items: list) -> list:
    """Halves them."""
    ones: int = items.count(1)
    return [part(item) - ones for item in items]
def part(number): return m.floor(number / 2)
'''


@pytest.mark.parametrize("held_out", [11, 511])
def test_a_copy_of_a_held_out_program_is_not_trained_on_whatever_its_names(held_out, tmp_path):
    programs = {
        held_out: (HELD_OUT, "f"),
        599: (RENAMED, "g"),
        601: (RENAMED, "g"),
        602: (f"{RENAMED}def outer(xs): return g(xs)", "outer"),
        603: (RENAMED.replace("floor", "ceil"), "g"),
        604: (RENAMED.replace("part(item) - ones", "part(ones) - item"), "g"),
    }
    tasks = [
        task(n, 0, code=code, test_list=[f"assert {name}([1, {n}])"]) for n, (code, name) in programs.items()
    ]
    samples = [{"task_id": 603, "code": RENAMED}, {"task_id": 601, "code": "def g(xs): return xs"}]
    flags = ["--run-code", "--out", tmp_path / "out", "--sampled", saved(tmp_path / "more.jsonl", samples)]
    assert call("trace", saved(tmp_path / "tasks.jsonl", tasks), *flags).returncode == 0
    kept = [row["task_id"] for row in rows_of(tmp_path / "out" / "programs.jsonl")]
    assert kept == ([11, 603, 604] if held_out == 11 else [511, 599, 603, 604])


def test_a_second_command_in_a_folder_is_refused(tmp_path):
    tasks = saved(tmp_path / "tasks.jsonl", [task(11, 1)])
    with claim(tmp_path):
        assert "another command" in refusal(call("trace", tasks, "--run-code", "--out", tmp_path))


def test_each_single_line_is_true_and_in_one_split(built):
    rows = rows_of(built[0] / "lines.jsonl")
    for row in rows:
        state, line = row["prompt"].removeprefix("state: ").split("\nline: ")
        variables = json.loads(state)
        exec(line, {}, variables)
        assert variables == json.loads(row["answer"])
    split_of = {row["prompt"]: row["split"] for row in rows}
    assert len(split_of) == len(rows)
    assert split_of['state: {"x": 7}\nline: y = 0'] == "test"  # task 601 reaches it too


def test_what_is_skipped_is_printed_and_stored(built):
    summary = json.loads((built[0] / "summary.json").read_text())
    original, sampled = summary["original"], summary["sampled"]
    assert [(skip["task_id"], skip["reason"]) for skip in original["skipped"]] == [
        *((10, "no split"), (602, "held out"), (603, "wrong value"), (974, "too long"))
    ]
    assert sampled["reasons"] == {"not training": 2, "duplicate": 1, "held out": 1, "error": 1}
    for counts in (original, sampled):
        assert counts["given"] == sum(counts["kept"].values()) + len(counts["skipped"])
    assert "7 of 8 (87.5%) traced to the asserted values" in built[1].stdout
    assert "skipped 1, wrong value" in built[1].stdout


def test_the_experiment_passes_its_checks_and_trains(built, tmp_path):
    experiment = built[0] / "experiment.yaml"
    assert call("run", experiment, "--dry-run", "--executor=slurm").returncode == 0
    small = {f"{group}.{key}": value for group in ("model", "train") for key, value in TINY[group].items()}
    curves = expand(load_document(experiment).with_settings(small)).curves
    results = [train_here(curve.spec(max(curve.budgets), 0, 0, {}), tmp_path)[0].columns for curve in curves]
    assert [(columns["format"], columns["groups"], columns["overlap"]) for columns in results] == [
        *(("direct", 2, 0), ("scratchpad", 2, 0))
    ]


def test_an_earlier_data_set_is_never_overwritten(built):
    called = call("trace", built[0].parent / "tasks.jsonl", "--run-code", "--out", built[0])
    assert "exists already" in refusal(called)


@pytest.mark.parametrize("name", ["experiment.yaml", "programs.jsonl", "summary.json"])
def test_a_users_file_or_link_is_never_replaced(name, tmp_path):
    tasks = saved(tmp_path / "t.jsonl", [task(11, 1)])
    (tmp_path / name).symlink_to(tmp_path / "not mounted")
    assert f"{name}: exists already" in refusal(call("trace", tasks, "--run-code", "--out", tmp_path))
    assert (tmp_path / name).is_symlink()


def test_without_a_split_to_test_on_there_is_no_experiment(tmp_path):
    called = call("trace", saved(tmp_path / "t.jsonl", [task(601, 1)]), "--run-code", "--out", tmp_path)
    assert "no program is kept for the validation split" in called.stderr
    assert len(rows_of(tmp_path / "programs.jsonl")) == 3
    assert not (tmp_path / "experiment.yaml").exists()


@pytest.mark.parametrize(
    ("tasks", "flags", "message"),
    [
        ([task(11, 1)], [], "Add `--run-code`"),
        ([task("eleven", 1)], ["--run-code"], "line 1: `task_id` is 'eleven'"),
        ([task(11, 1), task(11, 2)], ["--run-code"], "line 2: an earlier task has the `task_id` 11"),
        ([task(11, 1, code=" ")], ["--run-code"], "`code` is missing"),
        ([task(11, 1, test_list=[])], ["--run-code"], "`test_list` is missing"),
        ([task(11, 1, test_list="['assert f(1)' 'assert f(2)']")], ["--run-code"], "Write a JSON list"),
        ([task(11, 1, range(201))], ["--run-code"], "limit of 200 asserts"),
        ([task(1, 1)], ["--run-code"], "Give each task a `split`"),
        ([task(1, 1, split="test"), task(2, 1)], ["--run-code"], "line 2: `split` is ''"),
        ([task(11, 1)], ["--run-code", "--max-length", "1m"], "at most 200,000"),
        ([task(11, 1)], ["--run-code", "-n", "2"], "applies only to `--model`"),
        ([task(601, 1, text="")], ["--run-code", "--model", "any"], "task 601 has no `text`"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, tasks, flags, message):
    called = call("trace", saved(tmp_path / "tasks.jsonl", tasks), "--out", tmp_path / "out", *flags)
    assert message in refusal(called)
    assert not (tmp_path / "out").exists()


def test_the_releases_and_a_spreadsheet_read_alike(tmp_path):
    plain = task(11, 1)
    expected = read_problems(saved(tmp_path / "plain.jsonl", [plain]))
    sanitized = {**plain, "prompt": plain["text"], "test_imports": [], "task_id": "Mbpp/11"}
    del sanitized["text"]
    (tmp_path / "array.json").write_text(json.dumps([sanitized], indent=2), "utf-16")
    assert read_problems(tmp_path / "array.json") == expected
    with (tmp_path / "sheet.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [["Task ID", "Code", "Test list"], ["11.0", plain["code"], "\n".join(plain["test_list"])]]
        )
    assert [(p.id, p.asserts) for p in read_problems(tmp_path / "sheet.csv")] == [(11, expected[0].asserts)]


def test_programs_are_taken_from_replies_as_models_write_them(tmp_path):
    code = "def f(x):\n    return x\n"
    replies = [
        Reply("ok", f"Sure!\n```bash\npip install x\n```\nThen:\n```python\n{code}```\nDone."),
        Reply("ok", code),
        Reply("truncated", f"```\n{code}```\nIt works by"),
        Reply("truncated", f"```python\n{code}"),
        Reply("failed", reason="HTTP 500"),
    ]

    class Scripted:
        identity = {"name": "scripted"}

        def run(self, requests, deliver):
            for request in requests:
                assert "Add 1." in request.messages[0].content
                deliver(request, replies[request.seed])

    problems = read_problems(saved(tmp_path / "tasks.jsonl", [task(601, 1)]))
    samples, empty = sample_programs(ChatModel(Scripted(), Store(None, Reply)), problems, 5, lambda *_: None)
    assert [(sample.task_id, sample.code) for sample in samples] == [(601, code)] * 3
    assert [why.detail for _, why in empty] == ["truncated", "HTTP 500"]

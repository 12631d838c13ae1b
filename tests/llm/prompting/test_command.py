import csv
import json
import re
import shutil
import subprocess
import sys

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from complab.llm import results
from complab.llm.results import accuracy_figure
from complab.llm.scoring import read_transcripts, score_transcript
from complab.storage.claims import claim, holder
from complab.tasks.registry import TASKS
from tests.commands import call, refusal
from tests.llm.chat.standin import completion, fault, serving

KEY = "sk-made-up-for-this-test"
SOLVER = """```python
words = "BODY".split()
place, found = 0, []
while place is not None:
    found.append(words[place + 1])
    place = next((i for i in range(2, len(words), 2) if words[i][:2] == words[place][-2:]), None)
print(*found)
```"""


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path, request):
    monkeypatch.setenv("COMPLAB_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    if "figure" not in request.node.name:
        monkeypatch.setattr(results, "_IMAGES", {})  # drawing would take most of the time


def question(body):
    return re.findall(r"Question: (.*)", body["messages"][0]["content"])[-1]


def oracle(body):
    asked = question(body)
    return f"Sure!\n\n**Answer:** `{TASKS['perm' if '|' in asked else 'pen'].solve(asked)}`"


def ask(server, flags, model="m"):
    common = ["--model", model, "--base-url", server.url, "--scale", "laptop", "--out", "out"]
    return call("prompt", *common, *flags.split())


def rows(tmp_path, name="scores.csv"):
    with (tmp_path / "out" / name).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("bubblewrap")
def test_a_whole_study_is_paid_for_once_and_scored_again_from_its_transcripts(tmp_path, monkeypatch):
    flags = "--task pen --task perm --run-code --model other -n 2"
    with serving(oracle) as server:
        preview = ask(server, f"{flags} --dry-run")
        assert (server.seen, list(tmp_path.iterdir())) == ([], [])
        first, again = ask(server, flags), ask(server, f"{flags} --same-weights")
    assert (first.returncode, again.stdout) == (0, first.stdout)
    assert f"Requests: {len(server.seen)}, and up to 72 more" in preview.stdout
    assert any(body["messages"][0]["content"] in preview.stdout for body in server.seen)
    scores = rows(tmp_path)
    assert len(scores) == 2 * 2 * 8 == len(server.seen) / 2
    assert {(row["task_accuracy"], row["termination_accuracy"]) for row in scores} == {("1.0", "1.0")}
    assert not any(KEY in path.read_text() for path in tmp_path.rglob("*.*"))

    shutil.copytree(tmp_path / "out" / "transcripts", tmp_path / "copy" / "transcripts")
    for library in ("openai", "transformers"):
        monkeypatch.setitem(sys.modules, library, None)
    assert call("prompt", "--rescore", "--out", "copy").stdout == first.stdout
    assert (tmp_path / "copy" / "scores.csv").read_text() == (tmp_path / "out" / "scores.csv").read_text()


def test_faults_are_counted_apart_and_only_those_without_a_reply_are_asked_again(tmp_path):
    script = iter(
        [
            fault(400, "No temperature here.", param="temperature"),
            "Answer: zz zz0zz\ud800 zz0zz",
            "I would rather not.",
            completion(None, "length", 4096),
            fault(400, "Too much.", code="context_length_exceeded"),
            (200, b"<html>Sign in</html>", {}),
        ]
    )
    flags = "--task pen --strategy cot -n 6 --workers 1 --same-weights"
    with serving(lambda body: next(script, None) or oracle(body)) as server:
        broken, (row,) = ask(server, flags), rows(tmp_path)
        outcomes = [answer["outcome"] for answer in rows(tmp_path, "answers.csv")]
        assert outcomes == ["wrong", "unparsable", "truncated", "too_long", "failed", "right"]
        assert (broken.returncode, row["task_accuracy"], row["dropped"]) == (1, "0.25", "temperature")
        assert broken.stderr.count("warning:") == 4
        # The server may have been given a longer context meanwhile.
        assert (ask(server, flags).returncode, len(server.seen)) == (0, 9)
    assert (rows(tmp_path)[0]["task_accuracy"], rows(tmp_path)[0]["too_long"]) == ("0.5", "0")


def test_each_failure_names_its_own_model_and_cause_and_costs_no_finished_row(tmp_path):
    flags = "--task pen --strategy cot -n 2 --same-weights"
    with serving(oracle) as server:
        ask(server, flags)
        server.respond = lambda body: fault(400, f"max_tokens is too large for {body['model']}")
        assert "The earlier row is kept" in refusal(ask(server, f"{flags} --max-tokens 9000"))
        ask(server, flags, model="a")
        warnings = ask(server, flags, model="b").stderr
        assert "other questions" in refusal(ask(server, f"{flags} --seed 1 --dry-run"))
        assert "Repeat the flag" in refusal(ask(server, "--task pen,perm"))
    for name in "ab":
        assert re.search(f"2 questions to {name} .* for {name}.*Lower `--max-tokens`", warnings)
    assert [(row["model"], row["task_accuracy"]) for row in rows(tmp_path)] == [
        ("a", ""),
        ("b", ""),
        ("m", "1.0"),
    ]


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (lambda body: "Answer: aa aa0aa", "4 of 4 stored replies came out differently"),
        (lambda body: completion(oracle(body), model="m-june"), "4 of 4 stored replies came out differently"),
        (lambda body: fault(400, "Down."), "cannot check"),
    ],
)
def test_stored_replies_do_not_outlive_the_weights_behind_an_endpoints_name(later, words, tmp_path):
    flags = "--task pen --strategy cot -n 9"
    with serving(lambda body: completion(oracle(body), model="m-may")) as server:
        first, again = ask(server, flags), ask(server, flags)
        assert (again.stdout, len(server.seen)) == (first.stdout, 9 + 4)
        server.respond, stored = later, (tmp_path / "out" / "replies.jsonl").read_text()
        for other in (flags, "--task perm --strategy cot -n 1"):
            assert words in refusal(ask(server, other))
        assert ask(server, f"{flags} --same-weights").stdout == first.stdout
    assert (tmp_path / "out" / "replies.jsonl").read_text() == stored


def test_a_cap_that_is_passed_or_used_up_by_reasoning_gives_no_answer(tmp_path):
    spent = fault(400, "Not finished because max_tokens or model output limit was reached.")
    script = iter([spent])

    def respond(body):
        return next(script, None) or completion(f"{oracle(body)}\nQuestion: another", tokens=502)

    with serving(respond) as server:
        called = ask(server, "--task pen --strategy cot -n 3 --max-tokens 32")
    assert (called.returncode, rows(tmp_path)[0]["truncated"]) == (0, "3")
    assert "A larger `--max-tokens`" in called.stderr
    assert "2 of those count as cut off since the server ignored the cap of 32" in called.stderr


def test_a_second_command_in_a_folder_is_refused_before_it_pays_for_anything(tmp_path):
    (tmp_path / "out").mkdir()
    with serving(oracle) as server:
        with claim(tmp_path / "out"):
            assert "another command" in refusal(ask(server, "--task pen -n 1"))
        assert server.seen == []
        server.respond = lambda body: f"Answer: {int(bool(holder(tmp_path / 'out')))}"
        ask(server, "--task mul --strategy few-shot -n 1")
    assert (rows(tmp_path, "answers.csv")[0]["written"], holder(tmp_path / "out")) == ("1", None)


def test_rows_that_cannot_be_compared_get_a_warning_and_a_note_in_the_table(tmp_path):
    with serving(oracle) as server:
        alike = ask(server, "--task pen --task pen-no-twins --strategy cot -n 1")
        assert "warning" not in alike.stderr + ask(server, "--task perm -n 1 --max-tokens 99").stderr
        ask(server, "--task pen --strategy few-shot -n 1 --max-tokens 9")
        ask(server, "--task pen-natural-words --strategy cot -n 1 --seed 1")
    path = min((tmp_path / "out" / "transcripts").glob("perm.*"))
    transcript = json.loads(path.read_text())
    path.write_text(json.dumps({**transcript, "identity": {**transcript["identity"], "sha256": "retrained"}}))
    warnings = call("prompt", "--rescore", "--out", "out").stderr
    for words in ("caps on a reply", "seeds or sizes", "versions of a model"):
        assert words in warnings
        assert words in (tmp_path / "out" / "scores.md").read_text()


@pytest.mark.usefixtures("bubblewrap")
def test_a_program_is_run_mended_and_its_output_sent_back(tmp_path):
    def respond(body):
        last, program = body["messages"][-1]["content"], SOLVER.replace("BODY", question(body))
        if len(body["messages"]) == 1:
            return f"{program.replace('*found', '*fuond')}\nAnswer: aa aa0aa"
        if "NameError" in last:
            return program
        return f"I ran\n{program}\nAnswer: {last.splitlines()[2]}"

    with serving(respond) as server:
        assert "--run-code" in refusal(ask(server, "--task pen --strategy code"))
        assert server.seen == []
        ask(server, "--task pen --strategy code -n 2 --run-code")
    (row,) = rows(tmp_path)
    assert (row["right"], row["programs_run"], len(server.seen)) == ("2", "4", 6)


@pytest.mark.usefixtures("bubblewrap")
def test_a_program_that_is_mended_by_dropping_a_line_is_run_again(tmp_path):
    script = iter(["```python\nprint(7)\n1 / 0\n```", "```python\nprint(7)\n```", "Answer: aa aa0aa"])
    with serving(lambda body: next(script)) as server:
        ask(server, "--task pen --strategy code -n 1 --run-code")
    assert (rows(tmp_path)[0]["programs_run"], rows(tmp_path)[0]["wrong"]) == ("2", "1")


def test_no_other_strategy_runs_a_program(tmp_path):
    with serving(lambda body: "```python\nprint(1)\n```") as server:
        called = ask(server, "--task perm -n 1")
        ask(server, "--task perm -n 1 --strategy cot --run-code --same-weights")
    assert "`code` strategy is left out" in called.stderr
    assert ({row["programs_run"] for row in rows(tmp_path)}, len(server.seen)) == ({"0"}, 7)


@pytest.mark.usefixtures("bubblewrap")
def test_a_chat_ends_after_ten_rounds_and_resumes_for_free_though_its_programs_are_random(tmp_path):
    def respond(body):
        return f"```python\nimport os\nprint(os.urandom(9000).hex(), {len(body['messages'])})\n```"

    with serving(respond) as server:
        for _ in range(2):
            ask(server, "--task pen --strategy code -n 1 --run-code --same-weights")
    (row,), last = rows(tmp_path), server.seen[-1]["messages"][-1]["content"]
    assert (len(server.seen), row["programs_run"], row["unparsable"]) == (10, "9", "1")
    assert "No more programs" in last
    assert len(last) < 2200


@pytest.mark.usefixtures("bubblewrap")
def test_a_chat_that_outgrows_the_context_counts_against_the_model(tmp_path):
    script = iter(["```python\nprint(1)\n```", fault(400, "Too much.", code="context_length_exceeded")])
    with serving(lambda body: next(script)) as server:
        ask(server, "--task pen --strategy code -n 1 --run-code")
    assert (rows(tmp_path)[0]["truncated"], rows(tmp_path)[0]["task_accuracy"]) == ("1", "0.0")


def test_a_local_model_runs_and_a_prompt_beyond_its_context_gets_no_score(tmp_path):
    from tests.llm.chat.tiny import save_model

    save_model(tmp_path / "tiny", context=600)
    flags = "--task addition --strategy few-shot --strategy many-shot -n 2 --max-tokens 3 --scale laptop"
    assert call("prompt", *flags.split(), "--model", "tiny", "--out", "out").returncode == 0
    few, many = rows(tmp_path)
    assert (few["too_long"], few["task_accuracy"], len(few["revision"])) == ("0", "0.0", 64)
    assert (many["too_long"], many["task_accuracy"]) == ("2", "")


def test_a_users_own_task_is_asked_directly_and_with_its_steps(tmp_path):
    (tmp_path / "own.py").write_text(
        "import complab\n"
        "class Shout(complab.Task):\n"
        "    name = 'pen'\n"
        "    def generate(self, rng):\n"
        "        word = ''.join(rng.choices('abcdef', k=5))\n"
        "        return word, word.upper()\n"
        "    @classmethod\n"
        "    def steps(cls, body):\n"
        "        return [f'{letter} becomes {letter.upper()}' for letter in body]\n"
        "family = complab.Family('own', Shout, [])\n"
    )

    def respond(body):
        return f"Answer: {question(body).upper() if 'becomes' in str(body) else question(body)}"

    with serving(respond) as server:
        ask(server, "--family own.py --task pen -n 3")
    found = [(row["strategy"], row["right"], row["match_accuracy"]) for row in rows(tmp_path)]
    assert found == [("few-shot", "0", ""), ("scratchpad", "3", "")]


def test_the_figure_shows_the_tables_numbers_and_names_stay_text(tmp_path):
    name = r"=$\bad{$_1"
    with serving(lambda body: oracle(body) if question(body) < "c" else "Answer: aa0aa bb0bb") as server:
        ask(server, "--task pen --strategy few-shot -n 8", model=name)
    (row,), figure = rows(tmp_path), accuracy_figure([score_transcript(*read_transcripts(tmp_path / "out"))])
    assert row["model"] == f"'{name}"
    assert figure.legends[0].get_texts()[0].get_text().startswith(name)
    assert 0 < float(row["task_accuracy"]) < 1
    for panel, metric in zip(figure.axes, ("task", "match", "termination"), strict=True):
        drawn = [*panel.lines[0].get_xdata(), *panel.collections[0].get_segments()[0][:, 0]]
        stored = [float(row[f"{metric}_{part}"]) for part in ("accuracy", "low", "high")]
        assert drawn == pytest.approx(stored, abs=1e-6)
    assert imread(tmp_path / "out" / "scores.png").std() > 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--task: is missing"),
        ("--task pen-no-twin", "Did you mean 'pen-no-twins'"),
        ("--task pen --strategy fewshot", "Did you mean 'few-shot'"),
        (
            "--task pen --task mul --strategy cot",
            "mul has no `cot` prompt. Choose from: few-shot, many-shot, s",
        ),
        ("--task cpy --strategy scratchpad", "cpy has no `scratchpad`"),
        ("--task pen -n 0", "-n: must be at least 1"),
        ("--task pen -n 1m", "-n: must be at most"),
        ("--task pen --max-tokens lots", "--max-tokens"),
        ("--task pen --task perm --set hop=2", "Did you mean 'hops'"),
        ("--task pen-no-twins --set keys=15", "Raise `keys`"),
        ("--task pen-natural-words --set pairs=99 --set keys=676", "Lower `pairs`"),
        ("--task addition --set digits=1", "Lower `-n`"),
        ("--task mul --model=", "--model: the name is empty"),
        ("--rescore", "`--rescore` takes only `--out`"),
    ],
)
def test_bad_input_is_refused_before_any_request(flags, words):
    with serving(oracle) as server:
        assert words in refusal(ask(server, flags))
    assert server.seen == []


def test_a_folder_keeps_one_set_of_questions_for_a_task_and_spares_other_files(tmp_path):
    flags = "--task pen --strategy cot --same-weights"
    with serving(oracle) as server:
        assert "no transcripts" in refusal(call("prompt", "--rescore"))
        (tmp_path / "scores.csv").write_text("mine")
        assert "did not write" in refusal(ask(server, f"{flags} --out ."))
        for more in ("-n 2", "-n 3"):
            assert ask(server, f"{flags} {more}").returncode == 0
        for other in ("--seed 1", "--set pairs=8"):
            assert "holds other questions" in refusal(ask(server, f"{flags} {other}"))
    assert (len(server.seen), [row["questions"] for row in rows(tmp_path)]) == (3, ["3"])

    (path,) = (tmp_path / "out" / "transcripts").iterdir()
    transcript = json.loads(path.read_text())
    for text, words in [
        (json.dumps({**transcript, "format_version": 2}), "newer complab"),
        (json.dumps({**transcript, "chats": [{}]}), "not a transcript"),
        ("{", "not a transcript"),
    ]:
        path.write_text(text)
        assert words in refusal(call("prompt", "--rescore", "--out", "out"))


def test_a_users_table_or_figure_in_a_studys_folder_is_never_replaced(tmp_path):
    with serving(oracle) as server:
        ask(server, "--task pen --strategy cot -n 1")
        for name in ("scores.csv", "answers.csv", "scores.md", "scores.tex", "scores.png", "scores.pdf"):
            path = tmp_path / "out" / name
            ours = path.read_bytes()
            path.write_text("mine, by Matplotlib")
            for called in (ask(server, "--task perm -n 1"), call("prompt", "--rescore", "--out", "out")):
                assert f"{name}: complab did not write" in refusal(called)
            assert (path.read_text(), len(server.seen)) == ("mine, by Matplotlib", 1)
            path.write_bytes(ours)
    assert call("prompt", "--rescore", "--out", "out").returncode == 0
    assert not (tmp_path / "out" / "earlier").exists()


def test_a_folder_with_the_first_releases_unsigned_figures_and_replies_still_opens(tmp_path):
    flags, out = "--task pen --strategy cot -n 2", tmp_path / "out"
    with serving(oracle) as server:
        first = ask(server, flags)
        (out / "replies.jsonl").write_text(
            (out / "replies.jsonl").read_text().replace(', "served_by": ""', "")
        )
        for name in ("scores.png", "scores.pdf"):
            Figure().savefig(out / name)
        old = (out / "scores.png").read_bytes()
        assert (ask(server, f"{flags} --same-weights").stdout, len(server.seen)) == (first.stdout, 2)
    assert (out / "earlier" / "0" / "scores.png").read_bytes() == old != (out / "scores.png").read_bytes()


def test_without_the_extra_a_dry_run_works_and_asking_gets_one_message(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['transformers', 'openai']))\n"
        "from complab.cli import app, main\n"
        "app('prompt --task mul --dry-run'.split(), standalone_mode=False)\n"
        "assert 'torch' not in sys.modules; main()"
    )
    flags = ["prompt", "--task", "pen", "--model", "m"]
    called = subprocess.run(
        [sys.executable, "-c", script, *flags], capture_output=True, text=True, timeout=200
    )
    (message,) = called.stderr.splitlines()
    assert "Requests: 200," in called.stdout
    assert (called.returncode, "`llm` extra" in message, list(tmp_path.iterdir())) == (2, True, [])

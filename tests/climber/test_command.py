import json

import pytest
import typer
from typer.testing import CliRunner

from complab.cli.climb import climb
from complab.climber.problems import draw_test, draw_train
from complab.errors import InputError
from complab.tasks.registry import TASKS, sized

HSS = sized(TASKS["hss"], "laptop", {})
QUICK = ("--task", "hss", "--scale", "laptop")


def run(*arguments):
    app = typer.Typer()
    app.command()(climb)
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def result_of(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def write(path, task, bodies, answers=None):
    rows = zip(bodies, answers or map(task.solve, bodies), strict=True)
    path.write_text("".join(json.dumps({"prompt": task.prompt(b), "answer": a}) + "\n" for b, a in rows))
    return path


def test_by_default_it_learns_pen_from_one_sample():
    result = result_of()
    expected = {"format_version": 1, "task": "pen", "train_samples": 1, "test_samples": 1000}
    assert expected.items() <= result.items()
    assert (result["fitted"], result["test_accuracy"]) == (True, 1)
    assert result["program"][0]["after"] == ["BOS", "BOS"]


def test_the_text_gives_program_cost_and_accuracy_and_progress_goes_to_stderr():
    outcome = run(*QUICK)
    for part in ("-> STEP", "10 hss samples, fitted", "evaluations", "100.0% (1,000 of 1,000"):
        assert part in outcome.stdout
    assert "Climbing" in outcome.stderr
    assert "Climbing" not in outcome.stdout


def test_it_learns_and_tests_on_the_files_answers(tmp_path):
    bodies = ["12*34", "501*77", "9*13", "86*1200"]
    sums = [TASKS["add"].solve(body.replace("*", "+")) for body in bodies]
    train = write(tmp_path / "train.jsonl", TASKS["mul"], bodies, sums)
    test = tmp_path / "test.csv"
    test.write_text("prompt,answer\ncalc mul: 34*12 answer: ,46\ncalc mul: 5*6 answer: ,30\n")
    outcome = run("--task", "mul", "--train", train, "--test", test, "--json")
    result = json.loads(outcome.stdout)
    assert (result["fitted"], result["test_accuracy"], result["test_overlap"]) == (True, 0.0, 1)
    assert result["test_samples"] == 1  # 34*12 would have been right, but training gives it away
    assert "disagree with 4 answers, first on line 1" in outcome.stderr


def test_generated_test_problems_leave_out_the_training_file(tmp_path):
    train = write(tmp_path / "train.jsonl", HSS, draw_test(HSS, 12, seed=0)[0].bodies)
    result = result_of(*QUICK, "--train", train, "-n", 8)
    assert (result["train_samples"], result["test_samples"]) == (8, 1000)
    # More than the eight themselves: a body that starts with the same four digits goes too.
    assert result["test_left_out"] > 16 and result["test_overlap"] == 0


def test_with_no_test_problem_left_there_is_no_accuracy(tmp_path):
    bodies = [f"{digit}*{number}" for digit in range(10) for number in range(1000)]
    train = write(tmp_path / "all.jsonl", TASKS["dmul"], bodies)
    result = result_of("--task", "dmul", "--scale", "laptop", "--train", train)
    assert (result["test_samples"], result["test_accuracy"]) == (0, None)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("calc mul: 1*2 answer: ", "line 2: this is a prompt of task mul.*--task mul"),
        ("copy: ab answer: ", "line 2: this is a prompt of task cpy.*Give a file"),
        ("hsnn sum: 12 x answer: ", "line 2: malformed `hsnn sum` prompt: expected single digits"),
        ("1 2 3", "line 2: the prompt '1 2 3' is not of the form"),
    ],
)
@pytest.mark.parametrize("option", ["--train", "--test"])
def test_a_bad_prompt_is_named_by_file_and_line(tmp_path, option, prompt, message):
    path = write(tmp_path / "bad.jsonl", HSS, ["1 2"])
    path.write_text(path.read_text() + json.dumps({"prompt": prompt, "answer": "2"}))
    with pytest.raises(InputError, match=f"bad.jsonl, {message}"):
        run(*QUICK, option, path)


def test_other_mistakes_name_their_fix(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'pen'"):
        run("--task", "penn")
    with pytest.raises(InputError, match="no primitives for task 'pev'"):
        run("--task", "pev")
    with pytest.raises(InputError, match="-n: must be at most"):
        run("-n", "2m")
    with pytest.raises(InputError, match="holds 1 sample, but -n is 3"):
        run(*QUICK, "--train", write(tmp_path / "one.jsonl", HSS, ["1 2"]), "-n", 3)
    with pytest.raises(InputError, match=r"only about \d+ training problems.*Lower -n"):
        draw_train(TASKS["hss"](digits=2), 1000, seed=0)

import json

from tests.commands import call, refusal, spawn


def lines(called):
    assert called.returncode == 0, called.stderr
    return [json.loads(line) for line in called.stdout.splitlines()]


def test_solve_agrees_with_sample_through_a_pipe():
    drawn = call("sample", "perm", "--scale", "paper", "-n", 3, "--seed", 4)
    solved = lines(spawn("solve", "-", input=drawn.stdout))
    assert len(solved) == 3
    assert [{"task": "perm", **line} for line in solved] == lines(drawn)


def test_sample_takes_sizes_and_keeps_splits_apart():
    train, test = (
        lines(call("sample", "hss", "--set", "digits=2", "-n", n, "--split", split))
        for n, split in ((60, "train"), (5, "test"))
    )
    assert len({line["prompt"] for line in train + test}) == 65
    assert all(len(line["prompt"].split()) == 5 for line in train)
    assert "distinct problems" in refusal(
        call("sample", "hss", "--set", "digits=2", "-n", 90, "--split", "test")
    )
    assert "Did you mean 'pem'" in refusal(call("sample", "pemm"))


def test_solve_reads_a_spreadsheet_and_names_a_malformed_line(tmp_path):
    path = tmp_path / "prompts.csv"
    path.write_bytes("\ufeffID;Prompt\r\n1;calc mul: 6*7 answer:\r\n\r\n".encode())
    assert lines(call("solve", path))[0]["answer"] == "42"
    path.write_text("prompt\ncalc mul: 6*7 answer: \ncalc mul: six answer: \n")
    assert "prompts.csv, line 3: malformed `calc mul` prompt" in refusal(call("solve", path))


def test_tasks_shows_an_example_of_each():
    listing = call("tasks").stdout
    assert all(f"  {name} (" in listing for name in ("cpy", "pen", "perm-pe", "sse", "mul"))
    assert listing.count(" answer: ") >= 14

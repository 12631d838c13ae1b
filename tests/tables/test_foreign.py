"""Tables as other people keep them: read as they are, or refused with the cause and the flags."""

import json
import re
import shlex

import pandas as pd
import pytest
from typer.testing import CliRunner

import complab
from complab.cli import app
from complab.errors import InputError
from complab.tables.reader import merge_tables, read_table
from complab.tables.writer import write_table

RUNS = [(budget, seed, 0.99 if budget > 500 else 0.4) for budget in (100, 400, 1600) for seed in (0, 1)]


def with_column(header, values):
    cells = zip(RUNS, values, strict=True)
    return [f"budget,seed,accuracy,{header}", *(f"{b},{s},{a},{value}" for (b, s, a), value in cells)]


def test_one_curve_gives_the_requirement_of_the_full_table():
    full = pd.DataFrame(RUNS, columns=["budget", "seed", "accuracy"])
    bare = pd.DataFrame({"id": list("abcdef"), "n": full["budget"], "acc": 100 * full["accuracy"]})
    expected = complab.analyze(full.assign(family="f", task="f", role="composed")).requirements[0]
    found = complab.analyze(bare, columns={"budget": "n", "accuracy": "acc"}, percent=True)
    assert [(part.samples, part.runs) for part in found.requirements] == [(expected.samples, 6)]
    assert 400 < expected.samples < 1600 and not found.warnings


def test_distinct_ids_are_distinct_runs_across_sources_and_a_round_trip(read, tmp_path):
    first = read("run_id,budget,accuracy", "a,8,0.1", "b,8,0.2")
    merged = merge_tables([first, read("run_id,budget,accuracy", "c,8,0.2", "a,8,0.1")])
    assert merged["run_id"].tolist() == ["a", "b", "c"]
    write_table(merged, tmp_path / "results.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "results.csv"), merged)


def test_rows_can_be_declared_distinct_runs(read):
    lines = ["budget,seed,accuracy", "8,42,0.1", "8,42,0.1"]
    with pytest.raises(InputError, match="--distinct-runs"):
        read(*lines)
    table = read(*lines, distinct_runs=True)
    assert len(merge_tables([table, table])) == 2


def test_all_that_is_missing_is_one_message_whose_flags_work(tmp_path):
    rows = [
        (task, model, trial, budget, 100 * accuracy)
        for task in ("swap", "sort")
        for model in ("lstm", "gru")
        for budget, trial, accuracy in RUNS
    ]
    path = tmp_path / "theirs.csv"
    pd.DataFrame(rows, columns=["task", "model", "trial", "train size", "test_acc"]).to_csv(path)
    with pytest.raises(InputError) as caught:
        complab.analyze(path)
    flags = re.findall(r"--column (?:'.*?'|\w+=\w+)|--percent|--composed TASK", str(caught.value))
    arguments = shlex.split(" ".join(flags).replace("TASK", "sort"))
    result = CliRunner().invoke(app, ["analyze", str(path), "--json", *arguments])
    verdicts = json.loads(result.stdout)["verdicts"]
    assert [(each["family"], each["arm"], each["subtasks"]) for each in verdicts] == [
        ("sort", arm, [{"task": "swap", "arm": arm}]) for arm in ("gru", "lstm")
    ]


def test_a_file_for_each_task(tmp_path):
    paths = [tmp_path / "add.csv", tmp_path / "sort.csv"]
    for path in paths:
        path.write_text("budget,accuracy\n8,0.1\n16,1\n")
    assert [part.family for part in complab.analyze(paths).requirements] == ["add", "sort"]
    (verdict,) = complab.analyze(paths, composed="sort").verdicts
    assert (verdict.composed.task, verdict.subtasks[0].task) == ("sort", "add")
    with pytest.raises(InputError, match="Did you mean 'sort'"):
        complab.analyze(paths, composed="srot")


def test_fill_supplies_a_column_or_its_empty_cells(read):
    table = read("arm,accuracy", "cot,0.5", ",0.4", fill={"budget": "2k", "arm": "plain", "task": "t"})
    assert table[["task", "arm", "budget"]].to_numpy().tolist() == [["t", "cot", 2000], ["t", "plain", 2000]]


def test_percent_is_refused_for_shares(read):
    with pytest.raises(InputError, match="drop --percent"):
        read("budget,accuracy", "8,0.5", "16,0.99", percent=True)


def test_empty_roles_and_families_are_named_together(read):
    with pytest.raises(InputError, match=r"(?s)no 'role' for 'a'.*line 2.*no 'family' for 'a'"):
        read("family,task,role,budget,accuracy", ",a,,8,1", "f,b,composed,8,1")


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("method", "aaaabb"),
        ("Ansatz", "ababab"),
        ("Ansatz", ["a", "", "", "b", "", ""]),
        ("with_steps", ["", "yes"] * 3),
        ("config.lr", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        ("heads", [2, 4] * 3),
        ("loss", ["ce", "mse"] * 3),
    ],
)
def test_a_column_of_conditions_is_named_and_can_be_mapped_or_ignored(read, header, values):
    lines = with_column(header, values)
    with pytest.raises(InputError, match=f"column '{header}' splits a curve.*--ignore {header}"):
        read(*lines)
    assert header not in read(*lines, ignore=[header])


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Name", "abcdef"),
        ("Runtime", [10, 11] * 3),
        ("GPU Type", ["A100", "H100"] * 3),
        ("User", ["one", "two"] * 3),
        ("train/loss", [0.1, 0.2] * 3),
        ("train/learning_rate", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        ("samples_per_second", [9, 10] * 3),
        ("best_epoch", [9, 10] * 3),
        ("converged", [True, False] * 3),
        ("Notes", ["", "rerun"] * 3),
        ("first_stage", ["a1", "b2"] * 3),
        ("accuracy_at.4000", [0.5, 0.25] * 3),
        ("batch_size", [8, 8, 32, 32, 64, 64]),
        ("model_path", "abcdef"),
        ("kappa", [0.1, 0.2, 0.3, 1.0, 1.0, 1.0]),
    ],
)
def test_what_varies_from_run_to_run_is_no_condition(read, header, values):
    assert len(read(*with_column(header, values))) == 6


def test_max_steps_is_a_setting_unless_the_table_says_why_runs_stopped(read):
    with pytest.raises(InputError, match="column 'max_steps' splits"):
        read(*with_column("max_steps", [100, 200] * 3))
    assert len(read(*with_column("max_steps,stopped", ["100,limit", "200,limit"] * 3))) == 6


def test_sources_that_each_hold_one_condition_are_not_pooled(read):
    tables = [read("method,budget,seed,accuracy", f"{name},8,{seed},1") for seed, name in enumerate("ab")]
    with pytest.raises(InputError, match="column 'method' splits"):
        merge_tables(tables)


@pytest.mark.parametrize(
    ("header", "value"), [("arm", "base"), ("axis.hops", "2"), ("family", "mine"), ("role", "subtask")]
)
def test_merged_cells_are_named(read, header, value):
    with pytest.raises(InputError, match=f"line 3, column '{header}'.*merged cells"):
        read(f"task,budget,accuracy,{header}", f"mul,8,0.1,{value}", "mul,16,0.2,")


def test_empty_cells_that_cannot_be_merged_ones_keep_their_meaning(read):
    table = read("task,budget,accuracy,arm", "mul,8,0.1,cot", "mul,16,0.2,cot", "mul,8,0.1,")
    assert table["arm"].tolist() == ["cot", "cot", "alone"]
    assert len(read("task,budget,accuracy,axis.digits", "mul,8,0.1,3", "add,8,0.2,")) == 2
    assert len(read("recipe,budget,accuracy,axis.clip", "r1,8,0.1,3", "r1,8,0.2,")) == 2


@pytest.mark.parametrize(
    "lines",
    [
        ["budget,accuracy,loss", "100,0,41", "200,1,00"],
        ["budget,accuracy,loss", "100,0.41", "200,0,97"],
        ["budget,accuracy,loss", "100,41,5%"],
        ["budget,accuracy", "100,0,41"],
        ["budget,seed,accuracy,loss", "500,0,0.4", "2,000,1,0.9"],
    ],
)
def test_unquoted_commas_in_numbers_are_named(read, lines):
    with pytest.raises(InputError, match="decimal comma"):
        read(*lines)


def test_whole_accuracies_beside_other_numbers_are_not_taken_for_split_ones(read):
    assert read("budget,accuracy,steps", "100,0,300", "200,1,250")["accuracy"].tolist() == [0, 1]


@pytest.mark.parametrize("row", ["Mean,700,0.6", "Total,2100,1.8", "average,700,0.60", ",700,0.6"])
def test_a_row_of_totals_is_not_a_run(read, row):
    with pytest.raises(InputError, match=r"line 5: .* looks like a total"):
        read(",budget,accuracy", "0,100,0.2", "1,400,0.7", "2,1600,0.9", row)


def test_the_mean_row_of_a_frame_is_not_a_run():
    frame = pd.DataFrame({"budget": [100, 400, 1600], "accuracy": [0.2, 0.7, 0.9]})
    frame.loc["mean"] = frame.mean()
    with pytest.raises(InputError, match=r"row mean: .* looks like a total"):
        read_table(frame)


def test_a_task_may_be_called_sum(read):
    lines = ["task,role,budget,accuracy", "max,composed,8,0.2", "max,composed,16,0.9", "sum,subtask,4,1"]
    assert read(*lines)["task"].tolist() == ["max", "max", "sum"]


def test_an_overlap_is_never_passed_over(read):
    assert read("budget,accuracy,Overlap", "8,1,5%")["overlap"].tolist() == [0.05]
    with pytest.raises(InputError, match="--ignore overlap"):
        read("budget,accuracy,overlap", "8,1,some")

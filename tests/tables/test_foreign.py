"""Tables as other people keep them: read as they are, or refused with the cause and the flags."""

import re

import pandas as pd
import pytest

import complab
from complab.errors import InputError
from complab.tables.reader import merge_tables, read_table
from complab.tables.writer import to_csv

RUNS = [(budget, seed, 0.99 if budget > 500 else 0.4) for budget in (100, 400, 1600) for seed in (0, 1)]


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
    (tmp_path / "results.csv").write_text(to_csv(merged))
    pd.testing.assert_frame_equal(read_table(tmp_path / "results.csv"), merged)


def test_rows_can_be_declared_distinct_runs(read):
    lines = ["budget,seed,accuracy", "8,42,0.1", "8,42,0.1"]
    with pytest.raises(InputError, match="--distinct-runs"):
        read(*lines)
    table = read(*lines, distinct_runs=True)
    assert len(merge_tables([table, table])) == 2


def test_a_missing_column_gets_a_list_of_candidates_and_no_guess(read):
    with pytest.raises(InputError) as caught:
        read("n,host,seen,unseen", "8,a,1.0,0.4", "16,b,1.0,0.9")
    assert re.findall(r"--column (\S+=\w+)", str(caught.value)) == ["budget=HEADER", "accuracy=HEADER"]
    assert str(caught.value).endswith("The candidates are: 'n', 'host', 'seen', 'unseen'.")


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


def test_an_empty_role_is_named(read):
    with pytest.raises(InputError, match=r"line 2, column 'role': no role for 'a'"):
        read("family,task,role,budget,accuracy", ",a,,8,1", "f,b,composed,8,1")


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
    assert read("budget,accuracy,seed", "100,0,1", "100,0,2")["seed"].tolist() == [1, 2]


def test_ignoring_a_column_does_not_hide_the_decimals_that_spilled_into_it(read):
    with pytest.raises(InputError, match="decimal comma"):
        read("budget,accuracy,note", "100,0,41", "200,0,97", ignore=["note"])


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


def test_an_arm_may_be_called_all(read):
    rows = [
        f"{arm},64,0.{score},{note}"
        for arm, score, note in zip(["a", "b", "c", "all"], "2464", ["x"] * 3 + [""], strict=True)
    ]
    assert read("arm,budget,accuracy,note", *rows)["arm"].tolist() == ["a", "b", "c", "all"]


def test_an_overlap_is_never_passed_over(read):
    assert read("budget,accuracy,Overlap", "8,1,5%")["overlap"].tolist() == [0.05]
    with pytest.raises(InputError, match="column 'overlap': 'some'"):
        read("budget,accuracy,overlap", "8,1,some")

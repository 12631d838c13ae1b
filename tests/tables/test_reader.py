import pandas as pd
import pytest

from complab.columns import COLUMNS
from complab.errors import InputError
from complab.tables.reader import merge_tables, read_table

HEADER = ",".join(COLUMNS)


def test_built_in_tasks_need_only_a_budget_and_an_accuracy(read):
    table = read("note,Accuracy,Task,Budget", "007,0.5,pe,100", "x,1,PEN,200")
    assert list(table.columns) == [*COLUMNS, "note"]
    assert table.to_numpy().tolist() == [
        ["pen", "pe", "subtask", "alone", 100, 0, 0.5, "007"],
        ["pen", "PEN", "composed", "alone", 200, 0, 1.0, "x"],
    ]


def test_names_that_look_like_other_things_stay_names(read):
    table = read(HEADER, "NA,null,Sub-task, Alone ,1,0,1", "NA,1e5,COMPOSED,None,1,0,1")
    assert table[["family", "task", "role", "arm"]].to_numpy().tolist() == [
        ["NA", "null", "subtask", "alone"],
        ["NA", "1e5", "composed", "None"],
    ]


def test_a_wandb_export(read):
    table = read(
        '"Name","State","task","train_size","seed","lr","accuracy","test/acc"',
        '"a-1","finished","hss","2000","0","0.001","1","0.97"',
        '"b-2","crashed","hss","2000","1","0.001","1","0.12"',
        '"c-3","running","hss","2000","1","0.001","",""',
        columns={"budget": "train_size", "accuracy": "test/acc", "axis.rate": "LR"},
    )
    assert table["status"].tolist() == ["done", "failed", "running"]
    assert table["accuracy"].fillna(-1).tolist() == [0.97, -1, -1]
    assert table["axis.rate"].tolist() == [0.001] * 3
    assert table["original accuracy"][0] == 1


def test_a_status_under_another_header_is_not_passed_over(read):
    lines = ["budget,accuracy,outcome", "1,0,finished", "2,1,crashed"]
    with pytest.raises(InputError, match="--column status=outcome"):
        read(*lines)
    assert read(*lines, columns={"status": "outcome"})["status"].tolist() == ["done", "failed"]


def test_optional_columns_are_typed(read):
    table = read("task,budget,accuracy,Improving,Run ID,Mixed.pe", "pen,1,0,TRUE,0012,90%", "pen,2,0,,1e5,")
    assert table["improving"].tolist() == [True, False]
    assert table["run_id"].tolist() == ["0012", "1e5"]
    assert table["mixed.pe"].fillna(-1).tolist() == [0.9, -1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("f,,composed,alone,2,0,1", "'task': the cell is empty"),
        ("f,t,main,alone,2,0,1", "'role': 'main' is not a role"),
        ("f,t,subtask,alone,2,0,1", "'role': the task has another role"),
        ("F,t,composed,alone,2,0,1", "'family': 'F' is nearly the same as 'f'"),
        ("f,t,composed,my  arm,2,0,1", "'arm': 'my  arm' is nearly the same"),
        ("f,\uff54.,composed,alone,2,0,1", "'task': .* is nearly the same as 't'"),
        ("f,t,composed,,2,0,1", "'arm': the cell is empty"),
        ("f,t\x1b[2J,composed,alone,2,0,1", "'task': .* control character"),
    ],
)
def test_a_row_that_does_not_fit_the_others_is_named(read, row, message):
    with pytest.raises(InputError, match=f"runs.csv, line 4, column {message}"):
        read(HEADER, "f,t,composed,alone,1,0,1", "f,t,composed,my arm,1,0,1", row)


def test_repeats_ask_for_a_seed_or_an_axis(read):
    with pytest.raises(InputError, match=r"line 3: .* no seed, is at .*line 2.*--column seed=HEADER"):
        read("task,budget,accuracy", "pen,8,0.1", "pen,8,0.2")
    with pytest.raises(InputError, match=r"differ in 'lr', 'name'.*--column axis\.NAME"):
        read("name,task,budget,seed,accuracy,lr", "a,pen,8,0,0,1", "b,pen,8,0,1,2", "c,pen,8,1,1,2")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column 'accuracy'.* candidates are: 'task', 'test_acc'"),
        ({"accuracy": "test_ac"}, "no column 'test_ac'.* candidates are: 'task', 'test_acc'"),
        ({"acuracy": "test_acc"}, "Did you mean 'accuracy'"),
        ({"accuracy": ""}, "something must follow"),
        ({"accuracy": "test_acc"}, "line 2, column 'test_acc': 'high' is not a number"),
    ],
)
def test_column_mistakes(read, columns, message):
    with pytest.raises(InputError, match=message):
        read("task,budget,test_acc", "pen,8,high", columns=columns)


def test_an_unknown_status_is_not_taken_for_done(read):
    with pytest.raises(InputError, match="column 'State': 'paused' is not a status"):
        read("task,budget,accuracy,State", "pen,8,0.5,paused")


def test_a_frame_is_checked_like_a_file_and_left_unchanged():
    frame = pd.DataFrame({"task": "pen", "budget": [8, -1], "accuracy": 0.5}, index=[10, 11])
    before = frame.copy()
    with pytest.raises(InputError, match="the data frame, row 11, column 'budget'"):
        read_table(frame)
    assert frame.equals(before)


def test_merging_counts_a_run_once_per_curve_and_prefers_it_finished(read):
    header = "task,arm,budget,seed,accuracy,run_id,status"
    early = read(header, "pen,alone,8,0,0.5,a,done", "pen,alone,8,1,,b,running")
    late = read(header, "pen,alone,8,0,0.5,a,done", "pen,alone,8,1,1,b,done", "pen,copy,8,0,0.5,a,done")
    other = read("task,budget,accuracy,axis.hops", "pe,4,1,3")
    merged = merge_tables([early, late, other])
    assert merged[["task", "arm", "seed", "accuracy", "status"]].to_numpy().tolist() == [
        ["pen", "alone", 0, 0.5, "done"],
        ["pen", "alone", 1, 1.0, "done"],
        ["pen", "copy", 0, 0.5, "done"],
        ["pe", "alone", 0, 1.0, "done"],
    ]
    assert merged["axis.hops"].fillna(0).tolist() == [0, 0, 0, 3]


@pytest.mark.parametrize(
    ("row", "message"),
    [("pen,8,0,0.9,a", "another budget, seed or accuracy"), ("pen,8,0,0.5,b", "same curve, budget and seed")],
)
def test_merging_refuses_sources_that_disagree(read, row, message):
    header = "task,budget,seed,accuracy,run_id"
    with pytest.raises(InputError, match=f"source 2, run 1.*{message}"):
        merge_tables([read(header, "pen,8,0,0.5,a"), read(header, row)])


def test_merging_refuses_two_spellings_of_an_axis(read):
    tables = [read(f"task,budget,accuracy,axis.{name}", "pen,8,1,3") for name in ("lr", "LR")]
    with pytest.raises(InputError, match=r"'axis\.LR' and 'axis\.lr' are nearly one"):
        merge_tables(tables)


def test_the_published_results_read_as_pandas_reads_them(reference_data):
    path = reference_data / "published_results.csv"
    pd.testing.assert_frame_equal(read_table(path), pd.read_csv(path))


def digested(seed, digest, arm="alone"):
    rows = {"task": "sort", "arm": arm, "budget": [10, 20, 40], "seed": seed, "accuracy": 0.5}
    rows["run_id"] = [f"r{seed}-{number}" for number in range(3)]
    return read_table(pd.DataFrame(rows if digest is None else rows | {"samples_digest": digest}))


@pytest.mark.parametrize("seed", [0, 1], ids=["the same run ids", "other runs"])
def test_runs_on_other_samples_are_not_pooled_into_one_curve(seed):
    with pytest.raises(InputError, match="task sort in arm alone gave other samples in one source than in"):
        merge_tables([digested(0, "d1e5"), digested(2, None), digested(seed, "d2e5")])


def test_a_digest_of_samples_matches_itself_and_an_empty_one_and_is_no_condition():
    tables = [digested(0, "d1e5"), digested(1, "d1e5"), digested(2, ""), digested(3, None)]
    merged = merge_tables([*tables, digested(0, "d2e5", arm="mixed")])
    assert merged["samples_digest"].fillna("").tolist() == ["d1e5"] * 6 + [""] * 6 + ["d2e5"] * 3
    assert len(read_table(merged)) == 15


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"arm": ["a", "b"], "budget": [8, 16], "accuracy": 0.5})
    assert read_table(frame.set_index("arm"))["arm"].tolist() == ["a", "b"]

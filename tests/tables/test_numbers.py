import pandas as pd
import pytest

from complab.errors import InputError
from complab.tables.reader import read_table

HEADER = "task\tbudget\tseed\taccuracy"


@pytest.mark.parametrize(
    ("budget", "accuracy"),
    [
        ("20000", "0.95"),
        ("20K", "95%"),
        ("0.02M", "95 %"),
        ("20,000", ".95"),
        ("20,000.00", "9.5e-1"),
        ("20,000", "95%"),
        ("20.000", "0,95"),
        ("20.000,0", "95,0\xa0%"),
        ("2,00E+04", "0,950"),
        ("2.000E+04", "0.950"),
        ("20\u202f000", " 0.95 "),
        ("20'000", "0.95"),
        ("20_000", "0.95"),
        ("20000.0", "0.95"),
    ],
)
def test_spellings_of_one_run(read, budget, accuracy):
    table = read(HEADER, f"pen\t{budget}\t0\t{accuracy}")
    assert (table["budget"].tolist(), table["accuracy"].tolist()) == ([20000], [0.95])


@pytest.mark.parametrize(("other", "budget"), [("2000.000", 500), ("1.000.000", 500_000)])
def test_the_rest_of_a_column_settles_what_a_point_means(read, other, budget):
    assert read(HEADER, "pen\t500.000\t0\t1.000", f"pen\t{other}\t0\t0.5")["budget"][0] == budget


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1.000\t0\t0.5", "'budget': '1.000' could mean 1 or 1000"),
        ("1.000\t0\t1", "'budget': '1.000' could mean 1 or 1000"),
        ("20,000\t0\t0,5", "'budget': '20,000' could mean 20 or 20000"),
        ("2.5\t0\t0.5", "'budget': '2.5' is not a whole number"),
        ("20,00,0\t0\t0.5", "'budget': '20,00,0' is not a number"),
        ("10\u2075\t0\t0.5", "'budget': .* is not a number"),
        ("0\t0\t0.5", "'budget': '0' is less than one sample"),
        ("1e300\t0\t0.5", "'budget': '1e300' is not a whole number below"),
        ("\t0\t0.5", "'budget': the cell is empty"),
        ("8\tone\t0.5", "'seed': 'one' is not a number"),
        ("8\t0\t95", "'accuracy': '95' is more than 1. .*--percent"),
        ("8\t0\t101%", "'accuracy': '101%' is not a share"),
        ("8\t0\t-0.1", "'accuracy': '-0.1' is not a share"),
        ("8\t0\tinf", "'accuracy': 'inf' is not a number"),
        ("8\t0\tNaN", "'accuracy': no value"),
    ],
)
def test_a_doubtful_cell_is_named(read, cells, message):
    with pytest.raises(InputError, match=f"runs.csv, line 3, column {message}"):
        read(HEADER, "pen\t4\t0\t0", f"pen\t{cells}")


def test_a_unit_in_another_cell_does_not_settle_what_a_point_means(read):
    with pytest.raises(InputError, match=r"'20\.000' could mean 20 or 20000"):
        read(HEADER, "pen\t1.5k\t0\t0.5", "pen\t20.000\t0\t0.9")


def test_thousands_separators_may_precede_a_unit(read):
    assert read(HEADER, "pen\t1,250K\t0\t0.5")["budget"][0] == 1_250_000


def test_every_count_has_the_thousands_separator_of_the_budget(read):
    table = read("budget;accuracy;other_samples;max_steps", "2.000;0,5;1.200;8.000")
    assert table.loc[0, ["budget", "other_samples", "max_steps"]].tolist() == [2000, 1200, 8000]


def test_a_percent_header_gives_the_unit_unless_the_values_look_like_shares(read):
    header, columns = "task,budget,Acc (%)", {"accuracy": "acc (%)"}
    assert read(header, "pen,4,0.5", "pen,8,95", columns=columns)["accuracy"].tolist() == [0.005, 0.95]
    assert read("task,budget,Accuracy [%]", "pen,8,95")["accuracy"].tolist() == [0.95]
    with pytest.raises(InputError, match="could be a share or"):
        read(header, "pen,4,0.5", "pen,8,0.95", columns=columns)


def test_single_precision_does_not_push_an_accuracy_under_the_target():
    frame = pd.DataFrame({"task": ["pen"], "budget": [8], "accuracy": pd.Series([0.95], dtype="float32")})
    assert read_table(frame)["accuracy"][0] == 0.95


@pytest.mark.parametrize(
    ("cells", "accuracy", "values"),
    [
        (("3", "4.0"), "0.5", [3, 4]),
        (("1e-4", "1.125"), "0.5", [0.0001, 1.125]),
        (("0,001", "1,125"), "0,5", [0.001, 1.125]),
        (("1,2", "3"), "0.5", ["1,2", "3"]),
        (("28m", "150m"), "0.5", ["28m", "150m"]),
        (("TRUE", "False"), "0.5", ["true", "false"]),
    ],
)
def test_axes_are_numbers_where_every_value_is_one(read, cells, accuracy, values):
    table = read(f"{HEADER}\taxis.x", *(f"pen\t8\t0\t{accuracy}\t{cell}" for cell in cells))
    assert table["axis.x"].tolist() == values


SHARES = ["train_accuracy", "validation_accuracy", "accuracy_at_fit", "group_accuracy", "trace_accuracy"]
SHARES += ["accuracy.longer", "accuracy_at.500", "mixed.part", "aux.carry", "overlap", "overlap.longer"]


@pytest.mark.parametrize(
    ("accuracy", "other", "percent"), [("30", "60", True), ("30%", "60%", False), ("0,3", "0,6", False)]
)
def test_every_accuracy_column_is_read_like_accuracy(read, accuracy, other, percent):
    table = read(
        ";".join(["budget;accuracy", *SHARES]), f"8;{accuracy}" + f";{other}" * len(SHARES), percent=percent
    )
    assert table.loc[0, ["accuracy", *SHARES]].tolist() == [0.3] + [0.6] * len(SHARES)


def test_a_training_accuracy_is_found_in_any_spelling_and_unit(read):
    assert read("budget,accuracy,Train Accuracy (%)", "8,0.3,60")["train_accuracy"][0] == 0.6
    assert (
        read("budget,accuracy,fit", "8,0.3,0.6", columns={"train_accuracy": "fit"})["train_accuracy"][0]
        == 0.6
    )
    assert read("budget,accuracy,train_accuracy", "8,30,0.6", percent=True)["train_accuracy"][0] == 0.6
    with pytest.raises(InputError, match="'train_accuracy': '60' is more than 1"):
        read("budget,accuracy,train_accuracy", "8,0.3,60")


def test_counts_and_flags_that_the_analysis_uses_are_read_as_people_write_them(read):
    table = read("budget,accuracy,other_samples,max_steps,first_stage_cut", '8,0.5,"1,200",16k,True')
    assert table.loc[0, ["other_samples", "max_steps", "first_stage_cut"]].tolist() == [1200, 16000, 1]
    assert table["first_stage_cut"].dtype != bool

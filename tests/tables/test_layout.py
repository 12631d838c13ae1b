"""Logs, wide tables and shares give what the plain table gives, and no option is ignored."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import complab
from complab.cli import app
from complab.errors import InputError
from complab.tables.layout import Layout
from complab.tables.reader import read_table

SCORES = {(100, 0): 0.2, (100, 1): 0.3, (400, 0): 0.96, (400, 1): 0.7, (1600, 0): 1.0, (1600, 1): 0.98}
PLAIN = pd.DataFrame([(*run, score) for run, score in SCORES.items()], columns=["budget", "seed", "accuracy"])
LOG = pd.concat(
    [
        PLAIN.assign(epoch=epoch, accuracy=PLAIN["accuracy"] * share)
        for epoch, share in ((2, 1 / 2), (9, 1 / 4), (10, 1))
    ],
    ignore_index=True,
)


def scores(table):
    return dict(zip(zip(table["budget"], table["seed"], strict=True), table["accuracy"], strict=True))


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        (LOG.sample(frac=1, random_state=0), ["--last", "Epoch"]),
        (
            PLAIN.pivot_table("accuracy", "budget", "seed").add_prefix("top1_s").reset_index(),
            ["--wide", "seed"],
        ),
        (PLAIN.assign(budget=PLAIN["budget"] / 2000), ["--total", "2k"]),
        (PLAIN.assign(budget=[f"{budget // 20}%" for budget in PLAIN["budget"]]), ["--total", "2000"]),
    ],
    ids=["last", "wide", "shares", "percentages"],
)
def test_each_layout_gives_the_requirement_of_the_plain_table(tmp_path, table, flags):
    table.to_csv(path := tmp_path / "task.csv", index=False)
    printed = CliRunner().invoke(app, ["analyze", str(path), "--json", *flags]).stdout
    assert json.loads(printed)["requirements"] == complab.analyze(PLAIN).to_json()["requirements"]


@pytest.mark.parametrize(
    ("table", "layout"),
    [
        (LOG, Layout()),
        (LOG, Layout(distinct_runs=True)),
        (LOG.assign(run_id=LOG.index % 6), Layout()),
        (LOG.assign(accuracy=LOG["accuracy"].mask(LOG["epoch"] == 2)), Layout()),
    ],
    ids=["plain", "declared distinct", "with ids", "sparse"],
)
def test_a_log_is_named_as_such(table, layout):
    with pytest.raises(InputError, match=r"a log.*--last"):
        read_table(table, layout)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (LOG.assign(lr=2, accuracy=0.1), "another accuracy.*differ in 'lr'"),
        (LOG.assign(lr=2, epoch=LOG["epoch"] + 3), "each value of 'lr' has a log of its own"),
    ],
)
def test_last_does_not_take_two_runs_for_one(other, message):
    with pytest.raises(InputError, match=message):
        read_table(pd.concat([LOG.assign(lr=1), other]), Layout(last="epoch"))


def test_last_may_be_a_validation_score_but_not_the_test_score():
    table = LOG.assign(val=LOG["epoch"].map({2: 0.1, 9: 0.1, 10: 0.9}))
    assert scores(read_table(table, Layout(last="val"))) == SCORES
    with pytest.raises(InputError, match="best test score"):
        read_table(LOG, Layout(last="accuracy"))


def test_a_run_that_ends_in_nan_does_not_keep_an_earlier_score(read):
    with pytest.raises(InputError, match="line 3, column 'accuracy': no value"):
        read("budget,step,accuracy", "8,1,0.9", "8,2,nan", last="step")


@pytest.mark.filterwarnings("ignore")
def test_the_logs_of_lightnings_csv_logger(tmp_path):
    import pytorch_lightning as pl
    import torch

    class Logging(pl.LightningModule):
        def __init__(self, train_size, seed):
            super().__init__()
            self.save_hyperparameters()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("loss", self.weight)
            self.log("fit", (1 + self.current_epoch) / 4, on_step=False, on_epoch=True)
            return self.weight**2

        def validation_step(self, batch):
            final = SCORES[self.hparams.train_size, self.hparams.seed]
            self.log("acc", final * (1 + self.current_epoch) / 3)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    runs, batches = [(100, 0), (100, 1), (400, 0)], torch.utils.data.DataLoader(range(2))
    for run in runs:
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        logger = pl.loggers.CSVLogger(tmp_path)
        trainer = pl.Trainer(accelerator="cpu", max_epochs=3, logger=logger, log_every_n_steps=1, **quiet)
        trainer.fit(Logging(*run), batches, batches)
    paths = sorted(tmp_path.glob("lightning_logs/*/metrics.csv"))
    joined = pd.concat(
        [
            pd.read_csv(path).assign(train_size=size, seed=seed)
            for path, (size, seed) in zip(paths, runs, strict=True)
        ]
    )
    assert not (joined["acc"].notna() & joined["fit"].notna()).any()
    columns = {"budget": "train_size", "accuracy": "acc", "train_accuracy": "fit"}
    for source, last in ((paths, "epoch"), (joined, "step")):
        table = complab.analyze(source, columns=columns, last=last).table
        assert scores(table) == pytest.approx({run: SCORES[run] for run in runs})
        assert table["train_accuracy"].tolist() == [0.75] * 3


def test_the_id_of_a_wide_row_is_no_run_id(read):
    assert scores(read("id,budget,s0,s1", "a,8,0.1,0.2", wide="seed")) == {(8, 0): 0.1, (8, 1): 0.2}


def test_a_blank_cell_of_a_wide_table_is_no_run(read):
    table = read("budget,base,mine,note", "10,0.1,,rerun", "20,0.2,-", "40,0.3,0.9", wide="arm")
    assert table[["arm", "budget", "accuracy"]].to_numpy().tolist() == [
        *(["base", 10, 0.1], ["base", 20, 0.2], ["base", 40, 0.3], ["mine", 40, 0.9])
    ]


@pytest.mark.parametrize(
    ("lines", "layout", "message"),
    [
        (["budget,s0,s1,mean", "8,0.1,0.3,0.2"], {"wide": "seed"}, "'s0', 's1', 'mean'.*--ignore"),
        (["budget,base,gpus", "8,0.1,a", "9,0.2,1"], {"wide": "arm"}, "line 2, under 'gpus'"),
        ([",budget,a", ",10,0.1", ",20,0.2", ",60,0.9", "Mean,30,0.4"], {"wide": "arm"}, "line 5.*a total"),
        (["budget,accuracy,loss", "8,0.1,0.2"], {"wide": "arm"}, "Drop --wide"),
        (["budget,base,mine", "8,0.1,0.3*"], {"wide": "arm"}, "line 2, under 'mine'.*not a number"),
        (["budget,accuracy,step", ",,1"], {"last": "step"}, "no row has an accuracy"),
        (["budget,base", "8,0.1"], {"wide": "task"}, "arm or seed"),
        (["budget,accuracy", "0.5,0.1"], {}, "--total N"),
        (["Budget (%),accuracy", "20,0.1"], {}, "--total N"),
        (["budget,accuracy", "20,0.1"], {"total": 100}, "'20' is not a share"),
        (["budget,accuracy", "0.001,0.1"], {"total": 100}, "less than one sample"),
        (["budget,accuracy,step", "8,0.1,1"], {"last": "epoch"}, "no column 'epoch'.*'step'"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(read, lines, layout, message):
    with pytest.raises(InputError, match=message):
        read(*lines, **layout)


@pytest.fixture
def sweep(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "released/sweep", tmp_path / "sweep")


@pytest.mark.parametrize(
    "option",
    [
        {"columns": {"accuracy": "validation_accuracy"}},
        {"fill": {"arm": "mine"}},
        {"ignore": "overlap"},
        {"percent": True},
        {"distinct_runs": True},
        {"last": "steps"},
        {"wide": "arm"},
        {"total": 100},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_a_sweeps_folder_does_not_take_is_refused(sweep, option):
    with pytest.raises(InputError, match="applies to none of the sources"):
        complab.analyze(sweep, **option)


def test_a_sweeps_table_can_be_judged_on_validation_accuracy_but_not_beside_its_folder(sweep):
    path, columns = sweep / "results.csv", {"accuracy": "validation_accuracy"}
    trained = pd.read_csv(path).dropna(subset="validation_accuracy")
    trained.to_csv(path, index=False)
    table = complab.analyze(path, columns=columns).table
    assert table["accuracy"].tolist() == trained["validation_accuracy"].tolist()
    assert not [name for name in table if name.startswith("accuracy_at")]
    with pytest.raises(InputError, match="different scores"):
        complab.analyze([sweep, path], columns=columns)


def test_ignoring_a_header_that_no_table_has_is_refused():
    with pytest.raises(InputError, match="--ignore lr: this applies to none"):
        complab.analyze(PLAIN, ignore="lr")

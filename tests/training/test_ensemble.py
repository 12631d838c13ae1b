"""Runs in an ensemble against their plain twins: the same runs trained one at a time."""

import threading

import pytest
import torch
from torch.testing import assert_close

from complab import api
from complab.models.weights import load_tensors
from complab.network import advance
from complab.training import ensemble, graphs, stacked
from complab.training.stacked_scoring import score_together
from tests.specs import TINY, finish_ensemble, spec_of, start_run, train_here, untimed

PEN = {"family": "pen", "measure_subtasks": False}


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(ensemble, "_ensembles", {})
    monkeypatch.setattr(ensemble, "_graphs", graphs.Graphs())


def members(settings):
    """Runs that share an ensemble, yet differ in all that they may."""
    other = {"train.loss": "all", "train.steps": 8, "train.eval_every": 4, "train.clip": 0.1}
    rates = {"train.learning_rate": 1e-3, "train.muon_learning_rate": 0.01, "train.weight_decay": 1}
    # Auxiliary heads have as many classes as their data shows.
    budget, relabelled = 5, {} if settings.get("model.aux_heads") else {"data.relabel": True}
    return [
        spec_of(settings, budget=budget, **PEN),
        spec_of(settings | rates | other | relabelled, budget=budget, seed=1, **PEN),
        spec_of(settings | other, **PEN, arms={"mixed": {"subtasks": 10}}),
    ]


def join(spec, root, stop=None):
    return start_run(spec, root, stop, stack=8)


def assert_as_alone(folder, spec, root, tolerance=2e-4):
    result, alone = train_here(spec, root)
    unlike = {"seconds": None, "compiled": None}
    assert folder.read_result().columns | unlike == result.columns | unlike
    expected = [pytest.approx(row, rel=tolerance) for row in untimed(alone.read_history())]
    assert untimed(folder.read_history()) == expected
    assert_close(load_tensors(folder.weights)[0], load_tensors(alone.weights)[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.aux_heads": {"all": {"weight": 0.3}}},
        {
            "model.qk_norm": False,
            "model.convolution": False,
            "model.share_layers": True,
            "model.positions": "learned",
            "train.optimizer": "adamw",
        },
    ],
)
def test_runs_that_join_and_leave_at_other_times_end_as_they_would_alone(settings, tmp_path):
    specs = members(settings)
    assert len({spec.ensemble_key for spec in specs}) == 1
    runs = [join(specs[0], tmp_path / "ensemble")]
    advance(runs)
    runs += [join(spec, tmp_path / "ensemble") for spec in specs[1:]]
    finish_ensemble(runs)
    for spec, run in zip(specs, runs, strict=True):
        assert_as_alone(run.job.folder, spec, tmp_path / "alone")


def test_runs_of_other_shapes_form_other_ensembles(tmp_path):
    specs = [spec_of(), spec_of({"model.width": 8}), spec_of({"train.batch_size": 3})]
    specs.append(spec_of({"train.other_weight_decay": 0.1}))
    finish_ensemble(runs := [join(spec, tmp_path / "ensemble") for spec in specs])
    for spec, run in zip(specs, runs, strict=True):
        assert_as_alone(run.job.folder, spec, tmp_path / "alone")


@pytest.mark.parametrize("resumes_together", [True, False])
def test_an_ensemble_run_s_checkpoint_is_an_ordinary_one(resumes_together, tmp_path):
    specs, stop = members({}), threading.Event()
    runs = [join(spec, tmp_path / "ensemble", stop) for spec in specs]
    stop.set()
    advance(runs)
    assert all(run.ended and run.finish() is None and run.job.folder.checkpoint.exists() for run in runs)
    if resumes_together:
        finish_ensemble(resumed := [join(spec, tmp_path / "ensemble") for spec in specs])
        assert resumed[0].progress.step == 6
    else:
        train_here(specs[0], tmp_path / "ensemble")
    assert_as_alone(runs[0].job.folder, specs[0], tmp_path / "alone")


def test_a_run_that_diverges_leaves_the_others_whole(tmp_path):
    specs = [spec_of(), spec_of(seed=1)]
    runs = [join(spec, tmp_path / "ensemble") for spec in specs]
    with torch.no_grad():
        runs[1].model.norm.weight.fill_(torch.nan)
    finish_ensemble(runs)
    assert runs[1].job.folder.read_result().stopped == "diverged"
    assert_as_alone(runs[0].job.folder, specs[0], tmp_path / "alone")


def test_a_run_that_fails_leaves_the_others_whole(tmp_path):
    specs = [spec_of(seed=1), spec_of()]
    runs = [join(spec, tmp_path / "ensemble") for spec in specs]
    runs[0].job.folder.metrics.mkdir()
    advance(runs)
    assert runs[0].ended
    with pytest.raises(OSError, match="metrics"):
        runs[0].finish()
    assert_as_alone(*finish_ensemble(runs[1:]), specs[1], tmp_path / "alone")


def test_a_compiled_ensemble_is_one_graph_while_runs_come_and_go_and_rates_change(tmp_path):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    specs = [spec_of({"model.layers": 1, "train.steps": 6 + 3 * (seed > 0)}, seed=seed) for seed in range(4)]
    runs = [start_run(spec, tmp_path / "ensemble", stack=8, compile="on") for spec in specs]
    with torch.compiler.set_stance(force_backend=backend):
        finish_ensemble(runs)
    assert len(graphs) == 1
    for spec, run in zip(specs, runs, strict=True):
        assert_as_alone(run.job.folder, spec, tmp_path / "alone")


@pytest.fixture
def steps(monkeypatch):
    """The shape of each step's batch: (slots, kinds, samples, length), without slots for a lone run."""
    shapes, step = [], stacked._step
    monkeypatch.setattr(stacked, "_step", lambda *args: shapes.append(args[5].shape) or step(*args))
    return shapes


def test_runs_of_any_vocabularies_take_their_steps_as_one_computation(steps, tmp_path):
    runs = [join(spec, tmp_path) for spec in members({})]
    assert len({len(run.data.tokenizer) for run in runs}) == 2
    advance(runs)
    assert steps == [(4, 2, 8, 56)] * 3
    advance(runs[:1])
    assert steps[3:] == [(2, 8, 48)] * 3


def test_runs_of_very_different_lengths_are_not_padded_to_one(steps, tmp_path, monkeypatch):
    runs = [join(spec, tmp_path) for spec in (spec_of(), spec_of(seed=1), spec_of(**PEN))]
    monkeypatch.setattr(ensemble, "_PADDING_WORTH_A_STEP", 2 * 16 * 8 * 30)
    advance(runs)
    assert steps == [(2, 8, 48)] * 3 + [(2, 2, 8, 16)] * 3


def test_scores_of_many_passes_and_tiles_are_each_run_s_own(tmp_path):
    settings = {
        "model.aux_heads": True,
        "data.validation_size": 37,
        "train.steps": 60,
        "train.eval_every": 60,
    }
    runs = [join(spec_of(settings, budget, seed=budget), tmp_path) for budget in (9, 200)]
    ensemble.take_steps(runs, [run.datamodule.draw(40) for run in runs])
    (trained,) = ensemble._ensembles.values()
    for sets in ([run.data.train_probes[0] for run in runs], [run.data.validation[0] for run in runs]):
        together = score_together(trained.stacked, [(n, own.corpus) for n, own in enumerate(sets)], 16)
        for run, problems, found in zip(runs, sets, together, strict=True):
            alone = run.module.score(problems)
            assert (found.exact.tolist(), found.aux_accuracy) == (alone.exact.tolist(), alone.aux_accuracy)
            assert found.loss == pytest.approx(alone.loss, rel=1e-4)
    assert runs[0].module.score(runs[0].data.train_probes[0]).accuracy > 0


def test_an_ensemble_that_cannot_be_compiled_says_why_and_trains_plainly(tmp_path):
    def backend(graph, inputs):
        raise MemoryError("no room for the kernels")

    specs = [spec_of({"model.layers": 1, "model.convolution": False}, seed=seed) for seed in range(2)]
    runs = [start_run(spec, tmp_path / "ensemble", stack=2, compile="on") for spec in specs]
    with torch.compiler.set_stance(force_backend=backend):
        folder, _ = finish_ensemble(runs)
    (notice,) = folder.read_notices()
    assert notice.endswith("Compiling failed: MemoryError: no room for the kernels.")
    assert_as_alone(folder, specs[0], tmp_path / "alone")


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "lstm"},
        {"train.optimizer": {"class": "torch.optim:SGD"}},
        {"arms.a.format": "pencil"},
        {"arms.a": {"format": "scratchpad", "self_training": {"problems": 10}}},
    ],
)
def test_what_cannot_join_an_ensemble_is_placed_singly(settings, tmp_path):
    plan, _ = api.prepare(TINY, tmp_path, settings, {"stack": 4, "device": "cpu"})
    curve = plan.study.curves[-1]
    assert plan.runtime(curve, plan.largest[curve].spec).stack == 1


def test_each_run_of_an_ensemble_draws_its_own_dropout(tmp_path):
    twins = [join(spec_of({"model.dropout": 0.5}), tmp_path / name) for name in "ab"]
    first, second = (folder.read_history()[0]["train_loss"] for folder in finish_ensemble(twins))
    assert first != second == pytest.approx(first, rel=0.1)

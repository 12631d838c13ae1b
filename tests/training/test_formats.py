import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from complab import api
from complab.config.layers import merged_task
from complab.config.model import ModelSettings
from complab.data.batches import BLOCK, forest_of
from complab.data.corpus import reduction_of, repeats_a_context
from complab.data.run_data import build_data
from complab.data.tokenizer import END
from complab.errors import InputError
from complab.evaluation.loading import load_trained
from complab.models.llama import Llama
from complab.sweep.cost import sample_lengths
from complab.tasks.registry import TASKS
from complab.tasks.steps import Call
from complab.training.scoring import generate, trace_columns
from tests.commands import call, refusal
from tests.specs import loss_on, spec_of, start_run, train_here
from tests.training import pencil_twin


@given(st.lists(st.integers(0, 9), min_size=2 * BLOCK, max_size=2 * BLOCK))
def test_each_token_sees_exactly_its_ancestors(moves):
    depths, paths, path = [], [], []
    for place, move in enumerate(moves):
        path = [*path[: max(0, len(path) - max(0, move - 7) * 2)], place]
        depths.append(len(path) - 1)
        paths.append(path)
    forest = forest_of(np.array(depths))
    for place, path in enumerate(paths):
        block, row = divmod(place, BLOCK)
        assert sorted(forest.keys[block][forest.visible[block, row]]) == path
        assert len(path) == 1 or forest.parents[place] == path[-2]


@pytest.mark.parametrize("convolution", [False, True])
@pytest.mark.parametrize(("family", "arm"), [("qbf", {}), ("sat", {}), ("hss", {"subtasks": 10})])
def test_the_tree_masked_loss_equals_one_sequence_per_reduction(family, arm, convolution, tmp_path):
    spec = spec_of(
        {"model.convolution": convolution}, budget=4, family=family, arms={"a": {"format": "pencil", **arm}}
    )
    run = start_run(spec, tmp_path)
    data, corpus = run.data, run.data.train
    samples, reduction = np.arange(min(6, len(corpus))), reduction_of(data.tokenizer)
    terms = torch.cat(
        [pencil_twin.losses(run.model, corpus.prompt(i), corpus.written(i), reduction) for i in samples]
    )
    assert corpus.copies.any()
    assert len(terms) == corpus.targets(samples, answer_only=True)
    ours, plain = loss_on(run, samples), terms.mean()
    assert_close(ours, plain)
    parameters = list(run.model.parameters())
    assert_close(*(torch.autograd.grad(loss, parameters) for loss in (ours, plain)), atol=1e-5, rtol=1e-3)


@given(st.lists(st.integers(0, 4), max_size=14))
def test_a_repeated_context_is_found(written):
    context, seen = [0], []
    for token in written:
        seen.append(tuple(context))
        context = pencil_twin.reduced([*context, token], (2, 3, 4), 1) if token == 4 else [*context, token]
    assert repeats_a_context([0], written, (2, 3, 4)) == (len(set(seen)) < len(seen))
    assert repeats_a_context([0], [1, 2, 3, 4, 1], (2, 3, 4))


@pytest.mark.parametrize("tokenizer", ["key", "char"])
@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.has_steps()])
def test_every_tasks_trace_can_be_written_and_never_repeats_a_context(name, tokenizer):
    mean, _, context = sample_lengths(
        merged_task(TASKS[name], "laptop", [], ""), tokenizer, None, "pencil", 2048
    )
    assert mean > 0 < context


def test_a_trace_that_pencil_could_never_finish_is_refused():
    class Forgetful(TASKS["hss"]):
        @classmethod
        def steps(cls, body):
            return [Call(["y"], ""), "n"]

    assert sample_lengths(Forgetful(), "key", None, "scratchpad", 2048)
    with pytest.raises(InputError, match="comes back to an earlier context"):
        sample_lengths(Forgetful(), "key", None, "pencil", 2048)


@pytest.mark.parametrize("seed", range(5))
@torch.no_grad()
def test_cached_generation_with_reductions_equals_re_encoding(seed):
    """A random model with five tokens writes markers in every order, malformed ones included."""
    settings = ModelSettings(width=16, layers=2, heads=2, feed_forward=16, convolution=True, init="fan-in")
    model, rng = Llama(settings, 5, seed), np.random.default_rng(seed)
    for name in model.matrices():
        model.get_parameter(name).mul_(6)
    prompts = [rng.integers(5, size=rng.integers(1, 6)).tolist() for _ in range(8)]
    expected = [pencil_twin.generate(model, prompt, 40, 9, 24, (2, 3, 4)) for prompt in prompts]
    assert model.generate(prompts, 40, 9, 24, (2, 3, 4)) == expected
    assert expected != model.generate(prompts, 40, 9, 24)


@pytest.fixture(scope="module", params=["scratchpad", "pencil"])
def half_learned(request, tmp_path_factory):
    settings = {
        "sizes.digits": 3,
        "model.width": 32,
        "train.steps": 90,
        "train.batch_size": 16,
        "train.eval_every": 45,
    }
    spec = spec_of(settings, budget=300, arms={"a": {"format": request.param}})
    return spec, *train_here(spec, tmp_path_factory.mktemp("run"))


def test_a_runs_scores_are_those_of_decoding_every_problem(half_learned):
    spec, result, folder = half_learned
    trained, problems = load_trained(folder.path), build_data(spec).test[0]
    outputs = generate(trained.model, trained.tokenizer, problems, np.arange(50))
    assert result.accuracy == np.mean([o.answer == a for o, a in zip(outputs, problems.answers, strict=True)])
    assert trace_columns(problems, outputs).items() <= result.columns.items()
    assert 0 < result.columns["trace_accuracy"] <= result.accuracy < 1
    assert result.columns["trace_accuracy"] < result.columns["trace_rate"] < 1
    assert (np.diff(result.contexts) < 0).any() == (spec.sources[0].format == "pencil")


def test_an_output_over_its_token_budget_is_unfinished_and_wrong(half_learned):
    called = call("eval", half_learned[2].path, "--max-tokens", 5, "--vary", "digits=3", "--json")
    (row,) = json.loads(called.stdout)["rows"]
    assert (row["accuracy"], row["unfinished"], row["tokens_generated"]) == (0, 1, 5)
    assert json.loads(called.stdout)["largest_solved"] is None


def test_only_a_finished_output_has_an_answer():
    data = build_data(spec_of(arms={"a": {"format": "scratchpad"}}))
    tokenizer, task, written = data.tokenizer, data.test[0].task, data.test[0].corpus.written(0)
    answer = tokenizer.answer_in(task, written, traced=True)
    assert tokenizer.decode_answer(task, answer) == data.test[0].answers[0]
    assert tokenizer.answer_in(task, written[:-1], traced=True) is None
    assert tokenizer.answer_in(task, [written[-2], END], traced=True) is None


def test_a_trace_over_the_context_is_refused_where_its_reduction_fits():
    fitting = build_data(spec_of(family="qbf", arms={"a": {"format": "pencil"}}))
    context = {
        "model.context": max(
            c.longest_context for c in (fitting.train, fitting.test[0].corpus, fitting.validation[0].corpus)
        )
    }
    build_data(spec_of(context, family="qbf", arms={"a": {"format": "pencil"}}))
    with pytest.raises(InputError, match=r"model\.context: samples reach"):
        build_data(spec_of(context, family="qbf", arms={"a": {"format": "scratchpad"}}))


def test_the_control_fine_tunes_on_the_problems_of_its_scratchpad_stage(tmp_path):
    spec = spec_of(arms={"control": {"start_from": {"task": "hss", "format": "scratchpad"}}})
    first, second = build_data(spec.start_from), build_data(spec)
    assert first.train_probes[0].bodies == second.train_probes[0].bodies
    assert (first.train_probes[0].format, second.train_probes[0].format) == ("scratchpad", "direct")
    assert spec.start_from.id == spec_of(arms={"a": {"format": "scratchpad"}}).id
    tokens = [train_here(run, tmp_path)[0].columns["budget_tokens"] for run in (spec.start_from, spec)]
    assert tokens[1] == tokens[0] + second.train.written_lengths.sum()


def test_a_prompt_may_not_call_for_steps_and_for_none(tmp_path):
    def prepare(**arm):
        arms = {"a": {"format": "scratchpad", "subtasks": 100, **arm}}
        experiment = {"family": "mul", "budgets": 10, "data": {"test_size": 100}, "arms": arms}
        return api.prepare(experiment, tmp_path, {}, {})[0].study.curves[-1].template

    with pytest.raises(InputError, match=r"dmul has the tag of mul.*leave_out: \[dmul\]"):
        prepare()
    assert [source.task for source in prepare(leave_out=["dmul"]).sources] == ["mul", "add"]
    assert len(prepare(order="subtasks-first").start_from.sources) == 2


def test_sample_shows_traces_and_contexts():
    line = json.loads(call("sample", "qbf", "--format", "pencil", "-n", 1).stdout)
    assert line["trace"].endswith(f"[ANSWER] {line['answer']}")
    shown = call("sample", "qbf", "--format", "pencil", "-n", 1, "--show-context").stdout.splitlines()[1:-1]
    lengths = [int(text.split()[0]) for text in shown]
    assert len(shown) == 2 * line["trace"].count("[RETURN]") + 1
    assert all(full > cut for full, cut in zip(lengths[0::2], lengths[1::2], strict=False))
    assert "has no steps" in refusal(call("sample", "cpy", "--format", "scratchpad"))

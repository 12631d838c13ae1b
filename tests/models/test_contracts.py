"""What every architecture, optimiser and learner in the registries must do."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import complab
from complab.config.model import ARCHITECTURES
from complab.config.run import LEARNERS
from complab.data.corpus import reduction_of
from complab.data.run_data import build_data
from complab.jobs import implementation_of
from complab.models.base import make_model
from tests.specs import attempt, loss_on, spec_of, start_run, train_here, untimed
from tests.training import pencil_twin
from tests.training.test_pretrained import save_model

MINE = Path(__file__).with_name("mine.py")
MODELS = {
    "llama": {},
    "llama with dropout": {"dropout": 0.2, "rope_base": 100},
    "llama without positions": {"positions": "none"},
    "llama with learned positions": {"positions": "learned", "context": 90},
    "lstm": {"architecture": "lstm"},
    "class": {"class": f"{MINE}:Recurrent"},
    "pretrained": None,
}
OPTIMIZER_SETTINGS = {"adamw": "adamw", "muon": "muon", "class": {"class": f"{MINE}:Counting"}}


def test_the_registries_are_covered():
    assert ARCHITECTURES.keys() <= MODELS.keys()


@pytest.fixture(scope="module", params=MODELS)
def arm(request, tmp_path_factory):
    model = MODELS[request.param]
    if model is None:
        model = {"pretrained": str(save_model(tmp_path_factory.mktemp("gpt2"), "gpt2"))}
    return {"model": model}


@pytest.fixture(scope="module")
def built(arm):
    spec = spec_of(arms={"a": arm})
    vocabulary = len(build_data(spec).tokenizer)
    return spec.model, vocabulary, make_model(spec.model, vocabulary, seed=3).eval()


def test_logits_depend_only_on_a_samples_own_earlier_tokens(built):
    _, vocabulary, model = built
    tokens = torch.randint(vocabulary, (3, 9), generator=torch.Generator().manual_seed(0))
    logits = model.module(tokens)
    assert logits.shape == (3, 9, vocabulary)
    assert_close(model(tokens[1:2, :4]), logits[1:2, :4], atol=1e-5, rtol=1e-4)


def test_the_first_weights_follow_the_seed_and_leave_the_global_generator_alone(built):
    settings, vocabulary, model = built
    before = torch.get_rng_state()
    same, other = (make_model(settings, vocabulary, seed).state_dict() for seed in (3, 4))
    assert torch.equal(before, torch.get_rng_state())
    assert_close(same, model.state_dict(), atol=0, rtol=0)
    assert all(torch.equal(same[name], other[name]) for name in same) == bool(settings.pretrained)


def test_the_dry_run_counts_its_parameters_and_its_matrices_are_hidden_ones(built):
    settings, vocabulary, model = built
    assert settings.kind.size(settings, vocabulary, 9).parameters == sum(
        p.numel() for p in model.parameters()
    )
    shapes = [(model.get_parameter(name).shape, parts) for name, parts in model.matrices().items()]
    assert shapes and all(len(s) == 2 and vocabulary not in s and not s[0] % parts for s, parts in shapes)


@torch.no_grad()
def test_hidden_states_and_any_attention_maps_are_causal(built):
    settings, _, model = built
    tokens = torch.tensor([[5, 9, 7, 3], [8, 8, 4, 2]])
    states = model.hidden_states(tokens)
    assert len(states) > 1
    assert_close(model.hidden_states(tokens[:, :3]), {name: state[:, :3] for name, state in states.items()})
    if settings.class_ or settings.architecture == "lstm":
        with pytest.raises(complab.InputError, match="gives no attention maps"):
            model.attention_maps(tokens)
        return
    maps = model.attention_maps(tokens)
    assert maps.shape == (settings.layers, 2, settings.heads, 4, 4)
    assert_close(maps.tril().sum(-1), torch.ones(maps.shape[:-1]))


@torch.no_grad()
def test_generation_is_greedy(built):
    model, prompts = built[2], [[5, 9, 7], [8] * 6, [3]]
    assert model.generate(prompts, 6, 1, 10) == [
        pencil_twin.generate(model, p, 6, 1, 10, [-1] * 3) for p in prompts
    ]


def test_a_pencil_batch_has_the_loss_of_one_sequence_per_reduction_or_is_refused(arm, built, tmp_path):
    changes = {"family": "qbf", "arms": {"a": arm | {"format": "pencil"}}}
    if "pencil" not in built[0].kind.formats:
        with pytest.raises(complab.InputError, match="cannot use `pencil`"):
            spec_of(**changes)
        return
    run = start_run(spec_of(budget=3, **changes), tmp_path)
    corpus, model, reduction = run.data.train, run.model.eval(), reduction_of(run.data.tokenizer)
    terms = [pencil_twin.losses(model, corpus.prompt(i), corpus.written(i), reduction) for i in range(3)]
    assert_close(loss_on(run, np.arange(3)), torch.cat(terms).mean())


def assert_resumes_bit_for_bit(spec, root):
    stop = threading.Event()
    stop.set()
    result, broken = attempt(spec, root / "broken", stop)
    assert result is None and broken.checkpoint.exists()
    (result, whole), _ = train_here(spec, root / "whole"), train_here(spec, root / "broken")
    assert broken.weights.read_bytes() == whole.weights.read_bytes()
    assert untimed(broken.read_history()) == untimed(whole.read_history())
    return result, whole


def test_a_run_resumes_bit_for_bit_and_loads_with_its_test_accuracy(arm, tmp_path):
    spec = spec_of(arms={"a": arm | {"subtasks": 8}})
    result, folder = assert_resumes_bit_for_bit(spec, tmp_path)
    test = build_data(spec).test[0]
    answers = complab.load(folder.path).predict(map(test.task.prompt, test.bodies))
    assert np.mean(np.array(answers) == np.array(test.answers)) == result.accuracy
    assert [answer[:2] for answer in answers if answer not in test.answers][:1] in (
        [],
        [result.mistakes[0].got[:2]],
    )


@pytest.mark.parametrize("name", OPTIMIZER_SETTINGS)
def test_an_optimizer_lowers_the_loss_and_resumes_bit_for_bit(name, tmp_path):
    spec = spec_of({"train.optimizer": OPTIMIZER_SETTINGS[name], "train.learning_rate": 0.03})
    first, last = assert_resumes_bit_for_bit(spec, tmp_path)[1].read_history()
    assert last["loss/hss"] < first["loss/hss"]


NEEDS = {"composer": {"subtasks": 16, "composer": {"max_texts": 1000}}}


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_passes_its_check_and_gives_a_result_that_its_folder_keeps(name, tmp_path):
    spec = spec_of(budget=16, arms={"a": {"learner": name} | NEEDS.get(name, {})})
    if spec.start_from:
        train_here(spec.start_from, tmp_path)
    implementation_of(spec).check(spec, 20)
    result, folder = train_here(spec, tmp_path)
    assert folder.read_result() == result and result.columns["overlap"] == 0
    assert folder.weights.exists() == spec.learning.has_network

"""Fine-tuning, with tiny Hugging Face models that are made here."""

import json
import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from complab.data.run_data import build_data
from complab.errors import InputError
from complab.evaluation.loading import load_trained
from complab.sweep.checks import check_study
from complab.tasks.steps import trace_parts
from complab.training.datamodule import Draw
from complab.training.scoring import generate
from tests.commands import call
from tests.specs import loss_on, spec_of, start_run, study_of, train_here

END = "<|end|>"


def save_model(folder, kind, seed=0):
    pieces = ByteLevelBPETokenizer()
    text = ["hss: 1234 answer: 12", "[CALL] [SEP] [RETURN] [ANSWER] 12", *string.digits]
    pieces.train_from_iterator(text * 3, vocab_size=300, special_tokens=[END], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token=END)
    shared = {"vocab_size": len(tokenizer), "eos_token_id": 0, "bos_token_id": 0, "initializer_range": 0.2}
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    options = {
        "gpt2": {"max_position_embeddings": 96},
        "rwkv": {},
        # It caps its logits after the head.
        "gemma2": {"num_key_value_heads": 1, "head_dim": 8, "intermediate_size": 48, "pad_token_id": 0},
    }
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **shared, **shape, **options[kind])
    config.final_logit_softcapping = 2.0
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.generation_config.repetition_penalty = 5.0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_model(tmp_path_factory.mktemp(kind), kind) for kind in ("gpt2", "gemma2")}


def arms(folder, **arm):
    return {"tuned": {"model": {"pretrained": str(folder)}, **arm}}


def theirs(folder):
    return (
        transformers.AutoModelForCausalLM.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )


@pytest.mark.parametrize("form", ["direct", "scratchpad"])
@pytest.mark.parametrize("kind", ["gpt2", "gemma2"])
def test_the_loss_is_that_of_transformers_on_the_plain_text(folders, tmp_path, kind, form):
    spec = spec_of(arms=arms(folders[kind], format=form))
    data = build_data(spec)
    run = start_run(spec, tmp_path)
    run.module.train()
    (model, tokenizer), probe = theirs(folders[kind]), data.train_probes[0]
    total = count = 0
    for body, answer in zip(probe.bodies[:9], probe.answers[:9], strict=True):
        target = answer if form == "direct" else " ".join(trace_parts(probe.task.steps(body), answer))
        prompt, whole = (
            tokenizer(text, return_tensors="pt").input_ids
            for text in (probe.task.prompt(body).rstrip(), probe.task.prompt(body) + target + END)
        )
        labels = whole.clone()
        labels[:, : prompt.shape[1]] = -100
        written = whole.shape[1] - prompt.shape[1]
        total, count = total + model(whole, labels=labels).loss * written, count + written
    torch.testing.assert_close(loss_on(run, np.arange(9)), total / count)


@pytest.mark.parametrize("kind", ["gpt2", "gemma2"])
def test_batched_decoding_is_greedy_and_keeps_to_the_context(folders, tmp_path, kind):
    spec = spec_of(arms=arms(folders[kind]))
    ours = start_run(spec, tmp_path).model
    model, prompts = theirs(folders[kind])[0], [[5, 9, 7], [8] * 6, [3, 4], list(range(1, 12))]
    for prompt, got in zip(prompts, ours.generate(prompts, 7, 0, 14), strict=True):
        tokens = [*prompt]
        while len(tokens) < min(14, len(prompt) + 7) and tokens[-1] != 0:
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
        assert got == tokens[len(prompt) :]


def save_gemma3(folder, gemma2):
    """Gemma 3 with its vision tower, and with the tokenizer and the sizes of a Gemma 2."""
    shutil.copytree(gemma2, folder)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    vocabulary = transformers.AutoConfig.from_pretrained(gemma2).vocab_size
    config = transformers.Gemma3Config(
        text_config=shape | {"vocab_size": vocabulary, "num_key_value_heads": 1, "head_dim": 8},
        vision_config=shape | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def test_ddp_does_not_wait_for_the_gradients_of_a_vision_tower(folders, tmp_path):
    run = start_run(spec_of(arms=arms(save_gemma3(tmp_path / "gemma3", folders["gemma2"]))), tmp_path)
    (batch,) = run.datamodule.batch(Draw(0, np.arange(4))).micro_batches
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        ddp = DistributedDataParallel(run.module, find_unused_parameters=not run.model.uses_every_parameter)
        for _ in range(2):  # DDP complains at the second step
            ddp(*batch).backward()
    finally:
        distributed.destroy_process_group()
    unused = [name for name, weight in run.model.named_parameters() if weight.grad is None]
    assert unused and all("vision_tower" in name or "projector" in name for name in unused)


def test_an_answer_counts_however_its_text_is_cut(folders):
    data = build_data(spec_of(arms=arms(folders["gpt2"])))
    tokenizer, task = data.tokenizer, data.test[0].task
    spelled = [*(tokenizer.inner.encode(piece)[0] for piece in " 12"), tokenizer.end]
    wanted = tokenizer.encode_text(task, "12")
    assert len(wanted) < 3
    assert tokenizer.answer_in(task, spelled, traced=False) == wanted
    assert tokenizer.answer_in(task, spelled[:-1], traced=False) is None
    assert tokenizer.answer_in(task, spelled, traced=True) is None
    assert tokenizer.answer_in(task, [*tokenizer.encode_text(task, "3 [ANSWER]"), *spelled], True) == wanted


def test_a_fine_tuned_model_learns_and_its_export_gives_the_same_answers(folders, tmp_path):
    settings = {"train.steps": 60, "train.eval_every": 60, "train.learning_rate": 0.01}
    spec = spec_of(settings, budget=8, arms=arms(folders["gpt2"]))
    result, folder = train_here(spec, tmp_path)
    assert result.columns["train_accuracy"] == 1
    assert call("export", folder.path, "--out", tmp_path / "out").returncode == 0
    (model, tokenizer), test = theirs(tmp_path / "out"), build_data(spec).test[0]
    answers = []
    for body in test.bodies:
        prompt = tokenizer(test.task.prompt(body).rstrip(), return_tensors="pt").input_ids
        output = model.generate(prompt, max_new_tokens=8, pad_token_id=0)[0, prompt.shape[1] :]
        answers.append(tokenizer.decode(output, skip_special_tokens=True).strip())
    trained = load_trained(folder.path)
    outputs = generate(trained.model, trained.tokenizer, test, np.arange(len(answers)), max_tokens=8)
    assert [output.answer.removesuffix("…") for output in outputs] == answers
    assert result.accuracy == np.mean(np.array(answers) == np.array(test.answers))
    assert json.loads(call("eval", folder.path, "-n", 50, "--json").stdout)["rows"][0]["samples"] == 50


def test_the_run_id_follows_the_weights_and_not_their_place(folders, tmp_path):
    original = spec_of(arms=arms(folders["gpt2"]))
    moved = spec_of(arms=arms(shutil.copytree(folders["gpt2"], tmp_path / "a@b")))
    assert moved.id == original.id
    assert spec_of(arms=arms(save_model(tmp_path / "a@b", "gpt2", seed=1))).id != original.id
    with pytest.raises(InputError, match="has changed since"):
        build_data(moved)


def test_a_pretrained_arm_is_judged_against_pretrained_subtasks(folders):
    curve = study_of(arms=arms(folders["gpt2"])).curves[-1]
    assert {sub.template.model.pretrained for sub in curve.subtasks} == {curve.template.model.pretrained}
    assert (curve.template.train.optimizer, curve.template.train.learning_rate) == ("adamw", 1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms.tuned.format": "pencil"}, "cannot use `pencil`"),
        ({"arms.tuned.model.width": 64}, "model.width: does not apply to a pretrained"),
        ({"arms.tuned.data.tokenizer": "char"}, "data.tokenizer: does not apply to a pretrained"),
        ({"arms.tuned.model.pretrained": "./nowhere"}, "nowhere is not a folder"),
        ({"arms.tuned.model.context": "many"}, "model.context"),
        ({"family": "pen", "scale": "paper"}, "the context is 96"),
    ],
)
def test_what_cannot_work_is_refused_before_training(folders, settings, message):
    with pytest.raises(InputError, match=message):
        check_study(study_of(settings, arms=arms(folders["gpt2"])))


@pytest.mark.parametrize(
    ("removed", "message"),
    [("*.safetensors", "pickles are never"), ("config.json", "no config.json"), ("token*", "no tokenizer")],
)
def test_an_incomplete_folder_is_named(folders, tmp_path, removed, message):
    shutil.copytree(folders["gpt2"], tmp_path / "m", ignore=shutil.ignore_patterns(removed))
    with pytest.raises(InputError, match=message):
        check_study(study_of(arms=arms(tmp_path / "m")))


def test_a_recurrent_model_decodes_a_prompt_alike_beside_a_longer_one(tmp_path):
    model = start_run(spec_of(model={"pretrained": str(save_model(tmp_path / "m", "rwkv"))}), tmp_path).model
    prompts = [[5], [6, 4], [9, 8, 7, 6, 5, 4, 3]]
    alone = [model.generate([prompt], 8, 0, 64)[0] for prompt in prompts]
    assert model.generate(prompts, 8, 0, 64) == alone

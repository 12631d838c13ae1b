import json
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file

from complab.errors import InputError
from complab.llm.client import open_model
from complab.llm.replies import Message, Request
from tests.llm.chat.tiny import save_model

OPENING = "Shared demonstrations, long enough to be cached once. "


def request(text, max_tokens=8, **settings):
    return Request((Message("user", text),), max_tokens, **settings)


@torch.no_grad()
def greedy(model, tokenizer, text, steps):
    """The plain twin: one prompt, no padding and no cache."""
    tokens, written = tokenizer(text)["input_ids"], []
    while len(written) < steps and (
        token := int(model(torch.tensor([tokens + written])).logits[0, -1].argmax())
    ):
        written.append(token)
    return tokenizer.decode(written)


@pytest.mark.parametrize(
    ("kind", "settings"), [("llama", {}), ("gpt2", {}), ("mistral", {"sliding_window": 9})]
)
@pytest.mark.parametrize("opening", ["", OPENING], ids=["apart", "shared"])
def test_a_batch_decodes_like_one_prompt_at_a_time(kind, settings, opening, tmp_path):
    model, tokenizer = save_model(tmp_path, kind, **settings)
    (tmp_path / "generation_config.json").write_text('{"repetition_penalty": 9.0, "eos_token_id": 0}')
    texts = [opening + rest for rest in ("", "a", "a longer question", "b" * 120)]
    replies = open_model(str(tmp_path)).answer([request(text) for text in texts])
    assert [r.text for r in replies] == [greedy(model, tokenizer, f"<user>{t}<assistant>", 8) for t in texts]
    assert len({reply.text for reply in replies}) > 1


def test_a_batch_that_runs_out_of_memory_is_halved_until_it_fits(tmp_path):
    model, tokenizer = save_model(tmp_path, template=None)

    def small_gpu(module, inputs):
        if isinstance(module, torch.nn.Embedding) and inputs[0].numel() > 5:
            raise torch.OutOfMemoryError

    texts = ["a", "b", "c", "d", "e", "too long even alone"]
    with torch.nn.modules.module.register_module_forward_pre_hook(small_gpu):
        *replies, last = open_model(str(tmp_path)).answer([request(text, 3) for text in texts])
    assert [reply.text for reply in replies] == [greedy(model, tokenizer, f"{t}\n", 3) for t in texts[:-1]]
    assert last.status == "failed"


def test_a_shared_opening_is_read_once(tmp_path):
    save_model(tmp_path)
    read = []

    def count(module, inputs):
        read.extend(inputs[0].flatten() if isinstance(module, torch.nn.Embedding) else [])

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        open_model(str(tmp_path)).answer([request(OPENING + letter, 1) for letter in "abcd"])
    assert len(read) == len(f"<user>{OPENING}") + 4 * len("a<assistant>")


def test_a_prompt_is_never_cut_and_a_reply_stops_where_the_context_ends(tmp_path):
    model, tokenizer = save_model(tmp_path, "gpt2", context=40, template=None)
    replies = open_model(str(tmp_path)).answer([request("x" * length) for length in (5, 36, 39, 500)])
    assert [(reply.status, reply.prompt_tokens, reply.reply_tokens) for reply in replies] == [
        ("truncated", 6, 8),
        ("truncated", 37, 3),
        ("too_long", 40, None),
        ("too_long", 501, None),
    ]
    assert replies[1].text == greedy(model, tokenizer, "x" * 36 + "\n", 3)


def test_a_reply_ends_at_any_of_the_models_end_tokens(tmp_path):
    model, tokenizer = save_model(tmp_path, template=None)
    first = int(model(torch.tensor([tokenizer("q\n")["input_ids"]])).logits[0, -1].argmax())
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, first]}))
    (reply,) = open_model(str(tmp_path)).answer([request("q")])
    assert (reply.status, reply.text, reply.reply_tokens) == ("ok", "", 1)


def test_samples_follow_the_tempered_distribution_whatever_the_batch(tmp_path):
    model, tokenizer = save_model(tmp_path, template=None)
    chances = (model(torch.tensor([tokenizer("q\n")["input_ids"]])).logits[0, -1] / 0.7).softmax(0).tolist()
    expected = Counter()
    for token, chance in enumerate(chances):
        expected[tokenizer.decode([token], skip_special_tokens=True)] += chance
    requests = [request("q", 1, temperature=0.7, seed=seed) for seed in range(600)]
    replies = open_model(str(tmp_path)).answer(requests)
    counts = Counter(reply.text for reply in replies)
    assert max(expected.values()) < 0.9
    assert max(abs(counts[text] / 600 - chance) for text, chance in expected.items()) < 0.06
    assert open_model(str(tmp_path)).answer(requests[::-50]) == replies[::-50]


def test_changed_weights_do_not_get_the_old_replies(tmp_path):
    folder, store = tmp_path / "model", tmp_path / "r.jsonl"
    save_model(folder)
    open_model(str(folder), store=store).answer([request("q")])
    assert open_model(str(folder), store=store).missing([request("q")]) == []
    save_model(folder, seed=1)
    assert open_model(str(folder), store=store).missing([request("q")]) == [request("q")]


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: w for name, w in weights.items() if "lm_head" not in name}, folder / "model.safetensors")


def list_a_pickle_as_a_shard(folder):
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "shard.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "shard.bin")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").rename(folder / "unused.safetensors")


def ask_for_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.ChatModel"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "pickles are never",
        ),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "weights cannot be read"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
        (list_a_pickle_as_a_shard, "pickles are never"),
        (drop_a_weight, "lm_head"),
        (ask_for_own_code, "no code of its own"),
    ],
)
def test_an_unusable_folder_gets_one_message(damage, words, tmp_path):
    save_model(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=words):
        open_model(str(tmp_path)).answer([request("q")])
    assert not (tmp_path / "ran").exists()


def test_a_missing_folder_gets_one_message(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        open_model(str(tmp_path / "absent"))

"""The `word` tokenizer."""

import json

import pytest

import complab
from complab import InputError, api
from complab.data.run_data import build_data
from tests.commands import call
from tests.specs import TINY, spec_of, train_here

WORDS = {"data.tokenizer": "word", "data.validation_size": 5, "data.test_size": 5}


def family(folder, *more):
    rows = [(f"say w{n} twice", f"W{n}  W{n}") for n in range(150)]
    lines = [{"prompt": p, "answer": a, "steps": ["first one", "then"]} for p, a in (*rows, *more)]
    (folder / "say.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return {"name": "f", "composed": {"say": str(folder / "say.jsonl")}}


@pytest.mark.parametrize(("form", "steps"), [("direct", ""), ("scratchpad", "first|one|then|[ANSWER]|")])
def test_a_word_is_one_token(tmp_path, form, steps):
    data = build_data(spec_of({**WORDS, "arms.a.format": form}, family=family(tmp_path)))
    corpus, n = data.test[0].corpus, data.test[0].bodies[0].split()[1][1:]
    spelled = "|".join(data.tokenizer.pieces[token] for token in [*corpus.prompt(0), *corpus.written(0)])
    assert spelled == f"say: |say|w{n}|twice| answer: |{steps}W{n}|W{n}|<end>"
    assert data.tokenizer.decode_answer(data.test[0].task, corpus.written(0)[-3:-1]) == f"W{n} W{n}"


def test_an_export_reads_and_writes_words(tmp_path):
    from transformers import AutoTokenizer

    plain = {"model.qk_norm": False, "model.convolution": False}
    _, folder = train_here(spec_of(WORDS | plain, family=family(tmp_path)), tmp_path)
    assert call("export", folder.path).returncode == 0
    theirs = AutoTokenizer.from_pretrained(folder.path / "export")
    tokens = theirs("say: say w7 twice answer: ").input_ids
    assert tokens == complab.load(folder.path).tokens("say w7 twice") and len(tokens) == 5
    assert theirs.decode(tokens[1:-1]) == "say w7 twice"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("stop", "<end>")], "has the word <end>"),
        ([("x" * 99, "y"), ("a " * 40, "b")], "samples reach 44 tokens"),
    ],
)
def test_rows_that_words_cannot_hold_are_refused_before_training(tmp_path, rows, message):
    experiment = TINY | {"family": family(tmp_path, *rows)}
    with pytest.raises(InputError, match=message):
        api.prepare(experiment, tmp_path / "out", WORDS | {"model.context": 20}, {})


def test_a_generated_task_must_list_its_words(tmp_path):
    with pytest.raises(InputError, match="does not list its words"):
        api.prepare(TINY, tmp_path, WORDS, {})

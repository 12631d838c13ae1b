import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.data.batches import collate, training_order
from complab.data.corpus import tokenize
from complab.data.tokenizer import END, Tokenizer
from complab.errors import InputError
from complab.tasks.registry import TASKS, sized
from tests.specs import spec_of


def corpus_of(task, kind, count=30):
    tokenizer, chunk = Tokenizer.for_tasks(kind, [task]), task.draw(np.random.default_rng(0), count)
    return tokenizer, chunk, tokenize(tokenizer, [(task, "direct", chunk)])


@pytest.mark.parametrize("kind", ["char", "key"])
@pytest.mark.parametrize("name", TASKS)
def test_tokens_spell_the_text(name, kind):
    task = sized(TASKS[name], "paper", {})
    tokenizer, (bodies, answers), corpus = corpus_of(task, kind)
    for sample, (body, answer) in enumerate(zip(bodies, answers, strict=True)):
        spelled = "".join(tokenizer.pieces[token] for token in corpus.prompt(sample))
        assert spelled == task.prompt(body) or (
            kind == "key" and spelled == task.prompt(body.replace(" ", ""))
        )
        assert tokenizer.decode_answer(task, corpus.written(sample)[:-1]) == answer
    assert np.flatnonzero(corpus.tokens == END).tolist() == (np.cumsum(corpus.lengths) - 1).tolist()
    assert corpus.lengths.max() <= tokenizer.encode(task, *([text] for text in task.longest()))[1][0]


def test_a_key_is_one_token():
    task = sized(TASKS["pe"], "laptop", {})
    tokenizer = Tokenizer.for_tasks("key", [task])
    tokens, _, _ = tokenizer.encode(task, ["aa bb aa0cc dd1ee"], ["aa aa0cc"])
    assert (
        "|".join(tokenizer.pieces[t] for t in tokens)
        == "pe seq: |aa|bb|aa|0|cc|dd|1|ee| answer: |aa|aa|0|cc|<end>"
    )


@pytest.mark.parametrize("kind", ["char", "key"])
def test_text_outside_the_vocabulary_is_refused(kind):
    task = TASKS["hss"]()
    with pytest.raises(InputError, match="'é' is not in the model's vocabulary"):
        Tokenizer.for_tasks(kind, [task]).encode(task, ["1 é"], ["1"])


@given(st.lists(st.integers(0, 29), min_size=1, max_size=20), st.booleans(), st.sampled_from([0, 10, 1e9]))
def test_a_batch_holds_each_target_once_after_its_own_context(samples, answer_only, cost):
    _, _, corpus = corpus_of(sized(TASKS["cpy"], "laptop", {}), "key")
    batch = collate(corpus, np.array(samples), answer_only, cost)
    found = sorted(
        (owner, batch.tokens[place - batch.positions[place] : place + 1].tolist(), target)
        for place, target, owner in zip(batch.scored, batch.targets, batch.owners, strict=True)
    )
    expected = []
    for owner, sample in enumerate(samples):
        whole = [*corpus.prompt(sample), *corpus.written(sample)]
        first = len(corpus.prompt(sample)) if answer_only else 1
        expected += [(owner, whole[:end], whole[end]) for end in range(first, len(whole))]
    assert found == sorted(expected)
    assert len(found) == corpus.targets(np.array(samples), answer_only)
    assert sum(rows * length for rows, length in batch.groups) == len(batch.tokens)


@pytest.mark.parametrize("weights", [[1, 1, 1], [5, 100, 7], [2, 1, 0.5]])
def test_order_gives_each_task_its_share_and_each_sample_equal_turns(weights):
    subtasks = {"dmul": {"budget": 100, "weight": weights[1] / weights[0]}}
    subtasks["add"] = {"budget": 7, "weight": weights[2] / weights[0]}
    spec = spec_of({"train.batch_size": 10}, budget=5, family="mul", arms={"mixed": {"subtasks": subtasks}})
    order = training_order(spec)
    counts = np.bincount(np.concatenate([next(order) for _ in range(500)]), minlength=112)
    for turns, weight in zip(np.split(counts, [5, 105]), weights, strict=True):
        assert turns.sum() == pytest.approx(5000 * weight / sum(weights), abs=5)
        assert turns.max() - turns.min() <= 1

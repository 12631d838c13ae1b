"""Relabelled samples, judged by the tasks' own solvers."""

import re

import numpy as np
import pytest

from complab import InputError, api
from complab.data.batches import Relabeller
from complab.data.leakage import draw_for
from complab.data.run_data import build_data
from complab.tasks.steps import trace_parts
from tests.specs import TINY, spec_of


def prepared(family, form="direct"):
    arms = {"mixed": {"subtasks": 4, "format": form}}
    spec = spec_of({"data.relabel": True}, budget=4, family=family, arms=arms)
    data = build_data(spec)
    return spec, data, Relabeller(spec, data.tokenizer)


@pytest.mark.parametrize("family", ["pen", "perm"])
@pytest.mark.parametrize("form", ["direct", "scratchpad", "pencil"])
def test_a_relabelled_sample_is_a_new_problem_with_its_right_answer(family, form):
    spec, data, relabeller = prepared(family, form)
    samples, tokenizer = np.arange(len(data.train)), data.tokenizer
    corpus = relabeller.relabelled(data.train, [(7, samples)])
    for sample in samples:
        task = spec.tasks()[sample // 4]
        assert corpus.prompt(sample) != data.train.prompt(sample)
        body = tokenizer.decode_answer(task, corpus.prompt(sample)[1:-1])
        wanted = [*tokenizer.encode_text(task, task.solve(body)), tokenizer.end]
        if sample < 4 and form != "direct":
            wanted = next(tokenizer.encode_traces(task, [trace_parts(task.steps(body), task.solve(body))]))
        assert corpus.written(sample) == wanted


@pytest.mark.parametrize("split", ["disjoint", "iid"])
def test_renamings_of_training_samples_are_not_tested_or_else_count_as_overlap(split):
    def renames(one, other):
        keys = [re.findall("[a-z]{2}", body) for body in (one, other)]
        return len(one) == len(other) and len(set(zip(*keys, strict=True))) == len(set(keys[0])) == len(
            set(keys[1])
        )

    spec = spec_of(
        {"data.relabel": True, "data.test_size": 100, "data.split": split}, budget=200, family="perm"
    )
    data, (task,) = build_data(spec), spec.tasks()
    trained = [body for bodies, _ in draw_for(spec, task, "train", 200) for body in bodies]
    expected = np.mean([any(renames(body, other) for other in trained) for body in data.test[0].bodies])
    assert data.overlap == expected and (expected > 0) == (split == "iid")
    arms = {"later": {"start_from": {"task": "perm", "format": "scratchpad", "data": {"relabel": True}}}}
    later = spec_of({"data.test_size": 100, "data.split": split}, budget=200, family="perm", arms=arms)
    assert (build_data(later).test[0].bodies, build_data(later).overlap) == (data.test[0].bodies, expected)


def test_names_change_with_the_step_and_the_row_and_with_nothing_else():
    _, data, relabeller = prepared("pen")
    steps = [(step, np.array([0, 0, 0])) for step in (3, 4)]
    together = relabeller.relabelled(data.train, steps)
    assert len({tuple(together.prompt(row)) for row in range(6)}) == 6
    apart = [relabeller.relabelled(data.train, [step]).tokens for step in steps]
    assert np.array_equal(together.tokens, np.concatenate(apart))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "hss"}, "has no interchangeable pieces"),
        ({"data.tokenizer": "char"}, "Use `data.tokenizer: key`"),
        ({"model.aux_heads": True}, "would keep the old names"),
    ],
)
def test_it_is_refused_where_it_would_do_nothing_or_do_harm(settings, message, tmp_path):
    with pytest.raises(InputError, match=f"data.relabel: .*{message}"):
        api.prepare(TINY | {"family": "pen"}, tmp_path, {"data.relabel": True} | settings, {})

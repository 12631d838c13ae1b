import json
import math

import numpy as np
import pytest

from complab.tasks.registry import TASKS, parse_prompt, solve
from tests.tasks.rules import check_body

STRUCTURED = ["pe", "pev", "pen", "perm-pe", "pem", "per", "perm"]


@pytest.fixture(scope="module")
def published(reference_data):
    return [
        json.loads(line) for line in (reference_data / "published_samples.jsonl").read_text().splitlines()
    ]


def test_solve_agrees_with_every_published_sample(published):
    assert len({sample["task"] for sample in published}) == 14
    assert [solve(sample["prompt"]) for sample in published] == [sample["answer"] for sample in published]


def test_published_samples_follow_the_rules_that_ours_are_held_to(published):
    samples = [sample for sample in published if sample["task"] in STRUCTURED]
    assert samples
    for sample in samples:
        check_body(TASKS[sample["task"]](), parse_prompt(sample["prompt"])[1])


def test_lengths_match_the_published_generators(reference_data):
    for name, published in json.loads((reference_data / "published_lengths.json").read_text()).items():
        task = TASKS[name]()
        bodies, answers = task.draw(np.random.default_rng(0), 5000)
        for key, texts in (("prompt_chars", map(task.prompt, bodies)), ("answer_chars", answers)):
            lengths, theirs = np.array([len(text) for text in texts]), published[key]
            standard_error = theirs["sd"] * math.sqrt(2 / 5000)
            assert abs(lengths.mean() - theirs["mean"]) < 4 * standard_error + 0.005, (name, key)
            assert lengths.std() == pytest.approx(theirs["sd"], rel=0.05, abs=0.02), (name, key)
            assert lengths.min() == pytest.approx(theirs["min"], rel=0.1, abs=1), (name, key)
            assert lengths.max() == pytest.approx(theirs["max"], rel=0.05, abs=1), (name, key)

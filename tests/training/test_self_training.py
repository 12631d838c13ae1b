"""What self-training keeps, what it then trains on, and that it resumes."""

import json
import threading

import pytest
import torch

from complab.data.leakage import Seen
from complab.data.run_data import build_data
from complab.errors import InputError
from complab.jobs import implementation_of
from complab.models.decoding import with_noise
from complab.sweep.checks import check_study
from complab.tasks.hss import HighestSubsequenceSum
from tests.specs import attempt, spec_of, start_run, study_of, untimed

LONGER = {"train.steps": 90, "train.eval_every": 15, "train.optimizer": "adamw", "train.learning_rate": 0.02}


def spec_with(form="scratchpad"):
    arm = {"format": form, "self_training": {"problems": 200, "tries": 128}}
    return spec_of(LONGER, arms={"own": arm})


def trained(spec, root):
    run = start_run(spec, root)
    implementation_of(spec).advance([run])
    return run


def kept_of(run):
    """Each kept output, with its problem's body and its answer as text."""
    train, pool, tokenizer = run.data.train, run.data.pool, run.data.tokenizer
    bodies = {tuple(pool.corpus.prompt(n)): body for n, body in enumerate(pool.bodies)}
    for n in range(run.spec.budget, len(train)):
        answer = tokenizer.answer_in(pool.task, train.written(n), pool.format != "direct")
        yield bodies[tuple(train.prompt(n))], tokenizer.decode_answer(pool.task, answer), train.written(n)


def test_noise_samples_from_the_softmax():
    logits = torch.tensor([0.5, 0.3, 0.2]).log().expand(20_000, 3)
    chosen = with_noise(torch.Generator().manual_seed(0), logits).argmax(dim=-1)
    assert (chosen.bincount() / 20_000).tolist() == pytest.approx([0.5, 0.3, 0.2], abs=0.01)


@pytest.mark.parametrize("form", ["scratchpad", "pencil"])
def test_it_trains_on_its_own_traces_that_end_right_and_never_on_the_reference(tmp_path, form):
    run = trained(spec_with(form), tmp_path)
    kept, pool = list(kept_of(run)), run.data.pool
    assert 3 < len(kept) == run.progress.history[-1]["kept"] < 100
    assert all(answer == HighestSubsequenceSum.solve(body) for body, answer, _ in kept)
    assert not any(written == pool.corpus.written(pool.bodies.index(body)) for body, _, written in kept)
    drawn = [n for _, samples in run.datamodule.draw(100) for n in samples]
    assert sum(n >= 64 for n in drawn) / 800 == pytest.approx(len(kept) / (len(kept) + 64), abs=0.05)
    assert run.finish().columns["other_samples"] == 200


def test_the_further_problems_are_new_and_the_others_are_those_of_plain_training(tmp_path):
    ours, plain = (
        start_run(s, tmp_path).data for s in (spec_with(), spec_of(arms={"a": {"format": "scratchpad"}}))
    )
    assert ours.train.tokens.tolist() == plain.train.tokens.tolist()
    others = [*plain.train_probes[0].bodies, *plain.validation[0].bodies, *plain.test[0].bodies]
    assert len(set(ours.pool.bodies) - set(others)) == 200


def test_the_further_problems_count_as_seen_after_a_first_stage():
    arm = {"format": "scratchpad", "self_training": 500, "subtasks": 3000, "order": "subtasks-first"}
    spec = spec_of(arms={"own": arm})
    assert Seen.by(spec).contains(build_data(spec).pool.bodies).all()


def test_independent_draws_from_a_file_with_groups_do_not_repeat_the_samples(tmp_path):
    rows = ({"prompt": f"{n}", "answer": f"{n}"[::-1], "steps": "0", "group": n // 2} for n in range(2000))
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    spec = spec_of(
        {"data.split": "iid"},
        family={"name": "own", "composed": {"reverse": str(path)}},
        arms={"own": {"format": "scratchpad", "self_training": 64}},
    )
    data = build_data(spec)
    assert len(set(data.pool.bodies) & set(data.train_probes[0].bodies)) < 16


def test_a_search_leaves_room_for_the_further_problems():
    arms = {"own": {"format": "scratchpad", "self_training": "8k"}}
    study = study_of(budgets=None, search={"low": 200, "high": "8k"}, arms=arms, measure_subtasks=False)
    (checked,) = check_study(study).values()
    assert checked.spec.budget == 110_000 * 3 // 4 - 8000


def test_a_resumed_run_equals_an_undisturbed_one(tmp_path):
    spec, stop = spec_with(), threading.Event()
    first = start_run(spec, tmp_path / "stopped", stop)
    decide = first.apply_stopping_rule
    first.apply_stopping_rule = lambda: (decide(), first.progress.step == 75 and stop.set())
    implementation_of(spec).advance([first])
    assert first.finish() is None and len(first.data.train) > 64
    (_, resumed), (_, whole) = (attempt(spec, tmp_path / name) for name in ("stopped", "whole"))
    assert untimed(resumed.read_history()) == untimed(whole.read_history())


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"self_training": "4k"}, "self_training: .*Add `format: scratchpad`"),
        ({"self_training": 9, "format": "scratchpad", "model": {"aux_heads": True}}, "auxiliary"),
        (
            {"self_training": "9k", "format": "scratchpad", "sizes": {"digits": 4}},
            "self_training.problems: .* too few",
        ),
        ({"self_training": 9, "learner": "climber"}, "the climber has no use"),
    ],
)
def test_what_cannot_work_is_refused(arm, message):
    with pytest.raises(InputError, match=message):
        check_study(study_of(arms={"own": arm}))

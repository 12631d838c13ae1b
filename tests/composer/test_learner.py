"""The composer as a learner: what it may see, how it ends, and what an experiment may ask of it."""

import csv
import itertools
import shutil
import threading

import pytest

from complab.composer import learner
from complab.composer.search import Search
from complab.data.leakage import Seen, draw_for
from complab.data.named_tests import problems_of
from complab.data.splits import joined
from complab.errors import InputError
from complab.sweep import fingerprints
from complab.sweep.checks import check_study
from complab.tasks.hss import FAMILY as HSS
from tests.specs import TINY, attempt, spec_of, study_of, train_here

ARM = {"learner": "composer", "subtasks": 64}
SWAP = str.maketrans("abcd", "bcda")
WORDS = ["".join(letters) for letters in itertools.product("abcd", repeat=4)]


def composed(root, arm=ARM, budget=5, **changes):
    """The result and folder of a composer's run, after its first stage if `root` lacks that."""
    spec = spec_of(budget=budget, arms={"composer": arm}, measure_subtasks=False, **changes)
    if not (root / "runs" / spec.start_from.id / "result.json").exists():
        train_here(spec.start_from, root)
    return train_here(spec, root)


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)


@pytest.fixture(scope="module")
def on_files(tmp_path_factory):
    """Runs the composer on a data file of pairs of words, over a network that has learned to apply SWAP."""
    root, numbers = tmp_path_factory.mktemp("files"), itertools.count()
    part = write_rows(root / "swap.csv", [("prompt", "answer"), *((w, w.translate(SWAP)) for w in WORDS)])

    def run(trained, held_out):
        rows = [("prompt", "answer", "split")]
        for number, split in enumerate(["train"] * 5 + ["validation", "test"] * 20):
            pair = WORDS[37 * number % 256], WORDS[(91 * number + 50) % 256]
            rows.append((" ".join(pair), (trained if split == "train" else held_out)(*pair), split))
        whole = write_rows(root / f"{next(numbers)}.csv", rows)
        return composed(
            root,
            {"learner": "composer", "subtasks": 150, "composer": {"max_texts": 100_000}},
            family={"name": "pairs", "composed": {"pairs": whole}, "subtasks": {"swap": part}},
            model={"width": 32, "layers": 2, "heads": 2, "feed_forward": 32},
            data={"validation_size": 20, "test_size": 20},
            train={"steps": 300, "batch_size": 16, "eval_every": 300},
        )[0]

    return run


def swap_last(first, second):
    return second.translate(SWAP)


def test_data_files_give_a_program_that_depends_only_on_their_training_rows(on_files):
    honest, misleading = on_files(swap_last, swap_last), on_files(swap_last, lambda first, second: first)
    assert honest.columns["program"] == misleading.columns["program"] == "last(swap(words(prompt)))"
    assert honest.accuracy >= 0.9 and misleading.accuracy == 0


def test_calls_seen_counts_the_calls_that_the_first_stage_trained_on(on_files):
    assert 0.4 < on_files(swap_last, swap_last).columns["calls_seen"] < 0.8  # it has 150 of the 256 words


def test_it_fails_when_the_parts_do_not_give_the_whole(on_files):
    def sort_both(first, second):
        return "".join(sorted(first + second))

    result = on_files(sort_both, sort_both)
    assert result.stopped == "limit" and result.accuracy < 0.2


def test_before_it_has_a_program_it_touches_only_the_training_samples(tmp_path, monkeypatch):
    touched, at_the_end = [], []

    def spy(owner, name, note):
        original = getattr(owner, name)

        def spying(*arguments):
            note(arguments)
            return original(*arguments)

        monkeypatch.setattr(owner, name, spying)

    for name in ("solve", "steps", "subproblems", "labels", "is_right"):
        monkeypatch.setattr(HSS.composed, name, lambda *arguments, name=name: touched.append(name))
    spy(learner, "draw_for", lambda arguments: touched.append(arguments[2:4]))
    spy(learner, "_test", lambda arguments: at_the_end.extend(touched))
    composed(tmp_path, ARM | {"composer": {"max_texts": 5000}})
    assert at_the_end == [("train", 5)] and ("test", 50) in touched
    assert "validation" not in {each[0] for each in touched}


@pytest.mark.parametrize(("limit", "column"), [("max_texts", "evaluations"), ("max_tokens", "search_tokens")])
def test_a_search_ends_at_either_limit_with_a_scored_program(tmp_path, limit, column):
    (short, folder), (long, _) = (composed(tmp_path, ARM | {"composer": {limit: n}}) for n in (200, 8000))
    assert short.stopped == long.stopped == "limit"
    assert 0 < short.columns[column] < long.columns[column] < 40_000
    assert (folder.path / "program.txt").read_text() == short.columns["program"] + "\n"


def test_an_interrupted_search_stores_nothing_and_then_gives_the_same_result(tmp_path, monkeypatch):
    expected, folder = composed(tmp_path, ARM | {"composer": {"max_texts": 20_000}})
    spec, stop, count_right = folder.read_spec(), threading.Event(), Search._count_right
    shutil.rmtree(folder.path)

    def interrupting(search, *arguments):
        if search.evaluations > 50:
            stop.set()
        assert search.evaluations < expected.columns["evaluations"] / 2
        return count_right(search, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Search, "_count_right", interrupting)
        assert attempt(spec, tmp_path, stop)[0] is None
    assert not list(folder.path.glob("program.*"))
    result = attempt(spec, tmp_path)[0]
    result.columns["seconds"] = expected.columns["seconds"]
    assert result == expected


def test_an_edit_to_the_composers_code_changes_the_fingerprint_of_its_runs(monkeypatch):
    spec = spec_of(budget=5, arms={"composer": ARM}, measure_subtasks=False)
    before = fingerprints.fingerprint(spec, None)
    assert fingerprints.same_model(before, fingerprints.fingerprint(spec, None))
    monkeypatch.setattr(fingerprints, "_complab_source", lambda package="": "ab" * 32)
    assert not fingerprints.same_model(before, fingerprints.fingerprint(spec, None))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"tables": 8}, "not among the trained model's tokens"), ({"depth": 30}, "the context is 24")],
)
def test_a_test_set_that_the_network_cannot_read_is_refused_before_training(sizes, message):
    changes = {"family": "lookup", "sizes": {"tables": 4}, "model": TINY["model"] | {"context": 24}}
    with pytest.raises(InputError, match=f"tests.more.*{message}"):
        check_study(
            study_of(arms={"a": ARM}, measure_subtasks=False, tests={"more": {"sizes": sizes}}, **changes)
        )


def test_a_listed_test_set_leaves_out_the_problems_that_chose_the_first_stages_checkpoint(tmp_path):
    stage = spec_of(arms={"a": ARM}).start_from
    bodies, _ = joined(draw_for(stage, stage.tasks()[0], "validation", 40, Seen.by(stage)))
    rows = [(body, HSS.composed.solve(body)) for body in [*bodies, "1 2 3 4 5 6 7"]]
    file = write_rows(tmp_path / "test.csv", [("prompt", "answer"), *rows])
    spec = spec_of(arms={"a": ARM}, tests={"own": {"file": file}})
    assert problems_of(spec, *spec.subsets.values(), Seen.by(spec))[0] == ["1 2 3 4 5 6 7"]


def test_the_context_is_in_the_id_since_it_cuts_off_calls():
    short, usual = spec_of({"model.context": 32}, arms={"a": ARM}), spec_of(arms={"a": ARM})
    assert short.start_from.id == usual.start_from.id and short.id != usual.id


def test_the_first_stage_trains_past_the_target_and_sub_tasks_are_measured_with_a_transformer():
    part, whole = study_of(arms={"composer": ARM}, train={"max_steps": 100}).curves
    stage = whole.template.start_from
    assert (part.arm, part.template.learner, whole.subtasks) == ("alone", "transformer", [part])
    assert [(source.task, source.budget) for source in stage.sources] == [("sse", 64)]
    assert (part.template.train.target, stage.train.target) == (0.95, stage.train.stop_at)
    assert stage.model == part.template.model


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"learner": "composer"}, "needs sub-tasks to call. Add `subtasks: 8k`"),
        (ARM | {"format": "scratchpad"}, "arms.a.format: the composer has no use for it"),
        (ARM | {"tune": "auto"}, "arms.a.tune"),
        (ARM | {"model": {"aux_heads": True}}, "arms.a.model.aux_heads: no network learns the composed task"),
        (ARM | {"task": "sse"}, "arms.a.task: the composer learns only the composed task"),
        (ARM | {"composer": {"network": "random"}}, "arms.a.composer.network"),
        (ARM | {"network": "none"}, "Did you mean 'composer.network'"),
        (ARM | {"subtasks": ["sse"]}, "arms.a.subtasks: expected one budget, or a budget for each name"),
        ({"composer": {"network": "none"}}, "arms.a.composer: the transformer has no use for it"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(arm, message):
    with pytest.raises(InputError, match=message):
        study_of(arms={"a": arm})


def test_a_learner_outside_an_arm_is_pointed_to_one():
    with pytest.raises(InputError, match=r"Did you mean 'arms\.NAME\.learner'"):
        study_of(learner="composer")

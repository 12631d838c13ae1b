"""Which problems a named test set has, and which it takes out of training. Nothing is trained here."""

import itertools
import json
import re

import pytest

from complab.config.named_tests import Counts, columns_of
from complab.data.leakage import Seen
from complab.data.named_tests import count_correct, problems_of
from complab.data.run_data import build_data, tokenizer_for
from complab.errors import InputError
from complab.sweep.checks import check_study
from tests.specs import spec_of, study_of

PAIRS = {"new": {"combinations": 0.25}}
DYES = '''
import complab

class Dye(complab.Task):
    """Shows the same pairs as the composed task, and does not say so."""
    name = "dye"
    def generate(self, rng):
        body = f"{rng.choice('rgb')}{rng.choice('XYZ')}{rng.randrange(300)}"
        return body, body[0]

class Bare(complab.Task):
    name = "bare"
    def generate(self, rng):
        return str(number := rng.randrange(3000)), str(number % 7)

class Both(Dye):
    name = "both"
    width: int = 1
    @classmethod
    def combination(cls, body):
        return {"r": "red", "g": "green", "b": "blue"}[body[0]], body[1]
    def test_sets(self):
        return {"own": [("rX1", "r"), ("rX1", "r"), ("gY77777", "g")]}

family = complab.Family("dyes", composed=Both, subtasks=[Dye, Bare])
'''


def texts(data):
    """All that a run trains, validates and is usually tested on, read back from its tokens."""
    corpora = [data.train, *(problems.corpus for problems in (*data.validation, *data.test))]
    return [
        ["".join(data.tokenizer.pieces[t] for t in corpus.prompt(i)) for i in range(len(corpus))]
        for corpus in corpora
    ]


def bodies_of(spec, name):
    (test,) = [test for test in spec.tests if test.name == name]
    seen = Seen.by(spec, at_any_size=True)
    return [problems_of(spec, subset, seen)[0] for subset in test.subsets]


def listed(spec, name="new"):
    return columns_of(spec.tests, {}, False)[f"held_out.{name}"].split(", ")


def test_sets_by_size_or_file_change_no_id_and_no_token(tmp_path):
    (tmp_path / "more.csv").write_text("prompt,answer\n1 2 3,4\n")
    arms = {"alone": {}, "staged": {"subtasks": 32, "order": "subtasks-first", "format": "pencil"}}
    tests = {"longer": {"sizes": {"digits": [6, 7]}}, "mine": {"file": str(tmp_path / "more.csv")}}
    plain, tested = (study_of(arms=arms, tests=given).curves for given in ({}, tests))
    assert [c.template.id for c in plain] == [c.template.id for c in tested]
    assert [tokenizer_for(c.template).pieces for c in plain] == [
        tokenizer_for(c.template).pieces for c in tested
    ]
    assert [[test.name for test in c.template.tests] for c in tested] == [
        ["longer"],
        *[["longer", "mine"]] * 2,
    ]


@pytest.mark.parametrize(
    ("digits", "lengths"), [([6, 8], [6, 7, 8]), ("6-7", [6, 7]), (9, [9]), ([6, 9, 12], [6, 9, 12])]
)
def test_each_size_has_problems_of_that_size(digits, lengths):
    spec = spec_of(tests={"longer": {"sizes": {"digits": digits}}})
    drawn = bodies_of(spec, "longer")
    assert [{len(body.split()) for body in bodies} for bodies in drawn] == [{n} for n in lengths]
    assert {len(set(bodies)) for bodies in drawn} == {50}


def test_a_size_that_is_null_in_training_has_no_trained_column():
    spec = spec_of(family="pen", sizes={"pairs": None}, tests={"far": {"sizes": {"hops": 3, "pairs": 9}}})
    assert spec.tests[0].facts == {"trained.hops": "2"}


def test_columns_average_over_sizes_and_leave_out_pairs_that_the_task_never_draws():
    curves = study_of(family="pen", tests={"far": {"sizes": {"hops": [2, 3], "pairs": [7, 8]}}}).curves
    assert [c.task for c in curves if not c.template.tests] == ["cpy", "rcpy"]
    spec = curves[-1].template
    by_point = {(p.sizes["hops"][0], p.sizes["pairs"][0]): key for key, p in spec.subsets.items()}
    shares = {(2, 7): (10, 10), (2, 8): (10, 20), (3, 8): (0, 40)}
    assert by_point.keys() == shares.keys()  # 3 hops need 8 pairs
    test_counts = {
        by_point[at]: Counts(right=right, problems=of, seen=0) for at, (right, of) in shares.items()
    }
    assert columns_of(spec.tests, test_counts, False) == {
        "trained.hops": "2",
        "trained.pairs": "6-7",
        "accuracy.far": 0.5,
        "accuracy.far.hops=2": 0.75,
        "accuracy.far.hops=3": 0,
        "accuracy.far.pairs=7": 1,
        "accuracy.far.pairs=8": 0.25,
        "problems.far": 70,
        "overlap.far": 0,
    }
    test_counts.popitem()
    assert columns_of(spec.tests, test_counts, False)["accuracy.far"] is None
    assert columns_of(spec.tests, {}, True)["accuracy.far.hops=3"] == 0


def test_shorter_problems_are_none_that_a_first_stage_spelled_out():
    arms = {"staged": {"start_from": {"task": "sse", "budget": 700}}}
    spec = spec_of(arms=arms, tests={"shorter": {"sizes": {"digits": 3}}}, data={"test_size": 200})
    shown = {re.sub(r"\D", "", prompt)[:3] for prompt in texts(build_data(spec.start_from))[0]}
    (bodies,) = bodies_of(spec, "shorter")
    assert 20 < len(bodies) < 80 and not shown & {body.replace(" ", "") for body in bodies}


@pytest.mark.parametrize(("split", "problems", "overlap"), [("disjoint", 1, 0), ("iid", 4, 0.75)])
def test_a_files_trained_problems_are_left_out_or_reported(split, problems, overlap, tmp_path):
    file, settings = tmp_path / "mine.jsonl", {"data.split": split}
    plain = spec_of(settings)
    task, trained = plain.tasks()[0], build_data(plain).train_probes[0].bodies[:3]
    rows = [{"prompt": task.prompt(body), "answer": task.solve(body)} for body in [*trained, "9 1 1 9 1 1 9"]]
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    spec = spec_of(settings, tests={"mine": {"file": str(file)}})
    test_counts = dict(
        count_correct(spec, spec.subsets.values(), lambda _, chunk: [a == "27" for a in chunk[1]])
    )
    columns = columns_of(spec.tests, test_counts, False)
    assert (columns["problems.mine"], columns["overlap.mine"]) == (problems, overlap)
    assert columns["accuracy.mine"] == sum(row["answer"] == "27" for row in rows[-problems:]) / problems


@pytest.mark.parametrize("split", ["disjoint", "iid"])
def test_held_out_pairs_are_in_no_source_or_stage_at_any_depth(split):
    arms = {
        "mixed": {"subtasks": 64, "order": "subtasks-first-then-together"},
        "deeper": {"sizes": {"depth": [2, 3]}, "start_from": {"task": "lookup", "format": "scratchpad"}},
    }
    curves = study_of(
        {"data.split": split, "sizes.tables": 6}, family="lookup", arms=arms, tests=PAIRS
    ).curves
    pairs = {pair.replace(" ", "") for pair in listed(curves[-1].template)}
    assert len(pairs) == 9 and max(sum(pair[0] == table for pair in pairs) for table in "abcdef") == 2

    def chains(prompts):
        return {re.sub(r"^\w+: \d+| answer: ", "", prompt) for prompt in prompts}

    for curve, budget in zip(curves[-2:], (300, 400), strict=True):
        spec = curve.spec(budget, budget, 1, {})
        assert {pair.replace(" ", "") for pair in listed(spec)} == pairs
        for stage in spec.stages:
            met = chains(itertools.chain(*texts(build_data(stage))))
            assert not any(pair in chain for pair in pairs for chain in met)
        trained = {chain for chain in chains(texts(build_data(spec))[0]) if len(chain) == 2}
        assert len(trained) > 24 and {c[0] for c in trained} == {c[1] for c in trained} == set("abcdef")
        (bodies,) = bodies_of(spec, "new")
        assert len(bodies) == 50 and all(any(p in body.replace(" ", "") for p in pairs) for body in bodies)


def test_an_id_follows_the_combinations_and_not_how_they_are_named_or_given():
    def ids(tests):
        return [curve.template.id for curve in study_of(family="lookup", tests=tests).curves]

    (single, plain), (same_single, held) = ids({}), ids(PAIRS)
    assert single == same_single and plain != held
    assert ids({"other": {"combinations": listed(spec_of(family="lookup", tests=PAIRS))[::-1]}})[1] == held
    assert ids({"new": {"combinations": [["a", "b"]]}})[1] not in (plain, held)


def test_a_file_is_not_scored_on_the_problems_that_chose_the_checkpoint(tmp_path):
    data = build_data(spec_of())
    pairs = [
        pair
        for own in (data.validation[0], data.test[0])
        for pair in zip(own.bodies, own.answers, strict=True)
    ]
    (path := tmp_path / "mine.tsv").write_text("".join(f"{body}\t{answer}\n" for body, answer in pairs))
    spec = spec_of(tests={"mine": {"file": str(path)}})
    assert problems_of(spec, *spec.subsets.values(), Seen.by(spec))[0] == list(data.test[0].bodies)


def test_two_sets_hold_out_different_combinations():
    spec = spec_of(
        family="lookup", tests=PAIRS | {"more": {"combinations": 0.5}, "one": {"combinations": ["c c"]}}
    )
    found = [set(listed(spec, name)) for name in ("new", "more", "one")]
    assert list(map(len, found)) == [16, 32, 1] and len(set.union(*found)) == len(spec.held_out) == 49


def test_an_own_task_and_a_subtask_that_does_not_name_its_combinations(tmp_path):
    (tmp_path / "dyes.py").write_text(DYES)
    tests = {"new": {"combinations": [["red", "Y"], ["blue", "Z"]]}, "wide": {"sizes": {"width": [2, 5]}}}
    curves = study_of(family=str(tmp_path / "dyes.py"), arms={"mixed": {"subtasks": 200}}, tests=tests).curves
    assert {c.task: [test.name for test in c.template.tests] for c in curves} == {
        "dye": ["new"],
        "bare": [],
        "both": ["own", "new", "wide"],
    }
    spec = curves[-1].spec(200, 0, 0, {})
    met = {match for prompts in texts(build_data(spec)) for match in re.findall("[rgb][XYZ]", str(prompts))}
    assert met == {"rX", "rZ", "gX", "gY", "gZ", "bX", "bY"}
    assert {body[:2] for body in bodies_of(spec, "new")[0]} == {"rY", "bZ"}
    assert bodies_of(spec, "own")[0][-1] == "gY77777"
    assert [subset.sizes for subset in spec.tests[2].subsets] == [{"width": 2}, {"width": 5}]


def by_sizes(**sizes):
    return {"tests": {"x": {"sizes": sizes}}}


def holding_out(combinations, **more):
    return {"family": "lookup", "tests": {"x": {"combinations": combinations}}, **more}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tests": {"x": None}}, "tests.x: give one of"),
        ({"tests": {"x": {"sizes": {"digits": 6}, "file": "a.csv"}}}, "give one of"),
        ({"tests": {"a.b": {"sizes": {"digits": 6}}}}, "a dot"),
        ({"tests": {name: {"sizes": {"digits": 6}} for name in "xX"}}, "nearly the same"),
        ({"tests": {"x": {"file": "nowhere.csv"}}}, "tests.x: .*nowhere.csv"),
        (by_sizes(digit=6), "tests.x.sizes.digit: unknown key. Did you mean 'digits'"),
        (by_sizes(digits=[7, 6]), r"sizes.digits: .* Write \[6, 7\]"),
        (by_sizes(digits=[6, 600]), "the limit is 100 values"),
        (by_sizes(digits=3000), "tests.x at digits=3000: model.context"),
        (by_sizes(digits=20) | {"model": {"positions": "learned", "context": 16}}, "the context is 16"),
        (
            by_sizes(digits=9) | {"model": {"context": 32}, "arms": {"s": {"format": "scratchpad"}}},
            "digits=9: m",
        ),
        (by_sizes(digits=6) | {"axes": {"tests.x.sizes.digits": [6, 7]}}, "cannot be an axis"),
        (by_sizes(digits=2) | {"arms": {"mixed": {"subtasks": 3000}}}, "digits=2: it has no problem"),
        (by_sizes(keys=49) | {"family": "pen"}, "can hold 'ag', which is not among the trained"),
        (by_sizes(hops=[2, 3]) | {"family": "pen"}, "3 hops need at least 8 pairs"),
        (holding_out(0.2) | {"family": "hss"}, r"class method `combination\(cls, body\)`"),
        (holding_out(20), "neither a share"),
        (holding_out(["a", "b"]), "neither a share"),
        (holding_out([["a", "z"]]), r"\['a', 'z'\] is in none"),
        (holding_out(0.95), "would leave a part untrained"),
        (holding_out(["a a", "a b", "b a"], sizes={"tables": 2}), "would have the part 'a'"),
        (holding_out(0.2, sizes={"depth": 1}), "combines two parts"),
        (holding_out(0.2, sizes={"depth": 3}, arms={"flat": {"sizes": {"depth": 2}}}), "at this arm's sizes"),
        (holding_out(0.2, data={"relabel": True}), "rename a sample into a held-out one"),
        (
            holding_out(0.5, sizes={"length": 2}, budgets=[2500], measure_subtasks=False),
            "about 1,6.. distinct .* that have no held-out combination",
        ),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(changes, message):
    with pytest.raises(InputError, match=message):
        check_study(study_of(**changes))


@pytest.mark.parametrize(
    ("family", "row", "message"),
    [
        ("hss", "1 2 3,5", "line 2: the answer is '4', not '5'"),
        ("hss", "hsnn exec: 1 answer: ,y1", "line 2: this is no `hsnn sum` prompt"),
        ("lookup", "01 z z,61", "line 2: the answer is"),
        ("lookup", "01 z,47", "line 2: task lookup: 'z' is not in the model's vocabulary"),
    ],
)
def test_a_files_bad_line_is_named(family, row, message, tmp_path):
    (tmp_path / "mine.csv").write_text(f"prompt,answer\n{row}\n")
    with pytest.raises(InputError, match=f"tests.mine: .*mine.csv, {message}"):
        check_study(study_of(family=family, tests={"mine": {"file": str(tmp_path / "mine.csv")}}))

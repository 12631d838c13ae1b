"""Each diagnostic, on predictors and states whose faults and features were planted."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from complab.data.splits import stream
from complab.evaluation.diagnosis import examine
from complab.evaluation.findings import Prediction
from complab.evaluation.probes import Activations, classify, fit_probe
from complab.report.explanations import sentences_of, telling_features
from complab.tasks.registry import FAMILIES, TASKS, sized
from complab.tasks.steps import trace_parts
from tests.specs import spec_of

MIXED = {"arms": {"mixed": {"subtasks": 64}}}


def found(family, write, count=200, trace=None, sizes=None, **changes):
    """The findings for a predictor that answers `write(task, body, answer)`."""
    spec = spec_of(family=family, **changes)
    task = sized(FAMILIES[family].composed, "laptop", sizes or {})

    def predict(own, bodies, answers):
        pairs = [
            (body, answer, write(own, body, answer)) for body, answer in zip(bodies, answers, strict=True)
        ]
        return [
            Prediction(body, answer, got, got == answer, trace and trace(own, body, answer))
            for body, answer, got in pairs
        ]

    return examine(spec, task, predict(task, *task.draw(stream(0, 0, "planted"), count)), predict)


def errors(findings):
    return {place.name: place.first_errors.count for place in findings.places if place.first_errors.count}


def test_a_fault_at_hop_2_of_the_longer_problems_is_found():
    def write(task, body, answer):
        words, given = body.split(), answer.split()
        if len(words) == 22:
            keys = given[2][:2], given[2][3:]
            (given[2],) = {word for word in words[1::2] if (word[:2], word[3:]) == keys} - {given[2]}
            given[3] = "zz0zz"
        return " ".join(given)

    findings = found("pen", write, sizes={"pairs": "10-11", "hops": 4})
    wrong = 200 - findings.accuracy.count
    assert 70 < wrong < 130
    assert errors(findings) == {"hop 2": wrong}
    assert [place.name for place in findings.places] == [*(f"hop {n}" for n in range(5)), "the end"]
    assert [place.first_errors.of for place in findings.places] == [200] * 3 + [200 - wrong] * 3
    (pairs,) = telling_features(findings)
    assert {size: rate.value for size, rate in pairs.accuracy.items()} == {"10": 1, "11": 0}
    assert (
        f"The first error is at hop 2 in all {wrong} wrong answers; in all {wrong} it writes the right "
        "word's twin (same keys, other digit)." in sentences_of(findings)
    )
    assert "never trained on cpy, rcpy, pe or pev" in sentences_of(findings)[-1]


def test_mistakes_at_random_depend_on_nothing():
    rng = np.random.default_rng(0)
    alarms = [
        bool(telling_features(found("hss", lambda _, __, answer: answer + "0" * (rng.random() < 0.05), 60)))
        for _ in range(60)
    ]
    assert sum(alarms) <= 6


BODY = "aa bb aa0cc dd1ee cc2ff bb3dd xx4yy bb5dd yy1xy ee1zz"


@pytest.mark.parametrize(
    ("task", "body", "written", "kind"),
    [
        ("pen", BODY, "bb dd1ee bb5dd", "twin"),
        ("pen", BODY, "bb dd1ee bb7dd", "not in the prompt"),
        ("pen", BODY, "bb aa0cc", "left word"),
        ("pen", BODY, "bb bb3dd", "skips a hop"),
        ("pen", BODY, "bb dd1ee dd1ee", "repeats"),
        ("pen", BODY, "bb dd1ee ee1zz", "decoy chain"),
        ("pen", BODY, "bb ee1zz", "another neighbour"),
        ("perm", "bbcc xxbb ccaa ppqq | xxbb", "ccaa.1 bbcc.1 xxbb.0", "wrong multicount"),
        ("perm", "bbcc xxbb ccaa ppqq | xxbb", "xxbb.0 bbcc.1 ccaa.2", "does not reverse"),
        ("perm", "bbcc xxbb ccaa ppqq | xxbb", "bbcc.1 xxbb.0", "before the chain's end"),
        ("perm", "bbcc xxbb ccaa ppqq | xxbb", "ppqq.0", "not on the chain"),
        ("hss", "5 7 4", "7", "worse choice"),
        ("hss", "5 7 4", "12", "too high"),
        ("hss", "5 7 4", "8", "no choice has"),
    ],
)
def test_a_task_names_the_kind_of_a_wrong_answer(task, body, written, kind):
    assert kind in TASKS[task].mistake_kind(body, written)


def test_features_have_known_values():
    forward = "aa bb aa0cc dd1ee cc2ff bb3dd yy1xy ee1zz xx4yy bb5dd"
    backward = "aa bb cc2ff bb3dd aa0cc dd1ee yy1xy ee1zz xx4yy bb5dd"
    twin_linked = "aa bb aa0cc dd1ee cc2ff bb3dd zy1xx ee1zz xx4yy bb5dd"
    assert [list(TASKS["pen"].features(body).values()) for body in (forward, backward, twin_linked)] == [
        [5, 2, 0, 0],
        [5, 2, 1, 1],
        [5, 2, 0, 1],
    ]
    assert TASKS["addition"].features("958+67") == {"digits": 3, "carries": 3}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_reports_its_sizes_and_places_a_fault_in_any_step(family):
    task = sized(FAMILIES[family].composed, "laptop", {})
    for body in task.draw(stream(0, 0, "sizes"), 8)[0]:
        features = task.features(body)
        spans = {name: getattr(task, name) for name in features if name in type(task).model_fields}
        assert features
        assert all(low <= features[name] <= high for name, (low, high) in spans.items())

    def damaged(last):
        def trace(own, body, answer):
            parts = trace_parts(own.steps(body), answer)
            texts = [number for number, part in enumerate(parts) if not part.startswith("[")]
            parts[texts[-1 if last else 0]] = "?" + parts[texts[-1 if last else 0]]
            return " ".join(parts)

        return found(family, lambda *_: "?", 8, trace)

    assert [name.partition(",")[0] for name in errors(damaged(last=False))] == ["step 1"]
    assert ["answer" in name for name in errors(damaged(last=True))] == [True]
    sound = found(family, lambda *pair: pair[2], 8, lambda t, b, a: " ".join(trace_parts(t.steps(b), a)))
    assert (sound.right_by_wrong_steps, errors(sound), sound.kinds) == (0, {}, [])


@pytest.mark.parametrize(
    ("family", "body", "trace", "place"),
    [
        ("hss", "5 7 4", "[CALL] y5y7y8 [SEP] 8 [RETURN] [ANSWER] 8", "step 1, digit 3"),
        ("hss", "5 7 4", "[CALL] y5y71y9 [SEP] 8 [RETURN] [ANSWER] 8", "step 1, digit 2"),
        ("hss", "5 7 4", "[CALL] y5y7y9y9 [SEP] 9 [RETURN] [ANSWER] 8", "step 1, digit 3"),
        ("hss", "5 7 4", "[CALL] y5y7y9 [RETURN] 9 [RETURN] [ANSWER] 8", "step 2"),
        ("hss", "5 7 4", "[CALL] y5y7y9 [SEP] 9 [RETURN] [ANSWER] 9 [CALL]…", "the end"),
        ("mul", "12*34", "[CALL] 1*34=34;2*34=69;340+69=409; [SEP] 409 [RETURN] [ANSWER] 409", "step 2"),
        (
            "mul",
            "12*34",
            "[CALL] 1*34=34;2*34=68;340+68=408; [SEP] 408 [RETURN] [ANSWER] 418",
            "answer, digit 2",
        ),
        ("pen", BODY, "[CALL] aa bb aa0cc dd1ee cc2ff bb5dd [SEP] bb…", "step 1, hop 2"),
    ],
)
def test_the_first_error_of_a_trace_has_a_known_place(family, body, trace, place):
    spec = spec_of(family=family)
    prediction = Prediction(body, TASKS[family].solve(body), "…", False, trace)
    assert errors(examine(spec, spec.tasks()[0], [prediction], None)) == {place: 1}


@pytest.mark.parametrize(
    ("answer", "written", "place", "kind"),
    [
        ("12 5 7", "123 5 7", "word 1", "gets one word wrong"),
        ("12 5 7", "12 7 5", "word 2", "has the right words in another order"),
        ("12 5 7", "12 5", "word 3", "stops early"),
        ("12 5 7", "12 5 7 1", "the end", "goes on after the answer"),
        ("12 5 7", "12 5 7…", "the end", "never finishes an answer"),
        ("-120", "-131", "digit 2", "gets several digits wrong"),
        ("abc", "ac", "character 2", "writes too short an answer"),
        ("y", "n", "the answer", "gives another answer"),
    ],
)
def test_a_task_that_defines_nothing_gets_places_kinds_and_sizes(answer, written, place, kind, tmp_path):
    (tmp_path / "own.py").write_text(
        "import complab\n"
        "class Own(complab.Task):\n"
        "    name = 'own'\n"
        "    def generate(self, rng): return str(rng.random()), '0'\n"
        "family = complab.Family('own', Own, [])\n"
    )
    spec = spec_of(family=str(tmp_path / "own.py"))
    predictions = [Prediction("x" * n, answer, answer if n < 25 else written, n < 25) for n in range(1, 49)]
    findings = examine(spec, spec.tasks()[0], predictions, None)
    assert (errors(findings), [kind.name for kind in findings.kinds]) == ({place: 24}, [kind])
    (size,) = telling_features(findings)
    assert size.name == "characters in the body"
    assert [size.accuracy[group].value for group in ("21 to 24", "25 to 28")] == [1, 0]


def test_sub_tasks_that_are_right_where_the_composition_is_wrong_are_counted():
    tested = []

    def write(task, body, answer):
        tested.extend([body] * (task.name == "mul"))
        is_wrong = {"mul": body[-1] in "13", "dmul": body[-1] == "3", "add": False}[task.name]
        return answer + "1" * is_wrong

    composition = found("mul", write, **MIXED).composition
    ones, threes = (sum(body[-1] == digit for body in tested) for digit in "13")
    assert min(ones, threes) > 5
    assert {name: rate.count for name, rate in composition.accuracy.items()} == {
        "dmul": 200 - threes,
        "add": 200,
    }
    assert composition.wrong_despite["add"].count == ones + threes
    assert (composition.wrong_despite_all.count, composition.wrong_despite_all.of) == (ones, 200 - threes)


def test_sub_problems_are_the_ones_that_a_problem_involves():
    assert TASKS["mul"].subproblems("123*45") == {
        "dmul": ["1*45", "2*45", "3*45"],
        "add": ["450+90", "5400+135"],
    }
    cycle = ["bbcc aabb ccaa ppqq | aabb"]
    chain = "bbcc xxbb ccaa ppqq | xxbb"
    assert TASKS["perm"].subproblems(chain) == {"perm-pe": cycle, "pem": cycle, "per": [chain]}
    pen = found("pen", lambda *pair: pair[2], 5, **MIXED).composition
    assert (list(pen.accuracy), set(pen.not_asked.values())) == (["pe", "pev"], {"no sub-problems"})


def planted(rng, problems):
    """Four tokens a problem. Layer 1 holds the label along some directions, and layer 2 holds it as a XOR."""
    bits = rng.integers(2, size=(4 * problems, 2))
    labels = bits[:, 0] ^ bits[:, 1]
    noise = [rng.normal(size=(len(labels), 12)) for _ in range(4)]
    noise[1][:, 3] += 2 * labels
    noise[2][:, :2] += 10 * bits
    trained = {str(layer): 1000 + noise[layer] / 100 for layer in range(3)}
    return Activations(labels, np.repeat(np.arange(problems), 4), trained, dict.fromkeys(trained, noise[3]))


def test_probes_find_a_linear_feature_in_its_layer_and_nowhere_else():
    rng = np.random.default_rng(1)
    found = fit_probe("bit", planted(rng, 300), planted(rng, 500))
    # Two unit normals that are 2 apart can be told apart with probability Phi(1).
    assert found.trained["1"].low < 0.8413 < found.trained["1"].high
    assert all(rate.value < 0.56 for rate in (found.trained["0"], found.trained["2"], found.untrained["1"]))
    assert (found.fitted_on, found.scored_on, round(found.commonest, 1)) == (300, 500, 0.5)


def test_a_probe_is_scored_on_other_problems_and_its_interval_counts_problems():
    rng = np.random.default_rng(0)

    def memorisable():
        states = {"0": np.repeat(rng.normal(size=(50, 200)), 20, axis=0)}
        return Activations(
            np.repeat(rng.integers(2, size=50), 20), np.repeat(np.arange(50), 20), states, states
        )

    rate = fit_probe("bit", memorisable(), memorisable()).trained["0"]
    assert rate.low < 0.5 < rate.high
    assert rate.high - rate.low > 0.25  # 1,000 independent tokens would give 0.06


def test_the_classifier_is_logistic_regression():
    rng = np.random.default_rng(0)
    states, others = rng.normal(size=(2, 400, 3)) * [1, 5, 0.2]
    labels = (rng.random(400) < expit(states @ [1, 0.3, -4] + 1)).astype(int)

    def loss(weights):
        return np.logaddexp(0, (1 - 2 * labels) * (states @ weights[:3] + weights[3])).sum()

    weights = minimize(loss, np.zeros(4)).x
    assert np.mean(classify(states, labels + 7, others) - 7 == (others @ weights[:3] + weights[3] > 0)) > 0.99


def test_a_label_with_one_class_or_states_that_never_vary_give_the_majority_class():
    states = np.random.default_rng(0).normal(size=(9, 3))
    assert classify(states, np.full(9, 4), states[:2]).tolist() == [4, 4]
    assert classify(np.ones((9, 3)), np.array([1, 2, 2] * 3), states[:2]).tolist() == [2, 2]

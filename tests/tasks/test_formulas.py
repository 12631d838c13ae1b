import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysat.solvers import Minisat22
from scipy.stats import binomtest, ttest_ind

from complab.tasks.registry import TASKS
from complab.tasks.steps import Call
from tests.tasks.traces import draw

SAT, QBF = TASKS["sat"], TASKS["qbf"]


def parse(body):
    prefix, *clauses = body.split("#")
    return prefix.split(), [[int(word) for word in clause.split()[1:]] for clause in clauses]


def write(prefix, clauses):
    numbered = (f"#{n} {' '.join(f'{x:+}' for x in clause)}" for n, clause in enumerate(clauses, 1))
    return " ".join([*prefix, *numbered])


def verdicts(task, body):
    """What `solve` says, and what the last call of the steps returns."""
    return {task.solve(body), [step for step in task.steps(body) if isinstance(step, Call)][-1].result}


def minisat(clauses):
    with Minisat22(bootstrap_with=clauses) as solver:
        return str(solver.solve()).lower()


def minisat_on_expansion(prefix, clauses):
    """The clauses once per choice of universals. A variable has a copy per choice made up to it."""
    universals = [int(word[1:]) for word in prefix if word[0] == "A"]
    numbers, expanded = {}, []
    for choice in itertools.product(*[(v, -v) for v in universals]):
        seen, copies = 0, {}
        for word in prefix:
            seen += word[0] == "A"
            copies[int(word[1:])] = numbers.setdefault((word, choice[:seen]), len(numbers) + 1)
        for clause in [*clauses, *([x] for x in choice)]:
            expanded.append([copies[x] if x > 0 else -copies[-x] for x in clause])
    return minisat(expanded)


def test_solvers_agree_with_the_published_formulas(reference_data):
    rows = [json.loads(line) for line in (reference_data / "formulas.jsonl").read_text().splitlines()]
    assert Counter(row["task"] for row in rows) == {"sat": 40, "qbf": 40}
    for row in rows:
        prefix = [f"{'A' if kind == 'forall' else 'E'}{v}" for kind, v in row.get("prefix", [])]
        assert verdicts(TASKS[row["task"]], write(prefix, row["clauses"])) == {str(row["answer"]).lower()}


@pytest.mark.parametrize("variables", range(3, 11))
def test_drawn_formulas_have_their_shape_and_agree_with_minisat(variables):
    for body, answer in draw(SAT(variables=variables), 40):
        _, clauses = parse(body)
        assert [len({abs(x) for x in clause}) for clause in clauses] == [3] * int(4.3 * variables)
        assert verdicts(SAT, body) == {answer} == {minisat(clauses)}
    for body, answer in draw(QBF(variables=variables), 15):
        prefix, clauses = parse(body)
        assert {word[0] for word in prefix} == {"A", "E"}
        assert len(prefix) == variables == len(clauses) / 2
        assert verdicts(QBF, body) == {answer} == {minisat_on_expansion(prefix, clauses)}


@given(
    st.lists(
        st.lists(st.sampled_from([1, -1, 2, -2, 3, -3]), min_size=1, max_size=4), min_size=1, max_size=8
    ),
    st.permutations([1, 2, 3]),
    st.text("AE", min_size=3, max_size=3),
)
def test_any_formula_agrees_with_minisat(clauses, order, kinds):
    prefix = [f"{kind}{v}" for kind, v in zip(kinds, order, strict=True)]
    assert verdicts(SAT, write([], clauses)) == {minisat(clauses)}
    assert verdicts(QBF, write(prefix, clauses)) == {minisat_on_expansion(prefix, clauses)}


def surface_features(body):
    prefix, clauses = parse(body)
    counts = Counter(x for clause in clauses for x in clause)
    features = {
        "negations": sum(count for x, count in counts.items() if x < 0),
        "imbalance": sum(abs(counts[x] - counts[-x]) for x in {abs(x) for x in counts}),
        "distinct": len({tuple(clause) for clause in clauses}),
    }
    if prefix:
        universals = [int(word[1:]) for word in prefix if word[0] == "A"]
        features |= {"universal places": sum(universals), "literals": counts.total()}
    return features


@pytest.mark.parametrize(
    ("name", "variables"), [("sat", 3), ("sat", 4), ("sat", 7), ("qbf", 3), ("qbf", 4), ("qbf", 7)]
)
def test_the_label_is_a_fair_coin_that_counts_do_not_predict(name, variables):
    samples = draw(TASKS[name](variables=variables), 1000)
    true = np.array([answer == "true" for _, answer in samples])
    assert binomtest(int(true.sum()), len(true)).pvalue > 0.001
    rows = [surface_features(body) for body, _ in samples]
    for feature in rows[0]:
        values = np.array([row[feature] for row in rows])
        if (name, variables, feature) == ("sat", 3, "distinct"):
            assert ((values < 8) == true).all()
        else:
            assert ttest_ind(values[true], values[~true]).pvalue > 0.001, feature


def test_a_range_of_sizes_is_mixed_evenly():
    sizes = Counter(len(parse(body)[0]) for body, _ in draw(QBF(variables=(3, 5)), 600)[:300])
    assert sorted(sizes) == [3, 4, 5]
    assert min(sizes.values()) > 70


@pytest.mark.parametrize("task", [SAT, QBF])
def test_reordered_clauses_are_one_problem(task):
    bodies = [body for body, _ in draw(task(variables=5), 20)]
    assert len(set(map(task.problem, bodies))) == 20
    for body in bodies:
        prefix, clauses = parse(body)
        assert task.problem(write(prefix, clauses[::-1])) == task.problem(body)

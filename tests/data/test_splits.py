import os
import re
import subprocess
import sys

import pytest

from complab.data.run_data import build_data
from complab.data.splits import check_supply, draw_split
from complab.errors import InputError
from complab.tasks.hashing import SPLITS
from complab.tasks.registry import FAMILIES, TASKS, sized
from tests.specs import spec_of


def bodies(task, split, count, seed=0, budget=1, disjoint=True):
    return [body for chunk, _ in draw_split(task, split, count, seed, budget, disjoint) for body in chunk]


SMALL = {
    "hss": {"digits": 3},
    "mul": {"digits": (1, 2), "first_digits": (1, 2)},
    "perm": {"words": 2, "keys": 6},
}


def what_it_gives_away(family, body):
    """Written apart from `Task.problem`, from what each family's answers reveal."""
    if family == "mul":
        return frozenset(body.replace("+", "*").split("*"))
    if family == "perm":
        *words, _, start = body.split()
        return tuple(word[2:] if word == start else word for word in words)
    return body


@pytest.mark.parametrize("family", SMALL)
def test_splits_are_disjoint_across_a_family_and_across_runs(family):
    seen = {split: set() for split in SPLITS}
    for seed, kind in enumerate(FAMILIES[family].tasks.values()):
        task = kind(**SMALL[family])
        for split, count in zip(SPLITS, (600, 70, 70), strict=True):
            drawn = bodies(task, split, count, seed)
            assert len(set(drawn)) == count
            seen[split] |= {what_it_gives_away(family, body) for body in drawn}
    assert not seen["train"] & seen["test"]
    assert not seen["train"] & seen["validation"]
    assert not seen["validation"] & seen["test"]


def test_no_test_answer_of_hss_is_among_the_running_sums_of_training():
    hss, sse = (sized(TASKS[name], "laptop", {}) for name in ("hss", "sse"))
    trained = set(bodies(hss, "train", 8000)) | set(bodies(sse, "train", 8000))
    prefixes = {body[:end] for body in trained for end in range(len(body) + 1)}
    assert not prefixes & set(bodies(hss, "test", 1000))


def test_no_step_of_laptop_mul_is_a_mul_problem():
    mul = sized(TASKS["mul"], "laptop", {})
    operands = [mul.operands(body) for body in set(bodies(mul, "train", 8000))]
    assert {first for first, _ in operands} == set(range(10, 100))
    assert {second for _, second in operands} <= set(range(10, 1000))
    assert mul.space() == 90 * 990
    assert all(re.search(r"\d\d\*", str(mul.steps(f"{a}*{b}"))) is None for a, b in operands)


def test_runs_get_independent_data():
    task = sized(TASKS["pen"], "laptop", {})
    sets = [
        set(bodies(task, "train", 200, seed, budget)) for seed, budget in [(0, 1), (1, 0), (0, 2), (1, 1)]
    ]
    assert len(set.union(*sets)) == 800


DIGESTS = """
import hashlib
from complab.data.splits import draw_split
from complab.tasks.registry import COMPOSITIONS, TASKS, sized

def digest(data):
    return hashlib.sha256(repr(data).encode()).hexdigest()[:16]

data = {name: list(draw_split(sized(kind, "laptop", {}), "train", 50, 3, 50)) for name, kind in TASKS.items()}
published = [name for family in COMPOSITIONS for name in family.tasks]
print("published", digest([data[name] for name in published]))
for name, kind in TASKS.items():
    if name not in published:
        print(name, digest(data[name]))
    if kind.has_steps():
        print(f"{name}-steps", digest([kind.steps(body) for body in data[name][0][0]]))
"""
PINNED = {
    "published": "9e8a03be5fcf4989",
    "pen-steps": "a8d1ea8893e365ca",
    "perm-steps": "bb07ba1579e08a79",
    "hss-steps": "3ff34074ac5051f4",
    "mul-steps": "90bdde0b4871c542",
    "single-lookup": "e08aab2d3be597b0",
    "lookup": "b54a166da2ec0e17",
    "lookup-steps": "eb885bef3600ebec",
    "addition": "aef3523b0a578671",
    "addition-steps": "3ad284f64b7391cd",
    "polynomial": "6e9a778de395296c",
    "polynomial-steps": "ce8b7c2bbbebb491",
    "python": "f02be6246bc7d58c",
    "python-steps": "0439810011e633de",
    "sat": "edb87ce6a3a830ed",
    "sat-steps": "f5cd586f1bb00025",
    "qbf": "77419b03304a3432",
    "qbf-steps": "24e3fa69bd1f1718",
    "puzzle": "29205573ce861e0c",
    "puzzle-steps": "7d82f85a5a3401db",
    "turing": "8a2fb5492e409eb2",
    "turing-steps": "9ac4fd840087fda5",
}


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_data_is_the_same_in_every_process_and_release(hash_seed):
    """If this fails after a change to a generator or to steps, raise that task's `version` as well."""
    environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
    printed = subprocess.check_output([sys.executable, "-c", DIGESTS], env=environment, text=True)
    assert dict(line.split() for line in printed.splitlines()) == PINNED


def test_iid_reports_its_overlap_and_disjoint_has_none():
    settings = {"sizes.digits": 2, "data.test_size": 5, "data.validation_size": 5}
    assert build_data(spec_of(settings, budget=60)).overlap == 0
    spec = spec_of({**settings, "data.split": "iid", "data.test_size": 500}, budget=60)
    task = spec.tasks()[0]
    trained = set(bodies(task, "train", 60, 0, 60, disjoint=False))
    tested = bodies(task, "test", 500, 0, 60, disjoint=False)
    assert len(trained) < 60
    assert build_data(spec).overlap == sum(body in trained for body in tested) / 500 > 0.3


def test_supply_is_checked_to_the_last_problem():
    task = TASKS["hss"](digits=2)
    available = len({body for seed in range(20) for body in bodies(task, "train", 40, seed)})
    check_supply(task, "train", available)
    with pytest.raises(InputError, match=f"only about {available} distinct"):
        check_supply(task, "train", available + 1)
    with pytest.raises(InputError, match="1,000,000,000 are asked for"):
        check_supply(TASKS["hss"](digits=7), "train", 10**9)

"""Fingerprints of runs, and digests of their samples.

A fingerprint holds what the settings cannot show of a run's samples, scoring and model. A user's task or
model may read any file or call any library, and complab's own code may be edited, so they are compared by
what they produce and not by their source.
"""

import hashlib
import json
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from complab.config.named_tests import NamedTest
from complab.config.own_class import has_modes, load_class
from complab.config.run import RunSpec
from complab.config.study import Study
from complab.data.leakage import draw_for
from complab.data.named_tests import subset_digest
from complab.data.run_data import (
    RunData,
    digests_of,
    forget_digests,
    scoring_digest,
    tokenizer_for,
)
from complab.storage.runs import Fingerprint, Result
from complab.sweep.cost import estimate
from complab.tasks.custom import load_family

_ROUNDING = 1e-3
"""The tolerance for a model's fingerprint, as a share of its largest value.

Processors differ in the order of their sums.
"""


def pin_samples(study: Study) -> None:
    """Give the study's sources and named test sets their digests."""
    # A notebook may have reloaded a task or a model since its last sweep.
    forget_digests()
    _probes.cache_clear()

    def pinned(spec: RunSpec) -> RunSpec:
        sources = tuple(
            source.model_copy(update={"digest": digest})
            for source, digest in zip(spec.sources, digests_of(spec), strict=True)
        )
        tests = tuple(_pinned_test(spec, test) for test in spec.tests)
        return spec.changed(
            sources=sources, start_from=spec.start_from and pinned(spec.start_from), tests=tests
        )

    for curve in study.curves:
        curve.template = pinned(curve.template)


def _pinned_test(spec: RunSpec, test: NamedTest) -> NamedTest:
    subsets = (subset.model_copy(update={"digest": subset_digest(spec, subset)}) for subset in test.subsets)
    return test.model_copy(update={"subsets": tuple(subsets)})


def fingerprint(spec: RunSpec, data: RunData | None) -> Fingerprint:
    """A run's fingerprint under today's code. `data` is None for a learner without a network."""
    return Fingerprint(
        samples=_data_digest(spec, data) if data else _text_digest(spec),
        scoring="".join(map(scoring_digest, spec.tasks())),
        model=_behaviour(spec, len(data.tokenizer), int(data.train.lengths.max())) if data else _search(spec),
        made_by=maker_digest(spec),
    )


def _search(spec: RunSpec) -> list[list[float]]:
    """The digest of the composer's code, as numbers. Its searches are quick, so any edit repeats them."""
    if spec.learner != "composer":
        return []
    return [[int(digit, 16) for digit in _complab_source("composer")[:16]]]


def own_classes_digest(spec: RunSpec) -> str:
    """A digest of how a user's model and optimiser behave, for `recipe`. Empty if a run has neither."""
    if not (spec.model.class_ or spec.train.own_optimizer):
        return ""
    rounded = []
    for values in _behaviour(spec, len(tokenizer_for(spec)), estimate(spec).longest):
        largest = max(map(abs, values)) or 1
        rounded.append([f"{largest:.2e}", *(round(100 * value / largest) for value in values)])
    return _digest(rounded)[:6]


@cache
def _probes() -> ModuleType:
    """`training.fingerprint`, with nothing cached from an earlier sweep. torch is slow to import."""
    from complab.training import fingerprint

    fingerprint.forget()
    return fingerprint


def _behaviour(spec: RunSpec, vocabulary: int, longest: int) -> list[list[float]]:
    length = min(spec.model.context, 1 << (longest - 1).bit_length())
    train = spec.resolved_train.model_dump_json()
    return _probes().behaviour(spec.model.model_dump_json(), train, vocabulary, length)


def had_faulty_optimizer(spec: RunSpec, vocabulary: int) -> bool:
    """Whether versions 0.1 and 0.2, which stored no fingerprint, trained or scored this run wrongly.

    They never called an optimiser's `train()` and `eval()`, and they applied weight decay and Muon to weights
    that are exempt from both, or that had no gradient.
    """
    train, own = spec.train, spec.train.own_optimizer
    if own and has_modes(load_class(own.class_)):
        return True
    decays = train.weight_decay or train.optimizer == "muon" or (own and own.args.get("weight_decay"))
    if not (decays and (spec.model.class_ or spec.model.pretrained)):
        return False
    return _probes().has_undecayed_weight(spec.model.model_dump_json(), vocabulary)


def same_model(first: Fingerprint, second: Fingerprint) -> bool:
    return list(map(len, first.model)) == list(map(len, second.model)) and all(
        np.allclose(then, now, rtol=0, atol=_ROUNDING * max(map(abs, then)))
        for then, now in zip(first.model, second.model, strict=True)
    )


def scored_alike(data: RunData, result: Result) -> bool:
    """Whether today's scoring judges a run's stored test outputs as they were judged."""
    test = data.test[0]
    return all(
        test.task.is_right(test.bodies[problem], test.answers[problem], written) == right
        for problem, written, right in result.judged
    )


def maker_digest(spec: RunSpec) -> str:
    """A digest of all the code and data behind a fingerprint, which saves making it again.

    Empty where a user's code takes part, since what that reads is unknown.
    """
    if spec.own_classes or load_family(spec.family).sources:
        return ""
    return _digest([_complab_source(), np.__version__, spec.samples_digest])


@cache
def _complab_source(package: str = "") -> str:
    files = sorted((Path(__file__).parents[1] / package).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _data_digest(spec: RunSpec, data: RunData) -> str:
    """A digest of every token and auxiliary label that a run is trained, validated or tested on."""
    digest = hashlib.sha256(json.dumps(data.tokenizer.pieces).encode())
    if spec.data.relabel:
        digest.update(json.dumps([task.interchangeable() for task in spec.tasks()]).encode())
    scored = [problems.corpus for problems in (*data.validation, *data.test, data.pool) if problems]
    for corpus in (data.train, *scored):
        for array in (corpus.tokens, corpus.lengths, corpus.prompt_lengths, *corpus.labels.values()):
            digest.update(array.data)
    return digest.hexdigest()[:16]


def _text_digest(spec: RunSpec) -> str:
    task = spec.tasks()[0]
    return _digest(
        [*draw_for(spec, task, "train", spec.budget), *draw_for(spec, task, "test", spec.data.test_size)]
    )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]

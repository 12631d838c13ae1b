"""`complab explain`: the error analysis of a finished run, with linear probes of its layers."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

from complab.data.corpus import Problems
from complab.data.leakage import Seen, draw_for
from complab.evaluation import testing
from complab.evaluation.diagnosis import blamed_on_family, examine
from complab.evaluation.findings import Findings, Prediction, Probe
from complab.evaluation.loading import Trained
from complab.evaluation.predictions import predictions_of
from complab.evaluation.probes import probes_of
from complab.tasks.base import Task


def findings_of(
    trained: Trained, sizes: Mapping[str, Any], count: int | None, test: str | None, with_probes: bool
) -> Findings:
    """Analyse errors on the named set `test`, or else on the run's test set, with `sizes` and `count`."""

    def predicted(problems: Problems) -> list[Prediction]:
        return predictions_of(trained.tokenizer, problems, trained.outputs(problems))

    def predict(task: Task, bodies: list[str], answers: list[str]) -> list[Prediction]:
        return predicted(testing.problems_of(trained, task, [(bodies, answers)]))

    seen = testing.seen_by(trained)
    if test is None:
        task, count = testing.task_of(trained, None), count or trained.spec.data.test_size
        tested = testing.sized_problems(trained, task, sizes, count, seen)
    else:
        subsets = [problems for _, problems in testing.named_problems(trained, test, seen)]
        chunks = [(list(own.bodies), list(own.answers)) for own in subsets]
        tested = testing.problems_of(trained, subsets[-1].task, chunks)
    predictions = predicted(tested)
    with blamed_on_family(trained.spec):
        calls = trained.calls(tested.task, predictions)
    # A program's calls are its sub-problems.
    findings = examine(trained.spec, tested.task, predictions, None if calls else predict)
    findings.calls = calls
    findings.test = test
    findings.sizes = tested.task.model_dump(mode="json", include=set(sizes))
    findings.overlap = float(seen.contains(tested.bodies).mean())
    if with_probes and not calls:
        with blamed_on_family(trained.spec):
            findings.probes, findings.why_no_probes = _probes(trained, tested, seen)
    return findings


def _probes(trained: Trained, tested: Problems, seen: Seen) -> tuple[list[Probe], str]:
    """Probes fitted on validation problems and scored on test problems, or the reason for having none."""
    spec, task = trained.spec, tested.task
    if not task.aux_heads:
        return [], f"{task.name} has no auxiliary labels"
    if spec.model.kind.own_tokenizer:
        return [], "a pretrained model's tokens do not line up with the labels"
    count = min(len(tested.bodies), spec.data.validation_size)
    drawn = testing.problems_of(trained, task, draw_for(spec, task, "validation", count, seen))
    # With `data.split: iid`, problems recur between the splits.
    scored = {task.problem(body) for body in tested.bodies}
    sets = []
    for problems, taken in ((drawn, scored), (tested, set())):
        is_seen = seen.contains(problems.bodies)
        fresh = [
            not (old or task.problem(body) in taken)
            for body, old in zip(problems.bodies, is_seen, strict=True)
        ]
        if not any(fresh):
            return [], "the run leaves no problems that are held out both from training and from each other"
        chunk = list(compress(problems.bodies, fresh)), list(compress(problems.answers, fresh))
        sets.append(testing.problems_of(trained, task, [chunk]))
    if probes := probes_of(trained, *sets):
        return probes, ""
    return [], "no token has a label, or no child module of the model returns (batch, time, width)"

"""Error analysis of a program: which call failed, and how many calls are unlike the network's training."""

from collections import defaultdict
from collections.abc import Sequence

from complab.composer.network import Network
from complab.composer.program import Program
from complab.evaluation.diagnosis import reference_answer
from complab.evaluation.findings import Calls, Kind, Prediction, Rate
from complab.tasks.base import Task


def examine_calls(program: Program, network: Network, task: Task, predictions: Sequence[Prediction]) -> Calls:
    failures = defaultdict(list)
    for wrong in (prediction for prediction in predictions if not prediction.right):
        name, *example = _first_failure(program, network, task, wrong)
        failures[name].append(example)
    kinds = []
    for name, examples in failures.items():
        prompt, answer, output = min(examples, key=lambda example: len(example[0]))
        kinds.append(Kind(name=name, count=len(examples), prompt=prompt, answer=answer, output=output))
    outside = calls_outside(program, network, [prediction.body for prediction in predictions])
    return Calls(
        program=str(program),
        failures=sorted(kinds, key=lambda kind: (-kind.count, kind.name)),
        outside={name: Rate.counted(sum(own), len(own)) for name, own in outside.items()},
    )


def _first_failure(program: Program, network: Network, task: Task, wrong: Prediction) -> tuple[str, ...]:
    """What made an answer wrong, with the prompt, the reference answer and the output there."""
    calls = program.calls(wrong.body, network.ask)
    cause = "every call is right, so the program is wrong" if calls else "the program makes no call"
    for number, (name, body, output) in enumerate(calls, 1):
        subtask, call = network.tasks[name], f"call {number}, of {name},"
        answer = reference_answer(subtask, body)
        if output is None:
            return f"{call} cannot be read", subtask.prompt(body), answer or "", ""
        if answer is None:
            cause = "no call is known to be wrong, but some have no reference answer"
        elif not network.is_right(name, body, answer, output):
            return f"{call} is the first wrong one", subtask.prompt(body), answer, output
    return cause, task.prompt(wrong.body), wrong.answer, wrong.written


def calls_outside(program: Program, network: Network, bodies: Sequence[str]) -> dict[str, list[bool]]:
    """For each call that the program makes on `bodies`, by sub-task: whether it is unlike all of training."""
    outside = defaultdict(list)
    for task, body, _ in (call for own in bodies for call in program.calls(own, network.ask)):
        outside[task].append(network.domains[task].is_outside(body))
    return outside

"""Error analysis of a program: which call failed, and how its calls relate to the network's training."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from complab.composer.network import Network
from complab.composer.program import Program
from complab.data.leakage import Seen
from complab.evaluation.diagnosis import reference_answer
from complab.evaluation.findings import Calls, Kind, Prediction, Rate
from complab.tasks.base import Task


class Call(NamedTuple):
    task: str
    is_outside: bool
    """Whether its body is unlike all of the sub-task's training bodies."""
    is_seen: bool
    """Whether the first stage trained on its body, so that recall could answer it."""


def calls_made(program: Program, network: Network, bodies: Sequence[str]) -> list[Call]:
    made = [call for body in bodies for call in program.calls(body, network.ask)]
    seen = Seen.by(network.trained.spec, at_any_size=True).contains([body for _, body, _ in made])
    return [
        Call(task, network.domains[task].is_outside(body), is_seen)
        for (task, body, _), is_seen in zip(made, seen.tolist(), strict=True)
    ]


def examine_calls(
    program: Program, network: Network, task: Task, predictions: Sequence[Prediction], made: Sequence[Call]
) -> Calls:
    failures = defaultdict(list)
    for wrong in (prediction for prediction in predictions if not prediction.right):
        name, *example = _first_failure(program, network, task, wrong)
        failures[name].append(example)
    kinds = []
    for name, examples in failures.items():
        prompt, answer, output = min(examples, key=lambda example: len(example[0]))
        kinds.append(Kind(name=name, count=len(examples), prompt=prompt, answer=answer, output=output))
    by_task = {call.task: [own for own in made if own.task == call.task] for call in dict.fromkeys(made)}
    return Calls(
        program=str(program),
        failures=sorted(kinds, key=lambda kind: (-kind.count, kind.name)),
        outside={
            name: Rate.counted(sum(c.is_outside for c in own), len(own)) for name, own in by_task.items()
        },
        seen={name: Rate.counted(sum(c.is_seen for c in own), len(own)) for name, own in by_task.items()},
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

"""The ways of asking. All but `scratchpad` are those of Thomm et al. 2024."""

from dataclasses import dataclass
from typing import Literal

Working = Literal["none", "hops", "subtasks", "steps"]

ROUNDS = 10
"""The most replies in one chat of the `code` strategy."""

_REASON = "Think it through step by step before you answer."
_RECALL = (
    "First recall three different problems that are related to this one. State each, and solve it. "
    "Then solve the question above."
)
_WORK = "Write out the working in the same way as the examples do."
_PROGRAM = (
    "Solve this with a program. Write it in a block that opens with ```python, put the question's words "
    "into it, and let it print the result. Then stop: I will run it and send you its output. You may send "
    f"up to {ROUNDS - 1} programs. Each runs on its own, with only the standard library. Once you know the "
    "answer, reply without a program."
)


@dataclass(frozen=True)
class Strategy:
    name: str
    shots: int
    describes: bool = False
    working: Working = "none"
    """What the demonstrations show before their answers."""
    request: str = ""
    runs_code: bool = False


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("few-shot", 8),
        Strategy("many-shot", 32),
        Strategy("description", 8, describes=True),
        Strategy("cot", 8, describes=True, request=_REASON),
        Strategy("analogical", 0, describes=True, request=_RECALL),
        Strategy("few-shot-cot", 8, describes=True, working="hops", request=_WORK),
        Strategy("subtask-cot", 8, describes=True, working="subtasks", request=_WORK),
        Strategy("code", 1, describes=True, request=_PROGRAM, runs_code=True),
        Strategy("scratchpad", 8, working="steps", request=_WORK),
    )
}

"""The machine that each climbable task is learned on."""

from complab.climber.machines.base import Machine
from complab.climber.machines.hss import HssMachine, SseMachine
from complab.climber.machines.mul import MulMachine
from complab.climber.machines.pen import PenMachine
from complab.climber.machines.perm import PermMachine
from complab.errors import InputError, excerpt

MACHINES: dict[str, type[Machine]] = {
    **dict.fromkeys(("pe", "pen"), PenMachine),
    **dict.fromkeys(("perm-pe", "pem", "per", "perm"), PermMachine),
    "sse": SseMachine,
    "hss": HssMachine,
    **dict.fromkeys(("dmul", "add", "mul"), MulMachine),
}
CLIMBABLE = tuple(MACHINES)


def machine_for(task_name: str) -> type[Machine]:
    if task_name not in MACHINES:
        raise InputError(
            f"the climber has no primitives for task {excerpt(task_name)}. "
            f"Choose from: {', '.join(CLIMBABLE)}."
        )
    return MACHINES[task_name]

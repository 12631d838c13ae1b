"""The columns that say which curve a row lies on: family, task, role and arm."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace

from complab.errors import excerpt
from complab.tables.cells import Cells
from complab.tables.columns import BASELINE_ARM, COMPOSED, SUBTASK, spelling_key
from complab.tables.delimited import header_key
from complab.tasks.registry import builtin_roles

MAX_NAME_LENGTH = 200

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ROLES = {
    **dict.fromkeys(("subtask", "subtasks", "sub"), SUBTASK),
    **dict.fromkeys(("composed", "composedtask", "composite", "composition", "compositional"), COMPOSED),
    "": "",
}


def complete_names(cells: Cells, composed: Collection[str], default_task: str) -> Cells:
    """The cells with every task, role and family that can be inferred. The others stay empty."""
    families, roles = cells.parse("family", str), cells.parse("role", _parse_role)
    if "task" in cells.columns:
        tasks = cells.parse("task", str)
    elif len(set(roles)) == 1:
        tasks = [family or default_task for family in families]
    else:
        return cells
    # A file that is called add.csv need not hold our task of that name.
    builtin = builtin_roles() if "task" in cells.columns else {}
    known = [builtin.get(task.lower(), ("", "")) for task in tasks]
    if not all(family for family, _ in known) or (composed and not set(composed) <= set(builtin)):
        if composed or len(set(tasks)) == 1 or "task" not in cells.columns:
            roles = [
                role or (SUBTASK if composed and task not in composed else COMPOSED)
                for task, role in zip(tasks, roles, strict=True)
            ]
        wholes = {task for task, role in zip(tasks, roles, strict=True) if role == COMPOSED} or set(composed)
        if not any(families) and all(roles) and (len(wholes) == 1 or len(set(roles)) == 1):
            # Sub-tasks belong to the only composed task. Tasks of one role are each a family of their own.
            families = [*wholes] * len(tasks) if len(wholes) == 1 else tasks
    families = [family or ours for family, (ours, _) in zip(families, known, strict=True)]
    # In a family of the user's own, a task called `add` need not be ours.
    roles = [
        role or (our_role if family.lower() == ours else "")
        for family, role, (ours, our_role) in zip(families, roles, known, strict=True)
    ]
    return replace(cells, columns={**cells.columns, "family": families, "task": tasks, "role": roles})


def read_names(cells: Cells) -> dict[str, list[str]]:
    tasks = cells.parse("task", parse_name)
    if "" in tasks:
        raise cells.error(tasks.index(""), "task", "the cell is empty. Name the task, or remove the row.")
    families, roles = cells.parse("family", parse_name), cells.parse("role", _parse_role)
    arms = _read_arms(cells, families, roles)
    check_spellings(cells, "family", families)
    check_spellings(cells, "task", tasks, families)
    check_spellings(cells, "arm", arms, families)
    first_rows: dict[tuple[str, str], int] = {}
    for row, key in enumerate(zip(families, tasks, strict=True)):
        first = first_rows.setdefault(key, row)
        if roles[row] != roles[first]:
            problem = f"{excerpt(tasks[row])} is {roles[row]!r} here but {roles[first]!r} at"
            raise cells.error(row, "role", f"{problem} {cells.places[first]}. Give it one role in a family.")
    return {"family": families, "task": tasks, "role": roles, "arm": arms}


def parse_name(text: str) -> str:
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"{excerpt(text)} is over {MAX_NAME_LENGTH} characters long. Shorten it")
    if _CONTROL.search(text):
        raise ValueError(f"{excerpt(text)} contains a line break or control character. Remove it")
    return unicodedata.normalize("NFC", text)


def check_spellings(cells: Cells, column: str, names: list[str], scopes: Sequence[str] = ()) -> None:
    """Refuse two spellings of one name, which would split a curve in two without anyone noticing."""
    first_rows: dict[tuple[str, str], int] = {}
    keys = {name: spelling_key(name) for name in set(names)}
    for row, name in enumerate(names):
        first = first_rows.setdefault((scopes[row] if scopes else "", keys[name]), row)
        if names[first] != name:
            raise cells.error(
                row,
                column,
                f"{excerpt(name)} is nearly the same as {excerpt(names[first])} at "
                f"{cells.places[first]}. Spell them alike, or give them clearly different names.",
            )


def _parse_role(text: str) -> str:
    if header_key(text) not in _ROLES:
        raise ValueError(f"{excerpt(text)} is not a role. Write {SUBTASK} or {COMPOSED}")
    return _ROLES[header_key(text)]


def _read_arms(cells: Cells, families: list[str], roles: list[str]) -> list[str]:
    arms = [BASELINE_ARM if arm.lower() == BASELINE_ARM else arm for arm in cells.parse("arm", parse_name)]
    rows = list(zip(families, roles, arms, strict=True))
    named = {(family, role) for family, role, arm in rows if arm and arm != BASELINE_ARM}
    spelled_out = {(family, role) for family, role, arm in rows if arm == BASELINE_ARM}
    unclear = named & spelled_out
    for row, (family, role, arm) in enumerate(rows):
        # If other rows spell out `alone`, an empty cell may mean "as above", as with merged cells.
        if not arm and (family, role) in unclear:
            problem = f"the cell is empty, while other rows say {BASELINE_ARM!r} or another arm."
            raise cells.error(row, "arm", f"{problem} Name the arm in every row, or add --fill arm=alone.")
    return [arm or BASELINE_ARM for arm in arms]

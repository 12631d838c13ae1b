"""The columns that say which curve a row lies on: family, task, role and arm."""

import re
import unicodedata
from collections.abc import Sequence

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


def read_names(cells: Cells) -> dict[str, list[str]]:
    tasks = cells.parse("task", parse_name)
    if "" in tasks:
        raise cells.error(tasks.index(""), "task", "the cell is empty. Name the task, or remove the row.")
    families, roles = cells.parse("family", parse_name), cells.parse("role", _parse_role)
    _fill_builtin(cells, families, tasks, roles)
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


def _fill_builtin(cells: Cells, families: list[str], tasks: list[str], roles: list[str]) -> None:
    if all(families) and all(roles):
        return
    builtin = builtin_roles()
    for row, task in enumerate(tasks):
        family, role = builtin.get(task.lower(), ("", ""))
        families[row] = families[row] or family
        # In a family of the user's own, a task called `add` need not be ours.
        if families[row].lower() == family:
            roles[row] = roles[row] or role
        if not families[row]:
            fix = "Give a composed task and its sub-tasks one family name, in a column 'family'."
            raise cells.error(row, "family", f"no value, and {excerpt(task)} is not a built-in task. {fix}")
        if not roles[row]:
            problem = f"no value, and {excerpt(task)} of {excerpt(families[row])} is not a built-in task."
            raise cells.error(row, "role", f"{problem} Write {SUBTASK} or {COMPOSED} in a column 'role'.")


def _read_arms(cells: Cells, families: list[str], roles: list[str]) -> list[str]:
    arms = [BASELINE_ARM if arm.lower() == BASELINE_ARM else arm for arm in cells.parse("arm", parse_name)]
    rows = list(zip(families, roles, arms, strict=True))
    named = {(family, role) for family, role, arm in rows if arm and arm != BASELINE_ARM}
    spelled_out = {(family, role) for family, role, arm in rows if arm == BASELINE_ARM}
    unclear = named & spelled_out
    for row, (family, role, arm) in enumerate(rows):
        # Whoever writes `alone` in full leaves a cell empty to mean "as above", as merged cells do.
        if not arm and (family, role) in unclear:
            problem = f"the cell is empty, while other rows say {BASELINE_ARM!r} or another arm."
            raise cells.error(row, "arm", f"{problem} Name the arm in every row.")
    return [arm or BASELINE_ARM for arm in arms]

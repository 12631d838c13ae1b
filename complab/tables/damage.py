"""Damage that leaves a results table readable but wrong: merged cells, and numbers split at a comma."""

import re

from complab.errors import excerpt
from complab.tables.cells import Cells
from complab.tables.columns import AXIS_PREFIX, RECIPE


def refuse_merged_cells(cells: Cells) -> None:
    """A spreadsheet saves a merged cell as its value in the first row, and empty cells below.

    A value that is written out in two rows of a task, one under the other, was not merged.
    """
    tasks, arms, recipes = cells.column("task"), cells.column("arm"), cells.column(RECIPE)
    for name, column in cells.columns.items():
        is_axis = name.startswith(AXIS_PREFIX)
        if not (is_axis or name in ("family", "task", "role", "arm", "budget")):
            continue
        for row in range(1, len(column)):
            above = column[row - 1].strip()
            if column[row].strip() or not above:
                continue
            if row > 1 and (column[row - 2].strip(), tasks[row - 2]) == (above, tasks[row - 1]):
                continue
            # An axis need not apply to every task or arm, and a sweep of ours can set it to null.
            is_new_curve = any(cell[row] and cell[row] != cell[row - 1] for cell in (tasks, arms))
            if is_axis and (is_new_curve or recipes[row]):
                continue
            example = "alone" if name == "arm" else "VALUE"
            raise cells.error(
                row,
                name,
                f"the cell is empty, below {excerpt(above)}. If these are merged cells, unmerge them and "
                f"repeat the value in every row. If all empty cells mean one thing, add --fill "
                f"{name}={example}.",
            )


def refuse_split_numbers(columns: dict[str, list[str]], cells: Cells) -> None:
    """Without quotes, `0,95` and `2,000` are two cells each. Where rows leave out their last column,
    they still fit the header. `columns` are in the file's order and under its headers."""
    following = dict(zip(columns, list(columns.values())[1:], strict=False))
    for name, find in (("accuracy", _split_share), ("budget", _split_count)):
        after = following.get(cells.headers.get(name, name))
        if not after or name not in cells.columns:
            continue
        pairs = [(left.strip(), right.strip()) for left, right in zip(cells.column(name), after, strict=True)]
        if (row := find(pairs)) is not None:
            left, right = pairs[row]
            raise cells.error(
                row,
                name,
                f"{excerpt(f'{left},{right}')} looks like one number, split in two cells at an unquoted "
                "decimal comma or thousands separator. Write numbers like 0.95 and 2000, or put them in "
                f"quotes. If they are two, write {left}.0.",
            )


def _split_share(pairs: list[tuple[str, str]]) -> int | None:
    numeric = {row: pair for row, pair in enumerate(pairs) if pair[0] and re.fullmatch(r"\d+%?", pair[1])}
    # If any pair cannot be joined into one accuracy, the next column holds numbers of its own.
    if not all(re.fullmatch(r"0,\d+|1,0+|\d{1,3},\d+%", ",".join(pair)) for pair in numeric.values()):
        return None
    # An accuracy of 0 or 1 is complete without a percent sign, so the sign belongs to the next column.
    is_split = re.compile(r"0,0*[1-9]\d*|(?![01],)\d+,\d+%").fullmatch
    return next((row for row, pair in numeric.items() if is_split(",".join(pair))), None)


def _split_count(pairs: list[tuple[str, str]]) -> int | None:
    # Nothing was split if some budget has four or more digits, or the next cell is a seed such as 001.
    if any(len(left) > 3 or re.fullmatch(r"00[1-9]", right) for left, right in pairs):
        return None
    return next((row for row, (_, right) in enumerate(pairs) if re.fullmatch(r"0\d\d", right)), None)

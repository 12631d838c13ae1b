"""Making sure that a run counts once. A copied row would narrow every interval that it touches."""

from collections.abc import Hashable

import pandas as pd

from complab.errors import InputError, excerpt
from complab.tables.cells import Cells, as_text
from complab.tables.columns import AXIS_PREFIX, COLUMNS, IMPROVING, MIXED_PREFIX, RUN_ID, STATUS, TEST_PREFIX


def drop_repeats(table: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """The table with one row for each run id of a curve. Any other repeat is an error."""
    axes = [name for name in table.columns if name.startswith(AXIS_PREFIX)]
    curves = list(zip(*(as_text(table[name]) for name in ("family", "task", "arm", *axes)), strict=True))
    points = list(zip(table["budget"].tolist(), as_text(table["seed"]), strict=True))
    accuracies, is_finished = table["accuracy"].tolist(), table["accuracy"].notna().tolist()
    run_ids = as_text(table[RUN_ID]) if RUN_ID in table else [""] * len(table)

    kept: dict[Hashable, int] = {}
    for row, run_id in enumerate(run_ids):
        key = (curves[row], run_id) if run_id else row
        first = kept.setdefault(key, row)
        both_finished = is_finished[row] and is_finished[first]
        if points[row] != points[first] or (both_finished and accuracies[row] != accuracies[first]):
            raise cells.error(
                row,
                RUN_ID,
                f"run {excerpt(run_id)} has another budget, seed or accuracy at {cells.places[first]}. "
                "Remove the wrong row, or give each run its own id.",
            )
        if is_finished[row] and not is_finished[first]:
            kept[key] = row

    rows = sorted(kept.values())
    seen: dict[Hashable, int] = {}
    for row in rows:
        # A crashed attempt beside its rerun is no repeat, since only one of them is counted.
        # Without a seed, only its id tells a run from another.
        run = (curves[row], points[row] if points[row][1] else run_ids[row])
        if is_finished[row] and (first := seen.setdefault(run, row)) != row:
            raise _repeat_error(table, cells, first, row)
    return table.iloc[rows].reset_index(drop=True)


def _repeat_error(table: pd.DataFrame, cells: Cells, first: int, row: int) -> InputError:
    run = f"task {excerpt(table['task'][row])}, arm {excerpt(table['arm'][row])}"
    problem = f"{run} and budget {table['budget'][row]} also appear at {cells.places[first]}"
    # A swept setting has few values, where a name or a run time has a new one in every row.
    settings = {
        name: len(set(column))
        for name, column in cells.columns.items()
        if name not in (*COLUMNS, STATUS, IMPROVING, RUN_ID)
        and not name.startswith((AXIS_PREFIX, MIXED_PREFIX, TEST_PREFIX))
        and column[row] != column[first]
    }
    header = min(settings, key=settings.__getitem__, default="HEADER")
    return cells.error(
        row,
        "seed",
        f"{problem}, with the same seed {table['seed'][row]}. If this is one run, remove a row. "
        "If it is a new draw, give it its own seed or add --distinct-runs. If a setting differs, give it "
        f"another arm or make the setting an axis, as in --column {f'{AXIS_PREFIX}{header}={header}'!r}.",
    )

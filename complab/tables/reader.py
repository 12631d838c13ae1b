"""Reading, checking and merging results tables."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML, YAMLError

from complab import columns as c
from complab.errors import InputError, excerpt
from complab.inputs.tabular import check_size, header_key, list_names, match_header, read_rows
from complab.inputs.text import read_text
from complab.tables.cells import ROLES, Cells, as_text, check_spellings, parse_name, parse_word, read_column
from complab.tables.conditions import check_conditions, other_columns
from complab.tables.layout import Layout, arrange
from complab.tables.writer import unguard
from complab.tasks.registry import builtin_roles

_ONE_PER_CURVE = {
    c.RECIPE: "has other settings in one source than in another. "
    "Analyse them apart, or make them arms of one experiment.",
    c.SAMPLES_DIGEST: "gave other samples in one source than in another, so its code or data differed. "
    "Analyse them apart, or run both with the same version of the task.",
}


def read_table(
    source: Path | pd.DataFrame, layout: Layout | None = None, name: str = "the data frame"
) -> pd.DataFrame:
    """The validated table: `complab.columns.COLUMNS`, then the source's other columns.

    `name` is what messages call a DataFrame. `attrs["options"]` lists the layout's options that applied.
    """
    layout = layout or Layout()
    cells = _load(source, layout, name)
    headers = set(map(header_key, cells))
    layout = replace(layout, ignore=[header for header in layout.ignore if header_key(header) in headers])
    if c.VERSION_COLUMN in cells:
        cells.parse(c.VERSION_COLUMN, _check_version)
        cells.text = cells.text.drop(columns=c.VERSION_COLUMN).rename(columns=unguard).map(unguard)
        # Our own tables have a row per run, in our units, even beside a table that has not.
        layout = Layout(layout.columns, layout.fill, layout.ignore, layout.composed)
    cells = arrange(cells, layout)
    if c.RECIPE not in cells:
        _refuse_totals(cells, layout.wide)
    _refuse_merged_cells(cells)
    _complete_names(cells, layout.composed, "task" if isinstance(source, pd.DataFrame) else Path(source).stem)
    table = _validate(cells)
    table.attrs["options"] = layout.options()
    return table


def check_options(layout: Layout, tables: Sequence[pd.DataFrame]) -> None:
    """Refuse an option that `read_table` applied to none of the tables, or left out where it would matter."""
    for option in layout.options():
        if not any(option in table.attrs["options"] for table in tables):
            raise InputError(
                f"{option}: this applies to none of the sources. Drop it. A sweep's folder takes no such "
                "option, and its results.csv only --column, --fill and an --ignore of one of its headers."
            )
    for ours, theirs in layout.columns.items():
        is_other_score = c.is_share(theirs) and theirs != ours
        if is_other_score and any(theirs in table and not table.attrs["options"] for table in tables):
            raise InputError(
                f"--column {ours}={theirs}: a sweep's folder takes no such option, so the sources would be "
                "judged on different scores. Give its results.csv."
            )


def merge_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One table from several that `read_table` gave. A run that is in two of them counts once."""
    if len(tables) == 1:
        return tables[0]
    texts = [pd.DataFrame({name: as_text(table[name]) for name in table}, dtype=object) for table in tables]
    places = [f"source {n}, run {row + 1}" for n, table in enumerate(tables, 1) for row in range(len(table))]
    text = pd.concat(texts, ignore_index=True).fillna("")
    return _validate(Cells("the merged sources", text, places), is_merged=True)


def _load(source: Path | pd.DataFrame, layout: Layout, name: str) -> Cells:
    wanted = [*layout.columns.values(), *c.NAMED, "State", c.VERSION_COLUMN]
    if isinstance(source, pd.DataFrame):
        check_size(name, *source.shape)
        if source.empty:
            raise InputError(f"{name}: there are no rows. Add at least one.")
        levels = [level for level in source.index.names if level and level not in source.columns]
        source = source.reset_index(levels) if levels else source
        positions = match_header(list(map(str, source.columns)), wanted, name)
        columns = {header: as_text(source.iloc[:, position]) for header, position in positions.items()}
        places = [
            f"{name}, row {row}" for row in (source.index if source.index.is_unique else range(len(source)))
        ]
        delimiter = None
    else:
        name, rows = os.fspath(source), read_rows(Path(source), wanted)
        columns = {header: rows[header].tolist() for header in rows.columns}
        places = [f"{name}, {rows.index.name} {row}" for row in rows.index]
        delimiter = rows.attrs.get("delimiter")
        if layout.last and Path(source).name == "metrics.csv":
            hparams = _hyperparameters(Path(source).with_name("hparams.yaml"))
            for header, position in match_header(list(hparams), wanted, name).items():
                columns.setdefault(header, [list(hparams.values())[position]] * len(rows))
    text = pd.DataFrame(
        {header: list(map(str.strip, cells)) for header, cells in columns.items()}, dtype=object
    )
    return Cells(name, text, places, delimiter=delimiter)


def _hyperparameters(path: Path) -> dict[str, str]:
    """The settings that Lightning's CSVLogger saves beside a log. The base loader builds only text."""
    try:
        saved = YAML(typ="base").load(read_text(path, 1)) if path.exists() else {}
        flat = pd.json_normalize(saved or {}).to_dict("list")
    except (YAMLError, NotImplementedError, RecursionError):
        raise InputError(f"{path}: not a YAML mapping of hyperparameters. Correct it, or move it.") from None
    return {str(key): value for key, (value,) in flat.items() if isinstance(value, str)}


def _check_version(text: str) -> None:
    # Rows that someone added by hand have no version.
    if text.removesuffix(".0") not in ("", *map(str, range(c.FORMAT_VERSION + 1))):
        problem = f"the table has format {text[:20]}, and this complab reads up to {c.FORMAT_VERSION}"
        raise ValueError(f"{problem}. Upgrade complab")


def _refuse_totals(cells: Cells, wide: str | None) -> None:
    """Refuse a closing row whose budget is new, and like its accuracy sums up the rows above."""
    rows = pd.DataFrame({name: cells.numbers(name) for name in ("budget", "accuracy")})
    rows = rows[cells[wide] == cells[wide].iloc[-1]] if wide else rows
    for row in rows.index[3:][-5:]:
        above = rows.loc[: row - 1]
        errors = (above.agg(["sum", "mean", "median"]) / rows.loc[row] - 1).abs()
        matches = errors.index[(errors["budget"] < 0.005) & (errors["accuracy"] < 0.02)]
        if len(matches) and rows["budget"][row] not in above["budget"].to_numpy():
            raise InputError(
                f"{cells.places[row]}: the row looks like a total, the {matches[0]} of the rows above. "
                "Remove it. If it is a run, move it to the top."
            )


def _refuse_merged_cells(cells: Cells) -> None:
    """Refuse merged cells, which a spreadsheet saves as a value in the first row and empty cells below."""
    task, arm = cells["task"], cells["arm"]
    for name in ("role", "budget", *c.curve_columns(cells)):
        above = cells[name].shift(fill_value="")
        # A value that is written out in two rows of a task, one under the other, was not merged.
        is_repeated = (above == above.shift()) & (
            task.shift(1, fill_value="") == task.shift(2, fill_value="")
        )
        is_merged = (cells[name] == "") & (above != "") & ~is_repeated
        if name.startswith(c.AXIS_PREFIX):
            # An axis need not apply to every task or arm, and a sweep of ours can set it to null.
            is_merged &= ((task == "") | (task == task.shift())) & ((arm == "") | (arm == arm.shift()))
            is_merged &= cells[c.RECIPE] == ""
        fix = f"If all empty cells mean one thing, add --fill {name}={'alone' if name == 'arm' else 'VALUE'}."
        problem = "the cell is empty. If these are merged cells, repeat the value in every row."
        cells.refuse(is_merged, name, f"{problem} {fix}")


def _complete_names(cells: Cells, composed: Collection[str], default_task: str) -> None:
    """Fill in each task, role and family that follows from the rest, and refuse any other gap."""
    family, role = cells["family"], cells.parse("role", lambda text: parse_word(text, ROLES, "a role"))
    if "task" not in cells and role.nunique() > 1:
        raise InputError(
            f"{cells.source}: no column 'task', although the roles differ. Add --column task=HEADER."
        )
    task = cells["task"] if "task" in cells else family.replace("", default_task)
    cells.refuse(task == "", "task", "the cell is empty. Name the task, or remove a row that is no run.")
    # A file that is called add.csv need not hold our task of that name.
    builtin = builtin_roles() if "task" in cells else {}
    our_family, our_role = (
        task.map(lambda name, at=at: builtin.get(name.lower(), ("", ""))[at]) for at in (0, 1)
    )
    if not all(our_family) or not set(composed) <= set(builtin):
        if composed or task.nunique() == 1 or "task" not in cells:
            is_whole = task.isin(composed) | (not composed)
            role = role.where(role != "", is_whole.map({True: c.COMPOSED, False: c.SUBTASK}))
        wholes = set(task[role == c.COMPOSED]) or set(composed)
        if not any(family) and all(role) and (len(wholes) == 1 or role.nunique() == 1):
            # Sub-tasks belong to the only composed task. Tasks of one role are each a family of their own.
            family = family.replace("", wholes.pop()) if len(wholes) == 1 else task
    family = family.where(family != "", our_family)
    # In a family of the user's own, a task called `add` need not be ours.
    role = role.where((role != "") | (family.str.lower() != our_family), our_role)
    for name, column, fix in (
        ("role", role, "name the composed task with --composed TASK. For N* alone, add --fill role=composed"),
        ("family", family, "say which tasks belong together with --column family=HEADER"),
    ):
        tasks = list_names(list(task[column == ""].unique()))
        cells.refuse(column == "", name, f"no {name} for {tasks}. Fill it in, or {fix}.")
    cells.text = cells.text.assign(family=family, task=task, role=role)


def _validate(cells: Cells, is_merged: bool = False) -> pd.DataFrame:
    axes: dict[str, str] = {}
    for name in c.curve_columns(cells):
        if (other := axes.setdefault(c.spelling_key(name), name)) != name:
            raise InputError(f"{cells.source}: {name!r} and {other!r} are nearly one axis. Spell them alike.")
    columns = _read_names(cells)
    columns |= {
        name: read_column(cells, name) for name in dict.fromkeys([*c.COLUMNS, *cells]) if name not in columns
    }
    table = pd.DataFrame(columns)
    curve = table.groupby(c.curve_columns(table.columns), dropna=False).ngroup()
    # Before repeats are dropped: runs on different samples can have the same id.
    for name, problem in _ONE_PER_CURVE.items():
        hashes = cells[name][cells[name] != ""]
        for row in hashes.index[hashes != hashes.groupby(curve).transform("first")][:1]:
            raise InputError(f"task {table['task'][row]} in arm {table['arm'][row]} {problem}")
    table = _drop_repeats(table, curve, cells).reset_index(drop=True)
    table.attrs["warnings"] = check_conditions(table, cells.source, is_merged)
    return table


def _read_names(cells: Cells) -> dict[str, pd.Series]:
    family, task, role, arm = (cells.parse(name, parse_name) for name in ("family", "task", "role", "arm"))
    arm = arm.mask(arm.str.lower() == c.BASELINE_ARM, c.BASELINE_ARM)
    # If other rows spell out `alone` and another arm, an empty cell may mean "as above".
    has_alone, has_other = (
        rows.groupby([family, role]).transform("any")
        for rows in (arm == c.BASELINE_ARM, ~arm.isin([c.BASELINE_ARM, ""]))
    )
    fix = "Name the arm in every row, or add --fill arm=alone."
    cells.refuse((arm == "") & has_alone & has_other, "arm", f"the cell is empty, among several arms. {fix}")
    arm = arm.replace("", c.BASELINE_ARM)
    check_spellings(cells, "family", family)
    check_spellings(cells, "task", task, family)
    check_spellings(cells, "arm", arm, family)
    is_other = role != role.groupby([family, task]).transform("first")
    cells.refuse(is_other, "role", "the task has another role in an earlier row. Give it one in a family.")
    return {"family": family, "task": task, "role": role, "arm": arm}


def _drop_repeats(table: pd.DataFrame, curve: pd.Series, cells: Cells) -> pd.DataFrame:
    """Keep one row for each run id of a curve. Any other repeat is an error: it would narrow intervals."""
    runs = table[["budget", "seed", "accuracy"]].assign(curve=curve, id=cells[c.RUN_ID])
    named = runs[runs["id"] != ""]
    by_id = named.groupby(["curve", "id"])
    for row in named.index[(by_id[["budget", "seed", "accuracy"]].transform("nunique") > 1).any(axis=1)][-1:]:
        raise cells.error(
            row,
            c.RUN_ID,
            f"run {excerpt(runs['id'][row])} has another budget, seed or accuracy in an earlier row. If the "
            "table is a log with a row per epoch or step, add --last COLUMN. Else remove the wrong row.",
        )
    finished_first = named.loc[named["accuracy"].isna().sort_values(kind="stable").index]
    runs = runs.drop(finished_first.index[finished_first.duplicated(["curve", "id"])])
    # A crashed attempt beside its rerun is no repeat. Without a seed, ids tell runs apart.
    seeded = runs.dropna()
    point = seeded.groupby(["curve", "budget", "seed"]).ngroup()
    for row in point.index[point.duplicated()][:1]:
        first = (point == point[row]).idxmax()
        # Those with the fewest values first, since a setting has few, and a name or a loss many.
        differing = [name for name in other_columns(table) if cells[name][row] != cells[name][first]]
        differing.sort(key=lambda name: cells[name].nunique())
        runs_fix = "add --distinct-runs" if "seed" in cells else "add --column seed=HEADER or --distinct-runs"
        fix = "If it is a copy, remove it."
        if differing:
            fix = (
                f"The rows differ in {list_names(differing)}. If the table is a log with a row per epoch or "
                "step, name that column with --last HEADER. If a setting differs, add --column arm=HEADER or "
                "--column axis.NAME=HEADER."
            )
        fix += f" Only if they are independent runs of the same settings, {runs_fix}."
        same = "curve, budget and seed" if "seed" in cells else "curve and budget, and no seed,"
        raise InputError(
            f"{cells.places[row]}: a run with the same {same} is at {cells.places[first]}. {fix}"
        )
    return table.loc[runs.index]

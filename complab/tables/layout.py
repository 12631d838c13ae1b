"""From anyone's table to a row per run under our column names, as the user's options describe it."""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pandas as pd

from complab import columns as c
from complab.errors import InputError, excerpt, suggest
from complab.inputs.tabular import check_size, header_key, list_names
from complab.tables.cells import NO_VALUE, Cells, parse_number


@dataclass
class Layout:
    """What a user says about a table, so that it need not be edited. See `complab.analyze`."""

    columns: Mapping[str, str] = field(default_factory=dict)
    fill: Mapping[str, str] = field(default_factory=dict)
    ignore: Collection[str] = ()
    composed: Collection[str] = ()
    percent: bool = False
    distinct_runs: bool = False
    last: str | None = None
    wide: str | None = None
    total: int | None = None

    def __post_init__(self) -> None:
        self.columns, self.fill = _by_our_names(self.columns, "--column"), _by_our_names(self.fill, "--fill")
        if self.wide not in (None, "arm", "seed"):
            raise InputError(f"--wide {self.wide}: say what the accuracy columns stand for, arm or seed.")
        if self.total is not None and not 0 < self.total < 2**53:
            raise InputError(f"--total {self.total}: give the number of samples that budgets are shares of.")
        used = set(map(header_key, self.columns.values()))
        for header in self.ignore:
            if header_key(header) in used:
                raise InputError(f"--ignore {header}: another option reads that column. Drop one of the two.")

    def options(self) -> list[str]:
        """The options that were given, but for `--composed`, which is checked against any source."""
        flags = {"column": self.columns, "fill": self.fill, "percent": self.percent, "total": self.total}
        flags |= {"distinct-runs": self.distinct_runs, "last": self.last, "wide": self.wide}
        return [
            *(f"--{flag}" for flag in flags if flags[flag]),
            *(f"--ignore {name}" for name in self.ignore),
        ]


def arrange(cells: Cells, layout: Layout) -> Cells:
    """Apply the layout. The result has the columns `budget` and `accuracy`."""
    found = {header_key(name): name for name in cells}
    last = layout.last and found.get(header_key(layout.last), layout.last)
    ignored = {found.get(header_key(name)) for name in layout.ignore}
    headers = {ours: found.get(header_key(theirs), theirs) for ours, theirs in layout.columns.items()}
    if cells.delimiter == ",":
        _refuse_split_numbers(cells, headers)
    cells = replace(cells, text=cells.text.drop(columns=[name for name in cells if name in ignored - {last}]))
    headers = _implied_headers(cells, headers, bool(layout.wide)) | headers
    required = ["budget"] if layout.wide else ["budget", "accuracy"]
    needed = {name: name for name in required if name not in layout.fill} | headers
    _refuse_absent(cells, needed | {"--last": last} if last else needed)
    if last == headers.get("accuracy", "accuracy"):
        raise InputError(
            f"--last {last}: that would pick each run's best test score. Name the epoch or step."
        )
    cells = replace(_rename(cells, headers, last), percent=layout.percent, total=layout.total)
    supply = {c.SUPPLY: str(layout.total)} if layout.total else {}
    for name, value in {**supply, **layout.fill}.items():
        cells.text[name] = cells[name].replace("", value)
    if layout.wide:
        cells = _melt(cells, layout.wide, last)
    if last:
        cells = _last_rows(cells, last)
        if last in ignored:
            del cells.text[last]
    if layout.distinct_runs:
        # The ids hash the table, so that they differ between sources, and a source given twice counts once.
        digest = hashlib.sha256(repr(cells.text.to_dict("list")).encode()).hexdigest()[:8]
        ids = [cell or f"{digest}-{row}" for row, cell in enumerate(cells[c.RUN_ID], start=1)]
        cells.text = cells.text.rename(columns={"seed": "original seed"}).assign(run_id=ids)
    return cells


def _by_our_names(mapping: Mapping[str, object], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in mapping.items():
        if (ours := _our_name(str(key))) is None:
            fix = suggest(str(key), [*c.NAMED, *(f"{prefix}NAME" for prefix in c.PREFIXES)])
            raise InputError(f"{flag} {key}={value}: our name comes first, and {key!r} is not one. {fix}")
        if value is None or not header_key(str(value)):
            raise InputError(f"{flag} {key}=: something must follow the `=`, as in {flag} task=name.")
        if found.setdefault(ours, str(value).strip()) != str(value).strip():
            raise InputError(f"{flag} gives {ours} twice, as {found[ours]} and as {value}. Keep one.")
    return found


_BY_KEY = {header_key(name): name for name in c.NAMED}


def _our_name(header: str) -> str | None:
    start, _, rest = header.partition(".")
    prefix = next((prefix for prefix in c.PREFIXES if header_key(prefix) == f"{header_key(start)}."), None)
    return prefix + rest.strip() if prefix and rest.strip() else _BY_KEY.get(header_key(header))


def _implied_headers(cells: Cells, headers: Mapping[str, str], is_wide: bool) -> dict[str, str]:
    """Other people's names for our columns, where they can mean nothing else."""
    implied = {c.STATUS: "State"} if "State" in cells else {}
    for name in cells:
        if "%" in name and (ours := _our_name(re.sub(r"[(\[]?%[)\]]?", "", name))):
            implied[ours] = name
        is_id = not is_wide and (name.lower() == "id" or (name == "Name" and "State" in cells))
        if is_id and "seed" not in (*cells, *headers) and cells[name].is_unique and all(cells[name]):
            implied[c.RUN_ID] = name
    return {
        ours: name for ours, name in implied.items() if ours not in cells and name not in headers.values()
    }


def _refuse_absent(cells: Cells, needed: Mapping[str, str]) -> None:
    """Refuse a table that lacks a column, and list its headers. A guess could pick the training accuracy."""
    fixes = {
        "accuracy": "the test accuracy with --column accuracy=HEADER, or add --wide arm or --wide seed",
        "budget": "the number of training samples with --column budget=HEADER, or add --fill budget=N",
        "--last": "the epoch or step with --last HEADER",
    }
    others = list_names([name for name in cells if name not in ("seed", *needed.values())], 40)
    problems = [
        f"{cells.source}: no column {theirs!r}. Name the one that holds "
        f"{fixes.get(ours, f'it with --column {ours}=HEADER')}. The candidates are: {others or 'none'}."
        for ours, theirs in needed.items()
        if theirs not in cells
    ]
    if problems:
        raise InputError("\n".join(problems))


def _refuse_split_numbers(cells: Cells, headers: Mapping[str, str]) -> None:
    """Refuse a CSV whose last column is filled just where an unquoted `0,95` or `2,000` would spill over."""
    following = dict(pairwise(cells))
    *_, final = cells
    is_spilled = cells[final].str.fullmatch(r"[\d.]+%?")
    if is_spilled.all() and (_our_name(final) or final in headers.values()):
        return
    for name, number in (("accuracy", r"0,\d+%?|1,0+|\d\d,\d\d?%?"), ("budget", r"\d{1,3},\d{3}")):
        if (header := headers.get(name, name)) in following:
            joined = cells[header] + "," + cells[following[header]]
            # Where every row is full, `45,10` or `100,500` are more likely two numbers.
            is_odd = not is_spilled.all() or joined.str.fullmatch(r"0,0*[1-9]\d*|\d+,0\d\d|.*%").any()
            if is_odd and joined.str.fullmatch(number).equals(is_spilled):
                cells.refuse(
                    is_spilled,
                    header,
                    "{cell} and the next cell look like one number with a decimal comma or thousands "
                    "separator. Write numbers like 0.95 and 2000. If they are two, add .0 to this one.",
                )


def _rename(cells: Cells, headers: dict[str, str], last: str | None) -> Cells:
    columns = {ours: cells[theirs] for ours, theirs in headers.items()}
    for theirs, column in cells.text.items():
        # `--column axis.size=budget` must not take the budget away.
        is_needed = theirs in ("task", "budget", "accuracy", last) and theirs not in headers
        if theirs in headers.values() and not is_needed:
            continue
        name = _our_name(str(theirs)) or str(theirs)
        # These describe the column `accuracy` that was there, not the one that takes its place.
        is_stale = name.startswith("accuracy_at") and "accuracy" in cells and "accuracy" in headers
        columns[f"original {theirs}" if name in columns or is_stale else name] = column
    return replace(cells, text=pd.DataFrame(columns, dtype=object), headers=headers)


def _melt(cells: Cells, kind: str, last: str | None) -> Cells:
    """A wide table in long form: a run for each filled cell of the numeric columns that are not ours."""
    wide = [name for name in cells if not _our_name(name) and name != last]
    # `0.3*` and `0.3 +- 0.1` count, so that such a column is refused and not lost.
    wide = [name for name in wide if cells[name].str.match(r"\.?\d|nan$", case=False).any()]
    if not wide or kind in cells or "accuracy" in cells:
        raise InputError(
            f"{cells.source}: --wide {kind} needs a column of accuracies for each {kind}, and no column "
            f"{kind!r} or 'accuracy'. Drop --wide, or --ignore that column."
        )
    # A mean or a setting beside the seeds must not pass for one more run.
    if kind == "seed" and len({re.sub(r"\d+", "0", name) for name in wide}) > 1:
        raise InputError(
            f"{cells.source}: --wide seed needs headers that differ only in a number, such as seed0 and "
            f"seed1, but these are {list_names(wide)}. Use --ignore for those that are no seeds."
        )
    text = cells.text.melt(
        [name for name in cells if name not in wide], wide, kind, "accuracy", ignore_index=False
    )
    text = text[~text["accuracy"].str.lower().isin(NO_VALUE - {"nan"})]
    check_size(cells.source, *text.shape)
    places = [
        f"{cells.places[row]}, under {excerpt(name)}"
        for row, name in zip(text.index, text[kind], strict=True)
    ]
    if kind == "seed":
        # The seed is the number in which the headers differ, as in `seed0/top1`.
        numbers = pd.DataFrame({name: re.findall(r"\d+", name) or ["0"] for name in wide})
        position = numbers.nunique(axis="columns").idxmax()
        text[kind] = text[kind].map(numbers.T[position])
    headers = cells.headers | ({"accuracy": "accuracy (%)"} if all("%" in name for name in wide) else {})
    return replace(cells, text=text.reset_index(drop=True), places=places, headers=headers)


def _last_rows(cells: Cells, last: str) -> Cells:
    """A row for each run of a log, with the latest value of each column, since loggers write sparse rows."""
    for name in ("budget", "seed"):
        if len(logged := set(cells[name]) - {""}) == 1:
            cells.text[name] = logged.pop()
    has_score = (cells.text[[name for name in cells if c.is_share(name)]] != "").any(axis="columns")
    if not has_score.any():
        raise InputError(f"{cells.source}: no row has an accuracy. Give the log of a run that was evaluated.")
    cells = replace(cells, text=cells.text[has_score | (cells["budget"] != "")])
    mark = cells.decimal_mark(last)
    time = cells.parse(last, lambda text: float(parse_number(text, mark)) if text else None, float)
    # Some loggers write 100 in one row and 100.0 in the next.
    keys = [cells[name].str.removesuffix(".0") for name in ("budget", "seed")]
    keys += [cells[name] for name in (*c.curve_columns(cells), c.RUN_ID)]
    run = time.groupby(keys).ngroup()
    _refuse_mixed_runs(cells, last, run[cells["accuracy"] != ""], time[cells["accuracy"] != ""])
    order = time.sort_values(kind="stable", na_position="first").index
    text = cells.text.loc[order]
    latest = text.mask(text == "").groupby(run).last().fillna("")
    # Messages then name the row of the accuracy.
    scored_last = (text["accuracy"] != "").sort_values(kind="stable").index
    latest.index = pd.Index(scored_last.to_series().groupby(run).last().tolist())
    return replace(cells, text=latest.sort_index())


def _refuse_mixed_runs(cells: Cells, last: str, run: pd.Series, time: pd.Series) -> None:
    """Refuse a log in which what seems one run is several, all but one of which would be lost."""
    text, others = cells.text.loc[run.index], [name for name in cells if name not in (last, "accuracy")]
    fix = "Use --column to make that the seed, run_id, arm or an axis.NAME"
    cells.refuse(time.isna() & run.duplicated(keep=False), last, "no value beside an accuracy. Give one.")
    # A counter has each value once in a run. A validation score need only have one best row.
    rivals = time.notna() if (time % 1 == 0).all() else time == time.groupby(run).transform("max")
    scores = pd.DataFrame({"run": run, "time": time, "accuracy": text["accuracy"]})[rivals].drop_duplicates()
    for row in scores.index[scores.duplicated(["run", "time"])][:1]:
        tied = text[(run == run[row]) & (time == time[row])]
        differing = list_names([name for name in others if tied[name].nunique() > 1]) or "nothing else"
        problem = f"the run has another accuracy at this value, at {cells.places[tied.index[0]]}"
        raise cells.error(
            row, last, f"{problem}. The rows differ in {differing}. {fix}, or give --last a finer counter."
        )
    for name in others:
        spans = time.groupby([run, text[name]]).agg(["min", "max"]).groupby(level=0)
        interleaved = spans["min"].max() < spans["max"].min()
        if (several := spans.size() > 1).any() and interleaved[several].all() and not _our_name(name):
            raise InputError(
                f"{cells.source}: each value of {name!r} has a log of its own. {fix}, or --ignore it."
            )

"""The public functions: the commands' jobs, from Python."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from complab.columns import COMPOSED, SWEEP_CONSTANT, SWEEP_TARGET, TEST_PREFIX
from complab.config.document import load_document, plain
from complab.config.objects import with_references
from complab.errors import InputError, excerpt, suggest
from complab.files import check_free, make_folder
from complab.inputs.fields import parse_count, validated
from complab.inputs.user_code import import_path
from complab.report.explanations import EXPLANATION_FILES, Explanation
from complab.report.notebook import Analysis
from complab.report.outputs import REPORT_FILES, RESULTS, VERDICTS, write_outputs
from complab.stats.analysis import analyze_table, named_sets
from complab.sweep.executors.resources import Resources
from complab.sweep.executors.slurm import check_can_submit
from complab.sweep.folder import Manifest, SweepFolder
from complab.sweep.launch import SweepOutcome, opened, read_accounts, run_sweep
from complab.sweep.plan import Plan, make_plan
from complab.sweep.preview import preview_of
from complab.tables.layout import Layout
from complab.tables.reader import check_options, merge_tables, read_table
from complab.tasks.base import Family
from complab.tracking.client import require_key
from complab.tracking.projects import PREFIX, Project, read_project
from complab.tracking.sync import log_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from complab.evaluation.loading import Trained
    from complab.report.figures.layout import Sheet

PathLike = str | os.PathLike[str]
TableSource = PathLike | pd.DataFrame


def run(
    experiment: PathLike | Mapping[str, Any] | Family,
    out: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Analysis:
    """Train an experiment's missing runs, write its table, verdicts and report, and return its analysis.

    `experiment` is a file, a bundled experiment's name, a dict that may hold classes, or a family.
    `out` is the sweep's folder, by default `sweeps/NAME`. `settings` is `--set`, as in
    `{"train.steps": 500}`. `quiet` hides the progress.

    `flags` are those of `complab run` but `--dry-run` and `--json`, as in `workers=4`. A failed
    run is a row with the status `failed` and a warning, not an exception. With `detach=True` the analysis
    is of the runs finished so far.
    """
    plan, folder = prepare(experiment, out, settings or {}, flags)
    return carry_out(plan, folder, Console(stderr=True, quiet=quiet))[0] or analyze(folder)


def dry_run(
    experiment: PathLike | Mapping[str, Any] | Family,
    out: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Make every check of `run`, and return what `complab run --dry-run --json` prints.

    That includes `runs`, `finished`, `tokens`, `flops`, and `seconds` with `low` and `high` or else
    `why_not_timed`. Only `seconds` leaves out finished runs.
    """
    plan, folder = prepare(experiment, out, settings or {}, flags)
    return preview_of(plan, SweepFolder(folder)).to_json()


def prepare(
    experiment: PathLike | Mapping[str, Any] | Family,
    out: PathLike | None,
    settings: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> tuple[Plan, Path]:
    """Check an experiment and its flags, and return its plan and its sweep's folder."""
    experiment = {"family": experiment} if isinstance(experiment, Family) else experiment
    document = load_document({} if isinstance(experiment, Mapping) else Path(experiment))
    folder = Path("sweeps", document.name) if out is None else Path(out)
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(
            f"{folder}: cannot write to this folder (a file is in the way). Choose another `--out`."
        )
    if isinstance(experiment, Mapping):
        document = load_document(with_references(experiment, folder / "code"))
    if settings:
        # A mistake may lie in the file or in the settings.
        document = dataclasses.replace(document, source=f"{document.source} (with --set)")
        document = document.with_settings(plain(with_references(settings, folder / "code"), document.source))
    return make_plan(document, validated(Resources, flags, "flags")), folder


def carry_out(plan: Plan, out: Path, console: Console) -> tuple[Analysis | None, SweepOutcome]:
    """Run the sweep and analyse it. The analysis is None if runs are still training on a cluster."""
    check_free(out / name for name in (RESULTS, VERDICTS, *REPORT_FILES))
    tracking = plan.tracking
    if tracking and tracking.mode == "online":
        require_key("--wandb online", ", or use `--wandb offline`")
    if plan.allocation.resources.executor == "slurm":
        check_can_submit(out)
    with opened(out) as folder:
        outcome = run_sweep(plan, folder, console)
        if outcome.in_flight:
            return None, outcome
        analysis = analyze(out, out=out)
        if tracking and (problem := log_summary(out, tracking, import_path())):
            console.print(Text(problem, "yellow"), soft_wrap=True)
        return analysis, outcome


def analyze(
    source: TableSource | Sequence[TableSource],
    out: PathLike | None = None,
    *,
    target: float | None = None,
    constant: int | None = None,
    test: str | None = None,
    columns: Mapping[str, str] | None = None,
    fill: Mapping[str, object] | None = None,
    ignore: str | Collection[str] = (),
    composed: str | Collection[str] = (),
    percent: bool = False,
    distinct_runs: bool = False,
    last: str | None = None,
    wide: str | None = None,
    total: int | str | None = None,
) -> Analysis:
    """Requirements and verdicts from sweep folders, tables, DataFrames or `wandb:ENTITY/PROJECT`.

    With `out` it also writes a report.
    `target` and `constant` default to those of the sweeps, or else to 0.95 and 10.
    With `test`, the analysis is of that named test set.

    The other arguments describe tables that complab did not write. `columns` maps complab's column names to
    a table's own, and `fill` to a value for a column that it lacks. `ignore` has headers to leave out, and
    `composed` the composed tasks. With `percent` accuracies run to 100, and with `distinct_runs` no row is a
    copy.
    `last` names the epoch or step column of a log. With `wide` ("arm" or "seed") each arm or seed has a
    column of accuracies. With `total`, budgets are shares of that many samples.
    """
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else list(source)
    if not sources:
        raise InputError("there is nothing to analyse. Give a sweep folder or a table.")
    layout = Layout(
        _by_column("columns", columns),
        _by_column("fill", fill),
        _names("ignore", ignore),
        _names("composed", composed),
        percent,
        distinct_runs,
        last,
        wide,
        None if total is None else _count("total", total),
    )
    tables, paths, sweeps = [], [], list[tuple[SweepFolder, Manifest]]()
    projects, notes = list[Project](), list[str]()
    for item in sources:
        if isinstance(item, pd.DataFrame):
            tables.append(read_table(item, layout))
        elif isinstance(item, str) and item.startswith(PREFIX):
            projects.append(read_project(item, layout))
            tables.append(projects[-1].table)
        elif Path(item).is_dir():
            folder, manifest, warnings = SweepFolder(Path(item)).to_analyze()
            sweeps.append((folder, manifest))
            notes += warnings
            tables.append(read_table(folder.table(manifest)))
        else:
            if Path(item).suffix.lower() in (".yaml", ".yml", ".html") or Path(item).name == VERDICTS:
                raise InputError(f"{item}: not a results table. Give a sweep's folder, or its results.csv.")
            paths.append(Path(item))
            tables.append(read_table(Path(item), layout))
    check_options(layout, tables)
    manifests = [manifest for _, manifest in sweeps]
    stored: list[Manifest | Project] = [*manifests, *projects]
    targets = [each.target for each in stored if each.target] + _values_of(SWEEP_TARGET, tables)
    constants = [each.constant for each in stored if each.constant] + _values_of(SWEEP_CONSTANT, tables)
    target, constant = _agreed("target", target, targets, 0.95), _agreed("constant", constant, constants, 10)
    if isinstance(target, str) or isinstance(constant, str) or not 0 < target <= 1 <= constant:
        raise InputError(
            "`target` is a share above 0 and up to 1, such as 0.95, and `constant` is at least 1."
        )
    table = merge_tables(tables)
    for task in set(layout.composed) - set(table["task"][table["role"] == COMPOSED]):
        tasks = table["task"].unique()
        fix = "Give it that role in the table." if task in tasks else suggest(task, tasks[:20])
        raise InputError(f"--composed {task}: there is no such composed task. {fix}")
    if test is not None and test not in (known := named_sets(table)):
        fix = suggest(str(test), known) if known else "Add `tests` to the experiment, and run it again."
        raise InputError(f"--test {test}: no run has an accuracy in a column `{TEST_PREFIX}{test}`. {fix}")
    if out is not None:
        make_folder(Path(out))
    found = analyze_table(table, target, constant)
    details = tuple(folder.detail(manifest) for folder, manifest in sweeps)
    if test is not None:
        # What a run's folder adds, such as its wrong answers, is about the usual test set.
        found, details = found.tests[test], tuple(dataclasses.replace(each, runs={}) for each in details)
    notes += table.attrs["warnings"]
    analysis = Analysis.of(dataclasses.replace(found, warnings=(*notes, *found.warnings)), details)
    if out is not None:
        accounts = [line for folder, _ in sweeps for line in read_accounts(folder)]
        write_outputs(analysis, Path(out), details, paths, table, accounts)
    return analysis


def figure(
    analysis: Analysis,
    name: str,
    families: Collection[str] | None = None,
    *,
    arms: Collection[str] | None = None,
    ax: "Axes | Sequence[Axes] | None" = None,
    style: "Sheet | Sequence[Sheet] | None" = None,
) -> "Figure":
    """A figure of the report, to restyle and save, for `families` and `arms`, or else for all.

    `name` is `sample-efficiency`, `requirements`, `scaling`, `sizes` or `memorisation`, or for an analysis of
    sweep folders also `learning-curves` or `context`. Lines are labelled with their arm or run.

    `style` is a matplotlib style's name or file, a dict of rcParams or a list of these, and is laid over the
    report's look. With "current", the rcParams in force are used instead, both now and when saving.

    With `ax`, an Axes for each panel, it is drawn there, by default in the "current" style.
    """
    from complab.report import figures  # seaborn is slow to import
    from complab.report.figures.layout import CURRENT, read_style

    if not isinstance(analysis, Analysis):
        raise InputError(f"`figure` takes what `analyze` or `run` returns, not {excerpt(analysis)}.")
    if name not in figures.NEEDS:
        raise InputError(f"there is no figure {excerpt(name)}. {suggest(name, figures.NEEDS)}")
    sheets = read_style(CURRENT if style is None and ax is not None else style)
    drawn = figures.draw(name, analysis, analysis.sweeps, families, sheets, arms, ax)
    if not drawn.axes:
        raise InputError(f"there is nothing to draw: the {name} figure needs {figures.NEEDS[name]}.")
    return drawn


def explain(
    run: PathLike,
    out: PathLike | None = None,
    *,
    sizes: Mapping[str, Any] | None = None,
    count: int | None = None,
    test: str | None = None,
    probes: bool = True,
) -> Explanation:
    """Where a finished run's model goes wrong, on `count` test problems with `sizes` changed, or on `test`.

    With `out` it also writes the figure and JSON. `probes=False` leaves out the linear probes, the slow part.
    """
    from complab.loading import load  # torch is slow to import

    if not (count is None or (isinstance(count, int) and count > 0)):
        raise InputError(f"`count` is a number of problems, at least 1, not {excerpt(count)}.")
    if not isinstance(sizes, Mapping | None):
        raise InputError(f'`sizes` is a dict, such as {{"hops": 3}}, not {excerpt(sizes)}.')
    return explain_trained(load(run), None if out is None else Path(out), sizes or {}, count, test, probes)


def explain_trained(
    trained: "Trained",
    out: Path | None,
    sizes: Mapping[str, Any],
    count: int | None,
    test: str | None,
    probes: bool,
) -> Explanation:
    """`explain` for a model that is already loaded."""
    from complab.evaluation.explaining import findings_of

    if test is not None and (sizes or count):
        raise InputError("--test: the set fixes the problems. Leave out the sizes and the count.")
    if out is not None:
        check_free(out / name for name in EXPLANATION_FILES)
        make_folder(out)
    explanation = Explanation(**dict(findings_of(trained, sizes, count, test, probes)))
    if out is not None:
        explanation.write(out)
    return explanation


def _by_column(keyword: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f'`{keyword}` must be a dict by our column names, such as {{"task": "name"}}.')
    return given or {}


def _names(keyword: str, given: Any) -> list[str]:
    if not isinstance(given, Collection):
        raise InputError(f"`{keyword}` must be a name or a list of names, not {excerpt(given)}.")
    return [given] if isinstance(given, str) else [str(name) for name in given]


def _count(keyword: str, given: object) -> int:
    try:
        return parse_count(given)
    except ValueError as error:
        raise InputError(f"--{keyword}: {error}.") from None


def _values_of(column: str, tables: list[pd.DataFrame]) -> list[Any]:
    return [value for table in tables if column in table for value in table[column].dropna().tolist()]


def _agreed(name: str, given: Any, stored: list[Any], default: Any) -> Any:
    """A threshold as given, or else the one that all sources have stored, or else its default."""
    stored = list(dict.fromkeys(stored))
    if given is None and len(stored) > 1:
        raise InputError(
            f"the sweeps differ in `{name}` ({', '.join(map(str, stored))}). Choose one with `--{name}`."
        )
    return given if given is not None else next(iter(stored), default)

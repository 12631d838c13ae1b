"""The commands about a trained model: `complab eval`, `explain` and `export`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from complab.cli.common import count_of, emit, sizes_of
from complab.cli.tasks import Sizes
from complab.errors import InputError

if TYPE_CHECKING:
    from complab.evaluation.loading import Trained

SOLVED_FROM = 0.95

RunArgument = Annotated[Path, typer.Argument(help="A run's folder: `runs/RUN_ID` in a sweep's.")]
TestOption = Annotated[str | None, typer.Option(metavar="NAME", help="One of the run's named test sets.")]


def evaluate(
    run: RunArgument,
    sizes: Sizes = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="SIZE=A,B,...", help="A row for each value, as in `hops=1,2,3`."),
    ] = None,
    test: TestOption = None,
    file: Annotated[Path | None, typer.Option(help="A data file of prompts and answers to test on.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=HEADER", help="The file's name for a column, as in `prompt=question`."),
    ] = None,
    pattern: Annotated[
        str | None, typer.Option(help="The form of a text file's samples, as in `{prompt}={answer}`.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="Another of the tasks that the run was trained on.")
    ] = None,
    count: Annotated[
        str | None,
        typer.Option("-n", "--count", metavar="N", help="Problems per row; the run's test size by default."),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, help="A token budget: an output that needs more is unfinished, and wrong."),
    ] = None,
    context: Annotated[int | None, typer.Option(min=2, help="Allow a longer context than the run's.")] = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every output here, as JSON Lines.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Test a trained model on other sizes, a named test set or a file.

    Decoding is greedy, and each accuracy comes with its 95% Wilson interval. For a file, `overlap` is the
    share of its problems that the run trained on.
    """
    if file and (sizes or vary or count):
        raise InputError("--file: the file fixes the problems. Leave out `--set`, `--vary` and `-n`.")
    if test and (sizes or vary or count or file or task):
        raise InputError("--test: the set fixes the problems. Leave out the other options that choose them.")
    if (column or pattern) and not file:
        raise InputError("`--column` and `--pattern` describe a file. Add `--file`, or leave them out.")
    from complab.evaluation import testing
    from complab.evaluation.testing import check_path, record_of, write_predictions
    from complab.inputs.fields import validated
    from complab.tasks.family_files import FileForm

    fixed = sizes_of(sizes)
    varied = sizes_of([f"{text.replace('=', '=[', 1)}]" if "=" in text else text for text in vary or []])
    trained = _load(run, context)
    chosen = testing.task_of(trained, task)
    if predictions:
        check_path(predictions)
    if file:
        columns = dict(text.partition("=")[::2] for text in column or [])
        lines = pattern and pattern.replace(r"\n", "\n").replace(r"\t", "\t")
        form = validated(FileForm, {"columns": columns, "pattern": lines}, "--file")
        tested = [testing.on_file(trained, chosen, file, form, max_tokens)]
    elif test:
        tested = testing.on_named_test(trained, test, max_tokens)
    else:
        total = count_of(count, "-n") if count else trained.spec.data.test_size
        tested = testing.on_sizes(trained, chosen, fixed, varied, total, max_tokens)
    if predictions:
        records = (record_of(chosen, each, row.get("sizes", {})) for row, made in tested for each in made)
        write_predictions(predictions, records)
    rows = [row for row, _ in tested]
    summary = {"largest_solved": testing.largest_solved(rows, SOLVED_FROM)} if len(varied) == 1 else {}
    if as_json:
        named = {"format_version": 1, "run_id": trained.run_id, "task": chosen.name}
        emit(json.dumps({**named, "rows": rows, **summary}, indent=2))
        return
    _print_rows([row.pop("sizes", {}) | row for row in rows])
    for largest in summary.values():
        emit(f"Largest {next(iter(varied))} solved at {SOLVED_FROM:.0%}: {largest or 'none'}")


def explain(
    run: RunArgument,
    sizes: Sizes = None,
    count: Annotated[
        str | None,
        typer.Option(
            "-n", "--count", metavar="N", help="The number of problems; the run's test size by default."
        ),
    ] = None,
    test: TestOption = None,
    no_probes: Annotated[
        bool, typer.Option("--no-probes", help="Leave out the probes, the slow part.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the figure and JSON. By default in `RUN/explanation`."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say where a trained model goes wrong, on which problems, and what its layers hold."""
    from complab import api
    from complab.report.explanations import default_folder

    changed, total = sizes_of(sizes), count_of(count, "-n") if count else None
    out = out or default_folder(run, test, changed)
    explanation = api.explain_trained(_load(run), out, changed, total, test, not no_probes)
    emit(json.dumps(explanation.to_json(), indent=2) if as_json else str(explanation))
    print(f"Figure and JSON: {out}", file=sys.stderr)


def _load(run: Path, context: int | None = None, fast: bool = True) -> "Trained":
    from complab.loading import load_run
    from complab.training.fast_paths import take_kernels

    trained = load_run(run, context)
    if fast:
        take_kernels(trained.model, lambda warning: print(warning, file=sys.stderr))
    for warning in trained.warnings:
        print(warning, file=sys.stderr)
    return trained


def _print_rows(rows: list[dict[str, Any]]) -> None:
    import pandas as pd

    from complab.config.named_tests import size_label

    cells = [
        {k: f"{v:.3f}" if isinstance(v, float) else size_label(v) for k, v in row.items()} for row in rows
    ]
    emit(pd.DataFrame(cells).to_string(index=False))


def export(
    run: RunArgument,
    out: Annotated[Path | None, typer.Option(help="An empty or new folder. By default `RUN/export`.")] = None,
) -> None:
    """Save a plain LLaMA run as a folder that Hugging Face `transformers` loads.

    It refuses what `transformers` cannot reproduce, such as QK-norm, convolutions and the PENCIL format.
    """
    from complab.evaluation import loading

    loading.export(_load(run, fast=False), out or run / "export")
    print(f"Exported to {out or run / 'export'}", file=sys.stderr)

"""`complab analyze`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from complab.cli.common import data_stream, emit
from complab.errors import InputError


def analyze(
    sources: Annotated[
        list[str],
        typer.Argument(help="Sweep folders; CSV, JSON or Parquet tables; or `wandb:ENTITY/PROJECT`."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write the table, verdicts, report and figures here.")
    ] = None,
    target: Annotated[
        float | None,
        typer.Option(help="The accuracy that counts as learned. By default the sweep's, or 0.95."),
    ] = None,
    constant: Annotated[int | None, typer.Option(help="H1's bound. By default the sweep's, or 10.")] = None,
    test: Annotated[
        str | None, typer.Option(metavar="NAME", help="Judge on this named test set, not the usual one.")
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="OURS=THEIRS", help="Map a header, as in `budget=train_size`.")
    ] = None,
    fill: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OURS=VALUE", help="Supply a missing column or its empty cells, as in `task=sort`."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="HEADER", help="Leave out a column that is no condition.")
    ] = None,
    composed: Annotated[
        list[str] | None, typer.Option(metavar="TASK", help="The composed task, in a table without roles.")
    ] = None,
    percent: Annotated[bool, typer.Option("--percent", help="Accuracies run from 0 to 100.")] = False,
    distinct_runs: Annotated[
        bool, typer.Option("--distinct-runs", help="Every row is a separate run, whatever its seed.")
    ] = False,
    last: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="For a log with a row per epoch or step: the column that counts them."
        ),
    ] = None,
    wide: Annotated[
        str | None,
        typer.Option(metavar="arm|seed", help="Each arm, or each seed, has a column of accuracies."),
    ] = None,
    total: Annotated[
        str | None, typer.Option(metavar="N", help="Budgets are shares of N samples, such as 0.2 or 20%.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdicts as JSON.")] = False,
) -> None:
    """Estimate sample requirements and judge H1-H4, from sweeps or from anyone's table."""
    from rich.console import Console

    from complab import api
    from complab.report.formats import print_analysis
    from complab.report.outputs import REPORT

    analysis = api.analyze(
        sources,
        out,
        target=target,
        constant=constant,
        test=test,
        columns=_pairs(column, "--column", "budget=train_size"),
        fill=_pairs(fill, "--fill", "task=sort"),
        ignore=ignore or (),
        composed=composed or (),
        percent=percent,
        distinct_runs=distinct_runs,
        last=last,
        wide=wide,
        total=total,
    )
    if as_json:
        emit(json.dumps(analysis.to_json(), indent=2))
    else:
        print_analysis(analysis, Console(file=data_stream()))
    if out or not as_json:
        print(
            f"Report: {out / REPORT}" if out else "Add `--out DIR` for the report and figures.",
            file=sys.stderr,
        )


def _pairs(given: list[str] | None, flag: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given or []:
        ours, _, theirs = map(str.strip, pair.partition("="))
        if not (ours and theirs):
            raise InputError(f"{flag} {pair}: expected OURS=THEIRS, such as `{flag} {example}`.")
        if pairs.setdefault(ours, theirs) != theirs:
            raise InputError(f"{flag} gives {ours} twice, as {pairs[ours]} and as {theirs}. Keep one.")
    return pairs

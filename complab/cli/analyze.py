"""`complab analyze`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from complab.errors import InputError


def analyze(
    sources: Annotated[
        list[str],
        typer.Argument(help="Sweep folders; CSV, TSV or JSON Lines tables; or `wandb:ENTITY/PROJECT`."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write the table, verdicts, report and figures here.")
    ] = None,
    target: Annotated[
        float | None,
        typer.Option(help="The accuracy that counts as learned. By default the sweep's, or 0.95."),
    ] = None,
    constant: Annotated[int | None, typer.Option(help="H1's bound. By default the sweep's, or 10.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="OURS=THEIRS", help="Map a header, as in `budget=train_size`.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdicts as JSON.")] = False,
) -> None:
    """Estimate sample requirements and judge H1-H4, from sweeps or from anyone's table."""
    from rich.console import Console

    from complab import api
    from complab.report.outputs import REPORT
    from complab.report.terminal import print_analysis

    columns = {}
    for pair in column or []:
        ours, equals, theirs = pair.partition("=")
        if not (equals and ours.strip() and theirs.strip()):
            raise InputError(f"--column {pair}: expected OURS=THEIRS, such as `--column budget=train_size`.")
        columns[ours.strip()] = theirs.strip()
    analysis = api.analyze(sources, out, target=target, constant=constant, columns=columns)
    if as_json:
        print(json.dumps(analysis.to_json(), indent=2))
    else:
        print_analysis(analysis, Console())
    if out or not as_json:
        print(
            f"Report: {out / REPORT}" if out else "Add `--out DIR` for the report and figures.",
            file=sys.stderr,
        )

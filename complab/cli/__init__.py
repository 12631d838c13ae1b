"""The `complab` command. Each command imports what it needs when it runs, so `--help` is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from complab.cli import analyze, climb, prompt, sweeps, tasks, trace, trained
from complab.cli.common import reserved_stdout
from complab.errors import InputError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for command in (
    sweeps.run,
    sweeps.status,
    sweeps.cancel,
    sweeps.sync,
    analyze.analyze,
    tasks.tasks,
    tasks.sample,
    tasks.solve,
    tasks.check,
    climb.climb,
    prompt.prompt,
    trace.trace,
    trained.explain,
    trained.export,
):
    app.command()(reserved_stdout()(command))
app.command("eval")(reserved_stdout()(trained.evaluate))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("complab"))
        raise typer.Exit


@app.callback()
def _complab(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """How many samples does a model need to learn a composed task, compared with its parts?

    Start with `complab run quickstart`.
    """


def main() -> None:
    # By default the garbage collector takes a quarter of a short command, going over the libraries' objects.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="complab")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        sys.exit(1)  # as under `| head`
    except OSError as error:
        print(
            f"error: {error}. Nothing finished is lost; put it right and run the command again.",
            file=sys.stderr,
        )
        sys.exit(1)

"""`complab climb`: one search, the program that it finds, and that program's test accuracy."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from complab.cli.common import count_of, emit
from complab.errors import InputError

if TYPE_CHECKING:
    from complab.climber.problems import ClimberSamples
    from complab.tasks.base import Task

TEST_SAMPLES = 1000
MAX_SAMPLES = 1_000_000


def climb(
    task: Annotated[
        str,
        typer.Option(
            help="The task to learn: `pe`, `pen`, or any task of the `perm`, `hss` and `mul` families."
        ),
    ] = "pen",
    scale: Annotated[
        str, typer.Option(help="The sizes of generated problems: `paper` or `laptop`.")
    ] = "paper",
    train: Annotated[
        Path | None,
        typer.Option(help="A data file of training prompts and answers. By default they are generated."),
    ] = None,
    test: Annotated[
        Path | None,
        typer.Option(help="A data file of test prompts and answers. By default 1,000 are generated."),
    ] = None,
    samples: Annotated[
        str | None,
        typer.Option(
            "--count",
            "-n",
            metavar="COUNT",
            help="Training samples, up to 1,000,000. By default all of `--train`, or else 1 for `pen` and 10 "
            "for other tasks.",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, help="The seed of the search and of the generated samples.")
    ] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the program and its scores as one JSON object.")
    ] = False,
) -> None:
    """Learn a task from a few samples by hill climbing, and print the program found."""
    from complab.climber import problems, search
    from complab.climber.machines import machine_for
    from complab.config.settings import ClimberSettings
    from complab.tasks.registry import find_task, sized

    chosen = sized(find_task(task), scale, {})
    machine_for(chosen.name)
    count = None if samples is None else count_of(samples, "-n")
    if count and count > MAX_SAMPLES:
        raise InputError(f"-n: must be at most {MAX_SAMPLES:,}.")
    training = _training_samples(chosen, train, count, seed)
    known = set(map(chosen.problem, training.bodies))
    if test is None:
        testing, left_out = problems.draw_test(chosen, TEST_SAMPLES, seed, known)
    else:
        testing, left_out = _read(chosen, test).without(chosen, known)

    typer.echo(f"Climbing on {_plural(len(training), f'{chosen.name} sample')}...", err=True)
    started = time.process_time()
    found = search.climb(chosen.name, training.bodies, training.answers, seed, ClimberSettings())
    seconds = time.process_time() - started

    right = testing.right(found.program)
    result = {
        "format_version": 1,
        "task": chosen.name,
        "scale": None if train and test else scale,
        "seed": seed,
        "train_samples": len(training),
        "fitted": found.fitted,
        "train_accuracy": training.right(found.program) / len(training),
        "evaluations": found.evaluations,
        "restarts": found.restarts,
        "seconds": round(seconds, 3),
        "test_samples": len(testing),
        "test_right": right,
        "test_accuracy": right / len(testing) if testing else None,
        "test_overlap": left_out if test else 0,
        "test_left_out": left_out,
        "program": [{"after": pair, "action": action} for *pair, action in found.program.rules()],
    }
    if as_json:
        emit(json.dumps(result))
        return
    emit(f"Program (last two outcomes -> action):\n\n{found.program.describe()}\n")
    emit("\n".join(_summary(result, test)))


def _training_samples(task: "Task", path: Path | None, count: int | None, seed: int) -> "ClimberSamples":
    from complab.climber.problems import ClimberSamples, draw_train

    if path is None:
        return draw_train(task, count or (1 if task.name == "pen" else 10), seed)
    samples = _read(task, path)
    if count and count > len(samples):
        raise InputError(f"{path}: holds {_plural(len(samples), 'sample')}, but -n is {count:,}. Lower -n.")
    return ClimberSamples(samples.bodies[:count], samples.answers[:count])


def _read(task: "Task", path: Path) -> "ClimberSamples":
    from complab.climber.problems import read_file

    samples, differing = read_file(task, path)
    if differing:
        typer.echo(
            f"{path}: the rules of {task.name} disagree with {_plural(len(differing), 'answer')}, "
            f"first on {differing[0]}. The file's answers are used.",
            err=True,
        )
    return samples


def _summary(result: dict[str, Any], test: Path | None) -> list[str]:
    trained = _plural(result["train_samples"], f"{result['task']} sample")
    fit = "fitted" if result["fitted"] else f"NOT fitted ({result['train_accuracy']:.2%} right)"
    cost = f"{_plural(result['evaluations'], 'evaluation')}, {_plural(result['restarts'], 'restart')}"
    lines = [f"Training:      {trained}, {fit}", f"Search:        {cost}, {result['seconds']:.2f} s"]
    if result["test_samples"]:
        source = f"from {test}" if test else f"generated at {result['scale']} scale"
        tested = f"{result['test_right']:,} of {_plural(result['test_samples'], 'sample')} {source}"
        lines.append(f"Test accuracy: {result['test_accuracy']:.1%} ({tested})")
    else:
        lines.append(
            "Test accuracy: unknown, since every test problem is trained on. Give others with --test."
        )
    if result["test_left_out"]:
        lines.append(f"Left out:      {_plural(result['test_left_out'], 'test problem')} that training has")
    return lines


def _plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

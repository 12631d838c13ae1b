"""Planning a study's prompts, and asking each model for all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from complab.errors import InputError, excerpt, suggest
from complab.llm.chat import Message, open_model
from complab.llm.chat.store import REPLIES, Store, alone_in
from complab.llm.prompting.asking import converse, run_once
from complab.llm.prompting.prompts import write_prompt
from complab.llm.prompting.results import check_results_free
from complab.llm.prompting.strategies import STRATEGIES, Strategy
from complab.llm.prompting.subjects import Subject
from complab.llm.prompting.transcripts import Cell, Chat, read_cells, write_cell
from complab.llm.sandbox import Limits, Outcome

PROGRAMS = "program-runs.jsonl"


@dataclass(frozen=True)
class Part:
    """One task under one strategy."""

    subject: Subject
    strategy: Strategy
    chats: list[Chat]
    """Each holds its prompt, and counts as failed until it has a reply."""


def plan(subjects: Sequence[Subject], names: Sequence[str], count: int, with_code: bool) -> list[Part]:
    """With no `names`, each task gets the strategies of the paper that it comes from."""
    parts = []
    for subject in subjects:
        for strategy in [_find(name, subject) for name in dict.fromkeys(names)] or _usual(subject, with_code):
            chats = [
                Chat(one.body, one.answer, (Message("user", write_prompt(subject, strategy, one)),), "failed")
                for one in subject.questions(count)
            ]
            parts.append(Part(subject, strategy, chats))
    return parts


def _find(name: str, subject: Subject) -> Strategy:
    if name not in STRATEGIES:
        raise InputError(f"--strategy: unknown strategy {excerpt(name)}. {suggest(name, STRATEGIES)}")
    if not subject.supports(STRATEGIES[name]):
        possible = ", ".join(other for other, strategy in STRATEGIES.items() if subject.supports(strategy))
        raise InputError(f"--strategy: task {subject.name} has no `{name}` prompt. Choose from: {possible}.")
    return STRATEGIES[name]


def _usual(subject: Subject, with_code: bool) -> list[Strategy]:
    if subject.description:
        return [s for s in STRATEGIES.values() if s.working != "steps" and (with_code or not s.runs_code)]
    return [STRATEGIES[name] for name in ("few-shot", "scratchpad") if subject.supports(STRATEGIES[name])]


def run_study(
    parts: Sequence[Part],
    models: Sequence[str],
    base_url: str | None,
    max_tokens: int,
    workers: int,
    out: Path,
    progress: Callable[[str], None],
    limits: Limits,
    same_weights: bool,
) -> None:
    """Write a transcript for each model and part.

    `progress` gets the name of the one that a reply is for, and `limits` apply to the models' programs.
    """
    with alone_in(out):
        check_folder(parts, out)
        # All are opened before any is asked, so that a misspelt name costs nothing.
        opened = {name: open_model(name, base_url, out / REPLIES, workers) for name in models}
        run = partial(run_once, runs=Store(out / PROGRAMS, Outcome), limits=limits)
        if base_url and not same_weights:
            for model in opened.values():
                model.check_weights()
        for name in list(opened):
            model = opened.pop(name)  # so that only one set of weights is in memory
            for part in parts:
                subject, strategy = part.subject, part.strategy
                report = partial(progress, f"{name}, {subject.name}, {strategy.name}")
                chats = converse(model, part.chats, max_tokens, run if strategy.runs_code else None, report)
                cell = Cell(
                    model=name,
                    identity=model.identity,
                    task=subject.name,
                    sizes=subject.task.model_dump(mode="json"),
                    seed=subject.seed,
                    form=subject.form,
                    strategy=strategy.name,
                    max_tokens=max_tokens,
                    chats=tuple(chats),
                )
                if all(chat.status == "failed" for chat in chats) and _has_answers(cell, out):
                    raise InputError(
                        f"{name}, {subject.name}, {strategy.name}: every request failed, the first with: "
                        f"{chats[0].reason}. The earlier row is kept. Mend that, and ask again."
                    )
                write_cell(cell, out)


def _has_answers(cell: Cell, out: Path) -> bool:
    """Whether the row that `cell` would replace has any."""
    return any(
        (old.model, old.endpoint, old.task, old.strategy)
        == (cell.model, cell.endpoint, cell.task, cell.strategy)
        and any(chat.status != "failed" for chat in old.chats)
        for old in read_cells(out)
    )


def check_folder(parts: Sequence[Part], out: Path) -> None:
    """A folder's table invites comparing its rows, so all rows of a task must share their questions."""
    cells = read_cells(out)
    check_results_free(out)
    for part in parts:
        for cell in (cell for cell in cells if cell.task == part.subject.name):
            pairs = zip(cell.chats, part.chats, strict=False)
            if any((old.body, old.answer) != (new.body, new.answer) for old, new in pairs):
                raise InputError(
                    f"{out}: holds other questions of task {cell.task}, from seed {cell.seed} and sizes "
                    f"{cell.sizes}. Use those, or choose another `--out`."
                )

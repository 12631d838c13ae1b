"""A prompting study: planning its prompts, asking each model, and running the programs that it writes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from complab.errors import InputError, excerpt, suggest
from complab.llm.client import ChatModel, open_model
from complab.llm.parsing import has_label, read_program
from complab.llm.prompts import ROUNDS, STRATEGIES, PromptedTask, Strategy, write_prompt
from complab.llm.replies import REPLIES, Message, Reply, Request, Store, lock_folder
from complab.llm.results import check_results_free
from complab.llm.sandbox import Execution, Limits, run_program
from complab.llm.scoring import Chat, Transcript, read_transcripts, write_transcript

PROGRAMS = "program-runs.jsonl"
SHOWN_CHARACTERS = 2000
"""How much of a program's stdout, and of its stderr, the model is shown."""
_ENDINGS = {
    "ok": "The program finished.",
    "error": "The program failed.",
    "time": "The program ran out of time.",
    "memory": "The program ran out of memory.",
    "output": "The program wrote too much, and was stopped.",
}


def plan(
    tasks: Sequence[PromptedTask], names: Sequence[str], count: int, max_tokens: int, with_code: bool
) -> list[Transcript]:
    """An unanswered transcript for each task and named strategy, or by default for those of its paper."""
    planned = []
    for task in tasks:
        named = [_find_strategy(name, task) for name in dict.fromkeys(names)]
        for strategy in named or _default_strategies(task, with_code):
            # A chat counts as failed until it has a reply.
            chats = tuple(
                Chat(one.body, one.answer, (Message("user", write_prompt(task, strategy, one)),), "failed")
                for one in task.questions(count)
            )
            sizes = task.task.model_dump(mode="json")
            planned.append(
                Transcript("", {}, task.name, sizes, task.seed, task.form, strategy.name, max_tokens, chats)
            )
    return planned


def _find_strategy(name: str, prompted: PromptedTask) -> Strategy:
    if name not in STRATEGIES:
        raise InputError(f"--strategy: unknown strategy {excerpt(name)}. {suggest(name, STRATEGIES)}")
    if not prompted.supports(STRATEGIES[name]):
        possible = ", ".join(other for other, strategy in STRATEGIES.items() if prompted.supports(strategy))
        raise InputError(f"--strategy: task {prompted.name} has no `{name}` prompt. Choose from: {possible}.")
    return STRATEGIES[name]


def _default_strategies(prompted: PromptedTask, with_code: bool) -> list[Strategy]:
    if prompted.description:
        return [s for s in STRATEGIES.values() if s.rationale != "steps" and (with_code or not s.runs_code)]
    return [STRATEGIES[name] for name in ("few-shot", "scratchpad") if prompted.supports(STRATEGIES[name])]


def preview(planned: Sequence[Transcript], models: int) -> str:
    """What a dry run prints: the first prompt, and the number of requests."""
    first = planned[0]
    lines = [f"The first prompt of {first.task}, {first.strategy}:", ""]
    lines += [first.chats[0].messages[0].content, ""]
    for each in planned:
        longest = max(len(chat.messages[0].content) for chat in each.chats)
        lines.append(
            f"{each.task}, {each.strategy}: {len(each.chats):,} prompts of up to {longest:,} characters"
        )
    requests = models * sum(len(each.chats) for each in planned)
    later = models * (ROUNDS - 1) * sum(len(each.chats) for each in planned if each.runs_code)
    more = f", and up to {later:,} more in later rounds of `code`" if later else ""
    lines.append(
        f"Requests: {requests:,}{more}, with up to {first.max_tokens:,} tokens in each reply. None was sent."
    )
    return "\n".join(lines)


def check_folder(planned: Sequence[Transcript], out: Path) -> None:
    """Refuse a folder with other questions of the same task, since its table invites comparing rows."""
    stored = read_transcripts(out)
    check_results_free(out)
    for new, old in product(planned, stored):
        pairs = zip(new.chats, old.chats, strict=False)
        if new.task == old.task and any((a.body, a.answer) != (b.body, b.answer) for a, b in pairs):
            raise InputError(
                f"{out}: holds other questions of task {old.task}, from seed {old.seed} and sizes "
                f"{old.sizes}. Use those, or choose another `--out`."
            )


def run_study(
    planned: Sequence[Transcript],
    models: Sequence[str],
    base_url: str | None,
    workers: int,
    out: Path,
    progress: Callable[[str], None],
    limits: Limits,
    same_weights: bool,
) -> None:
    """Have each model answer the planned transcripts, and store them.

    `progress` is told where each new reply belongs, and `limits` apply to the models' programs.
    """
    with lock_folder(out):
        check_folder(planned, out)
        # All are opened before any is asked, so that a misspelt name costs nothing.
        opened = {name: open_model(name, base_url, out / REPLIES, workers) for name in models}
        run = partial(run_cached, runs=Store(out / PROGRAMS, Execution), limits=limits)
        if base_url and not same_weights:
            for model in opened.values():
                model.check_weights()
        for name in list(opened):
            model = opened.pop(name)  # so that only one set of weights is in memory
            for each in planned:
                label = f"{name}, {each.task}, {each.strategy}"
                chats = run_chats(model, each, run, partial(progress, label))
                answered = replace(each, model=name, identity=model.identity, chats=chats)
                if all(chat.status == "failed" for chat in chats) and _has_answers(answered, out):
                    raise InputError(
                        f"{label}: every request failed, the first with: {chats[0].reason}. "
                        "The earlier row is kept. Mend that, and ask again."
                    )
                write_transcript(answered, out)


def _has_answers(new: Transcript, out: Path) -> bool:
    """Whether the stored transcript that `new` would replace holds any answer."""
    return any(
        (old.model, old.endpoint, old.task, old.strategy) == (new.model, new.endpoint, new.task, new.strategy)
        and any(chat.status != "failed" for chat in old.chats)
        for old in read_transcripts(out)
    )


def run_chats(
    model: ChatModel, planned: Transcript, run: Callable[[str], Execution], progress: Callable[[], None]
) -> tuple[Chat, ...]:
    """Carry each chat to its end. Under the `code` strategy, the programs in its replies go to `run`."""
    chats, waiting = list(planned.chats), list(range(len(planned.chats)))
    for number in range(1, ROUNDS + 1):
        requests = [Request(chats[place].messages, planned.max_tokens) for place in waiting]
        replies = model.answer(requests, progress)
        asked, waiting = waiting, []
        for place, reply in zip(asked, replies, strict=True):
            chats[place] = chat = _with_reply(chats[place], reply)
            if planned.runs_code and number < ROUNDS and (program := _new_program(chat)):
                report = _feedback(run(program), is_last=number == ROUNDS - 1)
                chats[place] = replace(chat, messages=(*chat.messages, Message("user", report)))
                waiting.append(place)
    return tuple(chats)


def _with_reply(chat: Chat, reply: Reply) -> Chat:
    added = (Message("assistant", reply.text),) if reply.status in ("ok", "truncated") else ()
    return replace(
        chat,
        messages=(*chat.messages, *added),
        status=reply.status,
        reason=reply.reason,
        dropped=tuple(sorted({*chat.dropped, *reply.dropped})),
    )


def _new_program(chat: Chat) -> str:
    """The last reply's program, unless it quotes an earlier one. An answer beside it is only a guess."""
    if chat.messages[-1].role != "assistant":
        return ""
    *earlier, last = (
        read_program(message.content) for message in chat.messages if message.role == "assistant"
    )
    # With no answer beside it, a part of an earlier program is a repair.
    is_excerpt = has_label(chat.messages[-1].content) and any(last in program for program in earlier)
    return "" if last in earlier or is_excerpt else last


def run_cached(program: str, runs: Store[Execution], limits: Limits) -> Execution:
    """Run a program, or reuse its stored output: another output would make later rounds new requests."""
    if (execution := runs.get({"program": program})) is None:
        whole = run_program(program, limits)
        execution = Execution(whole.status, _truncated(whole.stdout), _truncated(whole.stderr))
        runs.put({"program": program}, execution)
    return execution


def _truncated(text: str) -> str:
    """Drop the middle of a long output, since results and exceptions come last."""
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def _feedback(execution: Execution, is_last: bool) -> str:
    """The message that tells the model how its program ended."""
    printed = "\n".join(filter(None, [execution.stdout.rstrip(), execution.stderr.rstrip()]))
    offer = "No more programs will be run, so" if is_last else "Send another program, or"
    return "\n".join(
        [
            _ENDINGS[execution.status],
            f"It printed:\n{printed}" if printed else "It printed nothing.",
            "",
            f'{offer} give the answer on a line that starts with "Answer:".',
        ]
    )

"""Putting prompts to a model, and for the `code` strategy running what it writes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from complab.llm.chat import Message, Model, Reply, Request
from complab.llm.chat.store import Store
from complab.llm.prompting.reading import has_label, read_program
from complab.llm.prompting.strategies import ROUNDS
from complab.llm.prompting.transcripts import Chat
from complab.llm.sandbox import Limits, Outcome, run_program

SHOWN_CHARACTERS = 2000
_ENDINGS = {
    "ok": "The program finished.",
    "error": "The program failed.",
    "time": "The program ran out of time.",
    "memory": "The program ran out of memory.",
    "output": "The program wrote too much, and was stopped.",
}


def converse(
    model: Model,
    opened: Sequence[Chat],
    max_tokens: int,
    run: Callable[[str], Outcome] | None,
    progress: Callable[[], None],
) -> list[Chat]:
    """Carry each chat to its end. The programs in its replies go to `run`, if that is given."""
    chats, waiting = list(opened), list(range(len(opened)))
    for number in range(1, ROUNDS + 1):
        replies = model.answer([Request(chats[place].messages, max_tokens) for place in waiting], progress)
        asked, waiting = waiting, []
        for place, reply in zip(asked, replies, strict=True):
            chats[place] = chat = _with_reply(chats[place], reply)
            if run and number < ROUNDS and (program := _new_program(chat)):
                report = _report(run(program), is_last=number == ROUNDS - 1)
                chats[place] = replace(chat, messages=(*chat.messages, Message("user", report)))
                waiting.append(place)
    return chats


def _with_reply(chat: Chat, reply: Reply) -> Chat:
    said = (Message("assistant", reply.text),) if reply.status in ("ok", "truncated") else ()
    return replace(
        chat,
        messages=(*chat.messages, *said),
        status=reply.status,
        reason=reply.reason,
        dropped=tuple(sorted({*chat.dropped, *reply.dropped})),
    )


def _new_program(chat: Chat) -> str:
    """A program beside an answer is still run, since that answer is a guess. One that is quoted is not."""
    if chat.messages[-1].role != "assistant":
        return ""
    *earlier, last = (read_program(said.content) for said in chat.messages if said.role == "assistant")
    # With no answer beside it, a part of an earlier program is a repair.
    is_excerpt = has_label(chat.messages[-1].content) and any(last in program for program in earlier)
    return "" if last in earlier or is_excerpt else last


def run_once(program: str, runs: Store[Outcome], limits: Limits) -> Outcome:
    """Outcomes are kept, since an output that differed on resuming would make later rounds new requests."""
    if (outcome := runs.get({"program": program})) is None:
        whole = run_program(program, limits)
        outcome = Outcome(whole.status, _shortened(whole.stdout), _shortened(whole.stderr))
        runs.put({"program": program}, outcome)
    return outcome


def _shortened(text: str) -> str:
    """Results and exceptions come last, so the middle goes."""
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def _report(outcome: Outcome, is_last: bool) -> str:
    printed = "\n".join(filter(None, [outcome.stdout.rstrip(), outcome.stderr.rstrip()]))
    offer = "No more programs will be run, so" if is_last else "Send another program, or"
    return "\n".join(
        [
            _ENDINGS[outcome.status],
            f"It printed:\n{printed}" if printed else "It printed nothing.",
            "",
            f'{offer} give the answer on a line that starts with "Answer:".',
        ]
    )

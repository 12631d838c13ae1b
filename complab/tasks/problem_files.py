"""A user's file of test problems for a task that exists already."""

from pathlib import Path

from complab.errors import InputError, excerpt
from complab.tasks.base import ANSWER_CUE, Task
from complab.tasks.sample_files import read_samples


def read_problems(path: Path, task: Task) -> list[tuple[int, str, str]]:
    """Each problem's line, body and answer. A prompt may be whole, or its body alone."""
    problems = []
    for sample in read_samples(path):
        try:
            body = _body(task, sample.prompt.strip())
            _check_answer(task, body, sample.answer)
        except InputError as error:
            raise InputError(f"{path}, line {sample.line}: {error}") from None
        problems.append((sample.line, body, sample.answer))
    return problems


def _body(task: Task, prompt: str) -> str:
    opening, cue = task.prompt("").removesuffix(ANSWER_CUE), ANSWER_CUE.rstrip()
    if not prompt.endswith(cue):
        return prompt
    if not prompt.startswith(opening):
        raise InputError(f"this is no `{task.tag}` prompt. Keep to problems of task {task.name}.")
    return prompt.removeprefix(opening).removesuffix(cue)


def _check_answer(task: Task, body: str, answer: str) -> None:
    try:
        solved = task.solve(body)
    except NotImplementedError:
        return
    except (ValueError, LookupError) as error:
        raise InputError(f"malformed `{task.tag}` prompt: {error}.") from None
    if not task.is_right(body, solved, answer):
        raise InputError(f"the answer is {excerpt(solved)}, not {excerpt(answer)}. Correct it.")

"""One question's prompt. As in the paper it is a single message, demonstrations included."""

from complab.llm.prompting.strategies import Strategy
from complab.llm.prompting.subjects import Problem, Subject

_LAST_LINE = 'End your reply with a line that starts with "Answer:" and holds only the answer.'


def write_prompt(subject: Subject, strategy: Strategy, question: Problem) -> str:
    examples = [
        "\n".join(
            [f"Question: {shown.body}", *subject.working(shown, strategy.working), f"Answer: {shown.answer}"]
        )
        for shown in subject.demonstrations(strategy.shots, question)
    ]
    parts = [
        subject.description if strategy.describes else "",
        {0: "", 1: "Here is a solved example."}.get(len(examples), "Here are solved examples."),
        *examples,
        f"Now solve this one.\nQuestion: {question.body}",
        f"{strategy.request} {_LAST_LINE}".lstrip(),
    ]
    return "\n\n".join(filter(None, parts))

"""Finding the answer in a reply. The choice among several never depends on which is right."""

import re
from textwrap import dedent

from complab.llm.prompting.forms import Form, read_form

_FLAGS = re.IGNORECASE | re.MULTILINE
_MARKS = r"[*_`\"']{0,4}"
_COLON = rf"{_MARKS} ?[:\uff1a=](?:[*_]{{1,3}}(?=\s))?"
_LABEL = re.compile(
    rf"(?:^[^\w\n]{{0,12}}(?:\d\. \W{{0,3}}|_{{1,2}})?|(?<=[.!] )\W{{0,3}})(?:final )?answer"
    rf"(?:{_COLON}|{_MARKS}[ \t]*$)|<answer>|(?=\\boxed\{{)",
    _FLAGS,
)
_PHRASE = re.compile(
    r"(?:(?:^|[.,:;!] |\b(?:so|thus|hence|therefore|think) )[^\w\n]{0,4}(?:(?:the|my|our) )?"
    r"(?:(?!previous|earlier|initial|original|first|other|wrong)\w+ )?"
    r"|(?<!of the )(?<!in the )\bfinal )answer"
    rf"(?: (?:to|for) [\w ]{{1,30}}?)?(?:{_MARKS} (?:is|would be|should be)\b(?:{_COLON})?|{_COLON})"
    r"(?! (?:in)?correct\b)",
    _FLAGS,
)
_QUESTION = re.compile(r"^(?=[^\w\n]{0,6}question\W{0,3}:)", _FLAGS)
_PROGRAM = re.compile(r"```(?:python3?|py)[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_STEP = re.compile(r"^[\s*#]*+\d+[.)]\**\s")
_MOST_PHRASES = 10
_MOST_CHARACTERS = 20_000
"""Read after a label, unless the true answer needs more. A reply in a loop can be far longer."""


def read_answer(reply: str, form: Form, truth: str) -> str | None:
    """The last labelled answer, or else a last line that is nothing but an answer."""
    text = _prose(reply)
    labels = [(found.end(), False) for found in _LABEL.finditer(text)][-1:]
    # "So the answer is" counts where it comes later, as in a correction, and is followed by an answer.
    after = labels[0][0] if labels else 0
    phrases = [
        (found.end(), True)
        for found in _PHRASE.finditer(text)
        if found.end() > after and not (labels and "would be" in found[0])
    ]
    for start, is_phrase in reversed(labels + phrases[-_MOST_PHRASES:]):
        said = text[start : start + max(_MOST_CHARACTERS, 2 * len(truth))].partition("</answer>")[0]
        if is_phrase and labels and _is_free(form, truth):
            continue  # any words would pass for such an answer, even "correct"
        if (answer := read_form(_unboxed(said), form, truth, strictly=is_phrase)) is not None:
            return answer
    lines = [line for line in text[after:].splitlines() if line.strip("` \t")]
    if not lines or (_is_free(form, truth) and (labels or len(lines) > 1)):
        return None
    # The number of a last step is no answer.
    last = _STEP.sub("", lines[-1]) if any(map(_STEP.match, lines[:-1])) else lines[-1]
    return read_form(last[:_MOST_CHARACTERS], form, truth, strictly=True)


def before_other_questions(reply: str, body: str, has_ended: bool) -> str | None:
    """The part that answers `body`, if the model then carries on the demonstrations with other questions."""
    parts = _QUESTION.split(_without_thoughts(reply))
    if has_ended and _asks(parts[-1], body):
        return None  # it went through the examples first
    for number, part in enumerate(parts[:-1]):
        # Only a label will do, since small models copy "The answer is" from the rules.
        if (number == 0 or _asks(part, body)) and _LABEL.search(part):
            return part
    return None


def read_program(reply: str) -> str:
    """The reply's Python blocks as one program. Empty if it has none."""
    said = _without_thoughts(reply)
    blocks = re.findall(r"^[ \t]*```(\w*)[ \t]*\n(.*?)```", said, re.DOTALL | re.MULTILINE)
    # A block with no language is as often a result as a program.
    return "\n".join(
        dedent(code)
        for language, code in blocks
        if language.lower() in ("python", "python3", "py") or (not language and "print(" in code)
    ).strip()


def has_label(reply: str) -> bool:
    return bool(_LABEL.search(_prose(reply)))


def _without_thoughts(reply: str) -> str:
    """Some chat templates open the block themselves, and the cap may leave it open."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].replace("\r\n", "\n")


def _prose(reply: str) -> str:
    """Programs print labels too."""
    return _PROGRAM.sub(lambda block: "" if "print" in block[1] else block[0], _without_thoughts(reply))


def _asks(part: str, body: str) -> bool:
    return part.partition(":")[2].strip(" *`\n").partition("\n")[0].strip(" *`\r") == body.partition("\n")[0]


def _is_free(form: Form, truth: str) -> bool:
    return form == "word" or (form == "text" and not re.fullmatch(r"-?[0-9]+", truth))


def _unboxed(said: str) -> str:
    """Only what is inside, if `said` opens with a box."""
    if not said.startswith(opening := "\\boxed{"):
        return said
    depth = 0
    for place, character in enumerate(said):
        depth += (character == "{") - (character == "}")
        if character == "}" and depth == 0:
            return said[len(opening) : place]
    return said

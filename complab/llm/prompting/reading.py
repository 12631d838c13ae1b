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
_RESULTS = r"(?:final )?(?:result|output|solution|product|sum|total|value)"
_RESULT = re.compile(
    rf"^[^\w\n]{{0,12}}{_RESULTS}(?:{_COLON}|{_MARKS}[ \t]*$)"
    rf"|\bthe {_RESULTS}(?: of [^\n]{{1,60}}?)? is\b(?:{_COLON})?",
    _FLAGS,
)
"""A label that is also used for the steps on the way."""
_CORRECTION = re.compile(
    r"s wrong\b|\b(?:wait|actually|oops|mistake|correct(?:ion|ed)|re-?(?:check|comput|calculat)\w*)\b", _FLAGS
)
_FRAME = re.compile(r"[`\s]*|\s*(?:\\[\[\]]|\$\$|\\(?:begin|end)\{\w+\*?\}|[-*_]{3,})[\s.]*")
"""A line that only opens or closes something."""
_QUESTION = re.compile(r"^(?=[^\w\n]{0,6}question\W{0,3}:)", _FLAGS)
_PROGRAM = re.compile(r"```(?:python3?|py)[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_STEP = re.compile(r"^[\s*#]*+\d+[.)]\**\s")
_MOST_PHRASES = 10
_MOST_CHARACTERS = 20_000
"""Read after a label, unless the true answer needs more. A reply in a loop can be far longer."""


def read_answer(reply: str, form: Form, truth: str) -> str | None:
    """The answer that the reply ends up with: its last labelled one, unless it goes on to give another."""
    text, is_free = _prose(reply), _is_free(form, truth)

    def read_from(start: int, strictly: bool) -> str | None:
        said = text[start : start + max(_MOST_CHARACTERS, 2 * len(truth))].partition("</answer>")[0]
        return read_form(_unboxed(said), form, truth, strictly)

    labels = [(found.end(), False) for found in _LABEL.finditer(text)][-1:]
    # "So the answer is" counts where it comes later, as in a correction, and is followed by an answer.
    after = labels[0][0] if labels else 0
    phrases = [
        (found.end(), True)
        for found in _PHRASE.finditer(text)
        # After a label, any words would pass for a free answer, even "correct".
        if found.end() > after and not (labels and (is_free or "would be" in found[0]))
    ]
    for start, is_phrase in reversed(labels + phrases[-_MOST_PHRASES:]):
        if (answer := read_from(start, strictly=is_phrase)) is not None:
            # Working often follows an answer, so a last line needs a stated correction, unless it is a
            # number and the answer had no label.
            may_change = (is_phrase and form == "text" and not is_free) or _CORRECTION.search(text, start)
            later = _bare_last_line(text[start:], form, truth) if may_change else None
            # Any words pass for a free answer, so a closing remark is told from one by their number.
            is_remark = later and is_free and len(_lines(text)[-1].split()) != len(answer.split())
            return answer if later is None or is_remark else later
    lines = _lines(text[after:])
    if labels and is_free:
        return None
    results = [found.end() for found in _RESULT.finditer(text, after)][-1:]
    if lines and not (is_free and (results or len(lines) > 1)):
        # The number of a last step is no answer.
        last = _STEP.sub("", lines[-1]) if any(map(_STEP.match, lines[:-1])) else lines[-1]
        if (answer := read_form(last[:_MOST_CHARACTERS], form, truth, strictly=True)) is not None:
            return answer
    if results and (answer := read_from(results[0], strictly=True)) is not None:
        # It was only a step if the working goes on to another number.
        numbers = re.findall(r"\d+", text[results[0] :].partition("\n")[2])
        return answer if not numbers or numbers[-1] in re.findall(r"\d+", answer) else None
    return None


def _lines(text: str) -> list[str]:
    """Those that say something. A closing display formula is one line, however it is laid out."""
    trimmed = text.rstrip(" .\n")
    for opening, closing in (("\\[", "\\]"), ("$$", "$$")):
        before, found, formula = trimmed.removesuffix(closing).rpartition(opening)
        if trimmed.endswith(closing) and found and "\n" in formula:
            rows = " ".join(line for line in formula.splitlines() if not _FRAME.fullmatch(line)).split("\\\\")
            text = "\n".join([before, *rows])
    return [line for line in text.splitlines() if not _FRAME.fullmatch(line)]


def _bare_last_line(text: str, form: Form, truth: str) -> str | None:
    """An answer that stands alone at the end: no sum, and no part of a sum or a list above it."""
    lines = _lines(text)
    if len(lines) < 2:
        return None
    above, last = (line[:_MOST_CHARACTERS].strip() for line in lines[-2:])
    is_listed = _STEP.match(last) or last.startswith(("- ", "* "))
    is_wrapped = form not in ("text", "word") and read_form(above, form, truth, strictly=True)
    is_part = "\n" in truth or above.endswith("=")
    if "=" in last or is_part or is_listed or is_wrapped:
        return None
    return read_form(last, form, truth, strictly=True)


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

"""Extracting the answer from a free-form reply. Which candidate counts never depends on which is right."""

import re
from itertools import pairwise, takewhile
from textwrap import dedent
from typing import Literal

AnswerForm = Literal["pen", "pen-natural", "perm", "word", "text"]
"""What a task's answers look like. A `text` answer that is a whole number is read as a number."""

# Patterns that locate an answer.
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
_MAX_PHRASES = 10
_MAX_CHARACTERS = 20_000
"""How much is read after a label, unless the true answer needs more. A looping reply can be far longer."""


# Patterns that read and normalise it.
_WORDS = {
    "pen": (r"[a-z]{2}\d[a-z]{2}", r"[a-z]{2}"),
    "pen-natural": (r"[a-z]{3}\d[a-z]{3}", r"[a-z]{3}"),
    "perm": (r"[a-z]{4}\.\d+", r"[a-z]{4}"),
}
"""A full word of each list, and a bare one, which could also be English."""
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_SIGNS = str.maketrans(
    {**dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\uff0d", "-"), "\u2192": " ", "\u200b": ""}
)
_ESCAPED = re.compile(r"\\([-+.*_#=|])")
"""Markdown lets a backslash go before punctuation."""
_OPERATOR = re.compile(r"\\(?:times|cdot|div)(?![a-z])")
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}(?:(?:\s|~|(?:\\[ ,;:]|\\thinspace|\{\\,\}) ?)\d{3})+(?!\d)")
"""Digits in groups of three, with a space of any kind between them."""
_LATEX_SPACE = re.compile(r"\\(?:q?quad|to|rightarrow)\b|\\[ ,;:\\]|~")
_MARKUP = re.compile(
    r"\\(?:begin|end)\{\w+\*?\}|\\displaystyle|&(?= ?=)|(?<==) ?&"
    rf"|\\(?:boxed|text\w*|math\w+|left|right)|\\[()\[\]!]|</?\w+>|[`_${{}}{_QUOTES}]"
    r"|(?<![\d*])\*+|(?<!\*)\*++(?!\d)"  # between digits, stars are arithmetic
)
_BULLET = re.compile(r"^\s*(?:\d+[.)]|[-+>\u2022])\s+")
_LEAD_IN = re.compile(r"^(?:(?:the|my|our|this|it)\b\D*?\b(?:is|are)\b:?|(?:final )?answer:)")
_REMARK = re.compile(
    r"[.!]\s|\s#|\u2014|\s-\s(?=[a-z]+\s[a-z])|\s(?:because|since|which|where|as)\s"
    # A bracket belongs to a sum if it follows an operator, or if `=` follows it.
    r"|(?<![-+=/^\u00d7\u00b7\u00f7])\s\((?!or\b)(?!(?:[^a-z]|\b[a-z]\b){0,200}\)[^a-z()]{0,50}=[^()]*$)"
)
_CONDITION = re.compile(r"\b(?:when|for|at|if|with|given) [a-z] ?= ?[-+]?\d+")
_EQUALS = "(?<![!<>])="
_SYMBOLS = re.compile(r"[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]")
_NUMBER = re.compile(r"([-+]?) ?(\d{1,3}(?:,\d{3})+|\d+)(?:\.0+|(\.\d+))?(?:,? [a-z][a-z ,]*)?")
_WRAPPERS = (
    re.compile(r"(?:\*{1,3}|`{1,3}|\${1,2}|__) ?(.+?) ?(?:\*{1,3}|`{1,3}|\${1,2}|__)"),
    re.compile(rf"[{_QUOTES}](.+)[{_QUOTES}]"),
    re.compile(r"\\(?:boxed|text\w*|math\w+)\{\s*(.+?)\s*\}"),
    re.compile(r"\\[(\[]\s*(.+?)\s*\\[)\]]"),
    re.compile(r"(.+?) \([A-Za-z]+ [^()]*\)"),
    re.compile(r"(.+?)\. [A-Z][a-z]* .*"),
    re.compile(r"(.+?) ?(?:\.|\*\*|`)"),
    re.compile(r"\*\*(.+)"),
)


def read_answer(reply: str, form: AnswerForm, truth: str) -> str | None:
    """The answer that the reply ends up with: its last labelled one, unless it goes on to give another."""
    text, is_free = _prose(reply), _is_free_text(form, truth)

    def read_from(start: int, strict: bool) -> str | None:
        said = text[start : start + max(_MAX_CHARACTERS, 2 * len(truth))].partition("</answer>")[0]
        return _read_form(_unboxed(said), form, truth, strict)

    labels = [(found.end(), False) for found in _LABEL.finditer(text)][-1:]
    # "So the answer is" counts where it comes later, as in a correction, and is followed by an answer.
    after = labels[0][0] if labels else 0
    phrases = [
        (found.end(), True)
        for found in _PHRASE.finditer(text)
        # After a label, any words would pass for a free answer, even "correct".
        if found.end() > after and not (labels and (is_free or "would be" in found[0]))
    ]
    for start, is_phrase in reversed(labels + phrases[-_MAX_PHRASES:]):
        if (answer := read_from(start, strict=is_phrase)) is not None:
            # Reasoning often follows an answer, so a last line needs a stated correction, unless it is a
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
        if (answer := _read_form(last[:_MAX_CHARACTERS], form, truth, strict=True)) is not None:
            return answer
    if results and (answer := read_from(results[0], strict=True)) is not None:
        # It was only a step if the reasoning goes on to another number.
        numbers = re.findall(r"\d+", text[results[0] :].partition("\n")[2])
        return answer if not numbers or numbers[-1] in re.findall(r"\d+", answer) else None
    return None


def _lines(text: str) -> list[str]:
    """The lines that hold more than markup. A closing display formula is one line, whatever its layout."""
    trimmed = text.rstrip(" .\n")
    for opening, closing in (("\\[", "\\]"), ("$$", "$$")):
        before, found, formula = trimmed.removesuffix(closing).rpartition(opening)
        if trimmed.endswith(closing) and found and "\n" in formula:
            rows = " ".join(line for line in formula.splitlines() if not _FRAME.fullmatch(line)).split("\\\\")
            text = "\n".join([before, *rows])
    return [line for line in text.splitlines() if not _FRAME.fullmatch(line)]


def _bare_last_line(text: str, form: AnswerForm, truth: str) -> str | None:
    """An answer that stands alone at the end: no sum, and no part of a sum or a list above it."""
    lines = _lines(text)
    if len(lines) < 2:
        return None
    above, last = (line[:_MAX_CHARACTERS].strip() for line in lines[-2:])
    is_listed = _STEP.match(last) or last.startswith(("- ", "* "))
    is_wrapped = form not in ("text", "word") and _read_form(above, form, truth, strict=True)
    is_part = "\n" in truth or above.endswith("=")
    if "=" in last or is_part or is_listed or is_wrapped:
        return None
    return _read_form(last, form, truth, strict=True)


def before_other_questions(reply: str, body: str, has_ended: bool) -> str | None:
    """The part that answers `body`, if the model then carries on the demonstrations with other questions."""
    parts = _QUESTION.split(_without_reasoning(reply))
    if has_ended and _asks(parts[-1], body):
        return None  # it went through the examples first
    for number, part in enumerate(parts[:-1]):
        # Only a label will do, since small models copy "The answer is" from the rules.
        if (number == 0 or _asks(part, body)) and _LABEL.search(part):
            return part
    return None


def read_program(reply: str) -> str:
    """The reply's Python blocks as one program. Empty if it has none."""
    said = _without_reasoning(reply)
    blocks = re.findall(r"^[ \t]*```(\w*)[ \t]*\n(.*?)```", said, re.DOTALL | re.MULTILINE)
    # A block with no language is as often a result as a program.
    return "\n".join(
        dedent(code)
        for language, code in blocks
        if language.lower() in ("python", "python3", "py") or (not language and "print(" in code)
    ).strip()


def has_label(reply: str) -> bool:
    """Whether the reply has an answer label, such as `Answer:`, outside its programs."""
    return bool(_LABEL.search(_prose(reply)))


def _without_reasoning(reply: str) -> str:
    """The reply without its `<think>` block, which a template may open and the cap may leave unclosed."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].replace("\r\n", "\n")


def _prose(reply: str) -> str:
    """The reply without its reasoning and its programs, which print labels too."""
    return _PROGRAM.sub(lambda block: "" if "print" in block[1] else block[0], _without_reasoning(reply))


def _asks(part: str, body: str) -> bool:
    """Whether a part of a reply that opens with `Question:` restates `body`."""
    return part.partition(":")[2].strip(" *`\n").partition("\n")[0].strip(" *`\r") == body.partition("\n")[0]


def _is_free_text(form: AnswerForm, truth: str) -> bool:
    """Whether ordinary words could pass for an answer of this form."""
    return form == "word" or (form == "text" and not re.fullmatch(r"-?[0-9]+", truth))


def _unboxed(said: str) -> str:
    """The content of the `\\boxed{}` that `said` opens with, or else `said` itself."""
    if not said.startswith(opening := "\\boxed{"):
        return said
    depth = 0
    for place, character in enumerate(said):
        depth += (character == "{") - (character == "}")
        if character == "}" and depth == 0:
            return said[len(opening) : place]
    return said


def _read_form(text: str, form: AnswerForm, truth: str, strict: bool) -> str | None:
    """The answer that `text` opens with, spelled as the task spells it, or None.

    `strict` is for text with no clear label, where prose must not pass for an answer. `truth` only says
    how an answer looks: whether it is a number, and which marks belong to it.
    """
    lines = [line.strip() for line in text.splitlines() if not re.fullmatch(r"\s*```\w*\s*", line)]
    start = next((place for place, line in enumerate(lines) if line == truth or not _only_opens(line)), 0)
    above, lines = lines[:start], lines[start:]
    if not any(lines):
        return None
    if form in _WORDS:
        return _word_list(lines, *_WORDS[form], strict)
    if form == "word":
        return _one_word(lines[0], truth)
    if re.fullmatch(r"0|-?[1-9][0-9]*", truth):
        lines = [_GROUPED.sub(lambda digits: re.sub(r"\D", "", digits[0]), line) for line in lines]
        line = _line_with_number(lines, above) if above else lines[0]
        return _number(re.sub(r"^1[.)] +(?=-?[0-9]+$)", "", line), strict)
    return _unwrapped(" ".join(lines[: len(truth.splitlines())]), " ".join(truth.split()))


def _only_opens(line: str) -> bool:
    """Whether a line is blank, bare markup, or an announcement such as "The neighbours are:"."""
    return bool(re.fullmatch(r"[\[\]:]*|[a-z ,]+:", _plain(line)))


def _plain(line: str) -> str:
    line = _OPERATOR.sub("\u00d7", _ESCAPED.sub(r"\1", line.translate(_SIGNS)))
    spaced = _LATEX_SPACE.sub(" ", _SYMBOLS.sub("", line))
    return " ".join(_MARKUP.sub("", spaced).lower().split())


def _statement(line: str) -> str:
    """A line without its markup, an opening such as "the sequence is", and a closing remark."""
    said = _LEAD_IN.sub("", _plain(line)).strip()
    return _REMARK.split(said, maxsplit=1)[0].strip(" .,;:!()[]")


def _word_list(lines: list[str], full: str, bare: str, strict: bool) -> str | None:
    def words_of(line: str) -> list[str]:
        # A full stop opens a remark, unless nothing but more of the list comes after it.
        items = re.sub(r"(?<!\S)\d+[.)]\s|(?<!\.)\.++(?!\S)|,", " ", _plain(line)).split()
        if len(items) > 1 and all(re.fullmatch(full, item) for item in items[1:]):
            line = " ".join(items)
        said = re.sub("^[a-z ]{5,40}:", "", _statement(_BULLET.sub("", line))).partition(" is ")[0]
        return re.sub(r"[-=]{1,2}>|\s-\s|[,;|\[\]]|\sand\s", " ", said).split()

    # A damaged word, with keys of any length, stays in and makes the answer wrong.
    full = full if strict else re.sub(r"\{\d\}", "+", full)
    words = words_of(lines[0])
    # A list may go on below, one word a line or wrapped.
    is_bulleted = _BULLET.match(lines[0])
    below = [
        line
        for line, after in pairwise([*lines[1:], ""])
        if line or not (is_bulleted and _BULLET.match(after))
    ]
    for more in map(words_of, below):
        if not more or not all(re.fullmatch(full, word) for word in more):
            break
        words += more
    has_full = any(re.fullmatch(full, word) for word in words)
    is_clean = bool(words) and all(re.fullmatch(f"{full}|{bare}", word) for word in words)
    return " ".join(words) if (has_full and is_clean if strict else has_full or is_clean) else None


def _one_word(line: str, truth: str) -> str | None:
    found = re.fullmatch(r"(?:the )?([a-z]+)(?:, (?!or\b).*)?", _statement(line))
    return found and (truth if found[1] == truth.lower() else found[1])


def _line_with_number(lines: list[str], above: list[str]) -> str:
    """The line that holds a numeric result. Below a label or heading, intermediate steps often come first."""
    if lines[0].startswith("1. ") and any(line.startswith("2. ") for line in lines):
        return ""
    sums = list(takewhile(lambda said: "=" in said and not re.search("[a-z]{2}", said), map(_plain, lines)))
    if sums:
        return sums[-1]
    is_formula = any(line.endswith(("\\[", "$$")) for line in above)
    return lines[0] if is_formula else lines[0].removeprefix("- ")


def _number(line: str, strict: bool) -> str | None:
    said = _CONDITION.sub("", _statement(line)).strip(" ,")
    # In `6*7 = 42` and `f(3) is 42` the value comes last, but in `42 when x = 3` it comes first.
    first = re.split(r"[,;]\s(?!or\b)(?=[a-z])|\s(?:when|for|at|if|with)\s", said)[0]
    last = re.split(_EQUALS if strict else rf"{_EQUALS}|\bis\b", said)[-1].strip()
    is_prose = re.search(r"[a-z]{2} [a-z]{2}|: ", said)
    for part in (first,) if strict and is_prose else (first, last):
        if found := _NUMBER.fullmatch(part):
            if strict and re.search("[a-z]", part):
                return None
            digits = found[2].replace(",", "") + (found[3] or "")
            return f"-{digits}" if found[1] == "-" and digits != "0" else digits
    return None


def _unwrapped(text: str, truth: str) -> str:
    """Strip markup one layer at a time, since the true answer may have quotes or a full stop of its own."""
    text = " ".join(text.split())
    for _ in _WRAPPERS:
        if text != truth:
            text = next((found[1] for wrapper in _WRAPPERS if (found := wrapper.fullmatch(text))), text)
    return truth if _ESCAPED.sub(r"\1", text) == truth else text

"""Reading an answer of a known form out of the text that follows its label."""

import re
from itertools import pairwise, takewhile
from typing import Literal

Form = Literal["pen", "pen-natural", "perm", "word", "text"]
"""A `text` answer that is a whole number is read as a number."""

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
_PEELS = (
    re.compile(r"(?:\*{1,3}|`{1,3}|\${1,2}|__) ?(.+?) ?(?:\*{1,3}|`{1,3}|\${1,2}|__)"),
    re.compile(rf"[{_QUOTES}](.+)[{_QUOTES}]"),
    re.compile(r"\\(?:boxed|text\w*|math\w+)\{\s*(.+?)\s*\}"),
    re.compile(r"\\[(\[]\s*(.+?)\s*\\[)\]]"),
    re.compile(r"(.+?) \([A-Za-z]+ [^()]*\)"),
    re.compile(r"(.+?)\. [A-Z][a-z]* .*"),
    re.compile(r"(.+?) ?(?:\.|\*\*|`)"),
    re.compile(r"\*\*(.+)"),
)


def read_form(text: str, form: Form, truth: str, strictly: bool) -> str | None:
    """The answer that `text` opens with, spelled as the task spells it, or None.

    `strictly` is for text with no clear label, where prose must not pass for an answer. `truth` only says
    how an answer looks: whether it is a number, and which marks belong to it.
    """
    lines = [line.strip() for line in text.splitlines() if not re.fullmatch(r"\s*```\w*\s*", line)]
    start = next((place for place, line in enumerate(lines) if line == truth or not _only_opens(line)), 0)
    above, lines = lines[:start], lines[start:]
    if not any(lines):
        return None
    if form in _WORDS:
        return _word_list(lines, *_WORDS[form], strictly)
    if form == "word":
        return _one_word(lines[0], truth)
    if re.fullmatch(r"0|-?[1-9][0-9]*", truth):
        lines = [_GROUPED.sub(lambda digits: re.sub(r"\D", "", digits[0]), line) for line in lines]
        line = _line_with_number(lines, above) if above else lines[0]
        return _number(re.sub(r"^1[.)] +(?=-?[0-9]+$)", "", line), strictly)
    return _peeled(" ".join(lines[: len(truth.splitlines())]), " ".join(truth.split()))


def _only_opens(line: str) -> bool:
    """Whether it is blank, bare markup, or an announcement such as "The neighbours are:"."""
    return bool(re.fullmatch(r"[\[\]:]*|[a-z ,]+:", _plain(line)))


def _plain(line: str) -> str:
    line = _OPERATOR.sub("\u00d7", _ESCAPED.sub(r"\1", line.translate(_SIGNS)))
    spaced = _LATEX_SPACE.sub(" ", _SYMBOLS.sub("", line))
    return " ".join(_MARKUP.sub("", spaced).lower().split())


def _statement(line: str) -> str:
    """A line without its markup, an opening such as "the sequence is", and a closing remark."""
    said = _LEAD_IN.sub("", _plain(line)).strip()
    return _REMARK.split(said, maxsplit=1)[0].strip(" .,;:!()[]")


def _word_list(lines: list[str], full: str, bare: str, strictly: bool) -> str | None:
    def words_of(line: str) -> list[str]:
        # A full stop opens a remark, unless nothing but more of the list comes after it.
        items = re.sub(r"(?<!\S)\d+[.)]\s|(?<!\.)\.++(?!\S)|,", " ", _plain(line)).split()
        if len(items) > 1 and all(re.fullmatch(full, item) for item in items[1:]):
            line = " ".join(items)
        said = re.sub("^[a-z ]{5,40}:", "", _statement(_BULLET.sub("", line))).partition(" is ")[0]
        return re.sub(r"[-=]{1,2}>|\s-\s|[,;|\[\]]|\sand\s", " ", said).split()

    # A damaged word, with keys of any length, stays in and makes the answer wrong.
    full = full if strictly else re.sub(r"\{\d\}", "+", full)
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
    return " ".join(words) if (has_full and is_clean if strictly else has_full or is_clean) else None


def _one_word(line: str, truth: str) -> str | None:
    found = re.fullmatch(r"(?:the )?([a-z]+)(?:, (?!or\b).*)?", _statement(line))
    return found and (truth if found[1] == truth.lower() else found[1])


def _line_with_number(lines: list[str], above: list[str]) -> str:
    """Below a label, as under a heading, there is often working before the result."""
    if lines[0].startswith("1. ") and any(line.startswith("2. ") for line in lines):
        return ""
    sums = list(takewhile(lambda said: "=" in said and not re.search("[a-z]{2}", said), map(_plain, lines)))
    if sums:
        return sums[-1]
    is_formula = any(line.endswith(("\\[", "$$")) for line in above)
    return lines[0] if is_formula else lines[0].removeprefix("- ")


def _number(line: str, strictly: bool) -> str | None:
    said = _CONDITION.sub("", _statement(line)).strip(" ,")
    # In `6*7 = 42` and `f(3) is 42` the value comes last, but in `42 when x = 3` it comes first.
    first = re.split(r"[,;]\s(?!or\b)(?=[a-z])|\s(?:when|for|at|if|with)\s", said)[0]
    last = re.split(_EQUALS if strictly else rf"{_EQUALS}|\bis\b", said)[-1].strip()
    is_prose = re.search(r"[a-z]{2} [a-z]{2}|: ", said)
    for part in (first,) if strictly and is_prose else (first, last):
        if found := _NUMBER.fullmatch(part):
            if strictly and re.search("[a-z]", part):
                return None
            digits = found[2].replace(",", "") + (found[3] or "")
            return f"-{digits}" if found[1] == "-" and digits != "0" else digits
    return None


def _peeled(text: str, truth: str) -> str:
    """Marks come off one at a time, since the true answer may have quotes or a full stop of its own."""
    text = " ".join(text.split())
    for _ in _PEELS:
        if text != truth:
            text = next((found[1] for peel in _PEELS if (found := peel.fullmatch(text))), text)
    return truth if _ESCAPED.sub(r"\1", text) == truth else text

"""Samples as benchmarks publish them: SCAN's lines, TSV without a header, and parallel files."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from complab.errors import InputError, excerpt
from complab.tables.delimited import HEADER_WITHIN_LINES, MAX_RECORDS, check_size, header_key, read_table_text
from complab.tables.totals import refuse_totals

_LINE = re.compile(r"[^\n]*\n?")
_BLANK = " \t\n\xa0\x1a\ufeff"
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_NAME = re.compile(r"[^\W\d][\w -]*")
_USUAL_HEADER = re.compile(r"(input|output|source|src|target|tgt|question|answer|command|action|label)s?")


class Pair(NamedTuple):
    line: int
    prompt: str
    answer: str


def headerless_pairs(text: str, path: Path) -> list[Pair] | None:
    """None if the text is in neither form. Most of its first lines decide, so that a bad one can be named."""
    head = [line for _, line in islice(_lines(text, path), HEADER_WITHIN_LINES)]
    if not head or any(
        header_key(cell) == "prompt" for line in head for cell in re.split(r'[,\t;|:"]', line[:10_000])
    ):
        return None
    if 2 * sum(line.lstrip().startswith("IN:") for line in head) >= len(head):
        return [_scan_pair(number, line, path) for number, line in _lines(text, path)]
    if 2 * sum("\t" in line.strip() for line in head) >= len(head):
        width = Counter(line.rstrip().count("\t") + 1 for line in head if "\t" in line.strip()).most_common(1)
        return _tab_pairs(text, width[0][0], path)
    return None


def parallel_pairs(source: Path, target: Path) -> list[Pair]:
    """Each line of `source` with the same line of `target`, blank lines apart."""
    texts = [read_table_text(path) for path in (source, target)]
    prompts, answers = (dict(_lines(text, path)) for text, path in zip(texts, (source, target), strict=True))
    in_both = min(text.count("\n", 0, -1) + 1 for text in texts)
    only_source, only_target = (
        any(number <= in_both for number in own.keys() - other.keys())
        for own, other in ((prompts, answers), (answers, prompts))
    )
    # Where each file has a gap that the other lacks, the lines between the two could pair up in two ways.
    if len(prompts) != len(answers) or (only_source and only_target):
        line = min(
            next(pair for pair in zip_longest(prompts, answers, fillvalue=2**62) if pair[0] != pair[1])
        )
        has, lacks = (source, target) if line in prompts else (target, source)
        raise InputError(
            f"{lacks}, line {line}: nothing stands beside that line of {has}. The source has "
            f"{len(prompts):,} lines of text and the target {len(answers):,}. Keep the two files in step."
        )
    return [
        Pair(number, prompt.strip(), answer.strip())
        for (number, prompt), answer in zip(prompts.items(), answers.values(), strict=True)
    ]


def _lines(text: str, path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers. Files joined with `cat` keep their byte-order marks."""
    numbered = enumerate((match[0] for match in _LINE.finditer(text)), 1)
    for count, (number, line) in enumerate((pair for pair in numbered if pair[1].strip(_BLANK)), 1):
        if count > MAX_RECORDS:
            check_size(str(path), count, 1)
        yield number, line.strip("\n\ufeff").replace("\xa0", " ")


def _scan_pair(number: int, line: str, path: Path) -> Pair:
    before, *parts = re.split(r"\b(IN:|OUT:)", line)
    if before.strip() or parts[::2] != ["IN:", "OUT:"] or not all(map(str.strip, parts)):
        raise InputError(
            f"{path}, line {number}: {excerpt(line)} is not of the form `IN: prompt OUT: answer`. "
            "Correct the line, or remove it."
        )
    return Pair(number, parts[1].strip(), parts[3].strip())


def _tab_pairs(text: str, width: int, path: Path) -> list[Pair]:
    pairs = []
    for number, line in _lines(text, path):
        # A tab more or less would shift the cells, and make a part of the prompt the answer.
        if not line.rstrip().count("\t") < width <= line.count("\t") + 1:
            cells = line.rstrip().count("\t") + 1
            raise InputError(
                f"{path}, line {number}: {cells} cell{'s' * (cells > 1)}, where most lines have {width} "
                "between tabs. Correct the line, or remove it."
            )
        pair = Pair(number, *map(_unquoted, line.split("\t", 2)[:2]))
        for name in ("prompt", "answer"):
            if not getattr(pair, name):
                raise InputError(f"{path}, line {number}: the {name} is missing. Add it, or remove the line.")
        pairs.append(pair)
    _refuse_other_header(pairs, path)
    counting = [str(n) for n in range(len(pairs) + 1)]
    if width > 2 and [pair.prompt for pair in pairs] in (counting[:-1], counting[1:]):
        raise InputError(
            f"{path}: there is no header, and the first column only numbers the rows. Remove that column, or "
            "add a header that names `prompt` and `answer`."
        )
    refuse_totals([pair[1:] for pair in pairs], [f"{path}, line {pair.line}" for pair in pairs])
    return pairs


def _unquoted(cell: str) -> str:
    """Spreadsheets put quotes around some cells. Benchmarks do not, so any other quote is text."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(cell) else cell


def _refuse_other_header(pairs: list[Pair], path: Path) -> None:
    """A header with other names than ours would pass for a sample."""
    head = pairs[:1000]
    words = Counter(word for pair in head for word in {*pair.prompt.split(), *pair.answer.split()})

    def has_only_new_names(pair: Pair) -> bool:
        return all(_NAME.fullmatch(cell) and all(words[w] == 1 for w in cell.split()) for cell in pair[1:])

    first, *others = head
    is_usual = all(_USUAL_HEADER.fullmatch(header_key(cell)) for cell in first[1:])
    if is_usual or (
        has_only_new_names(first) and 10 * sum(map(has_only_new_names, others)) < len(others) - 9
    ):
        raise InputError(
            f"{path}, line {first.line}: {excerpt(first.prompt)} and {excerpt(first.answer)} look like a "
            "header. Call the columns `prompt` and `answer`. If the line is a sample, move it down."
        )

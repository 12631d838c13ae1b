"""Data files of prompts and answers: how an experiment declares them, and how one is read."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mode
from string import Formatter
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from complab.errors import InputError, excerpt
from complab.inputs import tabular
from complab.inputs.fields import Settings

Column = Literal["prompt", "answer", "steps", "split", "group"]
COLUMNS: tuple[Column, ...] = get_args(Column)
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SCAN = "IN: {prompt} OUT: {answer}"
_CHAT_COLUMNS = ("messages", "conversations")
_USUAL_HEADER = re.compile(
    r"(prompt|input|output|source|src|target|tgt|question|answer|command|action|label)s?"
)
_Lines = list[tuple[int, str]]


class Sample(NamedTuple):
    place: str
    """The sample's address for messages, such as `line 3`."""
    prompt: str = ""
    """A table's cell is not stripped, since a whole prompt ends in a space."""
    answer: str = ""
    steps: str = ""
    split: str = ""
    group: str = ""


class SampleFile(NamedTuple):
    """A data file's samples, and how they were read."""

    samples: list[Sample]
    has_header: bool = False
    read_by: str = ""
    """`columns` or `pattern`, if that declaration applied to the file."""


def _regex(pattern: str) -> re.Pattern[str]:
    """A pattern as a regular expression. No field may hold a separator, so a match is unambiguous."""
    lines = []
    for template in filter(str.strip, pattern.split("\n")):
        fields, literals = list[str](), [""]
        for literal, field, _, _ in Formatter().parse(template):
            literals[-1] += literal
            if field is not None:
                fields.append(f"?P<{field}>" if field else "?:")
                literals.append("")
        if "" in literals[1:-1]:
            raise ValueError("two fields touch. Put the text that separates them in between")
        separators = [re.sub(r"(\\ )+", "(?<! ) ++", re.escape(text)) for text in literals[1:-1]]
        suffix = re.escape(literals[-1].strip()) if fields else ""
        # Only a suffix needs backtracking, which is quadratic in a run of spaces.
        cell = (f"(?:(?!{'|'.join(separators)}).)*" if separators else ".*") + "+" * (not suffix)
        cells = (
            f"({field}{cell}){after}" for field, after in zip(fields, [*separators, suffix], strict=False)
        )
        lines.append(f" *+{re.escape(literals[0].strip())} *+{''.join(cells)}[ \t]*")
    return re.compile("\n".join(lines))


def _checked_pattern(pattern: str) -> str:
    named = [field for _, field, _, _ in Formatter().parse(pattern) if field]
    if len(named) > len(set(named)) or not {"prompt", "answer"} <= set(named) <= set(COLUMNS):
        raise ValueError(
            "write {prompt} and {answer} once each. The other fields are {steps}, {split}, {group}, and {} "
            "for text to ignore. A literal brace is doubled"
        )
    _regex(pattern)
    return pattern


class FileForm(Settings):
    columns: dict[Column, str | None] = {}
    """For files with a header: the file's own name for each column, or null to ignore one."""
    pattern: Annotated[str, AfterValidator(_checked_pattern)] | None = None
    """For text files: one sample, such as `{prompt}={answer}`. It may span lines."""

    def check_used(self, files: Iterable[SampleFile]) -> None:
        """Refuse a declaration that fits no file. Beside files that need none, a typo would go unnoticed."""
        for key in {key for key in ("columns", "pattern") if getattr(self, key)} - {f.read_by for f in files}:
            raise InputError(f"`{key}` fits no file: {excerpt(getattr(self, key))}. Correct or remove it.")


class Parallel(Settings):
    source: str
    """A prompt on each line."""
    target: str
    """The prompt's answer, on the same line."""


File = str | Parallel


def _file(value: object) -> File:
    if isinstance(value, File):
        return value
    if isinstance(value, dict) and value.keys() <= Parallel.model_fields.keys():
        return Parallel.model_validate(value)
    raise ValueError(f"{excerpt(value)} is not a file. Give a path, or `{{source: PATH, target: PATH}}`")


def _files(value: object) -> File | dict[str, File]:
    if not isinstance(value, dict) or "source" in value:
        return _file(value)
    files = {str(key): _file(file) for key, file in value.items()}
    for key in files:
        if (split := SPLIT_NAMES.get(key.lower(), key)) not in files:
            raise ValueError(
                f"`{key}` would name a test set. Write `{split}`, or another name for a test set"
            )
        if not key.strip() or "." in key or not key.isprintable():
            raise ValueError(f"{excerpt(key)} cannot name a test set. Use printable characters, and no dot")
    if "train" not in files:
        raise ValueError("`train` is missing. Write `{train: FILE, test: FILE}`, or give one file")
    return files


TaskFiles = Annotated[File | dict[str, File], BeforeValidator(_files)]
"""One file, or one for each split and each named test set."""


class FamilyFiles(FileForm):
    name: str
    """The family's name in tables and plots."""
    composed: dict[str, TaskFiles]
    """The composed task's name and its files."""
    subtasks: dict[str, TaskFiles] = {}
    """Each sub-task's name and files."""
    tag: Annotated[str, Field(min_length=1)] | None = None
    """Opens the prompts of all its tasks, so that nothing but the body tells them apart."""
    tokenizer: Literal["word"] | None = None
    """Set from a run's `data.tokenizer`, where that makes rows with different spacing one problem."""

    @model_validator(mode="after")
    def _one_composed(self) -> Self:
        if len(self.composed) != 1:
            raise ValueError("a family has one composed task. Write `composed: {NAME: FILE}`")
        if twice := self.composed.keys() & self.subtasks.keys():
            raise ValueError(f"two tasks are called {min(twice)}. Give each its own name")
        return self

    def anchored(self, folder: Path) -> "FamilyFiles":
        def absolute(value: object) -> object:
            if isinstance(value, dict):
                return {key: absolute(inner) for key, inner in value.items()}
            return str(absolute_path(str(value), folder))

        values = self.model_dump()
        return FamilyFiles.model_validate(
            values | {key: absolute(values[key]) for key in ("composed", "subtasks")}
        )

    def files(self) -> dict[str, dict[str, File]]:
        """The files by task, then by split or named test set. A task's only file has the empty key."""
        tasks = self.composed | self.subtasks
        return {name: files if isinstance(files, dict) else {"": files} for name, files in tasks.items()}

    def paths(self) -> list[Path]:
        return [path for task in self.files().values() for file in task.values() for path in paths_of(file)]


def absolute_path(path: str, folder: Path) -> Path:
    return (folder / Path(path).expanduser()).resolve()


def paths_of(file: File | Path) -> list[Path]:
    """The file with the prompts, and any parallel file with the answers."""
    if isinstance(file, Parallel):
        return [Path(file.source), Path(file.target)]
    target = {".src": ".tgt", ".SRC": ".TGT"}.get(Path(file).suffix)
    return [Path(file), Path(file).with_suffix(target)] if target else [Path(file)]


def split_named(cell: str, place: str) -> str:
    """`train`, `validation` or `test`, from any of their usual spellings."""
    try:
        return SPLIT_NAMES[cell.strip().lower()]
    except KeyError:
        raise InputError(f"{place}: `split` is {excerpt(cell)}. Write train, validation or test.") from None


def read_samples(
    file: File | Path, form: FileForm | None = None, wanted: Sequence[Column] = ("prompt", "answer")
) -> SampleFile:
    """The `wanted` columns of a data file. Any but `prompt` and `answer` may be empty, on every row."""
    (path, *target), form = paths_of(file), form or FileForm()
    if target:
        read = _parallel(path, *target)
    else:
        read = (not tabular.is_parquet(path) and _text(path, form)) or _table(path, form, wanted)
    for name in wanted:
        empty = [sample for sample in read.samples if not getattr(sample, name).strip()]
        if empty and (name in ("prompt", "answer") or len(empty) < len(read.samples)):
            raise InputError(f"{path}, {empty[0].place}: the {name} is missing. Add it, or remove the row.")
    *others, last = read.samples
    is_total = re.fullmatch(r"((grand )?totals?|sum|average|mean):?", last.prompt.strip(), re.IGNORECASE)
    if is_total and others and not any(sample.prompt.isalpha() for sample in others):
        raise InputError(f"{path}, {last.place}: this looks like a totals row. Remove it, or move it up.")
    return read


def _table(path: Path, form: FileForm, wanted: Sequence[Column]) -> SampleFile:
    declared = {header for header in form.columns.values() if header}
    rows = tabular.read_rows(path, [*COLUMNS, *_CHAT_COLUMNS, *declared])
    places = [f"{rows.index.name} {number}" for number in rows.index]
    # A file with none of the declared columns keeps the usual names, so that a family can mix the two.
    applies = bool(declared & set(rows)) or not declared or "prompt" not in rows
    own = form.columns if applies else {}
    headers = {name: own.get(name, None if name in own.values() else name) for name in wanted}
    cells = {name: rows[header].tolist() for name, header in headers.items() if header in rows}
    if chat := next((name for name in _CHAT_COLUMNS if name in rows and "answer" not in cells), None):
        turns = [_turns(cell, f"{path}, {place}") for cell, place in zip(rows[chat], places, strict=True)]
        cells |= {"prompt": ["\n".join(t[:-1]) for t in turns], "answer": [t[-1] for t in turns]}
    for name in cells.keys() & {"prompt", "answer"}:
        if isinstance(first := cells[name][0], tabular.JsonList) and '"role": ' in first:
            pairs = zip(cells[name], places, strict=True)
            cells[name] = ["\n".join(_turns(cell, f"{path}, {at}", name == "answer")) for cell, at in pairs]
    for name in wanted:
        if name not in cells and (name in ("prompt", "answer") or own.get(name)):
            raise InputError(
                f"{path}: no column {headers[name] or name!r} among {tabular.list_names([*rows.columns])}. "
                f"Name it in `columns: {{{name}: HEADER}}`, or describe a text file with a `pattern` such as "
                '"{prompt}={answer}".'
            )
    columns = (map(str.strip, cells.get(name, [""] * len(rows))) for name in COLUMNS[1:])
    return SampleFile(
        list(map(Sample, places, cells["prompt"], *columns)), True, "columns" if applies else ""
    )


def _turns(cell: str, place: str, answered: bool = True) -> list[str]:
    """A chat's messages as text, from OpenAI's or ShareGPT's keys. If `answered`, the assistant's is last."""

    def text(message: dict[str, Any]) -> str:
        content = message["content" if "content" in message else "value"]
        return (content if isinstance(content, str) else "".join(part["text"] for part in content)).strip()

    try:
        messages = json.loads(cell)
        speaker = messages[-1].get("role", messages[-1].get("from")).lower()
        if not answered or speaker in ("assistant", "gpt", "model"):
            return list(map(text, messages))
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(
        f"{place}: {excerpt(cell)} is not a chat that ends with the assistant's answer. "
        'List messages like {"role": "user", "content": "..."}.'
    )


def _text(path: Path, form: FileForm) -> SampleFile | None:
    """A text file's samples, by the first pattern that fits most of its first lines. None for a table."""
    if tabular.JSON_START.match(text := tabular.read_rows_text(path)):
        return None
    lines, headers = _lines(text), [form.columns.get(name) or name for name in ("prompt", "answer")]
    head = lines[: tabular.HEADER_WITHIN_LINES]
    for _, line in head:
        cells = set(map(tabular.header_key, re.split(r'[,\t;|"]', line[:10_000])))
        if cells >= set(map(tabular.header_key, headers)) or cells >= {"prompt", "answer"}:
            return None
    tabs = [line.rstrip().count("\t") for _, line in head if "\t" in line.strip()]
    tsv = "{prompt}\t{answer}" + "\t{}" * (mode(tabs or [1]) - 1)
    for pattern in filter(None, (form.pattern, _SCAN, tsv)):
        matches = [match for _, match in _matches(head, pattern)]
        if 2 * sum(map(bool, matches)) >= len(matches):
            samples = _matched(lines, pattern, path)
            if pattern is tsv:
                samples = _from_tsv(samples, "{}" in pattern, path)
            if pattern is not _SCAN:
                _refuse_header(samples, path)
            return SampleFile(samples, read_by="pattern" if pattern is form.pattern else "")
    return SampleFile(_matched(lines, form.pattern, path)) if form.pattern and not form.columns else None


def _lines(text: str) -> _Lines:
    return list(tabular.numbered_lines(text.replace("\xa0", " ")).items())


def _height(pattern: str) -> int:
    return sum(bool(line.strip()) for line in pattern.split("\n"))


def _matches(lines: _Lines, pattern: str) -> Iterator[tuple[_Lines, re.Match[str] | None]]:
    """Each sample's lines, and their match."""
    regex, height = _regex(pattern), _height(pattern)
    for start in range(0, len(lines), height):
        own = lines[start : start + height]
        yield own, regex.fullmatch("\n".join(line for _, line in own))


def _matched(lines: _Lines, pattern: str, path: Path) -> list[Sample]:
    tabular.check_size(path, len(lines) // _height(pattern), 1)
    samples, spans = [], set()
    for own, match in _matches(lines, pattern):
        number, line = own[0]
        # A blank line within only some samples may be an empty field, which would shift all that follow.
        spans.add(own[-1][0] - number)
        if not match or len(spans) > 1:
            raise InputError(
                f"{path}, line {number}: {excerpt(line)} does not fit {pattern!r}: a part is missing, or a "
                "separator recurs. Correct or remove the sample, or give another `pattern`."
            )
        samples.append(Sample(f"line {number}", **{k: cell.strip() for k, cell in match.groupdict().items()}))
    return samples


def _from_tsv(samples: list[Sample], has_more_columns: bool, path: Path) -> list[Sample]:
    """A headerless TSV's samples, unquoted. Row numbers or categories in the first column are refused."""

    def unquoted(cell: str) -> str:
        """A cell without the quotes that a spreadsheet puts around it. Any other quote is text."""
        return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell

    prompts, counting = [sample.prompt for sample in samples], list(map(str, range(len(samples) + 1)))
    are_few = 2 * len(set(prompts)) < len({sample.answer for sample in samples})
    if has_more_columns and (are_few or prompts in (counting[:-1], counting[1:])):
        raise InputError(
            f"{path}: the first column looks like row numbers or categories. Say which columns to read, as "
            'in `pattern: "{}\\t{prompt}\\t{answer}"`.'
        )
    return [Sample(sample.place, unquoted(sample.prompt), unquoted(sample.answer)) for sample in samples]


def _refuse_header(samples: list[Sample], path: Path) -> None:
    """Refuse a first sample that is an undeclared header: usual names, or words unlike any other row's."""
    first, *others = head = [(sample.prompt, sample.answer) for sample in samples[:1000]]
    uses = Counter(word for cells in head for word in set(" ".join(cells).split()))

    def has_own_words(cells: tuple[str, str]) -> bool:
        return all(cells) and all(word[0].isalpha() and uses[word] == 1 for word in " ".join(cells).split())

    is_usual = all(_USUAL_HEADER.fullmatch(tabular.header_key(cell)) for cell in first)
    if is_usual or (has_own_words(first) and 10 * sum(map(has_own_words, others)) < len(others) - 9):
        raise InputError(
            f"{path}, {samples[0].place}: {excerpt(first[0])} and {excerpt(first[1])} look like a header. "
            "Name them in `columns: {prompt: HEADER, answer: HEADER}`. If the line is a sample, move it down."
        )


def _parallel(source: Path, target: Path) -> SampleFile:
    """Each line of `source` with the same line of `target`, blank lines apart."""
    texts = [tabular.read_rows_text(path) for path in (source, target)]
    prompts, answers = (dict(_lines(text)) for text in texts)
    tabular.check_size(source, len(prompts), 1)
    shared = min(text.count("\n", 0, -1) + 1 for text in texts)
    lone = [
        min(own.keys() - other, default=shared + 1) for own, other in ((prompts, answers), (answers, prompts))
    ]
    # Where each file has a gap that the other lacks, the lines between the two could pair up in two ways.
    if len(prompts) != len(answers) or max(lone) <= shared:
        line = min(prompts.keys() ^ answers.keys())
        has, lacks = (source, target) if line in prompts else (target, source)
        raise InputError(
            f"{lacks}, line {line}: nothing stands beside that line of {has}. The source has "
            f"{len(prompts):,} lines of text and the target {len(answers):,}. Keep the two files in step."
        )
    pairs = zip(prompts.items(), answers.values(), strict=True)
    return SampleFile([Sample(f"line {n}", prompt.strip(), answer.strip()) for (n, prompt), answer in pairs])

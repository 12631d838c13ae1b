"""Users' files of prompts and answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from complab.errors import InputError, excerpt
from complab.tables.delimited import read_table_text, records_in
from complab.tasks.headerless import headerless_pairs, parallel_pairs

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class FileSample:
    line: int
    prompt: str
    answer: str
    """Empty where the file need not give one."""
    extras: dict[str, str]
    """The further columns that were asked for, and that the file fills."""
    under_header: bool = True


def read_samples(
    path: Path, with_answers: bool = True, extras: Sequence[str] = (), target: Path | None = None
) -> list[FileSample]:
    """The samples of a JSON Lines or CSV file with the columns `prompt` and `answer`, or of a headerless one.

    Each of `extras` must be filled on every line or on none. A `target` has the answers to the file's lines.
    """
    if target := target or target_beside(path):
        pairs = parallel_pairs(path, target)
    elif (found := headerless_pairs(text := read_table_text(path), path)) is not None:
        pairs = found
    else:
        return _under_header(text, path, with_answers, extras)
    return [FileSample(*pair, {}, under_header=False) for pair in pairs]


def target_beside(path: Path) -> Path | None:
    return path.with_suffix(target) if (target := {".src": ".tgt", ".SRC": ".TGT"}.get(path.suffix)) else None


def _under_header(text: str, path: Path, with_answers: bool, extras: Sequence[str]) -> list[FileSample]:
    required = ["prompt", "answer"] if with_answers else ["prompt"]
    records = records_in(text, path, required, [*([] if with_answers else ["answer"]), *extras]).records
    filled = [name for name in extras if any(record.cells.get(name, "").strip() for record in records)]
    samples = []
    for record in records:
        for name in (*required, *filled):
            if not record.cells.get(name, "").strip():
                raise InputError(
                    f"{path}, line {record.line}: `{name}` is missing. Add it, or remove the line."
                )
        answer, further = record.cells.get("answer", ""), {n: record.cells[n].strip() for n in filled}
        samples.append(FileSample(record.line, record.cells["prompt"], answer.strip(), further))
    return samples


def split_named(cell: str, place: str) -> str:
    """`train`, `validation` or `test`, from any of their usual spellings."""
    try:
        return SPLIT_NAMES[cell.strip().lower()]
    except KeyError:
        raise InputError(f"{place}: `split` is {excerpt(cell)}. Write train, validation or test.") from None

"""Users' files of prompts and answers."""

from dataclasses import dataclass
from pathlib import Path

from complab.delimited import read_records
from complab.errors import InputError


@dataclass(frozen=True)
class FileSample:
    line: int
    prompt: str
    answer: str
    """Empty where the file need not give one."""


def read_samples(path: Path, with_answers: bool = True) -> list[FileSample]:
    """The samples of a JSON Lines or CSV file with the columns `prompt` and `answer`."""
    required = ["prompt", "answer"] if with_answers else ["prompt"]
    samples = []
    for record in read_records(path, required, [] if with_answers else ["answer"]).records:
        for name in required:
            if not record.cells.get(name, "").strip():
                raise InputError(
                    f"{path}, line {record.line}: `{name}` is missing. Add it, or remove the line."
                )
        samples.append(
            FileSample(record.line, record.cells["prompt"], record.cells.get("answer", "").strip())
        )
    return samples

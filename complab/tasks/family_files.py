"""How an experiment names the data files of a family."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from complab.errors import excerpt
from complab.inputs.fields import Settings
from complab.tasks.sample_files import SPLIT_NAMES, target_beside


class Parallel(Settings):
    source: str
    """A prompt on each line."""
    target: str
    """Its answer, on the same line."""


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


class FamilyFiles(Settings):
    name: str
    """The family's name in tables and plots."""
    composed: dict[str, TaskFiles]
    """The composed task's name and its files."""
    subtasks: dict[str, TaskFiles] = {}
    """Each sub-task's name and files."""
    tag: Annotated[str, Field(min_length=1)] | None = None
    """Opens the prompts of all its tasks, so that nothing but the body tells them apart."""

    @model_validator(mode="after")
    def _one_composed(self) -> Self:
        if len(self.composed) != 1:
            raise ValueError("a family has one composed task. Write `composed: {NAME: FILE}`")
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

    def paths(self) -> list[Path]:
        tasks = (*self.composed.values(), *self.subtasks.values())
        return [path for task in tasks for file in by_key(task).values() for path in paths_of(file) if path]


def absolute_path(path: str, folder: Path) -> Path:
    return (folder / Path(path).expanduser()).resolve()


def by_key(files: File | dict[str, File]) -> dict[str, File]:
    """A task's only file has the empty key."""
    return files if isinstance(files, dict) else {"": files}


def paths_of(file: File) -> tuple[Path, Path | None]:
    """The file with the prompts, and any other with the answers."""
    if isinstance(file, Parallel):
        return Path(file.source), Path(file.target)
    return Path(file), target_beside(Path(file))

"""A run's findings for a reader: what `complab.explain` returns and writes, and the report shows."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from complab.config.named_tests import size_label
from complab.errors import InputError
from complab.evaluation.findings import FORMAT_VERSION, Findings
from complab.report.runs import DetailedRun
from complab.report.sentences import sentences_of, telling_features
from complab.storage.files import check_version
from complab.storage.outputs import replace_outputs
from complab.storage.runs import RunFolder

if TYPE_CHECKING:
    from complab.report.figures.layout import PaperFigure, Sheet

FOLDER = "explanation"
"""Where a run's folder keeps its explanations."""
EXPLANATION_FILES = tuple(f"explanation.{suffix}" for suffix in ("json", "pdf", "svg", "png"))


def default_folder(run: Path, test: str | None, sizes: Mapping[str, Any]) -> Path:
    """A folder for each set of problems, so that one explanation never replaces that of another set."""
    return run / FOLDER / quote(_problems_label(test, sizes), safe="=,")


def _problems_label(test: str | None, sizes: Mapping[str, Any]) -> str:
    """The name of a set of problems. It is empty for the usual test set."""
    chosen = sizes if test is None else {"test": test}
    return ",".join(f"{name}={size_label(chosen[name])}" for name in sorted(chosen))


class Explanation(Findings):
    """Where one model goes wrong. Its fields are those of `explanation.json`."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The explanation in an `explanation.json`."""
        try:
            values = json.loads(Path(path).read_bytes())
            check_version(values, Path(path), FORMAT_VERSION)
            return cls.model_validate(values)
        except InputError:
            raise
        except (OSError, ValueError):
            raise InputError(
                f"{path}: not an explanation. Give the JSON file of `complab explain`."
            ) from None

    @property
    def sentences(self) -> list[str]:
        return sentences_of(self)

    def __str__(self) -> str:
        return "\n".join(self.sentences)

    __repr__ = __str__

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"sentences": self.sentences}

    def figure(self, style: "Sheet | Sequence[Sheet] | None" = None) -> "PaperFigure":
        """A matplotlib Figure. `style` is as for `complab.figure`."""
        from complab.report.figures.explanation import explanation  # seaborn is slow to import
        from complab.report.figures.layout import read_style

        return explanation(self, telling_features(self), read_style(style))

    def write(self, out: Path) -> None:
        from complab.report.rendering import render_figure

        contents = render_figure(self.figure()) | {
            "json": f"{json.dumps(self.to_json(), indent=1)}\n".encode()
        }
        replace_outputs(out, {name: contents[name.rpartition(".")[2]] for name in EXPLANATION_FILES})


def explained_runs(runs: list[DetailedRun]) -> dict[str, tuple[DetailedRun, Explanation]]:
    """For each set of problems, a run that the user has explained, or else the most accurate that errs."""
    finished = sorted((run for run in runs if run.accuracy >= 0), key=lambda run: -run.accuracy)
    folders = [(run, run.detail.folder) for run in finished if run.detail.folder]
    explained = [
        (run, folder, path)
        for run, folder in folders
        for pattern in (EXPLANATION_FILES[0], f"*/{EXPLANATION_FILES[0]}")
        for path in sorted((folder / FOLDER).glob(pattern))
    ]
    stored = [(run, folder, RunFolder(folder).findings) for run, folder in folders if run.accuracy < 1]
    chosen: dict[str, tuple[DetailedRun, Explanation]] = {}
    for run, found in chain(_readable(explained), islice(_readable(stored), 1)):
        chosen.setdefault(_problems_label(found.test, found.sizes), (run, found))
    return chosen


def _readable(files: list[tuple[DetailedRun, Path, Path]]) -> Iterator[tuple[DetailedRun, Explanation]]:
    for run, folder, path in files:
        with contextlib.suppress(InputError):
            if (found := Explanation.read(path)).run_id == folder.name:
                yield run, found

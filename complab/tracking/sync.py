"""Sending what a sweep's folder holds for W&B: its offline runs, and its summaries."""

from collections.abc import Iterator
from pathlib import Path

from complab.storage.runs import RunFolder
from complab.tracking.summary import VERDICTS, send_summary, unsent_summaries
from complab.tracking.upload import NO_ANSWER, is_sent, upload

_RUNS_PER_CALL = 100
_SECONDS_PER_CALL = 900


class Backlog:
    def __init__(self, sweep: Path) -> None:
        sweep = sweep.resolve()
        trained = _unsent_files(sweep, "runs/*/wandb")
        # An unfinished run is written again from its first step when it resumes.
        self.files = [file for file in trained if RunFolder(file.parents[2]).is_complete()]
        self.unfinished = len(trained) - len(self.files)
        # Version 0.1 kept its summaries as offline runs. Any other run there is the user's own.
        self.files += [
            file for file in _unsent_files(sweep, "wandb") if (file.parent / "files" / VERDICTS).exists()
        ]
        self.summaries = unsent_summaries(sweep)

    def __len__(self) -> int:
        return len(self.files) + len(self.summaries)

    def send(self, environment: dict[str, str]) -> Iterator[tuple[Path, str | None]]:
        """Each run or summary that was tried, with the cause if it did not arrive whole."""
        for start in range(0, len(self.files), _RUNS_PER_CALL):
            batch = self.files[start : start + _RUNS_PER_CALL]
            causes = upload(batch, _SECONDS_PER_CALL)
            yield from ((file.parent, causes.get(file)) for file in batch)
            if NO_ANSWER in causes.values():
                return
        for summary in self.summaries:
            yield summary, send_summary(summary, environment)


def _unsent_files(sweep: Path, within: str) -> list[Path]:
    files = sorted(file.resolve() for file in sweep.glob(f"{within}/offline-run-*/*.wandb"))
    return [file for file in files if not is_sent(file)]

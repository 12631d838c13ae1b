"""Opening a finished run, whichever learner it had."""

import os
import warnings
from pathlib import Path

from complab.composer.trained import load_composed
from complab.evaluation.loading import Trained, load_trained
from complab.storage.runs import RunFolder


def load_run(path: Path, context: int | None = None) -> Trained:
    folder = RunFolder(path)
    is_composer = folder.config.exists() and folder.read_spec().learner == "composer"
    return load_composed(folder, context) if is_composer else load_trained(path, context)


def load(run: str | os.PathLike[str]) -> Trained:
    """A finished run's model, from its folder `runs/ID`, on the CPU and in evaluation mode.

    For a composer run, `predict` runs its `program`, and the other members are its first stage's.
    """
    trained = load_run(Path(run))
    for warning in trained.warnings:
        warnings.warn(warning, stacklevel=2)
    return trained

"""The file that `complab eval --predictions` writes."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from complab.diagnosis.predictions import Prediction
from complab.errors import InputError
from complab.storage.files import write_atomically
from complab.tasks.base import Task

_FIELDS = {"prompt", "answer", "output", "right"}
_OPTIONAL = {"output_answer", "sizes"}


def check_path(path: Path) -> None:
    """Only earlier predictions, with nothing added to them, may be replaced."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"--predictions: {path.parent} is no folder that can be written to. Choose another.")
    if os.path.lexists(path) and not _holds_predictions(path):
        raise InputError(f"--predictions: {path} exists, and holds other things. Choose another file.")


def _holds_predictions(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open(encoding="utf-8") as file:
            return all(json.loads(line).keys() - _OPTIONAL == _FIELDS for line in file)
    except (ValueError, AttributeError):
        return False


def record_of(task: Task, prediction: Prediction, sizes: dict[str, Any]) -> dict[str, Any]:
    traced = (
        {} if prediction.trace is None else {"output": prediction.trace, "output_answer": prediction.written}
    )
    plain = {
        "prompt": task.prompt(prediction.body),
        "answer": prediction.answer,
        "output": prediction.written,
    }
    return plain | traced | {"right": prediction.right} | ({"sizes": sizes} if sizes else {})


def write_predictions(path: Path, records: Iterable[dict[str, Any]]) -> None:
    write_atomically(path, "".join(f"{json.dumps(record)}\n" for record in records))

"""Named arrays on disk, with notes and a checksum. They are safetensors, so loading them runs no code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from complab.errors import DamagedError
from complab.storage.files import check_version, write_atomically

FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]


def save_arrays(path: Path, arrays: Arrays, notes: dict[str, Any]) -> None:
    notes = {"format_version": FORMAT_VERSION, "checksum": _checksum(arrays), **notes}
    write_atomically(path, safetensors.numpy.save(arrays, {"complab": json.dumps(notes)}))


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["complab"])
            check_version(notes, path, FORMAT_VERSION)
            arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing") from None
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        raise DamagedError(f"{path} is damaged") from None
    if notes.get("checksum") != _checksum(arrays):
        raise DamagedError(f"{path} is damaged")
    return arrays, notes


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, checksum)
    return checksum

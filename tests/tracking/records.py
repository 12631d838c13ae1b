"""Sealing the real client off, and reading back what it wrote offline."""

import json
import struct
from dataclasses import dataclass, field

from wandb.proto.wandb_internal_pb2 import Record, RunRecord

KEY = "made0up" + "5" * 33
_BLOCK, _HEADER = 32768, 7


def _records(path):
    """The file is a LevelDB log: blocks of chunks, each with a checksum, a length and a kind."""
    data, position, parts = path.read_bytes(), _HEADER, b""
    while position + _HEADER <= len(data):
        if (left := _BLOCK - position % _BLOCK) < _HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        parts += data[position + _HEADER : position + _HEADER + length]
        position += _HEADER + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(parts)
            parts = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class OfflineRun:
    about: RunRecord = None
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)


def offline_runs(folder):
    found = []
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        found.append(run := OfflineRun())
        for record in _records(path):
            if record.HasField("run"):
                run.about = record.run
                run.config |= _values(record.run.config.update)
            if record.HasField("history"):
                run.history.append(_values(record.history.item))
            run.summary |= _values(record.summary.update)
    return found


def sealed(home, url="http://127.0.0.1:9"):
    """Variables that keep the client from the hosted service, and from the user's own files and key."""
    folders = {f"WANDB_{name}_DIR": str(home / name.lower()) for name in ("CONFIG", "CACHE", "DATA")}
    quiet = {"WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": url}
    return folders | quiet | {"WANDB_API_KEY": KEY, "NETRC": str(home / "netrc")}

"""The stored chats of one model, task and strategy. Scoring needs nothing else."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from complab.errors import InputError
from complab.llm.chat.messages import Message, Status
from complab.llm.chat.store import key_of
from complab.llm.prompting.forms import Form
from complab.llm.prompting.strategies import STRATEGIES
from complab.storage.files import check_version, make_folder, write_json

FORMAT_VERSION = 1
FOLDER = "transcripts"


@dataclass(frozen=True)
class Chat:
    body: str
    answer: str
    """The true one."""
    messages: tuple[Message, ...]
    status: Status
    """Of the last request."""
    reason: str = ""
    dropped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cell:
    model: str
    identity: dict[str, str]
    """The model's commit, digest or `base_url`."""
    task: str
    sizes: dict[str, Any]
    seed: int
    form: Form
    strategy: str
    max_tokens: int
    chats: tuple[Chat, ...]

    @property
    def endpoint(self) -> str:
        return self.identity.get("base_url", "")


def write_cell(cell: Cell, out: Path) -> None:
    """It replaces an earlier one of the same model, task and strategy."""
    key = key_of({"model": cell.model, "endpoint": cell.endpoint, "task": cell.task})[:10]
    name = f"{re.sub('[^A-Za-z0-9-]', '_', cell.task)[:40]}.{cell.strategy}.{key}.json"
    make_folder(out / FOLDER)
    write_json(out / FOLDER / name, {"format_version": FORMAT_VERSION, **asdict(cell)})


def read_cells(out: Path) -> list[Cell]:
    cells = [_read_cell(path) for path in sorted((out / FOLDER).glob("[!.]*.json"))]
    order = list(STRATEGIES)
    return sorted(cells, key=lambda cell: (cell.task, order.index(cell.strategy), cell.model, cell.endpoint))


def _read_cell(path: Path) -> Cell:
    damaged = InputError(f"{path}: not a transcript that complab wrote. Move it, or choose another `--out`.")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise damaged from None
    check_version(values, path, FORMAT_VERSION)
    try:
        cell = TypeAdapter(Cell).validate_python(values)
    except ValueError:
        raise damaged from None
    if cell.strategy not in STRATEGIES or not cell.chats or not all(chat.messages for chat in cell.chats):
        raise damaged
    return cell

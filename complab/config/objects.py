"""Replacing the classes and families given to `complab.run` with references, as a file would hold them."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from complab.errors import InputError
from complab.inputs.live_code import Script, is_importable
from complab.inputs.user_code import is_installed, load_file, source_digest
from complab.inputs.yaml_text import MAX_DEPTH
from complab.storage.files import make_folder, write_atomically
from complab.tasks.base import Family
from complab.tasks.custom import checked_family


def with_references(value: Any, folder: Path, key: str = "", depth: int = 0) -> Any:
    """Code that has no file of its own is written to `folder`, under the digest of its source."""
    if isinstance(value, Family):
        return _family_file(value, folder)
    if inspect.isclass(value):
        reference = _class_reference(value, folder)
        return {"class": reference} if key.endswith(("model", "optimizer")) else reference
    if key == "class" and not isinstance(value, str | None):
        raise InputError(
            f"class: give the class itself, not a {type(value).__name__} object, and its arguments as `args`."
        )
    if key.endswith(("callbacks", "loggers")) and not isinstance(value, str | Mapping | list | tuple | None):
        name = type(value).__name__
        raise InputError(
            f"{key}: each run builds its own, so give the class and not a {name} object, "
            f'as in `[{{"class": {name}, "args": {{...}}}}]`.'
        )
    if depth < MAX_DEPTH and isinstance(value, Mapping):
        return {name: with_references(inner, folder, str(name), depth + 1) for name, inner in value.items()}
    if depth < MAX_DEPTH and isinstance(value, list | tuple):
        return [with_references(inner, folder, key, depth + 1) for inner in value]
    return value


def _class_reference(kind: type, folder: Path) -> str:
    if not is_importable(kind):
        script = Script()
        script.define(kind.__name__, kind)
        return f"{_saved(script, folder)}:{kind.__name__}"
    file = inspect.getfile(kind)
    stands_alone = (
        "." not in kind.__module__ and Path(file).stem == kind.__module__ and not is_installed(file)
    )
    return f"{Path(file).resolve() if stands_alone else kind.__module__}:{kind.__name__}"


def _family_file(family: Family, folder: Path) -> str:
    script, tasks = Script(), [checked_family(family, "family").composed, *family.subtasks]
    for task in tasks:
        script.define(task.__name__, task)
    composed, *subtasks = (task.__name__ for task in tasks)
    line = f"family = complab.Family({family.name!r}, {composed}, [{', '.join(subtasks)}])"
    return _saved(script, folder, f"\nimport complab\n\n{line}\n")


def _saved(script: Script, folder: Path, ending: str = "") -> str:
    source = f"{script}{ending}"
    make_folder(folder)
    path = folder.resolve() / f"{source_digest([source.encode()])}.py"
    if not path.exists():
        write_atomically(path, source)
    script.check(load_file(path).module)
    return str(path)

"""Finding a user's model, optimiser, callback or logger class, and pinning it to one version of its source.

A reference is `file.py:Class` or `package.module:Class`. A pinned one ends in `@DIGEST`.
"""

import importlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from complab.errors import InputError, excerpt, located, suggest
from complab.inputs.user_code import (
    blamed_on,
    code_digest,
    extend_path,
    load_file,
    own_sources,
    source_digest,
)

_REFERENCE = re.compile(r"(?P<place>.+):(?P<name>\w+)(@(?P<digest>[0-9a-f]*))?")


def pin_class(reference: str, folder: Path, key: str, versioned: bool = True) -> str:
    """`reference` with an absolute path and, if `versioned`, its code's digest. Messages name `key`."""
    if not (match := _REFERENCE.fullmatch(reference.strip())):
        raise InputError(
            f"{key}: {excerpt(reference)} names no class. Write `file.py:Class` or `package.module:Class`."
        )
    place = match["place"]
    if place.lower().endswith(".py"):
        place = str((folder / Path(place).expanduser()).resolve())
    with located(key):
        _, digest = _find(place, match["name"])
    return f"{place}:{match['name']}@{digest if versioned else ''}"


def load_class(pinned: str) -> Any:
    """The class that a pinned reference names. It is refused if its code has changed since."""
    kind, digest = _find(place_of(pinned), name_of(pinned))
    if _part(pinned, "digest") not in ("", digest):
        raise InputError(
            f"{name_of(pinned)} has been edited since this run was planned. "
            "Restore it, or run the experiment again."
        )
    return kind


def same_code(stored: str, pinned: str) -> bool:
    """Whether a stored run's class had the code that `pinned` has now.

    Runs of version 0.2 hold a digest of the source with its comments.
    """
    verbatim = _find(place_of(pinned), name_of(pinned), source_digest)[1]
    return _part(stored, "digest") in (_part(pinned, "digest"), verbatim)


def place_of(pinned: str) -> str:
    """The file or module of a reference."""
    return _part(pinned, "place")


def name_of(pinned: str) -> str:
    return _part(pinned, "name")


def without_place(pinned: str) -> str:
    """A reference as run ids hold it. A file may move, but a module tells apart a package's classes."""
    return pinned.rpartition(":")[2] if place_of(pinned).lower().endswith(".py") else pinned


def _part(pinned: str, name: str) -> str:
    match = _REFERENCE.fullmatch(pinned)
    return match[name] if match else ""


def _find(place: str, name: str, digest: Callable[[list[bytes]], str] = code_digest) -> tuple[type, str]:
    """A class, and a digest of the code behind it."""
    if place.lower().endswith(".py"):
        file = load_file(Path(place))
        return _class_in(file.module, place, name), digest([*file.sources.values(), *file.helpers])
    extend_path()
    with blamed_on(place, fix="A package must be installed, or on PYTHONPATH"):
        module = importlib.import_module(place)
    kind = _class_in(module, place, name)
    # A package may export a class that another one defines, and by no import statement.
    top, home = (dotted.partition(".")[0] for dotted in (place, kind.__module__))
    own = own_sources({top, home})
    return kind, digest(own) if own else _package_digest(top if home == "torch" else home)


def _class_in(module: ModuleType, place: str, name: str) -> type:
    """A module's class. It takes `getattr`, since `transformers` imports a class at its first use."""
    with blamed_on(place, f"importing {name}"):
        found = getattr(module, name, None)
    if isinstance(found, type):
        return found
    fix = suggest(name, [key for key, value in vars(module).items() if isinstance(value, type)])
    if found is not None:
        fix = "Give a class, not a function or an instance."
    raise InputError(f"{place} has no class {excerpt(name)}. {fix}")


def _package_digest(name: str) -> str:
    """A digest of an installed package's Python files."""
    if name == "torch":
        return ""  # run ids hold no version of torch for the built-in models either
    package = sys.modules[name]
    files = [
        file for folder in getattr(package, "__path__", []) for file in sorted(Path(folder).rglob("*.py"))
    ]
    files = files or [Path(str(package.__file__))]
    return _files_digest(tuple((file, file.stat().st_ctime_ns) for file in files))


@cache
def _files_digest(stamps: tuple[tuple[Path, int], ...]) -> str:
    return source_digest([file.read_bytes() for file, _ in stamps])


def has_modes(kind: type) -> bool:
    """Whether an optimiser has `train()` and `eval()`, as schedule-free ones do (Defazio et al. 2024)."""
    return all(callable(getattr(kind, mode, None)) for mode in ("train", "eval"))

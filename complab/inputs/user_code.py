"""Running a user's Python file the same way in a notebook, the command and every worker."""

import hashlib
import os
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from complab.errors import InputError

_OWN_PATH = "COMPLAB_IMPORT_PATH"


def run_file(path: Path) -> tuple[types.ModuleType, dict[Path, bytes]]:
    """The file as a module, and its source with that of the modules that it imports from its own folder."""
    sources = {path: path.read_bytes()}
    module = types.ModuleType(f"complab_user_{source_digest([bytes(path), sources[path]])}")
    module.__file__ = str(path)
    # A notebook may hold an older version of a helper than its file, which is what a worker will read.
    imported = {name: sys.modules.pop(name) for name in _own_modules()}
    sys.modules[module.__name__] = module
    # A .pyc goes stale unnoticed if an edit keeps the size and comes within the second.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    extend_path()
    beside = [] if str(path.parent) in sys.path else [str(path.parent)]
    sys.path += beside
    before = set(sys.modules)
    try:
        with blamed_on(str(path)):
            exec(compile(sources[path], path, "exec"), module.__dict__)
        for name in sorted(set(sys.modules) - before):
            file, top = Path(getattr(sys.modules[name], "__file__", None) or ""), name.partition(".")[0]
            is_beside = file == path.parent / f"{top}.py" or file.is_relative_to(path.parent / top)
            if is_beside and top != "complab":
                sources[file] = file.read_bytes()
                del sys.modules[name]  # another folder may have a helper of the same name
    finally:
        for folder in beside:
            sys.path.remove(folder)
        sys.dont_write_bytecode = wrote_bytecode
        sys.modules |= imported | {module.__name__: module}
    return module, sources


def _is_installed(path: str) -> bool:
    return path.startswith(f"{sys.base_prefix}/lib") or bool(
        {"site-packages", "dist-packages"} & {*Path(path).parts}
    )


def _own_modules() -> list[str]:
    """The imported modules that are not installed, and that are safe to run a second time."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()
    }
    own = {name: file for name, file in files.items() if isinstance(file, str) and not _is_installed(file)}
    compiled = {name.partition(".")[0] for name, file in own.items() if not file.endswith(".py")}
    return [name for name in own if name.partition(".")[0] not in {*compiled, "complab", "__main__"}]


def import_path() -> dict[str, str]:
    """Variables with which a child process finds this very complab, and what a script added to the path."""
    own = [str(Path(folder).resolve()) for folder in sys.path if not _is_installed(folder)]
    variables, home = {_OWN_PATH: os.pathsep.join(own)}, str(Path(__file__).parents[2])
    if not _is_installed(home):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
    return variables


def extend_path() -> None:
    """In a child process. The parent's folders go last, where they cannot shadow a library."""
    sys.path += [f for f in os.environ.get(_OWN_PATH, "").split(os.pathsep) if f and f not in sys.path]


def source_digest(sources: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(sources).replace(b"\r\n", b"\n")).hexdigest()[:12]


@contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Turn a crash in a user's code into a message that points at the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == source]
        place = f"{source}, line {lines[-1]}" if lines else source
        raise InputError(f"{place}: {type(error).__name__}: {error}. Fix the code.") from None

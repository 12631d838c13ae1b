"""Running a user's Python file the same way in a notebook, the command and every worker."""

import ast
import hashlib
import importlib.machinery
import os
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from complab.errors import InputError

_MOST_FILES_FOLLOWED = 200
_OWN_PATH = "COMPLAB_IMPORT_PATH"


@dataclass(frozen=True)
class LoadedFile:
    """A user's Python file, run as a module."""

    module: types.ModuleType
    sources: dict[Path, bytes]
    """The sources of the file and of the modules that it imports from its folder."""
    helpers: list[bytes]
    """The sources of all modules that it imports, directly or not, and that are not installed."""


_loaded: dict[Path, LoadedFile] = {}


def load_file(path: Path) -> LoadedFile:
    """The file as a module. It is run again once it, or a module beside it, has changed."""
    try:
        known = _loaded.get(path)
        if not known or any(file.read_bytes() != source for file, source in known.sources.items()):
            _loaded[path] = _run(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    return _loaded[path]


def forget_files() -> None:
    """Have each file run again at its next use, since anything that it reads may have changed."""
    _loaded.clear()


def _run(path: Path) -> LoadedFile:
    """Run a file afresh, along with the user's modules that it imports."""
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
        helpers = own_sources(_imported_by(sources[path]))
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
    return LoadedFile(module, sources, helpers)


def own_sources(names: set[str]) -> list[bytes]:
    """The files of these top-level modules and of all that they import, leaving out what is installed.

    It goes by import statements, since what has really been imported differs from process to process.
    """
    found: dict[str, list[bytes]] = {"complab": []}
    while waiting := sorted(names - found.keys()):
        for name in waiting:
            files = [file for file in _files_of(name) if not is_installed(str(file))]
            found[name] = [file.read_bytes() for file in files]
            for source in found[name] if len(files) <= _MOST_FILES_FOLLOWED else ():
                names = names | _imported_by(source)
    return [source for name in sorted(found) for source in found[name]]


def _files_of(name: str) -> Iterator[Path]:
    """The Python files of a top-level module or package."""
    if spec := importlib.machinery.PathFinder.find_spec(name):
        for folder in spec.submodule_search_locations or ():
            yield from () if is_installed(folder) else sorted(Path(folder).rglob("*.py"))
        if not spec.submodule_search_locations and str(spec.origin).endswith(".py"):
            yield Path(str(spec.origin))


def _imported_by(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return set()  # a file of a package that nothing imports
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [str(node.module) for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.partition(".")[0] for name in names}


def is_installed(path: str) -> bool:
    """Whether a path belongs to the standard library or an installed package, and not to the user."""
    return path.startswith(f"{sys.base_prefix}/lib") or bool(
        {"site-packages", "dist-packages"} & {*Path(path).parts}
    )


def _own_modules() -> list[str]:
    """The imported modules that are not installed, and that are safe to run a second time."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()
    }
    # A package counts as a whole: some of torch's modules give a made-up file.
    others = {
        name.partition(".")[0]
        for name, file in files.items()
        if isinstance(file, str) and (is_installed(file) or not file.endswith(".py"))
    }
    others |= {"complab", "__main__"}
    return [
        name for name, file in files.items() if isinstance(file, str) and name.partition(".")[0] not in others
    ]


def import_path() -> dict[str, str]:
    """Variables with which a child process finds this very complab, and what a script added to the path."""
    own = [str(Path(folder).resolve()) for folder in sys.path if not is_installed(folder)]
    variables, home = {_OWN_PATH: os.pathsep.join(own)}, str(Path(__file__).parents[2])
    if not is_installed(home):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
    return variables


def extend_path() -> None:
    """Add the parent process's folders to the path. They go last, where they cannot shadow a library."""
    sys.path += [f for f in os.environ.get(_OWN_PATH, "").split(os.pathsep) if f and f not in sys.path]


def source_digest(sources: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(sources).replace(b"\r\n", b"\n")).hexdigest()[:12]


def code_digest(sources: list[bytes]) -> str:
    """A digest of Python sources that ignores comments, docstrings and layout."""
    # Every worker would spend a minute parsing a large package.
    return source_digest(sources if len(sources) > _MOST_FILES_FOLLOWED else list(map(_code_only, sources)))


@cache
def _code_only(source: bytes) -> bytes:
    try:
        return ast.unparse(_DropDocstrings().visit(ast.parse(source))).encode()
    except (SyntaxError, ValueError):
        return source  # a file of a package that nothing imports


class _DropDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@contextmanager
def blamed_on(source: str, doing: str = "", fix: str = "Fix the code") -> Iterator[None]:
    """Turn a crash in a user's code into a message that points at the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == source]
        place = f"{source}, line {lines[-1]}" if lines else source
        said = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
        raise InputError(
            f"{place}: {f'{doing} failed with ' if doing else ''}{said.rstrip('.')}. {fix}."
        ) from None

"""Replacing the classes and families given to `complab.run` with references, as a file would hold them.

Those that live in a notebook or a script are first written to a Python file, which workers can run. Source is
used in place of a pickle, so that it can enter run ids, and be read and run again later.
"""

import ast
import dataclasses
import dis
import inspect
import linecache
import math
import re
import sys
import textwrap
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from complab.config.document import MAX_DEPTH
from complab.errors import InputError, excerpt
from complab.files import make_folder, write_atomically
from complab.inputs.user_code import is_installed, load_file, source_digest
from complab.tasks.base import Family
from complab.tasks.custom import checked_family


def with_references(value: Any, folder: Path, key: str = "", depth: int = 0) -> Any:
    """`value` with references in place of classes and families. Code without a file goes to `folder`."""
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
    if not _is_importable(kind):
        script = _Script()
        script.define(kind.__name__, kind)
        return f"{_saved(script, folder)}:{kind.__name__}"
    file = inspect.getfile(kind)
    stands_alone = (
        "." not in kind.__module__ and Path(file).stem == kind.__module__ and not is_installed(file)
    )
    return f"{Path(file).resolve() if stands_alone else kind.__module__}:{kind.__name__}"


def _family_file(family: Family, folder: Path) -> str:
    script, tasks = _Script(), [checked_family(family, "family").composed, *family.subtasks]
    for task in tasks:
        script.define(task.__name__, task)
    composed, *subtasks = (task.__name__ for task in tasks)
    line = f"family = complab.Family({family.name!r}, {composed}, [{', '.join(subtasks)}])"
    return _saved(script, folder, f"\nimport complab\n\n{line}\n")


def _saved(script: "_Script", folder: Path, ending: str = "") -> str:
    """The path of the script's file in `folder`, which is named by the digest of its source."""
    source = f"{script}{ending}"
    make_folder(folder)
    path = folder.resolve() / f"{source_digest([source.encode()])}.py"
    if not path.exists():
        write_atomically(path, source)
    script.check(load_file(path).module)
    return str(path)


def _is_importable(item: Any) -> bool:
    """Whether another process finds this class or function under its own name."""
    module, name = getattr(item, "__module__", None), getattr(item, "__name__", "")
    has_file = module != "__main__" and getattr(sys.modules.get(str(module)), "__spec__", None) is not None
    return has_file and getattr(sys.modules[str(module)], name, None) is item


class _Script:
    """A Python file in the making: the source of some objects, after that of all that they use."""

    def __init__(self) -> None:
        self._defined: dict[str, Any] = {}
        self._parts: list[str] = []

    def __str__(self) -> str:
        return "\n\n".join(self._parts) + "\n"

    def define(self, name: str, value: Any) -> None:
        """Add a statement that binds `name` to `value`, after those for all that it uses."""
        if name in self._defined:
            if self._defined[name] is not value:
                raise InputError(
                    f"`{name}` has been defined again since a class used it. Run that cell again too."
                )
            return
        self._defined[name] = value
        if inspect.ismodule(value):
            part = f"import {value.__name__} as {name}"
        elif _is_importable(value):
            part = f"from {value.__module__} import {value.__name__} as {name}"
        elif inspect.isclass(value) or inspect.isfunction(value):
            if value.__name__ == "<lambda>":
                raise InputError(
                    f"your code uses `{name}`, which workers cannot be given. Write it with `def`."
                )
            part = self._source(value) + ("" if value.__name__ == name else f"\n{name} = {value.__name__}")
        else:
            part = f"{name} = {self._expression(name, value)}"
        self._parts.append(part)

    def check(self, copy: types.ModuleType) -> None:
        """Compare the live objects with the script's, which knows only the present values of variables."""
        for name, live in self._defined.items():
            if (inspect.isclass(live) or inspect.isfunction(live)) and not _is_importable(live):
                ours, theirs = _settings(live), _settings(getattr(copy, name))
                for member in sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)):
                    raise InputError(
                        f"`{member}` of `{name}` is not what its source gives now, so workers would differ. "
                        "Run its definition again, and pass what varies through `args` or `sizes`."
                    )

    def _expression(self, name: str, value: Any) -> str:
        """Python source that evaluates to `value`. Messages call it `name`."""

        def each(values: Iterable[Any]) -> list[str]:
            return [f"{self._expression(name, inner)}, " for inner in values]

        def called(function: Any, *arguments: Any) -> str:
            return f"{self._expression(name, function)}({''.join(each(arguments))})"

        if type(value) is float and not math.isfinite(value):
            return called(float, repr(value))
        if type(value) in (type(None), bool, int, float, str, bytes):
            return repr(value)
        if type(value) in (list, tuple):
            items = "".join(each(value))
            return f"[{items}]" if type(value) is list else f"({items})"
        if type(value) is dict:
            return called(dict, list(value.items()))
        if type(value) in (set, frozenset):
            # A set's own order differs from one process to the next.
            return called(type(value), sorted(value, key=repr))
        if isinstance(value, np.ndarray | np.generic):
            array = called(np.array, value.tolist(), str(value.dtype))
            return f"{array}[()]" if isinstance(value, np.generic) else array
        if _is_importable(value):
            return f"__import__('importlib').import_module({value.__module__!r}).{value.__name__}"
        if inspect.isclass(value) or inspect.isfunction(value):
            self.define(value.__name__, value)
            return str(value.__name__)
        if dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value) if field.init]
            return called(type(value), *(getattr(value, field) for field in fields))
        if isinstance(value, re.Pattern):
            return called(re.compile, value.pattern, value.flags)
        raise InputError(
            f"your code uses `{name}`, and workers cannot be given {excerpt(value, 40)}. "
            "Build it inside the class."
        )

    def _source(self, item: Any) -> str:
        source, functions = _definition(item), _functions(item)
        scope = dict(functions[0].__globals__ if functions else vars(sys.modules[item.__module__]))
        for function in functions:
            scope |= inspect.getclosurevars(function).nonlocals
        # A cell may have defined a base class again since this one was made from it.
        scope |= {base.__name__: base for base in getattr(item, "__bases__", ()) if not _is_importable(base)}
        if inspect.unwrap(scope.get("open", open)) is open:
            scope.pop("open", None)  # IPython puts a wrapper of it among the globals
        for name in dict.fromkeys(_global_names(compile(source, "cell", "exec"))):
            if name in scope and name != item.__name__ and not name.startswith("__"):
                self.define(name, scope[name])
        return source


def _functions(item: Any) -> list[types.FunctionType]:
    """The functions that were written out in a class's body, or `item` itself if it is a function."""
    members = vars(item).values() if inspect.isclass(item) else [item]
    found = [
        inspect.unwrap(getattr(member, "fget", member)) for member in members if not inspect.isclass(member)
    ]
    return [
        f for f in found if inspect.isfunction(f) and f.__code__.co_qualname.startswith(item.__qualname__)
    ]


def _definition(item: Any) -> str:
    """The source of a class or function. `inspect.getsource` cannot find a notebook's classes."""
    code = next((function.__code__ for function in _functions(item)), None)
    script = getattr(sys.modules.get(item.__module__), "__file__", None)
    cells = [name for name in reversed(linecache.cache) if "ipy" in Path(name).parent.name + Path(name).name]
    for file in [code.co_filename] if code else [script] if script else cells:
        lines = linecache.getlines(file)
        nodes = ast.walk(ast.parse("".join(lines))) if item.__name__ in "".join(lines) else ()
        for node in reversed([n for n in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef)]):
            first = min(part.lineno for part in (node, *node.decorator_list))
            if node.name == item.__name__ and (
                not code or first <= code.co_firstlineno <= (node.end_lineno or 0)
            ):
                return textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
    raise InputError(
        f"the source of `{item.__name__}` cannot be found. Define it with `def` or `class`, in a .py file."
    )


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _global_names(inner)


def _settings(item: Any) -> dict[str, str]:
    """The values that a definition fixed when it ran, or that were assigned to it later."""
    found: dict[str, Any] = {f.__name__: (f.__defaults__, f.__kwdefaults__) for f in _functions(item)}
    if inspect.isclass(item):
        found |= {
            name: value
            for name, value in vars(item).items()
            if name[0] != "_" and not hasattr(value, "__get__")
        }
        found |= {name: field.default for name, field in getattr(item, "model_fields", {}).items()}
    # The copy has other addresses, and another module's name.
    return {
        name: re.sub(rf" at 0x\w+|\w+\.<locals>\.|{re.escape(item.__module__)}\.", "", repr(value))
        for name, value in found.items()
    }

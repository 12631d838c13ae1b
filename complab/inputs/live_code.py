"""Turning classes that live in a notebook or a script into a Python file, which workers can run.

Source is used in place of a pickle, so that it can enter run ids, and be read and run again later.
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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from complab.errors import InputError, excerpt


def is_importable(item: Any) -> bool:
    """Whether another process finds this class or function under its own name."""
    module, name = getattr(item, "__module__", None), getattr(item, "__name__", "")
    has_file = module != "__main__" and getattr(sys.modules.get(str(module)), "__spec__", None) is not None
    return has_file and getattr(sys.modules[str(module)], name, None) is item


class Script:
    """The source of some objects, after that of all that they use."""

    def __init__(self) -> None:
        self._defined: dict[str, Any] = {}
        self._parts: list[str] = []

    def __str__(self) -> str:
        return "\n\n".join(self._parts) + "\n"

    def define(self, name: str, value: Any) -> None:
        if name in self._defined:
            if self._defined[name] is not value:
                raise InputError(
                    f"`{name}` has been defined again since a class used it. Run that cell again too."
                )
            return
        self._defined[name] = value
        if inspect.ismodule(value):
            part = f"import {value.__name__} as {name}"
        elif is_importable(value):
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
        """Compare the objects with those that the script gives. It knows only today's values of variables."""
        for name, live in self._defined.items():
            if (inspect.isclass(live) or inspect.isfunction(live)) and not is_importable(live):
                ours, theirs = _settings(live), _settings(getattr(copy, name))
                for member in sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)):
                    raise InputError(
                        f"`{member}` of `{name}` is not what its source gives now, so workers would differ. "
                        "Run its definition again, and pass what varies through `args` or `sizes`."
                    )

    def _expression(self, name: str, value: Any) -> str:
        def each(values: Iterable[Any]) -> list[str]:
            return [f"{self._expression(name, inner)}, " for inner in values]

        def called(function: Any, *arguments: Any) -> str:
            return f"{self._expression(name, function)}({''.join(each(arguments))})"

        if type(value) in (type(None), bool, int, str, bytes) or (
            type(value) is float and math.isfinite(value)
        ):
            return repr(value)
        if type(value) in (list, tuple):
            return "{}{}{}".format(
                "[("[type(value) is tuple], "".join(each(value)), "])"[type(value) is tuple]
            )
        if type(value) is dict:
            return called(dict, list(value.items()))
        if type(value) in (set, frozenset):
            # A set's own order differs from one process to the next.
            return called(type(value), sorted(value, key=repr))
        if type(value) is float:
            return called(float, repr(value))
        if isinstance(value, np.ndarray | np.generic):
            return called(np.array, value.tolist(), str(value.dtype)) + (
                "[()]" if isinstance(value, np.generic) else ""
            )
        if is_importable(value):
            return f"__import__('importlib').import_module({value.__module__!r}).{value.__name__}"
        if inspect.isclass(value) or inspect.isfunction(value):
            self.define(value.__name__, value)
            return str(value.__name__)
        if dataclasses.is_dataclass(value):
            return called(
                type(value),
                *(getattr(value, field.name) for field in dataclasses.fields(value) if field.init),
            )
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
        scope |= {base.__name__: base for base in getattr(item, "__bases__", ()) if not is_importable(base)}
        for name in dict.fromkeys(_global_names(compile(source, "cell", "exec"))):
            if name in scope and name != item.__name__ and not name.startswith("__"):
                self.define(name, scope[name])
        return source


def _functions(item: Any) -> list[types.FunctionType]:
    """Those that were written out in a class's body, or the function itself."""
    members = vars(item).values() if inspect.isclass(item) else [item]
    found = [
        inspect.unwrap(getattr(member, "fget", member)) for member in members if not inspect.isclass(member)
    ]
    return [
        f for f in found if inspect.isfunction(f) and f.__code__.co_qualname.startswith(item.__qualname__)
    ]


def _definition(item: Any) -> str:
    """`inspect.getsource` cannot find a notebook's classes, but `linecache` holds every cell."""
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

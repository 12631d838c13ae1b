"""Turning classes that live in a notebook or a script into a Python file, which workers can run.

Source is used in place of a pickle, so that it can enter run ids, and be read and run again later.
"""

import ast
import dis
import inspect
import linecache
import sys
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
            part = self._source(value) + ("" if value.__name__ == name else f"\n{name} = {value.__name__}")
        else:
            part = f"{name} = {_literal(name, value)}"
        self._parts.append(part)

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


def _literal(name: str, value: Any) -> str:
    # A set's own order differs from one process to the next.
    text = f"{{{', '.join(sorted(map(repr, value)))}}}" if isinstance(value, set) and value else repr(value)
    try:
        if type(read := ast.literal_eval(text)) is type(value) and read == value:
            return text
    except (ValueError, SyntaxError):
        pass
    raise InputError(
        f"your code uses `{name}`, and workers cannot be given {excerpt(value, 40)}. "
        "Make it a plain number, text, list or dict, or build it inside the class."
    )

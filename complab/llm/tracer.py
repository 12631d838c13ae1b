"""Tracing one program on the call in each of its asserts. `report` is the entry point.

This file is sent to the sandbox as source text, so it can import nothing from complab. Even parsing happens
there, since a hostile source can crash the parser. It has three parts: serialising values, normalising
definitions so that copies of a program can be recognised, and the trace itself.
"""

import ast
import contextlib
import json
import math
import os
import sys
import types
from collections import deque
from typing import Any

MODULE = "program"
"""The `__name__` that a traced program runs under."""
_FILE = "<program>"
_FUNCTION_FLAG = 1  # inspect.CO_OPTIMIZED, without that module's slow import
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Delete)
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class TooLongError(Exception):
    """A trace has passed its limit on characters."""


class SkipError(Exception):
    """The program cannot be traced. The arguments are a key of `programs.TRACING_REASONS` and a detail."""


class ValueWriter:
    """Serialises values to text that is the same in every process, within `room` characters.

    The program's own `__repr__` is never called, since it may change a value or show an address.
    """

    def __init__(self, room: int) -> None:
        self.room = room
        self.opaque = False
        """Set on meeting a value whose content cannot be shown, such as an iterator."""
        self._open: list[int] = []
        self._left = room

    def state(self, variables: dict[str, Any]) -> str:
        """`variables` as JSON. A value that JSON cannot hold, such as a tuple, becomes its Python text."""
        self._left = self.room
        return json.dumps({name: self._data(value) for name, value in variables.items()})

    def text(self, value: Any) -> str:
        self._left = self.room
        return self._text(value)

    def _spend(self, value: Any) -> None:
        # Counted as we go, since a few lists that share their items can spell out to any length.
        self._left -= 1 + (len(value) if type(value) in (str, bytes, bytearray) else 0)
        if self._left < 0:
            raise TooLongError

    def _data(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            self._spend(value)
            return value
        is_plain = kind is list or (kind is dict and all(type(key) is str for key in value))
        if not is_plain or id(value) in self._open:
            return self._text(value)
        self._spend(value)
        self._open.append(id(value))
        data = [*map(self._data, value)] if kind is list else {k: self._data(v) for k, v in value.items()}
        self._open.pop()
        return data

    def _text(self, value: Any) -> str:
        self._spend(value)
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if id(value) in self._open:
            return "..."
        self._open.append(id(value))
        text = self._composite(value)
        self._open.pop()
        return text

    def _composite(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, dict):
            text = "{" + ", ".join(f"{self._text(k)}: {self._text(v)}" for k, v in value.items()) + "}"
        elif isinstance(value, (set, frozenset)):
            # Sorted, because a set's own order is no part of its value.
            ranked = sorted((item if _is_number(item) else math.inf, self._text(item)) for item in value)
            text = "{" + ", ".join(item for _, item in ranked) + "}" if value else ""
        elif isinstance(value, tuple):
            text = "(" + ", ".join(map(self._text, value)) + "," * (len(value) == 1) + ")"
        elif isinstance(value, (list, deque)):
            text = "[" + ", ".join(map(self._text, value)) + "]"
        else:
            return self._object(value)
        return text if text and kind in (dict, set, tuple, list) else f"{kind.__name__}({text})"

    def _object(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, (types.FunctionType, types.ModuleType, type)):
            name = f"{kind.__name__} {value.__name__}"
        elif kind.__module__ != MODULE:
            text, name = repr(value), kind.__name__
            if isinstance(value, (bytes, bytearray)) or " at 0x" not in text:
                return text
        elif (fields := getattr(value, "__dict__", None)) and not any(key.startswith("__") for key in fields):
            return f"{kind.__name__}({', '.join(f'{k}={self._text(v)}' for k, v in fields.items())})"
        else:
            name = kind.__name__
        self.opaque = True
        return f"<{name}>"


def _is_number(value: Any) -> bool:
    return type(value) in (bool, int) or (type(value) is float and not math.isnan(value))


class _StripAnnotations(ast.NodeTransformer):
    """Drops docstrings and type hints."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        if isinstance(node, ast.AnnAssign):
            return node.value and ast.Assign([node.target], self.visit(node.value), lineno=node.lineno)
        if isinstance(node, ast.arg):
            node.annotation = None
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        return self.generic_visit(node)


def anonymous_definitions(source: str, called: set[str]) -> tuple[list[str], list[str]]:
    """The program's top-level definitions, normalised: all of them, and those that `called` need.

    Names, docstrings, type hints and the order of definitions make no difference to the result.
    """
    tree = _StripAnnotations().visit(ast.parse(source))
    statements = [node for node in tree.body if not isinstance(node, (ast.Import, ast.ImportFrom, ast.Expr))]
    offered = [_offered_names(node) for node in statements]
    used = [{_name(part) for part in ast.walk(node)} - _variables_of(node) for node in statements]
    wanted, needed = set(called), set[int]()
    while found := {place for place, names in enumerate(offered) if names & wanted} - needed:
        needed |= found
        wanted.update(*(used[place] for place in found))
    imported = {
        node.asname: node.name for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname
    }
    texts = [_anonymous(node, set().union(*offered), imported) for node in statements]
    return sorted(set(texts)), sorted({texts[place] for place in needed})


def _field(node: ast.AST) -> str:
    """The attribute that holds the node's name, if it has one."""
    return next(
        (field for field in ("id", "arg", "attr", "name") if isinstance(getattr(node, field, 0), str)), ""
    )


def _name(node: ast.AST) -> str:
    return getattr(node, _field(node), "")


def _bound_names(statement: ast.AST) -> set[str]:
    return {
        _name(node)
        for node in ast.walk(statement)
        if isinstance(node, (*_DEFINITIONS, ast.arg, ast.ExceptHandler))
        or isinstance(getattr(node, "ctx", None), ast.Store)
    } - {""}


def _offered_names(statement: ast.AST) -> set[str]:
    """The names that the statement defines for the rest of the program."""
    if isinstance(statement, _DEFINITIONS):
        return {node.name for node in ast.walk(statement) if isinstance(node, _DEFINITIONS)}
    targets = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
    return {_name(node) for node in targets} - {""}


def _variables_of(statement: ast.AST) -> set[str]:
    return _bound_names(statement) - _offered_names(statement)


def _anonymous(statement: ast.AST, shared: set[str], imported: dict[str, str]) -> str:
    """The statement's text, with the program's own names numbered in order. The node is changed in place."""
    own, numbers = shared | _bound_names(statement), dict[str, str]()
    # A variable called `count` does not make the method in `text.count()` the program's own.
    attributes = {_name(node) for node in ast.walk(statement) if _is_stored_attribute(node)}
    if isinstance(statement, ast.ClassDef):
        attributes |= _offered_names(statement)

    def numbered(name: str) -> str:
        return numbers.setdefault(name, f"_{len(numbers)}") if name in own else imported.get(name, name)

    for node in ast.walk(statement):
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            node.names = list(map(numbered, node.names))
        elif _field(node) and (not isinstance(node, ast.Attribute) or node.attr in attributes):
            setattr(node, _field(node), numbered(_name(node)))
    return ast.unparse(statement)


def _is_stored_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)


class _CallFinder(ast.NodeTransformer):
    """Replaces an assert's first outermost call of the program with the name `output`."""

    def __init__(self, program: ast.Module) -> None:
        self.names = {node.name for node in ast.walk(program) if isinstance(node, ast.FunctionDef)}
        assigned = [
            target for node in program.body if isinstance(node, ast.Assign) for target in node.targets
        ]
        self.names |= {target.id for target in assigned if isinstance(target, ast.Name)}
        self.call = self.called = ""

    def visit(self, node: ast.AST) -> Any:
        if self.call or isinstance(node, _OWN_SCOPE):
            return node
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", getattr(node.func, "attr", ""))
            if name in self.names:
                self.call, self.called = ast.unparse(node), name
                return ast.Name("output", ast.Load())
        return self.generic_visit(node)


class _Trace:
    """A `sys.settrace` hook. At each line of the program it records the variables, then the line."""

    def __init__(self, source: str, namespace: dict[str, Any], room: int) -> None:
        tree = ast.parse(source)
        self.lines = [line.strip() for line in source.split("\n")]
        self.names_on = {
            node.lineno: {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            for node in ast.walk(tree)
            if isinstance(node, _SIMPLE)
            and not any(isinstance(part, (ast.Yield, ast.YieldFrom)) for part in ast.walk(node))
        }
        imported = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
        self.namespace, self.imported = namespace, imported
        self.writer = ValueWriter(room)
        self.steps: list[str] = []
        self.single_lines: list[tuple[str, str, str]] = []
        self.overflowed = False

    def on_call(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        # Comprehensions and lambdas belong to their line, and a class's body is no function.
        if code.co_filename != _FILE or code.co_name.startswith("<") or not code.co_flags & _FUNCTION_FLAG:
            return None
        last_line = 0
        begun: tuple[str, str, int] | None = None

        def on_event(frame: types.FrameType, event: str, argument: Any) -> Any:
            nonlocal last_line, begun
            if event == "exception":
                begun = None
                return on_event
            # From Python 3.12, a comprehension repeats its line in the function's own frame.
            if event == "line" and frame.f_lineno == last_line:
                return on_event
            try:
                variables = _variables(frame)
                state = self.writer.state(variables)
                if begun and begun[2] == len(self.steps):
                    self.single_lines.append((*begun[:2], state))
                begun = None
                if event == "line":
                    last_line, line = frame.f_lineno, self.lines[frame.f_lineno - 1]
                    self.add(f"state: {state}", f"line: {line}")
                    if self._stands_alone(last_line, variables):
                        begun = state, line, len(self.steps)
            # ValueError is Python's refusal to write an integer of thousands of digits.
            except (TooLongError, RecursionError, ValueError):
                self.overflowed = True
                sys.settrace(None)  # the program runs on, so that an endless loop shows as one
            return on_event

        return on_event

    def add(self, *steps: str) -> None:
        self.steps += steps
        self.writer.room -= sum(len(step) + 1 for step in steps)
        if self.writer.room < 0:
            raise TooLongError

    def _stands_alone(self, number: int, variables: dict[str, Any]) -> bool:
        """Whether the line is a simple statement that needs nothing but what its state shows."""
        names = self.names_on.get(number)
        if names is None or (names - variables.keys() - self.imported) & self.namespace.keys():
            return False
        self.writer.opaque = False
        self.writer.state({name: variables[name] for name in names & variables.keys()})
        return not self.writer.opaque


def _variables(frame: types.FrameType) -> dict[str, Any]:
    """Local variables in the compiler's order, since that of `f_locals` varies with Python's version."""
    code, bound = frame.f_code, frame.f_locals
    return {
        name: bound[name]
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        if name in bound
    }


def _trace_call(source: str, call: str, check: str | None, room: int) -> dict[str, Any]:
    # A fresh module for each call, since a prompt shows only its own.
    module = sys.modules[MODULE] = types.ModuleType(MODULE)
    namespace, line = vars(module), f"output = {call}"
    exec(compile(source, _FILE, "exec"), namespace)
    trace = _Trace(source, namespace, room)
    hook = trace.on_call
    sys.settrace(hook)
    try:
        exec(line, namespace)
    finally:
        is_whole = sys.gettrace() is hook and not trace.overflowed
        sys.settrace(None)
    try:
        trace.add(f"state: {trace.writer.state({'output': namespace['output']})}")
        trace.writer.opaque = False
        answer = trace.writer.text(namespace["output"])
    except (TooLongError, RecursionError, ValueError):
        is_whole = False
    if not is_whole:
        raise SkipError("runaway", line)
    if trace.writer.opaque:
        raise SkipError("no value", f"{line} gives {answer}")
    if check is not None and not eval(check, namespace):
        raise SkipError("wrong value", f"{line} gives {answer}")
    steps = "\n".join([f"line: {line}", *trace.steps])
    return {"prompt": f"{source}\n{line}", "steps": steps, "answer": answer, "lines": trace.single_lines}


def _trace_program(code: str, asserts: list[str], original: str | None, room: int) -> dict[str, Any]:
    # One statement to a line, so that a line of the trace is a whole one.
    source = ast.unparse(ast.parse(code))
    defining = ast.parse(original or source)
    calls, called = [], set()
    for text in asserts:
        statements, finder = ast.parse(text.strip()).body, _CallFinder(defining)
        if len(statements) == 1 and isinstance(statements[0], ast.Assert):
            check = ast.unparse(finder.visit(statements[0].test))
        if not finder.call:
            raise SkipError("no call", text)
        calls.append(_trace_call(source, finder.call, None if original else check, room))
        called.add(finder.called)
    defined, needed = anonymous_definitions(source, called)
    return {"source": source, "calls": calls, "defined": defined, "needed": needed}


def report(code: str, asserts: list[str], original: str | None, room: int) -> None:
    """Print the traces, or why there are none. With an `original`, the asserts give only their inputs."""
    with open(os.devnull, "w") as void, contextlib.redirect_stdout(void), contextlib.redirect_stderr(void):  # noqa: PTH123
        try:
            result = _trace_program(code, asserts, original, room)
        except SkipError as skip:
            result = {"reason": skip.args[0], "detail": skip.args[1]}
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            reason = "syntax" if isinstance(error, SyntaxError) else "error"
            result = {"reason": reason, "detail": f"{type(error).__name__}: {error}"}
    print(f"\n{json.dumps(result)}")

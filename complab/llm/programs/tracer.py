"""What runs in the sandbox: one program, traced on the call in each of its asserts.

Even parsing happens here, since a hostile source can crash the parser.
"""

import ast
import contextlib
import json
import os
import sys
import types
from typing import Any

from complab.llm.programs.copies import anonymous_definitions
from complab.llm.programs.values import MODULE, TooLongError, Writer

_FILE = "<program>"
_FUNCTION_FLAG = 1  # inspect.CO_OPTIMIZED, without that module's slow import
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Delete)
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class SkipError(Exception):
    """Its arguments are a key of `tracing.REASONS` and a detail."""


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
    """At each line that a function of the program starts: the variables of its frame, then the line."""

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
        self.writer = Writer(room)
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
    """In the compiler's order, since that of `f_locals` differs between versions of Python."""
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

"""Recognising a copy of a program, whatever its names, docstrings, type hints and order of definitions.

This runs in the sandbox with `tracer`, so it can import nothing from complab.
"""

import ast
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _WithoutRemarks(ast.NodeTransformer):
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
    """The program's top-level definitions without their names: all of them, and those that `called` need."""
    tree = _WithoutRemarks().visit(ast.parse(source))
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
    """Where the node keeps its name, if it has one."""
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
    """Those that the statement defines for the rest of the program."""
    if isinstance(statement, _DEFINITIONS):
        return {node.name for node in ast.walk(statement) if isinstance(node, _DEFINITIONS)}
    targets = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
    return {_name(node) for node in targets} - {""}


def _variables_of(statement: ast.AST) -> set[str]:
    return _bound_names(statement) - _offered_names(statement)


def _anonymous(statement: ast.AST, shared: set[str], imported: dict[str, str]) -> str:
    """Its text, with the program's own names numbered as they appear. The statement is changed in place."""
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

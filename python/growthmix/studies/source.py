"""A description of a function's source code that does not depend on the Python version."""

import ast
import inspect
import os
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

_IGNORED_FIELDS = {"ctx", "annotation", "returns", "type_comment"}


def describe_source(code: CodeType) -> list[Any] | None:
    """Return the syntax tree of a function's parameters and body as JSON values.

    Comments, layout, docstrings, annotations and the function's name are omitted. The result is None if the
    source is unavailable, as after ``exec``, or if its file has been edited since ``code`` was compiled.
    """
    try:
        tree, compiled = _parse_module("".join(inspect.findsource(code)[0]))
    except OSError, SyntaxError:
        return None
    # Notebook cells cannot become stale, and are compiled one statement at a time, to different code.
    if os.path.isfile(code.co_filename) and code not in compiled:
        return None
    match [node for node in ast.walk(tree) if _is_definition(node, code)]:
        case [ast.FunctionDef() | ast.Lambda() as node]:
            return [_serialize_node(node.args), _serialize_node(node.body)]
    return None


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield ``code`` and the code objects of all its nested functions, classes and generators."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


@lru_cache(maxsize=16)
def _parse_module(text: str) -> tuple[ast.Module, list[CodeType]]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        code = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return tree, list(walk_code(code))


def _is_definition(node: ast.AST, code: CodeType) -> bool:
    """Whether ``code`` was compiled from ``node``. Lambdas on one line are distinguished by column."""
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if isinstance(node, ast.Lambda) and ("<lambda>", node.lineno) == (code.co_name, code.co_firstlineno):
        body = node.body
        return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()
    return False


def _serialize_node(node: Any) -> Any:
    """Unlike `ast.dump`, omit empty and zero fields, which is how new Python versions extend nodes."""
    match node:
        case ast.Constant():
            return ascii(node.value)
        case ast.AST():
            fields = {name: v for name, v in ast.iter_fields(node) if v and name not in _IGNORED_FIELDS}
            return [type(node).__name__, {name: _serialize_node(fields[name]) for name in sorted(fields)}]
        case list():
            return [
                _serialize_node(item)
                for item in node
                if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
            ]
    return node

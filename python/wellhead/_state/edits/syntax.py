"""What a piece of source says, whatever its comments, docstrings, annotations and layout."""

import ast
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any, TypeAlias

from wellhead._parsing import tree_of

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED = {"annotation", "returns", "type_comment", "type_params", "ctx", "simple"}


def path_of(namespace: Mapping[str, Any]) -> str | None:
    """The file of the module with these globals. The text after `python -c` has the path `-c`."""
    path: str | None = namespace.get("__file__")
    if path is None and namespace.get("__name__") == "__main__" and sys.argv[:1] == ["-c"]:
        return "-c"
    return path


def text_in(path: str | None) -> bytes:
    """It is empty if it cannot be read."""
    try:
        if path == "-c":
            return os.fsencode(sys.orig_argv[-len(sys.argv)])
        with open(path or "", "rb") as file:
            return file.read()
    except (OSError, IndexError):
        return b""


@functools.lru_cache(maxsize=64)
def parse(text: bytes) -> ast.Module | None:
    try:
        return tree_of(text) if text else None
    except (SyntaxError, ValueError, RecursionError):
        return None


@functools.lru_cache(maxsize=64)
def _functions_in(text: bytes) -> dict[tuple[str, int], list[Function]]:
    functions = defaultdict(list)
    for node in ast.walk(tree) if (tree := parse(text)) else ():
        if isinstance(node, Function):
            first = [*getattr(node, "decorator_list", ()), node][0]
            functions[getattr(node, "name", "<lambda>"), first.lineno].append(node)
    return dict(functions)


def function_of(code: CodeType, text: bytes) -> Function | None:
    """The definition in `text` that `code` was compiled from."""
    found = _functions_in(text).get((code.co_name, code.co_firstlineno), [])
    if len(found) < 2:
        return found[0] if found else None
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]

    def fit(node: Any) -> tuple[int, int]:
        """Of the lambdas on one line, it is the innermost whose body holds its instructions."""
        body = node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return sum(start <= first and last <= end for first, last in spans), node.col_offset

    return max(found, key=fit) if spans else None


def local_names(root: ast.AST) -> set[str]:
    """The names that are bound within `root`, other than by an import."""
    bound, outer = set(), set()
    for node in ast.walk(root):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ExceptHandler(name=str(name)):
                bound.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                if node is not root:
                    bound.add(name)
            case ast.Global(names) | ast.Nonlocal(names):
                outer.update(names)
    return bound - outer


def _says_nothing(node: object) -> bool:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            return True
    return False


def _shape(node: object, local: set[str], numbers: dict[str, int]) -> str:
    def shapes(nodes: list[Any]) -> Iterator[str]:
        return (_shape(each, local, numbers) for each in nodes if not _says_nothing(each))

    match node:
        case list():
            return f"[{','.join(shapes(node))}]"
        case ast.Constant(value):
            return hex(value) if type(value) is int else ascii(value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            return _shape(ast.Assign([target], value), local, numbers)
        case ast.Set(items):
            return f"{{{','.join(sorted(shapes(items)))}}}"
        case ast.JoinedStr(parts):
            # Some versions of Python put empty strings into an f-string.
            return f"f({','.join(text for text in shapes(parts) if text != ascii(''))})"
        case ast.AST():
            fields = []
            for name, field in ast.iter_fields(node):
                # Later versions of Python add fields, which are empty in earlier programs.
                if name not in _IGNORED and field is not None and field != []:
                    is_variable = name in ("id", "arg", "name") and not isinstance(
                        node, ast.keyword | ast.alias
                    )
                    if is_variable and field in local:
                        fields.append(f"#{numbers.setdefault(field, len(numbers))}")
                    else:
                        fields.append(f"{name}={_shape(field, local, numbers)}")
            return f"{type(node).__name__}({','.join(fields)})"
    return str(node)


@functools.lru_cache(maxsize=4096)
def shape_of(node: ast.AST) -> str:
    """Text for `node`, in which the names that it binds are numbers. A statement keeps them."""
    is_scope = isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef)
    return _shape(node, local_names(node) if is_scope else set(), {})


@functools.lru_cache(maxsize=1024)
def body_of(function: Function) -> str:
    """Like `shape_of`, without the function's name, decorators and defaults."""
    given = function.args
    arguments = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    numbers = {each.arg: place for place, each in enumerate(filter(None, arguments))}
    body = [ast.Return(function.body)] if isinstance(function, ast.Lambda) else function.body
    return _shape(body, local_names(function), numbers)


@functools.lru_cache(maxsize=1024)
def outside_uses(function: ast.AST) -> tuple[list[ast.Import | ast.ImportFrom], list[str]]:
    """The imports in a function, and the variables of the environment that it reads by name."""
    imports, variables = [], []
    for node in ast.walk(function):
        match node:
            case ast.Import() | ast.ImportFrom():
                imports.append(node)
            case (
                ast.Subscript(owner, ast.Constant(str(name)), ast.Load())
                | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(name)), *_])
                | ast.Call(owner, [ast.Constant(str(name)), *_])
            ) if getattr(owner, "attr", getattr(owner, "id", "")) in ("environ", "getenv"):
                variables.append(name)
    return imports, variables

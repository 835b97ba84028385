"""What a program's text assigns to a name.

A value does not show whether it was edited: `FEED = "a"` and `RUN = uuid4().hex` are both strings.
The text does.
"""

import ast
import functools
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from wellhead._parsing import tree_of


@dataclass(frozen=True)
class _Import:
    module: str
    name: str | None


# `None` stands for an argument or the variable of a loop, which the text does not decide.
_Binding: TypeAlias = ast.expr | _Import | None
# By the qualified name of the scope, with a dot after it, and then by name.
_Scopes: TypeAlias = dict[str, dict[str, list[_Binding]]]
_Namespace: TypeAlias = Mapping[str, Any]
Use: TypeAlias = Literal["global", "captured", "default", "attribute"]


class _UndecidedError(Exception):
    pass


def _names_in(target: ast.expr | None) -> list[str]:
    nodes = ast.walk(target) if target else ()
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _bindings_of(node: ast.AST) -> Iterator[tuple[str, _Binding]]:
    match node:
        case ast.Assign(targets, value):
            yield from ((name, value) for target in targets for name in _names_in(target))
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            yield from ((name, node.value) for name in _names_in(node.target))
        case ast.withitem(context, target):
            yield from ((name, context) for name in _names_in(target))
        case ast.For() | ast.comprehension():
            yield from ((name, None) for name in _names_in(node.target))
        case ast.arg(name):
            yield name, None
        case ast.FunctionDef() | ast.Lambda():
            function, given = getattr(node, "name", "<lambda>"), node.args
            placed = zip((given.posonlyargs + given.args)[::-1], given.defaults[::-1], strict=False)
            for argument, default in [
                *placed,
                *zip(given.kwonlyargs, given.kw_defaults, strict=True),
            ]:
                yield f"{function}({argument.arg})", default
        case ast.Import(aliases):
            for alias in aliases:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or module, _Import(module, None)
        case ast.ImportFrom(source, aliases, level):
            module = "." * (level or 0) + (source or "")
            yield from ((a.asname or a.name, _Import(module, a.name)) for a in aliases)


@functools.lru_cache(maxsize=64)
def _scopes_of(text: bytes | str) -> _Scopes:
    scopes: _Scopes = defaultdict(dict)
    waiting: list[tuple[ast.AST, str]] = [(tree_of(text), "")]
    while waiting:
        node, scope = waiting.pop()
        for name, binding in _bindings_of(node):
            scopes[scope].setdefault(name, []).append(binding)
        if isinstance(node, ast.ClassDef):
            scope += f"{node.name}."
            scopes.setdefault(scope, {})
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            scope += f"{getattr(node, 'name', '<lambda>')}.<locals>."
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            scope += "<loop>."
        waiting += [(child, scope) for child in reversed(list(ast.iter_child_nodes(node)))]
    return dict(scopes)


def _enclosing(scope: str) -> Iterator[str]:
    """`scope`, and those whose names can be seen from it."""
    yield scope
    while scope:
        scope = scope[: scope.rfind(".", 0, -1) + 1]
        if not scope or scope.endswith("<locals>."):
            yield scope


class Assignments:
    """Reads each file once. `is_own` says which modules to follow imports into."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._files: dict[object, _Scopes | None] = {}
        self._known: dict[tuple[object, str, str], list[str]] = {}

    def text_of(self, namespace: _Namespace, scope: str, name: str, use: Use) -> list[str] | None:
        """The literals, names and operators that give `name` its value, within `scope` of the
        module whose globals are `namespace`. `None` if only the value can tell.

        The default of an argument has the name `function(argument)`.
        """
        scopes = self._scopes(namespace)
        if scopes is None:
            return None
        outer, bindings = self._find(namespace, scope, name)
        if use == "attribute" and (outer != scope or not bindings):
            # It was set at run time, or its class was made by a call.
            return [name] if scope in scopes else None
        if (use == "captured" and not outer) or (use == "default" and not bindings):
            # It belongs to a comprehension, or to code from elsewhere.
            return None
        try:
            return self._name(namespace, scope, name)
        except (_UndecidedError, RecursionError):
            self._known.clear()
            return None

    def _scopes(self, namespace: _Namespace) -> _Scopes | None:
        path = namespace.get("__file__")
        if path is None and namespace.get("__name__") == "__main__" and sys.argv[:1] == ["-c"]:
            path = "-c"
        if path not in self._files:
            try:
                if path == "-c":
                    self._files[path] = _scopes_of(sys.orig_argv[-len(sys.argv)])
                else:
                    with open(path or "", "rb") as file:
                        self._files[path] = _scopes_of(file.read())
            except (OSError, SyntaxError, ValueError, IndexError):
                self._files[path] = None
        return self._files[path]

    def _find(self, namespace: _Namespace, scope: str, name: str) -> tuple[str, list[_Binding]]:
        scopes = self._scopes(namespace) or {}
        for outer in _enclosing(scope):
            if found := scopes.get(outer, {}).get(name):
                return outer, found
        starred = [b.module for b in scopes.get("", {}).get("*", ()) if isinstance(b, _Import)]
        having = [module for module in starred if name in self._module(namespace, module)]
        return "", [_Import(module, name) for module in having]

    def _module(self, namespace: _Namespace, name: str) -> _Namespace:
        try:
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
        except ImportError:
            return {}
        return vars(sys.modules[name]) if name in sys.modules and self._is_own(name) else {}

    def _name(self, namespace: _Namespace, scope: str, name: str) -> list[str]:
        outer, bindings = self._find(namespace, scope, name)
        if None in bindings:
            raise _UndecidedError
        key = (namespace.get("__file__"), outer, name)
        if key not in self._known:
            # An assignment may use the name that it assigns to.
            self._known[key] = [name]
            words: list[str] = []
            for binding in bindings:
                if isinstance(binding, ast.expr):
                    words += self._expression(namespace, outer, binding, frozenset())
                elif (
                    binding and binding.name and (other := self._module(namespace, binding.module))
                ):
                    words += self._name(other, "", binding.name)
            self._known[key] = words or [name]
        return self._known[key]

    def _expression(
        self, namespace: _Namespace, scope: str, node: ast.AST, inner: frozenset[str]
    ) -> Iterator[str]:
        """`inner` are the names that the expression binds itself."""
        match node:
            case ast.Constant(value):
                # Some versions of Python put empty strings into an f-string.
                yield from [hex(value) if type(value) is int else ascii(value)] * (value != "")
                return
            case ast.Name(name):
                yield from ["_"] if name in inner else self._name(namespace, scope, name)
                return
            case ast.Attribute(ast.Name(owner), name) if owner not in inner:
                for binding in self._find(namespace, scope, owner)[1]:
                    if isinstance(binding, _Import):
                        dot = "." * bool(binding.name and not binding.module.endswith("."))
                        module = self._module(
                            namespace, binding.module + dot + (binding.name or "")
                        )
                        if module:
                            yield from self._name(module, "", name)
                            return
            case (
                ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp()
            ):
                inner |= {name for child in ast.walk(node) for name, _ in _bindings_of(child)}
        yield type(node).__name__
        if isinstance(node, ast.Attribute | ast.keyword):
            yield node.attr if isinstance(node, ast.Attribute) else node.arg or "**"
        for child in ast.iter_child_nodes(node):
            yield from self._expression(namespace, scope, child, inner)

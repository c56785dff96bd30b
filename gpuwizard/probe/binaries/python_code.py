"""What a package's own Python code does with its compiled files. That code is only read."""

from __future__ import annotations

import ast
import re
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Iterator

from gpuwizard.model.judgement import Import
from gpuwizard.probe.host import read

LOADS_BY_HAND = re.compile(r"CDLL|LoadLibrary|add_dll_directory|load_\w*lib")
_LOADERS = ("load_library", "CDLL", "LoadLibrary", "import_module")
_PLAIN = (ast.Module, ast.Import, ast.ImportFrom, ast.Expr, ast.Assign, ast.AnnAssign, ast.Call)


def how_imported(name: str, path: str, python: str, thorough: bool) -> Import:
    """Return how a package imports its file `name`, which lies at `path`, under this Python.

    If `thorough`, the modules in the folders above it are searched for a guarded import too.
    """
    *folders, file = name.split("/")
    tag = re.search(r"\.(?:cpython-|cp)3(\d+)", file)
    if tag and f"3.{tag[1]}" != python.rstrip("t"):
        return "never"
    stem = file.partition(".")[0]
    if _is_loaded(stem, "always", init_source(name, path)):
        return "always"
    if _is_loaded(stem, "tried", init_source(name, path)):
        return "tried"
    if stem == "_C" and len(folders) == 1:  # by torch's custom, a package cannot do without it
        return "always"
    for folder in list(Path(path).parents)[: len(folders)]:
        if thorough and any(_is_loaded(stem, "tried", read(py)) for py in folder.glob("*.py")):
            return "tried"
    return "unseen"


def init_source(name: str, path: str) -> str:
    """Return the `__init__.py` of a file's top package, which `import` always runs."""
    depth = name.count("/")
    if not depth or name.startswith(".."):
        return ""
    return read(Path(path).parents[depth - 1] / "__init__.py")


def loads_on_import(source: str) -> bool:
    """Return whether importing a module loads a library by hand, itself or through a function."""
    module = _parsed(source)
    functions = {each.name: each for each in ast.walk(module) if isinstance(each, ast.FunctionDef)}
    definitions = (ast.FunctionDef, ast.ClassDef)
    running = [each for each in module.body if not isinstance(each, definitions)]
    for statement in running:
        for name in map(_called, ast.walk(statement)):
            if LOADS_BY_HAND.search(name):
                return True
            if name in functions:
                running.append(functions.pop(name))
    return False


def _parsed(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as for an invalid escape
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse("")


def _is_loaded(stem: str, way: Import, source: str) -> bool:
    return stem in source and (stem, way) in _loads(source)


@lru_cache(maxsize=16)
def _loads(source: str) -> set[tuple[str, Import]]:
    """Return each word that names something which the source loads, with how it does."""
    loads = set()
    waiting: list[tuple[ast.AST, Import]] = [(_parsed(source), "always")]
    for node, way in waiting:
        for word in re.findall(r"[\w-]+", " ".join(_named(node))):
            loads.add((word, way))
        if way == "always" and not isinstance(node, _PLAIN):
            way = "unseen"
        guarded = _guarded(node)
        for child in ast.iter_child_nodes(node):
            waiting.append((child, "tried" if child in guarded else way))
    return loads


def _named(node: ast.AST) -> Iterator[str]:
    """Yield the names in an import, or the strings in a call that loads something."""
    if isinstance(node, ast.alias):
        yield node.name
    elif isinstance(node, ast.ImportFrom):
        yield node.module or ""
    elif _called(node) in _LOADERS:
        for each in ast.walk(node):
            if isinstance(each, ast.Constant) and isinstance(each.value, str):
                yield each.value


def _guarded(node: ast.AST) -> list[ast.stmt]:
    """Return the statements whose failure the module survives."""
    if isinstance(node, ast.Try) and any(type(h.body[-1]) is not ast.Raise for h in node.handlers):
        return node.body
    if isinstance(node, ast.With) and "suppress" in (_called(i.context_expr) for i in node.items):
        return node.body
    return []


def _called(node: ast.AST) -> str:
    """Return the last name of the function, if the node is a call."""
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", None) or ""

"""Where each package came from, its compiled files, and what its own code does with them.

That code is only read.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import csv
import hashlib
import json
import os
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

from gpuwizard.model.environment import Distribution
from gpuwizard.model.judgement import Import, OriginKind, Overwritten
from gpuwizard.probe.host import read
from gpuwizard.system.addresses import local_path

FILE = "direct_url.json"
_ENDING = r"\.(?:so(?:\.\d+)*|dll|pyd|DLL|PYD)"
_COMPILED = re.compile(_ENDING + "$")
_IN_A_LIST = re.compile(_ENDING + r'(?=[,"\r\n]|$)')
_NEVER_IMPORTED = {"build", "dist", "node_modules", "__pycache__", "site-packages", "third_party"}
LOADS_BY_HAND = re.compile(r"CDLL|LoadLibrary|add_dll_directory|load_\w*lib")
_LOADERS = ("load_library", "CDLL", "LoadLibrary", "import_module")


@dataclass(frozen=True)
class Origin:
    """Where a package was installed from, if not an index: its direct_url.json (PEP 610)."""

    url: str
    subdirectory: str = ""
    vcs: str | None = None  # such as git, and then with a commit
    commit: str | None = None
    is_folder: bool = False
    is_editable: bool = False

    @property
    def address(self) -> str:
        """What pip takes to install the same again."""
        address = f"{self.vcs}+{self.url}@{self.commit}" if self.vcs else self.url
        return f"{address}#subdirectory={self.subdirectory}" if self.subdirectory else address


def origin_of(distribution: Distribution) -> Origin | None:
    return parse_origin(read(distribution.path / FILE))


def parse_origin(text: str) -> Origin | None:
    """None for a text that is empty or damaged."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(text)
        repository = record.get("vcs_info")
        return Origin(
            str(record["url"]),
            str(record.get("subdirectory") or ""),
            repository["vcs"] if repository else None,
            repository["commit_id"] if repository else None,
            is_folder="dir_info" in record,
            is_editable=bool((record.get("dir_info") or {}).get("editable")),
        )
    return None


def owned_files(distribution: Distribution) -> dict[str, str]:
    """Each file's path within the package, and its place on the disk."""
    info, site = distribution.path, distribution.path.parent
    record = read(info / "RECORD")
    found = {name: _join(site, name) for name in _listed(record)}
    if not record:  # an egg, perhaps developed in place; or a system's package
        names = read(info / "top_level.txt").split() or [distribution.name.replace("-", "_")]
        return {name: path for top in names for name, path in _importable(site / top, top)}
    if "__editable__" in record or (".pth," in record and _is_editable(distribution)):
        found.update(_editable(site, record))
    return found


def conda_files(record: Path) -> dict[str, str]:
    """The same for a record in conda-meta, if its package is not one for Python."""
    text = read(record)
    start = text.find('"files"')
    listed = text[start : text.find("]", start)] if start >= 0 else ""
    if "-info/" in listed or "/stubs/" in listed or "sysroot/" in listed:
        return {}
    names = re.findall(rf'"([^"]+{_ENDING})"', listed) if _IN_A_LIST.search(listed) else []
    return {name: _join(record.parent.parent, name) for name in names}


def _listed(record: str) -> Iterator[str]:
    """Searching for the endings is many times faster than parsing each of a million lines."""
    for found in _IN_A_LIST.finditer(record):
        yield record[record.rfind("\n", 0, found.start()) + 1 : found.end()].lstrip('"')


def _join(folder: Path, name: str) -> str:
    return os.path.normpath(f"{folder}/{name}")


def _editable(site: Path, record: str) -> Iterator[tuple[str, str]]:
    """An editable install leads to its sources by a path in a .pth file, or by a finder's map."""
    for name in re.findall(r"^([^/,\n]+\.pth|__editable__[^/,\n]+\.py),", record, re.MULTILINE):
        text = read(site / name)
        if mapping := re.search(r"^MAPPING\b.*?= *(\{.*\})", text, re.MULTILINE):
            with contextlib.suppress(ValueError, SyntaxError, AttributeError):
                for module, place in ast.literal_eval(mapping[1]).items():
                    yield from _importable(Path(place), module.replace(".", "/"))
        elif name.endswith(".pth"):
            for line in text.splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    yield from _on_the_path(site / line.rstrip())


def _on_the_path(folder: Path) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(OSError):
        for path in sorted(folder.iterdir()):
            if _COMPILED.search(path.name):
                yield path.name, str(path)
            elif (path / "__init__.py").is_file():
                yield from _importable(path, path.name)


def _importable(path: Path, name: str) -> Iterator[tuple[str, str]]:
    """The compiled files of the package or module at `path`, which has no ending."""
    with contextlib.suppress(OSError, ValueError):
        for module in () if path.is_dir() else path.parent.glob(f"{path.name}.*"):
            if _COMPILED.search(module.name):
                yield module.name, str(module)
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(f for f in folders if f not in _NEVER_IMPORTED and f[0] != ".")
        for file in filter(_COMPILED.search, sorted(files)):
            found = Path(folder, file)
            yield f"{name}/{found.relative_to(path).as_posix()}", str(found)


def _is_editable(distribution: Distribution) -> bool:
    origin = origin_of(distribution)
    return bool(origin and origin.is_editable)


def origin_kind(distribution: Distribution) -> OriginKind:
    """Return whether it is its makers' wheel, conda's package, or was built from a source."""
    if distribution.installer == "conda":
        return "conda"
    origin = origin_of(distribution)
    is_local = origin and (origin.is_folder or origin.vcs)
    is_unreleased = re.search(r"dev|git|a0", distribution.version)
    if is_local or is_unreleased or distribution.path.suffix != ".dist-info":
        return "source"
    return "pypi"


def is_from_makers(distribution: Distribution) -> bool:
    return origin_kind(distribution) == "pypi"


def source_of(distribution: Distribution) -> str | None:
    """The repository that it was built from, or the folder if that is still there."""
    origin = origin_of(distribution)
    if origin and origin.vcs:
        return origin.address
    with contextlib.suppress(OSError, ValueError):
        if origin and origin.is_folder and (folder := local_path(origin.url)) and folder.is_dir():
            return str(folder / origin.subdirectory)
    return None


def how_imported(name: str, path: str, python: str | None, thorough: bool = False) -> Import:
    """`name` is the file's path within its package, and `python` a version such as 3.11.

    If `thorough`, the modules in the folders above it are searched for a guarded import too.
    """
    *folders, file = name.split("/")
    tag = re.search(r"\.(?:cpython-|cp)3(\d+)", file)
    if tag and python and f"3.{tag[1]}" != python.rstrip("t"):
        return "never"
    stem = file.partition(".")[0]
    ways = _ways(stem, init_source(name, path))
    if "always" in ways:
        return "always"
    if "tried" in ways:
        return "tried"
    if stem == "_C" and len(folders) == 1:  # by torch's custom, a package cannot do without it
        return "always"
    above = list(Path(path).parents)[: len(folders)] if thorough else []
    sources = (read(module) for folder in above for module in folder.glob("*.py"))
    return "tried" if any("tried" in _ways(stem, source) for source in sources) else "unseen"


def init_source(name: str, path: str) -> str:
    """The `__init__.py` of the top package, which `import` always runs."""
    depth = name.count("/")
    if not depth or name.startswith(".."):
        return ""
    return read(Path(path).parents[depth - 1] / "__init__.py")


def _ways(stem: str, source: str) -> set[Import]:
    if stem not in source:
        return set()
    return {way for word, way in _loads(source) if word == stem}


@lru_cache(maxsize=16)
def _loads(source: str) -> frozenset[tuple[str, Import]]:
    """Each word that names something which the source loads, and how it does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as for an invalid escape
            return frozenset(_walk(ast.parse(source), "always"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset()


def _walk(node: ast.AST, way: Import) -> Iterator[tuple[str, Import]]:
    yield from ((word, way) for text in _named(node) for word in re.findall(r"[\w-]+", text))
    guarded = _guarded(node)
    is_plain = isinstance(node, (ast.Module, ast.Expr, ast.Assign, ast.AnnAssign, ast.Call))
    for child in ast.iter_child_nodes(node):
        if child in guarded:
            yield from _walk(child, "tried")
        else:
            yield from _walk(child, way if is_plain or way == "tried" else "unseen")


def _named(node: ast.AST) -> list[str]:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    if isinstance(node, ast.Call) and _called(node) in _LOADERS:
        constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
        return [text for text in constants if isinstance(text, str)]
    return []


def _guarded(node: ast.AST) -> list[ast.stmt]:
    """The statements whose failure the module survives."""
    if isinstance(node, ast.Try):
        survives = any(not isinstance(each.body[-1], ast.Raise) for each in node.handlers)
        return node.body if survives else []
    if isinstance(node, ast.With):
        return node.body if any(_called(i.context_expr) == "suppress" for i in node.items) else []
    return []


def _called(node: ast.AST) -> str | None:
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", None)


def loads_on_import(source: str) -> bool:
    """Return whether importing a module loads a library by hand, itself or through a function."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    functions = {each.name: each for each in ast.walk(module) if isinstance(each, ast.FunctionDef)}
    running = [
        each for each in module.body if not isinstance(each, (ast.FunctionDef, ast.ClassDef))
    ]
    for statement in running:
        for name in filter(None, map(_called, ast.walk(statement))):
            if LOADS_BY_HAND.search(name):
                return True
            if name in functions:
                running.append(functions.pop(name))
    return False


def overwritten_files(
    claims: Mapping[str, Sequence[tuple[Distribution, str]]], real: Callable[[str], str]
) -> list[Overwritten]:
    """Return who has lost a file to whom, once for each pair of packages.

    `claims` has, by a file's place, each package that lists it and the name in its RECORD. `real`
    tells where a file lies now. The winner is the package whose RECORD describes what is there.
    """
    found: dict[tuple[str, str], Overwritten] = {}
    records = lru_cache(maxsize=None)(_record)
    settled: set[frozenset[str]] = set()
    for path in sorted(claims, key=lambda path: _size(real(path))):  # the smallest is hashed
        rows = {owner.name: records(owner.path).get(name) for owner, name in claims[path]}
        if frozenset(rows) in settled or len(set(rows.values())) < 2:
            continue
        winner = next((name for name, row in rows.items() if _describes(row, real(path))), None)
        if not winner:
            continue
        settled.add(frozenset(rows))
        for loser, row in rows.items():
            if row and row != rows[winner]:
                found[loser, winner] = Overwritten(os.path.basename(path), loser, winner)
    return list(found.values())


def _record(info: Path) -> dict[str, tuple[str, str]]:
    """Return the hash and the size of each file that has them."""
    rows = csv.reader(read(info / "RECORD").splitlines())
    return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3 and row[1]}


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return -1


def _describes(row: tuple[str, str] | None, path: str) -> bool:
    if not row or row[1] != str(_size(path)) or not os.path.isfile(path):
        return False
    digest = hashlib.sha256()
    with contextlib.suppress(OSError), open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return row[0] == "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")

"""What an installer has recorded of a package: where it came from, and which files are its own."""

from __future__ import annotations

import ast
import base64
import contextlib
import csv
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator

from gpuwizard.model.environment import Distribution
from gpuwizard.model.judgement import OriginKind
from gpuwizard.probe.host import read
from gpuwizard.system.addresses import local_path

ORIGIN_FILE = "direct_url.json"
# The ending of a compiled file's name, alone or in a list of names.
_COMPILED = re.compile(r'\.(?:so(?:\.\d+)*|dll|pyd|DLL|PYD)(?=[,"\r\n]|$)')
_NEVER_IMPORTED = {"build", "dist", "node_modules", "__pycache__", "site-packages", "third_party"}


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
    """Return where a package was installed from, or None if that was an index."""
    return parse_origin(read(distribution.path / ORIGIN_FILE))


def parse_origin(text: str) -> Origin | None:
    """Read a direct_url.json. Return None for a text that is empty or damaged."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(text)
        repository = record.get("vcs_info") or {"vcs": None, "commit_id": None}
        return Origin(
            str(record["url"]),
            str(record.get("subdirectory") or ""),
            repository["vcs"],
            repository["commit_id"],
            is_folder="dir_info" in record,
            is_editable=bool((record.get("dir_info") or {}).get("editable")),
        )
    return None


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


def source_of(distribution: Distribution) -> str | None:
    """Return the repository that it was built from, or the folder if that is still there."""
    origin = origin_of(distribution)
    if origin and origin.vcs:
        return origin.address
    with contextlib.suppress(OSError, ValueError):
        if origin and origin.is_folder and (folder := local_path(origin.url)) and folder.is_dir():
            return str(folder / origin.subdirectory)
    return None


def recorded_files(info: Path) -> dict[str, tuple[str, str]]:
    """Return the hash and the size of each path in a .dist-info's RECORD. Either may be empty."""
    files = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        text = (info / "RECORD").read_text("utf-8", "surrogateescape")
        for row in filter(None, csv.reader(text.splitlines())):
            path, hashed, size, *_ = *row, "", ""
            files[path] = (hashed, size)
    return files


def record_hash(chunks: Iterable[bytes]) -> str:
    """Return a hash as RECORD spells it."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return record_hash(iter(lambda: stream.read(1 << 20), b""))


def compiled_files(distribution: Distribution) -> dict[str, str]:
    """Return the place on the disk of each of its compiled files, by its path in the package."""
    info, site = distribution.path, distribution.path.parent
    record, files = read(info / "RECORD"), {}
    # Searching for the endings is many times faster than parsing each of a million lines.
    for ending in _COMPILED.finditer(record):
        name = record[record.rfind("\n", 0, ending.start()) + 1 : ending.end()].lstrip('"')
        files[name] = os.path.normpath(f"{site}/{name}")
    if not record:  # an egg, perhaps developed in place; or a system's package
        for top in read(info / "top_level.txt").split() or [distribution.name.replace("-", "_")]:
            files.update(_compiled_in(site / top, top))
    origin = origin_of(distribution) if ".pth," in record else None
    if "__editable__" in record or (origin and origin.is_editable):
        for name in re.findall(r"(?m)^([^/,\n]+\.pth|__editable__[^/,\n]+\.py),", record):
            for module, place in _editable_modules(site / name):
                files.update(_compiled_in(place, module))
    return files


def conda_files(record: Path) -> dict[str, str]:
    """Return the same for a record in conda-meta, unless its package is one for Python."""
    listed = read(record).partition('"files"')[2].partition("]")[0]
    if not _COMPILED.search(listed) or re.search("-info/|/stubs/|sysroot/", listed):
        return {}
    names = filter(_COMPILED.search, listed.split('"'))
    return {name: os.path.normpath(f"{record.parent.parent}/{name}") for name in names}


def _editable_modules(file: Path) -> Iterator[tuple[str, Path]]:
    """Yield the modules that a finder's map or a .pth file leads to, each with its place."""
    text = read(file)
    if mapping := re.search(r"(?m)^MAPPING\b.*?= *(\{.*\})", text):
        with contextlib.suppress(ValueError, SyntaxError, AttributeError):
            for module, place in ast.literal_eval(mapping[1]).items():
                yield module.replace(".", "/"), Path(place)
    elif file.suffix == ".pth":
        for line in re.findall(r"(?m)^(?!#|import\s).*\S", text):
            with contextlib.suppress(OSError):
                for path in sorted((file.parent / line).iterdir()):
                    if _COMPILED.search(path.name) or (path / "__init__.py").is_file():
                        yield path.name, path


def _compiled_in(path: Path, name: str) -> Iterator[tuple[str, str]]:
    """Yield the compiled files of the package or module at `path`, which needs no ending."""
    with contextlib.suppress(OSError, ValueError):
        if not path.is_dir():
            for module in (path, *path.parent.glob(f"{path.name}.*")):
                if _COMPILED.search(module.name):
                    yield module.name, str(module)
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(f for f in folders if f not in _NEVER_IMPORTED and f[0] != ".")
        for file in filter(_COMPILED.search, sorted(files)):
            found = Path(folder, file)
            yield f"{name}/{found.relative_to(path).as_posix()}", str(found)

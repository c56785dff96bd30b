"""Wheels that are made on this machine, so that they can be staged like any other.

Neither pip nor uv hands out every wheel that it builds. So it installs the package into a scratch
folder, and that is packed again.
"""

from __future__ import annotations

import csv
import email
import io
import os
import re
import tempfile
import zipfile
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Callable, Mapping

from gpuwizard.model.build import Package
from gpuwizard.model.environment import Environment
from gpuwizard.model.plan import Unbuilt
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.versions import exactly
from gpuwizard.probe.python.records import record_hash
from gpuwizard.system.addresses import anonymous
from gpuwizard.system.files import digest, rename
from gpuwizard.wheels import cache
from gpuwizard.wheels.cache import KEY, package_at

_WHEEL = b"Wheel-Version: 1.0\nGenerator: gpuwizard\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_THE_INSTALLERS_OWN = ("RECORD", "INSTALLER", "REQUESTED", "uv_cache.json", "uv_build.json")
_SHEBANG = re.compile(rb"\A#!(.*python.*|/bin/sh\n'''exec' .*python.*\n' ''')\n")

InstallUnder = Callable[[Path], None]  # has the installer put one package under this prefix


@dataclass(frozen=True)
class SourcePackage:
    """A package that has no wheel."""

    name: str
    version: str | None  # None for one that is asked for by its address
    link: str = ""  # which may end in its hash

    @property
    def requirement(self) -> str:
        return exactly(self.name, self.version) if self.version else f"{self.name} @ {self.link}"

    @property
    def sha256(self) -> str | None:
        stated = re.search(r"[#&]sha256=(\w+)", self.link)
        return stated[1].lower() if stated else None


def built_earlier(source: SourcePackage, environment: Environment) -> Path | None:
    """Return the cached wheel of this very archive. A compiled one may not suit this machine."""
    pure = _folder(source.link, environment).glob("*-any.whl")
    return next(pure, None) if source.sha256 else None


def build(source: SourcePackage, environment: Environment, install: InstallUnder) -> Path:
    """Build the wheel into the cache. This runs the package's own code."""
    wheel = _packed(_folder(source.link, environment), install)
    if source.version and wheel.name.endswith("-any.whl"):
        cache.offer_offline(wheel)
    return wheel


def stand_in(source: SourcePackage) -> Path:
    """Write an empty wheel of that name and version, so that the rest can be resolved."""
    stem = f"{source.name.replace('-', '_')}-{source.version}"
    about = f"Metadata-Version: 2.1\nName: {source.name}\nVersion: {source.version}\n".encode()
    members = {f"{stem}.dist-info/METADATA": about, f"{stem}.dist-info/WHEEL": _WHEEL}
    return _write(cache.folder() / digest(stem)[:KEY], stem, members)


def wheel_of(code: Unbuilt, environment: Environment, install: InstallUnder) -> Package:
    """Build a folder or a repository. An editable one's wheel (PEP 660) points at its folder."""
    wheel = _packed(_folder(" ".join(code.words), environment), install)
    return replace(package_at(wheel.as_uri()), source=str(code), origin="find-links")


def own_wheel(folder: Path) -> Path:
    """Write gpuwizard as a wheel into `folder`: its source may be gone, and no index has it."""
    try:
        installed = metadata.distribution("gpuwizard")
    except metadata.PackageNotFoundError:
        summary = "gpuwizard runs from a folder and is not installed, so it cannot copy itself."
        fix = "Run `pip install .` in that folder, then try again."
        raise Failure(Problem("not-installed", summary, fix)) from None
    stem = f"gpuwizard-{installed.version}"
    members = {
        name: file.read_bytes() for name, file in sorted(_own_files(installed, stem).items())
    }
    return _write(folder, stem, {**members, f"{stem}.dist-info/WHEEL": _WHEEL})


def _own_files(installed: metadata.Distribution, stem: str) -> dict[str, Path]:
    """The code comes from where it was imported: an editable install does not list it."""
    package = Path(__file__).parents[1]
    files = {file.relative_to(package.parent).as_posix(): file for file in package.rglob("*")}
    for listed in installed.files or ():
        top, *rest = [part for part in listed.parts if part != ".."]
        if listed.parts[0] == ".." and top in ("share", "etc"):
            files["/".join([f"{stem}.data", "data", top, *rest])] = Path(listed.locate())
        elif top.endswith(".dist-info") and rest[0] in ("METADATA", "entry_points.txt", "licenses"):
            files[listed.as_posix()] = Path(listed.locate())
    return {name: f for name, f in files.items() if f.is_file() and "__pycache__" not in name}


def _folder(source: str, environment: Environment) -> Path:
    return cache.folder() / digest(f"{anonymous(source)} {environment.python_version}")[:KEY]


def _packed(folder: Path, install: InstallUnder) -> Path:
    with tempfile.TemporaryDirectory(prefix="gpuwizard-") as scratch:
        prefix = Path(scratch).resolve()
        install(prefix)
        info = min(prefix.rglob("*.dist-info"), key=lambda path: len(path.parts))
        members = _members(info, prefix)
    tags = email.message_from_bytes(members[f"{info.name}/WHEEL"]).get_all("Tag", ["py3-none-any"])
    for earlier in folder.glob("*.whl"):
        earlier.unlink()
    return _write(folder, info.stem, members, tags[-1])


def _members(info: Path, prefix: Path) -> dict[str, bytes]:
    """Return the installed files by their names in a wheel. Entry points get new commands."""
    commands = {entry.name for entry in metadata.PathDistribution(info).entry_points}
    members = {}
    for path, *_ in filter(None, csv.reader((info / "RECORD").read_text("utf-8").splitlines())):
        file = Path(os.path.normpath(info.parent / path))
        if file.suffix == ".pyc" or (file.parent == info and file.name in _THE_INSTALLERS_OWN):
            continue
        if info.parent in file.parents:
            name, data = file.relative_to(info.parent).as_posix(), file.read_bytes()
        elif file.parent.name not in ("bin", "Scripts"):
            name = f"{info.stem}.data/data/{file.relative_to(prefix).as_posix()}"
            data = file.read_bytes()
        elif commands.isdisjoint((file.name, file.stem)):
            name = f"{info.stem}.data/scripts/{file.name}"
            data = _SHEBANG.sub(b"#!python\n", file.read_bytes())
        else:
            continue
        members[name] = _Program(data) if os.access(file, os.X_OK) else data
    return members


class _Program(bytes):
    """The contents of a file that may be run."""


def _write(
    folder: Path, stem: str, members: Mapping[str, bytes], tag: str = "py3-none-any"
) -> Path:
    """Write a wheel. The same members always give the same bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    path, record = folder / f"{stem}-{tag}.whl", io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(partial := path.with_suffix(".partial"), "w") as wheel:
        for name, data in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if isinstance(data, _Program) else 0o100644) << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED)
            rows.writerow([name, record_hash([data]), len(data)])
        rows.writerow([f"{stem}.dist-info/RECORD", "", ""])
        wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), record.getvalue())
    rename(partial, path)
    return path

"""An environment on disk: its places, its packages as they are now, and who owns which file.

The -cu12 and -cu13 packages of cuDNN, NCCL and others write the same paths. pip keeps both sets,
the last install wins, and removing either deletes the files of the other.
"""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwizard.judge import facts
from gpuwizard.judge.naming import python_name
from gpuwizard.judge.requires import applying
from gpuwizard.model.build import Build
from gpuwizard.model.environment import Distribution, Environment
from gpuwizard.probe.python.records import file_hash, record_hash, recorded_files

CONDA = "conda::"  # before the name of a conda package, which may hold a distribution of that name
LIBRARY = re.compile(r"nvidia-(?!ml-py).*|cuda-.*|(pytorch-)?triton(-rocm|-xpu)?")


@dataclass(frozen=True)
class Layout:
    """Where a transaction works. Its paths are relative to `root`, with slashes."""

    environment: Environment
    root: Path
    scheme: Mapping[str, Path]  # with links resolved: lib64 is often one

    @classmethod
    def of(cls, environment: Environment) -> Layout:
        scheme = {name: Path(path).resolve() for name, path in environment.scheme.items()}
        return cls(environment, scheme["data"], scheme)

    @property
    def own_folder(self) -> Path:
        """Inside the environment, because a rename cannot cross to another disk."""
        if self.root == self.environment.prefix.resolve():
            return self.root / ".gpuwizard"
        # All of a system's Pythons install into /usr/local.
        return self.root / ".gpuwizard" / f"python{self.environment.python_version}"

    @property
    def lock(self) -> Path:
        return self.own_folder / "lock"

    @property
    def tool_lock(self) -> Path:
        """Held by pip, uv or conda while it changes files for us."""
        return self.own_folder / "tool-lock"

    @property
    def pending(self) -> Path:
        """The transaction under way."""
        return self.own_folder / "pending"

    @property
    def undo(self) -> Path:
        """What `pending` is renamed to, once the change is made."""
        return self.own_folder / "undo"

    @property
    def earlier_conda_undo(self) -> Path:
        """Where releases before 0.2 kept the way back from an install by conda."""
        return self.root / "conda-meta" / "gpuwizard.undo"

    @property
    def interrupted(self) -> Path:
        """Marks that the last install was killed and has left no change, so undo has no work."""
        return self.own_folder / "interrupted"

    @property
    def sites(self) -> set[Path]:
        return {self.scheme["purelib"], self.scheme["platlib"]}

    def copy_in(self, folder: Path) -> Layout:
        """The same places below `folder`, which holds staged or replaced files."""
        scheme = {name: folder / self.relative(path) for name, path in self.scheme.items()}
        return Layout(self.environment, folder, scheme)

    def holds(self, path: Path) -> bool:
        return self.root in (path, *path.parents)

    def hides(self, path: Path) -> bool:
        """Whether a package installed here is imported in place of the outside one at `path`.

        A venv comes before the system, and /usr/local before the system's own /usr/lib.
        """
        prefix = self.environment.prefix
        is_the_systems = not {prefix / "lib", prefix / "lib64"}.isdisjoint(path.parents)
        return self.environment.kind == "venv" or is_the_systems

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.root).replace(os.sep, "/")


def installed(layout: Layout) -> list[Distribution]:
    """Every .dist-info in the environment itself. A broken one has two of the same name."""
    return [found for site in layout.sites for found in distributions_in(site)]


def conda_packages(layout: Layout) -> list[Distribution]:
    """Return conda's packages, told from their records' names: a kill may leave half a record."""
    found = []
    for record in sorted(layout.root.glob("conda-meta/*-*-*.json")):
        name, version, build = record.stem.rsplit("-", 2)
        found.append(Distribution(CONDA + name, f"{version} ({build})", record, "conda"))
    return found


def conda_record(package: Distribution) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(_read(package.path)))
    return {}


def project_of(name: str) -> str:
    """Return the name under which a conda package and a wheel are rivals."""
    if not name.startswith(CONDA):
        return name
    return python_name(name[len(CONDA) :]).replace("_", "-")


def is_library(distribution: Distribution) -> bool:
    """Tell whether it is a wheel of GPU libraries, such as those that come with torch."""
    return bool(LIBRARY.fullmatch(distribution.name)) and distribution.installer in ("pip", "uv")


def distributions_in(site: Path) -> Iterator[Distribution]:
    for info in sorted(site.glob("*.dist-info")):
        yield describe(_read(info / "METADATA"), info, _read(info / "INSTALLER").decode().strip())


def describe(metadata: bytes, info: Path, installer: str = "") -> Distribution:
    headers = BytesHeaderParser().parsebytes(metadata.partition(b"\n\n")[0])
    name, _, version = info.stem.partition("-")
    return Distribution(
        canonicalize_name(str(headers.get("Name", name))),
        str(headers.get("Version", version)),
        info,
        installer,
        tuple(map(str, headers.get_all("Requires-Dist", ()))),
    )


def files_of(distribution: Distribution, layout: Layout) -> dict[str, tuple[str, str]]:
    """Its RECORD: each path's hash and size. A path outside the environment is left out."""
    if distribution.name.startswith(CONDA):
        listed = (path.replace("\\", "/") for path in conda_record(distribution).get("files", ()))
        record = layout.relative(distribution.path)
        return {path: ("", "" if path.endswith(".pyc") else "?") for path in (*listed, record)}
    site = layout.relative(distribution.path.parent)
    files = {}
    for path, (hashed, size) in recorded_files(distribution.path).items():
        whole = posixpath.normpath(posixpath.join(site, path.replace("\\", "/")))
        if not whole.startswith(("/", "../")):
            files[whole] = (hashed, size)
    return files


def owned_by(distributions: Iterable[Distribution], layout: Layout) -> set[str]:
    """Their recorded files, and whatever else lies in their .dist-info."""
    return {
        path
        for found in distributions
        for path in (*files_of(found, layout), *map(layout.relative, found.path.rglob("*")))
    }


def overwritten(distribution: Distribution, paths: Collection[str], layout: Layout) -> bool:
    """Tell whether one of its files is among `paths`.

    Empty files do not count: many packages share an empty `nvidia/__init__.py`.
    """
    files = files_of(distribution, layout).items() if paths else ()
    return any(path in paths and size not in ("", "0") for path, (_, size) in files)


def fingerprint(distribution: Distribution) -> str:
    """Tells apart two builds that have the same version."""
    if distribution.name.startswith(CONDA):
        return distribution.version
    return record_hash([_read(distribution.path / "RECORD")])


def requirements(
    distribution: Distribution, layout: Layout, extras: Iterable[str] | None = ()
) -> Iterator[Requirement]:
    """What it needs here with `extras`; with None, what it may need with any."""
    if extras is None:
        named = re.findall(r"""extra\s*==\s*['"]([^'"]+)""", " ".join(distribution.requires))
        extras = set(named)
    return applying(distribution.requires, layout.environment.markers, extras)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def torch_in(sites: Iterable[Path], prior: Build, names: Iterable[str] = ()) -> Build:
    """Return `prior`, corrected by the files of the torch in the first of `sites` that has one."""
    for site in sites:
        if version_py := _read(site / facts.VERSION_FILE).decode(errors="replace"):
            header = _read(site / facts.CUDA_HEADER).decode(errors="replace")
            return facts.with_contents(prior, version_py, header, names)
    return facts.with_contents(prior, "", "", names)


def unneeded_libraries(
    installed: Sequence[Distribution],
    arriving: Sequence[Distribution],
    paths: Collection[str],
    layout: Layout,
) -> set[str]:
    """The libraries that nothing will need, but for those that the user installed by name.

    `paths` are the files about to arrive: a library that they overwrite is of no use either way.
    """
    names = {new.name for new in arriving}
    staying = [old for old in installed if old.name not in names]
    came_along = _needed([old for old in installed if old.name in names], installed, layout)

    def may_go(library: Distribution) -> bool:
        if library.installer == "uv":  # it marks every package as requested
            return library.name in came_along or overwritten(library, paths, layout)
        return not (library.path / "REQUESTED").exists() or overwritten(library, paths, layout)

    spare = {old.name for old in staying if is_library(old) and may_go(old)}
    outside = [d for d in layout.environment.distributions.values() if not is_inside(d, layout)]
    roots = [d for d in (*staying, *arriving, *outside) if d.name not in spare]
    return spare - _needed(roots, [*staying, *arriving], layout)


def damaged_libraries(
    installed: Sequence[Distribution], arriving: Sequence[Distribution], layout: Layout
) -> list[Distribution]:
    """The libraries that `arriving` needs and finds installed, but whose files are not theirs."""
    names = {new.name for new in arriving}
    staying = [old for old in installed if old.name not in names]
    needed = _needed(arriving, [*staying, *arriving], layout)
    records = {old.name: files_of(old, layout) for old in installed if is_library(old)}

    def wrong(path: str, hashed: str, size: str) -> bool:
        file = layout.root / path
        if not file.is_file() or (size and str(file.stat().st_size) != size):
            return True
        disputed = any(files[path][0] != hashed for files in records.values() if path in files)
        return disputed and file_hash(file) != hashed

    return [
        old
        for old in staying
        if old.name in needed
        and any(h and wrong(path, h, size) for path, (h, size) in records.get(old.name, {}).items())
    ]


def _needed(
    roots: Iterable[Distribution], among: Iterable[Distribution], layout: Layout
) -> set[str]:
    """Nothing records the extras that a package was installed with, as in jax[cuda12].

    So all of a root's extras count; but not a library's, since cuda-toolkit has one for each part.
    """
    by_name = {distribution.name: distribution for distribution in among}
    queue = [
        need
        for root in roots
        for need in requirements(root, layout, () if LIBRARY.fullmatch(root.name) else None)
    ]
    seen: set[tuple[str, frozenset[str]]] = set()
    for need in queue:
        if need.name in by_name and (key := (need.name, frozenset(need.extras))) not in seen:
            seen.add(key)
            queue += requirements(by_name[need.name], layout, need.extras)
    return {name for name, _ in seen}


def is_inside(distribution: Distribution, layout: Layout) -> bool:
    return distribution.path.suffix == ".dist-info" and layout.holds(distribution.path.resolve())

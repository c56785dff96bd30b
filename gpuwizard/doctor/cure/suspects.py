"""From a failure to the packages that may be at fault, by RECORD and metadata alone."""

from __future__ import annotations

import csv
import json
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Collection, Iterable, Iterator

from packaging.utils import canonicalize_name

from gpuwizard.judge.requires import name_in
from gpuwizard.model.environment import Distribution, Environment, Frame, Raised, Unmet
from gpuwizard.probe.host import read
from gpuwizard.probe.python.installed import requirements_of, unmet_requirements
from gpuwizard.probe.python.records import file_hash
from gpuwizard.project.conda_file import names_on_pypi

MOST_CALLERS = 4
MOST_BYSTANDERS = 6
_MODULE_FILE = re.compile(r"([\w/]+?)(/__init__)?(\.py|(\.[\w-]+)?\.(so|pyd))")
_NOT_ITS_MODULES = {"benchmarks", "docs", "examples", "scripts", "setup", "test", "tests"}
_PROGRAMS_OWN = {
    "FileNotFoundError",
    "IndentationError",
    "NameError",
    "SyntaxError",
    "ZeroDivisionError",
}
_MISSING_LIBRARY = re.compile(
    r"([\w+.-]+\.so[.\d]*): cannot open shared object|"
    r"(?:Library|find module) '?([\w+.-]+\.(?:so[.\d]*|dll))"
)


class OwnedFiles:
    """The files that a distribution says are its own."""

    def __init__(self, distribution: Distribution) -> None:
        self.site, self._info = distribution.path.parent, distribution.path
        self._name = distribution.name
        rows = csv.reader(read(self._info / "RECORD").splitlines())
        self.files = {row[0]: (row[1], row[2]) for row in rows if len(row) > 2}  # hash, size

    @cached_property
    def modules(self) -> frozenset[str]:
        """Its modules and packages. A namespace that it shares, such as `google`, is neither."""
        if not self.files:  # an egg, or a system's package
            return frozenset(read(self._info / "top_level.txt").split())
        found = filter(None, map(_MODULE_FILE.fullmatch, self.files))
        return frozenset(each[1].replace("/", ".") for each in found)

    @property
    def top_modules(self) -> list[str]:
        """Return the names by which people import it."""
        tops = [name for name in self.modules if self.modules.isdisjoint(_parents(name))]
        public = [name for name in tops if not re.search(r"(^|\.)[_\d]|__", name)]
        own = [name for name in public if name.partition(".")[0] not in _NOT_ITS_MODULES]
        namesakes = [name for name in own if canonicalize_name(name) == self._name]
        return namesakes or sorted(own, key=lambda name: (name.count("."), name))[:3]

    @cached_property
    def damaged(self) -> list[str]:
        """Its files that are gone, or were changed after the install."""
        damaged = []
        installed_at = (self._info / "RECORD").stat().st_mtime if self.files else 0
        for name, (hashed, size) in self.files.items():
            if not hashed or name.startswith("..") or name.endswith(".pyc") or "-info/" in name:
                continue
            try:
                status = os.stat(f"{self.site}/{name}")  # noqa: PTH116 (torch has 12,000 files)
                is_doubtful = status.st_mtime > installed_at or str(status.st_size) != size
                if is_doubtful and file_hash(self.site / name) != hashed:
                    damaged.append(name)
            except OSError:
                damaged.append(name)
        return damaged


class Owners:
    """An environment, as it is or as a change would leave it, and who owns what in it."""

    def __init__(
        self, environment: Environment, records: dict[Path, OwnedFiles] | None = None
    ) -> None:
        self.environment, self.distributions = environment, environment.distributions
        self._records = {} if records is None else records

    def after(self, arriving: Iterable[Distribution], removed: Collection[str] = ()) -> Owners:
        staying = {name: each for name, each in self.distributions.items() if name not in removed}
        distributions = {**staying, **{each.name: each for each in arriving}}
        return Owners(replace(self.environment, distributions=distributions), self._records)

    def record(self, name: str) -> OwnedFiles:
        distribution = self.distributions[name]
        if distribution.path not in self._records:
            self._records[distribution.path] = OwnedFiles(distribution)
        return self._records[distribution.path]

    def of(self, module: str) -> str | None:
        """Return the distribution that has this module, or the nearest package above it."""
        for package in (module, *_parents(module)):
            for name in self.distributions:
                if package in self.record(name).modules:
                    return name
        return None

    def holder_of(self, library: str) -> tuple[str, str] | None:
        """Return the distribution whose RECORD lists a file of this name, and its path there."""
        for name in self.distributions:
            for file in self.record(name).files:
                if file.endswith(f"/{library}"):
                    return name, file
        return None

    def lines_that_load(self, library: str) -> list[str]:
        """Return the lines after which a library may be found by its name, the simplest first."""
        holder = self.holder_of(library)
        if not holder:
            return []
        path = f"sysconfig.get_path('platlib') + {'/' + holder[1]!r}"
        by_path = f"import ctypes, sysconfig; ctypes.CDLL({path})"
        return ["import torch", by_path] if "torch" in self.distributions else [by_path]

    def rivals(self, name: str) -> list[str]:
        """Return the distributions that have put most of the damaged files of `name` there."""
        damaged = set(self.record(name).damaged)
        others = (other for other in self.distributions if other != name)
        return [
            other
            for other in others
            if 2 * len(damaged & self.record(other).files.keys()) > len(damaged)
            and self.record(other).top_modules == self.record(name).top_modules
            and not self.record(other).damaged
        ]

    def is_required(self, name: str) -> bool:
        everything = self.distributions.values()
        needs = (each for one in everything for each in requirements_of(one, self.environment))
        return any(each.name == name for each in needs)

    def declared_by(self, name: str) -> list[str]:
        """Return what a distribution requires, with any of its extras."""
        return list(dict.fromkeys(map(name_in, self.distributions[name].requires)))

    def dependents(self, names: Collection[str]) -> list[str]:
        """Return who may use these packages, and then who requires those, and so on."""
        found = [each for each in self.distributions if set(self.declared_by(each)) & set(names)]
        required_by: dict[str, list[str]] = {}
        for each in self.distributions.values():
            for line in each.requires:
                if "extra" not in line.partition(";")[2]:
                    required_by.setdefault(name_in(line), []).append(each.name)
        for name in found:
            found += [each for each in required_by.pop(name, ()) if each not in found]
        return [name for name in dict.fromkeys(found) if name not in names]

    @cached_property
    def unmet(self) -> list[Unmet]:
        return unmet_requirements(self.environment)


@dataclass(frozen=True)
class Fault:
    """A failure, and the packages that it points at."""

    raised: Raised
    provider: str | None  # the package that lacks a module or a name, or is itself missing
    callers: tuple[str, ...]  # those that the traceback passes through, the innermost first
    suspects: tuple[str, ...]  # the likeliest first; some may not be installed
    bystanders: tuple[str, ...]  # what the callers require, though the failure does not name it

    @property
    def lack(self) -> Raised | None:
        return lack_in(self.raised)

    @property
    def library(self) -> str | None:
        """The shared library that could not be loaded, if that is the failure."""
        found = _MISSING_LIBRARY.search(_messages(self.raised))
        return found[found.lastindex or 0] if found else None


def fault_of(raised: Raised, code: str, owners: Owners, stated: Collection[str] = ()) -> Fault:
    """Find the suspects. `stated` are the packages that the user's project names."""
    frames = frames_of(raised)
    callers = _distinct(owners.of(frame.module) for frame in reversed(frames))
    declared = [name for caller in callers for name in owners.declared_by(caller)]
    known = {*owners.distributions, *declared, *stated}
    lack = lack_in(raised)
    provider = provider_of(lack.module, owners, known) if lack and lack.module else None

    named = []
    for word in [] if raised.kind in _PROGRAMS_OWN and not callers else _words(_messages(raised)):
        name = canonicalize_name(word)
        named.append(name if name in known else owners.of(word))
    is_programs_own = not callers and (raised.kind in _PROGRAMS_OWN or (lack and lack.module))
    imported = map(owners.of, () if is_programs_own else imported_modules(code))
    suspects = _distinct([provider, *named, *callers[:MOST_CALLERS], *callers[-1:], *imported])

    source = " ".join(read(Path(frame.file)) for frame in frames[-3:])
    required = [name for name in _distinct(declared) if name in owners.distributions]
    others = [name for name in required if name not in suspects]
    others.sort(key=lambda name: not any(top in source for top in owners.record(name).top_modules))
    return Fault(raised, provider, callers, suspects, tuple(others[:MOST_BYSTANDERS]))


def provider_of(module: str, owners: Owners, known: Collection[str] = ()) -> str | None:
    """Return the distribution that should have `module`.

    A module's name is never taken for a distribution's unless metadata or the project has that
    name too: on an index, a namesake may be anybody's.
    """
    if owner := owners.of(module):
        return owner
    namesakes, others = names_on_pypi()["same"], _packages_of_modules()
    for package in (module, *_parents(module)):
        name = canonicalize_name(package)
        if name in known or name in namesakes:
            return name
        if package in others:
            return others[package]
    return None


def lack_in(raised: Raised) -> Raised | None:
    """Return the exception of the chain that says which module or name is missing."""
    return next((each for each in raised.chain if each.module or each.name), None)


def frames_of(raised: Raised) -> list[Frame]:
    """Return the way from the program down to the first error, through those that wrap it."""
    return [frame for each in raised.chain for frame in each.frames]


def is_same_failure(one: Raised, other: Raised) -> bool:
    """Whether both lack the same name or, apart from numbers and paths, say the same."""
    return _essence(one) == _essence(other)


def first_line(raised: Raised) -> str:
    """Return the failure in one line, without the path that Python adds to an ImportError."""
    line = (lack_in(raised) or raised.chain[-1]).headline.strip().partition("\n")[0]
    return re.sub(r" \(\S*[/\\].*\)$", "", line)[:300]


def imported_modules(code: str) -> list[str]:
    return re.findall(r"(?m)(?:^|;)\s*(?:from|import)\s+([\w.]+)", code)


def loading(library: str) -> str:
    """Return the line that opens a library by its name, as a package does once it needs the GPU."""
    return f"import ctypes; ctypes.CDLL({library!r})"


def is_only_imports(code: str) -> bool:
    statements = filter(None, map(str.strip, re.split(r"[;\n]", code)))
    return all(statement.startswith(("import ", "from ")) for statement in statements)


def _essence(raised: Raised) -> tuple[str | None, str | None]:
    if lack := lack_in(raised):
        return "lacks", lack.name or lack.module
    root = raised.chain[-1]
    return root.kind, re.sub(r"\S*[/\\]\S*|\d+", "", root.message.strip().partition("\n")[0])


def _messages(raised: Raised) -> str:
    return "\n".join(each.message for each in reversed(raised.chain))


def _words(message: str) -> list[str]:
    """Return the words that may name a package. Of a path, that is its folder in site-packages."""
    message = re.sub(r"\S*-packages[/\\](\w+)\S*", r" \1 ", message[:5000])
    message = re.sub(r"\S*[/\\]\S*|\bpip3? install\b", " ", message)
    return list(dict.fromkeys(re.findall(r"(?<![\w.-])[A-Za-z][\w-]*\w", message)))


def _parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


@lru_cache(maxsize=None)
def _packages_of_modules() -> dict[str, str]:
    """Return the well-known packages that are not named as their module is."""
    return dict(json.loads(Path(__file__).with_name("modules.json").read_bytes())["modules"])

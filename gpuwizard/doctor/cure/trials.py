"""Running code in the environment as a change would leave it, without changing it.

A trial's Python is a virtual environment in a scratch folder. Its site-packages holds links: to
the candidate's unpacked wheels, and to all of the real one but the files that they replace. So
imports, metadata, .pth files and child processes all see what an install would leave.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import site
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Collection, Iterable, Iterator, Mapping, Sequence

from gpuwizard.doctor.cure.releases import Change, Releases
from gpuwizard.doctor.cure.suspects import Owners, first_line, loading
from gpuwizard.judge import naming
from gpuwizard.model.build import Package
from gpuwizard.model.environment import Environment, Raised
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem, redact
from gpuwizard.probe.child import try_code, try_each
from gpuwizard.probe.python.environment import distributions_in
from gpuwizard.probe.stack import judge_stack
from gpuwizard.system import process
from gpuwizard.system.download import Meter
from gpuwizard.system.files import cache_folder
from gpuwizard.wheels import cache

LARGEST_WHEEL = 700_000_000
MOST_BYTES = 2_000_000_000  # of all the wheels of one search
MOST_IMPORTS = 40  # packages
ABANDONED_AFTER = 86_400  # seconds; a killed search cannot remove its own folder
_SECRET = re.compile(r"(?i)token(?!izer)|secret|passw|credential|auth|cookie|netrc|(^|_|api)key$")
_KEEPS_TOKENS = re.compile(r"HF_HOME|XDG_(CONFIG|CACHE|DATA)_HOME|DBUS_SESSION_BUS_ADDRESS")
_LIBRARY = re.compile(r"\.(so[.\d]*|dylib)$")


@dataclass(frozen=True)
class Bench:
    """Where code runs: an empty folder and home, with no tokens and no installer that works."""

    scratch: Path
    job: Job
    path: Path | None = None  # a folder of the user's own modules

    def run(self, python: Path, code: str) -> Raised | None:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return try_code(python, code, folder=Path(folder), env=self._variables, job=self.job)

    def failing(self, python: Path, lines: Sequence[str]) -> dict[str, Raised]:
        """Run the lines in turn, in one process, and return those that fail."""
        outcomes = try_each(python, lines, self.job, self._variables)
        return {line: raised for line, raised in zip(lines, outcomes) if raised}

    @property
    def _variables(self) -> process.Variables:
        variables: dict[str, str | None] = {}
        for name, value in os.environ.items():
            if _SECRET.search(name) or _KEEPS_TOKENS.fullmatch(name) or redact(value) != value:
                variables[name] = None
        home, nowhere = str(self.scratch / "home"), str(self.scratch / "no-installer")
        variables.update(HOME=home, USERPROFILE=home, PYTHONUSERBASE=site.getuserbase())
        variables.update(PIP_PYTHON=nowhere, PIP_NO_INDEX="1", PIP_CONFIG_FILE=os.devnull)
        variables.update(PIP_FIND_LINKS=None, UV_CONFIG_FILE=nowhere, CONDA_DRY_RUN="1")
        variables["PYTHONDONTWRITEBYTECODE"] = None  # or each trial would compile torch again
        if self.path:
            folders = filter(None, [str(self.path), os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join(folders)
        return variables


@contextlib.contextmanager
def scratch_bench(job: Job, path: Path | None = None) -> Iterator[Bench]:
    """Yield a bench whose folder is then removed. It lies in the cache, since /tmp may be small."""
    root = cache_folder().absolute()
    root.mkdir(parents=True, exist_ok=True)
    for old in root.glob("trials-*"):
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - ABANDONED_AFTER:
                shutil.rmtree(old)
    scratch = Path(tempfile.mkdtemp(prefix="trials-", dir=root))
    try:
        (scratch / "home").mkdir()
        yield Bench(scratch, job, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@dataclass(frozen=True)
class Effects:
    """What a change does to the packages that it moves, and to those that depend on them."""

    working: tuple[str, ...] = ()  # modules that still import
    dependents: tuple[str, ...] = ()  # those of them that are not changed themselves
    broken: Mapping[str, str] = field(default_factory=dict)  # package: what goes wrong with it
    failing_lines: tuple[str, ...] = ()  # code that shows what is broken
    untried: int = 0  # dependents that were too many to import


class Trials:
    """The scratch environment, and the wheels that have been unpacked for it."""

    def __init__(self, releases: Releases, bench: Bench) -> None:
        self._releases, self._bench = releases, bench
        self._unpacked: dict[str, list[Path]] = {}  # by a wheel's address
        self._downloaded: list[Package] = []
        self._bytes = 0
        self._shown: Change | None = None
        self._prefix = bench.scratch / "env"

    def is_too_large(self, change: Change) -> bool:
        new = [each for each in change.wheels.values() if each.url not in self._unpacked]
        sizes = [self._releases.wheel(each).download.size for each in new]
        return max(sizes, default=0) > LARGEST_WHEEL or self._bytes + sum(sizes) > MOST_BYTES

    def run(self, change: Change, code: str) -> Raised | None:
        """Return how `code` fails after `change`, if it does."""
        return self._bench.run(self._python_for(change), code)

    def failing(self, change: Change, lines: Sequence[str]) -> dict[str, Raised]:
        """Return the lines that fail after `change`."""
        return self._bench.failing(self._python_for(change), lines)

    def effects(self, change: Change, can_run: bool, kept: Sequence[str]) -> Effects:
        """Ask the metadata, the judge and a trial's imports what worked and would no longer.

        `kept` are lines of the user's project that have to go on working.
        """
        broken = {}
        for each in self._releases.leaves_unmet(change):
            broken[each.dependent.name] = f"it requires {each.requirement}"
        if not can_run:
            return Effects(broken=broken)
        self._bench.job.step("Checking the packages that depend on the change")
        lines = []
        for reason in self._judged_to_fail(change):
            broken[str(reason.package)] = reason.summary.rstrip(".")
            if reason.file and naming.is_nvidia_library(reason.file):
                lines.append(loading(reason.file))
        installed, after = self._releases.installed, self.after(change)
        affected = [*change.wheels, *after.dependents([*change.wheels, *change.remove])]
        affected = [name for name in affected if name in installed.distributions]
        modules = {}
        for name in affected[:MOST_IMPORTS]:
            both = set(installed.record(name).top_modules) & after.record(name).modules
            modules.update(dict.fromkeys(sorted(both), name))
        imports = {f"import {module}": name for module, name in modules.items()}
        failing = self.failing(change, [*kept, *imports])
        others = [line for line in failing if line not in kept]
        failed_before = self._bench.failing(installed.environment.python, others)
        for line in sorted(failing.keys() - failed_before.keys()):
            lines.append(line)
            why = f"`{line}` fails: {first_line(failing[line])}"
            broken[imports.get(line, "the project")] = why
        working = tuple(module for module in modules if f"import {module}" not in failing)
        dependents = tuple(module for module in working if modules[module] not in change.wheels)
        return Effects(working, dependents, broken, tuple(lines), len(affected[MOST_IMPORTS:]))

    def _judged_to_fail(self, change: Change) -> list[Problem]:
        """Return the judge's new objections. An import does not show what runs on this card."""

        def objections(*staged: Any) -> dict[object, Problem]:
            judged = judge_stack(environment, machine, *staged)
            failing = [each for each in judged if each.verdict == "fails"]
            return {(e.name, e.version, e.reasons[0].file): e.reasons[0] for e in failing}

        environment, machine = self._releases.installed.environment, self._releases.base.machine
        after = objections(self.folders(change), change.remove)
        before = objections() if after else {}
        return [reason for key, reason in after.items() if key not in before]

    def folders(self, change: Change) -> list[Path]:
        """Return the change's wheels as folders that are laid out like site-packages."""
        return [folder for each in change.wheels.values() for folder in self._unpack(each)]

    def after(self, change: Change) -> Owners:
        arriving = [each for folder in self.folders(change) for each in distributions_in(folder)]
        return self._releases.installed.after(arriving, change.remove)

    def drop_downloads(self, but: Change) -> None:
        """Take the wheels that only the trials needed out of the cache."""
        kept = {package.url for package in but.wheels.values()}
        with cache.lock(Job()):
            for package in self._downloaded:
                if package.url not in kept:
                    shutil.rmtree(self._releases.wheel(package).entry, ignore_errors=True)

    def _unpack(self, package: Package) -> list[Path]:
        if package.url not in self._unpacked:
            wheel, job = self._releases.wheel(package), self._bench.job
            home = self._bench.scratch / str(len(self._unpacked))
            home.mkdir(exist_ok=True)
            size, missing = wheel.download.size, wheel.download.missing
            self._bytes += size
            if missing:
                self._downloaded.append(package)
            with cache.lock(job):
                wheel.unpack(home, Meter(job, size, size - missing), lambda count: None)
            folder = home / "unpacked"
            self._unpacked[package.url] = [folder, *folder.glob("*.data/p*lib")]
        return self._unpacked[package.url]

    def _python_for(self, change: Change) -> Path:
        installed = self._releases.installed
        environment = installed.environment
        if not self._prefix.exists():
            _make_venv(environment, self._prefix, self._bench.job)
        if change != self._shown:
            self._shown = None
            (packages,) = self._prefix.glob("Lib/site-*" if os.name == "nt" else "lib/*/site-*")
            shutil.rmtree(packages)
            self._overlay(change).fill(packages)
            others = [path for path in _sites(environment) if path not in _own_sites(environment)]
            lines = [f"import site; site.addsitedir({str(path)!a})\n" for path in others]
            (packages / "~others.pth").write_text("".join(lines), "ascii")
            self._shown = change
        return self._prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def _overlay(self, change: Change) -> _Overlay:
        installed, after = self._releases.installed, self.after(change)
        hidden, spread = set(), set()
        for name in {*change.wheels, *change.remove} & installed.distributions.keys():
            record, info = installed.record(name), installed.distributions[name].path
            by_name = [f"{module}{end}" for module in record.modules for end in ("", ".py")]
            files = [info.name, *(record.files or by_name)]
            hidden |= {os.path.normpath(f"{record.site.resolve()}/{file}") for file in files}
            spread |= _folders_of(files)
        # A library finds its neighbours by "../", which would leave a folder that is one link.
        moved = [file for name in change.wheels for file in after.record(name).files]
        spread |= _folders_of(filter(_LIBRARY.search, moved))
        if any(re.search(r"/lib/lib[^/]*\.so", file) for file in moved):
            for name in after.dependents(change.wheels):
                spread |= _folders_of(filter(_LIBRARY.search, after.record(name).files))
        layers = (*self.folders(change), *_own_sites(installed.environment))
        return _Overlay(layers, hidden, spread)


@dataclass(frozen=True)
class _Overlay:
    """Folders laid over each other, the top one first."""

    layers: Sequence[Path]
    hidden: Collection[str]  # whole paths
    spread: Collection[str]  # the folders, within a layer, that must not be linked as a whole
    within: str = ""

    def fill(self, target: Path) -> None:
        """Make `target`, with as few links as will show the layers."""
        target.mkdir()
        found: dict[str, list[Path]] = {}
        for layer in self.layers:
            for path in filter(self._remains, layer.iterdir()):
                found.setdefault(path.name, []).append(path)
        for name, paths in found.items():
            within, folders = f"{self.within}{name}/", list(filter(Path.is_dir, paths))
            if paths[0] in folders and (len(folders) > 1 or within in self.spread):
                replace(self, layers=folders, within=within).fill(target / name)
            elif name != "__pycache__" or len(self.layers) == 1:
                _link(paths[0], target / name)

    def _remains(self, path: Path) -> bool:
        """A folder that held only replaced files goes too, or it would import as a namespace."""
        within = f"{self.within}{path.name}/"
        if str(path) in self.hidden:
            return False
        if within not in self.spread or not path.is_dir():
            return True
        inner = replace(self, within=within)
        return any(inner._remains(each) for each in path.iterdir() if each.name != "__pycache__")


def _folders_of(files: Iterable[str]) -> set[str]:
    folders = {file.rpartition("/")[0] + "/file" for file in files if "/" in file}
    return {f"{parent}/" for folder in folders for parent in PurePosixPath(folder).parents}


def _own_sites(environment: Environment) -> list[Path]:
    """Return the folders that an install changes."""
    sites = (Path(environment.scheme[key]).resolve() for key in ("platlib", "purelib"))
    return [path for path in dict.fromkeys(sites) if path.is_dir()]


def _sites(environment: Environment) -> list[Path]:
    sites = dict.fromkeys(each.path.parent for each in environment.distributions.values())
    return [path.resolve() for path in sites if path.name.endswith("-packages")]


def _make_venv(environment: Environment, prefix: Path, job: Job) -> None:
    made = process.run([environment.python, "-I", "-m", "venv", "--without-pip", prefix], job=job)
    if not made.ok:
        summary = f"Nothing can be tried: {environment.python} cannot make a virtual environment."
        fix = "Install this Python's venv module, then try again."
        raise Failure(Problem("cannot-run", summary, fix, evidence=(made.err[-500:],)))
    for name in ("share", "etc", "Library"):  # packages look for their data under sys.prefix
        if (environment.prefix / name).is_dir():
            _link(environment.prefix / name, prefix / name)


def _link(source: Path, target: Path) -> None:
    """Windows keeps symbolic links for administrators, but lets anybody make a junction."""
    if sys.platform != "win32":
        target.symlink_to(source)
    elif source.is_dir():
        import _winapi

        _winapi.CreateJunction(str(source), str(target))
    else:
        shutil.copy2(source, target)

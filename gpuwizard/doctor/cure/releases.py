"""The releases that a package could move to, what their files say, and what each move takes."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import time
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Collection, Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from gpuwizard.choose.target import Target
from gpuwizard.conda.backend import conda_owner
from gpuwizard.conda.catalog import CondaCatalog
from gpuwizard.doctor.cure.suspects import Owners
from gpuwizard.install.carry_out import plan_set
from gpuwizard.judge import tags
from gpuwizard.judge.requires import applying, name_in
from gpuwizard.model.build import Package
from gpuwizard.model.environment import Raised, Unmet
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan, Rules
from gpuwizard.model.problem import Failure
from gpuwizard.model.versions import Version, exactly
from gpuwizard.probe.host import read
from gpuwizard.system import threads
from gpuwizard.system.addresses import without_credentials
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.incoming_wheel import IncomingWheel
from gpuwizard.wheels.index import contents

RESOLVER_LIMIT = 90  # seconds for one candidate
LONG_SERIES = 12  # releases; in a longer one, the third number no longer stands for a bug fix
SAMPLES = 48  # releases whose files are read in search of a name
READERS = 8
TIME_TO_FOLLOW = timedelta(days=90)


@dataclass(frozen=True)
class Change:
    """A candidate: what is asked for, and all the wheels that it takes."""

    asked: Mapping[str, str] = field(default_factory=dict)  # name: requirement
    wheels: Mapping[str, Package] = field(default_factory=dict)
    reinstall: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.wheels) + len(self.remove)

    @property
    def pins(self) -> list[str]:
        moving = [wheel for name, wheel in self.wheels.items() if name not in self.reinstall]
        return [exactly(wheel.name, wheel.version) for wheel in moving]

    def __str__(self) -> str:
        """Name the latest choice first."""
        names = dict.fromkeys([*reversed(list(self.asked)), *self.reinstall, *self.wheels])
        wheels = [self.wheels[name] for name in names if name in self.wheels]
        parts = [f"{wheel.name} {wheel.version}" for wheel in wheels[:4]]
        if wheels[4:]:
            parts.append(f"{len(wheels[4:])} more")
        return ", ".join([*parts, *(f"no {name}" for name in self.remove)]) or "what is installed"


@dataclass(frozen=True)
class _Hurried(Job):
    """A resolver may go back through hundreds of releases. This job stops it."""

    since: float = field(default_factory=time.monotonic)

    def check(self) -> None:
        super().check()
        if time.monotonic() > self.since + RESOLVER_LIMIT:
            raise TimeoutError("the resolver took too long")


class Releases:
    """The user's own sources, asked on behalf of one environment. Nothing here runs any code."""

    def __init__(self, target: Target, job: Job) -> None:
        self.installed = Owners(target.environment)
        self.base = plan_set(target, ())  # the plan that every candidate adds to
        self.refusals: dict[str, str] = {}  # what could not be had, and why
        self.names_seen: set[str | None] = set()  # missing names that some release has
        self.tied_to_torch = {"torch"}  # packages with a release that needs another torch
        self.without_wheels: dict[str, list[Version]] = {}  # releases that come only as source
        self._job = job
        self._backend = WheelBackend(target.environment, target.request)
        self._catalog = self._backend.catalog(target.snapshot.machine)
        self._sources = self._backend.sources
        self._wheels: dict[str, IncomingWheel] = {}
        self._in_conda: dict[str, set[Version]] = {}
        self._dates: dict[str, dict[object, date]] = {}

    def away_from(self, name: str, version: Version | None, newer: bool) -> list[Package]:
        """Return a wheel of each newer or older release, the nearest first.

        All releases are older than one that is not installed. Going forward, a series is
        represented by its last bug fix.
        """
        ordered = self._one_wheel_a_release(name, version)
        if not version:
            return [] if newer else ordered[::-1]
        if not newer:
            return [each for each in ordered[::-1] if each.version.release < version.release]
        later = [each for each in ordered if each.version.release > version.release]
        thinned = []
        for _, group in itertools.groupby(later, lambda each: each.version.series):
            series = list(group)
            thinned += series if len(series) > LONG_SERIES else series[-1:]
        return thinned

    def _one_wheel_a_release(self, name: str, version: Version | None) -> list[Package]:
        """Return the final releases that could take the place of `version`, the oldest first."""
        wheels = threads.unless_cancelled(lambda: self._catalog.packages(name, ()), self._job)
        as_source = self._catalog.source_versions(name)
        self.without_wheels[name] = sorted(as_source - {wheel.version for wheel in wheels})
        limit = self._catalog.constraints.get(name)
        if owner := conda_owner(self.installed.environment, name):  # so conda has to change it
            conda = CondaCatalog(self.installed.environment, self.base.machine, self.base.request)
            in_conda = self._in_conda.get(name) or conda.releases(owner)
            self._in_conda[name] = in_conda
            wheels = [wheel for wheel in wheels if wheel.version.release in in_conda]
        found: dict[Version, Package] = {}
        for wheel in sorted(wheels, key=lambda wheel: wheel.url.endswith("-any.whl")):
            fits = wheel.version.label in ("", version and version.label) or name == "torch"
            allowed = not limit or limit.admits(wheel.version)
            if fits and allowed and not wheel.version.pep440.is_prerelease:
                found.setdefault(wheel.version.release, wheel)
        return [found[release] for release in sorted(found, key=lambda each: each.pep440)]

    def date_of(self, name: str, version: Version) -> date | None:
        """Return the day of a release, if its index tells."""
        if name not in self._dates:
            self._dates[name] = {}
            for index in self._sources.session.settings.indexes:
                with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                    self._dates[name].update(self._dates_on(without_credentials(index), name))
        return self._dates[name].get(version.release.pep440)

    def _dates_on(self, index: str, name: str) -> Iterator[tuple[object, date]]:
        """Only the JSON form of an index's page has them (PEP 700)."""
        accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
        page = self._sources.session.get(f"{index.rstrip('/')}/{name}/", headers=accept).json()
        for file in reversed(page["files"]):
            wheel = tags.parse_wheel_name(file["filename"])
            if wheel and file.get("upload-time"):
                yield wheel.version.release.pep440, date.fromisoformat(file["upload-time"][:10])

    def first_past(self, day: date, wheels: Sequence[Package], newer: bool) -> int:
        """Return the place of the first release on the other side of `day`.

        A package takes a while to follow another, so going forward it is given some months.
        """
        for place, wheel in enumerate(wheels):
            released = self.date_of(wheel.name, wheel.version)
            if released and (released > day + TIME_TO_FOLLOW if newer else released <= day):
                return place
        return len(wheels) - 1

    def refuse(self, wheel: Package, why: str) -> None:
        self.refusals[f"{wheel.name} {wheel.version}"] = why.rstrip(".")

    def first_with(self, lack: Raised, wheels: Sequence[Package]) -> int | None:
        """Return the place of the first wheel whose files show what is missing.

        Only a wheel's listing and one source file are fetched. A name may be defined in ways that
        this does not see, so None proves nothing.
        """
        stride = len(wheels) // SAMPLES + 1
        sampled = self._first_of(range(len(wheels))[::-stride][::-1], lack, wheels)
        if sampled is None:
            return None
        self.names_seen.add(lack.name or lack.module)
        return self._first_of(range(max(0, sampled - stride + 1), sampled + 1), lack, wheels)

    def _first_of(self, places: range, lack: Raised, wheels: Sequence[Package]) -> int | None:
        def shows(place: int) -> bool:
            with contextlib.suppress(Failure, contents.OutOfReach):
                found = contents.read(wheels[place], _files_for(lack), self._sources.session)
                return _is_among(lack, found.texts)
            return False

        for start in range(0, len(places), READERS):
            self._job.check()
            batch = places[start : start + READERS]
            for place, is_there in zip(batch, threads.side_by_side(shows, batch)):
                if is_there:
                    return place
        return None

    def wheel(self, package: Package) -> IncomingWheel:
        if package.url not in self._wheels:
            self._wheels[package.url] = IncomingWheel(package, self._sources.session, self._job)
        return self._wheels[package.url]

    def leaves_unmet(self, change: Change) -> list[Unmet]:
        """Return the requirements that are met now, or are new, and that `change` does not meet."""
        arriving = [self.wheel(package).distribution() for package in change.wheels.values()]
        after = self.installed.after(arriving, change.remove)
        old = {_identity(each) for each in self.installed.unmet}
        return [each for each in after.unmet if _identity(each) not in old]

    def moving(self, change: Change, wheel: Package, most: float = math.inf) -> Change | None:
        """Return `change` with one more wheel and what that needs, unless it is above `most`."""
        asked = {name: line for name, line in change.asked.items() if name != wheel.name}
        asked[wheel.name] = exactly(wheel.name, wheel.version)
        reinstall = tuple(name for name in change.reinstall if name != wheel.name)
        alone = Change(asked, {**change.wheels, wheel.name: wheel}, reinstall, change.remove)
        if alone.size > most:
            return None
        if self._is_placeholder(wheel):
            self.refuse(wheel, "it is nearly empty")
            return None
        unmet = self.leaves_unmet(alone)
        if not unmet:
            return alone
        followers = set()
        for each in unmet:
            is_own = each.dependent.name == wheel.name
            followers.add(each.needs.name if is_own else each.dependent.name)
        if "torch" in followers:
            self.refuse(wheel, "it does not go with this torch")
            self.tied_to_torch.add(wheel.name)
            return None
        if alone.size + len(followers - alone.wheels.keys()) > most:
            return None
        whole = self.resolved(alone)
        return whole if whole and whole.size <= most else None

    def _is_placeholder(self, wheel: Package) -> bool:
        """A release that only reserved the name imports without fail, and is of no use."""
        if wheel.name not in self.installed.distributions:
            return False
        files = len(self.wheel(wheel).listing.members)
        return files < 10 and 10 * files < len(self.installed.record(wheel.name).files)

    def resolved(self, change: Change) -> Change | None:
        """Return `change` with the installer's wheels for it; None if it cannot be installed.

        A package whose requirement would break is asked for too, so that it moves along if it can.
        """
        best = None
        along: set[str] = set()
        while whole := self._ask_resolver(change, along):
            best = whole
            broken = {each.dependent.name for each in self.leaves_unmet(whole)} - {"torch"}
            if broken <= along:
                break
            along |= broken
        return best

    def plan_for(self, change: Change, requirements: Collection[str]) -> Plan:
        """Return the base plan with these requirements, and with what `change` takes away."""
        own = {package.name for package in self.base.packages}
        more = [line for line in requirements if name_in(line) not in own]
        return replace(
            self.base,
            extras=(*self.base.extras, *more),
            reinstall=change.reinstall,
            remove=change.remove,
            rules=Rules(options=("--only-binary=:all:",)),
            resolution=None,
        )

    def _ask_resolver(self, change: Change, along: Collection[str]) -> Change | None:
        plan = self.plan_for(change, [*change.asked.values(), *sorted(along)])
        job, environment = _Hurried(cancel=self._job.cancel), self.installed.environment
        try:
            resolution = self._backend.resolve(plan, environment, job, False).resolution
            assert resolution
            if resolution.download is not None:
                return replace(change, wheels={each.name: each for each in resolution.wheels})
            why = "it does not come as wheels alone"
        except Failure as failure:
            why = failure.problem.summary.rstrip(".")
        self.refusals.setdefault(", ".join([*change.asked.values(), *change.reinstall]), why)
        return None


def required_of(name: str, owners: Owners) -> SpecifierSet:
    """Return what the other packages of an environment require of this one."""
    required = SpecifierSet()
    for distribution in owners.distributions.values():
        for needs in applying(distribution.requires, owners.environment.markers, among={name}):
            required &= needs.specifier
    return required


def can_be_read_from_files(lack: Raised, name: str, owners: Owners) -> bool:
    """Whether files can tell who has the missing name: not if those that lack it show it too."""
    if not lack.module:
        return False
    if name not in owners.distributions:
        return True
    site = owners.record(name).site
    texts = {file: read(site / file) for file in _files_for(lack) if (site / file).is_file()}
    return not _is_among(lack, texts)


def _files_for(lack: Raised) -> tuple[str, ...]:
    module = str(lack.module).replace(".", "/")
    own = (f"{module}.py", f"{module}/__init__.py", f"{module}/__init__.pyi")
    if not lack.name:
        return own
    return (*own, f"{module}/{lack.name}.py", f"{module}/{lack.name}/__init__.py")


def _is_among(lack: Raised, texts: Mapping[str, str]) -> bool:
    if not lack.name:
        return bool(texts)
    return any(re.search(rf"\b{lack.name}\b", f"{file} {text}") for file, text in texts.items())


def _identity(unmet: Unmet) -> tuple[str, str, str, str | None]:
    return unmet.dependent.name, unmet.dependent.version, unmet.requirement, unmet.found

"""What an install from wheels would change, learnt from the wheels' listings alone."""

from __future__ import annotations

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Callable, Iterable, Mapping, Sequence

from gpuwizard.backend import inventory
from gpuwizard.backend.failures import CannotStage, explain_os_error
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.protocol import not_checked
from gpuwizard.backend.transaction import check_possible
from gpuwizard.judge import tags
from gpuwizard.judge.requires import applying, breakage, breaks, exclude_each_other
from gpuwizard.model.build import Package, Settings
from gpuwizard.model.environment import Distribution, Environment, Unmet
from gpuwizard.model.job import Job
from gpuwizard.model.plan import PackageChange, Plan, Resolution
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.versions import exactly
from gpuwizard.system.download import Refused
from gpuwizard.system.http import Session
from gpuwizard.wheels import cache, staging
from gpuwizard.wheels.archive import Listing
from gpuwizard.wheels.hashes import check_archive, check_hashes
from gpuwizard.wheels.incoming_wheel import IncomingWheel, Preview
from gpuwizard.wheels.installers.base import NeedsDownload, WheelInstaller
from gpuwizard.wheels.local_wheels import (
    SourcePackage,
    build,
    built_earlier,
    stand_in,
    wheel_of,
)

READERS = 8
_UNBUILT = "{} is built from source once you agree, which runs its code"
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll|pyd|dylib)$")


@dataclass(frozen=True)
class Findings:
    """What the install takes over from the resolution, so that nothing is asked twice."""

    state: frozenset[tuple[str, int]]  # of the environment that they hold for
    wheels: Mapping[Package, Listing] | None  # None if only the plain command can do it
    spare: frozenset[str] = frozenset()  # the libraries that nothing will need


def session_for(plan: Plan, settings: Settings) -> Session:
    return Session(settings, (plan.index, *plan.request.approved), plan.request.offline)


def findings_of(plan: Plan, environment: Environment) -> Findings | None:
    """Those of the plan's resolution, unless the environment has changed since."""
    found = plan.resolution and plan.resolution.findings
    return found if isinstance(found, Findings) and found.state == _state(environment) else None


def resolve(
    installer: WheelInstaller,
    plan: Plan,
    destination: Environment,
    job: Job,
    may_download: bool,
    refuse_namesakes: Callable[[Sequence[str]], None],
) -> Plan:
    """See `Backend.resolve`."""
    if findings_of(plan, destination):
        return plan
    plan, state = replace(plan, held=()), _state(destination)
    plain = "--plain is set" if plan.request.plain else None
    if may_download and not plain:
        plan = _with_built(installer, plan, job)
    try:
        with cache.lock(job), session_for(plan, installer.settings()) as session:
            job.step(f"Asking {installer.name} what is needed")
            # The plain command does its own downloads, so ours would be wasted.
            downloads = may_download and not plain
            inquiry = _Inquiry(installer, destination, session, job, downloads, refuse_namesakes)
            return inquiry.resolved(plan, state, plain)
    except NeedsDownload as why:
        resolution = not_checked(plan, str(why))
    except (CannotStage, Refused) as why:
        resolution, plain = not_checked(plan, str(why)), plain or str(why)
    except OSError as error:
        raise Failure(explain_os_error(error)) from None
    except Failure as failure:
        if (
            not (plain and may_download)
            or plan.rules.hashes
            or failure.problem.code == "source-down"
        ):
            raise _offering_sources(failure, plan) from None
        resolution = not_checked(plan, failure.problem.summary.rstrip("."))  # it may fare better
    if plain and plan.rules.hashes:
        summary = f"The project's hashes cannot be checked: {plain}."
        fix = "Install torch without --rest, and then the project's file with its own tool."
        raise Failure(Problem("wrong-hash", summary, fix))
    if plain:
        notes = (*resolution.notes, not_staged(plain, destination))
        resolution = replace(resolution, notes=notes, findings=Findings(state, None))
    return replace(plan, resolution=resolution)


def _offering_sources(failure: Failure, plan: Plan) -> Failure:
    """A package that was not found is likely on a source that awaits consent."""
    offer = plan.rules.consent
    if failure.problem.code != "not-found" or not offer:
        return failure
    fix = f"It may be on a source that was left out. {offer.fix}"
    return Failure(replace(failure.problem, fix=fix, remedy=offer.remedy))


def _with_built(installer: WheelInstaller, plan: Plan, job: Job) -> Plan:
    """Add the wheels of the plan's folders and repositories. This runs their build code."""
    for code in plan.to_build:
        if not any(package.source == str(code) for package in plan.packages):
            job.step(f"Building {code}")
            install = partial(installer.install_under, words=code.words, plan=plan, job=job)
            wheel = wheel_of(code, installer.environment, install)
            others = [package for package in plan.companions if package.name != wheel.name]
            plan = replace(plan, companions=(*others, wheel))
            if code.extras:
                plan = replace(
                    plan, extras=(*plan.extras, f"{wheel.name}[{','.join(code.extras)}]")
                )
    return plan


def not_staged(why: str, destination: Environment) -> Problem:
    earlier = Layout.of(destination).undo
    in_place = destination.prefix.resolve() in earlier.parents and earlier.exists()
    loss = ("The copy that undoes the last install is deleted.",) if in_place else ()
    summary = f"This install cannot be staged or undone: {why}."
    return Problem("not-staged", summary, "The plain command is run.", "warning", loss)


def _state(environment: Environment) -> frozenset[tuple[str, int]]:
    """Every install, upgrade and removal makes or deletes one of these folders."""
    sites = {environment.scheme["purelib"], environment.scheme["platlib"]}
    records = (path for site in sites for path in Path(site).glob("*-info"))
    stamps = {(str(path), os.lstat(path).st_mtime_ns) for path in records}
    return frozenset({(str(environment.prefix), 0), *stamps})


class _Inquiry:
    """One resolution. The resolver may be asked several times, and each wheel is read once."""

    def __init__(
        self,
        installer: WheelInstaller,
        destination: Environment,
        session: Session,
        job: Job,
        may_download: bool,
        refuse_namesakes: Callable[[Sequence[str]], None],
    ) -> None:
        self._refuse_namesakes = refuse_namesakes
        self.installer, self.destination, self.job = installer, destination, job
        self.elsewhere = destination.prefix != installer.environment.prefix
        self.layout = Layout.of(installer.environment)
        self.inside = [] if self.elsewhere else inventory.installed(self.layout)
        outside = (
            found
            for found in destination.distributions.values()
            if self.elsewhere or not inventory.is_inside(found, self.layout)
        )
        self.installed = {found.name: found for found in (*outside, *self.inside)}
        self._new = partial(IncomingWheel if may_download else Preview, session=session, job=job)
        self.may_build = may_download
        self._own: dict[str, IncomingWheel] = {}
        self._seen: dict[Package, IncomingWheel] = {}
        self._built: dict[SourcePackage, Path] = {}

    def resolved(self, plan: Plan, state: frozenset[tuple[str, int]], plain: str | None) -> Plan:
        self._own = {package.name: self._new(package) for package in plan.packages}
        missing = {wheel: wheel.download.missing for wheel in _read(self._own.values())}
        torch = self._own.get("torch") if self.may_build else None
        with torch.head_start() if torch else contextlib.nullcontext():
            plan, wheels = self._breaking_least(plan, self._wheels_for(plan))
        self._refuse_namesakes([wheel.name for wheel in wheels if wheel.name not in self._own])
        unbuilt, unchecked = self._checked(plan, wheels)
        plain = plain or self._obstacle(wheels)
        spare: set[str] = set()
        if not (plain or self.elsewhere):
            wheels += self._repairs(plan, wheels)
            spare = self._spare(plan, wheels)
        notes = [*unchecked, *map(breakage, self._breaks(wheels, spare))]
        if plain:
            notes.append(not_staged(plain, self.destination))
        else:
            notes += self._clashes(wheels, spare)
        findings = None
        if self._is_reusable(wheels, unchecked):
            listings = {wheel.package: wheel.listing for wheel in wheels}
            findings = Findings(state, None if plain else listings, frozenset(spare))
        download = sum(missing.get(wheel, wheel.download.missing) for wheel in wheels)
        real = tuple(wheel.package for wheel in wheels if wheel not in unbuilt)
        changes = self._changes(wheels, spare)
        return replace(plan, resolution=Resolution(changes, download, tuple(notes), findings, real))

    def _is_reusable(self, wheels: Sequence[IncomingWheel], unchecked: Sequence[Problem]) -> bool:
        """Tell whether the install would learn nothing more by resolving again."""
        if self.elsewhere or (unchecked and not self.may_build):
            return False
        return all(wheel.listing.members for wheel in wheels)

    def _checked(
        self, plan: Plan, wheels: Sequence[IncomingWheel]
    ) -> tuple[list[IncomingWheel], list[Problem]]:
        """Check the hashes. Return the wheels that only stand in, and all that was not checked."""
        made = {path.as_uri() for path in self._built.values()}
        unchecked = check_hashes(plan, wheels, self.may_build, checked=made)
        unbuilt = [wheel for wheel in wheels if wheel.package.url in made and _is_empty(wheel)]
        if unbuilt and not self.may_build:
            names = ", ".join(f"{wheel.name} {wheel.package.version}" for wheel in unbuilt)
            summary = f"Not checked: the dependencies and the download of {names}."
            why = "There is no wheel. One is built from source once you agree, which runs its code."
            unchecked.append(Problem("not-checked", summary, "", "note", (why,)))
        for code in () if self.may_build else plan.to_build:
            summary = f"Not checked: what {code} needs, which only its build code tells."
            unchecked.append(Problem("not-checked", summary, "", "note"))
        return unbuilt, unchecked

    def _wheel_at(self, link: str) -> IncomingWheel:
        package = cache.package_at(link)
        if package.name not in self._own and package not in self._seen:
            self._seen[package] = self._new(package)
        return self._own.get(package.name) or self._seen[package]

    def stub_for(self, link: str) -> Path:
        return self._wheel_at(link).stub()

    def wheel_from(self, source: SourcePackage, plan: Plan) -> Path:
        if source in self._built:
            return self._built[source]
        environment = self.installer.environment
        if source.link:
            check_archive(plan, source)
        if earlier := None if self.elsewhere else built_earlier(source, environment):
            wheel = earlier
        elif self.may_build:
            self._refuse_namesakes([source.name])
            self.job.step(f"Building {source.name} from source")
            words = [source.requirement]
            install = partial(self.installer.install_under, words=words, plan=plan, job=self.job)
            wheel = build(source, environment, install)
        elif source.version:
            wheel = stand_in(source)
        else:
            raise NeedsDownload(_UNBUILT.format(source.name))
        return self._built.setdefault(source, wheel)

    def _wheels_for(self, plan: Plan) -> list[IncomingWheel]:
        for need in applying(plan.extras, self.destination.markers):
            if need.url and not (self.may_build or tags.parse_wheel_name(need.url)):
                raise NeedsDownload(_UNBUILT.format(need.name))  # uv builds a folder in any case
        own = _read(self._own.values())
        stubs = [str(wheel.stub()) for wheel in own]
        if not (stubs or plan.extras):
            return []
        links = self.installer.resolve(plan, stubs, self, self.job, self.elsewhere)
        wheels = _read([*own, *map(self._wheel_at, links)])
        return self._not_there_yet(plan, wheels) if self.elsewhere else wheels

    def _not_there_yet(self, plan: Plan, wheels: list[IncomingWheel]) -> list[IncomingWheel]:
        """The resolver took the other machine for empty; its snapshot may know better."""
        asked = Distribution("the request", "", Path(), requires=plan.extras)
        arriving = [replace(wheel.distribution(), name=wheel.filename) for wheel in wheels]
        there = {name: found.version for name, found in self.installed.items()}
        unmet = breaks([asked, *arriving], there, tags.markers(plan.machine))
        staying = there.keys() - self._own.keys() - {each.needs.name for each in unmet}
        return [wheel for wheel in wheels if wheel.name not in staying]

    def _breaks(self, wheels: Sequence[IncomingWheel], going: Iterable[str] = ()) -> list[Unmet]:
        changed: dict[str, str | None] = {wheel.name: wheel.package.version for wheel in wheels}
        changed.update(dict.fromkeys(going))
        return breaks(self.installed.values(), changed, self.destination.markers)

    def _breaking_least(
        self, plan: Plan, wheels: list[IncomingWheel]
    ) -> tuple[Plan, list[IncomingWheel]]:
        """Neither pip nor uv heeds what installed packages need. So tell it, one need at a time."""
        tried: set[str] = set()
        while True:
            broken = self._breaks(wheels)
            untried = (each for each in broken if each.requirement not in tried)
            if not (first := next((b for b in untried if self._may_yield(plan, b)), None)):
                return plan, wheels
            tried.add(first.requirement)
            gentler = replace(plan, held=(*plan.held, first.requirement))
            try:
                others = self._wheels_for(gentler)
            except (Failure, CannotStage):
                continue
            if len(self._breaks(others)) < len(broken):
                plan, wheels = gentler, others

    def _may_yield(self, plan: Plan, broken: Unmet) -> bool:
        """False where the plan itself rules out what the installed package needs."""
        needs = broken.needs
        own = (line for wheel in self._own.values() for line in wheel.distribution().requires)
        ours = applying([*plan.extras, *own], self.destination.markers, among={needs.name})
        opposed = any(exclude_each_other(needs.specifier, each.specifier) for each in ours)
        return not opposed and needs.name not in self._own

    def _obstacle(self, wheels: Sequence[IncomingWheel]) -> str | None:
        """Why only the plain command can put these wheels in, if that is so."""
        try:
            if not self.elsewhere:
                check_possible(self.layout, [wheel.name for wheel in wheels])
                staging.check_paths(wheels, self.layout, self.installer.name)
        except CannotStage as why:
            return str(why)
        return None

    def _repairs(self, plan: Plan, wheels: Sequence[IncomingWheel]) -> list[IncomingWheel]:
        arriving = [wheel.distribution() for wheel in wheels]
        damaged = inventory.damaged_libraries(self.inside, arriving, self.layout)
        wanted = set(plan.reinstall) - {wheel.name for wheel in wheels}
        damaged += [found for found in self.inside if found.name in wanted]
        pins = [exactly(library.name, library.version) for library in damaged]
        links = self.installer.locate(plan, pins, self, self.job) if pins else []
        return _read(map(self._wheel_at, links))

    def _paths(self, wheels: Sequence[IncomingWheel]) -> set[str]:
        site = self.layout.relative(self.layout.scheme["platlib"])
        return {f"{site}/{member.filename}" for wheel in wheels for member in wheel.listing.members}

    def _spare(self, plan: Plan, wheels: Sequence[IncomingWheel]) -> set[str]:
        """Return what goes: what the plan removes, and the libraries that nothing will need."""
        spare = self.installed.keys() & set(plan.remove)
        if plan.torch:
            arriving = [wheel.distribution() for wheel in wheels]
            spare |= inventory.unneeded_libraries(
                self.inside, arriving, self._paths(wheels), self.layout
            )
        return spare

    def _clashes(self, wheels: Sequence[IncomingWheel], spare: set[str]) -> list[Problem]:
        going, paths = spare | {wheel.name for wheel in wheels}, self._paths(wheels)
        summary = "Another package needs {}, whose files this install's libraries replace."
        fix = "If that package stops working, give it an environment of its own."
        return [
            Problem("libraries-clash", summary.format(old.name), fix, "warning")
            for old in filter(inventory.is_library, self.inside)
            if old.name not in going and inventory.overwritten(old, paths, self.layout)
        ]

    def _changes(
        self, wheels: Sequence[IncomingWheel], spare: set[str]
    ) -> tuple[PackageChange, ...]:
        was = {name: found.version for name, found in self.installed.items()}
        arriving = (
            PackageChange(
                new.name,
                new.version,
                was=was.get(new.name),
                requires=new.requires,
                compiled=_is_compiled(wheel),
            )
            for wheel, new in zip(wheels, map(IncomingWheel.distribution, wheels))
        )
        return (*arriving, *(PackageChange(name, None, was=was[name]) for name in sorted(spare)))


def _is_empty(wheel: IncomingWheel) -> bool:
    return all(".dist-info/" in member.filename for member in wheel.listing.members)


def _is_compiled(wheel: IncomingWheel) -> bool:
    """Where only its metadata was read, its name has to tell."""
    names = [member.filename for member in wheel.listing.members]
    return any(map(_LIBRARY.search, names)) if names else not wheel.filename.endswith("-any.whl")


def _read(wheels: Iterable[IncomingWheel]) -> list[IncomingWheel]:
    """Each once, with their listings fetched side by side."""
    distinct = list(dict.fromkeys(wheels))
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(lambda wheel: wheel.listing, distinct))
    return distinct

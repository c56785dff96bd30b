"""What to try against a fault, the cheapest and likeliest first. Nothing here runs any code."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import date
from typing import Iterable, Iterator, Mapping, Sequence

from gpuwizard.doctor.cure.releases import Change, Releases, can_be_read_from_files, required_of
from gpuwizard.doctor.cure.suspects import Fault, Owners
from gpuwizard.judge import naming
from gpuwizard.judge.requires import applying
from gpuwizard.model.build import Package
from gpuwizard.model.environment import Raised
from gpuwizard.model.request import Limit, admits
from gpuwizard.model.versions import Version

_EVER_FURTHER = (0, 2, 8, 26, 80, 242, 728)


@dataclass(frozen=True)
class Repair:
    """A change that needs no search. The installer has yet to find its wheels."""

    package: str
    description: str
    change: Change


@dataclass(frozen=True)
class Move:
    """A package's releases in one direction, the nearest first, and where to look among them."""

    package: str
    description: str
    newer: bool
    wheels: Sequence[Package]
    guesses: Sequence[int]
    first_with: int | None = None  # by its files, the first that has what is missing
    beside: Sequence[Version] = ()  # the installed release, and then all in this direction

    def between(self, worse: int, found: int) -> int:
        """Return the next place to try. A fault mostly comes or goes with a new series."""
        series = [wheel.version.series for wheel in self.wheels]
        inner = range(worse + 1, found)
        firsts = [place for place in inner if place == 0 or series[place] != series[place - 1]]
        if firsts:
            return firsts[len(firsts) // 2]
        if series[found] != series[found - 1]:
            return found - 1
        return (worse + found) // 2

    def edge_at(self, place: int) -> Version | None:
        """Return the later of the release at `place` and the one before, if none lies between."""
        if not self.beside:
            return None
        version = self.wheels[place].version
        before = self.wheels[place - 1].version if place else self.beside[0]
        is_next = self.beside.index(version) == self.beside.index(before) + 1
        return max(before, version) if is_next else None


def candidates(
    fault: Fault,
    change: Change,
    owners: Owners,
    releases: Releases,
    pins: Mapping[str, Limit],
    thorough: bool,
) -> Iterator[Repair | Move]:
    """Yield what could be added to `change`, which leaves the environment as `owners` has it.

    The first pass keeps to what the other packages and the project's `pins` allow, and makes few
    guesses. The thorough one does neither. torch stays in both.
    """
    if not thorough:
        yield from _repairs(fault, change, owners)
    if fault.library and not fault.callers:
        return  # the code itself opens it, and would do so beside any release
    for name in fault.suspects:
        yield from _moves(name, fault, owners, releases, pins, thorough)
    lack = fault.lack
    was_seen = lack and (lack.name or lack.module) in releases.names_seen
    is_understood = was_seen or _lacks_a_name_of_torch(fault, releases)
    for name in fault.bystanders if thorough and not is_understood else ():
        yield from _moves(name, fault, owners, releases, pins, thorough)


def _lacks_a_name_of_torch(fault: Fault, releases: Releases) -> bool:
    """Tell whether a name is missing from torch, or from a package that cannot move without it."""
    return bool(fault.lack) and fault.provider in releases.tied_to_torch


def putting_back(change: Change, names: Iterable[str], owners: Owners) -> Change:
    """Add a reinstall of these. A package that wrote over them goes, unless it is required."""
    reinstall, remove = list(change.reinstall), list(change.remove)
    for name in names:
        reinstall.append(name)
        remove += [other for other in owners.rivals(name) if not owners.is_required(other)]
    return replace(change, reinstall=tuple(reinstall), remove=tuple(remove))


def meeting(change: Change, requirements: Iterable[tuple[str, str]]) -> Change:
    """Add requirements, each given as a name and a specifier."""
    asked = dict(change.asked)
    specifiers: dict[str, list[str]] = {}
    for name, specifier in requirements:
        specifiers.setdefault(name, []).append(specifier)
    for name, clauses in specifiers.items():
        asked[name] = name + ",".join(filter(None, clauses))
    return replace(change, asked=asked)


def _repairs(fault: Fault, change: Change, owners: Owners) -> Iterator[Repair]:
    holder = owners.holder_of(fault.library) if fault.library else None
    for name in dict.fromkeys(filter(None, [holder and holder[0], *fault.suspects])):
        is_installed = name in owners.distributions and name not in change.wheels
        if is_installed and owners.record(name).damaged:
            repaired = putting_back(change, [name], owners)
            yield Repair(name, f"put the files of {name} back", repaired)

    wheel = _wheel_with(fault.library, owners) if fault.library and not holder else None
    if wheel:
        yield Repair(wheel, f"add {wheel}, for {fault.library}", meeting(change, [(wheel, "")]))

    unmet = [
        each
        for each in owners.unmet
        if each.needs.name != "torch" and {each.dependent.name, each.needs.name} & {*fault.suspects}
    ]
    if unmet:
        needs = [(each.needs.name, str(each.needs.specifier)) for each in unmet]
        listed = ", ".join(dict.fromkeys(each.requirement for each in unmet))
        yield Repair(unmet[0].needs.name, f"install {listed}, as required", meeting(change, needs))


def _wheel_with(library: str, owners: Owners) -> str | None:
    """Return NVIDIA's wheel of a library. Where its name tells no CUDA, that is torch's."""
    stated, kind = naming.cuda_of_library(library), naming.library_of(library)
    torch = owners.distributions.get("torch")
    needs = applying(torch.requires if torch else (), owners.environment.markers)
    cuda = stated.major if stated else naming.stated_cuda("torch", needs)
    return naming.wheel_of(kind, cuda) if kind and cuda else None


@dataclass
class _Suspect:
    """A package that may have to move, and what its dates say about the direction."""

    name: str
    version: Version | None  # None if it is not installed
    lack: Raised | None = None  # what it lacks, if files can show which release has that
    partners_day: date | None = None  # the release day of the package that it fails with
    is_older: bool | None = None  # than its partner; None if a date is not known

    def directions(self, fault: Fault) -> tuple[bool, bool]:
        """Return the likelier first, with True for newer."""
        if self.is_older is not None:
            return self.is_older, not self.is_older
        # With no dates: a provider has mostly dropped something, and a caller has yet to follow.
        newer_first = self.name in fault.callers[1:] or self.name != fault.suspects[0]
        return newer_first, not newer_first


def _moves(
    name: str,
    fault: Fault,
    owners: Owners,
    releases: Releases,
    pins: Mapping[str, Limit],
    thorough: bool,
) -> Iterator[Move]:
    """Yield the package's move in each direction that is worth a trial."""
    if name == "torch" or naming.is_nvidia_package(name):
        return
    suspect = _suspect(name, fault, owners, releases)
    version, required = suspect.version, required_of(name, owners)
    if name in pins:
        required &= pins[name].spec
    for newer in suspect.directions(fault):
        wheels = releases.away_from(name, version, newer)
        beside = [version, *(wheel.version for wheel in wheels)] if version else []
        # A caller that is not known to be ahead of torch gains nothing by going further back.
        is_gainless = not newer and suspect.is_older is not False
        if not thorough:
            wheels = [wheel for wheel in wheels if admits(required, wheel.version)]
        elif is_gainless and _lacks_a_name_of_torch(fault, releases):
            continue
        if not wheels:
            continue
        guesses, first_with = _guesses(suspect, wheels, newer, releases, thorough)
        if thorough and name not in fault.bystanders:
            guesses += _EVER_FURTHER
        if places := list(dict.fromkeys(min(guess, len(wheels) - 1) for guess in guesses)):
            description = _describe(name, version, newer, wheels[places[0]])
            yield Move(name, description, newer, wheels, places, first_with, beside)


def _suspect(name: str, fault: Fault, owners: Owners, releases: Releases) -> _Suspect:
    suspect = _Suspect(name, _version(name, owners))
    own_day = releases.date_of(name, suspect.version) if suspect.version else None
    for partner in fault.suspects if name in fault.callers else fault.callers:
        if partner != name and (version := _version(partner, owners)):
            suspect.partners_day = releases.date_of(partner, version)
            break
    if own_day and suspect.partners_day:
        suspect.is_older = own_day < suspect.partners_day
    if name == fault.provider and fault.lack and can_be_read_from_files(fault.lack, name, owners):
        suspect.lack = fault.lack
    return suspect


def _guesses(
    suspect: _Suspect, wheels: Sequence[Package], newer: bool, releases: Releases, thorough: bool
) -> tuple[list[int], int | None]:
    """Return the places to try among `wheels`, and the first whose files show what is missing."""
    first_with = releases.first_with(suspect.lack, wheels) if suspect.lack else None
    by_date = _guesses_by_date(suspect, wheels, newer, releases)
    if first_with is not None:
        by_files = [first_with + step for step in _EVER_FURTHER[:3]]
        return by_files + [guess for guess in by_date if guess >= first_with], first_with
    if suspect.lack and not (thorough or suspect.partners_day):
        return [], None  # the files speak against this direction, and no date speaks for it
    return by_date, None


def _guesses_by_date(
    suspect: _Suspect, wheels: Sequence[Package], newer: bool, releases: Releases
) -> list[int]:
    if suspect.is_older is not None and newer != suspect.is_older:
        return []
    if not suspect.version:
        return [0]
    guesses = [len(wheels)] if newer else []
    if suspect.partners_day:
        guesses.append(releases.first_past(suspect.partners_day, wheels, newer))
    elif not newer:
        guesses += _EVER_FURTHER[:3]
    return guesses


def _version(name: str, owners: Owners) -> Version | None:
    found = owners.distributions.get(name)
    return Version.parse(found.version) if found else None


def _describe(name: str, version: Version | None, newer: bool, first: Package) -> str:
    if not version:
        return f"add {name} {first.version}"
    return f"move {name} {'up' if newer else 'down'} from {version}, first to {first.version}"

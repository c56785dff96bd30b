"""What to try against a fault, the cheapest and likeliest first. Nothing here runs any code."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Iterable, Iterator, Mapping, Sequence

from gpuwizard.doctor.cure.releases import Change, Releases, can_be_read_from_files, required_of
from gpuwizard.doctor.cure.suspects import Fault, Owners
from gpuwizard.judge import naming
from gpuwizard.judge.requires import applying
from gpuwizard.model.build import Package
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


def _moves(
    name: str,
    fault: Fault,
    owners: Owners,
    releases: Releases,
    pins: Mapping[str, Limit],
    thorough: bool,
) -> Iterator[Move]:
    if name == "torch" or naming.is_nvidia_package(name):
        return
    version = _version(name, owners)
    required = required_of(name, owners)
    if name in pins:
        required &= pins[name].spec
    partner = _partner(name, fault, owners)
    own_day = version and releases.date_of(name, version)
    their_day = partner and releases.date_of(
        partner, Version(owners.distributions[partner].version)
    )
    is_older = own_day < their_day if own_day and their_day else None
    lack = fault.lack if name == fault.provider else None
    if lack and not can_be_read_from_files(lack, name, owners):
        lack = None

    # With no dates: a provider has mostly dropped something, and a caller has yet to follow.
    newer_first = name in fault.callers[1:] or name != fault.suspects[0]
    if is_older is not None:
        newer_first = is_older
    for newer in (newer_first, not newer_first):
        wheels = releases.away_from(name, version, newer)
        beside = [version, *(wheel.version for wheel in wheels)] if version else []
        if not thorough:
            wheels = [wheel for wheel in wheels if admits(required, wheel.version)]
        # A caller that is not known to be ahead of torch gains nothing by going further back.
        is_futile = not newer and is_older is not False and _lacks_a_name_of_torch(fault, releases)
        if not wheels or (thorough and is_futile):
            continue
        guesses = []
        first_with = releases.first_with(lack, wheels) if lack else None
        if first_with is not None:
            guesses += [first_with + step for step in _EVER_FURTHER[:3]]
        is_likely = is_older is None or newer == is_older
        if is_likely and (thorough or not lack or first_with is not None or their_day):
            if not version:
                guesses.append(0)
            elif newer:
                guesses.append(len(wheels))
            if their_day and version:
                guesses.append(releases.first_past(their_day, wheels, newer))
            elif version and not newer:
                guesses += _EVER_FURTHER[:3]
        if first_with is not None:
            guesses = [guess for guess in guesses if guess >= first_with]
        if thorough and name not in fault.bystanders:
            guesses += _EVER_FURTHER
        elif thorough and not is_likely:
            continue
        if guesses:
            places = list(dict.fromkeys(min(guess, len(wheels) - 1) for guess in guesses))
            description = _describe(name, version, newer, wheels[places[0]])
            yield Move(name, description, newer, wheels, places, first_with, beside)


def _partner(name: str, fault: Fault, owners: Owners) -> str | None:
    """Return the package that `name` does not get on with, whose date tells which is the older."""
    others = fault.callers if name not in fault.callers else fault.suspects
    return next((each for each in others if each != name and _version(each, owners)), None)


def _version(name: str, owners: Owners) -> Version | None:
    found = owners.distributions.get(name)
    return Version.parse(found.version) if found else None


def _describe(name: str, version: Version | None, newer: bool, first: Package) -> str:
    if not version:
        return f"add {name} {first.version}"
    return f"move {name} {'up' if newer else 'down'} from {version}, first to {first.version}"

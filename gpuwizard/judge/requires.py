"""What packages require of each other, and which of that a change would leave unmet."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Container, Iterable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwizard.model.environment import Distribution, Unmet
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import admits
from gpuwizard.model.versions import Version


def breakage(unmet: Unmet) -> Problem:
    """Return the warning that an install would leave this requirement unmet."""
    broken = unmet.dependent
    summary = (
        f"This breaks {broken.name} {broken.version}, which needs {unmet.requirement}: "
        f"the install brings {unmet.needs.name} {unmet.found}."
    )
    fix = f"Update {broken.name} afterwards, or leave it as it is by adding --new-env PATH."
    return Problem(
        "breaks-package", summary, fix, "warning", package=broken.name, options=("--new-env",)
    )


def breaks(
    installed: Iterable[Distribution], changed: Mapping[str, str | None], markers: Mapping[str, str]
) -> list[Unmet]:
    """`changed` has the new version of each package that changes, and None for one that goes."""
    return [
        Unmet(dependent, needs, version)
        for dependent in installed
        if dependent.name not in changed
        for needs in applying(dependent.requires, markers, among=changed)
        if (version := changed[needs.name]) and not admits(needs.specifier, Version.parse(version))
    ]


def applying(
    lines: Iterable[str],
    markers: Mapping[str, str],
    extras: Iterable[str] = (),
    among: Container[str] | None = None,
) -> Iterator[Requirement]:
    """Yield the requirements that hold on this machine with these extras. Do not change them.

    Parsing is slow and an environment has thousands, so `among` skips those for other packages.
    """
    variables, extras = frozenset(markers.items()), ("", *extras)
    for line in lines:
        if among is not None and name_in(line) not in among:
            continue
        need = _parsed(line)
        if need and (not need.marker or any(_holds(line, variables, extra) for extra in extras)):
            yield need


@lru_cache(maxsize=None)
def _parsed(line: str) -> Requirement | None:
    """Return it under its canonical name, or None if it is not valid: pip ignores such, too."""
    try:
        requirement = Requirement(line)
    except ValueError:
        return None
    requirement.name = name_in(line)
    return requirement


@lru_cache(maxsize=None)
def _holds(line: str, variables: frozenset[tuple[str, str]], extra: str) -> bool:
    need = _parsed(line)
    try:
        return bool(need and need.marker and need.marker.evaluate(dict(variables, extra=extra)))
    except ValueError:
        return False


@lru_cache(maxsize=None)
def name_in(requirement: str) -> str:
    """Return its package's canonical name, without the cost or the strictness of parsing it."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def exclude_each_other(one: SpecifierSet, other: SpecifierSet) -> bool:
    """No version meets both. If any did, so would one at a bound, just above it, or at zero."""
    both = one & other
    bounds = filter(None, (Version.parse(clause.version.rstrip(".*")) for clause in both))
    probes = [v for b in bounds for v in (b, Version.of(*b.numbers, 0, 0, 0, 1))]
    return not any(admits(both, version) for version in (Version("0"), *probes))


def by_name(requirements: Iterable[str]) -> dict[str, Requirement]:
    """A later requirement for the same package narrows the earlier one."""
    named: dict[str, Requirement] = {}
    for requirement in map(Requirement, requirements):
        requirement.name = canonicalize_name(requirement.name)
        merged = named.setdefault(requirement.name, requirement)
        merged.specifier &= requirement.specifier
        merged.extras |= requirement.extras
        merged.url = merged.url or requirement.url
    return named


def exact_pin(spec: SpecifierSet | None) -> Version | None:
    pins = (s.version for s in spec or () if s.operator in ("==", "===") and "*" not in s.version)
    return next((version.release for version in map(Version.parse, pins) if version), None)


def specifiers_in(requires: Iterable[str]) -> dict[str, SpecifierSet]:
    """A wheel's requirements by name, leaving out those of its extras."""
    found: dict[str, SpecifierSet] = {}
    for requirement in filter(None, map(_parsed, requires)):
        if "extra" not in str(requirement.marker):
            found.setdefault(requirement.name, requirement.specifier)
    return found

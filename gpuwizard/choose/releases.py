"""Which release of a package goes with a build of torch: the installed one, or a catalog's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Iterable

from packaging.requirements import Requirement

from gpuwizard.backend.protocol import Catalog
from gpuwizard.choose.target import Target
from gpuwizard.judge import known_packages, naming, tags
from gpuwizard.judge.packages import facts_in, judge, judge_snapshot
from gpuwizard.judge.ranking import InstalledTorch, demand_of, ruled_out_by
from gpuwizard.judge.requires import applying, by_name, exact_pin, name_in, specifiers_in
from gpuwizard.model.build import COMPANIONS, Build, Package
from gpuwizard.model.judgement import Judgement, PackageFacts
from gpuwizard.model.request import admits
from gpuwizard.model.versions import Version


class InstalledPackages:
    """Those other than torch, and whether each can stay beside a build."""

    def __init__(self, target: Target, torch: InstalledTorch) -> None:
        self.target, self.torch = target, torch
        self.installed, self.machine = target.snapshot.installed, target.snapshot.machine
        self.distributions = target.destination.distributions
        self.names = {*self.distributions, *(self.installed.packages or ())}
        self.markers = tags.markers(self.machine)
        self._parsed = lru_cache(maxsize=None)(self._parse)

    def has(self, name: str) -> bool:
        return name in self.names

    def version(self, name: str) -> Version | None:
        found = self.distributions.get(name)
        return self.installed.version(name) or Version.parse(found.version if found else None)

    def meets(self, requirement: Requirement) -> bool:
        name = requirement.name
        return self.has(name) and admits(requirement.specifier, self.version(name))

    def facts(self, name: str) -> PackageFacts:
        """Return what holds of an installed package beside any torch: all but its linking."""
        found = replace(facts_in(self.installed, name), version=self.version(name))
        found = replace(found, beside=None, files=None)
        record = self.distributions.get(name)
        if not record or self.target.preview:
            return found
        from gpuwizard.probe.python.records import origin_kind

        return replace(found, origin=origin_kind(record), requires=record.requires)

    def needs(self, requirement: Requirement) -> tuple[Requirement, ...]:
        """Return what the installed package requires, with the extras of `requirement`."""
        found = self.distributions.get(requirement.name)
        return self.needs_in(found.requires if found else (), requirement.extras)

    def needs_in(self, lines: Iterable[str], extras: Iterable[str] = ()) -> tuple[Requirement, ...]:
        """Return those of any package's requirements that hold on this machine."""
        return self._parsed(tuple(lines), frozenset(extras))

    def needing(self, name: str) -> list[tuple[str, Requirement]]:
        """Return each installed package that requires `name`, with that requirement."""
        return [
            (dependent, need)
            for dependent, line in self._lines_by_name.get(name, ())
            for need in self.needs_in([line])
        ]

    def is_whole(self, requirement: Requirement, build: Build | None = None) -> bool:
        """It is installed with what its extras need. Given a `build`, all of that can stay too."""
        queue, seen = [requirement], set()
        for each in queue:
            key = each.name, frozenset(each.extras)
            if key in seen or each.name == "torch":
                continue
            seen.add(key)
            if not (self.may_stay(each, build) if build else self.meets(each)):
                return False
            usual = {need.name for need in self.needs(Requirement(each.name))}
            queue += (n for n in self.needs(each) if self.meets(n) or n.name not in usual)
        return True

    def may_stay(self, requirement: Requirement, build: Build) -> bool:
        name = requirement.name
        if not self.meets(requirement):
            return False
        if self.torch.stays(build):
            return not self.misfit(name, build)
        if known_packages.is_built_on_torch(name) or self.misfit(name, build):
            return False
        demand = demand_of(name, self.installed)
        return not ruled_out_by(build, [demand]) and not self.must_be_rebuilt(name, build)

    def misfit(self, name: str, build: Build | None) -> Judgement | None:
        """Return the verdict on an installed package, if it is a reason to replace that package."""
        if naming.is_library_of_torch(name):
            return None
        if not (build and self.torch.stays(build)):
            return objecting(judge(self.facts(name), build, self.machine))
        found = self._verdicts.get(name)
        if not found or not found.concern:
            return None
        is_for_another_torch = found.concern.code in ("companion-mismatch", "torch-too-old")
        if found.verdict == "fails" and (is_for_another_torch or name not in COMPANIONS):
            return found
        return found if is_for_another_torch and name in self._named else None

    def fault_of_release(self, name: str) -> Judgement | None:
        """Return the fault that the installed files show, if a new copy would have it too."""
        if not (self.torch.offer and self.torch.fits) or name in COMPANIONS:
            return None
        found = self.misfit(name, self.torch.offer.build)
        if not found or found.verdict != "fails" or self.facts(name).origin != "pypi":
            return None
        code = found.reasons[0].code
        return found if code == "companion-mismatch" or code.startswith("arch-") else None

    def must_be_rebuilt(self, name: str, build: Build) -> bool:
        """It was compiled against the installed torch, whose C++ interface `build` lacks."""
        if self.torch.offer and _interface(self.torch.offer.build) == _interface(build):
            return False
        return known_packages.is_extension(name) or name in self._linked_to_torch

    @cached_property
    def followers(self) -> list[str]:
        """Those that may have to move when torch does."""
        names = {*filter(known_packages.is_gpu_package, self.names), *self._linked_to_torch}
        for name in self.installed.requires_torch:
            if exact_pin(demand_of(name, self.installed).spec):
                names.add(name)
        for name, _ in self._lines_by_name.get("torch", ()):
            if name not in self.installed.requires_torch:  # it names torch under an extra
                names.add(name)
        names -= {"torch", *COMPANIONS}
        return sorted(name for name in names if not naming.is_library_of_torch(name))

    @cached_property
    def _verdicts(self) -> dict[str, Judgement]:
        """The doctor's own."""
        judged = judge_snapshot(self.target.judged_snapshot).installed.gpu_packages
        return {each.name: each for each in judged or ()}

    @cached_property
    def _named(self) -> set[str]:
        return set(by_name(self.torch.request.companions))

    @cached_property
    def _lines_by_name(self) -> dict[str, list[tuple[str, str]]]:
        lines: dict[str, list[tuple[str, str]]] = {}
        for found in self.distributions.values():
            for line in found.requires:
                lines.setdefault(name_in(line), []).append((found.name, line))
        return lines

    @cached_property
    def _linked_to_torch(self) -> set[str]:
        """Those whose files would fail without it. A snapshot tells less."""
        if self.target.preview:
            judged = {each.name for each in self.installed.gpu_packages or ()}
            compiled = judged & self.installed.requires_torch.keys()
            return {name for name in compiled if not known_packages.is_listed(name)}
        if not self.torch.offer:
            return set()
        from gpuwizard.probe.stack import judge_stack

        without = judge_stack(self.target.destination, self.machine, removed={"torch"})
        return {each.name for each in without if any(r.code == "no-torch" for r in each.reasons)}

    def _parse(self, lines: tuple[str, ...], extras: frozenset[str]) -> tuple[Requirement, ...]:
        return tuple(applying(lines, self.markers, extras))


@dataclass(frozen=True)
class Pick:
    package: Package | None = None  # None if no wheel fits
    needs: tuple[Requirement, ...] = ()  # with the extras that were asked for
    misfit: Judgement | None = None  # no release is free of one
    must_pin: bool = False  # left to itself, the installer might take another
    from_source: bool = False  # its recent releases have no wheel, and the installer builds one


@dataclass(frozen=True)
class Member:
    """A package that was asked for, or that one of those needs."""

    requirement: Requirement  # all that is asked of it so far
    depth: int = 1
    needed_by: str | None = None
    by_extra: bool = False  # as jax[cuda12] asks for its plugin
    pick: Pick | None = None  # None where the installed one stays

    @property
    def name(self) -> str:
        return self.requirement.name


class ReleasePicker:
    """Picks from a catalog, and remembers: one build after another asks for the same packages."""

    def __init__(self, catalog: Catalog, existing: InstalledPackages) -> None:
        self.catalog, self.existing, self.machine = catalog, existing, existing.machine
        self._best = lru_cache(maxsize=None)(self._find_best)

    def for_machine(self, requirement: Requirement) -> Pick:
        """Return the best release if torch could be any."""
        return self._best(str(requirement), None)

    def beside(self, requirement: Requirement, build: Build) -> Pick:
        """Return the best release for this build."""
        if requirement.name in COMPANIONS:
            return self._best(str(requirement), build)
        usual = self.for_machine(requirement)
        if usual.from_source:
            return usual
        package = None if usual.must_pin or not _admit(usual.needs, build) else usual.package
        if package and self.misfit(package, requirement, build) == usual.misfit:
            return usual
        found = self._best(str(requirement), build)
        return replace(found, must_pin=found.must_pin or usual.must_pin)

    def misfit(
        self, package: Package, requirement: Requirement, build: Build | None
    ) -> Judgement | None:
        """Return the verdict on a release, if it objects. With no `build`, beside any torch."""
        facts = replace(PackageFacts.of(package), extras=frozenset(requirement.extras))
        known = known_packages.known(package.name, package.version.release, self.machine.os)
        if known.kernels_in:
            facts = replace(
                facts, beside={known.kernels_in: self._version(known.kernels_in, build)}
            )
        if found := objecting(judge(facts, build, self.machine)):
            return found
        if build and package.version == self.existing.version(package.name):
            says_its_torch = known.torch or _is_for_one_torch(package)
            request = self.existing.torch.request
            is_open = says_its_torch or request.torch or request.variant
            if self.existing.torch.stays(build) or not is_open:
                return self.existing.fault_of_release(package.name)
        return None

    def _version(self, name: str, build: Build | None) -> Version | None:
        """Return the release of a package that would be there beside `build`."""
        requirement = Requirement(name)
        if not build:
            return None
        if self.existing.may_stay(requirement, build):
            return self.existing.version(name)
        package = self.beside(requirement, build).package
        return package.version if package else self.existing.version(name)

    def _find_best(self, line: str, build: Build | None) -> Pick:
        requirement = Requirement(line)
        if constraint := self.catalog.constraints.get(requirement.name):
            requirement.specifier &= constraint.spec

        def is_better(package: Package) -> bool:
            is_unread = package.requires is None and not known_packages.is_listed(package.name)
            if not (is_unread or self._is_vouched_for(package, requirement)):
                return False
            return not self.misfit(package, requirement, build)

        newest = self.catalog.companion(requirement, build)
        if not newest:
            return Pick()
        if not build and self._is_left_over(newest, requirement):
            return Pick(from_source=True)
        misfit = self.misfit(newest, requirement, build)
        # An older release has a lower floor on torch only because it did not know better.
        is_curable = misfit and misfit.reasons[0].code != "torch-too-old"
        if is_curable and (older := self.catalog.companion(requirement, build, is_better)):
            return Pick(older, self._needs_of(older, requirement), must_pin=True)
        return Pick(newest, self._needs_of(newest, requirement), misfit, _is_for_one_torch(newest))

    def _needs_of(self, package: Package, requirement: Requirement) -> tuple[Requirement, ...]:
        return self.existing.needs_in(PackageFacts.of(package).requires, requirement.extras)

    def _is_vouched_for(self, package: Package, requirement: Requirement) -> bool:
        """Something is known of this very release, so that no objection to it means something.

        Otherwise the search for a release that fits would end at one too ancient for the table.
        """
        name, system = package.name, self.machine.os
        known = known_packages.known(name, package.version.release, system)
        if known.optional or known != known_packages.known(name, None, system):
            return True
        return bool(naming.stated_cuda(name, self._needs_of(package, requirement)))

    def _is_left_over(self, newest: Package, requirement: Requirement) -> bool:
        """A wheel of plain Python says nothing of the later releases that come only as source."""
        later = Requirement(f"{requirement.name}>{newest.version.release}")
        later.specifier &= requirement.specifier
        is_plain = newest.url.endswith("-any.whl") and not _is_for_one_torch(newest)
        return is_plain and self.catalog.has_source(later)


def objecting(judgement: Judgement) -> Judgement | None:
    """Return `judgement` if another release, or another torch, would be better."""
    if judgement.verdict not in ("limited", "fails") or judgement.reasons[0].code == "cpu-edition":
        return None
    return judgement


def _interface(build: Build) -> tuple[Version | None, int | None]:
    return build.torch.series if build.torch else None, build.cuda_major


def _admit(needs: Iterable[Requirement], build: Build) -> bool:
    version = build.package.version if build.package else build.torch
    return all(admits(each.specifier, version) for each in needs if each.name == "torch")


def _is_for_one_torch(package: Package) -> bool:
    """Its wheels differ by torch's variant, which the installer knows nothing of."""
    if known_packages.is_built_on_torch(package.name):
        return True
    if not package.is_wheel:
        return package.variant != "cpu" or "cpu" in (package.build_string or "")
    if package.variant or package.version.label:
        return True
    pin = exact_pin(specifiers_in(package.requires or ()).get("torch"))
    return bool(pin) and "-any.whl" not in package.url

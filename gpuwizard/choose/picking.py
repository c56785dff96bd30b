"""Which release of one package goes with a build of torch: the installed one, or a catalog's."""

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


@dataclass(frozen=True)
class Wanted:
    """A package that was asked for, or that one of those needs."""

    requirement: Requirement  # all that is asked of it so far
    needed_by: str | None = None
    by_extra: bool = False  # as jax[cuda12] asks for its plugin

    @property
    def name(self) -> str:
        return self.requirement.name


@dataclass(frozen=True)
class Pick:
    facts: PackageFacts | None = None  # None if no wheel fits
    package: Package | None = None  # None also where the installed release stays
    objection: Judgement | None = None  # no release is free of one
    must_pin: bool = False  # left to itself, the installer might take another


class InstalledPackages:
    """Those other than torch, and whether each can stay beside a build."""

    def __init__(self, target: Target, torch: InstalledTorch) -> None:
        self.target, self.torch = target, torch
        self.installed, self.machine = target.snapshot.installed, target.snapshot.machine
        self.distributions = target.destination.distributions
        self.names = {*self.distributions, *(self.installed.packages or ())}
        self.markers = tags.markers(self.machine)

    def version(self, name: str) -> Version | None:
        """Return the installed version of a package, if it is known."""
        found = self.distributions.get(name)
        return self.installed.version(name) or Version.parse(found.version if found else None)

    def meets(self, requirement: Requirement) -> bool:
        """Return whether such a release is installed, whatever its extras need."""
        name = requirement.name
        return name in self.names and admits(requirement.specifier, self.version(name))

    def facts(self, name: str) -> PackageFacts:
        """Return what holds of an installed package beside any torch: all but its linking."""
        found = facts_in(self.installed, name)
        found = replace(found, version=self.version(name), beside=None, files=None)
        record = self.distributions.get(name)
        if not record or self.target.preview:
            return found
        from gpuwizard.probe.python.records import origin_kind

        return replace(found, origin=origin_kind(record), requires=record.requires)

    def needs(self, name: str, extras: Iterable[str] = ()) -> list[Requirement]:
        """Return what an installed package requires on this machine."""
        found = self.distributions.get(name)
        return list(applying(found.requires if found else (), self.markers, extras))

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
            usual = {need.name for need in self.needs(each.name)}
            for need in self.needs(each.name, each.extras):
                if self.meets(need) or need.name not in usual:
                    queue.append(need)
        return True

    def may_stay(self, requirement: Requirement, build: Build) -> bool:
        """Return whether such a release is installed, and would work beside `build`."""
        name = requirement.name
        if not self.meets(requirement) or self.objection(name, build):
            return False
        if self.torch.stays(build):
            return True
        if known_packages.is_built_on_torch(name):
            return False
        if ruled_out_by(build, [demand_of(name, self.installed)]):
            return False
        if self.torch.offer and _interface(self.torch.offer.build) == _interface(build):
            return True
        return name not in self._linked_to_torch

    def objection(self, name: str, build: Build | None) -> Judgement | None:
        """Return the verdict on an installed package, if it is a reason to replace that package."""
        if naming.is_library_of_torch(name):
            return None
        if not (build and self.torch.stays(build)):
            return _objecting(judge(self.facts(name), build, self.machine))
        found = self._verdicts.get(name)
        if not found or not found.concern:
            return None
        is_for_another_torch = found.concern.code in ("companion-mismatch", "torch-too-old")
        if found.verdict == "fails" and (is_for_another_torch or name not in COMPANIONS):
            return found
        if is_for_another_torch and name in by_name(self.torch.request.companions):
            return found
        return None

    def fault_of_release(self, name: str) -> Judgement | None:
        """Return the fault that the installed files show, if a new copy would have it too."""
        if not (self.torch.offer and self.torch.fits) or name in COMPANIONS:
            return None
        found = self.objection(name, self.torch.offer.build)
        if not found or found.verdict != "fails" or self.facts(name).origin != "pypi":
            return None
        code = found.reasons[0].code
        return found if code == "companion-mismatch" or code.startswith("arch-") else None

    @cached_property
    def followers(self) -> list[str]:
        """Those that may have to move when torch does."""
        names = {*filter(known_packages.is_gpu_package, self.names), *self._linked_to_torch}
        for name in self.installed.requires_torch:
            if exact_pin(demand_of(name, self.installed).spec):
                names.add(name)
        for name, found in self.distributions.items():
            names_torch = "torch" in map(name_in, found.requires)
            if names_torch and name not in self.installed.requires_torch:  # so under an extra
                names.add(name)
        names -= {"torch", *COMPANIONS}
        return sorted(name for name in names if not naming.is_library_of_torch(name))

    @cached_property
    def _verdicts(self) -> dict[str, Judgement]:
        """The doctor's own."""
        judged = judge_snapshot(self.target.judged_snapshot).installed.gpu_packages
        return {each.name: each for each in judged or ()}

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


class Picker:
    """Picks from a catalog, and remembers: one build after another asks for the same packages."""

    def __init__(self, catalog: Catalog, existing: InstalledPackages) -> None:
        self.catalog, self.existing, self.machine = catalog, existing, existing.machine
        self._best = lru_cache(maxsize=None)(self._find_best)

    def pick(self, requirement: Requirement, build: Build | None) -> Pick:
        """Return the best release for this build or, with none, if torch could be any."""
        line = str(requirement)
        if not build or requirement.name in COMPANIONS:
            return self._best(line, build)
        usual = self._best(line, None)
        if not usual.facts and not known_packages.is_extension(requirement.name):
            return usual  # only an extension has wheels that the indexes do not list
        package = usual.package if self._admits(usual, build) and not usual.must_pin else None
        if package and self.objection(package, requirement, build) == usual.objection:
            return usual
        found = self._best(line, build)
        return replace(found, must_pin=found.must_pin or usual.must_pin)

    def objection(
        self, package: Package, requirement: Requirement, build: Build | None
    ) -> Judgement | None:
        """Return the verdict on a release, if it objects. With no `build`, beside any torch."""
        facts = _facts_of(package, requirement)
        known = known_packages.known(package.name, package.version.release, self.machine.os)
        if build and known.kernels_in:
            version = self._version_beside(Requirement(known.kernels_in), build)
            facts = replace(facts, beside={known.kernels_in: version})
        if found := _objecting(judge(facts, build, self.machine)):
            return found
        if not build or package.version != self.existing.version(package.name):
            return None
        request = self.existing.torch.request
        torch_is_named = (
            known.torch or _is_for_one_torch(package) or request.torch or request.variant
        )
        if torch_is_named and not self.existing.torch.stays(build):
            return None  # what its files lack today, that torch may have
        return self.existing.fault_of_release(package.name)

    def _version_beside(self, requirement: Requirement, build: Build) -> Version | None:
        stays = self.existing.may_stay(requirement, build)
        package = None if stays else self.pick(requirement, build).package
        return package.version if package else self.existing.version(requirement.name)

    def _find_best(self, line: str, build: Build | None) -> Pick:
        requirement = Requirement(line)
        if constraint := self.catalog.constraints.get(requirement.name):
            requirement.specifier &= constraint.spec

        def is_better(package: Package) -> bool:
            is_unread = package.requires is None and not known_packages.is_listed(package.name)
            if not (is_unread or self._is_vouched_for(package, requirement)):
                return False
            return not self.objection(package, requirement, build)

        newest = self.catalog.companion(requirement, build)
        if not newest or (not build and self._is_left_over(newest, requirement)):
            return Pick()
        objection = self.objection(newest, requirement, build)
        # An older release has a lower floor on torch only because it did not know better.
        is_curable = objection and objection.reasons[0].code != "torch-too-old"
        if is_curable and (older := self.catalog.companion(requirement, build, is_better)):
            return Pick(_facts_of(older, requirement), older, must_pin=True)
        return Pick(_facts_of(newest, requirement), newest, objection, _is_for_one_torch(newest))

    def _admits(self, pick: Pick, build: Build) -> bool:
        if not pick.facts:
            return False
        version = build.package.version if build.package else build.torch
        needs = applying(pick.facts.requires, self.existing.markers, pick.facts.extras, {"torch"})
        return all(admits(need.specifier, version) for need in needs)

    def _is_vouched_for(self, package: Package, requirement: Requirement) -> bool:
        """Something is known of this very release, so that no objection to it means something.

        Otherwise the search for a release that fits would end at one too ancient for the table.
        """
        name, system = package.name, self.machine.os
        known = known_packages.known(name, package.version.release, system)
        if known.optional or known != known_packages.known(name, None, system):
            return True
        needs = applying(
            PackageFacts.of(package).requires, self.existing.markers, requirement.extras
        )
        return bool(naming.stated_cuda(name, needs))

    def _is_left_over(self, newest: Package, requirement: Requirement) -> bool:
        """A wheel of plain Python says nothing of the later releases that come only as source."""
        later = Requirement(f"{requirement.name}>{newest.version.release}")
        later.specifier &= requirement.specifier
        is_plain = newest.url.endswith("-any.whl") and not _is_for_one_torch(newest)
        return is_plain and self.catalog.has_source(later)


def _facts_of(package: Package, requirement: Requirement) -> PackageFacts:
    return replace(PackageFacts.of(package), extras=frozenset(requirement.extras))


def _objecting(judgement: Judgement) -> Judgement | None:
    """Return `judgement` if another release, or another torch, would be better."""
    if judgement.verdict not in ("limited", "fails") or judgement.reasons[0].code == "cpu-edition":
        return None
    return judgement


def _interface(build: Build) -> tuple[Version | None, int | None]:
    """Return what decides whether code that was compiled against one torch loads with another."""
    return build.torch and build.torch.series, build.cuda_major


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

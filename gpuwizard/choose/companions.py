"""What is installed beside torch: what was asked for, what must follow it, and NumPy.

This is no resolver. It looks at the newest release that fits, a short way down, to learn which
builds of torch will do. Every version that need not be pinned is left to the installer.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Iterable, Iterator, Mapping, Sequence

from packaging.requirements import Requirement

from gpuwizard.backend.protocol import Catalog
from gpuwizard.choose import explanations
from gpuwizard.choose.releases import InstalledPackages, Member, Pick, ReleasePicker
from gpuwizard.choose.target import Target
from gpuwizard.judge import facts, known_packages, naming
from gpuwizard.judge.packages import judge, missing_libraries
from gpuwizard.judge.ranking import InstalledTorch, demand_of, ruled_out_by
from gpuwizard.judge.requires import by_name, exclude_each_other, name_in
from gpuwizard.model.build import COMPANIONS, Build, Package
from gpuwizard.model.judgement import PackageFacts
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Limit, admits
from gpuwizard.system.threads import side_by_side

FROZEN = 50  # a longer list names all that it needs, and only its likely packages are looked up
AT_ONCE = 24
DEPTH = 2  # what was asked for, and what that needs; below it only what our tables name


class PassOver(Exception):
    """The build would do, but one beside which nothing misfits or breaks is preferred."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclass
class Additions:
    """What an install of one build brings beside torch."""

    packages: dict[str, Package] = field(default_factory=dict)  # exactly these
    requirements: list[str] = field(default_factory=list)  # the installer picks their versions
    notes: list[Problem] = field(default_factory=list)


class Companions:
    """Of one request, beside whichever build."""

    def __init__(self, target: Target, torch: InstalledTorch) -> None:
        self.target, self.torch, self.request = target, torch, torch.request
        self.existing, self.machine = InstalledPackages(target, torch), target.snapshot.machine
        self.installed = target.snapshot.installed
        self.asked_for = by_name(
            [*filter(self.installed.has, COMPANIONS), *self.request.companions]
        )
        self.asked_for.pop("torch", None)
        self.asked_numpy = self.asked_for.pop("numpy", None)
        self._releases = lru_cache(maxsize=None)(
            lambda catalog: ReleasePicker(catalog, self.existing)
        )
        self._needs_by_release: dict[object, list[Requirement]] = {}

    @property
    def in_place(self) -> bool:
        """Nothing has to change beside the installed torch."""
        if not self.torch.offer:
            return False
        build = self.torch.offer.build
        if self.existing.version("numpy") and not self.existing.meets(self._usual_numpy(build)):
            return False
        return all(self.existing.is_whole(each, build) for each in self.asked_for.values())

    def limits(self) -> list[Limit]:
        """Return what the installed packages that cannot move demand of torch."""
        limits = []
        for name in sorted(self.installed.requires_torch.keys() - self.asked_for.keys()):
            demand = demand_of(name, self.installed)
            if demand.spec and name not in self.existing.followers:
                limits.append(demand)
        return limits

    def find(self, catalog: Catalog, build: Build, strict: bool = False) -> Additions:
        """Return what goes with `build`. Raises Failure if something that was asked for cannot.

        Whatever else misfits is a note or, if `strict`, raises PassOver. What is cheap is looked at
        first, since most builds are turned down.
        """
        releases = self._releases(catalog)
        chosen = _PackageSet(self, releases, build, strict)
        for requirement in self.asked_for.values():
            if not requirement.url:
                self._refuse_if_hopeless(requirement)
                chosen.ask(Member(requirement))
        # Without --rest, a project's other packages are installed later, by the user.
        later = _PackageSet(self, releases, build, strict, advisory=True)
        for requirement in self._others():
            (chosen if self.request.with_rest else later).ask(Member(requirement))
        chosen.grow(companions=False)
        later.grow(companions=False)
        chosen.found.notes += later.found.notes
        if not self.torch.stays(build):
            chosen.move_followers()
        if strict and not self.torch.stays(build):
            self._pass_over_if_clashing(chosen)
        if (
            chosen.members
        ):  # of a package that torch needs, such as Triton, only its version will do
            for need in self.needs_of_torch(catalog, build):
                if need.name in chosen.members:
                    chosen.ask(Member(Requirement(f"{need.name}{need.specifier}")))
        chosen.grow(companions=True)
        self._add_the_rest(chosen)
        self._add_missing_libraries(chosen)
        chosen.found.notes += self.cpu_editions(build, chosen.members)
        return chosen.found

    def numpy(self, catalog: Catalog, build: Build) -> tuple[Sequence[str], Sequence[Problem]]:
        """NumPy never narrows the choice: a pin that no wheel meets is dropped, with a note."""
        usual, asked = self._usual_numpy(build), self.asked_numpy
        requirement = by_name([str(usual), str(asked or usual)])["numpy"]
        notes = []
        if asked and asked.specifier and not catalog.companion(requirement, build):
            asker = self.target.files.origins.get("numpy", "--with")
            summary = f"{asker} asks for {asked}, but {usual} is taken instead."
            why = f"No such NumPy that works with {build} was found for this Python."
            notes.append(Problem("pin-dropped", summary, "", "warning", (why,), package="numpy"))
            requirement = usual
        if self.existing.meets(requirement):
            return (), notes
        return (str(requirement),), notes

    def needs_of_torch(self, catalog: Catalog, build: Build) -> list[Requirement]:
        if self.torch.stays(build):
            return list(self.existing.needs(Requirement("torch")))
        with contextlib.suppress(Failure):  # the search reports a wheel that cannot be read
            if package := catalog.confirm(build).package:
                return list(self.existing.needs_in(PackageFacts.of(package).requires))
        return []

    def cpu_editions(self, build: Build, members: Mapping[str, Member]) -> list[Problem]:
        """Warn of each package that was asked for and that will leave the GPU idle."""
        beside = dict.fromkeys([*self.existing.names, *self.asked_for, *members])
        warnings = []
        for name in filter(known_packages.is_cpu_edition, self.asked_for):
            package = replace(self._facts_of(name, members), beside=beside)
            for reason in judge(package, build, self.machine).reasons:
                if reason.code == "cpu-edition":
                    warnings.append(replace(reason, severity="warning"))
        return warnings

    def _facts_of(self, name: str, members: Mapping[str, Member]) -> PackageFacts:
        """Return those of the release that was picked, or else of the installed one."""
        member = members.get(name)
        if member and member.pick and member.pick.package:
            package = PackageFacts.of(member.pick.package)
            return replace(package, extras=frozenset(member.requirement.extras))
        return self.existing.facts(name)

    def _add_the_rest(self, chosen: _PackageSet) -> None:
        """Add what was asked for and need not be pinned, and with --upgrade its newer releases."""
        found = chosen.found
        for name, requirement in self.asked_for.items():
            if requirement.url:
                found.requirements.append(str(requirement))
                continue
            old = self.existing.version(name)
            if self.request.upgrade and old and name not in found.packages:
                pick = chosen.releases.beside(requirement, chosen.build)
                if pick.package and pick.package.version.release > old.release and not pick.misfit:
                    found.packages[name] = pick.package
            if name in found.packages:
                is_wanting = bool(requirement.extras)
            else:
                is_wanting = not self.existing.is_whole(requirement)
            if is_wanting:
                found.requirements.append(str(requirement))

    def _add_missing_libraries(self, chosen: _PackageSet) -> None:
        """Add NVIDIA's wheel of each library that a package counts on and this torch lacks."""
        build, found = chosen.build, chosen.found
        names = list(chosen.members)
        if not self.torch.stays(build):
            names += self.existing.followers
        if not (names and build.cuda):
            return
        brought = naming.libraries_brought(self.needs_of_torch(chosen.releases.catalog, build))
        for name in dict.fromkeys(names):
            package = self._facts_of(name, chosen.members)
            if name in found.packages and name not in chosen.members:
                package = PackageFacts.of(found.packages[name])
            for line in missing_libraries(package, build, brought, self.machine):
                is_coming = name_in(line) in map(name_in, found.requirements)
                if not is_coming and not self.existing.meets(Requirement(line)):
                    found.requirements.append(line)
                    found.notes.append(explanations.library_added(name_in(line), package, build))

    def _pass_over_if_clashing(self, chosen: _PackageSet) -> None:
        """torch needs a version of something, such as SymPy, that another package rules out.

        Reading a torch wheel takes a second, so one variant speaks for its release, in all but
        NVIDIA's libraries. The resolver has the last word, and it is the one to warn.
        """
        build = chosen.build
        release = build.torch, build.vendor
        if release not in self._needs_by_release:
            self._needs_by_release[release] = self.needs_of_torch(chosen.releases.catalog, build)
        for torchs in (self._usual_numpy(build), *self._needs_by_release[release]):
            if not torchs.specifier or torchs.name.startswith(("nvidia-", "cuda-")):
                continue
            for name, need in chosen.also_needing(torchs):
                if exclude_each_other(torchs.specifier, need.specifier):
                    raise PassOver(explanations.clash(name, need, torchs, build))

    def _refuse_if_hopeless(self, requirement: Requirement) -> None:
        why = explanations.hopeless(requirement, self.machine)
        if why and not self.request.force:
            raise Failure(why)

    def _usual_numpy(self, build: Build) -> Requirement:
        return Requirement(facts.numpy_for(build.torch, self.machine))

    def _others(self) -> list[Requirement]:
        """Return those of a project's other packages that are worth a look."""
        lines = self.target.files.others
        if len(lines) > FROZEN:
            lines = tuple(filter(_is_likely, lines))[:FROZEN]
        return [each for each in by_name(lines).values() if not each.url]


@dataclass
class _PackageSet:
    """Some packages, and what they need, beside one build."""

    companions: Companions
    releases: ReleasePicker
    build: Build
    strict: bool
    advisory: bool = False  # they bear on the choice, but we do not install them
    members: dict[str, Member] = field(default_factory=dict)
    found: Additions = field(default_factory=Additions)
    _waiting: dict[str, Member] = field(default_factory=dict)

    @property
    def existing(self) -> InstalledPackages:
        return self.releases.existing

    def ask(self, member: Member) -> None:
        """Add a requirement. An earlier pick that falls short of it is made again."""
        name = member.name
        earlier = self._waiting.get(name) or self.members.get(name)
        if not earlier:
            self._waiting[name] = member
            return
        both = by_name([str(earlier.requirement), str(member.requirement)])[name]
        if str(both) == str(earlier.requirement):
            return
        package = earlier.pick.package if earlier.pick else None
        version = package.version if package else self.existing.version(name)
        still_holds = admits(both.specifier, version) and both.extras == earlier.requirement.extras
        if still_holds and name not in self._waiting:
            self.members[name] = replace(earlier, requirement=both)
        else:
            self._waiting[name] = replace(earlier, requirement=both)

    def grow(self, companions: bool) -> None:
        """Pick and weigh a release for each requirement, a level at a time.

        The `companions` have a wheel for every build, each of which costs a request. And an
        extension such as vLLM pins them. So they can be kept for the end.
        """
        while level := [
            m for m in self._waiting.values() if companions or m.name not in COMPANIONS
        ]:
            staying = [m for m in level if self.existing.may_stay(m.requirement, self.build)]
            others = [member for member in level if member not in staying][:AT_ONCE]
            picked = [replace(member, pick=None) for member in staying]
            picked += side_by_side(self._picked, others)
            for member in picked:
                self.members[member.name] = member
                del self._waiting[member.name]
            for member in picked:
                if member.pick:
                    self._weigh(member, member.pick)
                for need in self._below(member):
                    self.ask(need)

    def move_followers(self) -> None:
        """Move installed packages with torch where a wheel exists, and name them where not."""
        existing, build = self.existing, self.build
        for name in existing.followers:
            if name in self.members or existing.may_stay(Requirement(name), build):
                continue
            if existing.misfit(name, None):  # it does not work now, and no torch would help
                continue
            refusal = ruled_out_by(build, [demand_of(name, existing.installed)])
            if self._move(name, is_ruled_out=bool(refusal)):
                continue
            if refusal and not self.companions.request.force:
                raise Failure(refusal)
            if not refusal and (misfit := existing.misfit(name, build)):
                self._doubt(explanations.misfit_after_switch(name, misfit, existing, build))
            else:
                self.found.notes.append(explanations.left_behind(name, existing, build))

    def also_needing(self, torchs: Requirement) -> Iterator[tuple[str, Requirement]]:
        """Yield each package that will be there and needs what torch needs, with its need."""
        arriving = {name: member.pick for name, member in self.members.items() if member.pick}
        for name, pick in arriving.items():
            yield from ((name, need) for need in pick.needs if need.name == torchs.name)
        if not self.existing.meets(torchs):
            going = {"torch", *COMPANIONS, *arriving, *self.found.packages}
            yield from (each for each in self.existing.needing(torchs.name) if each[0] not in going)

    def _move(self, name: str, is_ruled_out: bool) -> bool:
        """Replace an installed package with a wheel for this build. Return whether there is one."""
        pick = self.releases.beside(Requirement(name), self.build)
        if not pick.package or pick.misfit:
            return False
        if not pick.must_pin:
            # Of an unknown package, another release is no cure unless it says what it is for.
            is_sure = is_ruled_out or known_packages.is_listed(name)
            if not is_sure or pick.package.version == self.existing.version(name):
                return False
        self.found.packages[name] = pick.package
        for need in pick.needs:
            if need.name in COMPANIONS:
                self.ask(Member(Requirement(f"{need.name}{need.specifier}"), 2, name))
        return True

    def _picked(self, member: Member) -> Member:
        return replace(member, pick=self.releases.beside(member.requirement, self.build))

    def _below(self, member: Member) -> Iterator[Member]:
        """Yield what `member` needs, as far as that may bear on the choice."""
        lines = self._requires(member)
        usual = {need.name for need in self.existing.needs_in(lines)}
        for need in self.existing.needs_in(lines, member.requirement.extras):
            if need.url or need.name in ("torch", "numpy"):
                continue
            is_near = member.depth < DEPTH or self.existing.has(need.name)
            matters = is_near or known_packages.is_listed(need.name)
            if need.name in self.members or (matters and not naming.is_library_of_torch(need.name)):
                by_extra = member.depth == 1 and need.name not in usual
                without_marker = Requirement(str(need).partition(";")[0])
                yield Member(without_marker, member.depth + 1, member.name, by_extra)

    def _requires(self, member: Member) -> Iterable[str]:
        if not member.pick:
            return self.existing.facts(member.name).requires
        return PackageFacts.of(member.pick.package).requires if member.pick.package else ()

    def _weigh(self, member: Member, pick: Pick) -> None:
        """Say what speaks against a pick, and pin it if the installer might take another."""
        name, package = member.name, pick.package
        is_asked = not self.advisory and (name in self.companions.asked_for or name in COMPANIONS)
        if not package:
            self._weigh_missing(member, is_asked)
            return
        if pick.misfit:
            self._weigh_misfit(member, package, pick)
        self.found.packages.pop(name, None)  # an earlier pick, which fell short
        is_there = self.existing.meets(member.requirement)
        if is_there and pick.misfit and self.existing.torch.stays(self.build):
            return  # it would be no better than the installed one
        # The installer would keep an installed release that meets the requirement, fit or not.
        replaces = is_there and (is_asked or package.version != self.existing.version(name))
        if pick.must_pin or replaces or (is_asked and known_packages.is_gpu_package(name)):
            self.found.packages[name] = package

    def _weigh_misfit(self, member: Member, package: Package, pick: Pick) -> None:
        with_any_torch = self.releases.misfit(package, member.requirement, None)
        misfit = with_any_torch or pick.misfit
        assert misfit
        is_named = member.depth == 1 or (member.by_extra and with_any_torch)
        may_refuse = is_named and not (self.advisory or self.companions.request.force)
        if may_refuse and misfit.verdict == "fails":
            raise Failure(
                explanations.will_not_run(member, package, misfit, self.releases, self.build)
            )
        if with_any_torch:
            self.found.notes.append(explanations.misfit_warning(member, misfit))
        else:
            self._doubt(explanations.misfit_warning(member, misfit))

    def _weigh_missing(self, member: Member, is_asked: bool) -> None:
        """No wheel of it fits. What has no wheel for any torch, the installer may build."""
        releases, requirement = self.releases, member.requirement
        has_wheels = known_packages.is_built_on_torch(member.name)
        has_wheels = has_wheels or bool(releases.for_machine(requirement).package)
        if is_asked and (has_wheels or not releases.catalog.has_source(requirement)):
            raise Failure(explanations.missing(member, releases, self.build))
        if has_wheels:
            self._doubt(explanations.unserved(member, releases, self.build))

    def _doubt(self, problem: Problem) -> None:
        if self.strict:
            raise PassOver(problem)
        self.found.notes.append(problem)


def _is_likely(line: str) -> bool:
    name = name_in(line)
    return known_packages.is_listed(name) or "torch" in name or bool(naming.stated_cuda(name))

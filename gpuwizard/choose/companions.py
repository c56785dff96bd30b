"""What is installed beside torch: what was asked for, what must follow it, and NumPy.

This is no resolver. It looks at the newest release that fits, a short way down, to learn which
builds of torch will do. Every version that need not be pinned is left to the installer.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import lru_cache
from typing import Collection, Iterable, Iterator, Mapping, NamedTuple

from packaging.requirements import Requirement

from gpuwizard.backend.protocol import Catalog
from gpuwizard.choose import explanations
from gpuwizard.choose.picking import InstalledPackages, Pick, Picker, Wanted
from gpuwizard.choose.target import Target
from gpuwizard.judge import facts, known_packages, naming
from gpuwizard.judge.packages import judge, missing_libraries
from gpuwizard.judge.ranking import InstalledTorch, demand_of, ruled_out_by
from gpuwizard.judge.requires import applying, by_name, exclude_each_other, name_in
from gpuwizard.model.build import COMPANIONS, Build, Package
from gpuwizard.model.judgement import Judgement, PackageFacts
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Limit, admits
from gpuwizard.model.versions import Version
from gpuwizard.system.threads import side_by_side

FROZEN = 50  # a longer list names all that it needs, and only its likely packages are looked up
AT_ONCE = 24


class Companions:
    """Of one request, beside whichever build."""

    def __init__(self, target: Target, torch: InstalledTorch) -> None:
        self.target, self.torch, self.request = target, torch, torch.request
        self.existing = InstalledPackages(target, torch)
        self.machine, self.installed = target.snapshot.machine, target.snapshot.installed
        lines = [*filter(self.installed.has, COMPANIONS), *self.request.companions]
        self.asked_for = by_name(lines)
        self.asked_for.pop("torch", None)
        self.asked_numpy = self.asked_for.pop("numpy", None)
        self._picker = lru_cache(maxsize=None)(lambda catalog: Picker(catalog, self.existing))
        self._needs_by_release: dict[object, list[Requirement]] = {}

    def are_in_place(self, build: Build) -> bool:
        """Return whether nothing has to change beside the installed torch."""
        if self.existing.version("numpy") and not self.existing.meets(self._usual_numpy(build)):
            return False
        return all(self.existing.is_whole(each, build) for each in self.asked_for.values())

    def limits(self) -> Iterator[Limit]:
        """Yield what the installed packages that cannot move demand of torch."""
        for name in sorted(self.installed.requires_torch.keys() - self.asked_for.keys()):
            demand = demand_of(name, self.installed)
            if demand.spec and name not in self.existing.followers:
                yield demand

    def beside(self, catalog: Catalog, build: Build) -> PackageSet:
        """Return the set for `build`, as far as that is cheap, since most builds are turned down.

        Raises Failure if something that was asked for cannot go with it.
        """
        asked = [each for each in self.asked_for.values() if not each.url]
        for requirement in () if self.request.force else asked:
            explanations.refuse_if_card_is_too_old(requirement, self.machine)
        chosen = PackageSet(self._picker(catalog), build, self.asked_for)
        if self.request.with_rest:
            chosen.add([*asked, *self._others()])
        else:  # the user installs a project's other packages later, so they only give advice
            later = PackageSet(chosen.picker, build, None)
            chosen.add(asked)
            later.add(self._others())
            chosen.warnings = {**later.warnings, **chosen.warnings}
        if not self.torch.stays(build):
            chosen.move_followers()
        return chosen

    def complete(self, chosen: PackageSet) -> None:
        """Add torchvision and torchaudio, and hold what torch needs, like Triton, to its pins."""
        if chosen.wanted:
            for need in self.needs_of_torch(chosen.picker.catalog, chosen.build):
                if need.name in chosen.wanted:
                    chosen.want(Wanted(Requirement(f"{need.name}{need.specifier}")))
        chosen.add((), but=())

    def clash(self, chosen: PackageSet) -> Problem | None:
        """Return where torch needs a version of something, such as SymPy, that another rules out.

        Reading a torch wheel takes a second, so one variant speaks for its release, in all but
        NVIDIA's libraries. The resolver has the last word, and it is the one to warn.
        """
        build, existing = chosen.build, self.existing
        if self.torch.stays(build):
            return None
        release = build.torch, build.vendor
        if release not in self._needs_by_release:
            self._needs_by_release[release] = self.needs_of_torch(chosen.picker.catalog, build)
        arriving = {name: pick.facts for name, pick in chosen.picks.items() if pick.package}
        going = {"torch", *COMPANIONS, *arriving}
        for torchs in (self._usual_numpy(build), *self._needs_by_release[release]):
            if not torchs.specifier or torchs.name.startswith(("nvidia-", "cuda-")):
                continue
            others = [each for each in arriving.values() if each]
            if not existing.meets(torchs):
                for name in sorted(existing.distributions.keys() - going):
                    others.append(
                        PackageFacts(name, requires=existing.distributions[name].requires)
                    )
            for other in others:
                for need in applying(other.requires, existing.markers, other.extras, {torchs.name}):
                    if exclude_each_other(torchs.specifier, need.specifier):
                        summary = (
                            f"{other.name} needs {need.name}{need.specifier}, "
                            f"and {build} needs {torchs.name}{torchs.specifier}."
                        )
                        return Problem("breaks-package", summary, severity="warning")
        return None

    def additions(
        self, catalog: Catalog, build: Build
    ) -> tuple[list[Package], list[str], list[Problem]]:
        """Return the pinned packages, the plain requirements and the notes of an install."""
        chosen = self.beside(catalog, build)
        self.complete(chosen)
        requirements = list(self._left_to_the_installer(chosen))
        notes = [warning.problem for warning in chosen.warnings.values()]
        packages = {name: pick.facts for name, pick in chosen.picks.items() if pick.facts}
        for line, package in self._missing_libraries(catalog, build, packages.values()):
            wheel = name_in(line)
            if wheel not in map(name_in, requirements) and not self.existing.meets(
                Requirement(line)
            ):
                requirements.append(line)
                summary = f"{wheel} is added: {package} needs it, and {build} does not bring it."
                notes.append(Problem("library-added", summary, severity="note", package=wheel))
        notes += self.cpu_editions(build, packages)
        numpy = self._numpy(catalog, build, notes)
        if not self.existing.meets(numpy):
            requirements.append(str(numpy))
        return list(chosen.pins.values()), requirements, list(dict.fromkeys(notes))

    def needs_of_torch(self, catalog: Catalog, build: Build) -> list[Requirement]:
        """Return what `build` requires on this machine."""
        if self.torch.stays(build):
            return self.existing.needs("torch")
        with contextlib.suppress(Failure):  # the selection reports a wheel that cannot be read
            if package := catalog.confirm(build).package:
                return list(applying(PackageFacts.of(package).requires, self.existing.markers))
        return []

    def cpu_editions(self, build: Build, picked: Mapping[str, PackageFacts]) -> Iterator[Problem]:
        """Warn of each package that was asked for and that will leave the GPU idle."""
        beside = dict.fromkeys([*self.existing.names, *self.asked_for, *picked])
        for name in filter(known_packages.is_cpu_edition, self.asked_for):
            package = replace(picked.get(name) or self.existing.facts(name), beside=beside)
            for reason in judge(package, build, self.machine).reasons:
                if reason.code == "cpu-edition":
                    yield replace(reason, severity="warning")

    def _missing_libraries(
        self, catalog: Catalog, build: Build, packages: Collection[PackageFacts]
    ) -> Iterator[tuple[str, PackageFacts]]:
        """Yield NVIDIA's wheel of each library that a package counts on and this torch lacks."""
        if packages and build.cuda:
            brought = naming.libraries_brought(self.needs_of_torch(catalog, build))
            for package in packages:
                for line in missing_libraries(package, build, brought, self.machine):
                    yield line, package

    def _left_to_the_installer(self, chosen: PackageSet) -> Iterator[str]:
        """Yield what was asked for and is neither there nor pinned. --upgrade pins newer ones."""
        for name, requirement in self.asked_for.items():
            old = self.existing.version(name)
            if self.request.upgrade and old and not (name in chosen.pins or requirement.url):
                new = chosen.picker.pick(requirement, chosen.build)
                if new.package and new.package.version.release > old.release and not new.objection:
                    chosen.pins[name] = new.package
            if name in chosen.pins:
                is_wanting = bool(requirement.extras)
            else:
                is_wanting = not self.existing.is_whole(requirement)
            if is_wanting or requirement.url:
                yield str(requirement)

    def _numpy(self, catalog: Catalog, build: Build, notes: list[Problem]) -> Requirement:
        """NumPy never narrows the choice: a pin that no wheel meets is dropped, with a note."""
        usual, asked = self._usual_numpy(build), self.asked_numpy
        both = by_name([str(usual), str(asked or usual)])["numpy"]
        if not (asked and asked.specifier) or catalog.companion(both, build):
            return both
        asker = self.target.files.origins.get("numpy", "--with")
        summary = f"{asker} asks for {asked}, but {usual} is taken instead."
        why = f"No such NumPy that works with {build} was found for this Python."
        notes.append(Problem("pin-dropped", summary, "", "warning", (why,), package="numpy"))
        return usual

    def _usual_numpy(self, build: Build) -> Requirement:
        return Requirement(facts.numpy_for(build.torch, self.machine))

    def _others(self) -> list[Requirement]:
        """Return those of a project's other packages that are worth a look."""
        lines = self.target.files.others
        if len(lines) > FROZEN:
            lines = tuple(filter(_is_likely, lines))[:FROZEN]
        return [each for each in by_name(lines).values() if not each.url]


class Incompatibility(NamedTuple):
    problem: Problem
    depends_on_torch: bool = True  # so another build may be free of it


class PackageSet:
    """Some packages, and what they need, beside one build."""

    def __init__(self, picker: Picker, build: Build, asked: Iterable[str] | None) -> None:
        """`asked` must each have a wheel. With None the set is only advice, and refuses nothing."""
        self.picker, self.existing, self.build = picker, picker.existing, build
        self._required = set() if asked is None else {*asked, *COMPANIONS}
        self.wanted: dict[str, Wanted] = {}
        self.picks: dict[str, Pick] = {}
        self.pins: dict[str, Package] = {}
        self.warnings: dict[str, Incompatibility] = {}

    @property
    def objection(self) -> Problem | None:
        """The first reason to prefer another build."""
        return next(
            (each.problem for each in self.warnings.values() if each.depends_on_torch), None
        )

    def want(self, wanted: Wanted) -> None:
        """Note a requirement. An earlier pick that falls short of it is to be made again."""
        name = wanted.name
        earlier = self.wanted.setdefault(name, wanted)
        both = by_name([str(earlier.requirement), str(wanted.requirement)])[name]
        if str(both) == str(earlier.requirement):
            return
        self.wanted[name] = replace(earlier, requirement=both)
        picked = self.picks.get(name, Pick()).facts
        is_met = picked and admits(both.specifier, Version.parse(picked.version))
        if not is_met or both.extras != earlier.requirement.extras:
            for decided in (self.picks, self.pins, self.warnings):
                decided.pop(name, None)

    def add(self, requirements: Iterable[Requirement], but: Iterable[str] = COMPANIONS) -> None:
        """Pick and weigh a release for these and for what they need, a level at a time.

        torchvision and torchaudio have a wheel for every build, each of which costs a request, and
        an extension such as vLLM pins them. So they wait for the end.
        """
        for requirement in requirements:
            self.want(Wanted(requirement))
        while level := [
            each for name, each in self.wanted.items() if name not in {*self.picks, *but}
        ]:
            staying = [
                each for each in level if self.existing.may_stay(each.requirement, self.build)
            ]
            others = [each for each in level if each not in staying][:AT_ONCE]
            for each in staying:
                self.picks[each.name] = Pick(self.existing.facts(each.name))
            for each, pick in zip(others, side_by_side(self._pick, others)):
                self.picks[each.name] = pick
                self._weigh(each, pick)
            needs = [need for each in (*staying, *others) for need in self._needs_of(each)]
            for need in needs:
                self.want(need)

    def move_followers(self) -> None:
        """Move installed packages with torch where a wheel exists, and name them where not."""
        existing, build = self.existing, self.build
        for name in existing.followers:
            if name in self.picks:
                continue
            self.picks[name] = Pick(existing.facts(name))
            if existing.may_stay(Requirement(name), build):
                continue
            if existing.objection(name, None):  # it does not work now, and no torch would help
                continue
            refusal = ruled_out_by(build, [demand_of(name, existing.installed)])
            if self._move(name, is_ruled_out=bool(refusal)):
                continue
            if refusal and not existing.torch.request.force:
                raise Failure(refusal)
            objection = None if refusal else existing.objection(name, build)
            warning = explanations.left_behind(name, objection, existing, build)
            self.warnings[name] = Incompatibility(warning, depends_on_torch=bool(objection))

    def _move(self, name: str, is_ruled_out: bool) -> bool:
        """Replace an installed package with a wheel for this build. Return whether there is one."""
        pick = self.picker.pick(Requirement(name), self.build)
        if not (pick.package and pick.facts) or pick.objection:
            return False
        if not pick.must_pin:
            # Of an unknown package, another release is no cure unless it says what it is for.
            is_sure = is_ruled_out or known_packages.is_listed(name)
            if not is_sure or pick.package.version == self.existing.version(name):
                return False
        self.picks[name], self.pins[name] = pick, pick.package
        for need in applying(pick.facts.requires, self.existing.markers, among=COMPANIONS):
            self.want(Wanted(Requirement(f"{need.name}{need.specifier}"), needed_by=name))
        return True

    def _pick(self, wanted: Wanted) -> Pick:
        return self.picker.pick(wanted.requirement, self.build)

    def _needs_of(self, wanted: Wanted) -> Iterator[Wanted]:
        """Yield what a package needs. Further down, only installed and known ones count."""
        picked, markers = self.picks[wanted.name].facts, self.existing.markers
        lines = picked.requires if picked else ()
        usual = {need.name for need in applying(lines, markers)}
        is_named = not wanted.needed_by
        for need in applying(lines, markers, wanted.requirement.extras):
            name = need.name
            if need.url or name in ("torch", "numpy"):
                continue
            matters = is_named or name in self.existing.names or known_packages.is_listed(name)
            if name in self.wanted or (matters and not naming.is_library_of_torch(name)):
                without_marker = Requirement(str(need).partition(";")[0])
                yield Wanted(without_marker, wanted.name, by_extra=is_named and name not in usual)

    def _weigh(self, wanted: Wanted, pick: Pick) -> None:
        """Say what speaks against a pick, and pin it if the installer might take another."""
        name, package, existing = wanted.name, pick.package, self.existing
        if not package:
            self._weigh_missing(wanted)
            return
        if pick.objection:
            self._weigh_objection(wanted, package, pick.objection)
        is_there, is_required = existing.meets(wanted.requirement), name in self._required
        if is_there and pick.objection and existing.torch.stays(self.build):
            return  # it would be no better than the installed one
        # The installer would keep an installed release that meets the requirement, fit or not.
        replaces = is_there and (is_required or package.version != existing.version(name))
        if pick.must_pin or replaces or (is_required and known_packages.is_gpu_package(name)):
            self.pins[name] = package

    def _weigh_objection(self, wanted: Wanted, package: Package, objection: Judgement) -> None:
        with_any_torch = self.picker.objection(package, wanted.requirement, None)
        objection = with_any_torch or objection
        is_named = not wanted.needed_by or (wanted.by_extra and with_any_torch)
        may_refuse = self._required and not self.existing.torch.request.force
        if is_named and may_refuse and objection.verdict == "fails":
            raise Failure(explanations.will_not_run(wanted, objection, self.picker, self.build))
        warning = explanations.may_not_run(wanted, objection)
        self.warnings[wanted.name] = Incompatibility(warning, depends_on_torch=not with_any_torch)

    def _weigh_missing(self, wanted: Wanted) -> None:
        """No wheel of it fits. What has no wheel for any torch, the installer may build."""
        name, requirement, picker = wanted.name, wanted.requirement, self.picker
        has_wheels = (
            known_packages.is_built_on_torch(name) or picker.pick(requirement, None).package
        )
        if name in self._required and (has_wheels or not picker.catalog.has_source(requirement)):
            raise Failure(explanations.missing(wanted, picker, self.build))
        if has_wheels:
            self.warnings[name] = Incompatibility(explanations.unserved(wanted, picker, self.build))


def _is_likely(line: str) -> bool:
    name = name_in(line)
    return known_packages.is_listed(name) or "torch" in name or bool(naming.stated_cuda(name))

"""The catalog of wheels for one machine: the builds of torch, and what goes with each."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Callable, Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuwizard.backend.protocol import Accept
from gpuwizard.judge import facts, known_packages, tags
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.cards import device_extras
from gpuwizard.judge.facts import CMAKE_FILE, CUDA_HEADER, VERSION_FILE, assigned, with_contents
from gpuwizard.judge.requires import applying, exclude_each_other, specifiers_in
from gpuwizard.judge.stated import is_built_for
from gpuwizard.model.build import (
    COMPANIONS,
    UNKNOWN,
    Build,
    Package,
    cuda_of,
    cuda_variant,
    variant_of,
)
from gpuwizard.model.judgement import PackageFacts
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Limit
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version
from gpuwizard.system import threads
from gpuwizard.wheels import cache
from gpuwizard.wheels.index import contents
from gpuwizard.wheels.index.contents import METADATA, Contents, HostDown, OutOfReach
from gpuwizard.wheels.index.pages import requirements_on_index
from gpuwizard.wheels.index.sources import Sources

Read = Callable[[Package, "tuple[str, ...]"], Contents]
BATCH = 8
MOST_READ = 65


class WheelCatalog:
    def __init__(self, sources: Sources, machine: Machine) -> None:
        self.sources, self.machine = sources, machine
        self._fits = lru_cache(maxsize=None)(self._installable)
        self._look = lru_cache(maxsize=None)(partial(contents.read, session=sources.session))
        self.packages = lru_cache(maxsize=None)(self._packages)
        self._unread: dict[str, Problem] = {}

    @property
    def notes(self) -> list[Problem]:
        return [*self.sources.notes, *self._unread.values()]

    def _packages(self, project: str, pages: tuple[str, ...]) -> list[Package]:
        """The project's wheels that this machine can install."""
        return list(filter(self._loads, self.sources.wheels(project, pages, self._fits)))

    @cached_property
    def constraints(self) -> dict[str, Limit]:
        from gpuwizard.project.requirements import read_constraints

        return read_constraints(self.sources.session.settings.constraints, self.machine)

    def is_at_hand(self, package: Package) -> bool:
        return cache.is_at_hand(package)

    def builds(self, beside: Iterable[str] = ()) -> list[Build]:
        for project in ("torch", *beside):
            self.sources.ask(project)
        return list(map(self._prior, self.packages("torch", ())))

    def confirm(self, build: Build) -> Build:
        return self._read(build, build.package) if build.package and not build.confirmed else build

    def companion(
        self, requirement: Requirement, build: Build | None, accept: Accept | None = None
    ) -> Package | None:
        """From the configured sources or, failing those, from its makers' own pages."""
        for pages in dict.fromkeys([(), known_packages.pages(requirement, build) if build else ()]):
            candidates = self.packages(requirement.name, pages)
            if build and any("cxx11abi" in package.version.lower() for package in candidates):
                build = self._with_abi(build)
            found = find_companion(requirement, build, candidates, self.machine, self._look, accept)
            if found:
                return found
        return None

    def source_versions(self, name: str) -> set[Version]:
        return set(self.sources.source_versions(name, self._fits))

    def has_source(self, requirement: Requirement) -> bool:
        versions = self.source_versions(requirement.name)
        spec = requirement.specifier
        return any(spec.contains(v.pep440, bool(spec.prereleases)) for v in versions)

    def _with_abi(self, build: Build) -> Build:
        with contextlib.suppress(Failure, OutOfReach):
            if build.package:
                cmake = self._look(build.package, (CMAKE_FILE,)).texts.get(CMAKE_FILE, "")
                if stated := re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", cmake):
                    return replace(build, cxx11_abi=stated[1] == "1")
        return build

    def _loads(self, package: Package) -> bool:
        """From 2.7 PyTorch builds on glibc 2.28, whatever the tag says; a site's own may not."""
        return (
            not self.machine.glibc
            or self.machine.glibc >= (2, 28)
            or package.name != "torch"
            or package.origin == "find-links"
            or package.version < (2, 7)
        )

    def _installable(self, tag: str, requires_python: str | None) -> bool:
        python = self.machine.python
        try:
            admitted = not python or tags.last_patch(python) in SpecifierSet(requires_python or "")
        except InvalidSpecifier:  # pip ignores these too
            admitted = True
        return admitted and tags.fits(tag, self.machine)

    def _prior(self, package: Package) -> Build:
        label = package.version.label
        variant = package.variant or (UNKNOWN if label else None)  # a site's own, or PyPI's
        known = facts.known_build(package.version.release, variant, self.machine)
        return replace(known, package=package, on_pypi=known.on_pypi or not variant)

    def _read(self, build: Build, package: Package) -> Build:
        try:
            read = self._look(package, (VERSION_FILE, CUDA_HEADER, METADATA))
        except OutOfReach as why:
            down = why.problem if isinstance(why, HostDown) else None
            if down and judge_build(build, self.machine).verdict == "unknown":
                raise Failure(down) from None
            summary = f"Wheels at {package.source} cannot be checked before the download: {why}."
            fix = "The built-in table was used, and the files are checked once they are here."
            self._unread[str(why)] = Problem(
                "not-confirmed", summary, fix, "warning" if down else "note"
            )
            return build
        if VERSION_FILE not in read.texts:
            summary = f"The wheel of torch {package.version} has no {VERSION_FILE}."
            raise Failure(Problem("broken-wheel", summary, f"Tell whoever runs {package.source}."))
        package = replace(package, size=read.size, requires=tuple(read.requires))
        libraries = self._rocm_libraries(package)
        package = replace(package, requires=(*read.requires, *(libraries or ())))
        checked = with_contents(
            replace(build, package=package),
            read.texts[VERSION_FILE],
            read.texts.get(CUDA_HEADER, ""),
            (*read.gfx_files, *read.requires, *(libraries or ())),
        )
        if libraries is None and not facts.is_amds_own(checked.variant):
            summary = f"Not confirmed: which cards {checked} has code for."
            fix = "Its `rocm` package could not be read, so the newest list that we know was used."
            self._unread.setdefault("rocm", Problem("not-confirmed", summary, fix, "note"))
            return replace(checked, confirmed=False)
        return checked

    def _rocm_libraries(self, torch: Package) -> list[str] | None:
        """Return what torch needs by way of the `rocm` package, or None if that cannot be read.

        From ROCm 7.14 only these lines name the cards that a build of PyTorch's is for.
        """
        markers = tags.markers(self.machine)
        rocm = next(applying(torch.requires or (), markers, among={"rocm"}), None)
        if not rocm:
            return []
        extras = [*rocm.extras, *device_extras(torch, self.machine)]
        lines = requirements_on_index(rocm, torch.source, self.sources.session)
        needs = [f"{need.name}{need.specifier}" for need in applying(lines, markers, extras)]
        return list(dict.fromkeys(needs)) or None


def needs_of(requirement: Requirement, sources: Sources) -> list[str]:
    """The requirements of the newest wheel that meets `requirement`; none if it cannot be read."""
    wheels = sources.wheels(canonicalize_name(requirement.name), (), lambda *_: True)
    fitting = [wheel for wheel in wheels if requirement.specifier.contains(wheel.version.pep440)]
    with contextlib.suppress(Failure, OutOfReach):
        if fitting:
            newest = max(fitting, key=lambda wheel: wheel.version)
            return contents.read(newest, (METADATA,), sources.session).requires
    return []


def find_companion(
    requirement: Requirement,
    build: Build | None,
    candidates: Iterable[Package],
    machine: Machine,
    read: Read,
    accept: Accept | None = None,
) -> Package | None:
    """Return the newest candidate that the judge finds to be built for `build`, or for any."""
    previews = bool(build and build.torch and build.torch.pep440.is_prerelease)
    named = bool(requirement.specifier.prereleases)
    likely = [
        package
        for package in candidates
        if (not build or _is_worth_reading(package, build, machine))
        and requirement.specifier.contains(package.version.pep440, prereleases=previews or named)
    ]
    likely.sort(key=lambda package: _merit(package, build), reverse=True)
    for package, inside in _looked_into(list(filter(accept, likely))[:MOST_READ], read):
        if isinstance(inside, OutOfReach):
            if not build or _fits_unread(package, build):
                return package
            if isinstance(inside, HostDown):  # it may be the one, so no older one is taken
                raise Failure(inside.problem)
            continue
        package = replace(
            package,
            size=inside.size or None,
            requires=tuple(inside.requires),
            built_for=_stated_variant(package.name, inside),
        )
        if accept and not accept(package):
            continue
        if not build or _goes_with(package, build, machine):
            return package
        if _needs_older_torch(inside.requires, build):
            break  # older ones need an older torch still, even where they say "or newer"
    return None


def _merit(package: Package, build: Build | None) -> tuple[object, ...]:
    """With no build a labelled wheel comes first, to show that there is a choice to make."""
    labelled = build.variant in package.version if build else bool(package.version.label)
    return package.version.release.pep440, labelled, package.url.startswith("file:")


def _fits_unread(package: Package, build: Build) -> bool:
    """Of other packages than torch's extensions, the installer and the staged files will tell."""
    if _paired(package, build) or known_packages.label_fits(package.version.label, build):
        return True
    return not known_packages.is_built_on_torch(package.name)


def _needs_older_torch(requires: Iterable[str], build: Build) -> bool:
    spec = specifiers_in(requires).get("torch")
    since = SpecifierSet(f">={build.torch}") if build.torch else SpecifierSet()
    plain = SpecifierSet(re.sub(r"\+[\w.]+", "", str(spec or "")).replace("===", "=="))
    return exclude_each_other(plain, since)


def _looked_into(
    packages: list[Package], read: Read
) -> Iterator[tuple[Package, Contents | OutOfReach]]:
    """The newest alone, since it usually fits, and then several at a time. Skips broken ones."""

    def look(package: Package) -> list[tuple[Package, Contents | OutOfReach]]:
        files: tuple[str, ...]
        files = (METADATA, f"{package.name}/version.py", f"{package.name}/cpp_lib.json")
        if package.has_metadata and not known_packages.is_built_on_torch(package.name):
            files = files[:1]  # one small request, in place of four
        try:
            return [(package, read(package, files))]
        except OutOfReach as why:
            return [(package, why)]
        except Failure:
            return []

    for package in packages[:1]:
        yield from look(package)
    for start in range(1, len(packages), BATCH):
        for looked in threads.side_by_side(look, packages[start : start + BATCH]):
            yield from looked


def _is_worth_reading(package: Package, build: Build, machine: Machine) -> bool:
    """Its name does not rule it out, and it comes from where the companions of `build` do."""
    label = package.version.label
    if _paired(package, build) is False:
        return False
    if known_packages.label_fits(label, build) is None:
        if package.variant:
            if package.variant != build.variant:
                return False
        elif package.name in COMPANIONS and not _is_beside(package, build):
            return False
    return is_built_for(replace(PackageFacts.of(package), origin="index"), build, machine)


def _is_beside(companion: Package, build: Build) -> bool:
    """Outside PyTorch's folders, a companion is PyPI's, or has the label of a site's own torch."""
    if label := companion.version.label:
        return bool(build.package and label == build.package.version.label)
    has_no_gpu_code = companion.name == "torchaudio" and companion.version < (0, 10)
    return build.on_pypi or has_no_gpu_code


def _goes_with(package: Package, build: Build, machine: Machine) -> bool:
    if package.name in COMPANIONS and "torch" not in specifiers_in(package.requires or ()):
        is_vouched_for = package.version.release == build.torch or _paired(package, build)
        if not is_vouched_for:
            return False
    return is_built_for(PackageFacts.of(package), build, machine)


def _stated_variant(name: str, inside: Contents) -> str | None:
    """Return the CUDA that its files name. For 12.8, xformers writes 1208, torchvision 12080."""
    version_py = inside.texts.get(f"{name}/version.py", "")
    cuda = assigned(version_py, "cuda")
    if found := re.search(r'"cuda": *(\d+)', inside.texts.get(f"{name}/cpp_lib.json", "")):
        return cuda_variant(Version.of(*divmod(int(found[1]), 100)))
    if cuda and cuda.isdigit():
        return cuda_variant(Version.of(*divmod(cuda.major // 10, 100)))
    variant = variant_of(assigned(version_py, "__version__"))
    return variant if cuda_of(variant) else None


def _paired(package: Package, build: Build) -> bool | None:
    """What the table says, if anything. It saves reading dozens of wheels."""
    version, rows = package.version.release, facts.companions()
    if version in facts.paired_versions(package.name, build.torch):
        return True
    partners = [torch for torch, row in rows.items() if version in row.get(package.name, ())]
    open_ended = len(partners) > 1 and build.torch not in rows
    return False if partners and not open_ended else None

"""--from: a project's file completes the request, with what only an index can tell about it."""

from __future__ import annotations

import re
from copy import copy
from functools import partial
from pathlib import Path
from typing import Sequence
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts
from gpuwizard.judge.known_packages import is_extension, is_known_to_need_torch
from gpuwizard.judge.requires import name_in, specifiers_in
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.environment import Environment
from gpuwizard.model.plan import FromFiles, Unbuilt
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot import Machine, Snapshot
from gpuwizard.probe.python.records import origin_of
from gpuwizard.project.apply import goes_with_torch, with_project, with_rest
from gpuwizard.project.consent import with_code, with_project_itself, with_sources
from gpuwizard.project.dependencies import Dependency, Project
from gpuwizard.project.imports import import_lines, project_folder
from gpuwizard.project.reading import read_project
from gpuwizard.system.addresses import is_same, without_credentials
from gpuwizard.system.files import user_path
from gpuwizard.system.threads import in_order
from gpuwizard.wheels.backend import WheelBackend

LOOKED_UP = 100  # the most packages that an index is asked about


def from_project(
    request: Request,
    files: FromFiles,
    snapshot: Snapshot,
    environment: Environment,
    destination: Environment,
    agreed: Sequence[str],
    in_conda: bool,
) -> tuple[Request, FromFiles]:
    """`environment` gives the installer and its settings; `agreed` are the user's consents."""
    machine = snapshot.machine
    given = user_path(request.from_file or ".")
    path, project = read_project(given, machine, in_conda)
    if named := _named_sources(project, in_conda):
        own = WheelBackend(environment, request).installer.settings()
        request, files = with_sources(request, files, named, agreed, own)
    wheels = WheelBackend(environment, request)
    widened = [_widened(each, wheels, machine) for each in project.dependencies]
    project.dependencies = [_bound(each, project, wheels, machine) for each in widened]
    if not any(dependency.name == "torch" for dependency in project.asked):
        _add_needs_of_others(project, wheels)
        _add_imported(project, given)
    request, files = with_project(request, files, path, project, machine)
    files = with_rest(files, path, project, request, "conda" if in_conda else wheels.name)

    folder = project_folder(given)
    code = _still_to_build(project, destination, wheels.name)
    if given.suffix != ".ipynb" or request.editable:
        itself = [each for each in code if is_same(each.address, str(folder))]
        code = [each for each in code if each not in itself]
        if not _is_installed(Unbuilt(str(folder), ""), destination):
            files = with_project_itself(files, folder, request, itself)
    return request, with_code(files, code, agreed, request.with_rest)


def _named_sources(project: Project, in_conda: bool) -> dict[str, str]:
    """Return each address in the project's files, and its origin."""
    named = dict(project.indexes)
    for dependency in project.dependencies:
        if dependency.requirement.url:
            named[dependency.requirement.url] = dependency.origin
    return {**named, **project.channels} if in_conda else named


def _still_to_build(project: Project, destination: Environment, installer: str) -> list[Unbuilt]:
    code = [each for each in project.unbuilt if not _is_installed(each, destination)]
    if installer == "uv":  # it installs only a folder in place
        return [each._replace(editable=each.editable and "://" not in each.source) for each in code]
    return code


def _is_installed(code: Unbuilt, environment: Environment) -> bool:
    """A branch may have moved on since, but only its host could tell."""
    found = re.fullmatch(r"(?:\w+\+(?=\w+://))?(.*?)(?:@([^/@:]+))?(?:#.*)?", code.address)
    place, revision = found.groups("") if found else (code.address, "")
    commit = revision if re.fullmatch(r"[0-9a-f]{7,}", revision) else ""
    for name, installed in environment.distributions.items():
        origin = origin_of(installed)
        if origin and is_same(origin.url, place) and (origin.commit or "").startswith(commit):
            return not origin.subdirectory or origin.subdirectory in code.address
        # pip records its own clone of a repository that it installs in place.
        if origin and origin.is_editable and name == name_in(code.source.partition("egg=")[2]):
            return True
    return False


def _widened(dependency: Dependency, wheels: WheelBackend, machine: Machine) -> Dependency:
    """Write `1.0 || 2.0` as a range without the releases between: no installer knows "or"."""
    if not dependency.either:
        return dependency
    name, sources = dependency.name, wheels.sources
    releases = {wheel.version.release for wheel in sources.wheels(name, (), lambda *_: True)}
    releases |= set(sources.source_versions(name, lambda *_: True))
    if name == "torch":
        releases |= {build.release for build in facts.known_builds(machine)}
    admitted = [r for r in releases if any(each.contains(r.pep440) for each in dependency.either)]
    if not admitted:
        return dependency
    oldest, newest = min(admitted), max(admitted)
    gaps = [f"!={r}" for r in releases if oldest < r < newest and r not in admitted]
    requirement = copy(dependency.requirement)
    requirement.specifier = SpecifierSet(",".join([f">={oldest}", f"<={newest}", *gaps]))
    return dependency._replace(requirement=requirement)


def _bound(
    dependency: Dependency, project: Project, wheels: WheelBackend, machine: Machine
) -> Dependency:
    """Name the very wheel of a package that has its own index, since pip would mix indexes."""
    index = next((s for s in wheels.request.approved if is_same(s, dependency.own_index)), None)
    if not index or dependency.name == "torch" or goes_with_torch(dependency.name):
        return dependency
    requirement, catalog = copy(dependency.requirement), wheels.catalog(machine)
    fitting = [
        wheel
        for wheel in catalog.packages(dependency.name, ())
        if is_same(wheel.source, index) and requirement.specifier.contains(wheel.version.pep440)
    ]
    if not fitting:  # it may have a source archive
        project.roles[dependency.own_index] = "extra"
        return dependency
    wheel = max(fitting, key=lambda wheel: wheel.version)
    with_login, host = urlsplit(index).netloc, urlsplit(without_credentials(index)).netloc
    requirement.url = wheel.url.replace(f"://{host}/", f"://{with_login}/", 1)
    requirement.url += f"#sha256={wheel.sha256}" if wheel.sha256 else ""
    requirement.specifier = SpecifierSet()
    return dependency._replace(requirement=requirement)


def _add_imported(project: Project, path: Path) -> None:
    """Many projects leave torch to the reader, and hosted platforms have it."""
    listed = {*project.elsewhere, *(dependency.name for dependency in project.asked)}
    for line in import_lines(path):
        if line.module in ("torch", *COMPANIONS) and line.module not in listed:
            listed.add(line.module)
            project.add(line.module, line.origin)
            summary = f"{line.module} is not listed, but {line.origin} imports it."
            project.notes.append(Problem("needs-torch", summary, "", "note"))


def _add_needs_of_others(project: Project, wheels: WheelBackend) -> None:
    """Find the packages that need torch, and what the pinned ones demand of it."""
    known = project.users_of_torch
    unclear = [dependency for dependency in known if dependency.pin] if known else project.asked
    unclear = [dependency for dependency in unclear if not dependency.requirement.url][:LOOKED_UP]
    if not unclear or "torch" in project.elsewhere:
        return
    from gpuwizard.wheels.index.catalog import needs_of

    sources = wheels.sources
    lookups = in_order([partial(needs_of, each.requirement, sources) for each in unclear], 8)
    for dependency, lookup in zip(unclear, lookups):
        demands = specifiers_in(lookup.result())
        if any(map(is_known_to_need_torch, demands)):
            project.found_to_need_torch.add(dependency.name)
        if dependency.pin and demands.get("torch") and not is_extension(dependency.name):
            origin = f"{dependency.name} {dependency.pin} ({dependency.origin})"
            limit = Requirement(f"torch{demands['torch']}")
            project.dependencies.append(Dependency(limit, origin, constraint=True))

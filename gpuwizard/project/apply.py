"""Completing a request with what a project's file asks for. Flags outrank the file.

`with_project` takes what is chosen together with torch. `with_rest` takes what --rest installs,
and has a word on each part that it does not.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Iterable, Iterator
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts, known_packages
from gpuwizard.judge.naming import is_library_of_torch
from gpuwizard.judge.requires import by_name
from gpuwizard.model.build import COMPANIONS, VARIANT, variant_of
from gpuwizard.model.plan import FromFiles, Rest, Rules, release_key
from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.request import Limit, Remedy, Request, parse_specifier
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version
from gpuwizard.project.conda_file import on_pypi
from gpuwizard.project.dependencies import Dependency, Project, Role
from gpuwizard.system.addresses import is_ours, is_same, without_credentials

# conda's solver brings these with its torch, in the versions that this one needs.
_CONDAS_OWN = re.compile(r"libtorch|cudnn|pytorch-mutex|torchtriton")


def with_project(
    request: Request, files: FromFiles, path: Path, project: Project, machine: Machine
) -> tuple[Request, FromFiles]:
    """With what the project asks of torch, and of the packages that must match it."""
    if not project.users_of_torch:
        raise _without_torch(path, project)
    torch = [dependency for dependency in project.dependencies if dependency.name == "torch"]
    flag = request.torch if request.torch and not request.torch.origin else None
    limit = flag or _torch_limit(torch, request.torch)
    variant = _variant(torch, project, request)
    is_overruled = _overrules(flag, torch)

    beside = _beside_torch(project, request, files)
    freed = list(filter(_holds_torch_back, beside)) if is_overruled else []
    companions = [_named(each) + ("" if each in freed else str(each.releases)) for each in beside]
    request = replace(request, torch=limit, companions=(*request.companions, *companions))

    origins = {**files.origins, **{dependency.name: dependency.origin for dependency in beside}}
    if limit and limit.origin:
        origins["torch"] = limit.origin
    if variant:
        origins["prefer_variant"] = variant[1]
    files = replace(files, prefer_variant=variant and variant[0], origins=origins)
    files = files.remarking(*project.notes, *_why_torch(project), *_pins_freed(freed))
    files = _with_python(files, path, project, machine.python)
    if is_overruled:
        return _with_numpy_1(request, files, torch, machine)
    return request, files


def _without_torch(path: Path, project: Project) -> BadInput:
    if path.is_dir():
        summary = f"{path} has no requirements.txt or the like, and no code that imports torch."
        return BadInput(summary, "Check the folder, or leave out --from to take the best build.")
    where = " for this machine" if "torch" in project.elsewhere else ""
    fix = "Name the file that does, or leave out --from to take the best build."
    return BadInput(f"{path} does not mention torch{where}.", fix)


def _overrules(flag: Limit | None, torch: list[Dependency]) -> bool:
    """Tell whether --torch was given, and admits no release that the file pins."""
    return flag is not None and not any(each.pin and flag.admits(each.pin) for each in torch)


def _with_numpy_1(
    request: Request, files: FromFiles, torch: list[Dependency], machine: Machine
) -> tuple[Request, FromFiles]:
    """For a project that never ran with NumPy 2, unless someone has named NumPy's version."""
    old = [dependency for dependency in torch if facts.needs_numpy_1(dependency.pin, machine)]
    numpy = by_name(request.companions).get("numpy")
    if not old or (numpy and numpy.specifier):
        return request, files
    request = replace(request, companions=(*request.companions, "numpy<2"))
    origins = {**files.origins, "numpy": f"The old torch in {old[0].origin}"}
    return request, replace(files, origins=origins)


def _with_python(files: FromFiles, path: Path, project: Project, used: Version | None) -> FromFiles:
    """Add the project's Python, and a warning if another one is used."""
    asked = parse_specifier(project.python or "")  # None for conda's `3.8|3.9`
    if not asked:
        return files
    files = replace(files, python=Limit(asked, "the project"))
    if not used or any(asked.contains(f"{used.series}.{patch}") for patch in range(30)):
        return files
    wanted = re.sub(r"^==([\d.]+?)(\.\*)?$", r"\1", str(asked))
    summary = f"{path} asks for Python {wanted}, and Python {used.series} is used."
    return files.remarking(Problem("other-python", summary, "", "warning"))


def goes_with_torch(name: str) -> bool:
    """Its version is chosen together with torch's."""
    return name in (*COMPANIONS, "numpy") or known_packages.is_extension(name)


def _beside_torch(project: Project, request: Request, files: FromFiles) -> list[Dependency]:
    """What it asks of such packages, but for those to which --with gives a version."""
    flagged = by_name(() if "companions" in files.origins else request.companions)
    asked = {"numpy", *(dependency.name for dependency in project.asked)}
    return [
        dependency
        for dependency in project.dependencies
        if dependency.name in asked and goes_with_torch(dependency.name)
        if not (dependency.name in flagged and flagged[dependency.name].specifier)
    ]


def _named(dependency: Dependency) -> str:
    extras = ",".join(sorted(dependency.requirement.extras))
    return f"{dependency.name}[{extras}]" if extras else dependency.name


def _holds_torch_back(dependency: Dependency) -> bool:
    has_ceiling = any(operator not in (">", ">=", "!=") for operator, _ in dependency.clauses)
    return has_ceiling and dependency.name != "numpy"


def _pins_freed(freed: list[Dependency]) -> list[Problem]:
    summary = "--torch overrules the file, so these take the version that goes with that torch."
    pins = tuple(f"{each.origin} asks for {each.name}{each.releases}." for each in freed)
    return [Problem("pins-freed", summary, "", "note", pins)] if freed else []


def _why_torch(project: Project) -> list[Problem]:
    users = project.users_of_torch
    if any(dependency.name == "torch" or goes_with_torch(dependency.name) for dependency in users):
        return []
    summary = f"{users[0].origin} asks for {users[0].name}, which needs torch."
    return [Problem("needs-torch", summary, "", "note")]


def _torch_limit(torch: list[Dependency], policy: Limit | None) -> Limit | None:
    limits = [policy] if policy else []
    limits += [Limit(dependency.releases, dependency.origin) for dependency in torch]
    origins = {str(limit.spec): str(limit.origin) for limit in reversed(limits) if limit.spec}
    if not origins:
        return None
    return Limit(SpecifierSet(",".join(origins)), " and ".join(reversed(origins.values())))


def _variant(torch: list[Dependency], project: Project, request: Request) -> tuple[str, str] | None:
    """From torch's label, else from its build string or source, else from PyTorch's index."""
    for dependency in torch:
        for _, version in dependency.clauses:
            if variant := variant_of(Version.parse(version)):
                return variant, dependency.origin
    variants = {}
    for address, origin in project.indexes.items():
        # Other packages' indexes have folders such as cu118 too, and say nothing about torch.
        found = re.search(rf"/({VARIANT.pattern})(/|$)", address)
        if found and (is_ours(address, request) or "pytorch" in address[: found.start()]):
            variants[found[1]] = origin
    if len(variants) == 2:  # a GPU build, and the CPU one for other machines
        variants.pop("cpu", None)
    return project.variant or (variants.popitem() if len(variants) == 1 else None)


def with_rest(
    files: FromFiles, path: Path, project: Project, request: Request, installer: str
) -> FromFiles:
    """Add the project's other packages and its rules. The rules hold without --rest too."""
    asked = {dependency.name for dependency in project.asked}
    others = [each for each in project.dependencies if not _is_chosen(each, asked)]
    libraries = _came_with_torch(others, project)
    untrusted = [each for each in others if _awaits_consent(each, files)]
    others = [each for each in others if each not in (*libraries, *untrusted)]
    rest = _for_installer(others, asked - set(_names(untrusted)), installer)
    wheels = _lines(each for each in rest if not each.conda)
    condas = tuple(each.conda for each in rest if each.conda)
    if installer == "uv":
        files = _without_pips_options(files, project)
    rules = _rules(project, others, request, installer)
    offers = (note for note in files.unapproved.values() if note.remedy)
    rules = replace(rules, consent=next(offers, None))
    files = replace(files, others=wheels, rest=Rest(rules=rules))
    if request.with_rest:
        left_out = _left_out(libraries, untrusted, () if installer == "conda" else condas)
        return replace(files.remarking(*left_out), rest=Rest(wheels, condas, rules))
    return _offering_rest(files, path, len(_names(rest)) + len(project.unbuilt))


def _for_installer(others: list[Dependency], wanted: set[str], installer: str) -> list[Dependency]:
    """Return those that are wanted. Outside conda, its packages get their names on PyPI."""
    rest = [each for each in others if each.name in wanted]
    rest = [each for each in rest if not (each.conda and each.name == "pip")]
    if installer == "conda":
        return rest
    return [(each.conda and on_pypi(each)) or each for each in rest]


def _without_pips_options(files: FromFiles, project: Project) -> FromFiles:
    """Take the options that only pip heeds out of `project`, each with a note."""
    for option in ("--pre", "--prefer-binary"):
        if origin := project.options.pop(option, None):
            summary = f"{option} ({origin}) was left out, as uv itself does in a file."
            files = files.remarking(Problem("line-skipped", summary, "", "note"))
    return files


def _offering_rest(files: FromFiles, path: Path, count: int) -> FromFiles:
    summary = f"{path} lists other packages ({count}), which are left alone."
    note = Problem("rest", summary, "To install them too:", "note", remedy=Remedy(with_rest=True))
    return files.remarking(note) if count else files


def _left_out(
    libraries: list[Dependency], untrusted: list[Dependency], unknown: tuple[str, ...]
) -> Iterator[Problem]:
    """Yield a note for each reason. `unknown` are conda's lines that have no name on PyPI."""

    def note(why: str, names: Iterable[str]) -> Problem:
        summary = f"These are left out, since {why}: {', '.join(names)}."
        return Problem("line-skipped", summary, "", "note")

    if libraries:
        yield note("torch brings the versions that it needs", _names(libraries))
    if untrusted:
        yield note("they come from a source that was left out", _names(untrusted))
    if unknown:
        why = "it is not known which packages on PyPI they are, if any"
        fix = "Add one that you know to be there with --with NAME, or use a conda environment."
        yield replace(note(why, unknown), fix=fix, severity="warning")


def _is_chosen(dependency: Dependency, asked: set[str]) -> bool:
    """Tell whether its version is chosen together with torch's, and not left to the installer."""
    name = dependency.name
    return name in ("torch", "numpy") or (name in asked and goes_with_torch(name))


def _came_with_torch(others: list[Dependency], project: Project) -> list[Dependency]:
    """Return those that are pinned only because the torch of a frozen list needed them."""
    frozen = any(each.name == "torch" and each.pin for each in project.dependencies)
    return [
        each
        for each in others
        if (each.conda and _CONDAS_OWN.fullmatch(each.name))
        or (frozen and each.pin and is_library_of_torch(each.name))
    ]


def _awaits_consent(dependency: Dependency, files: FromFiles) -> bool:
    """Such a package is not taken from elsewhere: a namesake may be a stranger's."""
    source = dependency.requirement.url or dependency.own_index
    return bool(source) and any(is_same(source, waiting) for waiting in files.unapproved)


def _names(dependencies: Iterable[Dependency]) -> list[str]:
    return list(dict.fromkeys(dependency.name for dependency in dependencies))


def _lines(dependencies: Iterable[Dependency]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(dependency.requirement) for dependency in dependencies))


def _rules(project: Project, others: list[Dependency], request: Request, installer: str) -> Rules:
    def approved(role: Role) -> tuple[str, ...]:
        """PyTorch's index is not among them: as an index it would hide PyPI's packages."""
        named = [address for address, its in project.roles.items() if its == role]
        named = [address for address in named if not is_ours(address, request)]
        return tuple(each for each in request.approved if any(is_same(each, a) for a in named))

    options = dict(project.options)
    instead, extra = approved("main")[-1:] or None, approved("extra")
    if options.pop("--no-index", None):
        instead, extra = (), ()
    hashes = _stated_hashes(project)
    # One hash makes pip demand them all. uv checks those that there are.
    needs_hashes = options.pop("--require-hashes", None) or (hashes and installer != "uv")
    hosts = [urlsplit(without_credentials(source)) for source in request.approved]
    trusted = {f"--trusted-host={name}" for host in hosts for name in (host.netloc, host.hostname)}
    constraints = _lines(each for each in others if each.constraint)
    return Rules(
        # The file that they go into is stored, so it gets no login.
        constraints=tuple(map(without_credentials, constraints)),
        options=tuple(o for o in options if o in trusted or not o.startswith("--trusted-host")),
        instead=instead,
        indexes=extra,
        find_links=approved("links"),
        hashes={**project.locked_files, **hashes},
        needs_hashes=bool(needs_hashes),
    )


def _stated_hashes(project: Project) -> dict[str, frozenset[str]]:
    hashes: dict[str, frozenset[str]] = {}
    for dependency in (each for each in project.dependencies if each.hashes):
        if not dependency.pin:
            summary = f"{dependency.origin} has a hash, but not one exact version."
            raise BadInput(summary, f"Write it like {dependency.name}==1.2.3 --hash=…")
        key = release_key(dependency.name, dependency.pin)
        hashes[key] = hashes.get(key, dependency.hashes) & dependency.hashes
    return hashes

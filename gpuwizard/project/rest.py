"""What --rest installs of a project, and a word on each part that it does not."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Iterable
from urllib.parse import urlsplit

from gpuwizard.judge.naming import is_library_of_torch
from gpuwizard.model.plan import FromFiles, Rest, Rules, release_key
from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.request import Remedy, Request
from gpuwizard.project.apply import goes_with_torch
from gpuwizard.project.conda_file import on_pypi
from gpuwizard.project.dependencies import Dependency, Project, Role
from gpuwizard.system.addresses import is_ours, is_same, without_credentials

# conda's solver brings these with its torch, in the versions that this one needs.
_CONDAS_OWN = re.compile(r"libtorch|cudnn|pytorch-mutex|torchtriton")
_NOT_UVS = ("--pre", "--prefer-binary")


def with_rest(
    files: FromFiles, path: Path, project: Project, request: Request, installer: str
) -> FromFiles:
    """Add the project's other packages and its rules. The rules hold without --rest too."""
    asked = {dependency.name for dependency in project.asked}
    others = [each for each in project.dependencies if not _is_chosen(each, asked)]
    libraries = _came_with_torch(others, project)
    untrusted = [each for each in others if _awaits_consent(each, files)]
    others = [each for each in others if each not in (*libraries, *untrusted)]
    wanted = asked - set(_names(untrusted))
    rest = [
        each for each in others if each.name in wanted and not (each.conda and each.name == "pip")
    ]
    if installer != "conda":
        rest = [(each.conda and on_pypi(each)) or each for each in rest]
    wheels = _lines(each for each in rest if not each.conda)
    condas = tuple(each.conda for each in rest if each.conda)
    for option in _NOT_UVS if installer == "uv" else ():
        if origin := project.options.pop(option, None):
            summary = f"{option} ({origin}) was left out, as uv itself does in a file."
            files = files.remarking(Problem("line-skipped", summary, "", "note"))
    rules = _rules(project, [each for each in others if each.constraint], request, installer)
    offers = (note for note in files.unapproved.values() if note.remedy)
    rules = replace(rules, consent=next(offers, None))
    files = replace(files, others=wheels, rest=Rest(rules=rules))
    if not request.with_rest:
        count = len(_names(rest)) + len(project.unbuilt)
        summary = f"{path} lists other packages ({count}), which are left alone."
        note = Problem(
            "rest", summary, "To install them too:", "note", remedy=Remedy(with_rest=True)
        )
        return files.remarking(note) if count else files

    left_out = {
        "torch brings the versions that it needs": _names(libraries),
        "they come from a source that was left out": _names(untrusted),
    }
    for why, names in left_out.items():
        if names:
            summary = f"These are left out, since {why}: {', '.join(names)}."
            files = files.remarking(Problem("line-skipped", summary, "", "note"))
    if condas and installer != "conda":
        summary = (
            "These are left out, since it is not known which packages on PyPI they are, if any: "
            f"{', '.join(condas)}."
        )
        fix = "Add one that you know to be there with --with NAME, or use a conda environment."
        files = files.remarking(Problem("line-skipped", summary, fix, "warning"))
    return replace(files, rest=Rest(wheels, condas, rules))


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


def _rules(
    project: Project, constraints: list[Dependency], request: Request, installer: str
) -> Rules:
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
    return Rules(
        # The file that they go into is stored, so it gets no login.
        constraints=tuple(map(without_credentials, _lines(constraints))),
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

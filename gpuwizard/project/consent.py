"""What a project's file may bring in only once the user agrees: sources, and code to build."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

from gpuwizard.judge.known_packages import names_an_extension
from gpuwizard.model.build import Settings
from gpuwizard.model.plan import FromFiles, Unbuilt
from gpuwizard.model.problem import HIDDEN, BadInput, Problem, redact
from gpuwizard.model.request import Remedy, Request
from gpuwizard.project.imports import BUILD_FILES
from gpuwizard.system.addresses import anonymous, is_ours, is_same, is_within


def with_sources(
    request: Request,
    files: FromFiles,
    named: Mapping[str, str],
    agreed: Sequence[str],
    own: Settings,
) -> tuple[Request, FromFiles]:
    """Approve each source in `named` that lies within one of `agreed`, and warn of the others.

    `named` gives each address its origin. The request keeps an address as the file has it, with
    the login that the user did not have to type. The installer's `own` sources need no consent.
    """
    approved = list(request.approved)
    for address, origin in named.items():
        if any(is_same(address, source) for source in (*own.indexes, *own.find_links)):
            continue
        # Naming it with --index is consent. It need not hold torch at all.
        if request.index and is_same(address, request.index):
            agreed, request = [*agreed, request.index], replace(request, index=None)
        given = [source for source in agreed if is_within(address, source)]
        logins = [s for s in given if is_same(s, address) and HIDDEN not in s and redact(s) != s]
        if given:
            approved.append(logins[0] if logins else address)
        elif not is_ours(address, request):
            summary = f"{origin} names the source {address}, which was left out."
            files = _awaiting(files, address, summary)
    return replace(request, approved=tuple(dict.fromkeys(approved))), files


def _awaiting(files: FromFiles, address: str, summary: str) -> FromFiles:
    """Add a warning. The last one has the line that agrees to them all, so one step is enough."""
    if any(is_same(address, source) for source in files.unapproved):
        return files
    waiting = {key: replace(each, fix="", remedy=None) for key, each in files.unapproved.items()}
    everything = Remedy(approved=tuple(map(anonymous, [*waiting, address])))
    which = "them all" if waiting else "it"
    fix = f"A source can run any code on your machine. If you trust {which}:"
    waiting[address] = Problem("needs-consent", summary, fix, "warning", remedy=everything)
    return replace(files, unapproved=waiting)


def with_code(
    files: FromFiles, listed: Sequence[Unbuilt], agreed: Sequence[str], with_rest: bool
) -> FromFiles:
    """Add the folders, repositories and archives of a list, as far as the user has agreed.

    An extension goes with torch, so it is named even without --rest.
    """
    for code in listed:
        left_out = f"{code.origin} was left out: installing {code.source} would run its own code."
        if _is_extension(code.source):
            fix = "It holds code to compile. If you trust it, compile it once torch is there:"
            step = Remedy("compile", extension=code.source)
            files = files.remarking(Problem("line-skipped", left_out, fix, "warning", remedy=step))
        elif not with_rest:
            continue
        elif any(is_within(code.address, source) for source in agreed):
            files = _building(files, code)
        else:
            files = _awaiting(files, code.address, left_out)
    return files


def _building(files: FromFiles, code: Unbuilt) -> FromFiles:
    return replace(files, rest=replace(files.rest, to_build=(*files.rest.to_build, code)))


def with_project_itself(
    files: FromFiles, folder: Path, request: Request, lines: Sequence[Unbuilt]
) -> FromFiles:
    """Install the project for --editable, and otherwise offer that, if it is a package.

    `lines` are those of its list that name it, such as `-e .[train]`.
    """
    if not any((folder / name).is_file() for name in BUILD_FILES):
        why = f"{folder} has no setup.py or pyproject.toml, so it cannot be installed."
        if request.editable:
            raise BadInput(why, "Leave out --editable, and run its code from that folder.")
        said = (f"{line.origin} was left out: {why}" for line in lines)
        return files.remarking(*(Problem("line-skipped", each, "", "note") for each in said))
    if _is_extension(str(folder)):
        summary = "The project itself is not installed: it holds code to compile."
        fix = "If you trust it, compile it once torch is there:"
        step = Remedy("compile", extension=str(folder))
        return files.remarking(Problem("project-itself", summary, fix, "warning", remedy=step))
    if request.editable:
        extras = ",".join(sorted({extra for line in lines for extra in line.extras}))
        itself = Unbuilt(f"{folder}[{extras}]" if extras else str(folder), "", editable=True)
        return replace(_building(files, itself), installable=folder)
    if not (lines or _is_package(folder)):
        return files
    summary = "The project itself is not installed, so its modules work only from its folder."
    fix = "To install it too, which runs its build code:"
    offer = Problem("project-itself", summary, fix, "note", remedy=Remedy(editable=True))
    if lines or _works_only_installed(folder):
        summary = "The project itself is not installed, and it expects to be."
        offer = replace(offer, summary=summary, severity="warning")
    return replace(files.remarking(offer), installable=folder)


def _works_only_installed(folder: Path) -> bool:
    """Tell whether its package lies in src/, or imports a module that only its build writes."""
    for start in folder.glob("*/__init__.py"):
        for module in re.findall(r"(?m)^from \.(\w+) import", _text(start)):
            if not any(start.parent.glob(f"{module}*")):
                return True
    return any(folder.glob("src/*/__init__.py"))


def _is_package(folder: Path) -> bool:
    """Many a pyproject.toml holds only dependencies, or a linter's settings."""
    settings = _text(folder / "pyproject.toml")
    if re.search(r"(?m)^package(-mode)? *= *false", settings):
        return False
    can_be_built = re.search(r"(?m)^\[(build-system|project\.scripts)\]", settings)
    return bool(can_be_built) or (folder / "setup.py").is_file()


def _is_extension(source: str) -> bool:
    """By its build script, which is read and not run; failing that, by its name."""
    if script := _text(Path(source, "setup.py")):
        return "cpp_extension" in script
    return names_an_extension(source if "://" in source else Path(source).name)


def _text(file: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        return file.read_text("utf-8", errors="replace")
    return ""


def as_one_step(problem: Problem, files: FromFiles) -> Problem:
    """Widen the next step after a project's failure to all that is left, with the cure last."""
    warned = (note.remedy for note in files.remarks if note.severity == "warning")
    editable = any(remedy and remedy.editable for remedy in warned)
    approved = tuple(map(anonymous, files.unapproved))
    step, fix = problem.remedy, problem.fix
    if not step or step.command != "install":
        if not (approved or editable):
            return problem
        step, fix = Remedy(with_rest=True), "Install what was left out, and cure what still fails."
    if approved and not step.approved:
        fix += "\nThis allows the sources named above, which can run any code. If you trust them:"
    elif editable:
        fix += "\nThis installs the project itself too, which runs its build code:"
    step = replace(step, approved=approved, editable=editable, fix=True)
    return replace(problem, fix=fix, remedy=step)

"""--fix beside --rest: what a project asks for, and cannot be installed, gives way with a word.

Without --fix the project's file means what it means to its own tool, and --fix is only offered.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Callable, Iterable, Mapping, TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwizard.choose.chooser import Chooser
from gpuwizard.choose.target import Target
from gpuwizard.judge.requires import by_name, name_in, specifiers_in
from gpuwizard.model.job import Event, Job
from gpuwizard.model.plan import Unbuilt
from gpuwizard.model.problem import Failure, Problem, redact
from gpuwizard.model.request import Remedy, admits
from gpuwizard.model.versions import Version
from gpuwizard.project.consent import as_one_step
from gpuwizard.system.threads import side_by_side
from gpuwizard.wheels.backend import WheelBackend

T = TypeVar("T")
MOST_ATTEMPTS = 12
_OF_ITS_LINES = ("conflict", "not-found", "install-failed", "extension-build")
_OFFER = "Let the project's lines that are in the way move, and its imports be cured:"


def with_easing(attempt: Callable[[Chooser, Job], T], chooser: Chooser, job: Job) -> T:
    """Run `attempt`, and with --fix again after each failure that a project's line explains."""
    if not chooser.request.with_rest:
        return attempt(chooser, job)
    job, chooser = _saying_once(job), _with_wheels(chooser)
    for _ in range(MOST_ATTEMPTS - 1):
        try:
            return attempt(chooser, job)
        except Failure as failure:
            problem, files = failure.problem, chooser.target.files
            eased = _after(problem, chooser)
            if eased and chooser.request.fix:
                chooser = eased
                continue
            if problem.code == "conflict" and not problem.remedy:
                problem = _naming_the_lines(problem, chooser.target)
            if eased and not problem.remedy:
                problem = replace(problem, fix=f"{problem.fix}\n{_OFFER}", remedy=Remedy(fix=True))
            if problem.remedy and problem.remedy.command == "install":
                failure.problem = as_one_step(problem, files)
            raise
    return attempt(chooser, job)


def _naming_the_lines(problem: Problem, target: Target) -> Problem:
    """Point at the project's own lines, where the installer blames them for a conflict."""
    lines = _projects_lines(target)
    blamed = [str(lines[name]) for name in _culprits(problem, lines, target)]
    if not blamed:
        return problem
    return replace(problem, fix=f"Loosen one of the project's lines: {', '.join(blamed)}.")


def _saying_once(job: Job) -> Job:
    said: list[Problem] = []

    def emit(event: Event) -> None:
        if isinstance(event, Problem):
            if event in said:
                return
            said.append(event)
        job.emit(event)

    return replace(job, emit=emit)


def _with_wheels(chooser: Chooser) -> Chooser:
    """Move each pin that would have to be compiled to the next release that has a wheel."""
    target, rules = chooser.target, chooser.target.files.rest.rules
    if not chooser.request.fix or rules.hashes or "--no-binary" in " ".join(rules.options):
        return chooser
    catalog = WheelBackend(target.environment, target.request).catalog(chooser.machine)

    def next_with_a_wheel(pin: Requirement) -> Version | None:
        wheels = catalog.packages(pin.name, ())
        bounds = [Version.parse(clause.version.rstrip(".*")) for clause in pin.specifier]
        if any(admits(pin.specifier, wheel.version) for wheel in wheels):
            return None
        ceiling = max(filter(None, bounds), default=Version("0"))
        compiled = (wheel.version for wheel in wheels if not wheel.url.endswith("-any.whl"))
        later = (each for each in compiled if each >= ceiling and not each.pep440.is_prerelease)
        return min(later, default=None)

    pins = [each for each in by_name(target.files.rest.wheels).values() if each.specifier]
    found = zip(pins, side_by_side(next_with_a_wheel, pins))
    moves = {pin.name: f"=={version.release}" for pin, version in found if version}
    why = [f"They have no wheel for Python {chooser.machine.python}."]
    return _moved(chooser, moves, why) if moves else chooser


def _after(problem: Problem, chooser: Chooser) -> Chooser | None:
    """Return the request with the least given up that may get past `problem`, if there is one."""
    target, rest = chooser.target, chooser.target.files.rest
    if problem.remedy:
        if not _moves_only_the_projects_pins(problem.remedy, target):
            return None
        eased = _with_wheels(chooser.asking(problem.remedy.applied_to(target.asked)))
        return _noting(eased, f"{problem.summary} {problem.fix}")
    if problem.code not in _OF_ITS_LINES or rest.rules.hashes:
        return None
    why = [f"{problem.file} could not be built." if problem.file else problem.summary]
    why += problem.evidence
    for code in rest.to_build:
        if redact(code.words[-1]) == problem.file:
            return _without_code(chooser, code, why)

    lines = _projects_lines(target)
    pinned = [name for name, line in lines.items() if line.specifier]
    culprits = _culprits(problem, lines, target)
    if in_the_way := [name for name in culprits if name in pinned]:
        return _moved(chooser, dict.fromkeys(in_the_way, ""), why)
    for code in rest.to_build:  # the project's own build file has the same lines
        if not code.origin:
            return _without_code(chooser, code, why)
    if culprits and problem.code != "conflict":
        return _moved(chooser, dict.fromkeys(culprits), why)
    return _moved(chooser, dict.fromkeys(pinned, ""), why) if pinned else None


def _moves_only_the_projects_pins(remedy: Remedy, target: Target) -> bool:
    """What the user typed stays, and so does what needs the user's own decision."""
    asked = target.asked
    if (remedy.torch and asked.torch) or (remedy.variant and asked.variant):
        return False
    if by_name(remedy.companions).keys() & by_name(asked.companions).keys():
        return False
    pins = Remedy(torch=remedy.torch, variant=remedy.variant, companions=remedy.companions)
    return remedy == pins != Remedy()


def _projects_lines(target: Target) -> dict[str, Requirement]:
    """Return what it leaves to the installer, and NumPy unless the user named that."""
    rest = target.files.rest
    numpy = [line for line in target.request.companions if name_in(line) == "numpy"]
    if "numpy" in by_name(target.asked.companions):
        numpy = []
    return by_name([*rest.wheels, *rest.rules.constraints, *numpy])


def _culprits(problem: Problem, lines: Mapping[str, Requirement], target: Target) -> list[str]:
    """Return the lines that the installer names or, failing that, those that need what it names."""
    from gpuwizard.wheels.index.catalog import needs_of

    words = re.findall(r"\w[\w.-]*\w", " ".join(problem.evidence))
    named = {name_in(problem.file)} if problem.file else set(map(canonicalize_name, words))
    if own := [name for name in lines if name in named]:
        return own
    sources = WheelBackend(target.environment, target.request).sources
    needs = side_by_side(lambda line: needs_of(line, sources), lines.values())
    return [name for name, its in zip(lines, needs) if not named.isdisjoint(specifiers_in(its))]


def _moved(chooser: Chooser, moves: Mapping[str, str | None], why: list[str]) -> Chooser:
    """`moves` has each package's new specifier, or None for one that is left out."""

    def move(lines: Iterable[str]) -> tuple[str, ...]:
        moved = []
        for line in lines:
            specifier = moves.get(name_in(line))
            if specifier is not None:
                requirement = Requirement(line)
                requirement.specifier = SpecifierSet(specifier)
                moved.append(str(requirement))
            elif name_in(line) not in moves:
                moved.append(line)
        return tuple(moved)

    target, rest = chooser.target, chooser.target.files.rest
    rules = replace(rest.rules, constraints=move(rest.rules.constraints))
    rest = replace(rest, wheels=move(rest.wheels), rules=rules)
    files = replace(target.files, rest=rest, others=move(target.files.others))
    request = replace(target.request, companions=move(target.request.companions))
    old = _projects_lines(target)
    outcomes = {None: "is left out", "": "loses its pin"}
    said = (f"{old[name]} {outcomes.get(new, f'becomes {new}')}" for name, new in moves.items())
    eased = chooser.for_target(replace(target, request=request, files=files))
    return _noting(eased, f"{'; '.join(said)}.", *why)


def _without_code(chooser: Chooser, code: Unbuilt, why: list[str]) -> Chooser:
    target, rest = chooser.target, chooser.target.files.rest
    rest = replace(rest, to_build=tuple(each for each in rest.to_build if each != code))
    eased = chooser.for_target(replace(target, files=replace(target.files, rest=rest)))
    return _noting(eased, f"{code} is left out.", *why)


def _noting(chooser: Chooser, what: str, *why: str) -> Chooser:
    note = Problem("pin-dropped", f"With --fix: {what}", "", "warning", why)
    target = chooser.target
    return chooser.for_target(replace(target, files=target.files.remarking(note)))

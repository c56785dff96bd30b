"""What a cure has to achieve: the code that must run, and what the doctor found amiss."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Collection, Mapping, Sequence

from gpuwizard.choose.target import Target
from gpuwizard.doctor.cure.candidates import meeting, putting_back
from gpuwizard.doctor.cure.releases import Change
from gpuwizard.doctor.cure.suspects import Fault, Owners, loading, provider_of
from gpuwizard.doctor.cure.wording import undeclared
from gpuwizard.doctor.examine import Diagnosis
from gpuwizard.judge import naming
from gpuwizard.model.environment import Raised
from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.request import Limit, Remedy, Request
from gpuwizard.model.versions import Version
from gpuwizard.probe.child import try_each
from gpuwizard.project.imports import import_lines, project_folder
from gpuwizard.project.reading import names_on_index, read_project


@dataclass(frozen=True)
class Goal:
    code: str  # what must run; it may be empty
    raised: Raised | None = None  # how it failed for the user
    findings: Sequence[Problem] = ()  # the doctor's
    whole: bool = False  # all the findings are to be cured, not only the code's failure
    folder: Path | None = None  # where the code finds the user's own modules
    pins: Mapping[str, Limit] = field(default_factory=dict)  # what the user's project states
    notes: tuple[Problem, ...] = ()
    is_project: bool = False  # each line of the code is worth mending without the others
    missing: tuple[tuple[str, str], ...] = ()  # the project's absent packages, with specifiers

    @property
    def faults(self) -> list[Problem]:
        """The findings that a cure is for. A GPU package that torch does not need is one too."""
        return [
            each
            for each in self.findings
            if each.severity == "error" or each.code == "package-fails" or is_ours(each)
        ]

    @property
    def beyond_a_cure(self) -> list[Problem]:
        """The faults that no change of packages mends, such as the driver's."""
        if not self.whole:
            return []
        faults = self.faults[1:] if self.raised else self.faults  # the code shows the first
        return [each for each in faults if not (_install(each) or is_ours(each) or _library(each))]

    def installs(self, fault: Fault | None) -> list[Remedy]:
        """Return the doctor's installs: all of them, or those that bear on the code's failure."""
        bearing = [each for each in self.faults if self.whole or (fault and explains(each, fault))]
        return list(filter(None, map(_install, bearing)))

    def repairs(self, owners: Owners) -> Change:
        """Return what --fix alone starts from: overwritten files and unmet requirements."""
        named = {each.package for each in self.findings if self.whole and is_ours(each)}
        damaged = [
            name for name in owners.distributions if name in named and owners.record(name).damaged
        ]
        unmet = owners.unmet if any(each.dependent.name in named for each in owners.unmet) else []
        needs = [(e.needs.name, str(e.needs.specifier)) for e in unmet if e.needs.name != "torch"]
        return meeting(putting_back(Change(), damaged, owners), needs)

    def code_beside(self, moved: Collection[str] = ()) -> str:
        """Return the code, and the opening of each library that a package which stays misses."""
        staying = [each for each in self.faults if self.whole and each.package not in moved]
        libraries = dict.fromkeys(filter(None, map(_library, staying)))
        return "\n".join(filter(None, [self.code, *map(loading, libraries)]))


def goal_of(diagnosis: Diagnosis, target: Target, request: Request) -> Goal:
    """Return the goal of `doctor --fix`, with --try, with --from or alone."""
    goal = Goal("", diagnosis.raised, diagnosis.findings)
    if request.code:
        return replace(goal, code=request.code, folder=Path.cwd())
    if request.from_file:
        return _of_project(goal, Path(request.from_file).expanduser(), target)
    owners = Owners(target.environment)
    lines = [diagnosis.code] if diagnosis.code else []
    for finding in goal.faults:
        name = finding.package or ""
        if name in owners.distributions and (is_ours(finding) or _library(finding)):
            lines += [f"import {top}" for top in owners.record(name).top_modules[:1]]
    return replace(goal, code="\n".join(dict.fromkeys(lines)), whole=True)


def is_ours(finding: Problem) -> bool:
    """Whether the doctor leaves this finding to a cure."""
    return bool(finding.remedy and finding.remedy.fix)


def explains(finding: Problem, fault: Fault) -> bool:
    """A wrong build may be beside the point: it does not make a name go missing."""
    lack = fault.lack
    if finding.package and finding.package != "torch":
        return finding.package in fault.callers
    if finding.code == "no-torch":
        return bool(lack and lack.module == "torch")
    about_the_gpu = re.search(r"(?i)cuda|\bhip|gpu|nvidia|xpu", fault.raised.chain[-1].headline)
    return bool(about_the_gpu and not lack and "torch" in fault.suspects)


def refuse_elsewhere(request: Request) -> Problem:
    summary = "Nothing can be tried from here, since this is about another machine."
    fix = "If it is this machine after all, add --here."
    remedy = Remedy("doctor", fix=True)
    return Problem("no-cure", summary, "" if request.snapshots else fix, remedy=remedy)


def _install(finding: Problem) -> Remedy | None:
    return finding.remedy if finding.remedy and finding.remedy.command == "install" else None


def _library(finding: Problem) -> str | None:
    return finding.file if finding.file and naming.is_nvidia_library(finding.file) else None


def _of_project(goal: Goal, path: Path, target: Target) -> Goal:
    """Return the goal that its imports work, but for those of which no package is known."""
    environment, owners = target.environment, Owners(target.environment)
    known = names_on_index(project_folder(path), target.snapshot.machine)
    pins, lines = _pins_in_force(path, target, known), import_lines(path)
    modules = sorted({line.module for line in lines})
    finding = [f"import importlib.util; assert importlib.util.find_spec({m!r})" for m in modules]
    unknown, missing = [], []
    for module, is_absent in zip(modules, try_each(environment.python, finding)):
        name = provider_of(module, owners, known)
        if is_absent and not name:
            unknown.append(module)
        elif is_absent and name and name not in owners.distributions:
            missing.append((name, str(pins[name].spec) if name in pins else ""))
    return replace(
        goal,
        code="\n".join(line.code for line in lines if line.module not in unknown),
        raised=None if goal.raised and goal.raised.module in unknown else goal.raised,
        pins=pins,
        notes=(undeclared(unknown),) if unknown else (),
        is_project=True,
        missing=tuple(missing),
    )


def _pins_in_force(path: Path, target: Target, known: Collection[str]) -> dict[str, Limit]:
    """Return the project's limits that are met, and those on `known` packages that are absent."""
    environment, pins = target.environment, {}
    with contextlib.suppress(BadInput):  # it may list no packages
        _, project = read_project(path, target.snapshot.machine, environment.kind == "conda")
        for each in project.dependencies:
            pin, found = Limit(each.releases, each.origin), environment.distributions.get(each.name)
            if pin.admits(Version.parse(found.version)) if found else each.name in known:
                pins[each.name] = pin
    return pins

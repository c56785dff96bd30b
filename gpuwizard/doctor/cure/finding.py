"""From what the doctor found to a cure, and from the cure to the installed packages."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Iterator, NamedTuple, Sequence

from packaging.specifiers import SpecifierSet

from gpuwizard.choose.chooser import Chooser, resolve
from gpuwizard.choose.target import Target
from gpuwizard.doctor.cure import wording
from gpuwizard.doctor.cure.candidates import Move, candidates, meeting
from gpuwizard.doctor.cure.goal import Goal, explains
from gpuwizard.doctor.cure.releases import Change, Releases, can_be_read_from_files
from gpuwizard.doctor.cure.search import Search, Trial, fail_alike
from gpuwizard.doctor.cure.suspects import Fault, fault_of, first_line, is_same_failure
from gpuwizard.doctor.cure.trials import Effects, Trials, scratch_bench
from gpuwizard.install import carry_out
from gpuwizard.install.carry_out import install_set, resolve_set
from gpuwizard.model.environment import Environment, Raised
from gpuwizard.model.job import Job
from gpuwizard.model.plan import PackageChange, Plan
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Limit, Remedy
from gpuwizard.model.versions import Version
from gpuwizard.smoke.report import SmokeReport

_MISTYPED = ("SyntaxError", "IndentationError", "NameError")


@dataclass(frozen=True)
class Cure:
    plan: Plan  # resolved
    summary: str
    code: str  # what must run afterwards
    tried: bool
    effects: Effects = Effects()
    chooser: Chooser | None = None  # for a plan of torch or its companions

    @property
    def packages(self) -> tuple[PackageChange, ...]:
        return self.plan.resolution.changes if self.plan.resolution else ()

    @property
    def breaks(self) -> list[Problem]:
        """What worked and would no longer. Such a cure is never taken under --yes."""
        planned = [note for note in self.plan.all_notes if note.code == "breaks-package"]
        return wording.breaks(self.effects) or planned


@dataclass(frozen=True)
class Inquiry:
    """What came of looking for a cure."""

    goal: Goal
    cause: Problem | None = None  # None if the doctor's own findings say it
    cure: Cure | None = None
    notes: tuple[Problem, ...] = ()  # why there is no cure, or what to know about it
    trials: tuple[Trial, ...] = ()
    candidates: tuple[str, ...] = ()  # of a dry run

    @property
    def findings(self) -> list[Problem]:
        """The doctor's findings, with what the trials have added to them."""
        if not self.cause:
            return list(dict.fromkeys([*self.goal.findings, *self.notes]))
        others = [each for each in self.goal.findings if each.code != self.cause.code]
        cause = replace(self.cause, remedy=Remedy("doctor", fix=True) if self.cure else None)
        return [cause, *others, *self.notes]

    @property
    def is_healthy(self) -> bool:
        """Whether there was nothing to cure."""
        if self.cure or any(each.severity == "error" for each in self.notes):
            return False
        return not (self.goal.faults if self.goal.whole else self.goal.raised)

    @property
    def mended(self) -> list[Problem]:
        """What the cure is for."""
        if self.cause:
            return [self.cause]
        return [each for each in self.goal.faults if each not in self.notes]

    @property
    def log(self) -> list[str]:
        return [wording.tried(trial) for trial in self.trials]

    def to_json(self, changed: bool = False) -> dict[str, Any]:
        document: dict[str, Any] = {"cure": None, "trials": [], "candidates": [*self.candidates]}
        if self.cure:
            packages = [package.to_json() for package in self.cure.packages]
            document["cure"] = {"packages": packages, "tried": self.cure.tried, "changed": changed}
        for trial in self.trials:
            error = trial.raised and first_line(trial.raised)
            document["trials"].append({"change": str(trial.change), "error": error})
        return document


@dataclass(frozen=True)
class Cured:
    summary: str
    packages: tuple[str, ...]  # those that changed
    smoke: SmokeReport | None = None


class _Install(NamedTuple):
    """What `install` would do about torch and its companions."""

    chooser: Chooser
    plan: Plan


def find_cure(target: Target, goal: Goal, job: Job) -> Inquiry:
    """Try candidates until the goal is met. The environment is not changed."""
    carry_out.refuse_if_protected(target)
    releases = Releases(target, job)
    with scratch_bench(job, goal.folder) as bench:
        trials = Trials(releases, bench)
        search = Search(releases, trials, goal.pins, job)
        try:
            inquiry = _Finder(target, goal, releases, trials, search, job).inquire()
        finally:
            trials.drop_downloads(but=search.best.trial.change if search.best else Change())
    return replace(inquiry, trials=tuple(search.tried))


def list_candidates(target: Target, goal: Goal, job: Job) -> Inquiry:
    """Say what would be tried, and plan the first of that. No other release is fetched or run."""
    releases = Releases(target, job)
    owners, start = releases.installed, goal.repairs(releases.installed)
    fault = fault_of(goal.raised, goal.code, owners, goal.pins) if goal.raised else None
    listed, change, chooser, plan = [], None, None, None
    if remedies := goal.installs(fault):
        chooser, plan = _planned(target, remedies)
        listed += [f"install {each.name} {each.version}" for each in plan.packages]
        releases.base = plan
    if start != Change():
        listed.append(wording.repairs(start))
        change = releases.resolved(start)
    for thorough in (False, True) if fault else ():
        assert fault
        for each in candidates(fault, start, owners, releases, goal.pins, thorough):
            listed.append(each.description)
            if change or plan:
                continue
            if isinstance(each, Move):
                change = releases.moving(start, each.wheels[each.guesses[0]])
            else:
                change = releases.resolved(each.change)
    cure = None
    if change or plan:
        plan = _resolved(target, releases, change or Change(), chooser, job)
        cure = Cure(plan, "", goal.code, tried=False)
    cause = wording.cause(fault, owners) if fault else None
    return Inquiry(goal, cause, cure, candidates=tuple(dict.fromkeys(listed)))


def install_cure(target: Target, inquiry: Inquiry, job: Job) -> Cured:
    """Install the cure and run the code again. If it still fails, the install is taken back."""
    cure = inquiry.cure
    assert cure

    def check(after: Environment) -> None:
        job.step("Running the code again, in the real environment")
        with scratch_bench(job, inquiry.goal.folder) as bench:
            raised = bench.run(after.python, cure.code) if cure.code else None
            imports = [f"import {module}" for module in cure.effects.working]
            failing = bench.failing(after.python, imports)
        if failure := raised or next(iter(failing.values()), None):
            raise Failure(wording.taken_back(failure))

    summary = wording.installed(cure.packages, cure.code)
    if cure.chooser:
        outcome = carry_out.install(cure.chooser, cure.plan, job, check=check)
        return Cured(summary, outcome.changed_packages, outcome.smoke)
    return Cured(summary, install_set(target, cure.plan, job, check).changed_packages)


@dataclass
class _Finder:
    """Decides what the search starts from, and when torch has to move."""

    target: Target
    goal: Goal
    releases: Releases
    trials: Trials
    search: Search
    job: Job

    def inquire(self) -> Inquiry:
        goal, notes = self.goal, self.goal.notes
        told = self._fault(goal.raised) if goal.raised else None
        if goal.is_project and not goal.installs(told):
            return self._for_project(told)
        failing = self._failure()
        raised = failing.raised
        if goal.raised and not goal.whole and not (raised and is_same_failure(raised, goal.raised)):
            return Inquiry(goal, notes=(*notes, wording.not_reproduced(raised)))
        fault = self._fault(raised) if raised else None
        remedies, repairs = goal.installs(fault), goal.repairs(self.releases.installed)
        if not (raised or remedies or repairs != Change()):
            return Inquiry(goal, notes=notes)
        loaded = self.search.with_library_loaded(failing)
        if raised and not loaded.raised and not goal.whole:
            return Inquiry(goal, notes=(*notes, *wording.first_lines(loaded.code, failing.code)))
        return self._for_code(failing, fault, remedies, repairs)

    def _for_code(
        self, failing: Trial, fault: Fault | None, remedies: list[Remedy], repairs: Change
    ) -> Inquiry:
        """Search from the doctor's installs and the repairs, and at last with another torch."""
        goal, notes = self.goal, self.goal.notes
        if repairs.asked and not self.releases.resolved(repairs):
            self.job.emit(wording.left_unmet(repairs))
            repairs = replace(repairs, asked={})
        cures = (self._cure(failing, repairs, each) for each in self._installs(remedies))
        cure = next(filter(None, cures), None)
        cure = cure or self._with_another_torch(failing, repairs, failing.code, remedies)
        cause = None if goal.whole or remedies else self._cause(fault)
        if not cure:
            return Inquiry(goal, cause, notes=(*notes, self._why_not(fault)))
        notes += (*self._remarks(cure), *wording.first_lines(cure.code, goal.code))
        notes += tuple(goal.beyond_a_cure)
        if not cure.chooser:  # an install of torch was refused, and the rest is cured all the same
            refused = [each for each in remedies if not each.companions]
            notes += tuple(each for each in goal.faults if each.remedy in refused)
        return Inquiry(goal, cause, cure, notes)

    def _for_project(self, first_fault: Fault | None) -> Inquiry:
        """Add its missing packages at once, and then mend as many of its imports as can be."""
        goal = self.goal
        start = self.releases.resolved(meeting(Change(), goal.missing)) if goal.missing else None
        reached, left = self.search.run_in_turn(start or Change(), goal.code.splitlines())
        cure = None
        for failing in left:
            alike = [each.code for each in left if fail_alike(each, failing)]
            code = "\n".join([reached.trial.code, *alike])
            cure = cure or self._with_another_torch(failing, reached.trial.change, code)
        if not cure:
            self.search.best = reached
            cure = self._best_cure(None)
        unmended = [each for each in left if not (cure and each.code in cure.code)]
        notes = (*goal.notes, *map(wording.left_failing, unmended))
        if not cure:
            return Inquiry(goal, notes=(*notes, self._why_not(None)) if left else notes)
        if any(fail_alike(each, Trial(Change(), "", goal.raised)) for each in unmended):
            first_fault = None
        in_general = Problem("project-imports", "The project's imports fail.")
        cause = self._cause(first_fault) or in_general
        return Inquiry(goal, cause, cure, (*self._remarks(cure), *notes))

    def _failure(self) -> Trial:
        """Run the code as the trials will. Only the user's own call knew who lacks a keyword."""
        code, told, raised = self.goal.code_beside(), self.goal.raised, None
        if code:
            self.job.emit(wording.repeating(code))
            self.job.step("Repeating the failure")
            raised = self.trials.run(Change(), code)
        if raised and told and raised.name == told.name and not raised.module:
            raised = replace(raised, owner=told.owner, holder=told.holder)
        return Trial(Change(), code, raised)

    def _installs(self, remedies: list[Remedy]) -> list[_Install | None]:
        """Return the doctor's installs to start from. One that takes torch along is last."""
        of_torch = [each for each in remedies if not each.companions]
        whole = self._planned(remedies)
        if of_torch == remedies or (whole and not whole.plan.torch):
            return [whole]
        fewer = self._planned(of_torch)
        return [fewer, whole] if whole else [fewer]

    def _planned(self, remedies: list[Remedy]) -> _Install | None:
        try:
            return _planned(self.target, remedies) if remedies else None
        except Failure as failure:
            self.releases.refusals["the doctor's install"] = failure.problem.summary.rstrip(".")
            return None

    def _cure(self, failing: Trial, repairs: Change, install: _Install | None) -> Cure | None:
        """Search from `install`. One that cannot be tried joins the result untried."""
        code, raised = failing.code, failing.raised
        if install:
            code = self.goal.code_beside([package.name for package in install.plan.packages])
        if install and raised and self._can_try(install.plan):
            self.releases.base = install.plan
            self._search_from(repairs, code)
            return self._best_cure(install.chooser)
        if install and raised and (self.search.tried or self._is_torchs(raised)):
            code = ""  # only the new torch can mend it
        if repairs == Change():
            self.search.run(failing if code == failing.code else Trial(repairs, code))
        else:
            self._search_from(repairs, code)
        if not (install and self.search.best):
            return self._best_cure(None)
        self.releases.base = install.plan
        return self._best_cure(install.chooser, was_tried=False)

    def _with_another_torch(
        self, failing: Trial, start: Change, code: str, remedies: Sequence[Remedy] = ()
    ) -> Cure | None:
        """Return the cure by the nearest torch that brings what `failing` lacks, if any."""
        remedy = self._torch_with_the_name(self._fault(failing.raised)) if failing.raised else None
        install = self._planned([*remedies, remedy]) if remedy else None
        if not install:
            return None
        base, self.releases.base = self.releases.base, install.plan
        self.search.best = None
        if all(package.is_wheel for package in install.plan.packages):
            self._search_from(replace(start, wheels={}), code)
        else:
            self.search.run(Trial(start, code, ran=False))
        cure = self._best_cure(install.chooser)
        self.releases.base = base
        return cure

    def _search_from(self, start: Change, code: str) -> None:
        change = self.releases.resolved(start)
        if change and self.trials.is_too_large(change):
            self.search.run(Trial(change, code, ran=False))
        elif change:
            self.search.run(self.search.with_library_loaded(self.search.trial(change, code)))

    def _best_cure(self, chooser: Chooser | None, was_tried: bool = True) -> Cure | None:
        """Plan the search's best change. `chooser` has made the plan that it started from."""
        best = self.search.best
        if not best or not (chooser or best.trial.change.size):
            self.search.best = None
            return None
        trial = best.trial
        plan = _resolved(self.target, self.releases, trial.change, chooser, self.job)
        was_tried = was_tried and trial.ran
        cure = Cure(plan, "", trial.code or self.goal.code, was_tried, best.effects, chooser)
        if not cure.packages:
            return None
        summary = wording.mended(cure.packages, best if was_tried else None, trial.code)
        return replace(cure, summary=summary)

    def _fault(self, raised: Raised) -> Fault:
        stated = {*self.goal.pins, *dict(self.goal.missing)}
        return fault_of(raised, self.goal.code, self.releases.installed, stated)

    def _cause(self, fault: Fault | None) -> Problem | None:
        mends = self.search.best.trial.mends if self.search.best else ()
        return wording.cause(fault, self.releases.installed, mends) if fault else None

    def _remarks(self, cure: Cure) -> tuple[Problem, ...]:
        moved = wording.moved_pins(cure.packages, self.goal.pins)
        return (*cure.breaks, *moved, *self._passed_over(cure.packages))

    def _is_torchs(self, raised: Raised) -> bool:
        fault = self._fault(raised)
        is_explained = any(explains(finding, fault) for finding in self.goal.faults)
        is_in_torch = "torch" in (fault.provider, *fault.callers[:1])
        return is_explained or is_in_torch or bool(fault.library)

    def _can_try(self, plan: Plan) -> bool:
        """Whether it comes as wheels that are small enough."""
        if not all(package.is_wheel for package in plan.packages):
            return False
        resolution = resolve_set(self.target, plan, self.job).resolution
        wheels = {each.name: each for each in resolution.wheels} if resolution else {}
        return bool(wheels) and not self.trials.is_too_large(Change(wheels=wheels))

    def _torch_with_the_name(self, fault: Fault) -> Remedy | None:
        """Return the step to the nearest release with the missing name, where that moves torch."""
        releases, owners, name = self.releases, self.releases.installed, fault.provider
        if not (fault.lack and name in owners.distributions and name in releases.tied_to_torch):
            return None
        if not can_be_read_from_files(fault.lack, name, owners):
            return None
        # Naming the packages that limit torch lets them move along.
        demands = self.target.snapshot.installed.requires_torch
        along = tuple(other for other in demands if demands[other] and other != name)
        for newer in (True, False):
            wheels = releases.away_from(name, Version(owners.distributions[name].version), newer)
            place = releases.first_with(fault.lack, wheels)
            if place is None:
                continue
            exact = f"=={wheels[place].version.release}"
            if name == "torch":
                return Remedy(torch=Limit(SpecifierSet(exact)), companions=along)
            return Remedy(companions=(name + exact, *along))
        return None

    def _passed_over(self, changes: Sequence[PackageChange]) -> Iterator[Problem]:
        """Name the releases without a wheel that are nearer than those which the cure takes."""
        for change in changes:
            ends = Version.parse(change.was or ""), Version.parse(change.version or "")
            if ends[0] and ends[1]:
                low, high = sorted([ends[0], ends[1]])
                unbuilt = self.releases.without_wheels.get(change.name, [])
                if between := [each for each in unbuilt if low < each < high]:
                    yield wording.passed_over(change.name, between)

    def _why_not(self, fault: Fault | None) -> Problem:
        search = self.search
        if fault and not fault.callers and fault.raised.kind in _MISTYPED:
            return wording.mistyped_code(fault.raised)
        failed = wording.no_cure(search.tried, self.releases.refusals, search.stopped_early)
        unbuilt = self.releases.without_wheels.items()
        passed_over = (wording.passed_over(*each).summary for each in unbuilt if each[1])
        failed = replace(failed, evidence=(*failed.evidence, *passed_over))
        lack = fault.lack if fault else None
        if not (fault and lack and lack.module) or set(fault.callers) - {fault.provider}:
            return failed
        if not fault.provider and not lack.name:
            return wording.undeclared([lack.module])
        if self._is_typing_mistake(fault, lack):
            return wording.typing_mistake(lack, str(fault.provider), failed)
        return failed

    def _is_typing_mistake(self, fault: Fault, lack: Raised) -> bool:
        """Tell whether the user's own code asks for a name that no release was seen to have."""
        if fault.callers and fault.raised.frames[-1].function != "__getattr__":
            return False
        if self.search.got_further or (lack.name or lack.module) in self.releases.names_seen:
            return False
        was_searched = bool(self.search.tried) or fault.provider == "torch"
        return was_searched and fault.provider in self.releases.installed.distributions


def _planned(target: Target, remedies: Sequence[Remedy]) -> _Install:
    """Return what `install` would do for these steps. Raises Failure where it would refuse."""
    request = replace(target.request, from_file=None)
    for remedy in reversed(remedies):
        request = remedy.applied_to(request)
    chooser = Chooser(replace(target, request=request))
    choice = chooser.choice()
    if choice.refusal:
        raise Failure(choice.refusal)
    assert choice.selected
    return _Install(chooser, chooser.plan(choice.selected))


def _resolved(
    target: Target, releases: Releases, change: Change, chooser: Chooser | None, job: Job
) -> Plan:
    plan = releases.plan_for(change, change.pins)
    return resolve(chooser, plan, job) if chooser else resolve_set(target, plan, job)

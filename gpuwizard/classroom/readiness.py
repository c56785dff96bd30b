"""Where each machine of a class stands: ready, or held up by one cause, with its fix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from gpuwizard.choose.target import Target
from gpuwizard.classroom.hand_ins import HandIn
from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.judge import facts
from gpuwizard.judge.advice import with_driver_step
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.ranking import is_asked_for
from gpuwizard.judge.requires import by_name
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import NextStep, Remedy, Request, admits
from gpuwizard.model.snapshot import Machine, Snapshot
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.installed import BEARS_ON_TORCH
from gpuwizard.smoke.report import last_result

Status = Literal["ready", "not ready", "unknown", "unreadable", "missing"]


@dataclass(frozen=True)
class Readiness:
    status: Status
    problem: Problem | None = None  # its evidence is never shown: that quotes what was pasted
    step: NextStep | None = None  # its remedy, under the course's options
    test: Literal["passed", "failed", "not tested", ""] = ""


def to_hand_in(target: Target) -> Snapshot:
    """Return this machine, with its last test and the packages that the course asks for."""
    found, distributions = target.judged_snapshot, target.environment.distributions
    asked = by_name(target.request.companions)
    packages = {name: distributions[name].version for name in asked if name in distributions}
    installed = replace(
        found.installed,
        packages={**packages, **(found.installed.packages or {})},
        absent=tuple(name for name in asked if name not in distributions) or None,
    )
    smoke = last_result(target.environment, target.snapshot)
    return replace(found, installed=installed, smoke=smoke)


def readiness_of(hand_in: HandIn, course: Request) -> Readiness:
    """Judge a hand-in by what the `course` asks for: a release, companions, a GPU."""
    snapshot = hand_in.content
    if not isinstance(snapshot, Snapshot):
        return Readiness("unreadable" if snapshot else "missing", snapshot)
    ready = Readiness("ready", test="not tested")
    if snapshot.smoke:
        ready = replace(ready, test="passed" if snapshot.smoke.ok else "failed")
    findings = diagnose(snapshot, course.require_gpu)
    problems = [finding for finding in findings if finding.severity == "error"]
    if hand_in.kind == "paste" and problems and problems[0].is_guess:
        problems = [Problem("unsettled", "The pasted text shows a failure, but not its cause.")]
    problems += _unmet(snapshot, course, is_whole=hand_in.kind == "snapshot")
    if snapshot.smoke and not snapshot.smoke.ok:
        summary = f"torch failed its test. {snapshot.smoke.summary}"
        problems.append(Problem("smoke-failed", summary, "Test it again.", remedy=Remedy()))
    if not snapshot.smoke:  # a run settles what the files leave open
        problems += [finding for finding in findings if finding.code == "unsettled"]
        problems += _doubts(snapshot)
    if not problems:
        return ready
    problem = min(problems, key=lambda each: each.code == "unsettled")
    problem = _for_the_course(problem, snapshot.machine, course)
    step = NextStep.of(problem.remedy, course) if problem.remedy else None
    return Readiness(
        "unknown" if problem.code == "unsettled" else "not ready", problem, step, ready.test
    )


def _unmet(snapshot: Snapshot, course: Request, is_whole: bool) -> list[Problem]:
    """Say what the course asks for and the machine lacks. A paste shows only some packages."""
    build, installed = facts.installed_build(snapshot), snapshot.installed
    problems = []
    if build and course.torch and not (build.torch and is_asked_for(build, course)):
        summary = f"It has {build}, and torch{course.torch.spec} is asked for."
        problems.append(
            Problem("wrong-release" if build.torch else "unsettled", summary, remedy=Remedy())
        )
    for name, requirement in by_name(course.companions).items() if build else ():
        if installed.has(name) and admits(requirement.specifier, installed.version(name)):
            continue
        would_show = is_whole and (
            BEARS_ON_TORCH.fullmatch(name) or name in (installed.absent or ())
        )
        problem = Problem(
            "companion-missing", f"It lacks {requirement}.", "Install what is missing."
        )
        if not (would_show or installed.has(name)):
            problem = Problem("unsettled", f"The hand-in does not show whether it has {name}.")
        problems.append(replace(problem, remedy=Remedy()))
    return problems


def _doubts(snapshot: Snapshot) -> list[Problem]:
    """Only a build that was seen or judged to run makes a machine ready."""
    build = facts.installed_build(snapshot)
    if not build:
        return [Problem("unsettled", "The hand-in does not say which torch the machine has.")]
    judgement = judge_build(build, snapshot.machine)
    reason = judgement.reasons[0]
    if snapshot.evidence.device or judgement.verdict == "runs" or reason.code == "no-gpu":
        return []
    return [Problem("unsettled", reason.summary, "Test it.", remedy=Remedy())]


def _for_the_course(problem: Problem, machine: Machine, course: Request) -> Problem:
    """Aim the fix at the course's release. The doctor's is the nearest build of any release."""
    if not (course.torch and problem.remedy and problem.remedy.command == "install"):
        return problem
    asked, remedy = f"torch{course.torch.spec}", replace(problem.remedy, torch=None, variant=None)
    builds = [
        it for it in facts.known_builds(replace(machine, python=None)) if is_asked_for(it, course)
    ]
    fitting = [it for it in builds if judge_build(it, machine).verdict in ("runs", "unknown")]
    pythons = {python for it in fitting for python in facts.known_pythons(it.release, machine)}
    if pythons and machine.python and machine.python.series not in pythons:
        fix = (
            f"{asked} needs Python {min(pythons)} to {max(pythons)}. Install one, and work in that."
        )
        return Problem(
            "no-matching-wheel", f"There is no {asked} for Python {machine.python}.", fix
        )
    if fitting or not builds:
        return replace(
            problem, fix=f"Install the build of {asked} that fits this machine.", remedy=remedy
        )
    updated = replace(machine, driver=None, driver_cuda=Version("99.0"))
    cudas = [it.cuda for it in builds if it.cuda and judge_build(it, updated).verdict == "runs"]
    if not cudas:
        fix = "The course needs another machine for it, or another release of torch."
        return Problem("unserved", f"No build of {asked} can use your GPU.", fix)
    summary = f"Your NVIDIA driver is too old for {asked}."
    problem = Problem("driver-too-old", summary, "Update the driver.")
    return replace(with_driver_step(problem, machine, min(cudas)), remedy=None)

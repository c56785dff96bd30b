"""Judging the files that an install brings, if possible while it can still be called off."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Iterator, Sequence

from gpuwizard.backend.protocol import Staged
from gpuwizard.choose.chooser import is_of_interest
from gpuwizard.judge import known_packages
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.requires import name_in
from gpuwizard.model.build import COMPANIONS, Build
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.plan import PackageChange, Plan
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.probe.stack import judge_stack


class Inspection:
    """Of one install. Make it before anything has changed."""

    def __init__(self, plan: Plan, before: Environment, job: Job) -> None:
        self.plan, self.job = plan, job
        moving = (package.name for package in plan.packages)
        lines = (*plan.request.companions, *plan.extras, *plan.afterwards)  # some are conda's
        self.asked = set(map(name_in, lines))
        self.asked |= {name for name in moving if name in ("torch", *COMPANIONS)}
        earlier = judge_stack(before, plan.machine)
        self._failed_before = {each.name for each in earlier if each.verdict == "fails"}
        self._judged: list[Judgement] | None = None

    def approve(self, staged: Staged) -> None:
        """Raises Failure if something that was asked for would not run."""
        if staged.torch:
            self.check_torch(staged.torch)
        self.job.step("Checking the new files")
        machine = self.plan.machine
        self._judged = judge_stack(staged.environment, machine, staged.folders, staged.removed)
        self._refuse(self._judged, "Nothing was changed.", "To install it anyway, add --force.")

    def concluded(self, plan: Plan, after: Environment) -> Plan:
        """The `plan` that was carried out, with the verdicts of the files and what they warn of."""
        assert plan.resolution
        judged = self._judged
        if judged is None or plan.afterwards:
            judged = judge_stack(after, plan.machine)
            self._refuse(judged, "It is installed: its files could not be seen beforehand.")
        by_name = {each.name: each for each in judged}
        changes = tuple(_with_verdict(c, by_name.get(c.name)) for c in plan.resolution.changes)
        told = {note.summary for note in plan.all_notes}
        notes = [note for note in self._notes(judged, changes) if note.summary not in told]
        for note in notes:
            self.job.emit(note)
        whole = replace(plan.resolution, changes=changes, notes=(*plan.resolution.notes, *notes))
        return replace(plan, resolution=whole)

    def check_torch(self, arrived: Build | None) -> None:
        chosen = self.plan.build
        if not arrived or (arrived.torch, arrived.variant) != (chosen.torch, chosen.variant):
            summary = f"{chosen} was chosen, but {arrived or 'no torch'} arrived."
            fix = "Check the installer's own settings for another source of torch."
            raise Failure(Problem("wrong-build", summary, fix))
        judgement = judge_build(arrived, self.plan.machine)
        if judgement.verdict == "fails" and not self.plan.request.force:
            fix = "Choose another build, or add --force."
            raise Failure(replace(judgement.reasons[0], fix=fix))

    def _refuse(self, judged: Iterable[Judgement], state: str, way_out: str = "") -> None:
        failing = [each for each in judged if each.name in self.asked and each.verdict == "fails"]
        if failing and not self.plan.request.force:
            first, *others = (each.reasons[0] for each in failing)
            evidence = (*first.evidence, *(other.summary for other in others), state)
            fix, remedy = first.fix, first.remedy
            if remedy and first.package in remedy.companions:  # which is what has just been done
                fix = f"No release of {first.package} is known to fit. Choose another torch."
                remedy = None
            elif remedy and not remedy.companions:  # only adding a package can help this install
                remedy = None
            fix = f"{fix} {way_out}".strip()
            raise Failure(replace(first, fix=fix, evidence=evidence, remedy=remedy))

    def _notes(
        self, judged: Iterable[Judgement], changes: Sequence[PackageChange]
    ) -> Iterator[Problem]:
        new = {change.name for change in changes}
        for each in judged:
            for reason in each.reasons:
                if reason.code == "import-order" and each.name in self.asked:
                    yield replace(reason, summary=f"{each}: {reason.summary}")
            if each.name == "torch" or each.is_fine or each.verdict == "unknown":
                continue
            warning = replace(each.reasons[0], severity="warning")
            if each.name in new or each.name in self.asked:
                yield warning
            elif self._is_broken_without_warning(each):
                summary = f"This install breaks {each}."
                evidence = (warning.summary, *warning.evidence)
                yield replace(warning, code="breaks-extension", summary=summary, evidence=evidence)
        yield from self._not_checked(changes)

    def _is_broken_without_warning(self, package: Judgement) -> bool:
        if package.verdict != "fails" or package.name in self._failed_before:
            return False
        foreseen = (note.package for note in self.plan.notes if note.code == "breaks-extension")
        return package.name not in foreseen

    def _not_checked(self, changes: Iterable[PackageChange]) -> Iterator[Problem]:
        unknown = [each for each in changes if each.verdict == "unknown"]
        if unknown := [each for each in unknown if is_of_interest(each.name, self.plan)]:
            summary = f"Not checked: whether {', '.join(map(str, unknown))} will run."
            why = tuple(each.reasons[0].summary for each in unknown if each.reasons)
            yield Problem("not-checked", summary, "", "note", why)


def _with_verdict(change: PackageChange, judged: Judgement | None) -> PackageChange:
    """The files win over the table, except where they are silent on what it knows."""
    if change.name == "torch" or not change.version:
        return change
    if judged:
        return replace(change, verdict=judged.verdict, reasons=judged.reasons)
    if known_packages.known(change.name).caveat:
        return change
    return replace(change, verdict=None, reasons=())

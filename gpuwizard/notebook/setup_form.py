"""The form of `%gpu_setup`: it turns the controls' selection into a proposal with a button."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from gpuwizard.choose.target import Target
from gpuwizard.install.carry_out import ensure, install
from gpuwizard.model.build import Build
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Remedy
from gpuwizard.notebook import jobs, views
from gpuwizard.notebook import proposal as proposing
from gpuwizard.notebook.controls import Controls
from gpuwizard.notebook.form import TRY_AGAIN, Form
from gpuwizard.notebook.frontend import FrontEnd
from gpuwizard.notebook.jobs import Action, Button, Done, Screen, Task
from gpuwizard.notebook.proposal import CURE, ChooserFor, Proposal, Resolving, Selection
from gpuwizard.system.process import show
from gpuwizard.system.threads import unless_cancelled

_READ_FIRST = "Nothing was installed: a warning came up after your click. Click again if you agree."


class SetupForm(Form):
    def __init__(self, front: FrontEnd, selection: Selection, chooser_for: ChooserFor) -> None:
        self._chooser_for, target = chooser_for, chooser_for(selection.whole).target
        if target.files.wants_guard and target.request.guard is None:  # the click is the consent
            selection = replace(selection, request=replace(selection.request, guard=True))
        self._options = controls = Controls(selection, self._selection_changed)
        self._proposal: Proposal | None = None
        self._resolving: Resolving | None = None  # for its plan
        self._builds: dict[str, Build] = {}  # by the label of the button that installs it
        self._read: list[Problem] = []  # the warnings that were shown at the last click
        self._is_outdated = True  # the selection has changed since the last proposal
        finding = _finding(target)
        line = f"%gpu_setup {show([*target.asked.words(), '--menu'])}"
        below = [controls.questions, controls.options]
        super().__init__(front, finding, _finding, line, beside=[controls.unfold], below=below)
        self.later(self._propose)

    def look_again(self) -> None:
        self._chooser_for, self._is_outdated = proposing.choosers(self.front.kernel()), True
        self._propose()

    def _selection_changed(self, picked: Build | None) -> None:
        """A picked build is on the button at once. A click waits its turn behind the proposal."""
        self.notice, self.last_job, self._is_outdated = "", None, True
        if picked:
            headline = views.message("next", f"Looking at {picked}…", "This takes a moment.")
            button = Action(self._label(picked), lambda: None)
            self.show(Screen(headline, buttons=(button,), target=self.question.target))
        self.later(self._propose)

    def _label(self, build: Build) -> str:
        label = f"Install {build}"
        self._builds[label] = build
        return label

    # From the selection to a screen

    def _propose(self) -> None:
        """Answer only the latest selection, however fast the user clicks."""
        controls = self._options
        time.sleep(max(0, controls.still_until - time.monotonic()))
        while self._is_outdated:
            self._is_outdated, self._proposal = False, None
            proposal = proposing.propose(
                self._chooser_for, controls.selection, controls.unfold.value
            )
            if not self._is_outdated:
                self._resolve(proposal)

    def _resolve(self, proposal: Proposal) -> None:
        """Show the proposal now, and again when the resolver has filled in its plan."""
        resolving, chooser, plan = self._resolving, proposal.chooser, proposal.plan
        if resolving and (resolving.chooser, resolving.plan) != (chooser, plan):
            resolving.job.cancel.set()
            resolving = None
        if plan and not resolving:
            resolving = Resolving(chooser, plan)
        self._resolving = resolving
        if not (resolving and resolving.answer.done()):
            self.show(self._screen(proposal))

        def fill_in() -> None:
            if resolving and resolving is self._resolving and not self._is_outdated:
                self.show(self._screen(resolving.filling_in(proposal)))

        if resolving and self.front.draws_from_threads and not resolving.answer.done():
            resolving.answer.add_done_callback(lambda _: self.later(fill_in))
        else:
            fill_in()

    def _screen(self, proposal: Proposal) -> Screen:
        self._proposal = proposal
        self._options.draw(proposal)
        return proposing.screen(proposal, tuple(self._buttons_for(proposal)))

    def _buttons_for(self, proposal: Proposal) -> list[Button]:
        plan, target = proposal.plan, proposal.chooser.target
        if plan and self._resolving and not target.preview:
            label = self._label(plan.build) if plan.torch else "Install"
            doing = f"Installing {plan.build}" if plan.torch else "Installing the packages"
            run = partial(self._install, proposal, self._resolving)
            return [Task(label, doing, run, target, restarts=jobs.is_ours(target))]
        if proposal.only_writes:
            return [Task("Write it", "Writing the choice", partial(_keep, proposal), target)]
        if proposal.only_pins and not proposal.faults:
            return [Task("Protect this torch", "Pinning torch", partial(_keep, proposal), target)]
        way_out = self._way_out(proposal)
        buttons: list[Button] = [way_out] if way_out else []
        if proposal.failed_its_test and jobs.way_back(target):
            buttons.append(jobs.undo_task(target))
        return buttons

    def _way_out(self, proposal: Proposal) -> Button | None:
        """Return the button for a refusal or a fault, where one can help."""
        problem = proposal.refusal or next(iter(proposal.faults), None)
        remedy = problem.remedy if problem else None
        if remedy and remedy.command == "install":
            return Action(_label_of(remedy), partial(self._options.follow, remedy))
        if not problem or proposal.chooser.target.preview:
            return None
        if proposal.refusal:
            never_runs = proposal.offer and proposal.offer.verdict == "fails"
            return None if remedy or never_runs else Action(TRY_AGAIN, self.look_again)
        return self._find_a_fix(proposal, remedy or (CURE if proposal.failed_its_test else None))

    def _find_a_fix(self, proposal: Proposal, remedy: Remedy | None) -> Task | None:
        """It is for the project and the environment that the controls name."""
        front = replace(self.front, face=proposal.selection.face)
        return proposing.fix_task(front, remedy) if remedy and remedy.fix else None

    # Clicks

    def clicked(self, label: str) -> None:
        self._read = self._proposal.warnings if self._proposal else []
        super().clicked(label)

    def serve(self, label: str) -> None:
        """A button installs the build that it named, though another was picked a moment before."""
        self._propose()
        build, offer = self._builds.get(label), self._proposal and self._proposal.offer
        if build and offer and label != f"Install {offer.build}" and not self.job:
            self._options.pick(build)
            self._propose()
        super().serve(label)

    def _install(self, shown: Proposal, resolving: Resolving, job: Job) -> Done | Screen:
        """The click may come before the plan has filled in. Then a new warning stops it."""
        job.step("Working out what else changes")
        plan = unless_cancelled(resolving.answer.result, job)
        filled = replace(shown, plan=plan)
        if any(warning not in self._read for warning in filled.warnings):
            self.notice = _READ_FIRST
            return self._screen(filled)
        done = proposing.installed(shown.chooser.target, install(resolving.chooser, plan, job))
        findings = done.test.findings if done.test else ()
        cures = (each.remedy for each in findings if each.remedy and each.remedy.fix)
        return replace(done, cure=self._find_a_fix(shown, next(cures, None) if done.ok else CURE))


def _label_of(remedy: Remedy) -> str:
    if remedy.new_env:
        return "Use a new environment"
    if remedy.nightly:
        return "Use a nightly build"
    return "Look on the GPU maker's server" if remedy.index else "Show one that works"


def _finding(target: Target) -> Screen:
    return Screen(views.message("next", "Finding the builds that run here…"), target=target)


def _keep(proposal: Proposal, job: Job) -> Done:
    return proposing.installed(proposal.chooser.target, ensure(proposal.chooser, job))

"""What `%gpu_setup` proposes for the state of its controls, and in which words."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from html import escape
from typing import Callable, Sequence

from gpuwizard.choose.chooser import Chooser, resolve
from gpuwizard.choose.target import Target, completed, look
from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.doctor.examine import Diagnosis, doctor
from gpuwizard.install import guard
from gpuwizard.install.carry_out import Outcome, change_lines, download_size, refuse_if_protected
from gpuwizard.model.environment import Kernel
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Choice, Offer, PackageChange, Plan
from gpuwizard.model.problem import Failure, Problem, redact
from gpuwizard.model.request import Remedy, Request
from gpuwizard.notebook import jobs, views
from gpuwizard.notebook.frontend import FrontEnd, View
from gpuwizard.notebook.jobs import Done, Screen, Task
from gpuwizard.smoke.report import last_findings, last_result
from gpuwizard.system.process import show
from gpuwizard.system.threads import start
from gpuwizard.terminal.face import Face, harmless
from gpuwizard.terminal.text import VERDICTS

ChooserFor = Callable[[Request], Chooser]
CURE = Remedy("doctor", fix=True, torch_alone=True)  # for a torch that failed its test
CONTROLS = {  # the label of each option's control
    "--torch": "Release",
    "--variant": "Built for",
    "--installer": "Installer",
    "--new-env": "New environment",
    "--upgrade": "Upgrade to the newest",
    "--nightly": "Nightly builds",
}
_ASKED_BY_A_TICK = ("rest", "needs-consent", "write")  # its label says what the fix would
_TECHNICAL = ("has-code", "driver-fits")  # reasons why a build runs, which are folded away
_FEW = 8  # other packages than those for the GPU; more are folded away


@dataclass(frozen=True)
class Selection:
    """The state of the form's controls."""

    request: Request  # the magic's own, as the controls have changed it
    pick: Remedy | None = None  # a release and variant; the lists still show the others

    @property
    def whole(self) -> Request:
        return self.pick.applied_to(self.request) if self.pick else self.request

    @property
    def face(self) -> Face:
        return Face(self.whole, notebook=True)

    def following(self, remedy: Remedy) -> Selection:
        """A build that `remedy` names becomes the pick, so that the others can still be chosen."""
        remedy = self.face.placed(remedy)
        request = replace(remedy, torch=None, variant=None).applied_to(self.request)
        if not (remedy.torch or remedy.variant):
            return replace(self, request=request)
        whole = remedy.applied_to(self.whole)
        pick = Remedy(torch=whole.torch, variant=whole.variant)
        return replace(self, request=replace(request, torch=None, variant=None), pick=pick)


@dataclass(frozen=True)
class Proposal:
    """With neither a `plan` nor a `refusal`, what is installed stays."""

    selection: Selection
    chooser: Chooser
    choice: Choice  # among all builds, whatever is picked
    offer: Offer | None
    plan: Plan | None = None
    refusal: Problem | None = None
    notes: tuple[Problem, ...] = ()  # on the choice of `offer`; the plan has its own

    @property
    def keeps(self) -> bool:
        return not (self.plan or self.refusal)

    @property
    def only_writes(self) -> bool:
        """What is installed stays, and the project's file is yet to say so."""
        return self.keeps and any(note.code == "write" for note in self.notes)

    @property
    def only_pins(self) -> bool:
        """What is installed stays, and the pin that is asked for is yet to be set."""
        target = self.chooser.target
        is_asked = bool(target.request.guard) and not target.preview
        return self.keeps and is_asked and not guard.in_force(target.environment)

    @property
    def all_notes(self) -> list[Problem]:
        plans = self.plan.all_notes if self.plan else ()
        return list(dict.fromkeys([*self.notes, *plans]))

    @property
    def warnings(self) -> list[Problem]:
        return [note for note in self.all_notes if note.severity != "note"]

    @cached_property
    def faults(self) -> list[Problem]:
        """Why a torch that fits does not work: it is shadowed, say, or it failed its test."""
        target = self.chooser.target
        if not self.keeps:
            return []
        found = diagnose(replace(target.snapshot, error=None))
        if self.failed_its_test:
            found = [*found, *last_findings(target.destination)]
        errors = [finding for finding in found if finding.severity == "error"]
        if self.failed_its_test and not errors:
            return [Problem("smoke-failed", "Run `%gpu_smoke` to see where.")]
        return errors

    @cached_property
    def failed_its_test(self) -> bool:
        target = self.chooser.target
        if not self.keeps or target.preview:
            return False
        test = last_result(target.destination, target.snapshot)
        return bool(test and not test.ok)


class Resolving:
    """The resolver at work on a plan, in a thread: it takes seconds, and the form does not wait."""

    def __init__(self, chooser: Chooser, plan: Plan) -> None:
        self.chooser, self.plan, self.job = chooser, plan, Job()
        self.answer = start(lambda: resolve(chooser, plan, self.job))

    def filling_in(self, proposal: Proposal) -> Proposal:
        """Waits for the answer. A plan that cannot be resolved becomes a refusal."""
        try:
            return replace(proposal, plan=self.answer.result())
        except Failure as failure:
            return replace(proposal, plan=None, refusal=failure.problem)


def choosers(kernel: Kernel, repair: bool = True, job: Job | None = None) -> ChooserFor:
    """Looks at the machine once, and keeps what has been fetched from one request to the next."""
    seen = lru_cache(maxsize=None)(lambda where: look(where, kernel, job, repair))
    made: list[Chooser] = []

    @lru_cache(maxsize=None)
    def chooser(request: Request) -> Chooser:
        target = completed(
            seen(Request(python=request.python, snapshots=request.snapshots)), request
        )
        made.append(made[-1].for_target(target) if made else Chooser(target))
        return made[-1]

    return chooser


def propose(chooser_for: ChooserFor, selection: Selection, browse: bool) -> Proposal:
    """Unless the user wants to `browse` the builds, a torch that fits costs no request."""
    chooser = chooser_for(selection.request)
    choice = chosen = chooser.choice(ask_index=browse)
    offer = choice.selected
    if selection.pick:
        chooser = chooser_for(selection.whole)
        chosen = chooser.choice(ask_index=False)
        offer = chosen.selected or next(iter(chosen.offers), None)
    proposal = Proposal(selection, chooser, choice, offer, None, chosen.refusal, chosen.notes)
    if chosen.refusal or chosen.keep or not offer:
        return proposal
    try:
        refuse_if_protected(chooser.target)
        return replace(proposal, plan=chooser.plan(offer))
    except Failure as failure:
        return replace(proposal, refusal=failure.problem)


# Its jobs


def installed(target: Target, outcome: Outcome) -> Done:
    """Return what an install came to."""
    summary, test = outcome.summary, outcome.smoke
    if test and not test.ok:
        how = "failed its test" if test.failed else "was not tested"
        summary = f"{outcome.build.build} is installed, but it {how}."
    then = _smoke_line(target.request) if test else ""
    return Done(summary, outcome.changed, test=test, then=then, packages=outcome.changed_packages)


def _smoke_line(request: Request) -> str:
    words = ["--variant", "cpu"] if request.variant == "cpu" else []
    if request.from_file and (request.with_rest or request.editable):
        words += ["--from", request.from_file]
    return f"%gpu_smoke {show(words)}".rstrip()


def fix_task(front: FrontEnd, remedy: Remedy, diagnosis: Diagnosis | None = None) -> Task:
    """Return "Find a fix", for a `remedy` that is the doctor's cure."""
    from gpuwizard.notebook import cure

    front = replace(front, face=Face(front.face.step(remedy).request, notebook=True))

    def find(job: Job) -> Done | Screen:
        found = diagnosis or doctor(front.face.asked, front.kernel(), job=job)
        return cure.button(front, found, remedy).run(job)

    return Task("Find a fix", "Looking for a fix", find)


# In words


def screen(proposal: Proposal, buttons: tuple[jobs.Button, ...] | None) -> Screen:
    """Return the proposal as a screen. With `buttons` it is a form's, and names controls."""
    target, face = proposal.chooser.target, proposal.selection.face
    problems = [*filter(None, [proposal.refusal]), *proposal.faults, *proposal.all_notes]
    if buttons is not None:
        problems = [_for_the_form(problem) for problem in problems]
    if proposal.refusal or proposal.faults:
        lead = _trouble(proposal, views.brief(problems[0]), has_buttons=bool(buttons))
        headline = views.problem(lead, face) + views.whom_to_ask(target.files)
    elif proposal.plan:
        headline = _change(proposal, proposal.plan)
    else:
        headline = _kept(proposal)
    details = _package_changes(proposal.plan) if proposal.plan else View()
    said = views.sentences(headline.text, problems[0].summary if proposal.refusal else "")
    details += views.remarks(problems, face, _particulars(proposal), said=said)
    return Screen(headline, details, buttons or (), target)


def _trouble(proposal: Proposal, cause: Problem, has_buttons: bool) -> Problem:
    """Return the headline for a refusal or a fault: first what it means for the build."""
    target, offer = proposal.chooser.target, proposal.offer
    if has_buttons and cause.remedy and cause.remedy.command in ("install", "doctor"):
        cause = replace(cause, remedy=None, command=None)
    if not offer:
        return cause
    if proposal.failed_its_test:
        reason = cause.summary if has_buttons else views.sentences(cause.summary, cause.fix)
        if way_back := has_buttons and jobs.way_back(target):
            reason += f" {views.what_undo_does(way_back, target)}"
        summary = f"{offer.build} is installed, but it failed its test."
        return replace(cause, summary=summary, fix=reason)
    if offer.verdict == "fails" and cause.code == offer.reasons[0].code:
        return replace(cause, summary=f"{views.verdict_on(offer.build, offer.judgement)}.")
    if cause.evidence:  # the installer's refusal
        summary = f"{offer.build} cannot be installed, so nothing changes."
        reason = f"{cause.summary} {cause.fix}"
        return replace(cause, summary=summary, fix=reason, evidence=cause.evidence[-1:])
    return cause


def _for_the_form(problem: Problem) -> Problem:
    if problem.code in _ASKED_BY_A_TICK or problem.remedy == Remedy(write=True):
        return replace(problem, fix="", remedy=None)
    if labels := [f"“{CONTROLS[flag]}”" for flag in problem.options if flag in CONTROLS]:
        return replace(problem, fix=f"{problem.fix} See {' and '.join(labels)} under Options.")
    return problem


def _change(proposal: Proposal, plan: Plan) -> View:
    target, installed = proposal.chooser.target, proposal.choice.installed
    machine = "that machine" if target.preview else "this machine"
    tone, summary = "next", f"{plan.build} fits {machine}."
    if not plan.torch:
        names = [*(package.name for package in plan.companions), *map(redact, plan.extras)]
        listed = ", ".join(names) if 0 < len(names) <= 3 else "the packages listed below"
        summary = f"{plan.build} can stay. To install beside it: {listed}."
    elif plan.offer.verdict != "runs":
        tone, summary = "warning", _reasons(plan.offer)[0]
    reason = _reasons(plan.offer)[:1] if tone == "next" else []
    if installed and plan.torch and tone == "next" and _is_of_no_use(installed):
        tone, reason = installed.reasons[0].severity, [summary]
        summary = f"The installed {views.verdict_on(installed.build, installed.judgement)}."
    elif installed and plan.torch:
        reason.append(f"It replaces {installed.build}.")
    if plan.torch and (pin := target.request.torch) and pin.origin:
        asks = f"{pin.origin} asks for torch{pin.spec}."
        summary, first = (asks, summary) if tone == "next" else (summary, asks)
        reason.insert(0, first)
    if proposal.warnings:
        reason.append(f"Take care: {proposal.warnings[0].summary}")
    if size := download_size(plan):
        reason.append(f"Download: {size}.")
    if target.request.new_env:
        reason.append(f"It goes into {target.request.new_env}.")
    return views.message(tone, summary, views.sentences(*reason))


def _is_of_no_use(installed: Offer) -> bool:
    beside_a_gpu = installed.verdict == "limited" and installed.reasons[0].code == "cpu-build"
    return installed.verdict == "fails" or beside_a_gpu


def _kept(proposal: Proposal) -> View:
    assert proposal.offer
    target, build = proposal.chooser.target, proposal.offer.build
    reason = _reasons(proposal.offer)[:1]
    if not target.preview and last_result(target.destination, target.snapshot):
        reason.append("It passed its last test.")
        for finding in last_findings(target.destination):
            if finding.severity != "note":
                reason.append(f"That test warned: {finding.summary}")
    elif not target.preview:
        reason.append("To test it, run `%gpu_smoke`.")
    return views.message("ok", f"{build} is installed and fits.", views.sentences(*reason))


def _reasons(offer: Offer) -> list[str]:
    return [reason.summary for reason in offer.reasons if reason.code not in _TECHNICAL]


def _particulars(proposal: Proposal) -> View:
    """Why this build runs and the old one does not, who set what, and the plain command."""
    offers = [proposal.choice.installed, proposal.offer] if proposal.plan else [proposal.offer]
    reasons = [reason for offer in offers if offer for reason in offer.reasons]
    lines = [views.sentences(reason.summary, *reason.evidence) for reason in reasons]
    origins = proposal.chooser.target.files.origins
    lines += [f"{name.replace('_', ' ')}: set by {origin}." for name, origin in origins.items()]
    view = views.soft(dict.fromkeys(lines))
    if proposal.plan:
        view += views.soft(["The same as a plain command:"])
        view += views.copyable(proposal.chooser.command(proposal.plan))
    return view


def _package_changes(plan: Plan) -> View:
    """Return a fold with the GPU packages that change, and a count of the others."""
    resolution = plan.resolution
    if not resolution:
        meanwhile = views.soft(["Nothing is installed or downloaded for this."])
        return views.fold("Working out what else changes…", View(meanwhile.html))
    if resolution.download is None:  # a note says that it was not checked
        return View()
    chosen = {package.name for package in plan.packages}
    for_gpu = [each for each in resolution.changes if each.verdict or each.name in chosen]
    others = [each for each in resolution.changes if each not in for_gpu]
    view = _table([*for_gpu, *others])
    if len(others) > _FEW:
        view = _table(for_gpu) + views.fold(f"{len(others)} other packages", _table(others))
    count = len(resolution.changes)
    title = "1 package changes" if count == 1 else f"{count} packages change"
    return views.fold(title, View(view.html, harmless("\n".join(change_lines(plan)))))


def _table(changes: Sequence[PackageChange]) -> View:
    rows = ""
    for change in changes:
        versions = map(views.version, (change.was or "–", change.version or "removed"))
        verdict = "not known yet if it runs" if change.verdict == "unknown" else change.verdict
        cells = (
            change.name,
            *versions,
            f"{VERDICTS[change.verdict]} {verdict}" if change.verdict else "",
        )
        rows += "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>"
    head = "<tr><th>Package<th>Now<th>After<th></tr>"
    return View(rows and f'<table class="gw-changes">{head}{rows}</table>')

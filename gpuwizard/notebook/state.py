"""The kernel's one job, from the click to the restart. Every view, live or saved, is drawn from it.

    running ──► asking ──► restarting    after "Restart now", or unasked if nothing disturbs it
       │          ├──────► ended         after "Later", or when another job begins
       │          └──────► overtaken     somebody else has changed what it installed
       └─────────────────► ended         where there is nothing to ask

A job belongs to no widget. Forms and cells watch it, and their buttons call the functions here.
"""

from __future__ import annotations

import importlib
import sys
import threading
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol

from gpuwizard.choose.target import Target
from gpuwizard.install.faults import as_problem
from gpuwizard.install.undo import UndoPreview
from gpuwizard.judge import facts
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.problem import Cancelled, Failure, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.notebook import jobs, restart, views
from gpuwizard.notebook.frontend import FrontEnd, KernelRequest, Output, View
from gpuwizard.notebook.jobs import Action, Button, Done, Screen, Task, Work
from gpuwizard.notebook.restart import Restart
from gpuwizard.probe.python.kernel import loaded_packages
from gpuwizard.system import threads
from gpuwizard.terminal.face import Face, Printer

Phase = Literal["running", "asking", "restarting", "ended", "overtaken"]
CANCEL = "Cancel"
_DOWNLOAD = ("download-failed", "corrupt-download")


class Watcher(Protocol):
    """An open form, or a cell that runs a job itself."""

    front: FrontEnd  # its `card` is the output that is saved

    def draw(self) -> None:
        """Show what is on record."""

    def job_ended(self, run: KernelJob) -> None:
        """`run` is neither running nor asking any more."""


@dataclass(eq=False)
class KernelJob:
    """One task, and all that is known of it."""

    task: Task
    owner: Watcher  # whose output keeps the result
    work: Work
    restart: Restart
    from_a_form: bool
    asked: bool  # by a button or a question, and not by --yes
    request: KernelRequest  # the click, or the cell
    cells_finished: int  # as many as have run if the user does nothing else
    modules_before: frozenset[str]
    target: Target | None  # the disk, as last seen
    phase: Phase = "running"
    finished: threading.Event = field(default_factory=threading.Event)
    done: Done = Done("")
    question: Screen | None = None  # where the task ends in one
    stale: tuple[str, ...] = ()  # the changed packages whose old code the kernel has loaded
    needs_restart: bool = False
    way_back: UndoPreview | None = None  # after a change that went wrong
    screen: Screen = Screen(View())

    @property
    def is_open(self) -> bool:
        return self.phase in ("running", "asking")

    @property
    def face(self) -> Face:
        return Face(self.target.asked, notebook=True) if self.target else self.owner.front.face


lock = threading.RLock()  # for the three below, and for drawing
current: KernelJob | None = None
unrestarted: Done | None = None  # the last change that this kernel has yet to be restarted for
watchers: list[Watcher] = []


# Running


def running() -> KernelJob | None:
    run = current
    return run if run and not run.finished.is_set() else None


def begin(task: Task, owner: Watcher, from_a_form: bool, asked: bool = True) -> KernelJob:
    """Put `task` on record, in place of a job that is only asking. Then `carry_out` the run."""
    global current
    front = owner.front
    with lock:
        if running():
            summary = "This notebook is busy with another job."
            raise Failure(Problem("busy", summary, "Wait until it has finished, then try again."))
        if current and task in current.screen.buttons:  # its own Undo takes over its forms
            current.restart.close()
            current.phase = "overtaken"
        elif current:
            _end(current)
        current = KernelJob(
            task,
            owner,
            Work(Printer(front.face) if front.terminal else None),
            Restart(front, task.target, _outputs),
            from_a_form,
            asked,
            request=front.card.click or front.card.origin,
            cells_finished=front.cells.finished + (0 if from_a_form else front.cells.running),
            modules_before=frozenset(sys.modules.copy()),
            target=task.target,
        )
        draw()
        return current


def carry_out(run: KernelJob) -> None:
    """Block until the task has ended, and go on to the next phase."""
    try:
        _read_result(run, _attempt(run))
        can_restart = run.needs_restart and run.restart.is_possible(run.owner.front.card)
    except Exception as error:  # a job must end, whatever is wrong with the disk or with us
        run.done, can_restart = _failed(_problem(run, error), ""), False
    with lock:
        run.finished.set()
        if can_restart or run.done.cure or (run.way_back and run.from_a_form):
            run.phase = "asking"
            run.screen = _result(run, _advice(run, can_restart), _choices(run, can_restart))
            draw()
        else:
            _end(run)
    if can_restart and (run.from_a_form or not run.restart.is_jupyters):
        _restart_unasked(run)
    elif can_restart:  # Jupyter must not be asked while the cell is running
        threads.start(lambda: _restart_unasked(run))


def cancel() -> None:
    if run := running():
        run.work.job.cancel.set()


def draw() -> None:
    with lock:
        if run := running():
            run.screen = _progress(run)
        for watcher in list(watchers):
            watcher.draw()


def _outputs() -> list[list[Output]]:
    return [[watcher.front.card, watcher.front.body] for watcher in list(watchers)]


def _problem(run: KernelJob, error: Exception) -> Problem:
    return as_problem(error, run.face.asked, run.work.log.copy())


def _attempt(run: KernelJob) -> Done:
    try:
        outcome = run.work.run(run.task.run, draw)
    except Exception as error:
        return _stopped(run, _problem(run, error))
    if isinstance(outcome, Done):
        return outcome
    run.question = outcome
    return Done("", changed=False)


def _stopped(run: KernelJob, problem: Problem) -> Done:
    """The task failed or was cancelled, which may have been after the files were swapped."""
    if not run.target:
        return _failed(problem, "")
    after = jobs.as_it_is_now(run.target)
    its_own = {"torch", "pytorch", *COMPANIONS}  # anything else may be somebody else's install
    if undo := jobs.way_back(after):
        its_own.update(undo.restores, undo.removes)
    names = its_own & jobs.changed_packages(run.target, after)
    torch = facts.installed_build(after.snapshot)
    if "torch" in names and torch:
        summary = f"{torch} is installed, not tested."
        return Done(summary, problem=problem, then="%gpu_smoke")
    if names:
        return Done(f"These have changed: {', '.join(sorted(names))}.", problem=problem)
    held = loaded_packages(("torch", "numpy"), sys.modules.copy())
    if problem.code == "files-locked" and jobs.is_ours(after) and held:  # by Windows, for us
        summary = f"{problem.summary} The download is kept, and a restart lets the install finish."
        return Done(summary, changed=False, packages=held, then=run.face.line(Remedy()))
    return _failed(problem, "Your torch is unchanged." if torch else "Nothing was installed.")


def _failed(problem: Problem, on_disk: str) -> Done:
    """Say in a line why the job came to nothing, and what is on disk."""
    cause = "The download stopped." if problem.code in _DOWNLOAD else problem.summary
    if problem.code == "internal-error":
        cause = "gpuwizard has a bug here. It is not your fault."
    return Done(views.sentences(cause, on_disk), changed=False, problem=problem)


def _read_result(run: KernelJob, done: Done) -> None:
    """Learn from the disk what `done` means for this kernel. Only here is a restart called for."""
    global unrestarted
    importlib.invalidate_caches()
    before, run.done = run.target, done
    if not before or not (done.changed or done.packages):
        return
    run.target = after = replace(jobs.as_it_is_now(before))  # a copy, whose files are judged anew
    run.done = replace(done, packages=(*{*done.packages, *jobs.changed_packages(before, after)},))
    if not done.ok:
        run.way_back = jobs.way_back(after)
    if not jobs.is_ours(after):
        return
    # Cells can run beside a form's job, and import the old packages.
    modules = set(sys.modules.copy()) if run.from_a_form else run.modules_before
    run.stale = loaded_packages(sorted(run.done.packages), modules - done.still_right)
    run.needs_restart = bool(run.stale) or (run.asked and run.task.restarts)
    if unrestarted:  # what was loaded before this job was already out of date
        run.modules_before = frozenset()
    unrestarted = done if run.needs_restart else None
    restart.leave_receipt(unrestarted)


# Asking, and what follows


def look_again(run: KernelJob) -> bool:
    """Return whether an asking run still describes the disk. If not, it is overtaken."""
    assert run.target
    now = jobs.as_it_is_now(run.target)
    with lock:
        if jobs.changed_packages(run.target, now) & {"torch", *run.done.packages}:
            _end(run, "overtaken")
        run.target = now
        return run.phase == "asking"


def _restart_unasked(run: KernelJob) -> None:
    """Restart if that was announced, the user has done nothing since, and their page is there."""
    front = run.owner.front
    if not run.from_a_form and run.restart.is_jupyters:
        front.cells.wait_until_idle()

    def is_undisturbed() -> bool:
        if not run.restart.is_jupyters:  # no page is asked, so no time passes
            return not run.from_a_form or front.cells.finished == run.cells_finished
        idle = not front.cells.running and front.cells.finished <= run.cells_finished
        return idle and run.request.is_latest_page

    announced = run.task.restarts or not run.from_a_form
    wanted = announced and run.done.ok and not run.done.cure and is_undisturbed()
    if wanted and run.restart.finds_page(front.card) and is_undisturbed():
        _restart(run)
    elif not run.from_a_form:
        _end(run)


def _restart_clicked(run: KernelJob) -> None:
    run.restart.finds_page(run.owner.front.card)
    _restart(run)


def _restart(run: KernelJob) -> None:
    def told(news: str) -> View:
        """A test that runs again brings its own card and result."""
        screen = _result(run, news)
        return replace(screen, target=None).whole if run.done.then else screen.whole

    if _end(run, "restarting"):
        run.restart.now(run.owner.front.card, run.done, told)


def _end(run: KernelJob, phase: Phase = "ended") -> bool:
    """Leave the open phases. Return False if another form's button was first."""
    with lock:
        if not run.is_open:
            return False
        run.phase = phase
        run.screen = _result(run, _advice(run, can_restart=False))
        if phase != "restarting":
            run.restart.close()
        for watcher in list(watchers):
            watcher.job_ended(run)
    if phase == "ended" and run.needs_restart:
        run.restart.leave_to_platform(run.owner.front.card, run.done.packages)
    return True


# The screens


def _progress(run: KernelJob) -> Screen:
    card = views.target(run.target, changing=True) if run.target else View()
    headline = views.message("next", f"{run.task.doing}…", run.work.present_step)
    buttons = (Action(CANCEL, cancel),) if run.owner.front.draws_from_threads else ()
    return Screen(card + headline, buttons=buttons)  # Colab hears no click meanwhile


def _choices(run: KernelJob, can_restart: bool) -> tuple[Button, ...]:
    def later() -> None:
        _end(run)

    buttons: list[Button] = [run.done.cure] if run.done.cure else []
    if run.way_back and run.target:
        buttons.append(jobs.undo_task(run.target, loaded=run.modules_before))
    if can_restart:
        label = "Keep it and restart" if run.way_back else "Restart now"
        buttons.append(Action(label, partial(_restart_clicked, run), restarts=True))
    if not (run.way_back and can_restart):
        buttons.append(Action("Keep it" if run.way_back else "Later", later))
    return tuple(buttons)


def _advice(run: KernelJob, can_restart: bool) -> str:
    if run.way_back and run.target and run.phase == "asking":
        return views.what_undo_does(run.way_back, run.target)
    if not run.needs_restart:
        return ""
    loaded = f"This notebook still has the old {', '.join(run.stale)} loaded. " if run.stale else ""
    return loaded + restart.by_hand("" if can_restart else run.done.then)


def _result(run: KernelJob, advice: str, buttons: tuple[Button, ...] = ()) -> Screen:
    done = run.done
    problems = [*done.notes, *run.work.notes]
    more = views.log(run.work.log.copy()) if done.changed or done.problem else View()
    if done.test:
        problems, more = [*done.test.findings, *problems], views.checks(done.test) + more
    if done.problem:
        problems.insert(0, done.problem)
    if done.problem and not done.changed:
        brief = replace(views.brief(done.problem), summary=done.summary)
        if brief.code in _DOWNLOAD:
            brief = replace(brief, fix="Check your internet connection. It resumes where it was.")
        elif brief.code == "internal-error":  # its first evidence is a new look at the disk
            brief = replace(brief, fix=f"{done.problem.evidence[0]} {brief.fix}")
        headline = views.problem(brief, run.face)
    else:
        headline = _outcome(run, problems, advice)
    if run.target and not done.ok and done.problem is not Cancelled.problem:
        headline += views.whom_to_ask(run.target.files)
    only_a_plan = not (done.changed or done.problem or done.test)
    said = views.sentences(headline.text, done.problem.summary if done.problem else "")
    if done.test and run.phase == "restarting":  # the next test will say these again
        said += "".join(finding.summary for finding in done.test.findings)
    details = views.remarks(problems, run.face, more, only_a_plan, said)
    return Screen(headline, details, buttons, run.target)


def _outcome(run: KernelJob, problems: list[Problem], advice: str) -> View:
    """Say what is installed now, what its test or its fault was, and what to do."""
    done, test = run.done, run.done.test
    tone, reason = "ok", ""
    own = [done.problem, *(test.findings if test else ()), *done.notes]
    if done.problem is Cancelled.problem:
        tone, reason = "warning", "Cancel came after the files were replaced."
    elif causes := [each for each in own if each and each.severity != "note"]:
        tone, reason = causes[0].severity, causes[0].summary
        if causes[0].code == "project-imports":  # its summary speaks of "these"
            reason = views.sentences(reason, *causes[0].evidence[:1])
    elif test:
        tone, reason = "ok" if test.ok else "warning", test.summary
    if test and run.phase == "restarting":  # it is about to run again, and to say so itself
        reason = ""
    for note in problems:
        is_the_point = note.code == "guarded" and not (done.changed or run.task.restarts)
        if note.code in ("new-kernel", "written") or is_the_point:
            advice = views.sentences(advice, note.summary, note.fix)
    return views.message(tone, done.summary, views.sentences(reason, advice))

"""A screen in a cell: as a form where there are widgets, or else as a question or a line to run.

Under `--yes` and after a question, the cell does the job itself and Run All waits for it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, TypeVar

from gpuwizard.choose.target import Target
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.notebook import jobs, state, views
from gpuwizard.notebook.frontend import BLANK, FrontEnd, Output, Stopped, View
from gpuwizard.notebook.jobs import Screen, Task, Work
from gpuwizard.notebook.state import KernelJob
from gpuwizard.terminal.face import Printer, confirmed

T = TypeVar("T")


def offer(
    front: FrontEnd, screen: Screen, line: str = "", ask: Callable[[Target], Screen] | None = None
) -> None:
    """Show `screen` with its buttons, or failing that with the `line` that does the same."""
    if front.widgets and (screen.buttons or ask):
        from gpuwizard.notebook.form import Form

        Form(front, screen, ask, line)
    else:
        show(front, screen, line if screen.buttons else "")


def show(front: FrontEnd, screen: Screen, line: str = "") -> None:
    """Show `screen` without widgets."""
    instead = views.line_to_run("To go ahead, run:", line) if line else View()
    front.card.show(screen.top + instead + screen.folds)


def present(
    front: FrontEnd,
    screen: Screen,
    line: str = "",
    ask: Callable[[Target], Screen] | None = None,
    yes: bool = False,
) -> None:
    """Like `offer`, but carry out the main task with `yes`, or where the user agrees in text."""
    if front.widgets:
        offer(front, screen, line, ask)
        return
    task = screen.buttons[0] if screen.buttons else None
    if not isinstance(task, Task) or not (yes or front.attended):
        show(front, screen, line if task else "")
        return
    if not yes:
        loss = " Your variables will be lost." if task.restarts and front.has_variables else ""
        front = beneath(front)
        if not confirmed(f"{screen.whole.text}\n{task.label}?{loss}"):
            show(front, Screen(views.message("note", "Nothing was changed.")), line)
            return
    if question := carry_out(front, task, asked=not yes):
        present(front, question, line, yes=yes)


def beneath(front: FrontEnd) -> FrontEnd:
    """Return `front` with its outputs below a question that is about to be printed."""
    front.card.finish()
    return replace(front, card=Output())


def follow(front: FrontEnd, action: Callable[[Job], T], work: Work | None = None) -> T:
    """Run what changes nothing, with progress beneath the card. The stop button cancels it."""
    if front.terminal:
        return Work(Printer(front.face)).run(action, lambda: None)
    card, provisional = front.card.view or View(), front.card.provisional
    shown = work or Work()

    def draw() -> None:
        front.card.show(card + views.message("next", f"{shown.present_step}…") + shown.meter)

    try:
        return shown.run(action, draw)
    finally:
        front.card.show(card, provisional=provisional)


def wait_for_form(front: FrontEnd) -> None:
    """A form's job may be under way, and this cell is about what comes of it."""
    if run := state.running():
        follow(front, lambda job: run.finished.wait(), run.work)


def carry_out(front: FrontEnd, task: Task, asked: bool) -> Screen | None:
    """Do the task, and return the question that it ends in, if any.

    Run All goes on, unless the task failed or the kernel holds the old code of a changed package.
    """
    if asked and task.target and jobs.as_it_is_now(task.target) is not task.target:
        summary = "The environment has changed since the question was asked, so nothing was done."
        raise Failure(Problem("changed-since", summary, "Run this cell again."))
    wait_for_form(front)
    watcher = _Cell(front)
    with state.lock:
        run = state.begin(task, watcher, from_a_form=False, asked=asked)
        state.watchers.append(watcher)
    state.carry_out(run)
    done = run.done
    if done.document is not None:
        front.body.show(views.document(front.face.with_commands(done.document)))
    if done.problem and not done.changed:
        raise Failure(done.problem)
    if not done.ok:
        undo = f" To go back to what you had, run {run.face.line(Remedy('undo'))}"
        raise Stopped(f"✗ The notebook stopped here.{undo if run.way_back else ''}")
    if run.stale and not asked:
        raise _stop_for_restart(front, ", ".join(run.stale))
    return run.question


class _Cell:
    """Watches the job that its cell runs."""

    def __init__(self, front: FrontEnd) -> None:
        self.front = front

    def draw(self) -> None:
        run = state.current
        if run and run.owner is self and not self.front.terminal:
            meter = run.work.meter if run.phase == "running" else View()
            self.front.card.show(run.screen.whole + meter)

    def job_ended(self, run: KernelJob) -> None:
        state.watchers.remove(self)
        screen, problem = run.screen, run.done.problem
        if run.question:
            screen = Screen(BLANK)
        elif problem and not run.done.changed:  # it is raised, and so shown as the cell's error
            help_line = views.whom_to_ask(run.target.files) if run.target else View()
            notes = views.remarks(run.work.notes, run.face, views.log(run.work.log))
            screen = Screen(help_line, notes, target=run.target)
        self.front.card.show(screen.whole)


def _stop_for_restart(front: FrontEnd, stale: str) -> Stopped:
    """The message stays on the page after the restart, so it must read true before and after."""
    if front.attended:
        return Stopped(
            f"! The notebook stopped here, because the old {stale} was loaded.\n"
            "  Variables are lost with the restart. After it, run the notebook again from the top."
        )
    return Stopped(
        f"! This kernel still has the old {stale} loaded. A batch run cannot be restarted.\n"
        "  Run the notebook again, and keep %gpu_setup above the imports."
    )

"""What a screen offers, and what a job reports. Install, undo, compile and cure all use these.

A `Screen` has buttons. A button is a quick `Action`, or a `Task`: a job, which ends in `Done` or in
the next `Screen`. What happens between the click and the restart is the business of `state.py`.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, TypeVar, Union

from gpuwizard.choose.target import Target, describe
from gpuwizard.install.carry_out import changes
from gpuwizard.install.undo import UndoPreview, preview_undo, undo
from gpuwizard.judge import facts
from gpuwizard.judge.builds import judge_build
from gpuwizard.model.job import Event, Job, Log, Progress, Step
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.notebook import views
from gpuwizard.notebook.frontend import View
from gpuwizard.probe.python.environment import made_earlier, probe_environment
from gpuwizard.probe.python.kernel import is_this_environment
from gpuwizard.smoke.report import SmokeReport
from gpuwizard.system import threads
from gpuwizard.terminal.face import Face

T = TypeVar("T")


@dataclass(frozen=True)
class Done:
    """What a task came to. The rest is read from the disk."""

    summary: str
    changed: bool = True
    problem: Problem | None = None  # why it stopped, or what is wrong with what it installed
    notes: tuple[Problem, ...] = ()
    test: SmokeReport | None = None
    then: str = ""  # the line to run after the restart
    document: dict[str, Any] | None = None  # the answer to --json
    packages: tuple[str, ...] = ()  # those that it replaced, even by the same version
    cure: Task | None = None  # the main button after a test that failed, wholly or in part
    still_right: frozenset[str] = frozenset()  # modules loaded from the files that it put back

    @property
    def ok(self) -> bool:
        return not (self.problem or (self.test and self.test.failed))


@dataclass(frozen=True)
class Task:
    """A button that starts a job, with progress and Cancel."""

    label: str
    doing: str  # the headline while it runs
    run: Callable[[Job], Done | Screen]
    target: Target | None = None  # the environment that it may change
    restarts: bool = False  # the kernel restarts afterwards, and the screen says so beforehand


@dataclass(frozen=True)
class Action:
    """A button that starts no job. If it returns a screen, that is shown."""

    label: str
    act: Callable[[], Screen | None]
    restarts: bool = False


Button = Union[Task, Action]


@dataclass(frozen=True)
class Screen:
    """One headline with its reason, the buttons with the main one first, and folds."""

    headline: View
    details: View = View()
    buttons: tuple[Button, ...] = ()
    target: Target | None = None  # for the card on top

    @classmethod
    def of(
        cls,
        problem: Problem,
        face: Face,
        buttons: tuple[Button, ...] = (),
        target: Target | None = None,
    ) -> Screen:
        """Lead with `problem`. Where there is a button, that stands for its remedy."""
        brief = replace(views.brief(problem), remedy=None if buttons else problem.remedy)
        evidence = views.fold("Why", views.evidence(problem))
        return cls(views.problem(brief, face), evidence, buttons, target)

    @cached_property
    def top(self) -> View:
        return views.target(self.target) + self.headline if self.target else self.headline

    @cached_property
    def folds(self) -> View:
        return self.details + views.gpu_packages(self.target) if self.target else self.details

    @property
    def whole(self) -> View:
        return self.top + self.folds

    def button(self, label: str) -> Button | None:
        return next((button for button in self.buttons if button.label == label), None)


class Work:
    """A job, and what it has reported so far. In a terminal, `printer` gets the reports instead."""

    def __init__(self, printer: Callable[[Event], None] | None = None) -> None:
        self.job = Job(printer or self._record)
        self.step = "Starting"
        self.progress: Progress | None = None
        self.log: deque[str] = deque(maxlen=2000)
        self.notes: list[Problem] = []
        self._began = time.monotonic()

    def _record(self, event: Event) -> None:
        if isinstance(event, Step):
            self.step, self.progress = event.text, None
            self.log.append(f"== {event.text}")
        elif isinstance(event, Log):
            self.log.append(event.line)
        elif isinstance(event, Progress) and event.done == event.total:
            self.step, self.progress = "Unpacking the files", None  # this goes on after a download
        elif isinstance(event, Progress):
            self.progress = event
        elif event not in self.notes:
            self.notes.append(event)

    @property
    def present_step(self) -> str:
        return "Cancelling" if self.job.cancel.is_set() else self.step

    @property
    def meter(self) -> View:
        return views.meter(self.progress, time.monotonic() - self._began)

    def run(self, action: Callable[[Job], T], draw: Callable[[], None]) -> T:
        """Block until `action` ends. Interrupting the kernel cancels it.

        The caller draws, and not the job's thread: Colab shows only the main thread's updates.
        """
        result = threads.start(lambda: action(self.job))
        while not result.done():
            try:
                draw()
                wait([result], 0.25)
            except KeyboardInterrupt:
                self.job.cancel.set()
        return result.result()


# The disk. Other notebooks and terminals install too.


def is_ours(target: Target) -> bool:
    """Return whether the target is the environment that this kernel runs in."""
    elsewhere = target.request.new_env or target.preview
    return is_this_environment(target.environment.prefix) and not elsewhere


def as_it_is_now(target: Target) -> Target:
    """Look at the environment again. Return the very same target if nothing has changed."""
    if target.preview:
        return target
    new_env = target.request.new_env
    environment = probe_environment(target.request.python)
    made = made_earlier(new_env) if new_env else None
    if (environment, made) == (target.environment, target.earlier_new_env):
        return target
    now = replace(target, environment=environment, earlier_new_env=made)
    if new_env and not made:
        return now
    return replace(now, snapshot=replace(target.snapshot, installed=describe(now.destination)))


def stamp(target: Target) -> list[int]:
    """Return folders' times: cheap to ask for every second, and changed by every install."""
    environment = target.destination
    folders = {environment.prefix, environment.prefix / "conda-meta"}
    folders |= {Path(environment.scheme[name]) for name in ("purelib", "platlib")}
    times = []
    for folder in sorted(folders):
        with contextlib.suppress(OSError):
            times.append(folder.stat().st_mtime_ns)
    return times


def changed_packages(before: Target, after: Target) -> set[str]:
    """Name what differs. Two builds of one release from conda differ only in conda's records."""
    old, new = before.destination, after.destination
    records = old.conda_packages.items() ^ new.conda_packages.items()
    return changes(old, new) | {name for name, _ in records}


# Undo, which every other job may lead to


def way_back(target: Target) -> UndoPreview | None:
    """Return what undo would do. There is none after --plain, nor from a new environment."""
    if target.request.new_env or target.preview:
        return None
    try:
        return preview_undo(target.environment)
    except Failure:
        return None


def undo_task(target: Target, restarts: bool = False, loaded: frozenset[str] = frozenset()) -> Task:
    """Return the Undo button. The modules in `loaded` came from the files that it brings back."""

    def run(job: Job) -> Done:
        names = undo(target.environment, job)
        if not names:
            nothing = Problem("nothing-to-undo", "Nothing was taken back.", severity="warning")
            return Done(nothing.summary, changed=False, problem=nothing)
        torch = facts.installed_build(as_it_is_now(target).snapshot)
        summary = f"The last install was taken back. {torch or 'No torch'} is installed now."
        notes = []
        if torch and judge_build(torch, target.snapshot.machine).verdict == "fails":
            why = "It cannot run here. `%gpu_setup` offers one that can."
            notes.append(Problem("wrong-build", why, severity="warning"))
        return Done(summary, notes=tuple(notes), packages=names, still_right=loaded)

    return Task("Undo the install", "Taking the last install back", run, target, restarts)

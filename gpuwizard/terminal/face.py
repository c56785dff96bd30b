"""Speaking to a user in text: problems with their next step, questions, progress and answers.

Every command needs this, so it imports nothing of the judge or the probes until it is asked to.
"""

from __future__ import annotations

import codecs
import json
import re
import sys
import time
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gpuwizard.model.job import Event, Job, Log, Progress, Step
from gpuwizard.model.problem import Problem, ProblemJson
from gpuwizard.model.request import NEW_ENV, NextStep, Remedy, Request
from gpuwizard.system.files import are_several, unused_folder
from gpuwizard.system.process import show
from gpuwizard.system.resources import readable_size
from gpuwizard.terminal.arguments import request_from

if TYPE_CHECKING:
    from gpuwizard.choose.chooser import Chooser
    from gpuwizard.choose.target import Target

MARKS = {"error": "✗", "warning": "!", "note": "·"}
IN_ASCII = "gpuwizard.ascii"  # the error handler for streams without our marks: Windows' pipes
_ASCII_MARKS = {"✓": "OK", "✗": "X", "…": "...", "·": "-", "–": "-", "×": "x", "→": "->"}


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _ASCII_MARKS.get(error.object[error.start], "?"), error.start + 1


codecs.register_error(IN_ASCII, _in_ascii)


def harmless(text: str) -> str:
    """Without the control characters through which a name could steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def say(text: str) -> None:
    print(harmless(text), flush=True)


def confirmed(question: str) -> bool:
    """Ask for a yes. Where nobody can answer, that is a no."""
    try:
        return input(harmless(f"{question} [y/N] ")).strip().lower() in ("y", "yes")
    except EOFError:
        say("")
        return False


@dataclass(frozen=True)
class Face:
    """Who is asking, and for what. Whatever shows a problem needs it to spell the remedy."""

    asked: Request
    notebook: bool = False
    pasted: bool = False  # the question is about pasted text, and so about another machine

    def step(self, remedy: Remedy) -> NextStep:
        return NextStep.of(self.placed(remedy), self.asked, self.pasted)

    def placed(self, remedy: Remedy) -> Remedy:
        """A new environment that we suggest must not be the one that another project has."""
        if remedy.new_env != NEW_ENV or self.pasted or self.asked.snapshots:
            return remedy
        return replace(remedy, new_env=unused_folder(NEW_ENV))

    def line(self, remedy: Remedy) -> str:
        step = self.step(remedy)
        if not self.notebook:
            return show(step.command_line)
        return f"{step.magic} {show(step.options)}".rstrip()

    def where(self, remedy: Remedy) -> str:
        """What must be said above the line, if it is not for this machine."""
        return "On that machine, run:" if self.step(remedy).elsewhere else ""

    def with_commands(self, document: Any) -> Any:
        """Return a JSON document in which each problem's remedy is spelled as a terminal line."""
        if isinstance(document, list):
            return [self.with_commands(item) for item in document]
        if not isinstance(document, dict):
            return document
        spelled = {key: self.with_commands(value) for key, value in document.items()}
        if isinstance(document, ProblemJson) and document.remedy is not None:
            spelled["command"] = show(self.step(document.remedy).command_line)
        return spelled


def problem_text(problem: Problem, face: Face, mark: str | None = None) -> str:
    lines = [f"{mark or MARKS[problem.severity]} {problem.summary}", *problem.evidence]
    fix = [*problem.fix.splitlines()]
    if problem.command:
        fix.append(problem.command)
    if problem.remedy is not None:
        fix += filter(None, [face.where(problem.remedy), face.line(problem.remedy)])
    if fix:
        label = "" if problem.severity == "note" else "Fix: "
        lines.append(label + ("\n" + " " * len(label)).join(fix))
    return "\n".join(lines).replace("\n", "\n  ")


def progress_text(progress: Progress) -> str:
    text = readable_size(progress.done)
    text += f" of {readable_size(progress.total)}" if progress.total else ""
    text += f", {readable_size(progress.rate)}/s" if progress.rate else ""
    if progress.rate and progress.total and progress.total > progress.done:
        left = (progress.total - progress.done) / progress.rate
        text += f", {left / 60:.0f} min left" if left > 90 else f", {left:.0f} s left"
    return text


class Printer:
    """Shows a job's events. Progress redraws one line on a terminal, and is rare in a log."""

    def __init__(self, face: Face) -> None:
        self.stream, self.face = sys.stderr, face
        self._live = self.stream.isatty()
        self._next_progress = self._width = 0.0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Step):
            self._write(f"… {event.text}")
        elif isinstance(event, Problem):
            self._write(problem_text(event, self.face))
        elif isinstance(event, Log):
            if self._live:
                self._write(f"  {event.line.strip()[:76]}", end="")
        elif time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + (0.2 if self._live else 10)
            self._write(f"  {progress_text(event)}", end="" if self._live else "\n")

    def _write(self, text: str, end: str = "\n") -> None:
        erase = f"\r{' ' * int(self._width)}\r" if self._width else ""
        self._width = 0 if end else len(text)
        print(erase + harmless(text), end=end, file=self.stream, flush=True)


class Invocation:
    """One run of a command: its arguments, what it is about, and the ways in which it answers."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, self.request = arguments, request_from(arguments)
        self.face = Face(self.request, pasted=bool(getattr(arguments, "paste", None)))
        self.job = Job(Printer(self.face))
        self.whom_to_ask: str | None = None  # as the policy says
        self.answered: dict[str, Any] = {}  # the JSON of an install that a cure follows

    def target(self, repair: bool = False) -> Target:
        from gpuwizard.choose.target import examine

        target = examine(self.request, job=self.job, repair=repair)
        self.whom_to_ask = target.files.help
        return target

    def chooser(self, repair: bool = False) -> Chooser:
        """Return the chooser for this machine, or for what several snapshots have in common."""
        from gpuwizard.choose.chooser import Chooser

        if not are_several(self.request.snapshots):
            return Chooser(self.target(repair))
        from gpuwizard.classroom.fleet import common_target

        return Chooser(common_target(self.request))

    def tell(self, *problems: Problem) -> None:
        """On standard error, which --json leaves free."""
        for problem in problems:
            self.job.emit(problem)
        if any(problem.severity == "error" for problem in problems):
            self._offer_help()

    def answer(self, text: str, document: dict[str, Any] | None = None, ok: bool = True) -> int:
        """Print the result, and return the exit status."""
        as_json = getattr(self.arguments, "json", False)
        document = self.face.with_commands({**self.answered, **(document or {})})
        print(json.dumps(document, indent=1) if as_json else harmless(text), flush=True)
        if not ok:
            self._offer_help()
        return 0 if ok else 1

    def _offer_help(self) -> None:
        if self.whom_to_ask:
            self.job.emit(Problem("help", f"For help: {self.whom_to_ask}", severity="note"))

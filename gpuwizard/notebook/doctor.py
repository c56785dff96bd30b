"""`%gpu_doctor`, for this machine or for pasted text, and the hint under a failing cell."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gpuwizard.diagnosis.report import READ_FIRST, report
from gpuwizard.doctor.cure.cell import rebuilt
from gpuwizard.doctor.examine import Diagnosis, doctor, explain_error
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Problem, all_clear
from gpuwizard.notebook import views
from gpuwizard.notebook.frontend import FrontEnd, Output, View
from gpuwizard.probe.child import raised_from
from gpuwizard.system.files import read_text
from gpuwizard.terminal import package_list, text
from gpuwizard.terminal.face import Face, harmless

if TYPE_CHECKING:  # a hint is quicker without the form's code
    from gpuwizard.notebook.jobs import Button, Screen

TEXT_BOX = "-"  # what --paste means without a file
_OF_PACKAGES = ("package-versions", "package-missing", "package-library", "torch-fails")
_PASTE = "To ask about an error message, paste it into a cell beneath the line `%%gpu_doctor`."


def run(front: FrontEnd, arguments: Namespace) -> None:
    from gpuwizard.notebook import cell

    if arguments.paste == TEXT_BOX and not arguments.cell:
        _ask_for_paste(front, arguments)
        return
    paste = None if arguments.paste in (None, TEXT_BOX) else read_text(arguments.paste)
    paste = "\n\n".join(filter(None, [paste, arguments.cell])) if arguments.cell else paste
    request = front.face.asked
    examine = partial(doctor, request, front.kernel(), paste)
    runs_code = request.code or request.from_file
    diagnosis = cell.follow(front, examine) if runs_code else examine(front.looking)
    if request.fix:
        from gpuwizard.notebook import cure

        cure.fix(front, arguments, diagnosis)
    elif arguments.json:
        front.card.show(views.machine(diagnosis.snapshot, diagnosis.environment))
        front.body.show(views.document(front.face.with_commands(diagnosis.to_json())))
    else:
        cell.offer(front, _screen(front, diagnosis, arguments, paste))


def show_hint(front: FrontEnd, error: BaseException) -> None:
    """Show the likely cause of the error that ended a cell, and a button where a trial may help."""
    raised = raised_from(error)
    found = explain_error(replace(front.kernel(), raised=raised))
    wants_a_trial = not found or found.code in _OF_PACKAGES or (found.remedy and found.remedy.fix)
    has_its_step = found and found.remedy and not found.remedy.fix
    code = rebuilt(raised) if wants_a_trial and not has_its_step else None
    if code:
        from gpuwizard.notebook import cure

        cure.offer(
            front, raised, code, views.message("warning", found.summary) if found else View()
        )
    elif found:
        Output().show(_hint(found, front.face))


def _hint(found: Problem, face: Face) -> View:
    """Return two lines: the cause, and what to do."""
    words = found.fix.splitlines()
    if found.remedy is not None:
        words.append(f"Run `{face.line(found.remedy)}`, or `%gpu_doctor` for the reasons.")
    elif found.command:
        words.append(f"Run `{found.command}`.")
    elif found.code == "out-of-memory":
        words.append("`%gpu_doctor` shows what holds the GPU's memory.")
    elif found.severity == "error" and found.code not in ("stale-kernel", "import-order"):
        words.append("`%gpu_doctor` looks closer at this machine.")
    return views.message("warning", found.summary, " ".join(words))


def _screen(
    front: FrontEnd, diagnosis: Diagnosis, arguments: Namespace, paste: str | None
) -> Screen:
    """Return the machine, the root cause and its buttons, with all else folded beneath."""
    from gpuwizard.notebook.jobs import Screen

    front = replace(
        front, face=replace(front.face, pasted=not diagnosis.environment and paste is not None)
    )
    card = views.machine(diagnosis.snapshot, diagnosis.environment)
    markdown = views.copyable(report(diagnosis.snapshot, diagnosis.findings))
    markdown = views.message("note", READ_FIRST) + markdown
    if arguments.report:
        return Screen(card + markdown)
    buttons = _buttons(front, diagnosis, arguments, paste)
    has_its_button = bool(buttons and diagnosis.environment)
    first, rest = _findings(diagnosis.findings, front.face, has_its_button)
    packages = views.packages(diagnosis.packages, front.face, diagnosis.findings, unfolded=True)
    details = (
        rest + packages + views.fold("Report, to copy to a teacher or a forum", View(markdown.html))
    )
    if paste is None and diagnosis.environment:
        details += views.soft([_PASTE])
    return Screen(card + first, details, buttons)


def _findings(found: list[Problem], face: Face, has_its_button: bool) -> tuple[View, View]:
    """Return the first finding, which as text has them all, and the others."""
    others, packages = package_list.set_apart(found)
    notes = [finding for finding in others if finding.severity == "note"]
    faults = [finding for finding in (*others, *packages) if finding.severity != "note"]
    if all_clear(found):
        first = views.message("ok", "No problem was found.")
    else:
        cause = (faults or notes).pop(0)
        first = views.problem(replace(cause, remedy=None) if has_its_button else cause, face)
    errors = [finding for finding in faults if finding.severity == "error"]
    rest = views.problems((finding for finding in faults if finding not in errors), face)
    rest += views.fold(f"Other faults ({len(errors)})", views.problems(errors, face))
    rest += views.fold(f"Good to know ({len(notes)})", views.problems(notes, face))
    return View(first.html, harmless(text.findings_text(found, face))), View(rest.html)


def _buttons(
    front: FrontEnd, diagnosis: Diagnosis, arguments: Namespace, paste: str | None
) -> tuple[Button, ...]:
    from gpuwizard.notebook import cure
    from gpuwizard.notebook.commands import remedy_button
    from gpuwizard.notebook.jobs import Task

    def look_here(job: Job) -> Screen:
        here = doctor(replace(front.face.asked, here=True), front.kernel(), paste, job)
        return _screen(front, here, arguments, paste)

    if not diagnosis.environment:
        is_about_a_text = paste is not None and not front.face.asked.snapshots
        task = Task("This happened on this machine", "Looking at this machine", look_here)
        return (task,) if is_about_a_text else ()
    remedy = diagnosis.findings[0].remedy if diagnosis.findings else None
    if remedy and remedy.fix and front.widgets:
        return (cure.button(front, diagnosis, remedy),)
    button = remedy_button(front, remedy) if remedy else None
    return (button,) if button else ()


def _ask_for_paste(front: FrontEnd, arguments: Namespace) -> None:
    fix = "Save the text in a file, and run `%gpu_doctor --paste FILE`."
    if not front.widgets:
        raise BadInput("A text box cannot be shown here.", fix)
    from ipywidgets import Textarea

    from gpuwizard.notebook.form import Form
    from gpuwizard.notebook.jobs import Action, Screen

    def diagnose() -> Screen:
        diagnosis = doctor(front.face.asked, front.kernel(), box.value)
        screen = _screen(front, diagnosis, arguments, box.value)
        return replace(screen, buttons=(*screen.buttons, button))

    question = views.message(
        "next",
        "Paste what the machine printed.",
        "`nvidia-smi`, `collect_env`, `pip list`, `conda list`, a traceback, or several at once.",
    )
    box, button = Textarea(rows=10, placeholder="Paste here"), Action("Diagnose", diagnose)
    Form(front, Screen(question, buttons=(button,)), line="%gpu_doctor --paste FILE", above=[box])

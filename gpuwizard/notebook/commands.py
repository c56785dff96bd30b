"""A function for each magic: it makes a screen, and hands that to `cell.py`."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Callable

from gpuwizard.choose.chooser import Chooser
from gpuwizard.choose.target import Target, examine, examine_despite_policy
from gpuwizard.compile.carry_out import compile_and_install
from gpuwizard.compile.recipe import plain_command, recipe_for
from gpuwizard.compile.recipe import plan_note as recipe_note
from gpuwizard.diagnosis import privacy as forum
from gpuwizard.doctor.examine import Diagnosis
from gpuwizard.doctor.examine import doctor as diagnose
from gpuwizard.install import guard as guarding
from gpuwizard.install.carry_out import Outcome, ensure, install, plan_note
from gpuwizard.install.undo import preview_undo
from gpuwizard.judge.builds import judge_build
from gpuwizard.model.build import describe_variant
from gpuwizard.model.job import Event, Job
from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.notebook import cell, jobs, proposal, restart, state, views
from gpuwizard.notebook.frontend import FrontEnd, Output, Stopped, View
from gpuwizard.notebook.jobs import Action, Button, Done, Screen, Task
from gpuwizard.notebook.proposal import ChooserFor, Resolving, Selection
from gpuwizard.probe.python.kernel import loaded_packages
from gpuwizard.smoke.report import SmokeReport
from gpuwizard.smoke.run import smoke as run_smoke_test
from gpuwizard.system.files import are_several, read_text
from gpuwizard.terminal.face import Face
from gpuwizard.terminal.menu import menu
from gpuwizard.terminal.text import fleet_text, offer_text

TEXT_BOX = "-"  # what --paste means without a file
_PASTE = "To ask about an error message, paste it into a cell beneath the line `%%gpu_doctor`."


def say_what_was_missed(front: FrontEnd) -> None:
    """Say what the user may have missed: a restart that is due, or what came before one."""
    if state.current and state.current.is_open and front.widgets:
        return  # the form says it, with a button
    if state.unrestarted:
        news = "This kernel has not been restarted since its last install."
        Output().show(views.soft([f"! {news} {restart.by_hand(state.unrestarted.then)}"]))
    else:
        Output().show(views.soft([restart.pick_up_receipt()]))


def _wait_unless_a_form_follows(front: FrontEnd) -> None:
    if not front.widgets:
        cell.wait_for_form(front)


def setup(front: FrontEnd, arguments: Namespace) -> None:
    """Show the form, or else a menu, or else the line to run; or with `--yes`, install."""
    if are_several(arguments.snapshot or ()):
        _for_all(front, arguments)
        return
    asks = not (arguments.yes or arguments.dry_run or arguments.json)
    _wait_unless_a_form_follows(front)
    selection = Selection(front.face.asked)
    chooser_for = proposal.choosers(front.kernel(), not arguments.dry_run, front.looking)
    chooser = chooser_for(selection.request)
    if front.widgets:
        _open_form(front, selection, chooser_for)
    elif asks and front.attended:
        front = cell.beneath(front)
        if plan := menu(chooser, front.face):
            doing = f"Installing {plan.build}"
            task = _task(chooser.target, doing, partial(install, chooser, plan))
            cell.carry_out(front, task, asked=True)
    elif asks:
        _show_answer(front, chooser_for, selection)
    else:
        act = partial(ensure, chooser, dry_run=arguments.dry_run or not arguments.yes)
        task = _task(chooser.target, "Setting torch up", act, arguments.json)
        cell.carry_out(front, task, asked=False)


def _open_form(front: FrontEnd, selection: Selection, chooser_for: ChooserFor) -> None:
    from gpuwizard.notebook.setup_form import SetupForm

    SetupForm(front, selection, chooser_for)


def _remedy_buttons(
    front: FrontEnd, remedy: Remedy | None, diagnosis: Diagnosis | None = None
) -> tuple[Button, ...]:
    """Return the button for `remedy`, if it is an install or a cure on this machine."""
    if not remedy or not front.widgets or front.face.step(remedy).elsewhere:
        return ()
    if remedy.command != "install":
        return (proposal.fix_task(front, remedy, diagnosis),) if remedy.fix else ()
    selection = Selection(front.face.step(Remedy()).request).following(remedy)

    def open_form() -> None:
        _open_form(front, selection, proposal.choosers(front.kernel()))

    return (Action("Open this fix in the form", open_form),)


def offer_way_back(front: FrontEnd, version_py: str, cuda_header: str) -> None:
    """Offer to put back the torch that had these files, if it worked and the new one does not."""
    replaced = guarding.after_replacement(version_py, cuda_header)
    if not (replaced and replaced.remedy):
        return
    remedy, label = replaced.remedy, "Install a torch that runs here"
    if remedy.torch and remedy.variant:
        label = f"Put torch {remedy.torch} ({describe_variant(remedy.variant)}) back"
    target = examine(front.face.step(remedy).request, front.kernel())
    task = _task(target, "Putting torch back", partial(ensure, Chooser(target)))
    button = replace(task, label=label, restarts=False)
    screen = Screen.of(replace(replaced, fix=""), front.face, (button,))
    cell.offer(front, screen, front.face.line(remedy))


def _task(target: Target, doing: str, act: Callable[[Job], Outcome], json: bool = False) -> Task:
    def run(job: Job) -> Done:
        outcome = act(job)
        if not outcome.changed and outcome.plan and outcome.command:  # a dry run
            for note in (plan_note(outcome.plan, outcome.command), *outcome.plan.all_notes):
                job.emit(note)
        done = proposal.installed(target, outcome)
        return replace(done, document=outcome.to_json()) if json else done

    return Task("Install", doing, run, target, restarts=jobs.is_ours(target))


def _for_all(front: FrontEnd, arguments: Namespace) -> None:
    from gpuwizard.classroom.fleet import choose_for_all

    fleet = choose_for_all(front.face.asked)
    view = views.copyable(fleet_text(fleet, front.face))
    if arguments.json:
        view = views.document(front.face.with_commands(fleet.to_json()))
    front.card.show(views.problems(fleet.notes, front.face) + view)


def _show_answer(front: FrontEnd, chooser_for: ChooserFor, selection: Selection) -> None:
    """Show what the form would, where nobody can click."""
    preview = bool(selection.request.snapshots)
    proposed = proposal.propose(chooser_for, selection, browse=preview)
    if proposed.plan:
        proposed = Resolving(proposed.chooser, proposed.plan).filling_in(proposed)
    screen = proposal.screen(proposed, buttons=None)
    builds = views.soft(map(offer_text, proposed.choice.usable))
    screen = replace(
        screen, details=screen.details + views.fold("Builds that run", View(builds.html))
    )
    plan = None if preview else proposed.plan
    cell.show(front, screen, front.face.line(Remedy.choosing(plan.build)) if plan else "")


def smoke(front: FrontEnd, arguments: Namespace) -> None:
    cell.wait_for_form(front)
    face = front.face
    here = replace(face.asked, partition=None)  # the nodes probe themselves
    target = examine(here, front.kernel(), front.looking)
    test = partial(run_smoke_test, target, deep=arguments.deep, partition=face.asked.partition)
    report = cell.follow(front, test)
    if arguments.json:
        front.card.show(views.target(target))
        front.body.show(views.document(face.with_commands(report.to_json())))
    else:
        cell.offer(front, _smoke_screen(report, target, front))
    if not report.ok:
        raise Stopped("✗ The notebook stopped here, because torch did not pass its test.")


def _smoke_screen(report: SmokeReport, target: Target, front: FrontEnd) -> Screen:
    face = front.face
    causes = [finding for finding in report.findings if finding.severity != "note"]
    more = views.checks(report)
    if report.failed and jobs.way_back(target):
        more = views.line_to_run("To take the last install back:", face.line(Remedy("undo"))) + more
    screen = Screen(views.message("ok" if report.mark == "✓" else "warning", report.summary))
    if causes:
        cause = causes[0]
        is_curable = report.failed and not (cause.command or face.asked.partition)
        remedy = cause.remedy or (proposal.CURE if is_curable else None)
        lead = replace(cause, summary=report.summary, fix=views.sentences(cause.summary, cause.fix))
        screen = Screen.of(lead, face, _remedy_buttons(front, remedy))
    problems = [*report.findings, *target.notes]
    details = views.remarks(problems, face, more, said=screen.headline.text)
    return replace(screen, details=details, target=target)


def undo(front: FrontEnd, arguments: Namespace) -> None:
    _wait_unless_a_form_follows(front)
    target = examine_despite_policy(front.face.asked, front.kernel(), front.looking)
    ask = partial(_undo_screen, front.face)
    screen = Screen(View(), target=target) if state.running() else ask(target)
    line = front.face.line(Remedy("undo"))
    cell.present(front, screen, line, ask, arguments.yes)


def _undo_screen(face: Face, target: Target) -> Screen:
    preview = preview_undo(target.environment)
    loaded = loaded_packages({*preview.restores, *preview.removes}, sys.modules.copy())
    task = jobs.undo_task(target, restarts=jobs.is_ours(target) and bool(loaded))
    reason = preview.warnings[0].summary if preview.warnings else ""
    tone = "next"
    if preview.torch and judge_build(preview.torch, target.snapshot.machine).verdict == "fails":
        tone, reason = "warning", f"So it will not help: run `%gpu_setup` instead. {reason}"
    headline = views.message(tone, views.what_undo_does(preview, target), reason.strip())
    details = views.remarks(preview.warnings[1:], face, views.soft([preview.summary]))
    return Screen(headline, details, (task,), target)


def compile(front: FrontEnd, arguments: Namespace) -> None:
    only_looks = arguments.dry_run or (arguments.json and not arguments.yes)
    _wait_unless_a_form_follows(front)
    face = front.face
    target = examine(face.asked, front.kernel(), repair=not only_looks)
    if only_looks and arguments.json:
        planned = {"changed": False, **recipe_for(target).to_json()}
        front.card.show(views.document(face.with_commands(planned)))
        return
    ask = partial(_compile_screen, face, arguments)
    if only_looks:
        cell.show(front, ask(target))
    else:
        line = face.line(Remedy("compile"))
        cell.present(front, ask(target), line, ask, arguments.yes)


def _compile_screen(face: Face, arguments: Namespace, target: Target) -> Screen:
    def run(job: Job) -> Done:
        recipe = recipe_for(target)  # the source may have been edited since it was shown
        for note in (recipe_note(recipe), *recipe.notes):
            job.emit(note)
        compiled = compile_and_install(recipe, job)
        document = {**recipe.to_json(), **compiled.to_json()}
        errors = [finding for finding in compiled.findings if finding.severity == "error"]
        return Done(
            compiled.summary,
            problem=errors[0] if errors else None,
            notes=compiled.findings,
            document=document if arguments.json else None,
            packages=tuple(package.name for package in compiled.packages),
        )

    recipe = recipe_for(target)
    plan = recipe_note(recipe)
    label, reason = "Compile and install", "This runs its code, so go on only if you trust it."
    if recipe.to_fetch:
        reason += f" First it downloads {' and '.join(each.title for each in recipe.to_fetch)}."
    if recipe.cached_wheel:
        label, reason = "Install", "It was compiled earlier."
    steps = views.soft([*plan.evidence, plan.fix]) + views.copyable(plain_command(recipe))
    details = views.remarks(recipe.notes, face, steps, unfolded=arguments.dry_run)
    task = Task(label, f"Compiling {recipe.source.name}", run, target)
    return Screen(views.message("next", plan.summary, reason), details, (task,), target)


def guard(front: FrontEnd, arguments: Namespace) -> None:
    events: list[Event] = []
    pin = guarding.switch(front.face.asked, arguments.on, arguments.off, Job(events.append))
    notes = [event for event in events if isinstance(event, Problem)]
    front.card.show(views.problems([*notes, pin], front.face))


def doctor(front: FrontEnd, arguments: Namespace) -> None:
    if arguments.paste == TEXT_BOX and not arguments.cell:
        _ask_for_paste(front, arguments)
        return
    paste = None if arguments.paste in (None, TEXT_BOX) else read_text(arguments.paste)
    paste = "\n\n".join(filter(None, [paste, arguments.cell])) if arguments.cell else paste
    request = front.face.asked
    look = partial(diagnose, request, front.kernel(), paste)
    runs_code = request.code or request.from_file
    diagnosis = cell.follow(front, look) if runs_code else look(front.looking)
    if request.fix:
        from gpuwizard.notebook import cure

        cure.fix(front, arguments, diagnosis)
    elif arguments.json:
        front.card.show(views.machine(diagnosis.snapshot, diagnosis.environment))
        front.body.show(views.document(front.face.with_commands(diagnosis.to_json())))
    else:
        cell.offer(front, _doctor_screen(front, diagnosis, arguments, paste))


def _doctor_screen(
    front: FrontEnd, diagnosis: Diagnosis, arguments: Namespace, paste: str | None
) -> Screen:
    """Return the machine, the root cause and its button, with all else folded beneath."""
    found, is_here = diagnosis.findings, bool(diagnosis.environment)
    face = replace(front.face, pasted=not is_here and paste is not None)
    card = views.machine(diagnosis.snapshot, diagnosis.environment)
    markdown = views.message("note", forum.READ_FIRST)
    markdown += views.copyable(forum.report(diagnosis.snapshot, found))
    if arguments.report:
        return Screen(card + markdown)

    def look_here(job: Job) -> Screen:
        here = diagnose(replace(face.asked, here=True), front.kernel(), paste, job)
        return _doctor_screen(front, here, arguments, paste)

    buttons: tuple[Button, ...] = ()
    if is_here and found:
        buttons = _remedy_buttons(replace(front, face=face), found[0].remedy, diagnosis)
    elif face.pasted and not face.asked.snapshots:
        buttons = (Task("This happened on this machine", "Looking at this machine", look_here),)
    first, details = views.findings(found, face, has_its_button=is_here and bool(buttons))
    details += views.packages(diagnosis.packages, face, found, unfolded=True)
    details += views.fold("Report, to copy to a teacher or a forum", View(markdown.html))
    if is_here and paste is None:
        details += views.soft([_PASTE])
    return Screen(card + first, details, buttons)


def _ask_for_paste(front: FrontEnd, arguments: Namespace) -> None:
    fix = "Save the text in a file, and run `%gpu_doctor --paste FILE`."
    if not front.widgets:
        raise BadInput("A text box cannot be shown here.", fix)
    from ipywidgets import Textarea

    from gpuwizard.notebook.form import Form

    def read() -> Screen:
        diagnosis = diagnose(front.face.asked, front.kernel(), box.value)
        screen = _doctor_screen(front, diagnosis, arguments, box.value)
        return replace(screen, buttons=(*screen.buttons, button))

    question = views.message(
        "next",
        "Paste what the machine printed.",
        "`nvidia-smi`, `collect_env`, `pip list`, `conda list`, a traceback, or several at once.",
    )
    box, button = Textarea(rows=10, placeholder="Paste here"), Action("Diagnose", read)
    Form(front, Screen(question, buttons=(button,)), line="%gpu_doctor --paste FILE", above=[box])

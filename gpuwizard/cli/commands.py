"""A function for each command that chooses, installs or checks torch, or serves a class.

Each imports its own action, so that start-up stays quick, and returns the exit status.
"""

from __future__ import annotations

import contextlib
import json
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.system.files import are_several, read_text
from gpuwizard.terminal import text as terminal
from gpuwizard.terminal.face import Invocation, confirmed, problem_text, say

if TYPE_CHECKING:
    from gpuwizard.choose.chooser import Chooser
    from gpuwizard.install.carry_out import Outcome


def setup(run: Invocation) -> int:
    from gpuwizard.install import carry_out as action
    from gpuwizard.terminal.menu import menu, with_consent

    arguments = run.arguments
    if arguments.yes or arguments.dry_run or arguments.json or run.request.fix:
        return install(run)
    chooser = with_consent(run.chooser(repair=True))
    plan = menu(chooser, run.face)
    return _done(run, action.install(chooser, plan, run.job)) if plan else 0


def install(run: Invocation) -> int:
    from gpuwizard.install import carry_out as action
    from gpuwizard.terminal.menu import with_consent

    if run.request.fix and not run.request.with_rest:
        raise BadInput("Here --fix needs --from and --rest.", "Or run `gpuwizard doctor --fix`.")
    arguments, chooser = run.arguments, run.chooser(repair=not run.arguments.dry_run)
    asking = not (arguments.yes or arguments.dry_run or chooser.target.preview)
    if asking and not arguments.json:
        chooser = with_consent(chooser)
    outcome = action.ensure(chooser, run.job, dry_run=arguments.dry_run or asking)
    if outcome.plan and outcome.command and not outcome.changed:
        run.tell(*outcome.plan.all_notes)
        if not arguments.json:
            say(problem_text(action.plan_note(outcome.plan, outcome.command), run.face))
    return _if_agreed(run, chooser, outcome) if asking else _done(run, outcome)


def _if_agreed(run: Invocation, chooser: Chooser, outcome: Outcome) -> int:
    """Ask whether to do what the dry run's `outcome` shows. Under --json nobody is asked."""
    from gpuwizard.install import carry_out as action
    from gpuwizard.terminal.menu import agreed

    arguments = run.arguments
    if not outcome.plan and not outcome.unwritten:
        return _done(run, action.verified(outcome, chooser.target, run.job))
    if not outcome.plan and not arguments.json and confirmed("Write it?"):
        return _done(run, action.keep(outcome, chooser.target, run.job))
    if outcome.plan and not arguments.json and (plan := agreed(outcome.plan)):
        return _done(run, action.install(chooser, plan, run.job))
    line = run.face.line(Remedy())
    return run.answer(f"Nothing was changed. To install: {line}", outcome.to_json(), ok=False)


def _done(run: Invocation, outcome: Outcome) -> int:
    """Answer with the outcome. With --fix, go on to cure the project's imports that fail."""
    report = outcome.smoke
    failing = [each for each in report.findings if each.code == "project-imports"] if report else []
    if not (run.request.fix and outcome.ok and failing):
        return run.answer(terminal.outcome_text(outcome, run.face), outcome.to_json(), outcome.ok)
    from gpuwizard.cli.cure import fix
    from gpuwizard.doctor import examine as action

    run.tell(Problem("plan", outcome.summary, "", "note"), replace(failing[0], fix="", remedy=None))
    run.request = run.face.step(Remedy("doctor", fix=True)).request
    run.answered = outcome.to_json()
    return fix(run, action.doctor(run.request, job=run.job))


def builds(run: Invocation) -> int:
    everything = run.arguments.all
    if are_several(run.request.snapshots):
        from gpuwizard.classroom.fleet import choose_for_all

        fleet = choose_for_all(run.request)
        run.tell(*fleet.notes)
        listed = terminal.by_reason(fleet.listed(everything))
        text = f"{listed}\n\n{terminal.fleet_text(fleet, run.face)}".lstrip()
        return run.answer(text, fleet.to_json(everything), fleet.ok)
    chooser = run.chooser()
    choice = chooser.choice()
    run.tell(*choice.notes)
    offers = choice.offers if everything else choice.usable
    document = {
        "recommended": choice.recommended and choice.recommended.to_json(),
        "builds": [offer.to_json() for offer in offers],
        "notes": [note.to_json() for note in choice.notes],
        "error": choice.refusal and choice.refusal.to_json(),
    }
    parts = [terminal.target_text(chooser.target), terminal.builds_text(choice, everything)]
    if choice.refusal:
        parts.append(problem_text(choice.refusal, run.face))
    elif choice.recommended:
        kept = ", which is installed" if choice.keep else ""
        parts.append(f"Recommended: {choice.recommended.build}{kept}.")
        installed = choice.recommended.build.torch
        if choice.keep and installed and any(o.build.release > installed for o in choice.usable):
            parts[-1] += " --upgrade takes the newest."
    return run.answer("\n\n".join(filter(None, parts)), document, ok=not choice.refusal)


def export(run: Invocation) -> int:
    from gpuwizard.install import export as action

    text = action.export(run.chooser(), run.arguments.kind, run.job, everything=run.arguments.all)
    return run.answer(text.rstrip("\n"))


def compile(run: Invocation) -> int:
    from gpuwizard.compile.carry_out import compile_and_install
    from gpuwizard.compile.recipe import plain_command, plan_note, recipe_for

    arguments = run.arguments
    recipe = recipe_for(run.target(repair=not arguments.dry_run))
    planned = {"changed": False, **recipe.to_json()}
    run.tell(*recipe.notes)
    if not arguments.json:
        say(problem_text(plan_note(recipe), run.face))
    if arguments.dry_run:
        return run.answer(f"{plain_command(recipe)}\nNothing was compiled or changed.", planned)
    if not arguments.yes and (arguments.json or not confirmed("Go ahead?")):
        line = run.face.line(Remedy("compile"))
        return run.answer(f"Nothing was changed. To go ahead: {line}", planned, ok=False)
    with _ending_as_by_ctrl_c():
        done = compile_and_install(recipe, run.job)
    lines = [f"✓ {done.summary}" if done.ok else done.summary]
    lines += [problem_text(finding, run.face) for finding in done.findings]
    return run.answer("\n".join(lines), {**planned, **done.to_json()}, done.ok)


@contextlib.contextmanager
def _ending_as_by_ctrl_c() -> Iterator[None]:
    """After `kill` or a closed terminal, the compilers would otherwise work on for hours."""
    in_main = threading.current_thread() is threading.main_thread()
    ending = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP") and in_main]
    ending = [each for each in ending if signal.getsignal(each) == signal.SIG_DFL]  # no nohup
    try:
        for each in ending:
            signal.signal(each, signal.default_int_handler)
        yield
    finally:
        for each in ending:
            signal.signal(each, signal.SIG_DFL)


def doctor(run: Invocation) -> int:
    from gpuwizard.diagnosis.privacy import READ_FIRST, report
    from gpuwizard.doctor import examine as action

    paste = read_text(run.arguments.paste) if run.arguments.paste else None
    diagnosis = action.doctor(run.request, paste=paste, job=run.job)
    if run.request.fix:
        from gpuwizard.cli.cure import fix

        return fix(run, diagnosis)
    snapshot, findings = diagnosis.snapshot, diagnosis.findings
    parts = [
        terminal.machine_text(snapshot, diagnosis.environment),
        terminal.packages_text(diagnosis.packages, run.face, findings),
        terminal.findings_text(findings, run.face),
    ]
    if diagnosis.environment:
        parts.append("To ask about an error message, paste it into `gpuwizard doctor --paste -`.")
    text = "\n\n".join(filter(None, parts))
    if run.arguments.report:
        text = report(snapshot, findings)
        run.tell(Problem("read-first", READ_FIRST, severity="note"))
    ok = all(finding.severity != "error" for finding in findings)
    return run.answer(text, diagnosis.to_json(), ok)


def smoke(run: Invocation) -> int:
    from gpuwizard.smoke import run as action

    deep, partition = run.arguments.deep, run.request.partition
    run.request = replace(run.request, partition=None)  # the nodes probe themselves
    target = run.target()
    run.tell(*target.notes)
    report = action.smoke(target, run.job, deep, partition)
    return run.answer(terminal.smoke_text(report, run.face), report.to_json(), report.ok)


# For a class


def snapshot(run: Invocation) -> int:
    """Describe this machine, or the pasted one, with the time and the name that was typed."""
    from datetime import datetime, timezone

    from gpuwizard.choose.target import examine_despite_policy
    from gpuwizard.classroom.readiness import to_hand_in
    from gpuwizard.doctor.examine import read_paste, unused_beside_paste
    from gpuwizard.model.snapshot_text import checked_name, one_line

    name = checked_name(run.arguments.name or "")
    if run.arguments.paste:
        run.tell(*unused_beside_paste(run.request))
        found = read_paste(read_text(run.arguments.paste))
    else:
        target = examine_despite_policy(run.request, job=run.job)
        run.tell(*target.notes)
        found = to_hand_in(target)
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    found = replace(found, name=name or found.name, time=found.time or now)
    if not run.arguments.line:
        return run.answer(json.dumps(found.to_json(), indent=1), found.to_json())
    if _in_a_notebook() and not run.arguments.json:
        from gpuwizard.notebook import frontend, views

        frontend.Output().show(views.hand_in(found))
        return 0
    return run.answer(one_line(found), found.to_json())


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and getattr(ipython.get_ipython(), "kernel", None))


def template(run: Invocation) -> int:
    from gpuwizard.classroom.template import write_template

    arguments = run.arguments
    kind = "lab" if arguments.lab else "onboarding"
    if arguments.out and arguments.file:
        summary = f"{arguments.file} is not written, because --out names another file."
        run.tell(Problem("bad-input", summary, severity="warning"))
    path = arguments.out or arguments.file or f"{kind}.ipynb"
    said, warnings = write_template(kind, path, run.request, arguments.source)
    run.tell(*warnings)
    return run.answer(said)


def report(run: Invocation) -> int:
    from gpuwizard.classroom.report import write_report

    arguments = run.arguments
    out = Path(arguments.out) if arguments.out else None
    written = write_report(arguments.folder, out, run.request)
    return run.answer(written.summary, ok=written.table is not None)


def wheelhouse(run: Invocation) -> int:
    from gpuwizard.classroom.fleet import fill

    return run.answer(fill(run.arguments.folder, run.request, run.job))

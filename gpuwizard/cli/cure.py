"""`doctor --fix`: find a cure, show it, and install it."""

from __future__ import annotations

from dataclasses import replace

from gpuwizard.choose.target import examine_despite_policy
from gpuwizard.doctor.cure.finding import Inquiry, find_cure, install_cure, list_candidates
from gpuwizard.doctor.cure.goal import goal_of, is_ours, refuse_elsewhere
from gpuwizard.doctor.examine import Diagnosis
from gpuwizard.model.request import Remedy
from gpuwizard.system.process import show
from gpuwizard.terminal import text as terminal
from gpuwizard.terminal.face import Invocation, confirmed, problem_text, say


def fix(run: Invocation, diagnosis: Diagnosis) -> int:
    arguments = run.arguments
    if not diagnosis.environment:
        refusal = refuse_elsewhere(run.request)
        document = replace(diagnosis, findings=[*diagnosis.findings, refusal]).to_json()
        text = [
            terminal.findings_text(diagnosis.findings, run.face),
            problem_text(refusal, run.face),
        ]
        return run.answer("\n".join(text), document, ok=False)

    target = examine_despite_policy(replace(run.request, from_file=None), job=run.job)
    goal = goal_of(diagnosis, target, run.request)
    inquiry = (list_candidates if arguments.dry_run else find_cure)(target, goal, run.job)
    findings = inquiry.findings
    again = run.face.step(Remedy("doctor", fix=True)).command_line
    if inquiry.cure and not inquiry.cure.breaks:
        again.insert(2, "--yes")
        for place, finding in enumerate(findings):
            if is_ours(finding):
                findings[place] = replace(finding, remedy=None, command=show(again))

    def answer(text: str, ok: bool, changed: bool = False) -> int:
        document = {**replace(diagnosis, findings=findings).to_json(), **inquiry.to_json(changed)}
        return run.answer(text, document, ok)

    shown, cure = _inquiry_text(run, inquiry), inquiry.cure
    if arguments.dry_run or not cure:
        return answer(shown, ok=inquiry.is_healthy)
    if not arguments.json:
        say(shown)
    if arguments.yes and cure.breaks:
        return answer("Nothing was changed. To take this all the same, leave --yes out.", ok=False)
    if not arguments.yes and (arguments.json or not confirmed("Install it?")):
        return answer(f"Nothing was changed. To install: {show(again)}", ok=False)

    cured = install_cure(target, inquiry, run.job)
    lines = [f"✓ {cured.summary}"]
    if cured.smoke:
        lines.append(terminal.smoke_text(cured.smoke, run.face))
    is_left = any(note.severity == "error" for note in inquiry.notes)
    if is_left:
        lines.append("! What has no cure, as named above, still fails.")
    lines.append(f"Restart any kernel that uses it. To go back: {run.face.line(Remedy('undo'))}")
    is_proven = not cured.smoke or cured.smoke.ok
    return answer("\n".join(lines), ok=is_proven and not is_left, changed=True)


def _inquiry_text(run: Invocation, inquiry: Inquiry) -> str:
    if inquiry.cause:
        lines = [problem_text(inquiry.cause, run.face)]
    elif inquiry.cure:  # the cure takes the place of their own next steps
        lines = [f"✗ {finding.summary}" for finding in inquiry.mended]
    elif inquiry.is_healthy and not inquiry.goal.whole:
        lines = ["✓ The code runs, so there is nothing to cure."]
    elif inquiry.goal.faults or not inquiry.notes:
        lines = [terminal.findings_text(inquiry.goal.findings, run.face)]
    else:
        lines = []
    if inquiry.candidates:
        lines += ["Without --dry-run, these are tried in turn:"]
        lines += [f"  {candidate}" for candidate in inquiry.candidates]
    elif inquiry.cure:
        lines.append(f"→ {inquiry.cure.summary}")
    return "\n".join([*lines, *(problem_text(note, run.face) for note in inquiry.notes)])

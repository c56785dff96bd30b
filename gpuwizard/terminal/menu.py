"""The wizard without widgets: a numbered menu, or failing that the line to run."""

from __future__ import annotations

from dataclasses import replace

from gpuwizard.choose.chooser import Chooser, resolve
from gpuwizard.install.carry_out import plan_note, refuse_if_protected
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Choice, Offer, Plan
from gpuwizard.model.problem import Failure, redact
from gpuwizard.model.request import Remedy
from gpuwizard.terminal import text as terminal
from gpuwizard.terminal.face import Face, confirmed, problem_text, say

SHOWN = 8


def with_consent(chooser: Chooser) -> Chooser:
    """Ask about each source that a project's file names, and about a pin that it wants."""
    question = "A file of this project names {}, which could run any code here. Use it?"
    sources = chooser.target.files.unapproved
    agreed = [url for url in sources if confirmed(question.format(redact(url)))]
    asked = Remedy(approved=tuple(agreed)).applied_to(chooser.target.asked)
    if chooser.target.files.wants_guard and chooser.request.guard is None:
        question = "This project asks to pin torch in pip's settings, for this environment. Pin it?"
        asked = replace(asked, guard=confirmed(question) or None)
    return chooser if asked == chooser.target.asked else chooser.asking(asked)


def menu(chooser: Chooser, face: Face) -> Plan | None:
    """The plan that the user agreed to, if any."""
    target = chooser.target
    say(terminal.target_text(target))
    choice = chooser.choice()
    for note in choice.notes:
        say(problem_text(note, face))
    if choice.refusal:
        raise Failure(choice.refusal)
    assert choice.selected
    offers = _shortlist(choice)
    say("")
    for number, offer in enumerate(offers, 1):
        say(f"{number:>2}. {terminal.offer_text(offer)}")
    if choice.keep:
        say("\nThe installed torch fits; nothing needs to change.")
    if target.preview:
        if not choice.keep:
            say(f"\nRecommended for that machine: {choice.selected.build}.")
        return None
    try:
        picked = _pick(offers, default=None if choice.keep else choice.selected)
    except EOFError:
        if not choice.keep:
            line = face.line(Remedy.choosing(choice.selected.build))
            say(f"\nTo install {choice.selected.build}, run:\n  {line}")
        return None
    if not picked:
        return None
    refuse_if_protected(target)
    plan = resolve(chooser, chooser.plan(picked), Job())
    for note in (plan_note(plan, chooser.command(plan)), *plan.all_notes):
        say(problem_text(note, face))
    return agreed(plan)


def agreed(plan: Plan) -> Plan | None:
    """The plan, if the user wants it; with --write if that is on offer and wanted too."""
    if not confirmed("Install?"):
        return None
    on_offer = any(note.remedy and note.remedy.write for note in plan.notes)
    if on_offer and confirmed("Also write it into the project's file, as shown?"):
        notes = tuple(note for note in plan.notes if not (note.remedy and note.remedy.write))
        return replace(plan, request=replace(plan.request, write=True), notes=notes)
    return plan


def _shortlist(choice: Choice) -> list[Offer]:
    first = [] if choice.keep or not choice.selected else [choice.selected]
    return [*first, *(offer for offer in choice.usable if offer not in first)][:SHOWN]


def _pick(offers: list[Offer], default: Offer | None) -> Offer | None:
    enter = "takes 1" if default else "keeps what you have"
    while offers:
        answer = input(f"\nWhich build? Enter {enter}, q quits: ").strip().lower()
        if answer in ("", "q"):
            return None if answer else default
        if answer in map(str, range(1, len(offers) + 1)):
            return offers[int(answer) - 1]
        say(f"Type a number from 1 to {len(offers)}.")
    return None

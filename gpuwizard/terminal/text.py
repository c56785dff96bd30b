"""Machines, builds and results as plain text: for a terminal, and for a notebook's text/plain."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Sequence

from gpuwizard.judge import facts
from gpuwizard.judge.cards import describe_cards, describe_driver
from gpuwizard.model.judgement import BEST_FIRST, Judgement
from gpuwizard.model.problem import Problem, all_clear
from gpuwizard.model.request import Remedy
from gpuwizard.smoke.report import SmokeReport, last_result
from gpuwizard.terminal import package_list
from gpuwizard.terminal.face import Face, problem_text

if TYPE_CHECKING:
    from gpuwizard.choose.target import Target
    from gpuwizard.classroom.fleet import Fleet
    from gpuwizard.install.carry_out import Outcome
    from gpuwizard.model.build import Build
    from gpuwizard.model.environment import Environment
    from gpuwizard.model.plan import Choice, Offer
    from gpuwizard.model.snapshot import Snapshot

VERDICTS = {"runs": "✓", "limited": "!", "unknown": "?", "fails": "✗"}
SERIES = 4  # how many of torch's newest series the short list shows


def torchs_state(snapshot: Snapshot, build: Build, environment: Environment | None) -> Judgement:
    """Return the verdict that a machine's card gives its torch. A failed test beats the files."""
    judgement = package_list.torchs_verdict(snapshot, build)
    test = last_result(environment, snapshot) if environment else snapshot.smoke
    if not test or test.ok or judgement.verdict == "fails":
        return judgement
    reason = Problem("smoke-failed", f"{build} failed its last test.")
    return Judgement(verdict="fails", reasons=(reason,))


def machine_text(snapshot: Snapshot, environment: Environment | None = None) -> str:
    machine, build = snapshot.machine, facts.installed_build(snapshot)
    python = [machine.python, " ".join(filter(None, [machine.os, machine.arch]))]
    if environment:
        python.append(f"{environment.prefix} ({environment.installer})")
    torch = "unknown" if snapshot.installed.packages is None else "not installed"
    if build:
        judgement = torchs_state(snapshot, build, environment)
        torch = f"{VERDICTS[judgement.verdict or 'unknown']} {judgement.reasons[0].summary}"
        torch = torch if str(build) in torch else f"{torch[0]} {build}. {torch[2:]}"
    rows = {
        "GPU": describe_cards(machine),
        "Driver": describe_driver(machine),
        "Python": ", ".join(filter(None, python)),
        "torch": torch,
    }
    return "\n".join(f"{name:<7} {value}" for name, value in rows.items() if value)


def target_text(target: Target) -> str:
    return machine_text(target.snapshot, None if target.preview else target.destination)


def offer_text(offer: Offer) -> str:
    reason = offer.ruled_out or offer.reasons[0]
    why = " ".join([reason.summary, *reason.evidence]).replace(str(offer.build), "It")
    return f"{offer.build.torch or '':<8} {offer.build.variant:<10} {offer.verdict:<8} {why}"


def findings_text(findings: Sequence[Problem], face: Face) -> str:
    """The root cause in full, and the errors that follow from it in a line each."""
    errors = [finding for finding in findings if finding.severity == "error"]
    findings, packages = package_list.set_apart(findings)
    parts = ["✓ No problem was found."] if all_clear([*findings, *packages]) else []
    parts += [problem_text(error, face) for error in errors[:1]]
    parts += [f"  Also: {error.summary}" for error in errors[1:]]
    parts += [problem_text(finding, face) for finding in findings if finding not in errors]
    return "\n".join([*parts, *(problem_text(each, face) for each in packages)])


def packages_text(
    packages: Sequence[Judgement], face: Face, findings: Sequence[Problem] = ()
) -> str:
    lines = package_list.lines(packages, findings)
    return "\n".join(problem_text(line, face, mark) for mark, line in lines)


def smoke_text(report: SmokeReport, face: Face) -> str:
    lines = [f"{report.mark} {report.summary}"]
    lines += [f"  {c.mark} {c.name}: {c.detail}" for c in report.checks]
    return "\n".join([*lines, *(problem_text(finding, face) for finding in report.findings)])


def outcome_text(outcome: Outcome, face: Face) -> str:
    cannot_start = outcome.smoke and outcome.smoke.ok and outcome.smoke.mark != "✓"
    lines = [f"{'!' if cannot_start else '✓'} {outcome.summary}"]
    if outcome.smoke:
        lines.append(smoke_text(outcome.smoke, face))
    if outcome.changed and outcome.smoke and outcome.smoke.failed:
        lines.append(f"To go back to what you had before: {face.line(Remedy('undo'))}")
    return "\n".join(lines)


# Builds


def builds_text(choice: Choice, everything: bool) -> str:
    if everything:
        return by_reason(choice.offers)
    shown = _those_that_matter(choice)
    more = len(choice.usable) - len(shown)
    return by_reason(shown) + (f"\n{more} older builds run too. --all lists all." if more else "")


def _those_that_matter(choice: Choice) -> list[Offer]:
    """The last release of each of the newest series, and the release that would be taken."""
    last = {offer.build.release.series: offer.build.torch for offer in reversed(choice.usable)}
    releases = {*list(last.values())[-SERIES:], choice.selected and choice.selected.build.torch}
    return [offer for offer in choice.usable if offer.build.torch in releases]


def by_reason(offers: Sequence[Offer]) -> str:
    """Give each reason once, with the builds that it holds for beneath it."""
    groups: dict[str, dict[str, list[str]]] = {}
    for offer in sorted(offers, key=lambda offer: BEST_FIRST.index(offer.verdict)):
        reason, build = offer.ruled_out or offer.reasons[0], offer.build
        mark = VERDICTS["fails" if offer.ruled_out else offer.verdict]
        is_plain = offer.verdict == "runs" and not offer.ruled_out
        why = " ".join([reason.summary, *(() if is_plain else reason.evidence)])
        releases = groups.setdefault(f"{mark} {why.replace(str(build), 'Each')}", {})
        releases.setdefault(build.torch or "", []).append(build.variant)
    lines = []
    for heading, releases in groups.items():
        lines.append(heading)
        lines += [f"    {release:<8} {', '.join(names)}" for release, names in releases.items()]
    return "\n".join(lines)


def fleet_text(fleet: Fleet, face: Face) -> str:
    """Return the build for each group of machines, and why the others have none."""
    count = sum(len(group.machines) for group in fleet.groups)
    if fleet.recommended:
        parts = [f"Recommended for all {count} machines: {fleet.recommended.build}."]
    elif len(fleet.groups) > 1:
        parts = [f"No build runs on all of them. The fewest groups that work: {len(fleet.groups)}."]
    else:
        parts = ["No build runs on all of them."]
    for group in fleet.groups:
        line = face.line(Remedy.choosing(group.offer.build))
        parts.append(f"✓ {group.offer.build}: {line}\n{_names(group.machines)}")
    for names, problem in fleet.unserved:
        parts.append(f"{problem_text(problem, face)}\n{_names(names)}")
    return "\n\n".join(parts)


def _names(names: Sequence[str]) -> str:
    text = f"On {len(names)}: {', '.join(names)}"
    return textwrap.fill(
        text, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )

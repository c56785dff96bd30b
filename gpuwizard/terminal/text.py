"""Machines, packages, builds and results as text: for a terminal, and a notebook's text/plain."""

from __future__ import annotations

import textwrap
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Iterator, Sequence, Sized

from gpuwizard.judge import facts
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.cards import describe_cards, describe_driver
from gpuwizard.judge.naming import is_nvidia_package
from gpuwizard.model.build import Build
from gpuwizard.model.judgement import BEST_FIRST, Judgement
from gpuwizard.model.problem import Problem, all_clear
from gpuwizard.model.request import Remedy
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.smoke.report import SmokeReport, last_result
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
_WORTH_SAYING = ("import-order", "optional-part")
_MARKS = {"fails": "✗", "unknown": "?", "limited": "!"}
_LIBRARIES = {"runs": "will run here", "limited": "not fully usable here", "unknown": "not checked"}


def torchs_state(snapshot: Snapshot, build: Build, environment: Environment | None) -> Judgement:
    """Return the verdict that a machine's card gives its torch. A failed test beats the files."""
    judgement = torchs_verdict(snapshot, build)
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
    findings, packages = set_apart(findings)
    parts = ["✓ No problem was found."] if all_clear([*findings, *packages]) else []
    parts += [problem_text(error, face) for error in errors[:1]]
    parts += [f"  Also: {error.summary}" for error in errors[1:]]
    parts += [problem_text(finding, face) for finding in findings if finding not in errors]
    return "\n".join([*parts, *(problem_text(each, face) for each in packages)])


def packages_text(
    packages: Sequence[Judgement], face: Face, findings: Sequence[Problem] = ()
) -> str:
    lines = package_lines(packages, findings)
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


def package_lines(
    packages: Sequence[Judgement], findings: Sequence[Problem] = ()
) -> Iterator[tuple[str, Problem]]:
    """Each line's mark, and what it says. torch has a row of its own on the machine's card.

    A fix is left out where an error among `findings` gives it, or where torch has the same fault.
    """
    told = {finding.summary for finding in findings if finding.severity == "error"}
    torchs = (each for each in packages if each.name == "torch" and each.verdict == "fails")
    shared = {reason.code for torch in torchs for reason in torch.reasons}
    others = [each for each in packages if each.name != "torch" and each.verdict]
    libraries = [each for each in others if _is_quiet_library(each)]
    for package in sorted(others, key=lambda each: each.is_fine):
        if package not in libraries:
            mark, line = _line(package)
            brief = line.severity == "note" or line.summary in told or line.code in shared
            yield mark, Problem(line.code, line.summary, severity=line.severity) if brief else line
    if libraries:
        yield _line_of_libraries(libraries)


def _line_of_libraries(libraries: Sequence[Judgement]) -> tuple[str, Problem]:
    counts = Counter(str(each.verdict) for each in libraries)
    parts = (f"{counts[key]} {text}" for key, text in _LIBRARIES.items() if key in counts)
    line = Problem("libraries", f"NVIDIA's libraries: {', '.join(parts)}.", "", "note")
    if "unknown" in counts:
        return "?", line
    return "✓" if "runs" in counts else "·", line


def _is_quiet_library(package: Judgement) -> bool:
    """torch brings a dozen of these, so they share a line unless one has news of its own."""
    no_card_known = {reason.code for reason in package.reasons} & {"unknown-gpu", "unknown-driver"}
    quiet = package.is_fine or (package.verdict == "unknown" and bool(no_card_known))
    return quiet and is_nvidia_package(package.name)


def set_apart(findings: Sequence[Problem]) -> tuple[list[Problem], list[Problem]]:
    """The other findings, and those that sum up the warnings which the list shows in full."""
    failing = [f for f in findings if f.code == "package-fails" and f.severity == "warning"]
    warned = [finding for finding in findings if finding.code == "package-warning"]
    together = []
    if failing:
        summary = f"{_count(failing)} above will not run here. torch does not need "
        summary += "it." if len(failing) == 1 else "them."
        together.append(Problem("package-fails", summary, severity="warning"))
    if warned:
        summary = f"See the warning for {_count(warned)} above."
        together.append(Problem("package-warning", summary, severity="warning"))
    return [finding for finding in findings if finding not in (*failing, *warned)], together


def torchs_verdict(snapshot: Snapshot, build: Build) -> Judgement:
    """That of its build, unless its libraries were read and tell of a fault."""
    judgement = judge_build(build, snapshot.machine)
    for torch in (each for each in snapshot.installed.gpu_packages or () if each.name == "torch"):
        if judgement.verdict == "runs" and torch.verdict and torch.reasons and not torch.is_fine:
            return Judgement(verdict=torch.verdict, reasons=torch.reasons)
    return judgement


def _count(packages: Sized) -> str:
    return f"{len(packages)} package{'s' * (len(packages) != 1)}"


def _line(package: Judgement) -> tuple[str, Problem]:
    if package.verdict == "runs":
        if package.concern:
            return "!", package.concern
        notes = [reason.summary for reason in package.reasons if reason.code in _WORTH_SAYING]
        return "✓", Problem("runs", ". ".join([str(package), *notes[:1]]), severity="note")
    reason = package.reasons[0] if package.reasons else Problem("unknown", f"{package.verdict}.")
    if package.name not in reason.summary:
        reason = replace(reason, summary=f"{package}: {reason.summary}")
    return "·" if package.is_fine else _MARKS[package.verdict or "unknown"], reason

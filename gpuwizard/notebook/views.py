"""Problems, machines and results as static HTML, each beside its terminal text."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any, Iterable, Sequence

from gpuwizard.judge import facts
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.cards import describe_cards, describe_driver
from gpuwizard.model.build import describe_variant, variant_of
from gpuwizard.model.plan import FromFiles
from gpuwizard.model.problem import Problem, all_clear
from gpuwizard.model.snapshot_text import one_line
from gpuwizard.model.versions import Version
from gpuwizard.notebook.frontend import View, card
from gpuwizard.terminal import text as terminal
from gpuwizard.terminal.face import Face, harmless, problem_text, progress_text

if TYPE_CHECKING:
    from gpuwizard.choose.target import Target
    from gpuwizard.install.undo import UndoPreview
    from gpuwizard.model.build import Build
    from gpuwizard.model.environment import Environment
    from gpuwizard.model.job import Progress
    from gpuwizard.model.judgement import Judgement
    from gpuwizard.model.snapshot import Snapshot
    from gpuwizard.smoke.report import SmokeReport

_MARKS = {"ok": "✓", "error": "✗", "warning": "!", "note": "i", "next": "→"}
_WITH_A_DIFFERENCE = ("write", "not-lasting")  # their evidence is the edit to a project's file
_TO_BE_SEEN = ("line-skipped", "write")  # notes that are shown as warnings are
TONES = {"runs": "ok", "limited": "warning", "unknown": "note", "fails": "error"}
_VERDICTS = {  # the words on the card
    "runs": "",
    "limited": "does not make full use of this machine",
    "unknown": "not checked",
    "fails": "cannot run here",
}
_CAUSES = {
    "arch-too-old": "cannot run here: your GPU is too old for it",
    "arch-too-new": "cannot run here: your GPU is too new for it",
    "driver-too-old": "cannot run here: your GPU's driver is too old for it",
    "cpu-build": "does not use your GPU",
}
_EXPLAINED = {  # on hover
    "capability": "NVIDIA's number for a generation of GPUs. A higher one is newer.",
    "CUDA": "NVIDIA's software for computing on a GPU. Each build of torch brings its own copy.",
    "glibc": "The basic library of a Linux system. Only a newer system has a newer one.",
    "index": "A server from which packages are downloaded.",
    "kernel": "The Python that runs this notebook's cells. A restart clears its variables.",
    "PTX": "GPU code that is not finished: the driver compiles it when it is first used.",
    "smoke test": "A short computation that shows whether torch works.",
    "variant": "What a build of torch is made for: a version of CUDA, or the CPU.",
}
_TERM = re.compile(rf"(?<![\w/.-])({'|'.join(_EXPLAINED)})(?![\w/-])")


# The parts of every screen


def prose(text: str) -> str:
    """Return text as HTML, with `backticks` as code, and terms of art explained on hover."""

    def explained(term: re.Match[str]) -> str:
        return f'<abbr title="{escape(_EXPLAINED[term[0]])}">{term[0]}</abbr>'

    parts = re.split(r"`([^`\n]+)`", escape(harmless(text)))
    parts[0::2] = [_TERM.sub(explained, words) for words in parts[0::2]]
    parts[1::2] = [f"<code>{code}</code>" for code in parts[1::2]]
    return "".join(parts)


def soft(lines: Iterable[str]) -> View:
    """Return lines in small print, less the empty ones."""
    said = [line for line in lines if line]
    html = "".join(f'<div class="gw-soft">{prose(line)}</div>' for line in said)
    return View(html, harmless("\n".join(said)))


def copyable(text: str) -> View:
    """One click selects all of it. Our JupyterLab extension also gives it a Copy button."""
    button = '<button class="gw-copy-button" aria-label="Copy" hidden></button>'
    html = f'<div class="gw-copyable"><pre class="gw-copy">{escape(text)}</pre>{button}</div>'
    return View(html, harmless(text))


def fold(title: str, inside: View, unfolded: bool = False) -> View:
    opening = f"<details{' open' * unfolded}><summary>{prose(title)}</summary>"
    return View(inside.html and f"{opening}{inside.html}</details>", inside.text)


def _mark(sign: str) -> str:
    return f'<span class="gw-mark">{sign}</span>'


def _message(tone: str, summary: str, more: str) -> str:
    mark = _mark(_MARKS[tone])
    return f'<div class="gw-message gw-{tone}">{mark} <b>{prose(summary)}</b>{more}</div>'


def message(tone: str, summary: str, *details: str) -> View:
    """`tone` is a severity, "ok" or "next"."""
    text = "\n  ".join([f"{_MARKS[tone]} {summary}", *filter(None, details)])
    return View(_message(tone, summary, soft(details).html), harmless(text))


def sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def line_to_run(purpose: str, line: str) -> View:
    html = f'<div class="gw-message">{soft([purpose]).html}{copyable(line).html}</div>'
    return View(html, harmless(f"{purpose} {line}"))


def aside(line: str) -> View:
    """Return a line with no mark, indented as a headline is."""
    return View(line and f'<div class="gw-message">{prose(line)}</div>', harmless(line))


def whom_to_ask(files: FromFiles) -> View:
    return aside(f"For help: {files.help}" if files.help else "")


def document(value: dict[str, Any]) -> View:
    return copyable(json.dumps(value, indent=1))


def version(text: str) -> str:
    """Write a build as everywhere else on a screen: 2.5.1+cu124 is 2.5.1 (CUDA 12.4)."""
    variant = variant_of(Version.parse(text))
    return f"{text.partition('+')[0]} ({describe_variant(variant)})" if variant else text


# Problems


def evidence(found: Problem) -> View:
    if not found.evidence or found.code not in _WITH_A_DIFFERENCE:
        return soft(found.evidence)
    text = harmless("\n".join(found.evidence))
    return View(f'<pre class="gw-difference">{escape(text)}</pre>', text)


def brief(found: Problem) -> Problem:
    """Return it as a headline: without its evidence, unless only a tool's words give the cause."""
    by_a_tool = found.code in ("install-failed", "not-found", "conda-failed")
    return replace(found, evidence=found.evidence[-2:] if by_a_tool else ())


def problem(found: Problem, face: Face) -> View:
    more = evidence(found).html
    if found.fix:
        more += f'<div class="gw-fix">{prose(found.fix)}</div>'
    if found.command:
        more += copyable(found.command).html
    if found.remedy is not None:
        more += soft([face.where(found.remedy)]).html + copyable(face.line(found.remedy)).html
    text = harmless(problem_text(found, face))
    return View(_message(found.severity, found.summary, more), text)


def hint(found: Problem, face: Face) -> View:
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
    return message("warning", found.summary, " ".join(words))


def problems(found: Iterable[Problem], face: Face) -> View:
    return sum((problem(each, face) for each in found), View())


def remarks(
    found: Iterable[Problem], face: Face, more: View, unfolded: bool = False, said: str = ""
) -> View:
    """Fold problems away, and `more` with them.

    A warning that is not yet `said` on the screen gives its fold a title, so that it is seen.
    """
    every = list(dict.fromkeys(found))
    unsaid = [each for each in every if each.summary not in said]
    warnings = [each for each in unsaid if each.severity != "note" or each.code in _TO_BE_SEEN]
    rest = problems([each for each in every if each not in warnings], face)
    return fold(_title(warnings), problems(warnings, face)) + fold("Details", rest + more, unfolded)


def _title(warnings: Sequence[Problem]) -> str:
    others = f" (and {len(warnings) - 1} more)" if len(warnings) > 1 else ""
    return f"! {warnings[0].summary}{others}" if warnings else ""


def findings(found: list[Problem], face: Face, has_its_button: bool) -> tuple[View, View]:
    """Return the first finding, which as text has them all, and the others."""
    others, packages = terminal.set_apart(found)
    notes = [finding for finding in others if finding.severity == "note"]
    faults = [finding for finding in (*others, *packages) if finding.severity != "note"]
    if all_clear(found):
        first = message("ok", "No problem was found.")
    else:
        cause = (faults or notes).pop(0)
        first = problem(replace(cause, remedy=None) if has_its_button else cause, face)
    errors = [finding for finding in faults if finding.severity == "error"]
    rest = problems((finding for finding in faults if finding not in errors), face)
    rest += fold(f"Other faults ({len(errors)})", problems(errors, face))
    rest += fold(f"Good to know ({len(notes)})", problems(notes, face))
    return View(first.html, harmless(terminal.findings_text(found, face))), View(rest.html)


# The machine


def machine(snapshot: Snapshot, environment: Environment | None, changing: bool = False) -> View:
    """Return the card. Another machine has no `environment`. One that is `changing` no torch."""
    it = snapshot.machine
    where = [f"Python {it.python}" if it.python else "", it.os]
    if environment:
        where[1:] = [f"{environment.prefix.name} ({environment.installer})"]
    if platform := facts.platform_of(it):
        where.append(platform.title)
    texts = {
        "GPU": describe_cards(it),
        "Driver": describe_driver(it),
        "Environment": ", ".join(filter(None, where)),
    }
    cells = {name: prose(text) for name, text in texts.items() if text}
    if environment:
        title = escape(str(environment.prefix))
        cells["Environment"] = f'<span title="{title}">{cells["Environment"]}</span>'
    if changing:
        return card({**cells, "torch": "being worked on…"}, "")
    cells["torch"] = _installed_torch(snapshot, environment)
    return card(cells, harmless(terminal.machine_text(snapshot, environment)))


def _installed_torch(snapshot: Snapshot, environment: Environment | None) -> str:
    build = facts.installed_build(snapshot)
    if not build:
        return "unknown" if snapshot.installed.packages is None else "not installed"
    judgement = terminal.torchs_state(snapshot, build, environment)
    verdict, reason = judgement.verdict or "unknown", judgement.reasons[0]
    words = "failed its test" if reason.code == "smoke-failed" else _VERDICTS[verdict]
    name = escape(f"{str(build).partition(' ')[2]} {words}".strip())
    mark = f'<span class="gw-{TONES[verdict]}">{_mark(terminal.VERDICTS[verdict])}</span>'
    return f'{mark} <span title="{escape(reason.summary)}">{name}</span>'


def target(it: Target, changing: bool = False) -> View:
    snapshot = it.snapshot if changing else it.judged_snapshot
    return machine(snapshot, None if it.preview else it.destination, changing)


def gpu_packages(it: Target) -> View:
    return packages(it.judged_snapshot.installed.gpu_packages or (), Face(it.asked, notebook=True))


def packages(
    judged: Sequence[Judgement], face: Face, told: Sequence[Problem] = (), unfolded: bool = False
) -> View:
    """Return a fold with a line for each GPU package. Its title names the first in trouble."""
    lines = list(terminal.package_lines(judged, told))
    troubled = [line for _, line in lines if line.severity != "note"]
    fine = [f"{mark} {line.summary}" for mark, line in lines if line.severity == "note"]
    title = _title(troubled) or "GPU packages"
    html = fold(title, problems(troubled, face) + soft(fine), unfolded).html
    return View(html, harmless(terminal.packages_text(judged, face, told)))


# Jobs


def verdict_on(build: Build, judgement: Judgement) -> str:
    """Say in a student's words why a build is of no use. Its reasons give the particulars."""
    reason = judgement.reasons[0]
    otherwise = f"cannot run here. {reason.summary.rstrip('.')}"
    return f"{build} {_CAUSES.get(reason.code, otherwise)}"


def what_undo_does(preview: UndoPreview, it: Target) -> str:
    """Say which torch comes back, and whether it can run."""
    build = preview.torch
    if not build:
        return "Undo removes torch again." if "torch" in preview.removes else preview.summary
    judgement = judge_build(build, it.snapshot.machine)
    if judgement.verdict in ("fails", "limited"):
        return f"Undo brings back {build}, which {_VERDICTS[judgement.verdict]}."
    return f"Undo brings back {build}."


def checks(report: SmokeReport) -> View:
    lines = [f"{check.mark} {check.name}: {check.detail}" for check in report.checks]
    return soft([report.summary, *lines])


def meter(progress: Progress | None, seconds: float) -> View:
    """Return how far a download is, or else how long the job has run."""
    said = soft([progress_text(progress) if progress else f"{seconds:.0f} s so far"])
    bar = ""
    if progress and progress.total:
        share = min(100, round(100 * progress.done / progress.total))
        bar = (
            f'<div class="gw-bar" role="progressbar" aria-valuenow="{share}">'
            f'<div style="width:{share}%"></div></div>'
        )
    return View(f'<div class="gw-meter">{bar}{said.html}</div>', said.text)


def log(lines: Iterable[str]) -> View:
    """Newest last, and scrolled to the end."""
    text = escape(harmless("\n".join(lines)))
    return View(text and f'<div><pre class="gw-log">{text}</pre></div>')


def hand_in(found: Snapshot) -> View:
    """Return the line so that one click selects it, which needs no extension and no script."""
    test = "torch was not tested."
    if found.smoke:
        test = f"torch {'passed' if found.smoke.ok else 'failed'} its last test."
    how = "Click the line once to select all of it, and copy it with Ctrl+C (⌘C on a Mac)."
    heading = message("next", f"The hand-in of {found.name}: {test}", how)
    if not found.name:
        again = "To hand it in, type your name into the cell, and run the cell again."
        heading = message("warning", "This line has no name in it.", again, how)
    return heading + copyable(one_line(found))

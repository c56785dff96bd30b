"""Why it does not work: here, on a snapshot's machine, or on one that pasted text shows.

What can be measured is measured, and outranks what is read.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

from gpuwizard.diagnosis.case import Interpreter, Occasion
from gpuwizard.diagnosis.failures import failing_import
from gpuwizard.diagnosis.findings import diagnose, hint
from gpuwizard.diagnosis.paste import interpreter_in, is_snapshot, parse_paste
from gpuwizard.diagnosis.privacy import shareable
from gpuwizard.judge.cards import assume
from gpuwizard.judge.packages import judge_snapshot
from gpuwizard.judge.requires import by_name
from gpuwizard.model.environment import Environment, Kernel, Raised
from gpuwizard.model.job import Job
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.problem import BadInput, Failure, Problem
from gpuwizard.model.request import Remedy, Request
from gpuwizard.model.snapshot import Evidence, Snapshot
from gpuwizard.model.snapshot_text import LINE, lines_or_stump, parse_line, parse_snapshot
from gpuwizard.system import threads
from gpuwizard.system.files import are_several, read_text, user_path

if TYPE_CHECKING:
    from gpuwizard.choose.target import Target

_LOOK_LIMIT = 3  # seconds that a hint waits for the probe
# For a hint with one of these codes, a look at the machine may give a better one.
_OF_THE_MACHINE = (
    *("cpu-build", "wrong-vendor", "jetson-build", "arch-too-new", "arch-too-old", "no-gpu"),
    *("gpu-hidden", "no-driver", "driver-too-old", "driver-mismatch", "driver-stuck", "no-torch"),
    *("wrong-environment", "companion-mismatch", "numpy-abi", "torch-too-old", "torch-fails"),
    *("cuda-libs-mismatch", "library-shadowed", "gpu-crash"),
)


@dataclass(frozen=True)
class Diagnosis:
    snapshot: Snapshot
    findings: list[Problem]  # the root cause first
    environment: Environment | None = None  # None for another machine
    code: str | None = None  # the code that failed when it was run here
    raised: Raised | None = None  # how it failed

    @property
    def packages(self) -> tuple[Judgement, ...]:
        return self.snapshot.installed.gpu_packages or ()

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "packages": [package.to_json() for package in self.packages],
            "cure": None,
        }


@dataclass(frozen=True)
class _Run:
    """Code that was run in a child process."""

    code: str | None = None
    raised: Raised | None = None  # its first failure
    remarks: tuple[Problem, ...] = ()

    @property
    def mentions_torch(self) -> bool:
        return "torch" in f"{self.code} {self.raised.text if self.raised else ''}".lower()


def doctor(
    request: Request, kernel: Kernel | None = None, paste: str | None = None, job: Job | None = None
) -> Diagnosis:
    """Examine the machine that the request means. `kernel` is the one that is asking, if one is."""
    _check(request, paste)
    if not request.snapshots and (paste is None or request.here or request.python):
        return _examine_here(request, None if request.python else kernel, paste, job or Job())
    snapshot, asked_for = _stored(request) if request.snapshots else (None, ())
    occasion = Occasion(asked_for=asked_for)
    if paste is not None:
        snapshot = _read(paste, snapshot)
        occasion = replace(occasion, origin="paste", python=interpreter_in(paste))
    assert snapshot
    snapshot = replace(snapshot, machine=assume(snapshot.machine, request.gpu, request.cuda))
    return Diagnosis(judge_snapshot(snapshot), diagnose(snapshot, request.require_gpu, occasion))


def explain_error(kernel: Kernel) -> Problem | None:
    """Return the hint for the kernel's error. The machine is probed only if it may be at fault."""
    from gpuwizard.probe.python.kernel import with_changes

    python = Interpreter(sys.executable, not importlib.util.find_spec("pip"), is_kernel=True)
    occasion = Occasion(python, "kernel", kernel.raised, is_torch_loaded="torch" in kernel.imported)
    error = kernel.raised.text if kernel.raised else None
    evidence = with_changes(Evidence(), kernel)
    found = hint(Snapshot(error=error, evidence=evidence), occasion)
    if not found or found.code not in _OF_THE_MACHINE:
        return found

    def look() -> Snapshot:
        from gpuwizard.choose.target import examine_despite_policy
        from gpuwizard.probe.python.environment import torches_elsewhere

        target = examine_despite_policy(Request(), kernel)
        more = replace(evidence, other_torches=torches_elsewhere(target.environment))
        return replace(target.snapshot, error=error, evidence=more)

    try:
        seen = threads.start(look).result(_LOOK_LIMIT)  # a stuck driver must not hold the cell
    except (Failure, futures.TimeoutError):
        return found
    return hint(seen, replace(occasion, is_here=True))


def read_paste(text: str) -> Snapshot:
    """Return what the text shows, as a snapshot that is fit to store and to share."""
    found = _read(text, None)
    if is_snapshot(text):  # its variables lost their owner's name when it was made
        return replace(shareable(found), machine=found.machine)
    return shareable(found)


def unused_beside_paste(request: Request) -> list[Problem]:
    summary = "--python was not used: only the pasted text was read."
    fix = "Leave --paste out to describe that environment."
    return [Problem("not-checked", summary, fix, "note")] if request.python else []


def _check(request: Request, paste: str | None) -> None:
    if are_several(request.snapshots):
        fix = "Name one snapshot, or sum up a folder of them with `gpuwizard report FOLDER`."
        raise BadInput("The doctor looks at one machine at a time.", fix)
    errors = {"--try": request.code, "--from": request.from_file, "pasted text": paste is not None}
    given = [name for name, value in errors.items() if value]
    if len(given) > 1:
        summary = f"The doctor takes one failure at a time, and was given {' and '.join(given)}."
        raise BadInput(summary, "Leave all but one of them out.")
    if request.snapshots and (request.code or request.from_file or request.here):
        summary = "--try, --from and --here are about this machine, and --snapshot about another."
        raise BadInput(summary, "Leave --snapshot out, or run the doctor on that machine.")


def _read(text: str, measured: Snapshot | None) -> Snapshot:
    """Read pasted text. A line from `snapshot --line` in it outranks the words around it."""
    lines = lines_or_stump(text)
    if len({line[0] for line in lines}) > 1:
        fix = "Paste one of them, or sum them all up with `gpuwizard report FILE`."
        raise BadInput("The pasted text holds the lines of several machines.", fix)
    if lines and not measured:
        measured = parse_line(lines[0], "the pasted text")
    return parse_paste(LINE.sub("", text), measured)


def _stored(request: Request) -> tuple[Snapshot, tuple[str, ...]]:
    """Return the snapshot, and the packages that a policy asks for."""
    from gpuwizard.choose.target import for_assumed_card
    from gpuwizard.project.policy import with_policy

    snapshot = parse_snapshot(read_text(request.snapshots[0]), request.snapshots[0])
    if not snapshot.installed.gpu_packages:
        return snapshot, ()
    with_files, _ = with_policy(request, Path.cwd(), Path(sys.prefix))
    return for_assumed_card(snapshot, request), tuple(by_name(with_files.companions))


def _examine_here(
    request: Request, kernel: Kernel | None, paste: str | None, job: Job
) -> Diagnosis:
    from gpuwizard.choose.target import examine_despite_policy
    from gpuwizard.probe.child import try_code
    from gpuwizard.probe.evidence import gather_evidence

    target = examine_despite_policy(replace(request, from_file=None), kernel, job)
    environment = target.environment
    python = Interpreter(str(environment.python), environment.installer == "uv", bool(kernel))
    occasion = Occasion(python, is_here=True, is_python_named=bool(request.python))
    occasion = replace(occasion, asked_for=tuple(by_name(target.request.companions)))
    seen = target.snapshot if paste is None else _read(paste, target.snapshot)
    run = _run_code(request, environment, job)
    if run.code:
        occasion = replace(occasion, origin="tried", raised=run.raised)
    elif paste is not None:
        occasion = replace(occasion, origin="paste")
    elif kernel and kernel.raised:
        run, occasion = _retry(kernel, environment, occasion, job)

    ask_pip = bool(kernel or not (request.python or environment.torch_folder))
    with ThreadPoolExecutor(1) as pool:  # the files are read while torch is imported
        judging = pool.submit(lambda: target.judged_snapshot)
        evidence = gather_evidence(seen, environment, kernel, ask_pip)
    real_values = {name: os.environ.get(name, value) for name, value in seen.machine.env.items()}
    machine = assume(replace(seen.machine, env=real_values), request.gpu, request.cuda)
    error = occasion.raised.text if occasion.raised else seen.error
    snapshot = judge_snapshot(
        replace(judging.result(), machine=machine, error=error, evidence=evidence)
    )
    findings = _findings(snapshot, occasion, run, target)
    if not run.raised and evidence.torch_error and not evidence.device:
        run = _Run("import torch", try_code(environment.python, "import torch", job=job))
    return Diagnosis(snapshot, findings, environment, run.code if run.raised else None, run.raised)


def _findings(snapshot: Snapshot, occasion: Occasion, run: _Run, target: Target) -> list[Problem]:
    require_gpu = target.asked.require_gpu
    findings = [*target.notes, *diagnose(snapshot, require_gpu, occasion), *run.remarks]
    if run.code and not require_gpu and not run.mentions_torch:
        findings = [_as_aside(each) if each.code == "no-torch" else each for each in findings]
    if any(finding.severity == "error" for finding in findings):
        return findings
    return [*_failed_test(target.environment, target.snapshot), *findings]


def _as_aside(finding: Problem) -> Problem:
    """Return a finding as a note, since the code that was tried does not depend on it."""
    return replace(finding, severity="note", fix="", evidence=(), remedy=None, command=None)


def _failed_test(environment: Environment, snapshot: Snapshot) -> list[Problem]:
    """Return a warning if this torch failed its last smoke test, which tries more than we do."""
    from gpuwizard.smoke.report import last_findings, last_result

    result = last_result(environment, snapshot)
    if not result or result.ok:
        return []
    summary = f"This torch failed its last test. {result.summary}"
    causes = tuple(finding.summary for finding in last_findings(environment)[:1])
    return [Problem("smoke-failed", summary, "Test it again.", "warning", causes, Remedy("smoke"))]


def _run_code(request: Request, environment: Environment, job: Job) -> _Run:
    """Run what --try or --from gives, if one is given."""
    from gpuwizard.probe.child import try_code, try_each
    from gpuwizard.project.imports import import_lines

    if request.code:
        job.step("Running the code")
        raised = try_code(environment.python, request.code, job=job)
        ran = Problem("runs", "The code ran to its end.", severity="note")
        return _Run(request.code, raised, () if raised else (ran,))
    if not request.from_file:
        return _Run()
    lines = import_lines(user_path(request.from_file))
    if not lines:
        summary = (
            f"{request.from_file} has no line that imports another package, so none was tried."
        )
        return _Run(remarks=(Problem("not-checked", summary, severity="note"),))
    job.step(f"Trying the imports of {request.from_file}")
    outcomes = try_each(environment.python, [line.code for line in lines], job)
    failed = [
        (f"{line.origin}: {line.code}", raised) for line, raised in zip(lines, outcomes) if raised
    ]
    code = "\n".join(line.code for line in lines)
    return _Run(code, failed[0][1] if failed else None, (_sum_up(failed, len(lines)),))


def _sum_up(failed: Sequence[tuple[str, Raised]], count: int) -> Problem:
    """Return how a project's imports went, with each that fails."""
    if not failed:
        return Problem("runs", f"Every import works ({count} tried).", severity="note")
    summary = f"Of {count} imports, these fail. The first is explained above."
    lines = (f"{place} ({raised.headline.splitlines()[0][:160]})" for place, raised in failed)
    return Problem("package-missing", summary, severity="note", evidence=tuple(lines))


def _retry(
    kernel: Kernel, environment: Environment, occasion: Occasion, job: Job
) -> tuple[_Run, Occasion]:
    """Try the import that failed in the kernel in a new process, to see if it still fails."""
    from gpuwizard.probe.child import try_each

    assert kernel.raised
    with_error = replace(occasion, origin="kernel", raised=kernel.raised)
    with_error = replace(with_error, is_torch_loaded="torch" in kernel.imported)
    code = failing_import(kernel.raised)
    if not code:
        return _Run(), with_error
    (again,) = try_each(environment.python, [code], job)
    if again:  # another kind of failure may come from the empty folder that it ran in
        return _Run(code, again) if again.kind == kernel.raised.kind else _Run(), with_error
    has_worked_since = code.startswith("import ") and code.split()[1] in kernel.loaded_at
    was_only_missing = kernel.raised.kind == "ModuleNotFoundError" and not kernel.raised.packages
    if has_worked_since or was_only_missing:
        return _Run(), replace(occasion, origin="kernel")
    return _Run(), replace(with_error, passes_afresh=True)

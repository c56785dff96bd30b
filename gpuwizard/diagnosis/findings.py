"""Why torch does not use the GPU, or a package fails beside it. Nothing here touches the machine.

1. `transcript` splits a text into errors, warnings, commands and prose.
2. `causes`, `failures` and `clues` draw clues from its messages, its exception and the facts.
3. The judge gives its verdict on torch and on each package.
4. `weighing` ranks the causes in data/ by those clues.
5. `fixes` fills in the next step.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterable, Iterator, Sequence

from gpuwizard.diagnosis import fixes
from gpuwizard.diagnosis.case import Case, Occasion
from gpuwizard.diagnosis.causes import causes_in
from gpuwizard.diagnosis.tool_output import with_stated
from gpuwizard.diagnosis.transcript import Part, about_the_gpu
from gpuwizard.diagnosis.weighing import GUESS, Weighing
from gpuwizard.judge.known_packages import module_of
from gpuwizard.judge.naming import is_nvidia_package
from gpuwizard.judge.packages import judge_snapshot
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Remedy
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.model.versions import Version

_A_SNAPSHOT = Occasion()
_SEVERITIES = ("error", "warning", "note")
_CURED_BY_A_BUILD = (
    *("cpu-build", "wrong-vendor", "jetson-build", "arch-too-new", "arch-too-old"),
    *("driver-too-old", "companion-mismatch", "no-torch"),
)
_ASK_TORCH = "{python} -m torch.utils.collect_env"
_ASK_DRIVER = "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"
_ASK_ARCHS = '{python} -c "import torch; print(torch.__version__, torch.cuda.get_arch_list())"'
_EVERYDAY = r"\b(Name|Key|Index|Syntax|ZeroDivision|FileNotFound|UnboundLocal)Error"
_PASSED_ON = r"running command|returned non-zero|exit (code|status)"
_ANNOUNCES = r"(?i)\b(an|this|following|same) error\b[^:]*:? *$"


def diagnose(
    snapshot: Snapshot, require_gpu: bool = False, occasion: Occasion = _A_SNAPSHOT
) -> list[Problem]:
    """Return every finding, the root cause first."""
    occasion = replace(occasion, require_gpu=require_gpu)
    case = Case(judge_snapshot(with_stated(snapshot)), occasion)
    weighing = Weighing(case)
    found = _with_packages(weighing.findings(), weighing)
    found = _with_open_questions(_with_replacement(found, case), weighing)
    if case.part_read:
        summary = f"The text is long, so the doctor read {case.part_read}."
        found.append(Problem("not-checked", summary, severity="note"))
    if full := [f"cuda:{number}" for number in case.evidence.busy_cards or ()]:
        free = f"cuda:{len(full)}" if case.works else None  # the cards are tried in their order
        found.append(busy_cards(full, free, case.evidence.memory_holders))
    if occasion.origin == "paste" and not occasion.is_here:
        found = [fixes.for_another_machine(each, case) for each in found]
    return _in_order(found)


def hint(snapshot: Snapshot, occasion: Occasion = _A_SNAPSHOT) -> Problem | None:
    """Return the likeliest cause of the snapshot's error, or None if there is nothing to add."""
    weighing = Weighing(Case(with_stated(snapshot), occasion))
    leader = weighing.ranked[0] if weighing.ranked else None
    if not leader or not (leader.cause.precedes or weighing.explains(leader, weighing.last)):
        return None
    found = _with_replacement(weighing.findings(), weighing.case)[0]
    speaks_for_itself = found.code == "package-missing" and found.severity == "warning"
    is_a_guess = leader.score < GUESS and "unused" not in weighing.clues
    return None if speaks_for_itself or is_a_guess else found


def failed_transport(log: str) -> Problem | None:
    """For a failed all-reduce, return the transport that NCCL complained of, or had chosen."""
    lines = log.splitlines() if "NCCL" in log else []
    complaints = [line for line in lines if "NCCL INFO" not in line]
    transports = [cause for cause in causes_in("processes") if "mention" in cause.wording]
    for telling in (complaints, [line for line in lines if " via " in line]):
        for cause in transports:
            if found := [line for line in telling if re.search(cause.wording["mention"], line)]:
                without_host = found[0].rpartition("NCCL ")[2].strip()
                summary, fix = cause.wording["summary"], cause.wording["fix"]
                return Problem(cause.code, summary, fix, evidence=(without_host,))
    return None


def busy_cards(full: Sequence[str], free: str | None, holders: Sequence[str] | None) -> Problem:
    """Return the finding for devices that others have filled. `free` is one that they have not."""
    summary = f"The GPU ({', '.join(full)}) is busy: its memory is taken, so it was not tested."
    fix = "Shut down the notebooks or programs that hold it, or wait for them. Then ask again."
    if free:
        fix = f'Use the device "{free}", which is free, or wait for the busy card.'
    return Problem("gpu-busy", summary, fix, "warning", tuple(holders or ()))


def _in_order(found: Sequence[Problem]) -> list[Problem]:
    """Return the errors first, and each cause once."""
    first: dict[object, Problem] = {}
    for problem in sorted(found, key=lambda problem: _SEVERITIES.index(problem.severity)):
        is_of_a_package = problem.code in ("package-fails", "package-warning")
        first.setdefault(problem if is_of_a_package else problem.code, problem)
    return list(first.values())


def _has_error(found: Sequence[Problem]) -> bool:
    return any(problem.severity == "error" for problem in found)


def _with_packages(found: list[Problem], weighing: Weighing) -> list[Problem]:
    """Add the judge's faults: a warning for each package, or an error where the user needs it."""
    case = weighing.case
    packages = {each.name: each for each in case.installed.gpu_packages or ()}
    torch = packages.pop("torch", Judgement())
    torchs_faults = {fault.code for fault in _faults(torch)}
    has_error = _has_error(found)
    is_measured = has_error and weighing.ranked and weighing.ranked[0].is_in_the_facts
    first: list[Problem] = []
    later: list[Problem] = []
    for package in packages.values():
        fault = next(_faults(package), None)
        if not fault:
            later += _concerns(package)
        elif package.name in COMPANIONS and fault.code == "companion-mismatch":
            said = (f"Installed: {package} and torch {case.installed.version('torch')}.",)
            fault = replace(fault, evidence=fault.evidence or said)
            found = [_with_verdict(each, fault) for each in found]
            later.append(fault)
        elif _is_named(package, weighing):  # its files say more than its error
            place = later if torchs_faults or is_measured else first
            place.append(replace(fault, code="package-fails"))
        elif package.name in case.occasion.asked_for and package.verdict == "fails":
            later.append(replace(fault, code="package-fails"))
        elif not (has_error and fault.code in torchs_faults):  # one cause is told once
            later.append(replace(fault, code="package-fails", severity="warning"))
    if torch.verdict == "fails" and not (has_error or case.evidence.device):
        later += _with_code(_faults(torch), "cuda-libs-mismatch")
    return [*first, *found, *later]


def _with_code(problems: Iterable[Problem], code: str) -> list[Problem]:
    return [problem for problem in problems if problem.code == code]


def _concerns(package: Judgement) -> Iterator[Problem]:
    """Yield the warning for a package that has no fault, if it deserves one."""
    if not package.concern:
        return
    if package.concern.code == "companion-mismatch":
        yield package.concern
    elif package.verdict in ("runs", "limited") and not is_nvidia_package(package.name):
        yield replace(package.concern, code="package-warning")


def _with_verdict(problem: Problem, fault: Problem) -> Problem:
    """Return the finding in the judge's words, if both are about the same fault."""
    if (problem.code, problem.package) != (fault.code, fault.package):
        return problem
    return replace(problem, summary=fault.summary, evidence=(*problem.evidence, *fault.evidence))


def _faults(package: Judgement) -> Iterator[Problem]:
    """A package that serves only some of the cards has them too."""
    return (reason for reason in package.reasons if reason.severity == "error")


def _is_named(package: Judgement, weighing: Weighing) -> bool:
    """Return whether the last error names this package or its faulty file."""
    case = weighing.case
    number = weighing.last if weighing.last in case.errors else max(case.errors, default=None)
    files = (re.sub(r".*[/\\]|\..*", "", fault.file or "") for fault in _faults(package))
    own_files = (name for name in files if len(name) > 6)  # _C and _ext could be anyone's
    names = "|".join(map(re.escape, {package.name, module_of(package.name), *own_files}))
    text = "" if number is None else "\n".join(case.parts[number].lines)
    return bool(re.search(rf"(?i)(?<![a-z0-9])(?:lib)?(?:{names})(?![a-z0-9-]|==)", text))


def _with_replacement(found: list[Problem], case: Case) -> list[Problem]:
    """Put the install that replaced a torch before whatever another install would cure."""
    errors = [each for each in found if each.severity == "error"]
    is_stale = bool(_with_code(errors, "stale-kernel"))
    cause = next((each for each in errors if each.code != "stale-kernel"), None)
    if cause and cause.code not in _CURED_BY_A_BUILD:
        return found
    is_torchs_fault = cause and cause.code != "companion-mismatch"
    before = case.installed.previous_torch
    if is_torchs_fault and is_stale:
        before = case.installed.imported_torch or before
    is_gone = cause and not case.build
    if not before or not (is_gone or case.differs_from(before)):
        return found
    replaced = _replaced(before, cause, case)
    if not cause and _is_seen_to_fit(case):
        return [*found, replace(replaced, fix="", severity="note", remedy=None)]
    if is_stale and not is_torchs_fault:
        return found
    ending = ", and then restart the kernel." if is_stale else "."
    return [replace(replaced, fix=replaced.fix + ending), *found]


def _replaced(before: Version, cause: Problem | None, case: Case) -> Problem:
    """Return the finding that torch `before` was replaced. Its fix lacks its last words."""
    evidence = [cause.summary] if cause else []
    if case.build:
        evidence.append(f"Now installed: torch {case.installed.version('torch')}.")
    fix, remedy = "Put that torch back", fixes.putting_back(before, case)
    if not remedy:
        fix, remedy = "Install a torch that runs here", (cause and cause.remedy) or Remedy()
    summary = f"A later install replaced torch {before}."
    return Problem("torch-replaced", summary, fix, "error", tuple(evidence), remedy)


def _is_seen_to_fit(case: Case) -> bool:
    is_judged_to = case.reasons.keys() & {"has-code", "no-gpu"} and not case.errors
    return bool(case.evidence.device or is_judged_to)


def _with_open_questions(found: list[Problem], weighing: Weighing) -> list[Problem]:
    """Add what is still unexplained or unknown, so that it never gets an all-clear."""
    case, has_error = weighing.case, _has_error(found)
    if _fails_in_another_way(case):
        summary, fix = "torch fails here too, in another way.", "Run the doctor by itself."
        found = [*found, _torch_fails(summary, fix, case)]
    elif _does_not_work(case) and not has_error:
        summary = "torch does not work here, for a reason that the doctor does not know."
        fix = "Install torch into a new environment. If it fails there too, ask for help."
        return [_torch_fails(summary, fix, case), *found]
    if not has_error or case.occasion.origin == "tried":
        return _with_unexplained(found, weighing)
    part = _unexplained(weighing, has_any_finding=True)
    if part and _is_last_exception(part, case) and not re.search(_PASSED_ON, part.headline):
        return [*found, _cannot_explain(part, weighing)]
    return found


def _does_not_work(case: Case) -> bool:
    """Tell whether torch, when it was run, failed or left the GPU idle."""
    if case.evidence.busy_cards:
        return False
    if not case.evidence.device:
        return bool(case.evidence.torch_error)
    return case.evidence.device == "cpu" and any(not gpu.assumed for gpu in case.cards)


def _fails_in_another_way(case: Case) -> bool:
    """Tell whether torch failed, and not as the code that was tried did."""
    tried, evidence = case.occasion.raised, case.evidence
    if not tried or case.occasion.origin != "tried" or evidence.device or not _does_not_work(case):
        return False
    return tried.headline.splitlines()[0] not in str(evidence.torch_error)


def _torch_fails(summary: str, fix: str, case: Case) -> Problem:
    said = case.evidence.torch_error or "It computes on the CPU only."
    return Problem("torch-fails", summary, fix, evidence=tuple(said.splitlines()[-3:]))


def _with_unexplained(found: list[Problem], weighing: Weighing) -> list[Problem]:
    """Add a word on the user's message or, where there is none, on the facts that are missing."""
    case, has_cause = weighing.case, bool(weighing.ranked)
    harmless = [(cause, clue) for cause, clue in case.harmless if clue.parts & set(case.given)]
    if harmless and not has_cause and case.occasion.origin != "kernel":
        cause, clue = harmless[0]
        summary, fix = cause.wording["summary"], cause.wording["fix"]
        found = [*found, Problem(cause.code, summary, fix, "warning", clue.evidence)]
    if part := _unexplained(weighing, has_any_finding=has_cause or bool(case.harmless)):
        question = _cannot_explain(part, weighing)
        if case.occasion.origin == "tried":
            return [replace(question, severity="error"), *found]
        if _is_last_exception(part, case) or not has_cause:
            return [question, *found]
        return [*found, question]
    if not has_cause and not case.harmless and (gap := _gap(case)):
        summary = f"The doctor needs more to go on: it cannot tell {gap[0]}."
        fix = f"Run `{gap[1]}` on that machine, and add its output."
        return [*found, Problem("unsettled", summary, fix, "note")]
    return found


def _is_last_exception(part: Part, case: Case) -> bool:
    return bool(case.errors and part is case.parts[case.errors[-1]] and part.raised)


def _unexplained(weighing: Weighing, has_any_finding: bool) -> Part | None:
    """Return the last of the user's messages that no finding accounts for."""
    case, left = weighing.case, []
    for number, part in case.telling.items():
        is_told = any(weighing.explains(each, number) for each in weighing.shown)
        is_told = is_told or any(number in each.parts for each in weighing.candidates)
        if number not in case.given or is_told or part.kind in ("prose", "command"):
            continue
        only_announces = has_any_finding and re.search(_ANNOUNCES, part.headline)
        if case.occasion.origin == "kernel":  # its last error may be unrelated, or mended since
            is_open = number not in weighing.recognised and _concerns_torch(part)
        elif weighing.ranked:
            is_open = bool(part.raised)
        else:
            is_open = part.kind == "error" or not only_announces
        if is_open:
            left.append(part)
    errors = [part for part in left if part.kind == "error"]
    return (errors or left)[-1] if left else None


def _concerns_torch(part: Part) -> bool:
    said = part.headline
    if part.raised and part.raised.packages[-1:] == ["torch"] and not re.search(_EVERYDAY, said):
        return True
    return about_the_gpu(said)


def _cannot_explain(part: Part, weighing: Weighing) -> Problem:
    case, said = weighing.case, (part.headline[:240],)
    is_missing = part.raised and part.raised.kind == "ModuleNotFoundError"
    is_elsewhere = part.kind == "error" and not _concerns_torch(part)
    is_passed_on = re.search(_PASSED_ON, said[0])
    if is_missing or (is_elsewhere and not is_passed_on):
        summary = "The doctor cannot explain this error. Nothing in it points to torch's install."
        fix = (
            "Look at the line of your own code that is lowest in the traceback, and search for the "
            "message together with the name of the package that raised it."
        )
        if is_missing:
            summary = "This Python has no module of that name. Nothing points to torch's install."
            fix = "Check the spelling. Then install the package that provides it into this Python."
        return Problem("unsettled", summary, fix, "warning", said)
    if case.evidence.device:
        summary = "The doctor cannot explain this message. torch imports and computes here now."
        fix = "Restart Python and try again. If it comes back, ask for help with the report."
        return Problem("unsettled", summary, fix, "warning", said)
    what, command = _gap(case) or (None, "gpuwizard doctor")
    summary = "The doctor cannot explain this message"
    summary += f", and cannot tell {what}." if what else ", although this torch fits the machine."
    fix = f"Run `{command}` on that machine, and add its output."
    return Problem("unsettled", summary, fix, "warning", said)


def _gap(case: Case) -> tuple[str, str] | None:
    """Return what is not known, and the command that tells."""
    if case.evidence.device or case.evidence.torch_error:
        return None
    if not case.build or "unknown-build" in case.reasons:
        what, command = "which torch is installed", _ASK_TORCH
    elif case.reasons.keys() & {"unknown-gpu", "unknown-driver"}:
        what = "which GPU and driver this machine has"
        on_nvidia = {case.build.vendor, case.vendor} <= {None, "nvidia"}
        command = _ASK_DRIVER if on_nvidia else _ASK_TORCH
    elif "unknown-code" in case.reasons:
        what, command = "which cards this torch has code for", _ASK_ARCHS
    else:
        return None
    return what, command.format(python=case.python.command)

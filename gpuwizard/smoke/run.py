"""Prove that torch works, by running it in a child process of the target's Python."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Sequence

from gpuwizard.choose.target import Target
from gpuwizard.diagnosis.findings import busy_cards, diagnose, failed_transport
from gpuwizard.diagnosis.obstacle import obstacle
from gpuwizard.judge import facts, known_packages
from gpuwizard.judge.cards import DEVICES, main_cards, unused_amd_targets
from gpuwizard.model.build import COMPANIONS, UNKNOWN
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Problem, redact
from gpuwizard.probe import nvidia
from gpuwizard.probe.child import run_script
from gpuwizard.probe.slurm import ask_every_kind, read_problem
from gpuwizard.smoke.report import Check, SmokeReport, remember
from gpuwizard.smoke.steps import (
    ALL_REDUCE,
    BASIC,
    DEEP,
    FIND,
    IMPORT,
    SmokeStep,
    asked_packages,
    fault_in_files,
    other_packages,
    package_failure,
    rotary_failure,
    with_imports,
)


@dataclass
class _Results:
    checks: dict[str, Check] = field(default_factory=dict)
    failures: dict[str, tuple[SmokeStep, str]] = field(default_factory=dict)  # with all it printed
    gpus: dict[str, str] = field(default_factory=dict)  # torch's name for the device: the card's
    busy: list[str] = field(default_factory=list)  # those that others have filled
    warnings: list[Problem] = field(default_factory=list)

    @property
    def tested(self) -> dict[str, str]:
        return {device: name for device, name in self.gpus.items() if device not in self.busy}

    @property
    def all_busy(self) -> bool:
        return bool(self.busy) and not self.tested

    def fail(self, name: str, step: SmokeStep, detail: str, error: str = "") -> None:
        self.checks[name] = Check(name, False, redact(detail))
        self.failures[name] = (step, error)


def smoke(
    target: Target, job: Job, deep: bool = False, partition: str | None = None
) -> SmokeReport:
    """With `partition`, the test runs on the cards of that Slurm partition and not here."""
    if target.preview:
        raise BadInput(
            "A snapshot describes another machine, so nothing can be run on it from here.",
            "Run the smoke test on that machine, or leave --snapshot out.",
        )
    if partition:
        return smoke_on(partition, target, job, deep)
    job.step("Testing torch")
    results = _Results()
    _run(target, [*BASIC, *asked_packages(target), *(DEEP if deep else ())], job, results)
    # Where torch itself fails, each further process would only repeat its error.
    basics_failed = any(step in BASIC for step, _ in results.failures.values())
    goes_on = deep and not (basics_failed or results.all_busy)
    if goes_on:  # in a new process: in exclusive mode, a card that we had used would be busy
        _run(target, [IMPORT, FIND, ALL_REDUCE], job, results)
    findings = [
        problem
        for name, (step, error) in results.failures.items()
        for problem in _causes(target, step, results.checks[name], error)
    ]
    findings += [*results.warnings, *_mark_cpu_editions(target, results), *_busy(target, results)]
    checks, summary = list(results.checks.values()), _summary(target, results)
    if goes_on:
        for step in other_packages(target):
            check = _alone(target, step, job, results.busy)
            checks.append(check)
            if not check.ok:
                findings.append(replace(package_failure(target, step, check), severity="warning"))
                summary += f" {step.name} failed."
    unique = {(problem.code, problem.summary): problem for problem in findings}
    report = SmokeReport(
        ok=not (results.failures or results.all_busy),
        device=next(iter(results.gpus), "cpu").partition(":")[0],
        checks=tuple(checks),
        findings=tuple(unique.values()),
        summary=summary,
    )
    remember(report, target.environment, target.snapshot)
    if target.request.from_file and not basics_failed:
        return with_imports(report, target, job)
    return report


def _expected_device(target: Target) -> str | None:
    """The kind of GPU that torch must use for the test to pass."""
    machine, request = target.snapshot.machine, target.request
    if request.variant == "cpu" and not request.require_gpu:
        return None
    if cards := main_cards(machine):
        return DEVICES[cards[0].vendor or "nvidia"]
    return "any" if request.require_gpu or obstacle(machine) else None


def _run(target: Target, steps: list[SmokeStep], job: Job, results: _Results) -> None:
    """Add to `results`. A check that crashes or hangs ends its process; another runs the rest."""
    by_name = {step.name: step for step in steps}
    orders = {
        "steps": list(map(asdict, steps)),
        "expected": _expected_device(target),
        "integrated": unused_amd_targets(target.snapshot.machine),
        "when_busy": nvidia.BUSY,
    }

    def log(message: dict[str, Any]) -> None:
        if "check" in message:
            job.log(f"{message['check']}: {message['detail']}")

    while True:
        done = {name: check.ok for name, check in results.checks.items()}
        heard = run_script(
            target.environment.python,
            Path(__file__).with_name("scripts") / "run_checks.py",
            {**orders, "done": done, "busy": results.busy},
            job=job,
            on_message=log,
        )
        name, step, printed = IMPORT.name, IMPORT, "\n".join(heard.output[-400:])
        for message in heard.messages:
            if "started" in message:
                name, step = message["started"], by_name[message["step"]]
            elif "gpus" in message:
                results.gpus = message["gpus"]
            elif "error" in message:
                results.fail(name, step, message["detail"], f"{printed}\n{message['error']}")
                _excuse_missing_compiler(target, results, name)
            elif "check" in message:
                results.checks[name] = Check(name, True, message["detail"], "skipped" in message)
                results.busy += filter(None, [message.get("busy")])
            else:
                return
        results.fail(name, step, f"It {heard.ending}.", printed)
        stuck_in_basics = heard.status is None and step in BASIC  # so would the next one be
        if step is IMPORT or name in done or stuck_in_basics:
            return


def _is_rotary_failure(check: Check) -> bool:
    return check.detail.startswith("RotaryProductFailed")


def _excuse_missing_compiler(target: Target, results: _Results, name: str) -> None:
    """Turn the failure of check `name` into a warning, if all that is missing is a C compiler."""
    if not _is_rotary_failure(results.checks[name]):
        return
    problem = rotary_failure(target, results.checks[name], results.failures[name][1])
    if problem.severity == "warning":
        del results.failures[name]
        detail = "it agrees with the CPU, but its rotary product needs a C compiler"
        results.checks[name] = Check(name, True, detail, warning=True)
        results.warnings.append(problem)


def _alone(target: Target, step: SmokeStep, job: Job, busy: Sequence[str]) -> Check:
    """In a process of its own, so that what one package loads neither helps nor harms the next."""
    job.step(f"Testing {step.name}")
    results = _Results(busy=list(busy))
    _run(target, [IMPORT, FIND, step], job, results)
    not_reached = Check(step.name, False, "torch did not start this time.")
    return results.checks.get(step.name, not_reached)


def _causes(target: Target, step: SmokeStep, check: Check, error: str) -> list[Problem]:
    if step.function == "all_reduce" and (transport := failed_transport(error)):
        return [transport]
    if _is_rotary_failure(check):
        return [rotary_failure(target, check, error)]
    found = _diagnosed(target, step, error)
    if step.function == "package":
        # The files tell more than an error's text, which blames torch for any failure to load.
        fault = fault_in_files(target, step)
        if not found or (fault and fault.code != found[0].code and step.name not in COMPANIONS):
            return [package_failure(target, step, check)]
    evidence = (f"{check.name}: {check.detail}",)
    return found or [Problem("smoke-failed", step.meaning, step.fix, evidence=evidence)]


def _diagnosed(target: Target, step: SmokeStep, error: str) -> list[Problem]:
    """Return the errors that the doctor finds, and that would explain why this step failed."""
    snapshot = target.snapshot
    found = [p for p in diagnose(replace(snapshot, error=error)) if p.severity == "error"]
    if step.causes is not None or not _expected_device(target):
        # What is wrong with the machine anyway need not be why this check failed.
        anyway = {problem.code for problem in diagnose(snapshot)} - set(step.causes or ())
        found = [problem for problem in found if problem.code not in anyway]
    if step is not FIND:
        return found
    if measured := obstacle(snapshot.machine):  # the driver's own word comes first
        return [measured, *(each for each in found if each.code != measured.code)]
    if not found and target.request.require_gpu and not main_cards(snapshot.machine):
        fix = "Move to a machine with a GPU, or leave --require-gpu out."
        return [Problem("no-gpu", "A GPU is required, and this machine has none.", fix)]
    return found


def _mark_cpu_editions(target: Target, results: _Results) -> list[Problem]:
    """A package that passed without the GPU gets no ✓. Return the warning for each."""
    warnings = []
    for name, check in results.checks.items():
        if not check.ok or not known_packages.is_cpu_edition(name):
            continue
        for package in target.judged_snapshot.installed.gpu_packages or ():
            if package.name == name and package.reasons[0].code == "cpu-edition":
                results.checks[name] = replace(check, warning=True)
                warnings.append(replace(package.reasons[0], severity="warning"))
    return warnings


def _busy(target: Target, results: _Results) -> list[Problem]:
    if not results.busy:
        return []
    holders = nvidia.memory_holders() if target.snapshot.machine.driver else None
    return [busy_cards(results.busy, next(iter(results.tested), None), holders)]


def _name_of_torch(target: Target, imported: str) -> str:
    """Name the build as everywhere else, if the one that was `imported` is the one on record."""
    build = facts.installed_build(target.snapshot)
    is_same = build and build.variant != UNKNOWN and imported.startswith(f"torch {build.torch}")
    return str(build) if is_same else imported


def _summary(target: Target, results: _Results) -> str:
    if not results.checks[IMPORT.name].ok:
        return IMPORT.meaning
    torch = _name_of_torch(target, results.checks[IMPORT.name].detail)
    if results.all_busy:
        return f"{torch} was not tested: the GPU is busy."
    where = ", ".join(dict.fromkeys(results.tested.values())) or "the CPU"
    if len(results.tested) > 1:
        where = f"{len(results.tested)} GPUs ({where})"
    if FIND.name in results.failures:
        return f"{torch} cannot use a GPU here."
    if results.failures:
        return f"{torch} failed on {where}: {', '.join(results.failures)}."
    caveat = ", except for most language models" if results.warnings else ""
    if results.gpus:
        untested = f" Busy, and so not tested: {', '.join(results.busy)}." if results.busy else ""
        return f"{torch} works on {where}{caveat}.{untested}"
    why = "as you asked" if target.request.variant == "cpu" else "as no GPU was found"
    return f"{torch} works on the CPU only, {why}{caveat}."


def smoke_on(partition: str, target: Target, job: Job, deep: bool = False) -> SmokeReport:
    """The smoke test of the target's torch, on each kind of card in the partition."""
    words = ["smoke", "--json", "--require-gpu", "--python", str(target.environment.python)]
    words += [f"--with={name}" for name in target.request.companions] + ["--deep"] * deep
    answers = ask_every_kind(partition, words, job)
    findings = (finding for _, answer in answers for finding in answer["findings"])
    return SmokeReport(
        all(answer["ok"] for _, answer in answers),
        answers[0][1]["device"],
        tuple(
            Check(**{**check, "name": f"{kind}: {check['name']}"})
            for kind, answer in answers
            for check in answer["checks"]
        ),
        tuple(dict.fromkeys(map(read_problem, findings))),
        " ".join(f"On {kind}: {answer['summary']}" for kind, answer in answers),
    )

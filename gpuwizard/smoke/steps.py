"""What the smoke test tries, and what a failure means when the doctor knows no better."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterable, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuwizard.choose.target import Target
from gpuwizard.judge import known_packages
from gpuwizard.judge.known_packages import known, module_of
from gpuwizard.judge.naming import is_nvidia_package
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.environment import Distribution, Raised
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Problem, redact
from gpuwizard.model.request import Remedy
from gpuwizard.probe.child import try_each
from gpuwizard.probe.host import read
from gpuwizard.probe.python.records import origin_kind
from gpuwizard.project.consent import as_one_step
from gpuwizard.project.imports import ImportLine, import_lines
from gpuwizard.smoke.report import Check, SmokeReport
from gpuwizard.system import process
from gpuwizard.system.files import read_data, user_path

_TOP_MODULE = re.compile(r"^([A-Za-z]\w*)(?:/__init__\.py|\.py|[\w.-]*\.(?:so|pyd)),", re.MULTILINE)
# What Triton's runtime/build.py, or the compiler that it starts, prints for each missing part.
_TRITON_LACKS = {
    r"Python\.h\b": "Python's C headers",
    r"Failed to find C compiler|\w\.h: No such file": "a C compiler",
    r"(?s)triton.runtime.build\.py.*\nFileNotFoundError": "the C compiler that CC names",
}
_REINSTALL = "Run `%gpu_doctor` or `gpuwizard doctor`, and install the torch that it recommends."


@dataclass(frozen=True)
class SmokeStep:
    name: str
    function: str  # in scripts/torch_checks.py
    meaning: str
    fix: str = _REINSTALL
    limit: float = 60  # seconds
    each_card: bool = True
    arguments: tuple[str, ...] = ()
    # Of what the doctor finds even without the error, the codes that would explain it; None: all.
    causes: Sequence[str] | None = None


def _steps_in(part: str) -> tuple[SmokeStep, ...]:
    rows = read_data(Path(__file__).with_name("steps.toml"))[part]
    return tuple(SmokeStep(**row) for row in rows)


BASIC, DEEP = _steps_in("basic"), _steps_in("deep")
IMPORT, FIND = BASIC[:2]
(ALL_REDUCE,) = _steps_in("between_cards")
NAME = "project imports"
SHOWN = 8


def companion_step(name: str, module: str, *opens: str) -> SmokeStep:
    return SmokeStep(
        name,
        "package",
        f"{name} does not work with this torch.",
        f"Install the build of {name} that was made for this release and variant of torch.",
        limit=120,
        each_card=name in ("torchvision", "torchaudio"),
        arguments=(module, *opens),
        causes=("companion-mismatch", "numpy-abi"),
    )


def asked_packages(target: Target) -> list[SmokeStep]:
    """torch's companions, and the packages that were asked for."""
    installed = target.environment.distributions
    names = [name for name in installed if name in COMPANIONS or known_packages.is_extension(name)]
    for line in target.request.companions:
        try:
            asked = Requirement(line)
        except InvalidRequirement:
            raise BadInput(f"{line!r} is not a package.", "Write it like torchvision.") from None
        if not asked.marker or asked.marker.evaluate(dict(target.environment.markers)):
            names.append(canonicalize_name(asked.name))
    return _steps(target, dict.fromkeys(names))


def other_packages(target: Target) -> list[SmokeStep]:
    """The rest of the GPU packages, one for each module. NVIDIA's libraries are torch's to try."""
    judged = (package.name for package in target.judged_snapshot.installed.gpu_packages or ())
    names = [name for name in judged if name in target.environment.distributions]
    steps = _steps(target, (name for name in names if not is_nvidia_package(name)))
    tried = {"torch", *(step.arguments[0] for step in asked_packages(target))}
    by_module = {step.arguments[0]: step for step in steps}
    return [step for module, step in by_module.items() if module not in tried]


def _steps(target: Target, names: Iterable[str]) -> list[SmokeStep]:
    steps = []
    for name in names:
        installed = target.environment.distributions.get(name)
        opens: tuple[str, ...] = ()
        if installed and origin_kind(installed) == "pypi":
            opens = known(name, installed.version, target.snapshot.machine.os).opens
        if module := _module(name, installed):
            steps.append(companion_step(name, module, *opens))
    return steps


def _module(name: str, distribution: Distribution | None) -> str | None:
    """What to import for a package; None for one that holds no Python code."""
    usual = module_of(name)
    record = read(distribution.path / "RECORD") if distribution else ""
    held = _TOP_MODULE.findall(record)
    if not record or known(name).module or usual in held or "__editable__" in record:
        return usual
    return next(iter(held), None)


def package_failure(target: Target, step: SmokeStep, check: Check) -> Problem:
    """Why the package failed: by its files, if they tell."""
    said = f"{check.name}: {check.detail}"
    reason = fault_in_files(target, step) or Problem("smoke-failed", step.meaning, step.fix)
    return replace(reason, code="smoke-failed", severity="error", evidence=(*reason.evidence, said))


def fault_in_files(target: Target, step: SmokeStep) -> Problem | None:
    judged = target.judged_snapshot.installed.gpu_packages or ()
    reasons = (reason for each in judged if each.name == step.name for reason in each.reasons)
    return next((each for each in reasons if each.severity != "note" and each.fix), None)


def rotary_failure(target: Target, check: Check, printed: str) -> Problem:
    """Explain why the rotary product alone failed. A missing compiler is only a warning."""
    effect = "Language models with rotary embeddings, such as Llama and Qwen, will crash on the GPU"
    without_triton = "set TORCH_DISABLE_NATIVE_JIT=1 before you import torch"
    evidence = (f"{check.name}: {check.detail}",)
    lacking = next((what for sign, what in _TRITON_LACKS.items() if re.search(sign, printed)), None)
    if not lacking:
        summary = f"{effect}: torch hands one of their products to Triton, which fails here."
        fix = f"To do without Triton, {without_triton}."
        return Problem("smoke-failed", summary, fix, evidence=evidence)
    summary = f"{effect}, and so will torch.compile: Triton needs {lacking}, and finds none."
    fix = f"Install gcc and Python's headers. If you cannot, {without_triton}: the models then run."
    return Problem("no-compiler", summary, fix, "warning", evidence, command=_get_compiler(target))


def _get_compiler(target: Target) -> str | None:
    machine, environment = target.snapshot.machine, target.environment
    if environment.kind == "conda" and (conda := environment.tools.get("conda")):
        install = [str(conda), "install", "-p", str(environment.prefix)]
        return process.show([*install, "-c", "conda-forge", "gxx"])
    if machine.distribution in ("ubuntu", "debian"):
        # Only the system's own Python comes without its headers.
        if environment.python.resolve().parent == Path("/usr/bin"):
            return f"sudo apt install g++ python{environment.python_version.series}-dev"
        return "sudo apt install g++"
    if machine.distribution in ("fedora", "rhel"):
        return "sudo dnf install gcc-c++ python3-devel"
    return None


def with_imports(report: SmokeReport, target: Target, job: Job) -> SmokeReport:
    """Add a check of the project's import lines. A failure is a warning: torch itself works."""
    lines = import_lines(user_path(target.request.from_file or "."))
    if not lines:
        return report
    job.step("Trying the project's imports")
    outcomes = try_each(target.environment.python, [line.code for line in lines], job)
    failures = [(line, raised) for line, raised in zip(lines, outcomes) if raised]
    if not failures:
        check = Check(NAME, True, f"all {len(lines)} lines that import other packages work")
        return replace(report, checks=(*report.checks, check))
    modules = ", ".join(dict.fromkeys(line.module for line, _ in failures))
    check = Check(
        NAME, False, f"{len(failures)} of {len(lines)} lines fail: {modules}", warning=True
    )
    return replace(
        report,
        checks=(*report.checks, check),
        findings=(*report.findings, as_one_step(_finding(failures), target.files)),
        summary=f"{report.summary} Some of the project's imports fail.",
    )


def _finding(failures: list[tuple[ImportLine, Raised]]) -> Problem:
    """Give each cause once, with the first line that meets it."""
    causes: dict[str, str] = {}
    for line, raised in failures:
        cause = redact(raised.headline.partition("\n")[0])[:300]
        said = f"`{line.code[:100]}` ({line.origin}) fails. {cause}"
        if raised.kind == "ModuleNotFoundError" and raised.module == line.module:
            said = f"{line.module} ({line.origin}) is in none of the packages that were installed."
        causes.setdefault(cause, said)
    evidence = list(causes.values())
    if len(evidence) > SHOWN:
        evidence[SHOWN:] = [f"There are {len(evidence) - SHOWN} more causes."]
    summary = "The project's files with these imports cannot start yet."
    fix = "Look for a cure, which is tried before anything changes:"
    step = Remedy("doctor", fix=True)
    return Problem("project-imports", summary, fix, "warning", tuple(evidence), step)

"""What the smoke test tries, and what a failure means when the doctor knows no better."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterable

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
from gpuwizard.probe.nvidia import STUCK_AFTER
from gpuwizard.probe.python.records import origin_kind
from gpuwizard.project.imports import ImportLine, import_lines
from gpuwizard.smoke.report import Check, SmokeReport
from gpuwizard.system import process
from gpuwizard.system.files import user_path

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
    causes: tuple[str, ...] | None = None


IMPORT = SmokeStep(
    "import torch",
    "",
    "torch cannot be imported.",
    limit=180,  # gigabytes of libraries, perhaps from a network disk
    causes=("no-torch", "wrong-environment", "cuda-libs-mismatch", "library-shadowed"),
)
_DRIVER_START = STUCK_AFTER + 30  # a driver that the probe waits for must not fail here
FIND = SmokeStep("GPU", "", "torch cannot use the GPU.", limit=_DRIVER_START)
TRAINING = SmokeStep(
    "transformer training step",
    "training_step",
    "A small transformer cannot be trained.",
    limit=180,  # Triton compiles on first use
)
BASIC = (
    IMPORT,
    FIND,
    # The driver may first have to compile PTX.
    SmokeStep("matrix product", "matrix_product", "torch cannot multiply matrices.", limit=180),
    SmokeStep(
        "convolution",
        "convolution",
        "Convolutions do not work. They need a library of their own: on NVIDIA cards, cuDNN.",
    ),
    SmokeStep(
        "cuDNN",
        "cudnn",
        "Recurrent layers such as nn.LSTM do not work with the cuDNN that is loaded.",
        causes=("cuda-libs-mismatch", "library-shadowed"),
    ),
    SmokeStep("backward pass", "backward_pass", "Gradients, and so training, do not work."),
    TRAINING,
    SmokeStep(
        "run-time compilation",
        "run_time_compilation",
        "Operations that torch compiles on first use, such as Tensor.prod, do not work.",
        "Install a build for a newer CUDA, whose compiler knows this card.",
    ),
    SmokeStep(
        "NumPy round trip",
        "numpy_round_trip",
        "torch cannot exchange arrays with NumPy.",
        'Reinstall NumPy. With a torch older than 2.3, take "numpy<2".',
        causes=("numpy-abi",),
    ),
)
DEEP = (
    SmokeStep(
        "half precision",
        "half_precision",
        "16-bit arithmetic does not work.",
        "Train in float32, with autocast off, or try a newer torch.",
        causes=(),
    ),
    SmokeStep(
        "attention",
        "attention",
        "The fused attention kernels do not work.",
        "Choose the plain one with torch.nn.attention.sdpa_kernel, or try a newer torch.",
        causes=(),
    ),
    SmokeStep(
        "torch.compile",
        "torch_compile",
        "torch.compile does not work.",
        "It needs a C and C++ compiler and Python's headers, and from torch 2.13 so do language "
        "models on a GPU. There it also needs Triton, compute capability 7.0 or more, and a driver "
        "for Triton's assembler (TRITON_PTXAS_PATH names another).",
        limit=300,
        causes=(),
    ),
    SmokeStep(
        "DataLoader workers",
        "data_loader",
        "A DataLoader's worker processes do not work. They pass batches through shared memory.",
        "Use num_workers=0, or give the container more: docker run --shm-size=8g.",
        limit=120,
        each_card=False,
        causes=(),
    ),
    SmokeStep(
        "NumPy linear algebra",
        "linear_algebra",
        "NumPy's linear algebra does not work beside torch, as when each brings its own OpenMP.",
        "Install NumPy and torch with the same tool, both with pip or both with conda.",
        each_card=False,
        causes=("numpy-abi", "openmp-clash"),
    ),
)
ALL_REDUCE = SmokeStep(
    "all-reduce",
    "all_reduce",
    "Two processes cannot exchange tensors, so training on several GPUs will not work.",
    "Check that a firewall lets this machine connect to itself, and that GLOO_SOCKET_IFNAME "
    "and NCCL_SOCKET_IFNAME, if set, name a real network interface.",
    limit=_DRIVER_START + 60,
    each_card=False,
    causes=(),
)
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
        findings=(*report.findings, _finding(failures)),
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

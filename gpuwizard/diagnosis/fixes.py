"""The next step for a cause, filled with the facts of the case."""

from __future__ import annotations

import re
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuwizard.diagnosis.case import Case
from gpuwizard.diagnosis.causes import names
from gpuwizard.judge import facts
from gpuwizard.judge.advice import with_driver_step
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.cards import with_amds_index
from gpuwizard.judge.ranking import best_known, judge_all, ranked
from gpuwizard.model.build import COMPANIONS, PYTORCH_INDEX, UNKNOWN, Build, variant_of
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Limit, Remedy
from gpuwizard.model.snapshot import Gpu, Machine, Snapshot
from gpuwizard.model.versions import Version

_COMPILING = (
    "build-isolation",
    "nvcc-mismatch",
    "nvcc-too-old",
    "no-cuda-toolkit",
    "compiler-mismatch",
    "extension-build",
    "extension-not-built",
)
# AMD's chips of one generation run each other's code: how a target begins, the sibling that the
# wheels have code for, and that sibling as ROCm's override spells it.
_SIBLINGS = (
    ("gfx103", "gfx1030", "10.3.0"),
    ("gfx110", "gfx1100", "11.0.0"),
    ("gfx115", "gfx1100", "11.0.0"),
    ("gfx90c", "gfx900", "9.0.0"),
)
_RTX_30, _RTX_50 = (Gpu("nvidia", capability=Version(each)) for each in ("8.6", "12.0"))


def newer_torch(release: str) -> Remedy:
    return Remedy(torch=Limit(SpecifierSet(f">={release}")))


def with_fitting_build(problem: Problem, case: Case) -> Problem:
    """Return `problem` with the smallest change of build that cures it, if any does."""
    fix, remedy = _fitting_build(case, problem.code)
    if problem.code.startswith("arch-") and (sibling := sibling_target(case)):
        override = (
            f"Set HSA_OVERRIDE_GFX_VERSION={sibling} before Python starts, so that the card runs "
            "the code of a sibling chip. AMD does not support this, but it usually works."
        )
        if remedy and remedy.variant:
            fix = f"{fix} There is also a way without an install. {override}"
        else:
            fix, remedy = override, None
    if case.vendor == "intel" and remedy:
        fix += ' In the code, its device is "xpu" and not "cuda".'
    code = "jetson-build" if case.machine.jetpack else problem.code
    problem = replace(problem, code=code, fix=problem.fix or fix, remedy=remedy)
    if case.vendor == "amd" and not (remedy and remedy.variant) and not sibling_target(case):
        return with_amds_index(problem, case.machine)
    if code == "driver-too-old":
        return with_driver_step(problem, case.machine, case.cuda)
    return problem


def sibling_target(case: Case) -> str | None:
    """Return the value of HSA_OVERRIDE_GFX_VERSION that makes this card run this build."""
    machine, archs = case.machine, case.build and case.build.archs
    if machine.os == "windows" or "HSA_OVERRIDE_GFX_VERSION" in machine.env:
        return None
    for target in filter(None, (gpu.gfx for gpu in case.cards or machine.gpus or ())):
        for family, sibling, override in _SIBLINGS:
            if target.startswith(family) and target != sibling and (not archs or sibling in archs):
                return override
    return None


def _fitting_build(case: Case, code: str) -> tuple[str, Remedy | None]:
    machine = case.machine
    best = best_known(Snapshot(machine, case.installed)) if case.cards else None
    if best and str(best) == str(case.build):  # installing it again would change nothing
        return "Update the package that failed, or try a newer torch.", None
    if best and best.variant != "cpu":
        return f"Install {best}, which fits this GPU and driver.", Remedy.choosing(best)
    if machine.jetpack or code == "jetson-build":
        return "Install the torch that NVIDIA builds for your JetPack version.", Remedy()
    if machine.os == "macos" and machine.arch == "x86_64":
        return (
            "This Python is made for Intel Macs. Install one for Apple silicon, then torch.",
            None,
        )
    if machine.os == "windows" and case.vendor == "amd":
        fix = (
            "PyTorch's own builds for AMD (ROCm) need Linux. On Windows, use AMD's own index if it "
            "lists your card, or else WSL."
        )
        return fix, None
    if code.startswith("arch-") and not any(gpu.target for gpu in case.cards):
        fix = (
            "A card that is too new needs a build for a newer CUDA or ROCm, and one that is too "
            f"old needs an older one. `{case.python.command} -m torch.utils.collect_env` tells "
            "which: paste its output too."
        )
        if case.finder.has("hipError|HIP error|rocBLAS") and machine.os != "windows":
            fix += " On a Radeon, HSA_OVERRIDE_GFX_VERSION may serve: 10.3.0 for RX 6000, and "
            fix += "11.0.0 for RX 7000."
        return fix, Remedy()
    if code == "driver-too-old" and not facts.driver_cuda(machine):
        return "Install a torch for the CUDA version that `nvidia-smi` shows, or lower.", Remedy()
    return "Install a torch that fits this machine: the wizard finds one.", Remedy()


def putting_back(before: Version, case: Case) -> Remedy | None:
    """Return the step to the torch that was replaced, if that is published and runs here."""
    build = facts.known_build(before.release, variant_of(before) or UNKNOWN, case.machine)
    is_published = before.label == build.variant
    runs = judge_build(build, case.machine).verdict == "runs"
    return Remedy.choosing(build) if is_published and runs else None


def how_to_open_up(case: Case, is_a_cluster: bool) -> str:
    """Return how a process is given the GPU on this kind of machine."""
    machine = case.machine
    is_amd = case.vendor == "amd" or case.finder.has("No HIP GPUs|hipError|/dev/kfd")
    if platform := facts.platform_of(machine):
        return platform.enable_gpu
    if any(gpu.mig for gpu in case.cards) or case.finder.has("No MIG devices"):
        return (
            "The card is split into parts (MIG), and torch needs one of them. Ask the "
            "administrator for one; `nvidia-smi -L` lists them."
        )
    if case.vendor == "intel" or "no-xpu-device" in case.signals:
        return (
            "Install Intel's GPU driver with its compute runtime (on Linux: libze-intel-gpu1, "
            "libze1 and intel-opencl-icd, and join the group `render`), then restart Python."
        )
    if machine.container:
        return _give_the_container_a_gpu(is_amd, bool(machine.jetpack))
    if is_a_cluster:
        return "Ask Slurm for a GPU: add --gres=gpu:1 to your job."
    if machine.wsl:
        return "In Windows, update the GPU's driver, then run `wsl --update` and `wsl --shutdown`."
    if is_amd and machine.os == "windows":
        return "Update AMD's driver, and check that AMD lists this card for ROCm on Windows."
    if is_amd or case.is_jetson:
        return (
            "Give your account the right to use the GPU: run `sudo usermod -aG render,video "
            "$USER`, and log in again."
        )
    return (
        "See if `nvidia-smi` shows the card, and that nothing sets CUDA_VISIBLE_DEVICES. In "
        "Docker, "
        "add --gpus all. On a cluster or a notebook service, ask for a GPU."
    )


def _give_the_container_a_gpu(is_amd: bool, is_jetson: bool) -> str:
    """A paste seldom shows what started the container, so each common way gets its line."""
    docker, resource, apptainer = "--gpus all", "nvidia.com/gpu", "--nv"
    if is_amd:
        docker, resource, apptainer = "--device=/dev/kfd --device=/dev/dri", "amd.com/gpu", "--rocm"
    return (
        f"Start the container with {'--runtime nvidia' if is_jetson else docker} (in a Compose "
        "file, reserve the GPU under deploy.resources). If it had the GPU and lost it, restart it."
        f"\nOn Kubernetes, add `{resource}: 1` to the container's resources.limits. With Apptainer "
        f"or Singularity, add {apptainer}."
    )


def with_compile_step(problem: Problem, case: Case) -> Problem:
    """Offer `gpuwizard compile` where an extension does not build. It serves only Linux."""
    if problem.code not in _COMPILING or case.machine.os in ("windows", "macos"):
        return problem
    patterns = {name: name.replace("-", "[-_]") + "(?!-full)" for name in names("compilable")}
    named = [name for name, pattern in patterns.items() if case.finder.has(pattern)]
    offer = "finds or fetches the compilers that fit this torch, and builds it."
    if len(named) != 1:
        return replace(problem, fix=f"{problem.fix}\n`gpuwizard compile SOURCE` {offer}")
    remedy = Remedy("compile", extension=named[0])
    return replace(problem, fix=f"{problem.fix}\nOr let gpuwizard do it: it {offer}", remedy=remedy)


def for_another_machine(problem: Problem, case: Case) -> Problem:
    """Return `problem` aimed at the Python in a paste, with its install spelled out for pip."""
    remedy, python = problem.remedy, case.python
    if not remedy:
        return problem
    build = _build_for(remedy, problem, case) if remedy.command == "install" else None
    if (python.path or "").startswith("/nix/store/"):
        wanted = f" to {build}" if build else ""
        fix = f"This Python is in the Nix store, which pip cannot change: move its package{wanted}."
        return replace(problem, fix=fix, remedy=None)
    problem = replace(problem, remedy=replace(remedy, python=python.path))
    if not build:
        return problem
    if case.installed.manager == "conda":  # pip's torch would be laid over conda's
        return replace(problem, fix=f"{problem.fix}\nIn a new environment, take {build}.")
    command = " ".join([python.pip_install, *_pip_arguments(build, remedy, case)])
    plain = f"Without gpuwizard, this installs {build}{_assumption(build, case)}: `{command}`"
    if command.startswith('"'):
        plain += "\nIn PowerShell, put & before that line."
    return replace(problem, fix=f"{problem.fix}\n{plain}")


def _build_for(remedy: Remedy, problem: Problem, case: Case) -> Build | None:
    """Return the build that the wizard would likely take on the machine in a paste."""
    installed = case.build
    if _is_too_little_known(problem, case):
        return None
    if remedy.companions and installed and installed.torch and case.is_variant_stated:
        return installed
    if problem.code == "package-missing" and not (installed and installed.torch):
        return None  # any build that is named might replace a torch that works
    machine = _with_gaps_assumed(case)
    builds = [build for build in facts.known_builds(machine) if _is_wanted(build, remedy)]
    if not machine.os:  # a command that serves both
        on_windows = set(map(str, facts.known_builds(replace(machine, os="windows"))))
        builds = [build for build in builds if str(build) in on_windows] or builds
    running = [offer for offer in judge_all(builds, machine) if offer.verdict == "runs"]
    best = ranked(running, machine, installed.torch if installed else None)
    return best[0].build if best and str(best[0].build) != str(installed) else None


def _is_too_little_known(problem: Problem, case: Case) -> bool:
    """Tell whether the very fact that decides is missing, or no published build would help."""
    if problem.code.startswith("arch-") and not any(gpu.target for gpu in case.cards):
        return True
    if problem.code == "driver-too-old" and not facts.driver_cuda(case.machine):
        return True
    return case.is_jetson or case.finder.has(r"torch.{0,80}\(from versions:(none)?\)")


def _is_wanted(build: Build, remedy: Remedy) -> bool:
    if build.release < (1, 10):  # the files of older ones are not labelled alike
        return False
    is_admitted = not remedy.torch or remedy.torch.admits(build.torch)
    return is_admitted and remedy.variant in (None, build.variant)


def _with_gaps_assumed(case: Case) -> Machine:
    """A card that is not named is a usual one, and a driver is no newer than it has to be."""
    machine, card = replace(case.machine, env={}), case.capability
    if machine.os == "macos":
        return replace(machine, arch=machine.arch or "arm64")
    if machine.gpus == () or case.vendor not in (None, "nvidia"):
        return machine
    torch, driver = case.installed.version("torch"), facts.driver_cuda(machine)
    if not card:  # 2.7 is the first torch with code for RTX 50 cards
        is_older = (torch and torch < (2, 7)) or (driver and driver < (12, 8))
        machine = replace(machine, gpus=(_RTX_30,) if is_older else (_RTX_30, _RTX_50))
    if not driver:
        usual = Version("11.4" if card and card < (5, 0) else "12.8")
        machine = replace(machine, driver_cuda=max(usual, facts.first_cuda(card) or usual))
    return machine


def _assumption(build: Build, case: Case) -> str:
    if not build.cuda:
        return ""
    if not case.capability:
        return f", for RTX 20 to {'50' if build.cuda >= (12, 8) else '40'} cards"
    first = facts.first_cuda(case.capability)
    if first and first.major == build.cuda.major:  # any driver that knows the card serves
        return ""
    floor = facts.oldest_driver(build.cuda, case.machine)
    return f", for driver {floor} or newer" if floor and not facts.driver_cuda(case.machine) else ""


def _pip_arguments(build: Build, remedy: Remedy, case: Case) -> list[str]:
    """With the label, pip replaces a build of the same release too."""
    on_mac = case.machine.os == "macos"
    label = "" if on_mac else f"+{build.variant}"
    is_any_listed = any(map(case.installed.has, COMPANIONS))
    words = [f"torch=={build.release}{label}"]
    for name in COMPANIONS:  # one that stays behind would no longer fit
        paired = facts.paired_versions(name, build.release)
        if paired and (case.installed.has(name) or name in remedy.companions or not is_any_listed):
            words.append(f"{name}=={paired[0]}{label}")  # a later one may lack this variant
    words += [name for name in remedy.companions if re.fullmatch("xformers", name)]
    return words if on_mac else [*words, "--index-url", f"{PYTORCH_INDEX}/{build.variant}"]

"""What a case's facts show: of the system, the cards, the build, its libraries and its Python.

Each function yields clues by the names that the causes in data/ use.
"""

from __future__ import annotations

import re
from typing import Iterator, Tuple

from gpuwizard.diagnosis import fixes
from gpuwizard.diagnosis.case import ARCH_CODES, Case
from gpuwizard.diagnosis.causes import Clue
from gpuwizard.judge import facts
from gpuwizard.judge.cards import (
    all_cards,
    card_name,
    machine_code_for,
    parse_targets,
    visible_cards,
)
from gpuwizard.model.build import PYTORCH_INDEX, variant_of
from gpuwizard.model.versions import Version

Found = Iterator[Tuple[str, Clue]]

_SETTINGS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_CU_INIT = {
    802: "fabric-manager",
    803: "driver-mismatch",
    804: "driver-mismatch",
    999: "driver-stuck",
}
_OLD_NAME = r"(?i)\b(GT[XS]?|MX|NVS|RX) ?\d{3}(?!\d)|(Quadro|Tesla|GRID) [CKM]\d|\b\d{3}MX?\b"
_CLASHING = ("cudnn", "nccl", "nvshmem", "cusparselt")  # -cu12 and -cu13 write the same files
_PIN = r"nvidia-[a-z0-9-]+(==[\d.*]+)?"
_LITTLE_MB = 256  # of shared memory; Docker gives 64
_FAILING = (*ARCH_CODES, "cpu-build", "wrong-vendor", "driver-too-old")


def of_the_machine(case: Case) -> dict[str, Clue]:
    areas = (_system, _cards, _access, _verdict, _build, _libraries, _python, _requested_wheel)
    return {name: clue for area in areas for name, clue in area(case)}


def fact(*evidence: str | None, **values: object) -> Clue:
    """Return a clue with those pieces of evidence that are known."""
    return Clue(tuple(filter(None, evidence)), values={k: str(v) for k, v in values.items()})


def flags(conditions: dict[str, object]) -> Found:
    """Yield the names whose condition holds, as clues that need no evidence."""
    return ((name, Clue()) for name, holds in conditions.items() if holds)


def _system(case: Case) -> Found:
    machine, occasion = case.machine, case.occasion
    in_a_job = any(name.startswith("SLURM") for name in machine.env)
    in_a_cell = case.python.is_kernel or machine.platform or "in-a-notebook" in case.signals
    yield from flags(
        {
            machine.os or "": machine.os,
            occasion.origin: True,
            "here": occasion.is_here,
            "wsl": machine.wsl,
            "container": machine.container,
            "platform": facts.platform_of(machine),
            "cluster": in_a_job or machine.gpu_partitions or "on-a-cluster" in case.signals,
            "in-a-notebook": in_a_cell,
            "jetson": case.is_jetson,
            "jetpack": machine.jetpack,
            "conda": case.installed.manager == "conda",
            "python-32-bit": machine.python_bits == 32,
            "musl": machine.musl,
            "intel-mac": (machine.os, machine.arch) == ("macos", "x86_64"),
            "error": case.errors,
            "failure": case.has_failed,
            "harmless": case.harmless,
        }
    )
    if occasion.require_gpu:
        yield "gpu-required", fact("--require-gpu was given.")
    if machine.shm_mb is not None and machine.shm_mb < _LITTLE_MB:
        yield "little-shared-memory", fact(f"/dev/shm has {machine.shm_mb} MB.")
    if case.evidence.has_compiler is False:
        yield "lacks-compiler", fact("No C compiler is on PATH.")
    if case.evidence.has_python_headers is False:
        yield "lacks-python-headers", fact("This Python has no Python.h.")


def _cards(case: Case) -> Found:
    machine, evidence, card = case.machine, case.evidence, case.capability
    yield from flags(
        {
            case.vendor or "": case.vendor,
            "card": case.cards,
            "cards-unknown": machine.gpus is None and not case.cards,
            "other-vendor": case.vendor not in (None, "nvidia") or machine.os == "macos",
            "capability": card,
            "card-very-new": card and card >= (10, 0),
            "card-old": _is_old(case),
            "amd-sibling": fixes.sibling_target(case),
            "mig": any(gpu.mig for gpu in case.cards) or case.finder.has("No MIG devices"),
            "driver": machine.driver or machine.driver_cuda,
            "computes": evidence.device,
            "works": case.works,
            "busy": evidence.busy_cards,
            "cuda-started": evidence.cuda_started,
        }
    )
    if machine.gpus is not None and not case.cards:
        unserved = [f"torch has no build for the {card_name(gpu)}." for gpu in machine.gpus]
        yield (
            "no-card",
            fact(*unserved) if unserved or not machine.platform else fact("No GPU was found."),
        )
    if evidence.memory_holders:
        yield "memory-holders", fact(*evidence.memory_holders)


def _is_old(case: Case) -> bool:
    """Return whether a card that the build lacks is too old for it, and not too new."""
    if target := next((gpu.gfx for gpu in case.cards if gpu.gfx), None):
        return (len(target), target) < (7, "gfx1030") and not target.startswith(("gfx94", "gfx95"))
    if case.capability:
        return case.capability < (7, 5)
    if any(re.search(_OLD_NAME, gpu.name or "") for gpu in case.cards):
        return True
    return bool(case.cuda and case.cuda >= (12, 8))


def _access(case: Case) -> Found:
    machine = case.machine
    if fault := machine.driver_fault or _CU_INIT.get(machine.cuda_init or 0):
        returned = f"(cuInit returned {machine.cuda_init})" if machine.cuda_init else None
        said = " ".join(filter(None, [machine.driver_message, returned]))
        yield f"measured-{fault}", fact(said or "The driver could not be used.")
        yield "driver-fault", Clue()
    cards, names = all_cards(machine), [name for name in _SETTINGS if name in machine.env]
    is_off = machine.gpus is None and any(machine.env[name] in ("", "-1") for name in names)
    if names and (is_off or cards) and not visible_cards(machine):
        settings = [f"{name} is {machine.env[name]!r}." for name in names]
        count = f"The cards here are numbered from 0 to {len(cards) - 1}." if machine.gpus else None
        yield "hidden-by-setting", fact(*settings, count, setting=names[0])
    if machine.gpu_partitions and not visible_cards(machine):
        yield "outside-a-job", fact(f"Partitions with GPUs: {', '.join(machine.gpu_partitions)}.")
    if why := _why_not_passed_in(case):
        yield "not-passed-in", fact(why)
    yield from flags({"compat-on-path": "compat" in machine.env.get("LD_LIBRARY_PATH", "")})


def _why_not_passed_in(case: Case) -> str | None:
    env = case.machine.env
    if case.cards and all(gpu.visible is False for gpu in case.cards):
        return "The driver lists the card, but CUDA is given none."
    # With newer container runtimes these are set beside a working GPU: CUDA's answer wins.
    if not case.cards or case.machine.cuda_init is not None:
        return None
    if env.get("NVIDIA_VISIBLE_DEVICES") in ("", "none", "void"):
        return f"NVIDIA_VISIBLE_DEVICES is {env['NVIDIA_VISIBLE_DEVICES']!r}."
    if not re.search("compute|all", env.get("NVIDIA_DRIVER_CAPABILITIES") or "all"):
        return "NVIDIA_DRIVER_CAPABILITIES lacks compute."
    return None


def _verdict(case: Case) -> Found:
    """Yield the judge's reasons, and what follows from them."""
    build, reasons = case.build, case.reasons
    for code, reason in reasons.items():
        evidence = reason.evidence
        if not evidence and code in _FAILING:
            evidence = (f"Installed: {build}.",)
        yield f"judged-{code}", fact(*evidence, verdict=reason.summary)
    card = case.cards[0].capability if case.cards else None
    if card and build and build.archs and "has-code" in reasons:
        serving = machine_code_for(card, parse_targets(build.archs), case.cuda)
        if serving not in (None, card.series):  # which looks wrong, and is not
            yield "near-code", fact(verdict=reasons["has-code"].summary)
    knows_both = case.cuda and facts.driver_cuda(case.machine)
    yield from flags(
        {
            "has-code": _has_code(case),
            "fits": "has-code" in reasons,
            "driver-fits": knows_both and "driver-too-old" not in reasons,
            "judged-to-fail": reasons.keys() & set(_FAILING),
        }
    )


def _build(case: Case) -> Found:
    build, cuda, nvcc = case.build, case.cuda, case.evidence.nvcc
    if needed := _cuda_that_the_card_lacks(case):
        yield "cuda-older-than-card", fact(f"The card needs CUDA {needed} or newer.")
    yield from flags(
        {
            "torch": build,
            "variant-stated": case.is_variant_stated,
            "cpu-torch": build and build.variant == "cpu",
            "cuda-torch": build and case.is_variant_stated and build.vendor in ("nvidia", "amd"),
            "cuda-known": cuda,
            "cuda-13": cuda and cuda >= (13,),
            "triton": case.installed.has("triton"),
        }
    )
    if device := _other_device(case):
        yield "other-device", fact(device=device)
    if build and build.vendor and not build.confirmed and not case.evidence.device:
        yield "gpu-torch-unseen", fact(f"{build} is made for one.")
    if nvcc and cuda and nvcc.series != cuda.series:
        yield "other-nvcc", fact(nvcc=nvcc, cuda=cuda)


def _cuda_that_the_card_lacks(case: Case) -> Version | None:
    """Return the CUDA that the newest card needs, if torch's is older."""
    newest = max(filter(None, (gpu.capability for gpu in case.cards)), default=None)
    cuda, needed = case.cuda, facts.first_cuda(newest)
    if not cuda and "before-cuda-11" in case.signals:
        cuda = Version("9.2" if newest == "7.5" else "10.2")
    return needed if cuda and needed and cuda < needed else None


def _other_device(case: Case) -> str | None:
    """Return torch's name for the GPU, where that is not "cuda"."""
    if case.vendor == "nvidia":
        return None
    if case.machine.os == "macos" and case.machine.gpus != ():
        return "mps"
    return "xpu" if case.build and case.build.variant == "xpu" else None


def _has_code(case: Case) -> bool:
    if case.build and case.build.archs:
        doubts = {"unknown-gpu", "no-gpu", "wrong-vendor", *ARCH_CODES}
        return bool(case.cards) and not case.reasons.keys() & doubts
    # GB10 (12.1) runs the code for 12.0, which is in every build that knows Blackwell.
    is_gb10 = any(gpu.capability == "12.1" for gpu in case.cards)
    return is_gb10 and not case.finder.has(r"\(\d\.\d\) - \(\d\.\d\)")


def _libraries(case: Case) -> Found:
    env, loaded = case.machine.env, case.evidence.shadowed
    path = [entry.rstrip("/") for entry in env.get("LD_LIBRARY_PATH", "").split(":")]
    # /usr/local/nvidia and the compat folder hold only the driver.
    telling = r"(?i)(?!.*compat$).*(cuda|cudnn|nccl|nvhpc|hpc_sdk|conda|x86_64-linux-gnu)"
    folders = list(dict.fromkeys(loaded.values())) or [e for e in path if re.match(telling, e)]
    on_path = [f"LD_LIBRARY_PATH has {folder}." for folder in folders if folder in path]
    if loaded:
        copies = [f"{name} is loaded from {folder}." for name, folder in loaded.items()]
        yield "shadowed", fact(*copies, *on_path)
    elif on_path:
        yield "cuda-on-path", fact(*on_path)
    is_preloaded = any(folder in env.get("LD_PRELOAD", "") for folder in folders)
    yield from flags(
        {"preloaded": is_preloaded, "empty-library-path": env.get("LD_LIBRARY_PATH") == ""}
    )
    yield from _nvidia_packages(case)
    yield from _broken_libraries(case)
    version = case.installed.version("torch")
    if version and re.fullmatch(r"[\d.]+(\+cu\d+)?", version) and case.installed.manager != "conda":
        index = f" --index-url {PYTORCH_INDEX}/{version.label}" if variant_of(version) else ""
        yield "torch-pin", fact(torch_pin=f"torch=={version}{index}")


def _nvidia_packages(case: Case) -> Found:
    for library in _CLASHING:
        if len(names := _packages_of(case, library)) > 1:
            clash = fact(
                f"{' and '.join(names)} are both installed, and overwrite each other's files."
            )
            if case.finder.has(library):
                yield "mixed-libraries", clash
            if library != "nccl":  # either copy of it serves both CUDAs, and Colab has the two
                yield "two-cudnns", clash
    major = case.cuda.major if case.cuda else None
    for name in [*_packages_of(case, "cudnn"), *_packages_of(case, "cublas")]:
        if major and not name.endswith(str(major)):
            evidence = f"{name} is installed, and this torch is for CUDA {major}."
            yield "libraries-for-another-cuda", fact(evidence)
    linker = case.installed.version("nvidia-nvjitlink-cu12")
    said = " ".join(case.signals.get("wrong-library", Clue()).evidence)
    wanted = re.search(r"nvJitLink[A-Za-z]{1,30}_(\d\d)_(\d)", said)
    if wanted and linker and linker < (int(wanted[1]), int(wanted[2])):
        evidence = f"nvidia-nvjitlink-cu12 is {linker}, and {wanted[1]}.{wanted[2]} is needed."
        yield "old-linker", fact(evidence)


def _packages_of(case: Case, library: str) -> list[str]:
    return [
        name for name in case.installed.packages or () if name.startswith(f"nvidia-{library}-cu")
    ]


def _broken_libraries(case: Case) -> Found:
    """Yield what was measured of the NVIDIA packages that torch needs."""
    unmet, damaged = case.evidence.unmet, dict(case.evidence.damaged)
    if case.evidence.device and len(_packages_of(case, "nccl")) > 1:
        damaged = {name: version for name, version in damaged.items() if "nccl" not in name}
    evidence = [f"Files of {name} were deleted or overwritten." for name in damaged]
    for name, wanted in unmet.items():
        version = case.installed.version(name)
        found = f"{version} is installed" if version else "it is missing"
        evidence.append(f"torch needs {name}{wanted}; {found}.")
    wanted_pins = {**{name: f"=={version}" for name, version in damaged.items()}, **unmet}
    pins = [name + spec for name, spec in wanted_pins.items() if re.fullmatch(_PIN, name + spec)]
    if evidence:
        yield (
            "broken-libraries",
            fact(*evidence, pins=" ".join(pins) or "PACKAGE", subject=next(iter(wanted_pins))),
        )
        yield from flags({"libraries-gone": damaged or not all(map(case.installed.has, unmet))})


def _python(case: Case) -> Found:
    installed, evidence = case.installed, case.evidence
    version, loaded = installed.version("torch"), installed.imported_torch
    lacks_torch = installed.packages is not None and not case.build
    if lacks_torch:
        yield "no-torch", fact("It is not among the installed packages.")
    if loaded and (lacks_torch or case.differs_from(loaded)):
        yield "stale-torch", fact(f"Loaded: torch {loaded}. Installed: {version or 'none'}.")
    if evidence.stale:
        yield "stale-packages", fact(*evidence.stale.values(), stale=", ".join(evidence.stale))
    yield from _other_torches(case)
    modules = case.machine.env.get("LOADEDMODULES", "").split(":")
    if modules := [name for name in modules if re.search(r"(?i)torch|cuda|cudnn|nccl", name)]:
        yield "modules", fact(f"Loaded: {', '.join(modules)}.")
    numpy = installed.version("numpy")
    needs_numpy_1 = case.build and facts.needs_numpy_1(case.build.torch, case.machine)
    if needs_numpy_1 and numpy and numpy >= (2,):
        yield "numpy-too-new", fact(f"Installed: torch {version} and NumPy {numpy}.")
    yield from flags(
        {
            "user-site": evidence.torch_origin == "user-site",
            "torch-from-pythonpath": evidence.torch_origin == "PYTHONPATH",
            "torch-module": any("torch" in name.lower() for name in modules),
            "python-named": case.occasion.is_python_named,
            "torch-loaded": case.occasion.is_torch_loaded,
            "torchvision-known": version and installed.version("torchvision"),
            "numpy-1": numpy and numpy < (2,),
            "numpy-too-old": case.finder.has("against API version|No module named 'numpy"),
        }
    )


def _other_torches(case: Case) -> Found:
    """Yield the signs that the torch which is imported is not the one that the user means."""
    evidence, origin = case.evidence, case.evidence.torch_origin
    if origin == "current-folder":
        yield "local-torch", fact("The current folder has one, and Python looks there first.")
    elif origin in ("user-site", "PYTHONPATH") and evidence.hidden_torch:
        version = case.installed.version("torch")
        behind = f"Imported: torch {version}. Hidden behind it: {evidence.hidden_torch}."
        yield "torch-in-front", fact(behind, origin=origin)
    where = evidence.pip_folder and f"`pip` installs into {evidence.pip_folder}."
    if where:
        yield "other-pip", fact(where)
    if evidence.pip_torch:
        listed = f"pip lists torch {evidence.pip_torch}, which is not what this Python imports."
        yield "other-pip-torch", fact(listed, where)
    others = [f"{place} has torch {version}." for place, version in evidence.other_torches.items()]
    if others:
        yield "torch-elsewhere", fact(*others)
    if for_a_gpu := [said for said in others if re.search(r"\+(cu|rocm|xpu)\S*$", said)]:
        yield "better-torch-elsewhere", fact(*for_a_gpu)


def _requested_wheel(case: Case) -> Found:
    """Yield what an installer's refusal shows of the torch that it was asked for."""
    refusal, machine = case.signals.get("no-torch-wheel"), case.machine
    if not refusal:
        return
    release, label = Version.parse(refusal.values.get("release")), refusal.values.get("label")
    pythons = facts.known_pythons(release, machine) if release else ()
    pin = fact(pinned=release, label=label, pythons=", ".join(pythons), index=PYTORCH_INDEX)
    if machine.python and pythons and machine.python.series not in pythons:
        yield "release-for-other-python", pin
    if label:
        yield "labelled-pin", pin
    is_served = facts.known_builds(machine)
    has_own_index = case.finder.has(r"pytorch\.org/whl|versions:.{0,400}\+(cu|cpu|rocm)\w*[,)]")
    yield from flags(
        {"python-without-torch": machine.python and not is_served, "own-index": has_own_index}
    )

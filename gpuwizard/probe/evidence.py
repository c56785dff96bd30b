"""The doctor's own measurements. torch runs in a child process, under time limits."""

from __future__ import annotations

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Iterable

from gpuwizard.diagnosis.privacy import without_secrets
from gpuwizard.judge import facts
from gpuwizard.judge.cards import DEVICES, visible_cards
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.environment import Distribution, Environment, Kernel, Unmet
from gpuwizard.model.problem import Failure
from gpuwizard.model.snapshot import Evidence, Snapshot
from gpuwizard.model.versions import Version
from gpuwizard.probe import nvidia
from gpuwizard.probe.child import SCRIPTS, run_script
from gpuwizard.probe.nvidia import STUCK_AFTER
from gpuwizard.probe.python.environment import torch_in, torches_elsewhere
from gpuwizard.probe.python.installed import requirements_of, unmet_requirements
from gpuwizard.probe.python.kernel import with_changes
from gpuwizard.probe.python.records import recorded_files
from gpuwizard.system import process

IMPORT_LIMIT = 120  # seconds: a cluster's network disk is slow
COMPUTE_LIMIT = STUCK_AFTER + 30  # a slow driver may then have to compile PTX
_TOOL_LIMIT = 5
_KEPT_LINES = 80
# glibc's loader then names each file that it opens, even where the import goes on to fail.
_TRACE = {"LD_DEBUG": "libs"}
_TRACE_LINE = re.compile(r"\s*\d+:\t(?:\s*(?:trying file=|calling init: )(.+))?")


def gather_evidence(
    snapshot: Snapshot,
    environment: Environment,
    kernel: Kernel | None = None,
    ask_pip: bool = False,
) -> Evidence:
    """Run torch, and meanwhile look at what surrounds it. `kernel` is this process's."""
    with ThreadPoolExecutor() as pool:
        nvcc = pool.submit(_ask, "nvcc", r"release (\d+\.\d+)")
        pip = pool.submit(_other_pip, environment) if ask_pip else None
        damaged = pool.submit(_damaged_libraries, environment)
        unmet = pool.submit(unmet_requirements, environment)
        others = pool.submit(torches_elsewhere, environment)
        evidence = _try_torch(snapshot, environment) if environment.torch_folder else Evidence()
    pip_folder = pip and pip.result()
    pip_torch = torch_in(pip_folder) if pip_folder else None
    own = environment.distributions.get("torch")
    libraries = [each for each in unmet.result() if _is_torchs_library(each)]
    return replace(
        with_changes(evidence, kernel) if kernel else evidence,
        nvcc=Version.parse(nvcc.result()),
        unmet={each.needs.name: str(each.needs.specifier) for each in libraries},
        requirements=tuple(each for each in unmet.result() if each not in libraries),
        damaged=damaged.result(),
        other_torches=others.result(),
        has_compiler=_has_compiler() if snapshot.machine.os == "linux" else None,
        torch_origin="current-folder" if _in_current_folder(environment) else evidence.torch_origin,
        pip_folder=str(pip_folder) if pip_folder else None,
        pip_torch=None if own and own.version == pip_torch else pip_torch,
        memory_holders=nvidia.memory_holders()
        if _memory_matters(snapshot, evidence, kernel)
        else None,
        cuda_started=(kernel and kernel.cuda_started) or None,
    )


def _is_torchs_library(unmet: Unmet) -> bool:
    return unmet.dependent.name == "torch" and unmet.needs.name.startswith("nvidia")


def _has_compiler() -> bool:
    """Look where Triton does."""
    return bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))


def _memory_matters(snapshot: Snapshot, evidence: Evidence, kernel: Kernel | None) -> bool:
    """Asked after our own child has ended, so that it is not among those that hold the card."""
    error = kernel.raised.text if kernel and kernel.raised else snapshot.error
    ran_out = re.search(nvidia.BUSY, error or "")
    return bool(snapshot.machine.driver and (evidence.busy_cards or ran_out))


def _try_torch(snapshot: Snapshot, environment: Environment) -> Evidence:
    request = {
        "device": _device(snapshot),
        "companions": [name for name in COMPANIONS if name in environment.distributions],
        "import_limit": IMPORT_LIMIT,
        "limit": COMPUTE_LIMIT,
        "busy": nvidia.BUSY,
    }
    heard = run_script(environment.python, SCRIPTS / "try_torch.py", request, env=_TRACE)
    said = [line for line in heard.output if line.strip() and not _TRACE_LINE.match(line)]
    if heard.status != 0:
        said.append(f"{heard.step or 'Python'} {heard.ending}.")
    if len(said) > _KEPT_LINES:
        said = said[: _KEPT_LINES // 2] + said[-_KEPT_LINES // 2 :]
    told = {key: value for message in heard.messages for key, value in message.items()}
    failed = {m["companion"]: m["error"] for m in heard.messages if "companion" in m}
    copies = _copies_from_elsewhere(environment, heard.output)
    origin = _origin(environment, told.get("user_site"))
    return Evidence(
        device=told.get("device"),
        busy_cards=tuple(m["busy"] for m in heard.messages if "busy" in m) or None,
        torch_error=without_secrets("\n".join(said)) or None,
        companion_errors=failed,
        shadowed=copies,
        torch_origin=origin,
        has_python_headers=told.get("has_headers"),
        hidden_torch=torch_in(Path(environment.scheme["platlib"])) if origin else None,
    )


def _device(snapshot: Snapshot) -> str | None:
    """None where trying could only hang, or repeat what is known."""
    machine, build = snapshot.machine, facts.installed_build(snapshot)
    vendors = {gpu.vendor for gpu in visible_cards(machine) if not gpu.assumed}
    vendor = "apple" if "apple" in vendors else build and build.vendor
    return DEVICES[vendor] if vendor and vendor in vendors and not machine.driver_fault else None


def _origin(environment: Environment, user_site: str | None) -> str | None:
    """Where the torch that is imported comes from, if not from the environment itself."""
    places = {
        "": [environment.scheme["platlib"]],
        "PYTHONPATH": os.environ.get("PYTHONPATH", "").split(os.pathsep),
        "user-site": [user_site or ""],
    }
    found = environment.torch_folder and environment.torch_folder.parent.resolve()
    named = (
        name for name, paths in places.items() for p in paths if p and Path(p).resolve() == found
    )
    return next(named, None) or None


def _in_current_folder(environment: Environment) -> bool:
    real = environment.torch_folder and environment.torch_folder.resolve()
    package = Path("torch/__init__.py").exists() and Path("torch").resolve() != real
    return package or Path("torch.py").exists()


def _other_pip(environment: Environment) -> Path | None:
    """The folder that the shell's `pip` belongs to, if it is not one of this Python's."""
    found = _ask("pip", r" from (.+)[/\\]pip \(python")
    ours = {each.path.parent for each in environment.distributions.values()}
    if not found or Path(found).resolve() in {path.resolve() for path in ours}:
        return None
    return Path(found)


def _ask(tool: str, pattern: str) -> str | None:
    """A part of what `tool --version` prints."""
    program = shutil.which(tool)
    try:
        answer = process.run([program, "--version"], timeout=_TOOL_LIMIT).out if program else ""
    except Failure:
        return None
    found = re.search(pattern, answer)
    return found[1] if found else None


def _copies_from_elsewhere(environment: Environment, output: Iterable[str]) -> dict[str, str]:
    """Return each library that was loaded in place of torch's own, and its folder."""
    torch = environment.torch_folder
    if not torch:
        return {}
    own = [*torch.glob("lib/*.so*"), *torch.parent.glob("nvidia/*/lib/*.so*")]
    own += environment.prefix.glob("lib/*.so*") if environment.installer == "conda" else ()
    real = {path.resolve() for path in own if _family(path)}
    families = set(filter(None, map(_family, own)))
    tried = {Path(found[1]) for line in output if (found := _TRACE_LINE.match(line)) and found[1]}
    opened = (path for path in sorted(tried) if _family(path) in families and path.is_file())
    return {path.name: str(path.parent) for path in opened if path.resolve() not in real}


def _family(path: Path) -> str | None:
    """cuDNN is many files, and takes from the system any that torch's copy lacks."""
    found = re.match(r"libcudnn|lib(cu|nv|nccl|torch|c10).*", path.name)
    return found[0] if found else None


def _damaged_libraries(environment: Environment) -> dict[str, str]:
    """Return the versions of the NVIDIA packages that torch needs and that lack their own files."""
    torch = environment.distributions.get("torch")
    needs = requirements_of(torch, environment) if torch and torch.installer != "conda" else ()
    found = (
        environment.distributions.get(need.name) for need in needs if need.name.startswith("nvidia")
    )
    return {each.name: each.version for each in found if each and not _is_intact(each)}


def _is_intact(distribution: Distribution) -> bool:
    """Removing or installing a package for another CUDA deletes or overwrites the same paths."""
    for name, (_, size) in recorded_files(distribution.path).items():
        file = distribution.path.parent / name
        if ".so" in name and size and not (file.exists() and str(file.stat().st_size) == size):
            return False
    return True

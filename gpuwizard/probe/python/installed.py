"""The installed torch, what bears on it, and unmet requirements. Only files are read."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Iterator, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts
from gpuwizard.judge.naming import conda_name, variant_in
from gpuwizard.judge.requires import applying
from gpuwizard.model.build import COMPANIONS, UNKNOWN, Build, cuda_of, variant_of
from gpuwizard.model.environment import Distribution, Environment, Kernel, Unmet
from gpuwizard.model.request import admits
from gpuwizard.model.snapshot import Installed
from gpuwizard.model.versions import Version
from gpuwizard.probe.binaries.loader import torch_targets
from gpuwizard.probe.host import read

BEARS_ON_TORCH = re.compile(
    r"(py|lib)?torch.*|numpy|xformers|flash-attn.*|vllm|pyg-lib|triton.*|nvidia-(?!ml-py).*|"
    r"cuda-.*|cudatoolkit|(lib)?cudnn|nccl|cpuonly|rocm.*|mkl|(intel|llvm)-openmp"
)


def describe_installed(environment: Environment, kernel: Kernel | None = None) -> Installed:
    distributions = environment.distributions
    specs = {name: _torch_needed(each, environment) for name, each in distributions.items()}
    packages: dict[str, str | None] = {
        name: version
        for name, (version, _) in environment.conda_packages.items()
        if BEARS_ON_TORCH.fullmatch(name) and name != "pytorch"
    }
    for name, each in distributions.items():
        if BEARS_ON_TORCH.fullmatch(name) or specs[name] is not None:
            packages[name] = (each.installer == "conda" and packages.get(name)) or each.version
    companions = (distributions[name] for name in COMPANIONS if name in distributions)
    variants = {each.name: _companion_variant(each, environment) for each in companions}
    poetry = environment.project and environment.project[0] == "poetry"
    installed = Installed(
        manager="poetry" if poetry else environment.installer,
        packages=dict(sorted(packages.items())),
        imported_torch=Version.parse(kernel.imported.get("torch")) if kernel else None,
        requires_torch={name: str(spec) for name, spec in specs.items() if spec is not None},
        companion_variants={name: variant for name, variant in variants.items() if variant},
    )
    return _with_torch(installed, environment)


def _torch_needed(distribution: Distribution, environment: Environment) -> SpecifierSet | None:
    """What it asks of torch when installed with no extras; None if it does not need torch."""
    lines = (line for line in distribution.requires if line[:5].lower() == "torch")  # for speed
    needs = list(applying(lines, environment.markers, among={"torch"}))
    return SpecifierSet(",".join(str(need.specifier) for need in needs)) if needs else None


def _with_torch(installed: Installed, environment: Environment) -> Installed:
    torch, folder = environment.distributions.get("torch"), environment.torch_folder
    if not folder:  # its record may have outlived its files
        return replace(installed, torch_variant=UNKNOWN) if torch else installed
    version_py = read(folder / "version.py")
    stated = facts.assigned(version_py, "__version__")
    conda = torch and _conda_record(torch, environment)
    listed = Version.parse(conda.version if conda else torch.version if torch else None)
    version = listed if conda else _fuller(listed, stated)
    installed = replace(installed, packages={**(installed.packages or {}), "torch": version})
    if stated and installed.imported_torch == stated:
        # One build can have two spellings: conda's 2.5.1 calls itself 2.5.1.post303.
        installed = replace(installed, imported_torch=version)
    variant = conda.variant if conda else variant_of(version)
    if not version_py:
        return replace(installed, torch_variant=variant, torch_cuda=cuda_of(variant))
    build = facts.with_contents(
        Build(version.release if version else None, variant or UNKNOWN),
        version_py,
        _cuda_header(folder, environment.prefix if conda else None),
        [*map(str, _rocblas_files(folder)), *environment.distributions],
    )
    archs = torch_targets(folder, environment.prefix, build.archs) if build.vendor else None
    return replace(installed, torch_variant=build.variant, torch_cuda=build.cuda, torch_archs=archs)


def _fuller(listed: Version | None, stated: Version | None) -> Version | None:
    """PyPI's wheels have their label only in their files."""
    if not listed or (stated and stated.release == listed):
        return stated
    return listed


def _cuda_header(folder: Path, conda_prefix: Path | None) -> str:
    """conda-forge keeps the headers with libtorch, under the prefix."""
    inside = Path(facts.CUDA_HEADER).relative_to("torch")
    places = [folder, *([conda_prefix, conda_prefix / "Library"] if conda_prefix else [])]
    return next(filter(None, (read(place / inside) for place in places)), "")


def _rocblas_files(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.glob("lib/rocblas/library/*")]


class _CondaRecord(NamedTuple):
    version: str
    variant: str


def _conda_record(distribution: Distribution, environment: Environment) -> _CondaRecord | None:
    """conda keeps its record also after pip has replaced the package."""
    name = conda_name(distribution.name)
    found = distribution.installer == "conda" and environment.conda_packages.get(name)
    return _CondaRecord(found[0], variant_in(found[1]) or "cpu") if found else None


def _companion_variant(companion: Distribution, environment: Environment) -> str | None:
    if conda := _conda_record(companion, environment):
        return conda.variant
    version_py = read(companion.path.parent / companion.name / "version.py")
    stated = facts.assigned(version_py, "__version__")
    return variant_of(Version.parse(companion.version)) or variant_of(stated)


def unmet_requirements(environment: Environment) -> list[Unmet]:
    """Return every unmet requirement. Only metadata is read, so pip need not be installed.

    Unlike `pip check` it follows extras: torch names NVIDIA's libraries as cuda-toolkit[cublas].
    """
    unmet: dict[tuple[str, str], Unmet] = {}
    for dependent in environment.distributions.values():
        for needs in requirements_of(dependent, environment):
            if not _is_met(dependent, needs, environment):
                found = environment.distributions.get(needs.name)
                each = Unmet(dependent, needs, found.version if found else None)
                unmet.setdefault((dependent.name, each.requirement), each)
    return list(unmet.values())


def requirements_of(distribution: Distribution, environment: Environment) -> Iterator[Requirement]:
    """Yield what a package needs here, including what the extras that it names bring."""
    # Most lines are for an extra, and parsing is slow.
    plain = (line for line in distribution.requires if "extra ==" not in line)
    waiting = list(applying(plain, environment.markers))
    followed = set()
    while waiting:
        needs = waiting.pop(0)
        yield needs
        provider = environment.distributions.get(needs.name)
        extras = (needs.name, frozenset(needs.extras))
        if provider and needs.extras and extras not in followed:
            followed.add(extras)
            optional = (line for line in provider.requires if "extra" in line)
            waiting += applying(optional, environment.markers, needs.extras)


def _is_met(dependent: Distribution, needs: Requirement, environment: Environment) -> bool:
    found = environment.distributions.get(needs.name)
    if dependent.installer == "conda" and (not found or found.installer == "conda"):
        return True  # conda's recipes name their own requirements, and its solver has met them
    return found is not None and admits(needs.specifier, Version.parse(found.version))

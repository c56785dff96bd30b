"""What is known of torch's builds, of drivers and of cards.

The tables in data/ are each read once, when first needed. They are a prior: a build's own files,
in a wheel or installed, outrank them.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable, Literal, Mapping, Sequence

from gpuwizard.model.build import (
    UNKNOWN,
    Build,
    cuda_of,
    cuda_variant,
    platform_version,
    variant_of,
)
from gpuwizard.model.snapshot import Gpu, Machine, Snapshot
from gpuwizard.model.versions import Version
from gpuwizard.system.files import read_data

VERSION_FILE = "torch/version.py"
CUDA_HEADER = "torch/include/ATen/cuda/CUDAConfig.h"
CMAKE_FILE = "torch/share/cmake/Torch/TorchConfig.cmake"  # states the C++ ABI


@dataclass(frozen=True)
class Release:
    """One release of torch, on one system."""

    pythons: tuple[Version, ...]
    pypi: str | None  # the variant that PyPI has
    variants: Mapping[str, tuple[str, ...]]  # each with its targets


@dataclass(frozen=True)
class Drivers:
    branches: Mapping[int, Version]  # a branch of the driver: the newest CUDA that it supports
    floors: Mapping[str, Mapping[Version, Version]]  # by system, a CUDA: its oldest driver
    first_cuda: Mapping[Version, Version]  # a capability: the first CUDA that compiles for it


@dataclass(frozen=True)
class Platform:
    """A hosted notebook service."""

    title: str
    enable_gpu: str  # how to switch the GPU on
    kept_folders: Sequence[str] = ()  # they outlive the machine
    restart: Literal["rest", "colab", "databricks", "hand"] = "rest"
    # Any one of these gives it away. With a `value`, the variable must have that.
    variable: str = ""
    value: str = ""
    shell: str = ""  # the module of the kernel's shell
    file: str = ""


def platforms() -> dict[str, Platform]:
    rows = read_data(Path(__file__).parent / "data" / "platforms.toml")
    return {name: Platform(**row) for name, row in rows.items()}


def platform_of(machine: Machine) -> Platform | None:
    return platforms().get(machine.platform) if machine.platform else None


@lru_cache(maxsize=None)
def table(name: str) -> Any:
    """Return a table as its file has it."""
    return json.loads((Path(__file__).parent / "data" / f"{name}.json").read_bytes())


@lru_cache(maxsize=None)
def releases(system: str) -> Mapping[Version, Release]:
    """Oldest first. `system` is like "linux-x86_64"."""
    return {
        Version(release): Release(
            tuple(map(Version, row["python"].split())),
            row["pypi"],
            {variant: tuple(archs.split()) for variant, archs in row["variants"].items()},
        )
        for release, row in table("builds")["builds"].get(system, {}).items()
    }


@lru_cache(maxsize=None)
def companions() -> Mapping[Version, Mapping[str, tuple[Version, ...]]]:
    """For each release of torch, the releases of each companion that go with it."""
    return {
        Version(release): {name: tuple(map(Version, paired)) for name, paired in row.items()}
        for release, row in table("builds")["companions"].items()
    }


@lru_cache(maxsize=None)
def drivers() -> Drivers:
    def versions(pairs: Mapping[str, str]) -> dict[Version, Version]:
        return {Version(key): Version(value) for key, value in pairs.items()}

    rows = table("drivers")
    return Drivers(
        {int(branch): Version(cuda) for branch, cuda in rows["branches"].items()},
        {system: versions(floors) for system, floors in rows["floors"].items()},
        versions(rows["first_cuda"]),
    )


def is_amds_own(variant: str | None) -> bool:
    """Return whether AMD built it. Its labels are like rocm10.0.0, and PyTorch's like rocm10.0."""
    numbers = platform_version(variant) if variant and variant.startswith("rocm") else ()
    return len(numbers) == 3 and numbers >= (7, 13)


def _needs_rocm_package(variant: str) -> bool:
    return variant.startswith("rocm") and platform_version(variant) >= (7, 14)


def targets_of_amds_builds(machine: Machine) -> tuple[str, ...]:
    return tuple(table("rocm")["amd_targets"].get(machine.os or "linux", "").split())


def _newest_known_targets(variant: str, machine: Machine) -> tuple[str, ...] | None:
    """Return the likely targets of a ROCm build that the table of builds does not state."""
    if is_amds_own(variant):
        return targets_of_amds_builds(machine)
    if _needs_rocm_package(variant):
        return tuple(table("rocm")["pytorch_targets"]["compiled"].split())
    return None


def _releases_for(machine: Machine) -> Mapping[Version, Release]:
    arch = machine.arch or "x86_64"
    if arch in ("arm64", "aarch64"):
        arch = "arm64" if machine.os == "macos" else "aarch64"
    return releases(f"{machine.os or 'linux'}-{arch}")


def known_build(release: Version | None, variant: str | None, machine: Machine) -> Build:
    """What the table says of a wheel. With no `variant`, of the one on PyPI."""
    row = _releases_for(machine).get(release) if release else None
    variant = variant or (row and row.pypi) or UNKNOWN
    archs = (row and row.variants.get(variant)) or _newest_known_targets(variant, machine)
    on_pypi = bool(row and variant == row.pypi)
    return Build(release, variant, cuda_of(variant), archs, on_pypi=on_pypi)


def known_builds(machine: Machine) -> list[Build]:
    """Every build in the table for this system and Python, oldest first."""
    return [
        known_build(release, variant, machine)
        for release, row in _releases_for(machine).items()
        if not machine.python or machine.python.series in row.pythons
        for variant in row.variants
    ]


def known_pythons(release: Version, machine: Machine) -> tuple[Version, ...]:
    row = _releases_for(machine).get(release)
    return row.pythons if row else ()


def paired_versions(companion: str, release: Version | None) -> tuple[Version, ...]:
    """The companion's releases that go with this torch; none for a torch that we do not know."""
    return companions().get(release, {}).get(companion, ()) if release else ()


def installed_build(snapshot: Snapshot) -> Build | None:
    """The installed torch, with what the snapshot leaves out taken from the table."""
    installed = snapshot.installed
    if not (installed.has("torch") or installed.torch_cuda or installed.torch_archs):
        return None
    version, cuda = installed.version("torch"), installed.torch_cuda
    release = version.release if version else None
    if version and str(version) == version.series:  # people write 2.5 for 2.5.0
        release = Version(f"{version}.0")
    variant = cuda_variant(cuda) if cuda else installed.torch_variant or variant_of(version)
    # conda-forge and vendors compile for other targets than the wheels do.
    own_recipe = (version and version.label) or installed.manager == "conda"
    known = known_build(release, variant or (UNKNOWN if own_recipe else None), snapshot.machine)
    is_wheel = variant_of(version) or not own_recipe
    return Build(
        release,
        known.variant,
        known.cuda,
        installed.torch_archs or (known.archs if is_wheel else None),
        confirmed=bool(installed.torch_archs),
        on_pypi=known.on_pypi,
    )


def cuda_of_driver(driver: Version) -> Version | None:
    """The newest CUDA that a driver supports, from its branch number."""
    reached = [cuda for first, cuda in drivers().branches.items() if first <= driver.major]
    return reached[-1] if reached else None


def driver_cuda(machine: Machine) -> Version | None:
    if machine.driver_cuda or not machine.driver or machine.jetpack:
        return machine.driver_cuda
    return cuda_of_driver(machine.driver)


def oldest_driver(cuda: Version, machine: Machine) -> Version | None:
    """The oldest driver on which code from this CUDA runs."""
    floors = drivers().floors["windows" if machine.os == "windows" else "linux"]
    reached = [
        driver for first, driver in floors.items() if first.major == cuda.major and first <= cuda
    ]
    return reached[-1] if reached else None


def first_cuda(capability: Version | None) -> Version | None:
    """The first CUDA whose compiler knows this capability."""
    return drivers().first_cuda.get(capability.series) if capability else None


def _words(name: str) -> list[str]:
    brands = {"nvidia", "geforce", "tesla", "amd", "radeon", "instinct", "jetson"}
    spaced = re.sub(r"(rtx|gtx|rx)(?=\d)|(?<=\d)(?=ti\b)", r"\g<0> ", name.lower())
    words = re.findall(r"[a-z0-9]+", spaced)
    return [re.sub(r"^([kmt]\d+)[a-z]$", r"\1", word) for word in words if word not in brands]


def first_branch(gpu: Gpu) -> int:
    """Return the first branch of NVIDIA's driver that knows the card; 0 if any in use does."""
    cuda = first_cuda(gpu.capability)
    if not cuda or cuda < (10, 0):
        return 0
    return min(branch for branch, served in drivers().branches.items() if served >= cuda)


@lru_cache(maxsize=None)
def gpu_named(name: str) -> Gpu | None:
    """The card that a driver's or a person's name for it means.

    Whole words are matched, longest name first: A10, A100 and RTX A1000 are different cards.
    """
    words = _words(name)
    matches = []
    for vendor in ("nvidia", "amd"):
        for target, models in table("gpus")[vendor].items():
            for model in models:
                known = _words(model)
                if set(known) <= set(words) or (known[0] in ("rtx", "gtx") and known[1:] == words):
                    matches.append((len(known), Gpu(vendor, model).with_target(target)))
    if matches:
        return max(matches, key=lambda match: match[0])[1]
    for pattern, capability in table("gpus")["series"].items():
        if re.search(pattern, " ".join(words)):
            return Gpu("nvidia", name, Version(capability))
    return None


def needs_numpy_1(release: Version | None, machine: Machine) -> bool:
    """NumPy 2 needs torch 2.3, or 2.4.1 on Windows (pytorch#132179, #135013)."""
    return bool(release and release < ((2, 4, 1) if machine.os == "windows" else (2, 3)))


def numpy_for(release: Version | None, machine: Machine) -> str:
    """Return the requirement on NumPy that goes with a release of torch."""
    return "numpy<2" if needs_numpy_1(release, machine) else "numpy"


def oldest_macos_for_gpu(release: Version) -> Version:
    """What Metal (MPS) needs. The wheels' tags say less (pytorch#139425, #162921, #199261)."""
    floors = {(2, 15): "15", (2, 9): "14", (2, 5): "13"}
    return Version(next((macos for first, macos in floors.items() if release >= first), "12.3"))


def assigned(source: str, name: str) -> Version | None:
    """The value in a line such as `cuda: Optional[str] = '12.4'`."""
    found = re.search(rf"^{name}\b[^=\n]*=\s*['\"]?(\d[^'\"\s]*)", source, re.MULTILINE)
    return Version.parse(found[1]) if found else None


def cuda_archs(header: str) -> tuple[str, ...] | None:
    """The targets in nvcc's flags. `arch=compute_80` precedes each one and is not PTX."""
    groups = re.findall(r"code=(\[[^\]]*\]|\\?\"[^\"]*\"|\w+)", header)
    found = re.findall(r"(?:sm|compute)_\d+[af]?", " ".join(groups))
    return tuple(dict.fromkeys(found)) or None


def gfx_archs(variant: str, names: Sequence[str]) -> tuple[str, ...] | None:
    """ROCm states its targets only in the names of rocBLAS's files or of its device packages."""

    def targets_in(*marks: str) -> set[str]:
        telling = " ".join(name for name in names if any(mark in name for mark in marks))
        return set(re.findall(r"gfx[0-9a-f]{3,4}(?![0-9a-zA-Z])", telling))

    if is_amds_own(variant) and "rocm-bootstrap" in names:  # its own code comes apart, too
        return tuple(sorted(targets_in("amd-torch-device"))) or ("no card",)
    found = targets_in("rocblas", "rocm-sdk", "rocm[")
    if _needs_rocm_package(variant) and not is_amds_own(variant):
        # ROCm has libraries for more cards than PyTorch compiles its own kernels for.
        known = set(table("rocm")["amd_targets"]["linux"].split())
        found -= known - set(table("rocm")["pytorch_targets"]["compiled"].split())
    return tuple(sorted(found)) or None


def with_contents(prior: Build, version_py: str, header: str, names: Iterable[str] = ()) -> Build:
    """`prior`, corrected by the build's files. `names` are its file names and requirements."""
    stated = variant_of(assigned(version_py, "__version__")) or prior.variant
    cuda, hip = assigned(version_py, "cuda"), assigned(version_py, "hip")
    if cuda:
        variant, archs = cuda_variant(cuda), cuda_archs(header)
    elif hip:
        variant = stated if stated.startswith("rocm") else f"rocm{hip.series}"
        expected = prior.archs if variant == prior.variant else None
        archs = gfx_archs(variant, list(names)) or expected
    else:
        variant = "xpu" if stated == "xpu" or assigned(version_py, "xpu") else "cpu"
        archs = None
    return replace(
        prior,
        variant=variant,
        cuda=cuda.series if cuda else None,
        archs=archs,
        confirmed=True,
        on_pypi=prior.on_pypi and prior.variant in (variant, "unknown"),
    )

"""What a package's files and metadata cannot say, or not before they are downloaded.

`data/packages.json` lists rows under each name. A row holds for the `releases` and the `os` that
it names, or for all, and gives its `source`. A name that stands for a name shares its rows.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts
from gpuwizard.judge.requires import exact_pin
from gpuwizard.model.build import COMPANIONS, Build, cuda_major_of
from gpuwizard.model.request import admits
from gpuwizard.model.versions import Version

# PyPI has their makers' source under these names. Any other name there may be a stranger's.
_ON_INDEX = (
    r"flash-attn|xformers|mamba-ssm|causal-conv1d|mmcv(-full)?|gsplat"
    r"|torch-(scatter|sparse|cluster|spline-conv)"
)
# Words in the names of the extensions that projects take from a repository or a submodule.
_IN_A_REPOSITORY = (
    r"flash-attention|detectron2|pytorch3d|tiny-?cuda-?nn|nvdiffrast|apex|mamba|minkowskiengine"
    r"|groundingdino|rasterization|rasterizer|simple-knn|fused-ssim|pointnet2|kaolin|torchsparse"
)
# Some of these, such as transformers, leave torch out of their own requirements.
_USERS = re.compile(
    r"(.*-)?(py)?torch.*|.*torch|transformers|peft|trl|accelerate|diffusers|sentence-transformers"
    r"|timm|lightning|fastai|ultralytics|deepspeed|bitsandbytes|kornia|openai-whisper|speechbrain"
    r"|stable-baselines3|monai|unsloth|fairseq|detectron2|mmcv(-full)?|mmengine"
)


@dataclass(frozen=True)
class Known:
    module: str | None = None  # what to import, where that is not its name
    torch: str | None = None  # the releases that its makers pair it with, as a specifier
    oldest_card: Version | None = None  # a floor that is checked in code
    opens: tuple[str, ...] = ()  # libraries that it opens by name, on first use
    preload: str | None = None  # the call by which it looks for NVIDIA's wheels
    same_cuda: str | None = None  # it refuses a torch of another "major" or "minor" CUDA
    exact_cuda: bool = False  # of its libraries, it takes only that for torch's very CUDA
    optional: bool = False  # the package goes on without its GPU code
    other_cuda: str | None = None  # its name for another CUDA, with {} for the major
    gpu_edition: str | None = None  # it uses only the CPU, and this is its name for a GPU
    gpu_with: tuple[str, ...] = ()  # the packages beside which it uses a GPU after all
    kernels_in: str | None = None  # the package that holds its kernels
    empty: bool = False  # the release only reserves the name
    interchangeable: bool = False  # its files for another CUDA serve in place of its own
    caveat: str | None = None
    extension: bool = False  # each of its wheels is compiled against one build of torch
    gpu_only: bool = False  # it has no wheel for a torch for the CPU
    pages: tuple[str, ...] = ()  # where its makers keep wheels; templates of addresses
    versions: tuple[str, ...] = ()  # the releases to try, where an address names one
    # These stand in for the files of its wheels on PyPI, until those have been read.
    wheel_cuda: Version | None = None  # the CUDA whose libraries they load; often the major alone
    wheel_needs_cuda: bool = False  # they load only beside a torch for that CUDA, card or no card
    wheel_libraries: tuple[str, ...] = ()  # NVIDIA's, which they link to and do not require
    wheel_torch_cuda: str | None = None  # the CUDAs of torch that they serve, as a specifier
    wheel_oldest_card: Version | None = None
    wheel_newest_card: Version | None = None


@lru_cache(maxsize=4096)
def known(name: str, version: str | None = None, os: str | None = None) -> Known:
    """All that holds for one release. With no `version`, what holds for every release."""
    release = Version.parse(version)
    merged: dict[str, Any] = {}
    opens: list[str] = []
    for row in _rows(name):
        releases = SpecifierSet(row.get("releases", ""))
        if admits(releases, release) and row.get("os") in (None, os or "linux"):
            merged.update(row)
            opens += row.get("opens", ())
    merged["opens"] = tuple(file for file in opens if file.endswith(".dll") == (os == "windows"))
    for key, value in merged.items():
        if key == "wheel_cuda" or key.endswith("_card"):
            merged[key] = Version(value)
        elif isinstance(value, list):
            merged[key] = tuple(value)
    return Known(**{k: v for k, v in merged.items() if k not in ("releases", "os", "source")})


def module_of(name: str) -> str:
    """What to import for a package, as far as its name tells."""
    return known(name).module or name.replace("-", "_")


def _rows(name: str) -> list[dict[str, Any]]:
    table = facts.table("packages")
    rows = table.get(name, [])
    return list(table.get(rows, []) if isinstance(rows, str) else rows)


def is_extension(name: str) -> bool:
    return known(name).extension


def pages(requirement: Requirement, build: Build) -> tuple[str, ...]:
    """Where its makers keep the wheels that no index has."""
    package, pinned = known(requirement.name), exact_pin(requirement.specifier)
    series = build.torch and build.torch.series
    return tuple(
        page.format(version=version, torch=build.torch, series=series, variant=build.variant)
        for page in package.pages
        for version in ([pinned] if pinned else package.versions or [""])
    )


def usual_abi(build: Build) -> bool:
    """PyTorch's Linux wheels moved to the C++11 ABI with 2.7, and with 2.6 for CUDA 12.6."""
    first = (2, 6) if build.variant == "cu126" else (2, 7)
    return bool(build.torch and build.torch >= first)


def label_fits(label: str, build: Build) -> bool | None:
    """Judge `pt28cu128` or `cu12torch2.8cxx11abiTRUE`. None if the label names no torch."""
    label = label.lower()
    torch = re.search(r"(?:torch|pt)(\d)\.?(\d+)", label)
    if not torch:
        return None
    if not build.torch or build.torch.series != f"{torch[1]}.{torch[2]}":
        return False
    abi = re.search(r"cxx11abi(true|false)", label)
    own_abi = usual_abi(build) if build.cxx11_abi is None else build.cxx11_abi
    if abi and (abi[1] == "true") != own_abi:
        return False
    cuda = re.search(r"cu(\d+)", label)
    if not cuda:
        return build.variant in label or (build.variant == "cpu" and "rocm" not in label)
    major_alone = cuda[1].startswith("1") and len(cuda[1]) == 2  # as in cu12
    return build.cuda_major == (int(cuda[1]) if major_alone else cuda_major_of(cuda[0]))


def on_index(name: str) -> str | None:
    """What to compile for a package, if its name alone leads to its source."""
    return name if re.fullmatch(_ON_INDEX, name) else None


def names_an_extension(source: str) -> bool:
    """`source` is an address, or a folder's name."""
    return bool(
        re.search(rf"\b({_ON_INDEX}|{_IN_A_REPOSITORY})\b", source.lower().replace("_", "-"))
    )


def is_known_to_need_torch(name: str) -> bool:
    return bool(_USERS.fullmatch(name)) or is_extension(name)


def is_listed(name: str) -> bool:
    """One of our tables has something on it."""
    return bool(_rows(name))


def is_gpu_package(name: str) -> bool:
    return is_listed(name) and not is_cpu_edition(name)


def is_cpu_edition(name: str) -> bool:
    """By itself it uses only the CPU, and the GPU takes another name or an extra."""
    return any("gpu_edition" in row for row in _rows(name))


def is_built_on_torch(name: str) -> bool:
    """Each of its wheels is compiled against one build of torch."""
    return name in COMPANIONS or is_extension(name)


class Floor(NamedTuple):
    release: Version
    oldest_card: Version


def cudnn_floor() -> Floor:
    """Return the first cuDNN that refuses old cards, and the oldest capability that it takes."""
    (row,) = _rows("cudnn")
    return Floor(Version(row["releases"].lstrip(">=")), Version(row["oldest_card"]))

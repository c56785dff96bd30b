"""What conda's package records say about torch, and how to ask conda for one build."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Iterable

from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts
from gpuwizard.judge.cards import main_cards, parse_targets
from gpuwizard.judge.known_packages import cudnn_floor
from gpuwizard.judge.naming import VARIANT_MARK, conda_name, variant_in
from gpuwizard.model.build import COMPANIONS, UNKNOWN, Package, cuda_major_of, cuda_of, cuda_variant
from gpuwizard.model.plan import Plan
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version

OVERRIDE = "CONDA_OVERRIDE_CUDA"
_CUDA_RUNTIMES = ("__cuda", "cuda-version", "cudatoolkit", "pytorch-cuda")
_CUDNNS = ("cudnn", "libcudnn")


@dataclass(frozen=True)
class Record:
    """One conda package, in a channel or in an environment."""

    name: str
    version: str
    build: str
    number: int = 0
    depends: tuple[str, ...] = ()
    url: str = ""  # without credentials
    size: int = 0

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.build})"

    @cached_property
    def release(self) -> Version:
        """conda allows versions that do not begin with a number. They count as the oldest."""
        return Version.parse(self.version) or Version(f"0.{self.version}")

    @property
    def variant(self) -> str:
        if named := variant_in(self.build):
            return named
        runtimes = needs(self.depends, *_CUDA_RUNTIMES)
        stated = re.search(r"\d+\.\d+", " ".join(runtimes))
        return cuda_variant(Version(stated[0])) if stated else UNKNOWN if runtimes else "cpu"

    def accepts(self, name: str, version: str, build: str | None = None) -> bool:
        """Whether it can be installed beside that package."""
        return all(admits(spec, version, build) for spec in needs(self.depends, name))


def subdir(machine: Machine) -> str:
    system = {"windows": "win", "macos": "osx"}.get(machine.os or "", "linux")
    arch = machine.arch or "x86_64"
    if arch in ("arm64", "aarch64"):
        return f"{system}-{'aarch64' if system == 'linux' else 'arm64'}"
    return f"{system}-{'32' if machine.python_bits == 32 else arch.replace('x86_', '')}"


@lru_cache(maxsize=None)
def split(spec: str) -> tuple[str, str, str]:
    """Name, version and build of a spec such as `pytorch >=2.5 cuda*` or `pytorch=2.5=cuda*`."""
    name, rest = re.findall(r"\s*(?:\S+::)?([\w.-]*)\s*(.*)", spec)[0]
    rest = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", rest.strip())
    version, build, *_ = (*re.split(r"\s+|(?<=[\w*])=", rest), "")
    return name.lower(), version or "*", build or "*"


def needs(specs: Iterable[str], *names: str) -> list[str]:
    return [spec for spec in specs if split(spec)[0] in names]


@lru_cache(maxsize=None)
def admits(spec: str, version: str, build: str | None = None) -> bool:
    """What cannot be read is admitted: conda's solver has the last word."""
    _, versions, pattern = split(spec)
    if build is not None and not fnmatchcase(build, pattern):
        return False
    try:
        return any(
            SpecifierSet(",".join(map(_clause, either.split(",")))).contains(version, True)
            for either in versions.split("|")
        )
    except ValueError:
        return True


def _clause(text: str) -> str:
    """One of conda's version conditions in PEP 440's words."""
    operator, version = re.findall(r"([<>=!~]*)([^*]*)", text)[0]
    version = version.rstrip(".")
    if not version:
        return ""
    if operator == "=" or ("*" in text and operator in ("", "==")):
        return f"=={version}.*"
    return f"{operator or '=='}{version}" + (".*" if "*" in text and operator == "!=" else "")


def fits_system(record: Record, machine: Machine) -> bool:
    if machine.python:
        python = machine.python.series
        abi = "0_cp" + python.replace(".", "") + "t" * machine.python.endswith("t")
        if not (record.accepts("python", python) and record.accepts("python_abi", python, abi)):
            return False
    if machine.glibc and not record.accepts("__glibc", machine.glibc):
        return False
    return bool(machine.jetpack) or not for_tegra(record)


def for_tegra(record: Record) -> bool:
    return "tegra" in "".join(needs(record.depends, "arm-variant"))


def same_device(record: Record, torch: Record) -> bool:
    """Both are for the CPU, or for one major of CUDA, or `record` has no code for either."""
    if record.variant == "cpu" and record.name not in COMPANIONS and "cpu" not in record.build:
        return True
    return cuda_major_of(record.variant) == cuda_major_of(torch.variant)


def archs_of(cuda: Version) -> tuple[str, ...] | None:
    """conda-forge's targets, which follow the CUDA and not the release or the system.

    A CUDA that the table lacks gets the nearest recipe of its major, less what it cannot compile.
    """
    recipes = {
        Version(row["cuda"]): tuple(row["archs"].split()) for row in facts.table("conda")["recipes"]
    }
    same_major = [known for known in recipes if known.major == cuda.major]
    if not same_major:
        return None
    nearest = min(same_major, key=lambda known: abs(known.minor - cuda.minor))
    needed = {arch: facts.first_cuda(_capability(arch)) for arch in recipes[nearest]}
    return tuple(arch for arch, first in needed.items() if not first or first <= cuda)


def _capability(arch: str) -> Version:
    return parse_targets((arch,))[0].capability


def archs_of_record(record: Record, machine: Machine) -> tuple[str, ...] | None:
    """The build string tells whose recipe made it, on a mirror too."""
    cuda = cuda_of(record.variant)
    if not cuda:
        return None
    if for_tegra(record):
        return tuple(facts.table("conda")["tegra"].split())
    if re.match(r"py\d\.\d+_cuda", record.build):  # the pytorch channel, built as the wheels are
        return facts.known_build(record.release, record.variant, machine).archs
    archs = archs_of(cuda) if record.build.startswith("cuda") else None
    if archs and needs_new_cudnn(record):
        return tuple(arch for arch in archs if _capability(arch) >= cudnn_floor().oldest_card)
    return archs


def needs_new_cudnn(record: Record) -> bool:
    floors = re.findall(r">=(\d[\d.]*)", " ".join(needs(record.depends, *_CUDNNS)))
    return any(Version(floor) >= cudnn_floor().release for floor in floors)


def needs_old_cudnn(machine: Machine) -> bool:
    floor = cudnn_floor().oldest_card
    return any(gpu.capability and gpu.capability < floor for gpu in main_cards(machine))


def pin(record: Record) -> str:
    """This release in this variant. Among its rebuilds the solver may still choose."""
    build = record.build
    if mark := VARIANT_MARK.search(build):
        build = f"{'*' if mark.start() else ''}{mark[0]}*"
    return f"{record.name}={record.version}={build}"


def record_of(package: Package) -> Record:
    name, build = conda_name(package.name), package.build_string or "*"
    return Record(name, package.version, build, depends=package.requires or (), url=package.url)


def torch_pins(torch: Record, machine: Machine) -> list[str]:
    """The solver knows nothing of the card, so torch's build string is not enough."""
    cudnn = [split(spec)[0] for spec in needs(torch.depends, *_CUDNNS)]
    pins = [pin(torch)]
    if cudnn and needs_old_cudnn(machine):
        pins.append(f"{cudnn[0]}<{cudnn_floor().release}")
    if for_tegra(torch):
        pins.append("arm-variant=*=tegra")
    return pins


def specs(plan: Plan, torch: Record) -> list[str]:
    """What to ask conda for. `torch` is the plan's, or the installed one where that stays."""
    companions = (pin(record_of(package)) for package in plan.companions)
    return [*torch_pins(torch, plan.machine), *companions, *plan.extras]

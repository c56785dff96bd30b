"""A machine and its torch, as plain data that is safe to share. None always means unknown."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Iterable, Mapping

from gpuwizard.model.environment import Unmet
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.versions import Version

FORMAT = 1


@dataclass(frozen=True)
class Gpu:
    vendor: str | None = None
    name: str | None = None
    capability: Version | None = None  # NVIDIA's, such as 8.6
    memory_mb: int | None = None
    visible: bool | None = None  # CUDA's own answer, which outranks our reading of `env`
    mig: bool | None = None
    assumed: bool | None = None  # named by --gpu: the card is not here
    gfx: str | None = None  # AMD's target, such as gfx1100; stored under "capability"

    @property
    def target(self) -> str | None:
        """What a build must have code for, whoever made the card."""
        return self.capability or self.gfx

    def with_target(self, target: str | None) -> Gpu:
        """`target` is as people and files write it: "8.6", "gfx1100" or "gfx90a:xnack-"."""
        capability = Version.parse(target)
        if capability or not target:
            return replace(self, capability=capability, gfx=None)
        return replace(self, capability=None, gfx=target.partition(":")[0])


@dataclass(frozen=True)
class Machine:
    os: str | None = None
    os_version: Version | None = None  # macOS only, where wheels depend on it
    distribution: str | None = None  # the family of a Linux: ubuntu, debian, rhel or fedora
    arch: str | None = None
    python: Version | None = None  # "3.11", or "3.13t" if free-threaded
    python_bits: int | None = None
    glibc: Version | None = None
    musl: bool | None = None
    driver: Version | None = None
    driver_cuda: Version | None = None
    # The finding code for a driver that does not work (no-driver, driver-mismatch, driver-stuck,
    # fabric-manager, gpu-hidden), and what the driver itself said.
    driver_fault: str | None = None
    driver_message: str | None = None
    cuda_init: int | None = None  # what cuInit returned
    gpus: tuple[Gpu, ...] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    wsl: bool | None = None
    container: bool | None = None
    platform: str | None = None
    jetpack: str | None = None
    shm_mb: int | None = None
    gpu_partitions: tuple[str, ...] | None = None  # Slurm's, when we are outside a GPU job


@dataclass(frozen=True)
class Installed:
    manager: str | None = None
    packages: Mapping[str, str | None] | None = None  # those that bear on torch
    absent: tuple[str, ...] | None = None  # those that --with asked about, and that it lacks
    torch_cuda: Version | None = None
    torch_archs: tuple[str, ...] | None = None
    torch_variant: str | None = None
    imported_torch: Version | None = None
    previous_torch: Version | None = None
    requires_torch: Mapping[str, str] = field(default_factory=dict)  # package: its specifier
    companion_variants: Mapping[str, str] = field(default_factory=dict)  # read from their files
    gpu_packages: tuple[Judgement, ...] | None = None  # as judged for this machine's cards

    def has(self, name: str) -> bool:
        return name in (self.packages or {})

    def version(self, name: str) -> Version | None:
        return Version.parse((self.packages or {}).get(name))


@dataclass(frozen=True)
class LastResult:
    """How the last smoke test of this torch ended."""

    ok: bool
    device: str  # a pass on "cpu" says nothing of a GPU
    summary: str
    time: str  # ISO 8601, in UTC


@dataclass(frozen=True)
class Evidence:
    """Its paths are the real ones, for the user's own screen. Only a report masks them."""

    nvcc: Version | None = None
    device: str | None = None  # where a first tensor was computed: cuda, xpu, mps or cpu
    torch_error: str | None = None  # what torch said on the way there
    companion_errors: Mapping[str, str] = field(default_factory=dict)  # package: why not imported
    shadowed: Mapping[str, str] = field(default_factory=dict)  # library: where another copy is
    unmet: Mapping[str, str] = field(default_factory=dict)  # NVIDIA package: what torch asks for
    damaged: Mapping[str, str] = field(default_factory=dict)  # NVIDIA package: its version
    torch_origin: str | None = None  # current-folder, user-site or PYTHONPATH
    hidden_torch: str | None = None  # the environment's own, behind that one
    pip_folder: str | None = None  # where `!pip` installs, if that is another Python
    pip_torch: str | None = None  # the torch that `pip` lists, if it is not the imported one
    cuda_started: bool | None = None  # in the kernel
    busy_cards: tuple[int, ...] | None = None  # by torch's numbers: too full for a first tensor
    memory_holders: tuple[str, ...] | None = None  # what holds the cards' memory, in sentences
    requirements: tuple[Unmet, ...] | None = None  # other than of NVIDIA's packages; never stored
    other_torches: Mapping[str, str] = field(default_factory=dict)  # Python or kernel: its version
    has_compiler: bool | None = None
    has_python_headers: bool | None = None
    stale: Mapping[str, str] = field(default_factory=dict)  # loaded module: how the disk differs
    installed_late: tuple[str, ...] | None = None  # after the failing package had looked for them


@dataclass(frozen=True)
class Snapshot:
    machine: Machine = Machine()
    installed: Installed = Installed()
    error: str | None = None
    evidence: Evidence = Evidence()
    name: str | None = None  # whose it is, as they typed it
    time: str | None = None  # when it was made: ISO 8601, in UTC
    smoke: LastResult | None = None

    def to_json(self) -> dict[str, Any]:
        def known(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            pairs = [("capability" if key == "gfx" else key, value) for key, value in pairs]
            return {k: v for k, v in pairs if v is not None and (v != {} or k == "packages")}

        stored = replace(self, evidence=replace(self.evidence, requirements=None))
        plain = asdict(stored.with_gpu_packages(None), dict_factory=known)
        if (judged := self.installed.gpu_packages) is not None:
            plain["installed"]["gpu_packages"] = [package.to_json() for package in judged]
        # These come first, so that a hand-in line that was cut short still says whose it is.
        signature: dict[str, Any] = {key: plain[key] for key in ("name", "time") if key in plain}
        return {"format": FORMAT, **signature, **plain}

    def with_gpu_packages(self, packages: Iterable[Judgement] | None) -> Snapshot:
        judged = None if packages is None else tuple(packages)
        return replace(self, installed=replace(self.installed, gpu_packages=judged))

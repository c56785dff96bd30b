"""This machine, as a snapshot describes it, with its AMD, Intel, Apple or Jetson GPU."""

from __future__ import annotations

import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from gpuwizard.judge import facts
from gpuwizard.judge.cards import all_cards
from gpuwizard.model.environment import Kernel
from gpuwizard.model.job import Job
from gpuwizard.model.snapshot import Gpu, Machine
from gpuwizard.model.versions import Version
from gpuwizard.probe import host
from gpuwizard.probe.host import PciCard, cards_on_bus, gpu_variables, memory_mb, read
from gpuwizard.probe.nvidia import ask_driver, with_nvidia
from gpuwizard.probe.scripts.describe_python import interpreter
from gpuwizard.probe.slurm import gpu_partitions
from gpuwizard.system import process

_SYSCTL_KEYS = (
    "kern.osproductversion",
    "machdep.cpu.brand_string",
    "hw.memsize",
    "hw.optional.arm64",
)


def probe_machine(
    kernel: Kernel | None = None, root: Path = host.ROOT, job: Job | None = None
) -> Machine:
    machine = _system(kernel, root)
    if machine.os == "macos":
        return with_apple(machine)
    bus = cards_on_bus(root)
    machine = with_jetson(with_nvidia(machine, ask_driver(job or Job()), bus, root), root)
    machine = with_intel(with_amd(machine, bus, root), bus)
    if all_cards(machine):
        return machine
    machine = replace(machine, gpu_partitions=gpu_partitions())
    if machine.gpu_partitions and machine.driver_fault in ("no-driver", None):
        # A login node often shares its system image, and so the libraries, with the GPU nodes.
        return replace(machine, driver_fault=None, driver_message=None)
    # A driver that does not work cannot tell us that there is no GPU.
    return replace(machine, gpus=None) if machine.driver_fault else machine


def _system(kernel: Kernel | None, root: Path) -> Machine:
    python = interpreter()
    machine = Machine(
        os={"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux"),
        arch=python["arch"],
        python=Version(python["python_version"]),
        python_bits=python["python_bits"],
        env=gpu_variables(),
        platform=host.platform_name(root, kernel),
    )
    if machine.os != "linux":
        return machine
    return replace(
        machine,
        distribution=host.distribution(root),
        glibc=host.glibc(),
        musl=not host.glibc() and any(root.glob("lib/ld-musl-*")),
        wsl=host.is_wsl(root),
        container=host.in_container(root),
        shm_mb=host.shm_mb(root),
    )


def with_amd(machine: Machine, bus: list[PciCard], root: Path) -> Machine:
    """Add the cards that the kernel's compute driver (KFD) lists. ROCm need not be installed."""
    on_bus = [card for card in bus if card.vendor == "amd"]
    nodes = sorted(root.glob("sys/class/kfd/kfd/topology/nodes/*"), key=lambda n: n.name.zfill(4))
    working = _under_wsl() if machine.wsl else [*filter(None, (_node(n, on_bus) for n in nodes))]
    known = list(filter(None, map(_known_radeon, on_bus)))
    found = replace(machine, gpus=(*(machine.gpus or ()), *(working or known)))
    matters = not (machine.gpus or machine.driver_fault) and all_cards(found)
    if matters and machine.os == "windows" and not any(card.driver for card in on_bus):
        message = "The AMD card on the PCI bus does not have AMD's Adrenalin driver."
        return replace(found, driver_fault="no-driver", driver_message=message)
    if not matters or machine.os != "linux" or machine.wsl:
        return found
    if not working and not any(card.driver == "amdgpu" for card in on_bus):
        message = "The AMD card on the PCI bus does not have the amdgpu driver."
        return replace(found, driver_fault="no-driver", driver_message=message)
    if not os.access(root / "dev/kfd", os.R_OK | os.W_OK):
        message = (
            "/dev/kfd cannot be opened. A user needs the group `render`; a container needs "
            "--device /dev/kfd --device /dev/dri."
        )
        return replace(found, driver_fault="gpu-hidden", driver_message=message)
    return found


def _known_radeon(card: PciCard) -> Gpu | None:
    """Find the card's target by its PCI id, or else its name. None is a chip unfit for torch."""
    named = facts.gpu_named(card.name or "")
    for target, ids in facts.table("rocm")["pci_ids"]["targets"].items():
        if f"{card.device:04x}" in ids.split():
            return Gpu("amd", card.name or f"AMD {target}", gfx=target)
    return named and Gpu("amd", card.name, gfx=named.gfx)


def _numbers(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", read(path))}


def _node(folder: Path, on_bus: list[PciCard]) -> Gpu | None:
    properties = _numbers(folder / "properties")
    version = properties.get("gfx_target_version")
    if not version:  # a CPU
        return None
    target = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    name = next((c.name for c in on_bus if c.device == properties.get("device_id")), None)
    banks = (_numbers(bank) for bank in folder.glob("mem_banks/*/properties"))
    memory = sum(bank.get("size_in_bytes", 0) for bank in banks) >> 20
    return Gpu("amd", name or f"AMD {target}", memory_mb=memory or None, gfx=target)


def _under_wsl() -> list[Gpu]:
    """WSL has no KFD, and only ROCm's own tool sees the card."""
    program = shutil.which("rocminfo")
    listing = process.run([program], timeout=10).out if program else ""
    agents = re.findall(r"Name:\s+(gfx\w+)\s.*?Marketing Name: *([^\n]*)", listing, re.DOTALL)
    return [Gpu("amd", name.strip() or f"AMD {target}", gfx=target) for target, name in agents]


def with_intel(machine: Machine, bus: list[PciCard]) -> Machine:
    """Only cards named Arc or Max work with torch, and only the PCI id is sure."""
    on_bus = [card for card in bus if card.vendor == "intel"]
    found = replace(machine, gpus=(*(machine.gpus or ()), *map(_intel_gpu, on_bus)))
    matters = not (all_cards(machine) or machine.driver_fault) and all_cards(found)
    if matters and not any(card.driver for card in on_bus):
        message = "The Intel card on the PCI bus has no driver."
        return replace(found, driver_fault="no-driver", driver_message=message)
    return found


def _intel_gpu(card: PciCard) -> Gpu:
    for family in host.SIGNS["intel"]:
        if family["first"] <= card.device <= family["last"] and "arc" not in str(card.name).lower():
            return Gpu("intel", family["name"])
    name = card.name or "Graphics"
    return Gpu("intel", name if name.startswith("Intel") else f"Intel {name}")


def with_apple(machine: Machine, sysctl: str = "/usr/sbin/sysctl") -> Machine:
    """sysctl tells the truth also to a Python that runs under Rosetta."""
    listing = process.run([sysctl, "-i", *_SYSCTL_KEYS], timeout=10).out  # -i: skip unknown keys
    values = dict(re.findall(r"(\S+): (.*)", listing))
    version, chip, memory, is_arm = map(values.get, _SYSCTL_KEYS)
    gpu = Gpu("apple", chip, memory_mb=int(memory or 0) >> 20 or None)
    has_gpu = is_arm == "1" or machine.arch == "arm64"
    return replace(machine, os_version=Version.parse(version), gpus=(gpu,) if has_gpu else ())


def with_jetson(machine: Machine, root: Path) -> Machine:
    """A Jetson's GPU is on no PCI bus, and older ones have no NVML."""
    found = re.search(r"R(\d+).*?REVISION: ([\d.]+)", read(root / "etc/nv_tegra_release"))
    if not found:
        return machine
    release = Version(f"{found[1]}.{found[2]}")
    reached = [name for first, name in host.SIGNS["jetpack"].items() if Version(first) <= release]
    model = read(root / "proc/device-tree/model") or "NVIDIA Jetson"
    return replace(
        machine,
        jetpack=reached[-1],
        gpus=machine.gpus or (Gpu("nvidia", model, memory_mb=memory_mb(root)),),
    )

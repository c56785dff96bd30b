"""The system around the GPU: its kind, its PCI bus and its variables.

`root` is the top of the file system.
"""

from __future__ import annotations

import contextlib
import getpass
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Mapping

from gpuwizard.judge import facts
from gpuwizard.model.environment import Kernel
from gpuwizard.model.problem import redact
from gpuwizard.model.versions import Version
from gpuwizard.system.files import read_data

ROOT = Path("/")
SIGNS = read_data(Path(__file__).with_name("signs.toml"))
_ANY_HOME = re.compile(r"(?<=/home/)[^/:;\s]+|(?<=[/\\]Users[/\\])[^/\\:;\n]+")
_VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_NAME_LISTS = ("usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids", "usr/share/pci.ids")


def read(path: Path) -> str:
    """A small system file's text, or nothing where it is absent or closed to us."""
    try:
        return path.read_text("utf-8", "replace").strip("\0\n ")
    except OSError:
        return ""


def glibc() -> Version | None:
    with contextlib.suppress(OSError, ValueError):
        if sys.platform == "linux" and (found := os.confstr("CS_GNU_LIBC_VERSION")):
            return Version(found.split()[1]).series
    return None


def distribution(root: Path) -> str | None:
    """Return which of the families that our advice knows this Linux belongs to."""
    stated = re.findall(r"(?m)^ID(?:_LIKE)?=(.*)", read(root / "etc/os-release"))
    names = re.findall(r"[\w-]+", " ".join(stated))
    # Ubuntu says that it is like Debian, and RHEL and Amazon Linux that they are like Fedora.
    family = next((each for each in ("ubuntu", "debian", "rhel", "fedora") if each in names), None)
    return None if "amzn" in names else family


def is_wsl(root: Path) -> bool:
    return "microsoft" in read(root / "proc/sys/kernel/osrelease").lower()


def in_container(root: Path) -> bool:
    marks = (".dockerenv", "run/.containerenv", ".singularity.d")
    variables = {"container", "KUBERNETES_SERVICE_HOST", "ENROOT_PID"}
    return bool(
        any((root / mark).exists() for mark in marks)
        or variables & os.environ.keys()
        or re.search(r"docker|kubepods|containerd|lxc", read(root / "proc/1/cgroup"))
    )


def shm_mb(root: Path) -> int | None:
    with contextlib.suppress(OSError):
        return shutil.disk_usage(root / "dev/shm").total >> 20
    return None


def memory_mb(root: Path) -> int | None:
    found = re.search(r"MemTotal:\s*(\d+)", read(root / "proc/meminfo"))
    return int(found[1]) >> 10 if found else None


def platform_name(root: Path, kernel: Kernel | None = None) -> str | None:
    """Return the hosted notebook service that this is, if it is one."""
    for name, sign in facts.platforms().items():
        value = os.environ.get(sign.variable)
        has_variable = value == sign.value if sign.value else value
        has_shell = kernel and sign.shell and kernel.shell_module == sign.shell
        if has_variable or has_shell or (sign.file and read(root / sign.file)):
            return name
    return None


def gpu_variables() -> dict[str, str]:
    names = SIGNS["variables"].split()
    return {name: scrub(os.environ[name]) for name in names if name in os.environ}


def scrub(text: str) -> str:
    """`text` without the home folder, the user's name, the host's name or credentials."""
    names = {platform.node().partition(".")[0]: "HOST", os.environ.get("JUPYTERHUB_USER"): "USER"}
    with contextlib.suppress(KeyError, OSError, RuntimeError):  # a uid with no entry in passwd
        if Path.home().name:
            text = re.sub(rf"(?<![\w.-]){re.escape(str(Path.home()))}(?![\w.-])", "~", text)
        names[getpass.getuser()] = "USER"
    for name, stand_in in names.items():
        # A Jetson's user is often "nvidia", and a machine's name "cuda".
        if name and not re.fullmatch(r"\d+|nvidia|cuda|gpu|rocm|compute", name.lower()):
            word = rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])"
            text = re.sub(word, stand_in, text, flags=re.IGNORECASE)
    return redact(_ANY_HOME.sub("USER", text))


@dataclass(frozen=True)
class PciCard:
    vendor: str
    device: int
    name: str | None = None
    driver: str | None = None  # the kernel module or Windows service that has it


def cards_on_bus(root: Path) -> list[PciCard]:
    if sys.platform == "win32":
        return list(filter(None, (windows_card(*device) for device in _windows_devices())))
    folders = sorted(root.glob("sys/bus/pci/devices/*"))
    return list(filter(None, (_linux_card(folder, root) for folder in folders)))


def lacks_nvidia(root: Path) -> bool:
    """Whether the bus shows that there is no such card. A sandbox may show no bus at all."""
    if sys.platform == "win32":  # a card that is disabled is still listed
        return not any(card.vendor == "nvidia" for card in cards_on_bus(root))
    vendors = {_VENDORS.get(read(file)[2:]) for file in root.glob("sys/bus/pci/devices/*/vendor")}
    return bool(vendors) and "nvidia" not in vendors  # a Jetson's bridges are NVIDIA's


def _linux_card(folder: Path, root: Path) -> PciCard | None:
    kind = read(folder / "class")[2:4]
    if kind not in ("03", "12"):  # a display controller; an accelerator, as AMD's MI300 is
        return None
    vendor, device = read(folder / "vendor")[2:], read(folder / "device")[2:]
    if vendor not in _VENDORS or not device or (kind == "12" and _VENDORS[vendor] != "amd"):
        return None
    model = re.search(
        r"Model:\s*(.+)", read(root / "proc/driver/nvidia/gpus" / folder.name / "information")
    )
    name = model[1] if model else read(folder / "product_name") or _listed(vendor, device, root)
    driver = folder / "driver"
    bound = driver.resolve().name if driver.is_symlink() else None
    return PciCard(_VENDORS[vendor], int(device, 16), name, bound)


def _listed(vendor: str, device: str, root: Path) -> str | None:
    """The name that lspci would give: of "TU104GL [Tesla T4]", the part in brackets."""
    names = next(filter(None, (read(root / path) for path in _NAME_LISTS)), "")
    section = re.split(r"\n(?=\w)", names.partition(f"\n{vendor}  ")[2], maxsplit=1)[0]
    found = re.search(rf"\n\t{device}  (?:.*\[)?([^\]\n]+)", section)
    return found[1] if found else None


def windows_card(instance: str, values: Mapping[str, Any]) -> PciCard | None:
    """From a device's instance ID and its values in the registry."""
    found = re.search(r"VEN_(\w{4})&DEV_([0-9A-F]{4})", instance.upper())
    is_display = any("CC_03" in entry for entry in values.get("CompatibleIDs", ()))
    if not (found and is_display and found[1].lower() in _VENDORS):
        return None
    driver = values.get("Service")
    if driver in (None, "BasicDisplay"):  # it is then called "Microsoft Basic Display Adapter"
        return PciCard(_VENDORS[found[1].lower()], int(found[2], 16))
    name = values.get("DeviceDesc", "").rpartition(";")[2] or None
    return PciCard(_VENDORS[found[1].lower()], int(found[2], 16), name, driver)


if sys.platform == "win32":

    def _windows_devices() -> Iterator[tuple[str, dict[str, Any]]]:
        """The registry also remembers cards that are gone, so ask which are present."""
        import ctypes
        import winreg

        present = 0x101  # CM_GETIDLIST_FILTER_ENUMERATOR and _PRESENT
        manager, size = ctypes.windll.cfgmgr32, ctypes.c_ulong()
        manager.CM_Get_Device_ID_List_SizeW(ctypes.byref(size), "PCI", present)
        text = ctypes.create_unicode_buffer(size.value + 1)
        manager.CM_Get_Device_ID_ListW("PCI", text, len(text), present)
        for instance in filter(None, ctypes.wstring_at(text, len(text)).split("\0")):
            path = rf"SYSTEM\CurrentControlSet\Enum\{instance}"
            with contextlib.suppress(OSError), winreg.OpenKey(
                winreg.HKEY_LOCAL_MACHINE, path
            ) as key:
                values = (winreg.EnumValue(key, n) for n in range(winreg.QueryInfoKey(key)[1]))
                yield instance, {name: value for name, value, _ in values}

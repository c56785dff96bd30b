"""What tools print of a machine: nvidia-smi, collect_env, lists of packages, and torch itself.

Every pattern here has bounded repeats or is anchored to a line, so reading takes linear time.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator, Mapping, NamedTuple

from packaging.utils import canonicalize_name

from gpuwizard.judge import facts
from gpuwizard.judge.known_packages import is_listed
from gpuwizard.judge.naming import variant_in
from gpuwizard.model.build import UNKNOWN, cuda_of, variant_of
from gpuwizard.model.snapshot import Evidence, Gpu, Installed, Machine, Snapshot
from gpuwizard.model.versions import Version

# nvidia-smi
_MOST_CARDS = 64
_DRIVER = r"(?i)(?:Driver|KMD) ?Version ?: ?(\d{3}\.\d{1,3}(?:\.\d{1,3})?)"
_CUDA = r"(?i)CUDA ?(?:UMD)? ?Version ?: ?(\d{1,2}\.\d)"
# Only a card's row has a bus address after it: rows of the MIG and process tables do not.
_CARD_ROW = (
    r"\| ?(\d{1,2}) ([^|]{2,60}?) ?(?:On|Off|WDDM|TCC|MCDM|N/A|ERR!) ?\| ?(?:[\dA-F]{4,8}:|N/A)"
)
_LISTED = r"GPU (\d{1,2}): ([\w .()/-]{2,60}?) ?(?=\(UUID|GPU \d{1,2}:|Nvidia driver|MIG \dg)"
_LAST_LISTED = r"(?a)GPU (\d\d?): ((?:NVIDIA|Tesla|GeForce|Quadro|TITAN) [\w -]{2,50}).{0,99}\n"
_QUERIED = r"(?m)^Product Name ?: ([\w .()-]{2,60})$"
_CELL = re.compile(
    r"(?P<name>(NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID) [\w .()-]{2,50}|A100-[\w-]{2,20})"
    r"|(?P<compute_cap>([3-9]|1\d)\.\d)|(?P<driver_version>\d{3}\.\d{1,3}(\.\d{1,3})?)"
)

# Lists of packages
_VERSION = r"\d{1,9}\.\d{1,9}[\w.]{0,40}(?:\+[\w.]{1,60})?(?<!\.)"
_NAME = r"[A-Za-z_][\w.-]{0,60}"
_PACKAGE_ROW = re.compile(
    rf"(?:[-+*] |\[pip3?\] |(?P<conda>\[conda\] ))?(?P<name>{_NAME})"
    rf"(?:(?: |==?| \()(?P<version>{_VERSION})\)?"
    r"(?:[ =](?P<build>[\w.]{1,80})(?: (?P<channel>[\w:/.<>-]{1,99}))?| (?:/|\w:\\).*)?"
    rf"| @ (?:\S*-(?P<in_file>{_VERSION})-(?:cp|py)\d\S*|\S+))"
)
_HEADER = r"(?im)^Package Version\b|^(# )?Name Version Build|^# packages in environment"
_ELSEWHERE = (
    rf"Name: (torch\w{{0,9}})\sVersion: ({_VERSION})",
    rf"Successfully installed(?: .{{0,2000}})? (torch)-({_VERSION})",
    r"(?<!requirement )\b(torch)[ -](\d\.\d{1,2}\.\d\+(?:cpu|cu\d{2,3}))(?![\w-])",
    rf"(torch)\.__version__\)?\s['\"]?({_VERSION})",
)
_BEARS_ON_TORCH = re.compile(
    r"torch\w*|pytorch-cuda|numpy|xformers|flash-attn|vllm|triton|nvidia-(?!ml-py).*|"
    r"cudatoolkit|cudnn|cpuonly|mkl|intel-openmp"
)
_CONDAS = ("pytorch", "pytorch-cpu", "pytorch-gpu")
_SYSTEM_NAMES = {
    "linux": r"(?i)Linux|Ubuntu|Debian|CentOS|Fedora|SUSE",
    "windows": r"(?i)Windows",
    "macos": r"(?i)mac ?OS|Darwin",
}
_SYSTEM_PACKAGES = {
    "windows": r"(?m)^(pywin32|pywinpty|ucrt)\b",
    "linux": r"(?m)^(libgcc|nvidia-nccl)\b",
    "macos": r"(?m)^appnope\b",
}
_NUMBER = r"\d{1,2}\.\d{1,2}"

# What torch says
_PROPERTIES = (
    r"_CudaDeviceProperties\(name='(?!AMD|Radeon)([\w .()-]{2,60})', major=(\d\d?), minor=(\d)"
)
_ARCH = r"(?:sm|compute)_\d{2,3}[af]?"
_ARCH_LIST = rf"\[(?:'{_ARCH}',\s?){{1,40}}'{_ARCH}'\]"
_TORCHS_CUDA = r"torch\.version\.cuda\)?(?:\s|: | = )(?:Out\[\d{1,5}\]: )?'?(\d\d?\.\d)\b"
_NO_CUDA = r"torch\.version\.cuda\)?`?(?:\s|: | = | (?:is|returns|prints|gives|shows) )`?None\b"
_OTHER_BUILD = r"(?i)rocm|\bhip\b|xpu|\+cu|(if|assert) torch\.version"
# The wordings in torch/cuda/__init__.py, from 0.3 to 2.16. A terminal may have wrapped them.
_CAPABILITY = (
    r"withCUDAcapabilitysm_(\d{1,2})(\d)isnot|whichisof(?:cuda"
    r"|compute)capability(?:\(CC\))?(\d{1,2})\.(\d)"
)
_WARNED_CARD = (
    r"(?m)(?:Found GPU\d+|Warning:|^) ?([\w .-]{2,60}?) (?:which is of|with CUDA capability)"
)
_SUPPORTED = rf"(?:supportsCUDAcapabilities|CUDAconfigurations:?)((?:{_ARCH})+)(?:\.|Ifyou|Please)"
_WARNED_TORCH = r"Yourinstalledtorch==?(\d\.\d{1,2}\.\d(?:\.dev\d{8})?\+(?:cu\d{2,3}|cpu))"


def read_nvidia_smi(text: str) -> Snapshot | None:
    """Read its table, -L, -q, --version and --format=csv."""
    # A row that a narrow terminal broke is joined again, since the break may be within a word.
    flat = " ".join(re.sub(r"(?m)^(\|.{0,200}[^|\n])\n(?![|+])", r"\1", text).split())
    columns = _columns(text)
    gpus = _numbered(_CARD_ROW, flat) or _numbered(_LISTED, flat) or _numbered(_LAST_LISTED, text)
    gpus = gpus or [_card(name) for name in re.findall(_QUERIED, text)[:_MOST_CARDS]]
    named = [_card(row.get("name"), row.get("compute_cap")) for row in columns]
    gpus = named if any(gpu.name or gpu.capability for gpu in named) else gpus
    driver = _first(_DRIVER, flat) or (columns[0].get("driver_version") if columns else None)
    banner = re.search(r"(?i)NVIDIA-SMI (\d|version)|NVSMI LOG", flat)
    if not (gpus or driver or banner):
        return None
    # Other tools print torch's CUDA under the same name.
    cuda = _first(_CUDA, flat[banner.start() :][:400]) if banner else None
    system = "windows" if re.search(r"WDDM|Driver-Model", flat) else None
    return Snapshot(
        Machine(
            os=system or ("linux" if "Persistence-M" in flat else None),
            driver=Version.parse(driver),
            driver_cuda=Version.parse(cuda),
            gpus=tuple(gpus) or None,
        )
    )


def _card(name: str | None, capability: str | None = None) -> Gpu:
    """A name that was cut short, such as "GeForce RTX 208...", may still settle the capability."""
    name = name and name.strip()
    whole = re.sub(r"(?<=[GR]TX [1-5]\d\d)\.\.\.$", "0", name or "")
    known = facts.gpu_named(whole) or Gpu()
    return Gpu("nvidia", name, Version.parse(capability) or known.capability)


def _numbered(pattern: str, text: str) -> list[Gpu]:
    """By number, so that a table pasted twice counts once."""
    names = dict(re.findall(pattern, text))
    return [_card(name) for name in names.values()]


def _columns(text: str) -> list[dict[str, str]]:
    """CSV rows. Each value is known by its look, so neither a header nor the order matters."""
    rows, under_header = [], False
    for line in filter(None, text.splitlines()):
        cells = [cell.strip('" ') for cell in re.split("[,;]", line[:500])]
        row = {found.lastgroup or "": found[0] for found in map(_CELL.fullmatch, cells) if found}
        if row and (under_header or ("name" in row and len(row) > 1)):
            rows.append(row)
        else:
            under_header = bool(_CELL.groupindex.keys() & set(cells))
    return rows[:_MOST_CARDS]


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None


def read_collect_env(text: str) -> Snapshot | None:
    """Read torch's and vLLM's. Their cards and packages are in the other tools' forms."""
    flat = " ".join(text.split())
    torch = _value(r"(?:Py)?Torch version(?: \([^)]{1,20}\))?", rf"{_VERSION}|N/A", flat)
    if not torch and not _value("(?:CUDA used to build PyTorch|Python platform)", r"\w", flat):
        return None
    imported = Version.parse(torch)
    installed = _collected_build(imported, flat)
    if torch:
        installed = replace(installed, packages={"torch": imported} if imported else {})
    listed = (read_listing(text) or Snapshot()).installed.version("torch")
    disagree = imported and listed and listed.numbers[:3] != imported.numbers[:3]
    nvcc = Version.parse(_value("CUDA runtime version", _NUMBER, flat))
    evidence = Evidence(nvcc=nvcc, pip_torch=listed if disagree else None)
    return Snapshot(_collected_machine(flat), installed, evidence=evidence)


def _value(key: str, look: str, flat: str) -> str:
    return _first(rf"(?i)\b{key} ?: ?({look})", flat) or ""


def _collected_build(imported: Version | None, flat: str) -> Installed:
    said = _value("CUDA used to build PyTorch", rf"{_NUMBER}|None|No CUDA|Could not collect", flat)
    cuda, variant = Version.parse(said), variant_of(imported)
    if not variant and (rocm := _value("ROCM used to build PyTorch", _NUMBER, flat)):
        variant = f"rocm{rocm}"
    if imported and not (variant or cuda):  # people also type the first line alone
        variant = "cpu" if said else UNKNOWN
    return Installed(torch_cuda=cuda, torch_variant=variant)


def _collected_machine(flat: str) -> Machine:
    system = f"{_value('OS', '.{1,50}', flat)} {_value('Python platform', '[^ ]{1,99}', flat)}"
    amd = re.findall(r"((?:AMD|Radeon)[\w /-]{0,50}?)? ?\((gfx[0-9a-f]{3,4})[:)]", flat)[:64]
    bits = _first(r"\((32|64)-bit runtime", flat)
    return Machine(
        os=first_shown(_SYSTEM_NAMES, system),
        os_version=Version.parse(_first(r"macOS (\d\d\.\d{1,2})", system)),
        arch=_first(r"(x86_64|aarch64|arm64)", system),
        python=Version.parse(_value("Python version", r"[23]\.\d{1,2}(?=[. ])", flat)),
        python_bits=int(bits) if bits else None,
        glibc=Version.parse(_value("Libc version", r"glibc-2\.\d\d", flat)[len("glibc-") :]),
        wsl="-microsoft" in system.lower() or None,
        gpus=tuple(Gpu("amd", name or None, gfx=target) for name, target in amd) or None,
    )


def first_shown(signs: Mapping[str, str], text: str) -> str | None:
    """Return the first name whose pattern the text has."""
    return next((name for name, sign in signs.items() if re.search(sign, text)), None)


class _Row(NamedTuple):
    name: str
    version: str | None
    build: str | None  # conda's build string


def read_listing(text: str) -> Snapshot | None:
    """Read pip's list, freeze and show, and conda's list and export."""
    rows = list(_rows(text))
    packages = {row.name: row.version for row in rows if _bears_on_torch(row.name)}
    for pattern in _ELSEWHERE:
        packages = {**dict(re.findall(pattern, text)[-9:]), **packages}
    # A wheel that pip put over conda's package is the one that is imported.
    conda = None if "torch" in packages else next((r for r in rows if r.name in _CONDAS), None)
    if conda:
        packages["torch"] = conda.version
    listed = bool(re.search(_HEADER, text))
    if not (packages or listed):
        return None
    variant = variant_in(conda.build or "") if conda else None
    # People also type such rows by hand, and leave the label out.
    is_typed = not listed and len(rows) < 20 and re.search(r"(?m)^[-+*]? ?torch=\d", text)
    if is_typed and "+" not in (packages.get("torch") or "+"):
        variant = UNKNOWN
    installed = Installed(
        manager="conda" if conda else None,
        packages=packages if "torch" in packages or _is_whole(rows, listed) else None,
        torch_variant=variant,
        torch_cuda=cuda_of(variant),
    )
    machine = Machine(os=first_shown(_SYSTEM_PACKAGES, text), python=_condas_python(rows))
    return Snapshot(machine, installed)


def _condas_python(rows: list[_Row]) -> Version | None:
    python = Version.parse(next((r.version for r in rows if r.name == "python" and r.build), None))
    return python.series if python else None


def _bears_on_torch(name: str) -> bool:
    return bool(_BEARS_ON_TORCH.fullmatch(name)) or is_listed(name)


def _rows(text: str) -> Iterator[_Row]:
    lines = re.sub(r" (?=\[(pip3?|conda)\])", "\n", text).replace("%2B", "+").splitlines()
    found = [row for line in lines if (row := _PACKAGE_ROW.fullmatch(line[:300].strip("| ")))]
    from_conda = {row["name"] for row in found if row["name"] == "pytorch"}
    for row in found:
        name, build = canonicalize_name(row["name"]), row["build"]
        # collect_env lists conda's pytorch a second time, as pip sees it.
        if not (name == "torch" and from_conda and not build):
            yield _Row(name, row["version"] or row["in_file"], build)


def _is_whole(rows: list[_Row], has_header: bool) -> bool:
    """Whether torch would be in the list if it were installed: it may be cut short or filtered."""
    names = [row.name for row in rows]
    if not names or not (has_header or (len(names) > 5 and min(names) < "n")):
        return False
    past_torch = any(name > "torch" and not name.startswith("torch") for name in names)
    return past_torch or (has_header and names[-1] in ("pip", "setuptools"))


def read_answers(text: str) -> Snapshot | None:
    """Read what torch answers when people ask it, at Python's prompt or in a notebook."""
    cards = dict.fromkeys(re.findall(_PROPERTIES, text)[:64])
    archs, cuda = re.search(_ARCH_LIST, text), re.search(_TORCHS_CUDA, text)
    is_cpu_build = not cuda and re.search(_NO_CUDA, text) and not re.search(_OTHER_BUILD, text)
    if not (cards or archs or cuda or is_cpu_build):
        return None
    gpus = tuple(
        Gpu("nvidia", name, Version.parse(f"{a}.{b}"), visible=True) for name, a, b in cards
    )
    return Snapshot(
        Machine(gpus=gpus or None),
        Installed(
            packages={"torch": None} if is_cpu_build else None,
            torch_variant="cpu" if is_cpu_build else None,
            torch_cuda=Version.parse(cuda[1]) if cuda else None,
            torch_archs=tuple(re.findall(_ARCH, archs[0])) if archs else None,
        ),
    )


def with_stated(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot, with its gaps filled from torch's own warnings in its error."""
    machine, installed, text = snapshot.machine, snapshot.installed, snapshot.error or ""
    squeezed = "".join(text.split())
    found = re.search(_CAPABILITY, squeezed)
    if found and not any(gpu.target for gpu in machine.gpus or ()):
        name = re.search(_WARNED_CARD, text)
        capability = Version(".".join(filter(None, found.groups())))
        machine = replace(
            machine, gpus=(Gpu("nvidia", name[1].strip() if name else None, capability),)
        )
    found = re.search(r"tooold\(foundversion(\d{1,2})0(\d)0\)", squeezed)
    if found and not (machine.driver or machine.driver_cuda):
        machine = replace(machine, driver_cuda=Version(f"{found[1]}.{found[2]}"))
    found = re.search(_WARNED_TORCH, squeezed)
    if found and not installed.version("torch"):
        installed = replace(installed, packages={**(installed.packages or {}), "torch": found[1]})
    found = re.search(_SUPPORTED, squeezed)
    if found and not installed.torch_archs:
        installed = replace(installed, torch_archs=tuple(re.findall(_ARCH, found[1])))
    return replace(snapshot, machine=machine, installed=installed)

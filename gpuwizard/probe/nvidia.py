"""NVIDIA's cards, the state of their driver, and what holds their memory.

NVML knows every card. CUDA knows which ones this process may use, and whether they work.
Either library may be there without the other, and nvidia-smi without both.
"""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuwizard.model.job import Job, Step
from gpuwizard.model.problem import Failure
from gpuwizard.model.snapshot import Gpu, Machine
from gpuwizard.model.versions import Version
from gpuwizard.probe import host
from gpuwizard.probe.child import SCRIPTS, ScriptRun, run_script
from gpuwizard.probe.host import PciCard, lacks_nvidia, read
from gpuwizard.system import process
from gpuwizard.system.resources import readable_size

# Seconds, for each call. Without persistence mode the driver starts its cards one by one.
SLOW_AFTER, STUCK_AFTER = 3, 90
_WAITING = "Waiting for NVIDIA's driver to start. With many cards this can take a minute or more"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_ABSENT = (3, 12, 13)  # NVML: not supported, no library, no such function
_CLOSED, _NOT_LOADED, _MISMATCH = 4, 9, 18
_STUB, _NO_DEVICE = 34, (100, 101)
_SMI_FOLDERS = ("/usr/lib/wsl/lib", r"C:\Program Files\NVIDIA Corporation\NVSMI")
_SMI_COLUMNS = ["name", "driver_version", "memory.total", "uuid", "compute_cap"]
# What torch raises on a card that is full, or that another process holds for itself alone.
# "Error 2" comes from counting the cards, which takes none of their memory.
BUSY = r"(?<!Error 2: )out of memory|_ALLOC(ATION)?_FAILED|busy or unavailable"
_MEMORY_LIMIT = 10  # seconds
_MOST_NAMED = 4  # processes on each card


@dataclass
class Answers:
    """The messages of scripts/ask_driver.py, merged."""

    driver: str | None = None
    cuda: int | None = None  # the CUDA version, by NVML
    libcuda: int | None = None  # and by the library that torch will load
    cuda_init: int | None = None
    nvml_count: int | None = None
    cards: dict[int, dict[str, Any]] = field(default_factory=dict)  # NVML's
    devices: list[dict[str, Any]] | None = None  # CUDA's
    errors: list[tuple[int, str]] = field(default_factory=list)  # NVML's code, and the call
    broke: str | None = None  # the call that hung or crashed, and how

    def take(self, messages: list[dict[str, Any]]) -> Answers:
        for message in messages:
            if "card" in message:
                self.cards.setdefault(message["card"], {}).update(message)
            elif "nvml_error" not in message:
                vars(self).update(message)
            elif message["nvml_error"] not in _ABSENT:
                self.errors.append((message["nvml_error"], message["call"]))
        return self


def _run_script(about: str, limit: float, **how: Any) -> ScriptRun:
    """The script is told where pynvml is, since a new Python may not find our packages."""
    found = importlib.util.find_spec("pynvml")
    folders = [str(Path(found.origin).parent)] if found and found.origin else []
    request = {"about": about, "limit": limit, "path": folders}
    return run_script(sys.executable, SCRIPTS / "ask_driver.py", request, **how)


def _ask(job: Job, **env: None) -> Answers:
    """Says so once a driver has kept us waiting. Python's own start does not count."""
    slow = threading.Timer(SLOW_AFTER, job.emit, [Step(_WAITING)])

    def on_message(message: dict[str, Any]) -> None:
        if "begin" in message and not slow.ident:
            slow.start()

    try:
        heard = _run_script("cards", STUCK_AFTER, env=env, job=job, on_message=on_message)
    finally:
        slow.cancel()
    broke = None if heard.status == 0 else f"{heard.step or 'The probe'} {heard.ending}."
    return Answers(broke=broke).take(heard.messages)


def ask_driver(job: Job) -> Answers:
    answers = _ask(job)
    if answers.nvml_count is None and not (answers.errors or answers.broke):
        answers.take(ask_nvidia_smi(STUCK_AFTER))
    if not (answers.cards or answers.broke) and answers.cuda_init is not None:
        everything = _ask(job, CUDA_VISIBLE_DEVICES=None) if _VISIBLE in os.environ else answers
        answers.cards = dict(enumerate(everything.devices or ()))
    return answers


def with_nvidia(machine: Machine, answers: Answers, bus: list[PciCard], root: Path) -> Machine:
    """Add NVIDIA's cards and the state of their driver."""
    cards = [_completed(card, answers) for card in answers.cards.values()]
    on_bus = [card for card in bus if card.vendor == "nvidia"]
    gpus = [_gpu(card, seen, root) for card, seen in zip(cards, _visibility(answers))]
    # A card may be counted, or CUDA may start, though nothing more could be asked.
    counted = answers.nvml_count or (answers.cuda_init == 0 and answers.devices is None)
    fault = _fault(answers)
    if not (fault or gpus or counted):
        fault = _unreached(answers, on_bus, machine)
    if fault:
        is_harmless = _is_leftover(answers, machine, root)
        code, message = fault
        machine = replace(machine, driver_fault=None if is_harmless else code)
        machine = replace(machine, driver_message=message)
    gpus = gpus or [Gpu("nvidia", card.name) for card in on_bus] or [Gpu("nvidia")] * counted
    env = {name: _without_uuids(value, cards) for name, value in machine.env.items()}
    return replace(_with_versions(machine, answers, root), gpus=tuple(gpus), env=env)


def _with_versions(machine: Machine, answers: Answers, root: Path) -> Machine:
    is_usable = answers.cuda_init in (0, *_NO_DEVICE)  # if not, libcuda may be a stray copy
    cuda = (is_usable and answers.libcuda) or answers.cuda
    stated = answers.driver or host.read(root / "sys/module/nvidia/version")
    driver = re.match(r"\d+(\.\d+)*", stated)
    return replace(
        machine,
        driver=Version(driver[0]) if driver else None,
        driver_cuda=Version.of(cuda // 1000, cuda % 1000 // 10) if cuda else None,
        cuda_init=answers.cuda_init,
    )


def _is_leftover(answers: Answers, machine: Machine, root: Path) -> bool:
    """The driver says what it says without a card, and the bus agrees. WSL's card is on no bus."""
    without_a_card = (_NOT_LOADED, _CLOSED) if machine.os == "windows" else (_NOT_LOADED,)
    return (
        not (answers.cards or answers.nvml_count or answers.broke or machine.wsl)
        and all(code in without_a_card for code, _ in answers.errors)
        and answers.cuda_init != 0
        and (bool(answers.errors) or answers.cuda_init in (None, *_NO_DEVICE))
        and lacks_nvidia(root)
    )


def _completed(card: dict[str, Any], answers: Answers) -> dict[str, Any]:
    """What NVML would not say of a card, CUDA may have."""
    twin = next((device for device in answers.devices or () if _uuids(card) & _uuids(device)), {})
    return {**twin, **{key: value for key, value in card.items() if value is not None}}


def _gpu(card: dict[str, Any], visible: bool | None, root: Path) -> Gpu:
    capability = Version.of(*card["capability"]) if card.get("capability") else None
    # GB10 and Jetson have no memory of their own to report: they share the system's.
    shared = host.memory_mb(root) if capability in ("8.7", "11.0", "12.1") else None
    memory = (card.get("memory") or 0) >> 20 or shared
    return Gpu("nvidia", card.get("name"), capability, memory, visible, card.get("mig"))


def _digits(uuid: str) -> str:
    """NVML writes "GPU-8f6b-…" for what CUDA gives as bytes."""
    return re.sub(r"^(MIG-)?(GPU-)?|-|/.*", "", uuid).lower()


def _uuids(card: dict[str, Any]) -> set[str]:
    return set(map(_digits, card.get("uuids", ())))


def _visibility(answers: Answers) -> list[bool | None]:
    """None leaves it to the reading of CUDA_VISIBLE_DEVICES."""
    cards, devices = list(answers.cards.values()), answers.devices
    if answers.cuda_init in _NO_DEVICE:
        return [False] * len(cards)
    # More devices than the variable has entries: whatever answered does not apply it.
    named = re.findall(r"(?:^|,)\s*\w", os.environ.get(_VISIBLE, ""))
    if devices is None or (_VISIBLE in os.environ and len(devices) > len(named)):
        return [None] * len(cards)
    matched = [any(_uuids(card) & _uuids(device) for device in devices) for card in cards]
    if any(matched) or not devices:
        return list(matched)
    return [True if len(devices) == len(cards) else None] * len(cards)


def _fault(answers: Answers) -> tuple[str, str] | None:
    if answers.broke:
        return "driver-stuck", answers.broke
    for code, call in answers.errors:
        # Where CUDA works, NVML need not (Jetson, WSL), unless the driver's parts disagree.
        harmless = answers.devices or (code == _CLOSED and answers.cards)
        if code == _MISMATCH or not harmless:
            fault, words = host.SIGNS["nvml"].get(str(code), ("driver-stuck", "Unknown Error"))
            return fault, f"{call} failed: {words} (NVML error {code})."
    code = answers.cuda_init or 0
    if code in _NO_DEVICE and (_VISIBLE in os.environ or not answers.cards):
        return None
    if code and (answers.cards or code != _STUB):
        fault, words = host.SIGNS["cuda"].get(
            str(code), ("driver-stuck", "the driver did not start")
        )
        return fault, f"cuInit failed: {words} (CUDA error {code})."
    granted = os.environ.get("NVIDIA_DRIVER_CAPABILITIES") or "all"
    if answers.cards and answers.cuda_init is None and not re.search("compute|all", granted):
        return "gpu-hidden", "NVIDIA_DRIVER_CAPABILITIES lacks `compute`, so CUDA is not here."
    return None


def _unreached(answers: Answers, on_bus: list[PciCard], machine: Machine) -> tuple[str, str] | None:
    """Why a card on the bus is one that no library has told us of."""
    if not on_bus:
        return None
    driver = on_bus[0].driver
    if driver not in ("nvidia", "nvlddmkm"):
        held = f"is held by {driver}" if driver else "has no driver"
        return "no-driver", f"The NVIDIA card on the PCI bus {held}."
    if machine.container or answers.nvml_count == 0:
        return "gpu-hidden", "The machine has an NVIDIA card, but it was not given to this process."
    return "no-driver", "NVIDIA's kernel driver is loaded, but its libraries are missing."


def _without_uuids(value: str, cards: list[dict[str, Any]]) -> str:
    """A UUID identifies the machine; the card's number means the same."""

    def number(uuid: re.Match[str]) -> str:
        known = [(n, own) for n, card in enumerate(cards) for own in _uuids(card)]
        unmatched = "unknown-card" if known else f"{uuid[1]}-hidden"
        return next((str(n) for n, own in known if own.startswith(_digits(uuid[0]))), unmatched)

    return re.sub(r"\b(GPU|MIG)-(GPU-)?[0-9a-fA-F][0-9a-fA-F/-]*(?![^,\s])", number, value)


def ask_nvidia_smi(limit: float) -> list[dict[str, Any]]:
    """Answer in the messages of ask_driver.py, for where NVML cannot be loaded."""
    search = os.pathsep.join([os.environ.get("PATH", ""), *filter(os.path.isdir, _SMI_FOLDERS)])
    program = shutil.which("nvidia-smi", path=search)
    try:
        return _run_nvidia_smi(program, limit) if program else []
    except Failure:  # container images hold an empty file in its place
        return []


def _run_nvidia_smi(program: str, limit: float) -> list[dict[str, Any]]:
    table = process.run([program], timeout=limit)
    said = (table.out + table.err).lower()
    if table.status is None:
        return [{"broke": f"nvidia-smi did not answer within {limit:g} seconds."}]
    if "no devices were found" in said:
        return [{"nvml_count": 0}]
    code = next((code for words, code in host.SIGNS["nvidia-smi"].items() if words in said), None)
    cards = [] if code else _queried_cards(program, limit)
    if not (table.ok or cards):
        return [{"nvml_error": code or table.status, "call": "nvidia-smi"}]
    return [*_from_table(table.out), *cards]


def _from_table(table: str) -> list[dict[str, Any]]:
    """Only the table has the CUDA version. Its names are cut short, so the query outranks it."""
    from gpuwizard.diagnosis.tool_output import read_nvidia_smi

    read = read_nvidia_smi("\n".join(" ".join(line.split()) for line in table.splitlines()))
    if not read:
        return []
    machine = read.machine
    cuda = 1000 * found.major + 10 * found.minor if (found := machine.driver_cuda) else None
    cards = ({"card": n, "name": gpu.name} for n, gpu in enumerate(machine.gpus or ()))
    return [{"driver": machine.driver, "cuda": cuda}, *cards]


def _queried_cards(program: str, limit: float) -> list[dict[str, Any]]:
    for columns in (_SMI_COLUMNS, _SMI_COLUMNS[:-1]):  # compute_cap came with driver 510
        query = [program, f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits"]
        result = process.run(query, timeout=limit)
        rows = [re.split(r",\s*", line.strip()) for line in result.out.splitlines()]
        rows = [row for row in rows if len(row) == len(columns)]
        if result.ok and rows:
            return [{"driver": rows[0][1]}, *(_queried_card(n, *row) for n, row in enumerate(rows))]
    return []


def _queried_card(
    n: int, name: str, _: str, memory: str, uuid: str, capability: str = ""
) -> dict[str, Any]:
    """Any value may read "[N/A]"."""
    return {
        "card": n,
        "name": name,
        "memory": int(memory) << 20 if memory.isdigit() else None,
        "uuids": [uuid] if uuid.startswith("GPU-") else [],
        "capability": parsed.series.numbers if (parsed := Version.parse(capability)) else None,
    }


def memory_holders() -> tuple[str, ...] | None:
    """A sentence for each card, and for each of its largest processes."""
    sentences = []
    for card in _run_script("memory", _MEMORY_LIMIT).messages:
        free, total = readable_size(card["free"]), readable_size(card["total"])
        sentences.append(f"GPU {card['card']} has {free} free of {total}.")
        largest = sorted(card["processes"], key=lambda process: -(process[1] or 0))
        for pid, used in largest[:_MOST_NAMED]:  # Windows does not tell how much
            sentences.append(f"{_who(pid)} holds {readable_size(used) if used else 'some'} of it.")
    return tuple(sentences) or None


def _who(pid: int) -> str:
    """Of another user's process, nothing is told but its number."""
    folder = Path("/proc", str(pid))
    if pid == os.getpid():
        return "This kernel"
    try:
        if folder.stat().st_uid != os.getuid():
            return f"Another user's program (process {pid})"
    except OSError:  # there is no /proc, or it is outside this container
        return f"Another program (process {pid})"
    if "ipykernel" not in read(folder / "cmdline"):
        return f"A program of yours (process {pid})"
    # Jupyter's server gives each kernel the path of its notebook.
    notebook = re.search(r"JPY_SESSION_NAME=(?:[^\0]*/)?([^\0/]+\.ipynb)", read(folder / "environ"))
    name = f"Your notebook {notebook[1]}" if notebook else "Another of your notebooks"
    return f"{name} (process {pid})"

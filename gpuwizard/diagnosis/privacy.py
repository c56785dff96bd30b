"""What may leave the user's screen: the doctor's report, and a snapshot made from a paste.

A name can look like anything, so only what is recognised stays: versions and small numbers, the
names of GPU software, the paths inside known packages, and the common words of error messages.
All else becomes "…".
"""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from functools import lru_cache
from typing import Collection, Iterable, Sequence

from gpuwizard.diagnosis import causes, transcript
from gpuwizard.diagnosis.case import Case, Occasion
from gpuwizard.diagnosis.transcript import EXCEPTION, shortened
from gpuwizard.diagnosis.weighing import Weighing
from gpuwizard.judge import facts
from gpuwizard.judge.cards import describe_cards, describe_driver
from gpuwizard.model.problem import Problem, all_clear, redact
from gpuwizard.model.request import NextStep, Request
from gpuwizard.model.snapshot import Snapshot

_NAME = r"[\w.-]{1,64}"
_HOMES = r"(?:home\d?|users|scratch|scratch\d|user)"
# Where a name gives itself away. It is then removed wherever else it stands.
_NAMED = (
    rf"(?i)[/\\]{_HOMES}[/\\]{{1,2}}({_NAME})",
    r"(?i)\\Users\\{1,2}([^\\\n\"':]{1,64})\\",  # Windows allows spaces
    rf"(?<![\w.:/-])({_NAME})@({_NAME})(?=:[~/]| [~\w/.-]{{1,64}} ?[\]%$])",  # a shell's prompt
    rf"(?<![\w.-])({_NAME}):\d{{1,8}}:\d{{1,8}} \[\d",  # NCCL's log
    rf"(?:srun|slurmstepd): error: (?!task)({_NAME}):",
    rf"(?i)\b(?:host ?name|host|user ?name|user|logname) {{0,9}}[:=] ?['\"]?({_NAME})",
)
# Names that identify nobody, and whose removal elsewhere would spoil the message.
_COMMON = re.compile(
    r"(?i)[\d.]+|.{1,2}|nvidia|cuda|gpu|rocm|(py)?torch|python|conda|jetson|user|host|local|lib|"
    r"task|error|ubuntu|linux|windows|system|runtime|driver|device|pip|torchvision|numpy"
)
_SECRET = r"token|secret|passw(?:or)?d|api.?key|access.?key"
_SECRETS = (
    (r"\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|AKIA|eyJ|pypi-)[\w.-]{12,}", "****"),
    (rf"(?i)((?:{_SECRET})(?:_\w{{1,20}})?['\"]? ?[=:] ?|Bearer )\S+", r"\1****"),
    (rf"(?i)(--[\w-]{{0,30}}(?:key|{_SECRET})['\"]?,? ['\"]?)[^\s'\"]+", r"\1****"),
)
_PRIVATE = (
    (rf"(?i)(?<=[/\\])({_HOMES}[/\\]{{1,2}}){_NAME}", r"\1USER"),
    (r"(?<![\w.-])/root(?=/)", "~"),
    (r"(?<![\w.+*-])[\w.+-]{1,64}@[\w.-]{1,99}", "USER@HOST"),
    (r"\[(?:::ffff:)?[\w.-]{1,99}\](?=:\d)|(?<=\()[\w.-]{1,99}(?=, \d{4,5}\))", "HOST"),
    (r"\b(GPU|MIG)-[0-9a-f]{8}-[0-9a-f-]+", r"\1-****"),
    # Not every four numbers: cuDNN's versions have four too.
    (r"(?<![\w.])(\d{1,3}\.){3}\d{1,3}(?=[<:]\d)|\b(192\.168|172\.\d+)\.\d+\.\d+", "ADDRESS"),
    (r"(?<=://)(?![\w.-]{0,40}(pytorch\.org|nvidia\.com|github\.com))[^/\s]{1,200}", "HOST"),
)
_MOST_NAMES = 50
# An absolute path's folders. Those of the system name nobody, and the rules read them.
_FOLDERS = re.compile(
    r"(?<![\w./\\>…-])(?:~?/(?!usr/|dev/|lib|opt/(?:cuda|rocm)|tmp/pip-"
    r"|/)(?:[^\s/'\":]{1,99}/){1,40}"
    r"|[A-Za-z]:[\\/]{1,2}(?:[^\n\\/'\":]{1,99}[\\/]{1,2}){1,40})"
)
_FROM_PACKAGES = re.compile(r"(?:\w{4}-packages|pip-build-env|\btorch(?=[/\\])).*")
_TOKEN = re.compile(r"[^\s,;:=()\[\]{}<>'\"`|]+")
_LIBRARY = r"lib[\w+-]{1,40}\.(so[\d.]{0,12}|dylib)|[\w-]{1,40}\.dll"
_TECHNICAL = re.compile(
    r"v?\d{1,6}(\.\d{1,6}){0,2}(\.(post|dev)\d{1,8}|\.x)?(\+(cpu|xpu|cu\d+|rocm[\d.]+))?"
    r"|(sm|compute)_\d{2,3}[af]?|gfx[\da-f]{3,4}|cu\d{3}"
    r"|(b?float|u?int|fp|bf)\d{1,2}(_e\dm\d\w{0,4})?"
    r"|(CUDA|CUDNN|CUBLAS|CUFFT|NCCL|NVIDIA|HIP|HSA|ROCR|PYTORCH|TORCH|LD|KMP|MKL"
    r"|GLIBC\w*)_[A-Z_\d.]+"
    r"|_{0,2}(cu|cuda|cudnn|cublas|nccl|nvml|nv|hip)[A-Z]\w{3,60}|_ZN\w{1,200}|iJIT_\w{1,30}"
    r"|torch(vision|audio|codec)?(\.[A-Za-z_]\w{0,40}){1,4}|nvidia-[a-z-]{2,30}(cu1\d)?"
    rf"|(\w{{1,20}}\.){{0,4}}[A-Z][A-Za-z]{{0,40}}(Error|Exception|Warning)|c10d?|{_LIBRARY}"
    r"|[-+*#/%!?&….]{1,3}"
)
_PUBLIC_PATH = re.compile(
    r"(\w{4}-packages[/\\]+(\w+)[/\\][\w/\\.+-]{1,150})$"
    r"|^(/dev/(?:shm|kfd|nvidia\w{1,5})|/usr/(?:local/(?:cuda[\d.-]*|nvidia)"
    r"|lib(?:64)?(?:-nvidia|/wsl)?)"
    r"(?:/(?:lib|lib64|bin|compat|x86_64-linux-gnu|stubs))*)/?$"
)
# What a program was started with may hold anything, and a password may be a common word.
_ARGUMENTS = re.compile(
    r"(?<=Command )'.*'(?= (returned|died|timed))"
    r"|(?i:(?<=\w)(key|token|secret|password|passwd|user|username|host"
    r"|hostname))(['\"]?[,=:] ?| )['\"]?\S+"
    r"|(?i:\b(password|passwd|secret|token|login|host(name)?)( is| was)?) ?[:=]? \S+"
)
_CONTEXT = re.compile(r"torch|Collecting|pip-build-env|whisper")  # where a message came from
_MOST_LINES = 200
READ_FIRST = "Read the report before you post it. What was not recognised is left out, as “…”."
_ERROR_LINES = 12
_MODULE = r"(?:(?:from|named|module) '|-packages[/\\]+)(\w+)"
_PATH_OF_PYTHON = re.compile(r"""(["'])[^"'`]+[/\\]python(\.exe)?\1|[^\s`]*[/\\]python(\.exe)?\b""")


def shareable(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with only the recognised words of its messages and variables."""
    weighing = Weighing(Case(snapshot, Occasion()))
    clues = [*weighing.clues.values(), *(c for each in weighing.candidates for c in each.clues)]
    clues += (clue for _, clue in weighing.case.harmless)
    telling = {number for clue in clues for number in clue.parts}
    lines = []
    for number in weighing.case.given:
        part = weighing.case.parts[number]
        if part.kind != "prose" or number in telling or _CONTEXT.search(part.headline):
            lines += [*part.lines, ""]
    error = "\n".join(allowed(lines[-_MOST_LINES:], snapshot)).strip()
    env = snapshot.machine.env
    values = ("".join(allowed([value], snapshot)) for value in env.values())
    machine = replace(snapshot.machine, env=dict(zip(env, values)))
    return replace(snapshot, machine=machine, error=error or None)


def allowed(lines: Iterable[str], snapshot: Snapshot) -> list[str]:
    """Return the lines with only their recognised words."""
    # A name that gives itself away in one place goes everywhere, even if it is a common word.
    texts = [snapshot.evidence.torch_error, snapshot.error, *snapshot.machine.env.values()]
    context = shortened("\n".join(filter(None, texts)))[0]
    known = names_in(snapshot)
    return [recognised(line, known) for line in anonymous("\n".join(lines), context).splitlines()]


def names_in(snapshot: Snapshot) -> set[str]:
    """Return the words of the cards and packages, which a snapshot states anyway."""
    packages = snapshot.installed.packages or {}
    names = [*packages, *packages.values(), *(gpu.name for gpu in snapshot.machine.gpus or ())]
    names += (package.name for package in snapshot.installed.gpu_packages or ())
    return set(" ".join(filter(None, names)).lower().split())


def without_secrets(text: str) -> str:
    """Return the text without tokens and passwords, which not even their owner is shown."""
    text = redact(text)
    for pattern, stand_in in _SECRETS:
        text = re.sub(pattern, stand_in, text)
    return text


def without_folders(text: str) -> str:
    """Each path from its installed package on, or else only its file's name."""

    def from_its_package(folders: re.Match[str]) -> str:
        inside = _FROM_PACKAGES.search(folders[0])
        return f"…/{inside[0] if inside else ''}"

    return _FOLDERS.sub(from_its_package, text)


def anonymous(text: str, context: str = "") -> str:
    """`context` is the longer text that `text` came from, which may show more names."""
    found = (m for pattern in _NAMED for m in re.finditer(pattern, f"{text}\n{context}"))
    names = dict.fromkeys(name for match in found for name in match.groups())
    telling = [name for name in names if not _COMMON.fullmatch(name)][:_MOST_NAMES]
    text = without_secrets(text)
    for name in sorted(telling, key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "USER", text)
    for pattern, stand_in in _PRIVATE:
        text = re.sub(pattern, stand_in, text)
    return text


def recognised(line: str, also: Collection[str] = ()) -> str:
    """`also` holds more words that are known to be harmless, in lower case."""
    raised = re.search(rf"(?:{EXCEPTION.pattern})(?<!\bError)", line)
    line = line[raised.start() :] if raised else line  # what stands before it is a log's prefix
    line = _TOKEN.sub(lambda token: _token(token[0], also), _ARGUMENTS.sub("…", line))
    return re.sub(r"…(?:[ :]+…)+", "…", line)


def _token(token: str, also: Collection[str]) -> str:
    word = token.rstrip(".!?") or token
    ending = token[len(word) :]
    if word.lower() in also or _TECHNICAL.fullmatch(word) or _is_common(word):
        return token
    public = _PUBLIC_PATH.search(word)
    if public and public[3]:
        return public[3] + ending
    if public and public[2].lower() in _words():
        return f"…/{public[1]}{ending}"
    folder, _, name = word.replace("\\", "/").rpartition("/")
    return (f"…/{name}" if folder and re.fullmatch(_LIBRARY, name) else "…") + ending


def _is_common(word: str) -> bool:
    """A name such as "gpu-server" is made of common words too, so hyphens do not split one."""
    parts = filter(None, re.split(r"_|(?<=\w)/(?=\w+$)", word.lower()))
    return word.lower() in _words() or all(part in _words() for part in parts)


@lru_cache(maxsize=None)
def _words() -> frozenset[str]:
    """Return the common words of error messages, and those of the messages that we know."""
    listed = re.sub("#.*", "", (causes.DATA / "words.txt").read_text("utf-8")).split()
    listed += causes.names("extensions") + causes.names("frameworks") + causes.names("on-the-index")
    for signal in causes.every_signal():
        patterns = " ".join([*signal.patterns, signal.beside or ""])
        listed += re.findall(
            r"[\w.-]*[A-Za-z]{2}[\w-]*", re.sub(r"\\\w", " ", patterns).replace("\\", "")
        )
        listed += _TOKEN.findall(" ".join(signal.examples))
    return frozenset(word.lower().rstrip(".!?") for word in listed)


def report(snapshot: Snapshot, findings: Sequence[Problem]) -> str:
    """Return the findings, the machine and the last errors as Markdown."""
    error = "\n\n".join(filter(None, [snapshot.evidence.torch_error, snapshot.error]))
    error = transcript.shortened(error)[0]
    # A finding may name a package of the traceback, and that may be somebody's own project.
    packages = {*re.findall(_MODULE, error), *snapshot.evidence.stale}
    for unmet in snapshot.evidence.requirements or ():
        packages |= {unmet.dependent.name, unmet.needs.name}
    known = names_in(snapshot)
    private = [name for name in packages if recognised(name, known) != name]

    def public(text: str) -> str:
        names = "|".join(map(re.escape, private))
        return re.sub(rf"(?i)\b({names})\b", "…", text) if private else text

    parts = ["### gpuwizard doctor"]
    if all_clear(findings):
        parts.append("No problem was found.")
    for each in findings:
        fix = f"{each.fix} `{each.command}`" if each.command else each.fix
        masked = replace(each, summary=public(each.summary), fix=public(fix))
        parts.append(_finding(masked, allowed(each.evidence, snapshot)))
    variables = (f"{name}={value}" for name, value in snapshot.machine.env.items())
    parts += ["#### Machine", _block([*_machine(snapshot), *allowed(variables, snapshot)])]
    failures = (
        part for part in transcript.split(error) if part.kind in ("error", "warning", "remark")
    )
    if lines := list(dict.fromkeys(part.headline[:400] for part in failures))[-_ERROR_LINES:]:
        parts += ["#### Error", _block(allowed(lines, snapshot))]
    return "\n\n".join(parts) + "\n"


def _finding(finding: Problem, evidence: Sequence[str]) -> str:
    parts = [f"**{finding.severity.title()}** `{finding.code}`: {_plain(finding.summary)}"]
    if evidence:
        parts.append(_block(evidence))
    if finding.fix:
        parts.append(f"Fix: {_plain(finding.fix)}")
    if finding.remedy is not None:  # the user's own paths stay private
        step = NextStep.of(
            replace(finding.remedy, python=None, code=finding.remedy.code and "CODE"), Request()
        )
        parts.append(_block([shlex.join(step.command_line)]))
    return "\n\n".join(parts)


def _machine(snapshot: Snapshot) -> list[str]:
    machine, installed = snapshot.machine, snapshot.installed
    system = [machine.os, machine.arch, machine.platform, machine.wsl and "WSL"]
    system += [machine.container and "container", machine.jetpack and f"JetPack {machine.jetpack}"]
    packages = (f"{name} {v or ''}".strip() for name, v in (installed.packages or {}).items())
    rows = {
        "System": ", ".join(str(part) for part in system if part),
        "Python": machine.python,
        "GPU": describe_cards(machine),
        "Driver": describe_driver(machine),
        "Build": facts.installed_build(snapshot),
        "Code for": " ".join(installed.torch_archs or ()),
        "Installer": installed.manager,
        "Packages": ", ".join(packages),
        "nvcc": snapshot.evidence.nvcc,
    }
    return [f"{name}: {value}" for name, value in rows.items() if value]


def _plain(text: str) -> str:
    """Our own sentences, in which only `code` spans are markup."""
    text = without_folders(anonymous(_PATH_OF_PYTHON.sub("python", text)))
    pieces = re.split(r"(?<!`)(`[^`]+`)(?!`)", " ".join(text.split()))
    return "".join(
        piece if n % 2 else re.sub(r"([\\`*<>\[\]&])", r"\\\1", piece)
        for n, piece in enumerate(pieces)
    )


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"

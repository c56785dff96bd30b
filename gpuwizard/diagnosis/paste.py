"""What people send to a teacher or a forum, read into a snapshot.

What a person or a log gives away in passing only fills the gaps that the tools leave.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import reduce
from typing import Any

from gpuwizard.diagnosis import tool_output, transcript
from gpuwizard.diagnosis.case import Case, Interpreter, Occasion
from gpuwizard.diagnosis.privacy import without_secrets
from gpuwizard.diagnosis.weighing import Weighing
from gpuwizard.judge import facts
from gpuwizard.model.build import UNKNOWN, cuda_variant, variant_of
from gpuwizard.model.problem import BadInput
from gpuwizard.model.snapshot import Evidence, Gpu, Installed, Machine, Snapshot
from gpuwizard.model.snapshot_text import parse_snapshot
from gpuwizard.model.versions import Version

_GEFORCE = r"(?:[1-5]0[5-9]0|16[356]0)(?: ?(?:Ti|Super))?"
_DATA_CENTRE = r"(?:[AHPV]100|G?[BH]200|[AH]800|H20|A[134]0G?|L40?S?|T4|K80|P40|GB10)"
_NVIDIA = (
    r"(?:RTX|GTX|GT|GeForce|Quadro) ?-?(?:RTX |GTX? |PRO )?(?:[AKMPT]"
    rf"|MX ?)?\d{{3,4}}M?(?: ?Ti| Ada)?"
    rf"|(?:Tesla|NVIDIA) {_DATA_CENTRE}|Tesla [KM]\d\d|TITAN (?:V|RTX|Xp)|DGX Spark"
    r"|Jetson (?:AGX )?(?:Orin|Xavier|Nano|TX2|Thor)|AGX (?:Orin|Xavier)"
)
# A bare number or letter is a card only where someone says that they use it.
_OWNED = r"(?:\b(?:my|an?|on|with|using|have|is|nvidia|gpus?|card)\b:? ?|\d ?[x×*] ?)"
_BARE = rf"(?ai){_OWNED}({_GEFORCE}|{_DATA_CENTRE})(?![\w./-]\w|\w| ?(?:x|[MG]i?B|steps|images))"
_WITH_SUFFIX = (
    r"(?ai)(?<![\w.-])(?:[1-5]0[5-9]0|16[56]0)(?: ?(?:Ti|Super)\b|(?= ?(?:graphics|GPU|card"
    r"|laptop|显卡)))"
)
_RTX_50 = r"(?i)\bRTX ?50(?:xx|[ -]series)|\b50(?:00|xx)?[ -]series"
_AMD = (
    r"(?:Radeon )?RX ?\d{3,4}(?: ?(?:XTX|XT|GRE))?|[5-9]\d[05]0 ?XTX?|Radeon (?:VII|\d{3,4}[MS])"
    r"|(?:Instinct )?MI\d{2,3}X?"
)
_SOME_NVIDIA = r"(?i)\b(?:my|I have an?) NVIDIA\b|# GPU(?: vendor)?\s{1,3}(?:NVIDIA|cuda)"
_SOME_AMD = r"(?i)(?<!with )\bRadeon\b|\bAMD (?:GPU|card|graphics? card|video card)"
_INTEL = r"(?i)\b(?:Intel(?:\(R\))? Arc(?:\(TM\))?(?: [AB]\d{3}| \d{3}V)?|Arc [AB]\d{3})\b"
_MAC = (
    r"\b(?:M[1-5] (?:Mac|Pro|Max|Ultra|chip)|(?:Apple|Mac\w{0,7}(?: \w{3,6})?) \(?M[1-5]"
    r"|Apple silicon)"
)
_NO_CARD = (
    r"(?i)\b(?:don.?t|do not|doesn.?t|does not) have (?:an?y? )?(?:dedicated |NVIDIA )?"
    r"(?:GPU|graphics card)|\bI have no (?:NVIDIA )?GPU"
    r"|\b(?:laptop|machine|PC) (?:has no|without an?) GPU"
)
# What a card is needed for, or where the same code works, is not this machine.
_NOT_HERE = re.compile(
    r"(?i)only support|such as|e\.g\.|or newer|\b(?:requires|recommend)"
    r"|\bwork(?:s|ed) (?:\w+ )?(?:on|in|with)"
    r"|\b(?:not using|without|outside(?: of)?|no) (?:docker|WSL)|hub\.docker\.com"
)
# The card that was replaced, and the error that is gone.
_THE_PAST = re.compile(
    r"(?i)(?<=graded |itched |hanged )from [^.\n]{1,40}? (?=to )|\bused to (?:get|see)\b[^.\n]*"
)
_CONTAINER = (
    r"(?im)(?<![/\\-])\b(?:docker(?:file|-compose)?|podman|kubernetes|k8s|apptainer)\b"
    r"(?![=-]| \d)"
    r"|\b(?:in|inside|within) (?:a|the|my) container|\w@[0-9a-f]{12}:|^[\w-]{2,40}[_-]1 \| "
)
_PLATFORMS = {
    "kaggle": (
        r"/kaggle/(?:working|input)|(?i:\b(?:[oi]n|using) Kaggle|\bKaggle(?:.s)? (?:notebook"
        r"|kernel|with|GPU|T4|P100))"
    ),
    "colab": r"(?<![\w/])/content/|google[/.]colab|(?i:\bColab\b)",
}
_TORCH = r"\d\.\d{1,2}\.\d(?:\.dev\d{8})?(?:\+(?:cpu|xpu|cu\d{2,3}|rocm\d[\d.]{0,4}\d))?"
_INSTALLED = (
    rf"PyTorch {_TORCH} with CUDA \w+ \(you have ({_TORCH})\)",  # xformers
    rf"The PyTorch version \(({_TORCH})\)",  # torchcodec
    r"(?i)(?<![\w-])(?:py)?torch(?:\.__version__| version)?(?: is| ?[:=]"
    rf"| ) ?v?({_TORCH})(?! with CUDA \d{{3}})",
    rf"(?i)torch[_ ]version[\"']: [\"']({_TORCH})",
    rf"(?i)torch[ ._]{{1,3}}version\D{{1,20}}(?=[12]\.\S+\+)({_TORCH})",
    # With a label and no package's name before it, as print(torch.__version__) leaves it.
    rf"(?im)(?:^|\b(?:says|shows|prints|is|got|have|gives) )[\"'`]?(?=[12]\.\S+\+)({_TORCH})",
    r"(?i)\b(?:with|using|have|my|and|installed"
    r"|use) (?:py)?torch(?: version)? ([12]\.\d{1,2})(?![\d.]*[\d+]| or | and (?:above|later))",
)
_DRIVER = r"(?i)\bdriver(?: version)?(?: is)?[ :=(\[|-]{1,4}([3-6]\d\d(?:\.\d{2,3}){0,2})\b"
_DRIVERS_CUDA = (
    r"(?i)nvidia-smi`? (?:shows|says|reports|gives)"
    r"[a-z :`]{0,12}CUDA(?: version)?[ :]{1,2}(\d\d\.\d)"
)
_BUILT_IN = r"(?i)\bIntel(?:\(R\))? (?:U?HD|Iris)\b"
_ANOTHER_CARD = r"(?i)(?<!no )(?<!have an )nvidia(?!\.com)|geforce|cuda ?\d|xpu|ipex|directml"
_PYTHON = r"(?i)\b(?:C?Python(?: version)?|py)[ :=-]{1,3}(3\.\d{1,2})(?!\d|\+| or )"
_WITH_ITS_CUDA = (
    r"(?i)torch(?: version)?[ :=v]{1,3}[\d.]{3,7},? \(?(?:with|and|for|\+"
    r"|/)? ?cu(?:da)?[ -]?(\d\d)\.?(\d)\b"
)
_NOT_A_GPU_BUILD = r"(?i)not compiled|False|\bCPU\b|not (available|able)"

# What paths and shells give away
_VARIABLE = (
    r"(?m)(?:^|[$%] )(?:export )?((?:CUDA|HIP|ROCR)_VISIBLE_DEVICES|LD_LIBRARY_PATH"
    r"|HSA_OVERRIDE_GFX_VERSION)=(\S{0,999})"
    r"(?:$| python| torchrun)"
)
_SYSTEMS = {
    "windows": r"\b[A-Za-z]:[\\/]\w|WinError|win_amd64|\\site-packages|\.dll\b",
    "macos": r"/Users/\w|macosx_|\.dylib|/opt/homebrew|/Library/Frameworks",
    "linux": r"/(home|usr|root|opt/conda|nix/store)/\w|\.so\b|manylinux",
}
# uv names this machine's platform, and then all those that have wheels.
_OWN_PLATFORM = r"(?:You.re on \w{1,9} \(|platform tag \(e\.g\., )`?(\w{1,60})"
# Only characters that no shell gives a meaning to inside quotes.
_WINDOWS_PYTHON = r"(?i)\b([A-Z]:\\[\w .()+@\\-]{1,200}?)\\lib\\site-packages\\(\w+)"
_POSIX_PYTHON = (
    r"(?<![\w.:/-])(~?/[\w./+@-]{0,200}?)/lib(?:64)?/(python3\.\d{1,2})/\w{4}-packages/(\w+)"
)
_NAMED_PYTHON = r'(?im)(?:Python executable: |^venv ")([A-Z]:\\[\w .()+@\\-]{1,200}\\python\.exe)'
# On Windows these keep python.exe at their top. A virtual environment keeps it in Scripts.
_WHOLE_PYTHON = r"(?i)\\(python[\w.-]*|runtime|\w*(conda|forge)\d?|envs\\[^\\]+|\w+_files\\env)$"
_IN_A_CELL = r"<ipython-input-|Cell In ?\[|ipykernel_\d|(?m:^[!%]pip )"
LIMIT = 5_000_000
_READERS = (  # the most trusted first
    tool_output.read_collect_env,
    tool_output.read_nvidia_smi,
    tool_output.read_listing,
    tool_output.read_answers,
)
_DRIVER_IS_MISSED = (
    r"Found no NVIDIA driver|NVIDIA-SMI has failed|libcuda\.so|nvidia-smi\W+(command )?not"
)
_WHAT_TO_PASTE = (
    "Paste the output of `python -m torch.utils.collect_env`, `nvidia-smi`, `pip list` or "
    "`conda list`, or the whole error message. Several at once are fine."
)


def parse_paste(text: str, measured: Snapshot | None = None) -> Snapshot:
    """Return the facts in a text, with the text as the error. `measured` facts outrank them all.

    The error still has its owner's paths: `privacy.shareable` makes the snapshot fit to store.
    """
    if len(text) > LIMIT:
        raise BadInput("The pasted text is larger than 5 MB.", _WHAT_TO_PASTE)
    text = transcript.tidy(text)
    if is_snapshot(text):
        stored = parse_snapshot(text, "The pasted text")
        return replace(measured, error=stored.error) if measured else stored
    text = without_secrets(_THE_PAST.sub("", text))
    if measured:
        return replace(
            measured, error="\n\n".join(filter(None, [measured.error, text.strip()])) or None
        )
    present = transcript.HISTORY.sub("", text)
    outputs = [output for read in _READERS if (output := read(present))]
    short = transcript.shortened(present)[0]
    mentioned = _read_prose(short)
    known = [*outputs, _read_surroundings(short), _history(text)]
    printed = tool_output.with_stated(reduce(_merged, known, Snapshot(error=text.strip())))
    snapshot: Snapshot = _merged(printed, _in_the_gaps(mentioned, printed))
    if not (outputs or mentioned.machine.gpus or transcript.about_the_gpu(text) or _is_known(text)):
        raise BadInput(
            "There is nothing recognised in this text: it does not mention torch, a GPU or a "
            "package's fault.",
            _WHAT_TO_PASTE,
        )
    return snapshot


def is_snapshot(text: str) -> bool:
    return bool(re.match(r'\s*\{\s*"format": ?\d', text))


def _is_known(text: str) -> bool:
    """Return whether the text has a message that the doctor knows, whatever the machine."""
    weighing = Weighing(Case(Snapshot(error=text), Occasion()))
    has_a_cause = any(each.parts for each in weighing.candidates)
    return has_a_cause or bool(weighing.recognised or weighing.case.harmless)


def _history(text: str) -> Snapshot:
    """Read the torch for a GPU that an installer's log says it removed."""
    removed = (found for found in transcript.HISTORY.finditer(text) if found["name"] == "torch")
    versions = [Version.parse(found["version"]) for found in removed]
    for_a_gpu = [version for version in versions if variant_of(version) not in (None, "cpu")]
    return Snapshot(installed=Installed(previous_torch=for_a_gpu[-1] if for_a_gpu else None))


def _in_the_gaps(mentioned: Snapshot, printed: Snapshot) -> Snapshot:
    """What a tool printed about torch or the cards is not mixed with what a person said."""
    if printed.installed.has("torch"):
        mentioned = replace(mentioned, installed=Installed())
    says_nvidia = any(gpu.vendor == "nvidia" for gpu in mentioned.machine.gpus or ())
    is_settled = any(gpu.target for gpu in printed.machine.gpus or ())
    if is_settled or (printed.machine.driver and not says_nvidia):
        mentioned = replace(mentioned, machine=replace(mentioned.machine, gpus=None))
    is_missed = re.search(_DRIVER_IS_MISSED, printed.error or "")
    if printed.machine.driver or printed.machine.driver_cuda or is_missed:
        machine = replace(mentioned.machine, driver=None, driver_cuda=None)
        mentioned = replace(mentioned, machine=machine)
    return mentioned


def _merged(first: Any, second: Any) -> Any:
    """`first`, with what it leaves unknown taken from `second`."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: _merged(first.get(key), second.get(key)) for key in {**first, **second}}
    if isinstance(first, tuple):  # of cards, whose names one source may have cut short
        return max(first, second, key=lambda cards: sum(bool(gpu.target) for gpu in cards))
    if isinstance(first, (Snapshot, Machine, Installed, Evidence)):
        return replace(first, **_merged(vars(first), vars(second)))
    return first


def _read_prose(text: str) -> Snapshot:
    """Read what is said of the card, the system and torch."""
    text = re.sub(r"GPU \d: .*\Z", "", text)  # a tool's line that was cut short, as A100 to A10
    clauses = re.split(r"\n|(?<=[a-z])[.,;] |\bbut\b", text)
    said = "\n".join(clause for clause in clauses if not _NOT_HERE.search(clause))
    python = re.search(_PYTHON, said)
    jetpack = re.search(r"(?i)\bJet-?Pack\W{0,3}(?:version is )?([4-7](?:\.\d){0,2})\b", said)
    platform = tool_output.first_shown(_PLATFORMS, said)
    drivers, cuda = set(re.findall(_DRIVER, said)), re.search(_DRIVERS_CUDA, said)
    machine = Machine(
        driver=Version.parse(drivers.pop()) if len(drivers) == 1 else None,
        driver_cuda=Version.parse(cuda[1]) if cuda else None,
        python=Version.parse(python[1]) if python else None,
        gpus=_cards(said),
        wsl=bool(re.search(r"\bWSL ?2?\b", said)) or None,
        container=bool(re.search(_CONTAINER, said)) or None,
        platform=platform,
        jetpack=jetpack[1] if jetpack else None,
    )
    return Snapshot(_with_system(machine, said), _installed(text))


def _cards(text: str) -> tuple[Gpu, ...] | None:
    gpus = _named_cards(text) or _vendor_alone(text)
    if not gpus:
        only_built_in = re.search(_BUILT_IN, text) and not re.search(_ANOTHER_CARD, text)
        return () if only_built_in or re.search(_NO_CARD, text) else None
    # Nobody says how many they have, so a number in CUDA_VISIBLE_DEVICES proves nothing.
    visible = bool(re.search(r"VISIBLE_DEVICES=[\"']?\d", text)) or None
    distinct: dict[object, Gpu] = {}
    for gpu in gpus:
        distinct.setdefault((gpu.vendor, gpu.target), replace(gpu, visible=visible))
    return tuple(distinct.values())


def _named_cards(text: str) -> list[Gpu]:
    names = re.findall(rf"(?ai)(?<![\w-])(?:{_NVIDIA})(?![a-z\d])", text) or re.findall(_BARE, text)
    names = names or re.findall(_WITH_SUFFIX, text)
    gpus = [_card("nvidia", name) for name in names[:64]]
    if not gpus and re.search(_RTX_50, text):
        gpus = [Gpu("nvidia", "RTX 50 card", Version("12.0"))]
    gpus += [_card("amd", name) for name in re.findall(rf"(?i)\b(?:{_AMD})\b", text)[:64]]
    gpus += [Gpu("intel", name) for name in re.findall(_INTEL, text)[:1]]
    target = re.search(r"(?i)(?:GPU arch ?:|^Name:|gcnArchName=') ?(gfx[0-9a-f]{3,4})", text)
    if target and not any(gpu.gfx for gpu in gpus):
        gpus.insert(0, Gpu("amd", gfx=target[1]))
    return gpus


def _vendor_alone(text: str) -> list[Gpu]:
    if re.search(_SOME_AMD, text) and not re.search(r"Ryzen.{0,30}Radeon", text):
        return [Gpu("amd")]
    return [Gpu("nvidia")] if re.search(_SOME_NVIDIA, text) else []


def _card(vendor: str, name: str) -> Gpu:
    spaced = re.sub(r"(?i)(?<=\d)(?=xt|super)|-", " ", name)
    series = "RX" if vendor == "amd" else "GTX" if name.startswith("1") else "RTX"
    known = facts.gpu_named(f"{series} {spaced}" if name[0].isdigit() else spaced)
    if not known or known.vendor != vendor:
        return Gpu(vendor, name)
    return known if name[0].isdigit() else replace(known, name=name)


def _with_system(machine: Machine, text: str) -> Machine:
    if re.search(f"(?i){_MAC}", text):
        return replace(machine, os="macos", arch="arm64")
    if re.search(r"(?i)\bIntel(?:-based)? Mac", text):
        return replace(machine, os="macos", arch="x86_64")
    signs = {
        "macos": r"\b(?:MacBook|macOS|my Mac|on (?:a )?Mac|Mac (?:Silicon|mini|Studio))\b",
        "linux": r"\b(?:Ubuntu|Debian|Fedora|on Linux|Arch Linux|WSL2?)\b",
        "windows": r"\b(?:Win(?:dows?)? ?1[01]|(?:[oi]n|via|using) Windows"
        r"|(?:Platform|OS|Operating system):?\s{1,3}Windows)\b",
    }
    named = [name for name, sign in signs.items() if re.search(f"(?i){sign}", text)]
    return replace(machine, os=named[0] if len(named) == 1 else None)


def _installed(text: str) -> Installed:
    found = next(filter(None, (re.search(pattern, text) for pattern in _INSTALLED)), None)
    if not found:
        return Installed()
    # People leave the label out, so a bare number is not taken for PyPI's build.
    variant = variant_of(Version(found[1])) or UNKNOWN
    version, cuda = Version(found[1]), re.search(_WITH_ITS_CUDA, text)
    if variant == UNKNOWN and cuda and not re.search(_NOT_A_GPU_BUILD, text):
        # The CUDA beside it may be the toolkit's or the driver's, so such a build must exist.
        named = cuda_variant(Version(f"{cuda[1]}.{cuda[2]}"))
        variant = named if facts.known_build(version, named, Machine()).archs else variant
    return Installed(packages={"torch": version}, torch_variant=variant)


def _read_surroundings(text: str) -> Snapshot:
    """Read what paths, variables and nvcc give away."""
    python = re.search(r"(?:[/\\][Pp]ython|(?:Using|You.re using) CPython )(3)\.?(\d{1,2})\b", text)
    platform = re.search(_OWN_PLATFORM, text)
    signs = platform[1] if platform else text
    arch = re.search(r"x86_64|aarch64|arm64", platform[1]) if platform else None
    nvcc = re.search(r"compilation tools, release (\d{1,2}\.\d)", text)
    variables = {
        name: value
        for name, value in re.findall(_VARIABLE, text)
        if name == "LD_LIBRARY_PATH" or "$" not in value  # else a script's own variable decides
    }
    return Snapshot(
        Machine(
            os=tool_output.first_shown(_SYSTEMS, signs),
            arch=arch[0] if arch else None,
            python=Version.parse(f"{python[1]}.{python[2]}") if python else None,
            env={name: value.strip("'\"") for name, value in variables.items()},
        ),
        evidence=Evidence(nvcc=Version.parse(nvcc[1]) if nvcc else None),
    )


def interpreter_in(text: str) -> Interpreter:
    """Return the Python whose packages a traceback passes through."""
    text = text[-200_000:].replace("\\\\", "\\")
    found = [
        (package, _on_windows(prefix)) for prefix, package in re.findall(_WINDOWS_PYTHON, text)
    ]
    found += [(package, _on_posix(*place)) for *place, package in re.findall(_POSIX_PYTHON, text)]
    lasting = [each for each in found if not re.search(r"pip-build-env|builds-v\d", each[1])]
    with_torch = [each for each in lasting if each[0] == "torch"]
    paths = [path for _, path in with_torch or lasting] or re.findall(_NAMED_PYTHON, text)
    uses_uv = re.search(r"\buv (add|sync|run|pip)\b|registry\+http", text)
    return Interpreter(
        paths[-1] if paths else None, bool(uses_uv), bool(re.search(_IN_A_CELL, text))
    )


def _on_windows(prefix: str) -> str:
    return prefix + ("\\python.exe" if re.search(_WHOLE_PYTHON, prefix) else r"\Scripts\python.exe")


def _on_posix(prefix: str, python: str) -> str:
    """The system's Python also imports from these places, and is not itself in them."""
    shared = prefix in ("/usr", "/usr/local") or prefix.endswith("/.local")
    return python if shared else f"{prefix}/bin/python"

"""What a package's compiled files say: which of them it would load, and whether those run."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Iterator, List, NamedTuple, Sequence

from gpuwizard.judge import naming
from gpuwizard.judge.builds import DeviceCode, judge_code, judge_driver, say, without_alarm, worst
from gpuwizard.judge.cards import (
    VENDORS,
    all_cards,
    card_name,
    has_ptx_for,
    machine_code_for,
    parse_targets,
)
from gpuwizard.judge.stated import Question
from gpuwizard.model.build import cuda_of, describe_variant
from gpuwizard.model.codes import Code
from gpuwizard.model.judgement import Judgement, LinkedFile
from gpuwizard.model.problem import Problem
from gpuwizard.model.snapshot import Gpu
from gpuwizard.model.versions import Version

Group = List[LinkedFile]  # files of which one is loaded

_FOR_A_PLATFORM = re.compile(r"(?<![a-z])(?:(?:cuda|cu)[_-]?(\d[\d._]*\d)|(rocm|hip|xpu)[_-]?\d)")
_FOR_A_CARD = re.compile(r"sm_?\d{2,3}|_\d{2,3}[af](?![a-z])|ampere|hopper|blackwell")
_FOR_AN_ABI = re.compile(r"(?i)[_-]?(pre|no|non|old|new)?_?(cxx11_?abi|cxx11|abi)(_?true|_?false)?")
_PROVIDED = ("libpython", "libtorch", "libc10", "libcaffe2", "ld-linux")
# These show only a stub for one card: cuFFT keeps its kernels in a form of its own, and NVBLAS
# has none.
_STUBS = ("libcufft", "cufft", "libnvblas", "nvblas")
_ANY_CUDA = Version("9.0")  # for code that shows no sign of a later one
_FEW = 10  # a card that gets less than one in so many of a library's programs is hardly served


class _Part(NamedTuple):
    files: Group
    judgement: Judgement  # on the best of them


def judge_files(question: Question) -> Judgement:
    """Judge a package by its files: as good as its best GPU code, if all that it must load does."""
    package, torch = question.package, question.torch
    if refusal := _no_library_for_torchs_cuda(question):
        return refusal
    files = _for_this_torch(question)
    if question.requires_torch and torch and torch.variant == "cpu":
        files = [file for file in files if not _names_a_platform(file)] or files
        if len(files) > 1 and all(map(_names_a_platform, files)):
            summary = f"Beside {torch}, {package} uses only the CPU."
            return without_alarm(say("limited", "cpu-build", summary))
    parts = []
    for group in _alternatives(_for_these_cards(files, question)):
        parts.append(_Part(group, _best([_judge_file(file, question) for file in group])))
    core = [part for part in parts if not _is_optional(part.files, question)]
    if not core:
        return without_alarm(_best([part.judgement for part in parts]))
    whole = _judge_core(core)
    if whole.verdict in ("fails", "unknown"):
        return whole
    return replace(whole, reasons=(*whole.reasons, *_notes_on(parts, core, question)))


def _judge_core(core: Sequence[_Part]) -> Judgement:
    heaviest = max(_weight(part.files) for part in core)
    best = _best([part.judgement for part in core if _weight(part.files) == heaviest])
    return worst(best, *(part.judgement for part in core if _decides(*part)))


def _notes_on(parts: list[_Part], core: list[_Part], question: Question) -> Iterator[Problem]:
    """Yield what is worth knowing of a package that runs."""
    usable = [file for part in core if part.judgement.verdict != "fails" for file in part.files]
    yield from _import_order(usable, question)
    if unused := [part.files[0].name for part in parts if part.judgement.verdict == "fails"]:
        summary = f"These parts of it cannot be used here: {', '.join(unused)}."
        yield Problem("optional-part", summary, severity="note")


def torch_loading_fault(question: Question) -> Judgement | None:
    """Return why torch's own libraries would not load, or cannot be checked."""
    for file in question.package.files or ():
        if file.unreadable:
            return _unreadable(file, str(question.torch))
        if fault := _missing_cuda_libraries(file, str(question.torch), question):
            return fault
    return None


# Which files count. The others must not condemn the package.


def _no_library_for_torchs_cuda(question: Question) -> Judgement | None:
    package, torchs = question.package, question.torch_cuda
    if not (question.known.exact_cuda and torchs and question.cards("nvidia")):
        return None
    named = sorted(set(filter(None, map(_named_cuda, package.files or ()))))
    if not named or torchs in named:
        return None
    summary = f"{package} has no library for CUDA {torchs}, which this torch uses."
    return say("fails", "cuda-libs-mismatch", summary, f"It has them for {', '.join(named)}.")


def _for_this_torch(question: Question) -> list[LinkedFile]:
    """Of libraries that are named for several CUDAs, keep those for the one nearest to torch's.

    Where none is of torch's major, all stay: the package may choose by other means.
    """
    every, torchs = list(question.package.files or ()), question.torch_cuda
    files = [file for file in every if file.imported != "never"] or every
    named = set(filter(None, map(_named_cuda, files)))
    near = [cuda for cuda in named if torchs and cuda.major == torchs.major]
    if not torchs or not near:
        return files
    chosen = max((cuda for cuda in near if cuda <= torchs), default=min(near))
    return [file for file in files if _named_cuda(file) == chosen or not _names_a_platform(file)]


def _for_these_cards(files: list[LinkedFile], question: Question) -> list[LinkedFile]:
    """Leave out the libraries for other makers' GPUs, if it has some for the cards here."""
    if not any(question.cards(_vendor_of(file)) for file in files):
        return files
    return [file for file in files if not _vendor_of(file) or question.cards(_vendor_of(file))]


def _names_a_platform(file: LinkedFile) -> bool:
    return bool(_FOR_A_PLATFORM.search(file.path.lower()))


def _named_cuda(file: LinkedFile) -> Version | None:
    """12.4 for libbitsandbytes_cuda124.so or cuda_12.4/kernels.so, and 12.0 for cu12."""
    found = _FOR_A_PLATFORM.search(file.path.lower())
    digits = re.sub(r"\D", "", found[1] or "") if found else ""
    return cuda_of(f"cu{digits}0" if re.fullmatch(r"1\d", digits) else f"cu{digits}")


def _alternatives(files: Sequence[LinkedFile]) -> list[Group]:
    """Group the files whose names differ only in numbers or in the C++ ABI."""
    groups: dict[str, Group] = {}
    for file in files:
        groups.setdefault(re.sub(r"\d+[af]?", "", _FOR_AN_ABI.sub("", file.path)), []).append(file)
    return list(groups.values())


def _is_essential(group: Group) -> bool:
    return len(group) == 1 and group[0].imported == "always"


def _is_optional(group: Group, question: Question) -> bool:
    """Extra kernels that are named for one kind of card, such as _C_cutlass_90a.so.

    Or a bridge to torch, in a package that has several other modules and does not require torch.
    """
    file = group[0]
    for_one_card = len(group) == 1 and _FOR_A_CARD.search(file.path.partition("/")[2].lower())
    stands_alone = not question.requires_torch and question.package.other_files > 2
    is_bridge = stands_alone and file.uses_torch and not file.code
    return bool(for_one_card or is_bridge) and not _is_essential(group)


def _weight(group: Group) -> int:
    """GPU code says more of a package than a link to CUDA, and that more than a link to torch."""
    if any(file.code or file.unreadable for file in group):
        return 2
    return 1 if any(map(_vendor_of, group)) else 0


def _decides(group: Group, judgement: Judgement) -> bool:
    """Return whether the package cannot be better than this part of it."""
    if _is_essential(group):
        return True
    if judgement.verdict == "unknown":
        return any(file.unreadable or file.missing_symbols is None for file in group)
    # All of a package's files were built against one torch, so one that misfits speaks for all.
    return all(file.missing_symbols and file.imported != "tried" for file in group)


def _best(judgements: Sequence[Judgement]) -> Judgement:
    return min(judgements, key=lambda each: (each.rank, len(each.reasons)))


def _import_order(files: list[LinkedFile], question: Question) -> Iterator[Problem]:
    """Say what must come first, for the libraries that the package does not find by itself."""
    through_torch: dict[str, None] = {}
    on_request: dict[str, None] = {}
    for file in files:
        if not (file.uses_torch or question.requires_torch):  # or it imports torch by itself
            through_torch.update(dict.fromkeys(file.through_torch))
        on_request.update(dict.fromkeys(file.on_request))
    steps = []
    if through_torch:
        steps.append(f"Import torch before it, so that it finds {_some(list(through_torch))}.")
    if on_request and (call := question.known.preload):
        steps.append(f"Call `{call}` first, so that it finds {_some(list(on_request))}.")
    if steps:
        yield Problem("import-order", " ".join(steps), severity="note")


# One file: will it load, and has it code for the cards?


def _judge_file(file: LinkedFile, question: Question) -> Judgement:
    owner = str(question.package)
    if file.unreadable:
        return _unreadable(file, owner)
    parts = [*_on_the_cards(file, question), *_beside_torch(file, question)]
    if fault := _missing_cuda_libraries(file, owner, question):
        parts.append(fault)
    whole = worst(*parts, *_other_libraries(file, owner))
    return about_file(whole, file.path)


def about_file(judgement: Judgement, file: str) -> Judgement:
    """Return `judgement` with `file` in each of its errors that names none yet."""
    reasons = []
    for reason in judgement.reasons:
        is_open = reason.severity == "error" and not reason.file
        reasons.append(replace(reason, file=file) if is_open else reason)
    return replace(judgement, reasons=tuple(reasons))


def _unreadable(file: LinkedFile, owner: str) -> Judgement:
    return say("unknown", "not-checked", f"{owner} was not checked: {file.name} {file.unreadable}.")


def _on_the_cards(file: LinkedFile, question: Question) -> Iterator[Judgement]:
    owner, machine, vendor = str(question.package), question.machine, _vendor_of(file)
    if not vendor:
        return
    cards = question.cards(vendor)
    if not cards:
        yield _without_cards(vendor, question)
        return
    targets = tuple({target: None for code in file.code for target in code.targets})
    code = DeviceCode(owner, vendor, cuda_of_file(file) or _ANY_CUDA, targets)
    if file.code and not _is_stub(file, question):
        found = judge_code(code, machine, cards)
        if found.verdict == "fails" and _has_only_ptx(code, cards):
            summary = f"{owner} needs a newer NVIDIA driver than yours."
            why = f"For your card it has only PTX, which needs a driver for CUDA {code.cuda}."
            yield say("fails", "driver-too-old", summary, why)
        yield found
        if found.verdict == "runs" and not question.package.only_nvidia_libraries:
            yield from _hardly_served(file, code, cards)
    elif vendor == "nvidia":
        yield judge_driver(owner, code.cuda, machine, cards)
    else:
        summary = f"{owner} was not checked: its code for {VENDORS[vendor]} GPUs cannot be read."
        yield say("unknown", "not-checked", summary)


def _hardly_served(file: LinkedFile, code: DeviceCode, cards: list[Gpu]) -> Iterator[Judgement]:
    """A few kernels are often built for one more card, which the library as a whole is not for."""
    programs: Counter[str] = Counter()
    for each in file.code:
        programs.update(each.targets)
    for gpu in cards:
        if not gpu.capability:
            continue
        served = 0
        for name, count in programs.items():
            target = parse_targets((name,))
            is_ready = machine_code_for(gpu.capability, target, code.cuda)
            if is_ready or has_ptx_for(gpu.capability, target):
                served += count
        if served * _FEW < (most := max(programs.values())):
            summary = f"{code.owner} has only some of its code for your {card_name(gpu)}."
            evidence = f"{file.name} has {served} programs for it, and {most} for another card."
            yield say("limited", "card-lacks-feature", summary, evidence)


def _is_stub(file: LinkedFile, question: Question) -> bool:
    return question.package.only_nvidia_libraries and file.name.startswith(_STUBS)


def _without_cards(vendor: str, question: Question) -> Judgement:
    package, others = question.package, all_cards(question.machine)
    if question.machine.gpus is None and not others:
        summary = f"{package} was not checked: it is not known which GPU this machine has."
        return say("unknown", "unknown-gpu", summary)
    code: Code = "wrong-vendor" if others else "no-gpu"
    summary = f"There is no {VENDORS[vendor]} GPU here for {package} to use."
    return without_alarm(say("limited", code, summary))


def _has_only_ptx(code: DeviceCode, cards: list[Gpu]) -> bool:
    """For each of the cards. A driver reads PTX only up to its own CUDA."""
    targets = parse_targets(code.archs or ())
    return code.vendor == "nvidia" and all(
        card and has_ptx_for(card, targets) and not machine_code_for(card, targets, code.cuda)
        for card in (gpu.capability for gpu in cards)
    )


def _beside_torch(file: LinkedFile, question: Question) -> Iterator[Judgement]:
    package, torch = question.package, question.torch
    if not file.uses_torch:
        return
    absent = list(filter(naming.is_torch_library, file.missing))
    if not torch:
        yield say("fails", "no-torch", f"{package} needs torch, which is not installed.")
    elif absent and (file.missing_symbols is not None or torch.variant == "cpu"):
        summary = f"{package} was built for another variant of torch than {torch}."
        evidence = f"{file.name} needs {_some(absent)}, which this torch does not have."
        yield say("fails", "companion-mismatch", summary, evidence)
    elif file.missing_symbols is None:
        summary = f"{package} was not checked against torch, whose libraries cannot be read."
        yield say("unknown", "not-checked", summary)
    elif symbols := file.missing_symbols:
        summary = f"{package} was built for another torch than {torch}."
        plain = dict.fromkeys(map(_plain_name, symbols))
        names = sorted(plain, key=lambda name: "::" not in name)  # the readable ones first
        evidence = (
            f"{file.name} needs {_some(names)}, which this torch lacks or has in another form."
        )
        yield say("fails", "companion-mismatch", summary, evidence, f"First symbol: {symbols[0]}")
    else:
        yield say("runs", "fits-torch", f"It fits {torch}.")


def _missing_cuda_libraries(file: LinkedFile, owner: str, question: Question) -> Judgement | None:
    absent = list(filter(naming.is_nvidia_library, file.missing))
    # With no card, nothing asks for the GPU's code, unless it comes in with the import.
    is_loaded = question.cards("nvidia") or file.uses_torch or file.imported == "always"
    if not (absent and is_loaded):
        return None
    evidence = [f"{file.name} needs {_some(absent)}."]
    if off_path := [name for name in absent if name in file.off_path]:
        evidence.append(f"This environment has {_some(off_path)}, but not where it looks.")
    summary = f"{owner} needs CUDA libraries that it will not find."
    torch, own = question.torch, needed_cuda(file, question.torch_cuda)
    if own and torch and torch.cuda_major != own:
        variant = describe_variant(torch.variant)
        summary = f"{owner} needs the libraries of CUDA {own}; torch is for {variant}."
    return about_file(say("fails", "cuda-libs-mismatch", summary, *evidence), absent[0])


def _other_libraries(file: LinkedFile, owner: str) -> Iterator[Judgement]:
    """Such as FFmpeg's. They do not bear on the verdict, which is about the GPU and torch."""
    absent = [
        name
        for name in file.missing
        if ".so" in name and not (naming.vendor_of(name) or name.startswith(_PROVIDED))
    ]
    if not absent:
        return
    what, them = _some(absent), "them"
    if any(name.startswith("libav") for name in absent):
        what, them = "FFmpeg's libraries", "FFmpeg"
    summary = f"{owner} also needs {what}, which this system does not seem to have."
    fix = f"Install {them} with conda or the system's package manager."
    yield Judgement(verdict="runs", reasons=(Problem("other-library", summary, fix, "warning"),))


def _vendor_of(file: LinkedFile) -> str | None:
    """Return whose GPUs it is for. None if it is only linked to torch."""
    signs = [code.vendor for code in file.code]
    signs += map(naming.vendor_of, (file.name, *file.needed))
    return next(filter(None, signs), None)


def cuda_of_file(file: LinkedFile) -> Version | None:
    """Return the oldest CUDA that it can have been built with."""
    signs = [*(code.cuda for code in file.code), _cuda_in_names(file)]
    return max(filter(None, signs), default=None)


def needed_cuda(file: LinkedFile, torchs: Version | None) -> int | None:
    """Return the major CUDA of its libraries. Its code tells only if that is later than torch's."""
    if named := _cuda_in_names(file):
        return named.major
    oldest = cuda_of_file(file)
    if torchs and oldest and oldest.major > torchs.major:
        return oldest.major
    return None


def _cuda_in_names(file: LinkedFile) -> Version | None:
    return max(filter(None, map(naming.cuda_of_library, (file.name, *file.needed))), default=None)


def _plain_name(symbol: str) -> str:
    """c10::Error for _ZN3c105ErrorC2ENS_14SourceLocationESs, or for ?Error@c10@@QEAA on Windows."""
    if found := re.match(r"\?(?:\?_?\w)?([\w@]+?)@@", symbol):
        return "::".join(reversed(found[1].split("@")))
    parts, rest = [], re.sub(r"^_Z(T[VIST])?N?[KVRO]*", "", symbol)
    while length := re.match(r"[1-9]\d{0,2}", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) or symbol


def _some(names: list[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:2])} and {len(names) - 2} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

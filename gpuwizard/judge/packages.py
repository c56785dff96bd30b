"""The one judge: will this package run beside this torch, on this machine?

The choice of a build, the check before a swap, the doctor and a pasted list all ask `judge`. They
differ only in how many facts they have. Without a package's files, it can fail but cannot pass.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator, Sequence

from gpuwizard.judge import advice, compiled, facts, known_packages, naming, stated
from gpuwizard.judge.builds import judge_build, say, without_alarm, worst
from gpuwizard.judge.stated import Question
from gpuwizard.model.build import COMPANIONS, Build, variant_of
from gpuwizard.model.judgement import Judgement, OriginKind, PackageFacts
from gpuwizard.model.snapshot import Installed, Machine, Snapshot


def judge(package: PackageFacts, torch: Build | None, machine: Machine) -> Judgement:
    """Return the verdict on a package, with what to do about each fault.

    The verdict is None if the package has nothing to do with the GPU. With no `torch`, and before
    the files are read, only what holds beside any torch is judged: the cards and the driver.
    """
    question = Question(package, torch, machine)
    found = _judge_torch(question) if package.name == "torch" else _judge_other(question)
    reasons = tuple(advice.with_fix(reason, question) for reason in found.reasons)
    return Judgement(package.name, package.version, found.verdict, reasons)


def judge_together(
    packages: Sequence[PackageFacts], torch: Build | None, machine: Machine
) -> list[Judgement]:
    """Judge an environment's packages. Return those that bear on the GPU: torch, then by name."""
    judged = {package.name: judge(package, torch, machine) for package in packages}
    if "torch" in judged and judged["torch"].verdict == "runs":
        for package in packages:
            library = judged[package.name]
            if library.verdict == "fails" and _is_vital_to_torch(package, torch):
                judged["torch"] = replace(
                    judged["torch"], verdict="limited", reasons=library.reasons
                )
                break
    return _in_order(list(judged.values()))


def judge_snapshot(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` with a verdict on each of its GPU packages.

    Verdicts that came from the files stand, unless the package was seen not to import. The other
    packages, as in pasted text, are judged by their names and versions.
    """
    installed, torch = snapshot.installed, facts.installed_build(snapshot)
    judged = {each.name: each for each in installed.gpu_packages or ()}
    errors = snapshot.evidence.companion_errors
    names = {*errors, *installed.requires_torch, *filter(installed.has, COMPANIONS)}
    if installed.gpu_packages is None:  # a hand-in line leaves out those that were found to run
        names.update(filter(known_packages.is_listed, installed.packages or ()))
    for name in names - {"torch"}:
        stored = judged.get(name)
        if stored and (stored.verdict == "fails" or name not in errors):
            continue
        if naming.is_library_of_torch(name) or naming.is_nvidia_package(name):
            continue  # torch has chosen them, and the doctor has rules for a mixture
        package = replace(facts_in(installed, name), import_error=errors.get(name))
        judged[name] = judge(package, torch, snapshot.machine)
    for name in COMPANIONS:
        if name in judged and snapshot.evidence.device and name not in errors:
            judged[name] = _seen_to_import(judged[name])
    if installed.gpu_packages is None and not judged:
        return snapshot
    return snapshot.with_gpu_packages(_in_order(list(judged.values())))


def facts_in(installed: Installed, name: str) -> PackageFacts:
    """Return what a snapshot's list of packages tells of one of them."""
    needs_torch = installed.requires_torch.get(name)
    return PackageFacts(
        name,
        installed.version(name),
        _origin_in(installed, name),
        beside=installed.packages,
        requires=() if needs_torch is None else (f"torch{needs_torch}",),
        variant=installed.companion_variants.get(name),
        files=None if installed.gpu_packages is None else (),
    )


def missing_libraries(
    package: PackageFacts, torch: Build, brought: set[str], machine: Machine
) -> list[str]:
    """Return a requirement for each of NVIDIA's libraries that a package expects torch to bring.

    `brought` are those that torch's metadata names. Where it names none, they are in its wheel.
    """
    question = Question(package, torch, machine)
    cuda = question.cuda or question.torch_cuda
    if not (brought and cuda and question.cards("nvidia")) or question.known.optional:
        return []
    if cuda.major != torch.cuda_major or package.compiled is False:
        return []
    wanted = {name: naming.wheel_of(name, cuda.major) for name in question.known.wheel_libraries}
    for need in question.needs_with_any_extra:
        for library in naming.libraries_in(need):
            wheel = naming.wheel_of(library, cuda.major)
            if need.name == wheel:
                wanted[library] = f"{wheel}{need.specifier}"
            elif need.name == "cuda-toolkit" and question.cuda:
                wanted.setdefault(library, wheel)
    there = brought | naming.libraries_brought(question.needs)
    lacking = (name for name in sorted(wanted) if name not in there)
    return [wanted[name] for name in lacking if naming.library_of(f"lib{name}.so")]


def _judge_other(question: Question) -> Judgement:
    package, known = question.package, question.known
    if package.import_error:
        last_line = package.import_error.strip().rpartition("\n")[2]
        return say("fails", "companion-mismatch", f"{package} cannot be imported.", last_line)
    lost = list(_overwritten(question))
    if any(each.loser == package.name for each in package.overwritten):
        return worst(*lost)  # its files are a mixture, and say nothing of it

    parts = [*lost, *stated.objections(question)]
    if package.files:
        parts.append(compiled.judge_files(question))
    if not parts:
        return _nothing_against(question)
    is_spare = naming.is_nvidia_package(package.name) or package.only_nvidia_libraries
    if known.optional or (is_spare and not _is_vital_to_torch(package, question.torch)):
        return without_alarm(worst(*parts))
    return worst(*parts)


def _nothing_against(question: Question) -> Judgement:
    """Having nothing against a package is no ✓: that takes its files."""
    package = question.package
    if package.files is not None:
        return Judgement()
    if question.known.caveat:
        return without_alarm(say("unknown", "caveat", f"{package}: {question.known.caveat}"))
    if _may_hold_gpu_code(question):
        summary = f"The files of {package} were not read."
        return without_alarm(say("unknown", "not-checked", summary))
    return Judgement()


def _may_hold_gpu_code(question: Question) -> bool:
    package = question.package
    if known_packages.is_gpu_package(package.name) or naming.is_nvidia_package(package.name):
        return True
    if package.compiled is False:
        return False
    return bool(question.cuda or (package.compiled and question.needs))


def _overwritten(question: Question) -> Iterator[Judgement]:
    package = question.package
    for each in package.overwritten:
        summary = f"{each.winner} was installed over {package}, and has replaced its files."
        if each.loser != package.name:
            summary = f"{package} needs {each.loser}, whose files {each.winner} has replaced."
        found = say("fails", "overwritten", summary, f"Both have a file {each.file}.")
        yield compiled.about_file(found, each.file)


def _judge_torch(question: Question) -> Judgement:
    """Its targets were read with its build. Its files add whether it can be loaded."""
    if not question.torch:
        return Judgement()
    found = judge_build(question.torch, question.machine)
    if found.reasons[0].code == "no-gpu":
        found = without_alarm(found)
    if fault := compiled.torch_loading_fault(question):
        return worst(found, fault)
    return found


def _is_vital_to_torch(library: PackageFacts, torch: Build | None) -> bool:
    """torch cannot work without its cuDNN and cuBLAS.

    The rest serve single features, such as sparse tensors on recent cards. The libraries of
    another CUDA are left-overs, or another package's, which is judged by whether it finds them.
    """
    is_nvidias = library.only_nvidia_libraries or naming.is_nvidia_package(library.name)
    if not (torch and torch.cuda and is_nvidias and re.search("cudnn|cublas", library.name)):
        return False
    if named := naming.stated_cuda(library.name):
        return named == torch.cuda.major
    by_file = (naming.cuda_of_library(file.name) for file in library.files or ())
    return next(filter(None, by_file), torch.cuda).major == torch.cuda.major


def _origin_in(installed: Installed, name: str) -> OriginKind:
    """A list does not say where a package came from, but its version often does."""
    version = installed.version(name)
    if installed.manager == "conda" and name in COMPANIONS:
        return "unknown"
    if version and variant_of(version):
        return "index"
    if version and re.search(r"dev|git|a0", version):
        return "unknown"
    return "pypi"


def _seen_to_import(judged: Judgement) -> Judgement:
    """A run outranks the table: a companion that was imported is at worst of the wrong release."""
    if judged.verdict != "fails" or judged.reasons[0].code != "companion-mismatch":
        return judged
    if judged.reasons[0].file:  # a fault in its compiled part, which it imports without
        return judged
    reasons = tuple(replace(reason, severity="warning") for reason in judged.reasons)
    return replace(judged, verdict="limited", reasons=reasons)


def _in_order(judged: list[Judgement]) -> list[Judgement]:
    listed = (each for each in judged if each.verdict)
    return sorted(listed, key=lambda each: (each.name != "torch", each.name))

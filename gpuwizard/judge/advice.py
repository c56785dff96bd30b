"""What to do about a package that will not run, or about a driver that is too old."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Optional, Tuple

from gpuwizard.judge import facts, known_packages, naming
from gpuwizard.judge.cards import card_name, main_cards
from gpuwizard.judge.compiled import cuda_of_file, needed_cuda
from gpuwizard.judge.ranking import best_known
from gpuwizard.judge.stated import Question
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.judgement import LinkedFile, PackageFacts
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Limit, Remedy, parse_release
from gpuwizard.model.snapshot import Gpu, Machine, Snapshot
from gpuwizard.model.versions import Version

_Fix = Tuple[str, Optional[Remedy]]
_COMPILE = "compile it: `gpuwizard compile SOURCE`"


def with_fix(reason: Problem, question: Question) -> Problem:
    """Return `reason` with the package that it is about and, for a fault, the next step."""
    reason = replace(reason, package=question.package.name)
    if reason.fix or (reason.severity == "note" and reason.code != "cpu-edition"):
        return reason
    fix, remedy = _next_step(reason, question)
    return replace(reason, fix=fix, remedy=remedy)


def name_for_cuda(question: Question, cuda: Version | None) -> str | None:
    """Return what to ask for in the package's place, if each CUDA has it under another name."""
    for name in (question.package.name, *(need.name for need in question.needs)):
        if cuda and (template := known_packages.known(name).other_cuda):
            return template.format(cuda.major)
    return None


def _next_step(reason: Problem, question: Question) -> _Fix:
    package, code = question.package, reason.code
    if code == "overwritten":
        return _keep_one(question)
    if code == "cpu-edition":
        return _gpu_edition(question)
    if code == "torch-too-old":
        floor = parse_release(f">={question.torch_floor}")
        fix = f"Install a newer torch, or an older {package.name}."
        return fix, Remedy(torch=Limit(floor)) if floor else None
    if code == "no-kernels":
        holder = question.known.kernels_in or package.name
        return f"Install {holder} from PyTorch's own index.", Remedy(companions=(holder,))
    if reason.severity != "error" and code not in ("companion-mismatch", "cuda-libs-mismatch"):
        return "", None
    if package.name == "torch" or package.only_nvidia_libraries:
        return (
            "Install a torch that fits this machine, with the libraries that go with it.",
            Remedy(),
        )
    lacks_torch = question.requires_torch and not question.torch  # which brings CUDA's libraries
    if code == "no-torch" or (lacks_torch and code == "cuda-libs-mismatch"):
        return "Install torch.", Remedy(companions=(package.name,))
    if code == "companion-mismatch":
        return _for_this_torch(package)
    if code == "driver-too-old":
        return _for_this_driver(question)
    if code == "cuda-libs-mismatch":
        return _for_missing_libraries(question)
    return _for_this_card(code == "arch-too-new", question)


def _keep_one(question: Question) -> _Fix:
    """Uninstalling either package deletes the files that the two share."""
    lost = question.package.overwritten[0]
    both = f"{lost.loser} and {lost.winner}"
    if lost.loser != question.package.name:
        if other := name_for_cuda(question, question.torch_cuda):
            return f"Replace {question.package.name} with {other}.", None
        return f"Give {question.package.name} an environment of its own.", None
    torchs = question.torch.cuda_major if question.torch else None
    is_left_over = naming.is_nvidia_package(lost.loser) and naming.stated_cuda(lost.loser) != torchs
    if is_left_over or question.known.gpu_edition:
        return f"To tidy up, uninstall {both}, and then install {lost.winner} again.", None
    return f"Uninstall {both}, and then install {lost.loser} again.", Remedy("doctor", fix=True)


def _gpu_edition(question: Question) -> _Fix:
    cuda = question.torch_cuda or facts.driver_cuda(question.machine)
    edition = str(question.known.gpu_edition).format(max(cuda.major if cuda else 0, 12))
    remedy = Remedy(companions=(edition,), without=question.package.name)
    return f"For the GPU, install {edition} in its place.", remedy


def _for_this_torch(package: PackageFacts) -> _Fix:
    if package.source:
        return _compile_again(package)
    if package.name in COMPANIONS:
        fix = f"Install the {package.name} that is made for this torch."
        return fix, Remedy(companions=(package.name,))
    fix = f"Install the {package.name} that is made for this torch, or {_COMPILE}."
    return fix, _choose_again(package)


def _for_this_card(is_too_new: bool, question: Question) -> _Fix:
    package = question.package
    if question.known.oldest_card and not is_too_new:
        return f"Use a newer card, or do without {package.name}: uninstall it.", None
    if package.source:
        return _compile_again(package)
    release = "a newer" if is_too_new else "an older"
    if source := known_packages.on_index(package.name):
        fix = f"Install {release} release of {package.name}, or compile it for this card."
        return fix, Remedy("compile", extension=source)
    return f"Install {release} release of {package.name}, or {_COMPILE}.", None


def _for_this_driver(question: Question) -> _Fix:
    served, files = facts.driver_cuda(question.machine), question.package.files
    built = filter(None, map(cuda_of_file, files or ()))
    if served and files and all(cuda.major <= served.major for cuda in built):
        return f"Update the driver, or compile {question.package.name} for this card.", None
    return _for_another_cuda(question, served, "update the driver")


def _for_missing_libraries(question: Question) -> _Fix:
    package, torchs = question.package, question.torch_cuda
    lacking = [file for file in package.files or () if _absent(file)]
    own = question.cuda.major if question.cuda else None
    if lacking:
        own = needed_cuda(lacking[0], torchs)
    if own and torchs and own != torchs.major:
        return _for_another_cuda(question, torchs, f"install a torch for CUDA {own}")
    if not lacking:
        return f"Install a release of {package.name} that suits this torch.", _choose_again(package)
    path = "PATH" if question.machine.os == "windows" else "LD_LIBRARY_PATH"
    if off_path := [name for file in lacking for name in file.off_path]:
        return f"Add the folder that holds {off_path[0]} to {path}, before Python starts.", None
    libraries = list(map(naming.library_of, _absent(lacking[0])))
    if own and not torchs and all(libraries):
        fix = f"Install a torch for CUDA {own}, which brings them, and import it first."
        return fix, _choose_again(package)
    if torchs and all(libraries):
        wheels = sorted({naming.wheel_of(str(library), torchs.major) for library in libraries})
        fix = f"Install {' and '.join(wheels)}, which this torch does not bring."
        return fix, Remedy(companions=tuple(wheels))
    return (
        f"Install them, from NVIDIA's wheels or its toolkit, in a folder that is in {path}.",
        None,
    )


def _absent(file: LinkedFile) -> list[str]:
    return list(filter(naming.is_nvidia_library, file.missing))


def _for_another_cuda(question: Question, cuda: Version | None, otherwise: str) -> _Fix:
    package = question.package
    if not cuda:
        return f"{otherwise.capitalize()}.", None
    if package.source:
        return _compile_again(package)
    if other := name_for_cuda(question, cuda):
        return f"Replace {package.name} with {other}.", None
    fix = f"Install a build of {package.name} for CUDA {cuda.major}, or {otherwise}."
    return fix, _choose_again(package)


def _compile_again(package: PackageFacts) -> _Fix:
    fix = "Compile it again from its source, for this torch and this card."
    return fix, Remedy("compile", extension=package.source)


def _choose_again(package: PackageFacts) -> Remedy | None:
    """That helps only where an index has other builds of the package."""
    return Remedy(companions=(package.name,)) if package.from_makers else None


def with_driver_step(problem: Problem, machine: Machine, cuda: Version | None = None) -> Problem:
    """Return `problem` with the step to NVIDIA's driver for `cuda` added to its fix.

    Without `cuda`, the driver is for the newest torch that has code for the cards. A fix that the
    problem has already, such as another build, stays first, and keeps its remedy.
    """
    if machine.jetpack:
        return _adding(problem, "A Jetson's driver comes with JetPack: move to a newer JetPack.")
    cards = [gpu for gpu in main_cards(machine) if gpu.vendor == "nvidia"]
    cuda = cuda or _cuda_of_newest_torch(machine)
    needs = _oldest_branches(cards, cuda, machine)
    oldest, last = max(needs.values(), default=None), _last_branch(cards)
    if needs and f"needs driver {oldest}" not in " ".join(problem.evidence):
        floor = f"{max(needs, key=needs.__getitem__)} needs driver {oldest} or newer."
        problem = replace(problem, evidence=(*problem.evidence, floor))
    if oldest and last and oldest > last:
        said = f"No newer driver helps: branch {last} is the last that supports your card."
        return _adding(_with_running_build(problem, machine), said)

    if said := for_administrator(machine, oldest):
        return _adding(_with_running_build(problem, machine), said)

    system = _system_row(machine)
    verb = "Or install" if problem.remedy else "Install"
    said = f"{verb} {_wanted(cards, oldest)}{system['how']}"
    if system.get("open_modules") and any(_needs_open_modules(gpu) for gpu in cards):
        said += " This card works only with its open kernel modules."
    command = system.get("commands", {}).get(_package_kind(cards, oldest, last))
    if command and problem.remedy:  # a problem has one next step
        return _adding(problem, f"{said} The command for that is `{command}`.")
    return replace(_adding(problem, said), command=command or problem.command)


def for_administrator(machine: Machine, oldest: int | None, user: str = "PyTorch") -> str:
    """Return what to send to the driver's owner, or "" if the user can change the driver."""
    if not (owner := _owner_of_driver(machine)):
        return ""
    cards = [gpu for gpu in main_cards(machine) if gpu.vendor == "nvidia"]
    card = card_name(cards[0]) if cards else "GPU"
    request = f"Please install {_wanted(cards, oldest)}, so that {user} can use the {card}."
    return f'The driver belongs to {owner}. To its administrator, send: "{request}"'


def _wanted(cards: list[Gpu], oldest: int | None) -> str:
    if last := _last_branch(cards):
        since = f"{oldest} to " if oldest and oldest < last else ""
        return f"NVIDIA's driver {since}{last} (later ones do not support the card)"
    return f"NVIDIA's driver {oldest} or newer" if oldest else "NVIDIA's driver"


def _adding(problem: Problem, sentence: str) -> Problem:
    return replace(problem, fix=f"{problem.fix} {sentence}".strip())


def _with_running_build(problem: Problem, machine: Machine) -> Problem:
    """Offer the build that runs on today's driver, unless the problem offers one already."""
    build = None if problem.remedy or machine.driver_fault else best_known(Snapshot(machine))
    if not build or build.variant == "cpu":
        return problem
    offered = _adding(problem, f"{build} runs on this driver.")
    return replace(offered, remedy=Remedy.choosing(build))


def _cuda_of_newest_torch(machine: Machine) -> Version | None:
    """Return the oldest CUDA for which the newest torch with code for these cards is built."""
    any_driver = replace(machine, driver=None, driver_cuda=Version("99.0"), python=None)
    build = best_known(Snapshot(any_driver))
    return Version.of(build.cuda.major, 0) if build and build.cuda else None


def _oldest_branches(cards: list[Gpu], cuda: Version | None, machine: Machine) -> dict[str, int]:
    """Return the first branch of the driver for each card, and for the CUDA."""
    needs = {}
    for gpu in cards:
        if branch := facts.first_branch(gpu):
            needs[f"The {card_name(gpu)}"] = branch
    if cuda and (floor := facts.oldest_driver(cuda, machine)):
        needs[f"torch for CUDA {cuda.major}"] = floor.major
    return needs


def _last_branch(cards: list[Gpu]) -> int | None:
    """Return the last branch that supports all the cards. None if the newest still does."""
    ends = [
        row["branch"]
        for row in facts.table("drivers")["last_branches"]
        for gpu in cards
        if gpu.capability and gpu.capability <= Version(row["up_to_capability"])
    ]
    return min(ends, default=None)


def _owner_of_driver(machine: Machine) -> str | None:
    """Say whose the driver is, if the user cannot change it from here."""
    if platform := facts.platform_of(machine):
        return platform.title
    in_job = any(name.startswith("SLURM") for name in machine.env)
    if in_job or machine.gpu_partitions or any(gpu.assumed for gpu in machine.gpus or ()):
        return "the cluster" if in_job or machine.gpu_partitions else "the machine with the GPU"
    if machine.container and not machine.wsl:  # Docker Desktop runs on the user's own Windows
        return "the host that runs this container"
    return None


def _system_row(machine: Machine) -> Any:
    systems = facts.table("drivers")["systems"]
    if machine.wsl:
        return systems["wsl"]
    return systems.get(machine.distribution) or systems.get(machine.os) or systems["unknown"]


def _needs_open_modules(gpu: Gpu) -> bool:
    first = Version(facts.table("drivers")["open_modules"]["needed_from_capability"])
    return bool(gpu.capability and gpu.capability >= first)


def _package_kind(cards: list[Gpu], oldest: int | None, last: int | None) -> str:
    """Return which of a system's commands fits: a legacy branch's, "open" or "newest"."""
    if last:
        return str(last)
    is_known = cards and all(gpu.capability for gpu in cards)
    packaged = facts.table("drivers")["open_modules"]["branch_in_commands"]
    return "open" if is_known and (oldest or 0) <= packaged else "newest"

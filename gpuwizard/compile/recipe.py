"""How a source will be compiled. Working that out fetches nothing and runs none of its code."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from gpuwizard.choose.target import Target
from gpuwizard.compile import bundles
from gpuwizard.compile.bundles import Bundle
from gpuwizard.compile.source import Source, habits_of, read_source, variables_for
from gpuwizard.compile.toolchain import (
    Toolchain,
    TorchDemands,
    choose_toolchain,
    header_folders,
    knows_card,
    nvidia_folders,
    torch_demands,
)
from gpuwizard.install.carry_out import refuse_if_protected
from gpuwizard.judge import facts
from gpuwizard.judge.cards import (
    GpuTarget,
    card_name,
    has_ptx_for,
    machine_code_for,
    main_cards,
    parse_targets,
)
from gpuwizard.judge.packages import judge
from gpuwizard.judge.ranking import judge_all
from gpuwizard.model.build import Build
from gpuwizard.model.judgement import PackageFacts
from gpuwizard.model.plan import Offer
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.model.versions import Version
from gpuwizard.system import resources
from gpuwizard.system.files import digest
from gpuwizard.system.process import show
from gpuwizard.system.resources import readable_size
from gpuwizard.wheels.installers.commands import Call

ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
# Newer compilers no longer include these by the way, and the Gaussian splatting sources rely on it.
_FORGOTTEN_HEADERS = "--pre-include cstdint,cfloat"
# The user's variables that change what a compiler writes.
_FLAGS = ("CFLAGS", "CXXFLAGS", "LDFLAGS", "NVCC_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


@dataclass(frozen=True)
class Recipe:
    target: Target
    source: Source
    torch: Offer
    toolchain: Toolchain
    settings: Mapping[str, str]  # the variables that say what to compile for
    jobs: int
    tools: tuple[str, ...]  # the Python packages that the build needs and the environment lacks
    entry: Path  # the folder in the cache for its wheel and its log
    notes: tuple[Problem, ...] = ()

    @property
    def earlier_wheel(self) -> Path | None:
        return None if self.target.request.force else next(self.entry.glob("*.whl"), None)

    @property
    def cached_wheel(self) -> Path | None:
        """The wheel that is taken as it is, without asking whether its source has moved on."""
        return None if self.source.may_have_moved else self.earlier_wheel

    @property
    def log(self) -> Path:
        return self.entry / "build.log"

    @property
    def library_links(self) -> Path:
        return bundles.in_cache("links", digest(str(self.target.environment.prefix))[:12])

    @property
    def tool_bundle(self) -> Bundle | None:
        return bundles.python_tools(self.tools, self.target.environment) if self.tools else None

    @property
    def to_fetch(self) -> list[Bundle]:
        needed = [*self.toolchain.bundles, *filter(None, [self.tool_bundle])]
        return [] if self.cached_wheel else [each for each in needed if not each.is_ready]

    def command(self, wheel_folder: str = ".") -> Call:
        """Without --no-cache-dir, pip would hand back the wheel that it built for another torch."""
        words = [str(self.target.environment.python), "-m", "pip", "wheel", "-v", "--no-deps"]
        words += ["--no-build-isolation", "--no-cache-dir", "-w", wheel_folder]
        words += ["--no-binary", self.source.name] if self.source.on_index else []
        return Call((*words, self.source.for_pip), self._variables())

    def _variables(self) -> dict[str, str]:
        environment = self.target.environment
        toolkit, compiler = self.toolchain.toolkit, self.toolchain.compiler
        tools = [self.tool_bundle.folder] if self.tool_bundle else []
        variables = {**self.settings, "MAX_JOBS": str(self.jobs)}
        programs = [*(folder / "bin" for folder in tools), Path(environment.scheme["scripts"])]
        paths = {"PYTHONPATH": tools, "PATH": programs}
        if compiler:
            variables.update(CC=str(compiler.cc), CXX=str(compiler.cxx))
        if toolkit:
            variables["CUDA_HOME"] = str(toolkit.home)
            programs.append(toolkit.home / "bin")
        if toolkit and compiler:  # a toolkit without cuBLAS and the like borrows torch's own
            variables["CUDAHOSTCXX"] = str(compiler.cxx)
            flags = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} {_FORGOTTEN_HEADERS}"
            variables["NVCC_APPEND_FLAGS"] = flags.strip()
            headers = nvidia_folders(environment, "include")
            paths["CPATH"] = [*header_folders(toolkit.home), *headers]
            paths["LIBRARY_PATH"] = [self.library_links]
        for name, folders in paths.items():
            if folders:
                inherited = filter(None, [os.environ.get(name)])
                variables[name] = os.pathsep.join([*map(str, folders), *inherited])
        return variables

    def to_json(self) -> dict[str, Any]:
        return {
            "build": self.torch.to_json(),
            "command": str(self.command()),
            "variables": dict(self.command().variables),
            "notes": [note.to_json() for note in self.notes],
            "cached": bool(self.cached_wheel),
            "fetches": [bundle.title for bundle in self.to_fetch],
        }


def recipe_for(target: Target) -> Recipe:
    """Raises Failure where it is known already that the result could not run."""
    source = read_source(target.request.extension or "")
    environment, machine = target.environment, target.snapshot.machine
    torch = _installed_torch(target, source)
    refuse_if_protected(target)
    build, habits = torch.build, habits_of(source.name)
    notes = [*target.notes, *_objections(target, source, habits.package, build)]
    demands = torch_demands(environment)
    targets = _targets(target, build, demands, notes) if build.cuda else []
    toolchain = choose_toolchain(environment, machine, build.cuda, targets, demands)

    settings = {}
    if targets:
        usual = variables_for(habits, targets)
        settings = {name: os.environ.get(name) or value for name, value in usual.items()}
        settings[ARCH_LIST] = arch_list(targets)
    elif build.vendor == "amd" and (gfx := [gpu.gfx for gpu in main_cards(machine) if gpu.gfx]):
        settings = {"PYTORCH_ROCM_ARCH": ";".join(sorted(set(gfx)))}
    elif build.variant == "cpu":
        summary = f"{build} has no GPU support, so only code for the CPU can be compiled."
        notes.append(Problem("cpu-build", summary, severity="note"))
    if os.environ.get("VSCMD_ARG_TGT_ARCH"):  # torch insists on it in Visual Studio's own prompt
        settings["DISTUTILS_USE_SDK"] = "1"

    tools = bundles.lacking_tools(environment, demands.needs_pkg_resources)
    jobs = _jobs(habits.memory_per_job, notes)
    entry = bundles.in_cache("wheels", _key(target, source, build, settings))
    return Recipe(target, source, torch, toolchain, settings, jobs, tools, entry, tuple(notes))


def _key(target: Target, source: Source, torch: Build, settings: Mapping[str, str]) -> str:
    """Two compiles with one key give wheels that can stand in for each other."""
    machine, installed = target.snapshot.machine, target.snapshot.installed
    numpy = installed.version("numpy")
    system = (target.environment.python_version, machine.os, machine.arch, machine.glibc)
    stack = (installed.version("torch"), torch.variant, installed.manager == "conda")
    flags = [os.environ.get(name) for name in _FLAGS]
    parts = (source.fingerprint(), system, stack, numpy and numpy.major, settings, flags)
    return digest(repr(parts))[:16]


def _installed_torch(target: Target, source: Source) -> Offer:
    build = facts.installed_build(target.snapshot)
    if not build:
        summary = f"{source.name} is compiled against torch, and none is installed."
        raise Failure(Problem("no-torch", summary, "Install torch first.", remedy=Remedy()))
    offer = judge_all([build], target.snapshot.machine)[0]
    if offer.verdict == "fails" and not target.request.force:
        fix = "First install a torch that runs here: an extension fits only one torch."
        raise Failure(replace(offer.reasons[0], fix=fix, remedy=Remedy()))
    return offer


def _objections(target: Target, source: Source, name: str | None, torch: Build) -> list[Problem]:
    """A floor that a package checks in its own code is better met before hours of compiling."""
    package, machine = name or canonicalize_name(source.name), target.snapshot.machine
    found = judge(PackageFacts(package, source.version, "source", files=()), torch, machine)
    reasons = [reason for reason in found.reasons if reason.code == "arch-too-old"]
    if reasons and found.verdict == "fails" and not target.request.force:
        raise Failure(replace(reasons[0], fix="Compiling cannot help: it needs a newer card."))
    return [replace(reason, severity="warning") for reason in reasons]


def _targets(
    target: Target, torch: Build, demands: TorchDemands, notes: list[Problem]
) -> Sequence[GpuTarget]:
    """The user's own list stands if it serves the cards."""
    gpus = [gpu for gpu in main_cards(target.snapshot.machine) if gpu.vendor == "nvidia"]
    cards = [gpu.capability.series for gpu in gpus if gpu.capability]
    given = os.environ.get(ARCH_LIST, "")
    listed = read_arch_list(given)
    if any(each.suffix == "f" for each in listed):
        listed = without_families(listed, cards)
        summary = f"torch's builder takes no target that ends in f, so {arch_list(listed)} is used."
        notes.append(Problem("arch-list", summary, severity="note"))
    if listed and serves(listed, cards, torch.cuda):
        return listed
    if not cards:
        summary = "No NVIDIA card is in sight, so it is not known what to compile for."
        fix = "Name the card that it will run on, as in --gpu a100 or --gpu 8.6."
        raise Failure(Problem("no-gpu", summary, fix))
    if given:
        summary = (
            f"{ARCH_LIST}={given} is not used: it names no target for your {card_name(gpus[0])}."
        )
        notes.append(Problem("arch-list", summary, severity="note"))
    return targets_for(cards, torch, demands)


def targets_for(cards: Iterable[Version], torch: Build, demands: TorchDemands) -> list[GpuTarget]:
    """Each card's own capability. For one too new to be named, the nearest that torch has."""
    targets = set()
    for card in cards:
        named = demands.capabilities is None or card in demands.capabilities
        older = [t.capability for t in parse_targets(torch.archs or ()) if t.capability < card]
        if (named and knows_card(torch.cuda, card)) or not older:
            targets.add(GpuTarget(card, False, ""))
        else:
            targets |= {GpuTarget(older[-1], False, ""), GpuTarget(older[-1], True, "")}
    return sorted(targets)


def read_arch_list(text: str) -> list[GpuTarget]:
    """The targets in a value of TORCH_CUDA_ARCH_LIST, such as "8.0;9.0a 12.0+PTX"."""
    return sorted(
        GpuTarget(Version(capability), is_ptx, suffix)
        for capability, suffix, ptx in re.findall(r"(\d{1,2}\.\d)([af]?)(\+PTX)?", text)
        for is_ptx in {False, bool(ptx)}
    )


def without_families(targets: Sequence[GpuTarget], cards: Sequence[Version]) -> list[GpuTarget]:
    """Replace each target such as 12.0f with 12.1a and the like, for the cards that it serves.

    torch's builder knows no family (supported_arches, in torch/utils/cpp_extension.py up to 2.16).
    A single chip's target has all the features of its family's.
    """
    replaced = set()
    for target in targets:
        if target.suffix != "f":
            replaced.add(target)
            continue
        served = [card for card in cards if serves([target], [card], None)]
        for capability in served or [target.capability]:
            replaced.add(GpuTarget(capability, target.is_ptx, "a"))
    return sorted(replaced)


def arch_list(targets: Sequence[GpuTarget]) -> str:
    """The value of TORCH_CUDA_ARCH_LIST for these targets."""
    return ";".join(
        f"{target.capability}{target.suffix}" + "+PTX" * (target._replace(is_ptx=True) in targets)
        for target in targets
        if not target.is_ptx
    )


def serves(targets: Sequence[GpuTarget], cards: Iterable[Version], cuda: Version | None) -> bool:
    return all(machine_code_for(c, targets, cuda) or has_ptx_for(c, targets) for c in cards)


def _jobs(memory_per_job: int, notes: list[Problem]) -> int:
    if (given := os.environ.get("MAX_JOBS", "")).isdigit() and int(given):
        return int(given)
    memory = resources.available_memory() or memory_per_job
    if memory < memory_per_job:
        summary = (
            f"{readable_size(memory)} of memory is free, and compiling one file may take "
            f"{readable_size(memory_per_job)}."
        )
        notes.append(Problem("little-memory", summary, "Close other programs first.", "warning"))
    return max(1, min(resources.processors(), memory // memory_per_job))


def plan_note(recipe: Recipe) -> Problem:
    what = f"{recipe.source.for_pip}, for {recipe.torch.build}"
    if wheel := recipe.cached_wheel:
        earlier = f"It was compiled earlier, and is in the cache: {wheel}"
        again = "--force compiles it again."
        return Problem("plan", f"To install: {what}.", again, "note", (earlier,))
    chain = recipe.toolchain
    targets = recipe.settings.get(ARCH_LIST) or recipe.settings.get("PYTORCH_ROCM_ARCH")
    lines = [f"Targets: {targets}."] if targets else []
    if recipe.earlier_wheel:
        lines.append("If there is no newer release or commit, the cache's wheel is taken instead.")
    lines += chain.passed_over
    lines += [f"Compiler: {each}." for each in (chain.toolkit, chain.compiler) if each]
    lines += [f"Fetched into the cache first: {_with_size(each)}." for each in recipe.to_fetch]
    lines.append(f"Files at a time: {recipe.jobs}. This runs the source's own build code.")
    return Problem("plan", f"To compile: {what}.", "", "note", tuple(lines))


def _with_size(bundle: Bundle) -> str:
    return bundle.title + (f" (about {readable_size(bundle.download)})" if bundle.download else "")


def plain_command(recipe: Recipe) -> str:
    """To paste into a shell: a line for each variable, and then the command."""
    call = recipe.command()
    if sys.platform == "win32":
        return str(call)
    lines = []
    for name, value in call.variables.items():
        inherited = f":{os.environ.get(name)}"
        if name.endswith("PATH") and value.endswith(inherited):
            lines.append(f'{name}={show([value[: -len(inherited)]])}:"${name}"')
        else:
            lines.append(f"{name}={show([value])}")
    return " \\\n".join([*lines, show(call.words)])

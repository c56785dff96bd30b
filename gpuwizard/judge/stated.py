"""What a package's name, its metadata and our table state, and what of that speaks against it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts, known_packages, naming, tags
from gpuwizard.judge.builds import judge_driver, on_every_card, say, without_alarm
from gpuwizard.judge.cards import all_cards, card_name, visible_cards
from gpuwizard.judge.known_packages import Known
from gpuwizard.judge.requires import applying, exact_pin
from gpuwizard.model.build import COMPANIONS, UNKNOWN, Build, cuda_of, describe_variant, variant_of
from gpuwizard.model.judgement import Judgement, PackageFacts, Verdict
from gpuwizard.model.request import admits
from gpuwizard.model.snapshot import Gpu, Machine
from gpuwizard.model.versions import Version

# Parsing a requirement is slow, and a package may have hundreds.
_TORCH = re.compile(r"(?i)torch(?![\w.-])")
_BEARS_ON_THE_GPU = re.compile(r"(?i)torch(?![\w.-])|nvidia|[\w.-]*cu(da|1\d)")
_EXTRA = re.compile(r"""extra *== *['"]([\w.-]+)""")
_FOR_DEVELOPERS = re.compile(r"test|dev|doc|lint|quality|bench|example|typ")


@dataclass(frozen=True)
class Question:
    package: PackageFacts
    torch: Build | None  # None where there is none, or where it could be any
    machine: Machine

    @cached_property
    def version(self) -> Version | None:
        return Version.parse(self.package.version)

    @cached_property
    def known(self) -> Known:
        """What the table has on this release."""
        release = self.version.release if self.version else None
        return known_packages.known(self.package.name, release, self.machine.os)

    @property
    def label(self) -> str:
        """What follows the plus sign in its version."""
        return self.version.label if self.version else ""

    @property
    def on_pypi(self) -> bool:
        """It is the wheel that the table's `wheel_…` rows describe."""
        return self.package.origin == "pypi" and not self.label

    @property
    def torch_cuda(self) -> Version | None:
        return self.torch.cuda if self.torch else None

    def cards(self, vendor: str | None) -> list[Gpu]:
        """Return that maker's cards: the visible ones, if there are any."""
        for cards in self._visible_and_all_cards:
            if found := [gpu for gpu in cards if gpu.vendor == vendor]:
                return found
        return []

    @cached_property
    def needs(self) -> list[Requirement]:
        """What it requires of torch and of CUDA's packages, with the extras that were asked for."""
        return self._applying(_BEARS_ON_THE_GPU, self.package.extras)

    @cached_property
    def needs_with_any_extra(self) -> list[Requirement]:
        return self._applying(_BEARS_ON_THE_GPU, self._extras(_BEARS_ON_THE_GPU))

    @cached_property
    def torch_spec(self) -> SpecifierSet | None:
        """The releases of torch that it requires. None if it does not require torch."""
        return self._torch_spec_with(self.package.extras)

    @property
    def requires_torch(self) -> bool:
        return bool(self.known.torch) or self.torch_spec is not None

    @cached_property
    def torch_floor(self) -> Version | None:
        """The oldest torch that it works with, where it names torch only under its extras."""
        if self.torch_spec is not None:
            return None
        extras = {extra for extra in self._extras(_TORCH) if not _FOR_DEVELOPERS.search(extra)}
        floors = []
        for extra in extras & {"torch", "pytorch"} or extras:
            spec = self._torch_spec_with([extra])
            if spec is not None:
                bounds = (Version.parse(each.version) for each in spec if each.operator == ">=")
                floors.append(max(filter(None, bounds), default=Version("0")))
        return min(floors, default=None)

    @cached_property
    def variant(self) -> str | None:
        """The kind of torch that it says it was built for."""
        if "torch" in self.label:  # cu12torch2.8 is no variant, and is judged as a whole
            return None
        return self.package.variant or variant_of(self.version)

    @cached_property
    def cuda(self) -> Version | None:
        """The CUDA that it was built for, often as the major alone, from the best source."""
        needed = (name for file in self.package.files or () for name in file.needed)
        linked = next(filter(None, map(naming.cuda_of_library, needed)), None)
        if stated := cuda_of(self.variant):
            return stated
        if linked:
            return Version.of(linked.major)
        if self.variant or self.package.files is not None:
            return None
        if self.on_pypi and self.known.wheel_cuda:
            return self.known.wheel_cuda
        if named := naming.stated_cuda(self.package.name, self.needs):
            return Version.of(named)
        pinned = self.compiled_against
        return Version.of(pinned.cuda.major) if pinned and pinned.cuda else None

    @cached_property
    def compiled_against(self) -> Build | None:
        """PyPI's torch of the release that it pins, if it is a compiled wheel from PyPI."""
        compiled = self.package.compiled or known_packages.is_extension(self.package.name)
        pin = exact_pin(self.torch_spec)
        if not (compiled and pin and self.on_pypi):
            return None
        return facts.known_build(Version.of(*(*pin.numbers, 0)[:3]), None, self.machine)

    @cached_property
    def _visible_and_all_cards(self) -> tuple[list[Gpu], list[Gpu]]:
        return visible_cards(self.machine), all_cards(self.machine)

    def _extras(self, about: re.Pattern[str]) -> set[str]:
        return set(_EXTRA.findall("\n".join(filter(about.match, self.package.requires))))

    def _applying(self, about: re.Pattern[str], extras: Iterable[str]) -> list[Requirement]:
        lines = filter(about.match, self.package.requires)
        return list(applying(lines, tags.markers(self.machine), extras))

    def _torch_spec_with(self, extras: Iterable[str]) -> SpecifierSet | None:
        specs = [str(need.specifier) for need in self._applying(_TORCH, extras)]
        return SpecifierSet(",".join(specs)) if specs else None


def objections(question: Question) -> Iterator[Judgement]:
    """Yield each objection. Those that the files could settle are made only until they are read."""
    yield from _card_outside(question, question.known.oldest_card)
    yield from _without_kernels(question)
    if torch := question.torch:
        yield from _paired_with_another_torch(question, torch)
        yield from _for_another_torch(question, torch)
        yield from _below_its_floor(question, torch)
    if question.package.files is None:
        yield from _in_place_of_the_files(question)
    yield from _unmet_cuda_requirements(question)
    yield from _cpu_edition(question)


def is_built_for(package: PackageFacts, torch: Build, machine: Machine) -> bool:
    """Return whether a wheel is the one for this torch, by its own label and metadata.

    An index has many wheels of a package. This is the part of the verdict that tells them apart.
    """
    if known_packages.known(package.name).gpu_only and torch.variant == "cpu":
        return False
    if torch.cxx11_abi is None:
        torch = replace(torch, cxx11_abi=known_packages.usual_abi(torch))
    question = Question(package, torch, machine)
    faults = (*_for_another_torch(question, torch), *_linked_to_another_torch(question, torch))
    return not faults


def _in_place_of_the_files(question: Question) -> Iterator[Judgement]:
    known, torch = question.known, question.torch
    if question.on_pypi:
        yield from _card_outside(question, known.wheel_oldest_card, known.wheel_newest_card)
    if torch:
        yield from _linked_to_another_torch(question, torch)
    if torch and question.on_pypi:
        yield from _without_library_for(question, torch)
    yield from _for_another_cuda(question)


def _card_outside(
    question: Question, oldest: Version | None, newest: Version | None = None
) -> Iterator[Judgement]:
    def judge_card(gpu: Gpu) -> Judgement:
        card, yours = gpu.capability, f"your {card_name(gpu)}"
        if card and oldest and card < oldest:
            summary = f"{question.package} needs a newer card than {yours}."
            evidence = f"It needs compute capability {oldest} or more; this card is {card}."
            return say("fails", "arch-too-old", summary, evidence)
        if card and newest and card.major > newest.major:
            summary = f"{question.package} is too old for {yours}."
            evidence = f"It has code up to compute capability {newest}; this card is {card}."
            return say("fails", "arch-too-new", summary, evidence)
        return Judgement(verdict="runs")

    if oldest or newest:
        parts = [judge_card(gpu) for gpu in question.cards("nvidia")]
        if any(part.verdict != "runs" for part in parts):
            yield on_every_card(parts)


def _without_kernels(question: Question) -> Iterator[Judgement]:
    package, holder = question.package, question.known.kernels_in
    if question.known.empty:
        yield say("fails", "no-kernels", f"{package} is an empty placeholder, with no code in it.")
    version = (package.beside or {}).get(holder or "")
    if holder and version and known_packages.known(holder, version).empty:
        evidence = f"They are in {holder}, and PyPI's {holder} {version} is an empty placeholder."
        yield say("fails", "no-kernels", f"{package} has no attention kernels.", evidence)


def _paired_with_another_torch(question: Question, torch: Build) -> Iterator[Judgement]:
    """Its makers pair each release with some of torch's. Others build it against any torch."""
    package, version = question.package, question.version
    if not torch.torch or package.origin in ("conda", "source"):
        return
    verdict: Verdict = "fails" if package.from_makers else "limited"
    release = Version.of(*torch.torch.numbers)
    if (pairing := question.known.torch) and not admits(SpecifierSet(pairing), release):
        named = pairing.replace("==", "").replace(".*", "")
        summary = f"{package} is made for torch {named}, not for torch {torch.torch}."
        yield say(verdict, "companion-mismatch", summary)
    paired = facts.paired_versions(package.name, torch.torch)
    if version and paired and version.series not in (each.series for each in paired):
        summary = f"{package} was built for another torch than the one that is installed."
        evidence = f"torch {torch.torch} goes with {package.name} {paired[-1]}, not {version}."
        yield say(verdict, "companion-mismatch", summary, evidence)


def _for_another_torch(question: Question, torch: Build) -> Iterator[Judgement]:
    """What it checks or asks for itself, and so holds whatever its files are linked to."""
    package, own, torchs = question.package, question.cuda, torch.cuda
    if own and torchs and _refuses_cuda(question, own, torchs):
        summary = f"{package} is built for CUDA {own}, and torch for CUDA {torchs}."
        yield say("fails", "companion-mismatch", summary)
    elif package.name in COMPANIONS and question.variant and torch.vendor:
        vendor = Build(None, question.variant).vendor
        if vendor != torch.vendor:
            kinds = describe_variant(question.variant), describe_variant(torch.variant)
            summary = f"{package} is built for {kinds[0]}, and torch for {kinds[1]}."
            # One for the CPU imports well, and fails only on its own GPU operations.
            yield say("fails" if vendor else "limited", "companion-mismatch", summary)
    spec = question.torch_spec
    if spec and torch.torch and not any(admits(spec, each) for each in _spellings(question, torch)):
        summary = f"{package} asks for torch{spec}, and this is torch {torch.torch}."
        yield say("limited", "companion-mismatch", summary)


def _refuses_cuda(question: Question, own: Version, torchs: Version) -> bool:
    compares = question.known.same_cuda
    if compares == "minor" and len(own.numbers) > 1 and question.package.from_makers:
        return own.series != torchs.series
    return bool(compares) and own.major != torchs.major


def _spellings(question: Question, torch: Build) -> list[Version | None]:
    """A requirement may name torch's label, which its variant, its wheel or its record has."""
    listed = Version.parse((question.package.beside or {}).get("torch"))
    return [
        Version.parse(f"{torch.torch}+{torch.variant}"),
        torch.package.version if torch.package else None,
        listed if listed and listed.release == torch.torch else None,
    ]


def _below_its_floor(question: Question, torch: Build) -> Iterator[Judgement]:
    floor = question.torch_floor
    if floor and torch.torch and torch.torch < floor.numbers:
        summary = f"{question.package} needs torch {floor} or newer, and this is {torch.torch}."
        evidence = "It says so only under an extra, which pip does not check."
        yield say("limited", "torch-too-old", summary, evidence)


def _linked_to_another_torch(question: Question, torch: Build) -> Iterator[Judgement]:
    """Its label, or the torch that it pins, tells what its files were compiled against."""
    package, pinned = question.package, question.compiled_against
    summary = f"{package} was built for another torch than {torch}."
    if torch.variant == UNKNOWN:
        return
    label = question.label.lower()
    if torch.cxx11_abi is None:  # a guess at its ABI may choose a wheel, but must not condemn one
        label = label.partition("cxx11abi")[0]
    if known_packages.label_fits(label, torch) is False:
        yield say("fails", "companion-mismatch", summary)
    if pinned and (torch.on_pypi or not pinned.cuda or torch.variant == "cpu"):
        pinned = None
    usual_abi = known_packages.usual_abi
    if pinned and pinned.torch == torch.torch and usual_abi(pinned) != usual_abi(torch):
        yield say("fails", "companion-mismatch", summary, "They differ in their C++ ABI.")
    own = question.cuda
    if own and own.major != torch.cuda_major and (question.variant or pinned):
        yield say("limited", "companion-mismatch", summary, f"It is built for CUDA {own}.")


def _without_library_for(question: Question, torch: Build) -> Iterator[Judgement]:
    package, known = question.package, question.known
    served = SpecifierSet(known.wheel_torch_cuda or "")
    if torch.cuda and not admits(served, torch.cuda) and question.cards("nvidia"):
        summary = f"{package} has no library for CUDA {torch.cuda}, which this torch uses."
        yield say("fails", "cuda-libs-mismatch", summary)
    own = known.wheel_cuda if known.wheel_needs_cuda else None
    if own and torch.variant != UNKNOWN and own.major != torch.cuda_major:
        summary = f"{package} is built for CUDA {own}, and does not load beside {torch}."
        yield say("fails", "companion-mismatch", summary)


def _for_another_cuda(question: Question) -> Iterator[Judgement]:
    """Only its files could tell whether it finds its own CUDA's libraries beside torch's."""
    package, own, cards = question.package, question.cuda, question.cards("nvidia")
    if not own or not cards:
        return
    driver = judge_driver(str(package), Version.of(own.major, 0), question.machine, cards)
    torchs = question.torch_cuda
    if driver.verdict == "fails":
        yield driver
    elif torchs and torchs.major != own.major:
        summary = f"{package} is built for CUDA {own.major}, and this torch for CUDA {torchs}."
        evidence = (
            f"It runs only if the libraries of CUDA {own.major} are there too, and the two sets "
            "can write over each other's files."
        )
        yield say("limited", "cuda-libs-mismatch", summary, evidence)


def _unmet_cuda_requirements(question: Question) -> Iterator[Judgement]:
    """Such as CuPy's on cuda-bindings, which a torch for another CUDA replaces."""
    package = question.package
    if naming.is_nvidia_package(package.name) or not (package.files or question.cuda):
        return
    for need in question.needs:
        there = Version.parse((package.beside or {}).get(need.name))
        if there and need.name != "torch" and not admits(need.specifier, there):
            summary = f"{package} needs {need.name}{need.specifier}, and gets {need.name} {there}."
            yield say("limited", "cuda-libs-mismatch", summary)


def _cpu_edition(question: Question) -> Iterator[Judgement]:
    """A note, since it is often meant: faster-whisper brings onnxruntime for one small model."""
    package, known, cards = question.package, question.known, question.cards("nvidia")
    if not (known.gpu_edition and cards and package.from_makers) or package.beside is None:
        return
    if question.torch and question.torch.variant == "cpu":  # that is chosen, or the greater news
        return
    there = {*package.beside, *(need.name for need in question.needs)}
    if there.isdisjoint(known.gpu_with):
        summary = f"{package} uses only the CPU, and not your {card_name(cards[0])}."
        yield without_alarm(say("limited", "cpu-edition", summary))

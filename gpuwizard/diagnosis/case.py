"""What the doctor is asked about: a snapshot, the text of an error, and where both came from."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from gpuwizard.diagnosis import causes, transcript
from gpuwizard.diagnosis.causes import Clue, Finder
from gpuwizard.diagnosis.transcript import Part
from gpuwizard.judge import facts
from gpuwizard.judge.builds import judge_build, judge_for
from gpuwizard.judge.cards import card_name, is_jetson, main_cards
from gpuwizard.model.build import UNKNOWN, Build, variant_of
from gpuwizard.model.environment import Raised
from gpuwizard.model.problem import Problem
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.model.versions import Version

ARCH_CODES = ("arch-too-new", "arch-too-old", "jetson-build")


@dataclass(frozen=True)
class Interpreter:
    """The Python that has the fault, so that a fix can be aimed at it."""

    path: str | None = None  # None where the text does not tell
    uses_uv: bool = False
    is_kernel: bool = False  # the fix will be typed into a cell that this Python runs

    @property
    def command(self) -> str:
        path = self.path or "python"
        if "\\" in path:
            return path if re.fullmatch(r"[\w.:\\-]+", path) else f'"{path}"'
        return path if path.startswith("~/") else shlex.quote(path)

    @property
    def pip_install(self) -> str:
        if not self.uses_uv:
            return "%pip install" if self.is_kernel else f"{self.command} -m pip install"
        uv = "!uv pip install" if self.is_kernel else "uv pip install"
        return f"{uv} --python {self.command}" if self.path else uv


@dataclass(frozen=True)
class Occasion:
    """How the doctor came by the snapshot and its error."""

    python: Interpreter = Interpreter()
    origin: Literal["snapshot", "paste", "kernel", "tried"] = "snapshot"  # of the error
    raised: Raised | None = None  # the error, where it was caught here; it replaces the text
    is_here: bool = False  # the snapshot was measured just now
    require_gpu: bool = False
    asked_for: tuple[str, ...] = ()  # the packages that must run
    is_python_named: bool = False  # by --python, so that the user means no other
    is_torch_loaded: bool = False  # in the kernel
    passes_afresh: bool = False  # the import that failed in the kernel works in a new process


class Case:
    """A snapshot and its error, with what every clue needs worked out once."""

    def __init__(self, snapshot: Snapshot, occasion: Occasion) -> None:
        self.snapshot, self.occasion = snapshot, occasion
        self.machine, self.installed = snapshot.machine, snapshot.installed
        self.evidence = snapshot.evidence
        self.cards = main_cards(self.machine)
        self.python = occasion.python
        if self.python == Interpreter():
            self.python = Interpreter(uses_uv=self.installed.manager == "uv")
        text, self.part_read = transcript.shortened(snapshot.error or "")
        given = [transcript.part_of(occasion.raised)] if occasion.raised else transcript.split(text)
        companions = transcript.split("\n\n".join(self.evidence.companion_errors.values()))
        torchs = transcript.split(self.evidence.torch_error or "")
        # The last error counts most. What is measured outranks what is read, and code that was
        # tried is the question itself.
        before, after = (
            (companions + torchs, []) if occasion.origin == "tried" else (companions, torchs)
        )
        self.parts = [*before, *given, *after]
        self.given = range(len(before), len(before) + len(given))  # the user's parts

    @cached_property
    def harmless(self) -> list[tuple[causes.Cause, Clue]]:
        """The warnings that can be ignored, each with where it stands."""
        if not self.parts:
            return []
        finder = Finder(dict(enumerate(self.parts)))
        found = ((cause, finder.find(cause.message)) for cause in causes.causes_in("harmless"))
        return [(cause, clue) for cause, clue in found if clue]

    @cached_property
    def telling(self) -> dict[int, Part]:
        """The parts that are not harmless, by their number."""
        harmless = {number for _, clue in self.harmless for number in clue.parts}
        return {number: part for number, part in enumerate(self.parts) if number not in harmless}

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.telling)

    @cached_property
    def signals(self) -> dict[str, Clue]:
        """The named messages that the text has."""
        if not self.telling:
            return {}
        found = {name: self.finder.find(each) for name, each in causes.named_signals().items()}
        return {name: clue for name, clue in found.items() if clue}

    @cached_property
    def errors(self) -> list[int]:
        return [number for number, part in self.telling.items() if part.kind == "error"]

    @property
    def has_failed(self) -> bool:
        return any(part.kind in ("error", "remark") for part in self.telling.values())

    @cached_property
    def is_variant_stated(self) -> bool:
        """False where the variant is only taken to be the one that PyPI has."""
        installed = self.installed
        label = variant_of(installed.version("torch"))
        return bool(label or installed.torch_cuda or installed.torch_variant not in (None, UNKNOWN))

    @cached_property
    def build(self) -> Build | None:
        """A bare version is taken for PyPI's wheel, unless the error shows that it is not."""
        build, installed = facts.installed_build(self.snapshot), self.installed
        if not build or self.is_variant_stated:
            return build
        if "no-cuda" in self.signals or (installed.manager == "conda" and installed.has("cpuonly")):
            return Build(build.torch, "cpu")
        is_a_guess = self.machine.os != "macos" and not self.machine.jetpack
        misses_gpu = self.signals.keys() & {"gpu-unused", "cuda-status-false", "complaint"}
        has_used_gpu = "from-a-gpu-build" in self.signals or (self.has_failed and not misses_gpu)
        if build.variant == "cpu" and is_a_guess and has_used_gpu:
            return replace(build, variant=UNKNOWN)
        return build

    @cached_property
    def reasons(self) -> dict[str, Problem]:
        """The judge's reasons for its verdict on torch, by their code."""
        judged = judge_build(self.build, self.machine).reasons if self.build else ()
        reasons: dict[str, Problem] = {each.code: each for each in reversed(judged)}
        build, version = self.build, self.installed.version("torch")
        if not build or build.variant == "cpu" or "wrong-vendor" in reasons:
            return reasons
        if self.machine.jetpack and not (build.confirmed or variant_of(version) or build.on_pypi):
            # NVIDIA's builds for Jetson have no label, and are not in the table.
            return {code: each for code, each in reasons.items() if code not in ARCH_CODES}
        is_a_vendors = version and version.label and not variant_of(version)
        if not build.archs and not is_a_vendors and self.cards:
            inferred = self._like_its_relatives(build) or self._before_the_family(build)
            reasons.update({inferred.code: inferred} if inferred else {})
        return reasons

    @property
    def cuda(self) -> Version | None:
        """The installed torch's."""
        return self.build.cuda if self.build else None

    @property
    def vendor(self) -> str | None:
        return self.cards[0].vendor if self.cards else None

    @property
    def capability(self) -> Version | None:
        """The oldest card's."""
        return min(filter(None, (gpu.capability for gpu in self.cards)), default=None)

    @property
    def is_jetson(self) -> bool:
        return bool(self.machine.jetpack) or any(is_jetson(gpu.capability) for gpu in self.cards)

    @property
    def works(self) -> bool:
        """Whether torch was seen to compute on the GPU."""
        return self.evidence.device not in (None, "cpu")

    def differs_from(self, other: Version) -> bool:
        """Return whether the installed torch is another. PyPI's 2.5.1 calls itself 2.5.1+cu124."""
        version = self.installed.version("torch")
        variant = variant_of(version) or self.installed.torch_variant
        if self.build and (self.installed.torch_cuda or "no-cuda" in self.signals):
            variant = self.build.variant
        nights = (re.findall(r"dev(\d{8})", text) for text in (version or "", other))
        pairs = [*zip(version.numbers if version else (), other.numbers), *zip(*nights)]
        pairs.append((variant, variant_of(other)))
        return any(a is not None and b is not None and a != b for a, b in pairs)

    def _like_its_relatives(self, build: Build) -> Problem | None:
        """Of a build that is not in the table, return what holds for all that are like it."""
        code = None
        for relative in self._relatives(build):
            reasons = judge_for(relative, self.machine, self.cards).reasons
            code = next((each.code for each in reasons if each.code in ARCH_CODES), None)
            if not code:
                return None
        # conda-forge keeps every card that its CUDA can compile for.
        is_kept = self.installed.manager == "conda" and not (build.cuda and build.cuda >= (13,))
        card = self.capability
        if not code or (is_kept and code == "arch-too-old" and card and card >= (5, 0)):
            return None
        name = f"torch {build.torch}" if build.variant == UNKNOWN else build
        summary = f"{name} has no code for your {card_name(self.cards[0])}."
        return Problem(code, summary, evidence=("No published build like it has any.",))

    def _relatives(self, build: Build) -> list[Build]:
        """Return the known builds for its CUDA: those of its own series, if there are any."""
        known = facts.known_builds(replace(self.machine, python=None))
        alike = [b for b in known if b.cuda and b.archs and build.variant in (b.variant, UNKNOWN)]
        same_series = [b for b in alike if build.torch and b.release.series == build.torch.series]
        return same_series or (alike if build.cuda else [])

    def _before_the_family(self, build: Build) -> Problem | None:
        """No build has code for a family of cards that its CUDA does not know."""
        card = self.capability
        needed = facts.first_cuda(Version.of(card.major, 0)) if card else None
        if not build.cuda or not needed or self.is_jetson or build.cuda >= needed:
            return None
        summary = f"{build} has no code for your {card_name(self.cards[0])}."
        evidence = f"The card needs CUDA {needed} or newer."
        return Problem("arch-too-new", summary, evidence=(evidence,))

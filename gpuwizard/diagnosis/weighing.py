"""Ranking the causes by the evidence for and against each, and wording those that are shown."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace
from functools import cached_property
from typing import Iterator, Mapping, Sequence

from gpuwizard.diagnosis import causes, clues, fixes
from gpuwizard.diagnosis.case import Case
from gpuwizard.diagnosis.causes import CERTAIN, LIKELY, SAID, Candidate, Cause, Clue
from gpuwizard.diagnosis.failures import LastError
from gpuwizard.judge import facts
from gpuwizard.judge.advice import with_driver_step
from gpuwizard.judge.cards import card_name
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.problem import Problem, Severity
from gpuwizard.model.request import Remedy
from gpuwizard.model.versions import Version

GUESS = 5  # a cause that weighs less is never an error
_CLOSE = 2  # a rival weighs at most this much less than the leader
_HIDDEN_GPU = (
    *("cpu-build", "wrong-vendor", "jetson-build", "wrong-environment", "no-gpu", "gpu-hidden"),
    *("no-driver", "driver-too-old", "driver-mismatch", "driver-stuck", "fabric-manager"),
)


class Weighing:
    """The causes that fit a case. `files` are the data files to take them from."""

    def __init__(self, case: Case, files: Sequence[str] | None = None) -> None:
        self.case, self.failure = case, LastError(case)
        self.clues = {**case.signals, **clues.of_the_machine(case)}
        self.clues.update(self._unused())
        if case.parts or case.evidence.requirements:
            self.clues.update(self.failure.clues())
        self.recognised = set(self._parts_with_a_message())
        self.candidates: list[Candidate] = []
        of_a_text = causes.OF_A_TEXT if case.telling else ()
        for name in files or (*causes.OF_THE_MACHINE, *of_a_text):
            for cause in causes.causes_in(name):
                self._consider(cause)

    def _consider(self, cause: Cause) -> None:
        said = self.case.finder.find(cause.message)
        self.recognised.update(said.parts if said else ())
        known = ChainMap({SAID: said}, self.clues) if said else self.clues
        candidate = causes.weigh(cause, known)
        if candidate and not self._is_cured(candidate):
            self.candidates.append(candidate)

    @cached_property
    def ranked(self) -> list[Candidate]:
        """What explains the last error comes first, whatever else stands above it in the text."""

        def merit(candidate: Candidate) -> tuple[object, ...]:
            leads = candidate.cause.precedes and self._severity(candidate) == "error"
            return leads, self.explains(candidate, self.last), candidate.score

        suspects = [each for each in self.candidates if self._severity(each) != "note"]
        return sorted(suspects, key=merit, reverse=True)

    @cached_property
    def last(self) -> int | None:
        """The last error that has a possible cause; without errors, the best explained part."""
        explained = {number for candidate in self.candidates for number in candidate.parts}
        errors = [number for number in self.case.errors if number in explained]
        if errors:
            return errors[-1]
        strongest = max(
            (c for c in self.candidates if c.parts), key=lambda c: c.score, default=None
        )
        return max(strongest.parts) if strongest else None

    def explains(self, candidate: Candidate, number: int | None) -> bool:
        """Return whether this part's message is the cause's own, or follows from it."""
        if number in candidate.parts:
            return True
        if number is None or candidate.score < LIKELY:
            return False
        follows = self._follows.get(number, set())
        is_hiding = candidate.code in _HIDDEN_GPU and "hidden-gpu" in follows
        return (
            is_hiding or candidate.code in follows or ("any" in follows and bool(candidate.parts))
        )

    @cached_property
    def rivals(self) -> list[Candidate]:
        """The causes that the evidence cannot tell from the first."""
        if not self.ranked or self.ranked[0].score >= CERTAIN or self.ranked[0].is_in_the_facts:
            return []
        leader = self.ranked[0]
        rivals: dict[str, Candidate] = {}
        for each in self.ranked[1:]:
            is_close = each.score >= max(leader.score - _CLOSE, 2) and each.parts & leader.parts
            # That a package fails on import is true of any cause, and is no rival to one.
            is_general = each.code in ("torch-fails", "package-versions") and each.score < LIKELY
            if is_close and each.code != leader.code and not is_general:
                rivals.setdefault(each.code, each)
        return list(rivals.values())[:2]

    @cached_property
    def shown(self) -> list[Candidate]:
        """The first cause, each fault of the machine, and the best cause of each other message."""
        shown = self.ranked[:1]
        for each in self.ranked[1:]:
            is_told = all(any(self.explains(s, number) for s in shown) for number in each.parts)
            if each.is_in_the_facts or (each.score >= LIKELY and not is_told):
                shown.append(each)
        return shown + [each for each in self.candidates if self._severity(each) == "note"]

    def findings(self) -> list[Problem]:
        found = [self.problem(each) for each in self.shown]
        if not self.ranked:
            return found
        leader = self.ranked[0]
        found[0] = self._hedged(found[0], leader)
        for at, each in enumerate(self.shown[1:], 1):
            # What stands above a program's own error did not stop the program.
            is_above = not each.is_in_the_facts and self.last in self.case.errors
            if is_above and found[0].severity == "warning" and found[at].severity == "error":
                found[at] = replace(found[at], severity="warning")
        return [found[0], *map(self._rival, self.rivals), *found[1:]]

    def problem(self, candidate: Candidate) -> Problem:
        """Return the cause's finding, with its blanks filled and its next step."""
        values = self._values(candidate)
        summary, fix, command = (
            candidate.wording.get(key, "").format_map(values)
            for key in ("summary", "fix", "command")
        )
        evidence = dict.fromkeys(line for clue in candidate.clues for line in clue.evidence)
        problem = Problem(candidate.code, summary, fix, self._severity(candidate), tuple(evidence))
        problem = self._with_remedy(problem, candidate, values)
        if command and problem.remedy:  # a problem has one next step
            return replace(problem, fix=f"{problem.fix} By hand, that is `{command}`.")
        return replace(problem, command=command or problem.command)

    def _with_remedy(
        self, problem: Problem, candidate: Candidate, values: Mapping[str, str]
    ) -> Problem:
        remedy, case = candidate.wording.get("remedy"), self.case
        if release := self._needs(candidate):
            return replace(problem, remedy=fixes.newer_torch(release))
        if remedy == "build":
            return fixes.with_fitting_build(problem, case)
        if remedy == "driver":
            return with_driver_step(problem, case.machine, case.cuda)
        if remedy == "install":
            return replace(problem, remedy=Remedy())
        if remedy == "companion":
            name = values["extension"] if values["extension"] in (*COMPANIONS, "xformers") else None
            name = name or "torchvision"
            return replace(problem, remedy=Remedy(companions=(name,)), package=name)
        if remedy == "cure":
            subjects = (
                clue.values["subject"] for clue in candidate.clues if "subject" in clue.values
            )
            return replace(problem, remedy=self._cure(candidate), package=next(subjects, None))
        return fixes.with_compile_step(problem, case)

    def _cure(self, candidate: Candidate) -> Remedy | None:
        """Return the step that tries releases, where there is code that shows the failure."""
        occasion = self.case.occasion
        is_measured = occasion.is_here and (
            candidate.is_in_the_facts or self.last not in self.case.given
        )
        if occasion.origin == "tried" or is_measured:
            return Remedy("doctor", fix=True)
        code = self.failure.failing_import
        return Remedy("doctor", fix=True, code=code) if code else None

    def _hedged(self, problem: Problem, leader: Candidate) -> Problem:
        """Say that a guess is one, and which command tells it from its rivals."""
        limit = CERTAIN if "sign" in leader.wording else LIKELY
        is_a_guess = 1 < leader.score < limit and not leader.is_in_the_facts
        is_hedged = any(word in problem.summary for word in ("likely", "Either", "Unless"))
        problem = replace(problem, is_guess=bool(is_a_guess or self.rivals))
        if problem.is_guess and not is_hedged:
            problem = replace(problem, summary=f"Most likely: {problem.summary}")
        if self._ask and (self.rivals or is_a_guess):
            fix = f"To be sure, run `{self._ask}`. {self._signed(problem, leader)}"
            return replace(problem, fix=fix)
        if self.rivals and not self.case.occasion.is_here:
            measuring = "`gpuwizard doctor` on that machine can measure which it is."
            return replace(problem, fix=f"{problem.fix} {measuring}")
        return problem

    def _rival(self, candidate: Candidate) -> Problem:
        problem = self.problem(candidate)
        summary, fix = f"Less likely: {problem.summary}", self._signed(problem, candidate)
        return replace(problem, summary=summary, fix=fix, severity="warning", evidence=())

    def _signed(self, problem: Problem, candidate: Candidate) -> str:
        sign = candidate.wording.get("sign") if self._ask else None
        return f"{sign} {problem.fix}" if sign else problem.fix

    @cached_property
    def _ask(self) -> str | None:
        """The one command that separates the causes of the first cause's message."""
        signals = (clue.signal for clue in self.ranked[0].clues if clue.signal)
        ask = next((signal.ask for signal in signals if signal.ask), None)
        return ask and ask.format_map(self._common_values)

    def _severity(self, candidate: Candidate) -> Severity:
        severity: Severity = candidate.wording.get("severity", "error")
        has_failed = self.case.occasion.origin == "tried" and candidate.parts & set(self.case.given)
        if has_failed and severity != "note":
            return "error"
        return "warning" if severity == "error" and candidate.score < GUESS else severity

    def _needs(self, candidate: Candidate) -> str | None:
        needs = candidate.wording.get("needs")
        return str(needs.format_map(self._values(candidate))) if needs else None

    def _is_cured(self, candidate: Candidate) -> bool:
        """Return whether the torch that it asks for is the installed one."""
        torch, needs = self.case.installed.version("torch"), self._needs(candidate)
        return bool(needs and torch and torch.release >= Version(needs).numbers)

    def _unused(self) -> Iterator[tuple[str, Clue]]:
        """Join the ways of saying that the GPU is not used. An error says more than a complaint."""
        kinds = ["gpu-unused", "cuda-status-false", *([] if self.case.errors else ["complaint"])]
        found = [self.clues[kind] for kind in kinds if kind in self.clues]
        if self.case.errors:
            self.clues.pop("complaint", None)
        if found:
            yield "unused", replace(found[0], parts=frozenset().union(*(c.parts for c in found)))

    def _parts_with_a_message(self) -> Iterator[int]:
        for name, clue in self.clues.items():
            if (clue.signal and clue.signal.examples) or name.startswith("lacks-in"):
                yield from clue.parts

    @cached_property
    def _follows(self) -> dict[int, set[str]]:
        """For each part, the codes of the causes that its messages may follow from."""
        follows: dict[int, set[str]] = {}
        for clue in (clue for each in self.candidates for clue in each.clues):
            for number in clue.parts:
                follows.setdefault(number, set()).update(clue.signal.follows if clue.signal else ())
        if self.failure.number in follows and self.failure.failing_import:
            follows[self.failure.number].update(("numpy-abi", "stale-kernel"))
        return follows

    def _values(self, candidate: Candidate) -> Mapping[str, str]:
        """Return what fills the blanks. The clues that speak for the cause have the first word."""
        others = [clue for clue in self.clues.values() if not clue.signal]
        found = (dict(clue.values) for clue in (*candidate.clues, *others))
        return ChainMap(*found, self._common_values)

    @cached_property
    def _common_values(self) -> dict[str, str]:
        case, machine, failure = self.case, self.case.machine, self.failure
        platform, torch = facts.platform_of(machine), case.installed.version("torch")
        is_torch_at_fault = torch and facts.needs_numpy_1(torch, machine)
        numpy_user = "torch" if is_torch_at_fault else failure.innermost
        if numpy_user is None or numpy_user == "numpy":
            numpy_user = "the package that fails"
        return {
            "python": "!" * case.python.is_kernel + case.python.command,
            "install": case.python.pip_install,
            "python_version": str(machine.python.series if machine.python else 3),
            "package": failure.caller or failure.innermost or "the package",
            "extension": "A package",
            "numpy_user": numpy_user,
            "card": card_name(case.cards[0]) if case.cards else "GPU",
            "major": str(case.capability.major if case.capability else ""),
            "device": "mps",
            "platform": platform.title if platform else "",
            "open_up": fixes.how_to_open_up(case, "cluster" in self.clues),
            "on_the_host": "Do this on the host, not in the container. " * bool(machine.container),
        }

"""The search for the smallest change after which the code runs and nothing else breaks.

For each suspect it guesses a release that works, and bisects towards the installed one. A trial
that ends in another failure is a lead, from which the search goes on in the same way.
"""

from __future__ import annotations

import enum
import math
import time
from dataclasses import dataclass, replace
from typing import Mapping, NamedTuple, Sequence

from gpuwizard.doctor.cure.candidates import Move, Repair, candidates
from gpuwizard.doctor.cure.releases import Change, Releases
from gpuwizard.doctor.cure.suspects import (
    Fault,
    fault_of,
    frames_of,
    imported_modules,
    is_same_failure,
)
from gpuwizard.doctor.cure.trials import Effects, Trials
from gpuwizard.model.environment import Raised
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure
from gpuwizard.model.request import Limit
from gpuwizard.model.versions import Version

MOST_TRIALS = 60
MOST_SECONDS = 600
SECONDS_FOR_A_MODULE = 120  # of a project, so that one cannot take the time of all
MOST_DETOURS = 3
MOST_GAPS = 8  # trials between releases that fail in different ways


class Grade(enum.IntEnum):
    """How a trial ended, beside the failure that it was to mend."""

    NO_BETTER = 0
    OTHER_FAILURE = 1
    FURTHER = 2  # the code got past that place
    PASSED = 3


class Mend(NamedTuple):
    """One fault, and the package whose change took it away."""

    fault: Fault
    package: str
    edge: Version | None = None  # the release that removed, or first had, what was missing


@dataclass(frozen=True)
class Trial:
    change: Change
    code: str
    raised: Raised | None = None
    mends: tuple[Mend, ...] = ()
    ran: bool = True  # False if it was too large, so that only its files speak for it


class Success(NamedTuple):
    trial: Trial
    effects: Effects
    moves_pins: bool

    @property
    def cost(self) -> tuple[int, bool, bool, int]:
        return len(self.effects.broken), not self.trial.ran, self.moves_pins, self.trial.change.size


class _Lead(NamedTuple):
    failing: Trial
    detours: int  # how unlikely it is: a thorough pass counts once, and another failure twice
    thorough: bool = False


class _LimitReached(Exception):
    pass


class Search:
    def __init__(
        self, releases: Releases, trials: Trials, pins: Mapping[str, Limit], job: Job
    ) -> None:
        self.best: Success | None = None
        self.tried: list[Trial] = []
        self.stopped_early = False
        self.got_further = False
        self._releases, self._trials, self._pins, self._job = releases, trials, pins, job
        self._deadline = time.monotonic() + MOST_SECONDS
        self._leads: list[_Lead] = []
        self._first_failure: Raised | None = None
        self._working: list[str] = []  # a project's lines

    def run(self, start: Trial) -> None:
        """Leave the cheapest success that begins with `start` in `best`."""
        self._first_failure = start.raised
        self._leads = [_Lead(start, 0)] if start.raised else []
        try:
            if not start.raised:
                self._consider(start, 0)
            while self._leads:
                lead = min(self._leads, key=lambda each: (each.detours, each.failing.change.size))
                self._leads.remove(lead)
                if lead.detours <= (0 if self._is_settled else MOST_DETOURS):
                    self._follow(lead)
        except _LimitReached:
            self.stopped_early = True

    def run_in_turn(self, start: Change, lines: Sequence[str]) -> tuple[Success, list[Trial]]:
        """Mend a project's failing lines, one module's at a time.

        Returns the whole change, with the lines that then work as its code, and what still fails.
        """
        deadline = self._deadline
        left: list[Trial] = []
        reached = self._harmless_start(start, lines)
        failing = self._failing_after(reached.trial.change, lines)
        for module in dict.fromkeys(map(_top_module, failing)):
            code = "\n".join(line for line in failing if _top_module(line) == module)
            if not code:
                continue  # the cure of an earlier one has mended it
            first = replace(self.trial(reached.trial.change, code), mends=reached.trial.mends)
            self.best = None
            self._deadline = min(deadline, time.monotonic() + SECONDS_FOR_A_MODULE)
            if first.raised and not any(fail_alike(first, each) for each in left):
                self.run(first)
            if self.best and not self.best.effects.broken:
                reached = self.best
                failing = self._failing_after(reached.trial.change, lines)
            elif first.raised:
                left.append(first)
        self._deadline = deadline
        return reached._replace(trial=replace(reached.trial, code="\n".join(self._working))), left

    def _harmless_start(self, start: Change, lines: Sequence[str]) -> Success:
        """Return `start` as a success or, if it breaks something, no change at all."""
        if start.size and not self._trials.is_too_large(start):
            self._job.step(f"Trying {start}")
            self._failing_after(Change(), lines)
            effects = self._trials.effects(start, True, self._working)
            if not effects.broken:
                return Success(Trial(start, ""), effects, False)
        return Success(Trial(Change(), ""), Effects(), False)

    def _failing_after(self, change: Change, lines: Sequence[str]) -> list[str]:
        """Return the lines that fail. From now on, the others have to go on working."""
        failing = self._trials.failing(change, lines)
        self._working = [line for line in lines if line not in failing]
        return list(failing)

    def trial(self, change: Change, code: str) -> Trial:
        """Run `code` after `change`, unless that has been done."""
        for done in self.tried:
            if done.change.wheels == change.wheels and done.code == code:
                return replace(done, change=change)
        self._job.step(f"Trial {len(self.tried) + 1}: {change}")
        self.tried.append(Trial(change, code, self._trials.run(change, code)))
        return self.tried[-1]

    def _check_limits(self) -> None:
        if len(self.tried) >= MOST_TRIALS or time.monotonic() > self._deadline:
            raise _LimitReached

    @property
    def _is_settled(self) -> bool:
        """Whether only a smaller change could be better than the best."""
        return bool(self.best and not any(self.best.cost[:-1]))

    @property
    def _most(self) -> float:
        """The size of the largest change that is still worth a trial."""
        return self.best.trial.change.size - 1 if self.best and self._is_settled else math.inf

    def _fault(self, failing: Trial) -> Fault:
        assert failing.raised
        owners = self._trials.after(failing.change)
        return fault_of(failing.raised, failing.code, owners, self._pins)

    def _follow(self, lead: _Lead) -> None:
        failing, fault = lead.failing, self._fault(lead.failing)
        owners, change = self._trials.after(failing.change), failing.change
        if not lead.thorough:
            self._leads.append(_Lead(failing, lead.detours + 1, thorough=True))
        if change.size >= self._most:
            return
        still_suspect = None
        for each in candidates(fault, change, owners, self._releases, self._pins, lead.thorough):
            if still_suspect is not None and each.package not in still_suspect:
                continue
            if isinstance(each, Move):
                trial = self._nearest(each, failing, fault, lead.thorough)
            else:
                trial = self._repair(each, failing, fault)
            grade = self._grade(trial, failing)
            if trial and grade == Grade.PASSED:
                self._consider(trial, lead.detours)
            elif trial and grade == Grade.FURTHER:
                self.got_further = True
                self._leads.append(_Lead(trial, lead.detours - lead.thorough))
                # Only a package that has a part in the next fault too could mend both at once.
                still_suspect = self._fault(trial).suspects
            elif trial and grade == Grade.OTHER_FAILURE:
                self._leads.append(_Lead(trial, lead.detours + 2 - lead.thorough))
            if change.size >= self._most:
                return

    def _repair(self, repair: Repair, failing: Trial, fault: Fault) -> Trial | None:
        self._check_limits()
        change = self._releases.resolved(repair.change)
        if not change or change.size > self._most or change.wheels == failing.change.wheels:
            return None
        mends = (*failing.mends, Mend(fault, repair.package))
        if self._trials.is_too_large(change):
            return Trial(change, failing.code, None, mends, ran=False)
        trial = self.trial(change, failing.code)
        return replace(self.with_library_loaded(trial), mends=mends)

    def with_library_loaded(self, trial: Trial) -> Trial:
        """A library in a wheel is not on the system's path, so some line has to load it first."""
        library = self._fault(trial).library if trial.raised else None
        for line in self._trials.after(trial.change).lines_that_load(library) if library else ():
            loaded = self.trial(trial.change, f"{line}\n{trial.code}")
            if not loaded.raised or self._fault(loaded).library != library:
                return loaded
        return trial

    def _nearest(self, move: Move, failing: Trial, fault: Fault, thorough: bool) -> Trial | None:
        """Return the trial of the release nearest to the installed one among those that do best."""
        done: dict[int, Trial | None] = {}

        def score(place: int) -> tuple[Grade, int]:
            trial = done[place]
            return self._grade(trial, failing), -trial.change.size if trial else 0

        def best() -> int:
            return max(sorted(done), key=score)

        def attempt(place: int, smaller_by: int) -> None:
            most = self._most
            if done and score(best())[0] >= Grade.FURTHER:
                most = min(most, -score(best())[1] - smaller_by)
            done[place] = self._attempt(move, place, failing, most)

        for place in move.guesses:
            attempt(place, smaller_by=1)
            if score(place)[0] >= Grade.FURTHER and not move.newer:
                break  # going further back seldom takes fewer packages
        for _ in range(MOST_GAPS if thorough else 0):
            gap = _gap_between_failures({-1: failing, **done})
            if score(best())[0] >= Grade.FURTHER or not gap:
                break
            attempt(sum(gap) // 2, smaller_by=0)
        if score(best())[0] < Grade.FURTHER:
            return done[best()]

        lacking = -1
        if move.first_with is not None and move.first_with <= best():
            lacking = move.first_with - 1
        while True:
            found = best()
            worse = max([lacking, *(place for place in done if place < found)])
            if found - worse <= 1:
                break
            attempt(move.between(worse, found), smaller_by=0)

        trial, neighbour = done[found], done.get(worse)
        assert trial and failing.raised
        is_edge = found == move.first_with or worse < 0
        if neighbour and neighbour.raised:
            is_edge = is_same_failure(neighbour.raised, failing.raised)
        edge = move.edge_at(found) if is_edge else None
        return replace(trial, mends=(*failing.mends, Mend(fault, move.package, edge)))

    def _attempt(self, move: Move, place: int, failing: Trial, most: float) -> Trial | None:
        self._check_limits()
        wheel = move.wheels[place]
        try:
            change = self._releases.moving(failing.change, wheel, most)
            if change and not self._trials.is_too_large(change):
                return self.trial(change, failing.code)
        except Failure as failure:  # one damaged or missing wheel says nothing about the others
            self._releases.refuse(wheel, failure.problem.summary)
            return None
        if change and place == move.first_with:
            return Trial(change, failing.code, ran=False)
        if change:
            self._releases.refuse(wheel, "it is too large to try")
        return None

    def _grade(self, trial: Trial | None, failing: Trial) -> Grade:
        assert failing.raised
        if not trial:
            return Grade.NO_BETTER
        if not trial.raised:
            return Grade.PASSED
        before, after = self._trials.after(failing.change), self._trials.after(trial.change)
        for old, new in zip(frames_of(failing.raised), frames_of(trial.raised)):
            owner = before.of(old.module)
            has_moved = owner and before.distributions[owner] != after.distributions.get(owner)
            if has_moved or (old.module, old.function) != (new.module, new.function):
                break
            if new.line > old.line:
                return Grade.FURTHER
            if new.line < old.line:
                return Grade.NO_BETTER
        if is_same_failure(trial.raised, failing.raised):
            return Grade.NO_BETTER
        if self._ends_a_detour(trial, failing):
            return Grade.FURTHER
        is_unrelated = set(self._fault(trial).callers).isdisjoint(self._fault(failing).suspects)
        return Grade.FURTHER if is_unrelated and self._fault(trial).callers else Grade.OTHER_FAILURE

    def _ends_a_detour(self, trial: Trial, failing: Trial) -> bool:
        """Whether a failure that hid the first one is gone, with the move that brought it kept."""
        if failing.mends or not trial.raised or not self._first_failure:
            return False
        is_kept = failing.change.asked.items() <= trial.change.asked.items()
        return is_kept and is_same_failure(trial.raised, self._first_failure)

    def _consider(self, trial: Trial, detours: int) -> None:
        """Keep a change that works, if it is the cheapest. What it breaks is the next fault."""
        wheels = trial.change.wheels
        pinned = [name for name in wheels if name in self._pins]
        moves_pins = not all(self._pins[name].admits(wheels[name].version) for name in pinned)
        can_run = trial.ran and bool(trial.change.size)
        effects = self._trials.effects(trial.change, can_run, self._working)
        success = Success(trial, effects, moves_pins)
        if not self.best or success.cost < self.best.cost:
            self.best = success
        lines = effects.failing_lines
        if lines and lines[0] not in trial.code.splitlines():
            wider = self.trial(trial.change, "\n".join([trial.code, *lines]))
            if wider.raised:
                self._leads.append(_Lead(replace(wider, mends=trial.mends), detours + 1))


def _top_module(line: str) -> str:
    return imported_modules(line)[0].partition(".")[0]


def fail_alike(one: Trial, other: Trial) -> bool:
    return bool(one.raised and other.raised and is_same_failure(one.raised, other.raised))


def _gap_between_failures(done: Mapping[int, Trial | None]) -> tuple[int, int] | None:
    """Return the nearest two places that end differently: a release between them may work."""
    places = sorted(done)
    for near, far in zip(places, places[1:]):
        one, other = (trial and trial.raised for trial in (done[near], done[far]))
        is_same = is_same_failure(one, other) if one and other else one == other
        if far - near > 1 and not is_same:
            return near, far
    return None

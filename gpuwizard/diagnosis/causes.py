"""The causes in data/: finding their messages in a text, and how well the clues support each."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from gpuwizard.diagnosis.transcript import Part
from gpuwizard.model.codes import Code
from gpuwizard.system.files import read_data

_QUOTE = 240  # characters
_MOST_MATCHES = 200  # of one pattern

DATA = Path(__file__).with_name("data")
# In the order in which a program meets them, which settles a tie.
OF_THE_MACHINE = ("python", "driver", "access", "build", "libraries", "companions", "processes")
# These need an error's text, and are not read without one.
OF_A_TEXT = (
    "compiling",
    "packages",
    "features",
    "system",
    "installers",
    "releases",
    "program",
    "checkpoints",
    "crashes",
)
SAID = "said"  # in a cause's conditions, its own message
CERTAIN, LIKELY = 8, 6


@dataclass(frozen=True)
class Signal:
    """A message in all its wordings. data/README.md describes the fields."""

    patterns: Sequence[str]
    examples: Sequence[str] = ()  # none for words that only speak for or against a cause
    source: str = ""
    beside: str | None = None
    not_beside: str | None = None
    follows: Sequence[str] = ()
    ask: str | None = None
    in_words: bool = False


@dataclass(frozen=True)
class Clue:
    """Something that is known of a case, and how it is known."""

    evidence: tuple[str, ...] = ()  # for the user: a quotation, or what was measured
    parts: frozenset[int] = frozenset()  # where the text says it; none for a fact of the machine
    values: Mapping[str, str] = field(default_factory=dict)  # for the blanks in a cause's wording
    signal: Signal | None = None


class Finder:
    """Searches the lines of some parts. Case never counts, and white space only `in_words`."""

    def __init__(self, parts: Mapping[int, Part]) -> None:
        self._parts = parts
        self._lines = [(number, line) for number, part in parts.items() for line in part.lines]
        squeezed = [line.replace(" ", "") for _, line in self._lines]
        self._ends = list(accumulate(map(len, squeezed)))
        self._text = "".join(squeezed)
        self._lowered = self._text.lower()
        self._word_ends = list(accumulate(len(line) + 1 for _, line in self._lines))
        self._words = "\n".join(line for _, line in self._lines)

    def has(self, pattern: str) -> bool:
        return any(True for _ in self._matches(pattern, in_words=False))

    def find(self, signal: Signal | None) -> Clue | None:
        """Return the parts that have this message, quoting it from the last error among them."""
        if not signal or not self._text:
            return None
        ends = self._word_ends if signal.in_words else self._ends
        places = [
            (bisect_right(ends, found.start()), bisect_right(ends, found.end() - 1), found)
            for pattern in signal.patterns
            for found in self._matches(pattern, signal.in_words)
        ]
        if not places or (signal.beside and not self.has(signal.beside)):
            return None
        if signal.not_beside and self.has(signal.not_beside):
            return None

        def standing(place: tuple[int, int, re.Match[str]]) -> tuple[bool, int]:
            number = self._lines[place[1]][0]
            return self._parts[number].kind == "error", number

        first, last, found = max(places, key=standing)
        values = {name: text for name, text in found.groupdict().items() if text}
        parts = frozenset(self._lines[place[1]][0] for place in places)
        return Clue((self._quote(first, last, found),), parts, values, signal)

    def _matches(self, pattern: str, in_words: bool) -> Iterator[re.Match[str]]:
        if any(literal in self._lowered for literal in _literals(pattern)):
            spelled = pattern.replace(" ", r"\s") if in_words else pattern.replace(" ", "")
            matches = _compiled(spelled).finditer(self._words if in_words else self._text)
            yield from islice(matches, _MOST_MATCHES)

    def _quote(self, first: int, last: int, found: re.Match[str]) -> str:
        """Return the lines of a match. Of a match over many lines, the last says the most."""
        first = first if last - first < 3 else last
        text = " ".join(line for _, line in self._lines[first : last + 1])
        if len(text) <= _QUOTE:
            return text
        letters = re.escape("".join(found[0].split())[-12:])
        end = re.search(" ?".join(re.findall(r"\\?.", letters)), text)
        start = max(0, (end.end() if end else 0) - _QUOTE * 2 // 3)
        rest = " …" if start + _QUOTE < len(text) else ""
        return f"{'… ' if start else ''}{text[start : start + _QUOTE]}{rest}"


@lru_cache(maxsize=None)
def _compiled(pattern: str) -> re.Pattern[str]:
    """A gap is kept as short as it can be, so that a match does not run on into the next error."""
    pattern = re.sub(r"(?<!\\)\.\{\d+,\d+\}(?!\?)", r"\g<0>?", pattern)
    return re.compile(pattern, re.IGNORECASE | re.ASCII)


@lru_cache(maxsize=None)
def _literals(pattern: str) -> list[str]:
    """Return, for each alternative, a piece of plain text without which it cannot match.

    Looking for these first spares compiling and running nearly all of several hundred patterns.
    """
    plain = re.sub(r"\\.|\[(\\.|[^\]])*\]", ".", pattern.replace(" ", ""))
    groups = 1
    while groups:
        plain, groups = re.subn(r"\([^()]*\)", ".", plain)
    plain = re.sub(r".([?*]|\{[\d,]*\})", ".", plain)  # what may be absent
    return [max(re.split(r"[.+?^$]", each), key=len).lower() for each in plain.split("|")]


Clues = Mapping[str, Clue]


@dataclass(frozen=True, eq=False)
class Cause:
    """One entry of a data file. data/README.md describes the fields."""

    code: Code
    wording: Mapping[str, Any]  # summary, fix, command, severity, remedy and sign
    message: Signal | None = None
    shown_by: Mapping[str, int] = field(default_factory=lambda: {SAID: CERTAIN})
    weights: Mapping[str, int] = field(default_factory=dict)
    unless: Sequence[str] = ()
    when: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    precedes: bool = False


@dataclass(frozen=True)
class Candidate:
    """A cause, with the clues that speak for it."""

    cause: Cause
    score: int
    clues: tuple[Clue, ...]
    parts: frozenset[int]  # those of the text that it would explain
    is_in_the_facts: bool  # it would hold without the text
    wording: Mapping[str, Any]  # as it reads for this case

    @property
    def code(self) -> Code:
        code: Code = self.wording.get("code", self.cause.code)
        return code


def weigh(cause: Cause, clues: Clues) -> Candidate | None:
    """Return the cause with its score, or None if nothing shows it or something rules it out."""
    shown = {key: weight for key, weight in cause.shown_by.items() if _holds(key, clues)}
    if not shown or any(_holds(key, clues) for key in cause.unless):
        return None
    weights = {key: weight for key, weight in cause.weights.items() if _holds(key, clues)}
    score = max(shown.values()) + sum(weights.values())
    if score <= 0:
        return None
    grounds = [clue for key in shown for clue in _clues_in(key.split()[0], clues)]
    parts = frozenset().union(*(clue.parts for clue in grounds))
    is_in_the_facts = any(not clue.parts for clue in grounds)
    keys = [*sorted(shown, key=lambda key: -shown[key]), *(k for k in weights if weights[k] > 0)]
    telling = [clue for key in keys for clue in _clues_in(key, clues)]
    wording = dict(cause.wording)
    for key, changes in reversed(list(cause.when.items())):
        if _holds(key, clues):
            wording.update(changes)
    return Candidate(cause, score, tuple(telling), parts, is_in_the_facts, wording)


def _holds(condition: str, clues: Clues) -> bool:
    """Return whether each of its terms holds. A term is `a`, `a|b` or `!a|b` (neither)."""
    for term in condition.split():
        is_there = any(name in clues for name in term.lstrip("!").split("|"))
        if is_there == term.startswith("!"):
            return False
    return True


def _clues_in(condition: str, clues: Clues) -> list[Clue]:
    terms = (term for term in condition.split() if not term.startswith("!"))
    return [clues[name] for term in terms for name in term.split("|") if name in clues]


@lru_cache(maxsize=None)
def causes_in(name: str) -> tuple[Cause, ...]:
    return tuple(map(_cause, _read(name)["cause"]))


@lru_cache(maxsize=None)
def named_signals() -> dict[str, Signal]:
    """Return the messages that several causes share."""
    return {name: Signal(**entry) for name, entry in _read("signals").items()}


def every_signal() -> list[Signal]:
    files = (*OF_THE_MACHINE, *OF_A_TEXT, "harmless")
    own = [cause.message for name in files for cause in causes_in(name) if cause.message]
    return [*named_signals().values(), *own]


@lru_cache(maxsize=None)
def names(kind: str) -> tuple[str, ...]:
    """Return a list of packages from names.toml."""
    return tuple(_read("names")[kind].split())


def added_in(name: str) -> str | None:
    """Return the release of torch that brought this name, if it is known."""
    added: dict[str, str] = _read("names")["added"]
    return next((release for release, brought in added.items() if name in brought.split()), None)


def _read(name: str) -> dict[str, Any]:
    return read_data(DATA / f"{name}.toml")


def _cause(entry: dict[str, Any]) -> Cause:
    rest = dict(entry)
    message = {each.name: rest.pop(each.name) for each in fields(Signal) if each.name in rest}
    own = {each.name: rest.pop(each.name) for each in fields(Cause) if each.name in rest}
    return Cause(**own, wording=rest, message=Signal(**message) if message else None)

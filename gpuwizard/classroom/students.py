"""Who the students are, and which hand-in counts for each.

The surest evidence goes first: class lists, then rows and uploads with their addresses, then the
names in the lines, and last the names of speakers, folders and files.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Callable, Iterable

from gpuwizard.classroom import names
from gpuwizard.classroom.hand_ins import HandIn, hand_ins_at, remark
from gpuwizard.model.problem import Problem
from gpuwizard.model.snapshot import Snapshot


@dataclass(eq=False)
class Student:
    name: str = ""  # as shown
    listed: HandIn | None = None  # their row of a class list
    names: list[str] = field(default_factory=list)  # all that a row, an upload or a line gives
    accounts: dict[str, str] = field(default_factory=dict)
    hand_ins: list[HandIn] = field(default_factory=list)  # in the order of their files and rows

    @property
    def account(self) -> str:
        return self.accounts.get("address") or next(iter(self.accounts.values()), "")

    @property
    def latest(self) -> HandIn:
        """The newest that can be read. Failing that, the one that says most about why not."""
        return max(reversed(self.hand_ins), key=_merit)

    def is_later(self, one: HandIn, other: HandIn) -> bool:
        """Tell whether anything shows that `one` came after `other`."""
        if one.made and other.made:
            return one.made > other.made
        if one.sent and other.sent and one.sent != other.sent:
            return one.sent > other.sent
        if one.path == other.path:
            return self.hand_ins.index(one) > self.hand_ins.index(other)
        return one.copy > other.copy

    @property
    def attempts(self) -> int:
        """What was downloaded twice, or quoted in a reply, was still handed in once."""
        tried = (each for each in self.hand_ins if each.kind != "other")
        return len({it.made or (it.sent, not it.where and it.copy, _machine(it)) for it in tried})


def _merit(it: HandIn) -> tuple[object, ...]:
    """Rank a student's hand-ins. Only a paste, or a line of an earlier release, has no time."""
    readable = (bool(_machine(it)), it.kind != "other", bool(it.content))
    return readable, it.kind == "snapshot", it.made, it.sent or datetime.min, it.copy, it.saved


def _machine(hand_in: HandIn) -> str:
    return repr(hand_in.content) if isinstance(hand_in.content, Snapshot) else ""


@dataclass(frozen=True)
class Class:
    students: list[Student]  # from A to Z; no two have one name
    strays: list[tuple[HandIn, str]]  # what cannot be given to a student, and why
    remarks: list[Problem]


def read_class(path: Path) -> Class:
    """Read the hand-ins in a folder or a file, and give each to its student."""
    hand_ins, remarks = hand_ins_at(path)
    roll = _Roll(hand_ins)
    students = [student for student in roll.students if student.hand_ins]
    place = {hand_in.source: number for number, hand_in in enumerate(hand_ins)}
    for student in students:
        student.hand_ins.sort(key=lambda each: place[each.source])
        student.name = student.name or _best_name(student)
    namesakes = Counter(names.words(student.name) for student in students)
    for student in students:
        if namesakes[names.words(student.name)] > 1:
            student.name += f" ({student.account or student.latest.source})"
        remarks += _doubts(student, roll.has_list)
    students.sort(key=lambda student: names.plain(student.name.replace(",", " ")))
    given = {repr(each.content) for student in students for each in student.hand_ins if each.made}
    strays = [(each, why) for each, why in roll.strays if repr(each.content) not in given]
    return Class(students, strays, remarks)


def _best_name(student: Student) -> str:
    """Return the class list's name, else the one in the line, or a fuller one like it."""
    if student.listed and student.listed.sender:
        return student.listed.sender
    signed = student.latest.signed
    fuller = (name for name in student.names if names.is_part(signed, name) or not signed)
    return max([signed, *fuller], key=lambda name: len(name.split())) or student.account


def _doubts(student: Student, has_list: bool) -> Iterable[Problem]:
    name, latest = student.name, student.latest
    if has_list and not student.listed:
        yield remark(f"{name} ({latest.source}) is not on the class list.", "warning")
    if not isinstance(latest.content, Snapshot):
        return
    snapshots = [each for each in student.hand_ins if each.kind == "snapshot"]
    machines = (each.content.machine for each in snapshots if isinstance(each.content, Snapshot))
    if len({(it.os, *(gpu.name for gpu in it.gpus or ())) for it in machines}) > 1:
        summary = f"{name} handed in from different machines, and may be two students."
        yield remark(f"{summary} Only {latest.source} counts.", "warning")
    yield from _doubts_about_the_order(student)


def _doubts_about_the_order(student: Student) -> Iterable[Problem]:
    """Name each hand-in that does not count, though it is or may be the newer."""
    name, latest = student.name, student.latest
    for other in student.hand_ins:
        if _machine(other) == _machine(latest) or student.is_later(latest, other):
            continue
        why = other.content.summary if isinstance(other.content, Problem) else ""
        if student.is_later(other, latest):
            summary = f"{name}: {latest.source} counts, although {other.source} came later."
            yield remark(f"{summary} {why if other.content else 'That is blank.'}", "warning")
        elif other.kind == "snapshot" and (why or not latest.made):
            summary = f"{name}: {latest.source} counts, although {other.source} may be newer."
            yield remark(f"{summary} {why}", "warning")


class _Roll:
    """The students who are known so far, with their hand-ins."""

    def __init__(self, hand_ins: list[HandIn]) -> None:
        self.students: list[Student] = []
        self.strays: list[tuple[HandIn, str]] = []
        self.by_name: dict[tuple[str, ...], list[Student]] = defaultdict(list)
        self.by_account: dict[str, Student] = {}
        self.has_list = any(each.wrapping == "class list" for each in hand_ins)

        loose = [each for each in hand_ins if each.wrapping in ("chat", "file")]
        forwarded = _forwarded(hand_ins)
        unstated = {*loose, *forwarded}
        stated = [each for each in hand_ins if each not in unstated]
        stated.sort(key=lambda each: (each.wrapping != "class list", not each.accounts))
        for each, senders in [(each, self._senders(each)) for each in stated]:
            self._give(each, self._unless_anothers(each, senders))
        signers = {}
        for each in (each for each in [*forwarded, *loose] if each.signed):
            signers[each] = self._called(each.signed) or [self._new()]
            self._give(each, signers[each])
        self._give_by_path(loose, signers)

    def _new(self) -> Student:
        self.students.append(Student())
        return self.students[-1]

    def _learn(self, student: Student, name: str) -> None:
        if name and name not in student.names:
            student.names.append(name)
            alike = self.by_name[names.plain(name)]
            alike += [] if student in alike else [student]

    def _give(self, hand_in: HandIn, found: list[Student]) -> None:
        if len(found) == 1:
            found[0].hand_ins.append(hand_in)
            self._learn(found[0], hand_in.signed)
        else:
            why = f"{len(found)} students have its name." if found else "It names nobody."
            self.strays.append((hand_in, why))

    def _called(
        self, name: str, loosely: bool = False, can_be: Callable[[Student], bool] = bool
    ) -> list[Student]:
        """Find those whom `name` fits best. It may always fit `loosely` to a class list."""
        same = list(filter(can_be, self.by_name[names.plain(name)]))
        exact = [each for each in same if names.words(name) in map(names.words, each.names)]
        if same or not (name and (loosely or self.has_list)):
            return exact or same
        among = [each for each in self.students if (loosely or each.listed) and can_be(each)]
        for fits in (names.is_reordered, names.is_part):
            if found := [each for each in among if any(fits(name, other) for other in each.names)]:
                return found
        return []

    def _senders(self, hand_in: HandIn) -> list[Student]:
        """Find who may have sent a row or an upload. One account is one student; two are two."""
        name, accounts = hand_in.sender or hand_in.signed, hand_in.accounts
        is_listed = hand_in.wrapping == "class list"

        def can_be(other: Student) -> bool:
            if is_listed and other.listed and other.listed.path == hand_in.path:
                return False
            return all(other.accounts.get(kind, it) == it for kind, it in accounts.items())

        found = [self.by_account[it] for it in accounts.values() if it in self.by_account][:1]
        found = found or self._called(name, can_be=can_be)
        if len(found) != 1 and (accounts or is_listed or (name and not found)):
            found = [self._new()]
        if len(found) == 1:
            self._learn(found[0], name)
            found[0].listed = found[0].listed or (hand_in if is_listed else None)
            found[0].accounts = {**accounts, **found[0].accounts}
            self.by_account.update(dict.fromkeys(accounts.values(), found[0]))
        return found

    def _unless_anothers(self, hand_in: HandIn, senders: list[Student]) -> list[Student]:
        """Return a hand-in's senders, unless the name in its line is another student's."""
        signers = self._called(hand_in.signed)
        if not signers or set(signers) & set(senders):
            return senders
        is_own = names.is_alike(hand_in.signed, hand_in.sender)
        if len(senders) == 1 and (senders[0].listed or not (self.has_list or is_own)):
            problem = Problem("bad-input", f"The line in {hand_in.source} is {hand_in.signed}'s.")
            senders[0].hand_ins.append(replace(hand_in, content=problem, kind="other", signed=""))
        return signers

    def _give_by_path(self, hand_ins: list[HandIn], signers: dict[HandIn, list[Student]]) -> None:
        """Give what has no name in it to its folder, its speaker or its file."""
        is_anybody = bool(self.students)

        def known(name: str) -> list[Student]:
            if name.casefold() in self.by_account:
                return [self.by_account[name.casefold()]]
            return self._called(name, True, lambda other: bool(other.names)) if is_anybody else []

        folders = _own_folders(hand_ins, known)
        zips = {name for each in hand_ins for name in re.findall(r"(?i)([^/]+)\.zip/", each.path)}
        owners = {each: _owner(each, folders, zips) for each in hand_ins}
        by_owner: dict[object, set[Student]] = defaultdict(set)
        for each, found in signers.items():  # with a line in ada.txt, ada.png is that student's
            if each in owners and owners[each][1]:
                by_owner[owners[each][0], names.plain(owners[each][1])].update(found)
        for each in (each for each in hand_ins if not each.signed):
            section, name = owners[each]
            earlier = by_owner[section, names.plain(name)]
            found = list(earlier) if len(earlier) == 1 else known(name)
            if name and not found and self.has_list and each.wrapping == "file":
                self.strays.append((each, f'Nobody on the class list is called "{name}".'))
                continue
            if name and not found:
                found = [self._new()]
                found[0].name = name
                earlier.update(found)
            self._give(each, found)


def _forwarded(hand_ins: list[HandIn]) -> list[HandIn]:
    """Find the lines that one sender has passed on for several students."""
    by_sender = defaultdict(list)
    for each in hand_ins:
        if each.signed and (each.accounts or each.sender) and each.wrapping != "chat":
            by_sender[tuple(each.accounts.values()) or each.sender].append(each)
    return [
        each
        for sent in by_sender.values()
        if not all(names.is_alike(sent[0].signed, other.signed) for other in sent)
        for each in sent
        if not names.is_alike(each.signed, each.sender)
    ]


def _own_folders(hand_ins: list[HandIn], known: Callable[[str], list[Student]]) -> set[str]:
    """Find the folders and zip files that are one student's, and not a whole section's."""
    inside = defaultdict(list)  # a folder: the name on each hand-in in it, if it has one
    for each in hand_ins:
        parts = each.path.split("/")
        for depth in range(1, len(parts)):
            inner = [each.signed, each.sender, *map(names.in_file_name, parts[depth:])]
            inner = [name for name in inner if name and not names.is_attempt(name)]
            name = inner[0] if inner and each.kind != "other" else ""
            inside["/".join(parts[:depth])].append(name)
    own = set()
    for folder, inner in inside.items():
        name, others = names.in_file_name(folder.rpartition("/")[2]), set(inner) - {""}
        is_full_name = " " in name and name.istitle() and len(inner) < len(hand_ins)
        most = 0 if any(map(str.isdigit, name)) else 3 if is_full_name else 1
        is_likely = len(others) <= most and not any(map(known, others))
        if name and not names.pattern("section").search(name) and (is_likely or known(name)):
            own.add(folder)
    return own


def _owner(hand_in: HandIn, own_folders: set[str], zips: set[str]) -> tuple[str, str]:
    """Return the section's folder, and the name of the speaker, the own folder or the file."""
    parts = hand_in.path.split("/")
    depths = range(1, len(parts))
    depth = next((n for n in depths if "/".join(parts[:n]) in own_folders), len(parts))
    if hand_in.wrapping == "chat" and depth == len(parts):
        return "", hand_in.sender
    # A class's zip file is no section, and nor is the folder into which it was unpacked.
    sections = (part for part in parts[: depth - 1] if not {part, part[: -len(".zip")]} & zips)
    return "/".join(sections), names.in_file_name(parts[depth - 1])

"""A class's results as CSV, in which the teacher's own notes outlast the next run.

A hidden copy of our own rows shows which cells the teacher has changed since.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Dict, Iterable, Sequence

from gpuwizard.classroom import names
from gpuwizard.classroom.hand_ins import SAVE_AS_UTF8
from gpuwizard.classroom.readiness import Readiness
from gpuwizard.classroom.students import Student
from gpuwizard.classroom.tables import csv_rows, report_header
from gpuwizard.classroom.template import as_line
from gpuwizard.judge import facts
from gpuwizard.judge.cards import describe_cards, describe_driver, main_cards
from gpuwizard.model.problem import BadInput
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.system.files import write_whole

Row = Dict[str, str]
# Programs may read these by their place.
_FIRST = "name status cause problem fix command gpu driver system torch".split()  # noqa: SIM905
_OURS = (*_FIRST, "notebook_line", "resubmitted", "account", "smoke_test")
_NOTES = "notes"


def cells_of(student: Student, readiness: Readiness) -> Row:
    """Return what we say of a student, by column."""
    problem, step, snapshot = readiness.problem, readiness.step, student.latest.content
    row = dict.fromkeys(_OURS, "")
    row.update(name=student.name, status=readiness.status, account=student.account)
    row["resubmitted"] = f"latest of {student.attempts}" if student.attempts > 1 else ""
    if problem:
        row.update(cause=problem.code, problem=problem.summary, fix=problem.fix)
        row["command"] = as_line(step.command_line) if step else problem.command or ""
        row["notebook_line"] = f"{step.magic} {as_line(step.options)}" if step else ""
    if not isinstance(snapshot, Snapshot):
        return {**row, "cause": readiness.status}
    machine = snapshot.machine
    python = machine.python and f"Python {machine.python}"
    row.update(gpu=describe_cards(machine), driver=describe_driver(machine) or "")
    row.update(system=", ".join(filter(None, [machine.os, python])), smoke_test=readiness.test)
    row["torch"] = str(facts.installed_build(snapshot) or "")
    if not (problem or main_cards(machine)):
        row["problem"] = "It runs on the CPU only."
    return row


def is_our_table(data: bytes) -> bool:
    return report_header(csv_rows(_text(data, "replace"))) is not None


def write_table(path: Path, cells: dict[Student, Row]) -> list[str]:
    """Write each student's cells beside the teacher's. Says what became of notes that moved.

    Raises BadInput, and writes nothing, if the earlier table cannot be read exactly.
    """
    own_copy = path.with_name(f".{path.name}.written-1")  # 1 is the format's number
    ours = [{title: _as_text(cell) for title, cell in row.items()} for row in cells.values()]
    (titles, earlier), (_, written) = _read(path), _read(own_copy)
    rows = [dict(row) for row in ours]
    now = _index((row, [*_keys(row), *_aliases(student)]) for row, student in zip(rows, cells))
    said = []
    if not written:
        written = [row for row in earlier if row.get("status")]
        if any(_changed(old, _find(old, now), title) for old in earlier for title in _OURS):
            said.append(f"The earlier table is kept as {_backed_up(path).name}, with your changes.")

    strays = _carry_over(earlier, written, now)
    if strays:
        listed = ", ".join(filter(None, (row["name"] for row in strays))) or "no name"
        said.append(f"Your rows with no hand-in are kept at the end of {path.name}: {listed}.")
    rows += strays
    titles = [*_FIRST, *titles, *_OURS, *(title for row in rows for title in row)]
    write_whole(path, _as_csv(list(dict.fromkeys(titles)), rows))
    write_whole(own_copy, _as_csv(_OURS, ours))
    return said


def _carry_over(earlier: list[Row], written: list[Row], now: dict[object, Row]) -> list[Row]:
    """Add the teacher's cells to the rows of `now`. Return their rows that match no student."""
    then, strays = _index((row, _keys(row)) for row in written), []
    for old in earlier:
        as_written = _find(old, then)
        added, row = _added(old, as_written), _find(as_written or old, now)
        if row:
            row.update({title: _joined(row.get(title), cell) for title, cell in added.items()})
        elif added or not as_written:
            strays.append({"name": old.get("name", ""), **added})
    return strays


def _keys(row: Row) -> list[object]:
    """Return what a row is known by, the surest first. A teacher may have corrected its name."""
    name, account = (row.get(title, "").strip().lstrip("'0") for title in ("name", "account"))
    in_path = (names.in_file_name(part) for part in reversed(name.split("/")))
    return list(filter(None, [account, name, *map(names.plain, filter(None, in_path))]))


def _aliases(student: Student) -> list[object]:
    """Return what an earlier run may have called a student, before a line or a list named them."""
    paths = (each.path for each in student.hand_ins if each.wrapping == "file")
    files = (names.in_file_name(path.rpartition("/")[2]) for path in paths)
    accounts = (account.lstrip("0") for account in student.accounts.values())
    return [*accounts, *map(names.plain, filter(None, [*student.names, *files]))]


def _index(rows: Iterable[tuple[Row, list[object]]]) -> dict[object, Row]:
    """Return the rows by their keys, without the keys that several share."""
    having = defaultdict(list)
    for row, keys in rows:
        for key in set(keys):
            having[key].append(row)
    return {key: some[0] for key, some in having.items() if len(some) == 1}


def _find(row: Row, among: dict[object, Row]) -> Row:
    return next((among[key] for key in _keys(row) if key in among), {})


def _added(old: Row, as_written: Row) -> Row:
    """Return the teacher's cells. What they wrote into one of ours moves to the column of notes."""
    added = {title: cell for title, cell in old.items() if cell.strip() and title not in _OURS}
    for title in _OURS if as_written else _OURS[1:]:
        if _changed(old, as_written, title):
            added[_NOTES] = _joined(added.get(_NOTES), _as_text(f"{title}: {old[title]}"))
    return added


def _changed(row: Row, other: Row, title: str) -> bool:
    """A spreadsheet drops a leading apostrophe, and a number's leading zeros."""
    cell, written = row.get(title, "").strip(), other.get(title, "").strip()
    return bool(cell) and cell.lstrip("'0") != written.lstrip("'0")


def _backed_up(path: Path) -> Path:
    places = (path.with_name(f"{path.stem}-earlier-{n}{path.suffix}") for n in itertools.count(1))
    place = next(place for place in places if not place.exists())
    shutil.copyfile(path, place)
    return place


def _text(data: bytes, errors: str = "strict") -> str:
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors)


def _read(path: Path) -> tuple[list[str], list[Row]]:
    """Return a table's titles and rows. A column with no title of its own is given one."""
    left = f"{path.name} was left as it is, to keep your notes, and is out of date."
    try:
        rows = csv_rows(_text(path.read_bytes()), strict=True) if path.exists() else []
    except UnicodeError:
        raise BadInput(left, f"Save it as UTF-8, and run this again. {SAVE_AS_UTF8}") from None
    except csv.Error:
        raise BadInput(left, "Remove its stray quotation mark, and run this again.") from None
    if (header := report_header(rows)) is None:
        return [], []
    width = max(map(len, rows))
    titles: list[str] = []
    for number, title in itertools.zip_longest(range(1, width + 1), rows[header], fillvalue=""):
        title = str(title).strip()
        title = title.lower() if title.lower() in _OURS else title
        titles.append(title if title and title not in titles else f"{title or 'column'} {number}")
    body = [dict(zip(titles, row)) for row in rows[:header] + rows[header + 1 :] if any(row)]
    given = [title for title, cell in zip(titles, rows[header]) if cell.strip()]
    return [t for t in titles if t in given or any(row.get(t) for row in body)], body


def _joined(first: str | None, second: str) -> str:
    return f"{first} | {second}" if first else second


def _as_csv(titles: Sequence[str], rows: Sequence[Row]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # without it, Excel takes UTF-8 for the local code page
    writer = csv.DictWriter(text, titles)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and in some locales splits at ";"."""
    return re.sub(r"(^|;)(?=\s*[=+@-])|^(?=[\t\r])", r"\1'", cell)

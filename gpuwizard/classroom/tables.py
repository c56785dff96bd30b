"""A form's export or a class list: its rows, and which columns say who answered and when.

The titles that we know are in words.toml. In any other language, the values tell.
"""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Callable, Iterable, List

from gpuwizard.classroom.names import is_attempt, pattern, word_lists
from gpuwizard.model.problem import BadInput
from gpuwizard.model.snapshot_text import holds_snapshot

Rows = List[List[str]]
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_PERSON = re.compile(r"[^\W\d_]+([ ,.'’-]+[^\W\d_]+){0,5}\.?")
_DATE = re.compile(
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}|\d\d?\.?[ -](de )?\w{3,}[ -](de )?\d\d|\w{3,} \d\d?, \d{4}"
)
_SPELLED = re.compile(r"^\D*(\d\d?)\.? (?:de )?([^\W\d]+) (?:de )?(\d{4})")
_ROWS_ABOVE = 20  # a title or a note may stand above the header
_MOST_ROWS, _MOST_COLUMNS = 20_000, 500


@dataclass(frozen=True)
class Table:
    titles: list[str]
    body: dict[int, list[str]]  # by the row's number in a spreadsheet; all are as wide as `titles`
    names: list[tuple[int, ...]]  # columns, the best first; a first and a last name make one
    accounts: list[int]
    times: list[int]
    free: list[int]  # the columns that do not say who or when
    asking: list[int]  # those whose title asks for a hand-in

    def quoted(self, columns: Iterable[int]) -> str:
        """Name some columns for a reader."""
        titles = {column: " ".join(self.titles[column].split()) for column in sorted(columns)}
        return " and ".join(f'"{t[:50]}"' if t else f"column {n + 1}" for n, t in titles.items())


def csv_rows(text: str, strict: bool = False) -> Rows:
    """Split at the separator that gives most rows the same width.

    `csv.Sniffer` is misled by the bars and commas in what students paste.
    """

    def split(text: str, separator: str, strict: bool = False) -> Rows:
        lines = io.StringIO(text.replace("\0", ""), newline="")
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict))

    def evenness(separator: str) -> tuple[float, int]:
        widths = Counter(len(row) for row in split(text[:200_000], separator) if row)
        shares = [(n / sum(widths.values()), width) for width, n in widths.items() if width > 1]
        return max(shares, default=(0, 0))

    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return split(text, max(",;\t|", key=evenness), strict)


def workbook_sheets(data: bytes, path: str) -> dict[str, Rows]:
    """Return the sheets that are not empty, by title."""
    import openpyxl

    def text(value: object) -> str:  # Excel writes a carriage return in a cell as _x000D_
        return "" if value is None else str(value).replace("_x000D_", "")

    sheets = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles, which we do not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers state too few rows
                rows = islice(sheet.iter_rows(values_only=True), _MOST_ROWS)
                sheets[sheet.title] = [list(map(text, row[:_MOST_COLUMNS])) for row in rows]
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise
        summary = f"{path} is damaged, or has a password."
        raise BadInput(summary, "Download it again, or save it as CSV.") from None
    return {title: rows for title, rows in sheets.items() if any(map(any, rows))}


def report_header(rows: Rows) -> int | None:
    """Find the header of a class report's table, even if a teacher has worked on it since."""
    ours = {"status", "cause", "problem", "fix", "command", "torch"}
    for number, row in enumerate(rows[:_ROWS_ABOVE]):
        titles = {cell.strip().lower() for cell in row}
        if {"name", "status", "cause"} <= titles or ("name" in titles and len(titles & ours) > 3):
            return number
    return None


def table_in(rows: Rows, saved_as_table: bool) -> Table | None:
    """Return the table of students in `rows`. Other text must be laid out as one to count."""
    rows = _turned(rows)
    header = _header(rows)
    titles = [] if header is None else rows[header]
    start = 0 if header is None else header + 1
    answering = [row for row in rows[start:] if any(map(holds_snapshot, row))]
    if _is_other_text(titles, answering) or not (saved_as_table or _is_laid_out(titles, answering)):
        return None
    if len(titles) == 1 and not answering:  # a list of names such as "Lovelace, Ada"
        rows = [[", ".join(filter(None, row))] for row in rows]
    table = _with_columns(*_titles_and_body(rows, header))
    says_whose = table.names or table.accounts or (answering and table.titles[0])
    return table if table.body and says_whose else None


def _turned(rows: Rows) -> Rows:
    """Make a row of one student's "Name, Cy" above "Line, gpuw1-…"."""
    pairs = [row for row in rows if len(row) == 2]
    if [_role(row[0]) for row in pairs[:2]] == ["name", "answer"] and holds_snapshot(pairs[1][1]):
        return [list(column) for column in zip(*pairs)]
    return rows


def _is_other_text(titles: list[str], answering: Rows) -> bool:
    """Tell nvidia-smi's table, or lines such as "Ada: gpuw1-…" that are typed beneath a header."""
    if any(re.match(r"driver_version|memory\.total|compute_cap", title) for title in titles):
        return True
    return 2 * sum(len(row) == 1 for row in answering) > len(answering)


def _is_laid_out(titles: list[str], answering: Rows) -> bool:
    if not answering or any(len(row) != len(titles) for row in answering):
        return False
    says_who = any(_role(title) in ("name", "first", "last", "account", "id") for title in titles)
    return len(titles) > (1 if says_who else 2)


def _titles_and_body(rows: Rows, header: int | None) -> tuple[list[str], dict[int, list[str]]]:
    """Make all rows equally wide, and number those beneath the header that hold anything else."""
    width = max(map(len, rows), default=0)
    rows = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in rows]
    titles, start = ([""] * width, 0) if header is None else (rows[header], header + 1)
    numbered = enumerate(rows[start:], start + 1)
    return titles, {number: row for number, row in numbered if any(row) and row != titles}


def _role(title: str) -> str | None:
    title = re.sub(r"^\d+[:.] ", "", " ".join(title[:500].lower().split())).strip("*: ")
    role = next((role for role in word_lists()["roles"] if pattern(role).search(title)), None)
    return "name" if role == "whole" else role


def _header(rows: Rows) -> int | None:
    """Find the row with most known titles, else the fullest, among those above the first answer."""
    scores = {}
    for number, row in enumerate(rows[:_ROWS_ABOVE]):
        if any(holds_snapshot(cell) and _role(cell.split("gpuw")[0]) is None for cell in row):
            break
        known = {_role(cell) for cell in row if len(cell) < 500} - {None, "machine"}
        filled = sum(map(bool, row))
        is_answer = any(_looks_like_time(cell) or _ADDRESS.fullmatch(cell) for cell in row)
        if (known or filled > 1) and not is_answer:
            scores[number] = (len(known), filled)
    return max(scores, key=lambda number: scores[number], default=None)


def _with_columns(titles: list[str], numbered: dict[int, list[str]]) -> Table:
    roles, body = list(map(_role, titles)), list(numbered.values())

    def titled(*kinds: str | None) -> list[int]:
        return [column for column, role in enumerate(roles) if role in kinds]

    def first_with(test: Callable[[str], object], among: list[int]) -> list[int]:
        """Find the first column in which most values pass."""
        passing = (n for n in among if 2 * sum(bool(test(row[n])) for row in body) >= len(body))
        return list(passing)[:1]

    def is_name(text: str) -> bool:
        is_sure = not accounts or (text.istitle() and " " in text)  # an address would do
        return bool(_PERSON.fullmatch(text)) and is_sure and not is_attempt(text)

    for column in titled("name", "first", "last", "account"):
        if first_with(holds_snapshot, [column]):  # such as "Your line, without your name"
            roles[column] = "answer"
        elif first_with(_ADDRESS.fullmatch, [column]):  # such as "Nombre de usuario"
            roles[column] = "account"
    accounts = titled("account") or first_with(_ADDRESS.fullmatch, titled(None))
    # A short ID only numbers the responses, as in Microsoft Forms. Canvas's is a student's.
    is_canvas = any(re.fullmatch(r"(?i)sis.?id", title) for title in titles)
    accounts += first_with(lambda cell: is_canvas or len(cell) > 4, titled("id"))

    names: list[tuple[int, ...]] = [(column,) for column in titled("name")]
    if titled("first", "last"):  # beside one of these, "Name" is the other
        first, last = ((titled(part) or titled("name"))[:1] for part in ("first", "last"))
        names.insert(0, (*first, *last))
    names = names or [(column,) for column in first_with(is_name, titled(None))]
    times = titled("time") or first_with(_looks_like_time, titled(None, "other"))
    taken = {*accounts, *times, *(column for name in names for column in name)}
    free = [column for column in titled("answer", "machine", None) if column not in taken]
    return Table(titles, numbered, names, accounts, times, free, titled("answer"))


def _looks_like_time(text: str) -> bool:
    return len(text) < 60 and bool(_DATE.search(text) and re.search(r"\d:\d\d", text))


def read_times(rows: Rows) -> tuple[list[datetime | None], str]:
    """Return each row's last time, and words on the order of day and month, if that matters.

    A class hands in within days, so the reading that keeps the times closest together is taken.
    """

    def spread(times: list[datetime | None]) -> timedelta:
        known = list(filter(None, times))
        return max(known) - min(known) if known else timedelta.max

    def last(row: list[str], day_first: bool) -> datetime | None:
        return max(filter(None, (_time(text, day_first) for text in row)), default=None)

    month_first, day_first = ([last(row, day) for row in rows] for day in (False, True))
    if month_first == day_first:
        return month_first, ""
    if spread(day_first) < spread(month_first):
        return day_first, " (day first)"
    return month_first, " (month first)"


def _time(text: str, day_first: bool) -> datetime | None:
    """Read a timestamp without its zone, which is the same throughout an export."""
    from dateutil import parser

    def in_figures(date: re.Match[str]) -> str:
        starts = enumerate(word_lists()["months"], 1)
        months = (number for number, start in starts if re.match(start, date[2].lower()))
        return next((f"{date[3]}-{month}-{date[1]}" for month in months), date[0])

    if re.fullmatch(r"[45]\d{4}([.,]\d+)?", text):  # a spreadsheet's count of days
        return datetime(1899, 12, 30) + timedelta(float(text.replace(",", ".")))
    with suppress(ValueError, OverflowError):
        if len(text) < 60 and _DATE.search(text):
            text = _SPELLED.sub(in_figures, text)
            day_first = day_first and not re.match(r"\d{4}", text)
            time: datetime = parser.parse(text, dayfirst=day_first, ignoretz=True)
            return time
    return None

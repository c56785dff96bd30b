"""What people send about their machines, and what the wrapping says of who sent it.

A line with a name in it needs no wrapping. For the rest, a row is one student's, and so is a file,
unless it is a chat. `students.py` decides who those students are.
"""

from __future__ import annotations

import email
import html
import io
import mimetypes
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import IO, Iterator, Literal, Mapping, Sequence

from gpuwizard.classroom import names, tables
from gpuwizard.classroom.names import pattern
from gpuwizard.model.problem import BadInput, Problem, Severity
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.model.snapshot_text import (
    SNAPSHOT_JSON,
    holds_snapshot,
    lines_in,
    lines_or_stump,
    parse_line,
    parse_snapshot,
    signature_of,
)
from gpuwizard.system.files import LIMIT, decoded

SAVE_AS_UTF8 = 'In Excel, choose Save As and "CSV UTF-8"; in LibreOffice or Notepad, "UTF-8".'
_AGAIN = "Make it again with `gpuwizard snapshot`."
# Only their hand-in lines are read: a lab's other outputs are about made-up machines.
_DOCUMENTS = (".ipynb", ".docx", ".odt", ".ods")
_HTML = re.compile(r"(?i)\s*<(!doctype|html|meta|body|table|p|div|pre|span|b|h\d)\b")
_LARGEST = 100_000_000  # bytes of a file that may hold pictures or other files
_DEEPEST = 2  # a student's zip file in the course platform's
_UTF8_NAME = 0x800  # a flag of the zip format
_PARTICIPANT = re.compile(r"^[^\d@]*[ /][^\d@]*(?=\d+$)")  # Moodle's files have only the number


@dataclass(frozen=True)
class _File:
    path: str  # from the folder of hand-ins, through any zip file
    data: bytes = b""
    saved: str = ""  # when it was last changed, by the local clock
    fault: str = ""  # why it has no data, as in "is damaged"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix.lower()


@dataclass(frozen=True, eq=False)
class HandIn:
    path: str  # of its file
    where: str = ""  # in that file, as in "row 3"
    content: Snapshot | Problem | None = None  # a problem if it cannot be read, and None if blank
    # "snapshot" is a line or JSON, even a damaged one. "other" is a photo, a remark or a blank.
    kind: Literal["snapshot", "paste", "other"] = "other"
    signed: str = ""  # the name in it
    made: str = ""  # the time in it
    # The rest is what its wrapping says.
    wrapping: Literal["class list", "row", "upload", "chat", "file"] = "file"
    sender: str = ""
    accounts: Mapping[str, str] = field(default_factory=dict)  # by kind: "address", or a number's
    sent: datetime | None = None
    copy: int = 0  # the 1 of "ada (1).json"
    saved: str = ""

    @property
    def source(self) -> str:
        return f"{self.path} {self.where}".strip()


def remark(summary: str, severity: Severity = "note") -> Problem:
    """Say how something was read. A warning is for what the teacher must check."""
    return Problem("hand-ins", summary, severity=severity)


def hand_ins_at(path: Path) -> tuple[list[HandIn], list[Problem]]:
    """Return all that is in a folder or a file, and remarks on how it was read."""
    found = [each for file in _files_at(path) for each in _read(file)]
    hand_ins = [each for each in found if isinstance(each, HandIn)]
    return hand_ins, [each for each in found if isinstance(each, Problem)]


def _files_at(path: Path) -> Iterator[_File]:
    """Yield the file at `path`, or those in that folder, one at a time."""
    for place in sorted(path.rglob("*")) if path.is_dir() else [path]:
        name = place.relative_to(path).as_posix() if path.is_dir() else place.name
        name = name.encode(errors="replace").decode()
        if place.is_dir() or (path.is_dir() and pattern("not_handed_in").search(name)):
            continue
        try:
            saved = datetime.fromtimestamp(place.stat().st_mtime)
            with place.open("rb") as stream:
                yield from _unpacked(name, stream, str(saved), _DEEPEST)
        except OSError as error:
            yield _File(name, fault=f"cannot be opened ({error.strerror})")


def _unpacked(path: str, stream: IO[bytes], saved: str, depth: int) -> Iterator[_File]:
    """Yield a file or, for a zip file, its members. A damaged one costs no other."""
    try:
        if not (depth and path.lower().endswith(".zip")):
            yield _File(path, stream.read(_LARGEST), saved)
            return
        archive = zipfile.ZipFile(stream if depth > 1 else io.BytesIO(stream.read(_LARGEST)))
    except Exception:  # zipfile passes on whatever its decompressors raise
        yield _File(path, fault="is damaged")
        return
    members = {_name_of(info): info for info in archive.infolist()}
    inner = [it for it in members if it[-1:] != "/" and not pattern("not_handed_in").search(it)]
    if not inner:
        yield _File(path, fault="is empty")
    for name in sorted(inner):
        try:
            member = archive.open(members[name])
        except Exception:
            yield _File(f"{path}/{name}", fault="is damaged, or has a password")
            continue
        saved = "{}-{:02}-{:02} {:02}:{:02}:{:02}".format(*members[name].date_time)
        yield from _unpacked(f"{path}/{name}", member, saved, depth - 1)


def _name_of(info: zipfile.ZipInfo) -> str:
    """Return a member's path. macOS writes it in UTF-8, and does not say so."""
    name = info.filename.replace("\\", "/")
    if info.flag_bits & _UTF8_NAME or not is_unicode(name.encode("cp437", "replace")):
        return name
    return name.encode("cp437", "replace").decode(errors="replace")


def is_our_page(data: bytes) -> bool:
    return b"<title>Class report" in data[:300]


def is_unicode(data: bytes) -> bool:
    """Tell whether the bytes are UTF-8 or marked as UTF-16. Any other encoding is a guess."""
    return data[:2] in (b"\xff\xfe", b"\xfe\xff") or data.decode(errors="ignore").encode() == data


def _text_of(file: _File) -> str:
    """Return a file's text without its markup. Raises BadInput if it has none."""
    kind = mimetypes.guess_type(file.path)[0] or ""
    if kind.startswith("image/") or kind == "application/pdf":
        what = "a picture" if kind.startswith("image/") else "a PDF"
        raise BadInput(f"{file.path} is {what}, and only text can be read.", _AGAIN)
    if file.suffix == ".eml":
        parts = email.message_from_bytes(file.data).walk()
        payloads = (part.get_payload(decode=True) for part in parts)
        texts = (each.decode(errors="replace") for each in payloads if isinstance(each, bytes))
        return "\n".join(map(_without_html, texts))
    if file.suffix in _DOCUMENTS:
        return "\n".join(found[0] for found in lines_in(_document_text(file)))
    text = re.sub(r"\r\n?", "\n", decoded(file.data, file.path))
    if "quoted-printable" in text:  # a mail's source, in which "=" ends each wrapped line
        text = text.replace("=\n", "")
    return _without_html(text)


def _document_text(file: _File) -> str:
    if file.suffix == ".ipynb":  # not parsed, so that a damaged one still gives its line
        return decoded(file.data, file.path, _LARGEST).replace("\\n", "\n")
    part = "word/document.xml" if file.suffix == ".docx" else "content.xml"
    try:
        with zipfile.ZipFile(io.BytesIO(file.data)).open(part) as xml:
            return re.sub(r"<[^<>]*>", "", xml.read(LIMIT).decode(errors="replace"))
    except Exception:
        raise BadInput(f"{file.path} is damaged.", _AGAIN) from None


def _without_html(text: str) -> str:
    """Remove the tags in which Moodle and Canvas keep what was typed into a text box."""
    if not _HTML.match(text):
        return text
    text = re.sub(r"(?i)<(br|/p|/div|/pre|/h\d|/li|/tr|/title)\b[^<>]*>", "\n", text)
    text = re.sub(r"(?i)</t[dh]>", "\t", text)
    return html.unescape(re.sub(r"<[^<>]*>", "", text)).replace("\xa0", " ")


def _read(file: _File) -> list[HandIn | Problem]:
    """Return a file's hand-ins and remarks. An earlier report has none."""
    blank = HandIn(file.path, copy=names.copy_number(file.path), saved=file.saved)
    if upload := names.uploader(file.path):
        blank = replace(blank, wrapping="upload", sender=upload[0], accounts={"upload": upload[1]})
    if file.fault or not file.data.strip():
        return [_unreadable(blank, f"{file.path} {file.fault or 'is empty'}.", bool(file.fault))]
    try:
        if file.suffix in (".xlsx", ".xlsm"):
            return _in_workbook(file, blank)
        text = _text_of(file)
    except BadInput as error:
        return [replace(blank, content=error.problem)]
    if is_our_page(file.data):
        return []
    if file.suffix in (*_DOCUMENTS, ".json") or text.lstrip().startswith("{"):
        return list(_in_text(text, blank))
    rows = tables.csv_rows(text)
    if tables.report_header(rows) is not None:
        return []
    is_list = pattern("class_list").search(file.path) and _in_text(text, blank)[0].kind == "other"
    table = tables.table_in(rows, file.suffix in (".csv", ".tsv") or bool(is_list))
    found = _in_table(table, blank) or _in_chat(text, blank)
    if len(found) > 1 and file.suffix != ".eml" and not is_unicode(file.data):
        guess = f"{file.path} is not saved as UTF-8, so the letters in its names are a guess."
        found.append(remark(f"{guess} If they are wrong, save it again. {SAVE_AS_UTF8}", "warning"))
    return found


def _unreadable(blank: HandIn, summary: str, is_damaged: bool = False) -> HandIn:
    problem = Problem("bad-input", summary, _AGAIN)
    return replace(blank, content=problem, kind="snapshot" if is_damaged else "other")


def _in_text(text: str, blank: HandIn) -> list[HandIn]:
    """Return each line in one sender's text, else its snapshot, else what it shows of a machine."""
    from gpuwizard.diagnosis.paste import parse_paste
    from gpuwizard.diagnosis.privacy import shareable

    if lines := lines_or_stump(text):
        return [_in_line(found, blank) for found in lines]
    start = SNAPSHOT_JSON.search(text)  # perhaps beneath a title or a shell's prompt
    if start or text.lstrip().startswith("{"):
        document = text[start.start() : text.rfind("}") + 1 or None] if start else text
        try:
            return [_signed(blank, parse_snapshot(document, blank.source))]
        except BadInput as error:
            return [replace(blank, content=error.problem, kind="snapshot")]
    with suppress(BadInput):
        pasted = parse_paste(text)
        is_output = pasted.error and re.search(r"Error|Warning|False|\n", text.strip())
        is_the_lab = "gpu-lab/pretend.json" in text  # whose machines are made up
        if (is_output or replace(pasted, error=None) != Snapshot()) and not is_the_lab:
            return [replace(blank, content=shareable(pasted), kind="paste")]
    if blank.path.lower().endswith(_DOCUMENTS):
        return [_unreadable(blank, f"No hand-in line was found in {blank.source}.")]
    return [_unreadable(blank, f"{blank.source} says nothing about a machine or its torch.")]


def _in_line(found: re.Match[str], blank: HandIn) -> HandIn:
    try:
        return _signed(blank, parse_line(found, blank.source))
    except BadInput as error:
        return replace(_signed(blank, signature_of(found)), content=error.problem)


def _signed(blank: HandIn, snapshot: Snapshot) -> HandIn:
    name, time = names.typed(snapshot.name or ""), snapshot.time or ""
    return replace(blank, content=snapshot, kind="snapshot", signed=name, made=time)


def _in_chat(text: str, blank: HandIn) -> list[HandIn | Problem]:
    """Give each line to its speaker, if the text is a chat. Otherwise all is one sender's."""
    lines, speakers, end = lines_in(text), [], 0
    for found in lines:
        speakers.append(names.speaker(text[end : found.start()]))
        end = found.end()
    several = len(set(filter(None, speakers))) > 1
    has_no_owner = any(speakers) and not names.in_file_name(blank.path.rpartition("/")[2])
    if blank.wrapping == "upload" or not (several or has_no_owner):
        hand_ins = _in_text(text, blank)
        count = len({repr(each.content) for each in hand_ins if not each.signed})
        doubt = (
            f"{blank.path} has {count} lines with no name or speaker, and counts as one student."
        )
        return [*hand_ins, remark(doubt, "warning")] if count > 2 else list(hand_ins)
    hand_ins = []
    for found, speaker in zip(lines, speakers):
        number = text.count("\n", 0, found.start()) + 1
        said = replace(blank, where=f"line {number}", wrapping="chat", sender=speaker)
        hand_ins.append(_in_line(found, said))
    return [*hand_ins, remark(f"{blank.path} is a chat: only its hand-in lines were read.")]


def _in_workbook(file: _File, blank: HandIn) -> list[HandIn | Problem]:
    sheets, found = tables.workbook_sheets(file.data, file.path), []
    for title, rows in sheets.items():
        sheet = replace(blank, where=f"(sheet {title})") if len(sheets) > 1 else blank
        if tables.report_header(rows) is None:
            text = "\n".join(map("\t".join, rows))
            found += _in_table(tables.table_in(rows, True), sheet) or _in_chat(text, sheet)
    return found if sheets else [_unreadable(blank, f"{file.path} is empty.")]


def _in_table(table: tables.Table | None, blank: HandIn) -> list[HandIn | Problem]:
    """Return each row's hand-ins, or nothing if the table is no class's."""
    if not table or blank.wrapping == "upload":
        return []
    rows = [[_without_html(cell).strip() for cell in row] for row in table.body.values()]
    answers = [_answering(cells, table, blank) for cells in rows]
    asking = set().union(*answers) or set(table.asking)
    if not any(answers) and "/" in blank.path and not pattern("class_list").search(blank.path):
        return []  # in a student's folder, a table is that student's data
    is_worksheet = any("upload" in _accounts(cells, table) for cells in rows)
    blank = replace(blank, wrapping="class list" if is_worksheet or not asking else "row")
    times, order = tables.read_times([[cells[column] for column in table.times] for cells in rows])
    found: list[HandIn | Problem] = []
    for number, cells, answering, sent in zip(table.body, rows, answers, times):
        row = replace(blank, where=f"{blank.where} row {number}".strip(), sent=sent)
        row = replace(row, sender=_sender(cells, table), accounts=_accounts(cells, table))
        found += _in_row(cells, answering, asking, row)
    used = _columns_used(table, asking, has_times=any(times))
    return [*found, remark(f"{blank.source} gave {used}{order}.")]


def _sender(cells: list[str], table: tables.Table) -> str:
    for columns in table.names:
        if name := names.typed(" ".join(cells[column] for column in columns)):
            return name
    return ""


def _in_row(
    cells: list[str], answering: list[int], asking: set[int], row: HandIn
) -> Sequence[HandIn | Problem]:
    """`answering` are the columns in which this row shows a machine, and `asking` any row."""
    answer = "\n".join(cells[column] for column in answering or asking).strip("-\n")
    is_footer = pattern("footer").search(next(filter(None, cells), "")) and not answering
    if is_footer or not (row.sender or row.accounts or answer):
        return [remark(f"{row.source} is no student's row, and was not counted.")]
    return _in_text(answer, row) if answer else [row]


def _columns_used(table: tables.Table, asking: set[int], has_times: bool) -> str:
    naming = {column for name in table.names for column in name} or table.accounts
    used = {"names": naming, "answers": asking, "times": table.times if has_times else []}
    parts = (f"{what} from {table.quoted(n)}" if n else f"no {what}" for what, n in used.items())
    return ", ".join(parts)


def _answering(cells: list[str], table: tables.Table, blank: HandIn) -> list[int]:
    """Find the columns in which a row shows a machine. Pastes in several columns add up."""
    with_snapshot = [column for column, cell in enumerate(cells) if holds_snapshot(cell)]
    filled = (column for column in table.free if cells[column])
    return with_snapshot or [n for n in filled if _in_text(cells[n], blank)[0].kind != "other"]


def _accounts(cells: list[str], table: tables.Table) -> dict[str, str]:
    """Return a row's address and numbers, by their kind."""
    accounts: dict[str, str] = {}
    for column in table.accounts:
        title, cell = table.titles[column].casefold(), names.typed(cells[column]).casefold()
        kind = "address" if "@" in cell else "upload" if _PARTICIPANT.match(cell) else title
        if cell:
            accounts.setdefault(kind, _PARTICIPANT.sub("", cell))
    return accounts

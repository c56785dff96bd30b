"""The class report: who is ready, what holds up the rest, and a message for each fix."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from html import escape
from pathlib import Path
from string import Template
from typing import get_args
from urllib.parse import quote

from gpuwizard.classroom.hand_ins import is_our_page
from gpuwizard.classroom.readiness import Readiness, Status, readiness_of
from gpuwizard.classroom.report_csv import cells_of, is_our_table, write_table
from gpuwizard.classroom.students import Student, read_class
from gpuwizard.classroom.template import as_line, course_policy
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import NextStep, Remedy, Request
from gpuwizard.model.snapshot_text import ANY_NAME
from gpuwizard.system.addresses import anonymous
from gpuwizard.system.files import write_whole

_TITLES = {"no hand-in": "Hand in", "install": "Install the torch that fits, and test it"}


@dataclass(frozen=True)
class Message:
    title: str
    text: str
    students: list[Student]


@dataclass(frozen=True)
class Report:
    results: dict[Student, Readiness]
    asked: str  # what the course asks for, and in which file
    to_check: list[str]
    how_read: list[str]
    messages: list[Message]
    page: Path
    table: Path | None  # None if an earlier one had to be left as it is

    @property
    def headline(self) -> str:
        ready = [each for each in self.results.values() if each.status == "ready"]
        return f"{len(ready)} of {len(self.results)} ready"

    @property
    def summary(self) -> str:
        lines = [f"{self.headline}. {self.asked}", *(f"! {each}" for each in self.to_check)]
        for message in self.messages:
            names = [student.name for student in message.students]
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            lines.append(f"{len(names):>4}  {message.title}: {', '.join(names[:5])}{more}")
        written = " and ".join(str(path) for path in (self.page, self.table) if path)
        return "\n".join([*lines, *self.how_read, f"Wrote {written}."])


def write_report(
    hand_ins: str | Path, out: Path | None = None, request: Request | None = None
) -> Report:
    """Sum up a folder or one export. `out` names the page, the CSV or a folder for both."""
    path = Path(hand_ins).expanduser()
    if not path.exists():
        raise BadInput(f"There is no {path}.", "Give the folder that holds the hand-ins.")
    folder = path if path.is_dir() else path.parent
    page, table = _places(Path(out or folder).expanduser())
    found = read_class(path)
    if not (found.students or found.strays):
        fix = "Put there what `gpuwizard snapshot --line --name NAME` prints for each student."
        raise BadInput(f"There is no hand-in in {path}.", fix)
    course, asked = _course(request or Request(), folder.resolve())
    results = {student: readiness_of(student.latest, course) for student in found.students}
    to_check = []
    for hand_in, why in found.strays:
        problem = readiness_of(hand_in, course).problem
        shows = _about_them(problem.summary) if problem else "It is ready."
        to_check.append(f"Not counted: {hand_in.source}. {why} {shows if hand_in.content else ''}")
    to_check += [each.summary for each in found.remarks if each.severity == "warning"]
    to_check = list(dict.fromkeys(to_check))  # a notebook holds its line twice
    how_read = [each.summary for each in found.remarks if each.severity == "note"]
    report = Report(results, asked, to_check, how_read, _messages(results, course), page, table)
    try:
        to_check += write_table(table, {each: cells_of(each, results[each]) for each in results})
    except BadInput as error:
        said = f"{error.problem.summary} {error.problem.fix}"
        report = replace(report, table=None, to_check=[said, *to_check])
    write_whole(page, _page(report, _short(path.resolve())))
    return report


def _places(out: Path) -> tuple[Path, Path]:
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm", ".csv"):
        out /= "report.html"
    page = out.with_suffix(".html") if out.suffix.lower() == ".csv" else out
    table = out.with_suffix(".csv")
    for path, is_ours in ((page, is_our_page), (table, is_our_table)):
        if path.exists() and not is_ours(path.read_bytes()):
            summary = f"{path} is not an earlier report, so it was not overwritten."
            raise BadInput(summary, "Rename it, or name another file with --out.")
    return page, table


def _course(asked: Request, folder: Path) -> tuple[Request, str]:
    """Return what every student's machine is held to, and the same in words."""
    request, files = course_policy(asked, folder)
    index = request.index if "://" in (request.index or "") else None  # a folder is not theirs
    course = replace(asked, torch=request.torch, companions=request.companions)
    course = replace(course, require_gpu=request.require_gpu, index=index and anonymous(index))
    release = [f"torch{course.torch.spec}"] if course.torch else []
    listed = ", ".join([*release, *course.companions, *["a GPU"] * course.require_gpu])
    wanted = f"Asked for: {listed}." if listed else "Any release of torch that runs counts."
    policies = {_short(Path(origin.rpartition(" line ")[0])) for origin in files.origins.values()}
    return course, f"{wanted} Policy file: {' and '.join(sorted(policies)) or 'none'}."


def _short(path: Path) -> str:
    """Return enough of a path to know it by, since the page may be passed on."""
    folder = "" if path.parent == Path.home() else path.parent.name
    return Path(folder, path.name).as_posix().encode(errors="replace").decode()


def _messages(results: dict[Student, Readiness], course: Request) -> list[Message]:
    """Return one message for each fix, the largest group first."""
    groups = defaultdict(list)
    for student, readiness in results.items():
        if readiness.status != "ready":
            groups[_fix(readiness, course)].append(student)
    _, *parts = re.split(r"(?m)^# (.*)\n", _data("messages.txt"))
    texts = dict(zip(parts[::2], map(str.rstrip, parts[1::2])))
    asking = as_line(["--name", ANY_NAME, *Request(companions=course.companions).words()])
    messages = []
    for (kind, fix, step), students in sorted(groups.items(), key=lambda group: -len(group[1])):
        problems = list(filter(None, (results[student].problem for student in students)))
        if len({results[student].step for student in students}) == 1:  # it can name the build
            step = results[students[0]].step or step
        is_same = len({each.summary for each in problems}) == 1
        text = Template(texts[kind]).substitute(
            fix=f"{problems[0].summary} {fix}" if is_same else fix,
            magic=f"{step.magic} {as_line(step.options)}",
            command=as_line(step.command_line),
            hand_in=f"gpuwizard snapshot --line {asking}",
            driver=texts["driver"] * any(each.code == "driver-too-old" for each in problems),
        )
        title = _TITLES.get(kind) or _about_them(problems[0].summary).rstrip(".")
        messages.append(Message(title, text, students))
    return messages


def _fix(readiness: Readiness, course: Request) -> tuple[str, str, NextStep]:
    """Return the kind of message, its own words, and a step that lets the machine pick a build."""
    problem = readiness.problem
    if not problem or not (problem.remedy or readiness.status == "not ready"):
        return "no hand-in", "", NextStep.of(Remedy(), course)
    step = NextStep.of(replace(problem.remedy or Remedy(), torch=None, variant=None), course)
    if problem.remedy and step.command == "install":
        return "install", "", step
    kind = "no fix" if problem.code == "unserved" else "other"
    return kind, "\n    ".join(filter(None, [problem.fix, problem.command])), step


def _page(report: Report, course: str) -> str:
    counted = Counter(each.status for each in report.results.values())
    counts = [(status, counted[status]) for status in get_args(Status) if counted[status]]
    how_read = report.how_read.copy()
    for student in report.results:
        counting = student.latest.source
        if others := sorted({it.source for it in student.hand_ins if it.content} - {counting}):
            how_read.append(f"{student.name}: {counting} counts, and not {' or '.join(others)}.")
    return Template(_data("report.html")).substitute(
        title=escape(f"Class report: {course}"),
        date=f"{datetime.now():%d %B %Y, %H:%M}".lstrip("0"),
        headline=report.headline,
        bar="".join(_mark(status, f' style="flex:{count}"') for status, count in counts),
        key=" ".join(f"<span>{_mark(status)}{count} {status}</span>" for status, count in counts),
        asked=escape(report.asked),
        hide_checks="" if report.to_check else "hidden",
        to_check="".join(f"<li>{_prose(line)}</li>" for line in report.to_check),
        hide_messages="" if report.messages else "hidden",
        messages="".join(map(_message, report.messages)),
        rows="\n".join(_row(student, each) for student, each in report.results.items()),
        how_read="".join(f"<li>{_prose(line)}</li>" for line in how_read),
    )


def _message(message: Message) -> str:
    addresses = {each.name: each.accounts.get("address") for each in message.students}
    to = ", ".join(filter(None, addresses.values()))
    parts = [f"<h3>{_prose(message.title)} <small>to {len(addresses)}</small></h3>"]
    if to:
        link = f'<a href="mailto:?bcc={quote(to)}&amp;body={quote(message.text)}">Write to</a>'
        parts.append(f'<p>{link} <span class="addresses">{escape(to)}</span></p>')
    if others := ", ".join(name for name, address in addresses.items() if not address):
        parts.append(f"<p>{'With no address' if to else 'For'}: {escape(others)}</p>")
    return f'<div class="message">{"".join(parts)}<pre>{escape(message.text)}</pre></div>'


def _row(student: Student, readiness: Readiness) -> str:
    cells = cells_of(student, readiness)
    status = _mark(readiness.status) + readiness.status
    if readiness.status == "ready":
        status += (
            " <small>✓ tested</small>"
            if readiness.test == "passed"
            else " <small>not tested</small>"
        )
    why = _about_them(cells["problem"])
    gpu = re.sub(r" \(capability.*?\)", "", cells["gpu"])
    gpu = ", ".join(filter(None, [gpu, cells["driver"].partition(",")[0]]))
    texts = [status, _prose(why), escape(gpu), escape(cells["torch"].partition(" ")[2])]
    name = f'<th scope="row">{escape(student.name)} <small>{cells["resubmitted"]}</small></th>'
    return f"<tr>{name}{''.join(f'<td>{text}</td>' for text in texts)}</tr>"


def _mark(status: str, style: str = "") -> str:
    return f'<i class="{status.replace(" ", "-")}"{style}></i>'


def _data(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _about_them(text: str) -> str:
    """A finding speaks to the machine's owner, and a report speaks of them."""
    return re.sub(r"\byour(?=s?\b)", "their", re.sub(r"\bYour(?=s?\b)", "Their", text))

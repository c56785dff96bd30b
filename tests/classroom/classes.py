"""A class's hand-ins, and what the report says of them."""

import csv
import io
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwizard.classroom.report import write_report
from gpuwizard.model.snapshot import LastResult
from gpuwizard.model.snapshot_text import one_line, parse_snapshot
from tests.machines import snapshot_file

T4, CLASS = ("Tesla T4", "7.5"), Path("class")
GOOD, BAD = "2.5.1+cu124", "2.5.1+cpu"
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture
def class_folder():
    CLASS.mkdir()


def hand_in(name, torch, *cards, driver="550.54", **more):
    installed = torch and {"packages": {"torch": torch}}
    return Path(
        snapshot_file(*cards, name=f"class/{name}.json", installed=installed, driver=driver, **more)
    )


def json_for(torch, card=T4):
    path = hand_in("for-a-moment", torch, card)
    text = path.read_text()
    path.unlink()
    return text


def line_for(torch, name=None, hour=9, passed=None, card=T4):
    """With no `name`, a line as the releases before 0.2 made it."""
    snapshot = parse_snapshot(json_for(torch, card), "")
    time = name and f"2026-01-05T{hour:02}:00:00+00:00"
    smoke = None if passed is None else LastResult(passed, "cuda", "A sum was wrong.", time)
    return one_line(replace(snapshot, name=name, time=time, smoke=smoke))


def as_csv(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue().encode()


def as_zip(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def put(files):
    for name, content in files.items():
        (CLASS / name).parent.mkdir(parents=True, exist_ok=True)
        (CLASS / name).write_bytes(content.encode() if isinstance(content, str) else content)


def to_check():
    return "\n".join(write_report(CLASS).to_check)


def rows(**more):
    with write_report(CLASS, None, **more).table.open(encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def causes(**more):
    return {name: row["cause"] or row["status"] for name, row in rows(**more).items()}

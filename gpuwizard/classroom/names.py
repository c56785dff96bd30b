"""People's names: where they stand in a path or a chat, and when two are the same.

Moodle        Ada Lovelace_123_assignsubmission_file_/snapshot.json, or with no folder
Canvas        lovelaceada_LATE_123_4567_snapshot-1.json, and lovelaceada_123_text.html
Google Forms  snapshot - Ada Lovelace.json
a browser     ada (1).json
"""

from __future__ import annotations

import difflib
import re
import unicodedata
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpuwizard.model.snapshot_text import holds_snapshot
from gpuwizard.system.files import read_data

_MOODLE = re.compile(r"(?:^|/)([^/]+?)_(\d+)_assignsubmission_")
_CANVAS = re.compile(
    r"(?:^|/)([^\W\dA-Z]+?)(?:_LATE|_late)?_(\d{3,})_(?:\d{3,}_|question_\d+_|(?:text|link)\.html$)"
)
_COPY = re.compile(r" ?\((\d{1,3})\)(?=[./]| - |$)")
_STAMP = re.compile(r"(?i)\[[^\]]*\d[^\]]*\]|\d+[-/.]\d+[-/.]\d+T?|\d+:\d\d(:\d\d)?( ?[ap]m\b)?")
_PLAIN = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def word_lists() -> dict[str, Any]:
    return read_data(Path(__file__).with_name("words.toml"))


@lru_cache(maxsize=None)
def pattern(kind: str) -> re.Pattern[str]:
    """Return one of the lists in words.toml, or one of its roles, as a regular expression."""
    lists = word_lists()
    return re.compile("|".join(lists.get(kind) or lists["roles"][kind]), re.IGNORECASE)


def is_attempt(name: str) -> bool:
    return bool(pattern("attempt").search(name.replace("_", " ")))


def typed(text: str) -> str:
    """Return a name as it was typed, or "" if it names nobody."""
    name = " ".join(text.split())
    if pattern("nobody").search(name) or holds_snapshot(name):
        return ""
    return unicodedata.normalize("NFC", name[:200])


def uploader(path: str) -> tuple[str, str] | None:
    """Return the name and the number that Moodle or Canvas gave a student's upload."""
    found = _MOODLE.search(path) or _CANVAS.search(path)
    return (typed(found[1]), found[2]) if found else None


def copy_number(path: str) -> int:
    return max(map(int, _COPY.findall(path)), default=0)


def in_file_name(file_name: str) -> str:
    """Return the name in that of a file or a folder, or "" for one such as snapshot.json."""
    stem = _COPY.sub("", pattern("suffix").sub("", unicodedata.normalize("NFC", file_name)))
    rest = pattern("label").sub("", stem).strip(" -_.")
    if rest == stem.strip(" -_."):
        return "" if stem.lower() == "machine" else stem
    return rest if re.search(r"[^\W\d_]|\d{5}", rest) else ""


def speaker(before: str) -> str:
    """Return who wrote the line that follows `before`, as in "[10:32] Ada: here it is"."""
    *above, last = before.split("\n")
    if above and not last.strip() and _STAMP.search(above[-1]):  # as in Zoom, Slack and Discord
        last = re.sub(r"\bFrom (.+?) +[Tt]o .*|\b(Today|Yesterday) at\b", r"\1", above[-1]) + ":"
    head = re.match(r"(.*?)(:|>|$(?<=[,;|\t]))", _STAMP.sub("", last).lstrip("> ").rstrip(" \"'`"))
    cells = (cell.strip(" \"'`*<>=-–—") for cell in re.split(r"[,;|\t]", head[1] if head else ""))
    name = typed(", ".join(filter(None, cells)))
    is_name = len(name.split()) < 6 and in_file_name(name) and not is_attempt(name)
    return name if is_name else ""


@lru_cache(maxsize=None)
def words(name: str) -> tuple[str, ...]:
    """Return a name's words in small letters: "Lovelace, Ada" gives what ada_lovelace gives."""
    last, _, first = unicodedata.normalize("NFKC", name).casefold().partition(",")
    return tuple(re.findall(r"[^\s_.,()-]+", re.sub("['’]", "", f"{first} {last}"))) or (name,)


@lru_cache(maxsize=None)
def plain(name: str) -> tuple[str, ...]:
    """Return its words without accents."""
    apart = (unicodedata.normalize("NFD", word).translate(_PLAIN) for word in words(name))
    return tuple(re.sub(r"[\u0300-\u036f]", "", word) for word in apart)


@lru_cache(maxsize=None)
def _run_together(name: str) -> frozenset[str]:
    """Return it as one word, beginning at each of its words. Müller is also spelled Mueller."""
    parts = [re.sub(r"(?<=[aou])e", "", word) for word in plain(name)]
    return frozenset("".join(parts[n:] + parts[:n]) for n in range(len(parts)))


def is_reordered(name: str, other: str) -> bool:
    return not _run_together(name).isdisjoint(_run_together(other))


def is_part(name: str, other: str) -> bool:
    """Tell whether `name` is `other` with words left out or, if that is a full name, added."""
    given, known = set(plain(name)), set(plain(other))
    return given <= known or (len(known) > 1 and known <= given)


def is_alike(name: str, other: str) -> bool:
    """Tell whether one person may have typed both: in short, in another order or with a slip."""
    is_slip = difflib.SequenceMatcher(None, name.casefold(), other.casefold()).ratio() > 0.85
    if is_slip and re.findall(r"\d+", name) == re.findall(r"\d+", other):
        return True
    return is_reordered(name, other) or is_part(name, other) or is_part(other, name)

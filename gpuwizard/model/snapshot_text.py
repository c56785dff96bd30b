"""A snapshot as people hand it on: as JSON, or as one line for a form or a chat.

In the line, Base32 has nothing that Markdown, quoting or a change of case would alter, the closing
word lets a wrapped line be joined again, and zlib's checksum shows any other damage.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, Callable, TypeVar, cast

from packaging.utils import canonicalize_name

from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.codes import Code
from gpuwizard.model.judgement import BEST_FIRST, Judgement, Verdict
from gpuwizard.model.problem import BadInput, Problem, Severity
from gpuwizard.model.snapshot import FORMAT, Evidence, Gpu, Installed, LastResult, Machine, Snapshot
from gpuwizard.model.versions import Version, is_too_long

_GAP = r"\s>\u00a0\u00ad\u200b"  # what wrapping and quoting put into a line
LINE = re.compile(rf"(?ai)gpuw1-(?:([a-z2-7{_GAP}]*)-[{_GAP}]*e[{_GAP}]*n[{_GAP}]*d)?")
SNAPSHOT_JSON = re.compile(r'(?i)\{\s*"(format|machine|installed|error|evidence)"')
# What tells a line from a mention of one, as in "paste all from gpuw1- to -end".
_CODED = re.compile(r"(?i)gpuw1-([a-z2-7]{12}|([\s>\u00ad\u200b]*[a-z2-7]{30})|\w+[\s>]+\w{30})")
_SIGNATURE = re.compile(rb'\{"format":1,"name":"([^"\\]|\\.)*"(,"time":"[^"]*")?')
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*"
_SPELLINGS = {"darwin": "macos", "win32": "windows", "amd64": "x86_64"}
_WORDS = (
    "distribution",
    "driver_fault",
    "platform",
    "vendor",
    "manager",
    "torch_variant",
    "device",
)
_EXAMPLES = {"os_version": "14.5", "python": "3.11", "glibc": "2.35", "driver": "550.54.15"}
T = TypeVar("T")
LIMIT = 5_000_000
ANY_NAME = "YOUR NAME"  # stands for the name in a command that we give to many


def checked_name(typed: str) -> str:
    """Return a student's name on one line. The words that stand for one are refused."""
    name = " ".join(typed.split())
    if name.upper() == ANY_NAME:
        raise BadInput(f'"{name}" is not a name.', "Type your own name in place of these words.")
    return name


def one_line(snapshot: Snapshot) -> str:
    """Of the GPU packages it carries only those that do not run, so that it stays short."""
    if judged := snapshot.installed.gpu_packages:
        troubled = (package for package in judged if not package.is_fine)
        snapshot = snapshot.with_gpu_packages(replace(p, reasons=p.reasons[:1]) for p in troubled)
    packed = zlib.compress(json.dumps(snapshot.to_json(), separators=(",", ":")).encode(), 9)
    return f"gpuw1-{base64.b32encode(packed).decode().rstrip('=').lower()}-end"


def lines_in(text: str) -> list[re.Match[str]]:
    """Find every line, whole or not."""
    return [found for found in LINE.finditer(text) if _CODED.match(text, found.start())]


def lines_or_stump(text: str) -> list[re.Match[str]]:
    """Also find a text that is all one line, cut so short that it looks like a mention."""
    stump = LINE.match(text.strip())
    return lines_in(text) or ([stump] if stump else [])


def holds_snapshot(text: str) -> bool:
    """Tell whether the text holds one as a line or as JSON, whole or not."""
    return bool(lines_in(text) or SNAPSHOT_JSON.search(text))


def parse_line(found: re.Match[str], source: str) -> Snapshot:
    """Read what `LINE` matched. `source` names it in errors."""
    letters = re.sub(r"\W", "", found[1] or "")
    unpacker = zlib.decompressobj()
    try:
        packed = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
        text = unpacker.decompress(packed, LIMIT).decode()
    except (ValueError, zlib.error):
        text = ""
    if not (text and unpacker.eof):
        raise BadInput(
            f"The line in {source} was cut short or changed.",
            "Copy all that `gpuwizard snapshot --line` prints, from gpuw1- to -end.",
        )
    return parse_snapshot(text, source)


def signature_of(found: re.Match[str]) -> Snapshot:
    """Return the name and the time at the start of a line that was cut short, if they are left."""
    beginning = found.string[found.start() + len("gpuw1-") : found.start() + 500]
    letters = re.split(r"[^a-z2-7]", beginning.lower())[0]
    with suppress(ValueError, zlib.error, BadInput):
        packed = base64.b32decode(letters[: len(letters) // 8 * 8], casefold=True)
        if signature := _SIGNATURE.match(zlib.decompressobj().decompress(packed)):
            return parse_snapshot(signature[0].decode() + ',"machine":{}}', "")
    return Snapshot()


def parse_snapshot(text: str, source: str) -> Snapshot:
    """Read a snapshot's JSON. `source` names it in errors."""
    try:
        data = json.loads(text, parse_float=str)  # so that 3.10 stays 3.10
        # JSON can spell half of a character, which nothing could print or store.
        data = json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{source} is not a snapshot, because it is not JSON: {error}.",
            "Make one with `gpuwizard snapshot > machine.json`.",
        ) from None
    fields = Fields(data, source)
    if fields.number("format") not in (None, FORMAT):
        raise BadInput(
            f"{source} has snapshot format {fields.number('format')}; this gpuwizard reads "
            f"format {FORMAT}.",
            "Update gpuwizard, or make the snapshot again with this one.",
        )
    if not fields.data.keys() & {"machine", "installed", "error"}:
        raise fields.wrong("", 'an object with the key "machine"')
    return Snapshot(
        _machine(fields.child("machine")),
        _installed(fields.child("installed")),
        fields.text("error"),
        _evidence(fields.child("evidence")),
        fields.text("name"),
        fields.text("time", _TIME, 'a time such as "2026-01-31T09:00:00+00:00"'),
        _last_result(fields.child("smoke")),
    )


def _machine(fields: Fields) -> Machine:
    system = fields.word("os", "linux|windows|macos|darwin|win32", "linux, windows or macos")
    arch, gpus = fields.word("arch"), fields.children("gpus")
    return fields.read(
        Machine,
        os=system and _SPELLINGS.get(system, system),
        arch=arch and _SPELLINGS.get(arch, arch),
        gpus=None if gpus is None else tuple(map(_gpu, gpus)),
    )


def _gpu(fields: Fields) -> Gpu:
    pattern = r"\d{1,3}(\.\d{1,2})?|gfx[\w:+-]+"
    target = fields.word("capability", pattern, 'like "8.6" or "gfx1100"')
    return fields.read(Gpu, capability=None).with_target(target)


def _installed(fields: Fields) -> Installed:
    packages, judged = fields.mapping("packages"), fields.children("gpu_packages")
    return fields.read(
        Installed,
        packages=packages and {canonicalize_name(name): v for name, v in packages.items()},
        imported_torch=Version.parse(fields.text("imported_torch")),
        previous_torch=Version.parse(fields.text("previous_torch")),
        gpu_packages=None if judged is None else tuple(map(_judgement, judged)),
    )


def _judgement(fields: Fields) -> Judgement:
    name = fields.word("name", r"[a-z0-9][\w.-]{0,199}", "a package's name")
    if not name:
        raise fields.wrong("name", "a package's name")
    verdict = fields.word("verdict", "|".join(BEST_FIRST), "runs, limited, fails or unknown")
    reasons = tuple(_reason(each, name) for each in fields.children("reasons") or ())
    return Judgement(name, fields.text("version"), cast("Verdict | None", verdict), reasons)


def _reason(fields: Fields, package: str) -> Problem:
    severity = fields.word("severity", "error|warning|note", "error, warning or note")
    return Problem(
        cast(Code, fields.word("code") or "unknown"),
        fields.text("summary") or "",
        fields.text("fix") or "",
        cast(Severity, severity or "warning"),
        fields.texts("evidence") or (),
        package=package,
    )


def _last_result(fields: Fields) -> LastResult | None:
    ok = fields.flag("ok")
    if ok is None:
        return None
    device, summary, time = (fields.text(key) or "" for key in ("device", "summary", "time"))
    return LastResult(ok, device, summary, time)


def _evidence(fields: Fields) -> Evidence:
    busy = filter(str.isdecimal, fields.texts("busy_cards") or ())
    failed = fields.strings("companion_errors")
    return fields.read(
        Evidence,
        companion_errors={name: said for name, said in failed.items() if name in COMPANIONS},
        busy_cards=tuple(map(int, busy)) or None,
    )


class Fields:
    """Typed access to a JSON object, with errors that name the key.

    Absent and null both read as None. Numbers pass as text, since people type `7.5`.
    """

    def __init__(self, data: object, source: str, path: str = "") -> None:
        self.source, self.path = source, path
        if not isinstance(data, dict):
            raise self.wrong("", "an object in braces")
        self.data: dict[str, Any] = {str(key).lower(): value for key, value in data.items()}

    def read(self, kind: type[T], **given: Any) -> T:
        """Make a `kind`. Each plain field that is not `given` is read from the key of its name."""
        readers: dict[str, Callable[[str], object]] = {
            "bool | None": self.flag,
            "int | None": self.number,
            "str | None": self.text,
            "Version | None": self.version,
            "tuple[str, ...] | None": self.texts,
            "Mapping[str, str]": self.strings,
        }
        for key, annotation in kind.__annotations__.items():
            if key not in given and annotation in readers:
                given[key] = self.word(key) if key in _WORDS else readers[annotation](key)
        return kind(**given)

    def wrong(self, key: str, expected: str) -> BadInput:
        where = f"{self.path}{key}".rstrip(".") or "the whole text"
        return BadInput(
            f"{self.source} is not a valid snapshot: {where} should be {expected}.",
            "Correct it, or make a new one with `gpuwizard snapshot`.",
        )

    def _get(self, key: str, kind: type | tuple[type, ...], expected: str) -> Any:
        value = self.data.get(key)
        if isinstance(value, (list, dict)) and is_too_long(str(value)):
            raise self.wrong(key, "free of numbers with a hundred digits")
        if value is None or isinstance(value, kind):
            return value
        raise self.wrong(key, expected)

    def text(self, key: str, pattern: str = ".*", expected: str = "text") -> str | None:
        value = self._get(key, (str, int), expected)
        text = "" if value is None else str(value).strip()
        if text and not re.fullmatch(pattern, text, re.DOTALL | re.IGNORECASE):
            raise self.wrong(key, expected)
        return text or None

    def word(self, key: str, pattern: str = ".*", expected: str = "text") -> str | None:
        text = self.text(key, pattern, expected)
        return text and text.lower()

    def version(self, key: str) -> Version | None:
        expected = f'a version such as "{_EXAMPLES.get(key, "12.4")}"'
        return Version.parse(self.word(key, r"\d{1,9}(\.\d{1,9}){0,9}t?", expected))

    def number(self, key: str) -> int | None:
        text = self.text(key, r"\d{1,15}(\.\d+)?", "a number")
        return None if text is None else int(float(text))

    def flag(self, key: str) -> bool | None:
        value: bool | None = self._get(key, bool, "true or false")
        return value

    def texts(self, key: str) -> tuple[str, ...] | None:
        values = self._get(key, list, "a list")
        return None if values is None else tuple(map(str, values))

    def mapping(self, key: str) -> dict[str, str | None] | None:
        values = self._get(key, dict, "an object in braces")
        if values is None:
            return None
        return {name: None if value is None else str(value) for name, value in values.items()}

    def strings(self, key: str) -> dict[str, str]:
        return {name: text for name, text in (self.mapping(key) or {}).items() if text is not None}

    def child(self, key: str) -> Fields:
        value = self.data.get(key)
        return Fields({} if value is None else value, self.source, f"{self.path}{key}.")

    def children(self, key: str) -> list[Fields] | None:
        values = self._get(key, list, "a list")
        if values is None:
            return None
        return [Fields(v, self.source, f"{self.path}{key}[{n}].") for n, v in enumerate(values)]

"""The links on an index page, or the files in a folder."""

from __future__ import annotations

import contextlib
import io
import json
import re
import tarfile
import time
import zipfile
import zlib
from email.parser import HeaderParser
from html import unescape
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence
from urllib.parse import unquote, urljoin

from packaging.requirements import Requirement

from gpuwizard.model.problem import HIDDEN, redact, tokens_in_path
from gpuwizard.model.versions import Version
from gpuwizard.system import http
from gpuwizard.system.addresses import local_path, without_credentials
from gpuwizard.system.files import cache_folder, digest, write_whole
from gpuwizard.system.http import Session

LIMIT = 64_000_000
FRESH = 600.0  # seconds; PyTorch's own pages may be that old
FOREVER = float("inf")
_TOKEN = "{{token{}}}"
# html.parser would take as long over PyTorch's page as all the rest of a choice. The bounds keep
# these patterns quick on any text.
_QUOTED = "|".join(f"{quote}[^{quote}]{{0,4096}}{quote}" for quote in "\"'")
_TAG = re.compile(rf"""(?i)<(a|base)\s([^<>"']*(?:(?:{_QUOTED})[^<>"']*){{0,16}})>""")
_ATTRIBUTE = re.compile(r"""([\w-]+)\s*(?:=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+)))?""")
_UNREADABLE = (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class Link(NamedTuple):
    url: str
    sha256: str | None = None
    has_metadata: bool = False
    requires_python: str | None = None
    yanked: bool = False


class Unreachable(Exception):
    """Its text says why, in a few words."""


class Unlisted(Unreachable):
    """The source does not serve us, though it may serve the installer, which has more keys."""


def links(url: str, session: Session) -> list[Link] | None:
    """None if the source answers that there is no such page.

    Only a page that lists wheels is believed for a while. Any other answer may come from a proxy
    or a login page, so it is kept just for --offline, and never in place of a real page.
    """
    if path := local_path(url):
        return _local(path.absolute())
    cached = recall(url, FOREVER if session.offline else FRESH)
    if cached and (session.offline or _lists_wheels(cached["links"])):
        return None if cached["links"] is None else [Link(*link) for link in cached["links"]]
    found = _remote(url, session)
    if _lists_wheels(found) or not recall(url, FOREVER):
        remember(url, {"links": found})
    return found


def requirements_on_index(wanted: Requirement, index: str, session: Session) -> list[str]:
    """Return what the newest fitting release of a small package states that it needs.

    It may be a source archive, of which nothing is run. The list is empty if it cannot be read.
    """
    try:
        page = links(f"{index.rstrip('/')}/{wanted.name}/", session) or ()
        files = {_version_in(link.url): link.url for link in page if not link.yanked}
        newest = max(wanted.specifier.filter(filter(None, files)))
        lines = recall(files[newest], FOREVER)
        if lines is None:
            lines = _stated_requirements(files[newest], session)
            remember(files[newest], lines)
        return list(lines)
    except (Unreachable, *http.TRANSPORT_ERRORS, *_UNREADABLE):
        return []


def _version_in(url: str) -> Version | None:
    found = re.search(r"-(\d[^-/]*?)(\.tar\.gz|-[^/]*\.whl)$", unquote(url.partition("?")[0]))
    return Version.parse(found[1]) if found else None


def _stated_requirements(url: str, session: Session) -> list[str]:
    if path := local_path(url):
        data = path.read_bytes()
    elif session.offline:
        raise Unreachable("--offline is set")
    else:
        data = http.retried(lambda: _body(url, session))[0] or b""
    if url.partition("?")[0].endswith(".whl"):
        wheel = zipfile.ZipFile(io.BytesIO(data))
        member = wheel.open(min(n for n in wheel.namelist() if n.endswith("-info/METADATA")))
    else:
        archive = tarfile.open(fileobj=io.BytesIO(data))  # noqa: SIM115 (it is in memory)
        name = min((n for n in archive.getnames() if n.endswith("/PKG-INFO")), key=len)
        member = archive.extractfile(name) or io.BytesIO()
    metadata = HeaderParser().parsestr(member.read(LIMIT).decode(errors="replace"))
    return metadata.get_all("Requires-Dist", [])


def _lists_wheels(found: Sequence[Link] | None) -> bool:
    return any(url.partition("?")[0].endswith(".whl") for url, *_ in found or ())


def _local(path: Path) -> list[Link] | None:
    page = path / "index.html" if path.is_dir() else path
    try:
        if page.suffix == ".whl":
            return [Link(page.as_uri())]
        found = [Link(wheel.as_uri()) for wheel in sorted(path.glob("*.whl"))]
        if not page.is_file():
            return found if path.is_dir() else None
        with page.open("rb") as file:
            return _parse(file.read(LIMIT + 1), page.as_uri()) or found
    except OSError as error:
        raise Unreachable(error.strerror) from None


def _remote(url: str, session: Session) -> list[Link] | None:
    if session.offline:
        raise Unreachable("--offline is set, and its page is not in the cache")
    try:
        return http.retried(lambda: _fetch(url, session))
    except (*http.TRANSPORT_ERRORS, OSError) as error:
        answers = http.status_of(error) == 401 or http.is_untrusted(error)
        raise (Unlisted if answers else Unreachable)(http.explain(error)) from None


def _fetch(url: str, session: Session) -> list[Link] | None:
    body, final_url = _body(url, session, accept="text/html")
    return None if body is None else _parse(body, final_url)


def _body(url: str, session: Session, accept: str = "*/*") -> tuple[bytes | None, str]:
    """Return the answer, cut off soon after the limit, and the address that it came from."""
    with session.get(url, headers={"Accept": accept}, stream=True) as response:
        if response.status_code in (403, 404):  # PyTorch's index says 403 for "not there"
            return None, url
        response.raise_for_status()
        body = bytearray()
        for chunk in response.iter_content(1 << 20):
            body += chunk
            if len(body) > LIMIT:
                break
        return (bytes(body), without_credentials(response.url))


def _parse(body: bytes, base: str) -> list[Link]:
    if len(body) > LIMIT:
        raise Unreachable("its page is larger than 64 MB")
    try:
        return list(_links(body.decode(errors="replace"), base))
    except ValueError:  # urljoin's word for "malformed"
        raise Unreachable("its page is not valid HTML") from None


def _links(page: str, base: str) -> Iterator[Link]:
    for tag, attributes in _TAG.findall(page):
        values = {name.lower(): a or b or c for name, a, b, c in _ATTRIBUTE.findall(attributes)}
        url, _, fragment = unescape(values.get("href", "")).strip().partition("#")
        if not url:
            continue
        if not url.startswith(("https://", "http://")):
            url = urljoin(base, url)
        if tag.lower() == "base":
            base = url
        elif url.startswith("http") or base.startswith("file:"):  # no page names our files
            metadata = values.get("data-core-metadata", values.get("data-dist-info-metadata"))
            yield Link(
                without_credentials(url) if "@" in url else url,
                fragment[7:].lower() if fragment.startswith("sha256=") else None,
                metadata not in (None, "false"),
                unescape(values.get("data-requires-python", "")) or None,
                "data-yanked" in values,
            )


def recall(key: str, max_age: float) -> Any:
    """Return what was stored. One that lost a secret serves only where any age will do."""
    path = cache_folder("index-1", digest(key))
    with contextlib.suppress(OSError, ValueError):
        text = path.read_text("utf-8")
        for number, token in enumerate(tokens_in_path(key)):
            text = text.replace(_TOKEN.format(number), token)
        is_whole = HIDDEN not in text or max_age == FOREVER
        if is_whole and time.time() - path.stat().st_mtime < max_age:
            return json.loads(text)
    return None


def remember(key: str, answer: Any) -> None:
    """Store an answer without its secrets. Those that `key` has too are put back by `recall`.

    The cache is a convenience: failing to use it is never an error.
    """
    text = json.dumps(answer)
    for number, token in enumerate(tokens_in_path(key)):
        text = text.replace(token, _TOKEN.format(number))
    pieces = re.split(r'(https?://[^\s"\\]+)', text)
    addresses = "\n".join(pieces[1::2])  # all in one call: a page has thousands
    pieces[1::2] = redact(addresses).split()
    with contextlib.suppress(OSError):
        write_whole(cache_folder("index-1", digest(key)), "".join(pieces))

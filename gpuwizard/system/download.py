"""A download that resumes, that can be read while it runs, and that fetches no byte twice."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import sys
import threading
import time
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

import requests

from gpuwizard.model.job import Job, Progress
from gpuwizard.model.problem import Cancelled, Failure, Problem
from gpuwizard.system import connections, http, threads
from gpuwizard.system.addresses import local_path
from gpuwizard.system.files import write_whole
from gpuwizard.system.http import Session

BLOCK = 1 << 16
OPENING = 1 << 15  # asked for first, to learn the size; a small wheel is no more than this
SEGMENT = 1 << 23  # asked for in one request; long enough that the wait for an answer is little
PAUSES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)  # seconds between tries; any progress starts them anew
TO_THE_END = sys.maxsize
_BUSY = (429, 503)

Count = Callable[[int], None]


class Corrupt(Exception):
    """The bytes are not what they should be. The argument says how we know."""


class Refused(Exception):
    """The server does not serve us, though it may serve the installer, which has more keys."""


class Meter:
    """Counts bytes from any thread, and reports them with the rate of the last five seconds.

    A `total` of 0 is one that is not known.
    """

    def __init__(self, job: Job, total: int, done: int = 0) -> None:
        self._job, self._total, self._done = job, total, done
        self._samples = collections.deque([(time.monotonic(), done)], maxlen=25)
        self._lock = threading.Lock()

    def __call__(self, count: int) -> None:
        with self._lock:
            self._done += count
            now, (since, before) = time.monotonic(), self._samples[0]
            if now - self._samples[-1][0] >= 0.2 or self._done == self._total:
                self._samples.append((now, self._done))
                rate = (self._done - before) / max(now - since, 1e-3)
                done = min(self._done, self._total or self._done)
                self._job.emit(Progress(done, self._total or None, rate))


class _RangeIgnored(Exception):
    """A server that sent parts of the file before now sends the whole, as some caches do."""


class Download:
    """`url`, on its way to `folder/name`. A local file is read where it lies, and only checked.

    The file grows from its start, so its length is the place to resume. What arrives ahead of
    that is kept beside it as pieces, named by their offsets, and is not asked for again.
    """

    def __init__(
        self, url: str, sha256: str | None, folder: Path, name: str, session: Session, job: Job
    ) -> None:
        self.url, self.sha256, self.folder = url, sha256, folder
        self.path = local_path(url) or folder / name
        self.local = local_path(url) is not None
        self._session, self._job = session, job
        self._size: int | None = None
        self._first: requests.Response | None = None  # an answer that is yet to be read
        self._have = self.path.stat().st_size if self.local or self.path.exists() else 0
        self._arrived = threading.Condition()
        self._stopped = False
        self._began = 0.0

    @property
    def size(self) -> int:
        """0 where the server does not state it, until `run` has found the end."""
        if self._size is None:
            self._size = self._have if self.local else self._noted_size() or self._first_contact()
        return self._size

    @property
    def missing(self) -> int:
        return max(0, self.size - self._have)

    @property
    def all_or_nothing(self) -> bool:
        """The server has no ranges or states no size, so `run` must come before `peek`."""
        if not self.size:
            return not self.local
        return bool(self.missing) and not self._piece(0).exists()

    def is_outdated(self) -> bool:
        """Whether the server has another file under this address than the one that was begun.

        Where the server marks its files with neither a tag nor a date, they are taken to differ.
        """
        if self.local or self.sha256 or self._session.offline or self._noted_size() is None:
            return False
        try:
            with http.retried(lambda: self._get(0, 1)) as response:
                edition, note = _edition(response), self.folder / "edition"
        except (*http.TRANSPORT_ERRORS, Corrupt):  # what is here is the best we have
            return False
        return not (edition and note.exists() and note.read_text("utf-8") == edition)

    def peek(self, offset: int, count: int) -> bytes:
        """Bytes from anywhere in the file, fetched now if need be. Not while `run` runs."""
        end, data = min(offset + count, self.size), b""
        if offset < self._have:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read(min(end, self._have) - offset)
        while (at := offset + len(data)) < end:
            piece, gap_end = self._piece_at(at)
            if not piece:
                piece = b"".join(self._stream(at, min(gap_end, max(end, at + BLOCK))))
                self._piece(at).write_bytes(piece)
            data += piece[: end - at]
        return data

    def run(self, meter: Count) -> None:
        """Complete the file and check its hash."""
        digest, self._began = hashlib.sha256(), time.monotonic()
        try:
            if self.sha256 and self._have:
                for chunk in _blocks(self.path):
                    self.check()
                    digest.update(chunk)
            for chunk in self._rest(meter):
                digest.update(chunk)
                with self._arrived:
                    self._append(self.path, chunk)
                    self._have += len(chunk)
                    self._arrived.notify_all()
        except BaseException:
            self.stop()
            raise
        if self.sha256 and digest.hexdigest() != self.sha256.lower():
            raise Corrupt(f"its sha256 hash is {digest.hexdigest()}, not {self.sha256}")
        if not self.size and not self.local:
            self._size = self._have
            write_whole(self.folder / "size", str(self._size))
        for kept in self.folder.glob("*.piece"):
            kept.unlink()

    def wait_for(self, end: int) -> None:
        """Block until `run`, in another thread, has written the file up to `end`."""
        with self._arrived:
            while self._have < min(end, self.size):
                self.check()
                self._arrived.wait(0.1)

    def stop(self) -> None:
        """Make `run` and `wait_for` raise Cancelled. Nothing more is written."""
        with self._arrived:
            self._stopped = True

    def check(self) -> None:
        self._job.check()
        if self._stopped:
            raise Cancelled

    def _append(self, path: Path, chunk: bytes) -> None:
        """Never after `stop`, when another download may have taken over the folder."""
        with self._arrived:
            self.check()
            with path.open("ab") as out:
                out.write(chunk)

    def _rest(self, meter: Count) -> Iterator[bytes]:
        """What the file lacks, in order. Each part is to be appended before the next is taken."""
        if not self.all_or_nothing:
            with contextlib.suppress(_RangeIgnored):
                yield from self._segments(meter)
                return
        for chunk in self._stream(self._have, self.size or TO_THE_END):
            meter(len(chunk))
            yield chunk

    def _segments(self, meter: Count) -> Iterator[bytes]:
        """Fetch the gaps side by side, each into a piece, and give out the pieces in order."""
        kept, gaps = self._pieces(), list(self._gaps())
        meter(self.missing - sum(end - start for start, end in gaps))
        fetches = [partial(self._fetch_piece, start, end, meter) for start, end in gaps]
        arrivals = dict(zip(gaps, threads.in_order(fetches, connections.MOST)))
        for start, end in sorted(kept + gaps):
            if (start, end) in arrivals:
                arrivals[start, end].result()
            yield from _blocks(self._piece(start), skip=self._have - start)
            if self._have < end:
                raise Corrupt("a part of it was deleted from the cache")
            if start:  # the first piece stays, as the sign that the server has ranges
                self._piece(start).unlink()

    def _gaps(self) -> Iterator[tuple[int, int]]:
        """The ranges that neither the file nor a piece holds, none longer than a segment."""
        at = self._have
        for start, end in [*self._pieces(), (self.size, self.size)]:
            for segment in range(at, start, SEGMENT):
                yield segment, min(segment + SEGMENT, start)
            at = max(at, end)

    def _fetch_piece(self, start: int, end: int, meter: Count) -> None:
        """A piece that is cut short is a shorter piece, so an interruption loses nothing."""
        for chunk in self._stream(start, end, is_segment=True):
            self._append(self._piece(start), chunk)
            meter(len(chunk))
            self._session.connections.received(len(chunk))

    def _piece(self, start: int) -> Path:
        return self.folder / f"{start}.piece"

    def _pieces(self) -> list[tuple[int, int]]:
        """Where each piece begins and ends, in order."""
        sizes = {int(piece.stem): piece.stat().st_size for piece in self.folder.glob("*.piece")}
        return sorted((start, start + size) for start, size in sizes.items() if size)

    def _piece_at(self, at: int) -> tuple[bytes, int]:
        """What is kept from `at` on; or else nothing, and where the next piece begins."""
        for start, end in self._pieces():
            if start <= at < end:
                return self._piece(start).read_bytes()[at - start :], end
            if start > at:
                return b"", start
        return b"", self.size

    def _noted_size(self) -> int | None:
        note = self.folder / "size"
        return int(text) if note.exists() and (text := note.read_bytes()).isdigit() else None

    def _first_contact(self) -> int:
        """Learn the size, and whether the server has ranges."""
        self.folder.mkdir(parents=True, exist_ok=True)
        pauses, response = iter(PAUSES), None
        while response is None:
            try:
                response = self._get(0, OPENING)
            except http.TRANSPORT_ERRORS as error:
                self._pause(error, pauses)
        self.check()
        write_whole(self.folder / "edition", _edition(response))
        size = _stated_size(response)
        if not size.isdigit():
            response.close()
            return 0
        self._first = response
        if response.status_code == 206:
            self._piece(0).write_bytes(b"".join(self._stream(0, min(OPENING, int(size)))))
        write_whole(self.folder / "size", size)
        return int(size)

    def _get(self, start: int, end: int) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if end != TO_THE_END:
            headers["Range"] = f"bytes={start}-{end - 1}"
        response = self._session.get(self.url, headers=headers, stream=True)
        if response.status_code == 416:
            raise Corrupt("it is shorter than it should be")
        http.expect_file(response)
        return response

    def _stream(self, start: int, end: int, is_segment: bool = False) -> Iterator[bytes]:
        """The bytes from `start` to `end`, over as many tries as it takes."""
        pauses = iter(PAUSES)
        while start < end:
            self.check()
            turn = self._session.connections.turn(self._began, self.check)
            try:
                with turn if is_segment else contextlib.nullcontext():
                    for chunk in self._request(start, end, is_segment):
                        yield chunk
                        start, pauses = start + len(chunk), iter(PAUSES)
                return
            except http.TRANSPORT_ERRORS as error:
                if is_segment and http.status_of(error) in _BUSY:
                    self._session.connections.back_off()
                self._pause(error, pauses)

    def _request(self, start: int, end: int, is_segment: bool) -> Iterator[bytes]:
        """One try. From a server that sends the whole file, what lies before `start` is dropped."""
        response, self._first = self._first, None
        with response or self._get(start, end) as answer:
            if answer.status_code != 206 and is_segment:
                raise _RangeIgnored
            at = start if answer.status_code == 206 else 0
            while at < end:
                chunk = answer.raw.read(min(BLOCK, end - at), decode_content=False)
                self.check()
                if not chunk and end == TO_THE_END:
                    return
                if not chunk:
                    raise requests.ConnectionError
                at += len(chunk)
                if at > start:
                    yield chunk[start - at :]

    def _pause(self, error: Exception, pauses: Iterator[float]) -> None:
        """Wait for the next try, or raise Failure or Refused."""
        if self._session.offline:
            summary = f"{self.path.name} is not in the cache, and --offline is set."
            raise Failure(Problem("offline", summary, "Run it once without --offline.")) from None
        if http.is_untrusted(error):
            raise Refused(f"the certificate for {self.path.name} is not one we trust") from None
        if http.status_of(error) == 401:
            raise Refused(f"{self.path.name} needs a login that we do not have") from None
        try:
            http.pause_or_raise(error, pauses, self._job)
        except http.TRANSPORT_ERRORS:
            host, why = http.host_of(error, self.url), http.explain(error)
            summary = f"The download from {host} stopped: {why}."
            fix = "Check the network and any proxy, and try again: it goes on where it stopped."
            raise Failure(Problem("download-failed", summary, fix, evidence=(self.url,))) from None
        self.check()


def _blocks(path: Path, skip: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(skip)
        while block := file.read(16 * BLOCK):
            yield block


def _stated_size(response: requests.Response) -> str:
    header = "Content-Range" if response.status_code == 206 else "Content-Length"
    return response.headers.get(header, "").rpartition("/")[2]


def _edition(response: requests.Response) -> str:
    """Changes when the file is published anew. Empty if the server sends neither tag nor date."""
    marks = [response.headers.get(name, "") for name in ("ETag", "Last-Modified")]
    return " ".join([_stated_size(response), *marks]) if any(marks) else ""

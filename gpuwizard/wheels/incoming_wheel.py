"""One wheel on its way in: looked into, downloaded and unpacked, each at most once."""

from __future__ import annotations

import contextlib
import json
import shutil
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Callable, Dict, Iterator, List, TypeVar

from gpuwizard.backend.failures import require_space
from gpuwizard.backend.inventory import describe
from gpuwizard.judge.tags import file_name
from gpuwizard.model.build import Package
from gpuwizard.model.environment import Distribution
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Cancelled, Failure, Problem
from gpuwizard.system import threads
from gpuwizard.system.download import SEGMENT, Corrupt, Count, Download, Meter
from gpuwizard.system.files import write_whole
from gpuwizard.system.http import Session
from gpuwizard.wheels import archive, cache
from gpuwizard.wheels.archive import Listing
from gpuwizard.wheels.installers.base import NeedsDownload

T = TypeVar("T")
Manifest = Dict[str, List[int]]  # each unpacked file's size, mode and time of change


class IncomingWheel:
    def __init__(
        self, package: Package, session: Session, job: Job, listing: Listing | None = None
    ) -> None:
        """A `listing` that was read for the plan is not fetched again."""
        self.package, self._session, self._job = package, session, job
        self.name, self.filename = package.name, file_name(package.url)
        self.entry = cache.entry_of(package)
        self._begin()
        if threads.unless_cancelled(self.download.is_outdated, job):
            shutil.rmtree(self.entry, ignore_errors=True)
            self._begin()
        self._listing: Listing | None = listing

    def _begin(self) -> None:
        cache.mark_used(self.entry)
        url, sha256 = self.package.url, self.package.sha256
        (self.entry / "sha256").write_text(sha256 or "", "utf-8")
        self.download = Download(url, sha256, self.entry, self.filename, self._session, self._job)
        self._listing = None

    @property
    def listing(self) -> Listing:
        return self._listing or threads.unless_cancelled(
            lambda: self._twice(self._read_listing), self._job
        )

    def stub(self) -> Path:
        """A wheel of the same name that holds only the metadata."""
        path = self.entry / "metadata" / self.filename
        if not path.exists():
            archive.write_stub(self.listing, path)
        return path

    def distribution(self) -> Distribution:
        return describe(self.listing.metadata, Path(self.listing.dist_info))

    def manifest(self, home: Path) -> Manifest | None:
        """What is unpacked in `home`, unless it was edited since or made under another umask.

        A hard link shares its contents and its mode with the environment that has it.
        """
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            files: Manifest = json.loads((home / "unpacked.json").read_bytes())["files"]
            same_umask = cache.stamp(f"{home}/unpacked.json")[1] == _mode_of_new_file(home)
            if same_umask and all(
                cache.stamp(f"{home}/unpacked/{name}") == files[name] for name in files
            ):
                return files
        return None

    def unpack(self, home: Path, fetched: Count, written: Count) -> Manifest:
        """Download into the cache and, at the same time, unpack into `home`."""

        def attempt() -> Manifest:
            listing, folder = self._read_listing(), home / "unpacked"
            (home / "unpacked.json").unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            try:
                self._extract_while_downloading(listing, folder, fetched, written)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            files = {m.filename: cache.stamp(f"{folder}/{m.filename}") for m in listing.members}
            write_whole(home / "unpacked.json", json.dumps({"format": 1, "files": files}))
            return files

        return self._twice(attempt)

    @contextlib.contextmanager
    def head_start(self) -> Iterator[None]:
        """Download a large wheel during the block. `unpack` goes on from there.

        Whatever goes wrong meanwhile is left for `unpack` to meet again, and to report.
        """
        listing = self.listing
        if self.download.missing <= SEGMENT:
            yield
            return
        require_space([(self.entry, self.download.missing)])
        with _running(self.download, Meter(Job(), 0)):
            yield
        self._begin()
        self._listing = listing

    def _read_listing(self) -> Listing:
        if not self._listing:
            if self.download.all_or_nothing:
                missing, size = self.download.missing, self.download.size
                require_space([(self.entry, missing)])
                self._job.step(f"Downloading {self.name}")
                self.download.run(Meter(self._job, size, size - missing))
            self._listing = archive.read_listing(self.download)
        return self._listing

    def _extract_while_downloading(
        self, listing: Listing, folder: Path, fetched: Count, written: Count
    ) -> None:
        download = self.download
        with _running(download, fetched) as outcome:
            try:
                archive.extract(download, listing, folder, written)
                while not wait([outcome], 0.1).done:
                    download.check()
            except Cancelled:
                if wait([outcome], 0.5).done:
                    outcome.result()  # if it was the download that stopped us, this says why
                raise
            outcome.result()

    def _twice(self, attempt: Callable[[], T], again: bool = True) -> T:
        """A corrupt download is fetched again, and then refused."""
        try:
            return attempt()
        except Corrupt as why:
            shutil.rmtree(self.entry, ignore_errors=True)
            if self.download.local or not again:
                summary = (
                    f"{self.filename} is damaged, or is not the file that was published: {why}."
                )
                fix = "Try again later. If it stays so, tell whoever runs the index or the proxy."
                problem = Problem("corrupt-download", summary, fix, evidence=(self.package.url,))
                raise Failure(problem) from None
            self._job.log(f"Fetching {self.filename} again: {why}.")
        self._begin()
        return self._twice(attempt, again=False)


@contextlib.contextmanager
def _running(download: Download, meter: Count) -> Iterator[Future[None]]:
    """Run `download` during the block, and stop it afterwards."""
    outcome = threads.start(lambda: download.run(meter))
    try:
        yield outcome
    finally:
        download.stop()
        wait([outcome], 0.5)  # and no longer, since its connection may have stalled


def _mode_of_new_file(folder: Path) -> int:
    """Python can read the umask only by changing it, which would reach the kernel's threads."""
    probe = folder / "umask"
    probe.unlink(missing_ok=True)
    probe.touch()
    return probe.stat().st_mode


class Preview(IncomingWheel):
    def _read_listing(self) -> Listing:
        if not self._listing and self.download.all_or_nothing:
            self._listing = self._metadata_alone()
        return super()._read_listing()

    def _metadata_alone(self) -> Listing:
        """A listing with no files, from the copy that an index may serve beside a wheel."""
        with contextlib.suppress(OSError):
            answer = self._session.get(f"{self.package.url}.metadata")
            if answer.ok and answer.content.startswith(b"Metadata-Version:"):
                stem = "-".join(self.filename.split("-")[:2])
                return Listing((), f"{stem}.dist-info", answer.content)
        raise NeedsDownload(f"the server of {self.name} sends a wheel only as a whole")

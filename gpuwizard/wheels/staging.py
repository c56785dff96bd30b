"""From resolved wheels to staged files, laid out as they will be installed.

The space is checked, and then the wheels are fetched and unpacked side by side.
"""

from __future__ import annotations

import contextlib
import csv
import io
import os
import shutil
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, BinaryIO, Collection, Iterable, Iterator, Sequence

import installer
from installer.destinations import WheelDestination
from installer.records import RecordEntry
from installer.scripts import Script
from installer.sources import WheelSource
from installer.utils import Scheme, construct_record_file, fix_shebang, get_launcher_kind

from gpuwizard.backend.failures import CannotStage, require_space
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.journal import Swap
from gpuwizard.backend.transaction import check_within_reach
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.probe.python.records import record_hash
from gpuwizard.system import process, windows
from gpuwizard.system.download import Meter
from gpuwizard.system.files import write_whole
from gpuwizard.system.resources import device, processors, readable_size
from gpuwizard.system.windows import is_too_long
from gpuwizard.wheels import cache
from gpuwizard.wheels.archive import create, escapes, refusal
from gpuwizard.wheels.incoming_wheel import IncomingWheel, Manifest

DOWNLOADS = 4  # wheels at once; eight hold over 250 MB, and fill no more of a link
IMPORTED_FIRST = ("torch", "numpy")  # by `import torch`
WORK_PER_FILE = 200_000  # a file takes about as long to make as so many bytes to unpack
PER_FILE = 2048  # half a disk block goes unused
_COMPILER = Path(__file__).with_name("scripts") / "compile_imports.py"


def check_paths(wheels: Sequence[IncomingWheel], layout: Layout, tool: str) -> None:
    """Raises Failure where pip would stop half-way, and CannotStage where only we would."""
    site = layout.scheme["platlib"]
    for wheel in wheels:
        if tool == "pip" and is_too_long(path := site / _longest_name(wheel)):
            summary = (
                f"{wheel.name} does not fit into this environment: one of its paths would have "
                f"{len(str(path))} characters, and Windows allows {windows.LONGEST_PATH}."
            )
            raise Failure(Problem("long-paths", summary, windows.LONG_PATHS_FIX))
    staged = layout.pending / "1" / "new" / layout.relative(site)
    for wheel in wheels:
        folders = (_home(wheel, layout) / "unpacked", staged)
        if any(is_too_long(folder / _longest_name(wheel)) for folder in folders):
            why = "the paths of our copies would be too long while Windows has long paths off"
            raise CannotStage(f"{why}. {windows.ALLOW_LONG_PATHS}")


def _longest_name(wheel: IncomingWheel) -> str:
    return max((member.filename for member in wheel.listing.members), key=len, default="")


def _home(wheel: IncomingWheel, layout: Layout) -> Path:
    """Hard links cannot cross disks, and without them an unpacked copy is not worth its space."""
    fits = not is_too_long(wheel.entry / "unpacked" / _longest_name(wheel))
    in_cache = fits and device(wheel.entry) == device(layout.root)
    return wheel.entry if in_cache else layout.pending / "unpacked" / wheel.entry.name[:8]


def gather(
    wheels: Sequence[IncomingWheel], swap: Swap, tool: str, requested: Collection[str], job: Job
) -> None:
    """Stage `wheels` as `tool` would install them."""
    layout, by_clone = swap.layout, cache.can_clone(swap.folder)
    homes = {wheel: _home(wheel, layout) for wheel in wheels}
    ready = {wheel: wheel.manifest(homes[wheel]) for wheel in wheels}
    cold = [wheel for wheel in wheels if not ready[wheel]]
    needs = [(wheel.entry.parent, wheel.download.missing) for wheel in cold]
    for wheel in wheels:
        needs.append((layout.root, _space(wheel, homes[wheel], wheel in cold, by_clone)))
    require_space(needs, layout.undo)
    fetched, written = _meters(cold, job)

    def bring(wheel: IncomingWheel) -> None:
        files = ready[wheel] or wheel.unpack(homes[wheel], fetched, written)
        marks = {"INSTALLER": f"{tool}\n".encode()}
        marks.update({"REQUESTED": b""} if wheel.name in requested else {})
        _stage(wheel, homes[wheel] / "unpacked", files, swap, marks, by_clone)
        if wheel.name in IMPORTED_FIRST:
            _stage_bytecode(homes[wheel] / "unpacked", swap, job)

    order = sorted(wheels, key=_work, reverse=True)  # so that none is left alone with the most
    threads = min(processors(), 8)
    if any(wheel.download.missing for wheel in cold):
        threads = DOWNLOADS
    with ThreadPoolExecutor(threads) as pool:
        tasks = [pool.submit(bring, wheel) for wheel in order]
        try:
            for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                task.result()
        except BaseException:
            for task, wheel in zip(tasks, order):
                task.cancel()
                wheel.download.stop()
            raise


def _meters(cold: Sequence[IncomingWheel], job: Job) -> tuple[Meter, Meter]:
    """Announce the step, and return the meters of bytes fetched and written. One is shown."""
    hidden = Meter(Job(), 0)
    if missing := sum(wheel.download.missing for wheel in cold):
        total = sum(wheel.download.size for wheel in cold if not wheel.download.local)
        job.step(f"Downloading {readable_size(missing)}")
        return Meter(job, total, total - missing), hidden
    job.step("Unpacking")
    return hidden, Meter(job, sum(wheel.listing.size for wheel in cold))


def _work(wheel: IncomingWheel) -> int:
    return wheel.listing.size + WORK_PER_FILE * len(wheel.listing.members)


def _space(wheel: IncomingWheel, home: Path, is_cold: bool, by_clone: bool) -> int:
    """Return what it takes on the environment's disk, its download aside."""
    members = wheel.listing.members
    size = wheel.listing.size + PER_FILE * len(members)
    if is_cold:
        return size
    # Its largest file tells whether another environment has the links, so that it is copied.
    largest = max(members, key=lambda member: member.file_size)
    is_taken = (home / "unpacked" / largest.filename).stat().st_nlink > 1
    return size if is_taken and not by_clone else PER_FILE * len(members)


def _stage(
    wheel: IncomingWheel,
    unpacked: Path,
    files: Manifest,
    swap: Swap,
    marks: dict[str, bytes],
    by_clone: bool,
) -> None:
    """Lay the wheel out among the swap's new files. `marks` are more files for its .dist-info."""
    try:
        source = _Unpacked(wheel, unpacked, files, marks)
        installer.install(source, _Stage(wheel, swap, by_clone), marks)
    except (installer.exceptions.InstallerError, KeyError, ValueError, AssertionError) as error:
        why = error.args[-1] if error.args else "its entry points cannot be read"
        raise refusal(wheel.filename, f"it is not a valid wheel ({why})") from None


def _stage_bytecode(unpacked: Path, swap: Swap, job: Job) -> None:
    """Add the bytecode for a wheel's first import. It only saves time, so errors are ignored.

    Without it, the first `import torch` takes three times as long. pip compiles every file, which
    takes longer than the rest of an install, and uv compiles none.
    """
    environment = swap.layout.environment
    listed = unpacked / f"bytecode-for-{environment.python_version}.txt"
    with contextlib.suppress(OSError):
        if not listed.exists():
            command: process.Command = [environment.python, "-I", "-S", _COMPILER, unpacked]
            write_whole(listed, process.run(command, timeout=60, job=job).out)
        for name in listed.read_text("utf-8").splitlines():
            for site in swap.new.sites:
                with contextlib.suppress(OSError):  # the wheel went to the other site
                    (site / name).parent.mkdir(exist_ok=True)
                    shutil.copyfile(unpacked / name, site / name)


class _Member(io.RawIOBase):
    """Stands for a stream, so that a file which needs no change is linked or copied unread."""

    def __init__(self, path: str, hashed: str, size: int) -> None:
        self.path, self.hashed, self.size = path, hashed, size


class _Unpacked(WheelSource):
    def __init__(
        self, wheel: IncomingWheel, folder: Path, files: Manifest, marks: Iterable[str]
    ) -> None:
        self._info = wheel.listing.dist_info
        name, _, version = Path(self._info).stem.partition("-")
        super().__init__(name, version)
        self._folder, self._files = folder, files
        self._data = next((path.name for path in folder.glob("*.data")), super().data_dir)
        self._left_out = {f"{self._info}/{mark}" for mark in marks}

    @property
    def dist_info_dir(self) -> str:
        return self._info

    @property
    def data_dir(self) -> str:
        return self._data

    @property
    def dist_info_filenames(self) -> list[str]:
        return [path.name for path in (self._folder / self._info).iterdir()]

    def read_dist_info(self, filename: str) -> str:
        if f"{self._info}/{filename}" not in self._files:
            raise ValueError(f"it has no {filename} file")
        return (self._folder / self._info / filename).read_bytes().decode()

    def get_contents(self) -> Iterator[Any]:
        rows = csv.reader(self.read_dist_info("RECORD").splitlines())
        hashes = {row[0]: row[1] for row in rows if len(row) > 1}
        for name, (size, mode, _) in self._files.items():
            if "__pycache__/" not in name and name not in self._left_out:
                member = _Member(f"{self._folder}/{name}", hashes.get(name, ""), size)
                yield (name, "", ""), member, bool(mode & 0o100)


class _Stage(WheelDestination):
    """Unlike the library's own destination, it does not read and hash 5 GB a second time."""

    def __init__(self, wheel: IncomingWheel, swap: Swap, by_clone: bool) -> None:
        layout = swap.layout
        self._wheel, self._layout, self._by_clone = wheel, layout, by_clone
        self._python = str(layout.environment.python)
        self._final = {**layout.scheme, "headers": layout.scheme["headers"] / wheel.name}
        new = swap.new.root
        self._staged = {key: str(new / layout.relative(path)) for key, path in self._final.items()}
        self._made: set[str] = set()

    def write_script(self, name: str, module: str, attr: str, section: Any) -> RecordEntry:
        script = Script(name, module, attr, section)
        filename, data = script.generate(self._python, get_launcher_kind())
        return self._write(Scheme("scripts"), filename, data, 0o777)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        name, mode = os.fspath(path), 0o777 if is_executable else 0o666
        if not isinstance(stream, _Member):
            return self._write(scheme, name, stream.read(), mode)
        if scheme == "scripts":
            with Path(stream.path).open("rb") as raw, fix_shebang(raw, self._python) as fixed:
                return self._write(scheme, name, fixed.read(), 0o777)
        cache.hand_out(stream.path, self._vacant(scheme, name), self._by_clone)
        return RecordEntry.from_elements(name, stream.hashed, str(stream.size))

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        ways = {
            other: os.path.relpath(path, self._final[scheme]).replace(os.sep, "/") + "/"
            for other, path in self._final.items()
            if path != self._final[scheme]
        }
        with construct_record_file(records, ways.get) as record:
            self._write(scheme, record_file_path, record.read(), 0o666)

    def _write(self, scheme: Scheme, name: str, data: bytes, mode: int) -> RecordEntry:
        with create(self._vacant(scheme, name), mode) as out:
            out.write(data)
        return RecordEntry.from_elements(name, record_hash([data]), str(len(data)))

    def _vacant(self, scheme: Scheme, name: str) -> str:
        """The staged path. Another wheel's file there is removed, as it may be a link."""
        if escapes(name):
            raise refusal(
                self._wheel.filename, f"it would write outside the environment, to {name}"
            )
        if scheme == "headers":
            check_within_reach(self._layout, scheme)
        target = f"{self._staged[scheme]}/{name}"
        if (parent := target.rpartition("/")[0]) not in self._made:
            Path(parent).mkdir(parents=True, exist_ok=True)
            self._made.add(parent)
        if os.access(target, os.F_OK):
            os.unlink(target)  # noqa: PTH108
        return target

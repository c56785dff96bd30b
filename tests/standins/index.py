"""A loopback server with the habits of PyTorch's index, and a plain index beside it.

Wheels in `folder/whl/<variant>/` are served under `url`, and those in `folder/pypi/` under
`pypi`. Pages are made on request, so a test may add wheels at any time.
"""

import base64
import contextlib
import functools
import hashlib
import io
import json
import re
import tarfile
import threading
import time
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from gpuwizard.judge import facts
from tests.standins.wheels import make_wheel, torch_wheel
from tests.values import Machine

PLATFORMS = {
    "linux_x86_64": Machine(os="linux", arch="x86_64"),
    "linux_aarch64": Machine(os="linux", arch="aarch64"),
    "win_amd64": Machine(os="windows", arch="x86_64"),
    "macosx_11_0_arm64": Machine(os="macos", arch="arm64"),
}


@dataclass
class Hit:
    method: str
    path: str
    range: str
    sent: int = 0


class Index:
    def __init__(self, folder, tls=None):
        self.folder = Path(folder)
        self.hits = []
        self.delay = 0  # seconds before each answer
        self.rate = None  # bytes a second, shared by all connections
        self.connection_rate = None  # bytes a second, for each connection
        self.most_connections = None  # with so many files on their way, the next gets 429
        self.sending, self.most_sending = 0, 0  # files on their way
        self.ranges = True
        self.sizes = True  # state a file's size
        self.metadata = False  # serve and announce .metadata files
        self.login = None  # "user:password"
        self.pages = {}  # path: bytes, or a status, served in place of the real thing
        self.drops = {}  # part of a file's name: byte counts after which to hang up, in turn
        self.hiccups = {}  # part of a path: what to answer first, in turn; None is no answer
        self.file_host = None  # the address that pages give for the wheels, if not our own
        self.uploads = {}  # a wheel's name: its time, told to whoever asks for JSON alone
        self.tags = False  # send each file's ETag
        self._free_at, self._lock = 0, threading.Lock()
        self._server = _Server(("127.0.0.1", 0), functools.partial(_Handler, self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.root = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        self.url, self.pypi = f"{self.root}/whl", f"{self.root}/pypi/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add_torch(self, release, variant, archs=None, **more):
        """With no `archs`, those of the real Linux build."""
        if archs is None:
            archs = " ".join(facts.known_build(release, variant, Machine()).archs or ())
        return torch_wheel(self.folder / "whl" / variant, release, variant, archs, **more)

    def add(self, name, version, variant=None, **more):
        """A package in a variant's folder or, with none, on the plain index."""
        if variant:
            return make_wheel(self.folder / "whl" / variant, name, f"{version}+{variant}", **more)
        return make_wheel(self.folder / "pypi", name, version, **more)

    def add_source(self, name, version, folder):
        """Put the project in `folder` on the plain index, as an archive to build."""
        stem, page = f"{name}-{version}", f"/pypi/simple/{name}/"
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
            archive.add(folder, stem)
        self.pages[f"/{stem}.tar.gz"] = packed.getvalue()
        listed = self.answer(page)
        link = f'<a href="/{stem}.tar.gz">{stem}.tar.gz</a>'.encode()
        self.pages[page] = link + (listed if isinstance(listed, bytes) else b"")

    def add_history(self, pythons=("3.8", "3.11")):
        """Every build in the shipped table, with its companions, for these Pythons."""
        for platform, machine in PLATFORMS.items():
            for build in facts.known_builds(machine):
                for python in set(pythons) & set(facts.known_pythons(build.torch, machine)):
                    cp = "cp" + python.replace(".", "")
                    self._add_build(build, f"{cp}-{cp}-{platform}")
        for version in ("1.26.4", "2.2.0"):
            self.add("numpy", version)

    def _add_build(self, build, tag):
        archs = " ".join(build.archs or ())
        self.add_torch(build.torch, build.variant, archs, tag=tag)
        if build.on_pypi:
            torch_wheel(self.folder / "pypi", build.torch, build.variant, archs, "", tag=tag)
        for name in ("torchvision", "torchaudio"):
            for version in facts.paired_versions(name, build.torch):
                paired = facts.table("builds")["companions"].items()
                torches = [torch for torch, row in paired if version in row[name]]
                pin = f"torch{'==' if len(torches) == 1 else '>='}{torches[0]}"
                self.add(name, version, build.variant, requires=[pin], tag=tag)

    def sent(self, part=".whl"):
        """Bytes served for the paths that contain `part`."""
        return sum(hit.sent for hit in self.hits if part in hit.path)

    def answer(self, path):
        """A page's bytes, a file, or a status."""
        for part, answers in self.hiccups.items():
            if part in path and answers:
                return answers.pop(0)
        if path in self.pages:
            return self.pages[path]
        file = self.folder / unquote(path).lstrip("/")
        if path.endswith(".whl"):
            return file if "+" not in path and file.is_file() else 403
        if path.endswith(".whl.metadata") and self.metadata:
            with zipfile.ZipFile(file.with_suffix("")) as wheel:
                return wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA")))
        *folders, project = file.relative_to(self.folder).parts or ("",)
        if folders == ["pypi", "simple"]:
            return self._page(project, self.folder.glob("pypi/*.whl")) or 404
        if folders in (["whl"], ["whl", "nightly"]):
            return self._page(project, [*file.parent.glob("*.whl"), *file.parent.glob("*/*.whl")]) or 403  # fmt: skip
        wheels = [*file.parent.glob("*.whl"), *self.folder.glob("whl/*.whl")]
        return self._page(project, wheels) or 403

    def _page(self, project, wheels):
        mark = ' data-core-metadata="true" data-dist-info-metadata="true"' if self.metadata else ""
        host = self.file_host or self.root
        lines = [
            f'<a href="{host}/{quote(wheel.relative_to(self.folder).as_posix())}'
            f'#sha256={_sha256(wheel, wheel.stat().st_mtime_ns)}"{mark}>{wheel.name}</a><br/>'
            for wheel in sorted(w for w in wheels if _project(w.name) == project)
        ]
        return (
            lines and "\n".join(["<!DOCTYPE html><html><body>", *lines, "</body></html>"]).encode()
        )

    @contextlib.contextmanager
    def connection(self):
        """Gives whether one more file may be sent."""
        with self._lock:
            admitted = self.sending != self.most_connections
            self.sending += admitted
            self.most_sending = max(self.most_sending, self.sending)
        try:
            yield admitted
        finally:
            with self._lock:
                self.sending -= admitted

    def throttle(self, count):
        if self.rate:
            with self._lock:
                self._free_at = max(self._free_at, time.monotonic() - 0.05) + count / self.rate
                wait = self._free_at - time.monotonic()
            time.sleep(max(0, wait))


@functools.lru_cache(maxsize=None)
def _project(filename):
    return canonicalize_name(filename.partition("-")[0])


@functools.lru_cache(maxsize=None)
def _sha256(path, _changed):
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, index, *args):
        self.index = index
        super().__init__(*args)

    def log_message(self, *args):
        pass

    def do_GET(self):
        index, path = self.index, urlsplit(self.path).path
        hit = Hit(self.command, unquote(path), self.headers.get("Range", ""))
        index.hits.append(hit)
        time.sleep(index.delay)
        login = index.login and "Basic " + base64.b64encode(index.login.encode()).decode()
        if login and self.headers.get("Authorization") != login:
            answer = 401
        elif hit.range.startswith("bytes=-"):
            answer = 501
        elif self.headers.get("User-Agent", "").startswith("Python-urllib"):
            answer = 403
        elif index.uploads and self.headers["Accept"] == "application/vnd.pypi.simple.v1+json":
            own = (each for each in index.uploads.items() if f"/{_project(each[0])}/" in path)
            files = [{"filename": name, "upload-time": time} for name, time in own]
            answer = json.dumps({"files": files}).encode()
        else:
            answer = index.answer(path)
        if answer is None:
            return self.rfile.read(1)  # until the client hangs up
        if isinstance(answer, Path):
            with index.connection() as admitted:
                if admitted:
                    return self._send_file(answer, hit)
            answer = 429
        status, body = (answer, b"<Error/>") if isinstance(answer, int) else (200, answer)
        self._start(status, len(body), {"Content-Type": "text/html"})
        if self.command == "GET":
            hit.sent = len(body)
            self.wfile.write(body)
        return None

    do_HEAD = do_GET

    def _start(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def _send_file(self, path, hit):
        size = path.stat().st_size
        start, end = 0, size
        tag = {"ETag": path.stat().st_mtime_ns} if self.index.tags else {}
        if self.index.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", hit.range)):
            start, end = int(asked[1]), min(size, int(asked[2] or size) + 1)
            if start >= size:
                return self._start(416, 0, {"Content-Range": f"bytes */{size}"})
            part = {"Content-Range": f"bytes {start}-{end - 1}/{size if self.index.sizes else '*'}"}
            self._start(206, end - start, {**part, **tag})
        elif not self.index.sizes:
            self._start(200, None, {"Connection": "close"})
        else:
            self._start(200, size, {"Accept-Ranges": "bytes"} if self.index.ranges else {})
        if self.command == "HEAD":
            return None
        for part, counts in self.index.drops.items():
            if part in path.name and counts and counts[0] < end - start:
                end, self.close_connection = start + counts.pop(0), True
        with path.open("rb") as file:
            file.seek(start)
            began = time.monotonic()
            while chunk := file.read(min(1 << 18, end - file.tell())):
                self.index.throttle(len(chunk))
                hit.sent += len(chunk)
                if rate := self.index.connection_rate:
                    time.sleep(max(0, began + hit.sent / rate - time.monotonic()))
                self.wfile.write(chunk)
        return None

"""The one place that starts other programs."""

from __future__ import annotations

import contextlib
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
import time
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Iterator, Mapping, Sequence, Union

from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem, redact
from gpuwizard.system import windows

Command = Sequence[Union[str, Path]]
Variables = Mapping[str, Union[str, None]]  # added to ours; None removes one
# A kernel tells its children to print in colour, and we read what they print.
_PLAIN_TEXT = {
    "PYTHONIOENCODING": "utf-8",
    "NO_COLOR": "1",
    "FORCE_COLOR": None,
    "CLICOLOR_FORCE": None,
}


@dataclass(frozen=True)
class Result:
    status: int | None  # None if it ran out of time
    out: str
    err: str

    @property
    def ok(self) -> bool:
        return self.status == 0


def show(command: Command, variables: Mapping[str, str] | None = None) -> str:
    """The command as one would type it here, without the credentials in its words."""
    words, variables = [redact(str(word)) for word in command], variables or {}
    if sys.platform == "win32":
        return windows.command_line(words, variables, windows.was_started_from_cmd())
    settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*settings, *map(shlex.quote, words)])


def start(
    command: Command,
    env: Variables | None = None,
    output: int = subprocess.PIPE,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[str]:
    """Start a child in its own session, so that interrupting a kernel does not reach it."""
    variables = {**os.environ, **_PLAIN_TEXT, **(env or {})}
    flags = 0
    if sys.platform == "win32":  # which has no sessions
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
    try:
        return subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={name: value for name, value in variables.items() if value is not None},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            creationflags=flags,
            pass_fds=pass_fds,
        )
    except OSError as error:
        summary = f"Cannot run {command[0]}: {error.strerror}."
        raise Failure(Problem("cannot-run", summary, "Check that it is installed.")) from None


def run(
    command: Command,
    *,
    env: Variables | None = None,
    stdin: str = "",
    timeout: float | None = None,
    job: Job | None = None,
    on_line: Callable[[str], None] | None = None,
    pass_fds: Sequence[int] = (),
) -> Result:
    """Run to the end, the time limit or `job`'s cancellation. What it printed is always kept."""
    child = start(command, env, pass_fds=pass_fds)
    out: list[str] = []
    err: list[str] = []
    threads = [
        threading.Thread(target=_feed, args=(child.stdin, stdin), daemon=True),
        threading.Thread(target=_collect, args=(child.stdout, out, on_line), daemon=True),
        threading.Thread(target=_collect, args=(child.stderr, err, on_line), daemon=True),
        waiter := threading.Thread(target=child.wait, daemon=True),
    ]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + (timeout or float("inf"))
    try:
        while waiter.is_alive() and time.monotonic() < deadline:
            waiter.join(0.05)
            if job:
                job.check()
        status = child.returncode
    finally:
        if child.returncode is None:
            _stop(child, waiter)
    for thread in threads:
        thread.join(1)  # a process stuck in the driver may never die
    return Result(status, "".join(out), "".join(err))


def run_change(
    command: Command,
    *,
    env: Variables,
    job: Job,
    on_line: Callable[[str], None],
    is_changing: Callable[[], bool],
    stdin: str = "",
    on_tick: Callable[[], None] = lambda: None,
    pass_fds: Sequence[int] = (),
) -> Result:
    """Cancel works until the first file changes. From then on, finishing is the safe way out."""
    job.check()
    stoppable = Job()
    with futures.ThreadPoolExecutor(1) as pool:  # so that Ctrl-C comes here, and not to `run`
        running = pool.submit(
            run, command, env=env, stdin=stdin, job=stoppable, on_line=on_line, pass_fds=pass_fds
        )
        while not running.done():
            try:
                futures.wait([running], 0.25)
                on_tick()
            except KeyboardInterrupt:
                job.cancel.set()
            if job.cancel.is_set() and not is_changing():
                stoppable.cancel.set()
    return running.result()


def _feed(pipe: IO[str], text: str) -> None:
    with contextlib.suppress(OSError), pipe:
        pipe.write(text)


def _collect(pipe: IO[str], lines: list[str], on_line: Callable[[str], None] | None) -> None:
    with pipe:
        for line in pipe:
            lines.append(line)
            if on_line:
                on_line(line.rstrip("\n"))


def _stop(child: subprocess.Popen[str], waiter: threading.Thread) -> None:
    """Interrupt first, so that it can tidy up; then kill. Its own children go with it."""
    if sys.platform == "win32":
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            tree = ["taskkill", "/T", "/F", "/PID", str(child.pid)]
            subprocess.run(tree, capture_output=True, timeout=10)
        child.kill()
        return
    for how in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, how)
        waiter.join(1)


class Dialogue:
    """A child that asks questions. Iterate for its lines; it ends with the `with` block."""

    def __init__(self, command: Command, env: Variables, job: Job) -> None:
        self._child, self._job = start(command, env), job
        self._heard: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        for pipe in (self._child.stdout, self._child.stderr):
            threading.Thread(target=self._listen, args=(pipe,), daemon=True).start()

    def __enter__(self) -> Dialogue:
        return self

    def __iter__(self) -> Iterator[str]:
        open_pipes = 2
        while open_pipes:
            self._job.check()
            with contextlib.suppress(queue.Empty):
                if (line := self._heard.get(timeout=0.1)) is None:
                    open_pipes -= 1
                else:
                    yield line

    def __exit__(self, *_: object) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._child.stdin.close()
            self._child.wait(1)  # time to remove its temporary files
        self._child.kill()
        self._child.wait()

    def answer(self, line: str) -> None:
        print(line, file=self._child.stdin, flush=True)

    def _listen(self, pipe: IO[str]) -> None:
        with pipe:
            for line in pipe:
                self._heard.put(line.rstrip("\n"))
        self._heard.put(None)

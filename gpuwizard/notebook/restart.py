"""Restarting the kernel after a change, by the best means that this front end has.

A kernel cannot restart itself cleanly: the page would report that it died. So, in turn, we ask
our JupyterLab extension, the Jupyter server, the platform, and the user. A receipt on disk tells
the next kernel what happened.

A request to the server ends the kernel, so a detached child makes it: this module, as a script.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

import requests

from gpuwizard.judge import facts
from gpuwizard.model.build import Settings
from gpuwizard.model.versions import Version
from gpuwizard.system import http, process
from gpuwizard.system.files import state_folder, write_whole

if TYPE_CHECKING:  # the script is quicker without them
    from gpuwizard.choose.target import Target
    from gpuwizard.notebook.frontend import FrontEnd, Output, View
    from gpuwizard.notebook.jobs import Done

Forms = Callable[[], Sequence[Sequence["Output"]]]  # the outputs of each open form
STARTUP_LIMIT = 120  # seconds for the new kernel to answer
# Seconds to wait for a page. Under a Jupyter server an open one answers or refuses, however busy
# the machine is. Other front ends may never say a word.
_PATIENCE_UNDER_A_SERVER, _PATIENCE_ELSEWHERE = 30, 3
_TORCH_LINES = """
import torch

x = torch.full((1000, 1000), 0.5, device="{}")
print(f"torch {{torch.__version__}} on {{x.device}}: {{(x @ x).mean():.0f}} (should be 250)")"""


class Restart:
    """The means for one job. A page that is reloaded meanwhile gets the open `forms` back."""

    def __init__(self, front: FrontEnd, target: Target | None, forms: Forms) -> None:
        platform = facts.platform_of(target.snapshot.machine) if target else None
        self._front = front
        self._means = platform.restart if platform else "rest"
        if front.terminal or not front.attended:
            self._means = "hand"
        self._lines = [Extension(front, forms)] if self.is_jupyters else []
        self._page: str | None = None  # the one with our extension that answered last

    @property
    def is_jupyters(self) -> bool:
        return self._means == "rest"

    def is_possible(self, output: Output) -> bool:
        if self._means == "databricks":
            return "dbutils" in self._front.shell.user_ns
        if not self.is_jupyters:
            return False
        return bool(self._server or (self.finds_page(output) and self._page))

    def finds_page(self, output: Output) -> bool:
        """Return whether a page is there to see the restart. A closed tab gives no answer."""
        if not self.is_jupyters:
            return True
        line = Extension(self._front, list)
        self._lines.append(line)
        patience = _PATIENCE_UNDER_A_SERVER if self._server else _PATIENCE_ELSEWHERE
        self._page = line.page_showing(output, patience)
        return bool(self._page) or all(each.is_refused for each in self._lines)

    def now(self, output: Output, done: Done, told: Callable[[str], View]) -> None:
        """Restart, and leave in `output` what `told` makes of the news."""
        news = "The kernel was restarted."
        if self._front.has_variables:
            news += " Its variables were lost."
        if self._page:
            leave_receipt(None)
            output.show(told(f"{news} The cell below checks the result." if done.then else news))
            self._lines[-1].restart(self._page, output, _next_cell(done))
        elif not self.is_jupyters:
            output.show(told(f"{news} Now run `{done.then}`." if done.then else news))
            self._front.shell.user_ns["dbutils"].library.restartPython()
        elif self._server:
            output.show(told("Restarting the kernel…"))
            # The page will not hear of this restart. Comms that it believed open would keep the old
            # kernel's subshell in use, and no later widget would work.
            for comm in list(self._front.shell.kernel.comm_manager.comms.values()):
                comm.close()
            refused = _resuming(output, told(by_hand(done.then)), "")
            restart_and_run(self._server, _resuming(output, told(news), done.then), refused)
        else:  # the page has gone since the question was asked
            output.show(told(by_hand(done.then)))

    def leave_to_platform(self, output: Output, packages: Sequence[str]) -> None:
        """Colab answers this output with its own restart button."""
        if self._means == "colab":
            warning = {"pip_warning": {"packages": sorted(packages)}, "id": output.id}
            data = {"application/vnd.colab-display-data+json": warning}
            self._front.shell.display_pub.publish(data, {})

    def close(self) -> None:
        """There will be no restart."""
        for line in self._lines:
            line.close()

    @cached_property
    def _server(self) -> Server | None:
        import ipykernel

        return find_server(ipykernel.get_connection_file())


def by_hand(then: str) -> str:
    return f"Restart the kernel, then run `{then}`." if then else "Restart the kernel to finish."


def _next_cell(done: Done) -> str:
    lines = ["%load_ext gpuwizard", done.then] if done.then else []
    if done.test and done.ok:
        lines.append(_TORCH_LINES.format(done.test.device))
    return "\n".join(lines)


def _resuming(output: Output, view: View, then: str) -> str:
    """Return the code by which the new kernel writes into `output`."""
    arguments = f"{output.id!r}, {view.html!r}, {view.text!r}, {then!r}"
    return f"__import__('gpuwizard.magic').magic.resume({arguments})"


class Extension:
    """A line to our JupyterLab extension. Its messages are listed in js/static/extension.js."""

    def __init__(self, front: FrontEnd, forms: Forms) -> None:
        create: Any
        if Version(metadata.version("ipykernel")) >= (6, 18):
            from comm import create_comm as create
        else:
            from ipykernel.comm import Comm as create

        self._forms, self._open_comms = forms, front.shell.kernel.comm_manager.comms
        self._answers: queue.Queue[str | None] = queue.Queue()
        self._comm = create(target_name="gpuwizard")
        self._comm.on_msg(lambda message: self._heard(message["content"]["data"]))
        self._comm.on_close(lambda _: self._answers.put(None))

    @property
    def is_refused(self) -> bool:
        """A refusal can come before `on_close` is set, so only the kernel's own list tells."""
        return self._comm.comm_id not in self._open_comms

    def page_showing(self, output: Output, patience: float) -> str | None:
        """Return the first page that answers. One without the extension refuses at once."""
        self._comm.send({"ask": output.id})
        try:
            return None if self.is_refused else self._answers.get(timeout=patience)
        except queue.Empty:
            return None

    def restart(self, page: str, output: Output, cell: str) -> None:
        self._comm.send({"restart": page, "output": output.id, "cell": cell})

    def close(self) -> None:
        if not self.is_refused:
            with contextlib.suppress(KeyError):  # the refusal came just now
                self._comm.close()

    def _heard(self, data: dict[str, Any]) -> None:
        if "page" in data:
            self._answers.put(data["page"])
        elif data.get("reloaded"):
            for outputs in self._forms():
                sent = [output.sent for output in outputs if output.sent]
                self._comm.send({"cell": outputs[0].origin.cell, "outputs": sent})


# The receipt


def _receipt() -> Path:
    return state_folder(Path(sys.prefix)) / "receipt.json"


def leave_receipt(done: Done | None) -> None:
    """Note the change for the next kernel. With None, there is nothing to tell it."""
    with contextlib.suppress(OSError):
        if done:
            record = {"format": 1, "summary": done.summary, "then": done.then}
            write_whole(_receipt(), json.dumps(record))
        else:
            _receipt().unlink()


def pick_up_receipt() -> str:
    """Return, only once, what an earlier kernel did before its restart."""
    try:
        record = json.loads(_receipt().read_bytes())
        news, then = f"Before the restart: {record['summary']}", str(record["then"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
    leave_receipt(None)
    if not then or then.startswith("%gpu_smoke"):
        return news
    return f"{news} If it is not finished yet, run `{then}`."


# Jupyter's REST API


@dataclass(frozen=True)
class Server:
    url: str
    token: str = field(repr=False)
    connection_file: str  # of the kernel; it stays the same across a restart

    def ask(self, method: str, action: str = "") -> bool:
        """Call the API about this kernel, and say whether the server agreed."""
        kernel_id = Path(self.connection_file).stem.partition("-")[2]
        # A server without a token wants only that the XSRF header and cookie agree.
        headers = {"X-XSRFToken": "gpuwizard", "Cookie": "_xsrf=gpuwizard"}
        if self.token:
            headers = {"Authorization": f"token {self.token}"}
        with http.Session(Settings()) as session:
            session.trust_env = False  # no proxy may see the token
            try:
                answer = session.request(
                    method,
                    f"{self.url.rstrip('/')}/api/kernels/{kernel_id}{action}",
                    headers=headers,
                    allow_redirects=False,
                    timeout=(3, STARTUP_LIMIT),
                )
            except requests.RequestException:
                return False
        return answer.status_code == 200


def find_server(connection_file: str) -> Server | None:
    """The server that started this kernel, if it lets us in."""
    known = [(os.environ.get("JUPYTERHUB_SERVICE_URL"), os.environ.get("JUPYTERHUB_API_TOKEN"))]
    # On Windows JPY_PARENT_PID holds a handle, not the server's process id.
    parent = "*" if sys.platform == "win32" else os.environ.get("JPY_PARENT_PID")
    for path in Path(connection_file).parent.glob(f"??server-{parent}.json"):
        try:
            info = json.loads(path.read_bytes())
            known.append((info["url"], info["token"]))
        except (OSError, ValueError, KeyError):
            continue
    servers = (Server(_reachable(url), token or "", connection_file) for url, token in known if url)
    return next((server for server in servers if server.ask("GET")), None)


def _reachable(url: str) -> str:
    """A server that listens on every interface is reached through the loopback one."""
    return re.sub(r"://(0\.0\.0\.0|\[::\]|)(?=:\d)", "://localhost", url)


def restart_and_run(server: Server, code: str, otherwise: str) -> None:
    """Have `code` run in the restarted kernel, or `otherwise` in this one if that is refused."""
    # Through a process that ends at once: on Windows a kernel takes its descendants with it.
    orphan = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=sys.stdin)"
    command = [sys.executable, "-c", orphan, sys.executable, "-m", __name__]
    child = process.start(command, output=subprocess.DEVNULL)
    assert child.stdin
    with child.stdin:  # arguments would show the token to every user of the machine
        json.dump({"server": asdict(server), "code": code, "otherwise": otherwise}, child.stdin)


def _main() -> None:
    from jupyter_client.blocking.client import BlockingKernelClient

    request = json.load(sys.stdin)
    server = Server(**request["server"])
    restarted = server.ask("POST", "/restart")
    client = BlockingKernelClient(connection_file=server.connection_file)
    client.load_connection_file()
    client.start_channels(hb=False)  # a kernel that is slow to start would be taken for dead
    client.wait_for_ready(STARTUP_LIMIT)
    code = request["code" if restarted else "otherwise"]
    client.execute(code, store_history=False, allow_stdin=False, stop_on_error=False, reply=True)
    client.stop_channels()


if __name__ == "__main__":
    _main()

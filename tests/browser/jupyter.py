"""Start a real Jupyter server, and use a notebook in Chromium as a person would."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

from tests.conftest import ROOT
from tests.notebook.page import PATIENCE

MILLISECONDS = 1000 * PATIENCE
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension/themes": {"adaptive-theme": True},  # follows the browser's
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}

# The tracebacks and the red messages of ours that can be seen.
ERRORS = """() => [...document.querySelectorAll(
    '.jp-Notebook :is([data-mime-type="application/vnd.jupyter.stderr"], .gw-message.gw-error)'
)].filter((each) => each.checkVisibility()).map((each) => each.innerText)
.filter((text) => /^\\s*✗|Traceback/.test(text))"""


def wait_until(condition, what):
    deadline = time.monotonic() + MILLISECONDS / 1000
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_notebook(path, *sources):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


@dataclass
class Server:
    url: str
    token: str
    folder: Path

    def address(self, name, app="lab"):
        """Where `app`, "lab" or "notebook", shows the notebook `name`."""
        route = "lab/tree" if app == "lab" else "notebooks"
        return f"{self.url}{route}/{name}?reset&token={self.token}"


@contextlib.contextmanager
def jupyter_server(folder, python=sys.executable, extension=None):
    """Serve `folder`. Kernels inherit this process's variables, JUPYTER_PATH among them.

    `extension`: True serves the checkout's, False switches it off, None takes what is installed.
    """
    own = folder / ".server"
    for plugin, values in SETTINGS.items():
        _write_json(own / "settings" / f"{plugin}.jupyterlab-settings", values)
    disabled = {"gpuwizard": extension is False}
    _write_json(own / "config" / "labconfig" / "page_config.json", {"disabledExtensions": disabled})
    if extension:
        shutil.copytree(ROOT / "js", own / "data/labextensions/gpuwizard", dirs_exist_ok=True)
    token = secrets.token_hex()
    variables = {
        "JUPYTER_PATH": os.pathsep.join([str(own / "data"), os.environ.get("JUPYTER_PATH", "")]),
        "JUPYTER_CONFIG_DIR": own / "config",
        "JUPYTER_RUNTIME_DIR": own / "runtime",
        "JUPYTERLAB_SETTINGS_DIR": own / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": own / "workspaces",
        "JUPYTER_TOKEN": token,
    }
    command = [python, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--port=0", "--LabApp.extension_manager=readonly"]
    with (own / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **variables}, stdout=log, stderr=log
        )

    about = own / "runtime" / f"jpserver-{server.pid}.json"

    def started():
        text = (own / "log").read_text()
        assert server.poll() is None, text
        return "is running at" in text and about.exists() and about.read_text().endswith("}")

    try:
        wait_until(started, "the server")
        info = json.loads(about.read_text())
        yield Server(info["url"], token, folder)
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it hangs if a restart is under way
            server.wait(15)
        server.kill()


@contextlib.contextmanager
def chromium():
    """The Chromium on PATH, or else the one that Playwright has installed."""
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=["--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()


class Notebook:
    """A notebook that is open in `page`, in JupyterLab or Notebook 7, and saved at `path`."""

    def __init__(self, page, path):
        self.page, self.path = page, path
        self._allowed = []
        page.set_default_timeout(MILLISECONDS)
        self.cells = page.locator(".jp-Notebook .jp-Cell")
        self.outputs = page.locator(".jp-Notebook .jp-OutputArea")
        self.wait_for_kernel()

    @classmethod
    @contextlib.contextmanager
    def open(cls, browser, server, name, app="lab", width=1100, height=1000):
        context = browser.new_context(viewport={"width": width, "height": height})
        try:
            page = context.new_page()
            page.goto(server.address(name, app), timeout=MILLISECONDS)
            yield cls(page, server.folder / name)
        finally:
            context.close()

    def wait_for_kernel(self):
        """The indicator also reads "idle" before there is any kernel."""
        self.page.locator(".jp-Toolbar-kernelName", has_not_text="No Kernel").first.wait_for()
        idle = self.page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").first
        for _ in range(3):
            self.page.wait_for_timeout(200)
            idle.wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def run(self, number):
        self.cells.nth(number).locator(".cm-content").click()
        self.page.keyboard.press("Control+Enter")

    def menu(self, title, command):
        self.page.get_by_role("menuitem", name=title, exact=True).click()
        self.page.locator(f".lm-Menu [data-command$='{command}']").click()

    def run_all(self):
        self.menu("Run", ":run-all")

    def button(self, name):
        """Wait for the buttons whose label contains `name`."""
        buttons = self.outputs.get_by_role("button", name=name)
        self.wait(buttons.count, f"the button {name!r}")
        return buttons

    def expect(self, text, cell=None):
        """Wait until the notebook, or that cell of it, shows `text`: a string or a pattern."""
        place = self.page.locator(".jp-Notebook").first if cell is None else self.cells.nth(cell)
        pattern = re.escape(text) if isinstance(text, str) else text
        self.allow(pattern)
        self.wait(lambda: re.search(pattern, " ".join(place.inner_text().split())), repr(text))

    def allow(self, *patterns):
        """An error in which one of these is found belongs to the story."""
        self._allowed += patterns

    def wait(self, condition, what):
        """Fail at once if the page shows an error that is neither allowed nor waited for."""

        def met():
            for error in self.page.evaluate(ERRORS):
                said = " ".join(error.split())
                allowed = not said or any(re.search(each, said) for each in self._allowed)
                assert allowed, f"while waiting for {what}, the page shows an error:\n{error}"
            return condition()

        try:
            return wait_until(met, what)
        except AssertionError:
            print(self.page.locator(".jp-Notebook").first.inner_text())
            raise

    def save(self):
        """Save as the user would, and return what is then on disk."""
        before = self.path.stat().st_mtime_ns
        self.menu("File", "docmanager:save")
        wait_until(lambda: self.path.stat().st_mtime_ns != before, "the save")
        wait_until(lambda: self.path.read_bytes().endswith(b"}\n"), "the whole file")
        return nbformat.read(self.path, 4)

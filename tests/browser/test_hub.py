"""A real JupyterHub, whose users are not root and share an environment that they cannot write.

Needs root, npm and the system's Python. JupyterHub and its proxy go into a scratch folder.
"""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest

from gpuwizard.classroom.template import notebook as template
from gpuwizard.model.request import Request
from gpuwizard.wheels.local_wheels import own_wheel
from tests.browser.jupyter import MILLISECONDS, SETTINGS, Notebook, wait_until
from tests.conftest import OUTSIDE
from tests.notebook.kernels import register_kernel

ACCOUNT = "nobody"
PYTHON = Path("/usr/bin/python{}.{}".format(*sys.version_info))  # every account can read this one
CONFIG = f"""
from jupyterhub.spawner import SimpleLocalProcessSpawner, set_user_setuid

class Spawner(SimpleLocalProcessSpawner):
    def make_preexec_fn(self, name):
        return set_user_setuid({ACCOUNT!r}, chdir=False)

    async def start(self):
        self.popen_kwargs = {{"cwd": self.home_dir}}
        return await super().start()

c.JupyterHub.spawner_class = Spawner
"""

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(os.geteuid() != 0, reason=f"only root can start a server as {ACCOUNT}"),
    pytest.mark.skipif(not shutil.which("npm"), reason="the Hub's proxy needs npm"),
    pytest.mark.skipif(not PYTHON.exists(), reason=f"the Hub's users need {PYTHON}"),
]


def run(*command):
    subprocess.run(command, env=OUTSIDE, check=True)


def make_environment(prefix, *packages):
    run(PYTHON, "-m", "venv", "--without-pip", prefix)
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--system-certs"]
    run(*install, "--link-mode=copy", "--compile-bytecode", "-p", prefix, "pip", *packages)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


@dataclass
class Hub:
    url: str
    password: str
    folder: Path

    def home(self, user):
        return self.folder / "home" / user

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @contextlib.contextmanager
    def quick_start(self, browser, user):
        """Log in as `user`, and open the quick start. Our first cell installs gpuwizard."""
        home = self.home(user)
        source = f"./{own_wheel(home).name}"
        document = template("quickstart", Request(), source)
        first_cell = template("onboarding", Request(), source).cells[1].source
        document.cells[1].source = first_cell.rpartition("%gpu_setup --yes")[0]
        nbformat.write(document, home / "start.ipynb")
        for plugin, values in SETTINGS.items():
            path = home / f".jupyter/lab/user-settings/{plugin}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        run("chown", "-R", "--no-dereference", ACCOUNT, home)
        with browser.new_context(viewport={"width": 1200, "height": 1000}) as context:
            page = context.new_page()
            page.set_default_timeout(MILLISECONDS)
            page.goto(f"{self.url}/hub/user-redirect/lab/tree/start.ipynb")
            page.get_by_label("Username").fill(user)
            page.get_by_label("Password").fill(self.password)
            page.keyboard.press("Enter")
            yield Notebook(page, home / "start.ipynb")


@pytest.fixture(scope="module")
def hub(real_wheels):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other accounts
        folder = Path(name)
        folder.chmod(0o755)
        shared, wheels = folder / "shared", shutil.copytree(real_wheels, folder / "wheels")
        wheels.chmod(0o755)
        make_environment(shared, "jupyterhub>=5.3", "jupyterlab", "ipywidgets")
        run("npm", "install", "--silent", "--prefix", folder, "configurable-http-proxy")
        run(sys.executable, "-m", "pip", "download", "-q", "-d", wheels, own_wheel(folder))
        next(wheels.glob("gpuwizard-*")).unlink()  # no index has it

        hub = Hub(free_address(), secrets.token_hex(), folder)
        sources = {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(wheels),
            "GPUWIZARD_INDEX": str(wheels),
        }
        settings = {
            "JupyterHub.bind_url": hub.url,
            "JupyterHub.hub_bind_url": free_address(),
            "JupyterHub.authenticator_class": "shared-password",
            "SharedPasswordAuthenticator.user_password": hub.password,
            "Authenticator.allow_all": True,
            "ConfigurableHTTPProxy.api_url": free_address(),
            "Spawner.home_dir_template": str(hub.home("{username}")),
            "Spawner.args": ["--LabApp.extension_manager=readonly"],
            "Spawner.environment": sources,
            "Spawner.http_timeout": MILLISECONDS // 1000,
        }
        lines = [f"c.{setting} = {value!r}" for setting, value in settings.items()]
        (folder / "jupyterhub_config.py").write_text("\n".join([CONFIG, *lines]))
        node = Path(shutil.which("node")).parent
        path = os.pathsep.join(map(str, [shared / "bin", folder / "node_modules/.bin", node]))
        variables = {"PATH": path + os.pathsep + os.defpath, "LANG": "C.UTF-8"}
        with (folder / "log").open("w") as log:
            server = subprocess.Popen(
                "jupyterhub", cwd=folder, env=variables, stdout=log, stderr=log
            )

        def started():
            assert server.poll() is None, hub.log
            return "JupyterHub is now running" in hub.log

        try:
            wait_until(started, "the Hub")
            yield hub
        finally:
            server.terminate()
            server.wait()


def screenshot(notebook, name):
    """Kept only if TEST_SCREENS names a folder."""
    if folder := os.environ.get("TEST_SCREENS"):
        notebook.cells.nth(3).evaluate("cell => cell.scrollIntoView()")
        notebook.page.wait_for_timeout(500)
        notebook.page.screenshot(path=Path(folder, f"hub-{name}.png"))


def test_a_shared_environment_is_left_alone_and_the_user_gets_their_own(browser, hub):
    with hub.quick_start(browser, "ada") as notebook:
        notebook.run_all()
        notebook.expect("must not be changed")
        screenshot(notebook, "read-only")
        notebook.button("Use a new environment").click()
        notebook.expect("It goes into ~/torch-env")
        screenshot(notebook, "offer")
        notebook.button("Install torch 2.13.0 (CPU)").click()
        notebook.expect("works on the CPU")
        notebook.expect("Change Kernel")
        screenshot(notebook, "installed")

        notebook.save()
        notebook.page.reload()
        notebook.wait_for_kernel()
        notebook.menu("Kernel", ":change")
        dialog = notebook.page.locator(".jp-Dialog")
        dialog.locator("select").select_option(label=f"Python {PYTHON.name[6:]} (torch-env)")
        dialog.locator(".jp-mod-accept").click()
        notebook.page.locator(".jp-Toolbar-kernelName", has_text="torch-env").wait_for()
        notebook.wait_for_kernel()
        notebook.cells.nth(3).locator(".cm-content").fill(
            "%gpu_smoke\nimport torch\nprint(torch.__file__)"
        )
        notebook.run(3)
        notebook.expect(str(hub.home("ada") / "torch-env/lib"))
        notebook.expect("works on the CPU")
        screenshot(notebook, "new-kernel")
    assert (hub.home("ada") / "torch-env").owner() == ACCOUNT


def test_the_users_own_environment_is_restarted_through_the_hubs_api(browser, hub):
    own = hub.home("bob") / "venv"
    make_environment(own, "ipykernel")
    register_kernel(own / "bin/python", hub.home("bob") / ".local/share/jupyter")
    with hub.quick_start(browser, "bob") as notebook:
        notebook.run_all()
        notebook.button("Install torch 2.13.0 (CPU)").click()
        notebook.expect("The kernel was restarted.")
        wait_until(
            lambda: "works on" in notebook.cells.nth(3).inner_text().split("restarted")[-1],
            "the smoke test in the new kernel",
        )
        assert not notebook.page.locator(".jp-Dialog").count()
        screenshot(notebook, "restarted")
        assert "works on the CPU" in json.dumps(notebook.save().cells[3].outputs)
    requests = [line for line in hub.log.splitlines() if "200 POST /user/bob/api/kernels/" in line]
    assert any("/restart" in line for line in requests)

"""Photograph every screen: `python -m tests.browser.screens FOLDER [SCENE ...]`.

Each is saved light and wide, dark, and narrow. The GPU driver and the index are stand-ins; the
browser, Jupyter, pip and, in the scene "done", torch are real.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.browser.jupyter import Notebook, chromium, jupyter_server, write_notebook
from tests.conftest import ROOT, Venv
from tests.doctor.cure.clinic import Clinic, hub_that_dropped_a_name
from tests.notebook.kernels import PASCAL, gather_dependencies, register_kernel, write_project
from tests.standins.driver import driver_variables
from tests.standins.extension import write_quick_source, write_toolkit
from tests.standins.index import Index
from tests.standins.wheels import enlarge

WIDE, NARROW = {"width": 1100, "height": 1500}, {"width": 480, "height": 1900}
# torch 2.7.1 for CUDA 12.6 and the largest that it needs, with the megabytes of their real wheels
TORCH_MEGABYTES = 821
NEEDS = {
    "nvidia-cublas-cu12==12.6.4.1": 393,
    "nvidia-cuda-nvrtc-cu12==12.6.77": 24,
    "nvidia-cudnn-cu12==9.5.1.17": 571,
    "nvidia-cufft-cu12==11.3.0.4": 200,
    "nvidia-curand-cu12==10.3.7.77": 56,
    "nvidia-cusolver-cu12==11.7.1.2": 158,
    "nvidia-cusparse-cu12==12.5.4.2": 217,
    "nvidia-cusparselt-cu12==0.6.3": 157,
    "nvidia-nccl-cu12==2.26.2": 201,
    "nvidia-nvjitlink-cu12==12.6.85": 20,
    "triton==3.3.1": 156,
}


class Tour:
    def __init__(self, arguments, work, browser):
        self.arguments, self.work, self.browser = arguments, work, browser
        self.index = Index(work / "index")
        ask = [arguments.python, "-c", "import sysconfig; print(sysconfig.get_python_version())"]
        self.index.add_history([subprocess.check_output(ask, text=True).strip()])
        self.packages = arguments.packages or gather_dependencies(work / "packages", "pip")

    @contextlib.contextmanager
    def scene(self, name, *cells, driver=None, torch=None, index=None):
        folder, index = self.work / name, index or self.index
        self.venv = venv = Venv(folder / "course")
        subprocess.run(
            [self.arguments.python, "-m", "venv", "--without-pip", venv.prefix], check=True
        )
        (venv.site / "checkout.pth").write_text(f"{self.packages}\n{ROOT}\n")
        register_kernel(venv.python, folder / ".jupyter")
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "XDG_"))}
        variables.update(HOME=str(folder / ".home"), XDG_CONFIG_DIRS=str(folder))
        variables.update(GPUWIZARD_INDEX=index.url, PIP_INDEX_URL=index.pypi)
        variables.update(JUPYTER_PATH=str(folder / ".jupyter"), PIP_DISABLE_PIP_VERSION_CHECK="1")
        variables.update(driver_variables(**driver) if driver else {})
        if torch:
            wheel = max(
                index.folder.glob(f"whl/*/torch-{torch}-*.whl"),
                key=lambda each: "linux_x86_64" in each.name,
            )
            shutil.unpack_archive(wheel, venv.site, "zip")
        write_notebook(folder / "start.ipynb", f"%load_ext gpuwizard\n{cells[0]}", *cells[1:])
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
            self.server = stack.enter_context(jupyter_server(folder, self.arguments.python, True))
            app = self.arguments.app
            notebook = Notebook.open(self.browser, self.server, "start.ipynb", app, **WIDE)
            self.notebook = stack.enter_context(notebook)
            self.notebook.allow(".")  # errors are among the things to be photographed
            if app == "lab":
                self.notebook.page.keyboard.press("Control+b")  # hide the file browser
            try:
                yield self.notebook
            except Exception:
                self.notebook.page.screenshot(path=self.arguments.folder / f"{name}-stuck.png")
                raise

    def shoot(self, name):
        page = self.notebook.page
        page.mouse.move(0, 0)
        for look in ["light"] if self.arguments.light else ["dark", "narrow", "light"]:
            size = NARROW if look == "narrow" else WIDE
            page.emulate_media(color_scheme="dark" if look == "dark" else "light")
            page.set_viewport_size(size)
            theme = page.locator(f"body[data-jp-theme-light={json.dumps(look != 'dark')}]")
            theme.wait_for(state="attached")
            page.locator("#jupyterlab-splash").wait_for(state="detached")
            page.wait_for_timeout(400)
            top, end = (
                cell.bounding_box()
                for cell in (self.notebook.cells.first, self.notebook.cells.last)
            )
            clip = {**top, "height": end["y"] + end["height"] - top["y"]}
            page.screenshot(path=self.arguments.folder / f"{name}-{look}.png", clip=clip)

    def healthy(self):
        with self.scene("healthy", "%gpu_setup", driver=PASCAL, torch="2.14.1+cu126") as notebook:
            notebook.run_all()
            notebook.expect("is installed and fits")
            self.shoot("healthy")
            notebook.save()
            notebook.menu("Kernel", ":restart")
            notebook.page.get_by_role("button", name="Confirm Kernel Restart").click()
            self.reopen()
            notebook.page.wait_for_timeout(6000)
            self.shoot("healthy-reopened")

    def readme(self):
        """docs/images/form.png"""
        for wheel in self.index.folder.glob("**/torch-2.7.1*.whl"):
            if wheel.parent.name in ("cu126", "pypi"):
                wheel.unlink()
        torch = self.index.add_torch("2.7.1", "cu126", requires=NEEDS)
        enlarge(torch, TORCH_MEGABYTES * 10**6)
        for pin, megabytes in NEEDS.items():
            enlarge(self.index.add(*pin.split("==")), megabytes * 10**6)
        with self.scene("readme", "%gpu_setup", driver=PASCAL, torch="2.7.1+cu128") as notebook:
            notebook.run_all()
            notebook.expect("packages change")
            notebook.button("Options").click()
            notebook.button("✓ chosen")
            notebook.page.mouse.move(0, 0)
            form = notebook.outputs.locator(".gw-form").bounding_box()
            clip = {"x": form["x"] - 10, "y": form["y"] - 4, "width": form["width"] + 20}
            clip["height"] = form["height"] + 8
            notebook.page.screenshot(path=self.arguments.folder / "form.png", clip=clip)

    def wrong(self):
        big = self.index.add("big", "1", files={"big.bin": os.urandom(30_000_000)})
        self.index.add_torch("2.14.1", "cu126", requires=["big"], tag="py3-none-any")
        for wheel in self.index.folder.glob("whl/cu126/torch-2.14.1*-cp*"):
            wheel.unlink()
        with self.scene("wrong", "%gpu_setup", driver=PASCAL, torch="2.14.1+cu130") as notebook:
            notebook.run_all()
            notebook.expect("packages change")
            self.shoot("wrong-build")
            notebook.button("Options").click()
            notebook.button("✓ chosen")
            self.shoot("options")
            notebook.button("✗ GPU too old").first.click()
            notebook.button("Show one that works")
            self.shoot("picked-a-bad-build")
            notebook.button("Show one that works").click()
            notebook.expect("packages change")
            notebook.button("Options").click()
            self.index.rate = 1_000_000
            notebook.button("Install").click()
            notebook.expect("s left")
            self.shoot("installing")
            notebook.button("Cancel").click()
            notebook.expect("packages change")
            self.shoot("cancelled")
            self.index.rate, self.index.drops = None, {big.name: [0] * 99}
            notebook.button("Install").click()
            notebook.button("Try again")
            self.shoot("download-failed")
            self.index.drops = {}
            notebook.button("Try again").click()
            notebook.button("Undo")  # the stand-in torch fails the smoke test
            self.shoot("test-failed")
            notebook.button("Keep it and restart").click()
            notebook.expect("did not pass its test")
            self.shoot("kept-and-restarted")
            self.only("%gpu_setup", "Undo the install")
            self.shoot("setup-after-a-failed-test")
            self.only("%gpu_undo", "Undo brings back")
            self.shoot("undo")
            notebook.button("Undo").click()
            notebook.expect("was taken back")
            self.shoot("undone")

    def only(self, line, awaited):
        """Run `line` as the notebook's only cell."""
        notebook = self.notebook
        while notebook.cells.count() > 1:
            notebook.cells.last.locator(".jp-InputPrompt").click()
            notebook.page.keyboard.type("dd")
        notebook.cells.first.locator(".cm-content").fill(f"%load_ext gpuwizard\n{line}")
        notebook.run(0)
        notebook.page.wait_for_timeout(1000)
        notebook.expect(awaited)

    def others(self):
        """A project, a refusal, a compile, a replaced torch, and a fault of our own."""
        self.index.add_torch("2.14.2", "cu126", "sm_60", requires=["not-on-any-index"])
        names = [f"package{number}" for number in range(12)]
        for name in (*names, "setuptools", "wheel", "ninja", "packaging", "psutil"):
            self.index.add(name, "90.0", files={f"standin_{name}.py": ""})
        folder = self.work / "others"
        write_quick_source(folder / "splat")
        needs = ["torch==2.7.1", "torchvision", *names, "own @ git+https://example.org/own"]
        (folder / "pyproject.toml").write_text(
            "[build-system]\nrequires = []\n"
            f'[project]\nname = "paper"\nversion = "1"\ndependencies = {json.dumps(needs)}\n'
        )
        toolkit = {"CUDA_HOME": str(write_toolkit(self.work / "cuda", "12.6"))}
        scene = self.scene("others", "", driver=PASCAL, torch="2.14.1+cu126")
        with mock.patch.dict(os.environ, toolkit), scene as notebook:
            self.only("%gpu_setup --from . --rest", "packages change")
            self.shoot("project")
            notebook.outputs.get_by_text("packages change").last.click()
            self.shoot("project-unfolded")
            self.only("%gpu_setup --torch 2.14.2", "Try again")
            self.shoot("cannot-be-installed")
            self.only("%gpu_compile ./splat", "Compile and install")
            self.shoot("compile")
            self.only("%pip install -q --force-reinstall --no-deps torch==2.14.1", "replaced")
            notebook.button("Put torch")
            self.shoot("replaced")
            fault = "import gpuwizard.notebook.setup_form as form; form.install = None"
            self.only(f"{fault}\n%gpu_setup --torch 2.7.1", "change")
            notebook.button("Install").click()
            notebook.button("Try again")
            self.shoot("our-own-fault")

    def broken(self):
        driver = {**PASCAL, "faults": {"nvmlInit": 18, "cuInit": 803}}
        with self.scene("broken", "%gpu_setup", "%gpu_setup --yes", driver=driver) as notebook:
            notebook.run_all()
            notebook.expect("Fix:")
            notebook.button("Try again")
            self.shoot("broken-driver")

    def doctor(self):
        error = (
            "RuntimeError('CUDA error: no kernel image is available for execution on the device')"
        )
        cells = (f"raise {error}", "%gpu_doctor", "%gpu_doctor --paste")
        with self.scene("doctor", *cells, driver=PASCAL, torch="2.14.1+cu130") as notebook:
            for number in range(3):
                notebook.run(number)
            notebook.outputs.get_by_role("textbox").fill(error)
            notebook.button("Diagnose").click()
            notebook.expect("Report, to copy", cell=2)
            self.shoot("doctor")

    def cure(self):
        with self.scene("cure", "import painter", driver=PASCAL, torch="2.14.1+cu126") as notebook:
            hub_that_dropped_a_name(Clinic(self.index, self.venv, None))
            notebook.run(0)
            notebook.button("Find a fix")
            self.shoot("cure-offered")
            notebook.button("Find a fix").click()
            notebook.button("Install it")
            self.shoot("cure-found")
            notebook.button("Install it").click()
            notebook.expect("The kernel was restarted")
            self.shoot("cured")

    def done(self):
        index = Index(self.work / "real")
        download = ["pip", "download", "-q", "-d", index.folder / "pypi"]
        subprocess.run([sys.executable, "-m", *download, "torch==2.13.0+cpu", "numpy"], check=True)
        with self.scene("done", "%gpu_setup", "z = 1", index=index) as notebook:
            notebook.run(0)
            notebook.expect("packages change")
            self.shoot("first")
            notebook.button("Install").click()
            notebook.expect("Cancel")
            notebook.run(1)
            notebook.button("Restart now")
            self.shoot("restart-held")
            notebook.save()
            held = shutil.copy(notebook.path, notebook.path.with_name("held.ipynb"))
            notebook.button("Restart now").click()
            notebook.expect("on cpu: 250")
            self.shoot("done")
            hub_that_dropped_a_name(Clinic(index, self.venv, None))
            write_project(notebook.path.parent, "import painter", ["torch", "painter"])
            self.only("%gpu_setup --from . --editable", "To install beside it")
            notebook.button("Install").click()
            notebook.button("Find a fix")
            self.shoot("imports-fail")
            self.reopen(held.name)
            notebook.page.wait_for_timeout(6000)
            self.shoot("restart-held-reopened")
            export = [sys.executable, "-m", "nbconvert", "--to=html", "--log-level=ERROR"]
            subprocess.run([*export, held], check=True)
            notebook.page.route("http*://**", lambda route: route.abort())
            notebook.page.goto(held.with_suffix(".html").as_uri())
            picture = self.arguments.folder / "restart-held-export.png"
            notebook.page.locator("main").screenshot(path=picture)

    def reopen(self, name="start.ipynb"):
        self.notebook.page.on("dialog", lambda dialog: dialog.accept())
        self.notebook.page.goto(self.server.address(name, self.arguments.app))
        self.notebook.wait_for_kernel()


SCENES = ("readme", "healthy", "wrong", "others", "broken", "doctor", "cure", "done")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenes", nargs="*", help=f"default: {' '.join(SCENES)}")
    parser.add_argument("--app", choices=("lab", "notebook"), default="lab")
    parser.add_argument("--python", default=sys.executable, help="of another Jupyter to use")
    parser.add_argument("--packages", help="that Python's site-packages, for the kernel")
    parser.add_argument("--light", action="store_true", help="leave out dark and narrow")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work, chromium() as browser:
        tour = Tour(arguments, Path(work), browser)
        for scene in arguments.scenes or SCENES:
            getattr(tour, scene)()


if __name__ == "__main__":
    main()

"""The first cell run again, and the class report: python -m benchmarks.lab"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openpyxl

from gpuwizard.classroom.template import cells
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot_text import one_line, parse_snapshot
from gpuwizard.wheels.local_wheels import own_wheel
from tests.conftest import Venv
from tests.notebook.kernels import gather_dependencies, open_page, register_kernel
from tests.standins.driver import driver_variables
from tests.standins.index import Index

RUNS = 5
CARDS = {
    "GeForce GTX 1060": "6.1",
    "GeForce GTX 1650": "7.5",
    "GeForce RTX 3060": "8.6",
    "GeForce RTX 4070": "8.9",
    "GeForce RTX 5070": "12.0",
}
DRIVERS = ["470.82.01", "535.104.05", "560.35.03", "580.65.06"]
BUILDS = ["2.5.1+cpu", "2.5.1+cu124", "2.7.1+cu118", "2.8.0+cu128", "2.9.1+cu126", "2.9.1+cu130"]
# A child's peak memory counts its parent's, so a small parent does the measuring.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, megabytes)
"""


def write_class(folder, size):
    pick = random.Random(size).choice
    folder.mkdir()
    for number in range(size):
        card = pick(list(CARDS))
        machine = {
            "os": pick(["linux", "windows"]),
            "arch": "x86_64",
            "python": pick(["3.10", "3.11", "3.12"]),
            "driver": pick(DRIVERS),
            "gpus": [{"vendor": "nvidia", "name": card, "capability": CARDS[card]}],
        }
        installed = {"packages": {"torch": pick(BUILDS), "numpy": "2.2.0"}}
        snapshot = {"format": 1, "machine": machine, "installed": installed}
        (folder / f"student-{number}.json").write_text(json.dumps(snapshot, indent=1))


def write_form(folder, size):
    """The same class, as one workbook of hand-in lines."""
    write_class(folder, size)
    book = openpyxl.Workbook()
    book.active.append(["Completion time", "Email", "Name", "Your line"])
    for path in list(folder.iterdir()):
        line = one_line(parse_snapshot(path.read_text(), path.name))
        book.active.append(["1/5/26 9:00:00", f"{path.stem}@uni.test", path.stem, line])
        path.unlink()
    book.save(folder / "form.xlsx")


def report(folder, size, write=write_class):
    """The whole command's seconds, CPU seconds and megabytes."""
    write(folder, size)
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "gpuwizard", "report", folder]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(RUNS)]
    seconds, cpu, megabytes = zip(*runs)
    return statistics.median(seconds), statistics.median(cpu), max(megabytes)


def timed(page, cell):
    start = time.perf_counter()
    assert page.run(cell) == "ok" and "nothing was changed" in page.text, page.text
    return time.perf_counter() - start


def first_cell(folder):
    """Its seconds as a new kernel's first cell, and once more in that kernel; and its requests."""
    index, venv = Index(folder / "index"), Venv(folder / "venv")
    index.add_torch("2.5.1", "cu124")
    index.add("numpy", "2.2.0")
    subprocess.run([sys.executable, "-m", "venv", venv.prefix], check=True)
    (venv.site / "packages.pth").write_text(f"{gather_dependencies(folder / 'packages')}\n")
    register_kernel(venv.python, folder / "jupyter")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        del os.environ[name]
    os.environ.update(
        driver_variables(),
        JUPYTER_PATH=str(folder / "jupyter"),
        PIP_CONFIG_FILE=os.devnull,
        PIP_INDEX_URL=index.pypi,
        GPUWIZARD_INDEX=index.url,
        GPUWIZARD_CACHE=str(folder / "cache"),
    )
    written = cells("onboarding", Request(verify=False), str(own_wheel(folder)))
    cell = next(text for kind, text in written if kind == "folded")
    with open_page() as page:
        assert page.run(cell) == "ok", page.text
    index.hits.clear()
    runs = []
    for _ in range(RUNS):
        with open_page() as page:
            runs.append((timed(page, cell), timed(page, cell)))
    index.close()
    return (*map(statistics.median, zip(*runs)), len(index.hits))


def main():
    with tempfile.TemporaryDirectory() as name:
        os.chdir(name)  # or the kernel would import the checkout, and install nothing
        new, same, requests = first_cell(Path(name))
        print(f"The first cell again, in a new kernel: {new:.2f} s (target: under 1 s)")
        print(f"  in the same kernel: {same:.2f} s; requests to an index: {requests} (target: 0)")
        usual, large = (report(Path(name, str(n)), n) for n in (60, 600))
        form = report(Path(name, "form"), 600, write_form)
        figures = "{:.2f} s ({:.2f} s of CPU), {:.0f} MB (target: 5 s, 200 MB)"
        print(f"A report on 600 machines: {figures.format(*large)}")
        print(f"  {large[1] / usual[1]:.1f} times the CPU time for 60 (target: at most 10)")
        print(f"  from a form's workbook: {figures.format(*form)}")


if __name__ == "__main__":
    main()

"""How long the doctor takes: python -m benchmarks.doctor [PYTHON_WITH_TORCH]"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from gpuwizard.diagnosis.findings import diagnose, hint
from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.model.snapshot import Snapshot
from tests.pastes import COLLECT_ENV, PIP_LIST, SMI, TRACEBACK
from tests.standins.driver import driver_variables

PASTE = SMI + COLLECT_ENV + PIP_LIST + TRACEBACK


def seconds(action):
    return statistics.median(timeit.repeat(action, number=1, repeat=7))


def running(*command):
    return seconds(lambda: subprocess.run(command, capture_output=True))


def doctor(*options):
    return running(sys.executable, "-m", "gpuwizard", "doctor", "--json", *options)


def main():
    with tempfile.TemporaryDirectory() as folder:
        paste, snapshot = Path(folder, "paste.txt"), Path(folder, "machine.json")
        paste.write_text(PASTE)
        snapshot.write_text(json.dumps(parse_paste(PASTE).to_json()))
        print(f"From a snapshot: {doctor('--snapshot', snapshot):.2f} s (target: under 1 s)")
        print(f"From a paste: {doctor('--paste', paste):.2f} s (target: under 1 s)")
    usual, large = (seconds(lambda n=n: diagnose(parse_paste(PASTE * n))) for n in (1, 10))
    print(f"A paste ten times the size: {large / usual:.1f} times as long (target: at most 10)")
    hinting = seconds(lambda: hint(Snapshot(error=TRACEBACK)))
    print(f"A hint at a failing cell: {hinting * 1000:.0f} ms")
    for python in sys.argv[1:]:
        importing = running(python, "-c", "import os, torch; os._exit(0)")
        beyond = doctor("--python", python) - importing
        print(f"Live, beyond {importing:.2f} s of import: {beyond:.2f} s (target: under 1.5 s)")
    os.environ.update(driver_variables())
    print(f"Live, this Python, stand-in driver: {doctor():.2f} s (target: under 1.5 s)")


if __name__ == "__main__":
    main()

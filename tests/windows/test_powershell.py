"""Printed commands, run by conda-forge's PowerShell for Linux."""

import json
import shutil
import subprocess
import sys

import pytest

from gpuwizard.system.windows import command_line
from tests.conftest import OUTSIDE
from tests.standins.conda import program

pytestmark = pytest.mark.slow
FOLDERS = ["plain", "Ann Lee", "O'Neil", "Zoë O’Neil (2)", "R&D", "a$b's", "a`b;c"]
WORDS = ["numpy<2", ">=2.4,<2.8", "==2.4,!=2.4.1", "a[b]==2.5.1+cu121", "1.10", "torch @ file:///a%20b.whl"]  # fmt: skip
WORDS += ["https://host/a?b=1&c#d", 'x; os_name=="nt"', "@a", "#a", "{a}", "==2.5.*"]


@pytest.fixture(scope="module")
def powershell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("powershell") / "env"
    create = [program("micromamba", tmp_path_factory), "create", "-qyp", folder]
    create += ["-c", "conda-forge", "powershell"]
    subprocess.run(create, env=OUTSIDE, check=True)
    env = {**OUTSIDE, "DOTNET_ROOT": f"{folder}/lib/dotnet", "POWERSHELL_TELEMETRY_OPTOUT": "1"}

    def run(lines):
        script = folder / "typed.ps1"
        script.write_text("\n".join(lines), "utf-8")
        command = [folder / "bin" / "pwsh", "-NoProfile", "-File", script]
        said = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
        return list(map(json.loads, said.splitlines()))

    yield run
    shutil.rmtree(folder)


def echoing(program):
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!{sys.executable}\nimport json, sys; print(json.dumps(sys.argv[1:]))")
    program.chmod(0o755)
    return str(program)


def test_every_word_arrives_as_it_was(powershell, tmp_path):
    pythons = [echoing(tmp_path / folder / "python") for folder in FOLDERS]
    lines = [command_line([python, python, *WORDS], {}, for_cmd=False) for python in pythons]
    assert powershell(lines) == [[python, *WORDS] for python in pythons]


def test_a_command_with_a_variable_reaches_cmd_whole(powershell, tmp_path):
    line = command_line([r"C:\Zoë O'Neil\python.exe", "numpy<2"], {"A": " "}, for_cmd=False)
    for_cmd = 'set A= && "C:\\Zoë O\'Neil\\python.exe" "numpy<2"'
    assert powershell([line.replace("cmd", echoing(tmp_path / "cmd"), 1)]) == [["/c", for_cmd]]

import subprocess
from pathlib import Path

import pytest

from gpuwizard.cli import main
from tests.conftest import ROOT
from tests.notebook.kernels import kernel_packages  # noqa: F401 (a fixture)

STARTUP = Path("ipython/profile_default/startup/50-gpuwizard.py")


@pytest.fixture(autouse=True)
def profile(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


@pytest.fixture
def enable(capsys):
    def run(off, status=0):
        assert main(["enable", *["--off"] * off]) == status
        return "".join(capsys.readouterr())

    return run


def test_the_magics_come_and_go_and_other_kernels_notice_nothing(enable, venv, kernel_packages):  # noqa: F811
    def ipython(line):
        command = [venv.python, "-m", "IPython", "-c", line]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stdout + done.stderr

    (venv.site / "packages.pth").write_text(f"{kernel_packages}\n")
    enable(off=False)
    assert ipython("print('gpu_setup' in get_ipython().magics_manager.magics['line'])") == "False\n"
    (venv.site / "checkout.pth").write_text(f"{ROOT}\n")
    assert "--require-gpu" in ipython("%gpu_setup --help")
    assert "Removed" in enable(off=True)
    assert "not found" in ipython("%gpu_setup --help")


def test_it_may_be_repeated_either_way(enable):
    assert enable(off=False) == enable(off=False)
    enable(off=True)
    assert "nothing was changed" in enable(off=True)
    assert not list(STARTUP.parent.iterdir())


@pytest.mark.parametrize("off", [False, True])
def test_a_file_of_the_users_own_is_left_alone(enable, off):
    STARTUP.parent.mkdir(parents=True)
    STARTUP.write_text("mine = 1")
    assert "left alone" in enable(off, status=1)
    assert STARTUP.read_text() == "mine = 1"

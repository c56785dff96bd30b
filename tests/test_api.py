import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwizard
from gpuwizard.model.problem import Cancelled
from tests.conftest import ROOT
from tests.machines import snapshot_file


@pytest.fixture(autouse=True)
def stocked(index, driver):
    driver(gpus=[("Tesla T4", "7.5")], version="580.65.06", cuda="13.0")
    for release, vision in {"2.8.0": "0.23.0", "2.9.1": "0.24.1"}.items():
        index.add_torch(release, "cu126")
        index.add("torchvision", vision, "cu126", requires=[f"torch=={release}"])
    index.add("numpy", "2.2.0")


def test_ensure_installs_once_and_returns_the_document(venv):
    options = {"python": venv.python, "torch": "2.8", "with_": ["torchvision"], "no_verify": True}
    first, again = gpuwizard.ensure(**options), gpuwizard.ensure(**options)
    assert (first["changed"], first["build"]["torch"], again["changed"]) == (True, "2.8.0", False)
    assert venv.run("-c", "import torchvision; print(torchvision.__version__)") == "0.23.0+cu126"


@pytest.mark.parametrize(
    ("options", "code", "told"),
    [
        ({"torch": "1.0.1"}, "no-matching-wheel", "gpuwizard install --yes"),
        ({"torch": 2.10}, "bad-input", "as text"),
        ({"colour": "red"}, "bad-input", "--colour"),
    ],
)
def test_ensure_raises_where_the_command_would_fail(options, code, told):
    with pytest.raises(gpuwizard.Error, match=told) as raised:
        gpuwizard.ensure(snapshot=snapshot_file(("T4", "7.5"), driver="580"), **options)
    assert pickle.loads(pickle.dumps(raised.value)).problem["code"] == code


def test_ensure_raises_after_replacing_what_is_imported(venv, index):
    venv.pip("install", "torch==2.8.0", "--index-url", f"{index.url}/cu126")
    ours = [str(ROOT), str(Path(pytest.__file__).parent.parent)]
    code = (
        f"import sys, torch; sys.path += {ours}; import gpuwizard\n"
        "try: gpuwizard.ensure(torch='2.9.1', no_verify=True)\n"
        "except gpuwizard.Error as error: print(error.problem['code'], error.result['changed'])"
    )
    assert venv.run("-c", code) == "stale-kernel True"
    assert venv.torch_version() == "2.9.1+cu126"


def test_ensure_does_not_raise_for_what_python_itself_loads_of_setuptools(venv, index):
    hook = {"_distutils_hack/__init__.py": "", "distutils-precedence.pth": "import _distutils_hack"}
    for version in ("65.5.0", "80.0.0"):
        index.add("setuptools", version, files=hook)
    index.add_torch("2.10.0", "cu126", requires=["setuptools>=77"])
    venv.pip("install", "setuptools==65.5.0")
    ours = [str(ROOT), str(Path(pytest.__file__).parent.parent)]
    code = (
        f"import sys; sys.path += {ours}; import gpuwizard\n"
        "done = gpuwizard.ensure(torch='2.10.0', no_verify=True)\n"
        "print('_distutils_hack' in sys.modules, *(each['was'] for each in done['packages']))"
    )
    said = venv.run("-c", code).split()
    assert said[0] == "True" and "65.5.0" in said


def test_importing_gpuwizard_loads_nothing_else():
    code = "import sys, gpuwizard; print(*sorted(m for m in sys.modules if m.startswith(('gpuwizard', 'packaging'))))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert loaded.split() == ["gpuwizard", "gpuwizard.api", "gpuwizard.version"]


def test_ctrl_c_reaches_the_caller_as_itself(venv, monkeypatch):
    def interrupted(*_):
        raise Cancelled

    monkeypatch.setattr("gpuwizard.install.carry_out.ensure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gpuwizard.ensure(python=venv.python)

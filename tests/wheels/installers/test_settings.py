import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure
from gpuwizard.wheels.installers.commands import Call
from gpuwizard.wheels.installers.uv import uv_flags
from gpuwizard.wheels.installers.uv_settings import read_settings
from tests.standins.installs import Desk, plan_for, served
from tests.standins.wheels import make_wheel
from tests.values import Machine


def test_pips_variables_beat_its_files_and_install_beats_global(venv, monkeypatch):
    (venv.prefix / "pip.conf").write_text(
        "[global]\nindex-url = http://file/\nfind-links = /global\ntrusted-host = a b\n"
        "proxy = http://proxy:3128\n[install]\nfind-links =\n  /one\n  /two\n"
    )
    monkeypatch.setenv("PIP_INDEX_URL", "http://variable/")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://extra/")
    settings = Desk(venv).installer.settings()
    assert settings.indexes == ("http://variable/", "http://extra/")
    assert settings.find_links == ("/one", "/two")
    assert (settings.trusted_hosts, settings.proxy) == (("a", "b"), "http://proxy:3128")


def test_pip_and_uv_each_name_their_default_index(venv, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    (default,) = Desk(venv, "pip").installer.settings().indexes
    assert Desk(venv, "uv").installer.settings().indexes == (default,)


def test_uvs_project_user_and_variables_are_joined(venv, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("UV_INDEX", "http://variable/")
    monkeypatch.setenv("UV_INDEX_MY_LAB_USERNAME", "ann")
    monkeypatch.setenv("UV_INDEX_MY_LAB_PASSWORD", "p@ss")
    user = Path.home() / ".config/uv/uv.toml"
    user.parent.mkdir(parents=True)
    user.write_text('index-url = "http://user/"\nextra-index-url = ["http://extra/"]\n')
    (tmp_path / "pyproject.toml").write_text(
        '[tool.uv.pip]\nfind-links = ["wheels"]\n'
        '[[tool.uv.index]]\nname = "my-lab"\nurl = "http://lab/"\ndefault = true\n'
        '[[tool.uv.index]]\nname = "only-if-named"\nurl = "http://explicit/"\nexplicit = true\n'
    )
    assert Desk(venv, "uv").installer.settings().indexes[0] == "http://user/"  # with no consent
    settings = read_settings(find_uv_bin())
    assert settings.indexes == ("http://ann:p%40ss@lab/", "http://variable/", "http://extra/")
    assert settings.find_links == (str(tmp_path / "wheels"),)


@pytest.mark.parametrize(("tool", "file"), [("pip", "venv/pip.conf"), ("uv", "uv.toml")])
def test_a_broken_settings_file_is_named(tool, file, venv, tmp_path):
    (tmp_path / file).write_text("index-url http://nowhere/\n")
    with pytest.raises(Failure) as failure:
        Desk(venv, tool).installer.settings()
    assert file in repr(failure.value.problem)


def test_an_environment_without_pip_takes_uv_or_borrows_ours(venv, index):
    for part in venv.site.glob("pip*"):
        shutil.rmtree(part)
    assert Desk(venv, None).installer.name == "uv"
    pytest.importorskip("pip")
    index.add("packaging", "1.0")  # beside our pip lies another, which must not count
    torch = served(index, index.add_torch("2.14.1", "cpu", requires=["packaging"]))
    Desk(venv, "pip").install(torch)
    assert Desk(venv).packages == {"torch": "2.14.1+cpu", "packaging": "1.0"}


@pytest.mark.parametrize(
    ("folder", "variables", "expected"),
    [
        ("lab/packages/member/notebooks", {}, "lab"),
        ("lab/packages/excluded", {}, "excluded"),
        ("lab/apart/notebooks", {}, "apart"),
        (".", {"UV_PROJECT": "lab/apart"}, "apart"),
        (".", {"UV_WORKING_DIR": "lab"}, "lab"),
        (".", {}, "system"),
        (".", {"UV_NO_SYSTEM_CONFIG": "1"}, None),
    ],
)
def test_uvs_files_are_those_that_uv_itself_reads(folder, variables, expected, monkeypatch):
    def links(name):
        return f'find-links = ["http://{name}.invalid/"]\n'

    for project in map(Path, ("lab", "lab/packages/member", "lab/packages/excluded", "lab/apart")):
        (project / "notebooks").mkdir(parents=True)
        (project / "notebooks/uv.toml").write_text(links("notebooks"))
        head = f'[project]\nname = "{project.name}"\nversion = "1"\n[tool.uv]\n'
        (project / "pyproject.toml").write_text(head + links(project.name))
    with Path("lab/pyproject.toml").open("a") as file:
        file.write('workspace = {members = ["packages/*"], exclude = ["packages/excluded"]}\n')
    system = Path(os.environ["XDG_CONFIG_DIRS"], "uv/uv.toml")
    system.parent.mkdir(parents=True)
    system.write_text(links("system"))
    monkeypatch.chdir(folder)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    uv = find_uv_bin()
    shown = subprocess.check_output([uv, "pip", "install", "--show-settings", "any"], text=True)
    ours = re.findall(r"\b(\w+)\.invalid", str(read_settings(uv).find_links))
    assert ours == list(dict.fromkeys(re.findall(r"\b(\w+)\.invalid", shown)))
    assert next(iter(ours), None) == expected


@pytest.mark.parametrize(
    ("tag", "system"),
    [
        ("macosx_14_0_arm64", {"os": "macos", "arch": "arm64", "os_version": "14.5"}),
        ("manylinux_2_35_aarch64", {"os": "linux", "arch": "aarch64", "glibc": "2.35"}),
    ],
)
def test_uv_takes_the_wheels_that_another_machines_system_can_run(tag, system, tmp_path):
    wheel = make_wheel(tmp_path, "compiled", "1", tag=f"py3-none-{tag}")
    flags = uv_flags(replace(plan_for(), machine=Machine(**system)))
    dry_run = Call((find_uv_bin(), "pip", "install", "--dry-run", "-p", sys.executable, str(wheel)))
    assert "+ compiled" in (dry_run + flags).run("uv", Job()).err

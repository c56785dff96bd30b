import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwizard.backend import pip_guard
from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.model.request import NextStep, Request
from tests.conftest import Venv
from tests.standins.installs import Desk, served
from tests.standins.wheels import make_wheel


@pytest.fixture
def desk(venv):
    return Desk(venv)


@pytest.fixture
def torch(index):
    index.add("torch", "2.15.0")
    return served(index, index.add_torch("2.14.1", "cu126"))


def test_unasked_nothing_is_written_that_could_stop_pip(desk, index, torch, tmp_path):
    desk.install(torch)
    assert not [*desk.venv.prefix.glob("gpuwizard*"), *desk.venv.prefix.glob("pip.conf")]
    moved = Venv(desk.venv.prefix.rename(tmp_path / "moved"))
    moved.pip("uninstall", "-y", "torch")
    moved.pip("install", "torch==2.15.0")


def test_the_choice_is_made_at_any_time_and_outlasts_undo(desk, index, torch, cli, driver):
    def guard(*words, status=0):
        done = cli(*words, "--python", desk.venv.python)
        assert done.returncode == status, done.stdout + done.stderr
        return pip_guard.pinned(desk.environment)

    driver()
    index.add("numpy", "2.2.0")
    assert guard("guard", "--on", status=1) is None
    desk.install(served(index, index.add_torch("2.6.0", "cu124")), extras=("numpy",))
    desk.install(torch)
    assert guard("guard", "--on") == "torch==2.14.1+cu126"
    assert guard("undo", "--yes") == "torch==2.6.0+cu124"
    desk.install(torch)
    assert guard("guard", "--off") is None
    assert guard("undo", "--yes") is None
    assert guard("guard", "--on", "--off", status=2) is None

    keep = "install", "--yes", "--no-verify"
    Path("gpuwizard.toml").write_text("guard = true")
    assert guard(*keep) is None
    own = Path.home() / ".config/gpuwizard"
    own.mkdir(parents=True)
    Path("gpuwizard.toml").rename(own / "gpuwizard.toml")
    assert guard(*keep, "--no-guard") is None
    assert guard(*keep) == "torch==2.6.0+cu124"


def test_a_later_pip_install_keeps_torch_and_the_users_constraints(
    desk, index, torch, tmp_path, cli
):
    (tmp_path / "site.txt").write_text("numpy<2\n")
    desk.venv.pip("config", "--user", "set", "global.constraint", tmp_path / "site.txt")
    index.add("numpy", "1.26.4"), index.add("numpy", "2.2.0")
    index.add("lightning", "2.0", requires=["torch", "numpy"])
    index.add("greedy", "1.0", requires=["torch>=2.15"])
    desk.install(torch, guard=True)

    desk.venv.pip("install", "--force-reinstall", "--upgrade", "lightning", "torch")
    assert desk.packages == {"torch": "2.14.1+cu126", "numpy": "1.26.4", "lightning": "2.0"}
    greedy = [desk.venv.python, "-m", "pip", "install", "greedy"]
    refused = subprocess.run(greedy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    explained = diagnose(parse_paste(refused.stdout))[0]
    assert (refused.returncode, explained.code) == (1, "guard-conflict")
    assert "greedy 1.0 depends on torch>=2.15" in explained.evidence[0]
    assert desk.installer.settings().constraints == (str(tmp_path / "site.txt"),)

    desk.venv.pip("config", "--user", "set", "global.constraint", tmp_path / "moved.txt")
    (tmp_path / "site.txt").rename(tmp_path / "moved.txt")
    desk.install(served(index, index.add_torch("2.14.0", "cu126")))
    assert desk.venv.torch_version() == "2.14.0+cu126"
    assert "site.txt" not in pip_guard.config_file(desk.environment).read_text()

    asked = Request(python=str(desk.venv.python), variant="cu126")
    lift = NextStep.of(desk.told["guarded"].remedy, asked).command_line
    assert lift == ["gpuwizard", "guard", "--off", "--python", asked.python]
    assert "gpuwizard guard --off" in pip_guard.pin_file(desk.environment).read_text()
    assert "pip is held to torch==2.14.0+cu126" in cli("guard", "--python", desk.venv.python).stdout
    assert cli(*lift[1:]).returncode == 0
    assert not [*desk.venv.prefix.glob("gpuwizard*"), *desk.venv.prefix.glob("pip.conf")]
    assert subprocess.run(greedy, capture_output=True).returncode == 0


def test_it_costs_no_request_and_torch_can_still_be_reinstalled(desk, index, torch, tmp_path):
    desk.install(torch, guard=True)
    wheel = make_wheel(tmp_path / "local", "lightning", "2.0", requires=["torch"])
    index.hits.clear()
    desk.venv.pip("install", wheel)
    assert index.hits == []
    desk.venv.pip("install", "--force-reinstall", wheel)
    assert desk.venv.torch_version() == "2.14.1+cu126"


def test_an_isolated_build_that_needs_torch_works(desk, index, torch, tmp_path):
    desk.install(torch, guard=True)
    built, source = make_wheel(tmp_path / "built", "extension", "1.0"), tmp_path / "extension"
    source.mkdir()
    (source / "backend.py").write_text(
        "import shutil, torch\n"
        "def build_wheel(folder, *more, **named):\n"
        f"    shutil.copy({str(built)!r}, folder)\n"
        f"    return {built.name!r}\n"
    )
    (source / "pyproject.toml").write_text(
        "[build-system]\nrequires = ['torch']\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    desk.venv.pip("install", source)
    assert desk.packages["extension"] == "1.0"


@pytest.mark.parametrize("mishap", ["moved", "copied", "deleted"])
def test_the_doctor_names_a_lost_pin_and_install_mends_it(
    mishap, desk, index, cli, driver, tmp_path
):
    driver()
    index.add("numpy", "2.2.0")
    desk.install(served(index, index.add_torch("2.6.0", "cu124")), extras=("numpy",), guard=True)
    venv = desk.venv if mishap == "deleted" else Venv(tmp_path / "new place")
    if mishap == "moved":
        desk.venv.prefix.rename(venv.prefix)
    elif mishap == "copied":
        shutil.copytree(desk.venv.prefix, venv.prefix, symlinks=True)
    else:
        pip_guard.pin_file(desk.environment).unlink()
    environment = Desk(venv).environment
    assert pip_guard.trouble(environment).severity == ("warning" if mishap == "copied" else "error")
    if mishap == "moved":
        assert "guard-broken" in cli("doctor", "--json", "--python", venv.python).stdout

    done = cli("install", "--yes", "--no-verify", "--python", venv.python)
    assert "is installed and fits" in done.stdout and "to mend pip's settings" in done.stderr
    assert pip_guard.trouble(environment) is None
    expected = [] if mishap == "deleted" else [pip_guard.pin_file(environment).as_uri()]
    assert pip_guard.named(environment) == expected
    venv.pip("install", "numpy")


def test_constraints_that_the_user_adds_later_are_brought_back(desk, tmp_path):
    environment, theirs = desk.environment, tmp_path / "home/.config/pip/pip.conf"
    pip_guard.write(environment, "torch==1\n")
    theirs.parent.mkdir(parents=True)
    theirs.write_text("[global]\nconstraint = later.txt\n")
    assert "hides your own" in pip_guard.trouble(environment).summary
    pip_guard.mend(environment)
    assert desk.installer.settings().constraints == ("later.txt",)
    assert (pip_guard.pinned(environment), pip_guard.trouble(environment)) == ("torch==1", None)


@pytest.mark.parametrize(
    ("released", "own"),
    [
        ("\n[install]\n{mark}\nconstraint = /gone/site.txt {pin}\n", None),
        ("[install]\n{mark}\nconstraint = {pin}\n  user = no\n", "[install]\n  user = no\n"),
    ],
)
def test_what_the_first_release_got_wrong_is_mended(released, own, desk):
    environment, mark = desk.environment, "# Added by gpuwizard, to keep torch in place:"
    config, pin = pip_guard.config_file(environment), pip_guard.pin_file(environment)
    pin.write_text("torch==1\n")
    config.write_text(released.format(mark=mark, pin=pin.as_uri()))
    assert pip_guard.mend(environment)
    assert pip_guard.entries(config.read_text(), "constraint") == [pin.as_uri()]
    assert pip_guard.without_ours(config.read_text()) == own


def test_a_pin_that_another_tool_got_past_is_named(desk, index, torch):
    desk.install(torch, guard=True)
    desk.venv.pip("install", "torch==2.15.0", env={**os.environ, "PIP_CONSTRAINT": " "})
    assert pip_guard.trouble(desk.environment).remedy == pip_guard.LIFT


def test_settings_that_are_a_link_are_left_alone(desk, torch, tmp_path):
    shared, config = tmp_path / "dotfile", desk.venv.prefix / "pip.conf"
    shared.write_text("[global]\ntimeout = 5\n")
    config.symlink_to(shared)
    desk.install(torch, guard=True)
    assert "is a link" in desk.told["not-guarded"].summary
    desk.undo()
    assert config.is_symlink() and shared.read_text() == "[global]\ntimeout = 5\n"


def test_undo_leaves_empty_settings_as_they_were(desk, torch):
    (desk.venv.prefix / "pip.conf").touch(0o600)
    before = desk.state()
    desk.install(torch, guard=True)
    assert pip_guard.pinned(desk.environment) == "torch==2.14.1+cu126"
    desk.undo()
    assert desk.state() == before


def test_our_next_install_moves_it_and_no_guard_lifts_it(desk, index, torch):
    desk.install(torch, guard=True)
    desk.install(served(index, index.add_torch("2.14.1", "cpu")), plain=True)
    assert pip_guard.read(desk.environment).endswith("torch==2.14.1+cpu\n")
    desk.install(torch, guard=False)
    assert not (desk.venv.prefix / "pip.conf").exists()
    desk.undo()
    assert pip_guard.read(desk.environment).endswith("torch==2.14.1+cpu\n")


def test_uv_says_that_it_cannot_be_guarded(torch, tmp_path):
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable, tmp_path / "uv"], check=True)
    desk = Desk(Venv(tmp_path / "uv"), "uv")
    desk.install(torch, guard=True)
    assert "uv has no setting" in desk.told["not-guarded"].summary
    assert pip_guard.read(desk.environment) is None


def sections(path):
    parser = configparser.RawConfigParser()
    parser.read(path, encoding="latin-1")
    return {
        (section, key): own
        for section in parser
        for key, value in parser[section].items()
        if (own := [word for word in value.split() if not pip_guard.is_pin(word)])
    }


def test_the_users_own_file_is_added_to_and_comes_back_byte_for_byte(desk):
    environment, config = desk.environment, desk.venv.prefix / "pip.conf"
    for text in (
        b"",
        b"[install]",
        b"[install]\n",
        b"# caf\xe9\n[global]\ntimeout = 5",
        b"[global]\r\ntimeout = 5\r\n\r\n[install]\r\nuser = no\r\n",
        b"[install]\n# mine\n\n    user = no\n    timeout = 5\n",
        b"  [install]  # empty\n  [list]\n\tformat = json\n",
        b"[install]\nconstraint =\n  b.txt\n  c.txt\n[list]\n",
        b"[install]\r\n; mine\r\nConstraint: b.txt\r\nrequirement=r.txt\r\n",
        b"[install]\nuser = no\n[download]\nconstraint = d.txt\n",
    ):
        config.write_bytes(text)
        config.chmod(0o660)
        own = sections(config)
        for pin in ("torch==1\n", "torch==2\n"):
            pip_guard.write(environment, pin)
        assert (sections(config), pip_guard.read(environment)) == (own, "torch==2\n")
        assert (len(pip_guard.named(environment)), pip_guard.trouble(environment)) == (1, None)
        pip_guard.write(environment, None)
        assert (config.read_bytes(), config.stat().st_mode & 0o777) == (text, 0o660)


def test_it_is_lifted_from_a_file_that_pip_config_has_rewritten(desk):
    pip_guard.write(desk.environment, "torch==1\n")
    desk.venv.pip("config", "--site", "set", "install.timeout", "5")
    pip_guard.write(desk.environment, None)
    assert "gpuwizard" not in (desk.venv.prefix / "pip.conf").read_text()
    assert desk.installer.settings().constraints == ()

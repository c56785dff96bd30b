import json

import pytest

from gpuwizard.terminal.arguments import COMMANDS, flags_in
from tests.conftest import ROOT
from tests.machines import snapshot_file
from tests.standins.wheels import torch_wheel

PASCAL = {"gpus": [("GeForce GTX 1080 Ti", "6.1")], "version": "580.65.06", "cuda": "13.0"}


@pytest.fixture
def wizard(cli, venv, index, driver):
    """Runs a command for a Pascal card, against an index that has a right and a wrong build."""
    driver(**PASCAL)
    for variant in ("cu126", "cu130", "cpu"):
        index.add_torch("2.14.1", variant)
    index.add("numpy", "2.2.0")

    def run(*words, **more):
        done = cli(*words, "--python", venv.python, **more)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_builds_lists_what_runs_and_with_all_what_does_not(wizard):
    answer = json.loads(wizard("builds", "--json").stdout)
    assert answer["builds"] == [answer["recommended"]]
    everything = json.loads(wizard("builds", "--json", "--all").stdout)["builds"]
    verdicts = {
        build["variant"]: (build["verdict"], build["reasons"][0]["code"]) for build in everything
    }
    assert verdicts == {
        "cu126": ("runs", "has-code"),
        "cu130": ("fails", "arch-too-old"),
        "cpu": ("limited", "cpu-build"),
    }


def test_install_replaces_another_variant_and_then_changes_nothing(wizard, venv, index):
    venv.pip("install", "torch==2.14.1+cu130", "-i", f"{index.url}/cu130")
    done = wizard("install", "--yes", "--no-verify", "--json")
    assert (done.returncode, json.loads(done.stdout)["changed"]) == (0, True)
    assert "This replaces torch 2.14.1+cu130" in done.stderr
    assert venv.torch_version() == "2.14.1+cu126"
    index.hits.clear()
    again = json.loads(wizard("install", "--yes", "--no-verify", "--json").stdout)
    assert (again["changed"], again["command"], index.hits) == (False, None, [])


@pytest.mark.parametrize("words", [["--yes", "--dry-run"], [], ["--json"]])
def test_nothing_is_installed_without_consent(wizard, venv, words):
    done = wizard("install", *words)
    assert "torch==2.14.1+cu126" in done.stdout
    assert done.returncode == (0 if "--dry-run" in words else 1)
    assert not (venv.site / "torch").exists()


def test_the_menu_installs_what_is_picked(wizard, venv):
    assert "gpuwizard install" in wizard("--no-verify").stdout.splitlines()[-1]
    assert not (venv.site / "torch").exists()
    assert wizard("--no-verify", stdin="7\n1\ny\n").returncode == 0
    assert venv.torch_version() == "2.14.1+cu126"


def test_a_failing_build_takes_force(wizard, venv):
    refused = wizard("install", "--yes", "--no-verify", "--variant", "cu130", "--json")
    assert refused.returncode == 1
    assert json.loads(refused.stdout)["error"]["code"] == "arch-too-old"
    assert f"--python {venv.python}" in refused.stderr  # the line that it suggests
    assert (
        wizard("install", "--yes", "--no-verify", "--variant", "cu130", "--force").returncode == 0
    )
    assert venv.torch_version() == "2.14.1+cu130"


def test_a_broken_driver_installs_nothing_unless_the_card_is_named(wizard, venv, driver):
    driver(**PASCAL, faults={"nvmlInit": 18, "cuInit": 803})
    assert wizard("install", "--yes").returncode == 1
    assert not (venv.site / "torch").exists()
    assert "installed, not verified" in wizard("install", "--yes", "--gpu", "1080ti").stdout


def test_a_failing_installer_leaves_torch_as_it_was(wizard, venv, index):
    venv.pip("install", "torch==2.14.1+cpu", "-i", f"{index.url}/cpu")
    index.add_torch("2.14.1", "cu126", requires=["no-such-library"])
    done = wizard("install", "--yes")
    assert (done.returncode, venv.torch_version()) == (1, "2.14.1+cpu")
    assert "no-such-library" in done.stderr


def test_the_rest_of_a_project_cannot_move_torch(wizard, venv, index, tmp_path):
    torch_wheel(index.folder / "pypi", "2.16.0", "cu132", "sm_75", label="")
    index.add("paper", "1.0", requires=["torch"])
    index.add("paper", "2.0", requires=["torch>=2.16"])
    (tmp_path / "requirements.txt").write_text("torch\npaper\n")
    words = (
        "install",
        "--yes",
        "--no-verify",
        "--no-guard",
        "--json",
        "--from",
        "requirements.txt",
    )
    changed = [
        json.loads(wizard(*words, *more).stdout)["changed"] for more in ([], ["--rest"], ["--rest"])
    ]
    assert changed == [True, True, False]
    assert {"paper==1.0", "torch==2.14.1+cu126"} <= set(venv.pip("freeze").split())


def test_credentials_are_never_shown_or_stored(wizard, venv, index, tmp_path, monkeypatch):
    index.login = "me:s3cret"
    monkeypatch.setenv("PIP_INDEX_URL", index.pypi.replace("://", "://me:s3cret@"))
    url = index.url.replace("://", "://me:s3cret@")
    runs = [wizard("install", "--no-verify", "--index", url, *more) for more in ([], ["--yes"])]
    assert venv.torch_version() == "2.14.1+cu126"
    assert "s3cret" not in "".join(done.stdout + done.stderr for done in runs)
    files = (path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


@pytest.mark.slow
def test_the_real_torch_is_installed_and_proven(cli, venv, real_wheels, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(real_wheels))
    done = cli("install", "--yes", "--json", "--python", venv.python)
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["build"]["variant"]) == (0, "cpu"), done.stderr
    assert (answer["smoke"]["ok"], answer["smoke"]["device"]) == (True, "cpu")


def test_a_snapshot_answers_like_its_machine(wizard, tmp_path):
    (tmp_path / "mine.json").write_text(wizard("snapshot").stdout)
    assert (
        wizard("builds", "--json", "--snapshot", "mine.json").stdout
        == wizard("builds", "--json").stdout
    )


def test_a_cards_name_cannot_steer_the_terminal(cli, full_index):
    done = cli("builds", "--snapshot", snapshot_file(("\x1b[2JT4", "7.5"), driver="550"))
    assert "[2JT4" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("instal", "no command 'instal'"),
        ("builds --fast", "--fast"),
        ("builds --torch newest", "not a torch release"),
        ("builds --cuda twelve", "--cuda"),
        ("builds --with a,b", "not a package"),
        ("builds --snapshot gone.json", "Cannot read gone.json"),
        ("builds --snapshot big.json", "larger than 5 MB"),
        ("builds --python /no/such/python", "/no/such/python"),
        ("builds --index ftp://", "--index"),
    ],
)
def test_wrong_usage_is_one_message_and_status_2(cli, tmp_path, words, cause):
    (tmp_path / "big.json").write_text(" " * 5_000_001)
    done = cli(*words.split(), "--json")
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Fix:" in done.stderr
    assert json.loads(done.stdout)["error"]["code"] == "bad-input"


def test_help_teaches_every_command(cli):
    overview = cli("--help").stdout
    assert all(f"  {command} " in overview for command in COMMANDS)
    assert "--require-gpu" in cli("install", "--help").stdout


def test_the_reference_names_every_command_and_option():
    reference = (ROOT / "docs/reference.md").read_text()
    flags = {word for row in COMMANDS.values() for word in flags_in(row["options"]) if "--" in word}
    assert [name for name in (*COMMANDS, *flags) if f"`{name}`" not in reference] == []


def test_the_doctor_gives_no_all_clear_where_too_little_is_known(cli):
    said = cli("doctor", "--paste", "-", stdin="torch==2.5.1+cu124\n").stdout
    assert "nvidia-smi" in said and "No problem" not in said


def test_the_command_for_a_new_environment_names_that_one(wizard, venv, tmp_path):
    answer = json.loads(wizard("install", "--dry-run", "--json", "--new-env", "new").stdout)
    assert answer["command"].startswith(f"{tmp_path}/new/bin/python -m pip install")


def test_a_protected_environment_is_refused_before_the_plan_and_the_wishes_are_kept(wizard, venv):
    venv.site.chmod(0o555)
    done = wizard("install", "--dry-run", "--torch", "2.14.1", "--variant", "cu126")
    assert done.returncode == 1 and "would be installed" not in done.stdout
    assert "--new-env '~/torch-env' --torch 2.14.1 --variant cu126" in done.stderr


def test_offline_takes_the_build_that_was_downloaded(wizard, venv, index):
    index.add_torch("2.7.1", "cu126")
    wizard("install", "--yes", "--no-verify", "--torch", "2.7.1")
    wizard("undo", "--yes")
    assert wizard("install", "--yes", "--no-verify", "--offline").returncode == 0
    assert venv.torch_version() == "2.7.1+cu126"


def test_a_projects_other_packages_are_exported_and_a_dropped_pin_is_named(wizard, tmp_path):
    (tmp_path / "r.txt").write_text("torch\nnumpy==1.19.5\nsix<2\n")
    assert "six<2" in wizard("export", "requirements", "--from", "r.txt", "--rest").stdout
    said = wizard("install", "--dry-run", "--from", "r.txt").stderr
    assert "r.txt line 2 asks for numpy==1.19.5, but numpy is taken instead" in said


def test_an_option_that_another_outranks_is_named_and_is_no_error(cli):
    error = "AssertionError: Torch not compiled with CUDA enabled"
    told = cli("snapshot", "--paste", "-", "--python", "env", stdin=error)
    assert told.returncode == 0 and "--python was not used" in told.stderr
    written = cli("template", "a.ipynb", "--out", "b.ipynb", "--source", "/srv/gpuwizard")
    assert written.returncode == 0 and "a.ipynb is not written" in written.stderr


def test_the_variable_for_the_index_is_checked_like_the_option(cli, monkeypatch):
    monkeypatch.setenv("GPUWIZARD_INDEX", "http://[")
    done = cli("builds")
    assert done.returncode == 2 and "not an address for GPUWIZARD_INDEX" in done.stderr

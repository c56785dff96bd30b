# ruff: noqa: F811 (the imported fixtures are named again as arguments)
import fcntl
import json
import os
import random
import re
import shutil
import subprocess
import threading
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import quote

import pytest
from packaging.specifiers import SpecifierSet

from gpuwizard.backend import transaction as swap
from gpuwizard.backend.failures import CannotStage
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.transaction import interruption
from gpuwizard.choose.chooser import Chooser
from gpuwizard.choose.target import examine
from gpuwizard.conda.backend import CondaBackend
from gpuwizard.install import guard
from gpuwizard.install.carry_out import ensure, install_set, plan_set
from gpuwizard.install.undo import preview_undo, undo
from gpuwizard.model.job import Job, Log, Progress, Step
from gpuwizard.model.problem import Cancelled, Failure, Problem
from gpuwizard.model.request import Limit, Request
from gpuwizard.probe.python.environment import probe_environment
from tests.standins.channel import PY, distribution
from tests.standins.conda import channel, conda_env, machine, tool  # noqa: F401
from tests.standins.faults import in_child

# conda's JSON, solver and transactions are not micromamba's.
with_each_tool = pytest.mark.parametrize(
    "tool", ["micromamba", pytest.param("conda", marks=pytest.mark.slow)], indirect=True
)


def backend(environment):
    return CondaBackend(environment, Request())


def install(conda_env, *what, job=None, approve=lambda staged: None, **options):
    plan = conda_env.plan(*what, **options)
    backend(conda_env.environment).install(plan, job or Job(), approve)


def files(conda_env):
    """Everything but the records, in which conda notes where each package came from."""
    return {
        file: file.read_bytes()
        for file in conda_env.prefix.rglob("*")
        if file.is_file() and not file.is_symlink()
        if file.suffix not in (".json", ".pyc") and not file.name.endswith("lock")
        if ".gpuwizard" not in file.parts
    }


def refused(conda_env, *what, **options):
    before = files(conda_env)
    with pytest.raises((Failure, Cancelled)) as failure:
        install(conda_env, *what, **options)
    assert files(conda_env) == before
    return failure.value.problem


@with_each_tool
def test_no_installed_file_is_shared_with_condas_cache(conda_env):
    install(conda_env, "2.10.0", "cu129")
    torch = [file for file in conda_env.prefix.glob("**/torch/**/*") if file.is_file()]
    assert torch and {file.lstat().st_nlink for file in torch} == {1}


@with_each_tool
def test_an_old_card_gets_the_pinned_build_and_a_cudnn_that_knows_it(conda_env):
    events = []
    pascal, job = machine("GTX 1080", "6.1"), Job(events.append)
    install(conda_env, "2.10.0", "cu129", "torchvision", on=pascal, extras=("numpy<2",), job=job)
    assert conda_env.packages.items() >= {
        ("pytorch", "2.10.0 cuda129"),
        ("torchvision", "0.25.0 cuda129"),
        ("libcudnn", "9.10.2.21 0"),
        ("numpy", f"1.26.4 {PY}"),
    }
    assert conda_env.torch_version() == "2.10.0"
    assert Step("Installing") in events
    assert any(isinstance(event, Log) and "pytorch" in event.line for event in events)


def test_the_printed_command_works_for_a_card_that_is_not_here(conda_env):
    plan = conda_env.plan("2.10.0", "cu130", on=machine(None), gpu="a100")
    command = backend(conda_env.environment).command(plan, conda_env.environment)
    assert command.startswith("CONDA_OVERRIDE_CUDA=13.0 ")
    subprocess.run(command, shell=True, check=True, capture_output=True)
    assert conda_env.packages["pytorch"] == "2.10.0 cuda130"


@pytest.mark.slow
def test_condas_own_override_is_honoured_until_cuda_is_given(conda_env, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.8")
    assert "CONDA_OVERRIDE_CUDA" in refused(conda_env, "2.10.0", "cu129").fix
    install(conda_env, "2.10.0", "cu129", cuda="12.2")
    assert conda_env.packages["pytorch"] == "2.10.0 cuda129"


def test_what_is_not_approved_is_taken_back(conda_env):
    def approve(staged):
        raise Failure(Problem("arch-too-old", staged.environment.distributions["torch"].version))

    before = conda_env.packages
    with pytest.raises(Failure, match=r"2\.10\.0"):
        install(conda_env, "2.10.0", "cpu", approve=approve)
    assert conda_env.packages == before and not conda_env.environment.torch_folder


@with_each_tool
def test_a_cpu_companion_beside_a_cuda_torch_is_refused(conda_env):
    conda_env.has("torchaudio", "pytorch=2.10.0=cpu*")
    problem = refused(conda_env, "2.10.0", "cu129")
    assert "torchaudio 2.10.0" in problem.summary
    assert "a CPU build" in problem.summary


@with_each_tool
def test_a_torchaudio_named_as_conda_forge_names_it_is_no_cpu_build(conda_env, channel):
    channel.add("torchaudio", "2.10.0", f"cuda_129{PY}h0_0", ["pytorch 2.10.* cuda*", "__cuda"])
    install(conda_env, "2.10.0", "cu129", "torchaudio")
    assert conda_env.packages["torchaudio"] == "2.10.0 cuda"


def test_a_cpu_libtorch_under_a_cuda_torch_is_refused(conda_env, channel):
    channel.add("pytorch", "2.5.1", f"cuda126_{PY}_0", ["libtorch 2.5.1.*"])
    channel.add("libtorch", "2.5.1", "cpu_0")
    assert refused(conda_env, "2.5.1", "cu126").code == "cpu-build"


@with_each_tool
def test_a_package_in_the_way_is_named_and_kept(conda_env, channel):
    channel.add("old-lib", "1.0", depends=["pytorch <2.9"])
    conda_env.has("old-lib")
    assert "old-lib" in refused(conda_env, "2.10.0", "cu129").summary


@with_each_tool
def test_the_users_pin_in_the_way_is_named(conda_env):
    (conda_env.prefix / "conda-meta/pinned").write_text("libcudnn >=9.15\n")
    assert "libcudnn" in refused(conda_env, "2.10.0", "cu129", on=machine("V100", "7.0")).summary


def test_python_keeps_its_minor_version(conda_env, channel):
    channel.add("python", "3.99.0")
    channel.add("newer-lib", "1.0", depends=["python >=3.99"])
    channel.add_torch("2.11.0", "cpu", depends=["newer-lib"])
    assert "python" in refused(conda_env, "2.11.0", "cpu").summary.lower()


@with_each_tool
@pytest.mark.slow
def test_the_guard_holds_against_conda_and_pip_and_moves_with_us(conda_env, channel, index):
    pinned = conda_env.prefix / "conda-meta/pinned"
    pinned.write_bytes(mine := b"libcudnn >=9\r\nnumpy <2")
    channel.add("greedy", "1.0", depends=["pytorch >=2.10"])
    index.add("torch", "2.11.0")
    index.add("greedy", "1.0", requires=["torch>=2.11"])
    index.add("modest", "1.0", requires=["torch"])
    install(conda_env, "2.8.0", "cu129", guard=True)

    assert conda_env.conda("install", "greedy").returncode != 0
    with pytest.raises(AssertionError, match="constraint"):
        conda_env.pip("install", "greedy")
    conda_env.pip("install", "modest")
    conda_env.has("numpy")
    assert conda_env.packages["pytorch"] == "2.8.0 cuda129"
    assert conda_env.packages["numpy"].startswith("1.26")

    install(conda_env, "2.10.0", "cu130")
    assert pinned.read_bytes().endswith(mine)
    assert "2.8.0" not in pinned.read_text()
    install(conda_env, "2.10.0", "cu129", guard=False)
    assert pinned.read_bytes() == mine
    assert not (conda_env.prefix / "pip.conf").exists()
    install(conda_env, "2.8.0", "cpu")
    assert guard.in_force(conda_env.environment).keys() == {"conda"}
    guard.lift(conda_env.environment, Job())
    assert (pinned.read_bytes(), guard.in_force(conda_env.environment)) == (mine, {})


@with_each_tool
def test_undo_brings_back_the_earlier_files_and_guard_without_channel_or_cache(
    conda_env, channel, tmp_path
):
    install(conda_env, "2.8.0", "cpu", "torchvision")
    before, packages = files(conda_env), conda_env.packages
    install(conda_env, "2.10.0", "cu130", "torchvision")
    channel.folder.rename(channel.folder.with_name("gone"))

    shutil.rmtree(tmp_path / "pkgs")

    environment = conda_env.environment
    preview = preview_undo(environment)
    assert preview.restores["torch"].startswith("2.8.0 (cpu")
    assert (str(preview.torch), preview.warnings) == ("torch 2.8.0 (CPU)", ())
    assert "libcudnn" in preview.removes
    assert {"torch", "torchvision"} <= set(undo(environment, Job()))
    after, history = files(conda_env), conda_env.prefix / "conda-meta/history"
    assert after.pop(history) != before.pop(history)
    assert (after, conda_env.packages) == (before, packages)
    with pytest.raises(Failure, match="no install to take back"):
        preview_undo(environment)


@with_each_tool
@pytest.mark.slow
def test_undo_only_adds_to_the_history_and_leaves_the_earlier_wishes(conda_env):
    def wishes():
        listed = [conda_env.tool, "env", "export", "--from-history", "-p", conda_env.prefix]
        if conda_env.tool.name == "conda":  # its export stumbles over the stand-in pip
            history = f"History({str(conda_env.prefix)!r}).get_requested_specs_map().values()"
            code = f"from conda.history import History; print(*{history}, sep='\\n')"
            listed = [conda_env.tool.resolve().with_name("python"), "-c", code]
        return sorted(subprocess.run(listed, capture_output=True, text=True).stdout.splitlines())

    conda_env.has("pytorch=2.8.0=cpu*")
    earlier, history = wishes(), conda_env.prefix / "conda-meta/history"
    install(conda_env, "2.10.0", "cu130", "torchvision", guard=False)
    written = history.read_text()
    undo(conda_env.environment, Job())
    assert history.read_text().startswith(written)
    assert wishes() == earlier and "pytorch" in str(earlier)
    conda_env.has("pytorch=2.10.0=cpu*")  # nothing holds libtorch back


def test_a_quiet_setting_does_not_hide_when_files_begin_to_change(conda_env):
    with (Path.home() / ".condarc").open("a") as settings:
        settings.write("quiet: true\n")
    events = []
    install(conda_env, "2.8.0", "cpu", job=Job(events.append))
    assert "Linking pytorch" in str(events)


@pytest.mark.slow
def test_undo_tells_of_later_changes_and_leaves_other_packages(conda_env):
    install(conda_env, "2.10.0", "cu129")
    conda_env.has("libcudnn<9.11", "numpy")
    assert "changed libcudnn;" in preview_undo(conda_env.environment).warnings[0].summary
    undo(conda_env.environment, Job())
    assert conda_env.packages.keys() == {"python", "pip", "numpy"}


@with_each_tool
@pytest.mark.parametrize("dying", ["all", "gpuwizard"])
def test_a_kill_while_conda_links_loses_no_file_and_no_pin(
    dying, conda_env, channel, index, cli, tmp_path
):
    """The package's own script strikes, with half of its files written and no record of it."""
    victim, site = tmp_path / "victim", conda_env.site
    script = f"kill -9 $(cat {victim})\n"
    script += f"rm {site}/torch/version.py; kill -9 0\n" if dying == "all" else "sleep 1\n"
    scripts = {"bin/.pytorch-post-link.sh": script}
    channel.add_torch("2.11.0", "cpu", depends=["numpy"], more=scripts)
    install(conda_env, "2.8.0", "cpu", guard=True)
    conda_env.pip("install", index.add("numpy", "1.0"))  # conda will write over it
    before = files(conda_env)
    del before[conda_env.prefix / "conda-meta/history"]

    def doomed():
        victim.write_text(str(os.getpid()))
        install(conda_env, "2.11.0", "cpu")

    in_child(doomed).join()
    assert interruption(conda_env.environment).code in ("interrupted-install", "busy")
    if dying == "all":
        assert cli("doctor", "--python", conda_env.python).returncode == 1
        conda_env.pip("install", index.add("unrelated", "1.0"))
    undo(conda_env.environment, Job())
    after = files(conda_env)
    assert (site / "unrelated").exists() == (dying == "all")
    del after[conda_env.prefix / "conda-meta/history"]
    assert {
        path: data for path, data in after.items() if "unrelated" not in str(path.parent.name)
    } == before
    assert conda_env.packages["pytorch"] == "2.8.0 cpu"


def test_a_set_goes_to_conda_and_to_pip_by_owner_with_one_undo(conda_env, channel, index):
    for version in ("1.0", "2.0"):
        channel.add("py-hub", version, files=distribution("hub", version))
        index.add("other", version)
    conda_env.has("py-hub=2.0", "numpy")
    conda_env.pip("install", "other")
    before, packages = files(conda_env), conda_env.packages
    (conda_env.site / "numpy/__init__.py").unlink()

    target = examine(Request(python=str(conda_env.python)))
    done = install_set(target, plan_set(target, ["hub===1.0", "other==1.0"], ["numpy"]), Job())
    found = done.environment.distributions
    assert (found["hub"].version, found["hub"].installer) == ("1.0", "conda")
    assert (found["other"].version, found["other"].installer) == ("1.0", "pip")
    assert (conda_env.site / "numpy/__init__.py").exists()
    undo(conda_env.environment, Job())
    assert files(conda_env).keys() == before.keys() - {conda_env.site / "numpy/__init__.py"}
    assert (conda_env.packages, conda_env.environment.distributions["other"].version) == (
        packages,
        "2.0",
    )


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.slow
def test_a_failed_switch_shows_its_own_error_and_undoes_nothing_older(
    conda_env, channel, index, monkeypatch, recorded
):
    install(conda_env, "2.8.0", "cpu", extras=("numpy",))
    conda_env.conda("remove", "--force", "pytorch", "libtorch")
    conda_env.pip("install", index.add_torch("2.9.1", "cpu"), env={"PIP_CONFIG_FILE": os.devnull})
    next(channel.folder.glob("linux-64/libtorch-2.10.0-cpu*")).write_bytes(b"corrupt")
    if not recorded:
        monkeypatch.setattr(
            "gpuwizard.wheels.transaction.check_possible", Mock(side_effect=CannotStage("a test"))
        )
    wishes = {"installer": "conda", "variant": "cpu", "torch": Limit(SpecifierSet("==2.10.0"), "")}
    events, chooser = [], Chooser(examine(Request(python=str(conda_env.python), **wishes)))
    with pytest.raises(Failure) as failure:
        ensure(chooser, Job(events.append))
    assert "micromamba" in failure.value.problem.summary
    assert "numpy" in conda_env.packages
    assert ("torch" in conda_env.environment.distributions) == recorded
    assert ("cannot be staged or undone" in repr(events)) != recorded


def test_a_damaged_undo_record_is_a_clear_error(conda_env):
    (conda_env.prefix / "conda-meta/gpuwizard.undo").write_text('{"format": 1, "bef')
    with pytest.raises(Failure, match="damaged"):
        preview_undo(conda_env.environment)


@pytest.mark.slow
def test_a_failed_download_keeps_the_old_torch_its_guard_and_its_undo(conda_env, channel):
    install(conda_env, "2.8.0", "cpu")
    next(channel.folder.glob("linux-64/libtorch-2.10.0-cpu*")).write_bytes(b"corrupt")
    assert refused(conda_env, "2.10.0", "cpu").evidence


def test_check_solves_past_our_guard_and_changes_nothing(conda_env):
    install(conda_env, "2.8.0", "cpu")
    before = files(conda_env)
    environment, plan = conda_env.environment, conda_env.plan("2.10.0", "cu129")
    backend(environment).resolve(plan, environment, Job(), may_download=False)
    assert files(conda_env) == before


@with_each_tool
def test_remove_takes_libtorch_along_and_nothing_else(conda_env, channel):
    channel.add("trainer", "1.0", depends=["pytorch"], files=distribution("trainer", "1.0"))
    install(conda_env, "2.10.0", "cu129", "torchvision", extras=("numpy", "trainer"))
    before = conda_env.packages
    backend(conda_env.environment).remove(["torch", "torchvision"], Job())
    assert before.keys() - conda_env.packages.keys() == {"pytorch", "libtorch", "torchvision"}
    assert not (conda_env.prefix / "conda-meta/pinned").exists()
    undo(conda_env.environment, Job())
    assert conda_env.packages == before


@pytest.mark.slow
def test_a_torch_that_pip_removed_behind_condas_back_is_put_back(conda_env):
    conda_env.has("pytorch=2.10.0=cpu*")
    conda_env.pip("uninstall", "-y", "torch")
    install(conda_env, "2.10.0", "cpu")
    assert conda_env.torch_version() == "2.10.0"


def test_wheels_are_added_with_torch_held(conda_env, index):
    index.add("torch", "2.11.0")
    index.add("greedy", "1.0", requires=["torch>=2.11"])
    conda_env.has("pytorch=2.8.0=cpu*")
    with pytest.raises(Failure, match="conflict"):
        plan = replace(conda_env.plan("2.8.0", "cpu"), torch=None, afterwards=("greedy",))
        backend(conda_env.environment).install(plan, Job(), lambda staged: None)
    assert conda_env.torch_version() == "2.8.0"


def test_a_locked_or_frozen_environment_is_a_clear_error(conda_env):
    with swap.exclusive(Layout.of(conda_env.environment)):
        assert refused(conda_env, "2.10.0", "cpu").code == "busy"
    with (conda_env.prefix / "conda-meta/conda-meta.lock").open("w") as mambas:
        fcntl.lockf(mambas, fcntl.LOCK_EX)
        assert refused(conda_env, "2.10.0", "cpu").code == "busy"
    (conda_env.prefix / "conda-meta/frozen").touch()
    assert "frozen" in refused(conda_env, "2.10.0", "cpu").summary


def test_a_venv_is_left_alone(conda_env, venv):
    elsewhere = probe_environment(str(venv.python))
    with pytest.raises(Failure, match="not a conda environment"):
        backend(elsewhere).install(conda_env.plan("2.10.0", "cpu"), Job(), approve=None)


@pytest.mark.slow
def test_the_command_line_switches_between_conda_and_pip(conda_env, index, driver, cli):
    def switch(*more):
        done = cli("install", "--yes", "--json", "--no-verify", "--python", conda_env.python, *more)
        assert done.returncode == 0, done.stdout + done.stderr
        answer = json.loads(done.stdout)
        found = [folder.name for folder in conda_env.site.glob("torch-*")]
        return answer["changed"], found, "libtorch" in conda_env.packages

    driver(gpus=[("Tesla T4", "7.5")], version="550.54.15", cuda="12.4")
    index.add_torch("2.10.0", "cu126")
    index.add("numpy", "2.2.0")
    assert switch() == (True, ["torch-2.10.0.dist-info"], True)
    assert switch() == (False, ["torch-2.10.0.dist-info"], True)
    assert switch("--installer", "pip") == (True, ["torch-2.10.0+cu126.dist-info"], False)
    assert switch("--installer", "conda") == (True, ["torch-2.10.0.dist-info"], True)
    assert preview_undo(conda_env.environment).restores["torch"] == "2.10.0+cu126"
    undo(conda_env.environment, Job())
    assert (conda_env.torch_version(), "libtorch" in conda_env.packages) == ("2.10.0+cu126", False)


def test_a_slow_download_shows_its_bytes_and_can_be_cancelled(conda_env, channel, index):
    noise = random.Random(0).getrandbits(8_000_000)
    channel.add("libtorch", "2.10.0", "cpu_mkl_h0_100", files={"lib/libtorch.so": hex(noise)})
    served = (file for file in channel.folder.rglob("*") if file.is_file())
    names = {f"/channel/{file.relative_to(channel.folder)}": file for file in served}
    index.pages = {spelling: names[name] for name in names for spelling in (name, quote(name))}
    index.rate = 400_000
    (Path.home() / ".condarc").write_text(f"channels: [{index.root}/channel]")
    cancel = threading.Event()

    def cancel_half_way(event):
        if isinstance(event, Progress) and 10_000 < event.done < event.total:
            cancel.set()

    problem = refused(conda_env, "2.10.0", "cpu", job=Job(cancel_half_way, cancel))
    assert problem.code == "cancelled", problem


def test_a_download_that_cannot_fit_is_not_started(conda_env, channel):
    listing = channel.folder / "linux-64/repodata.json"
    listing.write_text(re.sub(r'"size": \d+', f'"size": {10**15}', listing.read_text()))
    assert "micromamba clean" in refused(conda_env, "2.10.0", "cpu").fix


def test_plain_runs_the_command_and_leaves_no_guard_or_undo(conda_env):
    install(conda_env, "2.10.0", "cpu", plain=True)
    assert conda_env.torch_version() == "2.10.0"
    assert not (conda_env.prefix / "conda-meta/pinned").exists()
    assert not Layout.of(conda_env.environment).undo.exists()

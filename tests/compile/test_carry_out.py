import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.standins.extension import write_quick_source
from tests.standins.wheels import make_wheel

COUNT_BUILDS = "open('../builds', 'a').write('x')"


def test_it_is_installed_undone_and_installed_again_from_the_cache(
    compile_, gpuwizard, venv, index
):
    index.add("einops", "0.8.0")
    source = write_quick_source("splat", COUNT_BUILDS, requires=["einops", "torch"])
    done = compile_("./splat", "--yes")
    changes = {each["name"]: each["verdict"] for each in done["packages"]}
    assert changes == {"splat": "runs", "einops": None}
    assert f"splat @ {source.resolve().as_uri()}" in venv.pip("freeze")
    assert not list(venv.site.glob("ninja*"))

    gpuwizard("undo", "--yes", "--python", venv.python)
    assert not [*venv.site.glob("splat*"), *venv.site.glob("einops*")]
    compile_("splat", "--yes", "--no-verify")
    assert (venv.site / "splat").exists() and Path("builds").read_text() == "x"

    assert compile_("splat", "--dry-run")["cached"]
    assert not compile_("splat", "--dry-run", "--gpu", "a100")["cached"]
    assert not compile_("splat", "--dry-run", "--force")["cached"]
    (source / "first.py").write_text("# edited")
    assert not compile_("splat", "--dry-run")["cached"]
    gpuwizard("clean", "--yes", "--python", venv.python)
    assert not Path(done["wheel"]).exists()


def test_a_wheel_without_code_for_the_card_is_not_installed(compile_, venv, monkeypatch):
    write_quick_source("splat")
    monkeypatch.setenv("OWN_TARGET", "8.0")
    assert compile_("splat", "--yes", status=1)["error"]["code"] == "arch-too-old"
    assert not (venv.site / "splat").exists()


@pytest.mark.slow
def test_what_the_build_needs_goes_into_the_cache_and_torch_stays(compile_, venv, index):
    for name in ("cmake", "numpy", "rich"):
        index.add(name, "3.0")
    requires = ["rich; extra == 'pretty'"]
    source = write_quick_source("src", "import cmake, numpy", ["cmake>=2", "torch==2.1"], requires)
    git = ["git", "-C", source, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    done = compile_(
        f"splat[pretty] @ git+file://localhost{source.resolve()}", "--yes", "--no-verify"
    )
    assert {each["name"] for each in done["packages"]} == {"splat", "rich"}
    assert venv.torch_version() == "2.6.0+cu124"
    origin = json.loads((venv.site / "splat-1.0.dist-info/direct_url.json").read_text())
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert origin["vcs_info"] == {"vcs": "git", "commit_id": head}


def test_a_failure_names_the_cause_and_keeps_the_log(compile_):
    error = "forward.cu:1:10: fatal error: glm/glm.hpp: No such file or directory"
    write_quick_source("splat", f"raise SystemExit({error!r})")
    problem = compile_("splat", "--yes", status=1)["error"]
    assert problem["summary"] == "splat did not compile: the header glm/glm.hpp is missing."
    assert "git submodule update" in problem["fix"] and problem["evidence"][:-1] == [error]
    assert error in Path(problem["evidence"][-1].partition(" is ")[2]).read_text()


def test_one_that_does_not_import_gets_no_tick(compile_, gpuwizard, venv):
    write_quick_source("splat", module="import plyfile")
    said = gpuwizard("compile", "splat", "--yes", "--python", venv.python, status=1).out
    assert "✓" not in said and "No module named 'plyfile'" in said
    assert "gpuwizard undo --yes" in said


def test_nothing_of_the_source_runs_without_a_yes(compile_):
    write_quick_source("splat", COUNT_BUILDS)
    assert not compile_("splat", status=1)["changed"]
    assert not compile_("splat", "--dry-run", "--yes")["changed"]
    assert not Path("builds").exists()


@pytest.mark.parametrize(
    "how", [signal.SIGINT, pytest.param(signal.SIGHUP, marks=pytest.mark.slow)]
)
def test_a_signal_stops_the_compiler_and_installs_nothing(how, compile_, venv):
    write_quick_source("splat", "import time; os.mkdir(f'../pid-{os.getpid()}'); time.sleep(600)")
    command = [sys.executable, "-m", "gpuwizard", "compile", "splat", "-y", "--python", venv.python]
    # A test run in the background would hand down a SIGINT that is ignored.
    heed = partial(signal.signal, how, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as child:
        while child.poll() is None and not list(Path().glob("pid-*")):
            time.sleep(0.1)
        compiler = psutil.Process(int(next(Path().glob("pid-*")).name[4:]))
        os.kill(child.pid, how)
        said = child.stderr.read()
    assert "Cancelled" in said and "Traceback" not in said
    assert not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE
    assert not (venv.site / "splat").exists()


@pytest.mark.slow
def test_a_branch_is_compiled_again_only_once_it_has_moved(compile_, tmp_path):
    source = write_quick_source("src", f"open({str(tmp_path / 'builds')!r}, 'a').write('x')")
    git = ["git", "-C", source, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    words = f"git+file://localhost{source.resolve()}@main", "--yes", "--no-verify"
    assert compile_(*words)["summary"].endswith("To use it: import splat")
    compile_(*words)
    assert Path("builds").read_text() == "x"
    subprocess.run([*git, "commit", "-qm", "Second", "--allow-empty"], check=True)
    compile_(*words)
    assert Path("builds").read_text() == "xx"


def test_a_name_without_a_release_is_compiled_again_once_there_is_a_newer_one(
    compile_, index, tmp_path
):
    source = write_quick_source("src", f"open({str(tmp_path / 'builds')!r}, 'a').write('x')")
    index.add_source("splat", "1.0", source)
    compile_("splat", "--yes", "--no-verify")
    compile_("splat", "--yes", "--no-verify")
    assert Path("builds").read_text() == "x"

    (source / "backend.py").write_text((source / "backend.py").read_text().replace("1.0", "2.0"))
    shutil.rmtree(source / "prebuilt")
    make_wheel(source / "prebuilt/7.5", "splat", "2.0")
    index.add_source("splat", "2.0", source)
    assert compile_("splat", "--yes", "--no-verify")["packages"][0]["version"] == "2.0"


def test_ones_own_folder_has_no_makers_and_a_long_build_shows_a_clock(
    compile_, gpuwizard, venv, monkeypatch
):
    monkeypatch.setattr("gpuwizard.compile.carry_out.TICK", 0.05)
    write_quick_source("splat", "raise SystemExit('a.cu(3): error: expected a ;')")
    done = gpuwizard("compile", "splat", "--yes", "--python", venv.python, status=1)
    said = done.out + done.err
    assert "Still compiling, after 0:" in said
    assert "Correct the first error" in said and "makers" not in said

import json
import re
from dataclasses import replace

import pytest

from gpuwizard.choose.target import examine
from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot_text import LINE, one_line, parse_line, parse_snapshot
from gpuwizard.notebook import views
from tests.standins.binaries import EMPTY, ERROR_OLD_ABI, WIDE, Site, library


@pytest.fixture
def site(venv, driver):
    driver([("Tesla T4", "7.5")], "570.86.15", "12.8")
    site = Site(venv.site).add_torch()
    site.add("good", {"good/k.so": library(WIDE, imports=EMPTY)})
    site.add("yak", {"yak/k.so": library("sm_90")})
    return site.add("zebra", {"zebra/k.so": library("sm_80")})


@pytest.fixture
def stored(site, venv, cli, tmp_path):
    (tmp_path / "machine.json").write_text(cli("snapshot", "--python", venv.python).stdout)
    return tmp_path / "machine.json"


def severities(findings):
    return {f.summary.split()[0]: f.severity for f in findings if f.code == "package-fails"}


def test_the_live_doctor_and_the_card_judge_every_package(site, venv, cli):
    document = json.loads(cli("doctor", "--json", "--python", venv.python).stdout)
    assert {each["name"]: each["verdict"] for each in document["packages"]} == {
        "torch": "runs", "good": "runs", "nvidia-cuda-runtime-cu12": "runs", "yak": "fails", "zebra": "fails",
    }  # fmt: skip
    card = views.gpu_packages(examine(Request(python=str(venv.python))))
    assert "zebra 1.0 has no code for your Tesla T4." in card.html and "✓ good 1.0" in card.text


def test_a_failing_package_is_a_warning_with_its_fix_beneath(stored, cli):
    done = cli("doctor", "--snapshot", stored)
    assert done.returncode == 0 and "No problem was found" not in done.stdout
    assert done.stdout.partition("✗ zebra")[2] == (
        " 1.0 has no code for your Tesla T4.\n"
        "  It supports compute capability 8.0; this card is 7.5.\n"
        "  Fix: Install an older release of zebra, or compile it: `gpuwizard compile SOURCE`.\n"
        "✓ good 1.0\n"
        "✓ NVIDIA's libraries: 1 will run here.\n"
        "\n"
        "! 2 packages above will not run here. torch does not need them.\n"
    )


@pytest.mark.parametrize(
    ("file", "said"),
    [(library(WIDE, needs="libavcodec.so.1"), "FFmpeg"), (library("compute_70"), "PTX")],
    ids=["a missing library", "only PTX"],
)
def test_a_package_with_a_warning_gets_no_all_clear(venv, driver, cli, tmp_path, file, said):
    driver([("Tesla T4", "7.5")], "570.86.15", "12.8")
    Site(venv.site).add_torch().add("zebra", {"zebra/k.so": file})
    (tmp_path / "machine.json").write_text(cli("snapshot", "--python", venv.python).stdout)
    done = cli("doctor", "--snapshot", "machine.json")
    assert (done.returncode, done.stdout.count("! zebra"), said in done.stdout) == (0, 1, True)
    assert "! See the warning for 1 package above." in done.stdout
    report = cli("doctor", "--snapshot", "machine.json", "--report").stdout
    assert "zebra" in report and "No problem was found" not in done.stdout + report


def test_it_is_an_error_where_the_policy_or_the_errors_text_names_it(stored, cli, tmp_path):
    document = json.loads(stored.read_text())
    error = 'File "site-packages/zebra/ops.py", line 3\nRuntimeError: CUDA error: no kernel image is available'  # fmt: skip
    findings = diagnose(parse_snapshot(json.dumps({**document, "error": error}), "it"))
    assert severities(findings) == {"zebra": "error", "yak": "warning"}

    (tmp_path / "gpuwizard.toml").write_text('with = ["yak"]\n')
    assert cli("doctor", "--snapshot", stored).returncode == 1


def test_the_errors_text_may_name_only_its_file(site, venv):
    site.add("mamba", {"scan_cuda.so": library(imports=ERROR_OLD_ABI)})
    snapshot = examine(Request(python=str(venv.python))).judged_snapshot
    error = "ImportError: /env/scan_cuda.cpython-311-x86_64-linux-gnu.so: undefined symbol: x"
    assert severities(diagnose(replace(snapshot, error=error)))["mamba"] == "error"


def test_a_companion_for_another_torch_stays_an_error(site, venv):
    site.add("torchvision", {"torchvision/_C.so": library(imports=ERROR_OLD_ABI)}, "0.23.0")
    first = diagnose(examine(Request(python=str(venv.python))).judged_snapshot)[0]
    assert (first.code, first.severity) == ("companion-mismatch", "error")


def test_a_hand_in_line_carries_only_what_does_not_run(stored):
    snapshot = parse_snapshot(stored.read_text(), "it")
    assert snapshot.to_json()["installed"]["gpu_packages"] == json.loads(stored.read_text())["installed"]["gpu_packages"]  # fmt: skip
    handed_in = parse_line(LINE.search(one_line(snapshot)), "it")
    assert [each.name for each in handed_in.installed.gpu_packages] == ["yak", "zebra"]


def test_stored_verdicts_do_not_hold_for_another_card(stored):
    target = examine(Request(snapshots=(str(stored),), gpu="8.0"))
    assert {each.verdict for each in target.judged_snapshot.installed.gpu_packages} == {"unknown"}


def test_a_wrong_verdict_in_a_snapshot_is_named():
    text = '{"installed": {"gpu_packages": [{"name": "zebra", "verdict": "fine"}]}}'
    with pytest.raises(BadInput, match=re.escape("gpu_packages[0].verdict")):
        parse_snapshot(text, "it")

"""The checks that run.py runs. To add one, write a test that uses the fixtures in fixtures.py."""

import copy
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from gpuwizard.judge.builds import judge_for
from gpuwizard.judge.cards import main_cards
from gpuwizard.model.build import Build
from gpuwizard.model.snapshot_text import parse_snapshot
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.environment import probe_environment
from tests.standins.extension import write_extension

NO_CODE = {"arch-too-old", "arch-too-new"}


def errors(document):
    return [found["code"] for found in document["findings"] if found["severity"] == "error"]


def has_code(archs, capability):
    """Machine code runs on later cards of its own generation, and PTX on all later cards."""
    card = int(capability.replace(".", ""))
    targets = re.findall(r"(sm|compute)_(\d+)\b", " ".join(archs))
    return any(
        int(target) <= card and (kind == "compute" or int(target) // 10 == card // 10)
        for kind, target in targets
    )


def test_the_probe_agrees_with_nvidia_smi(host, snapshot, smi_cards):
    machine = snapshot["machine"]
    cards = [card for card in machine["gpus"] if card["vendor"] == "nvidia"]
    assert [(card["name"], card["capability"]) for card in cards] == [
        (row["name"], row["compute_cap"]) for row in smi_cards
    ]
    for card, row in zip(cards, smi_cards):
        if row["memory.total"].isdigit() and not card.get("mig"):
            assert card["memory_mb"] == pytest.approx(int(row["memory.total"]), abs=1)
    assert machine["driver"] == smi_cards[0]["driver_version"]
    assert f"CUDA Version: {machine['driver_cuda']}" in host.output("nvidia-smi")


def test_the_pasted_table_of_nvidia_smi_gives_the_same_machine(host, snapshot, tmp_path):
    (tmp_path / "paste.txt").write_text(host.output("nvidia-smi"))
    pasted = host.gpuwizard("snapshot", "--paste", tmp_path / "paste.txt")["machine"]
    for key in ("driver", "driver_cuda"):
        assert pasted[key] == snapshot["machine"][key]
    assert len(pasted["gpus"]) == sum(c["vendor"] == "nvidia" for c in snapshot["machine"]["gpus"])


def test_torchs_files_say_what_torch_says(snapshot, torch):
    installed = snapshot["installed"]
    assert sorted(installed["torch_archs"]) == sorted(torch["archs"])
    assert installed["torch_cuda"] == torch["cuda"]


def test_the_verdict_agrees_with_torchs_arch_list(host, torch):
    listed = host.gpuwizard("builds", "--all", "--offline", status=None)
    builds = filter(None, [*listed["builds"], listed["recommended"]])
    installed = torch["version"].partition("+")[0], "cu" + torch["cuda"].replace(".", "")
    verdicts = {(build["torch"], build["variant"]): build["verdict"] for build in builds}
    assert torch["cards"] and installed in verdicts
    runs = all(has_code(torch["archs"], card["capability"]) for card in torch["cards"])
    assert (verdicts[installed] != "fails") == runs


@pytest.mark.parametrize("capability", ["6.1", "7.0", "7.5", "8.9", "12.0"])
def test_so_does_the_verdict_for_another_card(capability, host, snapshot, torch, tmp_path):
    other = copy.deepcopy(snapshot)
    other["machine"]["gpus"] = [{"vendor": "nvidia", "capability": capability}]
    (tmp_path / "other.json").write_text(json.dumps(other))
    found = host.gpuwizard("doctor", "--snapshot", tmp_path / "other.json", status=None)
    assert NO_CODE.isdisjoint(errors(found)) == has_code(torch["archs"], capability)


def test_the_doctor_finds_nothing_wrong(host):
    assert not errors(host.gpuwizard("doctor"))


def test_torch_and_the_libraries_that_it_runs_on_are_judged_to_run(host):
    verdicts = {each["name"]: each["verdict"] for each in host.gpuwizard("doctor", status=None)["packages"]}  # fmt: skip
    essential = [
        name for name in verdicts if re.match(r"torch(vision)?$|nvidia-cu(dnn|blas)", name)
    ]
    assert "torch" in essential and {verdicts[name] for name in essential} == {"runs"}


def test_the_driver_loads_exactly_the_code_that_is_judged_to_serve_the_card(host, snapshot):
    """NVIDIA's libraries hold programs for single targets of every kind: sm_80, sm_90a, PTX."""
    site = probe_environment(host.python).torch_folder.parent
    libraries = [*site.glob("nvidia/*/lib/libcublasLt.so.*"), *site.glob("torch/lib/libtorch_cuda.so")]  # fmt: skip
    if not libraries:
        pytest.skip("this torch has no such libraries")
    script = (sys.executable, Path(__file__).with_name("load_code.py"), *libraries)
    answers = json.loads(host.output(*script, CUDA_MODULE_LOADING="EAGER", CUDA_DEVICE_ORDER="PCI_BUS_ID"))  # fmt: skip
    machine = parse_snapshot(json.dumps(snapshot), "the snapshot").machine

    def serves(answer):
        build = Build(None, "cu", Version.parse(answer["cuda"] or "9.0"), tuple(answer["targets"]))
        return judge_for(build, machine, main_cards(machine)[:1]).verdict != "fails"

    no_code = {209, 222}  # no binary for the GPU; PTX too new. Other errors are about linking.
    assert {serves(answer) for answer in answers} == {True, False}
    assert [answer for answer in answers if serves(answer) == (answer["error"] in no_code)] == []


def test_install_would_keep_the_torch_that_works(host, torch):
    plan = host.gpuwizard("install", "--dry-run", "--offline")
    assert not plan["changed"] and not plan["command"]
    assert plan["build"]["torch"] == torch["version"].partition("+")[0]


def test_the_deep_smoke_test_passes_on_the_gpu(host):
    report = host.gpuwizard("smoke", "--deep", status=None)
    assert [check for check in report["checks"] if not check["ok"]] == []
    assert report["ok"] and report["device"] == "cuda"


@pytest.mark.parametrize("command", ["doctor", "smoke"])
def test_a_hidden_card_is_named_as_the_cause(command, host):
    found = host.gpuwizard(command, status=1, CUDA_VISIBLE_DEVICES="")
    assert errors(found)[0] == "gpu-hidden"


def test_a_full_card_is_called_busy(host, full_card):
    for command in ("doctor", "smoke"):
        found = host.gpuwizard(command, status=None, CUDA_VISIBLE_DEVICES=full_card)
        busy = [each for each in found["findings"] if each["code"] == "gpu-busy"]
        assert busy and not errors(found)
        assert "free of" in busy[0]["evidence"][0]
        assert all(check["ok"] for check in found.get("checks", ()))


def test_the_form_shows_the_card_and_keeps_torch(host, page, torch):
    assert page.run(f"%gpu_setup --offline --python {host.python}") == "ok", page.text
    page.wait(lambda: page.buttons)
    assert torch["cards"][0]["name"] in page.text
    assert not [button for button in page.buttons if button.startswith("Install")]


def test_the_smoke_cell_passes_and_leaves_the_kernel_clean(host, page, torch):
    assert page.run(f"%gpu_smoke --python {host.python}") == "ok", page.text
    assert "✓" in page.text and torch["cards"][0]["name"] in page.text
    host.note(page=page.text)
    page.run("print([line for line in open('/proc/self/maps') if 'libcuda' in line])")
    assert page.plain.strip() == "[]"


@pytest.mark.timeout(480)
def test_a_compiled_extension_runs_its_kernel_and_can_be_undone(host, torch, tmp_path):
    """It goes into an environment of its own, which borrows the examined one's packages."""
    if not (probe_environment(host.python).torch_folder / "lib").exists():
        pytest.skip("this torch has no libraries to link to")
    host.output(host.python, "-m", "venv", "--without-pip", tmp_path / "venv")
    borrowed = host.output(host.python, "-c", "import sys; print(*sys.path[1:], sep='\\n')")
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(borrowed)
    python, source = tmp_path / "venv/bin/python", write_extension(tmp_path / "source")
    plan = host.gpuwizard("compile", source, "--dry-run", "--python", python, status=None)
    lacking = [each for each in plan.get("fetches", ()) if re.search(r"CUDA|g\+\+", each)]
    if lacking or plan.get("error", {}).get("code") == "no-cuda-toolkit":
        pytest.skip("no nvcc and g++ of this machine fit this torch")
    impatient = {"PIP_RETRIES": "0", "PIP_TIMEOUT": "3"}  # there may be no network
    done = host.gpuwizard("compile", source, "--yes", "--python", python, status=None, **impatient)
    for log in Path(os.environ["GPUWIZARD_CACHE"]).rglob("build.log"):
        shutil.copy(log, host.out)
    assert "error" not in done, done["error"]
    assert [(each["name"], each["verdict"]) for each in done["packages"]] == [("add-one", "runs")]
    use = "import torch, add_one; x = torch.arange(3.0).cuda(); torch.ops.add_one.in_place(x)"
    assert host.output(python, "-c", f"{use}; print(x.tolist())").strip() == "[1.0, 2.0, 3.0]"
    host.output(sys.executable, "-m", "gpuwizard", "undo", "--yes", "--python", python)
    assert "No module named" in host.run(python, "-c", "import add_one").stderr


def test_the_environment_is_as_it_was(changed_files):
    """Keep this one last."""
    assert changed_files() == []

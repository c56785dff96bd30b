import platform
from pathlib import Path

import pytest

from gpuwizard.judge.cards import all_cards, main_cards
from gpuwizard.model.environment import Kernel
from gpuwizard.probe import host
from gpuwizard.probe.host import PciCard, gpu_variables, windows_card
from gpuwizard.probe.machine import with_apple
from tests.values import Gpu, Machine

COLAB = Kernel(shell_module="google.colab._shell")
SINFO = "echo 'short (null)'; echo 'gpu gpu:a100:4(S:0-1)'; echo 'gpu gpu:2'; echo 'x mps:9,gpu:1'"


@pytest.mark.parametrize(("version", "target"), [(90010, "gfx90a"), (110501, "gfx1151")])
def test_an_amd_card_is_known_by_its_gfx_target(system, version, target):
    system.card("1002", "744c", "amdgpu", "Navi [Radeon Test]")
    system.kfd_node(0, 0)
    system.kfd_node(1, version, "744c")
    system.write("dev/kfd", "")
    machine = system.probe()
    assert machine.gpus == (Gpu("amd", "Radeon Test", target, 24576),)
    assert machine.driver_fault is None


def test_an_amd_card_without_its_device_file_is_hidden(system):
    system.kfd_node(1, 110000)
    assert system.probe().driver_fault == "gpu-hidden"


def test_an_amd_card_without_its_driver_is_listed(system):
    system.card("1002", "744c", None, "Navi 31 [Radeon RX 7900 XT/7900 XTX]")
    machine = system.probe()
    assert (len(all_cards(machine)), machine.driver_fault) == (1, "no-driver")


def test_under_wsl_rocm_tells_of_the_amd_card(system):
    system.write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
    agents = "Name: Ryzen\nMarketing Name: Ryzen\nName: gfx1100  \nMarketing Name: Radeon X  \n"
    system.program("rocminfo", f"echo '{agents}Name: amdgcn-amd-amdhsa--gfx1100'")
    machine = system.probe()
    assert (machine.wsl, machine.gpus) == (True, (Gpu("amd", "Radeon X", "gfx1100"),))


def test_integrated_chips_are_neither_cards_nor_faults(system):
    system.card("8086", "9a49", "i915", "TigerLake-LP GT2 [Iris Xe Graphics]")
    system.card("1002", "1638", None, "Cezanne [Radeon Vega Series]")
    system.kfd_node(1, 100306)
    machine = system.probe()
    assert (all_cards(machine), machine.driver_fault) == ([], None)


@pytest.mark.parametrize("device", ["56a0", "e20b", "7d55", "0bd5"])
def test_an_intel_arc_or_max_is_known_by_its_pci_id(system, device):
    system.card("8086", device, "xe")
    assert [gpu.vendor for gpu in all_cards(system.probe())] == ["intel"]


def test_the_trouble_of_a_second_makers_card_is_no_fault_beside_nvidia(system, driver):
    driver()
    system.kfd_node(1, 110000)
    system.card("8086", "56a0")
    machine = system.probe()
    assert [gpu.vendor for gpu in machine.gpus] == ["nvidia", "amd", "intel"]
    assert (main_cards(machine)[0].name, machine.driver_fault) == ("Tesla T4", None)


def test_a_jetson_with_no_library_is_known_by_its_board(system):
    system.write("etc/nv_tegra_release", "# R35 (release), REVISION: 4.1, GCID: 1")
    system.write("proc/device-tree/model", "NVIDIA Jetson AGX Orin Developer Kit\0")
    machine = system.probe()
    assert (machine.jetpack, all_cards(machine)[0].capability) == ("5", "8.7")


@pytest.mark.parametrize(("arm", "cards"), [("hw.optional.arm64: 1", 1), ("", 0)])
def test_apple_silicon_is_seen_through_rosetta(system, arm, cards):
    said = f"kern.osproductversion: 14.5\nmachdep.cpu.brand_string: M2\nhw.memsize: {8 << 30}\n"
    sysctl = system.program("sysctl", f"echo '{said}{arm}'")
    machine = with_apple(Machine(os="macos", arch="x86_64"), str(sysctl))
    assert (machine.os_version, machine.gpus) == ("14.5", (Gpu("apple", "M2", None, 8192),) * cards)


def test_windows_shows_a_card_with_or_without_its_driver():
    instance, display = r"PCI\VEN_10DE&DEV_2504&SUBSYS_1\4&1", {"CompatibleIDs": [r"PCI\CC_0300"]}
    working = {**display, "Service": "nvlddmkm", "DeviceDesc": "@oem9.inf,%dev%;RTX 3060"}
    basic = {**display, "Service": "BasicDisplay", "DeviceDesc": "Microsoft Basic Display Adapter"}
    assert windows_card(instance, working) == PciCard("nvidia", 0x2504, "RTX 3060", "nvlddmkm")
    assert windows_card(instance, basic) == PciCard("nvidia", 0x2504)
    assert windows_card(instance, {"CompatibleIDs": [r"PCI\CC_0403"]}) is None  # its sound chip


@pytest.mark.parametrize(
    ("variables", "kernel", "name"),
    [
        ({"KAGGLE_KERNEL_RUN_TYPE": "Interactive"}, COLAB, "kaggle"),
        ({"VERTEX_PRODUCT": "COLAB_ENTERPRISE"}, COLAB, "colab-enterprise"),
        ({}, COLAB, "colab"),
        ({"COLAB_RELEASE_TAG": "release-colab"}, None, "colab"),
        ({"VERTEX_PRODUCT": "WORKBENCH_INSTANCE"}, None, "vertex"),
        ({"RUNPOD_POD_ID": "abc"}, None, "runpod"),
        ({"DATABRICKS_RUNTIME_VERSION": "15.4"}, None, "databricks"),
    ],
)
def test_a_platform_is_known_by_its_sign(system, monkeypatch, variables, kernel, name):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert host.platform_name(system.root, kernel) == name


def test_sagemaker_studio_outranks_the_file_that_it_shares_with_instances(system, monkeypatch):
    system.write("opt/ml/metadata/resource-metadata.json", "{}")
    assert system.probe().platform == "sagemaker"
    monkeypatch.setenv("SAGEMAKER_APP_TYPE", "JupyterLab")
    assert system.probe().platform == "sagemaker-studio"


def test_a_login_node_lists_the_gpu_partitions_and_has_no_fault(system, driver):
    driver([], faults={"nvmlInit": 9})
    system.program("sinfo", SINFO)
    machine = system.probe()
    assert (machine.gpu_partitions, machine.gpus, machine.driver_fault) == (("gpu", "x"), (), None)


def test_slurm_is_not_asked_inside_a_gpu_job_or_beside_a_card(system, driver, monkeypatch):
    system.program("sinfo", SINFO)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert system.probe().gpu_partitions is None
    monkeypatch.delenv("SLURM_JOB_GPUS")
    driver()
    assert system.probe().gpu_partitions is None


def test_variables_hold_no_secret_user_or_host(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "lab-pc7.example.org")
    monkeypatch.setenv("LOGNAME", "student42")
    monkeypatch.setenv("NVIDIA_API_KEY", "secret")
    folders = [f"{Path.home()}/lib", "/scratch/student42/lib", "/home/other/lib", "/net/lab-pc7/x"]
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join([*folders, "/usr/local/cuda/lib64"]))
    variables = gpu_variables()
    assert "NVIDIA_API_KEY" not in variables
    assert variables["LD_LIBRARY_PATH"] == (
        "~/lib:/scratch/USER/lib:/home/USER/lib:/net/HOST/x:/usr/local/cuda/lib64"
    )

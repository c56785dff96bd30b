import json
import sys

import pytest

from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.cards import visible_cards
from gpuwizard.model.job import Job
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.model.snapshot_text import parse_snapshot
from gpuwizard.probe import nvidia
from gpuwizard.probe.machine import probe_machine
from tests.standins.driver import uuid_of
from tests.values import Build, Gpu

TWO = [("Tesla T4", "7.5"), ("NVIDIA A100", "8.0", 40960)]
TABLE = """\
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 470.82.01    Driver Version: 470.82.01    CUDA Version: 11.4     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
|===============================+======================+======================|
|   0  Tesla V100-SXM2...  Off  | 00000000:00:04.0 Off |                    0 |
| N/A   40C    P8     9W /  70W |      0MiB / 16160MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+
"""


def names(cards):
    return [card.name for card in cards]


def test_a_healthy_driver_gives_its_cards_and_versions(driver, system):
    driver(TWO, "550.54.15", "12.4")
    machine = system.probe()
    assert machine.gpus == (
        Gpu("nvidia", "Tesla T4", "7.5", 16384, visible=True, mig=False),
        Gpu("nvidia", "NVIDIA A100", "8.0", 40960, visible=True, mig=False),
    )
    assert (machine.driver, machine.driver_cuda) == ("550.54.15", "12.4")
    assert (machine.cuda_init, machine.driver_fault) == (0, None)


def test_the_driver_is_never_loaded_into_this_process(driver, system):
    driver()
    assert system.probe().gpus
    assert "pynvml" not in sys.modules


def test_this_machine_survives_being_written_and_read(driver):
    driver(TWO)
    snapshot = Snapshot(probe_machine())
    assert parse_snapshot(json.dumps(snapshot.to_json()), "it").machine == snapshot.machine


def test_no_library_and_no_card_is_no_gpu_in_a_container_too(system):
    system.write(".dockerenv", "")
    machine = system.probe()
    assert (machine.gpus, machine.driver_fault, machine.container) == ((), None, True)


@pytest.mark.parametrize("libraries", [("nvml", "cuda"), ("nvml",), ("cuda",)])
@pytest.mark.parametrize(
    ("setting", "seen"),
    [("1", ["NVIDIA A100"]), (uuid_of(1)[:10], ["NVIDIA A100"]), ("", []), ("GPU-ff,0", [])],
)
def test_hidden_cards_are_listed_but_not_visible(driver, system, libraries, setting, seen):
    driver(TWO, visible=setting, libraries=libraries)
    machine = system.probe()
    assert names(machine.gpus) == ["Tesla T4", "NVIDIA A100"]
    assert names(visible_cards(machine)) == seen
    assert (machine.driver_fault, machine.driver_cuda) == (None, "12.4")


def test_no_uuid_reaches_the_snapshot(driver, system, monkeypatch):
    driver(TWO, visible=f"{uuid_of(1)},{uuid_of(0)}")
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", uuid_of(0))
    machine = system.probe()
    assert machine.env["CUDA_VISIBLE_DEVICES"] == "1,0"
    assert "abcdef" not in repr(machine)


@pytest.mark.parametrize(
    ("faults", "code", "words"),
    [
        ({"nvmlInit": 18}, "driver-mismatch", "version mismatch"),
        ({"nvmlInit": 9, "cuInit": 100}, "no-driver", "Not Loaded"),
        ({"nvmlInit": 17, "cuInit": 100}, "gpu-hidden", "blocked"),
        ({"nvmlInit": 999, "cuInit": 100}, "driver-stuck", "999"),
        ({"nvmlDeviceGetHandleByIndex": 15, "cuInit": 999}, "driver-stuck", "lost"),
        ({"nvmlDeviceGetHandleByIndex": 4, "cuInit": 100}, "gpu-hidden", "Permissions"),
        ({"nvmlInit": "crash"}, "driver-stuck", "nvmlInit crashed (SIGSEGV)"),
        ({"cuInit": 802}, "fabric-manager", "802"),
        ({"cuInit": 804}, "driver-mismatch", "forward compatibility"),
        ({"cuInit": 999}, "driver-stuck", "999"),
        ({"cuInit": 100}, "gpu-hidden", "no CUDA-capable device"),
    ],
)
def test_a_failing_driver_is_a_fault_and_never_no_gpu(driver, system, faults, code, words):
    driver(faults=faults)
    machine = system.probe()
    assert machine.driver_fault == code
    assert words in machine.driver_message
    assert machine.gpus != ()


def test_a_hang_is_named_and_what_came_before_it_is_kept(driver, system, monkeypatch):
    monkeypatch.setattr(nvidia, "STUCK_AFTER", 2)
    driver(faults={"cuInit": "hang"})
    machine = system.probe()
    assert machine.driver_fault == "driver-stuck"
    assert machine.driver_message == "cuInit did not answer within 2 seconds."
    assert (names(machine.gpus), machine.driver) == (["Tesla T4"], "550.54.15")


def test_a_slow_driver_is_waited_for_and_that_is_said_once(driver, system, monkeypatch):
    assert nvidia.STUCK_AFTER >= 60
    monkeypatch.setattr(nvidia, "SLOW_AFTER", 0.2)
    driver(TWO, faults={"nvmlInit": "slow", "cuInit": "slow"})
    events = []
    machine = probe_machine(root=system.root, job=Job(events.append))
    assert (len(visible_cards(machine)), machine.driver_fault) == (2, None)
    assert [event.text[:27] for event in events] == ["Waiting for NVIDIA's driver"]


@pytest.mark.parametrize(
    ("vendor", "faults", "code"),
    [
        ("8086", {"nvmlInit": 9, "cuInit": 100}, None),
        ("8086", {"nvmlInit": 9, "cuInit": 999}, None),
        ("10de", {"nvmlInit": 9, "cuInit": 100}, "no-driver"),  # a card that is switched off
        ("8086", {"nvmlInit": 18, "cuInit": 803}, "driver-mismatch"),  # a kernel driver has a card
        ("8086", {"nvmlInit": 4, "cuInit": 100}, "gpu-hidden"),
    ],
)
def test_libraries_with_no_card_on_the_bus_are_no_fault(driver, system, vendor, faults, code):
    system.card(vendor, "9a49")
    driver([], faults=faults)
    machine = system.probe()
    assert machine.driver_fault == code
    on_the_cpu = judge_build(Build("2.14.1", "cpu"), machine)
    assert (on_the_cpu.verdict == "runs") == (code is None)
    assert ("no NVIDIA card is" in on_the_cpu.reasons[0].summary) == (code is None)


def test_under_wsl_the_bus_does_not_show_that_there_is_no_card(driver, system):
    system.write("proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2")
    system.card("1414", "008e")
    driver([], faults={"nvmlInit": 9, "cuInit": 100})
    assert system.probe().driver_fault == "no-driver"


def test_a_driver_without_the_newer_calls_still_gives_its_card(driver, system):
    newer = ["nvmlSystemGetCudaDriverVersion_v2", "nvmlDeviceGetMigMode", "cuDeviceGetUuid"]
    driver(missing=newer)
    machine = system.probe()
    assert (names(visible_cards(machine)), machine.driver_cuda) == (["Tesla T4"], "12.4")
    assert machine.driver_fault is None


def test_cuda_fills_in_what_nvml_will_not_say(driver, system):
    driver(TWO, faults={"nvmlDeviceGetCudaComputeCapability": 3, "nvmlDeviceGetMemoryInfo": 3})
    card = system.probe().gpus[1]
    assert (card.capability, card.memory_mb) == ("8.0", 40960)


def test_cuda_starting_means_a_card_even_if_it_says_no_more(driver, system):
    driver(libraries=["cuda"], faults={"cuDeviceGetCount": 801})
    assert system.probe().gpus == (Gpu("nvidia"),)


def test_unified_memory_is_the_systems(driver, system):
    driver([("NVIDIA GB10", "12.1")], libraries=["nvml"], faults={"nvmlDeviceGetMemoryInfo": 3})
    system.write("proc/meminfo", "MemTotal:       125829120 kB\n")
    assert system.probe().gpus[0].memory_mb == 122880


def test_a_mig_slice_makes_its_card_visible_with_the_slices_memory(driver, system):
    driver([TWO[0], ("NVIDIA A100", "8.0", 4864, True)], visible="MIG-65abcdef")
    machine = system.probe()
    assert visible_cards(machine) == [Gpu("nvidia", "NVIDIA A100", "8.0", 4864, True, mig=True)]
    assert machine.env["CUDA_VISIBLE_DEVICES"] == "1"


def test_a_container_without_the_compute_capability_hides_the_card(driver, system, monkeypatch):
    driver(libraries=["nvml"])
    monkeypatch.setenv("NVIDIA_DRIVER_CAPABILITIES", "utility")
    assert system.probe().driver_fault == "gpu-hidden"


@pytest.mark.parametrize(
    ("bound", "container", "code"),
    [
        (None, False, "no-driver"),
        ("nouveau", False, "no-driver"),
        ("nvidia", False, "no-driver"),
        ("nvidia", True, "gpu-hidden"),
    ],
)
def test_a_card_on_the_bus_is_listed_without_a_library(system, bound, container, code):
    system.card("10de", "1eb8", bound, "TU104GL [Tesla T4]")
    if container:
        system.write(".dockerenv", "")
    machine = system.probe()
    assert (machine.gpus, machine.driver_fault) == ((Gpu("nvidia", "Tesla T4"),), code)


def test_nvidia_smi_answers_where_no_library_does(system):
    system.write("table", TABLE)
    system.program(
        "nvidia-smi",
        f"""case "$1" in
        "") /bin/cat {system.root}/table;;
        *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;;
        *) echo 'Tesla V100-SXM2-16GB, 470.82.01, 16160, GPU-0123';;
        esac""",
    )
    machine = system.probe()
    assert machine.gpus == (Gpu("nvidia", "Tesla V100-SXM2-16GB", memory_mb=16160),)
    assert (machine.driver, machine.driver_cuda) == ("470.82.01", "11.4")


def test_the_table_of_nvidia_smi_is_enough(system):
    system.write("table", TABLE)
    system.program("nvidia-smi", f"/bin/cat {system.root}/table")
    assert "V100" in system.probe().gpus[0].name


def test_a_failing_nvidia_smi_is_a_fault(system):
    said = "Failed to initialize NVML: Driver/library version mismatch"
    system.program("nvidia-smi", f"echo '{said}'; exit 255")
    machine = system.probe()
    assert (machine.gpus, machine.driver_fault) == (None, "driver-mismatch")


def test_a_jetson_works_without_nvml(driver, system):
    driver([("Orin", "8.7")], cuda="12.6", faults={"nvmlInit": 999})
    system.write("etc/nv_tegra_release", "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic")
    machine = system.probe()
    assert (machine.jetpack, machine.driver_fault) == ("6.2", None)
    assert [gpu.capability for gpu in machine.gpus] == ["8.7"]

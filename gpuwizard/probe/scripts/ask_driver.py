"""Ask the NVIDIA driver's two libraries what they know. Any call may fail, hang or crash."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from typing import Any

NOT_FOUND = 13  # NVML's code for a call that the driver is too old to have
CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def say(**message: Any) -> None:
    print("@gpuwizard", json.dumps(message), flush=True)


class Nvml:
    """A call that fails gives None. Errors are reported only for the calls that must work."""

    def __init__(self, limit: float) -> None:
        import pynvml

        self.module, self.limit = pynvml, limit

    def __call__(self, name: str, *args: Any, needed: bool = False) -> Any:
        say(begin=name, limit=self.limit)
        try:
            answer = getattr(self.module, name)(*args)
        except Exception as error:  # an old pynvml lacks calls; a name may not be UTF-8
            if needed:
                say(nvml_error=getattr(error, "value", NOT_FOUND), call=name)
            return None
        if isinstance(answer, bytes):  # before nvidia-ml-py 11.515
            return answer.decode(errors="replace")
        return True if answer is None else answer


def ask_nvml(nvml: Nvml) -> None:
    if not nvml("nvmlInit", needed=True):
        return
    say(driver=nvml("nvmlSystemGetDriverVersion"))
    say(cuda=nvml("nvmlSystemGetCudaDriverVersion_v2") or nvml("nvmlSystemGetCudaDriverVersion"))
    count = nvml("nvmlDeviceGetCount", needed=True)
    say(nvml_count=count)
    for index in range(count or 0):
        handle = nvml("nvmlDeviceGetHandleByIndex", index, needed=True)
        if handle is not None:
            describe_card(nvml, index, handle)


def describe_card(nvml: Nvml, index: int, handle: Any) -> None:
    say(card=index, name=nvml("nvmlDeviceGetName", handle, needed=True))
    say(card=index, capability=nvml("nvmlDeviceGetCudaComputeCapability", handle))
    mig = (nvml("nvmlDeviceGetMigMode", handle) or [0])[0] == 1
    slots = range(mig and (nvml("nvmlDeviceGetMaxMigDeviceCount", handle) or 0))
    slices = [nvml("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots]
    parts = [handle, *filter(None, slices)]
    memory = nvml("nvmlDeviceGetMemoryInfo", parts[-1])  # a container may not ask a MIG parent
    uuids = [nvml("nvmlDeviceGetUUID", part) for part in parts]
    say(card=index, mig=mig, memory=memory and memory.total, uuids=list(filter(None, uuids)))


class Cuda:
    """A call gives its CUresult, or None if the library lacks it."""

    def __init__(self, limit: float) -> None:
        say(begin="loading the CUDA driver", limit=limit)
        self.library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self.limit = limit

    def __call__(self, name: str, *args: Any) -> int | None:
        say(begin=name, limit=self.limit)
        function = getattr(self.library, name, None)
        return int(function(*args)) if function else None

    def number(self, name: str, *args: Any, kind: Any = ctypes.c_int) -> int | None:
        answer = kind()
        return int(answer.value) if self(name, ctypes.byref(answer), *args) == 0 else None


def ask_cuda(cuda: Cuda) -> None:
    say(libcuda=cuda.number("cuDriverGetVersion"))
    started = cuda("cuInit", 0)
    say(cuda_init=started)
    count = cuda.number("cuDeviceGetCount") if started == 0 else None
    devices = [describe_device(cuda, index) for index in range(count or 0)]
    if count is not None:
        say(devices=devices)


def describe_device(cuda: Cuda, index: int) -> dict[str, Any]:
    device = cuda.number("cuDeviceGet", index)
    device = index if device is None else device
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    cuda("cuDeviceGetName", name, len(name), device)
    has_uuid = cuda("cuDeviceGetUuid", uuid, device) == 0
    capability = [cuda.number("cuDeviceGetAttribute", part, device) for part in CAPABILITY]
    return {
        "name": name.value.decode(errors="replace") or None,
        "uuids": [uuid.raw.hex()] if has_uuid else [],
        "capability": capability if capability[0] else None,
        "memory": cuda.number("cuDeviceTotalMem_v2", device, kind=ctypes.c_size_t),
    }


def ask_memory(nvml: Nvml) -> None:
    """Say how full each card is, and which processes hold it. A container may see none."""
    count = nvml("nvmlInit") and nvml("nvmlDeviceGetCount")
    for index in range(count or 0):
        handle = nvml("nvmlDeviceGetHandleByIndex", index)
        running = nvml("nvmlDeviceGetComputeRunningProcesses", handle) or ()
        processes = [(each.pid, each.usedGpuMemory) for each in running]
        if memory := nvml("nvmlDeviceGetMemoryInfo", handle):
            say(card=index, total=memory.total, free=memory.free, processes=processes)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler waits for a stuck call
    request = json.load(sys.stdin)
    sys.path += request["path"]
    questions: dict[str, Any] = {
        "cards": [(ask_nvml, Nvml), (ask_cuda, Cuda)],
        "memory": [(ask_memory, Nvml)],
    }
    for ask, library in questions[request["about"]]:
        try:
            loaded = library(request["limit"])
        except (ImportError, OSError):
            continue
        ask(loaded)
    os._exit(0)  # the kernel frees what the driver holds, sooner than its libraries would


if __name__ == "__main__":
    main()

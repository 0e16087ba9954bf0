"""What the CUDA driver says of a GPU, for frameworks that do not tell."""

import ctypes

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def _call(name: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"CUDA driver error {status} in {name}")


def capability(device_id: int) -> int:
    """75 for sm_75."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), device_id)
    for number, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        _call("cuDeviceGetAttribute", ctypes.byref(number), attribute, device)
    return 10 * major.value + minor.value


def used_bytes() -> int:
    """On the GPU of the current context."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value

"""sdpa_bench/backend.h in ctypes. The header documents every field, and has the same enums."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum, IntFlag

from sdpa_bench.bridge.dlpack import DLDevice, DLTensor

VERSION = 1

Status = IntEnum("Status", "OK UNSUPPORTED OUT_OF_MEMORY ERROR", start=0)
Causal = IntEnum("Causal", "NONE TOP_LEFT BOTTOM_RIGHT", start=0)
Pass = IntEnum("Pass", "FORWARD BACKWARD TRAIN", start=0)
KvScale = IntEnum("KvScale", "NONE TENSOR HEAD TOKEN BLOCK32", start=0)
Feature = IntFlag(
    "Feature",
    "CAUSAL BOTTOM_RIGHT GQA MASK DROPOUT WINDOW SOFTCAP BACKWARD SINKS RAGGED PAGED STATE "
    "WINDOW_SIDES CHUNK PREFIX ALIBI TOPK KV_INT8 KV_INT4 KV_FP8_E4M3 KV_FP8_E5M2 FP8",
)
Role = IntEnum(
    "Role",
    "Q K V MASK OUT LSE SINKS LENGTHS PAGE_TABLE GRAD_OUT GRAD_Q GRAD_K GRAD_V STATE "
    "ALIBI_SLOPES INDICES Q_SCALE K_SCALE V_SCALE",
    start=0,
)

EXTENTS = "batch heads kv_heads seq_q seq_kv head_dim head_dim_v window page_size".split()  # noqa: SIM905
KEY_RULES = ["window_left", "window_right", "attention_chunk", "prefix", "topk", "topk_block"]


class SdpaTensor(Structure):
    _fields_ = [("size", c_uint32), ("role", c_int32), ("dl", DLTensor)]


class SdpaProblem(Structure):
    _fields_ = [
        ("size", c_uint32),
        ("pass_", c_int32),
        ("features", c_uint64),
        *((name, c_int64) for name in EXTENTS),
        ("scale", c_double),
        ("dropout", c_double),
        ("softcap", c_double),
        ("lengths", POINTER(c_int32)),
        ("causal", c_int32),
        ("tensor_count", c_int32),
        ("tensors", POINTER(POINTER(SdpaTensor))),
        *((name, c_int64) for name in KEY_RULES),
        ("mask_mod", c_char_p),
        ("kv_scale", c_int64),
    ]


class SdpaCall(Structure):
    _fields_ = [("size", c_uint32), ("stream", c_void_p), ("seed", c_uint64)]


class SdpaHost(Structure):
    _fields_ = [
        ("size", c_uint32),
        ("abi_version", c_uint32),
        ("device", DLDevice),
        ("threads", c_int32),
        ("option", CFUNCTYPE(c_char_p, c_char_p)),
        ("explain", CFUNCTYPE(None, c_char_p)),
        ("note", CFUNCTYPE(None, c_char_p, c_char_p)),
        *((name, c_void_p) for name in ("parallel", "allocate", "deallocate", "stream")),
    ]


# Pointers that callbacks take and return are plain addresses, which ctypes converts fastest.
Entry = CFUNCTYPE(c_void_p, c_void_p)
Step = CFUNCTYPE(c_int32, c_void_p)
Launch = CFUNCTYPE(c_int32, c_void_p, c_void_p)
Prepare = CFUNCTYPE(c_int32, c_void_p, POINTER(c_void_p))
Release = CFUNCTYPE(None, c_void_p)
Output = CFUNCTYPE(c_void_p, c_void_p, c_int32)
PeakMemory = CFUNCTYPE(c_int64, c_void_p)


class SdpaBackend(Structure):
    _fields_ = [
        ("size", c_uint32),
        ("abi_version", c_uint32),
        ("description", c_char_p),
        ("features", c_uint64),
        ("accept", Step),
        ("prepare", Prepare),
        ("run", Launch),
        ("release", Release),
        ("forward", Launch),
        ("output", Output),
        ("upload", Step),
        ("own_device", c_char_p),
        ("synchronize", Step),
        ("download", Step),
        ("peak_memory", PeakMemory),
        ("replan", Step),
        ("reads_in_place", Step),
    ]

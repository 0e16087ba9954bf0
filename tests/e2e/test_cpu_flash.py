"""CPU `flash` on each instruction set that this processor has, and on the model of AMX."""

import json
import random
from itertools import cycle
from pathlib import Path

import pytest
import torch
from conftest import TEST_PLUGINS
from safetensors.torch import save_file

AVX512 = {"avx512f", "avx512vl", "avx512dq", "avx512bw"}
NEEDS = {
    "amx": AVX512 | {"avx512_bf16", "amx_bf16"},
    "avx512_bf16": AVX512 | {"avx512_bf16"},
    "avx512": AVX512,
    "avx2": {"avx2", "fma", "f16c"},
    "portable": set(),
}
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
USABLE = [path for path, needs in NEEDS.items() if needs <= FLAGS]
BF16_ONLY = ("amx", "avx512_bf16")
RANDOM_CASES, RANDOM_CACHES = 100, 54
REFUSAL = ("unsupported", "topk has no backward pass")
SMALL = ("support", "--shape", "1,2,40,16", "--backend", "flash")

# Each reaches a branch of the kernels that the hard cases of `check` leave alone.
BRANCHES = """
defaults: {head_dim: 32}
sweeps:
  - name: split-keys-and-rows
    heads: 1
    seq_kv: 1300
    cases:
      - {seq_q: [2, 7, 40]}
      - {seq_q: 300, pass: backward}
      - {seq_q: 3, dropout: 0.2, sinks: true}
  - name: shared-mask
    heads: 6
    kv_heads: 3
    seq: [230, 330]
    mask: [document, additive]
    cases: [{pass: train}, {causal: true, window: 77, softcap: 3}]
  - name: several-blocks
    shape: [1, 1, 700, 320]
    causal: true
    pass: train
  - name: pages-under-a-window
    heads: 5
    kv_heads: 1
    seq_q: [1, 20]
    seq_kv: 1400
    causal: bottom_right
    window: 999
    page_size: [5, 32]
  - name: streams
    kv_heads: 1
    seq_q: 1
    seq_kv: 1409
    head_dim: 40
    head_dim_v: 216
    cases:
      - {heads: [1, 2, 3, 4, 5, 6, 7, 11, 23]}
      - {heads: 2, page_size: [1, 6, 16, 48], unused_slots: nan}
      - {heads: 2, batch: 3, mask: padding, mask_dtype: [bool, default], softcap: [none, 5]}
      - {heads: 2, mask: bool, mask_shape: 1x1x1x1409, mask_density: 0.995}
      - {heads: 3, seq_q: 4, causal: bottom_right, window: 333, layout: strided}
  - name: interleaved-heads
    layout: bshd
    heads: 22
    kv_heads: 11
    head_dim: 128
    seq_q: 1
    cases:
      - {seq_kv: 2001, sinks: true, page_size: [none, 1]}
      - {lengths: [[1, 900], [1, 0], [1, 77]], page_size: 16, unused_slots: nan}
  - name: quantised
    kv_heads: 1
    seq_q: 1
    seq_kv: 777
    head_dim: 128
    cases:
      - {heads: [1, 7], kv_dtype: [int4, fp8_e4m3], kv_scale: token, page_size: [none, 16]}
      - {heads: 11, kv_dtype: int8, mask: bool, mask_shape: 1x1x1x777, mask_density: 0.05}
      - {heads: 8, kv_heads: 4, seq_kv: 12001, head_dim: 128, kv_dtype: int8, layout: bshd}
"""
RULE_BRANCHES = """
defaults: {head_dim: 32}
sweeps:
  - name: around-the-prefix
    kv_heads: 1
    seq_kv: 1500
    causal: bottom_right
    window: 700
    prefix: [3, 300]
    alibi: true
    cases:
      - {heads: 3, seq_q: 1, page_size: [none, 3, 16]}
      - {heads: 2, seq_q: [2, 45], mask: padding}
      - {heads: 1, seq_q: 130, pass: train}
  - name: surveyed-mask
    shape: [2, 1, 600, 32]
    mask: document
    cases:
      - {mask_dtype: [bool, default], pass: train}
      - {window_left: 333, window_right: 71, prefix: 7, alibi: true}
  - name: by_key
    heads: 2
    seq: 900
    head_dim_v: 40
    cases:
      - {topk: 256, topk_block: [1, 16, 32, 50, 128], causal: true}
      - {topk: 320, topk_block: 64, kv_heads: 1, alibi: true, softcap: 4, sinks: true}
      - {topk: 320, topk_block: 64, prefix: 9, window_left: 400, mask: additive, dropout: 0.2}
      - {topk: 256, topk_block: 64, page_size: 24, unused_slots: nan, scale: -0.1}
  - name: by_query
    kv_heads: 1
    seq_kv: 4000
    causal: bottom_right
    alibi: [false, true]
    cases:
      - {heads: [3, 40], seq_q: 1, topk: 700, topk_block: [1, 48], page_size: [none, 5]}
      - {heads: [2, 70], seq_q: 3, topk: 150, mask: [padding, additive]}
      - {heads: 40, seq_q: 2, topk: 99, mask: bool, mask_shape: 1x40x2x4000, dropout: 0.2}
      - {heads: 130, seq_q: 2, topk: 40, head_dim: 576, head_dim_v: 512}
"""


def random_rules(count, seed):
    """Sweeps that cross the rules on keys with all else, in sizes that span several tiles."""
    draw = random.Random(seed)

    def some(chance, **choices):
        """Each axis by chance, with one of its choices."""
        return {a: draw.choice(values) for a, values in choices.items() if draw.random() < chance}

    sweeps = []
    for index in range(count):
        seq_q = draw.choice([1, 1, 2, 5, draw.randint(6, 70), draw.randint(70, 400)])
        seq_kv, kv_heads = draw.randint(max(20, seq_q // 2), 900), draw.randint(1, 2)
        reach = range(draw.choice([9, 300]))
        case = {
            "heads": kv_heads * draw.choice([1, 1, 2, 5, 36 if seq_q < 9 else 3]),
            "kv_heads": kv_heads,
            "head_dim": draw.choice([8, 32, 33, 72]),
            **some(0.6, causal=["bottom_right", "bottom_right", "top_left"]),
            **some(0.35, window_left=reach, attention_chunk=reach[1:], prefix=reach[1:]),
            **some(0.35, alibi=[True], mask=["bool", "additive", "padding"]),
            **some(0.15, softcap=[3], sinks=[True], dropout=[0.2], head_dim_v=[16, 50]),
            **some(0.2, layout=["bshd", "strided"]),
        }
        if "causal" not in case:
            case |= some(0.4, window_right=reach)
        if draw.random() < 0.2:
            case["lengths"] = [[seq_q, seq_kv], [draw.randint(1, seq_q), draw.randint(1, seq_kv)]]
        else:
            case |= {"batch": draw.randint(1, 2), "seq_q": seq_q, "seq_kv": seq_kv}
        if draw.random() < 0.4:
            block = draw.choice([1, 3, 16, 32, 64, 100])
            blocks = -(-case.get("prefix", 0) // block) + draw.randint(1, 1 + 200 // block)
            case |= {"topk": blocks * block, "topk_block": block}
        if "topk" not in case and draw.random() < 0.5:
            case["pass"] = "train"
        else:
            case |= some(0.3, page_size=[1, 7, 16])
        sweeps.append({"name": f"random-{index}", **case})
    return sweeps


def random_caches(count, seed, dtypes):
    """Such sweeps, forward only, in every format and with every kind of scale."""
    draw = random.Random(seed)
    formats = [{"dtype": "fp8_e4m3", "kv_scale": scale} for scale in ("tensor", "head")]
    for kv_dtype in ("int8", "int4", "fp8_e4m3", "fp8_e5m2"):
        scales = ("tensor", "head", "token", "block32")
        formats += [{"kv_dtype": kv_dtype, "kv_scale": scale} for scale in scales]
    sweeps = []
    for sweep, cache in zip(random_rules(count, seed), cycle(formats)):
        dims = [32, 64, 96, 128, 192] + [6, 40, 72] * (cache["kv_scale"] != "block32")
        sweeps.append(
            {axis: value for axis, value in sweep.items() if axis not in ("pass", "dropout")}
            | {"name": f"quantised-{sweep['name']}"}
            | {"head_dim": draw.choice(dims), "head_dim_v": draw.choice(dims)}
            | {"dtype": draw.choice(dtypes), "unused_slots": "nan"}
            | cache
        )
    return sweeps


def is_refused(result):
    return "topk" in result["case"] and result["case"]["pass"] != "forward"


def serving(path, case):
    return "avx512" if path in BF16_ONLY and case.get("kv_scale") == "block32" else path


def assert_right_on(path, bench, backend):
    env = {"SDPA_CPU_ISA": path}
    # The hard cases' largest tensors test offsets that all paths share.
    rows = r"\d+" if path == USABLE[0] else r"\d{1,4}"
    dtypes = "bf16" if path in BF16_ONLY else "bf16,fp16,fp32"
    wanted = rf"^({dtypes.replace(',', '|')})/\d+x\d+x{rows}x"
    part = () if path == USABLE[0] else ("--shard", "0/3")
    support = ("support", "--backend", backend)
    seed, types = list(NEEDS).index(path), dtypes.split(",")
    sweeps = zip(random_rules(RANDOM_CASES, seed), cycle(types))
    plain = [{**sweep, "dtype": dtype} for sweep, dtype in sweeps]
    drawn = json.dumps({"sweeps": plain + random_caches(RANDOM_CACHES, 100 + seed, types)})
    one_type = ("--dtype", types[seed % len(types)])
    for outcome in (
        bench("check", "--backend", backend, "--filter", wanted, *part, env=env),
        bench(*support, "--threads", 5, "--dtype", dtypes, config=BRANCHES, env=env),
        bench(*support, "--threads", 5, *one_type, config=RULE_BRANCHES, env=env),
        bench(*support, "--threads", 2, config=drawn, env=env),
    ):
        assert {(r["status"], r["reason"]) for r in outcome.results if is_refused(r)} <= {REFUSAL}
        taken = [result for result in outcome.results if not is_refused(result)]
        assert [(r["id"], r["reason"]) for r in taken if r["status"] != "ok"] == []
        assert [r["id"] for r in taken if r["notes"]["isa"] != serving(path, r["case"])] == []
        assert False not in {result["gradients_repeat"] for result in outcome.results}
        for kernel in ("by_key", "by_query"):
            assert {r["notes"]["topk"] for r in outcome.results if r["sweep"] == kernel} <= {kernel}


@pytest.mark.parametrize("path", NEEDS)
def test_each_path_passes_the_hard_cases(bench, path):
    if path not in USABLE:
        pytest.skip(f"this processor cannot run {path}")
    assert_right_on(path, bench, "flash")


@pytest.mark.skipif("avx512_bf16" not in USABLE, reason="the AMX path also needs avx512_bf16")
def test_amx_passes_them_on_a_model_of_its_instructions(bench):
    assert_right_on("amx", bench, f"model={TEST_PLUGINS / 'amx_model.so'}")


@pytest.mark.parametrize("path", [path for path in USABLE if path not in BF16_ONLY])
def test_a_quantised_cache_may_hold_huge_or_tiny_values(bench, tmp_path, path):
    torch.manual_seed(0)
    names = []
    for heads, k_size, v_size in [(4, 1e30, 1e-30), (9, 1e-30, 1e30), (40, 1e30, 1e30)]:
        q, (k, v) = torch.randn(1, heads, 1, 128), torch.randn(2, 1, 1, 100, 128)
        given = {"q": q / k_size, "k": k * k_size, "v": v * v_size}
        names.append(f"heads{heads}")
        save_file({name: tensor.bfloat16() for name, tensor in given.items()}, tmp_path / names[-1])
    outcome = bench(
        *("support", "--backend", "flash", "--inputs", ",".join(names)),
        *("--kv-dtype", "int8,int4,fp8_e4m3,fp8_e5m2", "--kv-scale", "tensor,token,block32"),
        env={"SDPA_CPU_ISA": path},
    )
    assert [(r["id"], r["reason"]) for r in outcome.results if r["status"] != "ok"] == []
    assert len(outcome.results) == 36


def test_blocks_that_differ_by_entry_and_head_are_surveyed_apart(bench, tmp_path):
    (tmp_path / "masks.py").write_text(
        "def stripes(b, h, q, k):\n    return (q // 90 + k // 170 + b + h) % 3 == 0\n"
        "def shared(b, h, q, k):\n    return (q // 90 + k // 170) % 3 == 0\n"
    )
    config = """
defaults: {dtype: fp32, heads: 4, kv_heads: 2, head_dim: 16, pass: train}
sweeps:
  - name: ragged
    lengths: [[70, 777], [300, 401]]
    causal: bottom_right
    mask: ["masks.py:stripes", "masks.py:shared"]
"""
    outcome = bench("support", "--backend", "flash", "--allow-code", config=config)
    assert [(r["status"], r["reason"]) for r in outcome.results] == [("ok", "")] * 2


def test_the_fastest_path_for_the_dtype_is_chosen(bench):
    outcome = bench(*SMALL, "--dtype", "bf16,fp32", env={"SDPA_CPU_ISA": ""})
    assert {result["case"]["dtype"]: result["notes"]["isa"] for result in outcome.results} == {
        "bf16": USABLE[0],
        "fp32": next(path for path in USABLE if path not in BF16_ONLY),
    }


@pytest.mark.parametrize("path", ["sse9", *(path for path in NEEDS if path not in USABLE)])
def test_a_path_that_cannot_run_is_refused_by_name(bench, path):
    outcome = bench(*SMALL, env={"SDPA_CPU_ISA": path})
    assert outcome.status != 0
    assert f"SDPA_CPU_ISA is '{path}'" in outcome.stdout + outcome.stderr
    assert f"choose from {', '.join(USABLE)}" in outcome.results[0]["reason"]


@pytest.mark.parametrize("count", ["0", "3", "1.5", "two"])
def test_the_threads_option_stays_within_the_run(bench, count):
    outcome = bench(*SMALL, "--threads", 2, "--option", f"flash.threads={count}")
    assert f"threads is '{count}'; it takes 1 to the run's 2" in outcome.results[0]["reason"]


def test_any_number_of_streams_reads_every_key(bench):
    outcome = bench(
        *("support", "--backend", "flash", "--option", "flash.streams=1,2,4,8,16"),
        *("--heads", 2, "--seq-q", 1, "--seq-kv", 777, "--head-dim", 32, "--dtype", "fp32"),
        *("--page-size", "none,3,4,16"),
    )
    assert [result["status"] for result in outcome.results] == ["ok"] * 20


@pytest.mark.parametrize("count", ["0", "3", "32", "many"])
def test_the_streams_option_names_what_it_takes(bench, count):
    outcome = bench(*SMALL, "--option", f"flash.streams={count}")
    assert f"streams is '{count}'; it takes 1, 2, 4, 8 or 16" in outcome.results[0]["reason"]

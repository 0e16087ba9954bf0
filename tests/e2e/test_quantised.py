"""Quantised cases: their codes and two errors held to PyTorch, and what the verifier finds."""

import pytest
import torch
from conftest import TEST_PLUGINS, counted, execute
from safetensors.torch import load_file, save_file

MUTANTS = TEST_PLUGINS / "mutants.so"
FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
STORED = {**FP8, "int8": torch.int8, "int4": torch.uint8}
HIGHEST = {"fp8_e4m3": 448, "fp8_e5m2": 57344, "int8": 127, "int4": 7}
FORMATS = "kv_dtype: [int8, int4, fp8_e4m3, fp8_e5m2], kv_scale: [tensor, head, token, block32]"
FP8_QKV = "dtype: fp8_e4m3, kv_scale: [head, tensor]"
EVERY_FORMAT = f"[{{{FORMATS}}}, {{{FP8_QKV}}}]"


def saved_calls(bench, *flags, config=None):
    outcome = bench("support", "--backend", "math", "--save-tensors", *flags, config=config)
    assert {result["status"] for result in outcome.results} == {"ok"}, outcome.stdout
    return [(result, load_file(outcome.folder / result["tensors"])) for result in outcome.results]


def codes_of(tensor):
    if tensor.dtype != torch.uint8:
        return tensor.double()
    signed = tensor.view(torch.int8)
    return torch.stack([signed << 4 >> 4, signed >> 4], dim=-1).flatten(-2).double()


def scales_of(saved, name, width):
    scales = saved.get(f"{name}_scale", torch.ones(1))
    return scales.repeat_interleave(width // scales.shape[-1], dim=-1)


def values_of(saved, name):
    codes = codes_of(saved[name])
    return codes * scales_of(saved, name, codes.shape[-1])


def attention(q, k, v):
    operands = (tensor.double() for tensor in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*operands, enable_gqa=True)


@pytest.mark.sanitized
@pytest.mark.parametrize("name", FP8)
def test_every_fp8_code_and_tie_is_pytorchs(bench, tmp_path, name):
    codes = torch.arange(256, dtype=torch.uint8).view(FP8[name]).float()
    finite = codes[codes.isfinite()]
    ordered = finite.unique()
    ties = (ordered[1:] + ordered[:-1]) / 2
    values = torch.cat([finite, ties, ties.nextafter(ordered[1:]), ties.nextafter(ordered[:-1])])
    # The largest value is the highest code, so the scale is 1. One key gives its value back.
    v = values.reshape(1, 1, 1, -1)
    save_file({"q": torch.ones(1, 1, 1, 2), "k": torch.ones(1, 1, 1, 2), "v": v}, tmp_path / "in")
    ((_, saved),) = saved_calls(bench, "--inputs", "in", "--kv-dtype", name)
    assert saved["v"].dtype == FP8[name] and saved["v_scale"].item() == 1
    assert torch.equal(saved["v"].view(torch.uint8), v.to(FP8[name]).view(torch.uint8))
    assert torch.equal(saved["reference_out"], v.to(FP8[name]).double())


@pytest.mark.sanitized
def test_a_files_codes_scales_and_both_errors_are_pytorchs(bench, tmp_path):
    torch.manual_seed(0)
    given = {
        "q": torch.randn(2, 4, 5, 64).half(),
        "k": torch.randn(2, 2, 40, 64).half(),
        "v": torch.randn(2, 2, 40, 96).half(),
    }
    given["k"][:, 0, :, 7] *= 12
    given["v"][1, 1, 3] = 0
    save_file(given, tmp_path / "in")
    calls = saved_calls(bench, config=f"sweeps: [{{inputs: in, cases: {EVERY_FORMAT}}}]")
    assert len(calls) == 18
    before = attention(*given.values())
    for result, saved in calls:
        case = result["case"]
        dtype = case.get("kv_dtype", case["dtype"])
        scale = case.get("kv_scale", "entry")
        for name in "kv":
            x = given[name].float()
            parts = x.unflatten(3, (-1, 32 if scale == "block32" else x.shape[3])).abs()
            axes = {"tensor": (0, 1, 2, 4), "head": (0, 2, 4), "entry": (2, 4)}.get(scale, 4)
            most = parts.amax(axes, keepdim=True).squeeze(4)
            wanted = torch.where(most == 0, 1, most / HIGHEST[dtype])
            scales = saved[f"{name}_scale"]
            if scale == "block32" and dtype not in FP8:
                assert torch.equal(scales, scales.half().float())
                assert ((scales >= wanted) & (scales < wanted * (1 + 2**-10))).all()
            else:
                assert torch.equal(scales, wanted), result["id"]
            x = (x / scales_of(saved, name, x.shape[3])).clamp(-HIGHEST[dtype], HIGHEST[dtype])
            assert saved[name].dtype == STORED[dtype]
            rounded = x.to(FP8[dtype]) if dtype in FP8 else x.round()
            assert torch.equal(codes_of(saved[name]), rounded.double()), result["id"]
        after = attention(*(values_of(saved, name) for name in "qkv"))
        torch.testing.assert_close(saved["reference_out"], after, rtol=0, atol=1e-12)
        assert saved["out"].dtype == (torch.float16 if "kv_dtype" in case else torch.bfloat16)
        error = result["error"]
        assert error["quantisation"] == pytest.approx((after - before).norm() / before.norm())
        assert error["relative"] == pytest.approx((saved["out"] - after).norm() / after.norm())


def test_generated_values_rank_the_formats(bench):
    config = f"sweeps: [{{shape: [2, 4, 8, 64], seq_kv: 300, {FORMATS}}}]"
    results = bench("support", "--backend", "math,flash", config=config).results
    loss = {}
    for result in results:
        key = result["case"]["kv_dtype"], result["case"]["kv_scale"]
        assert loss.setdefault(key, result["error"]["quantisation"]) == pytest.approx(
            result["error"]["quantisation"], rel=1e-12
        )
    for dtype in ("int8", "int4"):
        assert loss[dtype, "block32"] < loss[dtype, "token"] < loss[dtype, "head"]
        assert loss[dtype, "head"] < loss[dtype, "tensor"]
    by_token = [loss[dtype, "token"] for dtype in ("int8", "fp8_e4m3", "fp8_e5m2", "int4")]
    assert by_token == sorted(by_token) and by_token[0] > 0.005 and by_token[-1] < 0.25


def has_own_scales(case):
    return case.get("kv_scale") in ("token", "block32")


# Whether a fault changes a case, and the end of its likely cause.
FAULTS = {
    "scales_ignored": (lambda case: True, "scales are ignored"),
    "scales_swapped": (lambda case: True, "are swapped"),
    "scale_of_next_head": (lambda case: case.get("kv_scale") != "tensor", "the next head"),
    "scale_of_next_token": (has_own_scales, "the next token"),
    "scale_of_next_page": (lambda case: has_own_scales(case) and case["page_size"], "next page"),
    "scale_not_paged": (lambda case: has_own_scales(case) and case["page_size"], "the page table"),
    "e5m2_as_e4m3": (lambda case: case.get("kv_dtype") == "fp8_e5m2", "read as e4m3"),
    "nibbles_swapped": (lambda case: case.get("kv_dtype") == "int4", "the low one comes first"),
    "int8_unsigned": (lambda case: case.get("kv_dtype") == "int8", "read as unsigned"),
}


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("page_size: 16", []),
        ("values: offset", ["accuracy=fp8"]),  # whose limits are the widest
    ],
)
def test_each_misreading_is_wrong_in_each_format_that_it_touches(bench, setting, options):
    flags = ["--backend", ",".join(f"{fault}={MUTANTS}" for fault in FAULTS)]
    for fault in FAULTS:
        for option in (f"fault={fault}", *options):
            flags += ["--option", f"{fault}.{option}"]
    sizes = "shape: [1, 4, 1, 32], kv_heads: 2, seq_kv: 100"
    config = f"sweeps: [{{{sizes}, {setting}, cases: {EVERY_FORMAT}}}]"
    results = bench("support", *flags, config=config).results
    assert len(results) == 18 * len(FAULTS)
    for result in results:
        touches, cause = FAULTS[result["backend"]]
        wanted = "wrong" if touches(result["case"]) else "ok"
        assert result["status"] == wanted, (result["backend"], result["id"])
        if wanted == "wrong" and not options:
            assert result["reason"].endswith(cause), (result["id"], result["reason"])
            assert result["error"]["quantisation"] > 0


def test_no_false_alarm_in_a_thousand_cases(bench):
    sweeps = [
        f"{{name: n{seed}, random: {{count: {count}, seed: {seed}, variants: true}}, {keys}}}"
        for seed, (count, keys) in enumerate(
            [
                *(
                    (56, f"kv_dtype: {dtype}, kv_scale: {scale}")
                    for dtype in STORED
                    for scale in ("tensor", "head", "token", "block32")
                ),
                (52, FP8_QKV),
            ]
        )
    ]
    config = f"sweeps: [{', '.join(sweeps)}]"
    outcome = bench("support", "--backend", "flash", config=config)
    assert outcome.faults() == []
    assert sum(result["status"] == "ok" for result in outcome.results) == 1000


ROUNDING = """
import torch

def make(dtype, factor=1):
    def attention(query, key, value, scale, k_scale, v_scale):
        k, v = ((x.float() * s).to(dtype).double() for x, s in ((key, k_scale), (value, v_scale)))
        out = torch.nn.functional.scaled_dot_product_attention(query.double(), k, v, scale=scale)
        return (factor * out).to(query.dtype)
    return attention

exact, rounding = make(torch.float64), make(torch.bfloat16)
high, coarse = make(torch.bfloat16, 1.015), make(torch.float8_e4m3fn)
"""


def test_dequantising_to_the_outputs_type_passes_and_widens_no_limit(bench, tmp_path):
    (tmp_path / "mine.py").write_text(ROUNDING)
    names = ("exact", "rounding", "high", "coarse")
    backends = ",".join(f"{name}=./mine.py:{name}" for name in names)
    flags = ("--shape", "1,2,64,64", "--kv-dtype", "int8", "--scale", 2)
    exact, rounding, high, coarse = bench("support", "--backend", backends, *flags).results
    assert exact["status"] == "ok" and "reference" not in exact["notes"]
    assert rounding["status"] == "ok" and "rounded to bf16" in rounding["notes"]["reference"]
    assert rounding["error"]["relative"] > 3 * exact["error"]["relative"]
    assert high["status"] == coarse["status"] == "wrong"


def test_a_default_is_named_in_no_id():
    shape = ("--shape", "1,2,8,64")
    ids = [
        counted(*shape, *flags.split())[0]["id"]
        for flags in (
            "--kv-dtype bf16 --kv-scale head",
            "--kv-dtype torch.int8 --kv-scale token",
            "--kv-dtype float8_e4m3fn --kv-scale token",
            "--dtype fp8_e4m3 --kv-dtype fp8_e4m3 --kv-scale head",
        )
    ]
    assert ids == [
        "bf16/1x2x8x64",
        "bf16/1x2x8x64/kv_dtype=int8",
        "bf16/1x2x8x64/kv_dtype=fp8_e4m3/kv_scale=token",
        "fp8_e4m3/1x2x8x64",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kv-dtype int8 --pass train", "kv_dtype int8 needs pass: forward"),
        ("--dtype fp8_e4m3 --dropout 0.1", "without dropout"),
        ("--kv-dtype int4 --head-dim-v 33", "multiples of 2 as head_dim (64) and head_dim_v (33)"),
        ("--kv-dtype int8 --kv-scale block32 --head-dim-v 48", "block32 needs multiples of 32"),
        ("--dtype fp8_e4m3 --kv-scale token", "needs kv_scale: head or tensor"),
        ("--dtype fp8_e4m3 --kv-dtype int8", "int8 cannot be combined with dtype fp8_e4m3"),
        ("--kv-dtype fp16", "fp16 cannot be combined with dtype bf16; set dtype to fp16"),
        ("--dtype int8", "give it as kv_dtype"),
        ("--kv-dtype int8/row", "'row' is not one of tensor, head, token, block32, default"),
        ("--set kv_cache_dtype=fp8", "did you mean 'kv_dtype'"),
        ("--cache-type-k q8_0", "did you mean '--kv-dtype'"),
    ],
)
def test_a_contradiction_is_refused(flags, message):
    outcome = execute("flops", "--shape", "1,2,8,64", *flags.split())
    assert outcome.status == 2 and message in " ".join(outcome.stderr.split())


def test_a_file_that_cannot_be_quantised_is_refused(bench, tmp_path):
    tensors = {name: torch.ones(1, 1, 4, 8) for name in "qkv"}
    tensors["v"][0, 0, 3, 1] = torch.inf
    save_file(tensors, tmp_path / "infinite")
    outcome = bench("support", "--inputs", "infinite", "--kv-dtype", "int8")
    assert outcome.status == 2 and "v[0, 0, 3] has a NaN or an infinity" in outcome.stderr
    save_file({**tensors, "k_scale": torch.ones(1)}, tmp_path / "scaled")
    outcome = bench("support", "--inputs", "scaled", "--kv-dtype", "fp8")
    assert outcome.status == 2 and "'k_scale' would not be applied" in outcome.stderr
    save_file({**tensors, "k": tensors["k"].to(torch.int8)}, tmp_path / "codes")
    outcome = bench("support", "--inputs", "codes")
    assert outcome.status == 2 and "as they were before quantising" in outcome.stderr


@pytest.mark.parametrize("keys", ["kv_dtype: int8, kv_scale: head", "mask: padding"])
def test_a_copy_of_the_cache_that_a_plan_keeps_is_wrong(bench, keys):
    # No rewritten key shows beside an outlier, and the second check prepares these cases again.
    config = f"sweeps: [{{shape: [1, 2, 1, 64], seq_kv: 130, values: outlier, {keys}}}]"
    flags = ("--backend", f"mine={MUTANTS}", "--option", "mine.fault=v_packed_once")
    (result,) = bench("support", *flags, config=config).results
    assert result["status"] == "wrong"


def formats_in(entries):
    return [(entry["case"].get("kv_dtype"), entry["case"].get("kv_scale")) for entry in entries]


def test_engines_names_give_whole_formats():
    names = "auto,q8_0,Q4_0,fp8_per_token_head,int4/head,int8"
    entries = counted("--shape", "1,2,8,64", "--kv-dtype", names, "--kv-scale", "per-tensor")
    assert formats_in(entries) == [
        (None, None),
        ("int8", "block32"),
        ("int4", "block32"),
        ("fp8_e4m3", "token"),
        ("int4", "head"),
        ("int8", "tensor"),
    ]


def test_exclude_knows_a_default_scale(tmp_path):
    keys = "kv_dtype: [auto, int8, fp8, q4_0], exclude: [{kv_scale: token}, {kv_dtype: int4}]"
    (tmp_path / "config.yaml").write_text(f"sweeps: [{{shape: [1, 2, 8, 64], {keys}}}]")
    assert formats_in(counted(tmp_path / "config.yaml")) == [(None, None), ("fp8_e4m3", "tensor")]


def test_a_shard_has_all_formats_of_its_shapes(bench):
    flags = "--shape 1,2,8,64 --seq-kv 8,16 --kv-dtype default,int8,int4 --backend math"
    results = bench("support", *flags.split(), "--shard", "0/2").results
    assert len(results) == 3 and len({result["case"]["seq_kv"] for result in results}) == 1


def test_check_has_low_codes_many_heads_and_long_rows_in_each_format(bench):
    refusing = ("--backend", f"mine={MUTANTS}", "--option", "mine.only=nothing")
    cases = [result["case"] for result in bench("check", *refusing, "--filter", "kv_dtype").results]

    def formats(has):
        return {(case["kv_dtype"], case["kv_scale"]) for case in cases if has(case)}

    assert len(formats(lambda case: case["kv_heads"] > 4)) == 16
    assert len(formats(lambda case: case["seq_kv"] > 2**16 and has_own_scales(case))) == 8
    assert len(formats(lambda case: case["values"] == "low_codes")) == 8


def test_low_codes_show_subnormals_that_are_lost(bench):
    flags = ("--backend", f"mine={MUTANTS},flash", "--option", "mine.fault=subnormal_codes_as_0")
    sizes = "--shape 1,2,1,64 --seq-kv 200 --kv-dtype fp8_e4m3,fp8_e5m2 --values low_codes"
    outcome = bench("support", *flags, *sizes.split())
    assert [result["status"] for result in outcome.of("flash")] == ["ok", "ok"]
    causes = [result["likely_cause"] for result in outcome.of("mine")]
    assert causes == ["subnormal codes are read as zero"] * 2

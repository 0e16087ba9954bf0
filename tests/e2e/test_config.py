"""Configs and flags as people write them, read through `flops`, which runs nothing."""

import pytest
from conftest import counted, execute

pytestmark = pytest.mark.sanitized

CLEAN = """\
name: sample
defaults: {dtype: [fp16, bf16]}
sweeps:
  - name: one
    heads: 10
    head_dim: 64
    seq: 2048
    causal: true
    dropout: 0.1
"""
CLEAN_IDS = [f"{t}/1x10x2048x64/causal=top_left/dropout=0.1" for t in ("fp16", "bf16")]


def ids(*arguments):
    return [entry["id"] for entry in counted(*arguments)]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="config.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "---\n" + CLEAN + "...\n",
        CLEAN + "---\n",
        CLEAN.rstrip(),
        CLEAN.replace("2048", '"2048"').replace("0.1", "'0.1'"),
        CLEAN.replace("2048", "2K"),
        CLEAN.replace("2048", "2_048"),
        CLEAN.replace("2048", "2048.0  # tokens"),
        CLEAN.replace("heads: 10", "heads: 010"),
        CLEAN.replace("0.1", "1e-1"),
        CLEAN.replace("0.1", ".1"),
        CLEAN.replace("true", "True"),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("true", "Top-Left"),
        CLEAN.replace("fp16, bf16", "FP16, torch.bfloat16"),
        CLEAN.replace("fp16, bf16", "half, BFloat16, float16"),
        CLEAN.replace("{dtype", "&shared {dtype").replace("heads:", "<<: *shared\n    heads:"),
        CLEAN.replace("heads: 10", "<<: [{heads: 10}, {heads: 3, seq: 5}]"),
    ],
)
def test_a_file_as_typed_reads_as_the_clean_one(saved, text):
    assert ids(saved(text, "mes réglages 注意.yaml")) == CLEAN_IDS


@pytest.mark.parametrize(
    "old, new, line, words",
    [
        ("heads: 10", "haeds: 10", 5, ["haeds", "did you mean 'heads'"]),
        ("heads: 10", "num_heads: 10", 5, ["did you mean 'heads'"]),
        ("sweeps:", "sweep:", 3, ["did you mean 'sweeps'"]),
        ("causal: true", "heads: 3", 8, ["heads", "duplicate key", "line 5"]),
        ("0.1\n", "0.1\n---\nname: b\n", 11, ["second YAML document"]),
        ("2048", "[]", 7, ["seq", "empty"]),
        ("0.1", "0,1", 9, ["dropout", "decimals take a point"]),
        ("0.1", "1", 9, ["dropout", "below 1"]),
        ("0.1", ".nan", 9, ["dropout", "finite"]),
        ("2048", "2.048", 7, ["seq", "whole number"]),
        ("2048", "-1", 7, ["seq", "not between"]),
        ("2048", "99999999999999999999999", 7, ["seq", "not between"]),
        ("2048", "", 7, ["seq"]),
        ("true", "maybe", 8, ["causal", "bottom_right"]),
        ("fp16,", "fp4,", 2, ["dtype", "fp4", "bf16"]),
        ("    heads: 10", "\theads: 10", 5, ["YAML"]),
        ("heads: 10", "kv_heads: 2", 4, ["heads is required"]),
        ("causal: true", "kv_heads: 3", 4, ["not a multiple"]),
        ("causal: true", "window: 3", 4, ["window needs causal"]),
        ("name: sample", "measure: {timeuot: 3s}", 1, ["did you mean 'timeout'"]),
        ("name: sample", "backends: [flsh]", 1, ["did you mean 'flash'"]),
        ("name: sample", "dtype: fp16", 1, ["belongs in a sweep"]),
        ("name: sample", "expect: [{filter: '('}]", 1, ["regular expression"]),
    ],
)
def test_a_mistake_is_named_with_file_and_line(saved, tmp_path, old, new, line, words):
    config = saved(CLEAN.replace(old, new))
    outcome = execute(config, folder=tmp_path / "out")
    assert outcome.status == 2
    for word in [f"{config}:{line}:", *words]:
        assert word in outcome.stderr
    assert not (tmp_path / "out").exists()


def laughs():
    levels = [f"  - &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(12)]
    return "\n".join(["sweeps:", "  - &a0 [x]", *levels])


@pytest.mark.parametrize(
    "text, cause",
    [
        pytest.param(CLEAN + "#" * (5 << 20), "limit of 4 MiB", id="size"),
        pytest.param("sweeps: " + "[" * 100_000, "nested deeper", id="nesting"),
        pytest.param(laughs(), "aliases expand", id="aliases"),
        pytest.param("sweeps: [" + "1," * 400_000 + "]", "300,000 values", id="values"),
        ("sweeps:\n  - heads: 1\n\tseq: 2", "not tabs"),
        ("name:\u00a0a\nsweeps: []", "no-break space"),
        ("```yaml\nsweeps: []\n```", "Markdown"),
        ("# a\rname: a\rsweeps: []", "CR alone"),
        ("sweeps: &a [*a]", "contains it"),
        pytest.param(
            f"sweeps: [{{heads: 1, batch: &n {list(range(1, 200))}, seq: *n, head_dim: *n}}]",
            "limit of 1,000,000",
            id="cases",
        ),
        ("sweeps: [{shape: [1024m, 1024m, 1024m, 1024m]}]", "2^44"),
        ("sweeps: [{shape: [1, 64, 1024m, 128]}]", "64 bits"),
        ("sweeps: [{shape: [1, 1, 1m, 8], mask: bool}]", "2^34"),
        ("", "empty"),
    ],
)
def test_limits(saved, text, cause):
    outcome = execute("flops", saved(text))
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


def test_products_cases_and_exclusions(saved):
    config = saved("""
        defaults: {heads: 2, head_dim: 8}
        sweeps:
          - {name: product, dtype: [fp16, fp32], seq: [1k, 8k], exclude: [{dtype: fp16, seq: 8k}]}
          - {name: listed, seq: 4, cases: [{}, {causal: true, heads: 6}]}
          - {name: shapes, shape: [[1, 2, 3, 4], [5, 6, 7, 8]]}
    """)
    assert [(entry["sweep"], entry["id"]) for entry in counted(config)] == [
        ("product", "fp16/1x2x1024x8"),
        ("product", "fp32/1x2x1024x8"),
        ("product", "fp32/1x2x8192x8"),
        ("listed", "bf16/1x2x4x8"),
        ("listed", "bf16/1x6x4x8/causal=top_left"),
        ("shapes", "bf16/1x2x3x4"),
        ("shapes", "bf16/5x6x7x8"),
    ]


def test_flags_win_over_the_config(saved):
    config = saved(CLEAN)
    assert ids(config, "--filter", "^bf") == CLEAN_IDS[1:]
    changed = ["fp32/1x10x16x64/causal=top_left"]
    assert ids(config, "--dtype", "fp32", "--seq", "16", "--dropout", "0") == changed
    assert ids("--set", "dtype=fp32", "--set", "seq=16", "--set", "dropout=0", config) == changed
    assert ids("--causal", config) == CLEAN_IDS


@pytest.mark.parametrize(
    "flags",
    [
        "--shape 1,10,2048,64 --dtype fp16,bf16 --causal --dropout 0.1",
        "--causal --shape=1x10x2Kx64 --dtype=HALF,bfloat16 --dropout=1e-1",
        "--heads 010 --head-dim 64 --seq 2_048 --causal Yes --dropout .1 --dtype [fp16,bf16]",
    ],
)
def test_every_axis_is_a_flag(flags):
    assert ids(*flags.split()) == CLEAN_IDS


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--shape 1,2,3", "4 sizes"),
        ("--shape 1,2,3,4 --dropout 0,5", "one number or several"),
        ("--shape 1,2,3,4 --seq 1,024", "one number or several"),
        ("--shape 1,2,3,4 --dtyp fp16", "did you mean '--dtype'"),
        ("--shape 1,2,3,4 --filter zzz", "matches none"),
        ("--shape 1,2,3,4 --shard 2/2", "--shard"),
        ("--shape 1,2,3,4 --device tpu", "tpu"),
        ("--shape 1,2,3,4 --backend mine=./absent.so", "no file"),
        ("--shape 1,2,3,4 --backend flash --baseline math", "not among"),
        ("--shape 1,2,3,4 --backend flash --option flash.zzz=1", "unknown option"),
        ("lmm", "did you mean 'llm'"),
        ("absent.yaml", "No such file"),
    ],
)
def test_bad_flags(tmp_path, flags, cause):
    outcome = execute(*flags.split(), cwd=tmp_path)
    assert outcome.status == 2
    assert cause in outcome.stderr
    assert not list(tmp_path.glob("reports/*/*"))


def test_top_left_decode_is_warned_of():
    flags = ["flops", "--shape", "1,1,1,8", "--seq-kv", "64", "--causal"]
    assert "bottom_right" in execute(*flags).stderr
    assert execute(*flags, "bottom_right").stderr == ""


def test_a_config_names_code_only_by_permission(saved, tmp_path):
    saved("open('ran', 'w')\ndef attention(q, k, v): ...", "mine.py")
    config = saved("backends: [mine=./mine.py:attention]\n" + CLEAN)
    outcome = execute(config, cwd=tmp_path)
    assert outcome.status == 2
    assert "--allow-code" in outcome.stderr
    assert len(counted(config, cwd=tmp_path)) == 2
    assert not (tmp_path / "ran").exists()


def test_mask_keys_without_a_mask_are_warned_of():
    flags = ("flops", "--shape", "1,1,8,8", "--mask-density", "0.1")
    assert "no case has a mask" in execute(*flags).stderr
    assert execute(*flags, "--mask", "none,bool").stderr == ""

"""Window sides, chunks, a prefix, ALiBi and top-k, from the config to the verdict."""

import csv
import json
import math

import pytest
import torch
from conftest import TEST_PLUGINS, counted, execute
from safetensors.torch import load_file, save_file

MUTANTS = TEST_PLUGINS / "mutants.so"
EACH_AND_TOGETHER = """
  defaults: {batch: 2, heads: 6, kv_heads: 2, head_dim: 8, dtype: fp32, pass: train}
  sweeps:
    - causal: [false, top_left, bottom_right]
      seq_q: [21, 50]
      seq_kv: 37
      cases:
        - {window_left: 5}
        - {window_right: 3}
        - {window_left: 0, window_right: 0}
        - {attention_chunk: 8}
        - {prefix: 9, window_left: 4}
        - {alibi: true}
        - {topk: 7}
        - {topk: 14, topk_block: 4}
        - {alibi: true, softcap: 2, sinks: true, mask: additive}
        - {window_left: 9, window_right: 6, attention_chunk: 12, prefix: 5, alibi: true}
        - {window_left: 20, prefix: 5, topk: 16, topk_block: 4, alibi: true, mask: bool}
"""


def papers_slopes(heads):
    def geometric(count):
        return [(2 ** (-8 / count)) ** (i + 1) for i in range(count)]

    power = 2 ** math.floor(math.log2(heads))
    return torch.tensor(geometric(power) + geometric(2 * power)[0::2][: heads - power])


def attention_of(case, saved):
    """The definition, in float64. Returns the results by name, and which pairs are visible."""
    q, k, v = leaves = [saved[name].double().requires_grad_() for name in "qkv"]
    rows, keys = case["seq_q"], case["seq_kv"]
    j = torch.arange(keys)
    d = torch.arange(rows)[:, None] + (0 if case["causal"] == "top_left" else keys - rows)
    seen = (j >= d - case.get("window_left", math.inf)) & (
        j <= d + case.get("window_right", math.inf)
    )
    if case["causal"] != "none":
        seen &= j <= d
    if chunk := case.get("attention_chunk"):
        seen &= j // chunk == d // chunk
    seen |= j < case.get("prefix", 0)
    if "topk" in case:
        listed = (saved["indices"][..., None] == j).any(2)[:, None]
        assert saved["indices"].shape == (case["batch"], rows, case["topk"])
        assert not (listed & ~seen).any() and (listed | (j != d)).all()
        seen = listed

    k, v = (x.repeat_interleave(case["heads"] // case["kv_heads"], 1) for x in (k, v))
    scores = case["scale"] * q @ k.mT
    if cap := case["softcap"]:
        scores = cap * torch.tanh(scores / cap)
    if case.get("alibi"):
        torch.testing.assert_close(saved["alibi_slopes"], papers_slopes(case["heads"]))
        scores = scores - saved["alibi_slopes"].double()[:, None, None] * (d - j).abs()
    if case["mask"] == "additive":
        scores = scores + saved["mask"]
    elif case["mask"] != "none":
        seen = seen & saved["mask"]
    seen = seen.expand_as(scores)
    sinks = saved["sinks"].double() if case["sinks"] else torch.full([case["heads"]], -math.inf)
    sinks = sinks[:, None, None].expand(*scores.shape[:3], 1)
    lse = torch.cat([scores.masked_fill(~seen, -math.inf), sinks], 3).logsumexp(3, keepdim=True)
    out = torch.where(seen, scores - lse, -math.inf).exp() @ v
    # Rows that see nothing would make every gradient NaN.
    empty = lse.isinf()
    logits = torch.cat([scores.masked_fill(~seen, -math.inf), sinks.masked_fill(empty, 0)], 3)
    again = logits.softmax(3)[..., :-1] @ v
    gradients = torch.autograd.grad(again, leaves, saved["dout"].double())
    results = (out.detach(), lse.detach()[..., 0], *gradients)
    return dict(zip(("out", "lse", "dq", "dk", "dv"), results, strict=True)), seen


def assert_references_are_pytorchs(outcome):
    assert {result["status"] for result in outcome.results} == {"ok"}, outcome.faults()
    for result in outcome.results:
        saved = load_file(outcome.folder / result["tensors"])
        wanted, seen = attention_of(result["case"], saved)
        for name, tensor in wanted.items():
            torch.testing.assert_close(
                saved[f"reference_{name}"], tensor, atol=1e-12, rtol=0, msg=f"{result['id']} {name}"
            )
        assert result["flops"]["useful"] == 14 * result["case"]["head_dim"] * seen.sum()


@pytest.mark.sanitized
def test_the_reference_and_the_count_are_pytorchs_in_float64(bench):
    flags = ("--backend", "math", "--save-tensors")
    outcome = bench("support", *flags, config=EACH_AND_TOGETHER)
    assert len(outcome.results) == 66
    assert_references_are_pytorchs(outcome)


def with_faults(bench, faults, *flags):
    """The results of the mutants' kernel, with no fault and with each of these."""
    names = ["none", *faults]
    options = [word for name in names for word in ("--option", f"{name}.fault={name}")]
    backends = ",".join(f"{name}={MUTANTS}" for name in names)
    outcome = bench("support", "--backend", backends, *options, *flags)
    return {result["backend"]: result for result in outcome.results}


# One key of some 20,000 changes a row by less than bf16's rounding, unless it is planted.
LONG_ROWS = {
    "--window-left 20000 --window-right 3": {
        "left_one_wider": "window_left is one key too wide",
        "left_one_narrower": "window_left is one key too narrow",
        "right_one_wider": "window_right is one key too wide",
        "right_one_narrower": "window_right is one key too narrow",
    },
    "--attention-chunk 24570": {
        "chunk_begins_early": "each row sees one key before its chunk",
        "chunk_begins_late": "each row misses the first key of its chunk",
        "chunk_ends_early": "each row misses the last key of its chunk",
        "chunk_ends_late": "each row sees one key past its chunk",
        "chunk_of_next_row": None,
    },
    "--causal bottom_right --window 9000 --prefix 9000": {
        "prefix_one_longer": "the prefix is one key too long",
        "prefix_one_shorter": "the prefix is one key too short",
    },
    "--alibi": {
        "alibi_sign_flipped": "ALiBi's bias has the wrong sign",
        "alibi_without_abs": "ALiBi's distance lacks its absolute value",
        "alibi_one_ahead": "ALiBi's diagonal is one key too far right",
        "alibi_one_behind": "ALiBi's diagonal is one key too far left",
        "alibi_of_next_head": "each head takes the next head's ALiBi slope",
        "alibi_slopes_computed": "ALiBi's slopes are the paper's, not those of the tensor",
        "split_limit_of_16": None,
    },
    "--topk 20000 --topk-block 4096": {
        "topk_ignored": "the indices are ignored",
        "topk_first_lost": "each row's first index is lost",
        "topk_last_lost": "each row's last index is lost",
        "topk_padding_as_key_0": "the padding of the indices is read as key 0",
        "topk_run_begins_early": None,
        "topk_run_ends_late": None,
        "topk_of_next_row": None,
    },
    "--mask document --mask-density 0.5": {"run_begins_early": None, "run_begins_late": None},
}


@pytest.mark.parametrize("flags", LONG_ROWS)
def test_one_key_at_an_edge_of_a_long_row_is_wrong_and_explained(bench, tmp_path, flags):
    # With equal values the first check sees nothing, but for ALiBi. A file's case is not shrunk.
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, *sizes, 16) for sizes in ((2, 16), (1, 24576), (1, 24576)))
    given = {"q": q, "k": k, "v": v if flags == "--alibi" else torch.ones_like(v)}
    save_file({name: x.bfloat16() for name, x in given.items()}, tmp_path / "in.safetensors")
    results = with_faults(bench, LONG_ROWS[flags], "--inputs", "in.safetensors", *flags.split())
    assert results["none"]["status"] == "ok", results["none"]["reason"]
    for fault, cause in LONG_ROWS[flags].items():
        assert results[fault]["status"] == "wrong", fault
        assert results[fault].get("likely_cause", "").startswith(cause or ""), fault


def test_far_keys_under_alibi_raise_no_false_alarm(bench):
    config = """
      defaults: {heads: 4, kv_heads: 2, head_dim: 16, alibi: true, dtype: [bf16, fp16, fp32]}
      sweeps:
        - {seq_q: 2, seq_kv: 3000, pass: train, dropout: [0, 0.25], values: [normal, outlier]}
        - {seq_q: 3000, seq_kv: 2, pass: train}
    """
    outcome = bench("support", "--backend", f"mine={MUTANTS}", config=config)
    assert {result["status"] for result in outcome.results} == {"ok"}, outcome.faults()


def test_a_gradient_whose_terms_cancel_raises_no_false_alarm(bench):
    flags = "--shape 2,2,1,72 --seq-kv 859 --attention-chunk 185 --dropout 0.2 --dtype fp32"
    outcome = bench("support", "--backend", "math", "--pass", "train", *flags.split())
    assert [result["status"] for result in outcome.results] == ["ok"], outcome.faults()


FUNCTIONS = """
import torch

kept = {}

def right(query, key, value, alibi_slopes=None, indices=None):
    keys = torch.arange(key.size(2))
    scores = query @ key.mT / query.size(3) ** 0.5
    if alibi_slopes is not None:  # as the paper's code has it, for rows that see no later key
        scores = scores + alibi_slopes[:, None, None] * keys
    if indices is not None:
        scores = scores.masked_fill((indices[:, None, :, :, None] != keys).all(3), -torch.inf)
    return scores.softmax(3) @ value

def stale(query, key, value, alibi_slopes=None, indices=None):
    given = (alibi_slopes, indices)
    first = [x if x is None else kept.setdefault(x.shape, x.clone()) for x in given]
    return right(query, key, value, *first)
"""


def test_slopes_and_indices_must_be_read_and_may_be_rounded_in_fp32(bench, tmp_path):
    (tmp_path / "f.py").write_text(FUNCTIONS)
    config = """
      defaults: {heads: 8, head_dim: 16, seq_q: 1, seq_kv: 20000, dtype: fp32, causal: bottom_right}
      sweeps: [{cases: [{alibi: true}, {topk: 64}]}]
    """
    outcome = bench("support", "--backend", "right=./f.py:right,stale=./f.py:stale", config=config)
    assert [result["status"] for result in outcome.of("right")] == ["ok", "ok"], outcome.faults()
    for result, name in zip(outcome.of("stale"), ("slopes", "indices"), strict=True):
        assert result["status"] == "wrong" and f"{name} and sinks drawn anew" in result["reason"]


def test_the_first_formats_plugin_is_never_given_one(bench):
    config = """
      defaults: {dtype: fp32, shape: [1, 2, 9, 8]}
      sweeps:
        - cases: [{window_left: 2}, {window_right: 2}, {attention_chunk: 4}, {alibi: true},
                  {topk: 4}, {prefix: 2, causal: true}, {topk: 9, window_left: 8, prefix: 3}]
    """
    outcome = bench("support", "--backend", f"old={TEST_PLUGINS}/format_1_binary.so", config=config)
    *refused, without_effect = outcome.results
    names = ("window_left", "window_right", "attention_chunk", "alibi", "topk", "prefix")
    for result, name in zip(refused, names, strict=True):
        assert result["status"] == "unsupported" and result["reason"].endswith(name)
    assert without_effect["status"] == "ok"


def test_an_axis_is_named_only_where_it_is_set():
    flags = "--shape 1,2,64,8 --window-left none,0 --prefix 0 --topk-block 1"
    plain, sided = counted(*flags.split())
    assert (plain["id"], sided["id"]) == ("bf16/1x2x64x8", "bf16/1x2x64x8/window_left=0")
    assert sided["case"] == plain["case"] | {"window_left": 0} and "prefix" not in plain["case"]


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--topk 8 --topk-block 16", "topk (8) is less than one topk_block (16)"),
        ("--topk 32 --topk-block 16 --prefix 17", "topk (32) must be at least 48"),
        ("--window 8", "without it, use window_left and window_right"),
        ("--window-left=-2", "-2 is not between 0 and 1073741824; -1 or none is no bound"),
        ("--set window_size=4", "did you mean 'window_left' and 'window_right'"),
        ("--window-size 4", "did you mean '--window-left' and '--window-right'"),
        ("--topk 16,384", "could be one number or several"),
        ("--attention-chunk 0", "0 is not between 1 and"),
    ],
)
def test_a_contradiction_is_named(flags, cause):
    outcome = execute("flops", "--shape", "1,2,64,8", *flags.split())
    assert outcome.status == 2 and cause in outcome.stderr


def test_random_variants_are_laid_over_a_seeds_cases(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "sweeps: [{name: a, random: {count: 40, seed: 3}},"
        " {name: b, random: {count: 40, seed: 3, variants: true}}]"
    )
    keys = {"a": set(), "b": set()}
    for entry in counted(tmp_path / "c.yaml"):
        keys[entry["sweep"]] |= entry["case"].keys()
    assert keys["b"] - keys["a"] == set(
        "window_left window_right attention_chunk prefix alibi topk topk_block".split()  # noqa: SIM905
    )


def test_counts_at_128k_are_exact():
    seq, part = 128 * 1024, 16 * 1024
    triangle = part * (part + 1) // 2
    for flags, pairs in {
        "--window-left 16383 --window-right 0": triangle + (seq - part) * part,
        "--attention-chunk 16k": seq * part,
        "--causal --prefix 16k": seq * (seq + 1) // 2 + triangle - part,
        "--causal --topk 16k": triangle + (seq - part) * part,
        "--topk 16k --topk-block 64": seq * part,
    }.items():
        (entry,) = counted("--shape", "1,1,128k,1", *flags.split())
        assert entry["flops"]["useful"] == 4 * pairs, flags


def test_a_mask_alone_gives_the_lengths_and_serves_a_paged_cache(bench, tmp_path):
    save_file({"mask": torch.ones(8, 24).tril(16).bool()}, tmp_path / "m.safetensors")
    flags = "--inputs m.safetensors --heads 4 --tensor-parallel 2 --head-dim 8 --page-size 4"
    (result,) = bench("support", "--backend", f"mine={MUTANTS}", *flags.split()).results
    assert (result["status"], result["case"]["seq_q"], result["case"]["seq_kv"]) == ("ok", 8, 24)
    assert result["flops"]["useful"] == 4 * 8 * 2 * sum(range(17, 25))


def test_a_mask_alone_gives_each_size_that_it_has(tmp_path):
    save_file({"mask": torch.ones(2, 3, 1, 70, dtype=torch.bool)}, tmp_path / "m.safetensors")
    flags = ("--inputs", tmp_path / "m.safetensors", "--head-dim", 8)
    (entry,) = counted(*flags, "--seq-q", 5)
    assert [entry["case"][size] for size in ("batch", "heads", "seq_kv")] == [2, 3, 70]
    assert "seq_q is required" in execute("flops", *flags).stderr
    assert "does not broadcast" in execute("flops", *flags, "--seq-q", 5, "--batch", 1).stderr


def test_reports_show_costs_and_masks_and_route_no_variant(bench, tmp_path):
    config = """
      measure: {budget: 0.05s, warmup: 1ms}
      sweeps:
        - shape: [1, 1, 64, 8]
          cases: [{}, {window_left: 4, window_right: 2}, {topk: 16, topk_block: 8}, {alibi: true}]
    """
    outcome = bench("--backend", "math", "--quick", "--json", config=config)
    assert [route["id"] for route in json.loads(outcome.stdout)["routes"]] == ["bf16/1x1x64x8"]
    outcome.results[1]["notes"]["as_mask"] = "window_left, window_right"
    (tmp_path / "marked.json").write_text(json.dumps(outcome.run))
    shown = execute("report", tmp_path / "marked.json", "--tables", folder=tmp_path / "shown")
    for feature in ("window_left=4 window_right=2", "topk=16 topk_block=8", "alibi=true"):
        assert feature in shown.stdout.partition("Time with a feature")[2]
    for text in (shown.stdout, (shown.folder / "report.md").read_text()):
        assert "as mask" in text and "through an equivalent mask" in text
    rows = list(csv.DictReader((shown.folder / "results.csv").open()))
    assert [(row["window_left"], bool(row["as_mask"])) for row in rows[:2]] == [
        ("", False),
        ("4", True),
    ]

"""The limit on the error over all rows, and the option `accuracy`."""

import json
from pathlib import Path

import pytest
from conftest import execute
from made_up import report, result, run, said, table_of

COARSE = Path(__file__).parent / "functions/coarse.py"
DECLARED = ("fp16", "bf16", "int8", "fp8")
# The finest accuracy that each passes with. "exact" needs none, and "" passes with none.
PLANTS = {
    ("bf16", "none"): "exact",
    ("fp16", "none"): "exact",
    ("fp32", "none"): "exact",
    ("bf16", "two_percent_high"): "int8",
    ("bf16", "one_percent_low"): "int8",
    ("bf16", "one_head_high"): "int8",
    ("fp16", "summed_coarsely"): "bf16",
    ("fp16", "qkv_in_bf16"): "bf16",
    ("fp32", "qkv_in_fp16"): "tf32",
    ("fp32", "qkv_in_bf16"): "bf16",
    ("bf16", "qk_in_int8"): "int8",
    ("fp16", "qkv_in_int8"): "int8",
    ("bf16", "kv_in_fp8"): "fp8",
    ("bf16", "qkv_in_fp8"): "fp8",
    ("bf16", "last_keys_lost"): "",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coarse")
    use = f"{COARSE}:attention"
    backends = [{"name": a, "use": use, "options": {"accuracy": a}} for a in DECLARED]
    config = {
        "backends": [{"name": "exact", "use": use}, *backends],
        "expect": [{"status": "wrong"}],
        "defaults": {"heads": 4, "seq_q": 128, "seq_kv": 1024, "head_dim": 64},
        "sweeps": [{"dtype": d, "scale": 0.125 + n / 1e4} for n, (d, _) in enumerate(PLANTS)],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    return execute(
        *("support", folder / "config.yaml", "--allow-code", "--device", "cpu", "--threads", 1),
        folder=folder,
        env={"SDPA_FAULTS": " ".join(fault for _, fault in PLANTS)},
    )


@pytest.mark.parametrize("plant", PLANTS, ids="-".join)
def test_a_loss_passes_only_where_it_is_declared_and_its_failure_names_that(outcome, plant):
    order = ["exact", "tf32", *DECLARED, ""]
    finest = PLANTS[plant]
    for backend in ("exact", *DECLARED):
        found = outcome.of(backend)[list(PLANTS).index(plant)]
        if order.index(found.get("accuracy", "exact")) >= order.index(finest):
            assert found["status"] == "ok", (backend, found["reason"])
            continue
        assert found["status"] == "wrong", backend
        is_rounding = "_in_" in plant[1] or plant[1] == "summed_coarsely"
        named = found["reason"].partition("it passes with the option accuracy=")[2].split(";")[0]
        assert named == (finest if is_rounding else ""), found["reason"]


def test_a_small_bias_is_named_with_its_place(outcome):
    reasons = dict(zip(PLANTS, (r["reason"] for r in outcome.of("exact")), strict=True))
    assert "those rows are 1.02 times the right ones" in reasons["bf16", "two_percent_high"]
    assert "in head 1, all rows, all columns" in reasons["bf16", "one_head_high"]


def test_an_accuracy_that_is_no_coarser_than_the_dtype_is_exact(outcome):
    accuracies = [r.get("accuracy") for r in outcome.of("bf16")[:3]]
    assert accuracies == [None, "bf16", "bf16"]


def test_what_rounding_leaves_nothing_of_is_not_verified(bench):
    flags = ("--shape", "1,2,128,64", "--scale", 4, "--option", "flash.accuracy=fp8")
    (found,) = bench("support", "--backend", "flash", *flags).results
    assert found["status"] == "unsupported" and "nothing that could be verified" in found["reason"]


def test_an_honest_int8_kernel_passes_its_timed_calls_on_values_with_a_mean(bench):
    flags = "--heads 2 --head-dim 64 --seq-kv 256 --seq-q 1,256 --values normal,offset --quick"
    backend = ("--backend", f"mine={COARSE}:attention", "--option", "mine.accuracy=int8")
    outcome = bench(*flags.split(), *backend, env={"SDPA_FAULTS": "qkv_in_int8"})
    assert [found["status"] for found in outcome.results] == ["ok"] * 4, outcome.faults()


def test_an_unknown_accuracy_is_refused(bench):
    outcome = bench("--backend", "flash", "--shape", "1,1,8,8", "--option", "flash.accuracy=fp4")
    assert outcome.status == 2
    assert "'fp4' is not one of tf32, fp16, bf16, int8, fp8" in outcome.stderr


def test_a_lossy_backend_is_timed_and_marked_and_never_wins_over_an_exact_one(tmp_path):
    other = {"seq_q": 2048}
    results = [
        result("sage", 10, accuracy="int8"),
        result("flash", 20),
        result("math", 40),
        result("sage", 30, accuracy="int8", case=other),
    ]
    outcome = report(tmp_path, run(results))
    table = table_of(outcome)
    assert list(table.place) == ["lossy", "winner", "behind", "alone"]
    assert list(table.accuracy.fillna("")) == ["int8", "", "", "int8"]
    assert "10.0 µs" in outcome.stdout and "lossy (int8)" in outcome.stdout
    assert "main: flash wins, 2.00× as fast as math." in said(outcome)
    assert "Lossy, and so not competing: sage." in said(outcome)


def test_lossy_backends_alone_compete_with_each_other(tmp_path):
    outcome = report(
        tmp_path, run([result(b, us, accuracy="fp8") for b, us in (("a", 9), ("b", 18))])
    )
    assert list(table_of(outcome).place) == ["winner", "behind"]
    assert "All are lossy: a and b." in said(outcome)

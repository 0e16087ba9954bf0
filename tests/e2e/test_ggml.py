"""The ggml plugin, built as the manual says against conda-forge's llama.cpp."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT
from mock_host import installed

GGML = installed("ggml")
CASES = """
defaults: {dtype: [fp32, bf16], batch: 2, heads: 4, kv_heads: 2, head_dim: 16}
sweeps:
  - {name: prompt, seq: 70, causal: [false, true], layout: [bhsd, bshd]}
  - {name: decode, seq_q: 3, seq_kv: 40, causal: bottom_right, cases: [{window: 5}, {softcap: 2}]}
  - {name: sinks, lengths: "1x40,9x9", causal: bottom_right, sinks: true, head_dim_v: 8}
  - {name: masks, seq: 9, cases: [{mask: padding}, {mask: additive, mask_dtype: fp16}]}
  - name: rules
    seq_q: 9
    seq_kv: 40
    cases:
      - {window_left: 4, window_right: 2, prefix: 3}
      - {attention_chunk: 7, causal: bottom_right}
      - {topk: 8, topk_block: 4, mask: padding}
  - {name: refused, seq: 9, mask: additive}
  - {name: blocks, kv_dtype: [int8, int4], kv_scale: block32, head_dim: 64, causal: bottom_right,
     cases: [{seq: 70, layout: mixed}, {lengths: "1x40,3x9", head_dim_v: 32}]}
  - {name: tokens, seq: 9, kv_dtype: int8}
"""
REFUSED = {
    "refused": "ggml adds a mask in fp16 only",
    "tokens": "its Q8_0 and Q4_0 have a scale per block; it takes kv_scale: block32",
}
DECODE = ("--heads", 2, "--head-dim", 64, "--seq-q", 1, "--seq-kv", 600)

pytestmark = pytest.mark.skipif(not GGML.exists(), reason="ggml needs a conda")


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ggml")
    (folder / "build").symlink_to(BUILD)
    (folder / "plugins").symlink_to(ROOT / "plugins")
    recipe = re.search(r"^c\+\+ .*?\.so$", (ROOT / "docs/ggml.md").read_text(), re.M | re.S)[0]
    env = os.environ | {"GGML_INCLUDE": str(GGML / "include"), "GGML_LIB": str(GGML / "lib")}
    subprocess.run(["sh", "-c", recipe], cwd=folder, env=env, check=True)
    return ("--backend", f"ggml={folder}/libsdpa_ggml.so")


def test_it_is_right_or_refuses(bench, backend):
    results = bench("support", *backend, config=CASES).results
    assert len(results) == 36
    for result in results:
        reason = REFUSED.get(result["sweep"], "")
        assert (result["status"], result["reason"]) == ("unsupported" if reason else "ok", reason)
        assert result.get("accuracy") == ("int8" if result["sweep"] == "blocks" else None)
    marks = {result["notes"].get("as_mask") for result in results}
    assert marks == {None, "window_left, window_right, prefix", "attention_chunk", "topk"}


def test_a_timed_result_says_what_the_library_was_built_with(bench, backend):
    outcome = bench("--quick", *backend, *DECODE, "--dtype", "fp32,bf16")
    assert [result["status"] for result in outcome.results] == ["ok"] * 2, outcome.faults()
    features = outcome.results[0]["notes"]["built_with"]
    assert "OPENMP" in features.split()
    warning = "ggml warns of its time in 2 cases: this ggml was built without AVX"
    is_slow = os.uname().machine == "x86_64" and "AVX" not in features
    for text in (outcome.stdout, (outcome.folder / "report.md").read_text()):
        assert (warning in " ".join(text.split())) == is_slow
    assert any("libggml-cpu" in source for source in outcome.run["sources"])


def test_of_several_cpu_backends_it_takes_one_that_this_processor_runs(bench, backend, tmp_path):
    for folder in ("lib", "bin"):
        (tmp_path / folder).mkdir()
    shutil.copy(GGML / "lib/libggml-base.so.0", tmp_path / "lib")
    unfit = tmp_path / "bin/libggml-cpu-later.so"
    source = "int ggml_backend_score(void) { return 0; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", unfit]
    subprocess.run(command, input=source, text=True, check=True)
    env = {"LD_PRELOAD": str(tmp_path / "lib/libggml-base.so.0")}

    def run(*arguments):
        return bench("support", *backend, *DECODE, "--dtype", "fp32", *arguments, env=env)

    assert "no libggml-cpu for this processor" in run().results[0]["reason"]
    shutil.copy(GGML / "lib/libggml-cpu.so", tmp_path / "bin/libggml-cpu-first.so")
    assert run().results[0]["status"] == "ok"
    named = run("--option", f"ggml.cpu_library={unfit}")
    assert "this processor cannot run" in named.results[0]["reason"]

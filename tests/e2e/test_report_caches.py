"""How the reports show quantised caches. tests/unit/analysis has what is compared with what."""

import json

import pytest
from conftest import counted, execute
from made_up import HOSTILE, quantised_run, report, said, save, table_of, timing


@pytest.fixture(scope="module")
def one_shape(tmp_path_factory):
    return report(tmp_path_factory.mktemp("caches"), quantised_run())


def test_the_terminal_has_each_format_beside_the_baseline(one_shape):
    for row in (
        "bf16 baseline 0 2048 100 µs flash 2.2e-3",
        "int8/token 2.00× faster 8.0e-3 1088 50.0 µs flash 2.2e-3",
        "fp8_e4m3/tensor 0.77× slower 3.0e-2 1024 130 µs flash 2.2e-3",
        "fp8_e4m3/tensor, lossy 2.50× faster 3.0e-2 1024 40.0 µs coarse 4.0e-2 lossy (fp8)",
        "int4/token none verified 1.0e-1 576",
        "flash is the best on bf16, but has no time on int4/token (wrong): nibbles",
        "int8/token 2.00× faster 0.25× slower, dequantises",
        "On generated values it only ranks the formats.",
    ):
        assert row in said(one_shape)


def test_the_answer_on_formats_comes_before_that_on_backends(one_shape):
    answer = (
        "Against the bf16 cache, int8/token (2.00×, loss 8.0e-3) and fp8_e4m3/tensor (2.50×, lossy "
        "kernel, with coarse in place of flash) are faster; fp8_e4m3/tensor (0.77×) is slower; "
        "int4/token is not compared."
    )
    assert answer in said(one_shape)
    markdown = (one_shape.folder / "report.md").read_text()
    in_order = (
        answer,
        "| 0.77× | slower |",
        "as fast on the same format of cache.",
        "# serves no quantised case",
        "| over torch.auto |",
    )
    assert sorted(in_order, key=markdown.index) == list(in_order)
    for absent in ("warm cache", "one saved call", "MLA", "plain"):
        assert absent not in said(one_shape)


def test_a_summary_says_what_else_lies_behind_its_figures(tmp_path):
    made = quantised_run(range(1024, 9000, 1024))
    made["measure"]["cache"] = "warm"
    made["models"] = [{"name": "m", "layers": [{"heads": 8, "head_dim": 64, "latent": [576, 512]}]}]
    made["results"] = [r for r in made["results"] if r["case"].get("kv_dtype") in (None, "int8")]
    for each in made["results"]:
        each["case"]["model"] = "m"
        if each["backend"] == "flash" and "kv_dtype" in each["case"]:
            each.update(status="unsupported", reason="pass --set caller=harness", time_us=None)
    made["results"][-1]["time_us"] = timing(25)
    outcome = execute("report", *save(tmp_path, made), folder=tmp_path / "out")
    markdown = (outcome.folder / "report.md").read_text()
    assert len(outcome.stdout.splitlines()) <= 30
    for words in (
        "with torch.auto in place of flash) is faster in some shapes and slower in others",
        "With torch.auto in place of flash in 8 shapes. Slowest on decode seq_kv=",
        "no time on int8/token in 8 shapes (unsupported): pass --set caller=harness",
        "MLA runs in its expanded form in 8 shapes",
        "pass --set cache=cold",
    ):
        assert words in said(outcome)
        assert words in markdown


def test_the_loss_of_one_saved_call_is_not_given_as_that_of_all(tmp_path):
    made = quantised_run()
    for each in made["results"]:
        each["case"].update(inputs="/chat.0.safetensors", inputs_digest="0123abcd")
        each["sweeps"][0]["calls"] = 30
    assert "A capture saves the first layer's" in said(report(tmp_path, made))


def test_results_json_has_the_bytes_of_a_token(one_shape):
    assert {each["cache_bytes_per_token"] for each in one_shape.results} == {2048, 1088, 1024, 576}


def test_csv_columns_are_added_at_the_end(one_shape):
    table = table_of(one_shape)
    assert list(table.columns[-10:-7]) == ["as_mask", "kv_dtype", "kv_scale"]
    int8 = table[table.kv_dtype == "int8"].iloc[:, -8:]
    assert int8.to_dict("list") == {
        "kv_scale": ["token"] * 2,
        "cache_bytes_per_token": [1088] * 2,
        "error_quantisation": [0.008] * 2,
        "dequantised": [False, True],
        "cache_speedup": [2, 0.125],
        "cache_pace": ["faster", "slower"],
        "cache_own_speedup": [2, 0.25],
        "cache_speedup_over": ["flash"] * 2,
    }


def test_the_verdict_as_json(one_shape):
    verdict = json.loads(execute("verdict", one_shape.folder, "--json").stdout)
    assert verdict["cache_answer"]["headline"] in said(one_shape)
    (shape,) = verdict["caches"]
    assert [(each["name"], each["loss"], len(each["times"])) for each in shape["formats"]] == [
        ("bf16", 0, 2),
        ("int8/token", 0.008, 2),
        ("fp8_e4m3/tensor", 0.03, 2),
        ("int4/token", 0.1, 0),
    ]
    exact, lossy = shape["formats"][2]["times"]
    assert (exact["speedup"]["pace"], lossy["accuracy"]) == ("slower", "fp8")
    assert (lossy["speedup"]["over"], lossy["speedup"]["changes_backend"]) == ("flash", True)


def test_many_shapes_are_summed_up_on_one_screen(tmp_path):
    made = quantised_run(range(1024, 9000, 1024), sweep=HOSTILE)
    made["results"] = [each for each in made["results"] if each["status"] == "ok"]
    outcome = execute("report", *save(tmp_path, made), folder=tmp_path / "out")
    assert len(outcome.stdout.splitlines()) <= 30
    assert "fp8_e4m3/tensor 0.77× 8 slower 3.0e-2 1024" in said(outcome)
    assert "cache over bf16 shapes loss B/token" in said(outcome)
    assert (
        "lossy 2.50× 8 faster 3.0e-2 1024 With coarse in place of flash in 8 shapes. "
        "The kernel's own error adds 4.0e-2."
    ) in said(outcome)
    markdown = (outcome.folder / "report.md").read_text()
    assert markdown.count("| 0.77× | slower |") == 8
    assert "<img" not in markdown.replace("\\<", "")


def test_an_untimed_run_has_the_losses(tmp_path):
    made = quantised_run()
    for each in made["results"]:
        del each["time_us"]
    assert "cache loss B/token bf16 0 2048 int8/token 8.0e-3 1088" in said(report(tmp_path, made))


def test_flops_gives_the_bytes_of_a_token():
    flags = ("--seq-q", 1, "--seq-kv", "1k", "--kv-dtype", "default,int8,int4")
    entries = counted("--model", "llama-3.1-8b,deepseek-v3", *flags)
    assert sorted(entry["cache_bytes_per_token"] for entry in entries) == [
        *(576 // 2 + 4, 576 + 4),  # MLA's latent vector, which is both K and V
        *(8 * 2 * (128 // 2 + 4), 576 * 2, 8 * 2 * (128 + 4), 8 * 2 * 128 * 2),
    ]

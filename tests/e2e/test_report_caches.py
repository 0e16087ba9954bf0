"""How the reports show quantised caches. tests/unit/analysis has what is compared with what."""

import json

import pytest
from conftest import counted, execute
from made_up import HOSTILE, quantised_run, report, said, save, table_of


@pytest.fixture(scope="module")
def one_shape(tmp_path_factory):
    return report(tmp_path_factory.mktemp("caches"), quantised_run())


def test_the_terminal_has_each_format_beside_the_baseline(one_shape):
    for row in (
        "bf16 baseline 0 2048 100 µs flash 2.2e-3",
        "int8/token 2.00× faster 8.0e-3 1088 50.0 µs flash 2.2e-3",
        "fp8_e4m3/tensor 0.77× slower 3.0e-2 1024 130 µs flash 2.2e-3",
        "fp8_e4m3/tensor, lossy 2.50× faster 3.0e-2 1024 40.0 µs coarse 4.0e-2 lossy (fp8)",
        "int4/token none verified 576",
        "int8/token 2.00× faster 0.25× slower, dequantises",
        "On generated values it only ranks the formats.",
    ):
        assert row in said(one_shape)


def test_csv_columns_are_added_at_the_end(one_shape):
    table = table_of(one_shape)
    assert list(table.columns[-9:-6]) == ["as_mask", "kv_dtype", "kv_scale"]
    int8 = table[table.kv_dtype == "int8"].iloc[:, -7:]
    assert int8.to_dict("list") == {
        "kv_scale": ["token"] * 2,
        "cache_bytes_per_token": [1088] * 2,
        "error_quantisation": [0.008] * 2,
        "dequantised": [False, True],
        "cache_speedup": [2, 0.125],
        "cache_pace": ["faster", "slower"],
        "cache_own_speedup": [2, 0.25],
    }


def test_the_verdict_as_json(one_shape):
    (shape,) = json.loads(execute("verdict", one_shape.folder, "--json").stdout)["caches"]
    assert [(each["name"], each["loss"], len(each["times"])) for each in shape["formats"]] == [
        ("bf16", 0, 2),
        ("int8/token", 0.008, 2),
        ("fp8_e4m3/tensor", 0.03, 2),
        ("int4/token", None, 0),
    ]
    exact, lossy = shape["formats"][2]["times"]
    assert (exact["speedup"]["pace"], lossy["accuracy"]) == ("slower", "fp8")


def test_many_shapes_are_summed_up_on_one_screen(tmp_path):
    made = quantised_run(range(1024, 9000, 1024), sweep=HOSTILE)
    made["results"] = [each for each in made["results"] if each["status"] == "ok"]
    outcome = execute("report", *save(tmp_path, made), folder=tmp_path / "out")
    assert len(outcome.stdout.splitlines()) <= 30
    assert "fp8_e4m3/tensor 0.77× bf16 8 slower 3.0e-2" in said(outcome)
    assert "lossy 2.50× bf16 8 faster 3.0e-2 The kernel's own error adds 4.0e-2." in said(outcome)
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

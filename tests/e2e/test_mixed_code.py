"""One run never holds the results of two versions of some code."""

import json
import shutil
import subprocess

import pytest
from conftest import BUILD, PROGRAM, ROOT, TEST_PLUGINS, execute
from test_interruption import finished, flags, start, wait_until

COMPILE_C = ["cc", "-shared", "-fPIC", "-I", BUILD / "include"]
FUNCTION = """
def attention(q, k, v):
    import helper
    return helper.attend(q, k, v)
"""


def rebuild(path):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content + b"\0")
    path.chmod(0o755)


def test_a_plugin_that_is_rebuilt_stops_the_run(tmp_path):
    plugin = tmp_path / "mine.so"
    shutil.copy(TEST_PLUGINS / "misbehaving.so", plugin)
    out = tmp_path / "out"
    run = start(out, *flags(backends=f"mine={plugin}"), "--set", "sessions=9")
    wait_until(lambda: finished(out))
    plugin.touch()
    count = len(finished(out))
    wait_until(lambda: len(finished(out)) > count + 1)
    rebuild(plugin)
    assert f"the backend mine changed ({plugin}) during the run" in run.communicate()[1]
    assert run.returncode == 1
    assert not json.loads((out / "results.json").read_text())["complete"]


@pytest.mark.parametrize("folder", ["", "elsewhere"])
def test_resume_refuses_a_module_that_the_first_call_imported(tmp_path, folder):
    script, helper = tmp_path / "kernel/mine.py", tmp_path / (folder or "kernel") / "helper.py"
    for file in (script, helper):
        file.parent.mkdir(exist_ok=True)
    script.write_text(FUNCTION)
    helper.write_text("from torch.nn.functional import scaled_dot_product_attention as attend\n")
    arguments = ["support", *flags(1, f"mine={script}:attention"), "--resume"]
    options = {"folder": tmp_path / "out", "env": {"PYTHONPATH": str(tmp_path / "elsewhere")}}
    first = execute(*arguments, **options)
    assert (first.status, list(first.run["sources"])) == (0, [str(helper)])
    helper.write_text(helper.read_text() + "# edited\n")
    outcome = execute(*arguments, **options)
    assert outcome.status == 2 and "helper.py changed" in outcome.stderr


def test_resume_refuses_a_file_that_the_script_made_and_loaded_by_its_path(tmp_path):
    (tmp_path / "mine.py").write_text("""
import importlib.util, shutil
shutil.copy("kernel.txt", "made.py")
spec = importlib.util.spec_from_file_location("anything", "made.py")
made = importlib.util.module_from_spec(spec)
spec.loader.exec_module(made)
attention = made.attend
""")
    arguments = ["support", *flags(1, "mine=./mine.py:attention"), "--resume"]
    source = "from torch.nn.functional import scaled_dot_product_attention as attend\n"
    for edit, status in (("", 0), ("# edited", 2)):
        (tmp_path / "kernel.txt").write_text(source + edit)
        assert execute(*arguments, folder=tmp_path / "out", cwd=tmp_path).status == status


def test_code_that_a_script_reads_or_loads_is_watched(tmp_path, versions):
    (tmp_path / "kernel").mkdir()
    read = [tmp_path / "kernel" / name for name in ("b.py", "c.py", "d.cu")]
    read += [tmp_path / "a.py", tmp_path / "e.py"]
    for file in read:
        file.write_text("x = 1\n")
    (tmp_path / "kernel/mine.py").write_text("""
import ctypes, importlib.util, pathlib, runpy, torch
here = pathlib.Path(__file__).parent
runpy.run_path(str(here / "../a.py"))
spec = importlib.util.spec_from_file_location("anything", here / "../e.py")
spec.loader.exec_module(importlib.util.module_from_spec(spec))
exec(open(here / "b.py").read())
exec(compile((here / "c.py").read_text(), "c.py", "exec"))
ctypes.CDLL(str(here / "../v1/inner.so"))
def attention(q, k, v):
    (here / "made.cu").write_text((here / "d.cu").read_text() + str(q.shape))
    (here / "made.cu").read_text()
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)
""")
    outcome = execute(
        "support", *flags(2, f"mine={tmp_path}/kernel/mine.py:attention"), folder=tmp_path / "out"
    )
    assert outcome.status == 0, outcome.stderr
    assert set(outcome.run["sources"]) == {*map(str, read), str(versions[0] / "inner.so")}


@pytest.fixture
def versions(tmp_path):
    """Two folders, each with another inner.so."""
    folders = [tmp_path / "v1", tmp_path / "v2"]
    folders[0].mkdir()
    source = ROOT / "examples/c/attention.c"
    subprocess.run([*COMPILE_C, source, "-lm", "-o", folders[0] / "inner.so"], check=True)
    rebuild(shutil.copytree(*folders) / "inner.so")
    return folders


def loading(tmp_path, inner, cases=1):
    """The flags for a plugin that loads another."""
    outer = tmp_path / "bin/outer.so"
    outer.parent.mkdir()
    wrapper = [ROOT / "tests/gate/slowed.c", f'-DPLUGIN="{inner}"', "-DPERCENT=0", "-ldl"]
    subprocess.run([*COMPILE_C, *wrapper, "-o", outer], check=True)
    return [*flags(cases, f"mine={outer}"), "--resume"]


def test_resume_refuses_a_library_that_the_plugin_loads(tmp_path, versions):
    inner = versions[0] / "inner.so"
    arguments = loading(tmp_path, inner)
    assert [execute(*arguments, folder=tmp_path / "out").status for _ in range(2)] == [0, 0]
    rebuild(inner)
    outcome = execute(*arguments, folder=tmp_path / "out")
    assert outcome.status == 2 and f"changed ({inner})" in outcome.stderr


@pytest.mark.parametrize("way", ["current", "LD_LIBRARY_PATH", "PYTHONPATH"])
def test_a_library_at_another_path_neither_resumes_nor_merges(tmp_path, versions, way):
    link = tmp_path / "current"
    arguments = loading(tmp_path, "inner.so" if way == "LD_LIBRARY_PATH" else link / "inner.so", 2)

    def shard(index, version):
        link.unlink(missing_ok=True)
        link.symlink_to(version if way == "current" else versions[0])
        options = {"folder": tmp_path / str(index), "env": {way: str(version)}}
        return execute(*arguments, "--shard", f"{index}/2", **options)

    assert shard(0, versions[0]).status == 0
    refused = shard(0, versions[1])
    assert refused.status == 2 and way in refused.stderr
    assert shard(1, versions[1]).status == 0
    merged = execute("report", tmp_path / "0", tmp_path / "1", folder=tmp_path / "all")
    assert merged.status == 1 and "not merged" in merged.stderr and way in merged.stderr


@pytest.mark.parametrize(
    ("variable", "name"), [("LD_LIBRARY_PATH", "inner.so"), ("PYTHONPATH", "helper.py")]
)
def test_a_file_that_appears_earlier_on_a_search_path_is_other_code(
    tmp_path, versions, variable, name
):
    source = "from torch.nn.functional import scaled_dot_product_attention as attend  # "
    for folder in versions:
        (folder / "helper.py").write_text(source + folder.name)
    (tmp_path / "mine.py").write_text("from helper import attend")
    script = [*flags(2, f"mine={tmp_path}/mine.py:attend"), "--resume"]
    arguments = script if name == "helper.py" else loading(tmp_path, name, 2)
    (tmp_path / "first").mkdir()

    def shard(index):
        options = {"folder": tmp_path / str(index), "env": {variable: "first/:v1"}, "cwd": tmp_path}
        return execute("support", *arguments, "--shard", f"{index}/2", **options)

    assert shard(0).status == 0
    shutil.copy(versions[1] / name, tmp_path / "first")
    refused = shard(0)
    assert refused.status == 2 and f"another {name} of mine" in refused.stderr
    assert shard(1).status == 0
    assert execute("report", tmp_path / "0", tmp_path / "1", folder=tmp_path / "all").status == 1


def test_a_link_that_is_pointed_elsewhere_stops_the_run(tmp_path, versions):
    link, out = tmp_path / "current", tmp_path / "out"
    link.symlink_to(versions[0])
    run = start(out, *loading(tmp_path, link / "inner.so", 70), "--set", "sessions=9")
    wait_until(lambda: finished(out))
    (tmp_path / "next").symlink_to(versions[1])
    (tmp_path / "next").replace(link)
    assert f"changed ({link}/inner.so) during the run" in run.communicate()[1]
    assert run.returncode == 1


@pytest.mark.parametrize("part", ["bin/sdpa-bench", "lib/sdpa-bench/libsdpa_worker.so"])
def test_another_build_neither_resumes_nor_merges(tmp_path, part):
    build = tmp_path / "build"
    (build / "bin").mkdir(parents=True)
    shutil.copy(PROGRAM, build / "bin")
    unneeded = shutil.ignore_patterns("cuda*", "tests", "probes", "tuning", "runtime")
    shutil.copytree(BUILD / "lib/sdpa-bench", build / "lib/sdpa-bench", ignore=unneeded)

    def shard(index):
        command = [build / "bin/sdpa-bench", *flags(2, "flash"), "--shard", f"{index}/2"]
        command += ["--resume", "--out", tmp_path / str(index)]
        return subprocess.run(command, capture_output=True, text=True)

    assert shard(0).returncode == 0
    rebuild(build / part)
    refused = shard(0)
    assert refused.returncode == 2 and "the program's build" in refused.stderr
    assert shard(1).returncode == 0
    assert execute("report", tmp_path / "0", tmp_path / "1", folder=tmp_path / "all").status == 1

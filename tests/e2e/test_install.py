"""The installed tree, and the set-up. tools/check-install has the slow routes."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT, require


def run(*command, **keywords):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **keywords
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has since been moved."""
    folder = tmp_path_factory.mktemp("install")
    for component in ("program", "dlpack"):
        run("cmake", "--install", BUILD, "--prefix", folder / "first", "--component", component)
    yield (folder / "first").rename(folder / "moved tree")
    shutil.rmtree(folder)


def test_a_moved_tree_runs_a_shipped_config(prefix, tmp_path):
    program = prefix / "bin/sdpa-bench"
    flags = ["--device", "cpu", "--backend", "math,flash", "--out", "out"]
    run(program, "support", "flop-counter", *flags, cwd=tmp_path)
    results = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert [result["status"] for result in results] == ["ok"] * 10


def test_the_debian_package_needs_no_driver(tmp_path):
    require("dpkg-shlibdeps")
    fast = ["-D", "CPACK_DEBIAN_COMPRESSION_TYPE=none"]
    subprocess.run(["cpack", "-G", "DEB", *fast, "-B", tmp_path], cwd=BUILD, check=True)
    (package,) = tmp_path.glob("*.deb")
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    assert "libc6" in depends and "nvidia" not in depends and "libcuda1" not in depends


def test_nothing_installed_looks_in_the_build(prefix):
    binaries = [prefix / "bin/sdpa-bench", *prefix.glob("lib/**/*.so")]
    assert len(binaries) >= 5
    assert str(BUILD) not in run("readelf", "--dynamic", *binaries)
    assert [path for path in prefix.rglob("*") if not path.resolve().is_relative_to(prefix)] == []


def test_a_plugin_builds_against_the_cmake_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(mine C)
        find_package(sdpa-bench 0.1 REQUIRED)
        add_library(mine MODULE "{ROOT}/examples/c/attention.c")
        target_link_libraries(mine PRIVATE sdpa-bench::backend m)
        enable_testing()
        add_test(NAME right COMMAND sdpa-bench::program support --device cpu --shape 1,2,16,8
                 --dtype fp32 --backend mine=$<TARGET_FILE:mine>)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert "100% tests passed" in run("ctest", "--test-dir", tmp_path, "--no-tests=error")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("fl", {"flops", "flop-counter"}),
        ("support ll", {"llm"}),
        ("--kv", {"--kv-heads"}),
        ("compare --thr", {"--threshold"}),
        ("llm --out ll", set()),
    ],
)
def test_completion(prefix, line, offered):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _sdpa_bench; echo "${COMPREPLY[@]}" """
    completion = prefix / "share/bash-completion/completions/sdpa-bench"
    words = set(
        run("bash", "-c", script, completion, prefix / "bin/sdpa-bench", *line.split()).split()
    )
    assert words >= offered
    assert all(word.startswith(line.split()[-1]) for word in words)
    assert bool(words) == bool(offered)


def set_up(tmp_path, *programs, stage="build", **scripts):
    """Runs tools/setup as a user with no packages, `programs` that log and fail, and `scripts`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("bash", "cmp", "dirname", "flock", "grep", "mkdir", "rm", "sed", "xargs", "echo"):
        (folder / name).symlink_to(shutil.which(name))
    for name in ("apt-get", "dpkg-query", *programs, *scripts):
        script = scripts.get(name, "exit 1")
        (folder / name).write_text(f'#!/bin/sh\necho "ran {name} $*" >&2\n{script}\n')
        (folder / name).chmod(0o755)
    env = {"PATH": folder, "SDPA_DEPS": tmp_path / "deps", "EUID": str(os.geteuid() or 1000)}
    command = [ROOT / "tools/setup", stage]
    return subprocess.run(command, env=env, capture_output=True, text=True).stderr


def test_the_set_up_announces_sudo(tmp_path):
    said = set_up(tmp_path, "sudo")
    assert said.index("Installing with sudo apt-get: g++") < said.index("ran sudo apt-get")


def test_the_set_up_prefers_conda_forge_to_sudo(tmp_path):
    said = set_up(tmp_path, "sudo", "micromamba")
    assert "ran micromamba create" in said
    assert "sudo" not in said.replace(str(tmp_path), "")


def test_the_set_up_says_what_to_do_without_either(tmp_path):
    assert "there is no sudo. Put micromamba or conda on the PATH" in set_up(tmp_path)


def test_the_set_up_goes_on_without_a_test_tool_that_apt_lacks(tmp_path):
    scripts = {"sudo": "", "apt-cache": '[ "$2" = chromium ] || echo "Candidate: 1"'}
    said = set_up(tmp_path, stage="test", **scripts)
    assert "apt has no chromium, so its tests are skipped" in said
    installed = next(line for line in said.splitlines() if " apt-get install " in line).split()
    assert "qemu-user" in installed
    assert "chromium" not in installed


def test_the_set_up_under_pip_uses_neither_apt_nor_sudo(tmp_path):
    said = set_up(tmp_path, "sudo", "micromamba", stage="pip")
    assert "ran micromamba create" in said
    (tmp_path / "bare").mkdir()
    said += set_up(tmp_path / "bare", "sudo", "python3", stage="pip")
    assert "micromamba could not be fetched" in said
    assert "ran sudo" not in said and "ran apt-get" not in said


@pytest.mark.parametrize(("gpu", "wanted"), [("", "pytorch-cpu"), ("12", "torch>=2.5,<2.11")])
def test_the_peer_suits_the_gpu(tmp_path, gpu, wanted):
    said = set_up(tmp_path, "micromamba", stage="peer", python3=f'[ "$1" = -B ] && echo {gpu}')
    assert wanted in said


@pytest.mark.parametrize(
    ("arguments", "installs"),
    [
        ("llm", True),
        ("llm --backend flash,torch.auto", True),
        ("llm --backend flash", False),
        ("llm --python mine", False),
        ("flops llm", False),
        ("llm --help", False),
    ],
)
def test_a_run_asks_for_a_peer_and_goes_on_without_one(tmp_path, arguments, installs):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    scripts = {
        "tools/build": "",
        "tools/setup": 'echo "set up $*"; exit 1',
        "build/bin/sdpa-bench": 'echo "ran $*"',
        "bin/python3": "exit 1",
    }
    for name, script in scripts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "SDPA_DEPS": tmp_path / "deps"}
    command = [tmp_path / "tools/run", *arguments.split()]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout == "set up peer\n" * installs + f"ran {arguments}\n"
    assert ("PyTorch could not be installed" in done.stderr) == installs


def test_sources_suit_conda_forges_newer_fmt():
    """From fmt 11 on, format.h no longer declares join."""
    sources = [path for top in ("bench", "kernels", "tests") for path in (ROOT / top).rglob("*")]
    texts = {path: path.read_text() for path in sources if path.suffix in (".cpp", ".h", ".cu")}
    joining = [path for path, text in texts.items() if "fmt::join" in text]
    assert joining
    assert [path for path in joining if "<fmt/ranges.h>" not in texts[path]] == []

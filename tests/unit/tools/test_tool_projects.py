"""The copies of a user's project: what is in them, when they are used again, and their imports."""

import os
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from sdpa_bench.tools.gate.copies import copy_commit, copy_working_tree
from sdpa_bench.tools.gate.options import read_options
from sdpa_bench.tools.gate.project import KEPT_OLD_COPIES, OPTIONS, Project
from sdpa_bench.tools.gate.state import State
from sdpa_bench.tools.gate.subject import Program
from sdpa_bench.tools.process import Refusal

ROOT = Path(__file__).resolve().parents[3]


def git(folder, *arguments):
    settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "A change")
    return git(folder, "rev-parse", "HEAD")


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    commit(tmp_path / "project", {"kernel.c": "old"})
    return tmp_path / "project"


def project(root, build):
    options = read_options(["--repo", str(root), "--build", build], "", OPTIONS)
    return Project(Program(Path("sdpa-bench")), options)


def test_the_working_copy_has_edits_and_new_sources_but_no_products(root, tmp_path):
    commit(root, {"gone.c": "", "committed.so": "", ".gitignore": "ignored\n"})
    (root / "gone.c").unlink()
    sources = {"kernel.c": "edited", "new/helper.h": "new"}
    products = {"ignored": "", "a.so": "", "binary": "\0", "b/CMakeCache.txt": "", "b/c/d.c": ""}
    write(root, {**sources, **products})
    copy = tmp_path / "copy"
    copy_working_tree(root, copy)
    assert contents(copy) == {**sources, "committed.so": "", ".gitignore": "ignored\n"}
    assert (copy / "committed.so").stat().st_mtime < (copy / "kernel.c").stat().st_mtime


def test_each_copy_has_its_own_commit_of_a_submodule(root, tmp_path):
    commit(tmp_path / "library", {"core.h": "old"})
    git(root, "submodule", "--quiet", "add", "../library", "inner")
    old = commit(root, {})
    commit(root / "inner", {"core.h": "new"})
    with pytest.raises(Refusal, match="inner is not at the commit that the project records"):
        copy_working_tree(root, tmp_path / "refused")
    git(root, "bisect", "start")
    copy_working_tree(root, tmp_path / "bisected")
    git(root, "add", "inner")
    write(root, {"inner/core.h": "edited"})
    copy_working_tree(root, tmp_path / "edited")
    copy_commit(root, old, tmp_path / "old")
    git(root, "rm", "--quiet", "--force", "inner")
    copy_commit(root, old, tmp_path / "removed")
    names = ("bisected", "edited", "old", "removed")
    found = [(tmp_path / name / "inner/core.h").read_text() for name in names]
    assert found == ["old", "edited", "old", "old"]


def test_a_shallow_clone_serves_a_commit_that_is_on_no_branch(root, tmp_path):
    commit(root, {"kernel.c": "base"})
    git(tmp_path, "clone", "--quiet", "--depth=1", root.as_uri(), "shallow")
    fetched = commit(root, {"kernel.c": "fetched"})
    git(tmp_path / "shallow", "fetch", "--quiet", "--depth=1")
    copy_commit(tmp_path / "shallow", fetched, tmp_path / "copy")
    assert contents(tmp_path / "copy") == {"kernel.c": "fetched"}


def test_an_old_build_serves_again_only_if_nothing_that_made_it_has_changed(
    root, tmp_path, monkeypatch
):
    head, script = git(root, "rev-parse", "HEAD"), tmp_path / "build.sh"

    def product(arguments=""):
        return (project(root, f"sh {script} {arguments}").build_old(head) / "product").read_text()

    script.write_text('echo "$1 $CFLAGS $$" >product')
    assert product() == product()
    assert product("fast").startswith("fast ")
    monkeypatch.setenv("CFLAGS", "-O0")
    assert "-O0" in product()
    script.write_text("echo other >product")
    assert product() == "other\n"
    assert len(list(tmp_path.glob("cache/*/*/*/old-*/product"))) == KEPT_OLD_COPIES
    broken = project(root, "touch product; false")
    assert (broken.build_old(head), broken.build_old(head)) == (None, None)


def test_a_build_sees_the_copys_sources_through_its_variables(root, monkeypatch):
    head = git(root, "rev-parse", "HEAD")
    write(root, {"kernel.c": "new"})
    monkeypatch.setenv("SOURCES", str(root))
    copy = project(root, 'cp "$SOURCES/kernel.c" product').build_old(head)
    assert (copy / "product").read_text() == "old"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ("make -C {root}", "both sides would be built from your checkout"),
        ("cc -I{root}/ a.c", "both sides would be built from your checkout"),
        ("cc '{root}/kernel.c'", "both sides would be built from your checkout"),
        ("python -m pip install -v -e .", "pointing at a temporary copy"),
    ],
)
def test_a_build_that_leaves_its_copy_is_refused(root, build, cause):
    project(root, f"{root}/.venv/bin/python setup.py build_ext; make -e -C {root}-other")
    with pytest.raises(Refusal, match=cause):
        project(root, build.format(root=root))


def test_a_folder_of_the_users_is_not_taken_for_the_copies(tmp_path):
    write(tmp_path, {"copies/0001/mine": "mine"})
    state = State(str(tmp_path))
    with pytest.raises(Refusal, match="copies was not written by this script"):
        state.place_for_copy("0001", state.begin_night())
    state.drop_old_builds()
    assert contents(tmp_path / "copies") == {"0001/mine": "mine"}


IMPORTER = """import importlib.util, sys
from sdpa_bench.confinement import confine_imports
class Editable:
    def find_spec(name, path, target):
        if name == "mine":
            return importlib.util.spec_from_file_location(name, project + "/src/mine/__init__.py")
project = sys.argv[1]
exec(sys.argv[2])
confine_imports()
exec(sys.argv[3])
try:
    from mine.kernel import version
except Exception:
    version = "fallback"
print(version)"""
SITE = "project/.venv/lib/site-packages"
ON_PATH = "sys.path.append(project + '/src')"


def imported(folder, before, after=""):
    variables = {
        "PYTHONPATH": f"{ROOT / 'python'}:{folder / SITE}",
        "SDPA_PROJECT": str(folder / "project"),
        "SDPA_PROJECT_COPY": str(folder / "project/state/copy"),
        "SDPA_PROJECT_SIDE": "new",
    }
    command = [sys.executable, "-SBc", IMPORTER, folder / "project", before, after]
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True
    )
    return (done.stdout + done.stderr).strip()


def add_package(folder, version):
    write(folder, {"mine/__init__.py": "", "mine/kernel.py": f"version = '{version}'"})


@pytest.fixture
def packages(tmp_path):
    add_package(tmp_path / "project/src", "checkout")
    add_package(tmp_path / "project/state/copy/src", "copy")
    write(tmp_path, {"project/.venv/pyvenv.cfg": ""})
    return tmp_path


@pytest.mark.parametrize(
    ("before", "after"), [(ON_PATH, ""), ("", ON_PATH), ("sys.meta_path.append(Editable)", "")]
)
def test_an_import_from_the_checkout_is_led_into_the_copy(packages, before, after):
    assert imported(packages, before, after) == "copy"


def test_an_installed_version_of_the_project_is_refused(packages):
    add_package(packages / SITE, "installed")
    assert "module mine would come from" in imported(packages, "")
    (packages / "project/state/copy/src").rename(packages / "project/state/copy/unusual")
    assert imported(packages, "") == "installed"  # somebody else's, for all that can be seen
    origin = f'{{"url": "{(packages / "project").as_uri()}", "dir_info": {{}}}}'
    record = {"direct_url.json": origin, "RECORD": "mine/__init__.py,,", "METADATA": "Name: mine"}
    write(packages / SITE / "mine-1.dist-info", record)
    assert "module mine would come from" in imported(packages, "")


def test_an_extension_that_was_not_built_is_no_reason_for_a_fallback(packages):
    (packages / "project/state/copy/src/mine/kernel.py").unlink()
    assert imported(packages, ON_PATH) == "fallback"
    write(packages, {f"project/src/mine/kernel{EXTENSION_SUFFIXES[0]}": ""})
    assert "was not built in" in imported(packages, ON_PATH)
